"""Whether two games did the same: their worlds, their runs and tool calls, and what those held."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from otel_gametrace.errors import InvalidInputError
from otel_gametrace.formats import Source
from otel_gametrace.history.diff import diff_sources
from otel_gametrace.history.playback import Selection
from otel_gametrace.journal.entry import Entry, is_by_bridge
from otel_gametrace.journal.lines import Follow
from otel_gametrace.reruns.script import MUTATION, RUN, TOOL, Script, place_of
from otel_gametrace.results import Row
from otel_gametrace.world.attribution import ALSO_POSSIBLE

LISTED = 5
NO_WORLD = "The game records no world, so only its calls and changes were compared."
_UNSEEN = (
    "though no recorded change shows why. The world's own code differs, or something changed it "
    "without `mutate`."
)

# What was done, in words, and the hash that tells it from others of its kind.
_Act = tuple[str, str | None]


@dataclass
class Differences:
    """`divergence` is as in `diff`, and `problems` are the others that make it another game."""

    divergence: Row | None = None
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def differences_of(original: Script, new: Script, selection: Selection) -> Differences:
    found = Differences()
    is_replayed = False
    if original.has_world or new.has_world:
        is_replayed = _compare_worlds(original, new, selection, found)
    else:
        found.warnings.append(NO_WORLD)
        found.problems += _parted_hashes(original, new)
    if is_by_bridge(original.integrity.header) != is_by_bridge(new.integrity.header):
        found.warnings.append("Runs and tool calls were not compared: a gateway sees neither.")
        return found
    kinds = (RUN, TOOL) if is_replayed else (RUN, TOOL, MUTATION)
    found.problems += _only_in_one(_acts(original, kinds), _acts(new, kinds))
    if found.divergence is None and not found.problems:
        # A tool's result may hold a time or an address. A world says better what mattered.
        told = found.warnings if original.has_world else found.problems
        told += _other_contents(original, new)
    return found


def differences_before(
    original: Script, new: Script, selection: Selection, cuts: tuple[int, int]
) -> Differences:
    """Those up to one entry of each record, at which the two games should have been the same."""
    recorded, now = _Beginning(original.source, cuts[0]), _Beginning(new.source, cuts[1])
    return differences_of(Script(recorded), Script(now), selection)


class _Beginning(Source):
    """A record's entries before the one at `sequence`."""

    def __init__(self, whole: Source, sequence: int) -> None:
        super().__init__(whole.files, whole.options)
        self._whole, self._sequence = whole, sequence

    def _read(self, follow: Follow | None) -> Iterator[Entry]:
        entries = self._whole.whole()
        self.integrity = self._whole.integrity
        return takewhile(lambda entry: entry.sequence < self._sequence, entries)

    def _chain(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        return entries


def listed(beginning: str, items: list[str]) -> list[str]:
    """One sentence about the first few items, or none if there are none."""
    more = f"; and {len(items) - LISTED} more" if len(items) > LISTED else ""
    return [f"{beginning} {'; '.join(items[:LISTED])}{more}."] if items else []


def _compare_worlds(
    original: Script, new: Script, selection: Selection, found: Differences
) -> bool:
    """Returns whether both were replayed all the way.

    A replay runs today's code on both records, so only the hashes that each game took of its real
    world can show that this code has changed.
    """
    try:
        report = diff_sources(original.source, new.source, selection)
        found.divergence, gaps = report["divergence"], report["problems"]
    except InvalidInputError as error:
        gaps = [f"The worlds cannot be replayed: {error}"]
    if found.divergence is not None and _may_be_a_guess(report):
        found.divergence = None
        found.warnings.append(
            "The worlds end the same. On the way, a change whose author is in doubt was counted "
            "for another tick. `gametrace diff` shows it."
        )
    if found.divergence is None:
        found.problems += _parted_hashes(original, new)
    if original.last_hash is None or new.last_hash is None:
        found.problems += gaps
        if new.last_hash is not None:
            found.warnings.append(
                "The record has no hash of its world's end. A change to the world's own code, or "
                "one without `mutate`, shows only at checkpoints."
            )
    elif gaps:
        found.warnings += ["The worlds were compared only by their hashes.", *gaps]
    return not gaps


def _may_be_a_guess(report: Row) -> bool:
    """A watched change gets the tick of its likeliest author, who may differ in equal games."""
    divergence = report["divergence"]
    return (
        report["a"]["worldHash"] == report["b"]["worldHash"]
        and divergence["fieldCount"] == len(divergence["fields"])
        and all(
            any((each[side] or {}).get(ALSO_POSSIBLE) for side in ("aSetBy", "bSetBy"))
            for each in divergence["fields"]
        )
    )


def _parted_hashes(original: Script, new: Script) -> list[str]:
    for (tick, recorded), (same_tick, now) in zip(original.hashes, new.hashes, strict=False):
        if tick == same_tick and recorded != now:
            return [f"The worlds differ at the checkpoint{place_of(None, tick)}, {_UNSEEN}"]
    last = {original.last_hash, new.last_hash}
    return [f"The worlds differ at the end, {_UNSEEN}"] if len(last - {None}) > 1 else []


def _acts(script: Script, kinds: tuple[str, ...]) -> Iterable[_Act]:
    for step in script.steps:
        if step.kind in kinds:
            name = "" if step.name is None else f" {step.name!r}"
            what = f"the {step.kind}{name}{place_of(step.actor, (step.run or step).tick)}"
            has_failed = step.outcome and step.kind != MUTATION
            yield what + (f", which failed with {step.outcome}" if has_failed else ""), step.outcome


def _only_in_one(recorded_acts: Iterable[_Act], new_acts: Iterable[_Act]) -> list[str]:
    recorded, now = Counter(recorded_acts), Counter(new_acts)
    gone = Counter(what for what, _ in (recorded - now).elements())
    added = Counter(what for what, _ in (now - recorded).elements())
    return [
        *listed("The games differ in", list((gone & added).elements())),
        *listed("Only the record has", list((gone - added).elements())),
        *listed("Only the rerun has", list((added - gone).elements())),
    ]


def _other_contents(original: Script, new: Script) -> list[str]:
    """The new record may have captured more than the original."""
    classes = (None, *original.captured)
    recorded, now = (
        [(what, digest) for kind, what, digest in each.contents if kind in classes]
        for each in (original, new)
    )
    return _only_in_one(recorded, now)
