"""`read`: a recording as objects, for scripts, tests and custom rules. These names are public."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

from msgspec import Struct, field

from otel_gametrace.content.repeats import restored
from otel_gametrace.errors import explaining_file_errors
from otel_gametrace.formats import Paths, ReadOptions, Source, open_source
from otel_gametrace.journal import kinds
from otel_gametrace.journal.chain import key_bytes
from otel_gametrace.journal.entry import Entry, Event
from otel_gametrace.models import dialogue
from otel_gametrace.models.messages import Message
from otel_gametrace.query.api import Document
from otel_gametrace.query.reading import finished_work
from otel_gametrace.query.summary import summarize_source
from otel_gametrace.query.verification import verify_source
from otel_gametrace.results import SummaryResult
from otel_gametrace.runs.facts import section
from otel_gametrace.runs.figures import ModelUse, RunFigures
from otel_gametrace.runs.model import ModelCall, Run, Score
from otel_gametrace.runs.prices import Prices, load_prices
from otel_gametrace.runs.totals import Watcher


class RecordedModelCall(Struct, frozen=True):
    """`input_tokens` includes the cached ones. `error` is the kind of failure, never its text.

    `messages` is the prompt, and `reply` the answer, or its first choice. Each message is a dict
    with a `role` and `parts`, as in the GenAI conventions. `text` is the words of the reply.
    These three are None if they were not captured, or were erased. `requested_tools` names the
    tools that the reply asks for, and is None if that is unknown.
    """

    provider: str | None
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    duration_ms: float | None
    error: str | None
    messages: list[Message] | None = None
    reply: Message | None = None
    text: str | None = None
    requested_tools: list[str] | None = None


class RecordedToolCall(Struct, frozen=True):
    """`arguments` and `result` are there only if they were captured."""

    tool: str | None
    arguments: Any
    result: Any
    error: str | None
    unfinished: bool


class RecordedMutation(Struct, frozen=True):
    """`status` is committed, rejected, failed, duplicate or uncertain.

    A duplicate is one that an engine reported twice. A repeat that the Recorder has suppressed
    never became a mutation: it is a `policy.decision` event, whose reason is "duplicate".
    """

    type: str | None
    payload: Any
    operation_id: str | None
    status: str


class RecordedScore(Struct, frozen=True):
    """A `name` or a `value` that was not usable, such as NaN, is None.

    `labels` are those of its run, or else of the launch that wrote it. `input_id` is its run's.
    """

    name: str | None
    value: float | None
    session_id: str | None
    actor_id: str | None
    input_id: str | None
    tick: int | None
    sequence: int
    labels: dict[str, str | float]


class RecordedRun(Struct, frozen=True):
    """One attempt at an input. What is unknown is None, and `error` is a kind of failure.

    `labels` are those of the launch that wrote it, with its own on top. `scores` are those that it
    was given before it ended; `Recording.scores` also has the later ones.
    """

    session_id: str | None
    actor_id: str | None
    input_id: str | None
    tick: int | None
    trace_id: str
    sequence: int
    timeline_id: str | None
    error: str | None
    unfinished: bool
    duration_ms: float | None
    tokens: int | None
    cost: float | None
    model_calls: list[RecordedModelCall]
    tool_calls: list[RecordedToolCall]
    mutations: list[RecordedMutation]
    labels: dict[str, str | float] = field(default_factory=dict)
    scores: list[RecordedScore] = field(default_factory=list)


class Recording:
    """A recording of any format, from `read`. Each method reads it anew, as a stream.

    An altered record raises BrokenChainError when the reading reaches the damage.
    """

    def __init__(self, source: Source, prices: Prices | None = None) -> None:
        self._source, self._prices = source, prices

    @cached_property
    def summary(self) -> SummaryResult:
        """What `gametrace summarize` prints."""
        with explaining_file_errors(), self._source.named_in_errors():
            summary = summarize_source(self._source, prices=self._prices)
        return cast(SummaryResult, summary.to_json())

    @cached_property
    def verdict(self) -> str:
        """The verdict of `gametrace verify`, such as "sealed", "unsealed" or "broken"."""
        with explaining_file_errors():
            return str(verify_source(self._source)["verdict"])

    @cached_property
    def labels(self) -> dict[str, str | float]:
        """The record's labels, as its latest writer gave them."""
        with explaining_file_errors():
            self._source.read_through()
        return section(self._source.integrity.header, "labels")

    @cached_property
    def scores(self) -> list[RecordedScore]:
        """Every score, in a run or not, in stored order."""
        scores = _Scores()
        with explaining_file_errors():
            deque(finished_work(self._source, watchers=[scores]), maxlen=0)
        return sorted(scores.found, key=lambda score: score.sequence)

    def runs(self, *, stray_calls: bool = False) -> Iterator[RecordedRun]:
        """Each attempt at an input, in the order in which they became complete.

        With `stray_calls`, a call that is in no run comes too, as a run with no `input_id`. An
        instrumented client records such calls if nothing makes a span for the agent.
        """
        with explaining_file_errors():
            for work in finished_work(self._source, self._prices):
                if isinstance(work, tuple) and (stray_calls or work[1].input_id is not None):
                    yield self._recorded(*work)

    def events(self, kind: str | None = None) -> Iterator[Event]:
        """Everything that happened, in stored order, or only the events of one `kind`."""
        with explaining_file_errors(), self._source.named_in_errors():
            for entry in restored(self._source.entries()):
                if kind in (None, entry.kind) and not entry.kind.startswith(kinds.BOOKKEEPING):
                    yield _event(entry)

    def _recorded(self, run: Run, figures: RunFigures) -> RecordedRun:
        first = run.first
        return RecordedRun(
            first.session_id,
            first.actor_id,
            first.input_id,
            first.tick,
            run.trace_id,
            first.sequence,
            first.timeline_id,
            run.error,
            run.unfinished,
            figures.total_ms,
            figures.total_tokens,
            figures.cost,
            [_recorded_call(*pair) for pair in zip(run.model_calls, figures.calls, strict=True)],
            [
                RecordedToolCall(
                    call.tool,
                    call.opened.get("arguments"),
                    (call.closed or {}).get("result"),
                    call.error,
                    call.unfinished,
                )
                for call in run.tool_calls
            ],
            [
                RecordedMutation(
                    each.fact("type"),
                    each.opened.get("payload"),
                    each.fact("operationId"),
                    each.status,
                )
                for each in run.changes
            ],
            dict(run.labels),
            list(map(_recorded_score, run.scores)),
        )


@explaining_file_errors()
def read(
    path: Paths,
    *,
    key: str | bytes | None = None,
    prices: Document | None = None,
    recording_id: str | None = None,
) -> Recording:
    """Open one recording: ours, OpenGameAgent's, a CoreAI log or a dump of spans.

    `path` is a file, a folder or a list of files. `key` is the secret of a keyed record. `prices`
    is a price list or its file, for calls without a cost. `recording_id` picks one of several.
    """
    source = open_source(path, ReadOptions(key_bytes(key), recording_id, with_content=True))
    return Recording(source, None if prices is None else load_prices(prices))


class _Scores(Watcher):
    def __init__(self) -> None:
        self.found: list[RecordedScore] = []

    def score(self, score: Score) -> None:
        self.found.append(_recorded_score(score))


def _recorded_score(score: Score) -> RecordedScore:
    entry = score.entry
    place = entry.session_id, entry.actor_id, entry.input_id, entry.tick, entry.sequence
    return RecordedScore(score.name, score.value, *place, dict(score.labels))


def _event(entry: Entry) -> Event:
    envelope = {name: getattr(entry, name) for name in Event.__struct_fields__}
    envelope["details"] = entry.details()
    return Event(**envelope)


def _recorded_call(call: ModelCall, figures: ModelUse) -> RecordedModelCall:
    replies = dialogue.replies_of(call)
    return RecordedModelCall(
        figures.provider,
        figures.model,
        figures.input_tokens,
        figures.output_tokens,
        figures.cost,
        figures.duration,
        call.error,
        None if dialogue.gap_in_prompt(call) == "dropped" else dialogue.messages_of(call),
        replies[0] if replies else None,
        dialogue.text_of(replies and replies[:1]),
        dialogue.requested_tools_of(call),
    )
