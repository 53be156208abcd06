"""Scores and labels, from the Recorder to the reader."""

from decimal import Decimal

import pytest

import otel_gametrace as gt


def test_a_run_has_the_labels_of_its_own_launch_and_its_scores(tmp_path):
    path = tmp_path / "s.jsonl"
    for labels in ({"prompt": "old", "seed": 1}, {"prompt": "new"}, None):
        with gt.record(path, mode="append", labels=labels) as recorder:
            with recorder.run(session="s", actor="smith", tick=3, labels={"seed": 7}) as run:
                run.score("insult", True)
                recorder.score("won", 0.5, session="s", tick=4)
            run.score("judged", -2)

    recording = gt.read(path)
    runs = list(recording.runs())
    expected = [{"prompt": "old", "seed": 7}, {"prompt": "new", "seed": 7}, {"seed": 7}]
    assert [run.labels for run in runs] == expected
    assert [[(it.name, it.value) for it in run.scores] for run in runs] == [[("insult", 1)]] * 3
    assert len(recording.scores) == 9
    assert [
        (it.name, it.value, it.actor_id, it.tick, it.labels) for it in recording.scores[:3]
    ] == [
        ("insult", 1, "smith", 3, expected[0]),
        ("won", 0.5, None, 4, {"prompt": "old", "seed": 1}),
        ("judged", -2, "smith", 3, expected[0]),
    ]
    assert recording.summary["unfinishedRuns"] == 0


class Broken:
    def __index__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "value",
    [float("nan"), float("-inf"), "0.5", None, 10**400, 1e308, [1], Decimal("sNaN"), Broken()],
    ids=lambda value: type(value).__name__,
)
def test_a_bad_value_is_recorded_as_unknown(tmp_path, caplog, value):
    with gt.record(tmp_path / "s.jsonl") as recorder:
        recorder.score("mood", value)
        recorder.score("mood", value)

    assert [(it.name, it.value) for it in gt.read(tmp_path / "s.jsonl").scores] == [
        ("mood", None)
    ] * 2
    assert caplog.text.count("A score of 'mood' is recorded as unknown") == 1


@pytest.mark.parametrize("name", ["", " ", None, "two\nlines", {"a": 1}])
def test_a_bad_name_is_recorded_as_unknown(tmp_path, name):
    with gt.record(tmp_path / "s.jsonl") as recorder:
        recorder.score(name, 1)

    assert [(it.name, it.value) for it in gt.read(tmp_path / "s.jsonl").scores] == [(None, 1)]


def play(path, score=None):
    with gt.record(path, world=gt.JsonWorld({"gold": 0}), capture="all") as recorder:
        if score is not None:
            recorder.score("before", score, tick=99)
        with recorder.run(session="s", actor="smith", tick=1, labels={"seed": 7}) as run:
            run.mutate("json.merge", {"gold": recorder.remember("dice", lambda: 3)})
            if score is not None:
                run.score("mood", score)
    return path


def test_scores_measure_a_game_and_do_not_make_it_another(tmp_path):
    plain, scored = play(tmp_path / "plain.jsonl"), play(tmp_path / "scored.jsonl", 1)
    assert gt.diff(plain, scored)["passed"]
    for original in (plain, scored):
        with gt.rerun(original) as rerun:
            play(original, 2)
        assert rerun.result["passed"], rerun.result["problems"]
        assert [it.value for it in gt.read(rerun.path).scores] == [2, 2]


def test_copies_keep_scores_or_say_what_they_leave_out(gametrace, tmp_path):
    path, bare, theirs = play(tmp_path / "s.jsonl", 1), tmp_path / "b.jsonl", tmp_path / "t.jsonl"
    assert gametrace("convert", path, "--strip-content", "--out", bare).code == 0
    assert gt.read(bare).scores == gt.read(path).scores

    result = gametrace("convert", path, "--to", "opengameagent", "--out", theirs)
    assert "Left out 2 entries outside any run" in result.err
    assert [(it.name, it.value, it.labels) for it in gt.read(theirs).scores] == [
        ("mood", 1, {"seed": 7})
    ]
