"""One recording as the rows of six tables. Unknown is None."""

import json
from bisect import bisect
from collections.abc import Callable, Collection

from otel_gametrace.content.capture import CONTENT_DELTA, REQUEST_CONTENT
from otel_gametrace.formats import Source
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models import dialogue
from otel_gametrace.models.messages import Message
from otel_gametrace.models.prompts import Conversations, without_blobs
from otel_gametrace.otlp.anyvalue import valid_text
from otel_gametrace.query.overlap import origin_of
from otel_gametrace.query.reading import finished_work
from otel_gametrace.results import Row
from otel_gametrace.runs.assembler import Assembler
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.figures import ModelUse, RunFigures
from otel_gametrace.runs.model import ModelCall, Part, Run, Score, WorldChange
from otel_gametrace.runs.prices import Prices, why_unpriced
from otel_gametrace.runs.totals import Watcher

TOKENS = (
    *("input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
)


class RowReader(Watcher):
    """Gives `add` each row of the `tables`, with the name of its table."""

    def __init__(
        self, source: Source, tables: Collection[str], add: Callable[[str, Row], None]
    ) -> None:
        self._source, self._tables, self._add_row = source, tables, add
        self._conversations = Conversations()
        self._labels_of_changes: dict[Part, Details] = {}
        # The ids of a score's run, which its entry may lack.
        self._ids_of_scores: dict[int, Row] = {}
        # The sequence at which each launch after the first began to append.
        self._resumed_at: list[int] = []
        self._warnings: set[str] = set()
        self._models_elsewhere: set[str] = set()

    def read(self, prices: Prices | None) -> list[str]:
        """Returns the warnings."""
        for work in finished_work(self._source, prices, [self]):
            if isinstance(work, WorldChange):
                labels = self._labels_of_changes.pop(work)
                self._add_part("mutations", work, labels, _mutation_columns(work))
            elif prices is not None and ("runs" in self._tables or "calls" in self._tables):
                self._models_elsewhere.update(prices.models_elsewhere(work[0].model_calls))
        self._warnings.update(why_unpriced(self._models_elsewhere))
        return self._source.integrity.warnings + sorted(self._warnings)

    def begin(self, assembler: Assembler) -> None:
        self._assembler = assembler

    def entry(self, entry: Entry, owner: Part | None) -> None:
        labels_of = self._assembler.labels_of
        if entry.kind == kinds.RESUMED:
            self._resumed_at.append(entry.sequence)
        if type(owner) is WorldChange and not owner.in_run and owner.first is entry:
            self._labels_of_changes[owner] = labels_of(entry)
        if "events" in self._tables and not entry.kind.startswith(kinds.BOOKKEEPING):
            row = {"kind": entry.kind, "details": _json(_without_prompt(entry.details()))}
            self._add("events", entry, labels_of(entry), _ids(entry, owner) | row)

    def run(self, run: Run, figures: RunFigures) -> None:
        labels = run.labels
        if figures.unread:
            self._warnings.add("Spans show work that could not be read, so `calls` lacks it.")
        if figures.input_id is None and figures.calls and "runs" in self._tables:
            self._warnings.add("Some model calls are in no run, so sums over `runs` lack them.")
        for call, use in zip(run.model_calls, figures.calls, strict=True):
            self._add_part("calls", call, labels, _model_columns(call, use))
            if "messages" in self._tables:
                self._add_messages(call, use, labels)
        for tool in run.tool_calls:
            category = tool.fact("failureCategory") if tool.error else None
            row = {"kind": "tool", "tool": tool.tool, "failure_category": category}
            self._add_part("calls", tool, labels, row)
        for change in run.changes:
            self._add_part("mutations", change, labels, _mutation_columns(change))
        if figures.input_id is not None:
            self._add_part("runs", run, labels, _run_columns(run, figures))
        self._ids_of_scores = {id(score): _ids(score.entry, run) for score in run.scores}

    def score(self, score: Score) -> None:
        ids = self._ids_of_scores.pop(id(score), None) or _ids(score.entry, None)
        value = None if score.value is None else float(score.value)
        self._add("scores", score.entry, score.labels, ids | {"name": score.name, "value": value})

    def _add_messages(self, call: ModelCall, use: ModelUse, labels: Details) -> None:
        """None stands for a prompt or a reply that was not captured."""
        prompt, replies = self._conversations.ask(call), dialogue.replies_of(call)
        said: list[tuple[str, Message | None]] = []
        if prompt is None or prompt.gap == "dropped":
            said.append(("prompt", None))
        if prompt is not None:
            prompt.answer(replies or [])
            said += [("prompt", message) for message in prompt.messages]
        if replies is None and not dialogue.is_silent(call):
            said.append(("reply", None))
        said += [("reply", without_blobs(message)) for message in replies or ()]
        for position, (kind, message) in enumerate(said):
            row: Row = {"kind": kind, "position": position, "model": use.model}
            if message is not None:
                row |= {"role": message["role"], "text": dialogue.text_of([message])}
                row["parts"] = _json(message["parts"])
            self._add("messages", call.first, labels, _part_columns(call) | row)

    def _add_part(self, table: str, part: Part, labels: Details, row: Row) -> None:
        if table in self._tables:
            self._add(table, part.first, labels, _part_columns(part) | row)

    def _add(self, table: str, first: Entry, labels: Details, row: Row) -> None:
        if table in self._tables:
            shared = {
                "recording_id": self._source.integrity.recording_id,
                "file": self._source.name,
                "rerun_of": origin_of(self._source).rerun_of,
                "launch": 1 + bisect(self._resumed_at, first.sequence),
                "session_id": first.session_id,
                "actor_id": first.actor_id,
                "input_id": first.input_id,
                "timeline_id": first.timeline_id,
                "tick": first.tick,
                "sequence": first.sequence,
                "started_at": first.time_ns // 1000,
                "labels": [(valid_text(key), _label(it)) for key, it in labels.items()],
            }
            self._add_row(table, shared | row)


def _ids(entry: Entry, owner: Part | None) -> Row:
    """Work whose entries name no span has derived ids."""
    holder = entry if owner is None or entry.span_id else owner
    return {
        "trace_id": (owner or entry).trace_id or None,
        "span_id": holder.span_id or None,
        "parent_span_id": holder.parent_span_id or None,
    }


def _part_columns(part: Part) -> Row:
    return {
        "trace_id": part.trace_id or None,
        "span_id": part.span_id,
        "parent_span_id": part.parent_span_id or None,
        "started_at": part.start_ns // 1000,
        "duration_ms": None if part.unfinished else (part.end_ns - part.start_ns) / 1e6,
        "unfinished": part.unfinished,
        "error": part.error,
    }


def _run_columns(run: Run, figures: RunFigures) -> Row:
    return {
        "status": figures.status,
        "route": figures.route_name,
        "model_calls": len(run.model_calls),
        "tool_calls": len(run.tool_calls),
        "total_tokens": figures.total_tokens,
        "cost": None if figures.cost is None else float(figures.cost),
        "first_response_ms": figures.first_response_ms,
    }


def _model_columns(call: ModelCall, use: ModelUse) -> Row:
    usage, first = call.usage, call.first_token_ns
    row = {"kind": "model", "provider": call.provider, "model": call.model}
    waited = None if first is None else (first - call.start_ns) / 1e6
    tokens = {name: getattr(usage, name) for name in TOKENS}
    cost = use.cost if use.priced else usage.cost
    return row | tokens | {"cost": None if cost is None else float(cost), "first_token_ms": waited}


def _mutation_columns(change: WorldChange) -> Row:
    return {
        "operation_id": change.fact("operationId"),
        "type": change.fact("type"),
        "status": change.status,
        "tool": change.tool_call.tool if change.tool_call else change.fact("tool"),
        "payload": _json(change.opened["payload"]) if "payload" in change.opened else None,
    }


def _without_prompt(details: Details) -> Details:
    """Each prompt repeats the conversation so far. The messages have what was new in it."""
    return {key: it for key, it in details.items() if key not in (REQUEST_CONTENT, CONTENT_DELTA)}


def _label(value: object) -> str:
    return valid_text(value) if type(value) is str else json.dumps(value)


def _json(value: object) -> str:
    """Half an emoji is replaced, since DuckDB would refuse the whole query for its escape."""
    data = dump_value(value)
    if b"\\ud" not in data:
        return data.decode()
    return valid_text(json.dumps(json.loads(data), ensure_ascii=False, separators=(",", ":")))
