"""Reads spans from the files that collectors, backends and SDKs write, told apart by content.

A file is unwrapped from its compression and its frames down to protobuf or JSON documents. Modules
that need protobuf are imported late, so that picking files out of a folder does not load it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats.dumps.json_stream import (
    CONSOLE_SPAN,
    NOT_A_DUMP,
    JsonStream,
    Torn,
    encoding_of,
)
from otel_gametrace.formats.dumps.reading import (
    HEAD_BYTES,
    MALFORMED,
    MAX_BATCH_BYTES,
    MAX_EMPTY_BATCHES,
    TOO_EMPTY,
    TOO_LARGE,
    ByteStream,
    Decompressor,
    Notices,
    Tell,
    UnusableSpan,
    is_compressed,
)

if TYPE_CHECKING:
    from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

# The Collector's framing: a big-endian length, then protobuf, JSON or zstd. The length is under
# 144 MiB, or its first byte could be text.
_FRAME = re.compile(rb"(?:\0{4})*[\0-\x08]...(?:\n|\{|\x28\xb5\x2f\xfd)|(?:\0{4})+\Z", re.DOTALL)

# Inside a JSON string these quotes would be escaped, so a record that quotes a dump is not one.
_SPAN_KEY = re.compile(
    r'"(?:resource_?(?:Spans|Logs|Metrics)|(?:scope|instrumentationLibrary)_?Spans)"\s*:\s*\['
    r'|"(?-i:traceID)"\s*:\s*"\w+"\s*,\s*"(?:spans|spanID)"|"operationName"\s*:\s*"[^\n]*?"\s*,\s*'
    r'"(?:references|process|processID|startTime)"|"batches"\s*:\s*\[\s*\{\s*"resource"',
    re.IGNORECASE,
)

# The keys by which the shape of a JSON document is known. The first that is present decides.
_SHAPES = {
    **dict.fromkeys(("resourceSpans", "resource_spans", "batches"), "request"),
    **dict.fromkeys(("scopeSpans", "scope_spans", "instrumentationLibrarySpans"), "batch"),
    **dict.fromkeys(("processes", "traceID"), "jaeger trace"),
    "data": "jaeger reply",
    "context": "console span",
    **dict.fromkeys(("resourceLogs", "resourceMetrics", "resourceProfiles"), "other signal"),
    **dict.fromkeys(("resource_logs", "resource_metrics"), "other signal"),
}


def read_dump(
    stream: BinaryIO,
    name: str,
    warn: Tell,
    partial: Tell | None = None,
    cut_short: Tell | None = None,
) -> Iterator[ResourceSpans]:
    """The spans in a file, batch by batch. Each has a valid trace id and span id.

    `partial` (by default `warn`) is told whenever spans are known to be missing, and `cut_short`
    (by default `partial`) when that is because the file ends early. Damage anywhere but at the end
    raises `InvalidInputError`. A file without spans yields nothing.
    """
    notices = Notices(warn, partial, cut_short)
    source = ByteStream(iter(lambda: stream.read(HEAD_BYTES), b""))
    decompressor = Decompressor()
    try:
        if is_compressed(source.peek(4)):
            source = ByteStream(decompressor.expand(source))
        yield from _read_plain(source, notices)
    except InvalidInputError as error:
        raise InvalidInputError(error.problem, name, error.line) from None
    except MemoryError:
        raise InvalidInputError(
            "one batch of spans does not fit in memory; export in smaller batches", name
        ) from None
    if decompressor.torn:
        notices.cut_short("the compressed data has no end, so the last spans may be missing")
    notices.finish()


def looks_like_dump(head: bytes) -> bool:
    """Whether a file that starts with `head` (its first 64 KiB) is one for `read_dump`."""
    if is_compressed(head):
        try:
            expanded = ByteStream(Decompressor().expand(ByteStream([head]))).peek(HEAD_BYTES)
        except InvalidInputError:
            return False
        if not expanded:
            # zstd gives nothing until a block is whole, and a block can be longer than the head.
            return len(head) >= HEAD_BYTES
        head = expanded
    if frame := _FRAME.match(head):
        if frame.group().endswith(b"\xfd"):
            return True
        head = head[frame.end() - 1 :]
    if _is_protobuf(head):
        from otel_gametrace.formats.dumps.protobuf import opens_like_otlp

        return opens_like_otlp(head)
    text = head.decode(encoding_of(head), "replace")
    if text.lstrip().startswith(("{", "[")) and _SPAN_KEY.search(text):
        return True
    return CONSOLE_SPAN.search(text) is not None


def _is_protobuf(head: bytes) -> bool:
    # The first tag is also a newline, but the tag of `scope_spans` is never in JSON.
    return head.startswith(b"\n") and b"\x12" in head


def _read_plain(source: ByteStream, notices: Notices) -> Iterator[ResourceSpans]:
    from otel_gametrace.formats.dumps.protobuf import read_protobuf

    head = source.peek(HEAD_BYTES)
    if not _FRAME.match(head):
        read = read_protobuf if _is_protobuf(head) else _read_json
        yield from read(source, notices, framed=False)
        return
    for frame in _frames(source, notices):
        read = _read_json if frame.startswith(b"{") else read_protobuf
        try:
            yield from read(ByteStream([frame]), notices, framed=True)
        except InvalidInputError as error:
            raise InvalidInputError(f"{notices.place}: {error.problem}") from None


def _frames(source: ByteStream, notices: Notices) -> Iterator[bytes]:
    """The frames that are not empty, decompressed."""
    decompressor = Decompressor()
    number = empty = 0
    while prefix := source.read(4):
        number += 1
        notices.place = f"frame {number}"
        size = int.from_bytes(prefix)
        if size > MAX_BATCH_BYTES:
            raise InvalidInputError(f"frame {number} is damaged, or {TOO_LARGE}")
        frame = source.read(size)
        if len(prefix) < 4 or len(frame) < size:
            notices.torn(notices.place)
            return
        if is_compressed(frame):
            frame = ByteStream(decompressor.expand(ByteStream([frame]))).read(MAX_BATCH_BYTES + 1)
            if len(frame) > MAX_BATCH_BYTES:
                raise InvalidInputError(f"frame {number}: {TOO_LARGE}")
            if decompressor.torn:
                raise InvalidInputError(f"frame {number} is damaged; copy the file again")
        empty = 0 if frame else empty + 1
        if empty > MAX_EMPTY_BATCHES:
            raise InvalidInputError(TOO_EMPTY)
        if frame:
            yield frame


def resource_spans_of(document: object, warn: Tell) -> Iterator[ResourceSpans]:
    """The spans in one parsed JSON document, as `read_dump` gives those in a file.

    Raises `InvalidInputError` for a document of no known shape. `{}` is an empty request.
    """
    notices = Notices(warn, None)
    for item in document if isinstance(document, list) else [document]:
        if not _is_known(item):
            raise InvalidInputError(NOT_A_DUMP)
        yield from _convert(item, notices)
    notices.finish()


def _read_json(source: ByteStream, notices: Notices, framed: bool) -> Iterator[ResourceSpans]:
    stream = JsonStream(source, notices.warn)
    is_dump = False
    empty = 0
    try:
        for document in stream.documents():
            if not framed:
                notices.place = f"line {stream.document_line}"
            empty = 0 if isinstance(document, dict) and any(document.values()) else empty + 1
            if empty > MAX_EMPTY_BATCHES:
                raise InvalidInputError(TOO_EMPTY, line=stream.document_line)
            if _is_known(document):
                is_dump = True
                yield from _convert(document, notices)
            elif is_dump:
                notices.skipped("a JSON document", UnusableSpan("it has no known shape"))
            else:
                raise InvalidInputError(NOT_A_DUMP, line=stream.document_line)
    except Torn:
        if framed:
            raise InvalidInputError("the JSON is cut short; copy the file again") from None
        notices.torn(f"the JSON from line {stream.document_line}")


def _unwrap(document: Any) -> Any:
    """What is inside the envelope of Jaeger's v3 API or Tempo's v2."""
    inner = document.get("result", document.get("trace"))
    return inner if isinstance(inner, dict) else document


def _shape(document: dict[str, Any]) -> str | None:
    return next((shape for key, shape in _SHAPES.items() if key in document), None)


def _is_known(document: object) -> bool:
    if not isinstance(document, dict):
        return False
    body = _unwrap(document)
    shape = _shape(body)
    if shape == "console span":
        return isinstance(body["context"], dict) and "span_id" in body["context"]
    if shape == "jaeger reply":
        traces = body["data"] or []
        return isinstance(traces, list) and (not traces or any(map(_is_jaeger_trace, traces)))
    return shape is not None or not body


def _is_jaeger_trace(trace: object) -> bool:
    return isinstance(trace, dict) and "spans" in trace


def _convert(document: Any, notices: Notices) -> Iterator[ResourceSpans]:
    from otel_gametrace.formats.dumps import json_spans

    _report_gaps(document, notices)
    body = _unwrap(document)
    shape = _shape(body)
    convert: Callable[[Any, Notices], list[ResourceSpans]]
    if shape == "request":
        items = body.get("resourceSpans") or body.get("resource_spans") or body.get("batches")
        convert = json_spans.from_otlp
    elif shape == "batch":
        items, convert = [body], json_spans.from_otlp
    elif shape == "jaeger reply":
        items, convert = body["data"], json_spans.from_jaeger
    elif shape == "jaeger trace":
        items, convert = [body], json_spans.from_jaeger
    elif shape == "console span":
        items, convert = [body], json_spans.from_console
    else:
        return
    for item in items if isinstance(items, list) else [items] if items else []:
        try:
            batches = convert(item, notices)
        except MALFORMED as error:
            notices.skipped("a span" if shape == "console span" else "a batch of spans", error)
        else:
            yield from (batch for batch in batches if any(s.spans for s in batch.scope_spans))


def _report_gaps(document: dict[str, Any], notices: Notices) -> None:
    if document.get("status") in ("PARTIAL", 1):
        notices.partial(
            "Tempo sent only part of the trace (status PARTIAL); raise its max_bytes_per_trace"
        )
    if document.get("errors") or document.get("error"):
        notices.partial("the reply reports errors, so traces may be missing; download it again")
