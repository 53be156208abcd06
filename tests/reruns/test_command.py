"""`gametrace rerun`, with the game in a process of its own."""

import json
import subprocess
import sys

import pytest

import otel_gametrace as gt
from tests.support.model_server import ModelServer, Reply

GAME = """
import os, queue, sys, threading
import requests
import otel_gametrace as gt

url, change = sys.argv[1:]
state = {"bag": []}

def ask(words):
    body = {"model": "npc-1", "messages": [{"role": "user", "content": words}]}
    return requests.post(url, json=body).json()["choices"][0]["message"]["content"]

if change == "warm-up":
    ask("Are you there?")
print("The game prints this.")
key = os.environ.get("GAME_KEY")
with gt.record("s.jsonl", world=gt.watch(state), capture="all", key=key) as recorder:
    recorder.instrument_models()
    for tick in (1, 2):
        with recorder.run(session="s", actor="smith", tick=tick) as run:
            if change == "hang":
                import otel_gametrace.recording.rerunning as rerunning
                rerunning.STOP_SECONDS, answers = 0.1, queue.Queue()
                threading.Thread(target=lambda: answers.put(ask("Who?"))).start()
                answers.get()
            item = ask(f"Day {tick}." + "\\x1b[2J" * (change == "prompt" and tick == 2))
            if change == "kill" and tick == 2:
                os._exit(9)
            with run.tool("give"):
                state["bag"].append(item.upper() if change == "tool" else item)
"""


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    """Records the game, stops its model, and gives a function that reruns it with a change."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GAME_KEY", "sesame")
    (tmp_path / "key").write_text("sesame\n")
    (tmp_path / "game.py").write_text(GAME)
    with ModelServer(Reply(pieces=["sword"]), Reply(pieces=["ring"])) as server:
        game = [sys.executable, "game.py", f"{server.url}/v1/chat/completions"]
        subprocess.run([*game, "none"], check=True, capture_output=True)

    def run(change, *options):
        command = [sys.executable, "-m", "otel_gametrace", "rerun", "s.jsonl", "--key-file", "key"]
        command += [*options, "--", *game, change]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert "Traceback" not in done.stderr
        return done

    return run


def test_the_same_game_exits_0_and_its_output_stays_out_of_the_result(rerun, tmp_path):
    original = (tmp_path / "s.jsonl").read_bytes()
    done = rerun("none", "--out", "again/new.jsonl")

    result = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0, "The game prints this.\n")
    assert (result["passed"], result["answered"]) == (True, 2)
    assert (tmp_path / "again" / "new.jsonl").samefile(result["path"])
    assert (tmp_path / "s.jsonl").read_bytes() == original


def test_a_changed_prompt_is_shown_as_text(rerun):
    done = rerun("prompt", "--format", "text")

    assert done.returncode == 2
    assert done.stdout.splitlines()[:-1] == [
        "Not the same game: 1 answer from the record, 1 unused.",
        "The rerun stopped, since the model call of smith at tick 2 has changed.",
        "  /messages/0/content",
        '    recorded: "Day 2."',
        '    now:      "Day 2.\\u001b[2J"',
        "If that is meant, allow it with --allow-drift.",
    ]
    assert rerun("prompt", "--allow-drift").returncode == 0


def test_a_divergence_shows_both_values_and_who_set_them(rerun):
    done = rerun("tool", "--format", "text")

    assert done.returncode == 2
    assert "The worlds part at tick 1, first in /bag/0." in done.stdout
    assert "was not remembered. See `recorder.remember`." in done.stdout
    recorded, now = (it for it in done.stdout.splitlines() if "sword" in it.lower())
    assert recorded.split()[:2] == ["recorded", '"sword"']
    assert now.split()[:2] == ["now", '"SWORD"']


def test_a_game_that_dies_is_named(rerun):
    done = rerun("kill")

    assert done.returncode == 2
    assert json.loads(done.stdout)["problems"][0] == (
        "The game ended with the exit code 9, in the middle of the run of smith at tick 2."
    )


def test_a_game_that_waits_for_a_stopped_thread_is_ended(rerun):
    done = rerun("hang")
    assert (done.returncode, json.loads(done.stdout)["stopped"]) == (2, True)


def test_a_call_before_the_record_is_open_is_not_sent(rerun):
    done = rerun("warm-up")
    assert done.returncode == 2
    assert "the game made a model call while its record was not open" in done.stderr


def test_a_refused_record_starts_no_game(tmp_path, gametrace):
    with gt.record(tmp_path / "s.jsonl") as recorder:
        recorder.remember("dice", lambda: 6)
    started = tmp_path / "started"
    game = [sys.executable, "-c", f"open({str(started)!r}, 'w')"]
    result = gametrace("rerun", tmp_path / "s.jsonl", "--", *game)

    assert (result.code, started.exists()) == (1, False)
    assert 'capture="inputs,results"' in result.err


def test_a_command_that_does_not_exist_is_named(tmp_path, gametrace):
    gt.record(tmp_path / "s.jsonl").close()
    result = gametrace("rerun", tmp_path / "s.jsonl", "--", "no-such-game")
    assert result.code == 1
    assert "no-such-game: the game cannot be started" in result.err
