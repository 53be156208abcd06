import json

import pytest

import otel_gametrace as gt
from otel_gametrace.formats import ReadOptions, open_source
from otel_gametrace.query.perf import perf_source
from tests.support import timed
from tests.support.records import record_sales, sell


@pytest.mark.parametrize("runs", [0, 1, 3])
def test_json_is_the_report_and_json_lines_are_its_runs(runs, gametrace, tmp_path):
    path = record_sales(tmp_path / "s.jsonl", runs)
    report = perf_source(open_source(path, ReadOptions())).to_json()
    assert len(report["runs"]) == runs
    assert gametrace("perf", path).json == report
    lines = gametrace("perf", path, "--format", "jsonl").out.splitlines()
    assert list(map(json.loads, lines)) == report["runs"]


def test_text_says_unknown_and_leads_to_the_slowest_trace(gametrace, tmp_path):
    path = record_sales(tmp_path / "s.jsonl", 2)
    rows = [line.split() for line in gametrace("perf", path, "--format", "text").out.splitlines()]
    assert ["tokens", "300"] in rows
    assert ["cost", "unknown"] in rows
    runs = gametrace("perf", path).json["runs"]
    assert rows[-2][-1] == max(runs, key=lambda it: it["latency"]["totalMilliseconds"])["traceId"]


@pytest.mark.parametrize("actor", ["\x1b[2J{0}", "鍛冶屋", "half \ud83d", "del\x7f"])
def test_names_stay_text(actor, gametrace, tmp_path):
    path = tmp_path / "s.jsonl"
    with gt.record(path, world=gt.JsonWorld({"gold": 0})) as recorder:
        sell(recorder, actor=actor)
    result = gametrace("perf", path)
    assert result.out.replace("\n", "").isprintable()
    assert result.stdout.isascii()
    assert result.json["runs"][0]["actorId"] == result.json["actors"][0]["actorId"] == actor
    assert gametrace("perf", path, "--format", "text").out.replace("\n", "").isprintable()


def test_an_altered_record_gives_no_figures(gametrace, tmp_path):
    path = record_sales(tmp_path / "s.jsonl")
    path.write_bytes(path.read_bytes().replace(b'"outputTokens":30', b'"outputTokens":10'))
    result = gametrace("perf", path)
    assert (result.code, result.out) == (1, "")


def test_runs_that_are_equally_slow_are_listed_by_name(gametrace, tmp_path):
    events = [*timed.run(0, 5, input_id="later"), *timed.run(10, 15, input_id="earlier")]
    path = timed.write_events(tmp_path / "s.jsonl", events)
    lines = gametrace("perf", path, "--format", "text").out.splitlines()
    assert [line.split()[1] for line in lines if line.lstrip().startswith("smith ")][-2:] == [
        "earlier",
        "later",
    ]
