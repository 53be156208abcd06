"""`evaluate`: recordings judged by a spec, by custom rules and against a baseline.

There are three steps. `gather` reads one recording, anywhere; `merge` adds evidence up, so that
limits apply to the totals; `judge` makes the report.

JMESPath and the replayer are imported late, so that a simple spec starts as fast as `summarize`.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from otel_gametrace.errors import InvalidInputError, explaining_file_errors
from otel_gametrace.formats import Paths, Skipped, Source
from otel_gametrace.history.user_code import read_start
from otel_gametrace.query.api import Document, sources_at
from otel_gametrace.query.many import Workers
from otel_gametrace.query.reading import read_runs
from otel_gametrace.query.summary import Summary, summarize_source
from otel_gametrace.results import EvaluateResult
from otel_gametrace.rules import baseline as regressions
from otel_gametrace.rules import conduct, custom, limits, scores, speech, spelling
from otel_gametrace.rules.custom import CustomRule, Rule
from otel_gametrace.rules.findings import (
    HOLES,
    Evidence,
    Finding,
    Notes,
    RuleWatcher,
    finding,
    merge,
)
from otel_gametrace.rules.samples import Sampler
from otel_gametrace.rules.spec import Spec, load_spec
from otel_gametrace.runs.prices import Prices, load_prices, price_notes, priced_by
from otel_gametrace.runs.totals import Watcher
from otel_gametrace.world.changes import ABSENT

_HERE = Workers()


class Checks(Struct, frozen=True):
    """What to gather evidence for. It pickles, unless a rule was given as a function."""

    spec: Spec
    rules: tuple[CustomRule, ...] = ()
    prices: Prices | None = None
    world: str | None = None
    # The state before a record that opens with no snapshot.
    start: Any = ABSENT
    # Gather what a comparison with a baseline needs.
    compare: bool = False
    # Whether `forbiddenText` reads the content of a dump, whatever the source itself lets in.
    reads_content: bool = True


@explaining_file_errors()
def evaluate(
    paths: Paths,
    spec: Document,
    *,
    rules: Sequence[Rule] = (),
    baseline: Paths | None = None,
    prices: Document | None = None,
    world: str | None = None,
    start: Any = None,
    key: str | bytes | None = None,
    recursive: bool = False,
    skip_broken: bool = False,
) -> EvaluateResult:
    """Judge recordings by a spec. See `passed` in the result.

    Args:
        paths: A file, a folder, or several of them. Limits apply to their totals.
        spec: The rules, as a dict or a JSON file.
        rules: Custom rules. A function takes a `Recording` and runs in this process. One that is
            named as "module:name" runs in a process of its own, with a timeout.
        baseline: Earlier recordings, than which these must be no worse.
        prices: A price list, its file or "public", for the calls that have no cost of their own.
        world: The game's own world as "module:Class", for invariants.
        start: The state before a record that opens with no snapshot, or a JSON file that holds it.
        key: The secret of a keyed record.
        recursive: Also read the subfolders of a folder.
        skip_broken: Judge the recordings that can be read. If any cannot, the result fails.
    """
    listed = None if prices is None else load_prices(prices)
    checks = Checks(load_spec(spec), custom.named(rules), listed, world, read_start(start))
    skipped = Skipped(skip_broken)
    earlier = () if baseline is None else sources_at(baseline, key, recursive, skipped)
    sources = sources_at(paths, key, recursive, skipped)
    return cast(
        EvaluateResult, evaluate_sources(sources, checks, earlier, Workers(skipped=skipped))
    )


def evaluate_source(
    source: Source, spec: Spec, world: str | None = None, start: Any = ABSENT
) -> dict[str, Any]:
    """For a report, whose findings may quote no more content than the source lets in."""
    return evaluate_sources([source], Checks(spec, world=world, start=start, reads_content=False))


def evaluate_sources(
    sources: Sequence[Source],
    checks: Checks,
    baseline: Sequence[Source] = (),
    workers: Workers = _HERE,
) -> dict[str, Any]:
    report = _judged(sources, replace(checks, compare=bool(baseline)), baseline, workers)
    if workers.skipped.rows:  # As a finding, so that JUnit and Markdown fail too.
        report["findings"].append(finding("skipped", False, workers.skipped.conclusion()))
    report["warnings"] += price_notes(checks.prices)
    return workers.skipped.noted_in(report | priced_by(checks.prices))


def _judged(
    sources: Sequence[Source], checks: Checks, baseline: Sequence[Source], workers: Workers
) -> dict[str, Any]:
    if not _needs_runs(checks):
        # The summary decides these rules. Runs are watched only if a failure has to name them.
        glance = partial(_glance, prices=checks.prices, workers=workers.each(sources))
        report = judge(merge(workers.map(glance, sources)), checks)
        if not any(limits.names_runs(each) for each in report["findings"] if not each["passed"]):
            return report
    earlier = None
    if baseline:
        measuring = Checks(Spec(), prices=checks.prices, compare=True)
        earlier = merge(workers.map(partial(gather, checks=measuring), baseline))
    return judge(merge(workers.map(partial(gather, checks=checks), sources)), checks, earlier)


def gather(source: Source, checks: Checks) -> Evidence:
    """One pass over the recording; `forbiddenText` and each custom rule then make their own."""
    # Only the last reading counts, if there are two.
    readings: list[tuple[Notes, Evidence]] = []

    def begin() -> Summary:
        notes, evidence = Notes(), Evidence(Summary())
        readings.append((notes, evidence))
        evidence.summary = Summary(list(_watchers(checks, notes, evidence)), checks.prices)
        return evidence.summary

    summary = _not_empty(read_runs(source, begin).conclude(source))
    (notes, evidence), watchers, summary.watchers = readings[-1], summary.watchers, ()
    for watcher in watchers:
        if isinstance(watcher, RuleWatcher):
            watcher.finish(summary)
    for sampler in evidence.samplers:
        sampler.conclude(summary, source)
    for rule in checks.rules:
        tally = notes.tallies[rule.id] = custom.run(rule, source, checks.prices)
        notes.warnings += [f"{rule.id}: {tally.warning}"] if tally.warning else []
    if forbidden := checks.spec.forbidden_text:
        heard = speech.gather(
            forbidden, custom.with_content(source) if checks.reads_content else source
        )
        notes.tallies.update(heard.tallies)
        notes.warnings += heard.warnings
    for tally in notes.tallies.values():
        for blamed in tally.blamed_runs:
            blamed.file, blamed.recording_id = evidence.summary.recording
    evidence.tallies, evidence.warnings = notes.tallies, notes.warnings
    return evidence


def judge(evidence: Evidence, checks: Checks, baseline: Evidence | None = None) -> dict[str, Any]:
    summary = evidence.summary.to_json()
    findings = list(_findings(evidence, checks, baseline))
    for each in findings:
        if evidence.summary.has_holes:
            each |= {"passed": False, "message": f"{each['message']} The record {HOLES}"}
        elif why := limits.lacking(each, evidence.summary):
            each |= {"passed": False, "message": f"{each['message']} {why}"}
        if evidence.recordings == 1:  # So that a report does not depend on the file's name.
            for run in each["runs"]:
                del run["file"]
    warnings = [
        *summary["warnings"],
        *(f"In the baseline: {each}" for each in (baseline.summary.warnings if baseline else ())),
        *evidence.warnings,
        *(regressions.warnings(checks.spec, findings, evidence, baseline) if baseline else ()),
        *limits.warnings(checks.spec, evidence.summary.totals, evidence.times),
        *conduct.warnings(checks.spec, evidence.tallies),
        *spelling.warnings(checks.spec, evidence),
        *([] if findings else ["There are no rules, so nothing can fail."]),
    ]
    passed = all(each["passed"] for each in findings)
    return {"summary": summary, "findings": findings, "passed": passed, "warnings": warnings}


def _findings(evidence: Evidence, checks: Checks, baseline: Evidence | None) -> Iterator[Finding]:
    spec, tallies = checks.spec, evidence.tallies
    yield from limits.judge(spec, evidence)
    yield from scores.judge(spec, evidence)
    yield from conduct.judge(spec, tallies)
    yield from speech.judge(spec.forbidden_text or [], tallies)
    if spec.story_rules() or spec.invariants:
        from otel_gametrace.rules import invariants, story

        yield from story.judge(spec, tallies)
        yield from invariants.judge(spec, tallies)
    if spec.baseline is not None:
        yield from regressions.judge(spec.baseline, evidence, baseline)
    elif baseline is not None:
        yield from regressions.judge(regressions.defaults(baseline), evidence, baseline)
    yield from custom.judge(checks.rules, tallies)


def _needs_runs(checks: Checks) -> bool:
    spec = checks.spec
    has_rules = checks.rules or checks.compare or spec.tool_order
    return bool(has_rules) or limits.has_budgets(spec) or _names_actors(spec)


def _names_actors(spec: Spec) -> bool:
    rules = spec.story_rules() or spec.invariants or spec.forbidden_text
    return bool(rules) or spec.allowed_mutation_types is not None


def _glance(source: Source, prices: Prices | None, workers: int) -> Evidence:
    return Evidence(_not_empty(summarize_source(source, workers, prices)))


def _not_empty(summary: Summary) -> Summary:
    if not summary.entries:
        problem = "nothing was recorded, so there is nothing to judge"
        raise InvalidInputError(problem, summary.recording[0])
    return summary


def _watchers(checks: Checks, notes: Notes, evidence: Evidence) -> Iterator[Watcher]:
    from otel_gametrace.history.playback import make_world
    from otel_gametrace.rules import invariants, story

    spec = checks.spec
    yield limits.CountWatcher(notes, spec)
    if checks.compare or limits.has_budgets(spec):
        yield limits.FigureWatcher(notes, spec, evidence.times)
    if spec.scores:
        yield scores.ScoreWatcher(notes, spec)
    if checks.compare:
        evidence.samplers.append(sampler := Sampler())
        yield sampler
    if spec.tool_order:
        yield conduct.ToolOrderWatcher(notes, spec.tool_order)
    if spec.allowed_mutation_types is not None:
        yield conduct.MutationTypeWatcher(notes, spec.allowed_mutation_types)
    if spec.story_rules():
        yield story.StoryWatcher(notes, spec)
    if spec.invariants:
        world = make_world(checks.world)
        yield invariants.InvariantWatcher(notes, spec.invariants, world, checks.start)
    if _names_actors(spec):
        yield spelling.NameWatcher(notes, evidence.names)
