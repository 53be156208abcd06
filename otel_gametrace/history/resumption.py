"""Finds the point in a record at which a restarted game's world stands.

A game that crashed comes back from its last save, which may be older than the record's end. The
operations after that save are not in its world, so their ids must not suppress them a second time.

Ids in files that have been deleted are forgotten, so such an operation can take effect again.
"""

from functools import cached_property
from typing import Any

from otel_gametrace.history.replayer import Applied, Gap, Replayer, Restored
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.runs import facts
from otel_gametrace.world.base import world_hash
from otel_gametrace.world.changes import Change, differences, parse_pointer, same_value, value_at

# Past this many, comparing the whole world once is cheaper than remembering the places.
_MAX_TOUCHED = 10_000


class Resumption:
    """`state` is the game's world now. Feed it the record, then read `matched_at`."""

    def __init__(self, state: Any) -> None:
        # The latest entry after which the recorded world was the same as the game's.
        self.matched_at: int | None = None
        # Whether the record's last state is known, which it is not after a game's own mutations.
        self.followed = False
        self._state = state
        self._replayer = Replayer(check=False)
        self.commits = self._replayer.commits
        # The two worlds differ only at or under these: the places that differed when we last
        # compared them, and those that have been written since.
        self._unlike: list[list[str]] = []
        self._touched = {""}

    @cached_property
    def _hash(self) -> str:
        return world_hash(self._state)

    def feed(self, entry: Entry) -> None:
        for step in self._replayer.feed(entry):
            if isinstance(step, Gap):
                self.followed = False
                continue
            self.followed |= isinstance(step, Restored) and entry.kind == kinds.SNAPSHOT
            self._note(step.changes if isinstance(step, Applied) else None)
            if self.followed and self._is_alike():
                self.matched_at = entry.sequence
        if (
            entry.kind == kinds.CHECKPOINT
            and (details := entry.details()).get("hash") == self._hash
        ):
            as_of = facts.count(details.get("asOf")) or entry.sequence
            self.matched_at = max(self.matched_at or 0, as_of)

    def _is_alike(self) -> bool:
        """One place that still differs settles it, so most mutations cost one look-up."""
        replayed, unlike = self._replayer.state, self._unlike
        while unlike and same_value(
            value_at(replayed, unlike[-1]), value_at(self._state, unlike[-1])
        ):
            unlike.pop()
        if not unlike:
            for pointer in {""} if "" in self._touched else self._touched:
                steps = parse_pointer(pointer)
                found = differences(
                    value_at(replayed, steps), value_at(self._state, steps), pointer
                )
                unlike += (parse_pointer(each.pointer) for each in found)
            self._touched.clear()
        return not unlike

    def _note(self, changes: list[Change] | None) -> None:
        if changes is None or len(self._touched) > _MAX_TOUCHED:
            self._touched = {""}
        for change in changes or ():
            pointer = change.pointer
            self._touched.add(pointer.rpartition("/")[0] if change.shifts else pointer)
