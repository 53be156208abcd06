"""Limits on the game's own scores: on the mean of each, and on each of its values."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from otel_gametrace.rules.findings import (
    Evidence,
    Finding,
    Notes,
    Place,
    RuleWatcher,
    counted,
    finding,
)
from otel_gametrace.rules.spec import Spec
from otel_gametrace.rules.spelling import likely_meant
from otel_gametrace.runs.model import Score


class _Limit(NamedTuple):
    name: str
    # "mean" or "value", and "minimum" or "maximum".
    figure: str
    side: str
    limit: float

    @property
    def rule_id(self) -> str:
        return f"scores.{self.figure}.{self.side}:{self.name}"

    def excess(self, value: float) -> float:
        return value - self.limit if self.side == "maximum" else self.limit - value


def _limits(spec: Spec) -> Iterator[_Limit]:
    for name, limits in (spec.scores or {}).items():
        for field in limits.__struct_fields__:
            side, figure = field.split("_")
            if (limit := getattr(limits, field)) is not None:
                yield _Limit(name, figure, side, limit)


def judge(spec: Spec, evidence: Evidence) -> Iterator[Finding]:
    scores = evidence.summary.totals.scores_json() if spec.scores else {}
    nameless = scores.pop("", {"count": 0, "unknown": 0})
    for rule in _limits(spec):
        name, allowed = rule.name, f"the {rule.side} is {rule.limit:.15g}."
        if (score := scores.get(name)) is None:
            hint = "".join(f" Did you mean '{it}'?" for _, it in likely_meant([name], scores))
            yield finding(rule.rule_id, False, f"The score '{name}' was never recorded.{hint}")
            continue
        is_mean = rule.figure == "mean"
        value = score["mean" if is_mean else rule.side]
        if value is None:
            passed, message = False, f"The score '{name}' has no usable value; {allowed}"
        else:
            # The mean of 0.1 and 0.2 stays within a limit of 0.15.
            is_equal = is_mean and math.isclose(value, rule.limit, rel_tol=1e-14, abs_tol=1e-16)
            passed = is_equal or rule.excess(value) <= 0
            noun = "mean" if is_mean else "least" if rule.side == "minimum" else "greatest"
            values = counted(score["count"], "value")
            message = f"The {noun} of {values} of '{name}' was {value:.15g}; {allowed}"
        if score["unknown"]:
            passed, message = False, f"{message} Values that are unknown: {score['unknown']}."
        if count := nameless["count"] + nameless["unknown"]:
            passed, message = False, f"{message} Scores without a name may be its own: {count}."
        if (lacking := evidence.recordings - evidence.summary.scored[name]) > 0:
            message += f" It is missing from {lacking} of {evidence.recordings} recordings."
        yield finding(rule.rule_id, passed, message, evidence.tallies[rule.rule_id])


class ScoreWatcher(RuleWatcher):
    """Finds the scores that are beyond a limit, or unknown. The verdicts do not depend on it."""

    def __init__(self, notes: Notes, spec: Spec) -> None:
        super().__init__(notes)
        self._limits = list(_limits(spec))

    def score(self, score: Score) -> None:
        for rule in (each for each in self._limits if score.name in (each.name, None)):
            place = Place.of(score.entry)
            if score.name is None or score.value is None:
                lacks = "name" if score.name is None else "value"
                self.notes.unknown(rule.rule_id, place, f"has a score without a usable {lacks}")
            elif (excess := rule.excess(score.value)) > 0:
                self.notes.breach(rule.rule_id, place, f"scored {score.value:.15g}", excess)
