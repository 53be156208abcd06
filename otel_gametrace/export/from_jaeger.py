"""Finds a recording's spans in Jaeger, whichever store is behind it.

Jaeger has two searches. The UI's can filter by attribute, but newer versions have removed it. The
v3 API's is in every version, but 2.12 ignores its filter and sends other recordings too. So the
UI's is tried first.

On Elasticsearch, Jaeger lists only the services that it has seen within `max_span_age`, and only
those are searched. On Cassandra, `gametrace.recording.id` must be in the tag index, or else only a
recording among the latest traces is found, and slowly.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import orjson
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from otel_gametrace.errors import BackendError
from otel_gametrace.export.searching import (
    DAY,
    LATEST,
    Backend,
    LimitRefused,
    Page,
    Window,
    WindowRefused,
)
from otel_gametrace.formats.dumps import resource_spans_of
from otel_gametrace.journal.timestamps import format_time
from otel_gametrace.otlp.conventions import RECORDING_ID

# Each v3 parameter under its name in 2.12, then in later versions. Jaeger ignores the other.
_SERVICE = ("query.service_name", "query.serviceName")
_FROM = ("query.start_time_min", "query.startTimeMin")
_UNTIL = ("query.start_time_max", "query.startTimeMax")
_LIMIT = ("query.num_traces", "query.searchDepth")
_RAW = ("query.raw_traces", "query.rawTraces")

# Cassandra reads this many spans for each trace that is asked for, and then stops.
_SPANS_PER_TRACE = 3
_ALL_TIME = Window(0, LATEST // 1000)

_Json = dict[str, Any]


class _Span(NamedTuple):
    trace_id: str
    start: int
    recording_id: object
    # The trace or batch that holds it. It stays JSON, since most pages are only counted and cut.
    holder: _Json


class Jaeger(Backend):
    name = "Jaeger"
    example_url = "http://localhost:16686"
    unit = 1000
    page_size = 100
    # Elasticsearch is sent the name of each day's index, in a line of at most 4 KB.
    widest = 90 * DAY
    _has_ui_search = True

    def spans(self, recording_id: str) -> Iterator[ResourceSpans]:
        is_found = False
        for batch in self._spans(recording_id, recording_id):
            is_found = True
            yield batch
        if not is_found and recording_id in self.recording_ids():
            # The store has been told to keep the attribute out of its index.
            yield from self._spans(recording_id, None)

    def recording_ids(self) -> list[str]:
        return self._recordings

    def _spans(self, recording_id: str, only: str | None) -> Iterator[ResourceSpans]:
        for service in self._services:
            for spans in self.pages(partial(self._search, service, only)):
                wanted = {span.trace_id for span in spans if span.recording_id == recording_id}
                holders = {id(it.holder): it.holder for it in spans if it.trace_id in wanted}
                with self.api.reading_reply():
                    yield from resource_spans_of(list(holders.values()), self.doubts.append)

    @cached_property
    def _recordings(self) -> list[str]:
        """Looks behind a full page only while that may hide a second recording behind a first."""
        found: set[str] = set()

        def search(service: str, window: Window, limit: int) -> Page[list[_Span]]:
            page = self._search(service, None, window, limit)
            found.update(seen := {str(it.recording_id) for it in page.content if it.recording_id})
            if page.is_full and (len(found) > 1 or not seen):
                page.is_full, self.may_hold_others = False, True
            return page

        for service in self._services:
            for _ in self.pages(partial(search, service)):
                pass
        return sorted(found)

    @cached_property
    def _services(self) -> list[str]:
        """Also opens the window to all time, if the user has set none and the store can take it."""
        with self.api.reading_reply():
            services = sorted(map(str, list.copy(self._v3("services", {}).get("services") or [])))
        if self.since is None and self.until is None:
            with suppress(WindowRefused):
                for service in services[:1]:
                    self._search(service, "none", _ALL_TIME, 1)
                self.window, self.widest = _ALL_TIME, LATEST
        return services

    def _search(
        self, service: str, recording_id: str | None, window: Window, limit: int
    ) -> Page[list[_Span]]:
        """Cassandra leaves out both bounds, so a search starts just before its window."""
        tags = orjson.dumps({RECORDING_ID: recording_id} if recording_id else {}).decode()
        start = max(0, window.start * self.unit - 1)
        with self.api.reading_reply():
            spans = None
            if recording_id and self._has_ui_search:
                query = {"service": service, "tags": tags, "limit": limit, "raw": "true"}
                spans = self._ui_search(query | {"start": start // self.unit, "end": window.end})
            if spans is None:
                spans = self._v3_search(
                    dict.fromkeys(_SERVICE, service)
                    | dict.fromkeys(_FROM, format_time(start))
                    | dict.fromkeys(_UNTIL, format_time(window.end * self.unit))
                    | dict.fromkeys(_LIMIT, str(limit))
                    | dict.fromkeys(_RAW, "true")
                    | ({"query.attributes": tags} if recording_id else {})
                )
            traces = len({span.trace_id for span in spans})
        starts = tuple(span.start for span in spans if window.start - 1 <= span.start <= window.end)
        is_full = traces >= limit or len(starts) >= _SPANS_PER_TRACE * limit
        return Page(spans, traces, is_full, starts)

    def _ui_search(self, query: _Json) -> list[_Span] | None:
        """None if it fails, as it does for a reply that has a NaN in it."""
        reply = self.api.get("traces", query)
        found = reply.json() if reply.status == 200 else None
        if not isinstance(found, dict) or "data" not in found or found.get("errors"):
            self._has_ui_search = reply.status >= 500
            return None
        return [
            _Span(span["traceID"], int(span["startTime"]), _named(span.get("tags")), trace)
            for trace in found["data"] or ()
            for span in trace["spans"] or ()
        ]

    def _v3_search(self, query: _Json) -> list[_Span]:
        return [
            _Span(
                span["traceId"],
                int(span.get("startTimeUnixNano", 0)) // self.unit,
                (_named(span.get("attributes")) or {}).get("stringValue"),
                batch,
            )
            for batch in self._v3("traces", query).get("result", {}).get("resourceSpans") or ()
            for scope in batch.get("scopeSpans", ())
            for span in scope.get("spans", ())
        ]

    def _v3(self, route: str, query: _Json) -> _Json:
        reply = self.api.get(f"v3/{route}", query)
        found = reply.json()
        try:
            if reply.status == 200 and (found == {} or found.keys() & {"services", "result"}):
                return dict(found)
            message = str(found["error"]["message"])
        except (AttributeError, LookupError, TypeError):
            raise BackendError(self.api.refusal(reply, None)) from None
        if reply.status == 404 and route == "traces":
            return {}
        if any(word in message.lower() for word in ("depth", "num_traces")):
            raise LimitRefused(self.api.refusal(reply, message))
        # Elasticsearch refuses too many indices in several ways, or just hangs up.
        kind = WindowRefused if reply.status in (400, 500) else BackendError
        raise kind(self.api.refusal(reply, message))


def _named(attributes: list[_Json] | None) -> Any:
    return next((it["value"] for it in attributes or () if it.get("key") == RECORDING_ID), None)
