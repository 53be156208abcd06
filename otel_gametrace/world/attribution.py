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


def names_of(blocks: Iterable[Mapping[str, Any]]) -> str:
    """Items of `alsoPossible` as a phrase, such as "smith with sell or guard"."""
    names = (
        (each.get("actorId") or NO_RUN) + (f" with {each['tool']}" if each.get("tool") else "")
        for each in blocks
    )
    return " or ".join(dict.fromkeys(names))
