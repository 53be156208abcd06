"""What is particular to the Godot addon. test_writers.py has what every writer must do."""

import base64
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path

import pytest

import otel_gametrace as gt
from otel_gametrace.formats import open_source
from otel_gametrace.formats.base import ReadOptions
from otel_gametrace.journal.values import load_value
from tests.clients.test_writers import finish, in_a_tool_call
from tests.support import godot
from tests.support.needs import ROOT
from tests.support.receivers import HttpReceiver
from tests.support.records import details_of, kinds_of, lines_of

pytestmark = pytest.mark.client

SCRIPT = """extends SceneTree
const Recorder := preload("res://addons/gametrace/gametrace.gd")
var trace := Recorder.new()
var path: String = OS.get_cmdline_user_args()[0]
func _initialize():
    root.add_child(trace)
    await process_frame
    await play()
    quit()
func play():
"""


class Game:
    """A project with the addon, whose record is `path`."""

    def __init__(self, folder):
        self.folder, self.path = folder / "project", folder / "s.jsonl"
        self.command = godot.new_project(self.folder)

    def play(self, body, functions="", script_errors=0, may_leak=False, **options):
        """Runs the body of a function, and returns the addon's warnings."""
        text = SCRIPT + textwrap.indent(textwrap.dedent(body), "    ") + textwrap.dedent(functions)
        (self.folder / "play.gd").write_text(text, encoding="utf-8")
        errors = run([*self.command, "--script", "play.gd", "--", self.path], **options)
        assert errors.count("SCRIPT ERROR") == script_errors, errors
        leaks = errors.count("resources still in use at exit") if may_leak else 0
        assert errors.count("ERROR") == script_errors + leaks, errors
        return re.findall(r"WARNING: gametrace: (.*)", errors)

    def event(self):
        """The details of the entry of the kind "seen"."""
        (details,) = details_of(self.path, "seen")
        return load_value(json.dumps(details).encode())


def run(command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture
def game(tmp_path):
    return Game(tmp_path)


@pytest.fixture
def program():
    return godot.command()


def places_on_the_map(gametrace, path):
    report = path.with_name("report.html")
    assert gametrace("inspect", path, "--out", report).code == 0
    (packed,) = re.findall(rb'data-block="moves"[^>]*>([^<]*)<', report.read_bytes())
    table = json.loads(zlib.decompress(base64.b64decode(packed)))
    pointers = [table["pointer"]["values"][code] for code in table["pointer"]["codes"]]
    return dict(zip(pointers, zip(table["x"], table["y"], strict=True), strict=True))


def test_the_example_in_the_manual(tmp_path):
    page = (ROOT / "docs" / "godot.md").read_text(encoding="utf-8")
    example = re.search(r"```gdscript\n(.*?)```", page, re.S)[1]
    project, path = shutil.copytree(godot.CLIENT, tmp_path / "project"), tmp_path / "s.jsonl"
    (project / "sample" / "market.gd").write_text(
        example.replace("user://s.jsonl", path.as_posix())
    )
    command = [godot.engine(), "--headless", "--path", project, "--quit-after", "10"]
    assert run(command, env=godot.environment(tmp_path)) == ""
    assert gt.verify(path)["verdict"] == "sealed"
    assert gt.replay(path)["passed"]
    assert all(words in json.dumps(gt.show(path)) for words in ("A sword?", "Seven gold."))
    (change,) = gt.blame(path, "/gold")["changes"]
    assert (change["actorId"], change["tool"], change["after"]) == ("smith", "sell", 3)


def test_the_sample_scene_with_its_overlapping_runs(gametrace, tmp_path):
    project, path = shutil.copytree(godot.CLIENT, tmp_path / "project"), tmp_path / "s.jsonl"
    command = [godot.engine(), "--headless", "--fixed-fps", "60", "--path", project, "--", path]
    assert run(command, env=godot.environment(tmp_path)) == ""
    summary = gt.summarize(path)
    assert (summary["modelCalls"], summary["unfinishedRuns"], summary["warnings"]) == (12, 0, [])
    assert gt.replay(path)["passed"]
    assert places_on_the_map(gametrace, path) == {"/smith": (600, 480), "/bard": (250, 200)}


def test_engine_values(game):
    warnings = game.play("""
        trace.open(path)
        trace.run("s", "a").event("seen", {
            "vectors": [Vector2(1.5, -2), Vector3i(1, 2, 3), Vector4(NAN, INF, 0.1, -0.0)],
            "color": Color(1, 0.5, 0), "rect": Rect2i(1, 2, 3, 4), "turn": Quaternion.IDENTITY,
            "flat": Transform2D(Vector2(1, 2), Vector2(3, 4), Vector2(5, 6)),
            "deep": Transform3D(Vector3(1, 2, 3), Vector3.UP, Vector3.BACK, Vector3(7, 8, 9)),
            "plane": Plane(0, 1, 0, 5), "lens": Projection.IDENTITY,
            "text": [&"name", ^"a/b:c"], "nobody": root.get_node_or_null("nobody"),
            "packed": [PackedByteArray([1, 255]), PackedVector2Array([Vector2.ONE])],
            "keys": {7: 1, Vector2i(1, 2): 2, &"n": 3, true: 4}, "tag": {&"$float": "NaN"},
            "none": null,
        })
    """)
    seen, origin = game.event(), {"x": 7, "y": 8, "z": 9}
    assert math.isnan(seen["vectors"][2].pop("x"))
    assert seen == {
        "vectors": [
            {"x": 1.5, "y": -2},
            {"x": 1, "y": 2, "z": 3},
            {"y": math.inf, "z": 0.10000000149011612, "w": 0},
        ],
        "color": {"r": 1, "g": 0.5, "b": 0, "a": 1},
        "rect": {"position": {"x": 1, "y": 2}, "size": {"x": 3, "y": 4}},
        "turn": {"x": 0, "y": 0, "z": 0, "w": 1},
        "flat": {"position": {"x": 5, "y": 6}, "basis": [1, 2, 3, 4]},
        "deep": {"position": origin, "basis": [1, 2, 3, 0, 1, 0, 0, 0, 1]},
        "plane": [0, 1, 0, 5],
        "lens": [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1],
        "text": ["name", "a/b:c"],
        "nobody": None,
        "packed": [[1, 255], [{"x": 1, "y": 1}]],
        "keys": {"7": 1, "(1, 2)": 2, "n": 3, "true": 4},
        "tag": {"$float": "NaN"},
        "none": None,
    }
    assert warnings == []


def test_the_map_finds_vectors_and_transforms(game, gametrace):
    game.play("""
        var world := {
            "cat": {"position": Vector2i(1, 2)}, "dog": {"transform": Transform2D(1, Vector2(3, 4))}
        }
        trace.open(path, {"world": func(): return world})
    """)
    assert places_on_the_map(gametrace, game.path) == {"/cat": (1, 2), "/dog": (3, 4)}


def test_what_json_cannot_hold_becomes_a_marker(game):
    warnings = game.play("""
        var freed := Node.new()
        var held := [freed, {freed: 1}]
        freed.free()
        var loop := {"name": "loop"}
        loop.self = loop
        var deep := []
        for level in 300:
            deep = [deep]
        var web := range(30).map(func(_each): return [])
        for node in web:
            node.append_array(web)
        trace.open(path)
        trace.run("s", "a").event("seen", {
            "objects": [root, held[0], play, RID()], "keys": [held[1], {1: "a", "1": "b"}],
            "loop": loop, "deep": deep, "web": web,
        })
        for each in [loop] + web:
            each.clear()
    """)
    seen = game.event()
    found = [each["unrecordable"] for each in seen["objects"]]
    assert found == ["Window", "a freed object", "Callable", "RID"]
    assert [[*each.values()] for each in seen["keys"]] == [[1], ["a", "b"]]
    assert seen["loop"]["name"] == "loop"
    assert all("unrecordable" in str(seen[key]) for key in ("loop", "deep", "web"))
    assert warnings == ["A marker stands for Window in seen, which JSON cannot hold."]
    assert gt.verify(game.path)["verdict"] == "sealed"


def test_a_value_of_any_type_in_any_place_is_no_script_error(game):
    game.play("""
        var freed := Node.new()
        var values := [freed, root, NAN, -1, 1.5, " ", "two\\nlines", [root], {root: 1}, true]
        freed.free()
        for type in TYPE_MAX:
            values.append(type_convert(null, type))
        for index in values.size():
            var it = values[index]
            var all := func(keys): return keys.reduce(func(made, key):
                made[key] = values[index]
                return made, {})
            trace.open(path, all.call(["world", "capture", "labels", "service"]))
            var world := func(): return {}
            trace.open(path, {"capture": "all", "world": world, "labels": {it: it}, it: it})
            var run := trace.run(it, it, all.call(["input_id", "tick", "labels", "input"]))
            run.model_call(it, it, all.call(["messages", "tools", "system"])).end(all.call(
                ["input_tokens", "cache_read_tokens", "cost", "result", "requested_tools", "id"]))
            run.model_call(it, it).fail(it, it)
            var tool_call := run.tool_call(it, all.call(["call_id", "arguments"]))
            tool_call.mutate(it, it, all.call(["operation_id", "tick"]))
            tool_call.end(it)
            run.tool_call(it).fail(it, it)
            run.event(it, {it: it})
            run.score(it, it)
            run.fail(it, it)
            trace.mutate(it, it, all.call(["session", "actor", "tick"]))
            trace.score("score", it, all.call(["session", "actor", "tick"]))
            trace.checkpoint(all.call(["tick", "state", "keep_state"]))
            trace.snapshot(all.call(["tick", "state", "timeline"]))
        trace.run("s", "a").event("seen", {"count": values.size()})
    """)
    assert gt.verify(game.path)["verdict"] == "sealed"
    count = game.event()["count"]
    assert [each["succeeded"] for each in details_of(game.path, "run.completed")] == [False] * count
    assert gt.summarize(game.path)["toolCalls"] == 2 * count


@pytest.mark.parametrize("capture", ["", "inputs", "arguments", "results", "exceptions"])
def test_only_the_classes_that_are_named_are_kept(game, capture):
    game.play(f"""
        trace.open(path, {{"capture": {json.dumps(capture.split())}}})
        var run := trace.run("s", "a", {{"input": "SAID-inputs"}})
        var said := ["SAID-inputs"]
        var asked := {{"messages": said, "tools": said, "system": said[0]}}
        run.model_call("p", "m", asked).end({{"result": "SAID-results"}})
        run.model_call("p", "SAID-name\\n").fail("Timeout", "SAID-exceptions")
        run.tool_call("t", {{"arguments": "SAID-arguments"}}).end("SAID-results")
        run.tool_call("t").fail("Timeout", "SAID-exceptions")
        run.fail("Failed", "SAID-exceptions")
    """)
    assert set(re.findall(r"SAID-(\w+)", game.path.read_text())) == set(capture.split())
    (header,) = details_of(game.path, "recording.opened")
    assert (header["capture"], header["redact"]) == (capture.split(), False)


def test_parsed_numbers_are_whole_and_usage_that_is_not_given_is_unknown(game):
    warnings = game.play("""
        var reply: Dictionary = JSON.parse_string('{"tick": 1200, "in": 120, "out": 30}')
        trace.open(path)
        var run := trace.run("s", "a", {"tick": reply.tick})
        run.model_call("p", "m").end({"input_tokens": reply["in"], "output_tokens": reply.out})
        run.model_call("p", "m").end({"input_tokens": reply.get("none"), "output_tokens": 0.5})
        run.model_call("p", "m").end({"prompt_tokens": 3})
        run.end()
    """)
    text = game.path.read_text()
    assert ('"tick":1200,' in text, '"inputTokens":120,"outputTokens":30,' in text) == (True, True)
    (one,) = gt.read(game.path).runs()
    assert [(it.input_tokens, it.output_tokens, it.cost) for it in one.model_calls] == [
        (120, 30, None),
        (None, None, None),
        (None, None, None),
    ]
    assert [re.search("`(.*?)`", each)[1] for each in warnings] == [
        "output_tokens",
        "prompt_tokens",
    ]


def test_a_block_that_is_never_ended_is_unfinished_and_only_a_first_end_counts(game):
    body = """
        trace.open(path)
        breaks(trace.run("s", "broken"))
        var npc := Npc.new()
        npc.think(trace.run("s", "freed"))
        npc.free()
        await process_frame
        var failed := trace.run("s", "failed")
        failed.fail("Timeout")
        failed.end()
        var late := trace.run("s", "late")
        trace.free()
        late.tool_call("after").end()
        late.end()
    """
    functions = """
        class Npc extends Node:
            func think(run):
                await Engine.get_main_loop().process_frame
                run.end()
        func breaks(run):
            var forge = run.tool_call("forge")
            var nothing = null
            nothing.strike()
            forge.end()
            run.end()
    """
    # Godot itself never frees what a freed node's coroutine held, and may say so at its exit.
    game.play(body, functions, script_errors=1, may_leak=True)
    runs = {each.actor_id: each for each in gt.read(game.path).runs()}
    found = {actor: (each.unfinished, each.error) for actor, each in runs.items()}
    assert found["failed"] == (False, "Timeout")
    assert {actor for actor, it in found.items() if it[0]} == {"broken", "freed", "late"}
    assert [call.unfinished for call in runs["broken"].tool_calls] == [True]
    assert gt.verify(game.path)["verdict"] == "sealed"


def test_threads_share_a_run_and_a_world_across_rotations(game):
    game.play("""
        var world := {"count": 0}
        var lock := Mutex.new()
        trace.open(path, {"max_file_bytes": 30000, "world": func(): return world})
        var run := trace.run("s", "a")
        var work := func():
            for step in 100:
                var call := run.tool_call("count")
                lock.lock()
                world.count += 1
                call.mutate("json.merge", world)
                if step % 4 == 0:
                    trace.checkpoint()
                lock.unlock()
                call.end()
        var threads := range(4).map(func(_each): return Thread.new())
        for thread in threads:
            thread.start(work)
        for thread in threads:
            thread.wait_to_finish()
        run.end()
        trace.checkpoint()
    """)
    replayed = gt.replay(game.path)
    assert (replayed["passed"], replayed["state"]) == (True, {"count": 400})
    (one,) = gt.read(game.path).runs()
    assert [call.unfinished for call in one.tool_calls] == [False] * 400
    times = [line["operationalTimestamp"] for line in lines_of(game.path)]
    assert times == sorted(times)
    for path in sorted(game.path.parent.glob("s.0*.jsonl"))[:3]:
        alone = shutil.copy(path, game.folder)
        assert (gt.replay(alone)["gaps"], gt.replay(alone)["passed"]) == ([], True)


def test_the_games_dice_are_left_alone(game):
    game.play("""
        seed(1)
        var expected := randi()
        seed(1)
        trace.open(path)
        var run := trace.run("s", "a")
        run.tool_call("t").mutate("json.merge", {})
        run.event("seen", {"same": randi() == expected})
    """)
    assert game.event() == {"same": True}


@pytest.mark.parametrize("way", ["quit()", "root.close_requested.emit()", "trace.queue_free()"])
def test_it_seals_on_exit(game, way):
    game.play(
        f"trace.open(path)\n{way}\nawait create_timer({0.1 if 'free' in way else 600}).timeout"
    )
    assert kinds_of(game.path) == ["recording.opened", "recording.sealed"]


def test_a_close_that_the_game_refuses_does_not_end_the_record(game):
    game.play("""
        auto_accept_quit = false
        trace.open(path)
        root.propagate_notification(Node.NOTIFICATION_WM_CLOSE_REQUEST)
        trace.run("s", "a").end()
    """)
    assert kinds_of(game.path)[-2:] == ["run.completed", "recording.sealed"]


def test_a_large_world_is_stored_in_parts_and_large_content_as_a_marker(game):
    warnings = game.play("""
        var world := {"map": "é\\"🐉".repeat(1_500_000)}
        trace.open(path, {"capture": "all", "world": func(): return world})
        trace.run("s", "a").tool_call("read").end(world.map)
        trace.checkpoint({"keep_state": true})
    """)
    assert details_of(game.path, "world.snapshot")[0]["parts"] > 1
    replayed = gt.replay(game.path)
    assert (replayed["passed"], replayed["state"] == {"map": 'é"🐉' * 1_500_000}) == (True, True)
    (ended,) = details_of(game.path, "kernel.toolended")
    assert (ended["tool"], ended["result"]["truncated"], len(warnings)) == ("read", True, 1)


@pytest.mark.parametrize(
    ("world", "payload", "cause"),
    [("{}", '{"a": root}', "no payload"), ('{"a": root}', "{}", "hole")],
)
def test_a_world_or_a_change_with_an_object_in_it_is_a_gap(game, world, payload, cause):
    warnings = game.play(f"""
        trace.open(path, {{"world": func(): return {world}}})
        trace.mutate("json.merge", {payload})
    """)
    replayed = gt.replay(game.path)
    assert (replayed["passed"], replayed["gaps"][0]["cause"]) == (False, cause)
    assert ["Window" in each for each in warnings] == [True]


@pytest.mark.parametrize("given", ["func(): return world", "world"])
def test_a_world_that_the_game_has_replaced_is_never_read(game, given):
    body = f"""
        trace.open(path, {{"world": {given}}})
        world = {{"gold": 5}}
        trace.snapshot()
        trace.checkpoint()
    """
    warnings = game.play(body, 'var world := {"gold": 1}')
    replayed = gt.replay(game.path)
    if given == "world":
        assert (replayed["passed"], "Pass a Callable" in warnings[0]) == (False, True)
    else:
        assert (replayed["passed"], replayed["state"], warnings) == (True, {"gold": 5}, [])


def test_a_restarted_game_may_use_its_operation_ids_again(game):
    for _ in range(2):
        game.play("""
            var world := {"gold": 10}
            trace.open(path, {"world": func(): return world})
            world.gold = 3
            trace.mutate("json.merge", world, {"operation_id": "sale-1"})
            trace.checkpoint()
        """)
    replayed = gt.replay(game.path)
    assert (replayed["passed"], replayed["applied"]) == (True, 2)


@pytest.mark.parametrize(
    "what", ["keyed", "text", "json", "binary", "changed", "folder", "under a file"]
)
def test_what_it_cannot_continue_gives_an_error_and_one_warning(game, what):
    path = game.path
    if what in ("keyed", "changed"):
        gt.record(path, key="secret" if what == "keyed" else None).close()
    if what == "changed":
        path.write_bytes(path.read_bytes().replace(b"sealed", b"seated"))
    elif what == "folder":
        path.mkdir()
    elif what != "keyed":
        path.write_bytes({"json": b'{"sequence":1}\n', "binary": b"\0\xff\n\xfe"}.get(what, b"Hi"))
    before = path.is_file() and path.read_bytes()
    warnings = game.play(f"""
        var options := {{"world": func(): return {{}}}}
        var error := trace.open(path + "{"/s.jsonl" * (what == "under a file")}", options)
        trace.run("s", "a").tool_call("t").mutate("json.merge", {{}})
        trace.checkpoint()
        push_warning("gametrace: ", error != OK)
    """)
    assert (path.name in warnings[0], warnings[1:]) == (True, ["true"])
    assert (path.is_file() and path.read_bytes()) == before
    assert {each.name for each in path.parent.iterdir()} == {"project", "s.jsonl"}


@pytest.mark.parametrize("left", ["all", "no last file", "an empty one", "a torn one", "the last"])
def test_it_continues_a_rotated_record_of_pythons(program, left, tmp_path):
    path = tmp_path / "s.jsonl"
    with gt.record(path, max_file_bytes=3000) as recorder:
        for _ in range(10):
            recorder.score("filler", 1)
    gt.record(tmp_path / "s.2026.jsonl").close()
    *earlier, last = path, *sorted(tmp_path.glob("s.0*.jsonl"))
    if left in ("an empty one", "a torn one"):
        last.write_bytes(last.read_bytes()[: 0 if left == "an empty one" else 50])
    for each in {"no last file": [last], "the last": earlier}.get(left, []):
        each.unlink()
    finish(program, path)
    report = gt.verify(last if left == "the last" else path)
    assert report["verdict"] == ("partial" if left == "the last" else "sealed")
    assert (report["recordingId"], "kernel.toolended" in kinds_of(last)) == (
        recorder.recording_id,
        True,
    )


def test_a_torn_end_is_set_aside_where_a_file_cannot_be_shortened(game):
    """Godot 4.2 has no `FileAccess.resize`."""
    source = game.folder / "addons" / "gametrace" / "journal.gd"
    text = source.read_text()
    assert 'has_method("resize")' in text
    source.write_text(text.replace('has_method("resize")', 'has_method("none")'))
    gt.record(game.path).close()
    game.path.write_bytes(game.path.read_bytes() + b'{"seq' + bytes(4000))
    assert game.play("trace.open(path)") == []
    assert gt.verify(game.path)["verdict"] == "sealed"
    assert Path(f"{game.path}.torn-1").read_bytes() == b'{"seq' + bytes(4000)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_full_disk_stops_the_record_and_not_the_game(game):
    def limit():
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    (warning,) = game.play(
        'trace.open(path)\nfor each in 50:\n    trace.run("s", "a").end()', preexec_fn=limit
    )
    assert f"a write to {game.path} failed" in warning
    assert gt.verify(game.path)["verdict"] == "torn"
    assert [*game.path.parent.glob("*.jsonl")] == [game.path]


def test_a_second_launch_takes_the_record_over_and_the_first_goes_on_apart(program, tmp_path):
    path = tmp_path / "s.jsonl"
    with in_a_tool_call(program, path) as first, in_a_tool_call(program, path) as second:
        Path(f"{path}.go").touch()
        assert (first.wait(60), second.wait(60)) == (0, 0)
    (own,) = tmp_path.glob("s-*.jsonl")
    assert [gt.verify(each)["verdict"] for each in (path, own)] == ["sealed", "sealed"]
    assert kinds_of(own)[1:4] == ["recording.note", "kernel.toolended", "run.completed"]
    assert details_of(own, "recording.note")[0]["hole"] is True


def test_it_writes_nothing_while_another_launch_opens_the_record_even_if_that_is_killed(game):
    (warning,) = game.play("""
        trace.open(path, {"world": func(): return {"gold": 3}})
        DirAccess.make_dir_absolute(path + ".opening")
        trace.mutate("json.merge", {"gold": 3})
        trace.checkpoint()
    """)
    (own,) = game.path.parent.glob("s-*.jsonl")
    assert (kinds_of(game.path)[-1], own.name in warning) == ("world.snapshot", True)
    assert kinds_of(own)[-4:-1] == ["world.mutation", "world.snapshot", "world.checkpoint"]
    assert game.play("trace.open(path)") == []
    assert gt.verify(game.path)["verdict"] == "sealed"
    assert not Path(f"{game.path}.opening").exists()


@pytest.mark.parametrize("begun_by", ["godot", "python"])
def test_no_reader_takes_a_running_game_for_dead(program, begun_by, gametrace, tmp_path):
    path = tmp_path / "s.jsonl"
    if begun_by == "python":
        gt.record(path).close()
    show = [sys.executable, "-m", "otel_gametrace", "show", path, "--follow", "--format", "text"]
    with in_a_tool_call(program, path), HttpReceiver() as receiver:
        source = open_source(path, ReadOptions())
        assert len([*source.entries()]) >= 5
        assert source.is_live() is None  # The live view shows open work as under way.
        assert "it is live, crashed or shortened" in str(gt.verify(path)["warnings"])
        exported = gametrace("export", path, "--endpoint", receiver.url)
        assert "may still be running" in exported.out + exported.err
        with subprocess.Popen(show, stdout=subprocess.PIPE, encoding="utf-8") as shown:
            try:
                assert any("bard" in line for line in shown.stdout)
                Path(f"{path}.go").touch()
                rest = shown.stdout.read()
            finally:
                shown.kill()
    assert ("forge" in rest, "unfinished" in rest.lower()) == (True, False)
    gt.record(path, mode="append").close()
    assert [*source.entries()][-1].kind == "recording.sealed"
    assert source.is_live() is False


def test_the_installer_skips_loudly_and_takes_a_godot_that_is_named(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    for tool in ("mkdir", "rm", "grep", "ln"):
        (folder / tool).symlink_to(shutil.which(tool))
    script, engine = ROOT / "scripts" / "install-godot.sh", godot.engine()
    env = {"PATH": str(folder), "XDG_CACHE_HOME": str(tmp_path), "CI": "1"}
    assert "THE GODOT ADDON IS NOT TESTED" in run([script], env=env)
    assert run([script], env=env | {"GODOT": engine}) == ""
    assert os.readlink(tmp_path / "otel-gametrace" / "tools" / "godot" / "godot") == engine
