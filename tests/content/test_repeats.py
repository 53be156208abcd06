"""A conversation's history is stored once, and every reader gets each request whole."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

import otel_gametrace as gt
from otel_gametrace.content import repeats
from otel_gametrace.journal.entry import Entry
from otel_gametrace.journal.values import dump_value

SYSTEM = {"role": "system", "content": "You are the smith of Eastwick. " * 30}


def line(who, turn, role="user"):
    return {"role": role, "content": f"{who} says, on turn {turn}: " + "well met, " * 12}


def history(who, turn):
    return [line(who, each, role) for each in range(turn) for role in ("user", "assistant")]


SHAPES = {
    "growing": lambda who, turn: [SYSTEM, *history(who, turn), line(who, turn)],
    "edited system prompt": lambda who, turn: [
        {"role": "system", "content": f"It is hour {turn}. {SYSTEM['content']}"},
        *history(who, turn),
    ],
    "passing last message": lambda who, turn: [
        SYSTEM,
        *history(who, turn),
        {"role": "user", "content": "Go on."},
    ],
    "one growing text": lambda who, turn: [
        {"role": "user", "content": json.dumps(history(who, turn + 4)) + "\nYour move:"}
    ],
    "the same words again": lambda who, turn: [SYSTEM, *[line(who, 0)] * turn],
}


def ask(recorder, messages, session="s", actor="smith", tick=None):
    run = recorder.run(session=session, actor=actor, tick=tick)
    with run, run.model_call(model="m", messages=messages):
        pass


def talk(path, shape, turns, speakers=("ann",), actor=None, **options):
    sent = []
    with gt.record(path, capture="all", **options) as recorder:
        for turn in range(turns):
            for who in speakers:
                sent.append(shape(who, turn))
                ask(recorder, sent[-1], actor=actor or who)
    return sent


def requests_in(path):
    events = gt.read(path).events("model.request.started")
    return [event.details["requestContent"]["messages"] for event in events]


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_turns_take_about_ten_times_the_bytes(tmp_path, shape):
    short, long = tmp_path / "short.jsonl", tmp_path / "long.jsonl"
    talk(short, SHAPES[shape], 15, ("ann", "bob"))
    sent = talk(long, SHAPES[shape], 150, ("ann", "bob"))
    assert long.stat().st_size < 11 * short.stat().st_size
    assert requests_in(long) == sent


def test_the_conversations_of_one_actor_are_told_apart_by_their_messages(tmp_path):
    speakers, sizes = [f"player {number}" for number in range(12)], []
    for turns in (5, 50):
        path = tmp_path / f"{turns}.jsonl"
        sent = talk(path, SHAPES["passing last message"], turns, speakers, actor="narrator")
        sizes.append(path.stat().st_size)
    assert sizes[1] < 11 * sizes[0]
    assert requests_in(path) == sent


def test_a_message_that_slides_through_a_window_is_stored_once(tmp_path):
    path = tmp_path / "s.jsonl"
    sent = talk(path, lambda who, turn: [SYSTEM, *history(who, turn)[-8:]], 30)
    assert requests_in(path) == sent
    stored = path.read_text()
    assert stored.count(SYSTEM["content"]) == 1
    assert stored.count("ann says, on turn 17:") == 2  # Once for each role.


def test_each_file_of_a_set_can_be_read_without_the_ones_before(tmp_path):
    sent = talk(tmp_path / "s.jsonl", SHAPES["growing"], 40, max_file_bytes=30_000)
    files = sorted(tmp_path.glob("s.0*.jsonl"))
    assert len(files) > 2
    assert requests_in(tmp_path / "s.jsonl") == sent
    for file in files:
        found = requests_in([file])
        assert all(request in sent for request in found)


def test_sessions_share_no_content(tmp_path):
    with gt.record(tmp_path / "s.jsonl", capture="all") as recorder:
        for session in ("a", "b", "a"):
            ask(recorder, [SYSTEM], session=session)
    assert (tmp_path / "s.jsonl").read_text().count(SYSTEM["content"]) == 2


def test_threads_and_a_small_window_lose_no_request(tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "_WINDOW_BYTES", 400_000)
    with gt.record(tmp_path / "s.jsonl", capture="all", max_file_bytes=200_000) as recorder:

        def converse(who):
            for turn in range(30):
                ask(recorder, SHAPES["growing"](who, turn), actor=who, tick=turn)

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(converse, "abcdef"))
    events = list(gt.read(tmp_path / "s.jsonl").events("model.request.started"))
    assert len(events) == 180
    for event in events:
        expected = SHAPES["growing"](event.actor_id, event.tick)
        assert event.details["requestContent"] == {"messages": expected}


def test_spans_have_the_whole_prompt_and_give_the_record_back(tmp_path, gametrace):
    path, dump, back = tmp_path / "s.jsonl", tmp_path / "d.json", tmp_path / "back.jsonl"
    sent = talk(path, SHAPES["growing"], 5)
    assert gametrace("convert", path, "--to", "otlp-json", "--out", dump).code == 0
    prompts = [
        json.loads(attribute["value"]["stringValue"])
        for document in map(json.loads, dump.read_text().splitlines())
        for resource in document["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
        for attribute in span["attributes"]
        if attribute["key"] == "gen_ai.input.messages"
    ]
    assert [len(prompt) for prompt in prompts] == [len(request) for request in sent]
    assert gametrace("convert", dump, "--out", back).code == 0
    assert back.read_bytes() == path.read_bytes()


def restore(*details):
    entries = [
        Entry(number, "model.request.started", raw_details=Raw(dump_value(each)))
        for number, each in enumerate(details, 1)
    ]
    return [entry.details().get("requestContent") for entry in repeats.restored(entries)]


@pytest.mark.parametrize(
    "delta",
    [
        {"base": "lost"},
        {"base": "a", "keys": {"tools": {}}},
        {"base": "a", "keys": {"messages": {"items": [[0, 3]]}}},
        {"base": "a", "keys": {"messages": {"items": [[0, 2], [0, 2]]}}},
        {"base": "a", "keys": {"messages": {"items": [{"at": 0, "text": [2, "", 2]}]}}},
        {"base": "a", "keys": {"messages": {"shuffled": True}}},
        {"base": "a", "keys": 5},
        "text",
    ],
    ids=str,
)
def test_a_delta_that_does_not_fit_its_base_gives_no_content(delta):
    first = {"contentId": "a", "requestContent": {"messages": ["one", "two"]}}
    later = {"contentId": "c", "contentDelta": {"base": "b"}}
    assert restore(first, {"contentId": "b", "contentDelta": delta}, later)[1:] == [None, None]


_WORDS = st.sampled_from(["a" * 70, "b" * 90, "a" * 70 + "é\ud83d", "", 1, 1.0, True, None])
_VALUES = st.recursive(
    _WORDS,
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from("xyz"), inner),
)


@given(st.lists(_VALUES, max_size=8), st.lists(_VALUES, max_size=4), st.integers())
def test_any_request_is_restored_from_any_base(items, more, seed):
    dice = random.Random(seed)
    changed = [item for item in items if dice.random() < 0.8]
    for item in more:
        changed.insert(dice.randint(0, len(changed)), item)
    base, value = {"messages": items, "n": 1}, {"n": True, "messages": changed}
    delta = {"base": "a"} | repeats.delta_of(value, base)
    first, second = {"requestContent": base}, {"contentDelta": delta}
    found = restore(first | {"contentId": "a"}, second | {"contentId": "b"})
    assert dump_value(found[1]) == dump_value(value)


def test_a_credential_in_the_history_is_taken_out_on_every_turn(tmp_path):
    told = {"role": "user", "content": "My key is sk-" + "a1B2c3D4" * 6}
    sent = talk(tmp_path / "s.jsonl", lambda who, turn: [SYSTEM, told, *history(who, turn)], 3)
    assert "a1B2c3D4" not in (tmp_path / "s.jsonl").read_text()
    assert [request[2:] for request in requests_in(tmp_path / "s.jsonl")] == [
        request[2:] for request in sent
    ]
    assert told["content"].endswith("a1B2c3D4")
