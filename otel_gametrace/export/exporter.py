"""Sends spans to an OTLP endpoint. The file is the queue, and a cursor marks its head."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from msgspec.structs import replace

from otel_gametrace.content.repeats import restored
from otel_gametrace.errors import BackendError
from otel_gametrace.export.client import Ack, Client, RefusedError
from otel_gametrace.export.cursors import Cursor, CursorFile
from otel_gametrace.export.pacing import DEFAULT_RATE, Pacer
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, ends_open_work, is_by_bridge
from otel_gametrace.journal.imports import is_trailer
from otel_gametrace.journal.lines import Follow
from otel_gametrace.journal.timestamps import format_time
from otel_gametrace.otlp.requests import Request
from otel_gametrace.otlp.spans import OutgoingSpan, SpanMapper

PATIENCE_SECONDS = 15.0
POLL_SECONDS = 0.2
# After a refusal, a follower pauses for the first of these, and then twice as long each time.
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 30.0
# An unattended export passes over a request that is refused this often for what it holds.
_TRIES_OF_A_BAD_REQUEST = 3
# A follower does not see a last line without a newline, which an earlier export may have sent.
# A game's own export meets no such line, since its writer has ended it.
_ENTRIES_IN_A_LINE = 4
# A writer that resumes in a full file writes these before `recording.resumed`.
_BETWEEN_FILES = (kinds.ROTATED, kinds.OPENED)


class Record(Protocol):
    """What `Exporter` needs of a source."""

    @property
    def anchor(self) -> Path | None:
        """The path beside which cursors are kept, if there is a lasting one."""

    def stored(self, follow: Follow | None = None) -> Iterator[Entry]: ...

    def is_live(self) -> bool | None: ...


@runtime_checkable
class Bookmarked(Protocol):
    """A record that reads and adds to `Cursor.bookmarks`."""

    bookmarks: dict[str, str]


@dataclass
class Delivery:
    recording_id: str = ""
    spans: int = 0
    requests: int = 0
    rejected_spans: int = 0
    # The requests that an unattended export gave up, since the endpoint refused what they held.
    passed_over: int = 0
    # Whether an earlier export had delivered some of the record.
    already_sent: bool = False
    # The spans that have not ended, and so were not sent.
    waiting_spans: int = 0
    # The earliest and latest start among the spans sent: where to look in a backend's search.
    times_ns: list[int] = field(default_factory=list)

    def to_json(self, endpoint: str) -> dict[str, Any]:
        first, last = map(format_time, self.times_ns) if self.times_ns else (None, None)
        return {
            "endpoint": endpoint,
            "recordingId": self.recording_id or None,
            "spans": self.spans,
            "rejectedSpans": self.rejected_spans,
            "waitingSpans": self.waiting_spans,
            "requests": self.requests,
            "resumed": self.already_sent,
            "firstSpanAt": first,
            "lastSpanAt": last,
        }


class _StaleCursor(Exception):
    """The cursor belongs to another record than the one that is there now."""


def _is_restart(entry: Entry) -> bool:
    return entry.kind == kinds.RESUMED and ends_open_work(entry)


class Exporter:
    """Sends one record to one endpoint, at the pace that a `Pacer` sets for `rate`.

    `pause` is called every few entries, and `on_idle(last entry)` before each look for more.
    Either may raise to end `run`, which can then be called again, also with another `record`.
    `idle(seconds)` is the wait between two looks, which must end when `stop` is set.
    An `unattended` follower has nobody to start it again, so no failure of the backend ends it.
    """

    def __init__(
        self,
        record: Record,
        client: Client,
        warn: Callable[[str], None],
        *,
        lean: bool = False,
        rate: float = DEFAULT_RATE,
        pause: Callable[[], None] = lambda: None,
        on_idle: Callable[[Entry | None], None] = lambda last: None,
        stop: threading.Event | None = None,
        idle: Callable[[float], object] | None = None,
        unattended: bool = False,
    ) -> None:
        self.record = record
        self.delivery = Delivery()
        # Set it, from any thread, to end a `follow` once it has caught up, and all retries.
        self.stop = stop or threading.Event()
        # When the endpoint last acknowledged, or work was last done that did not wait for it.
        self.progressed_at = time.monotonic()
        # The entry up to which the endpoint has answered for every span that had ended.
        self.answered = 0
        # The latest entry whose file was gone before it could be read.
        self.last_lost = 0
        self._client, self._warn, self._idle = client, warn, idle or self.stop.wait
        self._lean, self._pacer, self._pause, self._on_idle = lean, Pacer(rate), pause, on_idle
        self._unattended, self._has_warned = unattended, False
        self._backoff = FIRST_PAUSE_SECONDS
        self._cursor_file: CursorFile | None = None
        self._request = Request()
        self._traces: set[str] = set()
        self._following = self._last_look = self._saw_writer = self._lost_writer = False
        self._is_from_bridge = False
        # `_reached` is what `_saved` will be once the request in hand is acknowledged.
        self._saved = self._reached = Cursor(client.endpoint)
        self._bookmarks: dict[str, str] = {}
        self._mapper = SpanMapper(lean)
        self._last: Entry | None = None
        for warning in client.warnings:
            warn(warning)

    def run(self, *, follow: bool = False, again: bool = False) -> Delivery:
        """Raises BackendError, and then the cursor stands at the last acknowledgement."""
        self._following, anchor, endpoint = follow, self.record.anchor, self._client.endpoint
        if anchor is not None and not self.delivery.recording_id:
            self._cursor_file = CursorFile(anchor, endpoint, self._client.tenant, self._lean)
            if not again:
                self._saved = self._cursor_file.load(self._warn) or self._saved
            self._reached, self._bookmarks = self._saved, dict(self._saved.bookmarks)
        while True:
            try:
                self._send_record()
            except _StaleCursor:
                self._warn("The record is not the one that was exported before; sending all of it.")
                self._saved = self._reached = Cursor(endpoint, self.delivery.recording_id)
                self._bookmarks.clear()
            else:
                # A game's own writer never starts again.
                if not self._lost_writer or self.stop.is_set() or self._unattended:
                    waiting = [] if self._reached.finished else self._mapper.finish()
                    self.delivery.waiting_spans = len(waiting)
                    return self.delivery

    def _send_record(self) -> None:
        """Read the record once. When following, go on until the stop or until the writer dies."""
        if isinstance(self.record, Bookmarked):
            self.record.bookmarks = self._bookmarks
        self._saw_writer = self._is_live()
        self._last, self._last_look, self._lost_writer = None, False, False
        trailer = []
        entries = self.record.stored(self._wait if self._following else None)
        for entry in entries if self._lean else restored(entries):
            if self._last is None:
                self._begin(entry)
            if entry.kind.startswith(kinds.BOOKKEEPING) and is_trailer(entry.line):
                trailer.append(entry)
            else:
                self._take(entry)
        self._check_length()
        # A followed file may be a copy that grows without a lock, so only a death ends it.
        is_over = self._lost_writer if self._following else not self._saw_writer
        if is_over and not self._is_live():
            self._finish(trailer)
        self._flush()

    def _is_live(self) -> bool:
        """False also if we cannot tell, as of another tool's file."""
        try:
            return bool(self.record.is_live())
        except FileNotFoundError:
            return False

    def _cannot_tell_if_live(self) -> bool:
        with suppress(FileNotFoundError):
            return self.record.is_live() is None
        return False

    def _begin(self, first: Entry) -> None:
        recording_id, sent = str(first.details().get("recordingId")), self._reached
        self._is_from_bridge = is_by_bridge(first.details())
        if sent.recording_id != recording_id:
            if not sent.finished:
                # Another recording has taken the followed one's place, so that will not go on.
                self._queue(self._mapper.finish())
            self._reached = Cursor(sent.endpoint, recording_id)
            self._bookmarks.clear()
        if not self.delivery.recording_id:
            self.delivery.already_sent = self._reached.sequence > 0
        self.delivery.recording_id, self._mapper = recording_id, SpanMapper(self._lean)

    def _take(self, entry: Entry) -> None:
        self._last, sent, sequence = entry, self._reached, entry.sequence
        if sequence % 8 == 0:
            self.progressed_at = time.monotonic()
            self._pause()
        if sequence > sent.sequence + 1 > 1:
            self.last_lost = sequence - 1
            self._warn(
                f"Entries {sent.sequence + 1} to {sequence - 1} were deleted with their files, or "
                "moved, before they had been exported."
            )
        if sequence > sent.sequence and sent.unfinished and entry.kind in _BETWEEN_FILES:
            self._queue(self._mapper.add(entry))
            self._reached = replace(sent, sequence=sequence, hash=entry.hash)
        elif sequence > sent.sequence:
            if sent.unfinished:
                self._resume_after_finish(entry)
            self._queue(self._mapper.add(entry))
            restart = sequence if _is_restart(entry) else sent.restart
            self._reached = Cursor(sent.endpoint, sent.recording_id, sequence, entry.hash, restart)
        elif sequence == sent.sequence and entry.hash != sent.hash:
            raise _StaleCursor
        elif sequence >= sent.restart or entry.kind == kinds.OPENED:
            # Spans that were open at the cursor need their earlier entries again.
            self._mapper.add(entry)

    def _finish(self, trailer: list[Entry]) -> None:
        unfinished = self._mapper.finish()
        if not self._reached.finished:
            if unfinished and self._cannot_tell_if_live():
                self._warn(
                    f"{len(unfinished)} open spans were sent as unfinished. This file's writer "
                    "takes no lock, so it may still be running. If it is, use --follow."
                )
            self._queue(unfinished)
            for entry in trailer:
                self._queue(self._mapper.add(entry))
            self._reached = replace(self._reached, finished=True, unfinished=len(unfinished))

    def _resume_after_finish(self, entry: Entry) -> None:
        """The record has grown since its open spans were sent as unfinished."""
        if _is_restart(entry):
            self._mapper.finish()  # It would close them just so.
        else:
            self._warn(
                f"An earlier export took the file for finished, and sent {self._reached.unfinished}"
                " open spans as unfinished. The backend may show them twice. Use --follow for a "
                "file that is still being written."
            )

    def _check_length(self, unseen: int = 0) -> None:
        if self._last is not None and self._last.sequence + unseen < self._reached.sequence:
            raise _StaleCursor

    def _wait(self) -> bool:
        """Called when the reader has caught up."""
        self._check_length(0 if self._unattended else _ENTRIES_IN_A_LINE)
        self._flush()
        if self._last is not None and self._last.kind == kinds.SEALED:
            self._saw_writer = self._lost_writer = False  # It left nothing open.
        if self._last_look or self._lost_writer:
            return False
        # After the stop or the writer's end comes one more look, for what was written just before.
        self._idle(POLL_SECONDS)
        self._last_look = self.stop.is_set()
        self._on_idle(self._last)
        is_live = self._is_from_bridge or self._is_live()  # Engines outlive their bridge.
        self._saw_writer, self._lost_writer = is_live, self._saw_writer and not is_live
        self.progressed_at = time.monotonic()
        return True

    def _queue(self, spans: list[OutgoingSpan]) -> None:
        for span in spans:
            if self._request.is_full:
                self._flush()
            self._request.add(span)
            self._traces.add(span.trace_id)
            times = self.delivery.times_ns
            if not times or not times[0] <= span.start_ns <= times[1]:
                times[:] = min([*times, span.start_ns]), max([*times, span.start_ns])

    def _flush(self) -> None:
        if self._request.spans:
            self._await_turn()
            request, traces = self._request, self._traces
            self._request, self._traces = Request(), set()
            body, sent_at = request.message.SerializeToString(), time.monotonic()
            ack = self._send(body)
            self._pacer.note(len(body), traces, sent_at)
            self.progressed_at = time.monotonic()
            if ack is not None:
                self._count(request, ack)
        if self._reached != self._saved:
            self._saved = self._reached
            self._save()
        # A stored cursor counts only once the entry that it names has been found.
        if self._last is not None and self._last.sequence >= self._reached.sequence:
            self.answered = self._reached.sequence

    def _await_turn(self) -> None:
        due = self._pacer.due(self._traces)
        while (left := due - time.monotonic()) > 0:
            self.progressed_at = time.monotonic()
            self._pause()
            time.sleep(min(left, POLL_SECONDS))

    def _send(self, body: bytes) -> Ack | None:
        """None if the request was passed over."""
        refusals = 0
        patience: float | None = PATIENCE_SECONDS
        while True:
            started = time.monotonic()
            try:
                ack = self._client.send(body, patience=patience, stop=self.stop)
            except BackendError as error:
                if not self._should_retry(error):
                    raise
                if isinstance(error, RefusedError):
                    pause = self._backoff
                    self._backoff = min(2 * pause, LONGEST_PAUSE_SECONDS)
                    refusals += error.fault == "request"
                else:
                    # An endpoint that asks for a long pause makes `send` give up at once.
                    pause, patience = started + PATIENCE_SECONDS - time.monotonic(), None
                if refusals == _TRIES_OF_A_BAD_REQUEST:
                    self._skip_request()
                    return None
                if not self._has_warned:
                    self._has_warned = True
                    self._warn(f"{error} Still trying; the spans wait in the record.")
                self.stop.wait(pause)
            else:
                self._backoff = FIRST_PAUSE_SECONDS
                # A terminal hears of each outage, and a game's log only of the first.
                self._has_warned &= self._unattended
                return ack

    def _should_retry(self, error: BackendError) -> bool:
        """A command ends at a refusal that its user must mend, such as a wrong address."""
        if not self._following or self.stop.is_set():
            return False
        if self._unattended or not isinstance(error, RefusedError):
            return True
        has_worked = self.delivery.requests > 0 or self.delivery.already_sent
        return error.fault == "receiver" or (error.fault == "settings" and has_worked)

    def _skip_request(self) -> None:
        """Later spans go on. The stored cursor stays before this request, for a later export."""
        self._cursor_file = None
        self.delivery.passed_over += 1

    def _count(self, request: Request, ack: Ack) -> None:
        self.delivery.requests += 1
        self.delivery.spans += request.spans - ack.rejected
        self.delivery.rejected_spans += ack.rejected
        if ack.rejected:
            self._warn(
                f"{self._client.endpoint} rejected {ack.rejected} spans: {ack.message} "
                "Once that is mended, `gametrace export --again` sends them once more."
            )
        elif ack.message:
            self._warn(f"{self._client.endpoint} says: {ack.message}")

    def _save(self) -> None:
        if self._cursor_file is not None:
            try:
                self._cursor_file.save(replace(self._saved, bookmarks=self._bookmarks))
            except OSError as error:
                self._warn(f"Cannot keep a cursor, so the next export starts over: {error}")
                self._cursor_file = None
