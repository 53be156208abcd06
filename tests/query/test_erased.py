"""What readers and rules make of content that was erased, or whose file is missing."""

import json

import pyarrow.parquet as pq
import pytest

import otel_gametrace as gt
from otel_gametrace.bridge.store import Store
from otel_gametrace.content.settings import Capture
from otel_gametrace.formats import ReadOptions, open_source
from otel_gametrace.otlp.foreign import SpanEvent, SpanPolicy
from tests.support.erasable import GONE, KEPT, content_of, figures, holders, record_players, runs_of
from tests.support.first_release import first_release
from tests.support.needs import corpus, corpus_files
from tests.support.peers import Jaeger, wait_until


@pytest.fixture(params=["erased", "missing"])
def lost(request, gametrace, tmp_path):
    """A record that has lost the first session's content, and the word for how."""
    path = record_players(tmp_path / "s.jsonl")
    if request.param == "erased":
        gametrace("erase", path, "--session", "save-a")
    else:
        content_of(path).unlink()
    return path, request.param


def test_it_is_none(lost):
    for run in runs_of(lost[0], "save-a"):
        (call,), (tool,) = run.model_calls, run.tool_calls
        assert (call.messages, call.reply, call.text, tool.arguments, tool.result) == (None,) * 5
        assert (call.input_tokens, call.requested_tools) == (120, None)


def test_show_and_blame_say_so_and_advise_no_setting(gametrace, lost):
    path, word = lost
    for follow in ((), ("--follow",)):
        shown = gametrace("show", path, "--session", "save-a", "--format", "text", *follow)
        assert all(it in shown.out for it in (f"input    ({word})", f"told     ({word})"))
        assert all(it in shown.out for it in (f"gpt-5, {word})", f"({word}) engrave"))
        assert (word in shown.err, "capture" in shown.out + shown.err) == (True, False)
    assert gt.show(path, session="save-a")["complete"] is False
    searched = gametrace("show", path, "--grep", GONE, "--format", "text")
    assert searched.out.startswith("Unknown")
    assert "capture" not in searched.out + searched.err
    advice = gt.blame(path, "/gold")["captureAdvice"]
    assert (word in advice, "capture" in advice) == (True, False)


def test_the_other_session_is_shown_whole(gametrace, tmp_path):
    path = record_players(tmp_path / "s.jsonl")
    before = gt.show(path, session="save-b")
    gametrace("erase", path, "--session", "save-a")
    assert gt.show(path, session="save-b") == before
    assert before["complete"] is True
    assert KEPT in json.dumps(before)
    assert gametrace("inspect", path, "--out", tmp_path / "page.html").code == 0


@pytest.mark.parametrize("to", ["jsonl", "opengameagent", "otlp-json", "otlp-proto"])
def test_convert_leaves_it_out_and_says_so(gametrace, tmp_path, to):
    path = record_players(tmp_path / "s.jsonl")
    result = gametrace("convert", path, "--to", to, "--out", tmp_path / "copy")
    assert (result.code, "The copy has no erasable content" in result.err) == (0, True)
    assert holders(tmp_path, GONE) == ["s.jsonl.content"]
    assert gt.summarize(tmp_path / "copy")["toolCalls"] == 6


def test_tables_never_hold_it(gametrace, tmp_path):
    path = record_players(tmp_path / "s.jsonl")
    assert gametrace("convert", path, "--to", "parquet", "--out", tmp_path / "tables").code == 0
    rows = str([pq.read_table(it).to_pylist() for it in (tmp_path / "tables").iterdir()])
    assert ("engrave" in rows, "KeyError" in rows, GONE in rows) == (True, True, False)


def _story(event):
    return {"storyOrder": [{"name": "never", "event": event, "after": {"kind": "no.such"}}]}


def _reads_text(recording):
    return [it for run in recording.runs() for it in run.model_calls if "sword" in (it.text or "")]


def _reads_arguments(recording):
    return [it for run in recording.runs() for it in run.tool_calls if it.arguments == "sword"]


def _reads_events(recording):
    return [it for it in recording.events("quest.ended") if it.details.get("result") == "sword"]


@pytest.mark.parametrize(
    ("spec", "rules"),
    [
        ({"forbiddenText": [{"pattern": "sword", "parts": ["text"]}]}, []),
        ({"forbiddenText": [{"pattern": "sword", "parts": ["arguments"]}]}, []),
        (_story({"tool": "engrave", "where": "details.arguments.name == 'sword'"}), []),
        (_story({"kind": "quest.ended", "where": "contains(to_string(details), 'sword')"}), []),
        ({}, [_reads_text]),
        ({}, [_reads_arguments]),
        ({}, [_reads_events]),
    ],
)
def test_a_rule_that_needs_it_fails_as_unknown(lost, tmp_path, spec, rules):
    path, word = lost
    assert gt.evaluate(record_players(tmp_path / "whole.jsonl"), spec, rules=rules)["passed"]
    result = gt.evaluate(path, spec, rules=rules)
    assert result["passed"] is False
    assert word in json.dumps([it for it in result["findings"] if not it["passed"]])


def test_a_rule_that_does_not_need_it_passes(lost):
    def reads_the_quest(recording):
        return [it for it in recording.events("quest.ended") if it.details["quest"] != "blade"]

    spec = _story({"kind": "quest.ended", "where": "details.quest == 'sword'"})
    assert gt.evaluate(lost[0], spec, rules=[reads_the_quest])["passed"]


@pytest.mark.parametrize("name", corpus_files("frameworks", "*.[bo]*"))
def test_real_frameworks_spans_read_the_same_and_keep_their_figures(gametrace, tmp_path, name):
    source = open_source(corpus(f"frameworks/{name}"), ReadOptions(capture=("all",)))
    spans = [
        SpanEvent(
            **{key: getattr(it, key) for key in _ENVELOPE},
            details=it.details(),
            encoded=bytes(it.raw_details),
        )
        for it in source.stored()
        if it.kind == "otel.span"
    ]
    for erasable in (False, True):
        policy = SpanPolicy(Capture("all", erasable=erasable))
        store = Store(tmp_path / f"{erasable}.jsonl", policy, print, header={"labels": {"a": 1}})
        store.add_spans(spans)
        store.close()
    path = tmp_path / "True.jsonl"
    assert list(gt.read(path).events()) == list(gt.read(tmp_path / "False.jsonl").events())
    before = figures(path)

    gametrace("erase", path, "--label", "a=1")

    assert figures(path) == before
    assert gt.verify(path)["content"]["present"] == 0
    calls = [call for run in gt.read(path).runs(stray_calls=True) for call in run.model_calls]
    assert not any(call.messages or call.reply for call in calls)


_ENVELOPE = ("kind", "timestamp", "time_ns", "trace_id", "span_id", "parent_span_id")


@pytest.mark.peer
def test_the_first_release_calls_an_erased_record_sealed(gametrace, tmp_path):
    path = record_players(tmp_path / "records" / "s.jsonl", max_file_bytes=9000, labels={"a": 1})
    gametrace("erase", path, "--session", "save-a")
    for named in (path, path.parent):
        done = first_release(tmp_path, "verify", named)
        result = json.loads(done.stdout)
        assert (done.returncode, result["verdict"], "content" in result) == (0, "sealed", False)
        assert result["head"] == gt.verify(path)["head"]


@pytest.mark.peer
def test_it_comes_back_from_jaeger_byte_for_byte(gametrace, tmp_path):
    path, copy = record_players(tmp_path / "s.jsonl"), tmp_path / "copy.jsonl"

    def fetched():
        gametrace("fetch", "--jaeger", jaeger.query_url, "--out", copy)
        return copy.exists() and copy.read_bytes() == path.read_bytes()

    with Jaeger() as jaeger:
        assert gametrace("export", path, "--endpoint", jaeger.grpc_url).code == 0
        wait_until(fetched, "the whole recording")
    content_of(path).rename(content_of(copy))
    assert runs_of(copy, "save-b")[0].model_calls[0].text == f"Hello, {KEPT}"
