"""The statistics of `compare`: against SciPy, and in seeded simulations."""

import random
from collections import Counter

import pytest
from scipy import stats

from otel_gametrace.rules import intervals
from otel_gametrace.rules.comparison import figures_of
from otel_gametrace.rules.samples import Sample
from otel_gametrace.runs.totals import Totals


@pytest.mark.parametrize("freedom", [1, 1.5, 2, 7.3, 38, 1998, 10**6])
@pytest.mark.parametrize("risk", [0.5, 0.025, 1e-3, 1e-5])
def test_quantiles_agree_with_scipy(risk, freedom):
    expected = stats.t.isf(risk / 2, freedom)
    assert intervals.t_quantile(risk, freedom) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("count", [2, 5, 20, 1000])
def test_intervals_agree_with_scipy(count):
    dice = random.Random(count)
    a, b = ([dice.lognormvariate(0, spread) for _ in range(count)] for spread in (0.5, 1))
    welch = stats.ttest_ind(b, a, equal_var=False).confidence_interval(0.99)
    assert intervals.unpaired(a, b, 0.01) == pytest.approx(tuple(welch), rel=1e-6)
    pairs = stats.ttest_rel(b, a).confidence_interval(0.99)
    assert intervals.paired(a, b, 0.01) == pytest.approx(tuple(pairs), rel=1e-6)


def test_with_a_small_quiet_group_the_interval_is_students():
    a, b = [0, 0, 0, 0, 0.1], [0, 1] * 15
    student = stats.ttest_ind(b, a).confidence_interval(0.99)
    assert intervals.unpaired(a, b, 0.01) == pytest.approx(tuple(student), rel=1e-6)
    assert student.low < 0 < stats.ttest_ind(b, a, equal_var=False).confidence_interval(0.99).low


@pytest.mark.parametrize("interval", [intervals.unpaired, intervals.paired])
def test_equal_values_are_no_certainty(interval):
    assert interval([0] * 3, [1] * 3, 0.025)[0] < 0 < interval([0] * 8, [1] * 8, 0.025)[0]
    low, high = interval([0] * 20, [0] * 20, 0.025)
    assert low < -0.1 < 0.1 < high


def game(dice, rate):
    """Ten runs or so. Each game has a mood of its own, so its runs are not independent."""
    runs, mood = dice.randint(6, 14), dice.betavariate(8 * rate, 8 * (1 - rate))
    size, pace = dice.lognormvariate(6, 0.6), dice.lognormvariate(6, 0.4)
    tokens = sum(int(size * dice.lognormvariate(0, 0.5)) for _ in range(runs))

    def count(chance):
        return sum(dice.random() < chance for _ in range(runs))

    tools = Counter({f"tool-{n}": count(dice.random() / 3**n) for n in range(6)})
    failed = min(tools.total(), count(0.05))
    totals = Totals(runs=runs, model_calls=runs, model_errors=count(0.02), known_tokens=tokens)
    totals.costs = [(0, tokens * dice.uniform(1, 3) / 1e6)]
    totals.failed_tools, totals.successful_tools = failed, tools.total() - failed
    scores = {
        "insult": [dice.random() < mood for _ in range(runs)],
        "won": [dice.random() < 0.3],
        "gold": [dice.paretovariate(1.5)],
    }
    times = [pace * dice.expovariate(1) for _ in range(runs)]
    totals.failed_or_unfinished_runs = count(0.03)
    return Sample(totals=totals, times=times, tools=+tools, scores=scores)


def simulate(rounds, rates, sizes=(20, 20), is_paired=False):
    dice = random.Random(1)
    for _ in range(rounds):
        a, b = ([game(dice, rate) for _ in range(n)] for rate, n in zip(rates, sizes, strict=True))
        figures = figures_of(a, b, is_paired)
        assert len(figures) >= 14
        yield {each["name"]: each["verdict"] for each in figures if each["verdict"] != "unclear"}


@pytest.mark.parametrize(
    ("sizes", "is_paired"), [((20, 20), False), ((20, 20), True), ((5, 5), False), ((40, 8), False)]
)
def test_groups_that_do_not_differ_raise_an_alarm_at_most_5_times_in_100(sizes, is_paired):
    assert sum(map(bool, simulate(400, (0.6, 0.6), sizes, is_paired))) <= 20


@pytest.mark.parametrize("is_paired", [False, True])
def test_a_fall_from_0_6_to_0_2_is_found_at_least_9_times_in_10(is_paired):
    results = simulate(100, (0.6, 0.2), is_paired=is_paired)
    assert sum(each.get("score:insult") == "lower" for each in results) >= 90


@pytest.mark.parametrize(("slower", "verdict"), [(4, "unclear"), (6, "higher")])
def test_a_shift_of_a_few_milliseconds_is_unclear(slower, verdict):
    a, b = ([Sample(times=[shift + n / 1000]) for n in range(20)] for shift in (0, slower))
    (figure,) = [each for each in figures_of(a, b) if each["name"] == "latency"]
    assert (figure["low"] > 0, figure["verdict"]) == (True, verdict)
