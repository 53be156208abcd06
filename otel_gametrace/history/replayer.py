"""The one replayer: entries in, in stored order; what each did to the world out.

    replayer = Replayer()
    for entry in source.entries():
        for step in replayer.feed(entry):
            ...  # Applied, Restored, Checked or Gap. `replayer.state` is the world after it.
    gaps = replayer.finish()

It reads no file and never stops by itself: what a Gap or a failed check means is up to the caller.
`play` is `feed` one step at a time, for a caller that may stop between two steps of one entry.
"""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from otel_gametrace.errors import GameTraceError, MutationRejected, WorldError
from otel_gametrace.formats.coreai.scene import COMMAND, Scene, opens_a_scene
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.values import dump_value, load_value, without_private_fields
from otel_gametrace.runs import facts
from otel_gametrace.runs.commits import Commit, Commits, Gap, name_of
from otel_gametrace.world.base import Mutation, UnknownMutation, World, as_read_back, world_hash
from otel_gametrace.world.changes import ABSENT, Change, differences
from otel_gametrace.world.json_world import JsonWorld

__all__ = ["Applied", "Checked", "Gap", "Replayer", "Restored", "Step"]

_BUILT_IN = (JsonWorld, Scene)
_RELEVANT = ("world.", kinds.BOOKKEEPING, kinds.POLICY_DECISION)


class Applied(Struct, frozen=True):
    """`entry` is the `world.mutation`. `changes` is None if they are not tracked."""

    entry: Entry
    mutation: Mutation
    changes: list[Change] | None


class Restored(Struct, frozen=True):
    """The world was set to a snapshot. For the first, the one change is from ABSENT at ""."""

    entry: Entry
    reason: str
    changes: list[Change]

    @property
    def is_first(self) -> bool:
        return any(it.pointer == "" and it.before is ABSENT for it in self.changes[:1])

    @property
    def is_load(self) -> bool:
        """Whether it begins a new play: a save was loaded, or the game was restarted."""
        return not self.is_first and self.reason != "rotation"


class Checked(Struct, frozen=True):
    """A checkpoint, or the snapshot that opens a later file, compared with the replayed world.

    `as_of` is the entry at which the world was hashed. Where the record holds the state, each of
    `fields` has the replayed value as `before` and the recorded one as `after`.
    """

    entry: Entry
    as_of: int
    recorded: str
    replayed: str
    fields: list[Change] | None = None

    @property
    def matches(self) -> bool:
        return self.recorded == self.replayed


Step = Applied | Restored | Checked | Gap

# The most checkpoints that can be late at once: one for each thread that is hashing.
_MAX_MARKS = 64


class Replayer:
    """Without a `world`, it picks a built-in one by the record.

    `start` is the state before a record that opens with no snapshot. With `track`, built-in worlds
    say what each mutation changed. With `compare`, that is found for the game's own world too, at
    the cost of a snapshot each. Without `check`, checkpoints are passed over, unhashed.
    """

    def __init__(
        self,
        world: World | None = None,
        *,
        start: Any = ABSENT,
        track: bool = True,
        compare: bool = False,
        check: bool = True,
    ) -> None:
        self.commits = Commits()
        # None until the record has shown a snapshot or a mutation.
        self.world: World | None = None
        # Whether a snapshot came first, so that `start` had no effect.
        self.start_is_unused = False
        self._given, self._start = world, start
        self._track, self._check = track, check
        self._compares = compare
        # With `compare`, the state of the game's own world after the latest mutation.
        self._latest: Any = ABSENT
        self._first_sequence = 0
        # Whether there has been a gap since the last snapshot.
        self._adrift = False
        self._marks: dict[int, bytes] = {}

    @property
    def state(self) -> Any:
        """The world now, to read and not to keep: a built-in world's is not a copy. Or None."""
        world = self.world
        if isinstance(world, _BUILT_IN) and type(world) in _BUILT_IN:
            return world.state
        with _blaming_the_world("snapshot"):
            return None if world is None else as_read_back(world.snapshot())

    def feed(self, entry: Entry) -> Sequence[Step]:
        """Most entries give no step. Raises WorldError."""
        return [*self.play(entry)]

    def play(self, entry: Entry) -> Iterable[Step]:
        self._first_sequence = self._first_sequence or entry.sequence
        return self._steps(entry) if entry.kind.startswith(_RELEVANT) else ()

    def finish(self) -> list[Gap]:
        """Call after the last entry: the mutations that never got an outcome."""
        return self.commits.finish()

    def _steps(self, entry: Entry) -> Iterator[Step]:
        for found in self.commits.feed(entry):
            if isinstance(found, Commit) and self.world is None:
                yield from self._begin_without_snapshot(entry, found.mutation.type == COMMAND)
            step = self._apply(found) if isinstance(found, Commit) else found
            self._adrift |= isinstance(step, Gap)
            yield step
        if entry.kind == kinds.SNAPSHOT:
            yield from self._restore(entry)
        elif entry.kind == kinds.CHECKPOINT and self._check:
            yield from self._compare(entry)
        elif entry.kind == kinds.MARK and self._check and self.world is not None:
            self._marks[entry.sequence] = dump_value(self.state)
            if len(self._marks) > _MAX_MARKS:
                del self._marks[min(self._marks)]
        elif entry.kind == kinds.OPENED and self.world is None and opens_a_scene(entry):
            yield from self._begin_without_snapshot(entry, scene=True)

    def _begin_without_snapshot(self, entry: Entry, scene: bool) -> Iterator[Step]:
        if self._first_sequence > 1 and self._start is ABSENT:
            message = "The record lacks its oldest files, and what is left opens with no snapshot."
            yield Gap(entry, "no snapshot", message)
        elif self._start is ABSENT and self._given is None and not scene:
            message = "The record has no snapshot, so the world's starting state is unknown."
            yield Gap(entry, "no snapshot", message)
        self.world = (Scene() if scene else JsonWorld()) if self._given is None else self._given
        if self._start is not ABSENT:
            with _blaming_the_world("restore"):
                self.world.restore(as_read_back(self._start))
        yield Restored(entry, "start", [Change("", ABSENT, as_read_back(self.state))])

    def _apply(self, commit: Commit) -> Applied | Gap:
        entry, mutation, world = commit.entry, commit.mutation, self.world
        assert world is not None
        changes: list[Change] | None = None
        try:
            if isinstance(world, _BUILT_IN) and type(world) in _BUILT_IN:
                changes = [] if self._track else None
                world.apply(mutation, changes)
            else:
                if self._compares and self._latest is ABSENT:
                    self._latest = self.state
                with _blaming_the_world("apply", entry):
                    world.apply(mutation)
                if self._compares:
                    before, self._latest = self._latest, self.state
                    changes = list(differences(before, self._latest))
        except UnknownMutation as error:
            name = name_of(entry, mutation.operation_id)
            return Gap(entry, "unknown type", f"{name} is of an unknown type: {error}.")
        except MutationRejected as error:
            name = name_of(entry, mutation.operation_id)
            return Gap(entry, "refused", f"{name} was committed, but replay refuses it: {error}.")
        return Applied(entry, mutation, changes)

    def _restore(self, entry: Entry) -> Iterator[Step]:
        details = entry.details()
        if "state" not in details:
            yield Gap(entry, "no snapshot", f"The snapshot at entry {entry.sequence} has no state.")
            return
        state, reason = details["state"], facts.text(details.get("reason")) or "load"
        if self.world is None:
            self.world = JsonWorld() if self._given is None else self._given
            self.start_is_unused = self._start is not ABSENT
            changes = [Change("", ABSENT, state)]
        elif reason != "rotation":
            changes = list(differences(self.state, state))
        elif self.commits.in_flight:
            return  # Taken from inside a world's `apply`, so it may hold half a mutation.
        else:
            # The game's world as it was then, so a difference is drift, unless a gap explains it.
            changes = list(differences(self.state, state))
            if changes and self._matches_as_first_stored(world_hash(state)):
                changes = []
            if self._check and not self._adrift:
                recorded = world_hash(state)
                replayed = world_hash(self.state) if changes else recorded
                yield Checked(entry, entry.sequence, recorded, replayed, changes)
            if not changes and not self._adrift:
                return
        with _blaming_the_world("restore", entry):
            # A JsonWorld takes a copy by itself.
            self.world.restore(state if type(self.world) is JsonWorld else as_read_back(state))
        self._adrift, self._latest = False, ABSENT
        yield Restored(entry, reason, changes)

    def _matches_as_first_stored(self, recorded: str) -> bool:
        """Version 0.1.0 hashed a dataclass without its private fields."""
        if self.world is None or type(self.world) in _BUILT_IN:
            return False
        with _blaming_the_world("snapshot"):
            state = without_private_fields(self.world.snapshot())
        return state is not None and world_hash(state) == recorded

    def _compare(self, entry: Entry) -> Iterator[Step]:
        details = entry.details()
        recorded, as_of = facts.text(details.get("hash")), facts.count(details.get("asOf"))
        if recorded is None and "state" in details:
            recorded = world_hash(details["state"])
        if recorded is None or (as_of is not None and as_of not in self._marks):
            return  # Nothing to compare, or of a moment before the part that is being read.
        if self.commits.awaits_snapshot and self._start is ABSENT:
            return
        if self.world is None:
            yield from self._begin_without_snapshot(entry, scene=False)
        state = self.state if as_of is None else load_value(self._marks[as_of])
        recorded, replayed, fields = recorded.lower(), world_hash(state), None
        if replayed != recorded and as_of is None and self._matches_as_first_stored(recorded):
            replayed = recorded
        if replayed != recorded and self.commits.in_flight:
            yield from self.commits.finish()  # The game's world may hold one of these already.
            return
        # A state that was too large for its line has been replaced by a marker.
        if replayed != recorded and "state" in details and world_hash(details["state"]) == recorded:
            fields = list(differences(state, details["state"]))
        yield Checked(entry, as_of or entry.sequence, recorded, replayed, fields)


@contextmanager
def _blaming_the_world(method: str, entry: Entry | None = None) -> Iterator[None]:
    try:
        yield
    except GameTraceError:
        raise
    except Exception as error:
        where = "" if entry is None else f" at entry {entry.sequence}"
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
        problem = f"the world's {method}() failed{where} with {cause}"
        raise WorldError(problem) from error
