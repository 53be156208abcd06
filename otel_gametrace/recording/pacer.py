"""Tells a rerun's player of each block, mutation and tick of a recorder, and holds it for them."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from otel_gametrace.journal.entry import Event
from otel_gametrace.recording.authors import is_library
from otel_gametrace.recording.calls import ToolCall
from otel_gametrace.recording.run import Run
from otel_gametrace.recording.scope import Scope, current_scope
from otel_gametrace.reruns import script
from otel_gametrace.reruns.player import Place, Player
from otel_gametrace.reruns.script import MUTATION, TOOL, Step
from otel_gametrace.runs.details import LONE_CALL


class Pacer:
    """A step is None for what the record does not have. That is never held."""

    def __init__(self, player: Player) -> None:
        self.player, self.finish = player, player.order.finish
        self._starts: WeakKeyDictionary[Scope, Step | None] = WeakKeyDictionary()
        # By the trace and the input of each open run.
        self._places: dict[tuple[str | None, str | None], Place] = {}
        self._beginning: WeakKeyDictionary[Scope, Place] = WeakKeyDictionary()

    def hold(self, step: Step | None, *, stops: bool = False) -> None:
        """With `stops`, it raises RerunStopped if the rerun has stopped."""
        if step is not None:
            self.player.order.hold(step)
        if stops:
            self.player.check()

    async def hold_async(self, step: Step | None) -> None:
        if step is not None:
            await self.player.order.hold_async(step)

    def start_of(self, scope: Scope) -> Step | None:
        if scope not in self._starts:
            origin, step = scope._origin, None
            if isinstance(scope, ToolCall):
                step = self.player.claim(TOOL, scope._opened.get("tool"), self.place_of(origin))
            elif isinstance(scope, Run) and scope._opened.get("type") != LONE_CALL:
                place = self._beginning[scope] = self.player.place(origin.actor_id, origin.tick)
                step = self.player.begin_run(place, origin)
            self._starts[scope] = step
        return self._starts[scope]

    def started(self, scope: Scope) -> None:
        if (place := self._beginning.pop(scope, None)) is not None:
            self._places[scope._origin.trace_id, scope._origin.input_id] = place
        self.finish(self._starts[scope])

    def end_of(self, scope: Scope) -> Step | None:
        origin, start = scope._origin, self._starts.get(scope)
        if isinstance(scope, Run):
            return self.player.end_run(
                self._places.pop((origin.trace_id, origin.input_id), Place())
            )
        if start is not None:
            self.player.skip_to(start.end, self.place_of(origin))
        return start and start.end

    def place_of(self, origin: Event) -> Place:
        place = self._places.get((origin.trace_id, origin.input_id))
        return place or self.player.place(origin.actor_id, origin.tick)

    def mutation(self, origin: Event) -> Step | None:
        """Returns when it is the turn of a mutation that is about to be made."""
        step = self.player.claim(MUTATION, None, self.place_of(origin))
        self.hold(step, stops=origin.input_id is None)
        return step

    def hold_sleeps(self) -> Callable[[], None]:
        """Wraps `time.sleep` and `asyncio.sleep`, and returns the function that undoes it.

        A name that the game has imported with `from time import sleep` is not held.
        """
        sleep, sleep_async, order = time.sleep, asyncio.sleep, self.player.order

        def held(seconds: float, /) -> None:
            order.sleep(self._recorded_run(), seconds, sleep)

        async def held_async(delay: float, result: object = None) -> object:
            # A library yields to the loop in passing, and that is not the game's own wait.
            is_passing = not delay and is_library(sys._getframe(1).f_code.co_filename)
            run = None if is_passing else self._recorded_run()
            await order.sleep_async(run, delay, sleep_async)
            return result

        def install(first: object, second: object) -> None:
            vars(time)["sleep"], vars(asyncio)["sleep"] = first, second

        install(held, held_async)
        return lambda: install(sleep, sleep_async)

    def _recorded_run(self) -> script.Run | None:
        origin = scope._origin if (scope := current_scope()) else None
        place = self._places.get((origin.trace_id, origin.input_id)) if origin else None
        return place.recorded if place else None

    @contextmanager
    def ticking(self, tick: int) -> Iterator[None]:
        """A block around what the recorder does when the game's loop tells it of a tick."""
        step = self.player.order.reach_tick(tick)
        self.player.check()
        self.player.place(tick=tick)
        try:
            yield
        finally:
            self.finish(step)
        self.player.order.prolong_rest()
