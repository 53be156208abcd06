"""The span processor: it owns the file, and the export of it."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.sampling import Sampler

from otel_gametrace.content.redaction import scrub
from otel_gametrace.errors import WriteError
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.journal.keys import Pem, SigningKey
from otel_gametrace.journal.opening import Mode
from otel_gametrace.journal.writer import MAX_FILE_BYTES, JournalWriter, Receipt
from otel_gametrace.otlp import conventions
from otel_gametrace.otlp.dialects import Role, role_of
from otel_gametrace.otlp.foreign_policy import SpanPolicy, withheld_notice
from otel_gametrace.otlp.separation import separated
from otel_gametrace.recording.observer import Observer
from otel_gametrace.recording.provider import ADVICE_ON_IDS, advice_on, was_drawn_from_random
from otel_gametrace.recording.scope import current_scope
from otel_gametrace.recording.sink import EXPORT_THREAD, Sink, checked, logger
from otel_gametrace.runs.details import known

if TYPE_CHECKING:
    from otel_gametrace.recording.rerunning import Redirection

_SPANS_CHECKED_FOR_RANDOM = 3


class GameTraceSpanProcessor(SpanProcessor):
    """Writes a hash-chained record at `path`, and seals it at `shutdown` or when Python exits.

    `resource` describes the game to backends. The other arguments are those of `record`, whose
    docstring explains them.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        mode: Mode = "create",
        key: str | bytes | None = None,
        signing_key: Pem | None = None,
        max_file_bytes: int = MAX_FILE_BYTES,
        rotate: bool = True,
        fsync: bool = False,
        capture: str | Iterable[str] | None = None,
        keep: str | Iterable[str] | None = None,
        export: str | bool | None = None,
        resource: Resource | None = None,
        redact: bool = True,
        meter_provider: MeterProvider | None = None,
        labels: Mapping[str, str | float] | None = None,
    ) -> None:
        self._rerun = _current_rerun()
        header: dict[str, Any] = {}
        if self._rerun is not None:
            path, mode, key, capture, header = self._rerun._redirect(path, mode, capture)
            export = signing_key = None  # Its record must never pass for a game that was played.
        signer = None if signing_key is None else SigningKey.load(signing_key)
        policy = SpanPolicy(capture, keep, redact)
        self._labels = policy.capture.labels(labels)
        header |= known(labels=self._labels)
        self._export = None
        if export:
            from otel_gametrace.recording.background import BackgroundExport

            # First, so that a mistyped endpoint leaves no file behind.
            self._export = BackgroundExport(None if export is True else export)
        writer = JournalWriter(
            path,
            mode=mode,
            key=key,
            signing_key=signer,
            max_file_bytes=max_file_bytes,
            rotate=rotate,
            fsync=fsync,
            header={"resource": _described(resource)} | policy.header() | header,
            separate=separated if policy.capture.erasable else None,
        )
        self._sink = Sink(writer, policy.capture)
        self._sink.measure(meter_provider)
        writer.on_move = partial(self._sink.warn_once, "moved")
        self._observer = Observer(self._sink, policy)
        if self._export is not None:
            self._export.start(self._sink)
        self._spans_checked = 0
        self._sampler_checked = self._closed = False
        atexit.register(self.shutdown)

    @property
    def recording_id(self) -> str:
        return self._sink.writer.recording_id

    @property
    def head(self) -> Receipt:
        """The latest entry. Keep its hash elsewhere, and `verify --expect-head` can check it."""
        return self._sink.writer.head

    def emit(self, event: Event | Mapping[str, Any]) -> Receipt | None:
        """Record `event`, an Event or a dict with the keys of a stored line, and give its receipt.

        Content that `capture` does not name is left out. A malformed event raises ValueError. If
        the file has failed, the result is None.
        """
        event = self._sink.capture.filter_ids(checked(event))
        details = self._sink.capture.filter_details(event.kind, event.details)
        return self._sink.write(replace(event, details=details))

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            if not self._sampler_checked:
                self._check_sampler(getattr(span, "_sampler", None))
            if self._is_other_peoples(span):
                self._check_ids(span)
                self._look_if_tool(span)
                self._observer.start(span, parent_context)
        except Exception as error:
            self._report(error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            if self._is_other_peoples(span):
                self._look_if_tool(span)
                self._observer.end(span)
        except Exception as error:
            self._report(error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Wait until the entries are on the disk and, with `export`, acknowledged by the endpoint.

        False if the file has failed, if the endpoint has refused any span, or if it has not
        answered within `timeout_millis`. A span that is still open is not waited for. With
        `signing_key`, the entries are signed first.
        """
        export, began = self._export, time.monotonic()
        try:
            self._sink.writer.sign()
            sequence = self.head.sequence
            self._sink.writer.sync()
        except WriteError as error:
            if not self._closed:
                self._sink.report(error)
            return False
        # The SDK's own processors take None for their default.
        seconds = 30 if timeout_millis is None else timeout_millis / 1000
        return export is None or export.flush(sequence, began + seconds)

    def shutdown(self) -> None:
        if not self._closed:
            self._warn_at_the_end()
        self._closed = True
        try:
            self._sink.writer.close()
        except WriteError as error:
            self._sink.report(error)
        atexit.unregister(self.shutdown)  # Only now, in case a Ctrl-C came before the seal.
        export, self._export = self._export, None
        if export is not None:
            export.close()

    def _is_other_peoples(self, span: ReadableSpan) -> bool:
        scope = span.instrumentation_scope
        if scope is not None and scope.name == conventions.SCOPE:
            return False  # The Recorder writes its own entries, whatever the sampler decides.
        # With an instrumented HTTP client, each export would make a span for the next to send.
        return not self._closed and threading.current_thread().name != EXPORT_THREAD

    def _look_if_tool(self, span: ReadableSpan) -> None:
        """Look at a watched world around a framework's tool, before another run can change it."""
        recorder = scope._recorder if (scope := current_scope()) else None
        if recorder is None or recorder.look is None or recorder.sink is not self._sink:
            return
        if role_of(span.attributes or {}) is Role.TOOL:
            recorder.look(None, None)

    def _check_ids(self, span: Span) -> None:
        if self._spans_checked < _SPANS_CHECKED_FOR_RANDOM:
            self._spans_checked += 1
            if was_drawn_from_random(span.context.span_id):
                self._sink.warn_once("random", ADVICE_ON_IDS)

    def _check_sampler(self, sampler: Sampler | None) -> None:
        """The record says it too, since whoever reads it has not seen the game's log."""
        self._sampler_checked = True
        if sampler is not None and not self._closed and (advice := advice_on(sampler)):
            self._sink.warn_once("sampler", advice)
            self._sink.write(Event(kinds.NOTE, {"message": advice}))

    def _warn_at_the_end(self) -> None:
        # A sampler that drops everything lets no span in to be asked.
        provider = trace.get_tracer_provider()
        active = getattr(provider, "_active_span_processor", None)
        if not self._sampler_checked and self in getattr(active, "_span_processors", ()):
            self._check_sampler(getattr(provider, "sampler", None))
        if withheld := self._observer.withheld:
            logger.info("%s", withheld_notice(withheld.copy(), "capture=", "keep="))

    def _report(self, error: Exception) -> None:
        """SDK 1.45 would let the exception into the game, and skip the other processors."""
        self._sink.warn_once("span", f"A span could not be recorded: {error!r}")


def _current_rerun() -> Redirection | None:
    """A game that is not being rerun never has to load the code for it."""
    return getattr(sys.modules.get("otel_gametrace.recording.rerunning"), "current", None)


def _described(resource: Resource | None) -> dict[str, Any]:
    attributes = dict((resource or Resource.create()).attributes)
    if str(attributes.get("service.name", "unknown_service")).startswith("unknown_service"):
        attributes["service.name"] = "gametrace"
    # A command line often holds a key.
    kept: dict[str, Any] = scrub(
        {k: v for k, v in attributes.items() if not k.startswith("process.command")}
    )
    return kept
