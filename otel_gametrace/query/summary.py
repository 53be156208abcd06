"""`summarize`: what a recording holds, in counts.

Its `runs` are OpenGameAgent's: one line for all entries of a session, an actor and an input,
however many attempts that took. Those lines, the tools and the kinds are counts of entries.
Whatever needs entries to be paired, such as calls and tokens, comes from `runs.totals`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, Self

from otel_gametrace.formats import Source
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, details_picker
from otel_gametrace.query.overlap import Origin, origin_of, rerun_warnings
from otel_gametrace.query.reading import Result, read_runs
from otel_gametrace.runs import facts, numbers
from otel_gametrace.runs.model import Run
from otel_gametrace.runs.prices import Prices, why_unpriced
from otel_gametrace.runs.totals import USAGE_KINDS, RunReader, Watcher

# The session, actor and input. With several recordings, also the recording's name and id.
_Key = tuple[str | None, ...]

_pick_tool = details_picker("tool", "toolError")
_pick_outcome = details_picker("succeeded")
_TOOL_KINDS = {kinds.TOOL_STARTED, kinds.TOOL_ENDED}
_VERDICTS = kinds.RUN_ENDS | {kinds.RUN_FAULTED}

# What a recording may be unable to tell, though it has no holes.
MODEL_CALLS, TOOL_CALLS, TOOL_NAMES, RUNS = "model calls", "tool calls", "tools' names", "runs"
_NAMED_ACTORS = 5


class InputLine:
    """The entries of one input. Each time is kept as it was written too, for its UTC offset.

    Every entry sets some of its fields, which takes several times as long in a Struct.
    """

    __slots__ = (
        *("start_ns", "start_text", "end_ns", "end_text"),
        *("entries", "tool_calls", "tool_errors", "failed", "open_run"),
    )

    def __init__(self, start_ns: int, start_text: str, end_ns: int, end_text: str) -> None:
        self.start_ns, self.start_text = start_ns, start_text
        self.end_ns, self.end_text = end_ns, end_text
        self.entries = self.tool_calls = self.tool_errors = 0
        self.failed = False
        # The attempt that is under way while the recording is read.
        self.open_run: Run | None = None

    @property
    def steps(self) -> int:
        return self.end_ns // numbers.STEP_NS - self.start_ns // numbers.STEP_NS

    def extend(self, later: InputLine) -> None:
        if later.start_ns < self.start_ns:
            self.start_ns, self.start_text = later.start_ns, later.start_text
        if later.end_ns >= self.end_ns:
            self.end_ns, self.end_text = later.end_ns, later.end_text
        self.entries += later.entries
        self.tool_calls += later.tool_calls
        self.tool_errors += later.tool_errors
        self.failed |= later.failed

    def times_json(self) -> dict[str, str | None]:
        return {
            "startedAt": numbers.time_text(self.start_ns // numbers.STEP_NS, self.start_text),
            "endedAt": numbers.time_text(self.end_ns // numbers.STEP_NS, self.end_text),
            "duration": numbers.duration_text(self.steps),
        }


class _Kind:
    """All that `take` needs of a kind of entry, so that it looks each entry's kind up once."""

    def __init__(self, kind: str) -> None:
        self.count = 0
        self.bears_on_usage, self.is_of_tool = kind in USAGE_KINDS, kind in _TOOL_KINDS


class Summary(Result):
    """With `watchers`, every entry is shown to them. Otherwise most entries are only counted."""

    def __init__(self, watchers: Sequence[Watcher] = (), prices: Prices | None = None) -> None:
        super().__init__(watchers, prices)
        self.runs: dict[_Key, InputLine] = {}
        self.event_kinds: dict[str, int] = {}
        self.tools: Counter[str] = Counter()
        # Which of MODEL_CALLS and the like are not all known. `conclude` fills it in.
        self.unknown: set[str] = set()
        # OpenGameAgent counts an actor once for each session, and its own files keep its figures.
        self._counts_pairs = True
        # For each score, the number of recordings that have it. `conclude` fills it in.
        self.scored: Counter[str | None] = Counter()
        # The first name under which each recording id was merged.
        self._names: dict[str, str] = {}
        self._origins: list[Origin] = []
        # Entries outside any run count in the totals alone.
        self._outside: dict[_Key, InputLine] = {}

    def take(self, entries: Iterable[Entry], reader: RunReader) -> None:
        runs, by_kind = self.runs, dict[str, _Kind]()
        assembler, skips = reader.assembler, not reader.in_full
        for entry in entries:
            kind, now = entry.kind, entry.time_ns
            try:
                seen = by_kind[kind]
            except KeyError:
                if kind.startswith(kinds.BOOKKEEPING):
                    reader.add(entry)
                    continue
                seen = by_kind[kind] = _Kind(kind)
            seen.count += 1
            key = (entry.session_id, entry.actor_id, entry.input_id)
            line = runs.get(key) or self._outside.get(key)
            if line is None:
                lines = self._outside if entry.input_id is None else runs
                line = lines[key] = InputLine(now, entry.timestamp, now, entry.timestamp)
            elif now >= line.end_ns:
                line.end_ns, line.end_text = now, entry.timestamp
            elif now < line.start_ns:
                line.start_ns, line.start_text = now, entry.timestamp
            line.entries += 1
            if not seen.bears_on_usage:
                if seen.is_of_tool:
                    self._count_tool(entry, line)
                # Such an entry adds nothing to the usage of a run that is open.
                run = line.open_run
                if run is not None and not run.final and run.first.trace_id == entry.trace_id:
                    continue
            reader.add(entry)
            run = assembler.latest_run
            line.open_run = run if skips and run is not None and not run.final else None
            if kind in _VERDICTS:
                # If the entry has ended a run, its details have just been parsed.
                details = (run and run.closed) or _pick_outcome(entry)
                line.failed |= facts.run_error(kind, details) is not None
        for kind, seen in by_kind.items():
            self.event_kinds[kind] = self.event_kinds.get(kind, 0) + seen.count

    def _count_tool(self, entry: Entry, line: InputLine) -> None:
        details = _pick_tool(entry)
        if entry.kind == kinds.TOOL_ENDED:
            line.tool_errors += details.get("toolError") is True
            return
        line.tool_calls += 1
        if (name := facts.text(details.get("tool"))) is not None:
            self.tools[name] += 1

    def conclude(self, source: Source) -> Self:
        super().conclude(source)
        totals, self._origins = self.totals, [origin_of(source)]
        doubts = {
            MODEL_CALLS: totals.unread[facts.MODEL_WORK] or totals.unread[facts.UNSEEN_WORK],
            TOOL_CALLS: totals.unread[facts.TOOL_WORK] or self._warn_of_unrecorded_tools(),
            RUNS: kinds.SPAN in self.event_kinds
            and not self.runs
            and (totals.model_calls or self.tool_calls or totals.unread),
        }
        if source.integrity.header.get("source") != facts.OPENGAMEAGENT:  # Its verdicts must hold.
            self._counts_pairs = False
            doubts[TOOL_CALLS] = doubts[TOOL_CALLS] or self._lost_tool_starts > 0
            if nameless := self.tool_calls - self.tools.total():
                doubts[TOOL_NAMES] = True
                self.warnings.append(
                    f"Tool calls whose name is not known: {nameless}. So forbiddenTools fails. "
                    "On a span, give the name as gen_ai.tool.name."
                )
        self.scored = Counter({name for name, _ in totals.scores})
        self.unknown = {kind for kind, is_doubted in doubts.items() if is_doubted}
        return self

    def _warn_of_unrecorded_tools(self) -> bool:
        """Looks for actors that asked for tools and never called one. None may be any actor."""
        lines = chain(self.runs.items(), self._outside.items())
        callers = {key[1] for key, line in lines if line.tool_calls}
        askers = {actor for actor, _ in self.totals.tool_requests}
        silent = askers - callers - ({None} if callers else set())
        if None in callers or not silent:
            return False
        named = ", ".join(sorted(filter(None, silent))[:_NAMED_ACTORS])
        self.warnings.append(
            f"Replies asked for tools, but no tool call was recorded{named and f' for {named}'}. "
            "The tool calls are unknown, so rules on them fail. Wrap each in run.tool(...), or in "
            "a span with gen_ai.operation.name=execute_tool."
        )
        return True

    def extend(self, later: Summary) -> None:
        for mine, theirs in ((self.runs, later.runs), (self._outside, later._outside)):
            for key in mine.keys() & theirs.keys():
                mine[key].extend(theirs[key])
                theirs[key] = mine[key]
            mine |= theirs
        self._add_counts(later)

    def merge(self, other: Summary) -> None:
        """Add another recording. Its runs stay its own, since two plays may use the same ids."""
        for mine, theirs in ((self.runs, other.runs), (self._outside, other._outside)):
            for key, line in theirs.items():
                key = key if len(key) > 3 else (*key, *other.recording)
                while key in mine:
                    key += (None,)
                mine[key] = line
        self._add_counts(other)
        self.unknown |= other.unknown
        self.scored += other.scored
        self._origins += other._origins
        self._counts_pairs &= other._counts_pairs
        name, recording_id = other.recording
        if recording_id is not None and self._names.setdefault(recording_id, name) != name:
            self.warnings.append(f"{name} has the id of {self._names[recording_id]}. Both count.")
        self.warnings += other.named_warnings()

    def _add_counts(self, other: Summary) -> None:
        for kind, count in other.event_kinds.items():
            self.event_kinds[kind] = self.event_kinds.get(kind, 0) + count
        self.tools.update(other.tools)
        super().extend(other)

    @property
    def entries(self) -> int:
        return sum(self.event_kinds.values())

    @property
    def failed_runs(self) -> int:
        return sum(line.failed for line in self.runs.values())

    @property
    def tool_calls(self) -> int:
        return self.event_kinds.get(kinds.TOOL_STARTED, 0)

    @property
    def _lost_tool_starts(self) -> int:
        return self.event_kinds.get(kinds.TOOL_ENDED, 0) - self.tool_calls

    @property
    def tool_errors(self) -> int:
        return sum(line.tool_errors for line in (*self.runs.values(), *self._outside.values()))

    def to_json(self) -> dict[str, Any]:
        totals, lines = self.totals, [*self.runs.values(), *self._outside.values()]
        times = {"startedAt": None, "endedAt": None, "duration": numbers.duration_text(0)}
        if lines:
            first = min(lines, key=lambda line: line.start_ns)
            last = max(lines, key=lambda line: line.end_ns)
            times = InputLine(
                first.start_ns, first.start_text, last.end_ns, last.end_text
            ).times_json()
        usage, scores = totals.usage_json(), totals.scores_json()
        return {
            "entries": self.entries,
            "sessions": len({key[0] for key in self.runs}),
            "actors": len({key[:2] if self._counts_pairs else key[1] for key in self.runs}),
            "failedRuns": self.failed_runs,
            "toolCalls": self.tool_calls,
            "toolErrors": self.tool_errors,
            **times,
            "runs": [_line_json(*item) for item in sorted(self.runs.items(), key=_line_order)],
            "eventKinds": self.event_kinds,
            "tools": dict(self.tools),
            "modelCalls": totals.model_calls,
            "modelErrors": totals.model_errors,
            "modelCallsWithoutUsage": totals.calls_without_usage,
            **totals.call_tokens_json(),
            "totalTokens": usage["totalTokens"],
            "totalCost": usage["totalCost"],
            "unfinishedRuns": totals.unfinished_runs,
            "rejectedMutations": totals.rejected_mutations,
            "spans": self.event_kinds.get(kinds.SPAN, 0),
            **({"scores": scores} if scores else {}),
            "warnings": [*self.warnings, *self._own_warnings(), *_score_warnings(scores)],
        }

    def _own_warnings(self) -> Iterator[str]:
        totals = self.totals
        yield from rerun_warnings(self._origins)
        yield from why_unpriced(totals.models_elsewhere)
        if unfinished := totals.unfinished_runs:
            yield f"Runs that never ended: {unfinished}. They do not count as failed."
        if (lost := self._lost_tool_starts) > 0:
            yield (
                f"Tool calls whose start was not recorded: at least {lost}. "
                "The counts of calls and of tools' names leave them out."
            )
        if unknown := totals.calls_without_usage:
            yield f"Model calls without token counts: {unknown}. The totals leave them out."
        if totals.stated_tokens is not None and (unknown := totals.runs_without_tokens):
            yield f"Runs without a token total: {unknown}. As in OpenGameAgent, they count as 0."


def _score_warnings(scores: dict[str, dict[str, Any]]) -> Iterator[str]:
    for name, score in scores.items():
        if not name:
            count = score["count"] + score["unknown"]
            yield f"Scores without a usable name: {count}. So every rule on a score fails."
        elif score["unknown"]:
            yield (
                f"Values of the score '{name}' that were no usable number: {score['unknown']}. Its "
                "figures leave them out, and rules on it fail."
            )


def _line_order(item: tuple[_Key, InputLine]) -> tuple[object, ...]:
    return item[1].start_ns // numbers.STEP_NS, *numbers.order_of(item[0])


def _line_json(key: _Key, line: InputLine) -> dict[str, Any]:
    result = {
        "sessionId": key[0],
        "actorId": key[1],
        "inputId": key[2],
        "entries": line.entries,
        "toolCalls": line.tool_calls,
        "toolErrors": line.tool_errors,
        "failed": line.failed,
        **line.times_json(),
    }
    return result | {"recording": key[3], "file": key[3]} if len(key) > 3 else result


def summarize_source(source: Source, workers: int = 1, prices: Prices | None = None) -> Summary:
    """With more `workers`, a large recording is read in chunks, side by side."""
    return read_runs(source, partial(Summary, prices=prices), workers).conclude(source)
