"""Reports for CI pages, and the merging of evidence from many recordings."""

import json
import re

import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from otel_gametrace.formats import ReadOptions, open_sources
from otel_gametrace.query.many import Workers
from otel_gametrace.rules.evaluation import Checks, evaluate_sources
from otel_gametrace.rules.spec import load_spec
from tests.rules.scripts import HOLE, model, run, tool, trace_of, write
from tests.rules.test_spec import EVERYTHING
from tests.support.records import record_sales

HOSTILE = "<img src=x> ]]> `` | \\| [a](b) @all &amp; \x1b[2J\n# é\ud83d"
SPEC = {"maximumFailedRuns": 0, "forbiddenTools": [HOSTILE]}


@pytest.fixture
def hostile(tmp_path):
    return write(tmp_path / "s.jsonl", run("a", tool(HOSTILE), actor=HOSTILE, tick=7))


def test_junit_is_read_by_a_real_parser(evaluate, hostile, tmp_path):
    assert evaluate(hostile, SPEC, "--junit", tmp_path / "out" / "junit.xml").code == 2
    (suite,) = JUnitXml.fromfile(str(tmp_path / "out" / "junit.xml"))
    passed, failed = suite
    assert (suite.tests, suite.failures, passed.is_passed) == (2, 1, True)
    assert failed.name.startswith("tools.forbidden:<img src=x> ]]>")
    assert f"tick 7, trace {trace_of('a')}" in failed.result[0].text


def test_recorded_text_stays_text_in_markdown(evaluate, hostile):
    page = evaluate(hostile, SPEC, "--format", "markdown").out
    html = MarkdownIt("commonmark").enable("table").render(page)
    assert html.count("<td>") == 2 * 3 + 4
    assert f"<td><code>{trace_of('a')}</code></td>" in html
    outside_code = re.sub("<code>.*?</code>", "", html)
    assert not re.search("img|@all|href|<h1", outside_code)
    assert "\x1b" not in page


def test_text_lists_the_runs_under_their_finding(evaluate, hostile):
    lines = evaluate(hostile, SPEC, "--format", "text").out.splitlines()
    assert [line[:4] for line in lines] == ["pass", "FAIL", "    ", "1 of"]
    assert f"tick 7, trace {trace_of('a')}" in lines[2]


@pytest.mark.parametrize("flag", ["--out", "--junit"])
@pytest.mark.parametrize("victim", ["s.jsonl", "base.jsonl", "spec.json"])
def test_a_report_replaces_no_input(flag, victim, evaluate, hostile, tmp_path):
    base = write(tmp_path / "base.jsonl", run("a"))
    result = evaluate(hostile, SPEC, "--baseline", base, flag, tmp_path / victim)
    assert (result.code, "names an input" in result.err) == (1, True)


@pytest.mark.parametrize("command", ["perf", "compare", "query"])
def test_a_result_does_not_replace_the_price_list(command, gametrace, hostile, tmp_path):
    prices = tmp_path / "prices.json"
    prices.write_text(listed := '{"bard": {"input": 1, "output": 1}}')
    first = {"perf": [], "compare": [hostile], "query": ["from runs"]}[command]
    result = gametrace(command, *first, hostile, "--prices", prices, "--out", prices)
    assert (result.code, "names an input" in result.err) == (1, True)
    assert prices.read_text() == listed


def test_without_anything_to_judge_by_it_is_a_usage_error(gametrace, hostile):
    assert gametrace("evaluate", hostile).code == 1


@pytest.mark.parametrize("spec", [{"maximumFailedRuns": 2}, {"maximumTotalTokens": 299}])
def test_limits_hold_for_the_total_of_a_folder(spec, verdict, tmp_path):
    paths = [tmp_path / "many" / f"{number}.jsonl" for number in range(3)]
    for path in paths:
        write(path, run("a", model(100), end="failed"))
        assert verdict(path, spec)["passed"]
    runs = verdict(tmp_path / "many", spec)["runs"]
    assert [each["file"] for each in runs] == [str(path) for path in paths]
    assert len({each["recordingId"] for each in runs}) == 3


def test_one_recording_with_holes_fails_the_folder(verdict, tmp_path):
    write(tmp_path / "many" / "a.jsonl", run("a"))
    write(tmp_path / "many" / "b.jsonl", run("a"), [HOLE])
    assert not verdict(tmp_path / "many", {"minimumRuns": 1})["passed"]


def test_work_and_evidence_survive_a_trip_to_another_process(tmp_path):
    for count in (1, 2, 3):
        record_sales(tmp_path / f"{count}.jsonl", count)
    sources, checks = open_sources(tmp_path, ReadOptions()), Checks(load_spec(EVERYTHING))
    report = evaluate_sources(sources, checks, sources[:2])
    assert evaluate_sources(sources, checks, sources[:2], Workers(2)) == report
    assert any(each["runs"] for each in report["findings"])


def test_a_dump_that_lost_a_span_fails_every_rule(gametrace, evaluate, tmp_path):
    spec = {"minimumRuns": 1, "invariants": [{"name": "x", "always": "gold >= `0`"}]}
    dump = tmp_path / "dump.json"
    gametrace("convert", record_sales(tmp_path / "s.jsonl", 3), "--to", "otlp-json", "--out", dump)
    assert evaluate(dump, spec).json == evaluate(tmp_path / "s.jsonl", spec).json
    request = json.loads(dump.read_bytes())
    spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    spans.remove(next(span for span in spans if span["name"].startswith("chat")))
    dump.write_text(json.dumps(request))
    assert [each["passed"] for each in evaluate(dump, spec).json["findings"]] == [False, False]
