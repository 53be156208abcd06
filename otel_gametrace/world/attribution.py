"""Who else could have made a change that was found by watching the game's objects.

Such a mutation has `alsoPossible` in its details. Each item names a run or a tool call, and an
item without an actor stands for the game's own code outside any run.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from otel_gametrace.runs.facts import objects_in

ALSO_POSSIBLE = "alsoPossible"
# Marks a piece of a patch that was too large for a line. The world is whole after the last piece.
CONTINUES = "continues"
NO_RUN = "the game outside any run"
# A change that was made between two looks may be as early as this, though it has the later tick.
EARLIEST_TICK = "earliestTick"
BETWEEN_TICKS = (
    "A range of ticks means that the game made the change somewhere within it. Call "
    "`recorder.observe(tick=)` after each step of the game's own, to give it its tick."
)

_TYPES = {
    "sessionId": str,
    "actorId": str,
    "inputId": str,
    "tick": int,
    "tool": str,
    "toolCallId": str,
}


def also_possible(details: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The others who could have made the mutation with these `details`, if there are any."""
    return [
        {key: each[key] for key, kind in _TYPES.items() if type(each.get(key)) is kind}
        for each in objects_in(details.get(ALSO_POSSIBLE))
    ]


def earliest_tick(details: Mapping[str, Any]) -> dict[str, int]:
    """That key of a mutation's `details` alone, or nothing if its tick is exact."""
    tick = details.get(EARLIEST_TICK)
    return {EARLIEST_TICK: tick} if type(tick) is int else {}


def may_precede(change: Mapping[str, Any], tick: int) -> bool:
    """Whether a change that has a later tick may have been made by the end of this one."""
    return bool(change.get(EARLIEST_TICK, tick + 1) <= tick < (change["tick"] or 0))


def ticks_of(change: Mapping[str, Any]) -> str | None:
    """When a change was made, such as "2" or "1..2"."""
    since = f"{change[EARLIEST_TICK]}.." if EARLIEST_TICK in change else ""
    return None if change["tick"] is None else f"{since}{change['tick']}"


def names_of(blocks: Iterable[Mapping[str, Any]]) -> str:
    """Items of `alsoPossible` as a phrase, such as "smith with sell or guard"."""
    names = (
        (each.get("actorId") or NO_RUN) + (f" with {each['tool']}" if each.get("tool") else "")
        for each in blocks
    )
    return " or ".join(dict.fromkeys(names))
