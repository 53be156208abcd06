"""Ratios from interleaved rounds, and the memory of a command with all its processes."""

import statistics
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Ratio(NamedTuple):
    median: float
    lowest: float
    highest: float
    seconds: float


def ratio(work, baseline, rounds):
    """Each is a function that does its job once and returns the seconds that it took."""
    pairs = [(baseline(), work()) for _ in range(rounds)]
    ratios = [ours / theirs for theirs, ours in pairs]
    seconds = statistics.median(ours for _, ours in pairs)
    return Ratio(statistics.median(ratios), min(ratios), max(ratios), seconds)


def run(line, stdout=subprocess.PIPE, **options):
    """Returns what the program printed."""
    done = subprocess.run(line, stdout=stdout, stderr=subprocess.PIPE, text=True, **options)
    if done.returncode:
        raise SystemExit(f"{line} ended with {done.returncode}: {done.stderr}")
    return done.stdout


class Command:
    """A Python process, timed from its start to its end. It imports from `folder` first."""

    def __init__(self, *arguments, folder=None):
        self._arguments, self._folder = arguments, folder
        self._line = [sys.executable, *map(str, arguments)]

    def __call__(self):
        started = time.perf_counter()
        run(self._line, cwd=self._folder, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    def within(self, folder):
        return Command(*self._arguments, folder=folder)

    def peak_mib(self):
        """In a run of its own, since watching takes time. Shared pages count once on Linux."""
        peak = 0
        with psutil.Popen(self._line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as main:
            while main.poll() is None:
                with suppress(psutil.Error):
                    uses = [p.memory_full_info() for p in (main, *main.children(recursive=True))]
                    peak = max(peak, sum(getattr(use, "pss", use.rss) for use in uses))
                time.sleep(0.01)
        return peak / 2**20


def gametrace(*arguments):
    return Command("-m", "otel_gametrace", *arguments)
