"""The figures of one run: its usage, its tools, its writes, and where its time went.

They are small and can be pickled. A figure that is unknown is None. Times are in milliseconds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from sys import intern
from typing import Any

from msgspec import Struct, field

from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import details_picker
from otel_gametrace.runs import facts
from otel_gametrace.runs.commits import is_suppression
from otel_gametrace.runs.facts import COREAI, OPENGAMEAGENT, Details
from otel_gametrace.runs.model import ModelCall, Part, Run, ToolCall, WorldChange
from otel_gametrace.runs.numbers import STEP_NS, STEPS_PER_MILLISECOND, total
from otel_gametrace.runs.prices import Prices

_STARTS = (kinds.MODEL_REQUESTED, kinds.TOOL_STARTED)
_NS_PER_MILLISECOND = 1_000_000
_pick_duration = details_picker("durationMilliseconds")
_pick_wait = details_picker("waitMilliseconds")


class Latency(Struct, gc=False):
    """In the order, and under the names, of OpenGameAgent's breakdown."""

    queue: float | None = None
    input_preparation: float | None = None
    session_load: float | None = None
    context_build: float | None = None
    tool_collection: float | None = None
    routing: float | None = None
    routing_model: float | None = None
    routing_framework: float | None = None
    skill_selection: float | None = None
    time_to_first_response: float | None = None
    provider_time_to_first_response: float | None = None
    response_complete: float | None = None
    time_to_first_tool: float | None = None
    model_request: float | None = None
    tool_execution: float | None = None
    host_action: float | None = None
    durable_action_framework: float | None = None
    approval_wait: float | None = None
    framework_overhead: float | None = None
    execution: float | None = None
    total: float | None = None


class Writes(Struct, gc=False, frozen=True):
    """Changes of the world that were asked for. The other three are among `count`."""

    count: int = 0
    uncertain: int = 0
    duplicates: int = 0
    recovered: int = 0

    def __add__(self, other: Writes) -> Writes:
        if not other.count:
            return self
        return Writes(
            self.count + other.count,
            self.uncertain + other.uncertain,
            self.duplicates + other.duplicates,
            self.recovered + other.recovered,
        )


NO_WRITES = Writes()
SUPPRESSED = Writes(1, duplicates=1)


class ToolUse(Struct, gc=False):
    """The figures of a tool call whose end was recorded."""

    tool: str
    duration: float | None
    succeeded: bool
    failure_category: str
    outcome_uncertain: bool
    operation: str | None
    # Of the reply that asked for the tool.
    provider: str | None
    model: str | None
    operation_id: str | None
    action_status: str | None
    host_action: float | None
    durable_action_framework: float | None
    approval_wait: float
    duplicate_prevented: bool
    recovered: bool
    writes: Writes


class ModelUse(Struct, gc=False):
    """The figures of a model call. If it failed and reported no usage, it counts as using none.

    A first token, a result or a `usage` without counts says that the provider had begun to serve
    it, so its use is unknown.
    """

    failed: bool
    # This includes the cached tokens.
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int
    cache_write_tokens: int
    cost: float | None
    # Whether the cost comes from a price list, and not from the record.
    priced: bool
    # `measure` fills in the rest.
    provider: str | None = None
    model: str | None = None
    duration: float | None = None
    time_to_first_token: float | None = None
    retries: int = 0
    fallbacks: int = 0


class RunFigures(Struct, gc=False):
    session_id: str | None
    actor_id: str | None
    # None for the stand-in around a call that was made outside any run.
    input_id: str | None
    start_ns: int
    # As `Run.source`.
    source: str | None
    failed: bool
    unfinished: bool
    calls: list[ModelUse]
    # These are the calls' usage, and any that the run booked beside them.
    total_tokens: int | None
    cost: float | None
    # The `work` of each of its `otel.unread` entries.
    unread: tuple[str, ...]
    # As `facts.requested_tools`, of all replies. It is not worked out for an OpenGameAgent file.
    requested_tools: tuple[str | None, ...]
    # `measure` fills in the rest.
    timeline_id: str | None = None
    tick: int | None = None
    trace_id: str = ""
    status: str | None = None
    # Whether its start and a later end were recorded. If not, the times in `latency` are too short.
    whole: bool = False
    # The details of its `route.selected`.
    route: Details = field(default_factory=dict)
    # These two are of the last reply.
    provider: str | None = None
    model: str | None = None
    latency: Latency = field(default_factory=Latency)
    # In the order of their ends.
    tools: tuple[ToolUse, ...] = ()
    # Tool calls that never ended, or whose outcome was cut from the record, are not in `tools`.
    tools_without_outcome: int = 0
    # The tools' writes, and those that the run made itself.
    writes: Writes = NO_WRITES
    repeat_advisories: int = 0
    repeat_terminations: int = 0
    # Its recording, if it stands among the runs of several.
    file: str | None = None

    def stated(self, figure: Any) -> Any:
        """A figure as it is reported. For an OpenGameAgent file, unknown is 0, as in that tool."""
        return 0 if figure is None and self.source == OPENGAMEAGENT else figure

    @property
    def route_name(self) -> str | None:
        return facts.text(self.route.get("route"))

    @property
    def total_ms(self) -> float | None:
        return self.latency.total if self.whole else None

    @property
    def first_response_ms(self) -> float | None:
        """From the run's start to the beginning of a model's first reply."""
        return self.latency.time_to_first_response

    @property
    def known_tokens(self) -> int:
        """`total_tokens`, or if that is unknown, the part of it that is not."""
        if self.total_tokens is not None:
            return self.total_tokens
        return sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in self.calls)

    @property
    def known_cost(self) -> float:
        return math.fsum(call.cost or 0 for call in self.calls) if self.cost is None else self.cost


def count_usage(run: Run, prices: Prices | None = None) -> RunFigures:
    """Works out only who ran, how the run ended, and its tokens and cost."""
    first, calls = run.first, [_model_use(call, run, prices) for call in run.model_calls]
    tokens, cost = _usage_of_run(run, calls)
    unread: tuple[str, ...] = ()
    if run.notes:
        notes = (note for note in run.notes if note.kind == kinds.UNREAD)
        unread = tuple(str(note.details().get("work")) for note in notes)
        if facts.MODEL_WORK in unread or facts.UNSEEN_WORK in unread:
            tokens = cost = None
    asked: list[str | None] = []
    for call in run.model_calls if run.source != OPENGAMEAGENT else ():
        asked += facts.requested_tools(call.closed or {})
    return RunFigures(
        _name(first.session_id),
        _name(first.actor_id),
        first.input_id,
        run.start_ns,
        run.source,
        run.error is not None,
        run.closed is None,
        calls,
        tokens,
        cost,
        unread,
        tuple(asked),
    )


def measure(run: Run, prices: Prices | None = None) -> RunFigures:
    """Works out all the figures of a run. `prices` give a cost to calls that have none."""
    it, first = count_usage(run, prices), run.first
    for call, use in zip(run.model_calls, it.calls, strict=True):
        use.provider, use.model = _names_of(call)
        use.retries, use.fallbacks = call.retries, call.fallbacks
        use.duration = _duration_of(call, run)
        if use.duration is not None and (begun := _first_token_of(call, run)) is not None:
            use.time_to_first_token = _gap(call.start_ns, begun)
    replies = (call for call in run.model_calls if call.closed is not None)
    it.provider, it.model = _names_of(max(replies, key=lambda call: call.end_ns, default=None))

    ended = sorted(filter(_has_outcome, run.tool_calls), key=lambda tool: tool.end_ns)
    recorded = _recorded_writes(run)
    it.tools = tuple(_tool_use(tool, run, recorded.pop(tool.span_id, NO_WRITES)) for tool in ended)
    it.tools_without_outcome = len(run.tool_calls) - len(ended)
    it.writes = sum((*(tool.writes for tool in it.tools), *recorded.values()), NO_WRITES)
    for note in run.notes:
        if note.kind == kinds.TOOL_REPEATED:
            action = note.details().get("toolRepeatAction")
            it.repeat_advisories += action == "Advisory"
            it.repeat_terminations += action == "Terminated"

    it.timeline_id, it.tick, it.trace_id = _name(first.timeline_id), first.tick, run.trace_id
    it.status = _status_of(run)
    it.whole = first.kind == kinds.INPUT_RECEIVED and not (run.unfinished or run.clock_went_back)
    if selected := run.latest.get(kinds.ROUTE_SELECTED):
        it.route = selected.details()
    if first.input_id is not None:
        it.latency = _latency_of(run, it, ended)
    return it


def writes_of(change: WorldChange) -> Writes:
    """A mutation that was reported twice is one write."""
    status = change.status
    return NO_WRITES if change.repeated else Writes(1, status == "uncertain", status == "duplicate")


def _name(value: object) -> str | None:
    """Names recur in every run, so all share one copy."""
    return intern(value) if type(value) is str else None


def _names_of(reply: ModelCall | None) -> tuple[str | None, str | None]:
    return (None, None) if reply is None else (_name(reply.provider), _name(reply.model))


def _status_of(run: Run) -> str | None:
    if kinds.RUN_FAILED in run.latest and run.source != OPENGAMEAGENT:
        return "Failed"
    return _name((run.closed or {}).get("status"))


def _has_outcome(tool: ToolCall) -> bool:
    return tool.closed is not None and ("toolError" in tool.closed or "toolCallId" in tool.closed)


def _model_use(call: ModelCall, run: Run, prices: Prices | None) -> ModelUse:
    usage, failed = facts.usage_of(call.closed or {}), call.error is not None
    if failed and not (usage.input_tokens or usage.output_tokens or _was_served(call, run)):
        usage = facts.Usage(0, 0, cost=usage.cost or 0)
    listed = prices.cost_of(call) if prices and usage.cost is None else None
    return ModelUse(
        failed,
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens or 0,
        usage.cache_write_tokens or 0,
        usage.cost if listed is None else listed,
        listed is not None,
    )


_UNCOUNTED: tuple[Details, ...] = ({}, {"cost": {"known": False}}, {"cost": facts.ANSWERED_COST})


def _was_served(call: ModelCall, run: Run) -> bool:
    closed = call.closed or {}
    has_begun = call.first_token_ns is not None or closed.get("result") is not None
    # OpenGameAgent records the start of each reply, also of one that never comes.
    return closed.get("usage") in _UNCOUNTED or (has_begun and run.source != OPENGAMEAGENT)


def _recorded_writes(run: Run) -> dict[str | None, Writes]:
    """The run's mutations, made or suppressed, by the span in which they were asked for."""
    writes: dict[str | None, Writes] = {}
    for change in run.changes:
        # An imported log may have a mutation before the tool call that made it.
        span_id = change.tool_call.span_id if change.tool_call else change.parent_span_id
        writes[span_id] = writes.get(span_id, NO_WRITES) + writes_of(change)
    for note in filter(is_suppression, run.notes):
        span_id = note.parent_span_id
        writes[span_id] = writes.get(span_id, NO_WRITES) + SUPPRESSED
    return writes


def _tool_use(call: ToolCall, run: Run, recorded: Writes) -> ToolUse:
    closed = call.closed or {}
    action = facts.section(closed, "action")
    succeeded = closed.get("toolError") is False
    uncertain = closed.get("outcomeUncertain") is True
    operation_id = facts.text(action.get("operationId"))
    duplicate = action.get("duplicateExecutionPrevented") is True
    recovered = action.get("recovered") is True
    # OpenGameAgent calls any timeout uncertain, also that of a tool which only reads.
    wrote = operation_id is not None or (uncertain and run.source != OPENGAMEAGENT)
    writes = NO_WRITES
    if wrote or recorded.count:
        # A call's receipt repeats what its last mutation says, if it made any.
        writes = Writes(
            max(recorded.count, 1),
            max(recorded.uncertain, uncertain),
            max(recorded.duplicates, duplicate),
            int(recovered),
        )
    duration = _duration_of(call, run)
    host = facts.amount(action.get("hostMilliseconds"))
    unpaired = duration is None and run.source == OPENGAMEAGENT
    provider, model = _names_of(None if unpaired else call.requested_by)
    waits = (facts.amount(each.get("waitMilliseconds")) or 0 for each in call.approvals)
    return ToolUse(
        tool=_name(call.tool) or "unknown",
        duration=duration,
        succeeded=succeeded,
        failure_category="None"
        if succeeded
        else _name(closed.get("failureCategory")) or "Unspecified",
        outcome_uncertain=uncertain,
        operation=_name(call.fact("operation")),
        provider=provider,
        model=model,
        operation_id=operation_id,
        action_status=_name(action.get("status")),
        host_action=0 if not action else duration if host is None else host,
        durable_action_framework=facts.amount(action.get("frameworkMilliseconds")) if action else 0,
        approval_wait=total(waits) or 0,
        duplicate_prevented=duplicate,
        recovered=recovered,
        writes=writes,
    )


def _usage_of_run(run: Run, calls: Sequence[ModelUse]) -> tuple[int | None, float | None]:
    """The run's tokens and cost.

    Its last entry may state totals, called its ledger, that include what routing and tools used.
    """
    if run.closed is None or run.outlived or run.source == COREAI:
        return None, None
    if not (ledger := facts.section(run.closed, "usage")):
        if run.source == OPENGAMEAGENT:
            return None, None  # It reports some usage nowhere else.
        more_tokens: int | None = 0
        more_cost: float | None = 0
        if beside := facts.section(run.closed, facts.BESIDE_CALLS):
            more_tokens = facts.count(beside.get("tokens"))
            more_cost = facts.amount(beside.get("cost"))
        costs = [use.cost for use in calls]
        return total((_tokens_of(calls), more_tokens)), total((*costs, more_cost))
    cost = facts.cost_in(ledger)
    if cost is None and any(use.priced for use in calls):
        more_cost = beside_calls(run.closed, _tokens_of(calls), 0)[1]
        cost = total((*(use.cost for use in calls), more_cost))
    if run.source == OPENGAMEAGENT:
        return facts.count(ledger.get("totalTokens")), cost
    # A ledger adds up only the counts that are known, and only the calls that had ended.
    if (tokens := _tokens_of(calls)) is None:
        is_cut = any(use.failed and use.cost is None for use in calls)
        return None, cost if run.is_settled and not is_cut else None
    booked = _tokens_in(run.closed)
    return (tokens if booked == 0 else booked), cost


def _tokens_of(calls: Sequence[ModelUse]) -> int | None:
    return total([count for use in calls for count in (use.input_tokens, use.output_tokens)])


def _tokens_in(details: Details) -> int | None:
    """The tokens of a ledger, or of one cause in it. None if some usage had only one count."""
    usage = facts.usage_of(details)
    counts = (usage.input_tokens, usage.output_tokens)
    stated = facts.count(facts.section(details, "usage").get("totalTokens"))
    if stated is None:
        return 0 if counts == (None, None) else total(counts)
    return stated if stated >= sum(filter(None, counts)) else None


def beside_calls(
    closed: Details, tokens: int | None, cost: float
) -> tuple[int | None, float | None]:
    """The tokens and cost that a run's ledger holds beyond calls with these `tokens` and `cost`."""
    booked = _tokens_in(closed)
    more_tokens = None if booked is None or tokens is None else max(0, booked - tokens)
    if (booked_cost := facts.usage_of(closed).cost) is not None:
        return more_tokens, max(0, round(booked_cost - cost, 12))
    # Some cost is unknown. It may be a call's, so the other causes are looked at one by one.
    causes = closed.get("usageByCause")
    others = [
        (_tokens_in(each), facts.usage_of(each).cost)
        for each in (causes if type(causes) is list else ())
        if type(each) is dict and each.get("cause") != "Assistant"
    ]
    if more_tokens == 0 or tokens is None:
        return more_tokens, total(amount or 0 for count, amount in others if count == 0)
    if more_tokens is None or total(count for count, _ in others) != more_tokens:
        return more_tokens, None
    return more_tokens, total(amount for _, amount in others)


def _gap(start_ns: int, end_ns: int) -> float:
    steps = end_ns // STEP_NS - start_ns // STEP_NS
    return steps / STEPS_PER_MILLISECOND if steps > 0 else 0.0


def _duration_of(call: Part, run: Run) -> float | None:
    if call.closed is None:
        return None
    if run.source == COREAI:
        return facts.amount(call.closed.get("durationMilliseconds"))
    if call.first.kind not in _STARTS or call.clock_went_back:
        return None
    # OpenGameAgent pairs by this id, and may have cut it with the rest of the details.
    if run.source == OPENGAMEAGENT and not ("runId" in call.opened and "runId" in call.closed):
        return None
    return _gap(call.start_ns, call.end_ns)


def _first_token_of(call: ModelCall, run: Run) -> int | None:
    """A reply that was not streamed began at its end. OpenGameAgent always records the start."""
    if call.first_token_ns is not None or run.source == OPENGAMEAGENT:
        return call.first_token_ns
    return None if call.unfinished or call.error else call.end_ns


def _latency_of(run: Run, figures: RunFigures, ended_tools: Sequence[ToolCall]) -> Latency:
    opened, route, calls, tools = run.opened, figures.route, figures.calls, figures.tools
    waits = [
        (note.time_ns, facts.amount(_pick_wait(note).get("waitMilliseconds")) or 0)
        for note in run.notes
        if note.kind == kinds.APPROVAL_COMPLETED
    ]
    it = Latency(
        queue=facts.amount(opened.get("queueMilliseconds")),
        input_preparation=facts.amount(opened.get("inputPreparationMilliseconds")),
        session_load=facts.amount(opened.get("sessionLoadMilliseconds")),
        context_build=_phase(run, kinds.CONTEXT_COLLECTED),
        tool_collection=_phase(run, kinds.TOOLS_COLLECTED),
        routing=facts.amount(route.get("durationMilliseconds")),
        routing_model=facts.amount(route.get("modelDurationMilliseconds")),
        skill_selection=_phase(run, kinds.SKILLS_SELECTED),
        tool_execution=_sum_of_known([tool.duration for tool in tools]),
        host_action=_sum_of_known([tool.host_action for tool in tools]),
        durable_action_framework=_sum_of_known([tool.durable_action_framework for tool in tools]),
        approval_wait=total(wait for _, wait in waits),
    )
    if it.routing is not None:
        it.routing_framework = max(0, it.routing - (it.routing_model or 0))
    if run.source != COREAI:
        _add_gaps(it, run, calls)
        durations = [call.duration for call in calls] + [tool.duration for tool in tools]
        timed = zip((*run.model_calls, *ended_tools), durations, strict=True)
        busy = [(call.start_ns, call.end_ns) for call, duration in timed if duration]
        busy += [(end - round(wait * _NS_PER_MILLISECOND), end) for end, wait in waits]
        it.framework_overhead = _overhead(it, run, busy)
    return it


def _add_gaps(it: Latency, run: Run, calls: Sequence[ModelUse]) -> None:
    start, latest = run.start_ns, run.latest
    completed = latest.get(kinds.RUN_COMPLETED)
    it.execution = _gap(start, completed.time_ns if completed else run.end_ns)
    it.total = (it.queue or 0) + it.execution
    it.model_request = (it.routing_model or 0) + (total(use.duration or 0 for use in calls) or 0)
    beginnings, ends = [], []
    for call, use in sorted(zip(run.model_calls, calls, strict=True), key=lambda it: it[0].end_ns):
        if (beginning := _first_token_of(call, run)) is not None:
            beginnings.append(beginning)
        if call.closed is not None:
            ends.append(call.end_ns)
            if it.provider_time_to_first_response is None:
                it.provider_time_to_first_response = use.time_to_first_token
    if message := latest.get(kinds.MESSAGE_ENDED):
        ends.append(message.time_ns)
    if beginnings:
        it.time_to_first_response = _gap(start, min(beginnings))
    if ends:
        it.response_complete = _gap(start, max(ends))
    starts = [tool.start_ns for tool in run.tool_calls if tool.first.kind == kinds.TOOL_STARTED]
    if starts:
        it.time_to_first_tool = _gap(start, min(starts))


def _overhead(it: Latency, run: Run, busy: list[tuple[int, int]]) -> float:
    """The part of the run that no finished call and no approval covers."""
    covered, reached, overlapped = 0, run.start_ns, False
    for start, end in sorted(busy):
        overlapped |= start < reached
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    # Without overlap the two agree, but only the first has OpenGameAgent's last digits.
    parts = [it.model_request, it.tool_execution, it.approval_wait]
    if overlapped:
        parts = [it.routing_model, covered / _NS_PER_MILLISECOND]
    left = it.execution or 0
    for part in parts:
        left -= part or 0
    return max(0, left)


def _phase(run: Run, kind: str) -> float | None:
    entry = run.latest.get(kind)
    return facts.amount(_pick_duration(entry).get("durationMilliseconds")) if entry else None


def _sum_of_known(values: list[float | None]) -> float | None:
    """The sum is 0 if there are no values, and None if all of them are unknown."""
    known = [value for value in values if value is not None]
    return total(known) if known or not values else None
