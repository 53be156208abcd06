"""`compare`, from recordings to verdicts. test_intervals.py has the statistics."""

import random
import shutil

import httpx
import numpy
import pytest
from markdown_it import MarkdownIt

import otel_gametrace as gt


def play(recorder, *, session="s", scores=(1,), name="insult", tokens=100, cost=0.5, tools=()):
    for value in scores:
        with recorder.run(session=session, actor="knight") as run:
            with run.model_call(provider="openai", model="gpt-5") as call:
                call.usage(input_tokens=tokens, output_tokens=0, cost=cost)
                call.response(result="Coward!" if value else "Well met, friend.")
            for tool in tools:
                with run.tool(tool):
                    pass
            if value is not None:
                run.score(name, value)


def group(folder, plays, capture=None):
    for seed, options in enumerate(plays):
        labels = {"seed": options.get("seed", seed)}
        with gt.record(folder / f"{seed}.jsonl", labels=labels, capture=capture) as recorder:
            play(recorder, **{key: value for key, value in options.items() if key != "seed"})
    return folder


def by_name(report):
    return {each["name"]: each for each in report["figures"]}


def verdicts(report):
    """Without the times, which are real."""
    clear = (each for each in report["figures"] if each["verdict"] != "unclear")
    return {each["name"]: each["verdict"] for each in clear if "latency" not in each["name"]}


@pytest.fixture(scope="module")
def duels(tmp_path_factory):
    """One model insults in 20 games, and the other in 12."""
    folder = tmp_path_factory.mktemp("duels")
    return [
        group(folder / name, [{"scores": [int(seed < rude)]} for seed in range(20)], "all")
        for name, rude in (("a", 20), ("b", 12))
    ]


def test_20_rude_games_are_told_from_12(duels, gametrace):
    report = gametrace("compare", *duels).json
    assert verdicts(report) == {"score:insult": "lower"}
    figure = by_name(report)["score:insult"]
    assert (figure["a"], figure["b"], figure["countA"]) == (1, 0.6, 20)
    assert figure["low"] < -0.4 < figure["high"] < 0
    assert (by_name(report)["cost"]["a"], by_name(report)["tokens"]["b"]) == (0.5, 100)
    assert report == gt.compare(*duels) == gametrace("compare", *duels, "--workers", 2).json


@pytest.mark.parametrize(
    ("condition", "code", "words"),
    [
        ("score:insult=lower", 2, "score:insult is lower."),
        ("score:insult=higher", 0, ""),
        ("scored:insult=lower", 0, ""),
        ("score:insults=higher", 2, "Did you mean score:insult?"),
        ("tool:stab=higher", 0, "No play has tool:stab"),
        ("costs=higher", 1, "names no figure"),
        ("cost=worse", 1, "NAME=higher"),
    ],
)
def test_fail_if(duels, gametrace, condition, code, words):
    result = gametrace("compare", *duels, "--fail-if", condition, "--format", "text")
    assert (result.code, words in result.out + result.err) == (code, True)


def test_many_runs_of_one_game_are_one_play(tmp_path):
    a, b = (group(tmp_path / str(value), [{"scores": [value] * 50}]) for value in (0, 1))
    report = gt.compare(a, b, fail_if="score:insult=higher")
    assert (verdicts(report), report["a"]) == ({}, {"unit": "recording", "count": 1})
    assert "One play cannot show" in report["warnings"][0]
    assert report["problems"] == ["score:insult may be higher: too few plays have it."]


def test_copies_of_one_game_are_one_play(duels, tmp_path):
    for number in range(20):
        shutil.copy(duels[1] / "19.jsonl", tmp_path / f"{number}.jsonl")
    report = gt.compare(duels[0], tmp_path)
    assert (verdicts(report), report["b"]["count"]) == ({}, 1)
    assert "copies" in report["warnings"][0]


def test_the_sessions_of_a_single_recording_are_its_plays(duels, tmp_path):
    with gt.record(tmp_path / "s.jsonl", capture="all") as recorder:
        for seed in range(20):
            play(recorder, session=seed, scores=[0, 0], tools=["bow"])
        recorder.score("fun", 3)

    def words(recording):
        return [(run, len(run.model_calls[0].text.split())) for run in recording.runs()]

    report = gt.compare(duels[0], tmp_path, scores=[words])
    assert report["b"] == {"unit": "session", "count": 20}
    expected = {"score:insult": "lower", "score:words": "higher", "tool:bow": "higher"}
    assert verdicts(report) == expected
    assert "in no session is left out: score:fun" in report["warnings"][0]


def test_pairs_find_what_the_seeds_hide(tmp_path):
    dice = random.Random(1)
    sizes = [dice.randrange(100, 5000) for _ in range(12)]
    a = group(tmp_path / "a", [{"tokens": size} for size in sizes])
    # Another order, seeds as text, one seed twice, and one that the other group lacks.
    later = [{"seed": str(n), "tokens": size + 40 + n} for n, size in enumerate(sizes)]
    b = group(tmp_path / "b", [*reversed(later), later[0], {"seed": 99}])
    assert verdicts(gt.compare(a, b)) == {}
    report = gt.compare(a, b, pair_by="seed")
    assert (verdicts(report), report["b"]["count"]) == ({"tokens": "higher"}, 12)
    assert (by_name(report)["runs"]["b"], report["pairedBy"]) == (1, "seed")
    assert report["warnings"] == [
        "Plays of one group that share a seed count as one: 0.",
        "Left out, since only one group has that seed: 99.",
    ]
    with pytest.raises(gt.InvalidInputError, match="no value of it is in both"):
        gt.compare(a, b, pair_by="sead")


def test_a_label_that_varies_within_a_play_cannot_pair(duels, tmp_path):
    with gt.record(tmp_path / "s.jsonl") as recorder:
        for seed in range(2):
            with recorder.run(session="s", actor="knight", labels={"seed": seed}):
                pass
    with pytest.raises(gt.InvalidInputError, match="several values: 0, 1"):
        gt.compare(duels[0], tmp_path, pair_by="seed")


def test_a_score_that_is_recorded_only_when_it_happens(duels, tmp_path):
    b = group(tmp_path, [{"scores": [1 if seed < 8 else None]} for seed in range(20)])
    report = gt.compare(duels[0], b)
    assert verdicts(report) == {"scored:insult": "lower"}
    assert not gt.compare(duels[0], b, fail_if="score:insult=lower")["passed"]
    assert (by_name(report)["scored:insult"]["b"], by_name(report)["score:insult"]["b"]) == (0.4, 1)


@pytest.mark.parametrize("pair_by", [None, "seed"])
@pytest.mark.parametrize(
    ("odd", "name"), [({"cost": None}, "cost"), ({"scores": [1, float("nan")]}, "score:insult")]
)
def test_what_is_unknown_in_one_play_is_unknown_and_fails(duels, tmp_path, odd, name, pair_by):
    b = group(tmp_path, [{}, {}, {}, odd])
    report = gt.compare(duels[0], b, pair_by=pair_by, fail_if=[f"{name}=higher"])
    figure = by_name(report)[name]
    assert (figure["b"], figure["low"], figure["note"]) == (None, None, "unknown in 1 play")
    assert (figure["a"] is None, report["passed"]) == (False, False)


def test_tools_that_were_asked_for_and_not_recorded_are_unknown(duels, tmp_path):
    group(tmp_path, [{}, {}])
    with (
        gt.record(tmp_path / "x.jsonl") as recorder,
        recorder.run(session="s", actor="knight") as run,
        run.model_call(provider="openai", model="gpt-5") as call,
    ):
        call.response(requested_tools=["stab"])
    report = gt.compare(duels[0], tmp_path, fail_if=["tool:stab=higher"])
    assert report["problems"] == ["tool:stab may be higher: unknown in 1 play."]


def test_rounding_errors_are_no_difference(tmp_path):
    a = group(tmp_path / "a", [{"scores": [0.1 + 0.2]}] * 20)
    b = group(tmp_path / "b", [{"scores": [0.3]}] * 20)
    assert verdicts(gt.compare(a, b)) == verdicts(gt.compare(a, b, pair_by="seed")) == {}


def test_a_broken_recording_stops_it_or_is_left_out(duels, tmp_path, gametrace):
    b = shutil.copytree(duels[1], tmp_path / "b")
    (b / "3.jsonl").write_bytes((b / "3.jsonl").read_bytes().replace(b'"value":1', b'"value":0'))
    assert gametrace("compare", duels[0], b).code == 1
    result = gametrace("compare", duels[0], b, "--skip-broken")
    assert (result.code, result.json["b"]["count"], "3.jsonl" in result.err) == (2, 19, True)


@pytest.fixture
def scorer(tmp_path, request):
    def write(body):
        path = tmp_path / f"scorer_{abs(hash((request.node.name, body)))}.py"
        path.write_text(f"print('loaded')\ndef rude(recording):\n    print('hello')\n    {body}\n")
        return f"{path}:rude"

    return write


RUDE = "return any('Coward' in (c.text or '') for r in recording.runs() for c in r.model_calls)"


def test_a_function_scores_afterwards(duels, gametrace, scorer):
    figures = by_name(gametrace("compare", *duels, "--score", scorer(RUDE)).json)
    assert figures["score:rude"] == figures["score:insult"] | {"name": "score:rude"}


def test_a_function_that_reads_what_was_not_captured_gives_no_score(duels, tmp_path, scorer):
    report = gt.compare(duels[0], group(tmp_path / "b", [{}] * 20), scores=scorer(RUDE))
    assert (verdicts(report), by_name(report)["score:rude"]["b"]) == ({}, None)
    assert "read `text` of a call that lacks it" in report["warnings"][0]


@pytest.mark.parametrize(
    ("body", "words"),
    [("return 1 / 0", "ZeroDivisionError"), ("return '1'", "not str"), ("exit(0)", "SystemExit")],
)
def test_a_function_that_fails_is_an_error(duels, gametrace, scorer, body, words):
    result = gametrace("compare", *duels, "--score", scorer(body), "--skip-broken")
    assert (result.code, words in result.err, "0.jsonl" in result.err) == (1, True, True)


def test_the_plot_crosses_zero_only_where_the_verdict_is_unclear(duels, gametrace):
    lines = gametrace("compare", *duels, "--format", "text").out.splitlines()
    (row,) = [line.split() for line in lines if line.startswith("score:insult")]
    assert row[:3] + row[-2:] == ["score:insult", "1", "0.6", "[=======].:..........", "lower"]


def test_names_stay_text(tmp_path, gametrace):
    name = "a|<b>`x`[l](u)@all"
    a, b = (group(tmp_path / side, [{"name": name, "tools": [name]}] * 2) for side in "ab")
    text = gametrace("compare", a, b, "--format", "markdown", "--fail-if", f"score:{name}!=lower")
    page = MarkdownIt("commonmark").enable("table").render(text.out)
    assert page.count("<code>score:a|&lt;b&gt;`x`[l](u)@all</code>") == 1
    assert "<b>" not in page
    assert "<a " not in page


def test_a_baseline_keeps_its_verdict_and_warns_of_noise(tmp_path):
    dice = random.Random(2)
    base, noisy, worse = (
        group(tmp_path / str(extra), [{"tokens": dice.randrange(1000) + extra} for _ in range(10)])
        for extra in (0, 150, 3000)
    )
    spec = {"baseline": {"maximumTokenIncrease": 0}}
    reports = [gt.evaluate(each, spec, baseline=base) for each in (noisy, worse, base)]
    assert [each["passed"] for each in reports] == [False, False, True]
    assert ["within noise" in str(each["warnings"]) for each in reports] == [True, False, False]
    single = gt.evaluate(worse / "0.jsonl", spec, baseline=base / "0.jsonl")
    assert "may be noise" in single["warnings"][0]


@pytest.mark.parametrize("value", [numpy.bool_(True), numpy.float32(1), numpy.ones(3), [1, True]])
def test_a_function_may_give_numpys_numbers(duels, value):
    assert by_name(gt.compare(*duels, scores=lambda _: value))["score:<lambda>"]["b"] == 1


def test_a_baseline_says_what_it_could_not_compare(tmp_path):
    folder = group(tmp_path, [{"cost": None}])
    report = gt.evaluate(folder, {}, baseline=folder)
    assert report["warnings"] == ["Not compared, since it is unknown in the baseline: cost."]


def test_a_rerun_is_no_game_that_cost_nothing(tmp_path):
    def ask(path, cost):
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": cost}
        reply = {"choices": [{"message": {"role": "assistant", "content": "No."}}], "usage": usage}
        transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
        with (
            gt.record(path, capture="all") as recorder,
            httpx.Client(transport=transport) as client,
        ):
            recorder.instrument_models()
            client.post("http://localhost/chat/completions", json={"model": "m", "messages": []})

    old, new, again = (tmp_path / name for name in ("old", "new", "again"))
    for number in range(8):
        ask(old / f"{number}.jsonl", 2)
        ask(new / f"{number}.jsonl", 3)
        with gt.rerun(new / f"{number}.jsonl"):
            ask(new / f"{number}.jsonl", 3)
    report = gt.compare(old, new)
    assert (verdicts(report), by_name(report)["cost"]["b"]) == ({"cost": "higher"}, 3)
    assert "as reruns" in report["warnings"][0]
    spec = {"baseline": {"maximumCostIncrease": 0.1}}
    assert "is a rerun" in gt.evaluate(new, spec, baseline=old)["findings"][0]["message"]
    shutil.copytree(new, again, ignore=shutil.ignore_patterns("?.jsonl"))
    figures = by_name(gt.compare(old, again))
    assert (figures["cost"]["b"], figures["latency"]["b"], figures["tokens"]["b"]) == (
        None,
        None,
        10,
    )
