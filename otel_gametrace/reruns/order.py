"""Holds each step of a rerun until the steps before it in the record have happened again.

A thread can be held at any step. A task can be held only where it awaits, and elsewhere its step
just counts as done. Three things follow the record more closely than its order alone would:

1. Runs go one at a time. A step waits until the thread of the last one has come to rest, and until
   the run that acted next has come to its step or gone to sleep.
2. A run's last sleep before a step lasts until that step is due, since it may act on waking.
3. A thread that was overtaken between two of its steps is let go after the one that overtook it.

A wait for a step that does not come is given up and reported.
"""

from __future__ import annotations

import asyncio
import heapq
import itertools
import math
import sys
import threading
import time
from bisect import bisect
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from time import sleep
from types import FrameType

from otel_gametrace.reruns.script import ANSWER, END, MUTATION, RUN, TICK, TOOL, Run, Step
from otel_gametrace.stacks import caller_of, current_frames, thread_or_task

# A step may come this much later than twice the time that the game took for it in the record.
PATIENCE_SECONDS = 3.0
# The time before a run may be a player's, so no more than this of it is waited for again.
_LONGEST_PAUSE_SECONDS = 30.0
_POLL_SECONDS, _WAKING_SECONDS = 0.1, 0.05
# A thread rests if it is at the same instruction in this many samples. One may never do so.
_SAMPLES, _SAMPLE_SECONDS, _LONGEST_TURN_SECONDS = 4, 0.001, 0.5
# Over a longer time than these, the game's own waiting decided the order, and not the scheduler.
_OVERTAKING_SECONDS, _SWITCH_SECONDS = 0.25, 0.02
# The functions of `time` and pygame in which a game's loop rests between its ticks.
_RESTS = ("sleep", "tick", "tick_busy_loop", "delay", "wait")


@dataclass(order=True)
class _Waiter:
    """It may go on once nothing before `position` is left. `step` is None for a tick or a sleep."""

    position: float
    number: int
    step: Step | None = field(compare=False)
    wake: Callable[[], object] = field(compare=False)
    thread: int | None = field(compare=False)
    is_sleep: bool = field(default=False, compare=False)
    is_gone: bool = field(default=False, compare=False)


class Order:
    """`report` is told of each wait that is given up. Any thread may call any method.

    `noticed` is the script's. With `spacing`, answers that follow each other are that many
    seconds apart, for a game in another process whose own steps cannot be seen.
    """

    def __init__(
        self,
        steps: list[Step],
        noticed: list[tuple[int, set[str | None]]],
        report: Callable[[str], None],
        spacing: float = 0,
    ) -> None:
        self._report, self._spacing, self._lock = report, spacing, threading.RLock()
        self._numbers = itertools.count()
        latest: dict[Run, Step] = {}
        for step in reversed(steps):
            if step.run is not None:
                step.following, latest[step.run] = latest.get(step.run), step
        self._positions = {step: step.position for step in steps}
        self._left = [(step.position, next(self._numbers), step) for step in steps]
        self._ticks = deque(step for step in steps if step.kind == TICK)
        self._overtaken = dict(_later_positions(steps, noticed))
        self._allowances = dict(_allowances(steps))
        self._waiters: list[_Waiter] = []
        # The steps that a thread or task has reached, but that are not done.
        self._reached: set[Step] = set()
        # For each run that is between two steps: the earlier one, and when that was done.
        self._busy: dict[Run, tuple[Step, float]] = {}
        # The earlier step of those that have not begun to sleep.
        self._working: dict[Run, Step] = {}
        self._latest: tuple[Step, float] | None = None
        # The thread that was let go last, until it comes to its next step.
        self._running: int | None = None
        self._absent: set[str | None] = set()
        # The latest tick, and the thread or task that told of it.
        self._tick: int | None = None
        self._ticker: object = None
        self._progress, self._patience = 0, PATIENCE_SECONDS
        self._is_over = False

    def hold(self, step: Step) -> None:
        """Returns when it is the step's turn. Call `finish` once it has happened."""
        self._wait(self._reach(step, is_thread=not _in_a_loop()), step)

    async def hold_async(self, step: Step) -> None:
        try:
            await self._wait_async(self._reach(step, is_thread=False), step)
        except asyncio.CancelledError:
            self.finish(step)
            raise

    def sleep(self, run: Run | None, seconds: float, sleep: Callable[[float], object]) -> None:
        self._fall_asleep(run)
        sleep(seconds)
        self._wait(self._waking_position(run, seconds), None, is_sleep=True)

    async def sleep_async(
        self, run: Run | None, seconds: float, sleep: Callable[[float], Awaitable[object]]
    ) -> None:
        self._fall_asleep(run)
        await sleep(seconds)
        await self._wait_async(self._waking_position(run, seconds), None)

    def finish(self, *steps: Step | None) -> None:
        """These have happened, or never will."""
        with self._lock:
            for step in steps:
                if step is not None and self._positions.pop(step, None) is not None:
                    self._reached.discard(step)
                    self._progress += 1
                    self._latest = step, time.monotonic()
                    if step.run is not None and step.following in self._positions:
                        self._busy[step.run], self._working[step.run] = self._latest, step
                    elif step.run is not None:
                        self._busy.pop(step.run, None)
                        self._working.pop(step.run, None)
            self._wake_first()

    def skip(self, steps: list[Step]) -> None:
        """The game has gone past these. Those that it has reached all the same are left alone."""
        with self._lock:
            self.finish(*(step for step in steps if step not in self._reached))

    def reach_tick(self, tick: int) -> Step | None:
        """Holds the game's loop until all that happened in the tick before has happened again."""
        with self._lock:
            last, ticks = self._tick, self._ticks
            self._tick, self._ticker = tick, thread_or_task()
            if tick == last:
                return None
            while ticks and ticks[0] not in self._positions:
                ticks.popleft()
            while ticks and (-math.inf if last is None else last) < (ticks[0].tick or 0) < tick:
                self.finish(ticks.popleft())
            upcoming = ticks[0] if ticks else None
            self._progress += self._first() is upcoming
        if upcoming is not None and upcoming.tick == tick:
            self.hold(upcoming)
            return upcoming
        self._wait(math.inf if upcoming is None else upcoming.position, None)
        return None

    def prolong_rest(self) -> None:
        """Makes the loop's next sleep last until the answers of this tick have been acted on.

        A loop changes the world before it tells us its next tick, so that is too late to hold it.
        """

        def watch(frame: FrameType, event: str, function: object) -> None:
            if self._is_over or (event == "c_call" and getattr(function, "__name__", "") in _RESTS):
                sys.setprofile(None)
                self._settle()

        if self._waiters and not _in_a_loop() and sys.getprofile() is None:
            sys.setprofile(watch)

    def release_all(self) -> None:
        with self._lock:
            self._is_over = True
            for waiter in list(self._waiters):
                waiter.wake()

    def _reach(self, step: Step, *, is_thread: bool) -> float | None:
        with self._lock:
            if step not in self._positions:
                return None
            self._reached.add(step)
            self._absent.discard(step.actor)
            if step.run is not None:
                self._busy.pop(step.run, None)
                self._working.pop(step.run, None)
            # A task goes straight on from an answer, unless it has a stream to close.
            if (is_thread or step.is_stream) and step in self._overtaken:
                position = self._positions[step] = self._overtaken.pop(step)
                heapq.heappush(self._left, (position, next(self._numbers), step))
            return self._positions[step]

    def _wait(self, position: float | None, step: Step | None, *, is_sleep: bool = False) -> None:
        if position is None or _in_a_loop():
            return
        woken, thread = threading.Event(), threading.get_ident()
        waiter = _Waiter(position, next(self._numbers), step, woken.set, thread, is_sleep)
        with closing(self._turns(waiter)) as turns:
            for seconds in turns:
                woken.wait(seconds)
                woken.clear()

    def _fall_asleep(self, run: Run | None) -> None:
        with self._lock:
            if run is not None and self._working.pop(run, None) is not None:
                self._wake_first()

    def _waking_position(self, run: Run | None, slept: float) -> float | None:
        """That of a busy run's next step, if the run has had about its time for getting there."""
        with self._lock:
            if run is None or run not in self._busy or self._ticker == thread_or_task():
                return None
            step, since = self._busy[run]
            following = step.following or step
            left = following.seconds - step.seconds - (time.monotonic() - since)
            # Where ticks go by, a sleep that is held too soon would make the next ones late.
            room = _OVERTAKING_SECONDS if following.announced == step.announced else slept / 2
            return self._positions.get(following) if left < room else None

    async def _wait_async(self, position: float | None, step: Step | None) -> None:
        if position is None or not _in_a_loop():  # Such as under trio.
            return
        loop, thread = asyncio.get_running_loop(), threading.get_ident()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if threading.get_ident() != thread:
                with suppress(RuntimeError):  # Its loop has been closed.
                    loop.call_soon_threadsafe(wake)
            elif not woken.done():
                woken.set_result(None)

        waiter = _Waiter(position, next(self._numbers), step, wake, None, is_sleep=step is None)
        with closing(self._turns(waiter)) as turns:
            for seconds in turns:
                timer = loop.call_later(seconds, wake)
                try:
                    await woken
                finally:
                    timer.cancel()
                woken = loop.create_future()

    def _turns(self, waiter: _Waiter) -> Generator[float, None, None]:
        """Yields how long to sleep, unless woken, before it looks again."""
        with self._lock:
            heapq.heappush(self._waiters, waiter)
            self._running = None if self._running == waiter.thread else self._running
            self._wake_first()
        try:
            yield from self._until_first(waiter)
            if waiter.step is not None:
                yield from self._until_due(waiter.step)
            yield from self._until_rest()
        finally:
            with self._lock:
                waiter.is_gone, self._running = True, waiter.thread
                self._wake_first()

    def _until_first(self, waiter: _Waiter) -> Iterator[float]:
        """Only the earliest waiter counts the time, and not while a debugger has the game."""
        progress, waited, before = -1, 0.0, time.monotonic()
        while not self._is_over:
            with self._lock:
                first = self._first()
                if first is None or self._positions[first] >= waiter.position:
                    return
                is_earliest, now = self._earliest() is waiter, time.monotonic()
                # A debugger may also have stopped this thread, so a long gap counts as a short one.
                waited, before = waited + min(now - before, 2 * _POLL_SECONDS), now
                is_stalled = progress == self._progress and is_earliest
                if not is_stalled or (waited > _POLL_SECONDS / 2 and is_debugging()):
                    progress, waited = self._progress, 0.0
                is_alone = waiter.thread is not None and len(current_frames()) == 1
                patience = PATIENCE_SECONDS / 10 if waiter.is_sleep else self._patience
                if is_alone or waited > patience + self._allowances.get(first, 0):
                    if waiter.is_sleep:  # What it waits for may be its own next deed.
                        return
                    self._give_up(first, waiter)
                    continue
            yield _POLL_SECONDS if is_earliest else 10 * _POLL_SECONDS

    def _until_due(self, step: Step) -> Iterator[float]:
        while not self._is_over and (seconds := self._due(step) - time.monotonic()) > 0:
            yield min(seconds, _POLL_SECONDS)

    def _due(self, step: Step) -> float:
        with self._lock:
            if self._latest is None:
                return 0
            latest, then = self._latest
            if self._spacing:
                return then + self._spacing * (latest.kind == ANSWER)
            # The run that acts next may be on its way through a framework, or waking to a lock that
            # the latest step has let go of. Unless it has come already, ours must not overtake it.
            ahead = [
                (theirs.position, theirs.seconds - it.seconds)
                for it in self._working.values()
                if (theirs := it.following) and it.run is not step.run
                if theirs.announced == step.announced
            ]
            position, took = min(ahead, default=(math.inf, 0))
            if step.following is None or position > step.following.position:
                return 0
            has_come = any(
                not it.is_gone and it.position <= position
                for it in self._waiters
                if it.step is None or (it.step is not step and _may_hold_a_lock(it.step))
            )
            return 0 if has_come else then + _WAKING_SECONDS + min(took, _LONGEST_TURN_SECONDS)

    def _until_rest(self) -> Iterator[float]:
        thread, last, samples = self._running, None, 0
        deadline = time.monotonic() + _LONGEST_TURN_SECONDS
        while thread == self._running and thread not in (None, threading.get_ident()):
            frame = current_frames().get(thread or 0)
            place = frame and (id(frame), frame.f_lasti)
            samples, last = samples + 1 if place == last else 1, place
            if frame is None or samples == _SAMPLES or time.monotonic() > deadline:
                return
            yield _SAMPLE_SECONDS

    def _settle(self) -> None:
        """Returns once nothing more can happen without the calling thread."""
        with self._lock:
            self._running = None if self._running == threading.get_ident() else self._running
        deadline = time.monotonic() + 4 * _LONGEST_TURN_SECONDS
        while time.monotonic() < deadline and not self._is_over:
            progress = self._progress
            for seconds in self._until_rest():
                sleep(seconds)
            with self._lock:
                if progress == self._progress and self._first() not in self._reached:
                    return
            sleep(_SAMPLE_SECONDS)

    def _first(self) -> Step | None:
        """The earliest step that is still to happen."""
        while self._left:
            position, _, step = self._left[0]
            if self._positions.get(step) == position:
                if step.actor not in self._absent or step in self._reached:
                    return step
                del self._positions[step]
            heapq.heappop(self._left)
        return None

    def _earliest(self) -> _Waiter | None:
        while self._waiters and self._waiters[0].is_gone:
            heapq.heappop(self._waiters)
        return self._waiters[0] if self._waiters else None

    def _wake_first(self) -> None:
        if (waiter := self._earliest()) is not None:
            waiter.wake()

    def _give_up(self, first: Step, waiter: _Waiter) -> None:
        """Later waits are short, and none is for the same actor until it shows up again."""
        held = waiter.step or f"tick {self._tick}"
        self._report(
            f"The recorded order was given up: {held} waited for {first}, which did not come. "
            "The game no longer gets there, or the waiting thread holds a lock that it needs."
        )
        self._patience = PATIENCE_SECONDS / 10
        if first.actor is not None:
            self._absent.add(first.actor)
        self.finish(first)
        self._working.clear()


def _may_hold_a_lock(step: Step) -> bool:
    """A thread that is held in a tool call may keep the next one from coming."""
    is_end_of_run = step.run is not None and step is step.run.start.end
    return step.kind not in (RUN, ANSWER) and not is_end_of_run


def _allowances(steps: list[Step]) -> Iterator[tuple[Step, float]]:
    """For each step, twice the time since the one before it in its run, or else by its actor."""
    latest: dict[object, float] = {}
    for step in steps:
        if step.run in latest:
            yield step, 2 * (step.seconds - latest[step.run])
        else:
            since = step.seconds - latest.get(step.actor or "", steps[0].seconds)
            yield step, min(2 * since, _LONGEST_PAUSE_SECONDS)
        latest[step.actor or ""] = step.seconds
        if step.run is not None:
            latest[step.run] = step.seconds


def _later_positions(
    steps: list[Step], noticed: list[tuple[int, set[str | None]]]
) -> Iterator[tuple[Step, float]]:
    """A later place for the answers and tool calls whose thread was overtaken just after them."""
    for index, step in enumerate(steps):
        own = step.following
        if step.kind not in (ANSWER, TOOL) or own is None or step.is_early:
            continue
        limit, behind = own.position, None
        if step.kind == ANSWER:  # A change that it may have made shows that it was not late.
            after = bisect(noticed, step.position, key=lambda change: change[0])
            while after < len(noticed) and noticed[after][0] < limit:
                limit = noticed[after][0] if step.actor in noticed[after][1] else limit
                after += 1
        for later in range(index + 1, len(steps)):
            other = steps[later]
            is_late = own.seconds - step.seconds > _OVERTAKING_SECONDS
            if is_late or other.position >= limit or other.kind == TICK:
                break
            if other.kind == step.kind and (theirs := other.following):
                # Tools run in the order of their starts, unless their mutations show another.
                is_sign = step.kind == ANSWER or theirs.kind == MUTATION
                behind = other if is_sign and theirs.position < own.position else behind
            # A tool that changed nothing has probably seen what another was changing just then.
            elif (step.kind, own.kind, other.kind) == (TOOL, END, MUTATION):
                behind = other if other.seconds - step.seconds < _SWITCH_SECONDS else behind
        if behind is not None:  # Those behind the same step go in the order of their next ones.
            yield step, behind.position + 0.4 * (1 - 1 / (1 + own.position - behind.position))


def _in_a_loop() -> bool:
    return asyncio._get_running_loop() is not None


def is_debugging() -> bool:
    """Whether a thread has stopped in pdb, or in a debugger that is built on `bdb` or pydevd.

    Only pdb has been tried.
    """
    for top in current_frames().values():
        frame: FrameType | None = top
        while frame is not None:
            if frame.f_code.co_name in ("interaction", "do_wait_suspend"):
                return True
            frame = caller_of(frame)
    return False
