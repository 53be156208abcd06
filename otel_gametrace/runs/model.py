"""The work that entries describe: runs, model calls, tool calls and mutations."""

import hashlib
from collections.abc import Hashable
from operator import attrgetter
from typing import Protocol

from msgspec import Struct, field

from otel_gametrace.journal.entry import Entry
from otel_gametrace.runs import facts
from otel_gametrace.runs.facts import Details, Usage

# The session, the actor and the input. All attempts at one input share them.
Identity = tuple[str | None, str | None, str | None]

_closed = attrgetter("closed")


class Part(Struct, eq=False, gc=False):
    """A piece of work, which becomes one span.

    `opened` and `closed` are the details of its first and last entry.
    `closed` is None for work that never ended. Where a record lacks the start, `first` is the
    earliest entry that it has. The garbage collector does not see parts, so none may be in a cycle.
    """

    first: Entry
    opened: Details
    trace_id: str
    span_id: str
    parent_span_id: str | None
    start_ns: int
    end_ns: int
    closed: Details | None = None
    # The kind of failure, never its text.
    error: str | None = None
    # Its end entry is older than its start, so the times between them mean nothing.
    clock_went_back: bool = False

    @property
    def unfinished(self) -> bool:
        return self.closed is None

    @property
    def trace_key(self) -> tuple[str, str | None]:
        """Names its run: several may share one trace, such as a game loop's."""
        return self.trace_id, self.first.input_id

    def fact(self, key: str) -> str | None:
        """Text from the end's details, or else from the start's."""
        if self.closed and type(value := self.closed.get(key)) is str and value:
            return value
        return facts.text(self.opened.get(key))


class ModelCall(Part):
    first_token_ns: int | None = None

    @property
    def provider(self) -> str | None:
        return self.fact("provider")

    @property
    def model(self) -> str | None:
        return self.fact("responseModel") or self.requested_model

    @property
    def requested_model(self) -> str | None:
        requested = facts.text(facts.section(self.opened, "modelRequest").get("model"))
        return self.fact("requestedModel") or requested

    @property
    def retries(self) -> int:
        return self._attempts("retry", "retries")

    @property
    def fallbacks(self) -> int:
        return self._attempts("fallback", "fallbacks")

    def _attempts(self, kind: str, key: str) -> int:
        if not (self.closed and self.closed.get("providerAttempts")):
            return 0
        return facts.count(facts.section(self.closed, "providerAttempts", kind).get(key)) or 0

    @property
    def usage(self) -> Usage:
        return facts.usage_of(self.closed or {})


class ToolCall(Part):
    # The reply that asked for it, or if none says so, the run's latest when the tool started.
    requested_by: ModelCall | None = None
    # The details of each `tool.approval.completed`.
    approvals: list[Details] = field(default_factory=list)

    @property
    def tool(self) -> str | None:
        return self.fact("tool")

    @property
    def call_id(self) -> str | None:
        return self.fact("toolCallId")


class WorldChange(Part):
    """A mutation and its outcome."""

    tool_call: ToolCall | None = None
    # Whether it is among some run's `changes`.
    in_run: bool = False
    # It was reported as committed, but an earlier mutation had taken effect under the same id.
    repeated: bool = False

    @property
    def operation_id(self) -> str | None:
        return facts.text(self.opened.get("operationId"))

    @property
    def status(self) -> str:
        """It is committed, rejected, failed, duplicate or, also without an outcome, uncertain."""
        status = "duplicate" if self.repeated else (self.closed or {}).get("status")
        return status if status in ("committed", "rejected", "failed", "duplicate") else "uncertain"

    @property
    def is_rejected(self) -> bool:
        return self.status in ("rejected", "failed")


class Score(Struct, eq=False):
    """The game's own measure of something. A `name` or a `value` that was not usable is None.

    `labels` are those of its run, or outside any run those of the launch that wrote it.
    """

    entry: Entry
    name: str | None
    value: float | None
    labels: Details


class Run(Part):
    """One attempt at an input: one trace."""

    model_calls: list[ModelCall] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    changes: list[WorldChange] = field(default_factory=list)
    # The labels of the launch that wrote the run, with its own on top.
    labels: Details = field(default_factory=dict)
    # The scores that were given before its end. A later one counts as outside any run.
    scores: list[Score] = field(default_factory=list)
    # The latest entry of each kind that belongs to the run itself, such as `route.selected`.
    latest: dict[str, Entry] = field(default_factory=dict)
    # Every entry of the kinds that may recur and count each time, such as approvals.
    notes: list[Entry] = field(default_factory=list)
    # The format that the record was imported from, such as "opengameagent"; None for our own.
    source: str | None = None
    # Whether the assembler has closed it, at its end or for want of one.
    final: bool = False
    # A reply came after its end, so the totals in its last entry lack that call.
    outlived: bool = False

    @property
    def is_settled(self) -> bool:
        """Whether all of its model calls have their reply, and its mutations their outcome."""
        return None not in map(_closed, self.model_calls + self.changes)


class _Named(Protocol):
    session_id: str | None
    actor_id: str | None
    input_id: str | None


def identity_of(named: _Named) -> Identity:
    return named.session_id, named.actor_id, named.input_id


def run_keys(trace_id: str | None, identity: Identity) -> list[Hashable]:
    """The keys under which to look for an entry's run. Runs of one input differ in their trace."""
    return [(trace_id, identity[2]), identity] if trace_id else [identity]


def derived_ids(recording_id: str, entry: Entry, purpose: str = "") -> tuple[str, str]:
    """A trace id and a span id that depend on nothing but the entry's place in its record."""
    place = f"{recording_id}/{entry.sequence}/{entry.timestamp}/{purpose}"
    digest = hashlib.sha256(place.encode(errors="replace")).hexdigest()
    return digest[:32], digest[32:48]


class Timing(Part):
    """A realtime or media sample. It is one entry, which is written when the time has passed."""


def timing_of(entry: Entry, owner: Part | None, recording_id: str) -> Timing:
    """`owner` is what the assembler gave for the entry."""
    details = entry.details()
    trace_id, span_id = derived_ids(recording_id, entry, "timing")
    took_ns = round((facts.amount(details.get("durationMilliseconds")) or 0) * 1_000_000)
    failed = details.get("succeeded") is False
    return Timing(
        first=entry,
        opened=details,
        closed=details,
        trace_id=owner.trace_id if owner else trace_id,
        span_id=span_id,
        parent_span_id=owner.span_id if owner else None,
        start_ns=max(0, entry.time_ns - took_ns),
        end_ns=entry.time_ns,
        error=(facts.text(details.get("errorType")) or "Failed") if failed else None,
    )
