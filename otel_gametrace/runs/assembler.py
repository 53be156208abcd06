"""The one assembler: entries in, in stored order; runs, calls and mutations out.

A part is final at its end entry. Failing that, it is closed as unfinished by its run's end, by a
new attempt at the same input, by its game's restart or seal, or by `finish`. Its
content never depends on which of the last three it was, so every export of it is the same.

Our own entries name their span. Others are paired as OpenGameAgent writes them: a reply by run id
and turn, and a tool by call id. Either may have been lost to its limit on the size of details.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, details_picker, ends_open_work
from otel_gametrace.runs import facts
from otel_gametrace.runs.commits import Outcomes
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.model import (
    Identity,
    ModelCall,
    Part,
    Run,
    Score,
    ToolCall,
    WorldChange,
    derived_ids,
    identity_of,
)
from otel_gametrace.runs.twins import merge_twins

# An entry of one of this many latest runs, after that run's end, is late and starts no new run.
REMEMBERED_RUNS = 20_000

_VERDICTS = kinds.RUN_ENDS | {kinds.RUN_FAULTED}
_NOTED = {kinds.APPROVAL_COMPLETED, kinds.TOOL_REPEATED, kinds.POLICY_DECISION, kinds.UNREAD}
_MODEL_KINDS = {
    *(kinds.MODEL_REQUESTED, kinds.MESSAGE_STARTED, kinds.MESSAGE_UPDATED, kinds.MESSAGE_ENDED)
}
_WORLD_KINDS = {kinds.MUTATION, kinds.OUTCOME, kinds.SNAPSHOT}
_pick_usage = details_picker(
    *("runId", "turn", "streamEvent", "usage", "succeeded", "status", "operationId", "generatedId"),
    *("stopReason", "requestedTools", facts.BESIDE_CALLS),
)


class Assembler:
    """With `list_parts=False`, memory grows only with the work that is open.

    A run's lists then stay empty, and a mutation is not marked as a repeat of an earlier one.
    With `usage_only`, details hold only the keys that pairing and usage need, a run lacks its own
    labels, a call whose entries name no span gets no derived span id, and a call that has ended is
    found only in its run.
    """

    def __init__(self, *, list_parts: bool = True, usage_only: bool = False) -> None:
        self.list_parts, self.usage_only = list_parts, usage_only
        self.details_of = _pick_usage if usage_only else Entry.details
        self.recording_id = ""
        self.source: str | None = None
        # The labels of the launch that wrote the latest entry.
        self.labels: Details = {}
        # Parts that have become final, children first. The consumer empties this list in place.
        self.finished: list[Part] = []
        # The run that the latest entry began, if it began one.
        self.started: Run | None = None
        # The run that the latest entry is in, if any.
        self.latest_run: Run | None = None
        self._by_identity: dict[Identity, OpenRun] = {}
        self._by_trace: dict[tuple[str, str | None], OpenRun] = {}
        # The labels of the runs that have ended.
        self._ended: OrderedDict[Hashable, Details] = OrderedDict()
        self._outcomes = Outcomes(list_parts, self.details_of)

    def add(self, entry: Entry) -> Part | None:
        """Returns the part that owns the entry; None for one that is outside any run, or late."""
        kind = entry.kind
        current = self.started = self.latest_run = None
        if kinds.BOOKKEEPING in kind and kind.startswith(kinds.BOOKKEEPING):  # `in` is quicker.
            self._take_bookkeeping(entry)
            return None
        if (input_id := entry.input_id) is not None:
            current = (
                self._by_trace.get((entry.trace_id, input_id))
                if entry.trace_id
                else self._by_identity.get((entry.session_id, entry.actor_id, input_id))
            )
            if (current is None and kind != kinds.SCORE) or kind == kinds.INPUT_RECEIVED:
                current = self._run_begun_by(entry, current)
        if current is not None:
            run = self.latest_run = current.run
            if entry.time_ns > run.end_ns:
                run.end_ns = entry.time_ns
            if kind in _MODEL_KINDS:  # These are frequent, and need none of the checks below.
                if (call := current.call_for(entry)) is None:
                    run.latest[kind] = entry
                return call or run
        if kind in _WORLD_KINDS and (change := self._take_world_entry(entry, current)):
            return change
        if current is None:
            return None
        if kind in _NOTED and self.list_parts:
            current.run.notes.append(entry)
        elif kind == kinds.SCORE:
            current.run.scores.append(_score_of(entry, current.run.labels))
        if (kind in CALL_KINDS or entry.span_id) and (call := current.call_for(entry)) is not None:
            return call
        current.run.latest[kind] = entry
        if kind in _VERDICTS:
            self._judge(entry, current)
        return current.run

    def score_outside(self, entry: Entry) -> Score:
        """The score in an entry that `add` found no owner for. A late one has its run's labels."""
        return _score_of(entry, self.labels_of(entry))

    def labels_of(self, latest: Entry) -> Details:
        """Those of the latest entry's run, even if that has ended; or else those of its launch."""
        if self.latest_run is not None:
            return self.latest_run.labels
        key = (latest.trace_id, latest.input_id) if latest.trace_id else identity_of(latest)
        return self._ended.get(key, self.labels)

    def finish(self) -> None:
        """Close everything that is open, as unfinished."""
        self.finished += self._outcomes.abandon()
        for current in list(self._by_trace.values()):
            self._close(current)

    def _take_bookkeeping(self, entry: Entry) -> None:
        if entry.kind in (kinds.OPENED, kinds.RESUMED):
            self.labels = facts.labels_in(entry.details())
        if ends_open_work(entry):
            self.finish()
            self._ended.clear()  # So what follows a restart can be read without what came before.
        elif entry.kind == kinds.OPENED:
            header = entry.details()
            self.recording_id = str(header.get("recordingId"))
            self.source = facts.text(header.get("source"))

    def _take_world_entry(self, entry: Entry, current: OpenRun | None) -> WorldChange | None:
        if entry.kind == kinds.MUTATION:
            return self._start_change(entry, current)
        if entry.kind == kinds.SNAPSHOT:
            self._outcomes.take_snapshot(entry)
        elif (change := self._outcomes.end(entry)) is not None:
            self.finished.append(change)
            return change
        return None

    def _run_begun_by(self, entry: Entry, current: OpenRun | None) -> OpenRun | None:
        traced = (entry.trace_id, entry.input_id) if entry.trace_id else None
        # A trace id names one attempt, so under an open one an input is just another entry.
        if entry.kind == kinds.INPUT_RECEIVED and not (traced and current):
            if current is not None:
                self._close(current)
            return self._start_run(entry, {} if self.usage_only else entry.details())
        if current is None and (traced or identity_of(entry)) not in self._ended:
            return self._start_run(entry, {})  # The record lacks this run's start.
        if current is not None and entry.kind == kinds.INPUT_RECEIVED and entry.span_id is None:
            # This is the engine's own start of a run that the gateway has begun.
            run = current.run
            run.opened = {} if self.usage_only else entry.details()
            run.labels |= facts.labels_in(run.opened)
            run.start_ns = min(run.start_ns, entry.time_ns)
            tick = run.first.tick if entry.tick is None else entry.tick
            run.first = replace(
                run.first,
                timeline_id=entry.timeline_id,
                tick=tick,
                calendar_json=entry.calendar_json,
            )
        return current

    def _start_run(self, entry: Entry, opened: Details) -> OpenRun:
        trace_id, span_id = entry.trace_id, entry.span_id
        if entry.kind in (kinds.MUTATION, kinds.OUTCOME):
            span_id = None
        elif entry.kind != kinds.INPUT_RECEIVED:
            span_id = entry.parent_span_id or span_id
        if not (trace_id and span_id):
            derived = derived_ids(self.recording_id, entry)
            trace_id, span_id = trace_id or derived[0], span_id or derived[1]
        now = entry.time_ns
        self.started = run = Run(entry, opened, trace_id, span_id, None, now, now)
        run.source = self.source
        run.labels = (
            self.labels | facts.labels_in(opened) if "labels" in opened else {**self.labels}
        )
        current = OpenRun(run, self)
        self._by_identity[identity_of(entry)] = self._by_trace[trace_id, entry.input_id] = current
        return current

    def _judge(self, entry: Entry, current: OpenRun) -> None:
        run, kind = current.run, entry.kind
        if kind == kinds.RUN_FAULTED:
            run.error = facts.run_error(kind, entry.details())
            return
        run.closed = self.details_of(entry)
        run.clock_went_back = entry.time_ns < run.start_ns
        run.error = run.error or facts.run_error(kind, run.closed)
        self._close(current)

    def _close(self, current: OpenRun) -> None:
        run = current.run
        identity, trace_key, run.final = identity_of(run.first), run.trace_key, True
        del self._by_trace[trace_key]
        if self._by_identity.get(identity) is current:
            del self._by_identity[identity]
        self._ended[identity] = self._ended[trace_key] = run.labels
        while len(self._ended) > 2 * REMEMBERED_RUNS:
            self._ended.popitem(last=False)
        if current.has_open_calls:
            current.abandon_calls()
        merge_twins(run)
        self.finished.append(run)

    def _start_change(self, entry: Entry, current: OpenRun | None) -> WorldChange:
        change = self._outcomes.begin(entry, self.finished)
        trace_id, span_id = derived_ids(self.recording_id, entry, "mutation")
        change.trace_id, change.span_id = entry.trace_id or trace_id, entry.span_id or span_id
        if current is not None:
            change.tool_call = current.tool_named_by(entry, change.opened)
            change.trace_id, change.in_run = current.run.trace_id, True
            above = (change.tool_call or current.run).span_id
            if change.span_id == above:  # An engine named the span that the change was made in.
                change.span_id, change.parent_span_id = span_id, above
            change.parent_span_id = change.parent_span_id or above
            if self.list_parts:
                current.run.changes.append(change)
        return change


def _score_of(entry: Entry, labels: Details) -> Score:
    details = entry.details()
    name, value = facts.text(details.get("name")), facts.score(details.get("value"))
    # A span outside any run gives its labels to its own entries.
    labels = labels | facts.labels_in(details) if "labels" in details else labels
    return Score(entry, name or None, value, labels)


def assemble(entries: Iterable[Entry]) -> Iterator[Part]:
    """Every part of a record, as it becomes final."""
    assembler = Assembler()
    for entry in entries:
        assembler.add(entry)
        if assembler.finished:
            yield from assembler.finished
            assembler.finished.clear()
    assembler.finish()
    yield from assembler.finished


_Call = TypeVar("_Call", ModelCall, ToolCall)
_pick_stream_event = details_picker("streamEvent")
_pick_turn = details_picker("runId", "turn")
_pick_labels = details_picker("labels")
_WITHIN_TOOL = {
    kinds.TOOL_PROGRESSED,
    kinds.TOOL_REPEATED,
    kinds.APPROVAL_PENDING,
    kinds.APPROVAL_COMPLETED,
}
CALL_KINDS = _MODEL_KINDS | _WITHIN_TOOL | {kinds.TOOL_STARTED, kinds.TOOL_ENDED}


class OpenRun:
    """A run that has not ended. Its calls are added to the assembler's `finished` as they end."""

    def __init__(self, run: Run, assembler: Assembler) -> None:
        self.run, self._assembler, self._finished = run, assembler, assembler.finished
        self._models: dict[Hashable, ModelCall] = {}
        self._tools: dict[Hashable, ToolCall] = {}
        self._last_reply: ModelCall | None = None
        # For each tool, the latest reply that asked for it. Under None, for tools it did not name.
        self._askers: dict[str | None, ModelCall] = {}

    @classmethod
    def around(cls, entry: Entry, assembler: Assembler) -> OpenRun:
        """A stand-in for a run, with no input, around a call that was made outside any."""
        first, now = replace(entry, input_id=None), entry.time_ns
        run = Run(first, {}, entry.trace_id or "", "", None, now, now, {}, source=assembler.source)
        run.labels = assembler.labels | facts.labels_in(_pick_labels(entry))
        return cls(run, Assembler())

    @classmethod
    def reopened(cls, run: Run) -> OpenRun:
        """For the replies that were still missing when a run ended."""
        again = cls(run, Assembler())
        for call in filter(lambda call: call.unfinished, run.model_calls):
            again._models[again._span_of(call.first) or _turn_of(call.opened)] = call
        return again

    @property
    def has_open_calls(self) -> bool:
        return bool(self._models or self._tools)

    def awaits(self, reply: Entry) -> bool:
        return (self._span_of(reply) or _turn_of(reply.details())) in self._models

    def call_for(self, entry: Entry) -> Part | None:
        """Take an entry of this run, and return the call that it belongs to, if any."""
        kind = entry.kind
        if kind not in CALL_KINDS:
            return self._tools.get(entry.span_id) or self._models.get(entry.span_id)
        # An entry that names only its run's span must be paired by its details.
        span_id = entry.span_id if entry.span_id != self.run.span_id else None
        if kind == kinds.MESSAGE_ENDED:
            return self._end_model(entry, span_id)
        if kind == kinds.MODEL_REQUESTED:
            if self._assembler.usage_only:
                details = {} if span_id else _pick_turn(entry)
            else:
                details = entry.details()
            call = self._new(ModelCall, entry, span_id, details)
            return self._open(self._models, span_id or _turn_of(details), call)
        if kind == kinds.MESSAGE_UPDATED or kind == kinds.MESSAGE_STARTED:
            return self._stream(entry, span_id) if self._models else None
        if kind == kinds.TOOL_STARTED:
            tool = self._new(ToolCall, entry, span_id, entry.details())
            return self._open(self._tools, span_id or tool.call_id or entry.sequence, tool)
        if kind == kinds.TOOL_ENDED:
            return self._end_tool(entry, span_id)
        return self._within_tool(entry, span_id)

    def tool_named_by(self, entry: Entry, details: Details) -> ToolCall | None:
        """The open tool call that a mutation was made in."""
        keys = (entry.parent_span_id, entry.span_id, facts.text(details.get("toolCallId")))
        return next((self._tools[key] for key in keys if key in self._tools), None)

    def abandon_calls(self) -> None:
        """Close what is still open, as unfinished."""
        for call in (*self._models.values(), *self._tools.values()):
            call.end_ns = max(call.start_ns, self.run.end_ns)
            self._finished.append(call)

    def _span_of(self, entry: Entry) -> str | None:
        return entry.span_id if entry.span_id != self.run.span_id else None

    def _new(self, shape: type[_Call], entry: Entry, span_id: str | None, opened: Details) -> _Call:
        run, now, assembler = self.run, entry.time_ns, self._assembler
        if not (span_id or assembler.usage_only):
            span_id = derived_ids(assembler.recording_id, entry, "call")[1]
        call = shape(entry, opened, run.trace_id, span_id or "", run.span_id, now, now)
        if isinstance(call, ToolCall):
            call.requested_by = self._asker_of(facts.text(opened.get("tool")))
            if assembler.list_parts:
                run.tool_calls.append(call)
        elif assembler.list_parts:
            run.model_calls.append(call)
        return call

    def _asker_of(self, tool: str | None) -> ModelCall | None:
        named, unnamed = self._askers.get(tool), self._askers.get(None)
        if named and unnamed:
            return max(named, unnamed, key=lambda reply: reply.end_ns)
        return named or unnamed or self._last_reply

    def _open(self, calls: dict[Hashable, _Call], key: Hashable, call: _Call) -> _Call:
        replaced = calls.pop(key, None)
        if replaced is not None:
            replaced.end_ns = max(replaced.start_ns, call.start_ns)
            self._finished.append(replaced)
        calls[key] = call
        return call

    def _close(self, call: Part, entry: Entry, details: Details, error: str | None) -> None:
        call.closed, call.error = details, error
        call.clock_went_back = entry.time_ns < call.start_ns
        call.end_ns = call.start_ns if call.clock_went_back else entry.time_ns
        if not self._assembler.usage_only:
            self._finished.append(call)

    def _stream(self, entry: Entry, span_id: str | None) -> ModelCall | None:
        key: Hashable = span_id
        if key is None:
            # With one call open, the many streaming entries need not be parsed.
            key = next(iter(self._models)) if len(self._models) == 1 else _turn_of(entry.details())
        call = self._models.get(key)
        if call is not None and call.first_token_ns is None:
            call.first_token_ns = entry.time_ns
        return call

    def _end_model(self, entry: Entry, span_id: str | None) -> ModelCall | None:
        if not self._models and not facts.is_reply(_pick_stream_event(entry)):
            return None
        details = self._assembler.details_of(entry)
        key = span_id or _turn_of(details)
        if key not in self._models and span_id is None and self._models:
            key = next(iter(self._models)) if key == _NO_TURN else _NO_TURN
        call = self._models.pop(key, None)
        if call is None:
            if not facts.is_reply(details):
                return None
            call = self._new(ModelCall, entry, span_id, {})
        self._close(call, entry, details, facts.model_error(details))
        if not self._assembler.usage_only:
            self._note_reply(call, details)
        return call

    def _note_reply(self, call: ModelCall, details: Details) -> None:
        """A moderation model only classifies, so it is never taken for the cause of a tool call."""
        if self._last_reply is None or "moderation" not in (call.model or ""):
            self._last_reply = call
        if self.run.source != facts.OPENGAMEAGENT:  # Its own figures go by the last reply.
            self._askers |= dict.fromkeys(facts.requested_tools(details), call)

    def _end_tool(self, entry: Entry, span_id: str | None) -> ToolCall:
        details = entry.details()
        key: Hashable = span_id or facts.text(details.get("toolCallId"))
        if key not in self._tools and span_id is None:
            nameless = (other for other, tool in self._tools.items() if tool.call_id is None)
            key = next(nameless, key or next(iter(self._tools), None))
        call = self._tools.pop(key, None) or self._new(ToolCall, entry, span_id, {})
        self._close(call, entry, details, facts.tool_error(details))
        return call

    def _within_tool(self, entry: Entry, span_id: str | None) -> ToolCall | None:
        details = entry.details()
        call = self._tools.get(span_id or facts.text(details.get("toolCallId")))
        if call is not None and entry.kind == kinds.APPROVAL_COMPLETED:
            call.approvals.append(details)
        return call


_NO_TURN = (None, None)


def _turn_of(details: Details) -> Hashable:
    return facts.text(details.get("runId")), facts.count(details.get("turn"))
