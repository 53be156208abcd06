"""Runs iterations side by side, each within its time.

Each is called on a daemon thread, so that one which hangs holds up neither the rest nor the exit.
What an async scenario returns is awaited on one shared event loop, as a game's tasks would be.

All share one process. So Python code that computes does not run in parallel, an async scenario that
blocks the loop stalls the others, and C code that keeps the interpreter lock stops the runner too.
"""

import asyncio
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Self

from otel_gametrace.recording.recorder import Recorder

# How long cancelled scenarios get to close their recordings.
_GRACE_SECONDS = 1


@dataclass(frozen=True, eq=False)
class Iteration:
    """What a scenario is called with.

    Attributes:
        scenario: The scenario's name.
        number: Counts from 1 for the warm-ups, and from 1 again for the measured iterations.
        warmup: Whether this is a warm-up, which is not measured.
        seed: This iteration's own seed. It is the same whenever the benchmark's seed is.
        path: An unused file name to record to.
        cancelled: Set at the timeout. A thread cannot be stopped, so a sync scenario should check
            this and return.
    """

    scenario: str
    number: int
    warmup: bool
    seed: int
    path: Path
    cancelled: threading.Event = field(default_factory=threading.Event, repr=False)


Scenario = Callable[[Iteration], object]


@dataclass
class IterationResult:
    iteration: Iteration
    seconds: float
    value: object = None
    error: BaseException | None = None

    def close_recorder(self) -> None:
        """A scenario may leave that to us, whether its recording is then measured or not."""
        if isinstance(self.value, Recorder):
            self.value.close()


class Scheduler:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._results: queue.SimpleQueue[IterationResult] = queue.SimpleQueue()
        self._tasks: dict[Iteration, Future[IterationResult]] = {}
        self._threads: dict[Iteration, threading.Thread] = {}
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._loop_thread = threading.Thread(target=self._serve, name="bench-loop", daemon=True)

    def __enter__(self) -> Self:
        self._loop_thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        for iteration in list(self._threads):
            self._cancel(iteration)
        self._loop.call_soon_threadsafe(self._closing.set)
        deadline = perf_counter() + _GRACE_SECONDS
        for thread in (self._loop_thread, *self._threads.copy().values()):
            thread.join(max(0, deadline - perf_counter()))

    @property
    def still_running(self) -> int:
        return len(self._threads)

    def run(
        self, work: Iterable[tuple[Scenario, Iteration]], concurrency: int
    ) -> Iterator[list[IterationResult]]:
        """Yields only while nothing runs, so the caller's work cannot slow what is measured."""
        started: dict[Iteration, float] = {}
        ended: list[IterationResult] = []
        for scenario, iteration in work:
            if len(started) >= concurrency:
                ended.append(self._next_result(started))
            if ended and not started:
                yield ended
                ended = []
            thread = self._threads[iteration] = threading.Thread(
                target=self._call, args=(scenario, iteration), name="bench", daemon=True
            )
            started[iteration] = perf_counter()
            thread.start()
        while started:
            ended.append(self._next_result(started))
        yield ended

    def _next_result(self, started: dict[Iteration, float]) -> IterationResult:
        while True:
            oldest, since = next(iter(started.items()))
            try:
                # In short waits, since on Windows Ctrl+C does not end a long one.
                left = since + self._timeout - perf_counter()
                result = self._results.get(timeout=min(max(0, left), 0.5))
            except queue.Empty:
                if perf_counter() - since <= self._timeout:
                    continue
                result = IterationResult(oldest, perf_counter() - since)
            if started.pop(result.iteration, None) is None:
                continue  # It had timed out already.
            if result.seconds > self._timeout:
                self._cancel(result.iteration)
                result.error = TimeoutError(f"not finished after {self._timeout:g} s")
            return result

    def _cancel(self, iteration: Iteration) -> None:
        iteration.cancelled.set()
        if task := self._tasks.get(iteration):
            task.cancel()

    def _call(self, scenario: Scenario, iteration: Iteration) -> None:
        result, since = IterationResult(iteration, 0), perf_counter()
        try:
            result.value = scenario(iteration)
            if inspect.isawaitable(result.value):
                awaited = _awaited(result.value, result)
                task = asyncio.run_coroutine_threadsafe(awaited, self._loop)
                self._tasks[iteration] = task
                if iteration.cancelled.is_set():
                    task.cancel()
                task.result()
        except BaseException as error:
            result.error = error
        result.seconds = perf_counter() - since
        if iteration.cancelled.is_set():  # Nobody waits for this result any more.
            result.close_recorder()
        self._tasks.pop(iteration, None)
        del self._threads[iteration]
        self._results.put(result)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            while not self._closing.is_set():
                with suppress(SystemExit):  # From a task that a scenario started.
                    runner.run(self._closing.wait())


async def _awaited(pending: Awaitable[object], result: IterationResult) -> IterationResult:
    try:
        result.value = await pending
    except BaseException as error:  # Left alone, a SystemExit would stop the loop.
        result.error = error
    return result
