"""One stored span, read in its dialect. Anything missing or mistyped is unknown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct, field

from otel_gametrace.content.capture import REQUEST_CONTENT
from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.spans import dialogue, signs
from otel_gametrace.journal import kinds
from otel_gametrace.journal.content_file import DIGEST, ERASED_KEY
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.timestamps import parse_time
from otel_gametrace.journal.values import load_strict, load_value
from otel_gametrace.models.exchange import provider_at
from otel_gametrace.otlp import conventions, dialects, foreign
from otel_gametrace.otlp.dialects import Role
from otel_gametrace.otlp.foreign_policy import is_prose
from otel_gametrace.runs import facts
from otel_gametrace.runs.facts import Details


class GameContext(NamedTuple):
    """Who acts in the game, and when. The fields have the same names as those of an entry."""

    session_id: str | None = None
    actor_id: str | None = None
    input_id: str | None = None
    timeline_id: str | None = None
    tick: int | None = None
    calendar_json: str | None = None

    @classmethod
    def of(cls, entry: Entry) -> GameContext:
        return cls._make(_context_of(entry))

    def completed_by(self, other: GameContext) -> GameContext:
        if self in (NO_CONTEXT, other):
            return other
        values: list[Any] = [b if a is None else a for a, b in zip(self, other, strict=True)]
        return GameContext(*values)


NO_CONTEXT = GameContext()
RUN_ROLES = (Role.RUN, Role.WORKFLOW)
_context_of = attrgetter(*GameContext._fields)
# The counts by which a span that no dialect knows is a model call.
_USAGE = {*dialects.OBJECTS, *dialects.TOKENS["inputTokens"], *dialects.TOKENS["outputTokens"]}
_USAGE -= {dialects.BARE_INPUT, dialects.BARE_OUTPUT}


class Node(Struct, eq=False):
    """A span, or one of the record's own runs, calls and mutations that spans may lie in."""

    role: Role
    # What the game has stated. It overrides `session` and `agent`, which a framework gave.
    context: GameContext
    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    # None for work that never ended.
    end_ns: int | None
    sequence: int
    session: str | None = None
    agent: str | None = None
    # What the span says, under the keys that our own entries use.
    details: Details = field(default_factory=dict)
    failed: bool = False
    # Whether it comes from the record's own entries, not from a span.
    own: bool = False
    # Whether it counts as a run only because it states an input id.
    implied: bool = False
    # Its place in the timeline: the segment between two restarts, and the row of its last entry.
    segment: int = 0
    row: int | None = None
    # The span's scope, and its operation or else its name.
    origin: tuple[str, str] = ("", "")
    # For each kind of work that it seems to show, the attributes that suggest so; see `signs`.
    signs: dict[str, list[str]] = field(default_factory=dict)
    # If it has token counts without being a model call: the `details` that it would have as one.
    usage: Details | None = None
    # The labels on the span itself, those on its resource, and its scores by their names.
    labels: Details = field(default_factory=dict)
    resource_labels: Details = field(default_factory=dict)
    scores: dict[str, float | None] = field(default_factory=dict)

    def cover(self, role: Role) -> None:
        """Forgets the signs that a call of this role, inside it or around it, accounts for."""
        if self.signs and role in (Role.MODEL, Role.TOOL):
            self.signs = signs.uncovered(self.signs, role)
        if role is Role.MODEL:
            self.usage = None


def node_of(entry: Entry, details: Details) -> Node:
    attributes = facts.section(details, "attributes")
    details = _without_erasable_name(entry, details)
    name = facts.text(details.get("name")) or ""
    if more := dialects.said_by_name(name):
        attributes = more | attributes
        details = details | {"attributes": attributes}
    operation, _, subject = name.partition(" ")
    role = dialects.role_of(attributes)
    if role is Role.OTHER and entry.kind == kinds.SPAN_STARTED:
        # Some frameworks set no attribute until the end, but name their spans by convention.
        role = dialects.role_of({dialects.OPERATION: operation})
    if is_prose(name, attributes):
        name = subject = ""
    elif dialects.MCP_CALL in name:
        subject = name.partition(dialects.MCP_CALL)[2].strip()
    elif operation not in dialects.ROLES[dialects.OPERATION]:
        is_kind = name in attributes.values() or (role is Role.TOOL and signs.hides_tool(details))
        subject = "" if is_kind else name
    ended = entry.kind == kinds.SPAN and attributes.get(conventions.UNFINISHED) is not True
    stated = _stated_context(attributes)
    if implied := (role is Role.OTHER and stated.input_id is not None):
        role = Role.WORKFLOW
    node = Node(
        role,
        stated.completed_by(GameContext.of(entry)),
        entry.trace_id or "",
        entry.span_id or f"entry {entry.sequence}",
        entry.parent_span_id,
        foreign.time_of(details.get("startTime"), entry),
        entry.time_ns if ended else None,
        entry.sequence,
        _first(attributes, dialects.SESSION, _name),
        _first(attributes, dialects.AGENT, _name),
        implied=implied,
        origin=(facts.text(details.get("scope")) or "", name),
    )
    _add_labels_and_scores(node, attributes, facts.section(details, "resource"))
    if role is not Role.OTHER:
        node.failed, node.details = _read(role, node, details, attributes, _name(subject))
    if role is Role.MODEL:
        lacks_counts = not node.failed and node.details.keys().isdisjoint(dialects.TOKENS)
        if lacks_counts or "uncounted" in node.details:
            node.signs = signs.of_counts(details)
    elif role not in (Role.TOOL, Role.MUTATION) and signs.may_be_call(details):
        node.signs = signs.of_span(details, is_run=role in RUN_ROLES and not implied)
        if role is Role.RUN and stated.input_id is None and not node.failed:
            node.signs[facts.UNSEEN_WORK] = []
        # Strands counts on a run's span all that its agent has ever used.
        if not _USAGE.isdisjoint(attributes) and "strands-agents" not in attributes.values():
            failed, usage = _read(Role.MODEL, node, details, attributes, None)
            node.usage = usage | {"failed": failed}
            if role in RUN_ROLES and usage.get("inputTokens") == usage.get("outputTokens") == 0:
                node.cover(Role.MODEL)
                node.details["usedNoModel"] = True
    return node


def _without_erasable_name(entry: Entry, details: Details) -> Details:
    """A name that reads like a prompt is content, and no figure may change when it is erased."""
    is_content = DIGEST.encode() in entry.line and is_prose(
        facts.text(details.get("name")) or "", facts.section(details, "attributes")
    )
    return details | {"name": dialects.WITHHELD_NAME} if is_content else details


def _read(
    role: Role, node: Node, details: Details, attributes: Details, subject: str | None
) -> tuple[bool, Details]:
    """Whether a span has failed, and what it says. An exception alone may have been handled."""
    found, events = _READERS[role](attributes, subject), foreign.items_of(details, "events")
    found[DIGEST], found[ERASED_KEY] = details.get(DIGEST), details.get(ERASED_KEY)
    error_type = _name(attributes.get(conventions.ERROR_TYPE))
    failed = details.get("status") == "error" or error_type is not None
    for key in attributes.keys() & dialects.FAILED.keys() if role is not Role.MUTATION else ():
        failed |= str(attributes[key]).lower() == str(dialects.FAILED[key]).lower()
    if failed:
        raised = [event for event in events if event.get("name") == "exception"]
        exception = facts.section(raised[-1], "attributes") if raised else {}
        found["errorType"] = error_type or _name(exception.get("exception.type"))
        found["error"] = details.get("statusMessage") or exception.get("exception.message")
    if role is Role.MODEL and DIGEST not in details:  # What is left of a message is no message.
        is_whole = details.keys().isdisjoint(("droppedAttributes", "droppedEvents", "truncated"))
        found[REQUEST_CONTENT] = dialogue.request_in(attributes, events, is_whole)
        reply = dialogue.reply_in(attributes, events, is_whole)
        found["result"] = None if dialogue.is_blank(reply, found["stopReason"]) else reply
    if role is Role.MODEL and failed and details.get("scope") != conventions.SCOPE:
        found |= _progress(attributes, found)
    for event in events if role is Role.MODEL else ():
        if event.get("name") == dialects.FIRST_CHUNK_EVENT and found["firstChunkNs"] is None:
            with suppress(ValueError):
                waited = parse_time(str(event.get("time"))) - node.start_ns
                found["firstChunkNs"] = waited if waited >= 0 else None
    return failed, {key: value for key, value in found.items() if value is not None}


def _progress(attributes: Details, found: Details) -> Details:
    """How far a failed call had come. Its span may look the same with and without half a reply."""
    status = _first(attributes, dialects.HTTP_STATUS, _integer)
    by_type = dialects.REFUSAL.search(found["errorType"] or "") is not None
    is_refused = by_type if status is None else status >= 400
    may_be_served = dialects.is_stream(attributes) or status or found["responseId"]
    return {"wasRefused": True} if is_refused else {"mayBeServed": bool(may_be_served)}


def _stated_context(attributes: Details) -> GameContext:
    if attributes.keys().isdisjoint(conventions.IDENTITY.values()):
        return NO_CONTEXT
    readers = {"tick": _integer, "calendar_json": _json_text}
    stated: dict[str, Any] = {
        name: readers.get(name, _name)(attributes.get(key))
        for name, key in conventions.IDENTITY.items()
    }
    return GameContext(**stated)


def _add_labels_and_scores(node: Node, attributes: Details, resource: Details) -> None:
    if any(map(_is_label_or_score, (*attributes, *resource))):
        node.labels, node.resource_labels = _labels(attributes), _labels(resource)
        scores = _under(conventions.SCORE_PREFIX, attributes)
        node.scores = {key: _score(value) for key, value in scores.items()}


@lru_cache(maxsize=4096)
def _is_label_or_score(key: str) -> bool:
    return key.startswith((conventions.LABEL_PREFIX, conventions.SCORE_PREFIX))


def _under(prefix: str, attributes: Details) -> Details:
    return {key[len(prefix) :]: it for key, it in attributes.items() if key.startswith(prefix)}


def _labels(attributes: Details) -> Details:
    found = _under(conventions.LABEL_PREFIX, attributes)
    return found and facts.labels_in({"labels": found})


def _score(value: object) -> float | None:
    """Also takes text, since backends and exporters change the types of values."""
    with suppress(InvalidInputError):
        if type(value) is str:
            value = load_value(value.lower().encode(errors="replace"))
    return facts.score(value)


def _run(attributes: Details, subject: str | None) -> Details:
    found = conventions.details_of(attributes, conventions.RUN.fields)
    if dialects.is_vercel_stream(attributes) and _USAGE.isdisjoint(attributes):
        # It may have been aborted. The spans inside it tell; see `trees`.
        found["streamEnd"] = _first(attributes, dialects.STOP_REASON, _stop_reason) or "unknown"
    return found | {"name": subject, "payload": _first(attributes, dialects.INPUT, _content)}


def _model_call(attributes: Details, subject: str | None) -> Details:
    attributes = _with_objects_opened(attributes)
    provider, asked = (
        _first(attributes, dialects.PROVIDER, _name),
        attributes.get(dialects.REQUESTED_TOOLS),
    )
    provider = dialects.PROVIDER_NAMES.get(provider, provider)
    wait = next((key for key in dialects.FIRST_CHUNK if key in attributes), "")
    waited = _amount(attributes[wait]) if wait else None
    own = conventions.details_of(attributes, conventions.MODEL_CALL.fields)
    tokens, cost = _tokens(attributes), _first(attributes, dialects.COST, _amount)
    # Some instrumentors write 0 for a stream that reported no usage, or a model that has no price.
    if tokens["outputTokens"] == 0 and dialects.is_stream(attributes):
        tokens["inputTokens"] = tokens["outputTokens"] = None
    if cost == 0 and dialects.COST[0] not in attributes:
        cost = None
    return tokens | {
        "provider": provider,
        "requestedModel": _first(attributes, dialects.REQUESTED_MODEL, _name),
        "responseModel": _first(attributes, dialects.RESPONSE_MODEL, _name),
        "responseId": _first(attributes, dialects.RESPONSE_ID, _name),
        "stopReason": _first(attributes, dialects.STOP_REASON, _stop_reason),
        "requestedTools": asked if type(asked) is list else None,
        "providerAttempts": own.get("providerAttempts"),
        "otherHost": own.get("otherHost") is True or _is_other_host(attributes, provider) or None,
        "cost": cost,
        "firstChunkNs": None if waited is None else waited * dialects.FIRST_CHUNK[wait],
    }


def _is_other_host(attributes: Details, provider: str | None) -> bool:
    """Instrumentors name the maker of the client, whatever server it is pointed at."""
    host = facts.text(attributes.get("server.address"))
    return bool(host and provider in ("openai", "anthropic") and provider_at(host) != provider)


def _with_objects_opened(attributes: Details) -> Details:
    """Adds the numbers inside each JSON object of usage or cost, under their paths."""
    found = {key: _content(attributes[key]) for key in dialects.OBJECTS if key in attributes}
    if not found:
        return attributes
    for _ in range(2):
        for path, inner in [*found.items()]:
            found |= (
                {f"{path}.{key}": it for key, it in inner.items()} if type(inner) is dict else {}
            )
    # Langfuse has a bucket for each kind of token, and they do not overlap.
    if type(buckets := found.get(dialects.LANGFUSE_USAGE)) is dict:
        for side, words in (("prompt_tokens", "input|^cache"), ("completion_tokens", "output")):
            counts = [facts.count(it) for key, it in buckets.items() if re.search(words, key)]
            if side not in buckets and (known := [it for it in counts if it is not None]):
                found[f"{dialects.LANGFUSE_USAGE}.{side}"] = sum(known)
    return attributes | found


def _tokens(attributes: Details) -> Details:
    """The counts as we keep them: input includes cached tokens, and output reasoning tokens.

    A producer's own total shows when it counts those apart. `uncounted` says that some tokens are
    under a name that we do not know: the total is larger still, or the input cannot include them.
    """
    counts = {name: _first(attributes, keys, _count) for name, keys in dialects.TOKENS.items()}
    read, written = counts["inputTokens"], counts["outputTokens"]
    cached = (counts["cacheReadTokens"] or 0) + (counts["cacheWriteTokens"] or 0)
    is_bare = attributes.keys().isdisjoint(dialects.TOKENS["inputTokens"][:-1])
    if read is not None and is_bare:
        read = counts["inputTokens"] = read + cached
    stated = _first(attributes, dialects.TOTAL_TOKENS, _count)
    if stated is None and read is not None:
        others = (_count(attributes[key]) or 0 for key in filter(signs.is_odd_cache, attributes))
        counts["uncounted"] = max(others, default=0) > (0 if is_bare else read) or None
    if None not in (stated, read, written) and (rest := stated - read - written) > 0:
        reasoning = counts["reasoningTokens"] or 0
        counts["inputTokens"] += cached if rest in (cached, cached + reasoning) else 0
        counts["outputTokens"] += (
            reasoning if rest in (reasoning, cached + reasoning) and rest != cached else 0
        )
        counts["uncounted"] = rest not in (cached, reasoning, cached + reasoning) or None
    return counts


def _tool_call(attributes: Details, subject: str | None) -> Details:
    found = conventions.details_of(attributes, conventions.TOOL_CALL.fields)
    if dispatch := facts.section(found, "action").get("dispatch"):
        found["action"]["duplicateExecutionPrevented"] = dispatch == "replayed"
        found["action"]["recovered"] = dispatch == "recovered"
    return found | {
        "tool": _first(attributes, dialects.TOOL, _name) or subject,
        "toolCallId": _first(attributes, dialects.TOOL_CALL_ID, _name),
        "arguments": _first(attributes, dialects.ARGUMENTS, _content),
        "result": _first(attributes, dialects.RESULT, _content),
        "isPart": any(attributes.get(k) == v for k, v in dialects.WITHIN_TOOL.items()) or None,
    }


def _mutation(attributes: Details, subject: str | None) -> Details:
    stated = conventions.details_of(attributes, conventions.MUTATION.fields)
    found = {key: _name(value) for key, value in stated.items()}
    # The payload is kept in a list, since null is a payload too.
    payload = attributes.get(conventions.MUTATION_PAYLOAD)
    payloads = [] if payload is None else [payload]
    if type(payload) is str:
        try:
            payloads = [load_value(payload.encode(errors="replace"))]
        except InvalidInputError:
            return found | {"payloadGarbled": True, "payloads": []}
    return found | {"payloads": payloads, "order": _integer(attributes.get(dialects.ORDER))}


_READERS: dict[Role, Callable[[Details, str | None], Details]] = {
    Role.RUN: _run,
    Role.WORKFLOW: _run,
    Role.MODEL: _model_call,
    Role.TOOL: _tool_call,
    Role.MUTATION: _mutation,
}


def _first(attributes: Details, keys: Iterable[str], read: Callable[[Any], Any]) -> Any:
    for key in keys:
        if key in attributes and (value := read(attributes[key])) is not None:
            return value
    return None


def _name(value: object) -> str | None:
    """Also takes an integer, since engines number their entities."""
    if type(value) is int:
        return str(value)
    if type(value) is str and value.startswith('"'):  # MLflow writes every value as JSON.
        value = _content(value)
    return value if type(value) is str and value.strip() not in dialects.PLACEHOLDERS else None


def _amount(value: object) -> float | None:
    """Also takes text, since backends and exporters change the types of numbers."""
    if type(value) is str:
        with suppress(ValueError):
            value = float(value)
    return facts.amount(value)


def _integer(value: object) -> int | None:
    if type(value) is str or (type(value) is float and value.is_integer()):
        with suppress(ValueError):
            value = int(value)
    return value if type(value) is int and -(2**63) <= value < 2**63 else None


def _count(value: object) -> int | None:
    return facts.count(_integer(value))


def _json_text(value: object) -> str | None:
    with suppress(ValueError):
        if type(value) is str:
            load_strict(value)
            return value
    return None


def _content(value: object) -> object:
    """Parses text that is JSON, which is how attributes hold structured values."""
    with suppress(InvalidInputError):
        if type(value) is str and value.startswith(("{", "[", '"')):
            return load_value(value.encode(errors="replace"))
    return value


def _stop_reason(value: object) -> str | None:
    reasons = _content(value)
    return _name(reasons[0] if type(reasons) is list and reasons else reasons)
