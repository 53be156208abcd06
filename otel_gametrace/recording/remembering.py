"""`recorder.remember`: records a value from outside the game, and gives it again in a rerun."""

from __future__ import annotations

import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from otel_gametrace.content.capture import EXCEPTIONS, INPUTS
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.journal.values import salvage
from otel_gametrace.recording.calls import ModelCall
from otel_gametrace.recording.scope import RecorderContext, Scope, enclosing
from otel_gametrace.runs.details import ANSWERED, known
from otel_gametrace.runs.facts import Details, text
from otel_gametrace.world.changes import child_pointer, copy_value

if TYPE_CHECKING:
    from otel_gametrace.recording.pacer import Pacer
    from otel_gametrace.reruns.script import Step

_PLAIN = (type(None), bool, int, float, str)


def remember(
    recorder: RecorderContext, outside: Event, name: str, function: Callable[[], object]
) -> object:
    """`outside` is the origin of its entry if the caller is in no run."""
    if not callable(function):
        raise TypeError("remember takes a function, such as `lambda: input()`, and not its result")
    memory = _Memory(recorder, outside, name)
    rerun = recorder.sink.rerun
    if rerun is not None and (step := memory.find(rerun)) is not None:
        if step.details.get("awaited"):
            return memory.recall_async(rerun, step)
        rerun.hold(step, stops=True)
        return memory.recall(rerun, step)
    try:
        value = function()
    except Exception as error:
        memory.write_error(error)
        raise
    if inspect.isawaitable(value):
        return memory.write_when_done(value)
    memory.write_value(value)
    return value


class _Memory:
    """One call of `remember`."""

    def __init__(self, recorder: RecorderContext, outside: Event, name: str) -> None:
        self._sink, self._capture = recorder.sink, recorder.sink.capture
        self._scope = enclosing(recorder, Scope)  # type: ignore[type-abstract]
        self._origin = self._scope._origin if self._scope else outside
        self._name = self._capture.name("name", name)
        self._details = known(name=self._name)

    def write_value(self, value: object) -> None:
        if INPUTS not in self._capture.classes:
            return self._write({})
        plain, lost = salvage(value)
        if lost:
            self._warn(f"holds a {lost[0]}, which cannot be stored. A rerun will be refused.")
            return self._write({})
        kept = self._capture.redacted(plain, self._name or "")
        types = list(_unusual_types(value))
        tuples = [pointer for pointer, kind in types if kind == "tuple"]
        other = next((kind for _, kind in types if kind != "tuple"), None)
        if other is not None:
            self._warn(f"holds a {other}, for which a rerun will give plain JSON values.")
        is_redacted = repr(kept) != repr(plain)  # NaN is not equal to itself.
        more = known(tuples=tuples or None, storedAsJson=other, redacted=is_redacted or None)
        self._write({"value": kept} | more)

    def write_error(self, error: Exception) -> None:
        kind = type(error)
        message = self._capture.admit(EXCEPTIONS, str(error))
        self._write(known(raised=f"{kind.__module__}.{kind.__name__}", error=message))

    async def write_when_done(self, result: Awaitable[object]) -> object:
        self._details["awaited"], began = True, time.monotonic()
        try:
            value = await result
        except Exception as error:
            self.write_error(error)
            raise
        except BaseException:  # The game has stopped waiting.
            self._write({"leftEarly": True, "waitedSeconds": round(time.monotonic() - began, 3)})
            raise
        self.write_value(value)
        return value

    def find(self, rerun: Pacer) -> Step | None:
        """None if the function is to be called. Raises RerunStopped if the record has no value."""
        return rerun.player.value(self._name, rerun.place_of(self._origin))

    async def recall_async(self, rerun: Pacer, step: Step) -> object:
        try:
            await rerun.hold_async(step)
            rerun.player.check()
            if step.details.get("leftEarly"):
                await rerun.player.wait_to_be_left(step)
        except BaseException:
            self._write_again(rerun, step)
            raise
        return self.recall(rerun, step)

    def recall(self, rerun: Pacer, step: Step) -> object:
        from otel_gametrace.models.answers import Answer
        from otel_gametrace.recording.clients.answering import error_of

        self._write_again(rerun, step)
        stored = step.details
        if "raised" in stored:
            failure = Answer(error=text(stored["raised"]), message=text(stored.get("error")))
            raise error_of(failure, RuntimeError)
        return _with_tuples(copy_value(stored["value"]), set(map(str, stored.get("tuples", ()))))

    def _write_again(self, rerun: Pacer, step: Step) -> None:
        link = {"outcome": ANSWERED, "sequence": int(step.position)}
        if isinstance(self._scope, ModelCall):
            self._scope._link = {"outcome": ANSWERED}
        self._write(step.details | {"rerun": link})
        rerun.finish(step)

    def _write(self, details: Details) -> None:
        entry = replace(self._origin, kind=kinds.REMEMBERED, details=self._details | details)
        self._sink.write(entry)

    def _warn(self, problem: str) -> None:
        advice = "Remember numbers, text, and lists, tuples and dicts of those."
        self._sink.warn_once(
            f"remember {self._name}", f"The remembered value {self._name!r} {problem} {advice}"
        )


def _unusual_types(value: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
    """The places in a value that JSON would give back as another type."""
    kind = type(value)
    if kind is dict:
        for key, item in value.items():
            if type(key) is not str:
                yield pointer, f"dict with {type(key).__name__} keys"
            yield from _unusual_types(item, child_pointer(pointer, key))
    elif kind in (list, tuple):
        for index, item in enumerate(value):
            yield from _unusual_types(item, child_pointer(pointer, index))
    if kind not in (dict, list, *_PLAIN):
        yield pointer, "tuple" if kind is tuple else kind.__qualname__


def _with_tuples(value: Any, tuples: set[str], pointer: str = "") -> Any:
    if type(value) is dict:
        return {k: _with_tuples(it, tuples, child_pointer(pointer, k)) for k, it in value.items()}
    if type(value) is not list:
        return value
    items = [_with_tuples(it, tuples, f"{pointer}/{index}") for index, it in enumerate(value)]
    return tuple(items) if pointer in tuples else items
