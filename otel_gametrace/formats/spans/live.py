"""Interprets the spans of a recording that is being followed, each run once it is complete.

Spans are held in groups: a run with everything under it, and whatever else names its input. A group
is interpreted just as in a finished recording, once the reader has caught up with the file and:

1. the ancestors of all its spans are known, since a missing parent may be the real run;
2. all its spans have ended, or its run ended a while ago and has left some open;
3. if it has calls but no run, no span that may yet turn out to be that run is awaited;
4. in a bridge's recording, nothing has joined it for longer than exporters wait between batches.

Nothing can rule out a span that comes later still. It is counted outside its run, with a warning.

In a bridge's recording, a run under a span that lasts for the whole game is complete only when that
span ends. So an engine should make each run the root of a trace.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from time import monotonic

from msgspec import Struct, field
from msgspec.structs import replace

from otel_gametrace.formats.spans.interpreter import REUSED_IDS, Interpreter, ParentRun
from otel_gametrace.formats.spans.lifecycle import Draft
from otel_gametrace.formats.spans.nodes import RUN_ROLES, GameContext, Node
from otel_gametrace.formats.spans.store import LATEST, SAME_START_NS, SpanIndex, bounded
from otel_gametrace.formats.spans.trees import Tree
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, ends_open_work, is_by_bridge
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.otlp.dialects import Role

# OpenTelemetry's batch processor sends every five seconds by default.
BATCH_SECONDS = 6.0
# How long something that is still open may keep other work waiting.
PATIENCE_SECONDS = 60.0
# A reader that is far behind also looks for complete runs after this many entries, to save memory.
_BACKLOG_ENTRIES = 20_000
# So many interpreted spans are remembered, to recognise their copies and their late children.
_REMEMBERED_SPANS = 100_000

_REREAD = "Read the recording again, without following it, for the true"
LATE = f"Spans that came too late to count in their run: {{}}. {_REREAD} figures."
OUT_OF_ORDER = f"Mutations that came after later changes of the world: {{}}. {_REREAD} order."

# A trace id and a span id.
_Key = tuple[str, str | None]


class _Held(Struct, eq=False):
    """A span, or a part of the record's own work, that has not been interpreted yet."""

    node: Node
    arrived: float = 0.0
    is_open: bool = False
    # Whether its writer stores spans as they start, so that a parent would be here by now.
    start_was_stored: bool = False
    # Whether work inside it has been interpreted already, on the strength of what it said then.
    was_relied_on: bool = False
    # The roles of that work.
    covered_by: set[Role] = field(default_factory=set)
    # Each time that it was stored, and the entry that stores it if it is a span.
    copies: list[tuple[Node, Entry | None]] = field(default_factory=list)


class LiveInterpreter(Interpreter):
    def __init__(self, store: SpanIndex, integrity: Integrity) -> None:
        super().__init__(store, integrity)
        self._held: dict[_Key, _Held] = {}
        self._groups: list[list[_Held]] | None = None
        self._done: OrderedDict[_Key, Node] = OrderedDict()
        self._done_inputs: set[str | None] = set()
        # Spans that name a recording. Its lines may still come and take their place.
        self._exported: list[tuple[Node, Entry, str]] = []
        self._late: set[_Key] = set()
        self._last_change_ns = 0
        self._is_following = True

    def run(self, yielded: Iterable[Entry], entries: Iterable[Entry | None]) -> Iterator[Entry]:
        """A None among the `entries` says that the reader has caught up with the file."""
        for earlier in yielded:
            self._own.recall(earlier)
            self._track_own_run(earlier)
            self._note_yielded(earlier)
        self._release_complete(quiet_seconds=0)
        for count, entry in enumerate(entries, 1):
            if entry is not None:
                self._add(entry)
                self._track_own_run(entry)
                if ends_open_work(entry):
                    self._release([*self._held.values()])
            if entry is None or count % _BACKLOG_ENTRIES == 0:
                is_bridge = is_by_bridge(self._integrity.header)
                self._release_complete(BATCH_SECONDS if is_bridge or entry else 0)
                yield from map(self._note_yielded, self._store.timeline(self._watermark()))
        self._is_following = False
        self._move_to_store([*self._held.values()])
        for span in self._exported:
            self._add_span(*span)
        yield from super().run((), ())

    def _add_own_node(self, node: Node) -> None:
        if self._is_following:
            self._hold(node).copies.append((node, None))
        else:
            super()._add_own_node(node)

    def _add_span(self, node: Node, entry: Entry, recording_id: str | None) -> None:
        if not self._is_following:
            super()._add_span(node, entry, recording_id)
        elif recording_id is not None:
            self._exported.append((node, entry, recording_id))
        elif not self._is_copy_of_done(node):
            held = self._hold(node)
            held.copies.append((node, entry))
            held.start_was_stored |= entry.kind == kinds.SPAN_STARTED
            held.is_open = held.node.end_ns is None and not held.node.own

    def _is_copy_of_done(self, node: Node) -> bool:
        key = _key_of(node)
        if key in self._held or (done := self._done.get(key)) is None:
            return False
        if not done.own and abs(done.start_ns - node.start_ns) > SAME_START_NS:
            self._counts[REUSED_IDS] += 1
            return False
        if not done.own and done.end_ns is None and node.end_ns is not None:
            self._count_late(node)  # It has been reported as unfinished.
        return True

    def _hold(self, node: Node) -> _Held:
        held = self._held.setdefault(_key_of(node), _Held(node))
        old, self._groups, held.arrived = held.node, None, monotonic()
        if node.own or (not old.own and node.end_ns is not None):
            held.node, held.is_open = node, False
            said = [(each.role, each.context, each.session, each.labels) for each in (old, node)]
            if held.was_relied_on and said[0] != said[1]:
                self._count_late(node)
        return held

    def _track_own_run(self, entry: Entry) -> None:
        """Holds a placeholder for each run of the record's own, which need not have span ids."""
        if entry.kind != kinds.INPUT_RECEIVED and entry.kind not in kinds.RUN_ENDS:
            return
        context = GameContext.of(entry)
        run = Node(Role.RUN, context, "", repr(context[:3]), None, entry.time_ns, None, 0, own=True)
        run.segment = self._own.segment
        earlier = self._held.get(_key_of(run))
        self._hold(earlier.node if earlier else run).is_open = entry.kind == kinds.INPUT_RECEIVED

    def _note_yielded(self, entry: Entry) -> Entry:
        if entry.kind in kinds.RUN_ENDS:
            attempts = self._own.runs.get(GameContext.of(entry)[:3], ())
            runs = [
                r for r in attempts if not r.is_yielded and entry.trace_id in (None, r.trace_id)
            ]
            for run in runs:  # Attempts that never ended share the end of the next one.
                run.is_yielded = run.last == runs[0].last
        elif entry.kind in (kinds.MUTATION, kinds.SNAPSHOT, kinds.CHECKPOINT):
            self._last_change_ns = max(self._last_change_ns, entry.time_ns)
        return entry

    def _lineage(self, node: Node) -> list[Node]:
        """The node and its ancestors, from the inside out, as far as they are known."""
        found = {_key_of(node): node}
        while (key := (node.trace_id, node.parent_id)) not in found:
            parent = self._held[key].node if key in self._held else self._done.get(key)
            if parent is None:
                break
            found[key] = node = parent
        return [*found.values()]

    def _head_of(self, node: Node) -> Node:
        """The outermost node with a role around this one. A run of the record's own is a head."""
        head = node
        for each in self._lineage(node):
            head = head if each.role is Role.OTHER else each
            if each.own and each.role is Role.RUN:
                break
        return head

    def _grouped(self) -> list[list[_Held]]:
        """Puts together the nodes that are linked through their heads or their input ids."""
        links: dict[Hashable, Hashable] = {}

        def leader(key: Hashable) -> Hashable:
            while key in links:
                key = links[key]
            return key

        for key, held in self._held.items():
            head = self._head_of(held.node)
            for other in filter(None, (_key_of(head), held.node.context.input_id)):
                if leader(key) != leader(other):
                    links[leader(key)] = leader(other)
        groups = defaultdict(list)
        for key, held in self._held.items():
            groups[leader(key)].append(held)
        return [group for group in groups.values() if all(map(self._has_known_ancestors, group))]

    def _has_known_ancestors(self, held: _Held) -> bool:
        lineage = self._lineage(held.node)
        top, outermost = lineage[-1], self._held.get(_key_of(lineage[-1]))
        if top.parent_id in (None, top.span_id) or outermost is None or any(n.own for n in lineage):
            return True
        # The node for a model call of the record's own is only made at the call's end.
        is_awaited = (top.trace_id, top.parent_id) in self._own.open_models
        return outermost.start_was_stored and not is_awaited

    def _is_complete(self, group: list[_Held], quiet_seconds: float) -> bool:
        now = monotonic()
        if any(now - held.arrived < quiet_seconds for held in group):  # 4.
            return False
        runs = [held for held in group if held.node.role in RUN_ROLES]
        if any(held.is_open for held in group):  # 2.
            overdue = (not run.is_open and now - run.arrived >= PATIENCE_SECONDS for run in runs)
            return bool(runs) and all(overdue)
        if runs or all(held.node.role is Role.OTHER for held in group):
            return True
        if inputs := {held.node.context.input_id for held in group} - {None}:  # 3.
            return inputs <= self._done_inputs
        # Some frameworks say what a span is only at its end. One that stays open is a game's loop.
        around = (self._held.get(_key_of(each)) for each in self._lineage(group[0].node))
        return not any(it and it.is_open and now - it.arrived < PATIENCE_SECONDS for it in around)

    def _release_complete(self, quiet_seconds: float) -> None:
        if self._groups is None:
            self._groups = self._grouped()  # 1.
        if complete := [group for group in self._groups if self._is_complete(group, quiet_seconds)]:
            self._release([*chain(*complete)])

    def _release(self, complete: list[_Held]) -> None:
        self._move_to_store(complete)
        self._place_nodes()
        self._store.clear_nodes()

    def _move_to_store(self, complete: list[_Held]) -> None:
        """The spans around them go along without their roles, for what is inherited from them."""
        keys = {_key_of(held.node) for held in complete}
        around: dict[_Key, Node] = {}
        for held in complete:
            outer = {_key_of(n): n for n in self._lineage(held.node) if _key_of(n) not in keys}
            around |= outer
            for key in outer.keys() & self._held.keys():
                self._held[key].covered_by.add(Role.MODEL if held.node.usage else held.node.role)
            head, input_id = self._head_of(held.node), held.node.context.input_id
            is_new_input = input_id not in self._done_inputs and input_id is not None
            if not (_key_of(head) in self._held or held.node.role is Role.OTHER or is_new_input):
                self._count_late(held.node)
            for node, entry in held.copies:
                for role in held.covered_by:
                    node.cover(role)
                if entry is None:
                    super()._add_own_node(node)
                else:
                    super()._add_span(node, entry, None)
        for key, node in around.items():
            self._store.add(
                replace(node, role=Role.OTHER, row=None, signs={}, usage=None, scores={})
            )
            if key in self._held:
                self._held[key].was_relied_on = True
        for held in complete:
            del self._held[key := _key_of(held.node)]
            self._done[key] = replace(held.node, details={}, signs={}, usage=None)
            self._done_inputs.add(held.node.context.input_id)
        while len(self._done) > _REMEMBERED_SPANS:
            self._done.popitem(last=False)
        self._groups = None

    def _place(self, tree: Tree, drafts: list[Draft], parent: ParentRun) -> None:
        missed = self._own.missed_edits
        super()._place(tree, drafts, parent)
        spans = [each.node for each in tree.members if not each.node.own]
        if parent.is_yielded or self._own.missed_edits > missed:
            for node in spans:
                self._count_late(node)
        mutations = (node for node in spans if node.role is Role.MUTATION)
        self._counts[OUT_OF_ORDER] += sum(n.start_ns < self._last_change_ns for n in mutations)

    def _count_late(self, node: Node) -> None:
        self._late.add(_key_of(node))
        self._counts[LATE] = len(self._late)
        self._warn()

    def _watermark(self) -> tuple[int, int]:
        """The segment and the place in the timeline up to which entries can be yielded.

        Spans may still add to the record's own work, and mutations must keep their order. So held
        nodes of these two kinds keep all later entries waiting, though not for ever.
        """
        since = monotonic() - PATIENCE_SECONDS
        waiting = (held.node for held in self._held.values() if held.arrived > since)
        ordered = (node for node in waiting if node.own or node.role is Role.MUTATION)
        return min(
            ((node.segment, bounded(node.start_ns)) for node in ordered), default=(LATEST, 0)
        )


def _key_of(node: Node) -> _Key:
    return node.trace_id, node.span_id
