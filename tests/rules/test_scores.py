"""Limits on scores, and the scores in `summarize` and `show`."""

import numpy as np
import pytest

import otel_gametrace as gt
from otel_gametrace.formats import ReadOptions, chunks, open_source
from otel_gametrace.query.reading import read_runs
from otel_gametrace.query.summary import Summary
from otel_gametrace.runs.totals import Watcher


def record(path, *values, name="mood", **options):
    with gt.record(path, **options) as recorder:
        for tick, value in enumerate(values):
            with recorder.run(session="s", actor="smith", tick=tick) as run:
                run.score(name, value)
    return path


@pytest.mark.parametrize(
    ("key", "rule_id", "equal", "beyond", "ticks"),
    [
        ("maximumMean", "scores.mean.maximum:mood", 0.15, 0.149, [1]),
        ("minimumMean", "scores.mean.minimum:mood", 0.15, 0.151, [0]),
        ("maximumValue", "scores.value.maximum:mood", 0.2, 0.05, [1, 0]),
        ("minimumValue", "scores.value.minimum:mood", 0.1, 0.11, [0]),
    ],
)
def test_equality_passes_and_a_failure_names_runs(
    verdict, tmp_path, key, rule_id, equal, beyond, ticks
):
    path = record(tmp_path / "s.jsonl", 0.1, 0.2)
    assert verdict(path, {"scores": {"mood": {key: equal}}})["passed"]
    failed = verdict(path, {"scores": {"mood": {key: beyond}}})
    assert (failed["passed"], failed["ruleId"]) == (False, rule_id)
    assert [run["tick"] for run in failed["runs"]] == ticks


def test_a_score_that_was_never_recorded_fails(verdict, tmp_path):
    path = record(tmp_path / "s.jsonl", 0, name="insults")
    failed = verdict(path, {"scores": {"insult": {"maximumMean": 1}}})
    assert not failed["passed"]
    assert failed["message"] == "The score 'insult' was never recorded. Did you mean 'insults'?"


@pytest.mark.parametrize("good", [[], [1]])
def test_a_bad_value_is_reported_and_fails(verdict, tmp_path, good):
    path = record(tmp_path / "s.jsonl", *good, float("nan"))
    failed = verdict(path, {"scores": {"mood": {"minimumMean": 0}}})
    assert (failed["passed"], [run["tick"] for run in failed["runs"]]) == (False, [len(good)])
    summary = gt.summarize(path)
    assert (summary["scores"]["mood"]["count"], summary["scores"]["mood"]["unknown"]) == (
        len(good),
        1,
    )
    assert "'mood' that were no usable number: 1" in summary["warnings"][0]


def test_a_score_without_a_name_fails_every_rule_on_scores(verdict, tmp_path):
    path = record(record(tmp_path / "s.jsonl", 1), 0, name="", mode="append")
    assert not verdict(path, {"scores": {"mood": {"minimumMean": 0}}})["passed"]
    assert gt.summarize(path)["warnings"][0].startswith("Scores without a usable name: 1.")


def test_limits_hold_for_all_recordings_together(verdict, tmp_path):
    day = tmp_path / "day"
    record(day / "1.jsonl", 1, 1, 1)
    record(day / "2.jsonl", 0)
    record(day / "3.jsonl", 5, name="gold")
    failed = verdict(day, {"scores": {"mood": {"minimumMean": 0.8}}})
    assert failed["message"] == (
        "The mean of 4 values of 'mood' was 0.75; the minimum is 0.8. "
        "It is missing from 1 of 3 recordings."
    )
    assert [run["file"] for run in failed["runs"]] == [str(day / "2.jsonl")]


def test_numpys_values_are_scores_and_labels(tmp_path):
    values = np.True_, np.False_, np.float32(0.5), np.int64(-4), np.float64("nan")
    path = record(tmp_path / "s.jsonl", *values, labels={"hard": np.True_})
    assert gt.summarize(path)["scores"] == {
        "mood": {"count": 4, "unknown": 1, "mean": -0.625, "minimum": -4, "maximum": 1}
    }
    assert gt.read(path).labels["hard"] is True


def test_the_commands_print_them(gametrace, tmp_path):
    path = record(tmp_path / "s.jsonl", 0.5, None, labels={"prompt": "new", "hard": True})
    lines = gametrace("summarize", path, "--format", "text").out.splitlines()
    assert ["mood", "1", "0.5", "0.5", "0.5", "1"] in map(str.split, lines)
    shown = gametrace("show", path, "--format", "text").out
    assert "  score    mood 0.5\n  labels   prompt=new, hard=true\n" in shown
    assert "  score    mood unknown\n" in shown
    assert gt.show(path)["runs"][0]["scores"] == [{"name": "mood", "value": 0.5}]


def test_the_plugin_sees_them(game_recorder, game_trace):
    game_recorder.score("won", True)
    assert [(it.name, it.value) for it in game_trace.scores()] == [("won", 1)]
    with pytest.raises(AssertionError, match=r"FAIL scores\.value\.maximum:won"):
        game_trace.assert_passes({"scores": {"won": {"maximumValue": 0}}})


class Labelled(Summary, Watcher):
    """Notes the labels of each run and score that it is shown."""

    def __init__(self):
        super().__init__([self])
        self.seen = []

    def run(self, run, figures):
        self.seen.append((run.first.sequence, run.labels))

    def score(self, score):
        self.seen.append((score.entry.sequence, score.labels))

    def extend(self, later):
        super().extend(later)
        self.seen += later.seen


@pytest.mark.parametrize("second", ["old", "new"])
@pytest.mark.parametrize("has_late_ones", [False, True])
def test_reading_in_chunks_gives_the_same(tmp_path, monkeypatch, second, has_late_ones):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 5000)
    monkeypatch.setattr(chunks, "parallel_map", lambda work, items, _: list(map(work, items)))
    path = tmp_path / "s.jsonl"
    for prompt in ("old", second):
        with gt.record(path, mode="append", labels={"prompt": prompt}) as recorder:
            for number in range(30):
                with recorder.run(session="s", actor="smith", labels={"seed": number}) as run:
                    run.score("mood", number / 7)
                    recorder.score("gold", number)
                if has_late_ones:
                    run.score("judged", 1)

    for new in (Summary, Labelled):
        whole, parted = (read_runs(open_source(path, ReadOptions()), new, n) for n in (1, 2))
        assert parted.to_json() == whole.to_json()
        assert whole.to_json()["scores"]["mood"]["count"] == 60
    assert sorted(parted.seen) == sorted(whole.seen)
    assert max(parted.seen)[1]["prompt"] == second
