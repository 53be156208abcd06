"""Packs spans into OTLP requests of about 1 MB, and encodes those as protobuf or as JSON."""

import base64
import hashlib
import math
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from msgspec.structs import replace
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_gametrace.content.repeats import restored
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, details_picker
from otel_gametrace.otlp import conventions, foreign
from otel_gametrace.otlp.anyvalue import fill_attributes, fill_value
from otel_gametrace.otlp.conventions import Attributes
from otel_gametrace.otlp.spans import OutgoingSpan, Piece, SpanMapper, estimated_size
from otel_gametrace.runs import facts

# A Collector may merge a few requests, and gRPC servers stop at 4 MiB.
REQUEST_BYTES = 1_000_000

_KINDS: dict[str | None, Any] = {name: number for number, name in enumerate(foreign.KINDS)}

_LATEST_NS = 2**63 - 1
_pick_operation = details_picker("operationId", "status")


class Request:
    """The spans of one request, grouped by resource and scope."""

    def __init__(self) -> None:
        # On the wire, this is the same as an ExportTraceServiceRequest.
        self.message = trace_pb2.TracesData()
        self.spans = 0
        # Set by `requests_of`: the position of the entry that filled it, and its partition.
        self.order = (0, 0)
        self._size = 0
        self._line_event = _LineEvent()
        self._resource: Attributes | None = None
        # The groups within the latest resource, by the name and version of their scope.
        self._scopes: dict[tuple[str, str], trace_pb2.ScopeSpans] = {}

    @property
    def is_full(self) -> bool:
        return self._size >= REQUEST_BYTES

    def add(self, span: OutgoingSpan) -> None:
        if span.resource != self._resource:
            fill_attributes(self.message.resource_spans.add().resource.attributes, span.resource)
            self._resource, self._scopes = span.resource, {}
            self._size += estimated_size(span.resource)
        if span.scope not in self._scopes:
            group = self._scopes[span.scope] = self.message.resource_spans[-1].scope_spans.add()
            group.scope.name, group.scope.version = span.scope
        _fill_span(message := self._scopes[span.scope].spans.add(), span)
        self._line_event.add_to(message, span.pieces)
        self.spans += 1
        self._size += span.size


def requests_of(
    entries: Iterable[Entry], lean: bool = False, partitions: int = 1, only: Iterable[int] = (0,)
) -> Iterator[Request]:
    """The requests of a whole record, in their `order`.

    The runs are divided into a number of `partitions`, and `only` says which of them are wanted.
    A partition's requests do not depend on the others, so several processes can share the work.
    """
    mappers = {index: SpanMapper(lean) for index in sorted(only)}
    requests = {index: Request() for index in mappers}

    def pack(spans: Iterable[OutgoingSpan], position: int, index: int) -> Iterator[Request]:
        for span in spans:
            requests[index].add(span)
            if requests[index].is_full:
                requests[index].order = (position, index)
                yield requests[index]
                requests[index] = Request()

    entries = entries if lean else restored(entries)
    for position, (index, entry) in enumerate(_partitioned(entries, partitions)):
        if index in mappers and (spans := mappers[index].add(entry)):
            if index and entry.kind.startswith(kinds.BOOKKEEPING):
                # Every partition is given this entry, but only the first carries its line.
                spans = [span for span in spans if not _carries(span, entry)]
            yield from pack(spans, position, index)
    for index, mapper in mappers.items():
        yield from pack(mapper.finish(), sys.maxsize, index)
        if requests[index].spans:
            requests[index].order = (sys.maxsize, index)
            yield requests[index]


def _partitioned(entries: Iterable[Entry], count: int) -> Iterator[tuple[int, Entry]]:
    """Each entry with its partition. Those of one run, or of one mutation, stay together."""
    open_mutations: dict[str | None, int] = {}
    for entry in entries:
        kind, index = entry.kind, 0
        if count > 1 and kind.startswith(kinds.BOOKKEEPING):  # It may end every partition's runs.
            yield from ((each, entry) for each in range(count))
            continue
        if count > 1 and entry.input_id is not None and kind not in kinds.FOREIGN:
            index = zlib.crc32(entry.input_id.encode(errors="replace")) % count
        if count > 1 and kind in (kinds.MUTATION, kinds.OUTCOME):
            details = _pick_operation(entry)
            operation = facts.text(details.get("operationId"))
            if kind == kinds.OUTCOME and (paired := open_mutations.pop(operation, index)) != index:
                # An engine may report an outcome outside the run that made the mutation.
                index, entry = paired, replace(entry, input_id=None)
            elif kind == kinds.MUTATION and "status" not in details:
                open_mutations[operation] = index
        yield index, entry


def _carries(span: OutgoingSpan, entry: Entry) -> bool:
    return bool(span.pieces) and span.pieces[0].sequence == entry.sequence


def _fill_span(message: trace_pb2.Span, span: OutgoingSpan) -> None:
    message.trace_id = _id_bytes(span.trace_id, 16)
    message.span_id = _id_bytes(span.span_id, 8)
    if span.parent_span_id:
        message.parent_span_id = _id_bytes(span.parent_span_id, 8)
    message.name = span.name
    message.kind = _KINDS.get(span.kind, trace_pb2.Span.SPAN_KIND_UNSPECIFIED)
    message.start_time_unix_nano = start = _clamped(span.start_ns)
    # Jaeger rewrites a span that has no duration, and flags it with a warning.
    message.end_time_unix_nano = max(_clamped(span.end_ns), start + 1000)
    if span.error is not None:
        message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
        message.status.message = span.error
    elif span.is_ok:
        message.status.code = trace_pb2.Status.STATUS_CODE_OK
    message.dropped_attributes_count = span.dropped_attributes
    fill_attributes(message.attributes, span.attributes)
    for trace_id, span_id in span.links:
        message.links.add(trace_id=_id_bytes(trace_id, 16), span_id=_id_bytes(span_id, 8))
    for name, time_ns, attributes in span.events:
        event = message.events.add(name=name, time_unix_nano=_clamped(time_ns))
        fill_attributes(event.attributes, attributes)


class _LineEvent:
    """The event that carries a piece of a line. Copying one is quicker than building each anew."""

    def __init__(self) -> None:
        self._event = trace_pb2.Span.Event(name=conventions.LINE_EVENT)
        self._sequence = self._event.attributes.add(key=conventions.LINE_SEQUENCE).value
        self._text = self._event.attributes.add(key=conventions.LINE_TEXT).value

    def add_to(self, message: trace_pb2.Span, pieces: list[Piece]) -> None:
        add_event = message.events.add
        for piece in pieces:
            self._event.time_unix_nano = _clamped(piece.time_ns)
            try:
                self._sequence.int_value = piece.sequence
            except ValueError:
                fill_value(self._sequence, piece.sequence)
            self._text.string_value = piece.text.decode()
            (event := add_event()).CopyFrom(self._event)
            if piece.count > 1:
                place = {conventions.LINE_PIECE: piece.index, conventions.LINE_PIECES: piece.count}
                fill_attributes(event.attributes, place)


def _clamped(time_ns: int) -> int:
    return time_ns if 0 < time_ns < _LATEST_NS else max(1, min(time_ns, _LATEST_NS))


def _id_bytes(text: str, size: int) -> bytes:
    """Another writer's record may hold any text as an id; a backend takes only the right size."""
    try:
        decoded = bytes.fromhex(text)
    except ValueError:
        decoded = b""
    if len(decoded) == size:
        return decoded
    return hashlib.sha256(text.encode(errors="replace")).digest()[:size]


def to_otlp_json(request: Message) -> bytes:
    """One compact line, without a newline. Fields that hold their default are left out.

    OTLP's JSON differs from protobuf's own in its hex ids and integer enums.
    """
    return orjson.dumps(_message(request))


def _message(message: Any) -> dict[str, object]:
    encoded = {}
    for field, value in message.ListFields():
        name, encode = _encoder(field)
        encoded[name] = value if encode is None else encode(value)
    return encoded


@cache
def _encoder(field: FieldDescriptor) -> tuple[str, Callable[[Any], object] | None]:
    """Going by the descriptor means that a field which OTLP gains later is not lost."""
    name = field.json_name
    if field.message_type is not None:
        return name, _nested
    if field.type == field.TYPE_BYTES:
        return name, bytes.hex if name.endswith("Id") else _base64
    if field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64):
        return name, str
    if field.type == field.TYPE_DOUBLE:
        return name, _double
    return name, list if name.endswith("Keys") else None


def _nested(value: Any) -> object:
    return _message(value) if hasattr(value, "ListFields") else [_message(item) for item in value]


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
