"""A day of recordings: subfolders, and the few files among many that cannot be read."""

import gzip
import json
import os
import shutil

import pytest

import otel_gametrace as gt
from benchmarks.recordings import write_opengameagent
from otel_gametrace.formats import inputs
from tests.support.records import rechained, record_sales


def edit_near_the_end(path):
    before, _, after = path.read_bytes().rpartition(b"sell_item")
    path.write_bytes(before + b"give_item" + after)


@pytest.fixture
def day(tmp_path):
    """Six runs in three recordings, of which two are in subfolders."""
    for runs, name in enumerate(("a", "eu/b", "us/west/c", ".trash/d"), 1):
        (path := tmp_path / "day" / f"{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
        record_sales(path, runs)
    return tmp_path / "day"


@pytest.fixture
def spoiled(day):
    """The files that are added to the day: edited, of no format, and rotated but ruined."""
    edit_near_the_end(record_sales(day / "eu/edited.jsonl", 5))
    (day / "eu/junk.jsonl").write_bytes(b"\0" * 100)
    record_sales(day / "eu/rotated.jsonl", 9, max_file_bytes=12_000).write_bytes(b"ruined")
    return [day / f"eu/{name}.jsonl" for name in ("edited", "junk", "rotated")]


def test_subfolders_are_read_only_on_request(day, gametrace):
    assert gametrace("summarize", day).json["toolCalls"] == 1
    assert gametrace("summarize", day, "--recursive").json["toolCalls"] == 6
    assert gt.perf(day, recursive=True)["attempts"] == 6
    assert len(gt.verify(day, recursive=True)["recordings"]) == 3
    assert len(gt.show(day, recursive=True)["runs"]) == 6
    assert gt.evaluate(day, {"minimumRuns": 6}, recursive=True)["passed"]


@pytest.mark.parametrize("command", ["verify", "summarize", "perf", "show", "verify --skip-broken"])
def test_what_a_folder_holds_and_was_not_read_is_warned_of(command, day, gametrace):
    (day / "new.jsonl").touch()
    (day / "old.jsonl.gz").write_bytes(gzip.compress((day / "eu/b.jsonl").read_bytes()))
    (day / "textures.zip").write_bytes(b"PK\x03\x04")
    result = gametrace(*command.split(), day)
    empty, packed, below = result.json["warnings"][:3]
    assert (result.code, empty) == (0, f"Empty, and not read: {day / 'new.jsonl'}.")
    assert packed == f"Compressed, and not read: {day / 'old.jsonl.gz'}. Unpack them first."
    assert f"{day / 'eu/b.jsonl'}. --recursive" in below
    assert all(each in result.err for each in (empty, packed, below))


def test_a_folder_with_nothing_readable_says_what_it_holds(tmp_path, gametrace):
    (tmp_path / "old.jsonl.1.gz").write_bytes(gzip.compress(b"{}"))
    result = gametrace("summarize", tmp_path)
    assert (result.code, "old.jsonl.1.gz. Unpack" in result.err) == (1, True)


def test_only_subfolders_with_further_games_are_warned_of(day, monkeypatch):
    assert gt.summarize(day, recursive=True)["warnings"] == []
    assert gt.summarize([day, day / "eu", day / "us/west"])["warnings"] == []
    (day / "eu/b.jsonl").write_text('{"not": "a recording"}')
    assert "c.jsonl. --recursive" in gt.summarize(day)["warnings"][0]
    monkeypatch.setattr(inputs, "_GLANCE_ALL", 1)
    assert gt.summarize(day)["warnings"] == []


def test_a_folder_of_subfolders_names_the_option_if_there_is_one(day, gametrace):
    assert "--recursive" in gametrace("perf", day / "us").err
    assert "has subfolders. Name one of them." in gametrace("replay", day / "us").err


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege there")
def test_a_linked_folder_is_read_once(day, tmp_path):
    shutil.move(day / "eu", tmp_path / "eu")
    (day / "eu").symlink_to(tmp_path / "eu")
    (day / "us/up").symlink_to(day)
    assert gt.summarize(day, recursive=True)["toolCalls"] == 6


@pytest.mark.parametrize(
    "command", ["summarize", "perf", "show", "summarize --workers 2", "perf --workers 2"]
)
def test_nothing_of_a_broken_recording_is_in_the_result(command, day, request, gametrace):
    arguments = [*command.split(), day, "--recursive"]
    sound = gametrace(*arguments, "--skip-broken")
    assert (sound.code, sound.json["skipped"]) == (0, [])
    spoiled = request.getfixturevalue("spoiled")
    assert gametrace(*arguments).code == 1
    result = gametrace(*arguments, "--skip-broken")
    assert result.code == 2
    assert sorted(each["file"] for each in result.json["skipped"]) == list(map(str, spoiled))
    assert all(f"Left out {path}" in result.err for path in spoiled)
    apart = dict.fromkeys(("skipped", "warnings", "complete"))
    assert result.json | apart == sound.json | apart


def test_verify_still_gives_a_broken_chain_its_verdict(day, spoiled):
    report = gt.verify(day, recursive=True, skip_broken=True)
    assert (report["verdict"], report["passed"], len(report["recordings"])) == ("broken", False, 4)
    assert sorted(each["file"] for each in report["skipped"]) == list(map(str, spoiled[1:]))
    spoiled[0].unlink()
    assert not gt.verify(day, recursive=True, skip_broken=True)["passed"]


def test_skipping_never_makes_evaluate_pass(day, spoiled, gametrace, tmp_path):
    (spec := tmp_path / "spec.json").write_text(json.dumps({"minimumRuns": 1}))
    options = ["--recursive", "--skip-broken", "--junit", tmp_path / "junit.xml"]
    result = gametrace("evaluate", day, "--spec", spec, *options)
    verdicts = [each["passed"] for each in result.json["findings"]]
    assert (result.code, result.json["passed"], verdicts) == (2, False, [True, False])
    assert result.json["summary"]["toolCalls"] == 6
    assert 'failures="1"' in (tmp_path / "junit.xml").read_text()
    against = gt.evaluate(day / "a.jsonl", {}, baseline=day / "eu", skip_broken=True)
    assert (against["passed"], against["findings"][-1]["ruleId"]) == (False, "skipped")


@pytest.mark.parametrize("command", ["summarize", "show"])
def test_details_that_are_no_json_behind_a_sound_chain(command, day, gametrace):
    path = record_sales(day / "b.jsonl")
    path.write_bytes(rechained(path.read_bytes().replace(b'"usage":{', b'"usage":{"\xff":1,')))
    result = gametrace(command, day, "--skip-broken")
    assert [each["file"] for each in result.json["skipped"]] == [str(path)]


def test_no_result_is_given_if_nothing_can_be_read(spoiled, gametrace):
    for path in spoiled[:2]:
        result = gametrace("summarize", path, "--skip-broken")
        assert (result.code, result.out, path.name in result.err) == (1, "", True)
    assert gametrace("perf", spoiled[0].with_name("typo.jsonl"), "--skip-broken").code == 1


def test_a_skipped_file_is_not_written_over(day, spoiled, gametrace):
    result = gametrace("summarize", day / "eu", "--skip-broken", "--out", spoiled[1])
    assert (result.code, spoiled[1].read_bytes()) == (1, b"\0" * 100)


def test_erase_goes_on_past_a_broken_record_and_fails(gametrace, tmp_path):
    (tmp_path / "eu").mkdir()
    for name in "bc":
        with (
            gt.record(
                tmp_path / f"eu/{name}.jsonl", capture=gt.Capture("all", erasable=True)
            ) as it,
            it.run(session="save-1", actor="smith") as run,
            run.tool("sell_item", arguments="a sword"),
        ):
            pass
    edit_near_the_end(tmp_path / "eu/b.jsonl")
    result = gametrace("erase", tmp_path, "--session", "save-1", "--recursive", "--skip-broken")
    assert (result.code, result.json["erased"] > 0, len(result.json["skipped"])) == (2, True, 1)
    assert gt.verify(tmp_path / "eu/c.jsonl")["content"]["present"] == 0


@pytest.mark.parametrize("command", ["summarize", "perf"])
def test_runs_name_their_file_and_session(command, day, gametrace):
    runs = gametrace(command, day, "--recursive").json["runs"]
    names = sorted(os.path.basename(run["file"]) for run in runs)
    assert names == ["a.jsonl", *["b.jsonl"] * 2, *["c.jsonl"] * 3]
    last = gametrace(command, day, "--recursive", "--format", "text").out.splitlines()[-1]
    assert (str(day) in last, "save-1" in last) == (True, True)


def test_an_actor_counts_once_in_any_number_of_sessions(gametrace, tmp_path):
    with gt.record(path := tmp_path / "s.jsonl") as recorder:
        for number in range(12):
            with recorder.run(session=f"save-{number // 3}", actor=f"npc-{number % 3}"):
                pass
    assert (gt.summarize(path)["actors"], gt.summarize(path)["sessions"]) == (3, 4)
    theirs = gt.summarize(write_opengameagent(tmp_path / "oga.jsonl", 500))
    assert theirs["actors"] == len({(it["sessionId"], it["actorId"]) for it in theirs["runs"]})
    names = {it["actorId"] for it in gt.summarize(tmp_path)["runs"]}
    assert gt.summarize(tmp_path)["actors"] == len(names)
    rows = map(str.split, gametrace("summarize", path, "--format", "text").out.splitlines())
    assert ["actors", "3"] in rows
