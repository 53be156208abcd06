"""Finds a recording's spans in Tempo: a TraceQL search lists its traces, and each is then read.

Tempo's `max_result_limit` caps the traces that can be listed for one second.
"""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any

import orjson
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from otel_gametrace.errors import BackendError
from otel_gametrace.export.query_api import Reply
from otel_gametrace.export.searching import (
    HOUR,
    SECOND,
    Backend,
    LimitRefused,
    Page,
    Window,
    WindowRefused,
)
from otel_gametrace.formats.dumps import resource_spans_of
from otel_gametrace.otlp.conventions import RECORDING_ID
from otel_gametrace.otlp.spans import MAX_PIECE_BYTES

_ATTEMPTS = 3
# Tempo looks for a trace in every block, so several lookups wait at once.
_LOOKUPS = 4


class Tempo(Backend):
    name = "Tempo"
    example_url = "http://localhost:3200"
    unit = SECOND
    page_size = 1000
    widest = 168 * HOUR
    if_missing = (
        "Tempo's search leaves out the last 30 seconds, and finds older spans only some minutes "
        "after they were sent."
    )
    if_altered = f"If Tempo cuts attributes, first raise max_attribute_bytes to {MAX_PIECE_BYTES}."

    def spans(self, recording_id: str) -> Iterator[ResourceSpans]:
        # A full page's traces count too. Tempo files spans that came late under the time of their
        # arrival, so a window may list a trace that neither of its halves does.
        listed: set[str] = set()
        for _ in self.pages(partial(self._search, recording_id, listed)):
            pass
        trace_ids = sorted(listed)
        # These threads do not hold up the exit after Ctrl-C, as an executor's would.
        with ThreadPool(_LOOKUPS) as threads:
            for at in range(0, len(trace_ids), _LOOKUPS):
                for batches in threads.imap(self._trace, trace_ids[at : at + _LOOKUPS]):
                    yield from batches

    def recording_ids(self) -> list[str]:
        def search(window: Window, limit: int) -> Page[list[str]]:
            found = self._in_window(f"v2/search/tag/span.{RECORDING_ID}/values", window, {})
            with self.api.reading_reply():
                return Page([str(each["value"]) for each in found.get("tagValues") or ()])

        return sorted({each for page in self.pages(search) for each in page})

    def _search(
        self, recording_id: str, listed: set[str], window: Window, limit: int
    ) -> Page[None]:
        condition = f"span.{RECORDING_ID}={orjson.dumps(recording_id).decode()}"
        query = {"q": f"{{{condition}}}", "limit": limit, "spss": 1}
        for _ in range(_ATTEMPTS):
            found = self._in_window("search", window, query)
            with self.api.reading_reply():
                traces, metrics = found.get("traces") or (), found.get("metrics") or {}
                listed.update(f"{int(trace['traceID'], 16):032x}" for trace in traces)
                starts = tuple(int(it.get("startTimeUnixNano", 0)) // SECOND for it in traces)
                done, jobs = (int(metrics.get(key, 0)) for key in ("completedJobs", "totalJobs"))
            # A search that has reached its limit leaves the rest of its jobs undone.
            if len(traces) >= limit or done >= jobs:
                break
        else:
            self.doubts.append(
                f"Tempo did not finish its search {self.describe(window)} "
                f"({done} of {jobs} jobs). Try again."
            )
        return Page(None, len(traces), len(traces) >= limit, starts)

    def _in_window(self, route: str, window: Window, query: Mapping[str, object]) -> dict[str, Any]:
        # Given a start of 0, Tempo would search only its newest spans.
        start, end = max(1, window.start), min(window.end, 2**31 - 1)
        if start >= end:
            return {}
        reply = self.api.get(route, {**query, "start": start, "end": end})
        if reply.status == 400 and re.search(rb"before end|query_end_cutoff", reply.body):
            return {}  # The whole window is too recent to be searched.
        return self._document(reply, "traces", "tagValues")

    def _trace(self, trace_id: str) -> list[ResourceSpans]:
        """No window is given, since Tempo would leave out the spans in blocks beyond it."""
        reply = self.api.get(f"v2/traces/{trace_id}", {"span_pruning": "false"})
        if reply.status == 404:  # Older versions have only this route.
            reply = self.api.get(f"traces/{trace_id}")
        found = {} if reply.status == 404 else self._document(reply, "trace", "batches")
        found.pop("metrics", None)

        def doubt(problem: str) -> None:
            self.doubts.append(f"Trace {trace_id}: {problem}.")

        with self.api.reading_reply():
            batches = list(resource_spans_of(found, doubt))
        if not batches:
            self.doubts.append(f"Tempo lists the trace {trace_id}, but sent none of its spans.")
        return batches

    def _document(self, reply: Reply, *keys: str) -> dict[str, Any]:
        """Tempo leaves out what is empty, so a reply may have none of its `keys`."""
        found = reply.json()
        is_tempos = isinstance(found, dict) and (not found or found.keys() & {*keys, "metrics"})
        if reply.status == 200 and is_tempos:
            return dict(found)
        is_error = reply.status >= 400 and reply.status not in (404, 405)
        message = reply.body.decode(errors="replace") if is_error else ""
        if "exceeds max limit" in message:
            raise LimitRefused(self.api.refusal(reply, message))
        kind = WindowRefused if "range specified by start and end" in message else BackendError
        raise kind(self.api.refusal(reply, message))
