"""Confidence intervals for the difference between two means. docs/compare.md has the method."""

import math
from collections.abc import Sequence
from itertools import pairwise

from otel_gametrace.runs.numbers import mean

Interval = tuple[float, float]


def unpaired(a: Sequence[float], b: Sequence[float], risk: float) -> Interval:
    """For the mean of `b` less that of `a`. It misses the truth with the probability `risk`.

    This is Welch's interval, or Student's where that is wider, which takes groups of unequal size.
    Welch's alone is too narrow when the smaller group happens to lack a rare event.
    """
    step, na, nb = _step([*a, *b]), len(a), len(b)
    va, vb = _variance(a, step), _variance(b, step)
    squared_error = va / na + vb / nb
    freedom = 1 / (
        (va / na / squared_error) ** 2 / (na - 1) + (vb / nb / squared_error) ** 2 / (nb - 1)
    )
    pooled = ((na - 1) * va + (nb - 1) * vb) / (na + nb - 2) * (1 / na + 1 / nb)
    margin = max(
        t_quantile(risk, freedom) * math.sqrt(squared_error),
        t_quantile(risk, na + nb - 2) * math.sqrt(pooled),
    )
    return _around(mean(b) - mean(a), margin)


def paired(a: Sequence[float], b: Sequence[float], risk: float) -> Interval:
    """As `unpaired`, where `a[i]` and `b[i]` belong together."""
    changes = rounded([later - earlier for earlier, later in zip(a, b, strict=True)], [*a, *b])
    step = abs(changes[0]) or _step([*a, *b])
    error = math.sqrt(_variance(changes, step) / len(changes))
    return _around(mean(changes), t_quantile(risk, len(changes) - 1) * error)


def rounded(values: Sequence[float], among: Sequence[float]) -> list[float]:
    """To 12 digits of the largest of `among`, so that rounding errors pass for no difference."""
    largest = max(1e-9, max(map(abs, among), default=0))
    return [round(value, 11 - math.floor(math.log10(largest))) for value in values]


def _around(middle: float, margin: float) -> Interval:
    return middle - margin, middle + margin


def _step(values: Sequence[float]) -> float:
    """The least difference between two values. If all are equal it is their size, or else 1."""
    gaps = (above - below for below, above in pairwise(sorted(set(values))))
    return min(gaps, default=abs(values[0]) or 1)


def _variance(values: Sequence[float], step: float) -> float:
    """Values that are all equal prove no certainty, so they count as if one were a `step` off."""
    if min(values) == max(values):
        return step**2 / len(values)
    middle = mean(values)
    return math.fsum((value - middle) ** 2 for value in values) / (len(values) - 1)


def t_quantile(risk: float, freedom: float) -> float:
    """The value whose size Student's t exceeds with the probability `risk`."""
    low, high = 0.0, 1.0
    while _t_tails(high, freedom) > risk:
        low, high = high, 2 * high
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_tails(middle, freedom) > risk else (low, middle)
    return high


def _t_tails(t: float, freedom: float) -> float:
    x = freedom / (freedom + t * t)
    return _beta(x, freedom / 2, 0.5) if x < 0.5 else 1 - _beta(1 - x, 0.5, freedom / 2)


def _beta(x: float, a: float, b: float) -> float:
    """The regularized incomplete beta function, by a series that is quick for `x` up to a half."""
    term, total, n = 1.0, 1.0, 0
    while term > total * 1e-17:
        term *= x * (a + b + n) / (a + 1 + n)
        total, n = total + term, n + 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return total / a * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta)
