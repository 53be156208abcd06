"""Records the gateway's calls, each in the run that it belongs to.

`Calls` and `Call` live on the event loop, where they note the time of each event and queue it
without waiting. `GatewayStore` writes those events, in turn with the engines' own. It is the one
place that sees both in the order of the record, so it decides whose run a call is in.
"""

import asyncio
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace

from otel_gametrace.bridge.access import Refusal
from otel_gametrace.bridge.intake import Intake
from otel_gametrace.bridge.store import Batch, Store
from otel_gametrace.content.capture import REQUEST_CONTENT
from otel_gametrace.errors import UnrecordableError
from otel_gametrace.journal import fileset, kinds
from otel_gametrace.journal.entry import Entry, Event
from otel_gametrace.journal.integrity import Integrity
from otel_gametrace.journal.reader import JournalReader
from otel_gametrace.journal.timestamps import now
from otel_gametrace.journal.writer import Receipt
from otel_gametrace.models.exchange import Exchange
from otel_gametrace.otlp.foreign import SpanPolicy
from otel_gametrace.recording.sink import MAX_ID_CHARACTERS
from otel_gametrace.runs import details
from otel_gametrace.runs.assembler import REMEMBERED_RUNS
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.model import Identity, identity_of
from otel_gametrace.runs.twins import GATEWAY_RUN_ID

HEADER_PREFIX = "Gametrace-"
# A run that the gateway began for a named input ends this long after its last call. The wait is
# longer where an engine may yet send its own start of that run.
LINGER_SECONDS = 10
LINGER_FOR_ENGINE_SECONDS = 300
# While the calls that wait for the disk hold this much, new calls pass unrecorded.
MAX_WAITING_BYTES = 64 * 1024 * 1024

_TICK = re.compile(r"([+-]?[0-9]{1,19})(?:\.0*)?")  # Some engines print every number as a float.
# What an event that waits is taken to hold beside its body.
_EVENT_BYTES = 2048
# A larger request is read on another thread, so that the other calls' streams do not stall.
_SMALL_BYTES = 64 * 1024
_CONTENT_KEYS = (REQUEST_CONTENT, "result", "response")


@dataclass(eq=False)
class _Run:
    """An open run. Once an engine has started it, the engine ends it."""

    # The run's first entry if the gateway wrote that, and then its calls have the same trace id.
    start: Event | None = None
    is_engines: bool = False
    open_calls: int = 0
    # The time and the failure of the call that ended last.
    last_end: str | None = None
    failure: str | None = None


@dataclass(eq=False)
class _Place:
    """Where a call's entries go. `envelope` has what they share."""

    envelope: Event
    is_named: bool
    run: _Run
    is_lost: bool = False


class GatewayStore(Store):
    """A store that also takes the gateway's calls. Those are never refused: a loss is noted.

    `has_engines` says whether the bridge also listens for engines' own events.
    """

    def __init__(
        self,
        path: Path,
        policy: SpanPolicy,
        tell: Callable[[str], None],
        *,
        has_engines: bool,
        **options: Any,
    ) -> None:
        super().__init__(path, policy, tell, **options)
        self.counters.update(gatewayCalls=0, unrecordedCalls=0)
        # The calls that were never queued. The event loop adds to this, and nothing else does.
        self.skipped = 0
        self._lost = self._noted = 0
        self._linger = LINGER_FOR_ENGINE_SECONDS if has_engines else LINGER_SECONDS
        self._runs: dict[Identity, _Run] = {}
        # The gateway's own runs that have no call in flight, each with the time to end it.
        self._idle: dict[Identity, float] = {}
        if has_engines:  # An engine's runs stay open while its bridge restarts.
            newest = list(fileset.existing_files(path).values())[-1:]
            self._follow_engine(JournalReader(newest, Integrity(), self._writer.key))

    def start_call(self, place: _Place, timestamp: str, opened: Details) -> None:
        envelope, identity = place.envelope, identity_of(place.envelope)
        events = []
        run = place.run = self._runs.setdefault(identity, place.run)
        if run.start is None and not run.is_engines:
            run.start = replace(
                envelope,
                kind=kinds.INPUT_RECEIVED,
                details=details.run_started(details.LONE_CALL),
                timestamp=timestamp,
                trace_id=os.urandom(16).hex(),
                span_id=os.urandom(8).hex(),
            )
            events.append(run.start)
        if run.start is not None:
            envelope.trace_id, envelope.parent_span_id = run.start.trace_id, run.start.span_id
        run.open_calls += 1
        self._idle.pop(identity, None)
        self.counters["gatewayCalls"] += 1
        events.append(
            replace(envelope, kind=kinds.MODEL_REQUESTED, details=opened, timestamp=timestamp)
        )
        self._write_call(place, *events)

    def add_first_token(self, place: _Place, timestamp: str, said: Details) -> None:
        kind = kinds.MESSAGE_STARTED
        self._write_call(
            place, replace(place.envelope, kind=kind, details=said, timestamp=timestamp)
        )

    def end_call(self, place: _Place, timestamp: str, closed: Details) -> None:
        kind, run, identity = kinds.MESSAGE_ENDED, place.run, identity_of(place.envelope)
        self._write_call(
            place, replace(place.envelope, kind=kind, details=closed, timestamp=timestamp)
        )
        run.open_calls -= 1
        run.last_end, run.failure = timestamp, closed.get("errorType")
        if run.open_calls or run.is_engines:
            return
        if place.is_named:
            self._idle[identity] = time.monotonic() + self._linger
        else:
            self._end_run(identity)

    def add_note(self, message: str) -> None:
        self._write(Event(kinds.NOTE, {"message": message}))

    def add_rerun_note(self, said: Details) -> None:
        self._write(Event(kinds.RERUN, said))

    def add_batch(self, batch: Batch) -> tuple[Receipt, bool]:
        """An engine's start of a run that the gateway has begun gets that run's trace id.

        Readers then take it as a part of that run, and not as a second attempt at the input.
        """
        events, started = list(batch.events), set()
        for position, event in enumerate(events):
            identity = identity_of(event)
            if event.kind == kinds.INPUT_RECEIVED and identity not in started:
                started.add(identity)
                if (run := self._runs.get(identity)) and run.start and not run.is_engines:
                    events[position] = replace(event, trace_id=run.start.trace_id)
        receipt, is_duplicate = super().add_batch(batch._replace(events=events))
        if not is_duplicate:
            self._follow_engine(events)
        return receipt, is_duplicate

    def recover(self) -> None:
        """Also ends the runs that have lingered, and notes lost calls as soon as it can."""
        super().recover()
        if not self.failing:
            self._end_idle_runs(time.monotonic())
        self.counters["unrecordedCalls"] = missing = self.skipped + self._lost
        if missing > self._noted:
            message = (
                f"Model calls that went through the gateway, but are missing here in whole or in "
                f"part: {missing - self._noted:,}. The gateway's log says why."
            )
            if self._write(Event(kinds.NOTE, {"message": message, "hole": True})):
                self._noted = missing

    def close(self) -> None:
        self._retry_at = 0.0
        self.recover()
        self._end_idle_runs(float("inf"))
        if missing := self.counters["unrecordedCalls"]:
            self._tell(f"warning: model calls that the gateway could not record: {missing:,}.")
        super().close()

    def _follow_engine(self, events: Iterable[Event | Entry]) -> None:
        for event in events:
            if event.span_id is not None:  # It is the gateway's, since an engine's has none.
                continue
            if event.kind in kinds.RUN_ENDS:
                identity = identity_of(event)
                self._idle.pop(identity, None)
                if run := self._runs.pop(identity, None):
                    run.is_engines = True
            elif event.kind == kinds.INPUT_RECEIVED:
                identity = identity_of(event)
                self._idle.pop(identity, None)
                run = self._runs.pop(identity, None)
                self._runs[identity] = run = run if run and event.trace_id else _Run()
                run.is_engines = True
                if len(self._runs) > REMEMBERED_RUNS + len(self._idle):  # Some never end.
                    del self._runs[next(key for key, it in self._runs.items() if it.is_engines)]

    def _end_idle_runs(self, moment: float) -> None:
        while self._idle:
            identity, due = next(iter(self._idle.items()))
            if due > moment and len(self._idle) <= REMEMBERED_RUNS:
                return
            del self._idle[identity]
            self._end_run(identity)

    def _end_run(self, identity: Identity) -> None:
        run = self._runs.pop(identity)
        assert run.start is not None
        kind, closed = kinds.RUN_COMPLETED, details.run_completed()
        if run.failure:
            kind, closed = kinds.RUN_FAILED, details.run_failed(run.failure)
        self._write(replace(run.start, kind=kind, details=closed, timestamp=run.last_end))

    def _write_call(self, place: _Place, *events: Event) -> None:
        if not self._write(*events) and not place.is_lost:
            place.is_lost = True
            self._lost += 1
            if self._lost == 1:
                self._tell("warning: model calls go through the gateway unrecorded meanwhile.")

    def _write(self, *events: Event) -> bool:
        with suppress(Refusal), self._writing():
            self._writer.check_file()
            for event in events:
                try:
                    self._append(event)
                except UnrecordableError as error:
                    kept = {
                        key: it for key, it in event.details.items() if key not in _CONTENT_KEYS
                    }
                    self._append(replace(event, details=kept))
                    message = f"The content of a model call was left out, since {error}."
                    self._append(Event(kinds.NOTE, {"message": message}))
            return True
        return False


class Calls:
    """The model calls that pass through one gateway."""

    def __init__(self, intake: Intake) -> None:
        assert isinstance(intake.store, GatewayStore)
        self.store, self._intake = intake.store, intake
        self.in_flight: set[Call] = set()
        # A rerun sets this. It cannot let a call pass unrecorded, so it is stopped with the reason.
        self.stop_rerun: Callable[[str], None] | None = None
        self._capture = self.store.policy.capture
        self._waiting_bytes = 0
        self._warned: set[str] = set()

    async def begin(
        self, url: str, headers: list[tuple[str, str]], body: bytes | None
    ) -> "Call | None":
        """The call that a POST begins, if it is one. `body` is None if it is too large to read."""
        given = {name.lower(): value for name, value in headers}
        problem = "it is larger than --max-request-bytes" if body is None else None
        if given.get("content-encoding", "identity").lower() != "identity":
            body, problem = None, "it is compressed"
        size = len(body or b"")
        read = partial(Exchange.begin, "POST", url, given, body, self._capture)
        exchange = await asyncio.to_thread(read) if size > _SMALL_BYTES else read()
        if exchange is None:
            if problem and self.stop_rerun:
                self.stop_rerun(f"a request cannot be read: {problem}")
            elif problem:
                self._skip(f"a request passed unrecorded, since {problem}.")
            return None
        while self.stop_rerun and self._waiting_bytes > MAX_WAITING_BYTES:
            await self._intake.put(lambda: None)
        if self._waiting_bytes > MAX_WAITING_BYTES:
            self._skip("model calls pass unrecorded while the disk does not keep up.")
            return None
        call = Call(self, exchange, self._place_of(given), size)
        if problem:
            self.note(f"The request of a model call could not be read, since {problem}.")
        return call

    def cut_off(self, error: Exception) -> None:
        """Ends the calls that are still in flight."""
        for call in list(self.in_flight):
            call.end(error)

    def queue(self, work: Callable[[], None], size: int = 0) -> None:
        """Has the writer's thread do `work`, which holds `size` bytes until then."""
        size += _EVENT_BYTES
        self._waiting_bytes += size
        self._intake.put(work).add_done_callback(partial(self._release, size))

    def note(self, message: str) -> None:
        """Tells the readers of the record, once."""
        if message not in self._warned:
            self.warn(message, message)
            self.queue(partial(self.store.add_note, message))

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            self._intake.tell(f"warning: {message}")

    def _release(self, size: int, _: object) -> None:
        self._waiting_bytes -= size

    def _skip(self, message: str) -> None:
        self.store.skipped += 1
        self.warn(message, message)

    def _place_of(self, headers: Mapping[str, str]) -> _Place:
        session, actor, named, tick = (
            self._header(headers, name) for name in ("Session", "Actor", "Input", "Tick")
        )
        number = _TICK.fullmatch(tick or "")
        is_tick = number is not None and -(2**63) <= int(number[1]) < 2**63
        if tick and not is_tick:
            self.warn("Tick", f"{HEADER_PREFIX}Tick was left out: it must be a 64-bit integer.")
        envelope = Event(
            "",
            session_id=session,
            actor_id=actor,
            input_id=named or os.urandom(16).hex(),
            timeline_id="main",
            tick=int(number[1]) if number and is_tick else None,
            span_id=os.urandom(8).hex(),
        )
        return _Place(self._capture.filter_ids(envelope), bool(named), _Run())

    def _header(self, headers: Mapping[str, str], name: str) -> str | None:
        """A value may be percent-encoded, since many clients send only ASCII in a header."""
        text = headers.get(f"{HEADER_PREFIX}{name}".lower(), "").strip()
        with suppress(UnicodeDecodeError):
            text = unquote(text, errors="strict")
        if len(text) > MAX_ID_CHARACTERS:
            limit = f"{MAX_ID_CHARACTERS:,} characters"
            self.warn(name, f"{HEADER_PREFIX}{name} was left out: it must have at most {limit}.")
            return None
        return text if text.strip() else None


class Call:
    """One model call. Making it queues its start, and only its first `end` counts.

    In a rerun, `link` says which recorded call has answered it.
    """

    def __init__(self, calls: Calls, exchange: Exchange, place: _Place, size: int) -> None:
        self.has_reply = False
        self.link: Details | None = None
        self.actor, self.tick = place.envelope.actor_id, place.envelope.tick
        self.request = exchange.request
        self._calls, self._exchange, self._place = calls, exchange, place
        self._turn = details.turn_of(f"{GATEWAY_RUN_ID}{place.envelope.span_id}", 1)
        self._size = size
        calls.in_flight.add(self)
        opened = details.model_requested(self._turn, exchange.provider) | exchange.request
        calls.queue(partial(calls.store.start_call, place, now(), opened), size)

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        self.has_reply = True
        self._exchange.respond(status, headers)

    def feed(self, piece: bytes) -> None:
        self._size += len(piece)
        if piece and self._exchange.feed(piece):
            said = details.first_token(self._turn)
            self._calls.queue(partial(self._calls.store.add_first_token, self._place, now(), said))

    def end(self, error: BaseException | None = None, *, left_early: bool = False) -> None:
        if self in self._calls.in_flight:
            self._calls.in_flight.remove(self)
            loop = asyncio.get_running_loop()
            self._calls.queue(partial(self._write_end, loop, now(), error, left_early), self._size)

    def _write_end(
        self,
        loop: asyncio.AbstractEventLoop,
        timestamp: str,
        error: BaseException | None,
        left_early: bool,
    ) -> None:
        """This runs on the writer's thread, since a long reply takes time to put together."""
        exchange = self._exchange
        closed = details.model_ended(self._turn, **exchange.end(error, left_early=left_early))
        if self.link is not None:
            closed = details.in_a_rerun(closed, self.link)
        self._calls.store.end_call(self._place, timestamp, closed)
        if exchange.problem:
            message = f"The reply of a model call could not be read, since {exchange.problem}."
            loop.call_soon_threadsafe(self._calls.note, message)
