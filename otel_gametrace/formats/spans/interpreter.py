"""Turns a record's spans into lifecycle entries, and puts them among its other entries by time.

Each such entry has the ids of its span, and the sequence number of the line that stores the span.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec import Raw, Struct
from msgspec.structs import replace

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.spans import lifecycle
from otel_gametrace.formats.spans.lifecycle import Draft
from otel_gametrace.formats.spans.nodes import NO_CONTEXT, RUN_ROLES, GameContext, Node, node_of
from otel_gametrace.formats.spans.store import EARLIEST, LATEST, SpanIndex, bounded
from otel_gametrace.formats.spans.trees import Forest, Member, Tree
from otel_gametrace.formats.spans.twins import add_own_reply, merge_twins
from otel_gametrace.formats.spans.unread import Unread
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, details_picker, ends_open_work
from otel_gametrace.journal.integrity import Integrity, Verdict
from otel_gametrace.journal.timestamps import format_time
from otel_gametrace.journal.values import dump_value
from otel_gametrace.otlp import conventions, dialects
from otel_gametrace.otlp.carried import SpanPool, rebuild
from otel_gametrace.otlp.dialects import Role
from otel_gametrace.runs import facts
from otel_gametrace.runs.details import LONE_CALL, without
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.figures import beside_calls
from otel_gametrace.runs.numbers import total

# The warnings for when spans cannot tell the truth. Each takes a count, and names the cure.
DROPPED = (
    "Spans that lost attributes to their SDK's limit: {}. Token counts or model names may be "
    "missing. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, or turn off the capture of messages."
)
TOO_LARGE = (
    "Spans that were too large to store whole: {}. Their largest attributes are missing. Capture "
    "less, or set OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT."
)
NO_RUN = (
    "Model and tool calls with no run span above them: {}. They count in the totals, but their "
    "runs, and any tool calls that have no span, are unknown. Wrap each turn in recorder.run(...), "
    "or in a span with gen_ai.operation.name=invoke_agent. If there is one, it was not exported."
)
REUSED_IDS = (
    "Spans with the ids of an earlier span: {}. They were told apart by time. A seeded `random` "
    "does this: use TracerProvider(id_generator=otel_gametrace.SystemIdGenerator())."
)
BROKEN_TRACES = (
    "Traces that lack some of their spans: {}. A run may count as several, or calls as outside "
    "any. Download the trace again once it is complete, and check the exporter's queue and filters."
)
CIRCULAR = "Spans whose parents form a circle: {}. They count as no run or call."
GARBLED_PAYLOAD = (
    "Mutations whose gametrace.mutation.payload is not JSON: {}. They cannot be replayed. If it "
    "was cut, raise OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT or the backend's limit."
)
REASONING_TWICE = (
    "Model calls whose output tokens may be too high: {}. For OpenAI's models, Google ADK counts "
    "reasoning tokens twice. Instrument the model's client too: its counts are preferred."
)
RUNNING_TOTALS = (
    "Tool calls of Spring AI 1: {}. After a tool call it reports running totals, so the tokens of "
    "such a turn may be too high. The counts of the turn's last model call are then the true ones."
)
RUN_TOTALS = (
    "Runs that have token counts but no model spans: {}. Each counts as one model call, as long as "
    "the run. Instrument the model's client to see the calls themselves."
)


_STARTS = {
    kinds.INPUT_RECEIVED: Role.RUN,
    kinds.MODEL_REQUESTED: Role.MODEL,
    kinds.TOOL_STARTED: Role.TOOL,
    kinds.MUTATION: Role.MUTATION,
}
_pick = details_picker(
    *("caller", "tool", "toolCallId", "usage", "type"),
    *("responseId", "requestedModel", "streamEvent"),
)
# The row of an entry that was yielded before the first span, and so never was in the store.
_YIELDED = 0

# Takes an entry and its details, and returns its new details.
_Edit = Callable[[Entry, Details], Details]


class ParentRun(Struct, gc=False):
    """A run that calls can be put into, and the part of the timeline in which it is open."""

    context: GameContext
    trace_id: str | None
    span_id: str | None
    segment: int
    first: int
    last: int = LATEST
    own: bool = False
    # The row of its last entry, if that is one of the record's own.
    end_row: int | None = None
    # Whether a follower has yielded its last entry, so that nothing can be added to it.
    is_yielded: bool = False
    # What the record's own model calls in it have reported.
    tokens: int = 0
    cost: float = 0
    # If it only stands for one hooked call that was made outside any run: the rows of its entries.
    lone_rows: list[int] | None = None


_Unread = Unread[ParentRun]


class OwnEntries:
    """Takes every entry that is not a span. They keep their order, whatever their times say."""

    def __init__(self, store: SpanIndex, add_node: Callable[[Node], None], unread: _Unread) -> None:
        # How many entries had been yielded already when a span had something to add to them.
        self.missed_edits = 0
        self.segment = 0
        # Session, actor and input -> the attempts at it.
        self.runs: defaultdict[tuple[object, ...], list[ParentRun]] = defaultdict(list)
        self._store, self._add_node, self._unread = store, add_node, unread
        self._place = EARLIEST
        self.open_models: dict[tuple[str | None, str | None], Node] = {}
        # The runs that stand for one call: by their trace while they are open, and by that call.
        self._open_lone: dict[str | None, ParentRun] = {}
        self._lone: dict[str | None, ParentRun] = {}

    def add(self, entry: Entry) -> None:
        if ends_open_work(entry):
            self.restart()
        else:
            # Two apart, to leave a place between any two of them.
            self._place = max(self._place + 2, bounded(entry.time_ns))
        self.recall(entry, self._store.schedule(entry, self.segment, self._place))

    def recall(self, entry: Entry, row: int = _YIELDED) -> None:
        """Notes the run, call or mutation that an entry begins or ends."""
        kind, unread = entry.kind, self._unread
        unread.has_own_work |= not kind.startswith(kinds.BOOKKEEPING)
        is_booking = kind in kinds.RUN_ENDS and facts.usage_of(_pick(entry)).input_tokens
        if kind == kinds.MODEL_REQUESTED or is_booking:
            unread.model_users.add(entry.actor_id)
        if kind in _STARTS:
            self._begin(entry, _STARTS[kind], row)
        elif kind == kinds.MESSAGE_ENDED:
            self._count_usage(entry)
            if node := self.open_models.pop((entry.trace_id, entry.span_id), None):
                node.row = row
                self._add_node(node)
                add_own_reply(node, _pick(entry), entry.time_ns, self._store)
        elif kind in kinds.RUN_ENDS and row != _YIELDED:
            attempts = self.runs.get(GameContext.of(entry)[:3], ())
            for parent in attempts[-100:]:
                if parent.end_row is None and entry.trace_id in (None, parent.trace_id):
                    parent.last, parent.end_row = self._place - 1, row
        if (lone := self._open_lone.get(entry.trace_id)) and lone.lone_rows is not None:
            lone.lone_rows.append(row)
            if kind == kinds.MODEL_REQUESTED:
                self._lone[entry.span_id] = lone
            elif kind in kinds.RUN_ENDS:
                del self._open_lone[entry.trace_id]

    def adopt(self, call_ids: list[str], parent: ParentRun) -> None:
        """A hooked call in a framework's run is that run's, and no longer a run of its own."""
        for call_id in call_ids if parent.context.input_id is not None else ():
            lone = self._lone.get(call_id)
            if lone is None or not lone.lone_rows or parent.lone_rows is not None:
                continue
            start, *rows = lone.lone_rows
            del self._lone[call_id]
            if not self._store.remove(start):
                self.missed_edits += 1
                continue
            for row in rows:
                if row == lone.end_row:
                    self._store.remove(row)
                else:
                    self._edit(row, _moved_to(parent))
            self._edit(parent.end_row, _without_ledger(parent))

    def restart(self) -> None:
        """Begins a new segment. No run spans two, since the assembler closes all runs here."""
        for node in self.open_models.values():
            self._add_node(node)
        self.open_models.clear()
        self.segment += 1
        self._place = EARLIEST - 2

    def parent_of(self, node: Node, context: GameContext) -> ParentRun | None:
        """Finds the attempt at this input in the same trace, or else the latest that had begun."""
        attempts = self.runs.get(context[:3], ())
        for parent in reversed(attempts):
            if parent.trace_id == node.trace_id:
                return parent
        begun = (parent for parent in reversed(attempts) if parent.first <= node.start_ns)
        return next(begun, attempts[0] if attempts else None)

    def amend(self, tree: Tree, parent: ParentRun) -> None:
        """Add to our own entries what only the spans know."""
        has_more_usage = False
        for member in tree.with_role(Role.MODEL, Role.MUTATION):
            node = member.node
            if node.role is Role.MODEL:
                has_more_usage |= member.amended or not node.own
                if member.amended:
                    said = lifecycle.reply_of(node) | lifecycle.prompt_of(node)
                    self._edit(node.row, _with_reply(said))
            elif node.own:
                matters = member.tool is not None or (tree.is_run and not parent.own)
                self._edit(node.row, _made_in(member.tool, parent), matters)
        if has_more_usage:
            self._edit(parent.end_row, _without_ledger(parent))

    def _count_usage(self, reply: Entry) -> None:
        for parent in reversed(self.runs.get(GameContext.of(reply)[:3], ())):
            if parent.end_row is None and reply.trace_id in (None, parent.trace_id):
                usage = facts.usage_of(_pick(reply))
                parent.tokens += total((usage.input_tokens, usage.output_tokens)) or 0
                parent.cost += usage.cost or 0
                return

    def _begin(self, entry: Entry, role: Role, row: int) -> None:
        context, trace_id, span_id = GameContext.of(entry), entry.trace_id, entry.span_id
        if role is Role.RUN:
            parent = ParentRun(context, trace_id, span_id, self.segment, self._place + 1, own=True)
            self.runs[context[:3]].append(parent)
            if context.actor_id is None and _pick(entry).get("type") == LONE_CALL:
                parent.lone_rows, self._open_lone[trace_id] = [], parent
        details = {} if role is Role.RUN else _pick(entry)
        caller = facts.section(details, "caller")
        parent_id = facts.text(caller.get("spanId")) or entry.parent_span_id
        trace_id = facts.text(caller.get("traceId")) or trace_id
        if not (trace_id and span_id) or (role is Role.MUTATION and not caller):
            return
        node = Node(
            *(role, context, trace_id, span_id, parent_id, entry.time_ns, None, entry.sequence),
            details={key: details[key] for key in ("tool", "toolCallId") if key in details},
            own=True,
            segment=self.segment,
        )
        if role is Role.MODEL:
            self.open_models[entry.trace_id, span_id] = node
        else:
            node.row = row if role is Role.MUTATION and "tool" not in details else None
            self._add_node(node)

    def _edit(self, row: int | None, change: _Edit, matters: bool = True) -> None:
        if row is not None and not self._store.edit(row, change):
            self.missed_edits += matters


def _with_reply(reply: Details) -> _Edit:
    return lambda entry, details: reply | details


def _moved_to(parent: ParentRun) -> _Edit:
    def change(entry: Entry, details: Details) -> Details:
        for name, value in parent.context._asdict().items():
            setattr(entry, name, value)
        entry.trace_id, entry.parent_span_id = parent.trace_id, parent.span_id
        return details

    return change


def _made_in(tool: Member | None, parent: ParentRun) -> _Edit:
    """A mutation inside a framework's run and tool is theirs, unless it names another actor."""

    def change(entry: Entry, details: Details) -> Details:
        if entry.input_id is None:
            if entry.actor_id not in (None, parent.context.actor_id):
                return details
            entry.session_id = entry.session_id or parent.context.session_id
            entry.actor_id = parent.context.actor_id
            if entry.time_ns >= parent.first:
                entry.session_id, _, entry.input_id = parent.context[:3]
                entry.trace_id = parent.trace_id
        if tool is None:
            return details
        entry.parent_span_id = tool.call.node.span_id
        return details | lifecycle.tool_name(tool.call.node)

    return change


def _without_ledger(parent: ParentRun) -> _Edit:
    """The Recorder did not see every call, so its totals fall short, and readers add up the calls.

    What the game booked with `run.usage` stands nowhere else, so that part is kept.
    """

    def change(entry: Entry, details: Details) -> Details:
        if "usage" in details:
            tokens, cost = beside_calls(details, parent.tokens, parent.cost)
            details[facts.BESIDE_CALLS] = {"tokens": tokens, "cost": cost}
        return without(details, "usage", "usageByCause")

    return change


class Interpreter:
    """Reads a recording to its end first, since any later span may belong to any run."""

    def __init__(self, store: SpanIndex, integrity: Integrity) -> None:
        self._store, self._integrity = store, integrity
        self._pool = SpanPool()
        # For each warning, how often it applies, and the text that was last given for it.
        self._counts: Counter[str] = Counter()
        self._warned: dict[str, str] = {}
        self._unread = _Unread(self._counts)
        self._own = OwnEntries(store, self._add_own_node, self._unread)
        # The record's own model calls that have had a twin among the spans.
        self._claimed: set[str] = set()

    def run(self, yielded: Iterable[Entry], entries: Iterable[Entry | None]) -> Iterator[Entry]:
        """`yielded` are entries from before the first span, which the consumer has had already."""
        for entry in yielded:
            self._own.recall(entry)
        for each in filter(None, entries):
            self._add(each)
        self._add_carried_recordings()
        self._own.restart()
        self._place_nodes()
        for node, work in self._unread.of_recording():
            self._place_unread(node, work)
        self._warn()
        yield from self._store.timeline()

    def _add(self, entry: Entry) -> None:
        if entry.kind not in kinds.FOREIGN:
            self._own.add(entry)
        elif not self._pool.add_stored_span(details := entry.details()):
            recording_id = facts.section(details, "attributes").get(conventions.RECORDING_ID)
            self._add_span(self._node_of(entry, details), entry, facts.text(recording_id))

    def _add_own_node(self, node: Node) -> None:
        self._store.add(node)

    def _add_span(self, node: Node, entry: Entry, recording_id: str | None) -> None:
        # Without an input id, the span's own entry is in no run and begins none.
        node.row = self._store.schedule(
            replace(entry, input_id=None), node.segment, bounded(entry.time_ns)
        )
        self._store.add(node, recording_id)

    def _add_carried_recordings(self) -> None:
        """Reads the recordings whose lines came in spans, in place of those spans."""
        done = {self._integrity.recording_id}
        while self._pool.recordings.keys() - done:
            pool, self._pool = self._pool, SpanPool()
            for recording_id in [each for each in pool.recordings if each not in done]:
                done.add(recording_id)
                self._own.restart()
                for entry in self._carried_entries(recording_id, pool):
                    self._add(entry)
        for recording_id in filter(None, done):
            self._store.forget_spans_of(recording_id)

    def _place_nodes(self) -> None:
        """Schedules the lifecycle entries for all nodes in the store, and gives the warnings."""
        self._counts[REUSED_IDS] += self._store.drop_copies()
        self._counts[BROKEN_TRACES] += self._store.broken_traces()
        forest = Forest(self._store)
        for tree in forest:
            if tree.is_run or not self._store.has_runs:
                self._place_tree(tree)
            else:
                self._store.postpone(tree.head.trace_id)
        self._counts[CIRCULAR] += self._store.nodes - forest.visited
        if self._store.nodes > forest.visited and (node := self._unread.earliest):
            self._place_unread(node, facts.MODEL_WORK)
            self._place_unread(node, facts.TOOL_WORK)
        # Only now is every run known, and every reply that a run has had.
        for tree in Forest(self._store, postponed=True):
            if not tree.is_run:
                self._place_tree(tree)
        for node, parent in self._unread.of_hints():
            self._place_unread(node, facts.UNSEEN_WORK, parent)
        self._warn()

    def _warn(self) -> None:
        """A warning whose count has grown takes the place of the one before."""
        warnings = self._integrity.warnings
        for message, count in (+self._counts).items():
            if self._warned.get(message) in warnings:
                warnings.remove(self._warned[message])
            self._warned[message] = message.format(count)
            self._integrity.warn(self._warned[message])

    def _node_of(self, entry: Entry, details: Details) -> Node:
        node = node_of(entry, details)
        node.segment = self._own.segment
        if details.get("droppedAttributes") or details.get("truncated"):
            node.details["lossy"] = TOO_LARGE if "truncated" in details else DROPPED
        elif node.role is Role.MODEL and dialects.overcounts(details.get("scope"), node.details):
            node.details["lossy"] = REASONING_TWICE
        elif dialects.has_running_totals(facts.section(details, "attributes")):
            node.details["lossy"] = RUNNING_TOTALS
        self._unread.see(node, details)
        if node.role is Role.OTHER and "lossy" in node.details:
            self._counts[node.details["lossy"]] += 1
        return node

    def _carried_entries(self, recording_id: str, pool: SpanPool) -> Iterator[Entry]:
        theirs = Integrity()
        try:
            yield from rebuild(recording_id, pool.recordings[recording_id], theirs, None)
        except InvalidInputError as error:
            theirs.has_holes = True
            theirs.warn(f"The rest of it is left out, since {error.problem}")
        self._integrity.has_holes |= theirs.has_holes or theirs.verdict is Verdict.DERIVED
        for warning in theirs.warnings:
            self._integrity.warn(f"Recording {recording_id}, which spans carried here: {warning}")

    def _place_tree(self, tree: Tree) -> None:
        merge_twins(tree, self._store, self._claimed)
        context = lifecycle.context_of(tree)
        parent = self._own.parent_of(tree.head, context)
        if parent is not None and (parent.own or not tree.is_run):
            fault = lifecycle.fault_draft(tree)
            self._place(tree, [*lifecycle.call_drafts(tree), *filter(None, [fault])], parent)
        elif tree.is_run:
            self._place_run(tree, context)
        else:
            self._place_loose(tree, context)

    def _place_run(self, tree: Tree, context: GameContext) -> None:
        head, closing_draft = tree.head, lifecycle.closing_draft(tree)
        times = [t for m in tree.members for t in (m.node.start_ns, m.node.end_ns) if t is not None]
        start, end = bounded(min(times)) - 1, bounded(max(times)) + 2
        segment = max(member.node.segment for member in tree.members)
        parent = ParentRun(context, head.trace_id, head.span_id, segment, start)
        if closing_draft is not None:
            parent.last = max(end, parent.first)
            self._schedule(closing_draft, parent, segment, parent.last + 1)
        if head.context.input_id is not None:
            self._own.runs[context[:3]].append(parent)
        for draft in lifecycle.opening_drafts(tree):
            self._schedule(draft, parent, segment, parent.first - 1)
        self._place(tree, lifecycle.call_drafts(tree), parent)

    def _place_loose(self, tree: Tree, context: GameContext) -> None:
        calls = [each for each in tree.with_role(Role.MODEL, Role.TOOL) if not each.node.own]
        self._counts[NO_RUN] += len(calls)
        parent = ParentRun(
            context, tree.head.trace_id, tree.head.parent_id, tree.head.segment, EARLIEST
        )
        drafts = lifecycle.call_drafts(tree)
        for draft in drafts if tree.labels else ():
            draft.details["labels"] = tree.labels
        self._place(tree, drafts, parent)

    def _place(self, tree: Tree, drafts: list[Draft], parent: ParentRun) -> None:
        mutations = [each for each in tree.with_role(Role.MUTATION) if not each.node.own]
        effective = {each.tool.call.node for each in mutations if each.tool}
        for draft in drafts:
            # At a tie, a mutation comes after other drafts. It must not come after its tool's end.
            time_ns = draft.time_ns + (draft.kind == kinds.TOOL_ENDED and draft.node in effective)
            place = max(parent.first, min(time_ns, parent.last))
            self._schedule(draft, parent, parent.segment, place, time_ns)
        for member in mutations:
            node = member.node
            # The order of effect matters more than being in a run, so a mutation is never moved.
            place, turn = bounded(node.start_ns), node.details.get("order", node.sequence)
            early = (node.segment, place) < (parent.segment, parent.first)
            owner = (
                replace(parent, context=parent.context._replace(input_id=None)) if early else parent
            )
            for draft in lifecycle.mutation_drafts(member):
                self._schedule(draft, owner, node.segment, place, place, max(0, turn) | 1 << 62)
            self._counts[GARBLED_PAYLOAD] += "payloadGarbled" in node.details
        self._own.amend(tree, parent)
        self._own.adopt(tree.own_calls, parent)
        for node, work in self._unread.of_tree(tree, parent.context.actor_id, parent):
            self._place_unread(node, work, parent)
        self._counts[RUN_TOTALS] += sum("isRunTotal" in each.node.details for each in tree.members)
        for member in tree.members:
            if member.merged_into is None and "lossy" in member.node.details:
                self._counts[member.node.details["lossy"]] += 1

    def _place_unread(self, node: Node, work: str, parent: ParentRun | None = None) -> None:
        parent = parent or ParentRun(NO_CONTEXT, node.trace_id, None, node.segment, EARLIEST)
        draft = lifecycle.unread_draft(node, work)
        place = max(parent.first, min(draft.time_ns, parent.last))
        self._schedule(draft, parent, parent.segment, place, draft.time_ns)

    def _schedule(
        self,
        draft: Draft,
        parent: ParentRun,
        segment: int,
        place: int,
        time_ns: int = 0,
        turn: int = 0,
    ) -> None:
        node = draft.node
        is_run = node.role in RUN_ROLES
        parent_id = draft.parent.span_id if draft.parent else parent.span_id
        game_time = node.context.completed_by(parent.context)[3:]
        entry = Entry(
            *(node.sequence, draft.kind, *parent.context[:3], *game_time),
            timestamp=format_time(draft.time_ns),
            trace_id=parent.trace_id,
            span_id=parent.span_id if is_run else node.span_id,
            parent_span_id=None if is_run else parent_id,
            raw_details=Raw(dump_value(draft.details)),
            time_ns=draft.time_ns,
        )
        self._store.schedule(entry, segment, place, time_ns, turn)
