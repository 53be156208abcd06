"""Which spans make up one run, and which of them are one call.

- The outermost agent or workflow span is the run. Agents nested in it are the same run, and so is a
  sub-agent under one of its tools. A span that states another input id begins another run.
- A model span in a model span, or a tool span in one of the same tool, is one call that two
  instrumentors saw. So are two model spans, side by side, that show the same reply.
- A span with token counts is a model call, unless there is one inside it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from otel_gametrace.content.capture import REQUEST_CONTENT
from otel_gametrace.formats.spans.nodes import NO_CONTEXT, RUN_ROLES, GameContext, Node
from otel_gametrace.formats.spans.store import SpanIndex, StoredNode
from otel_gametrace.models.dialogue import PARTIAL
from otel_gametrace.otlp import dialects
from otel_gametrace.otlp.dialects import Role
from otel_gametrace.runs.facts import MODEL_WORK, TOOL_WORK, Details

ABORTED = (
    "Streams that ended in a step which has no span: {}. Vercel's AI SDK 5 and 6 lose that span on "
    "an abort. Each counts as a model call whose reply and tokens are unknown."
)


class Member(Struct, eq=False):
    node: Node
    # The nearest span above it that has a role, and the nearest tool call.
    above: Member | None
    tool: Member | None
    # The other view of the same call, if that one stands for both.
    merged_into: Member | None = None
    # Whether the record's own entries have gained facts from a span.
    amended: bool = False
    # Whether it is a tool call in which a model call has begun, as in a sub-agent.
    has_model_call: bool = False

    @property
    def call(self) -> Member:
        member = self
        while member.merged_into is not None:
            member = member.merged_into
        return member


class Tree(Struct):
    """An outermost span with a role, and those inside it: a run, or a call outside any run."""

    head: Node
    # The session that some span around it names.
    session: str | None
    # Whether an earlier span had the same ids.
    reuses_ids: bool
    # In order of start, a span before those inside it.
    members: list[Member] = field(default_factory=list)
    # The spans whose signs no call accounts for.
    unread: list[Node] = field(default_factory=list)
    # By name, a span without a role that neither has a tool call inside it nor lies in one.
    plain: dict[str, Node] = field(default_factory=dict)
    # The span ids of the record's own model calls that it holds, or has a twin of.
    own_calls: list[str] = field(default_factory=list)
    # The head's labels, with those that it inherits. Spans inside it add the keys that it lacks.
    labels: Details = field(default_factory=dict)
    # The spans that have scores.
    scored: list[Node] = field(default_factory=list)

    @property
    def is_run(self) -> bool:
        if self.head.role is Role.WORKFLOW:
            stated = self.head.context.input_id is not None
            return stated or any(each.node.role is not Role.WORKFLOW for each in self.members)
        return self.head.role is Role.RUN

    def with_role(self, *roles: Role) -> list[Member]:
        return [m for m in self.members if m.node.role in roles and m.merged_into is None]

    def agents(self) -> list[Node]:
        """The spans that stand for the run itself, outermost first."""
        return [each.node for each in self.with_role(*RUN_ROLES) if each.tool is None]


class _Level(Struct):
    """The children of `node` that are still to be visited, and what they inherit."""

    spans: Iterator[StoredNode]
    node: Node | None = None
    context: GameContext = NO_CONTEXT
    session: str | None = None
    tree: Tree | None = None
    above: Member | None = None
    tool: Member | None = None
    # Whether `tree` is complete once this level is.
    is_top: bool = False
    # The labels of `node` and of the spans around it. The innermost win.
    labels: Details = field(default_factory=dict)
    # The roles of the spans inside `node` so far, and the input tokens of those model calls.
    roles: set[Role] = field(default_factory=set)
    input_tokens: float = 0
    # Whether one of those model calls is in no tool call.
    has_own_model_call: bool = False


class Forest:
    """Iterates over the trees in a store. It keeps its own stack, since spans nest deeply."""

    def __init__(self, store: SpanIndex, *, postponed: bool = False) -> None:
        self._store, self._postponed = store, postponed
        self.visited = 0

    def __iter__(self) -> Iterator[Tree]:
        stack = [_Level(self._store.roots(self._postponed))]
        while stack:
            level = stack[-1]
            found = next(level.spans, None)
            if found is not None:
                self.visited += 1
                stack.append(self._enter(found, level))
            elif (node := stack.pop().node) is not None and (
                tree := _leave(node, level, stack[-1])
            ):
                _merge_views(tree)
                yield tree

    def _enter(self, found: StoredNode, level: _Level) -> _Level:
        node = found.node
        context, session = level.context, level.session
        tree, above, tool = level.tree, level.above, level.tool
        # An engine may put the input id on every span. Only the outermost stands for the run.
        if node.implied and node.context.input_id == context.input_id:
            node.role = Role.OTHER
        is_top = node.role is not Role.OTHER and (tree is None or _begins_anew(node, tree))
        node.context = node.context.completed_by(context)
        session = node.session or session
        labels = level.labels | node.labels
        if is_top:
            tree, above, tool = Tree(node, session, found.since is not None), None, None
        if tree is not None and (labels or node.resource_labels):
            tree.labels = node.resource_labels | labels | tree.labels
        if tree is not None and node.role is not Role.OTHER:
            if above is not None and (above.node.role, node.role) == (Role.TOOL, Role.MODEL):
                above.has_model_call = True
            above = Member(node, above, tool)
            tree.members.append(above)
            tool = above if node.role is Role.TOOL else tool
        children = self._store.children(found)
        return _Level(children, node, node.context, session, tree, above, tool, is_top, labels)


def _leave(node: Node, level: _Level, outer: _Level) -> Tree | None:
    """Settles what a span is, now that those inside it are known. Returns a complete tree."""
    stated = (node.usage or {}).get("inputTokens", 0)
    tool_signs = node.signs.get(TOOL_WORK)
    for role in level.roles if node.role is not Role.MODEL else ():
        node.cover(role)
    # The tools of a sub-agent do not account for the tool that runs it. A step of an agent,
    # such as Strands' cycle, may repeat their results.
    is_tool = tool_signs not in (None, ["tool.result"])
    if is_tool and node.role is Role.OTHER and level.has_own_model_call:
        node.signs[TOOL_WORK] = tool_signs or []
    if node.role is Role.OTHER and Role.MODEL in level.roles and stated > level.input_tokens:
        node.signs[MODEL_WORK] = ["more input tokens than the model calls inside it"]
    tree, is_top, call = level.tree, level.is_top, node
    if tree is None and (node.usage or node.signs or node.scores):
        tree, is_top = Tree(node, level.session, False), True
        tree.labels = node.resource_labels | level.labels
    if tree is not None and node.scores:
        tree.scored.append(node)
    if tree is not None and level.above is not None and "streamEnd" in node.details:
        _add_lost_step(tree, level.above)
    if tree is not None and node.usage:
        call = _call_from(node, node.usage)
        tree.members.append(Member(call, level.above, level.tool))
    elif node.role is Role.OTHER and level.above and not level.above.has_model_call:
        node.cover(level.above.node.role)
    if tree is not None and node.signs and node.role is not Role.MODEL:
        tree.unread.append(node)
    if tree and call.role is Role.OTHER and not (level.tool or Role.TOOL in level.roles):
        tree.plain[node.origin[1]] = node
    outer.roles |= level.roles | {call.role}
    if node.role is not Role.TOOL:
        outer.has_own_model_call |= level.has_own_model_call or call.role is Role.MODEL
    own_tokens = call.details.get("inputTokens", math.inf) if call.role is Role.MODEL else 0
    outer.input_tokens += level.input_tokens + own_tokens
    return tree if is_top else None


def _add_lost_step(tree: Tree, run: Member) -> None:
    """A stream's run ends as its last model call did, unless that call's span was never sent."""
    node, inside = run.node, tree.members[tree.members.index(run) :]
    steps = [each.node for each in inside if each.node.role is Role.MODEL and each.above is run]
    reason = steps[-1].details.get("stopReason") if steps else ""
    if node.end_ns is None or reason in (None, node.details["streamEnd"]):
        return
    node.cover(Role.MODEL)
    start_ns = max((each.node.end_ns or 0 for each in inside[1:]), default=node.start_ns)
    lost = replace(node, role=Role.MODEL, span_id=node.span_id[::-1], failed=False, signs={})
    lost.start_ns, lost.details = min(start_ns, node.end_ns), {"lossy": ABORTED}
    tree.members.append(Member(lost, run, run.tool))


def _call_from(node: Node, usage: Details) -> Node:
    """The model call that a span's own counts stand for. A run's counts may sum up several."""
    is_whole = {"inputTokens", "outputTokens"} & usage.keys() and "uncounted" not in usage
    counts = {MODEL_WORK: node.signs.get(MODEL_WORK, [])}
    node.cover(Role.MODEL)
    call = replace(node, role=Role.MODEL, details=usage, failed=usage.pop("failed"))
    call.signs = {} if is_whole else counts
    if node.role is not Role.OTHER:
        call.span_id, usage["isRunTotal"] = node.span_id[::-1], True
    return call


def _begins_anew(node: Node, tree: Tree) -> bool:
    if node.role not in RUN_ROLES:
        return False
    if node.own or tree.head.role not in RUN_ROLES:
        return True
    inputs = (node.context.input_id, tree.head.context.input_id)
    if inputs[1] is None and tree.head.role is Role.WORKFLOW:
        return inputs[0] is not None
    return None not in inputs and inputs[0] != inputs[1]


def _merge_views(tree: Tree) -> None:
    """Merges the spans that show one call. Of several attempts in it, the last is its answer."""
    taken = set()
    for inner in reversed(tree.members):
        outer = inner.above
        if outer is None:
            continue
        if outer not in taken and _is_same_call(outer.node, inner.node):
            taken.add(outer)
            merge(outer, inner.call)
        elif outer.node.role is Role.MODEL and inner.node.role is Role.TOOL:
            _end_by(outer.node, inner.node.start_ns)


def _is_same_call(outer: Node, inner: Node) -> bool:
    if outer.role is not inner.role or (outer.own and inner.own):
        return False
    if outer.role is Role.TOOL:
        ids = (outer.details.get("toolCallId"), inner.details.get("toolCallId"))
        differ = None not in ids and ids[0] != ids[1] and not (outer.own or inner.own)
        names = (outer.details.get("tool"), inner.details.get("tool"))
        # An MCP client may put its server's name before the tool's.
        if "isPart" in inner.details and names[0] and names[0].endswith(names[1] or ""):
            inner.details["tool"] = names[0]
            return True
        return names[0] == names[1] and not differ
    return outer.role is Role.MODEL


def merge(outer: Member, inner: Member) -> None:
    """The inner span is nearer to the provider, so its details are preferred."""
    kept, other = (inner, outer) if inner.node.own else (outer, inner)
    other.merged_into, kept.amended = kept, kept.node.own
    # Counts come from one view or the other, since each may count cached tokens its own way.
    counted = "inputTokens" in inner.node.details
    facts = {k: v for k, v in outer.node.details.items() if not (counted and k in dialects.TOKENS)}
    is_partial = PARTIAL in inner.node.details.get(REQUEST_CONTENT, ())
    kept.node.details = facts | inner.node.details
    if is_partial and REQUEST_CONTENT in facts:
        kept.node.details[REQUEST_CONTENT] = facts[REQUEST_CONTENT]
    # What one view leaves unread, the other may have counted.
    has_counts = "inputTokens" in kept.node.details
    signs = (inner if counted else outer).node.signs
    kept.node.signs = signs if has_counts else inner.node.signs | outer.node.signs
    # A wrapper that got an answer has not failed, but not every wrapper marks its failures.
    answered = "outputTokens" in outer.node.details
    kept.node.failed = outer.node.failed or (inner.node.failed and not answered)


def _end_by(model: Node, tool_start_ns: int) -> None:
    """Some frameworks keep a model's span open while the tools that it asked for run."""
    if model.end_ns is not None and model.start_ns < tool_start_ns < model.end_ns:
        model.end_ns = tool_start_ns
