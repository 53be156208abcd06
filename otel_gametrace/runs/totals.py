"""What a recording adds up to. Every command and rule takes its totals from here."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Self

from msgspec import Struct, field

from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry
from otel_gametrace.runs import facts
from otel_gametrace.runs.assembler import CALL_KINDS, Assembler, OpenRun
from otel_gametrace.runs.commits import is_suppression
from otel_gametrace.runs.figures import (
    NO_WRITES,
    SUPPRESSED,
    RunFigures,
    Writes,
    count_usage,
    measure,
    writes_of,
)
from otel_gametrace.runs.model import Identity, Part, Run, Score, WorldChange, identity_of
from otel_gametrace.runs.numbers import order_of, total
from otel_gametrace.runs.prices import Prices

# This many runs that have ended may wait for a reply or an outcome that is still missing.
_MAX_WAITING = 1000


class Totals(Struct, gc=False):
    """Sums over runs, and over the calls and mutations outside any run.

    They can be pickled, and do not depend on the order in which they are merged.
    """

    runs: int = 0
    failed_runs: int = 0
    unfinished_runs: int = 0
    failed_or_unfinished_runs: int = 0
    model_calls: int = 0
    model_errors: int = 0
    # The calls that lack a token count, and the calls that have each count.
    calls_without_usage: int = 0
    calls_with_input: int = 0
    calls_with_output: int = 0
    # The `otel.unread` entries, by their work.
    unread: Counter[str] = field(default_factory=Counter)
    # What replies asked for, by the actor and the tool.
    tool_requests: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)
    # These two are of model calls alone. The other amounts include what runs booked beside them.
    input_tokens: int = 0
    output_tokens: int = 0
    known_tokens: int = 0
    runs_without_tokens: int = 0
    runs_without_cost: int = 0
    # The calls that got no public price because of their host, by their model.
    models_elsewhere: Counter[str] = field(default_factory=Counter)
    # The total as it is reported; see `RunFigures.stated`.
    stated_tokens: int | None = 0
    # Each cost that is known, after the run's identity and start, by which the costs are sorted.
    costs: list[tuple[Any, ...]] = field(default_factory=list)
    rejected_mutations: int = 0
    repeated_mutations: int = 0
    # The name and the value of each score, as `Score` has them.
    scores: list[tuple[str | None, float | None]] = field(default_factory=list)
    # The rest are complete only if the runs were measured in full.
    successful_tools: int = 0
    failed_tools: int = 0
    tools_without_outcome: int = 0
    writes: Writes = NO_WRITES

    @classmethod
    def of(cls, runs: Iterable[RunFigures]) -> Self:
        totals = cls()
        for run in runs:
            totals.add(run)
        return totals

    def add(self, run: RunFigures) -> None:
        if run.input_id is not None:
            self.runs += 1
            self.failed_runs += run.failed
            self.unfinished_runs += run.unfinished
            self.failed_or_unfinished_runs += run.failed or run.unfinished
        self.model_calls += len(run.calls)
        for call in run.calls:
            self.model_errors += call.failed
            self.input_tokens += call.input_tokens or 0
            self.output_tokens += call.output_tokens or 0
            if call.input_tokens is None or call.output_tokens is None:
                self.calls_without_usage += 1
            if call.input_tokens or call.output_tokens or not call.failed:
                self.calls_with_input += call.input_tokens is not None
                self.calls_with_output += call.output_tokens is not None
        if run.unread:
            self.unread.update(run.unread)
        for name in run.requested_tools:
            self.tool_requests[run.actor_id, name] += 1
        if (tokens := run.total_tokens) is None:
            self.runs_without_tokens += 1
            self.known_tokens += run.known_tokens
            tokens = run.stated(None)
        else:
            self.known_tokens += tokens
        if self.stated_tokens is not None:
            self.stated_tokens = None if tokens is None else self.stated_tokens + tokens
        self.runs_without_cost += run.cost is None
        if cost := run.known_cost:
            self.costs.append((*order_of(identity_of(run)), run.start_ns, cost))
        for tool in run.tools:
            self.successful_tools += tool.succeeded
            self.failed_tools += not tool.succeeded
        self.tools_without_outcome += run.tools_without_outcome
        if run.writes.count:
            self.writes += run.writes

    def merge(self, other: Totals) -> None:
        for name in self.__struct_fields__:
            mine, theirs = getattr(self, name), getattr(other, name)
            if mine is None or theirs is None:
                mine = None
            else:
                mine += theirs
            setattr(self, name, mine)

    @property
    def tool_calls(self) -> int:
        return self.successful_tools + self.failed_tools + self.tools_without_outcome

    @property
    def known_cost(self) -> float:
        """Added in the order of `perf`'s runs, which gives OpenGameAgent's last digit."""
        return total(each[-1] for each in sorted(self.costs)) or 0

    def call_tokens_json(self) -> dict[str, int | None]:
        """The model calls' own counts. Each is unknown if no call has it, or a call went unread."""
        is_whole = not (self.calls_without_usage or self.unread[facts.UNSEEN_WORK])
        return {
            key: count if (calls or is_whole) and not self.unread[facts.MODEL_WORK] else None
            for key, count, calls in (
                ("inputTokens", self.input_tokens, self.calls_with_input),
                ("outputTokens", self.output_tokens, self.calls_with_output),
            )
        }

    def scores_json(self) -> dict[str, dict[str, Any]]:
        """By name, which is empty if unknown. The figures leave out the `unknown` values."""
        by_name = defaultdict(list)
        for name, value in self.scores:
            by_name[name or ""].append(value)
        return {name: _score_json(by_name[name]) for name in sorted(by_name)}

    def usage_json(self) -> dict[str, Any]:
        known_cost = self.known_cost
        return {
            "totalTokens": self.stated_tokens,
            "costKnown": not self.runs_without_cost,
            "totalCost": None if self.runs_without_cost else known_cost,
            "tokensKnown": not self.runs_without_tokens,
            "knownTokens": self.known_tokens,
            "knownCost": known_cost,
        }


def _score_json(values: list[float | None]) -> dict[str, Any]:
    known = [each for each in values if each is not None]
    counts = {"count": len(known), "unknown": len(values) - len(known)}
    if not known:
        return counts | dict.fromkeys(("mean", "minimum", "maximum"))
    least, most = min(known), max(known)
    mean = min(max(math.fsum(known) / len(known), least), most)  # Rounding may have passed one.
    return counts | {"mean": mean, "minimum": least, "maximum": most}


class Watcher:
    """Is told what a RunReader reads. A subclass overrides what it needs."""

    # False if, of a run's figures and of the totals, it uses only what `count_usage` works out.
    needs_measuring = True

    def begin(self, assembler: Assembler) -> None:
        """Takes the reader's assembler, before any entry."""

    def entry(self, entry: Entry, owner: Part | None) -> None:
        """Takes each entry, with the run, call or mutation that it belongs to."""

    def part(self, part: Part) -> None:
        """Takes each run, call and mutation, once it is final."""

    def run(self, run: Run, figures: RunFigures) -> None:
        """Takes each run with its figures. A call outside any run comes as one with no input id."""

    def score(self, score: Score) -> None:
        """Takes each score once, in a run or not. Those of a run come after the run."""


class RunReader:
    """Assembles entries into runs, works out each run's figures, and adds them to `totals`.

    `prices` give a cost to calls that have none. Without `watchers`, only usage is worked out, and
    the reader needs no more than the entries of `USAGE_KINDS` and the first of each run.
    """

    def __init__(self, prices: Prices | None = None, watchers: Sequence[Watcher] = ()) -> None:
        self.totals, self.in_full = Totals(), bool(watchers)
        self.assembler = Assembler(usage_only=not (watchers or prices))
        # The runs of an OpenGameAgent file that have entries after their end.
        self.scattered: set[Identity] = set()
        self._prices, self._watchers = prices, watchers
        self._figures = measure if any(each.needs_measuring for each in watchers) else count_usage
        for watcher in watchers:
            watcher.begin(self.assembler)
        self._seeing = [each.entry for each in watchers if type(each).entry is not Watcher.entry]
        self._outside: dict[Hashable, OpenRun] = {}
        self._waiting: dict[Hashable, OpenRun] = {}

    def add(self, entry: Entry) -> Part | None:
        """Returns the part that owns the entry, as the assembler does."""
        owner = self.assembler.add(entry)
        for see in self._seeing:
            see(entry, owner)
        if owner is None:
            self._take_entry_outside(entry)
        if self.assembler.finished:
            self._take_finished()
        return owner

    def finish(self) -> None:
        self.assembler.finish()
        self._take_finished()
        for waiting in (*self._waiting.values(), *self._outside.values()):
            self._count(waiting.run)

    def _take_entry_outside(self, entry: Entry) -> None:
        if entry.kind == kinds.SCORE:
            self._count_score(self.assembler.score_outside(entry))
        elif entry.kind == kinds.UNREAD:
            stand_in = OpenRun.around(entry, self.assembler).run
            stand_in.notes.append(entry)
            self._count(stand_in)
        elif entry.input_id and self.assembler.source == facts.OPENGAMEAGENT:
            self.scattered.add(identity_of(entry))
        elif is_suppression(entry):
            self.totals.writes += SUPPRESSED
        elif entry.kind in CALL_KINDS:
            self._take_call_outside(entry)

    def _take_finished(self) -> None:
        for part in self.assembler.finished:
            for watcher in self._watchers:
                watcher.part(part)
            if type(part) is Run:
                self._take_run(part)
            elif type(part) is WorldChange and not part.in_run:
                self._take_change_outside(part)
        self.assembler.finished.clear()

    def _take_run(self, run: Run) -> None:
        if run.closed is None or run.is_settled:
            self._count(run)
            return
        key = _key_of(run.first)
        if key in self._waiting:
            self._count(self._waiting.pop(key).run)
        elif len(self._waiting) == _MAX_WAITING:
            self._count(self._waiting.pop(next(iter(self._waiting))).run)
        self._waiting[key] = OpenRun.reopened(run)

    def _take_change_outside(self, change: WorldChange) -> None:
        self.totals.writes += writes_of(change)
        self._count_change(change)

    def _take_call_outside(self, entry: Entry) -> None:
        """Counts a late reply, or a call with no run, as an instrumented client records it."""
        waiting = self._waiting.get(_key_of(entry))
        if waiting is not None and entry.kind == kinds.MESSAGE_ENDED and waiting.awaits(entry):
            waiting.call_for(entry)
            waiting.run.outlived = True
            return
        key = entry.span_id or (entry.session_id, entry.actor_id)
        if key not in self._outside:
            is_lone_reply = entry.kind == kinds.MESSAGE_ENDED and entry.input_id is None
            if entry.kind not in (kinds.MODEL_REQUESTED, kinds.TOOL_STARTED) and not is_lone_reply:
                return
            self._outside[key] = OpenRun.around(entry, self.assembler)
        current = self._outside[key]
        current.call_for(entry)
        if not current.has_open_calls:
            self._count(self._outside.pop(key).run)

    def _count(self, run: Run) -> RunFigures:
        figures = self._figures(run, self._prices)
        if figures.input_id is not None or figures.calls or run.tool_calls or figures.unread:
            self.totals.add(figures)
            if self._prices is not None and figures.cost is None:
                self.totals.models_elsewhere.update(self._prices.models_elsewhere(run.model_calls))
            for watcher in self._watchers:
                watcher.run(run, figures)
        for change in run.changes:
            self._count_change(change)
        for score in run.scores:
            self._count_score(score)
        return figures

    def _count_score(self, score: Score) -> None:
        self.totals.scores.append((score.name, score.value))
        for watcher in self._watchers:
            watcher.score(score)

    def _count_change(self, change: WorldChange) -> None:
        self.totals.rejected_mutations += change.is_rejected
        self.totals.repeated_mutations += change.repeated


USAGE_KINDS = frozenset(
    (
        *(kinds.INPUT_RECEIVED, kinds.MODEL_REQUESTED, kinds.MESSAGE_ENDED, *kinds.RUN_ENDS),
        *(kinds.RUN_FAULTED, kinds.MUTATION, kinds.OUTCOME, kinds.SNAPSHOT, kinds.UNREAD),
        kinds.SCORE,
    )
)


def _key_of(entry: Entry) -> Hashable:
    return entry.trace_id or (entry.session_id, entry.actor_id), entry.input_id
