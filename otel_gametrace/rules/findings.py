"""What rules note while a record is read, and the findings that are made of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from otel_gametrace.journal.entry import Entry
from otel_gametrace.query.summary import Summary
from otel_gametrace.rules.samples import Sampler
from otel_gametrace.runs.model import Part, identity_of
from otel_gametrace.runs.numbers import percentile
from otel_gametrace.runs.totals import Watcher

# A finding names this many runs, and counts the rest.
MAX_NAMED_RUNS = 10
HOLES = "has holes, so the true figure is unknown."

Finding = dict[str, Any]


class Place(Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """What a finding points to: a run, or an entry outside any run."""

    session_id: str | None
    actor_id: str | None
    input_id: str | None
    tick: int | None
    trace_id: str | None
    sequence: int
    # Where a check covered several runs, the sequence of the last mutation before it.
    checked_after: int | None = None

    @classmethod
    def of(cls, entry: Entry, owner: Part | None = None) -> Self:
        trace_id = owner.trace_id if owner else entry.trace_id
        return cls(*identity_of(entry), entry.tick, trace_id, entry.sequence)

    @classmethod
    def of_part(cls, part: Part) -> Self:
        return cls.of(part.first, part)


class BlamedRun(Struct, gc=False):
    place: Place
    reason: str
    weight: float
    # Filled in once the whole recording has been read.
    recording_id: str | None = None
    file: str = ""


class Tally(Struct):
    """One rule's notes: the cases that it looked at, that broke it, and that it could not judge."""

    checked: int = 0
    breaches: int = 0
    unknown: int = 0
    # How many runs there are to blame, and the worst of them. Among equals, the first are kept.
    blamed: int = 0
    blamed_runs: list[BlamedRun] = field(default_factory=list)
    # The first thing that went wrong and that no run can be blamed for.
    problem: str | None = None
    # What a custom rule may have overlooked, though it does not fail for it.
    warning: str | None = None

    def blame(self, place: Place, reason: str, weight: float = 0) -> None:
        self.blamed += 1
        if len(self.blamed_runs) < MAX_NAMED_RUNS or weight > self.blamed_runs[-1].weight:
            self._keep([BlamedRun(place, reason, weight)])

    def merge(self, other: Tally, file: str = "") -> None:
        self.checked += other.checked
        self.breaches += other.breaches
        self.unknown += other.unknown
        self.blamed += other.blamed
        self._keep(other.blamed_runs)
        if self.problem is None and other.problem is not None:
            self.problem = f"{file}: {other.problem}" if file else other.problem

    def _keep(self, more: list[BlamedRun]) -> None:
        worst_first = sorted(self.blamed_runs + more, key=lambda it: -it.weight)
        self.blamed_runs = worst_first[:MAX_NAMED_RUNS]


class Notes:
    """The tallies of one recording, by rule id."""

    def __init__(self) -> None:
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.warnings: list[str] = []
        self._named: set[tuple[str, str | None, str | int]] = set()

    def breach(self, rule_id: str, place: Place | None, reason: str, weight: float = 0) -> None:
        self.tallies[rule_id].breaches += 1
        self._blame(rule_id, place, reason, weight)

    def unknown(self, rule_id: str, place: Place | None, reason: str) -> None:
        self.tallies[rule_id].unknown += 1
        self._blame(rule_id, place, reason, -1)  # What is certain is listed first.

    def suspect(self, rule_id: str, place: Place, reason: str, is_certain: bool) -> None:
        """Names one more run for a case that has been counted."""
        self._blame(rule_id, place, reason, 0 if is_certain else -1)

    def _blame(self, rule_id: str, place: Place | None, reason: str, weight: float) -> None:
        tally = self.tallies[rule_id]
        if place is None:
            tally.problem = tally.problem or reason
            return
        key = (rule_id, place.input_id, place.trace_id or place.sequence)
        if key not in self._named:
            self._named.add(key)
            tally.blame(place, reason, weight)


class RuleWatcher(Watcher):
    """Watches one recording for some rules, and writes down what it sees in `notes`."""

    def __init__(self, notes: Notes) -> None:
        self.notes = notes

    def blame(self, rule_id: str, place: Place, reason: str, weight: float = 0) -> None:
        """Name a run in the rule's finding, should the rule fail."""
        self.notes.tallies[rule_id].blame(place, reason, weight)

    def finish(self, summary: Summary) -> None:
        """The record has ended."""


def finding(rule_id: str, passed: bool, message: str, tally: Tally | None = None) -> Finding:
    """A finding that has failed names the runs that `tally` blames."""
    tally = Tally() if passed or tally is None else tally
    return {
        "ruleId": rule_id,
        "passed": passed,
        "message": message,
        "severity": 1,
        "runCount": tally.blamed,
        "runs": [
            msgspec.to_builtins(each.place)
            | {"recordingId": each.recording_id, "file": each.file, "reason": each.reason}
            for each in tally.blamed_runs
        ],
    }


def tallied(rule_id: str, tally: Tally, claim: str, noun: str) -> Finding:
    """The finding of a rule that is checked case by case. `noun` is what one case is."""
    cases = counted(tally.checked, noun)
    if not tally.breaches and not tally.unknown:
        return finding(rule_id, True, f"{claim}: held for {cases}.")
    faults = [f"broken in {tally.breaches}"] if tally.breaches else []
    faults += [f"unknown in {tally.unknown}"] if tally.unknown else []
    extent = f"{' and '.join(faults)} of {cases}" if tally.checked else "unknown"
    message = f"{claim}: {extent}. {tally.problem or ''}".rstrip()
    return finding(rule_id, False, message, tally)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


class Series(Struct):
    """One time for each run that has it, and how many runs have no usable times."""

    known: list[float] = field(default_factory=list)
    unknown: int = 0

    @property
    def p95(self) -> float | None:
        return None if self.unknown else percentile(self.known, 0.95)


class Times(Struct):
    total: Series = field(default_factory=Series)
    first_response: Series = field(default_factory=Series)
    # The runs that lack their start or their end.
    cut_short: int = 0

    def merge(self, other: Times) -> None:
        for mine, more in ((self.total, other.total), (self.first_response, other.first_response)):
            mine.known += more.known
            mine.unknown += more.unknown
        self.cut_short += other.cut_short


class Evidence(Struct):
    """All that the rules need to know of some recordings. It can be pickled and merged."""

    summary: Summary
    tallies: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    times: Times = field(default_factory=Times)
    # The "actor" and "mutation type" names that occurred, against which spelling is checked.
    names: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    warnings: list[str] = field(default_factory=list)
    recordings: int = 1
    # One for each recording, if there is a baseline.
    samplers: list[Sampler] = field(default_factory=list)


def merge(parts: Iterable[Evidence]) -> Evidence:
    """The result depends on the order of `parts` and on nothing else."""
    parts = list(parts)
    if len(parts) == 1:
        return parts[0]
    whole = Evidence(Summary(), recordings=0)
    for part in parts:
        whole.summary.merge(part.summary)
        whole.times.merge(part.times)
        whole.recordings += part.recordings
        file = part.summary.recording[0]
        whole.samplers += part.samplers
        for rule_id, tally in part.tallies.items():
            whole.tallies[rule_id].merge(tally, file)
        for noun, names in part.names.items():
            whole.names[noun] |= names
    whole.warnings += by_file((part.summary.recording[0], part.warnings) for part in parts)
    return whole


def by_file(warnings: Iterable[tuple[str, list[str]]]) -> Iterator[str]:
    """Each warning once, with the first file that it is about and the number of others."""
    files: defaultdict[str, list[str]] = defaultdict(list)
    for file, texts in warnings:
        for text in texts:
            files[text].append(file)
    for text, (first, *others) in files.items():
        where = f"{first} and {len(others)} more" if others else first
        yield f"{where}: {text}" if first else text
