"""`convert --strip-content` leaves no content in its copy, and changes nothing else."""

import json

import pytest
import requests
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Link, Status, StatusCode

import otel_gametrace as gt
from otel_gametrace.journal.fileset import existing_files
from tests.support.bridge import Bridge
from tests.support.gateway import CHAT, Gateway, eventually
from tests.support.keys import make_pair
from tests.support.model_server import ModelServer, Reply
from tests.support.needs import ROOT, corpus, corpus_files
from tests.support.records import details_of, lines_of, record_sales

NAME = "Ada Quillfeather"
SAID = f"Good day, I am {NAME} and I want a sword."
REPLY = Reply(pieces=["Hello, ", NAME], tools=[("give_item", {"to": NAME})])


@pytest.fixture
def strip(gametrace, tmp_path):
    def run(path, *options):
        copy = tmp_path / "copy" / "s.jsonl"
        result = gametrace("convert", path, "--strip-content", "--out", copy, *options)
        assert result.code == 0, result.err
        return copy

    return run


def has_name(folder):
    return any(b"Quillfeather" in file.read_bytes() for file in folder.iterdir())


def figures(path, **options):
    return {key: it for key, it in gt.summarize(path, **options).items() if key != "recordingId"}


def assert_only_the_content_is_gone(path, copy):
    assert (has_name(path.parent), has_name(copy.parent)) == (True, False)
    original, result = gt.verify(path), gt.verify(copy)
    assert (result["verdict"], result["entries"]) == ("sealed", original["entries"])
    assert result["recordingId"] != original["recordingId"]
    for header in details_of(copy, "recording.opened"):
        assert header["strippedFrom"] == {key: original[key] for key in ("recordingId", "head")}
        assert (header["capture"], "keep" in header) == ([], False)
    assert figures(copy) == figures(path)


def through_the_recorder(recorder, provider):
    with recorder.run(session="save-1", actor="smith", input_id="in-1", input=SAID) as run:
        for turns in (20, 21):  # The second request is stored as a change to the first.
            messages = [{"role": "user", "content": SAID}] * turns
            with run.model_call(model="gpt-5", messages=messages, system=SAID) as call:
                call.response(result=SAID)
                call.usage(input_tokens=120, output_tokens=30)
        with run.tool("sell_item", arguments={"to": NAME}) as tool:
            tool.progress(SAID)
            tool.mutate("json.patch", [{"op": "replace", "path": "/gold", "value": 5}])
            tool.result({"said": SAID})
        with run.tool("steal") as tool:
            tool.fail("RuleRejected", message=SAID)
        run.event("door.opened", {"result": SAID, "door": 3})
    with pytest.raises(KeyError), recorder.run(session="save-1", actor="guard"):
        raise KeyError(SAID)


def through_remember(recorder, provider):
    recorder.remember("typed", lambda: {NAME: (SAID,)})
    with pytest.raises(KeyError):
        recorder.remember("failed", lambda: {}[NAME])


def through_a_hook(recorder, provider):
    body = {"model": "npc-1", "messages": [{"role": "user", "content": SAID}]}
    recorder.instrument_models()
    with (
        ModelServer(REPLY, REPLY, REPLY, Reply(status=400, body=SAID.encode())) as server,
        requests.Session() as session,
        recorder.run(session="save-1", actor="smith") as run,
    ):
        session.trust_env = False
        with run.model_call(model="npc-1"):
            session.post(server.url + CHAT, json=body, timeout=60)
        for stream in (False, True, False):
            session.post(server.url + CHAT, json=body | {"stream": stream}, timeout=60)


def through_other_spans(recorder, provider):
    tracer, said = provider.get_tracer("framework"), json.dumps([{"role": "user", "content": SAID}])
    call = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 120}
    with tracer.start_as_current_span(SAID, attributes={"player": NAME}) as outer:
        link = Link(outer.get_span_context(), {"player": NAME})
        with tracer.start_as_current_span("chat gpt-5", attributes=call, links=[link]) as span:
            span.set_attribute("gen_ai.input.messages", said)
            span.add_event("gen_ai.user.message", {"content": SAID})
            span.add_event(SAID)
            span.record_exception(KeyError(SAID))
            span.set_status(Status(StatusCode.ERROR, SAID))


@pytest.mark.parametrize("erasable", [False, True])
@pytest.mark.parametrize(
    "door", [through_the_recorder, through_remember, through_a_hook, through_other_spans]
)
def test_a_name_that_came_through_any_door_is_in_no_byte(door, erasable, tmp_path, strip):
    path, provider = tmp_path / "game" / "s.jsonl", TracerProvider(shutdown_on_exit=False)
    content = {"capture": gt.Capture("all", erasable=erasable), "keep": "player,event.name"}
    with gt.record(
        path, world=gt.JsonWorld({"gold": 0}), tracer_provider=provider, **content
    ) as it:
        door(it, provider)
    copy = strip(path)
    assert_only_the_content_is_gone(path, copy)
    assert [file.name for file in copy.parent.iterdir()] == ["s.jsonl"]
    for trace_of_content in (b"requestHash", b"contentId", b"contentD", b"erasable"):
        assert trace_of_content not in copy.read_bytes()
    replayed = gt.replay(copy)
    assert (replayed["passed"], replayed["worldHash"]) == (True, gt.replay(path)["worldHash"])


def test_a_bridge_loses_its_events_content_its_gateways_and_that_of_carried_records(
    tmp_path, strip, gametrace
):
    game, path = tmp_path / "s.jsonl", tmp_path / "bridge" / "b.jsonl"
    with gt.record(game, world=gt.JsonWorld({"gold": 0}), capture="all") as recorder:
        through_the_recorder(recorder, None)
        with recorder.run(session="save-1", actor="bard", input=SAID * 500):  # Sent in pieces.
            pass
    who = {"sessionId": "save-2", "actorId": "cook", "inputId": "in-9"}
    bodies = [{"runStarted": {"input": SAID}}, {"runEnded": {"failure": {"message": SAID}}}]
    with ModelServer(REPLY) as model, Gateway(path, model.url, "--capture", "all") as bridge:
        assert gametrace("export", game, "--endpoint", bridge.http_url).code == 0
        assert bridge.post("/v1/events", {"batchId": "a", "events": [who | it for it in bodies]}).ok
        body = {"model": "npc-1", "messages": [{"role": "user", "content": SAID}]}
        assert bridge.chat(body=body, actor="guard").ok
        eventually(lambda: any(it["actorId"] == "guard" for it in bridge.entries("run.")))
        assert bridge.stop() == 0
    copy = strip(path)
    assert_only_the_content_is_gone(path, copy)
    assert gt.replay(copy)["state"] == gt.replay(path)["state"] == {"gold": 5}


def test_a_carried_record_that_cannot_be_copied_loses_its_lines(tmp_path, gametrace):
    game, path = tmp_path / "s.jsonl", tmp_path / "bridge" / "b.jsonl"
    with gt.record(game, world=gt.JsonWorld({"gold": 0}), capture="all", key="secret") as recorder:
        through_the_recorder(recorder, None)
    with Bridge(path) as bridge:
        assert gametrace("export", game, "--endpoint", bridge.http_url).code == 0
        assert bridge.stop() == 0
    result = gametrace("convert", path, "--strip-content")
    assert (has_name(path.parent), result.code, NAME in result.out) == (True, 0, False)
    assert "The copy lacks the lines of recording" in result.err


def test_a_copy_of_a_recorders_record_has_the_keys_of_one_without_capture(tmp_path, strip):
    def keys(path):
        lines = (it for it in lines_of(path)[1:] if not it["kind"].startswith("recording."))
        return [(it["kind"], sorted(it.get("details", ()))) for it in lines]

    for name, capture in (("game", "all"), ("bare", None)):
        path = tmp_path / name / "s.jsonl"
        with gt.record(path, world=gt.JsonWorld({"gold": 0}), capture=capture) as recorder:
            through_the_recorder(recorder, None)
    assert keys(strip(tmp_path / "game")) == keys(tmp_path / "bare" / "s.jsonl")


@pytest.mark.parametrize("erasable", [False, True])
@pytest.mark.parametrize("door", [through_remember, through_a_hook])
def test_a_copy_is_refused_for_a_rerun(door, erasable, tmp_path, strip):
    with gt.record(tmp_path / "s.jsonl", capture=gt.Capture("all", erasable=erasable)) as recorder:
        door(recorder, None)
    with pytest.raises(gt.InvalidInputError, match="capture"):
        gt.rerun(strip(tmp_path / "s.jsonl"))


@pytest.mark.parametrize("name", corpus_files("opengameagent", "*.jsonl"))
def test_a_copy_of_opengameagents_file_has_its_figures(name, strip):
    path = corpus(f"opengameagent/{name}")
    unwarned = {"warnings": []}  # A warning may name the file.
    assert figures(strip(path)) | unwarned == figures(path) | unwarned


def test_an_input_id_that_is_the_input_gives_way_to_its_digest(tmp_path, strip):
    for name, capture in (("game", "all"), ("bare", None)):
        recorder = gt.record(tmp_path / name / "s.jsonl", capture=capture)
        with recorder, recorder.run(session="save-1", actor="smith", input_id=SAID * 9):
            pass
    copy = strip(tmp_path / "game")
    assert (has_name(tmp_path / "game"), has_name(copy.parent)) == (True, False)
    assert lines_of(copy)[1]["inputId"] == lines_of(tmp_path / "bare" / "s.jsonl")[1]["inputId"]


@pytest.mark.parametrize(
    "name",
    [
        "coreai/session",
        "coreai/failures",
        "frameworks/langchain-otel-genai.binpb",
        "frameworks/openai-agents-openinference.binpb",
        "frameworks/otel-genai-openai-handler.otlp.jsonl",
        "frameworks/pydantic-ai.otlp.jsonl",
        "frameworks/strands.binpb",
        "frameworks/vercel-ai.json",
    ],
)
def test_a_copy_holds_what_would_have_been_stored_without_capture(name, tmp_path, gametrace, strip):
    full, bare = tmp_path / "full.jsonl", tmp_path / "bare.jsonl"
    assert gametrace("convert", corpus(name), "--capture", "all", "--out", full).code == 0
    assert gametrace("convert", corpus(name), "--out", bare).code == 0
    copy = strip(full)
    facts = [[line.get("details") for line in lines_of(it)[1:]] for it in (copy, bare)]
    assert facts[0] == facts[1]
    assert figures(copy) == figures(full)


@pytest.mark.parametrize(
    "name",
    ["every-kind", "bridge-restarted", "derived", "imported-opengameagent", "resumed", "unsealed"],
)
def test_a_copy_has_its_originals_verdict_and_figures(name, strip):
    path = ROOT / "tests" / "conformance" / f"{name}.jsonl"
    copy = strip(path)
    assert gt.verify(copy)["verdict"] == gt.verify(path)["verdict"]
    assert figures(copy) == figures(path)


def test_a_rotated_set_stays_one_and_loses_its_signatures(tmp_path, strip):
    pair = make_pair(tmp_path / "keys")
    path = record_sales(tmp_path / "s.jsonl", 8, signing_key=pair.key, max_file_bytes=12_000)
    copy, files = strip(path), existing_files(path)
    assert len(existing_files(copy)) == len(files) > 2
    assert (gt.verify(copy)["passed"], gt.verify(copy)["warnings"]) == (True, [])
    assert gt.replay(copy)["state"] == {"gold": 8}
    result = gt.verify(copy, public_key=pair.pub)
    assert (result["passed"], result["signedThrough"]) == (False, 0)
    assert not any(b"signature" in file.read_bytes() for file in copy.parent.iterdir())


def test_a_set_without_its_oldest_file_does_not_become_whole(tmp_path, strip):
    record_sales(tmp_path / "game" / "s.jsonl", 8, max_file_bytes=12_000).unlink()
    assert gt.verify(strip(tmp_path / "game"))["verdict"] == "partial"


def test_a_keyed_record_needs_its_key_and_stays_keyed(tmp_path, gametrace, strip):
    path = record_sales(tmp_path / "s.jsonl", key="secret")
    refused = gametrace("convert", path, "--strip-content")
    assert (refused.code, refused.out, "--key-file" in refused.err) == (1, "", True)
    (tmp_path / "key").write_text("secret")
    assert gt.verify(strip(path, "--key-file", tmp_path / "key"), key="secret")["passed"]


def test_a_broken_record_gets_no_new_chain(tmp_path, gametrace):
    path = record_sales(tmp_path / "s.jsonl")
    path.write_bytes(path.read_bytes().replace(b"smith", b"thief"))
    result = gametrace("convert", path, "--strip-content", "--out", tmp_path / "copy.jsonl")
    assert (result.code, (tmp_path / "copy.jsonl").exists()) == (1, False)


@pytest.mark.parametrize("to", ["jsonl", "otlp-json", "otlp-proto", "opengameagent"])
def test_it_goes_with_any_format_but_not_with_capture(to, tmp_path, gametrace):
    path = tmp_path / "s.jsonl"
    with gt.record(path, world=gt.JsonWorld({"gold": 0}), capture="all") as recorder:
        through_the_recorder(recorder, None)
    result = gametrace("convert", path, "--to", to, "--strip-content")
    assert (result.code, b"sell_item" in result.stdout) == (0, True)
    assert b"Quillfeather" not in result.stdout
    assert gametrace("convert", path, "--to", to, "--strip-content", "--capture", "all").code == 1


@pytest.mark.parametrize("place", ["world", "event", "input"])
def test_it_warns_of_the_words_that_may_stay(place, tmp_path, gametrace):
    path, world = tmp_path / "s.jsonl", gt.watch({"history": [SAID]}) if place == "world" else None
    with (
        gt.record(path, world=world, capture="all") as recorder,
        recorder.run(session="s", actor="smith", input=SAID) as run,
    ):
        if place == "event":
            run.event("chat.line", {"line": SAID})
    result = gametrace("convert", path, "--strip-content")
    stays = place != "input"
    assert (b"Quillfeather" in result.stdout, "stay in the copy" in result.err) == (stays, stays)
