"""Rules over a recording's totals: counts, names that must or must not occur, and budgets.

OpenGameAgent's nine rules keep its ids, order and wording. The budgets are limits on tokens, cost,
uncertain writes, tool success and latency. The watchers here find the runs that a finding names.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache

from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.query.summary import MODEL_CALLS, RUNS, TOOL_CALLS, TOOL_NAMES, Summary
from otel_gametrace.rules.findings import (
    Evidence,
    Finding,
    Notes,
    Place,
    RuleWatcher,
    Tally,
    Times,
    counted,
    finding,
)
from otel_gametrace.rules.spec import Spec
from otel_gametrace.runs import numbers
from otel_gametrace.runs.figures import RunFigures
from otel_gametrace.runs.model import Identity, Part, Run, WorldChange, identity_of
from otel_gametrace.runs.totals import Totals

ENTRIES = "entries.maximum"
FAILED = "runs.failed.maximum"
CALLS = "tools.calls.maximum"
ERRORS = "tools.errors.maximum"
DURATION = "runs.duration.maximum"
UNFINISHED = "runs.unfinished.maximum"

TOKENS = "tokens.maximum"
COST = "cost.maximum"
WRITES = "writes.uncertain.maximum"
SUCCESS = "tools.success-rate.minimum"
TOTAL = "latency.total-p95.maximum"
FIRST = "latency.first-response-p95.maximum"
# After the id of a rule: the tally of the runs that lack its figure.
UNKNOWN = " unknown"
# Tallies for a comparison with a baseline, where the limit is not known beforehand.
SLOWEST, MODEL_ERRORS, CALLERS_OF = "slowest", "model errors", "called "
FAILED_OR_UNFINISHED = "failed or unfinished"
# What each rule needs to know in full, by the start of its id. Tokens and cost are not here, since
# their totals say for themselves whether they are known.
_NEEDS = {
    MODEL_CALLS: (FIRST, "baseline.errors.models", "events.forbidden:model.", "text.forbidden:"),
    TOOL_CALLS: (
        *(CALLS, ERRORS, SUCCESS, WRITES, "tools.forbidden:", "tools.order:"),
        *("baseline.tools.new", "baseline.errors.tools", "events.forbidden:kernel.tool"),
    ),
    TOOL_NAMES: ("tools.forbidden:",),
    RUNS: (FAILED, DURATION, UNFINISHED, "events.forbidden:run."),
}


def judge(spec: Spec, evidence: Evidence) -> Iterator[Finding]:
    summary, tallies = evidence.summary, evidence.tallies
    for rule_id, passed, message in (*_counts(spec, summary), *_names(spec, summary)):
        yield finding(rule_id, passed, message, tallies[rule_id])
    if (least := spec.minimum_runs) is not None:
        message = f"Observed {counted(len(summary.runs), 'run')}; the minimum is {least}."
        yield finding("runs.minimum", len(summary.runs) >= least, message)
    if (most := spec.maximum_unfinished_runs) is not None:
        observed = summary.totals.unfinished_runs
        message = f"Observed {counted(observed, 'unfinished run')}; limit is {most}."
        yield finding(UNFINISHED, observed <= most, message, tallies[UNFINISHED])
    yield from _budgets(spec, summary.totals, evidence.times, tallies)


def lacking(found: Finding, summary: Summary) -> str | None:
    """Why the recording cannot tell whether a finding's rule has held, if it cannot."""
    rule_id: str = found["ruleId"]
    for kind, ids in _NEEDS.items():
        if kind in summary.unknown and rule_id.startswith(ids):
            return f"The recording's {kind} are not all known; see the warnings."
    if found["passed"] and rule_id.startswith("tools.forbidden:"):
        asked = filter(None, (tool for _, tool in summary.totals.tool_requests))
        if any(_fits(tool, rule_id.partition(":")[2]) for tool in asked):
            return "But a reply asked for it, and what came of that was not recorded."
    return None


def names_runs(failed: Finding) -> bool:
    """Whether a failed finding can name runs. No run is to blame for what is missing."""
    return not failed["ruleId"].startswith(("runs.minimum", "events.required:", "tools.required:"))


def _counts(spec: Spec, summary: Summary) -> Iterator[tuple[str, bool, str]]:
    for rule_id, limit, observed, noun in (
        (ENTRIES, spec.maximum_entries, summary.entries, "trace entries"),
        (FAILED, spec.maximum_failed_runs, summary.failed_runs, "failed runs"),
        (CALLS, spec.maximum_tool_calls, summary.tool_calls, "tool calls"),
        (ERRORS, spec.maximum_tool_errors, summary.tool_errors, "tool errors"),
    ):
        if limit is not None:
            yield rule_id, observed <= limit, f"Observed {observed} {noun}; limit is {limit}."
    if (allowed := spec.maximum_run_duration_milliseconds) is not None:
        steps = max((run.steps for run in summary.runs.values()), default=0)
        longest = steps / numbers.STEPS_PER_MILLISECOND
        was, most = numbers.number_text(longest), numbers.number_text(allowed)
        message = f"Maximum run duration was {was} ms; limit is {most} ms."
        yield DURATION, longest <= allowed, message


def _names(spec: Spec, summary: Summary) -> Iterator[tuple[str, bool, str]]:
    seen: Collection[str]
    for group, noun, seen, required, forbidden in (
        (
            "events",
            "event kind",
            summary.event_kinds,
            spec.required_event_kinds,
            spec.forbidden_event_kinds,
        ),
        ("tools", "tool", summary.tools, spec.required_tools, spec.forbidden_tools),
    ):
        for demand, names in (("required", required), ("forbidden", forbidden)):
            for name in names or ():
                found = name in seen or ("*" in name and any(_fits(it, name) for it in seen))
                message = f"{demand.title()} {noun} '{name}' was {'' if found else 'not '}observed."
                yield f"{group}.{demand}:{name}", found == (demand == "required"), message


def _fits(name: str, pattern: str) -> bool:
    """Only `*` is special, so that any other name means itself, as it does to OpenGameAgent."""
    return name == pattern or (
        "*" in pattern and fnmatchcase(name, re.sub(r"[?[]", r"[\g<0>]", pattern))
    )


def _matcher(patterns: list[str] | None) -> Callable[[str], list[str]]:
    return cache(lambda name: [each for each in patterns or () if _fits(name, each)])


class CountWatcher(RuleWatcher):
    """Finds the runs behind the summary's counts. The verdicts do not depend on it."""

    def __init__(self, notes: Notes, spec: Spec) -> None:
        super().__init__(notes)
        self._spec = spec
        # For each kind or tool that has occurred, the forbidden names that it fits.
        self._kinds = _matcher(spec.forbidden_event_kinds)
        self._tools = _matcher(spec.forbidden_tools)
        # The summary's run is all attempts at an input. This is the first that failed, if any did.
        self._places: dict[Identity, tuple[Place, str | None]] = {}

    def entry(self, entry: Entry, owner: Part | None) -> None:
        for name in self._kinds(kind := entry.kind):
            self.notes.breach(f"events.forbidden:{name}", Place.of(entry, owner), f"has {kind}")
        if kind == kinds.TOOL_STARTED and isinstance(tool := entry.details().get("tool"), str):
            for name in self._tools(tool):
                place = Place.of(entry, owner)
                self.notes.breach(f"tools.forbidden:{name}", place, f"called {tool}")

    def part(self, part: Part) -> None:
        if not isinstance(part, Run):
            return
        place, identity = Place.of_part(part), identity_of(part.first)
        if identity not in self._places or (part.error and not self._places[identity][1]):
            self._places[identity] = place, part.error
        if part.unfinished:
            self.blame(UNFINISHED, place, "never ended")
        if failed := [call for call in part.tool_calls if call.error]:
            reason = f"{failed[0].tool} failed: {failed[0].error}"
            reason += f" (and {len(failed) - 1} more)" if failed[1:] else ""
            self.blame(ERRORS, place, reason, len(failed))

    def finish(self, summary: Summary) -> None:
        longest = self._spec.maximum_run_duration_milliseconds
        for identity, (place, error) in self._places.items():
            run = summary.runs[identity]
            self.blame(ENTRIES, place, f"has {run.entries} of the entries", run.entries)
            if run.failed:
                self.blame(FAILED, place, f"failed: {error or 'Unknown'}")
            if calls := run.tool_calls:
                self.blame(CALLS, place, f"made {counted(calls, 'tool call')}", calls)
            if (
                longest is not None
                and (took := run.steps / numbers.STEPS_PER_MILLISECOND) > longest
            ):
                self.blame(DURATION, place, f"took {numbers.number_text(took)} ms", took)


def has_budgets(spec: Spec) -> bool:
    limits = (
        spec.maximum_total_tokens,
        spec.maximum_total_cost,
        spec.maximum_uncertain_writes,
        spec.minimum_tool_success_rate,
        spec.maximum_p95_total_milliseconds,
        spec.maximum_p95_time_to_first_response_milliseconds,
    )
    return any(limit is not None for limit in limits)


def _budgets(
    spec: Spec, totals: Totals, times: Times, tallies: Mapping[str, Tally]
) -> Iterator[Finding]:
    for rule_id, limit in ((TOKENS, spec.maximum_total_tokens), (COST, spec.maximum_total_cost)):
        if limit is not None:
            yield _total(rule_id, limit, totals, tallies)
    if spec.maximum_uncertain_writes is not None:
        yield _writes(spec.maximum_uncertain_writes, totals, tallies[WRITES])
    if spec.minimum_tool_success_rate is not None:
        yield _success(spec.minimum_tool_success_rate, totals, tallies[SUCCESS])
    for rule_id, limit, series, noun in (
        (TOTAL, spec.maximum_p95_total_milliseconds, times.total, "run time"),
        (
            FIRST,
            spec.maximum_p95_time_to_first_response_milliseconds,
            times.first_response,
            "time to first response",
        ),
    ):
        if limit is None:
            continue
        most = f"limit is {numbers.number_text(limit)} ms."
        if (p95 := series.p95) is None:
            lacking = f"{counted(series.unknown, 'run')} had no usable times"
            why = lacking if series.unknown else "no run has one"
            yield finding(rule_id, False, f"The p95 {noun} is unknown, as {why}; {most}")
        else:
            message = f"The p95 {noun} was {numbers.number_text(p95)} ms; {most}"
            yield finding(rule_id, round(p95, 9) <= limit, message, tallies[rule_id])


def warnings(spec: Spec, totals: Totals, times: Times) -> Iterator[str]:
    if spec.maximum_p95_total_milliseconds is not None and times.cut_short:
        yield f"Runs without a start or an end: {times.cut_short}. The p95 leaves them out."
    if spec.minimum_tool_success_rate is not None and not totals.tool_calls:
        yield "No tool was called, so minimumToolSuccessRate has checked nothing."


def spent(rule_id: str, totals: Totals) -> tuple[float, int]:
    """The tokens or the cost that are known, and the number of runs for which they are not."""
    if rule_id == TOKENS:
        return totals.known_tokens, totals.runs_without_tokens
    # Rounded, so that 0.1 and 0.2 stay within a limit of 0.3.
    return round(totals.known_cost, 12), totals.runs_without_cost


def _total(rule_id: str, limit: float, totals: Totals, tallies: Mapping[str, Tally]) -> Finding:
    (known, unknown), noun = spent(rule_id, totals), "cost" if rule_id == COST else "token count"
    observed, most = amount_text(known), f"limit is {amount_text(limit)}."
    if not unknown:
        message = f"The total {noun} was {observed}; {most}"
        return finding(rule_id, known <= limit, message, tallies[rule_id])
    lacking = counted(unknown, "run")
    message = f"The total {noun} is at least {observed}, and unknown for {lacking}; {most}"
    advice = " --prices gives a cost to calls that have tokens." if rule_id == COST else ""
    return finding(rule_id, False, message + advice, tallies[rule_id + UNKNOWN])


def _writes(limit: int, totals: Totals, tally: Tally) -> Finding:
    """A call without an outcome may have been an uncertain write, so the worst case must pass."""
    observed, doubtful = totals.writes.uncertain, totals.tools_without_outcome
    message = f"Observed {counted(observed, 'uncertain write')}{_doubt(totals)}; limit is {limit}."
    return finding(WRITES, observed + doubtful <= limit, message, tally)


def _success(least: float, totals: Totals, tally: Tally) -> Finding:
    calls = totals.tool_calls
    rate = totals.successful_tools / calls if calls else 1.0
    message = (
        f"{totals.successful_tools} of {counted(calls, 'tool call')} succeeded "
        f"({amount_text(round(rate, 4))}){_doubt(totals)}; the minimum is {amount_text(least)}."
    )
    return finding(SUCCESS, rate >= least, message, tally)


def _doubt(totals: Totals) -> str:
    calls = counted(totals.tools_without_outcome, "tool call")
    return f", and the outcome of {calls} is unknown" if totals.tools_without_outcome else ""


class FigureWatcher(RuleWatcher):
    """Notes the times of runs, and the runs behind each of the totals."""

    def __init__(self, notes: Notes, spec: Spec, times: Times) -> None:
        super().__init__(notes)
        self._spec, self._times = spec, times

    def part(self, part: Part) -> None:
        if isinstance(part, WorldChange) and part.status == "uncertain" and not part.in_run:
            self.blame(WRITES, Place.of_part(part), "a mutation outside any run is uncertain", 1)

    def run(self, run: Run, figures: RunFigures) -> None:
        place = Place.of_part(run)
        self._usage(figures, place)
        if figures.input_id is not None:
            self._latency(figures, place)
        self._outcomes(figures, place)
        for tool in {call.tool: None for call in run.tool_calls if call.tool}:
            self.blame(CALLERS_OF + tool, place, f"called {tool}")

    def _usage(self, run: RunFigures, place: Place) -> None:
        for rule_id, value, noun in (
            (TOKENS, run.total_tokens, "token count"),
            (COST, run.cost, "cost"),
        ):
            if value is None:
                why = "never ended, so its" if run.unfinished else "its"
                models = {call.model: None for call in run.calls if call.cost is None}
                which = f" ({', '.join(filter(None, models))})" if any(models) else ""
                self.blame(rule_id + UNKNOWN, place, f"{why} {noun} is unknown{which}")
            elif value:
                self.blame(rule_id, place, f"its {noun} is {amount_text(value)}", value)

    def _latency(self, run: RunFigures, place: Place) -> None:
        times, spec = self._times, self._spec
        times.cut_short += not run.whole
        if run.latency.total is None:
            times.total.unknown += 1
            times.first_response.unknown += bool(run.calls)
            return
        if (took := run.total_ms) is not None:
            times.total.known.append(took)
            reason = f"took {took:.1f} ms"
            self.blame(SLOWEST, place, reason, took)
            if took > (spec.maximum_p95_total_milliseconds or 0):
                self.blame(TOTAL, place, reason, took)
        if (waited := run.first_response_ms) is not None:
            times.first_response.known.append(waited)
            if waited > (spec.maximum_p95_time_to_first_response_milliseconds or 0):
                self.blame(FIRST, place, f"first responded after {waited:.1f} ms", waited)

    def _outcomes(self, run: RunFigures, place: Place) -> None:
        failed = [tool for tool in run.tools if not tool.succeeded]
        open_ended = f"has {counted(run.tools_without_outcome, 'tool call')} without an outcome"
        if failed:
            reason = f"{failed[0].tool} failed: {failed[0].failure_category}"
            self.blame(SUCCESS, place, reason, len(failed))
        elif run.tools_without_outcome:
            self.blame(SUCCESS, place, open_ended)
        if uncertain := run.writes.uncertain:
            self.blame(WRITES, place, f"has {counted(uncertain, 'uncertain write')}", uncertain)
        elif run.tools_without_outcome:
            self.blame(WRITES, place, open_ended)
        if run.failed or run.unfinished:
            self.blame(FAILED_OR_UNFINISHED, place, "failed" if run.failed else "never ended")
        if errors := sum(call.failed for call in run.calls):
            self.blame(MODEL_ERRORS, place, f"has {counted(errors, 'failed model call')}", errors)


def amount_text(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.9f}".rstrip("0").rstrip(".")
