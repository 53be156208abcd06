"""Looks at a watched world, and records each difference as a mutation that the game has made."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from otel_gametrace.errors import WriteError
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Event
from otel_gametrace.journal.writer import NoSnapshot
from otel_gametrace.recording.authors import Author, Authors
from otel_gametrace.recording.calls import ToolCall
from otel_gametrace.recording.mutations import OnWriteError, Outcome, WorldRecorder, stored_state
from otel_gametrace.recording.scope import RecorderContext, Scope, record_mutation
from otel_gametrace.recording.sink import Sink
from otel_gametrace.recording.tracing import Tracing
from otel_gametrace.runs import details as build
from otel_gametrace.runs.details import known
from otel_gametrace.runs.facts import Details
from otel_gametrace.world.attribution import ALSO_POSSIBLE, CONTINUES, EARLIEST_TICK
from otel_gametrace.world.base import Mutation, as_read_back, world_hash
from otel_gametrace.world.changes import is_within
from otel_gametrace.world.watching import WatchedWorld
from otel_gametrace.world.watching.patches import Operation, in_pieces, patch_between

# How often a look is tried when it fails, and when another thread's look overtakes it.
_TRIES, _TRIES_WHEN_OVERTAKEN = 3, 20
_PLACES_IN_A_WARNING = 8

# Records a patch, given all who could have made it.
_Write = Callable[[list[Operation], list[Author]], object]


class _Recorded:
    """The world as the record has it. Its `state` is replaced, and never changed."""

    def __init__(self, watched: WatchedWorld) -> None:
        self.state: Any = None
        # Whether the game's objects may differ from the record in ways that no patch will tell.
        self.is_lost = False
        self._watched = watched

    def apply(self, mutation: Mutation) -> None:
        self._watched.apply(mutation)

    def snapshot(self) -> Any:
        if self.is_lost:
            raise LookupError("the last look at the watched objects failed")
        return self.state

    def restore(self, snapshot: Any) -> None:
        self._watched.restore(snapshot)


class WatchRecorder(WorldRecorder):
    def __init__(
        self, sink: Sink, tracing: Tracing, watched: WatchedWorld, on_write_error: OnWriteError
    ) -> None:
        self._watched, self._recorded = watched, _Recorded(watched)
        super().__init__(sink, self._recorded, on_write_error)
        self.context = RecorderContext(sink, tracing, self, self.look)
        self._graph = watched._graph = watched._graph.copy()
        self._authors = Authors()
        self._anyone_may_look = self._is_built_in = True
        sink.mutate_raises = False
        # Those who could have made a change before a look that had to be skipped.
        self._missed: list[Author] = []
        self._looking = self._is_writing = self._has_hole = False
        # The reason of a snapshot that the next look owes, after a load or a failed first look.
        self._owed: str | None = None
        try:
            self._recorded.state = self._read(watched._root())
        except Exception as error:
            self._owed = "start"
            self._warn_of_failure(type(error))

    def begin(self, reason: str) -> None:
        if self._owed is not None:
            self._owed, self._world = reason, None
        super().begin(reason)
        self._world, self._writer.on_rotation = self._recorded, self._after_rotation
        self._recorded.is_lost = self._owed is not None
        atexit.register(self.finish)  # This runs before the processor's, which seals the record.

    def look(
        self, entering: Scope | None = None, leaving: Scope | None = None, tick: int | None = None
    ) -> bool:
        """Record what has changed, and return whether the record is now up to date.

        `entering` is the block that is about to begin, and `leaving` the one that is about to end.
        `tick` is the game's time, if the caller gave one.
        """
        begins = entering._origin if entering is not None and entering._parent is None else None

        def write(patch: list[Operation], authors: list[Author]) -> None:
            if patch:
                self._write_change(patch, authors, begins, tick)

        try:
            return self._look(write, entering, leaving)
        finally:
            now = begins.tick if begins else tick
            self._tick = self._tick if now is None else now

    def observe(self, tick: int | None) -> None:
        self.look(tick=tick)

    def mutate(
        self, origin: Event, details: Details, operation_id: str | None, applied: bool
    ) -> Outcome:
        """An applied mutation gives its name and its author to the difference that a look finds."""
        if not applied:
            return super().mutate(origin, details, operation_id, applied)
        if not isinstance(details["type"], str) or not isinstance(operation_id, str | None):
            raise TypeError("a mutation's type and operation_id are text")
        if operation_id in self._done[origin.timeline_id]:
            return super().mutate(origin, details, operation_id, applied)
        declared = {"type": details["type"], "payload": as_read_back(details["payload"])}
        own_id = operation_id or os.urandom(8).hex()

        def write(patch: list[Operation], authors: list[Author]) -> None:
            others = [it for it in authors if not _is_author(it, origin)]
            found = details | {"declared": declared}
            if others and not _explains(declared, patch):
                found[ALSO_POSSIBLE] = list(map(_described, others))
            self._write_patch(
                patch, origin, found, own_id=own_id, is_named=operation_id is not None
            )

        self._look(write)
        if operation_id is not None:
            self._done[origin.timeline_id].add(operation_id)
        return Outcome("committed", own_id)

    def checkpoint(self, origin: Event, state: object, keep_state: bool) -> str:
        if not self.look(tick=origin.tick):
            return world_hash(self._recorded.state)  # Stored, this would confirm a stale world.
        if state is None or state is self._watched._state:
            return super().checkpoint(origin, None, keep_state)
        return super().checkpoint(origin, self._graph.copy().document(state), keep_state)

    def load(self, origin: Event, snapshot: object) -> None:
        if snapshot is not None:
            advice = "Load the save into them first, and then call `load` without a snapshot."
            message = "`load` cannot restore watched objects, and takes them as they are."
            self._sink.warn_once("load", f"{message} {advice}")
        with self._lock:
            self.timeline, self._tick = origin.timeline_id or self.timeline, origin.tick
            self._done.pop(self.timeline, None)
            self._owed = "load"
        self._look(lambda patch, authors: None)

    def finish(self) -> None:
        atexit.unregister(self.finish)
        if self._lock.acquire(blocking=False):
            if self._looking:  # A signal handler is closing the record, and the look may not go on.
                self._graph, self._looking = self._graph.copy(), False
                self._recorded.is_lost |= self._is_writing
            self._lock.release()
        if not self.look() and not self._writer.stopped:
            self._lose_track()
        super().finish()

    def _look(
        self, write: _Write, entering: Scope | None = None, leaving: Scope | None = None
    ) -> bool:
        if self._writer.stopped:
            return False
        failure = Exception
        for _ in range(_TRIES):
            try:
                return self._try_to_look(write, entering, leaving)
            except WriteError as error:
                self._sink.report(error)
                return False
            except Exception as error:
                failure = type(error)
        with suppress(RecursionError), self._lock:
            self._recorded.is_lost = True
            self._warn_of_failure(failure)
            self._lose_track()
            self._authors.cross(entering, leaving, {})
        return False

    def _try_to_look(self, write: _Write, entering: Scope | None, leaving: Scope | None) -> bool:
        """The game's function is called without the lock, since it may take a lock of its own."""
        waits, last_root = self._authors.waits(), object()
        # A signal handler or a finalizer that has interrupted a write must not wait for a look,
        # since that may be waiting for the write.
        may_wait = not self._writer._lock._is_owned()  # type: ignore[attr-defined]
        for _ in range(_TRIES_WHEN_OVERTAKEN):
            changes = self._changes
            root = self._watched._root()
            if not may_wait and not self._lock.acquire(blocking=False):
                break
            with self._lock:
                if not may_wait:
                    self._lock.release()  # It was taken twice.
                if self._looking:
                    break
                # What a function has copied may be older than another thread's mutation.
                if changes == self._changes or root is last_root:
                    self._compare(root, write, entering, leaving)
                    self._authors.cross(entering, leaving, waits)
                    return True
            last_root = root
        self._missed += self._authors.possible(entering, leaving)
        self._authors.cross(entering, leaving, waits)
        return False

    def _compare(
        self, root: object, write: _Write, entering: Scope | None, leaving: Scope | None
    ) -> None:
        recorded, missed, was_changing = self._recorded, len(self._missed), self._changing
        try:
            self._looking = True
            state = self._read(root)
            if recorded.is_lost or self._owed is not None:
                self._start_from(state)
            else:
                patch = patch_between(recorded.state, state, self._graph.earlier)
                authors: list[Author] = []
                if patch:
                    authors = [*self._authors.possible(entering, leaving), *self._missed]
                    self._begin_change()
                    self._mark_checkpoints()
                self._is_writing = bool(patch)
                write(patch, list(dict.fromkeys(authors)))
                recorded.state, self._is_writing = state, False
            del self._missed[:missed]
        finally:
            # If a write was cut short, nobody knows how much of it is in the record.
            recorded.is_lost |= self._is_writing
            self._looking, self._changing, self._is_writing = False, was_changing, False
        self._catch_up_if_idle()

    def _start_from(self, state: Any) -> None:
        """A snapshot, where no mutation could say how the world came to be as it is."""
        if self._owed is None:
            self._lose_track()
        self._begin_change()
        self._mark_checkpoints()
        self._recorded.state, self._recorded.is_lost = state, False
        try:
            # Readers take a snapshot of this reason, after a hole, for an unrecorded change.
            event = self._snapshot(self._owed or "rotation")
            self._write_snapshot(event, stored_state(self._recorded))
        except BaseException:
            self._recorded.is_lost = True
            raise
        self._owed, self._has_hole = None, False

    def _read(self, root: object) -> Any:
        state, left_out = self._graph.document(root), self._graph.left_out
        if left_out:
            places = [f"{place or 'the root'} ({what})" for place, what in left_out.items()]
            more = len(places) - _PLACES_IN_A_WARNING
            named = ", ".join(places[:_PLACES_IN_A_WARNING]) + f" and {more} more" * (more > 0)
            advice = "Name what does not matter in `gt.watch(game, exclude=[...])`, and this goes."
            self._sink.warn_once(
                named, f"`watch` leaves out what it cannot store: {named}. {advice}"
            )
            left_out.clear()
        return state

    def _warn_of_failure(self, failure: type[Exception]) -> None:
        """The error's own text may hold anything, so it is not shown."""
        self._sink.warn_once(
            "look",
            f"A look at the watched objects failed with {failure.__name__}. Until one "
            "succeeds, changes are not recorded. The world's `snapshot()` raises the error.",
        )

    def _lose_track(self) -> None:
        self._recorded.is_lost = True
        if not self._has_hole:
            message = "A look at the watched objects failed, so changes to them may be missing."
            note = {"message": message, "hole": True}
            self._sink.write(Event(kinds.NOTE, note, timeline_id=self.timeline, tick=self._tick))
            self._has_hole = True

    def _write_change(
        self, patch: list[Operation], authors: list[Author], begins: Event | None, tick: int | None
    ) -> None:
        """`begins` is the origin of the run that is about to begin, if there is one."""
        author, *others = authors
        details: Details = {"type": "json.patch", "payload": patch}
        details |= author._name if isinstance(author, ToolCall) else {}
        details |= {ALSO_POSSIBLE: list(map(_described, others))} if others else {}
        if author is None:
            found_at = begins.tick if begins and tick is None else None
            if found_at is not None and self._tick is not None and self._tick < found_at:
                details[EARLIEST_TICK] = self._tick
            ticks = (tick, found_at, self._tick)
            tick = next((each for each in ticks if each is not None), None)
            origin = Event("event", timeline_id=begins.timeline_id if begins else self.timeline)
        else:
            origin = author._origin
        parent = author._span if author else None
        write = partial(self._write_patch, patch, own_id=os.urandom(8).hex())
        record_mutation(self.context, origin, parent, details, None, True, tick, write)

    def _write_patch(
        self,
        patch: list[Operation],
        origin: Event,
        details: Details,
        *,
        own_id: str,
        is_named: bool = False,
    ) -> Outcome:
        """The last piece gets the operation's id, since only then has it taken effect."""
        pieces = in_pieces(patch)
        for number, piece in enumerate(pieces, 1):
            is_last = number == len(pieces)
            found = build.mutation(own_id if is_last else f"{own_id}.{number}", "json.patch", piece)
            found = details | found | {"status": "committed"}
            found |= {} if is_last else {CONTINUES: True}
            found |= {} if is_last and is_named else {"generatedId": True}
            if number > 1 and not self._writer.has_snapshot:
                found["snapshotFollows"] = True
            self._append(replace(origin, kind=kinds.MUTATION, details=found), number == 1)
        return Outcome("committed", own_id)

    def _append(self, event: Event, may_rotate: bool) -> None:
        try:
            self._writer.append(event, same_file=not may_rotate, needs_snapshot=may_rotate)
        except NoSnapshot:
            self._catch_up(self._changes)
            self._writer.append(event, same_file=True)


def _described(author: Author) -> Details:
    if author is None:
        return {}
    origin = author._origin
    run = known(
        sessionId=origin.session_id,
        actorId=origin.actor_id,
        inputId=origin.input_id,
        tick=origin.tick,
    )
    return run | (author._name if isinstance(author, ToolCall) else {})


def _is_author(author: Author, origin: Event) -> bool:
    """Whether a mutation of this `origin` is that author's already."""
    if author is None:
        return origin.input_id is None
    return author._origin.span_id == origin.parent_span_id


def _explains(declared: Details, patch: list[Operation]) -> bool:
    """Whether a game's own patch names every place that has changed."""
    payload = declared["payload"]
    if declared["type"] != "json.patch" or type(payload) is not list:
        return False
    steps = (each for each in payload if type(each) is dict and each.get("op") != "test")
    paths = [str(each.get("path")).removesuffix("/-") for each in steps]
    return all(any(is_within(each["path"], path) for path in paths) for each in patch)
