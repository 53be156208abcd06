"""Turns other programs' spans into `otel.span` events, unchanged except for their content.

Nothing here decides what a span means; reading does. docs/format.md lists the details, which
are part of format 1.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, Event
from otel_gametrace.journal.timestamps import format_time, parse_time
from otel_gametrace.journal.values import dump_value
from otel_gametrace.models.messages import output_messages, parsed
from otel_gametrace.otlp import conventions, dialects
from otel_gametrace.otlp.anyvalue import to_python
from otel_gametrace.otlp.foreign_policy import STATUS_MESSAGE, SpanPolicy
from otel_gametrace.runs.facts import Details, objects_in

if TYPE_CHECKING:
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span

    from otel_gametrace.otlp.anyvalue import KeyValues

__all__ = ["SpanPolicy", "span_events"]

# By their numbers in OTLP.
KINDS = (None, "internal", "server", "client", "producer", "consumer")
_KINDS = dict(enumerate(KINDS))
_STATUSES = {1: "ok", 2: "error"}

# Under the limit of a line, 10 MiB, with room for the envelope.
MAX_DETAILS_BYTES = 9 * 1024 * 1024
MAX_WITHHELD = 100

Attributes = Mapping[str, Any]

# Where a reply names the tools that it asks for: in attributes of their own, or in JSON text.
_TOOL_KEY = re.compile(r"(?:llm\.output_messages|gen_ai\.completion)\.\d.*(?:_calls?)\b.*\.name")
_VERCEL_CALLS = "ai.response.toolCalls"
# LiteLLM's inner span has the reply only as Python prints it.
_LITELLM_CHOICES = "llm.openai.choices"
_TOOL_WORDS = re.compile(r'"(?:tool_call|tool_use|function_?[cC]all)')


class StoredResource(NamedTuple):
    """A resource's attributes as they may be stored, and the keys of the others."""

    attributes: Attributes
    withheld: list[str]

    @classmethod
    def of(cls, attributes: Attributes, policy: SpanPolicy) -> StoredResource:
        withheld: set[str] = set()
        return cls(policy.admit(attributes, withheld), sorted(withheld)[:MAX_WITHHELD])


class ForeignSpan(Struct, kw_only=True):
    """A span from OTLP or from the SDK, before the policy. One that is open has no `end_ns`."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    kind: str | None
    start_ns: int
    end_ns: int | None
    status: str | None
    status_message: str | None
    scope: tuple[str, str | None]
    attributes: Attributes
    # Name, time and attributes.
    events: Sequence[tuple[str, int, Attributes]]
    # Trace id, span id and attributes.
    links: Sequence[tuple[str, str, Attributes]]
    # How many the sender had already dropped, because of its own limits.
    dropped_attributes: int
    dropped_events: int


class SpanEvent(Event, gc=False):
    """The event that stores a span, with its details as JSON and its time as a number."""

    encoded: bytes = b""
    time_ns: int = 0


def span_events(batch: ResourceSpans, policy: SpanPolicy) -> Iterator[SpanEvent]:
    """One `otel.span` event for each span, timed at its end. Each fits in a line.

    The entries that a span of ours carries are kept whole, whatever the policy.
    """
    resource = StoredResource.of(_plain_attributes(batch.resource.attributes), policy)
    for group in batch.scope_spans:
        scope = (group.scope.name, group.scope.version)
        for span in group.spans:
            parent, status, end_ns = span.parent_span_id, span.status, span.end_time_unix_nano
            foreign = ForeignSpan(
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                parent_span_id=parent.hex() if any(parent) else None,
                name=span.name,
                kind=_KINDS.get(span.kind),
                start_ns=span.start_time_unix_nano or end_ns,
                end_ns=end_ns,
                status=_STATUSES.get(status.code),
                status_message=status.message,
                scope=scope,
                attributes=_plain_attributes(span.attributes),
                events=[*map(_event_in, span.events)] if span.events else (),
                links=[*map(_link_in, span.links)] if span.links else (),
                dropped_attributes=span.dropped_attributes_count,
                dropped_events=span.dropped_events_count,
            )
            yield event_of(foreign, resource, policy)


def event_of(span: ForeignSpan, resource: StoredResource, policy: SpanPolicy) -> SpanEvent:
    """The event that stores a span."""
    details = _details_of(span, resource, policy)
    if len(encoded := dump_value(details)) > MAX_DETAILS_BYTES:
        _truncate(details)
        encoded = dump_value(details)
    time_ns = max(span.start_ns, span.end_ns or 0)
    return SpanEvent(
        kinds.SPAN_STARTED if span.end_ns is None else kinds.SPAN,
        details,
        timestamp=format_time(time_ns),
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_span_id=span.parent_span_id,
        encoded=encoded,
        time_ns=time_ns,
    )


def _details_of(span: ForeignSpan, resource: StoredResource, policy: SpanPolicy) -> Details:
    """The keys are in stored order. Those that would have an empty value are left out."""
    details: Details = {}
    withheld: set[str] = set()
    role = dialects.role_of(span.attributes)
    attributes, of_tool = _with_findings(span.attributes, role), role is dialects.Role.TOOL
    if name := policy.span_name(span.name, attributes, withheld):
        details["name"] = name
    if span.kind:
        details["kind"] = span.kind
    if span.end_ns is not None:
        details["startTime"] = format_time(span.start_ns)
    if span.status:
        details["status"] = span.status
    if (message := span.status_message) and (
        said := policy.admit({STATUS_MESSAGE: message}, withheld)
    ):
        details["statusMessage"] = said[STATUS_MESSAGE]
    scope, version = span.scope
    if scope:
        details["scope"] = policy.short_text(scope)
    if version:
        details["scopeVersion"] = policy.short_text(version)
    if resource.attributes:
        details["resource"] = resource.attributes
    if kept := policy.admit(attributes, withheld, of_tool=of_tool):
        details["attributes"] = kept
    if span.events or span.links or span.dropped_attributes or span.dropped_events:
        details |= _rare_details(span, policy, withheld, of_tool)
    if withheld:
        details["withheld"] = sorted(withheld)[:MAX_WITHHELD]
    if resource.withheld:
        details["resourceWithheld"] = resource.withheld
    return details


def _rare_details(
    span: ForeignSpan, policy: SpanPolicy, withheld: set[str], of_tool: bool
) -> Details:
    details = {
        "events": [
            {
                "name": policy.event_name(name, withheld),
                "time": format_time(time_ns),
                "attributes": policy.admit(attributes, withheld, of_tool=of_tool, event=name),
            }
            for name, time_ns, attributes in span.events
        ],
        "links": [
            {"traceId": trace, "spanId": other, "attributes": policy.admit(attributes, withheld)}
            for trace, other, attributes in span.links
        ],
        "droppedAttributes": span.dropped_attributes,
        "droppedEvents": span.dropped_events,
    }
    return {key: value for key, value in details.items() if value}


def _with_findings(attributes: Attributes, role: dialects.Role) -> Attributes:
    """Adds the facts that only content can show, before that is withheld."""
    if any(map(_is_reply_key, attributes)):
        if role in (dialects.Role.MODEL, dialects.Role.OTHER) and (asked := _asked_for(attributes)):
            attributes = {dialects.REQUESTED_TOOLS: asked, **attributes}
        if "'finish_reason': 'tool_calls'" in str(attributes.get(_LITELLM_CHOICES)):
            attributes = {"gen_ai.response.finish_reason": "tool_calls", **attributes}
    if role is dialects.Role.OTHER and (work := dialects.looks_like(attributes)):
        attributes = {dialects.LOOKS_LIKE: work, **attributes}
    return attributes


def withheld_of(details: Details) -> list[str]:
    """The keys that were left out of a span that has just been stored, and of its resource."""
    return [*details.get("withheld", ()), *details.get("resourceWithheld", ())]


def _asked_for(attributes: Attributes) -> list[str]:
    """The names of the tools that a reply asks for. They are kept, though the reply is content."""
    names = [attributes[key] for key in filter(_is_tool_key, attributes)]
    for reply in filter(None, map(attributes.get, dialects.REPLY)):
        if type(reply) is str and not _TOOL_WORDS.search(reply):
            continue
        reply = parsed(reply)
        is_item = type(reply) is dict and reply.get("type") == "function_call"
        for message in output_messages([reply] if is_item else reply):
            names += [part["name"] for part in message["parts"] if part["type"] == "tool_call"]
    if calls := attributes.get(_VERCEL_CALLS):
        names += [call.get("toolName") for call in objects_in(parsed(calls))]
    return list(dict.fromkeys(name for name in names if type(name) is str))


@lru_cache(maxsize=4096)
def _is_reply_key(key: str) -> bool:
    return key in (*dialects.REPLY, _VERCEL_CALLS, _LITELLM_CHOICES) or _is_tool_key(key)


@lru_cache(maxsize=4096)
def _is_tool_key(key: str) -> bool:
    return _TOOL_KEY.fullmatch(key) is not None


def items_of(details: Details, key: str) -> list[Details]:
    """The events or the links of a stored span."""
    return objects_in(details[key]) if key in details else []


def time_of(text: object, entry: Entry) -> int:
    """A time within a stored span. It is never later than the entry's, which is the span's end."""
    try:
        return min(parse_time(text), entry.time_ns) if type(text) is str else entry.time_ns
    except ValueError:
        return entry.time_ns


def _truncate(details: Details) -> None:
    """Takes out the largest parts of a span that would not fit in a line."""
    details["truncated"] = True
    events = details.pop("events", [])
    details["events"] = [event for event in events if event["name"] == conventions.LINE_EVENT]
    attributes = details.pop("attributes", {})
    for key in ("links", "statusMessage", "resource", "events"):
        if len(dump_value(details.get(key))) > MAX_DETAILS_BYTES // 8:
            del details[key]
    room = MAX_DETAILS_BYTES - len(dump_value(details))
    kept = details["attributes"] = {}
    for size, key in sorted((len(dump_value({k: v})), k) for k, v in attributes.items()):
        if (room := room - size) < 0:
            break
        kept[key] = attributes[key]


def _event_in(event: Span.Event) -> tuple[str, int, Attributes]:
    return event.name, event.time_unix_nano, _plain_attributes(event.attributes)


def _link_in(link: Span.Link) -> tuple[str, str, Attributes]:
    return link.trace_id.hex(), link.span_id.hex(), _plain_attributes(link.attributes)


def _plain_attributes(pairs: KeyValues) -> dict[str, Any]:
    found = {}
    # Protobuf's lists have no iterator of their own, so a loop over one ends in an exception.
    for pair in pairs[:]:
        value = pair.value
        found[pair.key] = value.string_value or value.int_value or plain(to_python(value))
    return found


def plain(value: Any) -> Any:
    """An attribute's value in JSON's types. Bytes become base64, as in OTLP's JSON."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else str(value)
