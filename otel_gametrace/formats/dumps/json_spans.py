"""Converts the JSON forms of a span to OTLP: OTLP's own, Jaeger's and the console exporter's."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status

from otel_gametrace.formats.dumps.reading import MALFORMED, Notices, UnusableSpan
from otel_gametrace.journal.timestamps import EPOCH
from otel_gametrace.otlp.anyvalue import MAX_VALUE_DEPTH, fill_attributes, fill_value, valid_text

if TYPE_CHECKING:
    from otel_gametrace.otlp.anyvalue import KeyValues

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
BAD_ID = "its trace id, span id or parent id is missing or malformed"

# Jaeger's v3 API adds attributes under this prefix.
JAEGER_PREFIX = "@jaeger@"


def _spellings(enum: Any, prefix: str) -> dict[object, Any]:
    table: dict[object, Any] = {}
    for name, number in enum.items():
        short = name.removeprefix(prefix)
        for spelling in (number, str(number), name, short, short.lower(), f"SpanKind.{short}"):
            table[spelling] = number
    return table


KINDS = _spellings(Span.SpanKind, "SPAN_KIND_")
STATUS_CODES: dict[object, Any] = _spellings(Status.StatusCode, "STATUS_CODE_") | {None: 0}


def id_of(text: Any, size: int) -> bytes:
    """Decodes an id from hex or base64. An id that is absent or all zeros comes back empty."""
    if not text:
        return b""
    try:
        try:
            # Jaeger and Tempo leave out leading zeros.
            raw = bytes.fromhex(text.removeprefix("0x").zfill(2 * size))
        except ValueError:
            raw = bytes_of(text)
    except (AttributeError, ValueError):
        raise UnusableSpan(BAD_ID) from None
    if len(raw) != size:
        raise UnusableSpan(BAD_ID)
    return raw if any(raw) else b""


def set_ids(span: Span, trace_id: Any, span_id: Any, parent_id: Any) -> None:
    span.trace_id = trace = id_of(trace_id, TRACE_ID_BYTES)
    span.span_id = own = id_of(span_id, SPAN_ID_BYTES)
    span.parent_span_id = id_of(parent_id, SPAN_ID_BYTES)
    if not (trace and own):
        raise UnusableSpan(BAD_ID)


def add_link(span: Span, trace_id: Any, span_id: Any) -> Span.Link:
    return span.links.add(
        trace_id=id_of(trace_id, TRACE_ID_BYTES), span_id=id_of(span_id, SPAN_ID_BYTES)
    )


def bytes_of(text: str) -> bytes:
    """Base64 in either alphabet, padded or not, as protobuf's JSON allows."""
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def integer_of(number: Any) -> int:
    """Reads an integer from a number or from text. An absent one is 0."""
    whole = int(number or 0)
    if type(number) is float and whole != number:
        raise UnusableSpan("an integer has a fraction")
    return whole


def _counter_of(number: Any) -> int:
    """Flags, or a count of what a sender dropped. An odd one is 0, so that it costs no span."""
    whole = _typed(integer_of, number)
    return whole if type(whole) is int and 0 <= whole < 2**32 else 0


def _typed(convert: Callable[[Any], object], value: Any) -> object:
    """A value that is not of its stated type is kept as it is, so that it costs no span."""
    try:
        return convert(value)
    except MALFORMED:
        return value


def text_of(text: Any) -> str:
    return "" if text is None else valid_text(text)


_JAEGER_WARNINGS = JAEGER_PREFIX + "warnings"
_COUNTS = {
    "flags": "flags",
    "droppedEventsCount": "dropped_events_count",
    "droppedLinksCount": "dropped_links_count",
}
_TAG_TYPES: dict[str, Callable[[Any], object]] = {
    "int64": integer_of,
    "float64": float,
    "binary": bytes_of,
    "bool": lambda value: value in (True, "true"),
}
_VALUE_TYPES: dict[str, Callable[[Any], object]] = {
    "intValue": integer_of,
    "doubleValue": float,
    "bytesValue": bytes_of,
}
_ADDED_TAGS = ("internal.span.format", _JAEGER_WARNINGS, JAEGER_PREFIX + "hash")
# The console exporter prints a trace state as Python would: ['{key=vendor, value=1}'].
_STATE_ENTRY = re.compile(r"\{key=([^,=]+), value=([^,=]+)\}")


def from_otlp(item: Any, notices: Notices) -> list[ResourceSpans]:
    """Converts a batch of OTLP JSON, also as Tempo, Grafana and protobuf's printer write it."""
    if "scope_spans" in item:
        item = _camel_case(item)
    batch = ResourceSpans(schema_url=text_of(item.get("schemaUrl")))
    if resource := item.get("resource"):
        _fill_attributed(batch.resource, resource)
        for entity in resource.get("entityRefs") or ():
            batch.resource.entity_refs.add(
                schema_url=entity.get("schemaUrl"),
                type=entity.get("type"),
                id_keys=entity.get("idKeys"),
                description_keys=entity.get("descriptionKeys"),
            )
    for group in item.get("scopeSpans") or item.get("instrumentationLibrarySpans") or ():
        _fill_group(batch.scope_spans.add(), group, notices)
    return [batch]


def _camel_case(node: Any) -> Any:
    # Attribute names are values in OTLP, so every key is a field's name.
    if isinstance(node, dict):
        return {
            re.sub(r"_(.)", lambda found: found[1].upper(), key): _camel_case(value)
            for key, value in node.items()
        }
    return [_camel_case(item) for item in node] if isinstance(node, list) else node


def _fill_group(target: ScopeSpans, group: Any, notices: Notices) -> None:
    target.schema_url = text_of(group.get("schemaUrl"))
    if scope := group.get("scope") or group.get("instrumentationLibrary"):
        target.scope.name = text_of(scope.get("name"))
        target.scope.version = text_of(scope.get("version"))
        _fill_attributed(target.scope, scope)
    spans = target.spans
    for span in group.get("spans") or ():
        try:
            _fill_span(spans.add(), span)
        except MALFORMED as error:
            del spans[-1]
            notices.skipped("a span", error)


def _fill_span(target: Span, span: Any) -> None:
    get = span.get
    set_ids(target, get("traceId"), get("spanId"), get("parentSpanId"))
    target.name = text_of(get("name"))
    target.kind = KINDS.get(get("kind"), Span.SPAN_KIND_UNSPECIFIED)
    target.start_time_unix_nano = integer_of(get("startTimeUnixNano"))
    target.end_time_unix_nano = integer_of(get("endTimeUnixNano"))
    _fill_attributed(target, span)
    if state := get("traceState"):
        target.trace_state = text_of(state)
    for key, field in _COUNTS.items():
        if count := get(key):
            setattr(target, field, _counter_of(count))
    if (status := get("status")) is not None:
        target.status.code = STATUS_CODES[status.get("code")]
        target.status.message = text_of(status.get("message"))
    for event in get("events") or ():
        added = target.events.add()
        added.name = text_of(event.get("name"))
        added.time_unix_nano = integer_of(event.get("timeUnixNano"))
        _fill_attributed(added, event)
    for link in get("links") or ():
        linked = add_link(target, link.get("traceId"), link.get("spanId"))
        linked.trace_state = text_of(link.get("traceState"))
        linked.flags = _counter_of(link.get("flags"))
        _fill_attributed(linked, link)


def _fill_attributed(target: Any, source: Any) -> None:
    if attributes := source.get("attributes"):
        _fill_pairs(target.attributes, attributes, 0)
    if dropped := source.get("droppedAttributesCount"):
        target.dropped_attributes_count = _counter_of(dropped)


def _fill_pairs(target: KeyValues, pairs: Any, depth: int) -> None:
    add = target.add
    for pair in pairs:
        key = pair.get("key", "")
        if key == _JAEGER_WARNINGS:
            continue
        added = add()
        value = pair.get("value") or {}
        # The hot path: nearly all attributes are plain text or integers.
        try:
            added.key = key
            if "stringValue" in value:
                added.value.string_value = value["stringValue"]
                continue
            number = value.get("intValue")
            if type(number) is str or type(number) is int:
                added.value.int_value = int(number)
                continue
        except (TypeError, ValueError):
            added.key = text_of(key)
        _fill_value(added.value, value, depth)


def _fill_value(target: AnyValue, value: Any, depth: int) -> None:
    target.SetInParent()
    for kind, held in value.items():
        if held is None:
            continue
        if kind in ("stringValue", "boolValue"):
            fill_value(target, held)
        elif kind in _VALUE_TYPES:
            fill_value(target, _typed(_VALUE_TYPES[kind], held))
        elif kind in ("arrayValue", "kvlistValue"):
            _fill_nested(target, kind, held.get("values") or (), depth)


def _fill_nested(target: AnyValue, kind: str, items: Any, depth: int) -> None:
    if depth >= MAX_VALUE_DEPTH:
        raise UnusableSpan(f"an attribute is nested past the limit of {MAX_VALUE_DEPTH} levels")
    if kind == "kvlistValue":
        target.kvlist_value.SetInParent()
        _fill_pairs(target.kvlist_value.values, items, depth + 1)
    else:
        target.array_value.SetInParent()
        for item in items:
            _fill_value(target.array_value.values.add(), item or {}, depth + 1)


def from_jaeger(trace: Any, notices: Notices) -> list[ResourceSpans]:
    """Converts a trace of Jaeger's UI or `/api/traces` into one batch for each of its processes.

    What Jaeger has lost stays lost: nanoseconds, dropped counts, and the attributes of links and
    scopes. Arrays and maps stay JSON text, since they cannot be told from text that was sent so.
    """
    batches: dict[str, ResourceSpans] = {}
    groups: dict[tuple[str, str, str], ScopeSpans] = {}
    for span in trace["spans"] or ():
        try:
            tags = _tag_values(span.get("tags"))
            name, version = _take_scope(tags, "name"), _take_scope(tags, "version")
            converted = _jaeger_span(span, tags)
            process_id = span.get("processID") or repr(span.get("process"))
            if process_id not in batches:
                process = (trace.get("processes") or {}).get(process_id) or span.get("process")
                batches[process_id] = _jaeger_batch(process or {})
        except MALFORMED as error:
            notices.skipped("a span", error)
            continue
        key = (process_id, name, version)
        if key not in groups:
            groups[key] = group = batches[process_id].scope_spans.add()
            group.scope.name, group.scope.version = name, version
        groups[key].spans.append(converted)
    return list(batches.values())


def _jaeger_batch(process: Any) -> ResourceSpans:
    batch = ResourceSpans()
    service = {"service.name": process["serviceName"]} if process.get("serviceName") else {}
    fill_attributes(batch.resource.attributes, service | _tag_values(process.get("tags")))
    return batch


def _tag_values(tags: Any) -> dict[str, Any]:
    values = {}
    for tag in tags or ():
        convert, value = _TAG_TYPES.get(tag.get("type")), tag.get("value")
        values[tag["key"]] = value if convert is None or value is None else _typed(convert, value)
    return values


def _take_scope(tags: dict[str, Any], part: str) -> str:
    older = tags.pop(f"otel.library.{part}", None)
    return text_of(tags.pop(f"otel.scope.{part}", older))


def _jaeger_span(span: Any, tags: dict[str, Any]) -> Span:
    target = Span(name=text_of(span.get("operationName")))
    set_ids(target, span.get("traceID"), span.get("spanID"), span.get("parentSpanID"))
    target.start_time_unix_nano = start = 1000 * int(span["startTime"])
    target.end_time_unix_nano = start + 1000 * integer_of(span.get("duration"))
    if tags.get("span.kind") in KINDS:
        target.kind = KINDS[tags.pop("span.kind")]
    target.trace_state = text_of(tags.pop("w3c.tracestate", None))
    _take_status(target.status, tags)
    for key in _ADDED_TAGS:
        tags.pop(key, None)
    fill_attributes(target.attributes, tags)
    _fill_references(target, span.get("references") or ())
    for log in span.get("logs") or ():
        fields = _tag_values(log.get("fields"))
        event = target.events.add(time_unix_nano=1000 * integer_of(log.get("timestamp")))
        if isinstance(fields.get("event"), str):
            event.name = text_of(fields.pop("event"))
        fill_attributes(event.attributes, fields)
    return target


def _take_status(status: Status, tags: dict[str, Any]) -> None:
    status.code = STATUS_CODES.get(tags.pop("otel.status_code", None), Status.STATUS_CODE_UNSET)
    status.message = text_of(tags.pop("otel.status_description", None))
    if tags.get("error") in (True, "true"):
        del tags["error"]
        status.code = Status.STATUS_CODE_ERROR


def _fill_references(target: Span, references: Any) -> None:
    """As in Jaeger, the parent is the first CHILD_OF within the trace, or else any reference there.

    A link to the parent makes its reference FOLLOWS_FROM, which then stands for both.
    """
    near = [r for r in references if id_of(r.get("traceID"), TRACE_ID_BYTES) == target.trace_id]
    child_of = next((r for r in near if r.get("refType") == "CHILD_OF"), None)
    if near:
        target.parent_span_id = id_of((child_of or near[0]).get("spanID"), SPAN_ID_BYTES)
    for reference in references:
        if reference is not child_of:
            add_link(target, reference.get("traceID"), reference.get("spanID"))


def from_console(span: Any, notices: Notices) -> list[ResourceSpans]:
    """Converts what Python's `ConsoleSpanExporter` prints, which has no scope or nanoseconds."""
    batch = ResourceSpans()
    resource = span.get("resource") or {}
    # Older SDKs print the resource's attributes bare.
    fill_attributes(batch.resource.attributes, resource.get("attributes", resource))
    batch.schema_url = text_of(resource.get("schema_url"))
    _fill_console_span(batch.scope_spans.add().spans.add(), span)
    return [batch]


def _fill_console_span(target: Span, span: Any) -> None:
    context = span["context"]
    set_ids(target, context["trace_id"], context["span_id"], span.get("parent_id"))
    target.trace_state = _trace_state(context)
    target.name = text_of(span.get("name"))
    target.kind = KINDS.get(span.get("kind"), Span.SPAN_KIND_UNSPECIFIED)
    target.start_time_unix_nano = _nanoseconds(span["start_time"])
    target.end_time_unix_nano = _nanoseconds(span["end_time"])
    status = span.get("status") or {}
    target.status.code = STATUS_CODES[status.get("status_code")]
    target.status.message = text_of(status.get("description"))
    fill_attributes(target.attributes, span.get("attributes") or {})
    for event in span.get("events") or ():
        added = target.events.add(name=text_of(event.get("name")))
        added.time_unix_nano = _nanoseconds(event["timestamp"])
        fill_attributes(added.attributes, event.get("attributes") or {})
    for link in span.get("links") or ():
        linked = add_link(target, link["context"]["trace_id"], link["context"]["span_id"])
        linked.trace_state = _trace_state(link["context"])
        fill_attributes(linked.attributes, link.get("attributes") or {})


def _trace_state(context: Any) -> str:
    return ",".join(map("=".join, _STATE_ENTRY.findall(context.get("trace_state") or "")))


def _nanoseconds(time: str) -> int:
    return (datetime.fromisoformat(time) - EPOCH) // timedelta(microseconds=1) * 1000
