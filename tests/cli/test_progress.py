"""The progress line, on a stream that passes for a terminal."""

import io
import sys

import pytest

import otel_gametrace as gt
from otel_gametrace.cli import main, output, progress
from otel_gametrace.journal.disk import open_to_read
from otel_gametrace.query import many
from otel_gametrace.recording import rerunning
from otel_gametrace.reruns import plan
from tests.support.peers import wait_until
from tests.support.records import record_sales


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """The lines as they would look, where a carriage return writes over what is there."""
        for line in self.getvalue().split("\n"):
            shown = ""
            for part in line.split("\r"):
                shown = part + shown[len(part) :]
            yield shown.rstrip()


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)


def test_it_shows_the_share_of_all_inputs_and_leaves_no_trace(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    files = [tmp_path / name for name in "ab"]
    for file in files:
        file.write_bytes(b"x" * 100)
    with progress.shown(), open_to_read(files[1], buffering=0) as stream:
        progress.expect(files)
        stream.read(50)
        wait_until(lambda: "Reading: 75%" in terminal.getvalue(), "the share")
        output.warn("a")
        stream.read()
        wait_until(lambda: "Working" in terminal.getvalue(), "the end of the reading")
    assert [*terminal.screen()] == ["warning: a", ""]


def test_a_command_shows_it_until_its_result(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    summarize = many.summarize_sources

    def slowly(*arguments):
        wait_until(lambda: " s)" in terminal.getvalue(), "the line")
        return summarize(*arguments)

    monkeypatch.setattr(many, "summarize_sources", slowly)
    assert main(["summarize", str(record_sales(tmp_path / "s.jsonl"))]) == 0
    assert [*terminal.screen()] == [""]


def test_a_rerun_shows_it_before_and_after_the_game_but_not_during_it(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    gt.record(path := tmp_path / "s.jsonl", capture="all").close()

    def slowly(function):
        def wait_for_the_line(*arguments):
            shown = terminal.getvalue().count(" s)")
            wait_until(lambda: terminal.getvalue().count(" s)") > shown, "the line")
            return function(*arguments)

        return wait_for_the_line

    during = []
    monkeypatch.setattr(plan, "Script", slowly(plan.Script))
    monkeypatch.setattr(plan, "compare", slowly(plan.compare))
    monkeypatch.setattr(
        rerunning,
        "run_game",
        lambda *_: during.extend([*terminal.screen(), progress._ended.is_set()]),
    )
    assert main(["rerun", str(path), "--", "game"]) == 2
    assert (during, [*terminal.screen()]) == (["", True], [""])


def test_a_log_gets_none(gametrace, tmp_path):
    assert gametrace("summarize", record_sales(tmp_path / "s.jsonl", 500)).err == ""
