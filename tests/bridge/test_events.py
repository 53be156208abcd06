"""The event service, in JSON and in protobuf."""

import hashlib
import json
import math
import os

import grpc
import pytest
from google.protobuf.json_format import MessageToJson, ParseDict

import otel_gametrace as gt
from otel_gametrace.bridge.v1.events_pb2 import RecordRequest, RecordResponse
from otel_gametrace.journal.values import load_value
from tests.support.bridge import RECORD, Bridge
from tests.support.records import record_sales

EVENTS = "/v1/events"
RUN = {"sessionId": "save-1", "actorId": "smith", "inputId": "in-1", "tick": 1}
CALL = {"tool": "sell_item", "toolCallId": "call-1"}
PATCH = [{"op": "replace", "path": "/gold", "value": 1}]
# What `record_sales` does.
SALE = [
    {"snapshot": {"state": {"gold": 0}}},
    RUN | {"runStarted": {"input": "my wish"}},
    RUN | {"modelCallStarted": {"provider": "openai", "model": "gpt-5"}},
    RUN | {"firstToken": {}},
    RUN | {"modelCallEnded": {"usage": {"inputTokens": 120, "outputTokens": 30}}},
    RUN | {"toolStarted": CALL | {"arguments": {"item": "my sword", "apiKey": "hunter2"}}},
    RUN | {"mutation": CALL | {"operationId": "sale-1", "type": "json.patch", "payload": PATCH}},
    RUN | {"toolEnded": CALL | {"result": "my gold"}},
    RUN | {"runEnded": {}},
]


def batch(*events):
    return {"batchId": os.urandom(8).hex(), "events": list(events)}


def binary(document):
    return ParseDict(document, RecordRequest()).SerializeToString()


def note(details):
    return {"custom": {"kind": "note", "details": details}}


def test_an_engines_run_reads_as_the_recorders_does(gametrace, tmp_path):
    ours = record_sales(tmp_path / "ours.jsonl")
    with Bridge(tmp_path / "b.jsonl") as bridge:
        for event in SALE:
            assert bridge.post(EVENTS, batch(event)).status_code == 200
        assert bridge.stop() == 0
    for command, keys in [
        (
            "summarize",
            "modelCalls inputTokens outputTokens toolCalls tools unfinishedRuns warnings",
        ),
        ("replay", "worldHash applied state divergence"),
    ]:
        expected, found = (gametrace(command, path).json for path in (ours, bridge.path))
        assert [found[key] for key in keys.split()] == [expected[key] for key in keys.split()]
    (change,) = gametrace("blame", bridge.path, "/gold", "--tick", 1).json["changes"][-1:]
    assert (change["actorId"], change["tool"], change["after"]) == ("smith", "sell_item", 1)
    assert "my " not in bridge.path.read_text()


def test_captured_content_is_kept_without_credentials_and_a_retry_still_matches(tmp_path):
    early = batch(*SALE)
    with Bridge(tmp_path / "b.jsonl") as bridge:
        receipt = bridge.post(EVENTS, early).json()
        bridge.kill()
        bridge.options = ("--capture", "all")
        assert bridge.start().post(EVENTS, early).json() == receipt | {"duplicate": True}
        bridge.post(EVENTS, batch(*SALE))
    text = bridge.path.read_text()
    assert [text.count(each) for each in ("my wish", "my sword", "my gold")] == [1, 1, 1]
    assert "hunter2" not in text


@pytest.mark.parametrize("options", [(), ("--capture", "all")], ids=["plain", "captured"])
def test_an_engine_sends_its_dialogue(tmp_path, options):
    persona, history = "You are Brann the smith. " * 40, []
    with Bridge(tmp_path / "b.jsonl", *options) as bridge:
        for turn in range(3):
            history.append({"role": "user", "content": f"Question {turn}?"})
            asked = {"messages": [{"role": "system", "content": persona}, *history]}
            said = {"result": f"Answer {turn}.", "requestedTools": ["give_item"]}
            events = [{"runStarted": {}}, {"modelCallStarted": asked}, {"modelCallEnded": said}]
            who = RUN | {"inputId": str(turn)}
            sent = batch(*(who | each for each in [*events, {"runEnded": {}}]))
            assert bridge.post(EVENTS, sent).status_code == 200
        assert bridge.stop() == 0
    call = list(gt.read(bridge.path).runs())[-1].model_calls[0]
    assert call.requested_tools == ["give_item"]
    assert bridge.path.read_text().count(persona) == (1 if options else 0)
    if options:
        words = [message["parts"][0]["content"] for message in call.messages]
        assert words == [persona, "Question 0?", "Question 1?", "Question 2?"]
        assert call.text == "Answer 2."
    else:
        assert (call.messages, call.text) == (None, None)


def test_failures_are_stored_as_the_recorder_stores_them(bridge):
    failure = {"failure": {"type": "Timeout", "message": "private words"}}
    bodies = [{"modelCallEnded": failure}, {"toolEnded": CALL | failure}, {"runEnded": failure}]
    bridge.post(EVENTS, batch(*(RUN | body for body in bodies)))
    tool = CALL | {"toolError": True, "failureCategory": "Timeout", "errorType": "Timeout"}
    assert [(entry["kind"], entry["details"]) for entry in bridge.new()[1:]] == [
        ("kernel.messageended", {"streamEvent": "Failed", "errorType": "Timeout"}),
        ("kernel.toolended", tool),
        ("run.failed", {"exception": "Timeout"}),
    ]


def test_a_failure_with_a_result_that_is_not_captured_has_unknown_usage(bridge):
    ended = {"failure": {"type": "Cut"}, "result": "private words"}
    bridge.post(EVENTS, batch(RUN | {"modelCallEnded": ended}))
    stored = {"streamEvent": "Failed", "errorType": "Cut", "usage": {}}
    assert bridge.new()[-1]["details"] == stored


def test_usage_keeps_zero_apart_from_unknown(bridge):
    usage = {"inputTokens": 100.0, "cacheReadTokens": "40", "cost": 0}
    bridge.post(EVENTS, batch(RUN | {"modelCallEnded": {"usage": usage}}))
    stored = {"inputTokens": 60, "cacheReadTokens": 40, "cost": {"known": True, "total": 0}}
    assert bridge.new()[-1]["details"]["usage"] == stored


def test_a_retry_gets_the_first_receipt_by_any_route(bridge):
    document = batch(note(1), note({"z": [2.5, None], "a": 1.0}))
    first = bridge.post(EVENTS, document).json()
    marker, _, last = bridge.new()
    assert marker["details"].items() >= {"batchId": document["batchId"], "events": 2}.items()
    receipt = {"recordingId": bridge.recording_id, "hash": last["hash"]}
    assert first == receipt | {"sequence": str(last["sequence"])}
    for reply in (bridge.call(RECORD, binary(document)), bridge.post(EVENTS, binary(document))):
        again = RecordResponse.FromString(getattr(reply, "content", reply))
        assert json.loads(MessageToJson(again)) == first | {"duplicate": True}
    assert len(bridge.new()) == 3


def test_a_digest_means_the_same_to_every_version(bridge):
    """A batch may be retried across an upgrade of the bridge."""
    bridge.post(EVENTS, batch(RUN | note({"b": 1, "a": 2.0})))
    fields = '"note",{"a":2,"b":1},"save-1","smith","in-1","main",1,null,null,null,null,null'
    expected = hashlib.sha256(f"[[{fields}]]".encode()).hexdigest()[:32]
    assert bridge.new()[0]["details"]["digest"] == expected


def test_a_batch_id_that_is_used_again_for_other_events_is_refused(bridge):
    document = batch(note(1))
    bridge.post(EVENTS, document)
    other = document | {"events": [note(2)]}
    assert bridge.post(EVENTS, other).status_code == 409
    with pytest.raises(grpc.RpcError) as caught:
        bridge.call(RECORD, binary(other))
    assert caught.value.code() == grpc.StatusCode.ALREADY_EXISTS
    assert [entry["details"] for entry in bridge.new("note")] == [1]


def test_json_values_stay_exact(bridge):
    value = {"z": 2**53 + 1, "big": -(10**30), "f": 0.1, "one": 1.0, "no": None, "half": "\ud83d"}
    text = json.dumps(value)
    bridge.post(EVENTS, batch(note(value) | {"tick": 2**63 - 1}))
    bridge.call(RECORD, binary(batch({"custom": {"kind": "note", "detailsJson": text}})))
    assert [json.dumps(entry["details"]) for entry in bridge.new("note")] == [text, text]
    assert bridge.new("note")[0]["tick"] == 2**63 - 1
    bridge.post(EVENTS, batch(note({"$float": "NaN"})))
    assert math.isnan(load_value(json.dumps(bridge.new()[-1]["details"]).encode()))


def test_a_protobuf_value_is_refused_where_it_may_have_been_rounded(bridge):
    bridge.call(RECORD, binary(batch(note({"b": 2**53 - 1, "a": [0.5, True]}))))
    assert json.dumps(bridge.new()[-1]["details"]) == '{"a": [0.5, true], "b": 9007199254740991}'
    with pytest.raises(grpc.RpcError) as caught:
        bridge.call(RECORD, binary(batch(note({"player": float(2**53 + 1)}))))
    assert "use details_json" in caught.value.details()


def test_protobufs_other_spellings_are_taken(bridge):
    event = {"actor_id": "smith", "tick": "0", "custom": {"kind": "note", "details_json": "[1]"}}
    bridge.post(EVENTS, {"batch_id": "snake", "events": [event]})
    stored = {"actorId": "smith", "timelineId": "main", "tick": 0, "details": [1]}
    assert bridge.new()[-1].items() >= stored.items()


def test_a_checkpoint_takes_a_hash_a_state_or_both(bridge):
    state, digest = {"gold": 1}, gt.world_hash({"gold": 1})
    bodies = [{"hash": digest.upper()}, {"state": state}, {"state": state, "hash": digest}]
    bridge.post(EVENTS, batch(*({"checkpoint": body} for body in bodies)))
    assert [entry["details"]["hash"] for entry in bridge.new("world")] == [digest] * 3


MUTATION = {"operationId": "1", "type": "t", "payload": 1}


@pytest.mark.parametrize(
    ("event", "words"),
    [
        ({}, "no body"),
        (7, "not an object"),
        ({"runEnded": ""}, "not an object"),
        ({"runStarted": {}}, "sessionId is required"),
        (RUN | {"runStarted": {}, "runEnded": {}}, "multiple"),
        (RUN | {"toolStarted": {}}, "tool is required"),
        (RUN | {"modelCallEnded": {"usage": {"inputTokens": -1}}}, "-1"),
        (note(1) | {"tik": 1}, '"tik"'),
        (note(1) | {"tick": 1.5}, "1.5"),
        (note(1) | {"tick": 2**63}, "tick"),
        (note(1) | {"actorId": 5}, "actorId"),
        (note(1) | {"actorId": "\ud83d"}, "actorId"),
        (note(1) | {"actorId": "x" * 1025}, "1,024"),
        (note(1) | {"operationalTimestamp": "noon"}, "not a time"),
        (note(1) | {"calendarJson": "{"}, "cannot be recorded"),
        (note(json.loads("[" * 300 + "]" * 300)), "levels deep"),
        ({"custom": {"kind": "recording.sealed"}}, "reserved"),
        ({"custom": {"kind": "otel.span"}}, "reserved"),
        ({"custom": {"kind": "k", "details": 1, "detailsJson": "1"}}, "both"),
        ({"custom": {"kind": "k", "detailsJson": '{"a":1,"a":2}'}}, "repeated"),
        ({"mutation": {"operationId": "1", "type": "t"}}, "payload is required"),
        ({"mutation": MUTATION | {"status": "done"}}, "committed"),
        ({"snapshot": {}}, "state is required"),
        ({"checkpoint": {"hash": "abc"}}, "64 hex"),
        ({"checkpoint": {"hash": "0" * 64, "state": 1}}, "does not match"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_event_refuses_its_batch_and_is_named(bridge, event, words):
    answer = bridge.post(EVENTS, batch(note("sound"), event))
    assert answer.status_code == 400
    assert "events[1]" in answer.json()["message"]
    assert words in answer.json()["message"]
    assert bridge.new() == []


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("[]", 400),
        ('{"batchId": "a", "batchId": "b", "events": []}', 400),
        ('{"batchId": "a", "events": [{"custom": {"kind": "k", "details": NaN}}]}', 400),
        ('{"batchId": "a", "events": [{"custom": {"kind": "k", "details": 1e999}}]}', 400),
        ({"events": [note(1)]}, 400),
        (batch(), 400),
        (batch(note(1)) | {"more": 1}, 400),
        (b"\xff", 400),
        (batch(*[note(1)] * 10_001), 413),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str | int) else "",
)
def test_a_bad_batch_is_refused(bridge, body, status):
    assert bridge.post(EVENTS, body).status_code == status
    assert bridge.new() == []


def test_an_event_too_large_for_a_line_refuses_its_batch_before_any_of_it_is_stored(tmp_path):
    def snapshot(size):
        return batch(note(1), {"snapshot": {"state": "x" * size}})

    with Bridge(tmp_path / "b.jsonl") as bridge:
        assert bridge.post(EVENTS, snapshot(10 * 2**20 - 200)).status_code == 413
        assert bridge.entries("note") == []
        assert bridge.post(EVENTS, snapshot(10 * 2**20 - 2000)).status_code == 200


def test_an_id_that_holds_a_credential_is_stored_as_its_digest(bridge):
    who = RUN | {"sessionId": "sk-" + "a1B2" * 8}
    assert bridge.post(EVENTS, batch(who | {"runStarted": {}}, who | {"runEnded": {}})).ok
    digest = hashlib.sha256(who["sessionId"].encode()).hexdigest()[:32]
    stored = [entry for entry in bridge.new() if entry["kind"] != "recording.batch"]
    assert [(entry["sessionId"], entry["actorId"]) for entry in stored] == [(digest, "smith")] * 2
