"""The pages that are made from the source, and the examples in `--help`."""

import shlex
import shutil
import subprocess
import sys

import pytest

import otel_gametrace as gt
from otel_gametrace.cli import COMMANDS
from scripts import reference
from tests.support.needs import ROOT
from tests.support.peers import Jaeger, wait_until

GAME = """
import otel_gametrace as gt

capture = gt.Capture("all", erasable=True)
with gt.record("s.jsonl", capture=capture, labels={"player": "p-42"}) as recorder:
    recorder.remember("name", lambda: "Ada")
"""


def run_example(name, folder, *more):
    command = [sys.executable, "-m", "otel_gametrace", name, *shlex.split(COMMANDS[name][1]), *more]
    command = [sys.executable if each == "python" else each for each in command]
    return subprocess.run(
        command, cwd=folder, input="", capture_output=True, text=True, timeout=300
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert run_example("demo", folder).returncode == 0
    return folder


def test_the_pages_are_current():
    for path, text in reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m scripts.reference"


def test_the_index_leads_to_every_page():
    index = (ROOT / "docs" / "README.md").read_text(encoding="utf-8")
    pages = {page.name for page in (ROOT / "docs").glob("*.md")} - {"README.md"}
    assert {name for name in pages if f"]({name})" not in index} == set()


def test_each_example_in_help_runs(demo, gametrace):
    shutil.copytree(ROOT / "examples", demo / "examples")
    (demo / "game.py").write_text(GAME)
    subprocess.run([sys.executable, "game.py"], cwd=demo, check=True)
    for seed in range(4):
        with gt.record(
            demo / ["old", "new"][seed % 2] / f"{seed}.jsonl", labels={"seed": seed // 2}
        ) as recorder:
            recorder.score("insult", 0)
    for name in (name for name in COMMANDS if name not in ("demo", "export", "fetch")):
        assert f"gametrace {name} {COMMANDS[name][1]}" in gametrace(name, "--help").out
        on_any_port = ["--http", "127.0.0.1:0", "--until-stdin-closes"] * (name == "serve")
        done = run_example(name, demo, *on_any_port)
        assert done.returncode == 0, f"{name}: {done.stdout}{done.stderr}"


@pytest.mark.peer
def test_the_examples_for_a_backend_run(demo):
    copy, original = demo / "copy.jsonl", (demo / "demo" / "market.jsonl").read_bytes()
    with Jaeger() as jaeger:
        assert run_example("export", demo, "--endpoint", jaeger.grpc_url).returncode == 0

        def fetched():
            run_example("fetch", demo, "--jaeger", jaeger.query_url)
            return copy.exists() and copy.read_bytes() == original

        wait_until(fetched, "the whole recording")
