"""Recorded text and names, made fit to show."""

import re

# Controls, which a terminal would obey; the marks that reorder a line; what XML cannot hold.
_UNSAFE = re.compile(
    "[\0-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """One line, in which each such character is written as its escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(tick: int | str | None, sequence: int | None) -> str:
    """When something happened: at its tick, or without one at its entry."""
    return f"entry {sequence}" if tick is None else f"tick {tick}"


def some_of(names: list[str]) -> str:
    """Lists the first few names, and counts the rest."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
