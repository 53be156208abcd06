"""Regressions against a baseline. Figures are per run or per call, so lengths may differ."""

from collections.abc import Callable, Iterator
from decimal import Decimal
from fnmatch import fnmatchcase

from otel_gametrace.rules import limits
from otel_gametrace.rules.findings import HOLES, Evidence, Finding, Tally, counted, finding
from otel_gametrace.rules.samples import TOOL, plays_of, stray_reruns
from otel_gametrace.rules.spec import Spec, Tolerances
from otel_gametrace.runs import numbers

# A figure of the recording, and the same figure of its baseline.
_Pair = tuple[float | None, float | None]
_ERROR_RATES = (
    ("errors.runs", "share of failed or unfinished runs", limits.FAILED_OR_UNFINISHED),
    ("errors.models", "share of failed model calls", limits.MODEL_ERRORS),
    ("errors.tools", "share of failed tool calls", limits.SUCCESS),
)
# The figure of `compare` that shows whether a rule has failed by chance.
_FIGURES = {
    "baseline.cost": "cost",
    "baseline.tokens": "tokens",
    "baseline.latency": "latency:p95",
    "baseline.errors.runs": "failures",
    "baseline.errors.models": "failures:models",
    "baseline.errors.tools": "failures:tools",
}


def defaults(baseline: Evidence) -> Tolerances:
    """For a spec that has no tolerances. What the baseline does not know is not compared."""
    totals = baseline.summary.totals
    return Tolerances(
        maximum_cost_increase=None if totals.runs_without_cost else 0.1,
        maximum_token_increase=None if totals.runs_without_tokens else 0.1,
        maximum_latency_increase=None if baseline.times.total.p95 is None else 0.25,
        latency_slack_milliseconds=50,
        maximum_error_rate_increase=0,
        allowed_new_tools=[],
    )


def judge(allowed: Tolerances, now: Evidence, before: Evidence | None) -> Iterator[Finding]:
    if before is None:
        message = "The spec has tolerances, but nothing to compare with; give --baseline RECORDING."
        yield finding("baseline", False, message)
        return
    reruns = stray_reruns(now.samplers) + stray_reruns(before.samplers)
    for each in _compared(allowed, now, before):
        if reruns and each["ruleId"] in ("baseline.cost", "baseline.latency"):
            why = f"But {reruns[0]} is a rerun, whose answers were free and instant; move it away."
            each |= {"passed": False, "message": f"{each['message']} {why}"}
        if before.summary.has_holes:
            each |= {"passed": False, "message": f"{each['message']} The baseline {HOLES}"}
        yield each


def warnings(spec: Spec, findings: list[Finding], now: Evidence, before: Evidence) -> Iterator[str]:
    judged = {each["ruleId"] for each in findings}
    lacking = [name for name in ("cost", "tokens", "latency") if f"baseline.{name}" not in judged]
    if lacking and spec.baseline is None:
        yield f"Not compared, since it is unknown in the baseline: {', '.join(lacking)}."
    yield from _within_noise(findings, now, before)


def _within_noise(findings: list[Finding], now: Evidence, before: Evidence) -> Iterator[str]:
    """A warning for each failed rule whose difference `compare` would call unclear."""
    failed = [each["ruleId"] for each in findings if not each["passed"]]
    if not (failed := [rule_id for rule_id in failed if rule_id.startswith("baseline.")]):
        return
    from otel_gametrace.rules.comparison import figures_of

    a, b = (plays_of(each.samplers)[1] for each in (before, now))
    if min(len(a), len(b)) < 2:
        yield "With one play on a side, a difference from the baseline may be noise."
        return
    figures = figures_of(a, b)
    new_tools = {TOOL + tool for tool in now.summary.tools if tool not in before.summary.tools}
    for rule_id in failed:
        names = {_FIGURES[rule_id]} if rule_id in _FIGURES else new_tools
        found = [each for each in figures if each["name"] in names and each["low"] is not None]
        if found and all(each["verdict"] == "unclear" for each in found):
            yield (
                f"{rule_id} fails, but the difference is within noise: plays vary that much by "
                "chance. `gametrace compare` shows the intervals."
            )


def _compared(allowed: Tolerances, now: Evidence, before: Evidence) -> Iterator[Finding]:
    for name, tag, noun, increase in (
        ("cost", limits.COST, "cost per run", allowed.maximum_cost_increase),
        ("tokens", limits.TOKENS, "token count per run", allowed.maximum_token_increase),
    ):
        if increase is not None:
            pair = _per_run(now, tag), _per_run(before, tag)
            tally = now.tallies[tag + limits.UNKNOWN if pair[0] is None else tag]
            yield _regression(name, noun, pair, increase, 0, tally)
    if (increase := allowed.maximum_latency_increase) is not None:
        pair = now.times.total.p95, before.times.total.p95
        slack, tally = allowed.latency_slack_milliseconds, now.tallies[limits.SLOWEST]
        yield _regression("latency", "p95 run time", pair, increase, slack, tally, _time_text)
    if (slack_share := allowed.maximum_error_rate_increase) is not None:
        rates = zip(_error_rates(now), _error_rates(before), strict=True)
        for (name, noun, tag), pair in zip(_ERROR_RATES, rates, strict=True):
            yield _regression(name, noun, pair, 0, slack_share, now.tallies[tag], _share_text)
    if allowed.allowed_new_tools is not None:
        yield _new_tools(allowed.allowed_new_tools, now, before)


def _amount_text(value: float) -> str:
    return f"{Decimal(f'{value:.6g}'):f}"


def _regression(
    name: str,
    noun: str,
    pair: _Pair,
    increase: float,
    slack: float,
    tally: Tally,
    text: Callable[[float], str] = _amount_text,
) -> Finding:
    rule_id, (observed, earlier) = f"baseline.{name}", pair
    if observed is None:
        return finding(rule_id, False, f"The {noun} is unknown.", tally)
    if earlier is None:
        return finding(rule_id, False, f"The baseline's {noun} is unknown.")
    limit = earlier * (1 + increase) + slack
    message = f"The {noun} went from {text(earlier)} to {text(observed)}; limit is {text(limit)}."
    return finding(rule_id, round(observed, 12) <= round(limit, 12), message, tally)


def _new_tools(allowed: list[str], now: Evidence, before: Evidence) -> Finding:
    new = [
        tool
        for tool in now.summary.tools
        if tool not in before.summary.tools
        and tool not in allowed
        and not any(fnmatchcase(tool, pattern) for pattern in allowed)
    ]
    tally = Tally()
    for tool in new:
        tally.merge(now.tallies[limits.CALLERS_OF + tool])
    nameless = now.summary.tool_calls - now.summary.tools.total()
    if new:
        message = f"Tools that the baseline never called: {', '.join(new)}."
    elif nameless:
        message = f"The names of {counted(nameless, 'tool call')} were not recorded."
    else:
        message = "No new tool was called, other than those allowed."
    return finding("baseline.tools.new", not new and not nameless, message, tally)


def _per_run(evidence: Evidence, rule_id: str) -> float | None:
    totals = evidence.summary.totals
    known, unknown = limits.spent(rule_id, totals)
    return None if unknown or not totals.runs else known / totals.runs


def _error_rates(evidence: Evidence) -> tuple[float | None, float, float]:
    """In the order of `_ERROR_RATES`. A tool call without an outcome is not taken for a success."""
    totals = evidence.summary.totals
    return (
        totals.failed_or_unfinished_runs / totals.runs if totals.runs else None,
        totals.model_errors / max(1, totals.model_calls),
        (totals.tool_calls - totals.successful_tools) / max(1, totals.tool_calls),
    )


def _time_text(value: float) -> str:
    return f"{numbers.number_text(value)} ms"


def _share_text(value: float) -> str:
    return f"{numbers.number_text(value * 100)}%"
