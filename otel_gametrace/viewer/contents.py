"""What the page holds about a record: its entries, waterfalls, conversations and world.

Each is written as it is read, so a recording is never held whole.
"""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from otel_gametrace.content.repeats import Restorer
from otel_gametrace.formats import Source
from otel_gametrace.history.playback import Selection
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, encode_envelope
from otel_gametrace.query.summary import Summary, summarize_source
from otel_gametrace.runs import facts
from otel_gametrace.runs.figures import RunFigures
from otel_gametrace.runs.model import ModelCall, Part, Run, ToolCall, WorldChange
from otel_gametrace.runs.totals import RunReader, Totals, Watcher
from otel_gametrace.viewer.conversation import Conversation
from otel_gametrace.viewer.page import Emit, Lines, Table
from otel_gametrace.viewer.positions import Placing
from otel_gametrace.viewer.world import WorldHistory
from otel_gametrace.world.attribution import EARLIEST_TICK, also_possible, earliest_tick, names_of

_TYPES = {Run: "run", ModelCall: "model", ToolCall: "tool", WorldChange: "mutation"}
_ENTRY_COLUMNS = ("sequence", "kind", "time", "tick", "lane", "part")
_UNSHOWN_TOTALS = ("eventKinds", "tools", "scores", "warnings")
_USAGE_COLUMNS = ("part", "tokens", "tokensKnown", "cost", "costKnown")
_GRANTED = ("Approved", "Consumed")
_NO_DETAILS = Entry(0, "").raw_details
_APPROVALS = {kinds.APPROVAL_PENDING, kinds.APPROVAL_COMPLETED}


class Contents(Watcher):
    """Takes a record's entries, and gives the page's blocks of data to `emit`."""

    needs_measuring = False

    def __init__(self, emit: Emit, details: bool, selection: Selection, placing: Placing) -> None:
        self._entries = Table("entries", _ENTRY_COLUMNS, emit)
        self._lines = Lines("lines", emit)
        self._conversation = Conversation(emit) if details else None
        self._waterfalls = Waterfalls(emit, self._conversation.name if self._conversation else None)
        self._world = WorldHistory(emit, details, selection, placing)
        self._summary = Summary([self, self._conversation] if self._conversation else [self])
        self._reader = self._summary.reader(RunReader)
        self._lanes: dict[tuple[str | None, str | None], int] = {}
        self._index = -1
        # The latest entry as it was stored, where a request may be only a delta from another.
        self._restorer, self._stored = Restorer(), Entry(0, "")

    def add(self, entries: list[Entry]) -> None:
        self._summary.take(self._whole(entries), self._reader)

    def _whole(self, entries: list[Entry]) -> Iterator[Entry]:
        for entry in entries:
            self._stored = entry
            yield self._restorer.whole(entry) if self._conversation else entry
            if self._conversation:
                self._conversation.after(entry)

    def entry(self, entry: Entry, owner: Part | None) -> None:
        is_shown = not entry.kind.startswith(kinds.BOOKKEEPING)
        self._index += is_shown
        row = self._waterfalls.add(entry, self._index, owner, self._reader.assembler.started)
        steps = self._world.add(entry, self._index)
        if self._conversation:
            self._conversation.before(entry, steps)
        if is_shown:
            self._show(self._stored, row)

    def part(self, part: Part) -> None:
        self._waterfalls.write(part)

    def run(self, run: Run, figures: RunFigures) -> None:
        self._waterfalls.count(run, figures, self._index)

    def finish(self, source: Source) -> dict[str, Any]:
        """Writes what is left, and returns what the top of the page says."""
        self._reader.finish()
        self._world.finish(self._index)
        totals = summarize_source(source).totals if self._reader.scattered else self._reader.totals
        return self._about(source, totals, self._world.about(source))

    def draft(self, source: Source, is_running: bool, emit: Emit) -> dict[str, Any]:
        """As `finish`, but the reading goes on. The rows of what has not ended go to `emit`."""
        self._waterfalls.draft(emit)
        # A second reading of the source itself would disturb the one that is under way.
        about = self._about(source, self._reader.totals, self._world.about(source.growing()))
        return about | {"isRunning": is_running}

    def _about(self, source: Source, run_totals: Totals, world: dict[str, Any]) -> dict[str, Any]:
        self._waterfalls.table.flush()
        self._waterfalls.usage.flush()
        if self._conversation:
            self._conversation.flush()
        self._entries.flush()
        self._lines.flush()
        integrity, summary = source.integrity, copy(self._summary)
        summary.totals, summary.warnings = run_totals, [*summary.warnings]
        totals = summary.conclude(source).to_json() | summary.totals.usage_json()
        totals["repeatedMutations"] = summary.totals.repeated_mutations
        totals["runs"] = len(totals["runs"])
        return {
            "verdict": integrity.verdict.value,
            "needsKey": integrity.needs_key,
            "recordingId": integrity.recording_id,
            "head": integrity.head,
            "totals": {key: each for key, each in totals.items() if key not in _UNSHOWN_TOTALS},
            "warnings": totals["warnings"] + world.pop("warnings"),
            "world": world,
            "origin": (self._waterfalls.origin_ns or 0) // 1_000_000,
            "lanes": list(self._lanes),
        }

    def _show(self, entry: Entry, part: int | None) -> None:
        lane = self._lanes.setdefault((entry.session_id, entry.actor_id), len(self._lanes))
        time = self._waterfalls.milliseconds(entry.time_ns)
        tick = None if entry.tick is None else str(entry.tick)  # It may pass 2^53.
        self._entries.add((entry.sequence, entry.kind, time, tick, lane, part))
        # Hashes are left out: they do not compress, and a page cannot vouch for itself.
        details = entry.raw_details if self._conversation else _NO_DETAILS
        shown = replace(entry, raw_details=details, prev_hash="", hash="", time_ns=0, line=b"")
        self._lines.add(encode_envelope(shown))


class WorkRow(Struct, rename="camel", gc=False):
    """Times are milliseconds from the record's first entry. `first` and `last` index entries."""

    id: int
    type: str
    parent: int | None
    first: int
    last: int
    start: float = 0
    end: float = 0
    name: str | None = None
    # ok, failed, uncertain or unfinished, and a word or two on why.
    status: str = "unfinished"
    note: str | None = None
    input: str | None = None
    trace_id: str | None = None
    # The model call that asked for a tool.
    asked_by: int | None = None
    # A mutation of this tool that was logged before the tool itself.
    effect: int | None = None
    # Who else could have made a mutation, as a phrase.
    also_possible: str | None = None
    earliest_tick: int | None = None
    provider: str | None = None
    first_token: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


class Waterfalls:
    """The rows for runs, calls, approvals and mutations. Each is written once it is final.

    `on_row` is told the id of each part's row.
    """

    def __init__(self, emit: Emit, on_row: Callable[[Part, int], None] | None) -> None:
        self._on_row = on_row
        # A run's usage is known only when its last reply has come, which may be after its end.
        self.usage = Table("usage", _USAGE_COLUMNS, emit)
        self._uncounted: dict[Part, int] = {}
        # By their identity, the entries outside any run that begin a call, and their indexes.
        self._outside: dict[int, tuple[Entry, int]] = {}
        self.table = Table("parts", WorkRow.__struct_encode_fields__, emit)
        self.origin_ns: int | None = None
        self._count = 0
        self._rows: dict[Part, WorkRow] = {}
        self._runs: dict[Hashable, WorkRow] = {}
        self._approvals: dict[Part, WorkRow] = {}
        # By trace, and by the span that they name as their parent: mutations without a tool yet.
        self._effects: dict[Hashable, dict[str | None, int]] = {}

    def milliseconds(self, time_ns: int) -> float:
        if self.origin_ns is None:
            self.origin_ns = time_ns // 1_000_000 * 1_000_000
        return (time_ns - self.origin_ns) // 1000 / 1000

    def add(self, entry: Entry, index: int, owner: Part | None, run: Run | None) -> int | None:
        """`run` is the one that the entry begins, if any. Returns the id of the entry's row."""
        row = None
        if run is not None:
            self._runs[run.trace_key] = self._row_for(run, None, index)
        if owner is None and entry.kind in (kinds.MODEL_REQUESTED, kinds.TOOL_STARTED):
            self._outside[id(entry)] = entry, index
        if owner is not None:
            row = self._rows.get(owner) or self._open(owner, index)
            row.last = index
            if type(owner) is not Run:
                self._runs.get(owner.trace_key, row).last = index
            if type(owner) is WorldChange and owner.tool_call is not None:
                self._rows.get(owner.tool_call, row).last = index
            if entry.kind in _APPROVALS:
                row = self._approval(entry, index, owner, row)
        return None if row is None else row.id

    def _new(self, type_: str, parent: WorkRow | None, index: int) -> WorkRow:
        self._count += 1
        return WorkRow(self._count - 1, type_, None if parent is None else parent.id, index, index)

    def _row_for(self, part: Part, parent: WorkRow | None, index: int) -> WorkRow:
        row = self._rows[part] = self._new(_TYPES[type(part)], parent, index)
        if self._on_row is not None:
            self._on_row(part, row.id)
        return row

    def _open(self, part: Part, index: int) -> WorkRow:
        parent = self._runs.get(part.trace_key)
        if isinstance(part, WorldChange) and part.tool_call is not None:
            parent = self._rows.get(part.tool_call, parent)
        row = self._row_for(part, parent, index)
        if isinstance(part, WorldChange) and parent is not None and part.tool_call is None:
            self._effects.setdefault(part.trace_key, {})[part.parent_span_id] = row.id
        if isinstance(part, ToolCall):
            row.effect = self._effects.get(part.trace_key, {}).pop(part.span_id, None)
            if part.requested_by is not None:
                row.asked_by = self._rows[part.requested_by].id
        return row

    def _approval(self, entry: Entry, index: int, owner: Part, parent: WorkRow) -> WorkRow:
        details, now = entry.details(), self.milliseconds(entry.time_ns)
        if entry.kind == kinds.APPROVAL_PENDING:
            self._abandon_approval(owner, now)
        row = self._approvals.pop(owner, None)
        if row is None:
            row = self._new("approval", parent, index)
            row.start = now - max(0, facts.number(details.get("waitMilliseconds")) or 0)
        if entry.kind == kinds.APPROVAL_PENDING:
            self._approvals[owner] = row
        else:
            answer = facts.text(details.get("status"))
            row.status, row.note = ("ok", "granted") if answer in _GRANTED else ("failed", answer)
            row.last, row.end = index, max(row.start, now)
            self.table.add(astuple(row))
        return row

    def _abandon_approval(self, owner: Part, now: float) -> None:
        if (row := self._approvals.pop(owner, None)) is not None:
            row.end = max(row.start, now)
            self.table.add(astuple(row))

    def draft(self, emit: Emit) -> None:
        """Writes the rows that are not final, as they now stand."""
        table = Table("open-parts", WorkRow.__struct_encode_fields__, emit)
        for row in self._approvals.values():
            table.add(astuple(replace(row, end=row.start)))
        for part, row in self._rows.items():
            self._describe(copied := replace(row), part)
            table.add(astuple(copied))
        table.flush()

    def write(self, part: Part) -> None:
        # A model call is kept until its run ends: a later tool may name it as its cause.
        row = self._rows[part] if isinstance(part, ModelCall) else self._rows.pop(part)
        self._describe(row, part)
        self.table.add(astuple(row))
        self._abandon_approval(part, row.end)
        if isinstance(part, Run):
            del self._runs[part.trace_key]
            self._uncounted[part] = row.id
            self._effects.pop(part.trace_key, None)
            for call in part.model_calls:
                del self._rows[call]

    def count(self, run: Run, figures: RunFigures, index: int) -> None:
        """Writes a run's usage, or else the calls that were made outside any run."""
        if (run_id := self._uncounted.pop(run, None)) is not None:
            tokens = figures.known_tokens, figures.total_tokens is not None
            self.usage.add((run_id, *tokens, figures.known_cost, figures.cost is not None))
            return
        calls = sorted((*run.model_calls, *run.tool_calls), key=lambda call: call.end_ns)
        for call in calls:
            _, first = self._outside.pop(id(call.first), (None, index))
            row = self._row_for(call, None, first)
            if call is calls[-1] and not any(each.unfinished for each in calls):
                row.last = index
            self._describe(self._rows.pop(call), call)
            self.table.add(astuple(row))

    def _describe(self, row: WorkRow, part: Part) -> None:
        row.start, row.end = self.milliseconds(part.start_ns), self.milliseconds(part.end_ns)
        row.status = "failed" if part.error else "unfinished" if part.unfinished else "ok"
        row.note = part.error
        if row.parent is None:
            row.input, row.trace_id = part.first.input_id, part.trace_id
        if isinstance(part, ModelCall):
            usage = part.usage
            row.name, row.provider, row.cost = part.model, part.provider, usage.cost
            row.input_tokens, row.output_tokens = usage.input_tokens, usage.output_tokens
            if part.first_token_ns is not None:
                row.first_token = self.milliseconds(part.first_token_ns)
            again = {"retries": part.retries, "fallbacks": part.fallbacks}
            row.note = row.note or ", ".join(f"{k}: {n}" for k, n in again.items() if n) or None
        elif isinstance(part, ToolCall):
            row.name = part.tool
            _describe_effect(row, part.closed or {})
        else:
            row.name = facts.text(part.opened.get("type"))
            row.also_possible = names_of(also_possible(part.opened)) or None
            row.earliest_tick = earliest_tick(part.opened).get(EARLIEST_TICK)
        if isinstance(part, WorldChange) and part.repeated:
            row.note = "duplicate, not applied again"
        elif isinstance(part, WorldChange) and part.status == "uncertain":
            row.status, row.note = "uncertain", "no outcome recorded" if part.unfinished else None


def _describe_effect(row: WorkRow, closed: facts.Details) -> None:
    """A game that applies actions itself has no mutations, only a receipt on the tool call."""
    action = facts.section(closed, "action")
    receipt = facts.text(action.get("status"))
    if closed.get("outcomeUncertain") is True or receipt == "uncertain":
        row.status = "uncertain"
    elif action.get("duplicateExecutionPrevented") is True:
        row.note = row.note or "duplicate, not applied again"
    elif receipt is not None:
        row.note = row.note or f"action {receipt}"
