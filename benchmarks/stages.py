"""Where the time goes in the rows that miss their targets.

A profiler would inflate the many small calls, so each job is run up to the end of each of its
stages, on one core, and a stage costs the difference.
"""

import time
from collections import deque
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from itertools import pairwise

from benchmarks import live, recordings
from benchmarks.measuring import gametrace
from otel_gametrace.cli.examine import show_performance
from otel_gametrace.formats import ReadOptions, Skipped, open_source
from otel_gametrace.journal import chain
from otel_gametrace.journal.entry import entry_of
from otel_gametrace.journal.lines import LineReader
from otel_gametrace.journal.timestamps import now
from otel_gametrace.journal.values import dump_value
from otel_gametrace.journal.verifier import parse_lines
from otel_gametrace.query.perf import perf_source
from otel_gametrace.runs.assembler import assemble

ENTRIES = live.ENTRIES
ROUNDS = 7


def perf_stages(path):
    def source():
        return open_source(path, ReadOptions())

    def report():
        with redirect_stderr(StringIO()):  # It warns of the runs that the file leaves open.
            show_performance(perf_source(source()), Skipped(), None, path.with_name("perf.json"))

    return {
        "read and check the lines": lambda: _drain(source().entries()),
        "pair them into runs and calls": lambda: _drain(assemble(source().entries())),
        "measure each run": lambda: perf_source(source()),
        "total, sort and write JSON": report,
    }


def verify_stages(path):
    def blocks():
        with path.open("rb") as stream:
            yield from (block for _, block in LineReader(stream, str(path)))

    return {
        "split lines": lambda: _drain(blocks()),
        "decode each as an entry": lambda: _drain(map(parse_lines, blocks())),
        "hash and follow the chain": lambda: open_source(path, ReadOptions()).verify(),
    }


def append_stages(path):
    digest = chain.digest_for(None)

    def repeat(step):
        return lambda: _drain(step(live.tool_started()) for _ in range(ENTRIES))

    def unlinked(event):
        return entry_of(event, dump_value(event.details), now())

    return {
        "make the event and encode its details": repeat(lambda event: dump_value(event.details)),
        "read the clock and fill the envelope": repeat(unlinked),
        "encode and hash": repeat(lambda event: chain.link(unlinked(event), 1, "0" * 64, digest)),
        "lock, check the limits and write": partial(live.append_entries, path),
    }


def microseconds(stages):
    """Of each stage, per entry, from the fastest of interleaved rounds."""
    rounds = [[_cpu_seconds(job) for job in stages.values()] for _ in range(ROUNDS)]
    totals = [min(times) * 1e6 / ENTRIES for times in zip(*rounds, strict=True)]
    return dict(zip(stages, (b - a for a, b in pairwise([0, *totals])), strict=True))


def _cpu_seconds(job):
    started = time.process_time()
    job()
    return time.process_time() - started


def _drain(items):
    deque(items, maxlen=0)


def show_stages(folder):
    oga = recordings.write_opengameagent(folder / "stages-oga.jsonl", ENTRIES)
    gametrace("convert", oga, "--out", ours := folder / "stages.jsonl")()
    print("\n| Work | Stage | Microseconds an entry |\n|---|---|---|")
    for work, stages in {
        "perf": perf_stages(oga),
        "verify": verify_stages(ours),
        "append": append_stages(folder / "appended.jsonl"),
    }.items():
        for stage, cost in microseconds(stages).items():
            print(f"| {work} | {stage} | {cost:.1f} |", flush=True)
