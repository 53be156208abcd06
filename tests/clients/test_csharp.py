"""What is particular to the C# client. The cases that it plays are in the folder csharp/."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import zipfile
from importlib.metadata import version

import pytest

import otel_gametrace as gt
from otel_gametrace.journal.disk import is_being_written
from otel_gametrace.journal.values import load_value
from tests.clients.test_writers import comparable, finish, in_a_tool_call
from tests.support import csharp
from tests.support.needs import ROOT
from tests.support.records import details_of, kinds_of, lines_of, rechained, record_sales

pytestmark = pytest.mark.client

CLASSES = ["inputs", "arguments", "results", "exceptions"]


@pytest.fixture(params=["mono", "dotnet"])
def program(request):
    return csharp.command(request.param)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


def play(program, *arguments, env=None, **options):
    """The lines that a case prints, which must end well and say nothing on standard error."""
    command, env = [*program, *map(str, arguments)], os.environ | (env or {})
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout.splitlines()


def runs_of(path):
    return {run.actor_id: run for run in gt.read(path).runs()}


def private_words(path):
    return set(re.findall(r"PRIVATE-?(\w*)", path.read_text(encoding="utf-8")))


def test_tasks_on_many_threads_keep_their_own_runs_across_rotations(program, path):
    assert play(program, "Threads", path) == []
    summary, replayed = gt.summarize(path), gt.replay(path)
    assert (summary["inputTokens"], summary["warnings"]) == (2000, [])
    assert (replayed["passed"], replayed["state"]) == (True, {f"npc{n}": 5 for n in range(40)})
    for actor, run in runs_of(path).items():
        assert [(call.tool, call.error) for call in run.tool_calls] == [(f"pay-{actor}", None)] * 5
        assert [each.payload[0]["path"] for each in run.mutations] == [f"/{actor}"] * 5
    for oldest in [path, *sorted(path.parent.glob("s.0*"))[:3]]:
        oldest.unlink()
    rest = gt.replay(sorted(path.parent.iterdir()))
    assert (rest["passed"], rest["worldHash"]) == (True, replayed["worldHash"])


def test_a_block_that_an_exception_leaves_is_never_a_success(program, path):
    printed = play(program, "Exceptions", path)
    assert {"caught unseen", "caught named"} < set(printed)
    assert any("ToolCall was left without Complete" in line for line in printed)
    assert any("ToolCall had ended" in line for line in printed)
    runs = runs_of(path)
    assert {actor: run.error for actor, run in runs.items()} == {
        "unseen": "NotCompleted",
        "named": "TimeoutException",
        "handled": None,
    }
    assert {call.tool: call.error for run in runs.values() for call in run.tool_calls} == {
        "unseen": "NotCompleted",
        "named": "TimeoutException",
        "handled": None,
        "awkward": "Awkward",
        "refused": "RuleRejected",
    }
    named = details_of(path, "kernel.toolended")[1]
    assert (named["failureCategory"], named["error"]) == ("Timeout", "too slow")


def test_an_exception_that_ends_the_game_leaves_no_success(program, path):
    done = subprocess.run(
        [*program, "Crash", path], capture_output=True, timeout=300, cwd=path.parent
    )
    (call,) = runs_of(path)["smith"].tool_calls
    assert done.returncode != 0
    assert call.unfinished or call.error == "NotCompleted"


def test_usage_that_is_not_given_is_unknown(program, path):
    play(program, "Usage", path)
    runs = runs_of(path)
    unknown = dict.fromkeys(["silent", "half", "cut", "left", "partial"])
    unknown |= dict.fromkeys(["cut and retried", "paid and silent"])
    assert {actor: run.tokens for actor, run in runs.items()} == unknown | {
        "whole": 107,
        "refused": 0,
        "pieces": 110,
        "retried": 230,
        "paid and refused": 110,
    }
    assert (runs["whole"].cost, runs["retried"].cost, private_words(path)) == (None, 3, set())
    assert details_of(path, "kernel.messageended")[2]["providerAttempts"]["retry"]["retries"] == 1


@pytest.mark.parametrize("capture", ["none", *CLASSES])
def test_only_the_named_class_of_content_is_kept(program, path, capture):
    play(program, "Content", path, capture.title())
    header = lines_of(path)[0]["details"]
    assert private_words(path) == set(header["capture"]) == {capture} - {"none"}
    assert header["redact"] is False
    assert runs_of(path)["smith"].labels == {"ok": True}
    assert details_of(path, "model.request.started")[0]["modelRequest"] == {
        "messages": 1,
        "tools": 1,
    }


@pytest.mark.parametrize("culture", ["de-DE", "tr-TR", "sv-SE", "ar-SA"])
def test_values_and_records_are_the_same_in_any_culture(program, path, culture):
    (digest,) = play(program, "Types", path, env={"GAME_CULTURE": culture})
    state = load_value(json.dumps(details_of(path, "world.checkpoint")[0]["state"]).encode())
    assert digest == gt.world_hash(state)
    assert gt.replay(path)["passed"]
    assert math.isnan(state["floats"].pop(4))
    assert state == {
        "floats": [0.1, -2.5, 2**24, 0.33333334, -math.inf],
        "decimals": [19.99, -3, 2**96 - 1, pytest.approx(1 / 3, rel=1e-15)],
        "integers": [2**64 - 1, -(2**63), 7, -(10**30)],
        "doubles": [-1234.5, -1e-300],
        "texts": [
            *("Irate", "I", "\ud83d"),
            *("00000000-0000-0000-0000-000000000000", "2026-03-01T10:00:00.0000000Z"),
        ],
        "keys": {"-1": None, "Calm": ["a"], "\udc09": []},
        "tag": {"$float": "NaN"},
        "grid": [[[1, 2], [3, 4], [5, 6]]],
        "own": [1.5, 0.2],
    }
    plain, local = path.with_name("plain.jsonl"), path.with_name("local.jsonl")
    for _ in range(2):
        play(program, "game", plain, 16_000)
        play(program, "game", local, 16_000, env={"GAME_CULTURE": culture})
    assert comparable(gt.show(local)) == comparable(gt.show(plain))
    assert gt.verify(local)["verdict"] == "sealed"


def test_a_marker_stands_for_content_that_cannot_be_stored(program, path):
    assert any("holds itself" in line for line in play(program, "BadContent", path))
    assert (gt.verify(path)["verdict"], kinds_of(path).count("recording.sealed")) == ("sealed", 1)
    assert gt.read(path).scores == []
    bad, endless, web, large, _ = (it.arguments for it in runs_of(path)["smith"].tool_calls)
    assert json.dumps(bad.pop("deep")).count("[") == 99
    assert bad.pop("cycle") == [web] == [{"unrecordable": "List`1"}]
    assert [list(each) for each in (*bad.values(), endless)] == [["unrecordable"]] * 7
    assert large == {"truncated": True, "originalCharacters": 6 * 2**20 + 2}


def test_state_that_cannot_be_stored_is_a_gap_and_never_another_state(program, path):
    assert any("World threw Awkward" in line for line in play(program, "BadState", path))
    assert "world.checkpoint" not in kinds_of(path)
    gaps = gt.replay(path, allow_gaps=True)["gaps"]
    assert [gap["cause"] for gap in gaps] == ["no payload"] * 10 + ["no snapshot"]
    assert not gt.replay(path)["passed"]


def test_a_mutation_has_each_value_as_it_was_given(program, path):
    assert play(program, "ChangedLater", path) == []
    replayed = gt.replay(path)
    assert (replayed["passed"], replayed["state"]) == (True, {"list": [7], "sack": [8]})
    assert details_of(path, "world.mutation")[0]["payload"] == {"list": []}


def test_a_world_larger_than_a_line_is_stored_in_parts(program, path):
    assert play(program, "LargeWorld", path) == []
    replayed = gt.replay(path)
    assert replayed["passed"]
    assert replayed["state"] == {"a": "🐉" * 1_500_000, "b": "🐉" * 1_500_000, "gold": 3}
    assert kinds_of(path).count("world.mutation") == 3


def test_a_load_and_a_relaunch_free_the_operation_ids(program, path):
    for _ in range(2):
        assert play(program, "Sale", path) == []
    replayed = gt.replay(path)
    assert (replayed["passed"], replayed["applied"], replayed["state"]) == (True, 4, {"gold": 10})
    assert [each["timelineId"] for each in lines_of(path)[-4:-1]] == ["second"] * 3


def test_a_writer_in_either_language_keeps_the_other_out(program, path):
    with in_a_tool_call(program, path):
        assert is_being_written(path)
        with pytest.raises(gt.WriteError, match="another writer"):
            gt.record(path, mode="append")
        assert "another writer" in play(program, "Many", path, "")[0]
    with gt.record(path, mode="append"):
        before = path.read_bytes()
        assert "another writer" in play(program, "Many", path, "")[0]
        assert path.read_bytes() == before
    (warning,) = play(program, "Twice", path)
    assert "another writer" in warning
    assert (gt.verify(path)["verdict"], kinds_of(path).count("recording.resumed")) == ("sealed", 3)


@pytest.mark.parametrize("left", [None, b"", b'{"seq', b"\0\0\0"])
def test_it_goes_on_after_a_crash_in_mid_rotation(program, path, left):
    record_sales(path, 10, max_file_bytes=8000)
    *_, newest = files = sorted(path.parent.glob("s.0*"))
    newest.unlink()
    if left is not None:
        newest.write_bytes(left)
    record_sales(other := path.with_name("s.2026.jsonl"))
    finish(program, path)
    assert gt.verify(path)["verdict"] == gt.verify(other)["verdict"] == "sealed"
    assert kinds_of(files[-1])[:2] == ["recording.opened", "recording.resumed"]


def test_it_goes_on_in_a_record_that_an_editor_has_saved(program, path):
    record_sales(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    (*_, head) = play(program, "Many", path, "")
    assert (gt.verify(path)["verdict"], gt.verify(path)["head"]) == ("sealed", head)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda data: data.replace(b"smith", b"smyth", 1), "does not verify"),
        (lambda data: data.replace(b"sealed", b"sailed")[:-1], "does not verify"),
        (lambda data: re.sub(rb"\n.*\n", b"\n", data, count=1), "line 2 of s.jsonl"),
        (lambda data: rechained(data.replace(b'Version":1', b'Version":12')), "later format"),
        (lambda data: b"a save without a line feed", "not a gametrace record"),
    ],
)
def test_it_says_why_it_leaves_a_file_alone(program, path, change, reason):
    record_sales(path)
    path.write_bytes(before := change(path.read_bytes()))
    warning, last = play(program, "Many", path, "")
    assert reason in warning
    assert (last, path.read_bytes(), [*path.parent.iterdir()]) == ("stopped", before, [path])


def test_a_path_that_cannot_be_written_stops_only_the_recording(program, path):
    path.touch()
    for bad in (path / "s.jsonl", path.parent, ""):
        warning, last = play(program, "Many", bad, "")
        assert (warning.startswith("Cannot record in"), last) == (True, "stopped")


def test_a_deleted_file_is_noticed(program, path):
    warning, last = play(program, "Many", path, "delete")
    assert ("deleted" in warning, last) == (True, "stopped")


def test_a_full_disk_stops_the_recording_and_the_next_launch_goes_on(program, path):
    resource = pytest.importorskip("resource")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    # Otherwise the limit would also hit the runtimes' own shared memory.
    env = {"DOTNET_EnableWriteXorExecute": "0", "MONO_DISABLE_SHARED_AREA": "1"}
    *_, warning, last = play(program, "Many", path, "", env=env, preexec_fn=limit_files)
    assert ("a write failed" in warning, last, path.stat().st_size) == (True, "stopped", 50_000)
    late, _ = play(program, "Many", path, "")
    assert "is sealed, so what came later was left out" in late
    assert gt.verify(path)["verdict"] == "sealed"


@pytest.mark.parametrize("capture", ["none", *CLASSES])
def test_the_listener_puts_spans_in_their_runs_with_only_the_named_content(path, capture):
    assert play(csharp.command("dotnet"), "Spans", path, capture.title()) == []
    assert private_words(path) == {capture} - {"none"}
    assert gt.summarize(path)["warnings"] == []
    runs = runs_of(path)
    assert sorted(runs) == ["bard", "smith"]
    for actor, run in runs.items():
        assert [call.model for call in run.model_calls] == ["gpt-5", "gpt-4o"]
        assert [call.error for call in run.tool_calls] == [None, "System.TimeoutException"]
        (change,) = gt.blame(path, f"/{actor}")["changes"]
        assert (change["actorId"], change["tool"], run.tokens) == (actor, "sell", 130)


def test_the_dialogue_of_both_frameworks_is_read(path):
    play(csharp.command("dotnet"), "Spans", path, "All")
    assert [
        (call.messages[0]["parts"][0]["content"], call.text)
        for call in runs_of(path)["smith"].model_calls
    ] == [("PRIVATE-inputs", "PRIVATE-results")] * 2


def test_a_call_that_a_block_and_a_span_both_report_counts_once(path):
    play(csharp.command("dotnet"), "SpansInBlocks", path)
    summary = gt.summarize(path)
    assert (summary["modelCalls"], summary["toolCalls"], summary["inputTokens"]) == (1, 1, 100)


def test_spans_outside_a_run_count_and_tools_without_spans_are_unknown(path):
    play(csharp.command("dotnet"), "SpansWithoutTools", path)
    summary = gt.summarize(path)
    assert summary["inputTokens"] == 107
    assert any("tool calls are unknown" in warning for warning in summary["warnings"])


def test_under_unitys_symbols_quitting_and_reloading_seal_the_record(path):
    symbols = "-p:DefineConstants=UNITY_EDITOR%3BUNITY_5_3_OR_NEWER"
    build = csharp.built("-f", "netstandard2.1", symbols) / "netstandard2.1" / "Play.dll"
    (warning,) = play([csharp.tool("mono"), build], "Editor", path)
    assert warning.startswith("console: gametrace: A Run was left")
    assert [each["cleanClose"] for each in details_of(path, "recording.resumed")] == [True, True]


def test_the_unity_package_has_a_meta_file_for_all_that_unity_sees():
    found = {each for each in csharp.CLIENT.rglob("*") if "Project~" not in each.parts}
    metas = {each for each in found if each.suffix == ".meta"}
    assert {each.with_suffix("") for each in metas} == found - metas
    assert {each.suffix for each in found} == {"", ".cs", ".asmdef", ".json", ".meta"}
    guids = {re.search(r"^guid: ([0-9a-f]{32})$", each.read_text(), re.M)[1] for each in metas}
    assert len(guids) == len(metas)
    assert json.loads((csharp.CLIENT / "Runtime" / "OtelGameTrace.asmdef").read_text())["name"]
    manifest = json.loads((csharp.CLIENT / "package.json").read_text())
    assert manifest["version"] == version("otel-gametrace")


@pytest.mark.parametrize(("runtime", "target"), [("mono", "netstandard2.1"), ("dotnet", "net8.0")])
def test_the_example_in_the_docs_runs_on_the_packed_library(feed, runtime, target, tmp_path):
    page = (ROOT / "docs" / "csharp.md").read_text(encoding="utf-8")
    (tmp_path / "Game.cs").write_text(re.search(r"```csharp\n(.*?)```", page, re.S)[1])
    (tmp_path / "Game.csproj").write_text(f"""<Project Sdk="Microsoft.NET.Sdk">
      <PropertyGroup>
        <OutputType>Exe</OutputType><TargetFramework>{target}</TargetFramework>
        <LangVersion>9.0</LangVersion><Nullable>enable</Nullable><UseAppHost>false</UseAppHost>
        <TreatWarningsAsErrors>true</TreatWarningsAsErrors>
      </PropertyGroup>
      <ItemGroup>
        <PackageReference Include="OtelGameTrace" Version="{version("otel-gametrace")}" />
      </ItemGroup>
    </Project>""")
    csharp.dotnet("publish", "--source", feed, "-o", "out", folder=tmp_path)
    assert play([csharp.tool(runtime), "out/Game.dll"], cwd=tmp_path) == []
    path = tmp_path / "traces" / "s.jsonl"
    (change,) = gt.blame(path, "/gold")["changes"]
    assert (change["actorId"], change["tool"], change["after"]) == ("smith", "sell", 3)
    prompt, reply, _ = gt.show(path)["runs"][0]["steps"][:3]
    assert prompt["messages"][0]["parts"][0]["content"] == "How much is the sword?"
    assert (reply["text"], gt.replay(path)["passed"]) == ("Seven gold.", True)


@pytest.fixture(scope="module")
def feed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(csharp.CLIENT, folder / "csharp", ignore=csharp.NO_BUILD_OUTPUT)
    csharp.dotnet("pack", "csharp/Project~", "-o", "feed", folder=folder)
    (package,) = (folder / "feed").iterdir()
    with zipfile.ZipFile(package) as files:
        assert b"<dependency " not in files.read("OtelGameTrace.nuspec")
    return folder / "feed"
