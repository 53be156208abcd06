"""A record as the steps that a game took, with the answers that it got from outside."""

from __future__ import annotations

from dataclasses import dataclass, field

from otel_gametrace.content.capture import (
    ARGUMENTS,
    CLASSES,
    INPUTS,
    REQUEST_CONTENT,
    RESULTS,
    is_games_own,
)
from otel_gametrace.content.redaction import REDACTED
from otel_gametrace.content.repeats import restored
from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.journal import kinds
from otel_gametrace.journal.content_file import ERASED, MISSING, absence_of
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import Verdict
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models.answers import (
    GRACE_SECONDS,
    Answer,
    Unanswerable,
    answers_of,
    request_hash,
)
from otel_gametrace.query.summary import summarize_source
from otel_gametrace.runs import facts
from otel_gametrace.runs.details import LONE_CALL
from otel_gametrace.runs.facts import Details
from otel_gametrace.world.attribution import ALSO_POSSIBLE
from otel_gametrace.world.base import world_hash

RUN, TOOL, MUTATION, VALUE = "run", "tool call", "mutation", "remembered value"
REQUEST, ANSWER, END, TICK = "model call", "answer", "end", "tick"

_FATES = {ERASED: "was erased.", MISSING: "is missing. Put the record's .content file beside it."}
_ADVICE = 'Record the game again with capture="inputs,results".'
_NOT_HEARD = (
    "no HTTP client's reply was recorded for it. Record with `recorder.instrument_models()` or "
    "through the gateway. Call a model in the game's own process through `recorder.remember`"
)


@dataclass(eq=False)
class Step:
    """One thing that the game did or was given.

    Attributes:
        position: Its place in the order. This is its entry's sequence, or near that.
        name: That of a tool or a remembered value.
        run: The step that began its run.
        end: The step that ends a run or a tool call, or that answers a request.
        following: The next step of the same run, once the steps have been put in an Order.
        outcome: How it failed, or the hash of what a mutation did.
        is_reported: Whether it is a change that the game had made already.
        announced: The tick that the game's loop had last told of.
        is_stream: Whether it is an answer that came in pieces.
        is_early: Whether it is an answer that the game acted on before it had read all of it.
        details: Those of a remembered value.
        link: In a rerun's own record, what the call or the value was given from the original.
    """

    kind: str
    position: float
    seconds: float
    actor: str | None
    tick: int | None
    name: str | None = None
    run: Run | None = None
    end: Step | None = None
    following: Step | None = None
    outcome: str | None = None
    is_reported: bool = False
    announced: int | None = None
    is_stream: bool = False
    is_early: bool = False
    details: Details = field(default_factory=dict)
    link: Details = field(default_factory=dict)

    def __str__(self) -> str:
        what = self.kind if self.name is None else f"{self.kind} {self.name!r}"
        return f"the {what}{place_of(self.actor, self.tick)}"


@dataclass(eq=False)
class Run:
    """`tick` is the run's own. `is_sequential` is false if it had two calls open at once."""

    start: Step
    tick: int | None
    session: str | None
    input_id: str | None
    steps: list[Step] = field(default_factory=list)
    is_sequential: bool = True
    open_calls: int = 0


@dataclass(eq=False)
class Call:
    """A model call. `attempts` has the hash of each request, and the answer to it."""

    request: Step
    request_hash: str | None
    is_redacted: bool
    attempts: list[tuple[str | None, Answer]] = field(default_factory=list)
    # Whether it stood for a model that the game asked through `remember`.
    is_remembered: bool = False
    # The position of its first token, and why it cannot be answered if that is so.
    first_token: int | None = None
    problem: str | None = None


def place_of(actor: str | None, tick: int | None) -> str:
    return ("" if actor is None else f" of {actor}") + ("" if tick is None else f" at tick {tick}")


def is_live(tick: int | None, live_from_tick: int | None) -> bool:
    return tick is not None and live_from_tick is not None and tick >= live_from_tick


class Script:
    """Reads all of `source`. It keeps the answers, but only a hash of each request.

    Attributes:
        steps: In the recorded order.
        noticed: The changes that `watch` may have found outside tool calls, each with its position
            and those who may have made it.
        notes: What a rerun has said in its own record.
        hashes: The tick and the world's hash at each checkpoint.
        last_hash: That of the game's real world at its end, unless it was watched.
        crash: The exception that ended the game, and where it was raised.
        contents: Each tool's arguments and result, and each event of the game's own: the class of
            content, what it is in words, and its hash.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.steps: list[Step] = []
        self.calls: list[Call] = []
        self.noticed: list[tuple[int, set[str | None]]] = []
        self.notes: list[Details] = []
        self.hashes: list[tuple[int | None, object]] = []
        self.last_hash: str | None = None
        self.crash: str | None = None
        self.contents: list[tuple[str | None, str, str]] = []
        self.has_world = False
        self.launches = 1
        # Whether others have reported work here, such as a framework with its spans.
        self._has_reports = False
        # What has become of the first content that is gone.
        self._absent: str | None = None
        # The model calls that sent no request, and so need no answer.
        self._unsent: set[Step] = set()
        self._runs: dict[tuple[str | None, str | None], Run] = {}
        self._open: dict[str | None, Step] = {}
        self._calls: dict[str | None, Call] = {}
        # The game's latest tick, and the latest that its loop has announced.
        self._now: int | None = None
        self._announced: int | None = None
        with source.named_in_errors():
            for entry in restored(source.whole()):
                self._take(entry)
        self.integrity = source.integrity
        for call in self._calls.values():  # The record ended while the game was waiting.
            call.attempts = [(call.request_hash, Answer(ending="left", patience=GRACE_SECONDS))]
        self.calls = [call for call in self.calls if call.request not in self._unsent]
        self.steps = [step for step in self.steps if step not in self._unsent]
        self.steps.sort(key=lambda step: step.position)

    @property
    def captured(self) -> list[str]:
        """The classes of content that the record was written with."""
        named = self.source.integrity.header.get("capture")
        return [each for each in CLASSES if type(named) is list and each in named]

    @property
    def abrupt_end(self) -> str | None:
        """How the recorded game ended, if it was cut short. It can follow the words "the game"."""
        if self.crash is None and self.integrity.verdict != Verdict.SEALED:
            return "left its record unsealed"
        return self.crash and f"raised {self.crash}"

    def require_answers(self, live_from_tick: int | None = None) -> None:
        """Raises InvalidInputError if the record lacks anything that the game will ask for."""
        if problem := self._first_problem(live_from_tick):
            raise InvalidInputError(f"it cannot be rerun: {problem}", self.source.name)

    def _first_problem(self, live_from_tick: int | None) -> str | None:
        integrity = self.integrity
        if integrity.needs_key:
            return "it is keyed. Give its key with --key-file, GAMETRACE_KEY or `key=`."
        if integrity.has_holes:
            return " ".join(["entries are missing from it.", *integrity.warnings[:1]])
        if self._absent is not None:
            return self._absent
        if live_from_tick is not None and self._now is None:
            return "it has no ticks to go live from. Give `tick=` to the game's runs."
        has = self.captured
        for call in self.calls:
            if call.problem and not is_live(call.request.tick, live_from_tick):
                if lacking := [each for each in (INPUTS, RESULTS) if each not in has]:
                    return f"its model calls lack their {' and '.join(lacking)}. {_ADVICE}"
                where = f"{call.request}, entry {int(call.request.position)},"
                return f"{where} cannot be answered, since {call.problem}."
        for step in self.steps:
            if step.kind == VALUE and not is_live(step.tick, live_from_tick):
                if INPUTS not in has:
                    return f"{step} was not captured. {_ADVICE}"
                if step.details.get("redacted"):
                    return f"{step} was redacted. Do not `remember` a credential."
                if not _has_value(step.details):
                    return f"{step} could not be stored. Remember a smaller or a plainer value."
        has_answers = self.calls or any(step.kind == VALUE for step in self.steps)
        may_need_some = self._has_reports and not has_answers
        if may_need_some and summarize_source(self.source).to_json()["modelCalls"] != 0:
            return f"no model call in it can be answered, since {_NOT_HEARD}."
        return None

    def _take(self, entry: Entry) -> None:
        kind = entry.kind
        if self.source.integrity.is_erasable and not self._absent and (how := absence_of(entry)):
            self._absent = f"the content of entry {entry.sequence} {_FATES[how]}"
        run = self._runs.get((entry.trace_id, entry.input_id))
        if kind == kinds.INPUT_RECEIVED:
            self._begin_run(entry)
        elif kind in kinds.RUN_ENDS and run is not None:
            del self._runs[entry.trace_id, entry.input_id]
            run.start.outcome = facts.run_error(kind, entry.details())
            run.start.end = self._add(END, entry, run, run.start.kind)
        elif kind == kinds.TOOL_STARTED and run is not None:
            details = entry.details()
            begun = self._begin_call(TOOL, entry, run, facts.text(details.get("tool")))
            self._note_content(ARGUMENTS, "arguments", begun, details)
        elif kind == kinds.TOOL_ENDED and (tool := self._end_call(entry.span_id)):
            tool.outcome = facts.tool_error(details := entry.details())
            self._note_content(RESULTS, "result", tool, details)
            tool.end = self._add(END, entry, tool.run, tool.name)
        elif kind == kinds.MODEL_REQUESTED:
            self._take_request(entry, run)
        elif kind == kinds.MESSAGE_STARTED and entry.span_id in self._calls:
            self._calls[entry.span_id].first_token = entry.sequence
        elif kind == kinds.MESSAGE_ENDED and (request := self._end_call(entry.span_id)):
            self._take_reply(entry, request, self._calls.pop(entry.span_id))
        elif kind == kinds.REMEMBERED:
            self._take_value(entry, run)
        elif kind in (kinds.MUTATION, kinds.POLICY_DECISION, kinds.OUTCOME):
            self._take_mutation(entry, run)
        elif kind in (kinds.TICK, kinds.CHECKPOINT):
            self._take_tick(entry)
        self._take_evidence(entry, run)

    def _take_evidence(self, entry: Entry, run: Run | None) -> None:
        """What is no step, but tells two games apart."""
        kind = entry.kind
        if kind == kinds.RERUN:
            self.notes.append(entry.details() | {"at": entry.sequence})
        elif kind == kinds.LAST_STATE:
            self.last_hash = facts.text(entry.details().get("hash"))
        elif kind == kinds.CRASHED:
            details = entry.details()
            self.crash = f"{details.get('exception')} in {details.get('function')}"
        elif kind == kinds.CHECKPOINT:
            self.hashes.append((entry.tick, entry.details().get("hash")))
        elif run is not None and is_games_own(kind):
            what = f"the event {kind!r}{place_of(entry.actor_id, run.tick)}"
            self.contents.append((None, what, world_hash(entry.details())))
        self.has_world |= kind == kinds.SNAPSHOT
        self._has_reports |= kind in kinds.FOREIGN or kind == kinds.MESSAGE_ENDED
        self.launches += kind == kinds.RESUMED

    def _add(self, kind: str, entry: Entry, run: Run | None, name: str | None = None) -> Step:
        self._now = self._now if entry.tick is None or run else entry.tick
        tick = run.start.tick if run else self._now
        step = Step(kind, entry.sequence, entry.time_ns / 1e9, entry.actor_id, tick, name, run)
        step.announced = self._announced
        self.steps.append(step)
        if run is not None:
            run.steps.append(step)
        return step

    def _note_content(self, content_class: str, key: str, tool: Step, details: Details) -> None:
        where = place_of(tool.actor, (tool.run or tool).tick)
        what = f"the {key} of the tool call {tool.name!r}{where}"
        self.contents.append((content_class, what, world_hash(details.get(key))))

    def _begin_run(self, entry: Entry) -> None:
        """An engine's own run has no span id. It is reported afterwards, and cannot be held."""
        if entry.span_id and entry.details().get("type") != LONE_CALL:
            start = self._add(RUN, entry, None)
            start.run = Run(start, entry.tick, entry.session_id, entry.input_id, [start])
            self._runs[entry.trace_id, entry.input_id] = start.run

    def _begin_call(self, kind: str, entry: Entry, run: Run | None, name: str | None) -> Step:
        step = self._open[entry.span_id] = self._add(kind, entry, run, name)
        if run is not None:
            run.is_sequential &= not run.open_calls
            run.open_calls += 1
        return step

    def _end_call(self, span_id: str | None) -> Step | None:
        step = self._open.pop(span_id, None)
        if step is not None and step.run is not None:
            step.run.open_calls -= 1
        return step

    def _take_request(self, entry: Entry, run: Run | None) -> None:
        if entry.span_id is not None:
            details = entry.details()
            content = details.get(REQUEST_CONTENT)
            is_whole = type(content) is dict and "originalCharacters" not in content
            call = self._calls[entry.span_id] = Call(
                self._begin_call(REQUEST, entry, run, None),
                request_hash(details) if is_whole else None,
                REDACTED.encode() in dump_value(content),
            )
            self.calls.append(call)

    def _take_reply(self, entry: Entry, request: Step, call: Call) -> None:
        closed = entry.details()
        request.outcome, request.link = facts.model_error(closed), facts.section(closed, "rerun")
        if "response" not in closed:
            if call.is_remembered or (request.outcome and RESULTS in self.captured):
                self._unsent.add(request)
            call.problem = _NOT_HEARD
            return
        answer = request.end = self._add(ANSWER, entry, request.run)
        answer.tick, answer.is_stream = request.tick, call.first_token is not None
        try:
            answers = answers_of(closed)
        except Unanswerable as error:
            call.problem = str(error)
            return
        call.attempts = [(each.request_hash or call.request_hash, each) for each in answers]
        if any(digest is None for digest, _ in call.attempts):
            call.problem = "its request was too long to keep"
        # The game may have acted on the reply before it had read it to its end.
        is_early = (answers[-1].status or 0) >= 300 or answers[-1].request_hash
        since = call.first_token or (request.position if is_early else entry.sequence)
        # A refusal that the game never closed may be noticed only after the end of its run.
        is_dropped = (answers[-1].status or 0) >= 300 and answers[-1].ending == "left"
        for step in reversed(request.run.steps if request.run else ()):
            if step.position < since:
                break
            is_act = step.kind in (TOOL, MUTATION) and not step.is_reported
            is_act |= is_dropped and step.kind == END
            if is_act or (step.kind == VALUE and call.first_token):
                answer.position, answer.is_early = step.position - 0.5, True

    def _take_value(self, entry: Entry, run: Run | None) -> None:
        details = entry.details()
        step = self._add(VALUE, entry, run, facts.text(details.get("name")))
        step.details, step.link = details, facts.section(details, "rerun")
        if call := self._calls.get(entry.span_id):
            call.is_remembered = True

    def _take_mutation(self, entry: Entry, run: Run | None) -> None:
        """A mutation is written before it is applied, so its outcome gives its place."""
        if entry.span_id is None:
            return
        if entry.kind == kinds.OUTCOME:
            if step := self._open.pop(entry.span_id, None):
                step.position = entry.sequence
            return
        details = entry.details()
        if entry.kind == kinds.POLICY_DECISION and details.get("reason") != "duplicate":
            return
        step = self._add(MUTATION, entry, run)
        step.outcome = world_hash([details.get("type"), details.get("payload")])
        step.is_reported = "status" in details and "declared" not in details
        if entry.kind == kinds.MUTATION and "status" not in details:
            self._open[entry.span_id] = step
        elif step.is_reported and "toolCallId" not in details:
            others = (facts.text(each.get("actorId")) for each in details.get(ALSO_POSSIBLE, ()))
            self.noticed.append((entry.sequence, {entry.actor_id, *others}))

    def _take_tick(self, entry: Entry) -> None:
        tick = entry.details().get("tick") if entry.kind == kinds.TICK else entry.tick
        if type(tick) is int and tick != self._announced:
            self._now = self._announced = tick
            self._add(TICK, entry, None)


def _has_value(details: Details) -> bool:
    value = details.get("value")
    is_cut = type(value) is dict and value.keys() == {"truncated", "originalCharacters"}
    return not is_cut and bool(details.keys() & {"value", "raised", "leftEarly"})
