"""What every writer of format 1 must do, through the test programs that play.py describes."""

import hashlib
import json
import math
import random
import re
import shutil
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import otel_gametrace as gt
from otel_gametrace.content.capture import CLASSES
from otel_gametrace.journal.values import load_value
from otel_gametrace.models.speech import how_to_capture
from tests.clients import play
from tests.support.clients import CLIENTS, command
from tests.support.follower import Follower, by_id, exported
from tests.support.needs import ROOT
from tests.support.peers import Jaeger, wait_until
from tests.support.receivers import HttpReceiver
from tests.support.records import details_of, kinds_of, lines_of

PAGE = (ROOT / "docs" / "format.md").read_text(encoding="utf-8")
ENVELOPE = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (.+?) \|", PAGE.split("## ")[1], re.M)))
TIMES_AND_IDS = {"startedAt", "endedAt", "duration", "operationalTimestamp", "traceId", "spanId"}
# A client reports a change that has been made, so it needs no second entry for the outcome.
POSITIONS = {"file", "sequence", "entries", "world.outcome"}


@pytest.fixture(
    scope="module",
    params=["python", *(pytest.param(name, marks=pytest.mark.client) for name in CLIENTS)],
)
def program(request):
    return command(request.param)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "s.jsonl"
    play.game(path)
    return path


@pytest.fixture(scope="module")
def game(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("game") / "Zoë's saves" / "s.jsonl"
    run(program, "game", path)
    return path


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=pytest.mark.client) for name in CLIENTS]
)
def mishaps(request, tmp_path_factory):
    """A client's name, and its records without content and with all of it."""
    paths = [tmp_path_factory.mktemp("mishaps") / "s.jsonl" for _ in range(2)]
    for path, capture in zip(paths, ["none", "all"], strict=True):
        run(command(request.param), "mishaps", path, capture)
    return request.param, *paths


def run(program, *arguments):
    done = subprocess.run([*program, *map(str, arguments)], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def finish(program, path):
    """One launch that goes straight through its tool call."""
    Path(f"{path}.go").touch()
    run(program, "wait", path)


@contextmanager
def in_a_tool_call(program, path):
    with subprocess.Popen([*program, "wait", str(path)], stdout=subprocess.PIPE) as process:
        try:
            assert any(line.strip() == b"ready" for line in process.stdout)
            yield process
        finally:
            process.kill()


def comparable(value):
    """A result without what differs from one play to the next."""
    if isinstance(value, dict):
        left_out = TIMES_AND_IDS | POSITIONS
        return {key: comparable(item) for key, item in value.items() if key not in left_out}
    return [*map(comparable, value)] if isinstance(value, list) else value


def stored(program, values, folder):
    """Each value as the writer stores it, and its world hash."""
    (folder / "in").write_text("".join(f"{play.to_tokens(value)}\n" for value in values))
    run(program, "values", folder / "in", folder / "out")
    lines = (folder / "out").read_bytes().split(b"\n")[:-1]
    assert len(lines) == len(values)
    return [(line[:-65], line[-64:].decode()) for line in lines]


def test_the_game_has_the_same_figures(game, reference):
    summary = gt.summarize(game)
    assert comparable(summary) == comparable(gt.summarize(reference))
    assert (summary["modelCalls"], summary["toolCalls"], summary["failedRuns"]) == (12, 11, 1)
    assert (summary["inputTokens"], summary["totalCost"], summary["warnings"]) == (1161, 1.375, [])
    assert gt.verify(game)["verdict"] == "sealed"


def test_the_game_has_the_same_worlds(game, reference):
    hashes = [each["hash"] for each in details_of(game, "world.checkpoint")]
    assert hashes == [each["hash"] for each in details_of(reference, "world.checkpoint")]
    replayed = gt.replay(game)
    assert (replayed["passed"], replayed["worldHash"], len(set(hashes))) == (True, hashes[-1], 4)


@pytest.mark.parametrize("pointer", ["/player/gold", "/player/bag", "/guard/mood", "/weather"])
def test_the_game_has_the_same_blame(game, reference, pointer):
    found, expected = (comparable(gt.blame(path, pointer)) for path in (game, reference))
    for change in (*found["changes"], *expected["changes"]) if pointer == "/weather" else ():
        del change["operationId"]  # The writer made it up.
    assert found == expected
    assert found["complete"]
    assert found["changes"]


def test_the_game_has_the_same_dialogue_labels_and_scores(game, reference):
    assert comparable(gt.show(game)) == comparable(gt.show(reference))
    found, expected = (
        [(it.name, it.value, it.input_id, it.tick, it.labels) for it in gt.read(path).scores]
        for path in (game, reference)
    )
    assert found == expected
    assert found[1] == ("polite", 1, "in-1", 101, {"player": "p-42", "seed": 7, "prompt": "v2"})


def test_lines_are_spelled_as_the_page_says(game):
    assert (ENVELOPE[0], ENVELOPE[-1]) == ("sequence", "hash")
    for line, entry in zip(game.read_bytes().splitlines(), lines_of(game), strict=True):
        assert list(entry) == [key for key in ENVELOPE if key in entry]
        assert hashlib.sha256(line[:-75]).hexdigest() == entry["hash"]
        assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{9}Z", entry["operationalTimestamp"])


def test_a_rotated_game_is_the_same_and_its_last_file_replays_alone(program, reference, tmp_path):
    run(program, "game", tmp_path / "s.jsonl", 16_000)
    first, last = tmp_path / "s.jsonl", max(tmp_path.glob("s.0*.jsonl"))
    assert len([*tmp_path.glob("*.jsonl")]) >= 3
    assert gt.verify(first)["verdict"] == "sealed"
    assert comparable(gt.show(first)) == comparable(gt.show(reference))
    whole = gt.replay(first)
    assert (whole["passed"], whole["worldHash"]) == (True, gt.replay(reference)["worldHash"])
    for path in set(tmp_path.glob("*.jsonl")) - {last}:
        path.unlink()
    alone = gt.replay(last)
    assert (alone["gaps"], alone["worldHash"]) == ([], whole["worldHash"])


def test_a_broken_stream_has_unknown_usage_and_keeps_its_text(mishaps):
    _, bare, full = mishaps
    for path in (bare, full):
        assert [(it.tokens, it.cost) for it in gt.read(path).runs()] == [(None, None)] * 2
    assert [*gt.read(full).runs()][1].model_calls[0].text == "PRIVATE half"


def test_a_sentence_as_an_error_type_and_an_events_result_are_content(mishaps):
    _, bare, full = mishaps
    assert not any(b"PRIVATE" in path.read_bytes() for path in bare.parent.iterdir())
    entries = [entry for path in full.parent.iterdir() for entry in lines_of(path)]
    errors = [(it["kind"], it.get("details", {}).get("error")) for it in entries]
    assert {kind: error for kind, error in errors if error} == {
        "kernel.messageended": "PRIVATE words",
        "kernel.toolended": "PRIVATE。: why",
        "seen": "PRIVATE",
        "run.completed": "PRIVATE words",
    }
    kept = [each for path in bare.parent.iterdir() for each in details_of(path, "seen")]
    assert kept == [{"quest": 1}]


def test_advice_names_the_clients_own_settings(mishaps):
    name, bare, full = mishaps
    setting, argument = (
        ('"capture": "all"', "option") if name == "godot" else ("Capture.All", "Model")
    )
    (header,) = details_of(bare, "recording.opened")
    assert setting in how_to_capture(header, *CLASSES)
    assert argument in how_to_capture(details_of(full, "recording.opened")[0], "inputs")
    assert "GAMETRACE_CAPTURE" not in str(gt.show(bare))


def test_a_rotation_may_fall_between_changes_and_their_reports(mishaps, tmp_path):
    _, first, _ = mishaps
    later = sorted(first.parent.glob("s.0*.jsonl"))
    assert len(later) >= 5
    for path in reversed([first, *later]):  # The oldest files may be gone.
        shutil.copy(path, tmp_path)
        replayed = gt.replay(sorted(tmp_path.iterdir()))
        assert (replayed["passed"], replayed["state"]) == (True, [*range(60)])
    assert replayed["applied"] == 60


def test_the_vectors(program, tmp_path):
    vectors = re.findall(r"^state +(.+)\ncanonical +(.+)\nhash +(.+)$", PAGE, re.M)
    if "godot" in str(program):  # Its text can hold neither U+0000 nor half a surrogate pair.
        vectors = [each for each in vectors if "u0000" not in each[0]]
    assert len(vectors) >= 10
    results = stored(program, [json.loads(each[0]) for each in vectors], tmp_path)
    for (state, canonical, digest), (text, found) in zip(vectors, results, strict=True):
        assert (found, gt.world_hash(load_value(text))) == (digest, digest), (state, text)
        if not re.search(r"[{.]", state):  # Keys and doubles may be spelled in other ways.
            assert text.decode() == canonical


def test_10_000_doubles_read_back_and_hash_as_in_python(program, tmp_path):
    dice = random.Random(1)
    kinds = [
        lambda: struct.unpack(">d", dice.randbytes(8))[0],
        lambda: dice.uniform(-1000, 1000),
        lambda: round(dice.uniform(0, 100), dice.randrange(6)),
        lambda: struct.unpack("f", struct.pack("f", dice.gauss(0, 50)))[0],
        lambda: math.ldexp(dice.randrange(1, 2 ** dice.randrange(1, 54)), dice.randrange(-80, 80)),
    ]
    doubles = [kind() for _ in range(2000) for kind in kinds]
    # Below a power of two the doubles are twice as dense, which most algorithms get wrong at first.
    doubles += [math.ldexp(1, power) for power in range(-1074, 1024, 3)]
    doubles += [sys.float_info.max, sys.float_info.min, 1e22, 1e23, 2.0**63, -(2.0**63), -0.0]
    for double, (text, digest) in zip(doubles, stored(program, doubles, tmp_path), strict=True):
        assert digest == gt.world_hash(double), (double, text)
        assert math.isnan(double) or float(load_value(text)) == double, (double, text)


def test_a_kill_leaves_the_open_call_and_the_next_launch_goes_on(program, tmp_path):
    path = tmp_path / "s.jsonl"
    with in_a_tool_call(program, path):
        pass
    assert (gt.verify(path)["verdict"], kinds_of(path)[-1]) == ("unsealed", "kernel.toolstarted")
    before = path.read_bytes()
    finish(program, path)
    assert path.read_bytes().startswith(before)
    assert gt.verify(path)["verdict"] == "sealed"
    assert [each["cleanClose"] for each in details_of(path, "recording.resumed")] == [False]
    calls = [call for each in gt.read(path).runs() for call in each.tool_calls]
    assert [(call.tool, call.unfinished) for call in calls] == [("forge", True), ("forge", False)]


@pytest.mark.parametrize("cut", [1, 40, 76], ids=["no line feed", "in the hash", "before it"])
def test_the_vector_for_lines_is_continued_after_a_torn_end(program, cut, tmp_path):
    path = tmp_path / "s.jsonl"
    whole = re.search(r"file=sale.jsonl\n(.*?)```", PAGE, re.S)[1].encode()
    path.write_bytes(whole[:-cut])
    finish(program, path)
    report, (resumed,) = gt.verify(path), details_of(path, "recording.resumed")
    assert (report["verdict"], report["recordingId"]) == ("sealed", "0123456789abcdef" * 2)
    assert resumed["cleanClose"] == (cut == 1)
    if cut > 1:
        torn = whole[:-cut].rpartition(b"\n")[2]
        assert (tmp_path / resumed["tornFile"]).read_bytes() == torn
        assert resumed["tornBytes"] == len(torn)
    gt.record(path, mode="append").close()
    assert gt.verify(path)["verdict"] == "sealed"


@pytest.mark.parametrize("what", ["keyed", "no record"])
def test_a_file_that_it_cannot_continue_is_left_alone(program, what, tmp_path):
    path = tmp_path / "s.jsonl"
    if what == "keyed":
        gt.record(path, key="secret").close()
    else:
        path.write_text('{"save": 1}\n')
    before = path.read_bytes()
    finish(program, path)
    assert path.read_bytes() == before


def test_export_follows_it_live(program, tmp_path):
    path = tmp_path / "s.jsonl"
    with (
        HttpReceiver() as receiver,
        in_a_tool_call(program, path) as process,
        Follower(path, receiver.url) as follower,
    ):

        def names():
            return {span.name for span in receiver.spans()}

        follower.wait_for(lambda: "invoke_agent bard" in names(), "the run that has ended")
        assert "execute_tool forge" not in names()
        Path(f"{path}.go").touch()
        assert process.wait(60) == 0
        follower.delivers(receiver, exported(path))
        assert by_id(receiver.spans()) == exported(path)
    assert "execute_tool forge" in names()
    assert gt.summarize(path)["unfinishedRuns"] == 0


@pytest.mark.peer
def test_the_game_goes_through_jaeger_and_back_byte_for_byte(game, gametrace, tmp_path):
    copy = tmp_path / "copy.jsonl"
    with Jaeger() as jaeger:

        def fetched():
            gametrace("fetch", "--jaeger", jaeger.query_url, "--out", copy)
            return copy.exists() and gt.verify(copy)["passed"]

        assert gametrace("export", game, "--endpoint", jaeger.grpc_url).code == 0
        wait_until(fetched, "the whole recording")
    assert copy.read_bytes() == game.read_bytes()


@pytest.mark.parametrize(
    ("between", "reply", "used"),
    [
        ("filler", {}, 0),
        ("filler", {"usage": {}}, None),
        ("filler", {"result": "Hal"}, None),
        ("kernel.messagestarted", {}, None),
    ],
)
def test_a_failed_reply_is_read_as_the_page_says(between, reply, used, tmp_path):
    ledger = {"cost": {"known": True, "total": 0}}
    processor = gt.GameTraceSpanProcessor(tmp_path / "s.jsonl", capture="all")
    for kind, details in [
        ("input.received", {}),
        ("model.request.started", {}),
        (between, {}),
        ("kernel.messageended", {"streamEvent": "Failed"} | reply),
        ("run.completed", {"succeeded": True, "usage": ledger}),
    ]:
        processor.emit(gt.Event(kind, details, session_id="s", actor_id="a", input_id="i"))
    processor.shutdown()
    assert [(it.tokens, it.cost) for it in gt.read(tmp_path / "s.jsonl").runs()] == [(used, used)]


@pytest.mark.parametrize("begin", [lambda it: it.first_token(), lambda it: it.response(result="H")])
def test_a_broken_stream_has_unknown_usage_in_python_too(begin, tmp_path):
    with (
        gt.record(tmp_path / "s.jsonl") as recorder,
        recorder.run(session="s", actor="a") as one,
        one.model_call() as call,
    ):
        begin(call)
        call.fail("Cut")
    assert [(it.tokens, it.cost) for it in gt.read(tmp_path / "s.jsonl").runs()] == [(None, None)]
