"""`compare`: whether two groups of recordings differ by more than chance would make them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from typing import Any, cast

from otel_gametrace.errors import InvalidInputError, explaining_file_errors
from otel_gametrace.formats import Paths, Skipped, Source
from otel_gametrace.query.api import Document, sources_at
from otel_gametrace.query.many import Workers
from otel_gametrace.query.reading import read_runs
from otel_gametrace.query.summary import Summary
from otel_gametrace.results import CompareResult, Figure
from otel_gametrace.rules import custom_scores, intervals
from otel_gametrace.rules.custom import Rule
from otel_gametrace.rules.findings import HOLES, by_file
from otel_gametrace.rules.samples import (
    LATENCY,
    SCORE,
    SCORED,
    STANDARD,
    TOOL,
    Sample,
    Sampler,
    plays_of,
)
from otel_gametrace.runs.numbers import mean
from otel_gametrace.runs.prices import Prices, load_prices, priced_by, why_unpriced
from otel_gametrace.text import counted, some_of

# The chance of any false verdict among the scores, and among the other figures. Kept apart, a game
# with many tools does not blunt its scores. They leave one in a hundred for skewed data.
_RISK_OF_SCORES, _RISK_OF_OTHERS = 0.025, 0.015
# The load of a machine alone shifts the times of all plays of a group by about this much.
_DRIFT_MS = 5


@explaining_file_errors()
def compare(
    a: Paths,
    b: Paths,
    *,
    pair_by: str | None = None,
    scores: Sequence[Rule] = (),
    fail_if: Iterable[str] = (),
    prices: Document | None = None,
    key: str | bytes | None = None,
    recursive: bool = False,
    skip_broken: bool = False,
) -> CompareResult:
    """Say how `b` differs from `a` in each score, and in cost, tokens, time, failures and tools.

    Args:
        a: The recordings from before a change: a file, a folder, or several of them.
        b: Those from after it.
        pair_by: A label, such as "seed", whose value ties a play in `a` to one in `b`.
        scores: Functions that score a `Recording` afterwards, or their names as "module:name".
        fail_if: Verdicts that make `passed` false, such as "score:insult=higher".

    The other arguments are as in `perf`.
    """
    workers = Workers(skipped=Skipped(skip_broken))
    groups = (sources_at(paths, key, recursive, workers.skipped) for paths in (a, b))
    listed = None if prices is None else load_prices(prices)
    scores = [scores] if callable(scores) or isinstance(scores, str) else scores
    fail_if = [fail_if] if isinstance(fail_if, str) else fail_if
    return cast(
        CompareResult, compare_sources([*groups], pair_by, scores, fail_if, listed, workers)
    )


def compare_sources(
    groups: Sequence[Sequence[Source]],
    pair_by: str | None,
    scorers: Sequence[Rule],
    fail_if: Iterable[str],
    prices: Prices | None,
    workers: Workers,
) -> dict[str, Any]:
    forbidden = [*map(_read_condition, fail_if)]
    # Loaded here first, so that a misspelt name is not taken for a broken recording.
    wanted = {SCORE + custom_scores.load(scorer)[0] for scorer in scorers}
    sample = partial(_sample, pair_by=pair_by, scorers=scorers, prices=prices)
    units, plays, warnings = [], [], []
    for sources in groups:
        results = workers.map(sample, sources)
        unit, samples, left_out = plays_of([sampler for sampler, _ in results])
        units.append(unit)
        plays.append(samples)
        warnings += [*by_file((sampler.file, notes) for sampler, notes in results), *left_out]
    a, b = plays if pair_by is None else _in_pairs(plays, pair_by, warnings)
    if min(len(a), len(b)) < 2:
        warnings.append(
            "One play cannot show how much a game varies by chance, so every verdict is unclear. "
            "Record about 20 of each, in files or sessions of their own."
        )
    tools = {name for name, _ in forbidden if name.startswith(TOOL)}
    warnings += [f"No play has {name}." for name in sorted((tools | wanted) - {*_names(a + b)})]
    figures = figures_of(a, b, pair_by is not None, tools)
    if units[0] != units[1]:  # A session's length says nothing of a recording's.
        figures = [each for each in figures if each["name"] != "runs"]
    problems = [*filter(None, (_problem(figures, *condition) for condition in forbidden))]
    report = {
        "a": {"unit": units[0], "count": len(a)},
        "b": {"unit": units[1], "count": len(b)},
        "pairedBy": pair_by,
        "figures": figures,
        **priced_by(prices),
        "passed": not problems,
        "problems": problems,
        "warnings": warnings,
    }
    return workers.skipped.noted_in(report)


def figures_of(
    a: list[Sample], b: list[Sample], is_paired: bool = False, also: Iterable[str] = ()
) -> list[Figure]:
    """Each figure with its verdict. `also` names figures to give though no play has them."""
    names = list(dict.fromkeys([*_names(a + b), *sorted(also)]))
    columns = {name: _columns(name, a, b, is_paired) for name in names}
    # A figure that is unknown, or the same in every play, can raise no false alarm.
    tested = [name for name, (x, y) in columns.items() if None not in x + y and len({*x, *y}) > 1]
    scores = sum(name.startswith((SCORE, SCORED)) for name in tested)
    risks = {
        True: _RISK_OF_SCORES / max(1, scores),
        False: _RISK_OF_OTHERS / max(1, len(tested) - scores),
    }
    interval = intervals.paired if is_paired else intervals.unpaired
    return [
        _figure(name, *columns[name], interval, risks[name.startswith((SCORE, SCORED))])
        for name in names
    ]


def _names(samples: list[Sample]) -> Iterator[str]:
    for score in sorted({name for each in samples for name in each.scores}):
        yield SCORE + score
        # A game may record a score only when something happens. Its mean then hides how often.
        if any(score not in each.scores for each in samples):
            yield SCORED + score
    yield from STANDARD
    yield from sorted({TOOL + tool for each in samples for tool in each.tools})


def _columns(
    name: str, a: list[Sample], b: list[Sample], is_paired: bool
) -> tuple[list[Any], list[Any]]:
    """The values of the plays that have any. A pair counts only if both of its plays do."""
    x, y = [each.values(name) for each in a], [each.values(name) for each in b]
    if is_paired:
        pairs = [pair for pair in zip(x, y, strict=True) if all(pair) or [None] in pair]
        x, y = [first for first, _ in pairs], [second for _, second in pairs]
    before, after = ([value for values in side for value in values] for side in (x, y))
    known = [value for value in before + after if value is not None]
    if len(known) < len(before + after):
        return before, after
    values = intervals.rounded(known, known)
    return values[: len(before)], values[len(before) :]


def _figure(
    name: str,
    a: list[Any],
    b: list[Any],
    interval: Callable[[list[float], list[float], float], intervals.Interval],
    risk: float,
) -> Figure:
    low = high = note = None
    verdict = "unclear"
    if unknown := (a + b).count(None):
        note = f"unknown in {counted(unknown, 'play')}"
    elif min(len(a), len(b)) < 2:
        note = "too few plays have it"
    else:
        low, high = interval(a, b, risk)
        if len({*a, *b}) == 1:
            note = "the same in every play"
        elif low > 0 or high < 0:
            if name.startswith(LATENCY) and max(low, -high) < _DRIFT_MS:
                note = f"may be under {_DRIFT_MS} ms, which a busy machine can cause"
            else:
                verdict = "higher" if low > 0 else "lower"
    return {
        "name": name,
        "a": mean(a) if a and None not in a else None,
        "b": mean(b) if b and None not in b else None,
        "low": low,
        "high": high,
        "verdict": verdict,
        "confidence": 1 - risk,
        "countA": len(a),
        "countB": len(b),
        "note": note,
    }


def _in_pairs(plays: list[list[Sample]], label: str, warnings: list[str]) -> list[list[Sample]]:
    """Plays of one group that share the label's value are not independent, and count as one."""
    a, b = sides = [defaultdict[str, list[Sample]](list) for _ in plays]
    for samples, side in zip(plays, sides, strict=True):
        for sample in samples:
            values = sorted(sample.partners)
            if len(values) > 1:
                problem = f"cannot pair by {label}, since it has several values: {some_of(values)}"
                raise InvalidInputError(
                    f"{problem}. Pair by a label of the whole play", sample.name
                )
            if values:
                side[values[0]].append(sample)
            else:
                warnings.append(f"{sample.name} has no label {label}, and is left out.")
    if not (shared := sorted(a.keys() & b.keys())):
        raise InvalidInputError(
            f"cannot pair by {label}, since no value of it is in both groups. Record with "
            f"labels={{{label!r}: ...}}, or compare without pairing"
        )
    if repeated := [value for value in shared if len(a[value]) > 1 or len(b[value]) > 1]:
        warnings.append(
            f"Plays of one group that share a {label} count as one: {some_of(repeated)}."
        )
    if alone := sorted(a.keys() ^ b.keys()):
        warnings.append(f"Left out, since only one group has that {label}: {some_of(alone)}.")
    return [
        [Sample.merged(side[value], value, len(side[value])) for value in shared] for side in sides
    ]


def _read_condition(text: str) -> tuple[str, str]:
    name, _, verdict = text.rpartition("=")
    if verdict not in ("higher", "lower") or not name:
        raise InvalidInputError(f"--fail-if takes NAME=higher or NAME=lower, not {text!r}")
    if name not in STANDARD and not name.startswith((SCORE, SCORED, TOOL)):
        known = ", ".join([*STANDARD, f"{SCORE}NAME", f"{SCORED}NAME", f"{TOOL}NAME"])
        raise InvalidInputError(f"--fail-if names no figure {name!r}; the figures are {known}")
    return name, verdict


def _problem(figures: list[Figure], name: str, verdict: str) -> str | None:
    """What is unknown fails, since it may be what the condition forbids."""
    by_name = {each["name"]: each for each in figures}
    if (figure := by_name.get(name)) is None:
        if name.startswith(SCORED) and SCORE + name.removeprefix(SCORED) in by_name:
            return None  # Every play has that score.
        hint = "".join(f" Did you mean {it}?" for it in get_close_matches(name, by_name, 1))
        return f"No play has {name}, so it may be {verdict}.{hint}"
    if figure["low"] is None:
        return f"{name} may be {verdict}: {figure['note']}."
    if figure["verdict"] == verdict:
        return f"{name} is {verdict}."
    share = by_name.get(SCORED + name.removeprefix(SCORE)) if name.startswith(SCORE) else None
    if share and share["verdict"] != "unclear":
        return f"{name} may be {verdict}: the groups differ in how many plays have that score."
    return None


def _sample(
    source: Source, pair_by: str | None, scorers: Sequence[Rule], prices: Prices | None
) -> tuple[Sampler, list[str]]:
    summary = read_runs(source, lambda: Summary([Sampler(pair_by)], prices)).conclude(source)
    sampler = cast(Sampler, summary.watchers[0])
    warnings = summary.warnings + [f"The record {HOLES}"] * summary.has_holes
    warnings += why_unpriced(summary.totals.models_elsewhere)
    for scorer in scorers:
        warnings += custom_scores.apply(scorer, source, prices, sampler)
    sampler.conclude(summary, source)
    return sampler, warnings
