"""Matches what a game does and asks with the steps of its script."""

from __future__ import annotations

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from otel_gametrace.journal.entry import Event
from otel_gametrace.models.answers import GRACE_SECONDS, Answer, request_hash
from otel_gametrace.reruns.order import Order
from otel_gametrace.reruns.script import (
    ANSWER,
    MUTATION,
    REQUEST,
    RUN,
    TICK,
    TOOL,
    VALUE,
    Call,
    Run,
    Script,
    Step,
    is_live,
    place_of,
)
from otel_gametrace.runs.details import ANSWERED, DRIFT, MISS, known
from otel_gametrace.runs.facts import Details, amount

_Item = TypeVar("_Item")


class RerunStopped(asyncio.CancelledError):
    """The game asked for what the record does not have.

    As a cancellation it ends a task quietly. It is no Exception, so neither a model's client nor
    the game takes it for a failure to retry.
    """

    def __init__(self, why: str) -> None:
        super().__init__(f"gametrace: the rerun stopped, since {why}.")


@dataclass(eq=False)
class Place:
    """A run of the game as it is played now, or else the outside of all runs.

    `recorded` is the same run in the record, and `passed` counts the steps of it that lie behind.
    """

    actor: str | None = None
    tick: int | None = None
    recorded: Run | None = None
    passed: int = 0


@dataclass(eq=False)
class _Attempt:
    call: Call
    answer: Answer
    is_last: bool


class _Unused(Generic[_Item]):
    """Items in their recorded order, each of which is listed under several keys."""

    def __init__(self) -> None:
        self._lists: defaultdict[Hashable, list[_Item]] = defaultdict(list)
        self._starts: defaultdict[Hashable, int] = defaultdict(int)
        self.taken: set[_Item] = set()

    def add(self, item: _Item, *keys: Hashable) -> None:
        for key in keys:
            self._lists[key].append(item)

    def first(self, *keys: Hashable) -> _Item | None:
        """The earliest item that is not taken, under the first key that has one."""
        for key in filter(self._lists.__contains__, keys):
            items = self._lists[key]
            while self._starts[key] < len(items):
                if (item := items[self._starts[key]]) not in self.taken:
                    return item
                self._starts[key] += 1
        return None

    def take(self, *keys: Hashable) -> _Item | None:
        if (item := self.first(*keys)) is not None:
            self.taken.add(item)
        return item


class Ticket:
    """A request's answer, and its place in the order. `link` goes into the new record."""

    def __init__(self, player: Player, attempt: _Attempt | None, link: Details) -> None:
        self.link, self._player, self._attempt = link, player, attempt
        self._step = attempt.call.request.end if attempt and attempt.is_last else None

    @property
    def was_left(self) -> bool:
        """Whether the recorded game stopped waiting for this answer, or reading it."""
        return self._attempt is not None and self._attempt.answer.ending == "left"

    def wait(self) -> Answer:
        """Raises RerunStopped if there is no answer."""
        if self._step is not None:
            self._player.order.hold(self._step)
        return self._answer()

    async def wait_async(self) -> Answer:
        if self._step is not None:
            await self._player.order.hold_async(self._step)
        return self._answer()

    def finish(self) -> None:
        """The game has read the answer, or has left it."""
        self._player.order.finish(self._step)

    def overrun(self) -> NoReturn:
        """Stops the rerun, since the game waits for more of an answer that it had left."""
        assert self._attempt is not None
        why = f"the game waits for {self._attempt.call.request}, which the recorded game had left"
        self._player.stop(why)
        raise RerunStopped(why)

    def _answer(self) -> Answer:
        self._player.check()
        assert self._attempt is not None
        if self._step is not None and self._step.is_early:
            self.finish()  # The game's own next steps come before it has read all of it.
        return self._attempt.answer


class Player:
    """Gives one game the answers of `script`. Any thread may call any method.

    Args:
        note: Writes the details of a `recording.rerun` entry into the new record.
        allow_drift: Whether a changed request gets its actor's next answer.
        live_from_tick: From this tick on, nothing comes from the record.
        is_watched: Whether the game's world is from `watch`, whose changes cannot be held.
        spacing: Given for a game in another process, of which only the requests are seen. Its
            answers that follow each other are this many seconds apart.
    """

    def __init__(
        self,
        script: Script,
        note: Callable[[Details], None],
        *,
        allow_drift: bool = False,
        live_from_tick: int | None = None,
        is_watched: bool = False,
        spacing: float = 0,
    ) -> None:
        self._note, self._allow_drift, self._live_from_tick = note, allow_drift, live_from_tick
        self._lock = threading.RLock()
        self._steps: _Unused[Step] = _Unused()
        self._attempts: _Unused[_Attempt] = _Unused()
        self._places: dict[Run, Place] = {}
        # How many runs of each actor and tick are open.
        self._open: Counter[tuple[str | None, int | None]] = Counter()
        self._now: int | None = None
        # Why the rerun has stopped, and what to call when it does.
        self.stopped: str | None = None
        # Whether it has stopped only since the recorded game was cut short here.
        self.is_past_the_end = False
        self._is_cut_short, self._answers_left = script.abrupt_end is not None, 0
        self.on_stop: Callable[[], None] = lambda: None

        def is_expected(step: Step) -> bool:
            if spacing and step.kind not in (REQUEST, ANSWER):
                return False
            if step.kind == MUTATION and step.is_reported and is_watched:
                return False
            return step.kind == TICK or not is_live(step.tick, live_from_tick)

        steps = list(filter(is_expected, script.steps))
        self._list(steps, (call for call in script.calls if is_expected(call.request)))
        self.order = Order(
            steps, script.noticed, lambda message: note({"gaveUp": message}), spacing
        )

    def check(self) -> None:
        if self.stopped is not None:
            raise RerunStopped(self.stopped)

    def stop(self, why: str) -> None:
        """From now on, whatever the game begins raises RerunStopped."""
        with self._lock:
            is_first, self.stopped = self.stopped is None, self.stopped or why
        if is_first:
            self._note({"stopped": why} | known(isPastTheEnd=self.is_past_the_end or None))
            self.order.release_all()
            self.on_stop()

    def place(self, actor: str | None = None, tick: int | None = None) -> Place:
        """Where something happens that is in no run. Without a `tick`, it is the latest one."""
        self._now = self._now if tick is None else tick
        return Place(actor, self._now)

    def begin_run(self, place: Place, origin: Event) -> Step | None:
        keys = _keys_of_run(place.actor, origin.tick, origin.session_id, origin.input_id)
        with self._lock:
            if (start := self._steps.take(*keys)) is None or (run := start.run) is None:
                return None
            if run.input_id != origin.input_id and self._open[start.actor, run.tick]:
                self.order.finish(start)  # The open run may have taken its place.
            self._open[start.actor, run.tick] += 1
            self._bind(place, run)
            return start

    def end_run(self, place: Place) -> Step | None:
        with self._lock:
            if (run := place.recorded) is None:
                return None
            self._places.pop(run, None)
            self._open[run.start.actor, run.tick] -= 1
            end = run.start.end
            self.order.skip([it for it in run.steps if end and it.position < end.position])
            return end

    def claim(self, kind: str, name: str | None, place: Place) -> Step | None:
        """The recorded step for a tool call, a mutation or a remembered value."""
        with self._lock:
            step = self._steps.take((kind, name, place.recorded or place.actor))
            self.skip_to(step, place)
            return step

    def value(self, name: str | None, place: Place) -> Step | None:
        """The step of a remembered value, or None if it is live. Raises RerunStopped at a miss."""
        step = None
        if not self.is_live(place):
            with self._lock:
                step = self.claim(VALUE, name, place)
                if step is None and (self._allow_drift or place.recorded is None):
                    step = self._steps.take((name, place.actor))
            if step is None:
                self._stop_for_want_of(f"the {VALUE} {name!r}{place_of(place.actor, place.tick)}")
            self._answers_left -= 1
        self.check()
        return step

    async def wait_to_be_left(self, step: Step) -> None:
        """For a value that the recorded game stopped waiting for. Its own timeout ends this."""
        await asyncio.sleep((amount(step.details.get("waitedSeconds")) or 0) + GRACE_SECONDS)
        self.stop(f"the game waits for {step}, which the recorded game had given up")
        self.check()

    def skip_to(self, step: Step | None, place: Place) -> None:
        """A run that did one thing at a time will not go back to what it has left out."""
        run = place.recorded
        if run is not None and step is not None and run is step.run and run.is_sequential:
            with self._lock:
                begun = place.passed
                while run.steps[place.passed].position < step.position:
                    place.passed += 1
                self.order.skip(run.steps[begun : place.passed])

    def is_live(self, place: Place) -> bool:
        return is_live(place.tick, self._live_from_tick)

    def ticket(self, place: Place, request: Details) -> Ticket | None:
        """The answer to a request, as an exchange describes it. None if the call is live."""
        if self.is_live(place) and self.stopped is None:
            return None
        digest, run, actor = request_hash(request), place.recorded, place.actor
        with self._lock:
            if self.stopped is not None:
                return Ticket(self, None, {"outcome": MISS})
            outcome = ANSWERED
            if (attempt := self._attempts.first((digest, run or actor), (actor, digest))) is None:
                attempt = self._attempts.first(run or actor, (actor,))
                outcome = DRIFT if attempt and self._allow_drift else MISS
                if attempt and run and outcome == MISS and attempt.call.request.run is not run:
                    attempt = None  # Its own run made no more calls.
            sequence = attempt and int(attempt.call.request.position)
            link = known(outcome=outcome, sequence=sequence)
            if attempt is None or outcome == MISS:
                what = f"the model call{place_of(actor, place.tick)}"
                if attempt is None:
                    self._stop_for_want_of(what)
                self.stop(f"{what} has changed")
                return Ticket(self, None, link)
            self._attempts.taken.add(attempt)
            self._answers_left -= 1
            self._follow(place, attempt.call.request.run)
            self.skip_to(attempt.call.request, place)
            self.order.finish(attempt.call.request)
        return Ticket(self, attempt, link | ({} if attempt.is_last else {"isEarlier": True}))

    def _stop_for_want_of(self, what: str) -> None:
        with self._lock:
            if self.stopped is None:
                self.is_past_the_end = self._is_cut_short and not self._answers_left
            self.stop(f"{what} is not in the record")

    def _list(self, steps: list[Step], calls: Iterable[Call]) -> None:
        for step in steps:
            run, actor = step.run, step.actor
            if step.kind == RUN and run is not None:
                self._steps.add(step, *_keys_of_run(actor, run.tick, run.session, run.input_id))
            elif step.kind in (TOOL, MUTATION, VALUE):
                self._steps.add(step, (step.kind, step.name, run or actor))
            if step.kind == VALUE:
                self._steps.add(step, (step.name, actor))
                self._answers_left += 1
        for call in calls:
            run, actor = call.request.run, call.request.actor
            for number, (digest, answer) in enumerate(call.attempts, 1):
                attempt = _Attempt(call, answer, number == len(call.attempts))
                keys = (digest, run or actor), (actor, digest), run or actor, (actor,)
                self._attempts.add(attempt, *keys)
                self._answers_left += 1

    def _bind(self, place: Place, run: Run | None) -> None:
        place.recorded, place.passed = run, 0
        if run is not None:
            self._places[run] = place

    def _follow(self, place: Place, theirs: Run | None) -> None:
        """Only a request tells two runs of one actor and tick apart, or names one at a new tick."""
        ours = place.recorded
        if theirs is None or theirs is ours:
            return
        if ours is None and theirs.start not in self._steps.taken:
            self._steps.taken.add(theirs.start)
            self._open[theirs.start.actor, theirs.tick] += 1
            self.order.finish(theirs.start)
            self._bind(place, theirs)
        elif ours is not None and ours.tick == theirs.tick and theirs in self._places:
            self._bind(self._places[theirs], ours)
            self._bind(place, theirs)


def _keys_of_run(
    actor: str | None, tick: int | None, session: str | None, input_id: str | None
) -> list[Hashable]:
    """Ids may be made anew at each launch, so they only decide among equal runs."""
    ids = ((session, input_id), (None, input_id), (session, None), (None, None))
    return [(RUN, actor, tick, *each) for each in ids]
