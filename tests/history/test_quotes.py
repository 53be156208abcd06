"""The reply that `blame` quotes."""

import shlex
from contextlib import contextmanager

import pytest

import otel_gametrace as gt


@contextmanager
def a_run(path, capture="all"):
    with (
        gt.record(path, world=gt.JsonWorld({"gold": 0}), capture=capture) as recorder,
        recorder.run(session="s", actor="old smith", input_id="i", tick=5) as run,
    ):
        yield run


def say(run, text, *call_ids):
    calls = [{"id": each, "function": {"name": "give", "arguments": "{}"}} for each in call_ids]
    with run.model_call(model="m") as call:
        call.response(result={"role": "assistant", "content": text, "tool_calls": calls})


def give(run, gold, call_id=None):
    with run.tool("give", call_id=call_id) as tool:
        tool.mutate("json.merge", {"gold": gold})


def quotes(path):
    changes = gt.blame(path, "/gold")["changes"]
    return [(each["reply"]["text"], each["reply"]["certain"]) for each in changes]


def test_the_quote_is_brief_and_leads_to_show(path, gametrace):
    with a_run(path) as run:
        say(run, "Take\nit. " + "Really. " * 100, "a")
        say(run, "Nice weather.")
        give(run, 1)
    *_, quote, _, pointer = gametrace("blame", path, "/gold", "--format=text").out.splitlines()
    assert quote.startswith('  old smith said "Take\\nit. Really.')
    assert (quote[-4:], len(quote) < 250) == ('..."', True)
    (shown,) = gametrace(*shlex.split(pointer.partition(": gametrace ")[2])).json["runs"]
    assert shown["inputId"] == "i"


def test_a_calls_id_names_its_reply(path):
    with a_run(path) as run:
        say(run, "first", "a")
        say(run, "second", "b")
        give(run, 1, "a")
        give(run, 2, "b")
    assert quotes(path) == [("first", True), ("second", True)]


@pytest.mark.parametrize(
    ("replies", "gifts"), [([[]], 1), ([["a"], ["b"]], 1), ([["a"], ["b"]], 2)]
)
def test_a_reply_that_may_not_have_asked_is_not_given_as_the_cause(path, gametrace, replies, gifts):
    with a_run(path) as run:
        for call_ids in replies:
            say(run, "Hm.", *call_ids)
        for gold in range(gifts):
            give(run, gold + 1)
    assert quotes(path) == [("Hm.", False)] * gifts
    lines = gametrace("blame", path, "/gold", "--format=text").out.splitlines()
    assert lines.count('  earlier in that run, old smith said "Hm."') == gifts


def test_one_request_accounts_for_one_call(path):
    with a_run(path) as run:
        say(run, "Take it.", "a")
        give(run, 1)
        give(run, 2)
    assert quotes(path) == [("Take it.", True), ("Take it.", False)]


def test_a_reply_that_came_after_the_change_is_not_quoted(path):
    with a_run(path) as run:
        run.mutate("json.merge", {"gold": 1})
        say(run, "Later.")
    assert "reply" not in gt.blame(path, "/gold")["changes"][0]


def test_a_change_that_another_may_have_made_has_no_certain_reply(path, gametrace):
    change = {"type": "json.merge", "payload": {"gold": 1}, "status": "committed"}
    change |= {"toolCallId": "a", "alsoPossible": [{"actorId": "thief"}]}
    reply = {"streamEvent": "Completed", "requestedTools": ["give"], "result": "Take it."}
    with gt.record(path, world=gt.JsonWorld({"gold": 0}), capture="all") as recorder:
        for kind, details in (
            ("kernel.messageended", reply),
            ("kernel.toolstarted", {"tool": "give", "toolCallId": "a"}),
            ("world.mutation", change),
        ):
            recorder.processor.emit(gt.Event(kind, details, "s", "smith", "i"))
    assert quotes(path) == [("Take it.", False)]
    assert "perhaps not the cause" in gametrace("blame", path, "/gold", "--format=text").out


def test_without_capture_it_names_the_setting(path, gametrace):
    with a_run(path, capture=None) as run:
        say(run, "Take it.", "a")
        give(run, 1)
    assert 'capture="results"' in gt.blame(path, "/gold")["captureAdvice"]
    assert gametrace("blame", path, "/gold", "--format=text").err.count('capture="results"') == 1
