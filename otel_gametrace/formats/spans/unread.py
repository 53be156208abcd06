"""Keeps track of the work that spans show and that no counted call accounts for.

For spans that the game does not make itself, the attributes that cure a warning can be set by a
Collector's `transform` processor, or in the `on_start` of a span processor. Lean spans lack the
keys that were withheld, so they show less of such work.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Generic, TypeVar

from msgspec.structs import replace

from otel_gametrace.formats.spans.nodes import Node
from otel_gametrace.formats.spans.signs import ANY_WORK
from otel_gametrace.formats.spans.trees import Tree
from otel_gametrace.otlp import conventions, dialects
from otel_gametrace.otlp.dialects import Role
from otel_gametrace.runs import facts
from otel_gametrace.runs.facts import MODEL_WORK, TOOL_WORK, UNSEEN_WORK, Details

_NO_COUNTS = "no counts"
_CURE = "Give a call's span the GenAI attributes, and a span that is no call gametrace.ignore=true."
# Each takes the count, and the description of the spans.
_MESSAGES = {
    _NO_COUNTS: "Model spans that lack a token count: {} ({}). A stream reports its usage only if "
    "the request has include_usage. LiteLLM needs USE_OTEL_LITELLM_REQUEST_SPAN=true. If such a "
    "span is no call, give it gametrace.ignore=true.",
    MODEL_WORK: "Spans that look like a model's work, but whose tokens could not be read: {} ({}). "
    f"Tokens and cost are unknown, so rules on them fail. {_CURE}",
    TOOL_WORK: "Spans that look like a tool's work, but could not be read as a call: {} ({}). "
    f"The tool calls are unknown, so rules on them fail. {_CURE}",
    ANY_WORK: "Spans of an operation that is not known, with no call inside them: {} ({}). "
    f"Tokens, cost and tool calls are unknown, so rules on them fail. {_CURE}",
    UNSEEN_WORK: "Spans that suggest a model's work, of an actor without any model call: {} ({}). "
    "Tokens and cost are unknown, so rules on them fail. Instrument the model's client, or put "
    "gen_ai.usage.input_tokens and output_tokens on the run's span, also if they are 0.",
}
_NO_CALL = "No span was recognised as a {} ({}). {} are unknown, so rules on them fail. " + _CURE
# The kinds of span that get a warning each, and the names of each sort that one lists.
_MAX_WARNINGS, _MAX_LISTED = 10, 8
_MAX_REMEMBERED = 1000

_Place = TypeVar("_Place")


class Unread(Generic[_Place]):
    """`counts` has a count for each warning, whose text has a field for that count."""

    def __init__(self, counts: Counter[str]) -> None:
        # The actors that are known to have used a model. None may be any actor.
        self.model_users: set[str | None] = set()
        # Whether the game itself has told of its work, so that no call means that it made none.
        self.has_own_work = False
        self._counts = counts
        self._has_tools = False
        self._hints: list[tuple[Node, str | None, _Place]] = []
        self._messages: dict[tuple[object, ...], str] = {}
        self.earliest: Node | None = None
        # The scopes, operations and attribute keys that spans have had.
        self._names: tuple[set[str], set[str], set[str]] = (set(), set(), set())

    def see(self, node: Node, details: Details) -> None:
        """Takes each span as it is read."""
        attributes = facts.section(details, "attributes")
        scope = node.origin[0] or (conventions.RECORDING_ID in attributes and conventions.SCOPE)
        self.has_own_work |= scope == conventions.SCOPE and node.role is not Role.OTHER
        self.has_own_work |= "usedNoModel" in node.details
        first = self.earliest
        if first is None or (node.start_ns, node.span_id) < (first.start_ns, first.span_id):
            self.earliest = node
        scopes, operations, keys = self._names
        if len(scopes) < _MAX_REMEMBERED:
            scopes.add(node.origin[0])
        if len(operations) < _MAX_REMEMBERED:
            operations.add(str(attributes.get(dialects.OPERATION, node.origin[1])))
        if len(keys) < _MAX_REMEMBERED:
            withheld = details.get("withheld")
            keys.update(attributes, map(str, withheld) if type(withheld) is list else ())

    def of_tree(self, tree: Tree, actor: str | None, place: _Place) -> Iterator[tuple[Node, str]]:
        """Yields a span for each kind of work that is unknown in this tree."""
        calls = [member.node for member in tree.with_role(Role.MODEL)]
        if calls:
            self.model_users.add(actor)
        self._has_tools = self._has_tools or bool(tree.with_role(Role.TOOL))
        found: dict[str, Node] = {}
        for node in calls:
            is_whole = node.details.keys() >= {"inputTokens", "outputTokens"}
            is_explained = node.signs or node.failed or "lossy" in node.details
            if not (is_whole or is_explained or node.own or node.end_ns is None):
                self._count(replace(node, signs={_NO_COUNTS: []}), _NO_COUNTS)
        for node in (*tree.unread, *calls, *_named_as_tools(tree, calls)):
            strong = [work for work in (MODEL_WORK, TOOL_WORK) if work in node.signs]
            for work in strong or [*node.signs.keys() & {ANY_WORK}]:
                self._count(node, work)
                found |= dict.fromkeys([work] if strong else (MODEL_WORK, TOOL_WORK), node)
        hints = [node for node in tree.unread if UNSEEN_WORK in node.signs]
        if hints and MODEL_WORK not in found and not self._has_used_model(actor):
            self._hints.append((hints[-1], actor, place))
        yield from ((node, work) for work, node in found.items())

    def of_hints(self) -> Iterator[tuple[Node, _Place]]:
        """Once all trees have been seen: the spans that suggest work of which nothing shows."""
        hints, self._hints = self._hints, []
        for node, actor, place in hints:
            if not self._has_used_model(actor):
                self._count(node, UNSEEN_WORK)
                yield node, place

    def of_recording(self) -> Iterator[tuple[Node, str]]:
        """At the end: other people's spans that have no call do not prove that none was made."""
        if self.has_own_work or self.model_users or self.earliest is None:
            return
        said = {key[0] for key in self._messages}
        works = set() if said - {TOOL_WORK} else {MODEL_WORK}
        if not (self._has_tools or said & {TOOL_WORK, ANY_WORK}):
            works.add(TOOL_WORK)
        if works:
            call = "model call" if works == {MODEL_WORK} else "model call or a tool call"
            figures = "Tokens and cost" if works == {MODEL_WORK} else "Tokens, cost and tool calls"
            self._counts[_NO_CALL.format(call, _described(*map(sorted, self._names)), figures)] = 1
        yield from ((self.earliest, work) for work in sorted(works))

    def _has_used_model(self, actor: str | None) -> bool:
        users = self.model_users
        return bool(users) and (actor is None or actor in users or None in users)

    def _count(self, node: Node, work: str) -> None:
        keys = node.signs[work]
        kind: tuple[object, ...] = (work, node.origin[0], *keys)
        if kind not in self._messages and len(self._messages) >= _MAX_WARNINGS:
            kind = (work,)
        if kind not in self._messages:
            spans = _described([node.origin[0]], [node.origin[1]], keys)
            self._messages[kind] = _MESSAGES[work].format("{}", f"such as {spans}")
        self._counts[self._messages[kind]] += 1


def _named_as_tools(tree: Tree, replies: list[Node]) -> Iterator[Node]:
    """The plain spans that have the name of a tool which was asked for, and has no call."""
    asked = {name for reply in replies for name in facts.requested_tools(reply.details)}
    asked -= {member.node.details.get("tool") for member in tree.with_role(Role.TOOL)}
    for name, node in tree.plain.items():
        if name in asked and TOOL_WORK not in node.signs:
            yield replace(node, signs={TOOL_WORK: []})


def _described(scopes: list[str], operations: list[str], keys: list[str]) -> str:
    """Braces are doubled, since the text is formatted again with its count."""
    parts = []
    for noun, names in (("scope", scopes), ("operation", operations), ("attributes", keys)):
        if listed := ", ".join(name[:100] for name in names[:_MAX_LISTED] if name):
            parts.append(f"{noun} {listed}{', ...' if names[_MAX_LISTED:] else ''}")
    return "; ".join(parts).replace("{", "{{").replace("}", "}}") or "spans without a name"
