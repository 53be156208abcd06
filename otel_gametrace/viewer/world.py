"""What the replayer did to the world, in the form in which the page steps through it."""

from collections.abc import Iterable
from typing import Any

from otel_gametrace.formats import Source
from otel_gametrace.history.playback import ADVICE, Selection, make_world, warnings_of
from otel_gametrace.history.plays import Plays
from otel_gametrace.history.replayer import Applied, Checked, Gap, Replayer, Restored, Step
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.integrity import MAX_WARNINGS
from otel_gametrace.journal.values import dump_value
from otel_gametrace.viewer.page import Emit, Table
from otel_gametrace.viewer.positions import Placing, Positions
from otel_gametrace.world.changes import ABSENT

# `entry` is where a change takes effect, and `step` is as in history/plays.py. `cause` is the
# sequence of its mutation or snapshot.
_CHANGE_COLUMNS = ("entry", "step", "cause", "pointer", "value", "shifts")
# One value can be a whole world, so a block is also ended by its size.
_BLOCK_BYTES = 4 << 20


class WorldHistory:
    """Without `details`, the page is told only where each play begins."""

    def __init__(self, emit: Emit, details: bool, selection: Selection, placing: Placing) -> None:
        self._details, self._selection = details, selection
        self._replayer = Replayer(make_world(selection.world), start=selection.start, compare=True)
        self._plays = Plays()
        # For each load, its entry and its reason.
        self._loads: list[tuple[int, str]] = []
        self._changes = Table("changes", _CHANGE_COLUMNS, emit)
        self._positions = Positions(emit, placing)
        self._doubts = Table("doubts", ("entry", "message"), emit)
        # The first reason to distrust the world, between each snapshot and the next.
        self._warnings: list[str] = []
        self._in_doubt = False
        self._size = 0

    def add(self, entry: Entry, index: int) -> Iterable[Step]:
        """Returns what the replayer made of the entry."""
        if steps := self._replayer.play(entry):
            self._take(steps := list(steps), index)
        return steps

    def finish(self, index: int) -> None:
        self._take(self._replayer.finish(), index)

    def about(self, source: Source) -> dict[str, Any]:
        """Writes what is left. `caveats` hold at every point, unlike a doubt."""
        self._changes.flush()
        self._doubts.flush()
        self._positions.flush()
        caveats = []
        if self._details:
            self._plays.find_saves(source, self._selection)
            caveats = warnings_of(self._replayer)
        loads = [
            {"entry": entry, "isRestart": reason == "resume", "step": load.step}
            | {"savedAt": load.saved_at, "isCertain": load.is_certain}
            for (entry, reason), load in zip(self._loads, self._plays.loads, strict=True)
        ]
        warnings = caveats + self._warnings[:MAX_WARNINGS]
        if self._details:
            warnings += self._positions.warnings()
        return {
            "loads": loads,
            "map": self._positions.about(),
            "caveats": caveats,
            "warnings": warnings,
        }

    def _take(self, steps: Iterable[Step], index: int) -> None:
        for step in steps:
            if isinstance(step, Gap):
                self._doubt(index, step.message + ADVICE.get(step.cause, ""))
            elif isinstance(step, Checked):
                if not step.matches:
                    where = f"the checkpoint at entry {step.entry.sequence}"
                    self._doubt(index, f"The replayed world differs from {where}.")
            else:
                if self._plays.take(step) and isinstance(step, Restored):
                    self._loads.append((index, step.reason))
                if self._details:
                    self._store(step, index)

    def _store(self, step: Applied | Restored, index: int) -> None:
        self._positions.add(step, self._replayer, index)
        is_snapshot = step.entry.kind == kinds.SNAPSHOT
        if is_snapshot and self._in_doubt:
            self._in_doubt = False
            self._doubts.add((index, None))
        cause = step.entry.sequence if is_snapshot or isinstance(step, Applied) else None
        for change in step.changes or ():
            value = None if change.after is ABSENT else dump_value(change.after).decode()
            row = index, self._plays.steps, cause, change.pointer, value, change.shifts
            self._changes.add(row)
            self._size += len(value or "")
            if self._size >= _BLOCK_BYTES:
                self._changes.flush()
                self._size = 0

    def _doubt(self, index: int, message: str) -> None:
        if self._details and not self._in_doubt:
            self._in_doubt = True
            self._doubts.add((index, message))
            self._warnings.append(message)
