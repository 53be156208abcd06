"""The rows that are a ratio to a baseline. A file is written when a row first needs it."""

import json
import sys
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import game, live, official_encoder, recordings, spans
from benchmarks.measuring import Command, gametrace, run
from tests.support import clients, godot

_BASELINES = Path(__file__).with_name("baselines.py")
_SPEC = {"maximumFailedRuns": 0, "maximumToolErrors": 10**6, "requiredTools": ["sell_item"]}
_QUESTION = "select actor_id, count(*) from calls group by 1"


class Row(NamedTuple):
    name: str
    # Returns the work and its baseline. Each does its job once, and returns its seconds.
    prepare: Callable
    target: float | None = None
    most_mib: int | None = None


class Files:
    """Recordings of so many entries, in a folder of their own."""

    def __init__(self, folder, entries):
        self.folder, self.entries = folder / str(entries), entries
        self.folder.mkdir()

    @cached_property
    def oga(self):
        return recordings.write_opengameagent(self.folder / "oga.jsonl", self.entries)

    @cached_property
    def coreai(self):
        return recordings.write_coreai(self.folder / "audit.jsonl", self.entries)

    @cached_property
    def ours(self):
        gametrace("convert", self.oga, "--out", path := self.folder / "ours.jsonl")()
        return path

    @cached_property
    def dump(self):
        self.way_out()()
        return self.folder / "spans.pb"

    @cached_property
    def game(self):
        Command(*self.playing(path := self.folder / "game.jsonl"))()
        return path

    def way_out(self):
        dump = self.folder / "spans.pb"
        return gametrace("convert", self.ours, "--to", "otlp-proto", "--out", dump)

    def playing(self, path):
        return game.__file__, path, self.entries // game.ENTRIES_IN_A_TURN


def _reading(files, kind, baseline, command, *options):
    """A command on one of the files, against the least that reading that file can cost."""

    def prepare():
        path = getattr(files, kind)
        return gametrace(command, path, *options), Command(_BASELINES, baseline, path)

    return prepare


def in_a_game(folder):
    def on_files(*functions):
        return lambda: [partial(function, folder / function.__name__) for function in functions]

    yield Row("record a tool call", on_files(live.record_tool_calls, live.export_sdk_spans), 0.5)
    yield Row("append an entry", on_files(live.append_entries, live.dump_hash_and_write), 1.5)


def starting():
    typer = Command("-c", "import typer")
    yield Row("gametrace --help", lambda: (gametrace("--help"), typer), 2)
    yield Row("import otel_gametrace", lambda: (Command("-c", "import otel_gametrace"), typer), 2)


def in_clients(folder):
    """One tool call in each client, against one in Python."""

    def one_call(program):
        (path := folder / "calls.jsonl").unlink(missing_ok=True)
        printed = run([*program, "calls", path, str(live.CALLS)], env=godot.environment(folder))
        return float(printed.split()[-1]) / 1e6

    def prepare(runtime):
        return [partial(one_call, clients.command(each)) for each in (runtime, "python")]

    return [Row(f"a tool call on {each}", partial(prepare, each)) for each in clients.CLIENTS]


def examining(files):
    (spec := files.folder / "spec.json").write_text(json.dumps(_SPEC))
    oga, ours = partial(_reading, files, "oga", "parse"), partial(_reading, files, "ours")
    yield Row("summarize, OGA file", oga("summarize"), 1.25, 150)
    yield Row("evaluate, OGA file", oga("evaluate", "--spec", spec), 1.25, 150)
    yield Row("perf, OGA file", oga("perf"), 2.5, 250)
    yield Row("summarize, our file", ours("parse+hash", "summarize"), 1.25, 150)
    yield Row("evaluate, our file", ours("parse+hash", "evaluate", "--spec", spec), 1.25, 150)
    yield Row("verify, our file", ours("hash", "verify"), 1.5, 80)
    yield Row("verify, CoreAI log", _reading(files, "coreai", "hash", "verify"), 1.5, 80)


def converting(files):
    def way_out():
        return files.way_out(), partial(official_encoder.encode, files.dump)

    def way_back():
        back = files.folder / "back.jsonl"
        return gametrace("convert", files.dump, "--out", back), files.way_out()

    yield Row("file to OTLP protobuf", way_out, 0.6, 200)
    yield Row("OTLP protobuf to file", way_back, 1.5, 300)


def inspecting(files):
    page = files.folder / "report.html"
    yield Row("inspect, OGA file", _reading(files, "oga", "parse", "inspect", "--out", page), 5)


def foreign_spans(folder, count):
    def prepare(shape):
        dump = spans.write_dump(folder / "foreign.jsonl", shape, count)
        return gametrace("summarize", dump), Command(_BASELINES, "parse", dump)

    return [Row(f"summarize, spans of {each}", partial(prepare, each), 15) for each in spans.SHAPES]


def explaining(files):
    """On a game with all content. The baseline of `rerun` is to play and record that game."""

    def query():
        return gametrace("query", _QUESTION, files.game), reading("verify")()[1]

    def rerun():
        playing = files.playing(files.folder / "again.jsonl")
        return gametrace("rerun", files.game, "--", sys.executable, *playing), Command(*playing)

    reading = partial(_reading, files, "game", "parse+hash")
    yield Row("blame", reading("blame", "/gold/villager-7"))
    yield Row("show --grep", reading("show", "--grep", "day 77,"))
    yield Row("query", query)
    yield Row("rerun", rerun)
