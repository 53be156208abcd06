"""A test's recording, and assertions about it."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from otel_gametrace.errors import explaining_file_errors
from otel_gametrace.formats import Paths, ReadOptions, Source, open_source
from otel_gametrace.journal.chain import key_bytes
from otel_gametrace.query.api import Document
from otel_gametrace.query.recording import RecordedRun, RecordedScore, Recording
from otel_gametrace.query.summary import RUNS, TOOL_CALLS, TOOL_NAMES, summarize_source
from otel_gametrace.recording.recorder import Recorder, record
from otel_gametrace.results import EvaluateResult
from otel_gametrace.rules import pages
from otel_gametrace.rules.custom import Rule
from otel_gametrace.rules.evaluation import evaluate
from otel_gametrace.text import printable

_SHOWN_CALLS = 20


def assert_passes(
    paths: Paths,
    spec: Document,
    *,
    rules: Sequence[Rule] = (),
    baseline: Paths | None = None,
    prices: Document | None = None,
    world: str | None = None,
    start: Any = None,
    key: str | bytes | None = None,
) -> EvaluateResult:
    """As `evaluate`. Returns the report, or fails with the rules and runs to blame."""
    __tracebackhide__ = True
    report = evaluate(
        paths,
        spec,
        rules=rules,
        baseline=baseline,
        prices=prices,
        world=world,
        start=start,
        key=key,
    )
    for warning in report["warnings"]:
        warnings.warn(printable(warning), stacklevel=2)
    if not report["passed"]:
        lines = [pages.score(report)]
        for each in report["findings"]:
            if not each["passed"]:
                lines.append(printable(f"FAIL {each['ruleId']}: {each['message']}"))
                lines += (f"  {line}" for line in pages.run_lines(each))
        raise AssertionError("\n".join(lines))
    return report


class Trace:
    """One test's recording at `path`. Any method but `record` closes the recorder."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._recorder: Recorder | None = None
        self._key: str | bytes | None = None

    def record(self, **options: Any) -> Recorder:
        """Takes the arguments of `gt.record`, less the path. A second call appends."""
        self.close()
        self._key = options.setdefault("key", self._key)
        options.setdefault("mode", "create" if self._recorder is None else "append")
        self._recorder = record(self.path, **options)
        return self._recorder

    def close(self) -> None:
        if self._recorder is not None:
            self._recorder.close()

    @explaining_file_errors()
    def runs(self) -> list[RecordedRun]:
        """In the order of their starts."""
        self._require_recording()
        return sorted(Recording(self._source()).runs(), key=lambda run: run.sequence)

    @explaining_file_errors()
    def scores(self) -> list[RecordedScore]:
        """Every score, in a run or not, in stored order."""
        self._require_recording()
        return Recording(self._source()).scores

    def assert_passes(self, spec: Document, **options: Any) -> EvaluateResult:
        """As `evaluate`, on this recording. It fails with the rules and runs to blame."""
        __tracebackhide__ = True
        self._require_recording()
        return assert_passes(self.path, spec, key=self._key, **options)

    def assert_called(
        self, tool: str, *, actor: str | None = None, times: int | None = None
    ) -> None:
        """That `tool` was called, by `actor` if one is given: at all, or exactly `times` times.

        A call that failed counts too. An exact count fails if the tool calls are not all known.
        """
        __tracebackhide__ = True
        runs = [run for run in self.runs() if actor in (None, run.actor_id)]
        count = sum(call.tool == tool for run in runs for call in run.tool_calls)
        if count and times is None:
            return
        if count == times:
            summary = summarize_source(self._source())
            if summary.has_holes or not summary.unknown.isdisjoint((TOOL_CALLS, TOOL_NAMES, RUNS)):
                lines = [
                    f"Calls of {tool!r}: the count is unknown.",
                    *summary.to_json()["warnings"],
                ]
                raise AssertionError("\n".join(map(printable, lines)))
            return
        wanted = "at least 1" if times is None else times
        by = "" if actor is None else f" by {actor!r}"
        lines = [f"Calls of {tool!r}{by}: expected {wanted}, found {count}."]
        raise AssertionError("\n".join(map(printable, [*lines, *_calls(runs, tool, count)])))

    def assert_not_called(self, tool: str, *, actor: str | None = None) -> None:
        """That `tool` was never called, or never by `actor`."""
        __tracebackhide__ = True
        self.assert_called(tool, actor=actor, times=0)

    def _source(self) -> Source:
        return open_source(self.path, ReadOptions(key_bytes(self._key)))

    def _require_recording(self) -> None:
        __tracebackhide__ = True
        if not self.path.exists():
            raise AssertionError("Nothing was recorded; call record() and play the game with it.")
        self.close()


def _calls(runs: Iterable[RecordedRun], tool: str, count: int) -> list[str]:
    """The tool's calls; or if there are none, what was called instead."""
    lines = [
        f"  {call.tool}{f' ({call.error})' if call.error else ''} in "
        f"{run.session_id}/{run.actor_id}/{run.input_id}, tick {run.tick}, trace {run.trace_id}"
        for run in runs
        for call in run.tool_calls
        if call.tool == tool or not count
    ]
    more = [f"  and {len(lines) - _SHOWN_CALLS} more"] if len(lines) > _SHOWN_CALLS else []
    return lines[:_SHOWN_CALLS] + more if lines else ["  No tool was called."]
