"""Replays two records side by side, to find the first tick at whose end their worlds differ."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.history.blame import last_writers, mismatch_warning, require_a_world, trace_back
from otel_gametrace.history.playback import Playback, Selection
from otel_gametrace.history.replay import MAX_FIELDS
from otel_gametrace.history.replayer import Applied, Restored
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.runs.commits import snapshot_facts
from otel_gametrace.world.base import world_hash
from otel_gametrace.world.changes import (
    ABSENT,
    Change,
    differences,
    parse_pointer,
    same_value,
    value_at,
)
from otel_gametrace.world.references import References

_NO_TICK = -math.inf
_INDEX_STEP = re.compile(r"/[0-9]+(?:/|$)")


class _Moment(NamedTuple):
    """Moments sort in the order of play, also across a load that turns the clock back."""

    rewinds: int = 0
    tick: float = _NO_TICK
    # Within a tick, the loads so far. Before any tick, the changes so far.
    step: int = 0


class _Divergence(NamedTuple):
    moment: _Moment
    fields: list[Change]
    # For each side, the sequence and the position of the last entry that had been played.
    stops: list[tuple[int, int]]


class _Side:
    def __init__(self, source: Source, selection: Selection) -> None:
        self.playback = Playback(source, selection)
        # What has changed since the two worlds were last compared; None for anything at all.
        self.changes: list[Change] | None = []
        self._may_rewind = False
        self._moments = self._play()
        self.upcoming: _Moment | None = next(self._moments)

    def advance(self) -> None:
        """Play the upcoming moment to its end."""
        self.upcoming = next(self._moments, None)

    def _play(self) -> Iterator[_Moment]:
        now = _Moment()
        yield now
        for item in self.playback:
            following = now
            if isinstance(item, Applied | Restored):
                changes = item.changes
                if changes is None or self.changes is None:
                    self.changes = None
                else:
                    self.changes += changes
                if now.tick == _NO_TICK and changes != []:
                    following = now._replace(step=now.step + 1)
            elif isinstance(item, Entry) and item.kind not in (kinds.CHECKPOINT, kinds.SCORE):
                following = self._moment_of(item, now)
            if following != now:
                yield (now := following)

    def _moment_of(self, entry: Entry, now: _Moment) -> _Moment:
        """A slow agent's mutation counts for the tick in which it lands, not for its own."""
        reason = None
        if entry.kind == kinds.SNAPSHOT and self.playback.replayer.world is not None:
            if (reason := snapshot_facts(entry).get("reason", "load")) == "rotation":
                return now
            self._may_rewind = True
        if entry.tick is not None:
            rewinds, self._may_rewind = self._may_rewind and entry.tick < now.tick, False
            if rewinds or entry.tick > now.tick:
                return _Moment(now.rewinds + rewinds, entry.tick)
        loads = reason not in (None, "resume") and now.tick != _NO_TICK
        return now._replace(step=now.step + loads)


def diff_sources(
    one: Source, other: Source, selection: Selection, *, allow_gaps: bool = False
) -> dict[str, Any]:
    a, b = sides = _Side(one, selection), _Side(other, selection)
    if a.playback.world is not None and a.playback.world is b.playback.world:
        raise InvalidInputError("diff needs two worlds; name the class, not an instance")
    parted: _Divergence | None = None
    while upcoming := [side.upcoming for side in sides if side.upcoming is not None]:
        now = min(upcoming)
        for side in sides:
            if side.upcoming == now:
                side.advance()
        if parted is None and (fields := _compare(a, b)):
            stops = [(side.playback.sequence, side.playback.position) for side in sides]
            parted = _Divergence(now, fields, stops)
        a.changes, b.changes = [], []
    report: dict[str, Any] = {"same": parted is None, "divergence": None}
    problems, warnings = [], []
    for name, side in zip("ab", sides, strict=True):
        playback = side.playback
        require_a_world(playback)
        report[name] = {
            "path": playback.source.name,
            "recordingId": playback.source.integrity.recording_id,
            "applied": playback.applied,
            "worldHash": world_hash(playback.replayer.state),
        }
        named = f"{playback.source.name}: "
        gaps = playback.gap_messages()
        warnings += [named + each for each in playback.warnings() + (gaps if allow_gaps else [])]
        problems += [named + each for each in ([] if allow_gaps else gaps)]
        if playback.mismatch is not None:
            problems.append(named + mismatch_warning(playback.mismatch))
    if parted is not None:
        report["divergence"] = _divergence((one, other), selection, parted)
    passed = parted is None and not problems
    return {"passed": passed} | report | {"problems": problems, "warnings": warnings}


def _compare(a: _Side, b: _Side) -> list[Change]:
    """The worlds were the same a moment ago, so only what has changed since is looked at."""
    if a.playback.replayer.world is None or b.playback.replayer.world is None:
        return []  # One has yet to begin; the change that it begins with is of the whole world.
    one, other = a.playback.replayer.state, b.playback.replayer.state
    if a.changes is not None and b.changes is not None:
        ours, theirs = _by_outermost_list(a.changes), _by_outermost_list(b.changes)
        places = {
            (each.pointer, each.shifts)
            for outer in ours.keys() | theirs.keys()
            # The same changes to the same list leave it the same, however many items they move.
            if outer is None or not same_value(_as_json(ours[outer]), _as_json(theirs[outer]))
            for each in ours[outer] + theirs[outer]
        }
        if all(_agree(one, other, *place) for place in places):
            return []
    if not (stored := list(differences(one, other))):
        return []
    # Where an object is stored is shown only if the worlds differ in nothing else.
    return list(References(one).differences(References(other), one, other)) or stored


def _by_outermost_list(changes: list[Change]) -> defaultdict[str | None, list[Change]]:
    """Groups changes by their pointer up to its first index, or under None if it has no index.

    A change can reach into another group only from the group None, by replacing all of it.
    """
    groups: defaultdict[str | None, list[Change]] = defaultdict(list)
    for each in changes:
        index = _INDEX_STEP.search(each.pointer)
        groups[each.pointer[: index.start()] if index else None].append(each)
    return groups


def _as_json(changes: list[Change]) -> list[Any]:
    return [[each.pointer, each.shifts, each.before is ABSENT, each.after] for each in changes]


def _agree(one: Any, other: Any, pointer: str, shifts: bool) -> bool:
    steps = parse_pointer(pointer)
    index = int(steps.pop()) if shifts else 0
    one, other = value_at(one, steps), value_at(other, steps)
    if shifts and type(one) is list and type(other) is list:
        return same_value(one[index:], other[index:])
    return same_value(one, other)


def _divergence(
    sources: tuple[Source, Source], selection: Selection, parted: _Divergence
) -> dict[str, Any]:
    moment, fields, stops = parted
    shown = [each.to_json(("a", "b")) for each in fields[:MAX_FIELDS]]
    for side, source, (_, position) in zip("ab", sources, stops, strict=True):
        values = {each["pointer"]: each.get(side, ABSENT) for each in shown}
        writers = last_writers(source, selection, values, position)
        trace_back(source, writers.values())
        for field in shown:
            field[f"{side}SetBy"] = writers.get(field["pointer"])
    return {
        "tick": None if moment.tick == _NO_TICK else moment.tick,
        "aSequence": stops[0][0],
        "bSequence": stops[1][0],
        "fieldCount": len(fields),
        "fields": shown,
    }
