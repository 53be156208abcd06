"""A total in which a game counts twice, as a copy or as a rerun, says so."""

import shutil

import pytest

import otel_gametrace as gt

COUNT = "select count(*) as n from runs"
TOTALS = ["summarize", "perf", "evaluate", "query", "convert"]


def play(path):
    with gt.record(path, capture="all") as recorder, recorder.run(session="s", actor="a"):
        pass
    return path


@pytest.fixture
def game(tmp_path):
    return play(tmp_path / "day/game.jsonl")


@pytest.fixture
def rerun(game):
    with gt.rerun(game, out=(out := game.with_name("again.jsonl"))):
        play(game)
    return out


@pytest.fixture
def warnings_of(gametrace, tmp_path):
    (spec := tmp_path / "spec.json").write_text('{"minimumRuns": 1}')
    more = {
        "evaluate": ["--spec", spec],
        "query": [COUNT],
        "convert": ["--to", "parquet", "--out", tmp_path / "tables"],
    }

    def run(command, *paths):
        result = gametrace(command, *more.get(command, ()), *paths)
        assert result.code == 0, result.err
        return result.err

    return run


@pytest.mark.parametrize("command", TOTALS)
def test_a_rerun_among_other_recordings(command, game, rerun, warnings_of):
    assert f"Reruns that count here as further games: {rerun}." in warnings_of(command, game.parent)
    assert "Reruns" not in warnings_of(command, rerun)


@pytest.mark.parametrize("command", TOTALS)
def test_two_copies_of_a_file(command, game, warnings_of):
    copy = shutil.copy(game, game.with_name("the-copy.jsonl"))
    assert f"{copy} has the id of {game}. Both count." in warnings_of(command, game.parent)
    assert "Both count" not in warnings_of(command, game, play(game.with_name("other.jsonl")))


def test_sql_can_tell_a_rerun(game, rerun):
    with pytest.warns(UserWarning, match="Reruns"):
        rows = gt.sql("select file, rerun_of from runs order by file", game.parent)
    original = gt.verify(game)["recordingId"]
    assert [tuple(it.values()) for it in rows] == [(str(rerun), original), (str(game), None)]


def test_a_rerun_in_a_subfolder_is_no_game_that_was_missed(game, rerun, warnings_of):
    (below := game.with_name("rerun")).mkdir()
    rerun.rename(below / rerun.name)
    assert warnings_of("summarize", game.parent) == ""


def test_folders_of_tables(game, rerun, warnings_of, tmp_path):
    warnings_of("convert", game)
    first, second = (tmp_path / "tables").rename(tmp_path / "first"), tmp_path / "tables"
    warnings_of("convert", game)
    assert f"{game} in {second} has the id of {game} in {first}" in warnings_of(
        "query", first, second
    )
    assert f"{game} in {first} has the id of {game}." in warnings_of("query", first, game)
    assert warnings_of("query", first, first, play(tmp_path / "other.jsonl")) == ""
    warnings_of("convert", rerun)
    assert f"further games: {rerun} in {second}." in warnings_of("query", first, second)
