"""Records the model calls that the game's own HTTP clients make.

A call goes to each hooked recorder that has a run around it. If none has, it is a run of its own
in all of them. Inside `run.model_call`, it supplies that block's facts and is no second call.

The first token is timed when the game reads it. A stream that the game drops without closing it is
noticed only when Python collects it.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace
from opentelemetry import trace

from otel_gametrace.content import redaction
from otel_gametrace.content.capture import INPUTS, REQUEST_CONTENT, RESULTS, CapturePolicy
from otel_gametrace.errors import GameTraceError
from otel_gametrace.journal.timestamps import format_time
from otel_gametrace.models.answers import request_hash
from otel_gametrace.models.apis import Embedding
from otel_gametrace.models.exchange import Exchange
from otel_gametrace.recording import clients
from otel_gametrace.recording.calls import ModelCall
from otel_gametrace.recording.run import Run
from otel_gametrace.recording.scope import (
    Scope,
    _closes_a_generator,
    _entered,
    current_scope,
    enclosing,
)
from otel_gametrace.recording.tracing import ids_of, is_other_peoples
from otel_gametrace.runs.details import LONE_CALL
from otel_gametrace.runs.facts import Details

if TYPE_CHECKING:
    from otel_gametrace.recording.recorder import Recorder
    from otel_gametrace.reruns.player import Ticket

# The same request counts as a retry for this long after it has failed.
_RETRY_SECONDS = 120
_MAX_FAILURES = 1000

_Block = TypeVar("_Block", bound=Scope)

_lock = threading.RLock()
_hooks: tuple[_Hook, ...] = ()
_guard: Callable[[], None] | None = None
_unpatch: Callable[[], None] | None = None


def instrument(recorder: Recorder) -> Callable[[], None]:
    """Begins to record model calls with `recorder`, and returns the function that ends it."""
    global _hooks, _unpatch
    hook = _Hook(recorder)

    def remove() -> None:
        global _hooks
        with _lock:
            _hooks = tuple(each for each in _hooks if each is not hook)
            _unpatch_if_unused()
        for call in list(hook.open):
            call.leave(dropped=True)
        if not _hooks:
            redaction.forget_credentials()
        atexit.unregister(remove)

    with _lock:
        _hooks = (*_hooks, hook)
        _unpatch = _unpatch or clients.patch(_begin, hook.report_library)
    atexit.register(remove)  # This runs before the processor's, which seals the record.
    return remove


def guard(on_call: Callable[[], None]) -> Callable[[], None]:
    """Calls `on_call`, which may raise, before each model call that no rerun's recorder takes.

    Returns the function that ends this.
    """
    global _guard, _unpatch

    def remove() -> None:
        global _guard
        with _lock:
            _guard = None
            _unpatch_if_unused()

    def refuse(name: str, error: Exception) -> None:
        raise GameTraceError(f"a rerun cannot keep {name} from asking a model: {error!r}")

    with _lock:
        _unpatch = _unpatch or clients.patch(_begin, refuse)
        _guard = on_call
    return remove


def _unpatch_if_unused() -> None:
    global _unpatch
    if not _hooks and _guard is None and _unpatch is not None:
        _unpatch()
        _unpatch = None


def _begin(url: str, headers: Mapping[str, str], body: bytes | None) -> _Calls | None:
    calls, hooks = _Calls(), _hooks
    scopes = [hook.guarded(hook.scope) for hook in hooks]
    for hook, scope in zip(hooks, scopes, strict=True):
        is_its_own = scope is not None or not any(scopes)
        if is_its_own and (call := hook.guarded(hook.begin, scope, url, headers, body)):
            calls.each.append(call)
    is_unanswered = _guard is not None and not any(each.hook.sink.rerun for each in calls.each)
    if is_unanswered and _guard and Exchange.begin("POST", url, headers, body, CapturePolicy()):
        _guard()
    return calls if calls.each else None


class _Hook:
    """The calls of one recorder."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.sink = recorder, recorder._context.sink
        self.open: dict[_Call, bool] = {}
        # For each request that has failed in a run, or outside any: when, and under which input.
        self.failures: dict[int, tuple[float, str | None]] = {}

    def guarded(self, function: Callable[..., Any], *arguments: object) -> Any:
        """A fault of ours never reaches the game. Its text may hold a key, and is not shown."""
        try:
            return function(*arguments)
        except Exception as error:
            message = f"A model call could not be recorded, because of a {type(error).__name__}."
            self.sink.warn_once("hook", f"{message} The game's call is not affected.")
            return None

    def report_library(self, name: str, error: Exception) -> None:
        message = f"Model calls that {name} makes are not recorded, since it could not be hooked"
        self.sink.warn_once(name, f"{message}: {error!r}. Use `run.model_call`, or the gateway.")

    def scope(self) -> Scope | None:
        """The innermost of this recorder's blocks that the running code is in."""
        context, innermost = self.recorder._context, current_scope()
        if innermost is None or innermost._recorder is context:
            return enclosing(context, Scope)  # type: ignore[type-abstract]
        ours = (each for each in reversed(_entered(None)) if each._recorder is context)
        return next(filter(Scope._is_active, ours), None)

    def begin(
        self, scope: Scope | None, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> _Call | None:
        exchange = Exchange.begin("POST", url, headers, body, self.sink.capture)
        if exchange is None:
            return None
        redaction.note_credentials(exchange.credentials)
        run = scope
        while run is not None and not isinstance(run, Run):
            run = run._parent
        request = hash((run and run._id, url, body))
        for earlier in list(self.open):
            if earlier.request == request and earlier.exchange.is_refused:
                earlier.leave(dropped=True)  # The game has read only its status.
        call = _Call(self, exchange, request)
        if isinstance(scope, ModelCall) and _is_made_for(scope, exchange):
            scope._heard_request = exchange.request.get(REQUEST_CONTENT)
            if {INPUTS, RESULTS} <= {*self.sink.capture.classes}:
                call.request_hash = request_hash(exchange.request)
            call.listen(scope)
            return call
        failed_at, input_id = self.failures.pop(request, (None, None))
        if failed_at is not None and time.monotonic() - failed_at < _RETRY_SECONDS:
            exchange.is_retry = True
        else:
            input_id = None
        if run is None:
            nobody: Any = None
            run = self.recorder.run(
                session=nobody, actor=nobody, input_id=input_id, input_type=LONE_CALL
            )
            call.enter(run)
        request_details = exchange.request | self._caller()
        call.listen(call.enter(run._model_call(exchange.provider, exchange.cause, request_details)))
        return call

    def note_failure(self, request: int, input_id: str | None) -> None:
        if len(self.failures) >= _MAX_FAILURES:
            self.failures.clear()
        self.failures[request] = time.monotonic(), input_id

    def _caller(self) -> Details:
        """Names the recorded span that the call is made in. A reader counts the two as one."""
        span = trace.get_current_span()
        processors = getattr(getattr(span, "_span_processor", None), "_span_processors", ())
        if is_other_peoples(span) and self.recorder.processor in processors:
            return {"caller": dict(zip(("traceId", "spanId"), ids_of(span), strict=True))}
        return {}


def _is_made_for(block: ModelCall, exchange: Exchange) -> bool:
    """An embedding inside the block of a chat, for its prompt, is a call of its own."""
    is_same = block._opened["modelRequest"].get("model") == exchange.model
    return block._awaits_a_reply() and (is_same or exchange.cause != Embedding.CAUSE)


class _Call:
    """One request in one record. `request` is equal for a request and its retries."""

    def __init__(self, hook: _Hook, exchange: Exchange, request: int) -> None:
        self.hook, self.exchange, self.request = hook, exchange, request
        # The blocks that it has opened itself, the outermost first. They are current only in a
        # copy of the context, and so never for the game's code.
        self._blocks: list[Scope] = []
        self._context = copy_context()
        self._heard_ns = 0
        # For a rerun to know the request by, where the record has only the game's account of it.
        self.request_hash: str | None = None
        self.ticket: Ticket | None = None

    def enter(self, block: _Block) -> _Block:
        self._blocks.append(self._context.run(block.__enter__))
        block._frame = None  # The stack would keep a response alive that the game has dropped.
        return block

    def listen(self, call: ModelCall) -> None:
        self._call, call._stop_hearing, self.hook.open[self] = call, self.leave, True
        if (rerun := self.hook.sink.rerun) is not None:
            self.ticket = rerun.player.ticket(rerun.place_of(call._origin), self.exchange.request)
            call._link = self.ticket.link if self.ticket else None
        self.exchange.request, self._heard_ns = {}, time.time_ns()

    def feed(self, data: bytes, decoded: bool, live: bool) -> None:
        if self in self.hook.open:
            self._heard_ns = time.time_ns()
            if self.exchange.feed(data, decoded=decoded) and live:
                self._call.first_token()
            if self.exchange.is_complete:  # Many clients read no further, and some never close.
                self.end(None)

    def leave(self, dropped: bool = False) -> None:
        self.hook.guarded(self.end, None, True, dropped)

    def end(self, error: BaseException | None, left: bool = False, dropped: bool = False) -> None:
        if not self.hook.open.pop(self, False):
            return
        if error is not None and _closes_a_generator(error):
            error, left, dropped = None, True, True
        exchange, call = self.exchange, self._call
        call._stop_hearing = None
        try:
            ending = exchange.end(error, left_early=left)
            if self.request_hash is not None:
                ending["response"]["requestHash"] = self.request_hash
            call._heard.append(ending)
            if exchange.problem:
                message = f"A model's reply could not be read, since {exchange.problem}."
                self.hook.sink.warn_once(message, f"{message} Its tokens are unknown.")
            if self._blocks and (failure := ending.get("error_type")):
                self.hook.note_failure(self.request, call._origin.input_id)
                if isinstance(run := self._blocks[0], Run):
                    run.fail(failure)
        finally:
            for block in reversed(self._blocks):
                if dropped:  # It is noticed late, but it ended when the game last read from it.
                    block._origin = replace(block._origin, timestamp=format_time(self._heard_ns))
                self._context.run(block.__exit__, None, None, None)
            if self.ticket is not None:
                self.ticket.finish()


class _Calls:
    """One request in all the records that it goes to. This is a `clients.Listener`."""

    def __init__(self) -> None:
        self.each: list[_Call] = []

    @property
    def ticket(self) -> Ticket | None:
        return next((call.ticket for call in self.each if call.ticket), None)

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        for call in self.each:
            call.hook.guarded(call.exchange.respond, status, headers)

    def feed(self, data: bytes, *, decoded: bool, live: bool = True) -> None:
        for call in self.each:
            call.hook.guarded(call.feed, data, decoded, live)

    def end(self, error: BaseException | None = None) -> None:
        for call in self.each:
            call.hook.guarded(call.end, error)

    def leave(self, *, dropped: bool = False) -> None:
        for call in self.each:
            call.leave(dropped)
