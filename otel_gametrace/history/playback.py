"""Plays the chosen part of a record into a world, for `replay`, `blame` and `diff`."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

from otel_gametrace.errors import InvalidInputError, WorldError
from otel_gametrace.formats import Source
from otel_gametrace.formats.coreai.scene import Scene
from otel_gametrace.history.replayer import Applied, Checked, Gap, Replayer, Restored, Step
from otel_gametrace.history.user_code import describe_failure, load_named, read_start
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.runs.commits import CONTINUING, snapshot_facts, timeline_of
from otel_gametrace.text import some_of
from otel_gametrace.world.attribution import earliest_tick, may_precede
from otel_gametrace.world.base import World, as_read_back
from otel_gametrace.world.changes import ABSENT

_TIMED = (kinds.MUTATION, kinds.SNAPSHOT, kinds.CHECKPOINT)
_KEPT_GAPS = 100
START_IS_UNUSED = "--start was not used, since the record opens with a snapshot of its own."
ADVICE = {
    "no snapshot": " Give it with --start FILE.",
    "unknown type": " Bring the game's own world with --world module:Class.",
}

# A world, a class or function that makes one, or the name of either as `module:name`.
WorldChoice = World | Callable[[], World] | str | None


@dataclass(frozen=True)
class Selection:
    """What to replay, and into what."""

    world: WorldChoice = None
    start: Any = ABSENT
    timeline: str | None = None
    until_tick: int | None = None
    # The play in which to stop, from 1. Each load begins another.
    play: int | None = None
    # Counts entries as they are read. Sequences will not do: those of spans come out of order.
    until_position: int | None = None


class Playback:
    """Iterate once: each timed entry comes before it is played, and each step after it is made.

    The record is always read, and so verified, to its end, also after `stop`.
    """

    def __init__(
        self, source: Source, selection: Selection, *, track: bool = True, compare: bool = False
    ) -> None:
        self.source, self.selection = source, selection
        # The game's own world, if one was chosen.
        self.world = make_world(selection.world)
        self.replayer = Replayer(self.world, start=selection.start, track=track, compare=compare)
        self.applied = self.matched = 0
        self.play = 1
        self.mismatch: Checked | None = None
        self.gaps: list[Gap] = []
        self.gap_counts: Counter[str] = Counter()
        self.timelines: dict[str, None] = {}
        # The last entry that was played, its place in the reading, and the last that had a tick.
        self.sequence = self.position = 0
        self.last_timed: Entry | None = None
        self._marks: dict[int, int] = {}
        self._stopped = False
        self._cut_at: Entry | None = None
        self._left_out = 0
        # Whether the reading has met a load after the point at which playing ended.
        self._is_past_a_load = False

    @property
    def all_unusable(self) -> bool:
        """The record has mutations, and not one of them could be applied."""
        causes = {"unknown type", "no payload", "refused"}
        return not self.applied and not causes.isdisjoint(self.gap_counts)

    @property
    def unsure_until(self) -> int | None:
        """The tick of the first change that was left out, if it may have been made in time."""
        cut, limit = self._cut_at, self.selection.until_tick
        if cut is None or limit is None or cut.kind != kinds.MUTATION:
            return None
        change = earliest_tick(cut.details()) | {"tick": cut.tick}
        return cut.tick if may_precede(change, limit) else None

    def stop(self) -> None:
        self._stopped = True

    def __iter__(self) -> Iterator[Entry | Step]:
        with self.source.named_in_errors():
            yield from self._play()

    def _play(self) -> Iterator[Entry | Step]:
        for position, entry in self._entries():
            if self._stopped or not self._admits(entry):
                continue
            if entry.kind in _TIMED:
                self.timelines[timeline_of(entry)] = None
                self.last_timed = self.last_timed if entry.tick is None else entry
                yield entry
            self.sequence, self.position = entry.sequence, position
            if entry.kind == kinds.MARK:
                self._marks[entry.sequence] = position
            for step in self.replayer.play(entry):
                yield self._counted(step)
                if self._stopped:
                    break
        for gap in self.replayer.finish():
            if not self._stopped:
                yield self._counted(gap)
        wanted = self.selection.play or 1
        if self.play < wanted and not self._stopped and self.selection.until_position is None:
            problem = f"it has no play {wanted}; its last is {self.play}"
            raise InvalidInputError(problem, self.source.name)

    def position_of(self, check: Checked) -> int:
        """Where the check that has just been made holds."""
        return self.position if check.as_of == check.entry.sequence else self._marks[check.as_of]

    def warnings(self) -> list[str]:
        found = self.source.integrity.warnings + warnings_of(self.replayer)
        if self._left_out:
            assert self._cut_at is not None
            found.append(
                f"The record first passes tick {self.selection.until_tick} at entry "
                f"{self._cut_at.sequence}. {self._left_out:,} later mutation(s) with an earlier "
                "tick were left out: slow agents, or a save that was loaded (see --play)."
            )
        return found

    def gap_messages(self) -> list[str]:
        """One for each cause."""
        first = {gap.cause: gap for gap in reversed(self.gaps)}
        return [
            first[cause].message
            + (f" There are {count - 1:,} more like it." if count > 1 else "")
            + ADVICE.get(cause, "")
            for cause, count in self.gap_counts.items()
        ]

    def _counted(self, step: Step) -> Step:
        if isinstance(step, Applied):
            self.applied += 1
        elif isinstance(step, Restored):
            self.play += step.is_load
        elif isinstance(step, Checked):
            self.matched += step.matches
            self.mismatch = self.mismatch or (None if step.matches else step)
        elif isinstance(step, Gap):
            self.gap_counts[step.cause] += 1
            if len(self.gaps) < _KEPT_GAPS or self.gap_counts[step.cause] == 1:
                self.gaps.append(step)
        return step

    def _admits(self, entry: Entry) -> bool:
        limit, tick, wanted = self.selection.until_tick, entry.tick, self.selection.play
        if wanted is not None:
            is_load = self._is_load(entry)
            self._is_past_a_load |= is_load and self.play == wanted
            if self._is_past_a_load or self.play + is_load < wanted:
                return not self._is_past_a_load
            if is_load and limit is not None and tick is not None and tick > limit:
                problem = f"its play {wanted} begins at tick {tick}, which is after tick {limit}"
                raise InvalidInputError(problem, self.source.name)
        if limit is None:
            return True
        if self._cut_at is not None:
            self._left_out += entry.kind == kinds.MUTATION and tick is not None and tick <= limit
            # A mutation that was begun before the cut still gets its outcome.
            return entry.kind == kinds.OUTCOME and self.replayer.commits.in_flight
        if entry.kind not in _TIMED or tick is None or tick <= limit:
            return True
        if self.replayer.world is None and entry.kind != kinds.CHECKPOINT:
            problem = f"its world begins at tick {tick}, which is after tick {limit}"
            raise InvalidInputError(problem, self.source.name)
        # A checkpoint changes nothing, and a slow agent's mutation may still follow it.
        self._cut_at = None if entry.kind == kinds.CHECKPOINT else entry
        return False

    def _is_load(self, entry: Entry) -> bool:
        is_later_snapshot = entry.kind == kinds.SNAPSHOT and self.replayer.world is not None
        return is_later_snapshot and snapshot_facts(entry).get("reason") != "rotation"

    def _entries(self) -> Iterator[tuple[int, Entry]]:
        timeline, last = self.selection.timeline, self.selection.until_position
        stretches = None if timeline is None else _stretches(self.source, timeline)[::-1]
        for position, entry in enumerate(islice(self.source.entries(), last), 1):
            while stretches and position >= stretches[-1].stop:
                stretches.pop()
            if stretches is None or (stretches and position in stretches[-1]):
                yield position, entry


def warnings_of(replayer: Replayer) -> list[str]:
    """What must be known about the replayed world as a whole."""
    found = [START_IS_UNUSED] if replayer.start_is_unused else []
    return [*found, *replayer.world.warnings()] if isinstance(replayer.world, Scene) else found


def _stretches(source: Source, timeline: str) -> list[range]:
    """For each visit to a timeline: from the snapshot that it builds on, to where it is left."""
    found: dict[int, int] = {}
    seen: dict[str, None] = {}
    begin, inside = 0, False
    for position, entry in enumerate(source.entries(), 1):
        if entry.kind == kinds.SNAPSHOT and snapshot_facts(entry).get("reason") not in CONTINUING:
            begin = position if seen else 0
        if entry.kind in (kinds.SNAPSHOT, kinds.MUTATION):
            seen[timeline_of(entry)] = None
            # Only a load or a mutation leaves a timeline; other snapshots just go along.
            if entry.kind == kinds.MUTATION or begin == position or not inside:
                inside = timeline_of(entry) == timeline
        if inside:
            found[begin] = position + 1
    if not found:
        problem = f"it has no timeline {timeline!r}; it has {some_of(list(seen)) or 'none'}"
        raise InvalidInputError(problem, source.name)
    return [range(begin, end) for begin, end in found.items()]


def select(
    world: WorldChoice,
    start: Any,
    timeline: str | None,
    until_tick: int | None = None,
    play: int | None = None,
) -> Selection:
    """From a user's options. `start` is a state, or the path of a file that holds one."""
    if play is not None and (play < 1 or timeline is not None):
        raise InvalidInputError("a play is a number from 1, and cannot be chosen with a timeline")
    start = read_start(start)
    if start is ABSENT and world is not None and not _is_factory(found := _resolved(world)):
        # A report may take several replays, and this one world has to begin each of them alike.
        start = as_read_back(_checked(found, world).snapshot())
    return Selection(world, start, timeline, until_tick, play)


def make_world(choice: WorldChoice) -> World | None:
    if choice is None:
        return None
    world = _resolved(choice)
    if _is_factory(world):
        try:
            world = world()
        except Exception as error:
            problem = f"calling {_name(choice)} with no arguments raised {describe_failure(error)}"
            raise WorldError(problem) from error
    return _checked(world, choice)


def _resolved(choice: WorldChoice) -> Any:
    return load_named(choice) if isinstance(choice, str) else choice


def _is_factory(found: object) -> bool:
    return isinstance(found, type) or (callable(found) and not hasattr(found, "apply"))


def _checked(found: Any, choice: WorldChoice) -> World:
    if lacking := [each for each in ("apply", "snapshot", "restore") if not hasattr(found, each)]:
        raise InvalidInputError(f"{_name(choice)} is not a world: it has no {', '.join(lacking)}")
    return cast(World, found)


def _name(choice: WorldChoice) -> str:
    return choice if isinstance(choice, str) else getattr(choice, "__name__", type(choice).__name__)
