"""Warnings for a total in which one game may count twice: as a copy, or as a rerun."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_gametrace.formats import Source
from otel_gametrace.runs import facts
from otel_gametrace.text import some_of


class Origin(NamedTuple):
    name: str
    recording_id: str | None
    # For the record of a rerun, the id of its original.
    rerun_of: str | None


def origin_of(source: Source) -> Origin:
    """It is known once the source's first entry has been read."""
    found, original = source.integrity, None
    if "rerunOf" in found.header:
        original = facts.text(facts.section(found.header, "rerunOf").get("recordingId")) or ""
    return Origin(source.name, found.recording_id, original)


def overlap_warnings(origins: Sequence[Origin]) -> list[str]:
    return [*_copy_warnings(origins), *rerun_warnings(origins)]


def rerun_warnings(origins: Sequence[Origin]) -> Iterator[str]:
    reruns = sorted(each.name for each in origins if each.rerun_of is not None)
    if reruns and len(origins) > 1:
        yield (
            f"Reruns that count here as further games: {some_of(reruns)}. A rerun repeats its "
            "original's tokens at no cost. Move it away, or in SQL ask for `rerun_of is null`."
        )


def _copy_warnings(origins: Sequence[Origin]) -> Iterator[str]:
    firsts: dict[str, str] = {}
    copies = [
        (name, firsts[key])
        for name, key, _ in sorted(origins, key=lambda each: each.name)
        if key is not None and firsts.setdefault(key, name) != name
    ]
    if copies:
        more = f" Further recordings that count twice: {len(copies) - 1}." if copies[1:] else ""
        yield f"{copies[0][0]} has the id of {copies[0][1]}. Both count.{more}"
