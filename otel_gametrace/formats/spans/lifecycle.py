"""The entries that a Recorder would have written for the work that some spans describe."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_gametrace.content.capture import REQUEST_CONTENT
from otel_gametrace.formats.spans.nodes import GameContext, Node
from otel_gametrace.formats.spans.trees import Member, Tree
from otel_gametrace.journal import kinds
from otel_gametrace.journal.content_file import DIGEST, ERASED_KEY
from otel_gametrace.models.dialogue import MAY_HAVE_REPLIED
from otel_gametrace.otlp import dialects
from otel_gametrace.otlp.dialects import Role
from otel_gametrace.runs import details as build
from otel_gametrace.runs.facts import Details

_REPLY = (
    *("provider", "requestedModel", "responseModel", "responseId"),
    *("stopReason", "requestedTools", "result", "otherHost"),
)


class Draft(NamedTuple):
    """An entry that has yet to be given its run and its place in the timeline."""

    kind: str
    details: Details
    time_ns: int
    node: Node
    # The tool call that it happened in, if not in the run itself.
    parent: Node | None = None


def context_of(tree: Tree) -> GameContext:
    """What the game stated comes first, then the framework's names, then the span's id."""
    agents = tree.agents()
    near = [each.node for each in tree.members if each.tool is None]
    context = tree.head.context
    for node in agents:
        context = context.completed_by(node.context)
    sessions = (*(node.session for node in near), tree.session)
    # Some name an agent only in its span's name, and the outermost span names the workflow.
    # An inner one that makes no call, such as LangChain's parser of an agent's output, is no actor.
    callers = {each.above.node for each in tree.with_role(Role.MODEL, Role.TOOL) if each.above}
    by_name = [node for node in reversed(agents) if node in callers] + agents[::-1]
    names = (*(node.agent for node in near), *(node.details.get("name") for node in by_name))
    own_id = tree.head.span_id + (f"-{tree.head.start_ns}" if tree.reuses_ids else "")
    found = [next(filter(None, values), None) for values in (sessions, names)]
    return context.completed_by(GameContext(found[0], found[1], own_id if tree.is_run else None))


def call_drafts(tree: Tree) -> list[Draft]:
    """The calls that the record has no entries of its own for, and the scores on spans."""
    drafts = [
        Draft(kinds.SCORE, {"name": name, "value": value}, node.end_ns or node.start_ns, node)
        for node in tree.scored
        for name, value in node.scores.items()
    ]
    turn = 0
    calls = sorted(tree.with_role(Role.MODEL, Role.TOOL), key=lambda each: each.node.start_ns)
    for node in (each.node for each in calls if not each.node.own):
        turn += node.role is Role.MODEL
        place = build.turn_of(tree.head.span_id, turn)
        drafts += (_model_drafts if node.role is Role.MODEL else _tool_drafts)(node, place)
    return drafts


def opening_drafts(tree: Tree) -> Iterator[Draft]:
    head, said = tree.head, tree.head.details.get
    opened = build.run_started(
        said("type"),
        said("payload"),
        queue_ms=said("queueMilliseconds"),
        labels=tree.labels or None,
    )
    yield Draft(kinds.INPUT_RECEIVED, _absent(head, "payload") | opened, head.start_ns, head)
    if "route" in head.details:
        yield Draft(kinds.ROUTE_SELECTED, _picked(head.details, "route"), head.start_ns, head)


def closing_draft(tree: Tree) -> Draft | None:
    head, culprit = tree.head, failure_of(tree)
    if head.end_ns is None:
        return None
    counts = {"turns": len(tree.with_role(Role.MODEL)), "toolCalls": len(tree.with_role(Role.TOOL))}
    status = head.details.get("status", "Completed")
    if culprit is None or status != "Completed":
        details = counts | _picked(head.details, "route", "error") | build.run_completed(status)
        return Draft(kinds.RUN_COMPLETED, details, head.end_ns, head)
    said = culprit.details.get
    details = counts | build.run_failed(said("errorType", "Failed"), said("error"))
    return Draft(kinds.RUN_FAILED, _absent(culprit, "message") | details, head.end_ns, head)


def fault_draft(tree: Tree) -> Draft | None:
    """Reports the failure of a framework's run inside a Recorder's, which ends by itself."""
    culprit = failure_of(tree)
    if culprit is None or culprit.implied or culprit.end_ns is None:
        return None
    details = {"status": culprit.details.get("errorType", "Failed")} | _picked(
        culprit.details, "error"
    )
    return Draft(kinds.RUN_FAULTED, details, culprit.end_ns, culprit)


def failure_of(tree: Tree) -> Node | None:
    """Some frameworks mark only an inner agent span. It counts unless the run went on after it."""
    starts = (each.node.start_ns for each in tree.members if each.node.role is not Role.MUTATION)
    last_start = max(starts, default=0)
    for node in tree.agents():
        is_final = node is tree.head or (node.end_ns or 0) >= last_start
        if node.failed and is_final:
            return node
    return None


def mutation_drafts(member: Member) -> Iterator[Draft]:
    node, tool = member.node, member.tool.call.node if member.tool else None
    said = node.details.get
    operation_id = said("operationId", node.span_id)
    status = said("status", "uncertain" if node.failed else "committed")
    if status == "duplicate":
        yield Draft(kinds.POLICY_DECISION, build.duplicate(operation_id), node.start_ns, node, tool)
        return
    payloads = node.details["payloads"]
    details = build.mutation(operation_id, said("type"), payloads[0] if payloads else None)
    details |= tool_name(tool) if tool else {}
    if not payloads:
        del details["payload"]
        details["payloadOmitted"] = True
    yield Draft(kinds.MUTATION, details, node.start_ns, node, tool)
    if node.end_ns is not None:
        outcome = build.outcome(operation_id, status, said("errorType"), said("error"))
        yield Draft(kinds.OUTCOME, outcome, node.end_ns, node, tool)


def unread_draft(node: Node, work: str) -> Draft:
    return Draft(kinds.UNREAD, {"work": work}, node.end_ns or node.start_ns, node)


def tool_name(node: Node) -> Details:
    return build.tool_name(node.details.get("tool"), node.details.get("toolCallId", node.span_id))


def reply_of(node: Node) -> Details:
    """What a model's span says about its reply, whether or not the call failed."""
    reply, cost = _picked(node.details, *_REPLY, "providerAttempts"), node.details.get("cost")
    reply = _absent(node, "result", "error") | reply
    counts = _picked(node.details, *dialects.TOKENS)
    return reply | {"usage": build.usage(counts, cost)} if counts or cost is not None else reply


def prompt_of(node: Node) -> Details:
    return _absent(node, REQUEST_CONTENT) | _picked(node.details, REQUEST_CONTENT)


def _model_drafts(node: Node, turn: Details) -> Iterator[Draft]:
    said = node.details.get
    opened = build.model_requested(
        turn, said("provider"), build.known(model=said("requestedModel"))
    )
    yield Draft(kinds.MODEL_REQUESTED, opened | prompt_of(node), node.start_ns, node)
    if node.end_ns is None:
        return
    waited = said("firstChunkNs")
    if waited is not None and waited <= node.end_ns - node.start_ns:
        first_token_ns = node.start_ns + int(waited)
        yield Draft(kinds.MESSAGE_STARTED, build.first_token(turn), first_token_ns, node)
    reply = build.model_ended(turn | reply_of(node), **_failure(node))
    if node.failed and "mayBeServed" in node.details and not said("wasRefused"):
        reply[MAY_HAVE_REPLIED] = True
        if said("mayBeServed") and not (said("inputTokens") or said("outputTokens")):
            reply["usage"] = build.usage({}, said("cost"))
    yield Draft(kinds.MESSAGE_ENDED, reply, node.end_ns, node)


def _tool_drafts(node: Node, turn: Details) -> Iterator[Draft]:
    call, said = turn | tool_name(node), node.details.get
    opened = _absent(node, "arguments") | build.tool_started(call, said("arguments"))
    yield Draft(kinds.TOOL_STARTED, opened, node.start_ns, node)
    if node.end_ns is not None:
        closed = build.tool_ended(
            call,
            category=said("failureCategory", "Unspecified") if node.failed else None,
            uncertain=said("outcomeUncertain"),
            result=said("result"),
            action=said("action"),
            **_failure(node),
        )
        yield Draft(kinds.TOOL_ENDED, _absent(node, "result", "error") | closed, node.end_ns, node)


def _failure(node: Node) -> Details:
    """The arguments with which a call's end says that it failed. There are none if it did not."""
    error = {"error_type": node.details.get("errorType"), "error": node.details.get("error")}
    return {"failed": True} | error if node.failed else {}


def _absent(node: Node, *keys: str) -> Details:
    """If a span's content is erased or missing, its entries say so, as the record's own do."""
    marks = _picked(node.details, DIGEST, ERASED_KEY)
    return dict.fromkeys(keys) | marks if marks else {}


def _picked(facts: Details, *keys: str) -> Details:
    return {key: facts[key] for key in keys if key in facts}
