"""The figures that are compared, with one value for each independent play of a game.

A play is a recording, or a session if its group has only one recording. Runs are not independent:
what an NPC says depends on all that happened before.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct, field

from otel_gametrace.formats import Source
from otel_gametrace.query.summary import MODEL_CALLS, RUNS, TOOL_CALLS, TOOL_NAMES, Summary
from otel_gametrace.runs.facts import Details
from otel_gametrace.runs.figures import RunFigures
from otel_gametrace.runs.model import Run, Score
from otel_gametrace.runs.numbers import mean, percentile
from otel_gametrace.runs.totals import Totals, Watcher
from otel_gametrace.text import some_of

SCORE, SCORED, TOOL, LATENCY = "score:", "scored:", "tool:", "latency"
# A rerun's answers cost nothing and take no time, so it cannot tell what a model's would.
_LIVE_ANSWERS = "live answers"
# The figures that every comparison has, in order, and what a recording must know for each.
STANDARD = {
    "runs": {RUNS},
    "cost": {RUNS, MODEL_CALLS, _LIVE_ANSWERS},
    "tokens": {RUNS, MODEL_CALLS},
    LATENCY: {RUNS, _LIVE_ANSWERS},
    "latency:p95": {RUNS, _LIVE_ANSWERS},
    "failures": {RUNS},
    "failures:models": {MODEL_CALLS},
    "failures:tools": {TOOL_CALLS},
}
_NEEDED_FOR_TOOLS = {RUNS, TOOL_CALLS, TOOL_NAMES}


class Sample(Struct):
    """What happened in a session, or in several that have been merged."""

    totals: Totals = field(default_factory=Totals)
    times: list[float] = field(default_factory=list)
    tools: Counter[str] = field(default_factory=Counter)
    # A value that could not be used is None.
    scores: dict[str, list[float | None]] = field(default_factory=dict)
    # The values of the label to pair by, as text.
    partners: set[str] = field(default_factory=set)
    # As `Summary.unknown`, and `Summary.has_holes`, of its recording.
    unknown: set[str] = field(default_factory=set)
    has_holes: bool = False
    name: str = ""
    # More than one where several plays share the value of the label to pair by.
    plays: int = 1

    @classmethod
    def merged(cls, samples: Iterable[Sample], name: str, plays: int = 1) -> Sample:
        whole = cls(name=name, plays=plays)
        for each in samples:
            whole.totals.merge(each.totals)
            whole.times += each.times
            whole.tools += each.tools
            for score, values in each.scores.items():
                whole.scores.setdefault(score, []).extend(values)
            whole.partners |= each.partners
            whole.unknown |= each.unknown
            whole.has_holes |= each.has_holes
        return whole

    def values(self, figure: str) -> list[float | None]:
        """Its one value of a figure, which is None if unknown. It has none of a mean of nothing."""
        kind, colon, name = figure.partition(":")
        needs = _NEEDED_FOR_TOOLS if kind + colon == TOOL else STANDARD.get(figure, set())
        if self.has_holes or needs & self.unknown:
            return [None]
        if kind + colon == SCORED:
            return [float(name in self.scores)]
        if kind + colon == SCORE:
            known = [each for each in self.scores.get(name, ()) if each is not None]
            if name not in self.scores or len(known) < len(self.scores[name]):
                return [None] * (name in self.scores)
            return [mean(known)]
        if kind == LATENCY:
            return (
                [percentile(self.times, 0.95) if name else mean(self.times)] if self.times else []
            )
        amount, count = self._fraction(figure)
        return [None if amount is None else amount / count] if count else []

    def _fraction(self, figure: str) -> tuple[float | None, int]:
        totals = self.totals
        match figure:
            case "runs":
                return totals.runs, self.plays
            case "cost":
                return None if totals.runs_without_cost else totals.known_cost, totals.runs
            case "tokens":
                return None if totals.runs_without_tokens else totals.known_tokens, totals.runs
            case "failures":
                return totals.failed_or_unfinished_runs, totals.runs
            case "failures:models":
                return totals.model_errors, totals.model_calls
            case "failures:tools":
                return totals.tool_calls - totals.successful_tools, totals.tool_calls
        return self.tools[figure.removeprefix(TOOL)], totals.runs


class Sampler(Watcher):
    """Makes a sample of each session of one recording."""

    def __init__(self, pair_by: str | None = None) -> None:
        self.sessions: defaultdict[str | None, Sample] = defaultdict(Sample)
        self._pair_by = pair_by

    def run(self, run: Run, figures: RunFigures) -> None:
        sample = self.sessions[figures.session_id]
        sample.totals.add(figures)
        sample.tools.update(filter(None, (call.tool for call in run.tool_calls)))
        if any("rerun" in (call.closed or ()) for call in run.model_calls):
            sample.unknown.add(_LIVE_ANSWERS)
        if figures.input_id is not None:
            if figures.total_ms is not None:
                sample.times.append(figures.total_ms)
            self._note_partner(sample, run.labels)

    def score(self, score: Score) -> None:
        self.add_score(score.entry.session_id, score.name or "", score.value)
        self._note_partner(self.sessions[score.entry.session_id], score.labels)

    def add_score(self, session: str | None, name: str, value: float | None) -> None:
        self.sessions[session].scores.setdefault(name, []).append(value)

    def conclude(self, summary: Summary, source: Source) -> None:
        self.file, found = source.name, source.integrity
        self.is_rerun = "rerunOf" in found.header
        # Copies of one recording share this.
        self.identity = (found.recording_id, found.head, summary.entries)
        for session, sample in (self.sessions or {None: self.sessions[None]}).items():
            sample.name = f"session {session} of {self.file}"
            sample.unknown |= summary.unknown
            sample.has_holes = summary.has_holes

    def _note_partner(self, sample: Sample, labels: Details) -> None:
        """A seed of 7 is the same seed as 7.0 from Godot's parser, or "7" from a command line."""
        if (value := labels.get(self._pair_by or "")) is not None:
            sample.partners.add(
                repr(value).removesuffix(".0") if type(value) is float else str(value)
            )


def stray_reruns(recordings: Sequence[Sampler]) -> list[str]:
    """The files of reruns among played games, as `rerun` leaves them beside their originals."""
    reruns = [each.file for each in recordings if each.is_rerun]
    return reruns if len(reruns) < len(recordings) else []


def plays_of(recordings: Sequence[Sampler]) -> tuple[str, list[Sample], list[str]]:
    """The unit of a group, its samples, and warnings about what they leave out."""
    warnings = []
    if reruns := stray_reruns(recordings):
        recordings = [each for each in recordings if not each.is_rerun]
        warnings.append(f"Left out, as reruns and no games of their own: {some_of(reruns)}.")
    first_copies: dict[object, Sampler] = {}
    copies = [it.file for it in recordings if first_copies.setdefault(it.identity, it) is not it]
    warnings += [f"Left out, as copies of other recordings: {some_of(copies)}."] if copies else []
    first, *others = first_copies.values()
    sessions = [sample for session, sample in first.sessions.items() if session is not None]
    if others or len(sessions) < 2:
        whole = [Sample.merged(it.sessions.values(), it.file) for it in first_copies.values()]
        return "recording", whole, warnings
    if outside := first.sessions.get(None):
        lost = ", ".join(SCORE + name for name in outside.scores) or "its calls"
        warnings.append(
            f"{first.file} is compared by session, so what is in no session is left out: {lost}. "
            "Give recorder.score a session=, and have a --score function yield (run, number)."
        )
    return "session", sessions, warnings
