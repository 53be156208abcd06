"""What every command has in common."""

import subprocess
import sys

import pytest

import otel_gametrace as gt
from otel_gametrace.cli import COMMANDS
from tests.support.records import python, record_sales


@pytest.mark.parametrize("command", COMMANDS)
def test_help_exits_0_and_a_usage_error_1(gametrace, command):
    assert f"gametrace {command}" in gametrace(command, "--help").out
    assert gametrace(command, "--no-such-option").code == 1


def test_help_and_import_load_nothing_heavy():
    done = python("from otel_gametrace.cli import main; main(['--help']); print(*sys.modules)")
    assert "summarize" in done.stdout
    assert not {"grpc", "opentelemetry", "google.protobuf", "rich"} & set(done.stdout.split())


def test_every_public_name_exists():
    assert all(getattr(gt, name).__name__ == name for name in gt.__all__)


@pytest.mark.parametrize("what", ["absent.jsonl", "."])
def test_no_input_is_an_error_that_names_the_path(gametrace, tmp_path, what):
    result = gametrace("summarize", tmp_path / what)
    assert (result.code, result.out, tmp_path.name in result.err) == (1, "", True)


def test_standard_input(tmp_path):
    path = record_sales(tmp_path / "s.jsonl")
    command = [sys.executable, "-m", "otel_gametrace", "convert", "-"]
    assert subprocess.check_output(command, input=path.read_bytes()) == path.read_bytes()


@pytest.mark.parametrize("command", ["verify", "summarize", "perf", "convert", "inspect", "replay"])
def test_out_never_replaces_the_input(gametrace, tmp_path, command):
    path = record_sales(tmp_path / "s.jsonl")
    assert gametrace(command, path, "--out", path).code == 1
    assert gt.verify(path)["passed"]


def test_out_never_replaces_a_live_record(gametrace, tmp_path):
    with gt.record(tmp_path / "live.jsonl"):
        done = gametrace("convert", record_sales(tmp_path / "s"), "--out", tmp_path / "live.jsonl")
    assert (done.code, gt.summarize(tmp_path / "live.jsonl")["entries"]) == (1, 0)


def test_a_failure_leaves_an_earlier_result_alone(gametrace, tmp_path):
    path, out = record_sales(tmp_path / "s.jsonl", 3), tmp_path / "spans.json"
    out.write_text("earlier")
    path.write_bytes(path.read_bytes().replace(b"sale-3", b"sale-4"))
    assert gametrace("convert", path, "--to", "otlp-json", "--out", out).code == 1
    assert (out.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)


@pytest.mark.parametrize("style", ["text", "json"])
def test_recorded_text_cannot_steer_a_terminal(gametrace, tmp_path, style):
    name = "\x1b[2J\x9b\u202e\r\nforged {0} \ud83d"
    with gt.record(tmp_path / "s.jsonl") as recorder, recorder.run(session="s", actor=name):
        pass
    result = gametrace("summarize", tmp_path / "s.jsonl", "--format", style)
    assert "forged" in result.out
    assert result.out.replace("\n", "").isprintable()
    assert "\nforged" not in result.out
    assert style == "text" or result.json["runs"][0]["actorId"] == name


def test_replay_takes_tick_under_both_names(gametrace, tmp_path):
    with gt.record(tmp_path / "s.jsonl", world=gt.JsonWorld({"gold": 0})) as recorder:
        for tick in (1, 2):
            recorder.mutate("json.merge", {"gold": tick}, actor="smith", tick=tick)
    for name in ("--tick", "--until-tick"):
        assert gametrace("replay", tmp_path / "s.jsonl", name, 1).json["state"] == {"gold": 1}


@pytest.mark.parametrize(
    ("usage", "tokens", "cost"),
    [
        ({"input_tokens": 1200, "output_tokens": 30, "cost": 0.5}, "1,230 (model", "0.500000"),
        ({"input_tokens": 1200, "output_tokens": 30, "cost": 0}, "1,230 (model", "0.000000"),
        ({"input_tokens": 1200, "output_tokens": 30}, "1,230 (model", "unknown"),
        ({}, "unknown", "unknown"),
    ],
)
def test_the_summary_shows_total_tokens_and_cost(gametrace, tmp_path, usage, tokens, cost):
    with (
        gt.record(tmp_path / "s.jsonl") as recorder,
        recorder.run(session="s", actor="smith") as run,
        run.model_call(provider="p", model="m") as call,
    ):
        if usage:
            call.usage(**usage)
    text = " ".join(gametrace("summarize", tmp_path / "s.jsonl", "--format", "text").out.split())
    assert f"tokens {tokens}" in text
    assert f"cost {cost} " in text


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("summarize", "--key-file"),
        ("verify", "--public-key"),
        ("inspect", "--spec"),
        ("replay", "--start"),
        ("bench", "--prices"),
    ],
)
def test_a_result_replaces_no_file_that_an_option_names(gametrace, tmp_path, command, option):
    (file := tmp_path / "precious").write_text("{}")
    result = gametrace(command, record_sales(tmp_path / "s.jsonl"), option, file, "--out", file)
    assert (result.code, "names an input" in result.err, file.read_text()) == (1, True, "{}")
