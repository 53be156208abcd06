"""Decodes an OTLP trace request, in protobuf or JSON, and adds its spans to the store."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span

from otel_gametrace.bridge.access import Reason, Refusal
from otel_gametrace.bridge.store import Store
from otel_gametrace.formats.dumps import resource_spans_of
from otel_gametrace.formats.dumps.json_spans import BAD_ID, SPAN_ID_BYTES, TRACE_ID_BYTES
from otel_gametrace.otlp.foreign import span_events

MAX_SPANS = 100_000
# Every entry repeats its span's resource, so a small request could otherwise fill a disk.
MAX_REPEATED_BYTES = 256 * 1024 * 1024

_BATCHES = ("resourceSpans", "resource_spans")
_GROUPS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")


def from_protobuf(store: Store, body: bytes, fewest: int = 0) -> ExportTraceServiceResponse:
    try:
        batches = ExportTraceServiceRequest.FromString(body).resource_spans
    except DecodeError:
        raise Refusal(Reason.BAD_DATA, "the body is not an OTLP trace request") from None
    sent = sum(map(_count, batches))
    _check_count(sent, fewest)
    for batch in batches:
        for group in batch.scope_spans:
            for position in reversed(
                [i for i, span in enumerate(group.spans) if _has_bad_id(span)]
            ):
                del group.spans[position]
    return _store(store, batches, sent, f"skipped a span: {BAD_ID}")


def from_json(store: Store, body: bytes, fewest: int = 0) -> ExportTraceServiceResponse:
    try:
        document = json.loads(body)
        items = _listed(document, *_BATCHES)
        groups = (group for item in items for group in _listed(item, *_GROUPS))
        sent = sum(len(_listed(group, "spans")) for group in groups)
    except (ValueError, RecursionError) as error:
        raise Refusal(Reason.BAD_DATA, f"the body is not OTLP JSON: {error}") from None
    _check_count(sent, fewest)
    problems: list[str] = []
    batches = list(resource_spans_of({"resourceSpans": items}, problems.append))
    response = _store(store, batches, sent, "; ".join(dict.fromkeys(problems)))
    if document and not document.keys() & _BATCHES:
        # OTLP has unknown fields ignored, but lets a receiver warn.
        response.partial_success.error_message = "nothing was stored: there is no resourceSpans"
    return response


def _store(
    store: Store, batches: Sequence[ResourceSpans], sent: int, problem: str
) -> ExportTraceServiceResponse:
    """`batches` has the valid ones among the spans that were `sent`."""
    valid = sum(map(_count, batches))
    if sent and not valid:
        raise Refusal(Reason.BAD_DATA, f"no span can be stored: {problem}")
    if sum(batch.resource.ByteSize() * _count(batch) for batch in batches) > MAX_REPEATED_BYTES:
        raise Refusal(Reason.TOO_LARGE, "the resource is too large to store with so many spans")
    store.add_spans(chain.from_iterable(span_events(batch, store.policy) for batch in batches))
    response = ExportTraceServiceResponse()
    if valid < sent:
        store.counters["rejectedSpans"] += sent - valid
        response.partial_success.rejected_spans = sent - valid
        response.partial_success.error_message = problem
    return response


def _count(batch: ResourceSpans) -> int:
    return sum(len(group.spans) for group in batch.scope_spans)


def _check_count(spans: int, fewest: int) -> None:
    if spans < fewest:
        raise Refusal(Reason.NO_ROUTE, "this path takes only spans; events go to /v1/events")
    if spans > MAX_SPANS:
        raise Refusal(Reason.TOO_LARGE, f"the request has over {MAX_SPANS:,} spans; send fewer")


def _has_bad_id(span: Span) -> bool:
    trace, own, parent = span.trace_id, span.span_id, span.parent_span_id
    sizes_fit = (len(trace), len(own)) == (TRACE_ID_BYTES, SPAN_ID_BYTES)
    return not (sizes_fit and any(trace) and any(own) and len(parent) in (0, SPAN_ID_BYTES))


def _listed(parent: Any, *spellings: str) -> list[Any]:
    if not isinstance(parent, dict):
        raise ValueError(f"expected an object with {spellings[0]}")
    items: object = next((parent[key] for key in spellings if parent.get(key) is not None), [])
    if not isinstance(items, list):
        raise ValueError(f"{spellings[0]} is not a list")
    return items
