"""The Recorder: what a game calls."""

import os
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar, cast

from msgspec.structs import replace
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from otel_gametrace.content.capture import INPUTS, Id, id_text
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.journal.keys import Pem
from otel_gametrace.journal.opening import Mode
from otel_gametrace.journal.parts import joined
from otel_gametrace.journal.values import dump_value
from otel_gametrace.journal.writer import MAX_FILE_BYTES, Receipt
from otel_gametrace.recording.calls import ToolCall
from otel_gametrace.recording.mutations import (
    OnWriteError,
    Outcome,
    WorldRecorder,
    check_options,
    is_watched,
    stored_state,
)
from otel_gametrace.recording.processor import GameTraceSpanProcessor
from otel_gametrace.recording.provider import ADVICE_ON_IDS
from otel_gametrace.recording.run import Run
from otel_gametrace.recording.scope import Block, RecorderContext, enclosing, record_mutation
from otel_gametrace.recording.sink import checked
from otel_gametrace.recording.timings import MediaKind, MediaRequest, RealtimeTimings
from otel_gametrace.recording.tracing import Tracing
from otel_gametrace.recording.usage import SessionLedgers
from otel_gametrace.runs import details
from otel_gametrace.world.base import World

_Value = TypeVar("_Value")


class Recorder(Block):
    """Records runs and mutations through `processor`. Safe to share among threads and tasks.

    `world`, `on_write_error`, `tracer_provider` and `meter_provider` are as in `record`. The last
    takes the place of the processor's own.
    """

    def __init__(
        self,
        processor: GameTraceSpanProcessor,
        *,
        world: World | None = None,
        on_write_error: OnWriteError = "raise",
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        self.processor = processor
        sink = processor._sink
        sink.measure(meter_provider)
        content = not sink.capture.erasable
        tracing = Tracing(tracer_provider, processor.recording_id, content, processor._labels)
        if is_watched(world):
            from otel_gametrace.recording.watching import WatchRecorder

            self._context = WatchRecorder(sink, tracing, world, on_write_error).context
        else:
            changes = WorldRecorder(sink, world, on_write_error)
            self._context = RecorderContext(sink, tracing, changes)
        self._world = self._context.world
        self._ledgers = SessionLedgers()
        self._unhook: Callable[[], None] | None = None
        self._is_watched, self._may_be_rerun = is_watched(world), False
        if type(getattr(tracer_provider, "id_generator", None)) is RandomIdGenerator:
            sink.warn_once("random", ADVICE_ON_IDS)
        if tracer_provider is not None:
            processor._check_sampler(getattr(tracer_provider, "sampler", None))
        if sink.writer.resumed:
            self._recall()
        self._world.begin("resume" if sink.writer.resumed else "start")
        if processor._rerun is not None:
            processor._rerun._attach(self, self._is_watched)

    @property
    def recording_id(self) -> str:
        """The id that all of this recording's files and spans carry."""
        return self.processor.recording_id

    @property
    def head(self) -> Receipt:
        """The latest entry; after `close`, the seal."""
        return self.processor.head

    def run(
        self,
        *,
        session: Id,
        actor: Id,
        input_id: Id | None = None,
        tick: int | None = None,
        timeline: str | None = None,
        calendar: object = None,
        input: object = None,
        input_type: str | None = None,
        queue_ms: float | None = None,
        preparation_ms: float | None = None,
        session_load_ms: float | None = None,
        labels: Mapping[str, str | float] | None = None,
    ) -> Run:
        """A `with` block around one `actor`'s handling of one input, in a `session` such as a save.

        An id is text, an integer, an enum or a UUID, and is recorded as text. `input_id` is made up
        if not given. `tick`, `timeline` and `calendar` are the game's time: a counter, the name of
        a branch of play, and its date as any JSON value. `input` is kept only with
        `capture="inputs"`, and `input_type` names its kind. `queue_ms`, `preparation_ms` and
        `session_load_ms` are how long the input waited, how long it took to prepare, and how long
        the actor's memory took to load, all before the block. `labels` are added to the record's,
        and to those of the run that this one begins in.
        """
        capture = self._context.sink.capture
        origin = self._origin(
            session,
            actor,
            tick,
            timeline,
            os.urandom(8).hex() if input_id is None else capture.input_id(input_id),
            None if calendar is None else dump_value(calendar).decode(),
        )
        payload = capture.admit(INPUTS, input)
        opened = details.run_started(
            capture.name("input_type", input_type),
            payload,
            payload_omitted=input is not None and payload is None,
            queue_ms=capture.number("queue_ms", queue_ms),
            preparation_ms=capture.number("preparation_ms", preparation_ms),
            session_load_ms=capture.number("session_load_ms", session_load_ms),
            labels=None if labels is None else capture.labels(labels),
        )
        return Run(self._context, origin, opened, self._ledgers)

    def mutate(
        self,
        type: str,
        payload: object,
        *,
        operation_id: str | None = None,
        applied: bool = False,
        actor: Id | None = None,
        tick: int | None = None,
        session: Id | None = None,
        timeline: str | None = None,
    ) -> Outcome:
        """Record a change of some `type`, such as "json.patch", and apply its `payload`.

        With `applied`, the engine has made the change already; report it at once, before another
        thread records. A watched world takes only such changes. An `operation_id` that has taken
        effect since its timeline's last load is suppressed. Inside a run or a tool call the change
        is theirs, unless it is given an `actor`, `tick`, `session` or `timeline` of its own.
        """
        if (actor, tick, session, timeline) == (None,) * 4:
            scope = enclosing(self._context, Run, ToolCall)
            if isinstance(scope, Run | ToolCall):
                return scope.mutate(type, payload, operation_id=operation_id, applied=applied)
        origin = self._origin(session, actor, tick, timeline)
        change = {"type": type, "payload": payload}
        return record_mutation(self._context, origin, None, change, operation_id, applied)

    def score(
        self,
        name: str,
        value: float,
        *,
        session: Id | None = None,
        actor: Id | None = None,
        tick: int | None = None,
    ) -> None:
        """Record a measure that belongs to no one run, such as `score("won", True)`.

        `name` and `value` are as in `Run.score`. `session`, `actor` and `tick` say what it is of.
        """
        sink, origin = self._context.sink, self._origin(session, actor, tick)
        score = sink.capture.score(name, value)
        sink.write(replace(origin, kind=kinds.SCORE, details=score))
        self._context.tracing.score_apart(origin, score, {})

    def observe(self, *, tick: int | None = None) -> None:
        """Look at a watched world now, and record what has changed as of `tick`.

        Call it after each step of the game's own, so that its changes get their tick. With any
        world, a rerun then gives each answer in the tick in which it came.
        """
        tick = self._origin(tick=tick).tick
        with self._ticking(tick):
            self._world.observe(tick)
            if tick is not None:
                self._context.sink.note_tick(tick)

    def checkpoint(
        self, *, tick: int | None = None, state: object = None, keep_state: bool = False
    ) -> str:
        """Record the world's hash at `tick`, for replay to compare, and return it.

        Give the game's real `state` to catch changes that bypassed `mutate`. With `keep_state`,
        the state is stored too, so that a mismatch can name the fields.
        """
        origin = self._origin(tick=tick)
        with self._ticking(origin.tick):
            if origin.tick is not None:
                self._context.sink.note_tick(None)  # Its own entry has the tick.
            return self._world.checkpoint(origin, state, keep_state)

    def remember(self, name: str, function: Callable[[], _Value]) -> _Value:
        """Call `function` for a value from outside the game, and record the value under `name`.

        It is for a player's input, dice, the clock, or a model in the same process. A rerun gives
        the recorded value, and does not call `function`. If that is async, await the result. The
        value is kept only with `capture="inputs"`.
        """
        from otel_gametrace.recording.remembering import remember

        self._prepare_for_reruns()
        return cast(_Value, remember(self._context, self._origin(), name, function))

    def load(
        self, snapshot: object = None, *, timeline: str | None = None, tick: int | None = None
    ) -> None:
        """A save was loaded: restore the world to `snapshot`, or take it as it now is.

        `tick` is the save's own. `timeline` becomes the default for later runs, and its operation
        ids may be used again.
        """
        self._world.load(self._origin(tick=tick, timeline=timeline), snapshot)

    def instrument_models(self) -> None:
        """Record the calls that the game's own model clients make, until the recorder closes.

        It hooks httpx, httpx2, requests and aiohttp. Other traffic passes untouched and unrecorded.
        """
        from otel_gametrace.recording.hooks import instrument

        self._unhook = self._unhook or instrument(self)
        self._prepare_for_reruns()

    def realtime(self, *, session: Id | None = None, actor: Id | None = None) -> RealtimeTimings:
        """A collector of one conversation's speech-to-text, text-to-speech and barge-in times.

        A sample belongs to the run in which its timing began, or else to `session` and `actor`.
        """
        return RealtimeTimings(self._context, self._origin(session, actor))

    def media(
        self,
        kind: MediaKind,
        *,
        request_id: str | None = None,
        session: Id | None = None,
        actor: Id | None = None,
    ) -> MediaRequest:
        """Start to time the making of an asset, whose `kind` is "Image", "Audio" or "Video".

        `request_id` is the provider's id for it. The sample belongs to the current run, or else to
        `session` and `actor`.
        """
        return MediaRequest(self._context, self._origin(session, actor), kind, request_id)

    def close(self) -> None:
        """Seal the record, and give an export a moment to finish."""
        try:
            unhook, self._unhook = self._unhook, None
            if unhook is not None:
                if self._context.look is not None:  # While the hooks still know the clients' keys.
                    self._context.look(None, None)
                unhook()
            self._world.finish()
        finally:
            self.processor.shutdown()
            self._ledgers.close()

    def _leave(self, error: BaseException | None) -> None:
        """A rerun needs to know whether the game has crashed, and where."""
        sink = self._context.sink
        try:
            is_wanted = self._may_be_rerun and not sink.writer.stopped
            if is_wanted and isinstance(error, Exception | KeyboardInterrupt):
                names = [it.f_code.co_name for it, _ in traceback.walk_tb(error.__traceback__)]
                where = {"exception": type(error).__name__, "function": "".join(names[-1:])}
                sink.write(Event(kinds.CRASHED, where))
        finally:
            self.close()

    def _prepare_for_reruns(self) -> None:
        """A record that has answers also tells how the game ended."""
        if not self._may_be_rerun and INPUTS in self._context.sink.capture.classes:
            self._may_be_rerun = True
            if not self._is_watched:
                self._world.hash_at_the_end()

    def _ticking(self, tick: int | None) -> AbstractContextManager[None]:
        rerun = self._context.sink.rerun
        return nullcontext() if rerun is None or tick is None else rerun.ticking(tick)

    def _origin(
        self,
        session: Id | None = None,
        actor: Id | None = None,
        tick: int | None = None,
        timeline: str | None = None,
        input_id: str | None = None,
        calendar_json: str | None = None,
    ) -> Event:
        """The identity that entries are written under. Raises UnrecordableError."""
        timeline = self._world.timeline if timeline is None else timeline
        who = id_text(session), id_text(actor), input_id
        origin = checked(Event("event", None, *who, id_text(timeline), tick, calendar_json))
        return self._context.sink.capture.filter_ids(origin)

    def _recall(self) -> None:
        """Operation ids and usage ledgers go on from where the record left them."""
        from otel_gametrace.formats import ReadOptions
        from otel_gametrace.formats.native import NativeSource

        writer = self._context.sink.writer
        for entry in joined(NativeSource(writer.path, ReadOptions(writer.key)).stored()):
            self._world.recall(entry)
            if entry.kind == kinds.SESSION_SAVED:
                self._ledgers.restore(entry.session_id, entry.actor_id, entry.details())


def record(
    path: str | os.PathLike[str],
    *,
    world: World | None = None,
    export: str | bool | None = None,
    service: str | None = None,
    mode: Mode = "create",
    key: str | bytes | None = None,
    signing_key: Pem | None = None,
    max_file_bytes: int = MAX_FILE_BYTES,
    rotate: bool = True,
    fsync: bool = False,
    capture: str | Iterable[str] | None = None,
    keep: str | Iterable[str] | None = None,
    on_write_error: OnWriteError = "raise",
    tracer_provider: TracerProvider | None = None,
    redact: bool = True,
    meter_provider: MeterProvider | None = None,
    labels: Mapping[str, str | float] | None = None,
) -> Recorder:
    """Open a recording at `path`. It is sealed at the end of its `with` block, or at exit.

    Args:
        world: The game's own objects, from `watch`, or a state that `mutate` changes, such as a
            `JsonWorld`.
        export: An OTLP endpoint, or True for the one in the standard environment variables.
        service: The game's name in backends. By default it is OTEL_SERVICE_NAME, or "gametrace".
        mode: "create" refuses a file that has content, "append" goes on with its chain, and
            "overwrite" deletes it.
        key: A secret, without which nobody can write or check the chain.
        signing_key: A private key from `gametrace keygen`, as a path or as PEM. Anyone with its
            public key can then check who wrote the record. It does not go with `key`.
        max_file_bytes: The size at which a file is full.
        rotate: Whether a full file goes on in the next one. If not, recording stops there.
        fsync: Whether each entry is written to last through a power cut.
        capture: The content to keep: "inputs", "arguments", "results", "exceptions" or "all".
            With `Capture("all", erasable=True)`, `gametrace erase` can remove it later.
        keep: Attributes of other instrumentation's spans to store, though they may be content.
        on_write_error: Whether `mutate` should "raise" or "continue" when the disk fails.
        tracer_provider: The game's own. Its exporters get our spans, and its spans are recorded.
        redact: Whether credentials are taken out of what is kept.
        meter_provider: The game's own. It gets the GenAI conventions' token and duration metrics.
        labels: Small facts such as the player's id or the seed, as short text or numbers. They
            are stored whatever `capture` says, and cannot be erased.
    """
    check_options(world, on_write_error)
    if world is not None and not is_watched(world):
        stored_state(world)  # A world that cannot be stored must leave no file, and overwrite none.
    resource = tracer_provider.resource if tracer_provider else Resource.create()
    if service is not None:
        resource = resource.merge(Resource({"service.name": service}))
    processor = GameTraceSpanProcessor(
        path,
        mode=mode,
        key=key,
        signing_key=signing_key,
        max_file_bytes=max_file_bytes,
        rotate=rotate,
        fsync=fsync,
        capture=capture,
        keep=keep,
        export=export,
        resource=resource,
        redact=redact,
        meter_provider=meter_provider,
        labels=labels,
    )
    try:
        recorder = Recorder(
            processor, world=world, on_write_error=on_write_error, tracer_provider=tracer_provider
        )
    except BaseException:
        processor.shutdown()
        raise
    if tracer_provider is not None:
        tracer_provider.add_span_processor(processor)
    return recorder
