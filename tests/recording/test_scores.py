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
