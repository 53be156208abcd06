"""The writer as a game needs it.

A malformed event is refused at once, by `checked`. After that a lifecycle event never raises,
whatever the disk does.
"""

from __future__ import annotations

import logging
import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace
from opentelemetry.metrics import MeterProvider

from otel_gametrace.content.capture import CapturePolicy
from otel_gametrace.content.repeats import DeltaWriter
from otel_gametrace.errors import UnrecordableError, WriteError
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.journal.timestamps import parse_time
from otel_gametrace.journal.values import dump_value, load_strict
from otel_gametrace.journal.writer import JournalWriter, Receipt
from otel_gametrace.recording.metrics import Metrics

if TYPE_CHECKING:
    from otel_gametrace.recording.pacer import Pacer

logger = logging.getLogger("otel_gametrace")

# Spans that this thread makes are not recorded: each export would cause the next.
EXPORT_THREAD = "gametrace-export"

# In an entry that is over the line limit, values larger than this give way to a marker.
_KEPT_BYTES = 64 * 1024
_MAX_WARNINGS = 100

MAX_ID_CHARACTERS = 1024
_NAMES = ("kind", "session_id", "actor_id", "input_id", "timeline_id")
_IDS = ("trace_id", "span_id", "parent_span_id")


class Sink:
    def __init__(self, writer: JournalWriter, capture: CapturePolicy) -> None:
        self.writer = writer
        self.capture = capture
        self._deltas = DeltaWriter(writer)
        # Whether a recorder's `mutate` raises once nothing more can be written.
        self.mutate_raises = False
        self._warned: set[str] = set()
        self._metrics: Metrics | None = None
        # The rerun that this record is of, if it is one.
        self.rerun: Pacer | None = None
        # The loop's latest tick, until something happens in it.
        self._ticks: list[int] = []

    def note_tick(self, tick: int | None) -> None:
        """A rerun needs to know in which of the loop's ticks each thing happened."""
        self._ticks = [tick] if tick is not None and self.capture.classes else []

    def write_tick(self) -> None:
        if self._ticks:
            with suppress(IndexError):  # Another thread has just taken it.
                self.write(Event(kinds.TICK, {"tick": self._ticks.pop()}))

    def measure(self, provider: MeterProvider | None) -> None:
        """From now on, events are also measured with this provider, and no longer with another."""
        try:
            if provider is not None:
                self._metrics = Metrics(provider)
        except Exception as error:
            self._report_meter(error)

    def write(self, event: Event, *, same_file: bool = False) -> Receipt | None:
        """None if the event was not written. Its details have been through `capture` already."""
        if self._ticks:
            self.write_tick()
        if self._metrics is not None:
            try:
                self._metrics.add(event)
            except Exception as error:
                self._report_meter(error)
        try:
            try:
                may_repeat = event.kind == kinds.MODEL_REQUESTED or self.capture.erasable
                writer = self._deltas if may_repeat else self.writer
                return writer.append(event, same_file=same_file)
            except UnrecordableError as error:
                self.warn_once(event.kind, f"Part of a {event.kind} entry was left out: {error}")
            try:
                return self.writer.append(_salvaged(event), same_file=same_file)
            except UnrecordableError:
                bare = replace(event, details={"truncated": True})
                return self.writer.append(bare, same_file=same_file)
        except (WriteError, UnrecordableError) as error:
            self.report(error)
            return None

    def report(self, error: Exception) -> None:
        effect = "The game goes on, unrecorded."
        if self.mutate_raises and isinstance(error, WriteError):
            effect = (
                "Runs go on unrecorded, but `mutate` raises WriteError and applies nothing. With "
                'on_write_error="continue" it applies the change unrecorded.'
            )
        self.warn_once(type(error).__name__, f"{error}. {effect}")

    def _report_meter(self, error: Exception) -> None:
        message = f"Metrics are missing, since `meter_provider` failed with {error!r}."
        self.warn_once("meter", f"{message} Check that it is a MeterProvider. Recording goes on.")

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(topic)
            logger.warning("%s", message)


def checked(event: Event | Mapping[str, Any]) -> Event:
    """A mapping has the keys of a stored line. Raises UnrecordableError."""
    try:
        if not isinstance(event, Event):
            event = msgspec.convert(event, Event)
        for field in (*_NAMES, *_IDS):
            _check_name(field, getattr(event, field))
        if event.kind is None or event.kind.startswith(kinds.BOOKKEEPING):
            raise ValueError(f"the kind {event.kind!r} is reserved")
        if event.timestamp is not None:
            parse_time(event.timestamp)
        if event.calendar_json is not None:
            load_strict(event.calendar_json + "")
        if event.tick is not None and type(event.tick) is not int:
            event = replace(event, tick=_whole(event.tick))
        if not -(2**63) <= (event.tick or 0) < 2**63:
            raise ValueError("tick must fit in 64 bits")
    except (TypeError, ValueError) as error:
        raise UnrecordableError(f"this event cannot be recorded: {error}") from None
    return event


def _check_name(field: str, value: object) -> None:
    if value is not None and not (
        type(value) is str and value.strip() and len(value) <= MAX_ID_CHARACTERS
    ):
        raise ValueError(f"{field} must be a str of 1 to 1,024 characters, not {value!r:.60}")


def _whole(tick: Any) -> int:
    try:
        return int(operator.index(tick))
    except TypeError:
        raise ValueError(f"tick must be an integer, not {tick!r:.60}") from None


def _salvaged(event: Event) -> Event:
    if not isinstance(event.details, dict):
        return replace(event, details=_storable(event.details))
    return replace(event, details={str(k): _storable(v) for k, v in event.details.items()})


def _storable(value: object) -> object:
    try:
        size = len(dump_value([value])) - 2
    except UnrecordableError:
        return {"unrecordable": type(value).__name__}
    return value if size <= _KEPT_BYTES else {"truncated": True, "originalCharacters": size}
