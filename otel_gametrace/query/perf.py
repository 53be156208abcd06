"""`perf`: where a recording's time, tokens and money went, under OpenGameAgent's keys and ours.

The `PerfResult` type explains the main keys of a run's latency. `queue`, `routing` and the other
phases before the first request are as the game reported them, and `routingFramework` is routing
less its model. `timeToFirstTool` and `responseComplete` count from the run's start, and
`providerTimeToFirstResponse` from the first request. `hostAction` and `durableActionFramework` are
the game's and the framework's shares of its writes, from their receipts.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import astuple

from otel_gametrace.formats import Source
from otel_gametrace.journal import kinds
from otel_gametrace.journal.entry import Entry, details_picker
from otel_gametrace.query.overlap import Origin, origin_of, overlap_warnings
from otel_gametrace.query.reading import Result, read_runs
from otel_gametrace.results import Row
from otel_gametrace.runs import facts
from otel_gametrace.runs.facts import COREAI, OPENGAMEAGENT, Details
from otel_gametrace.runs.figures import NO_WRITES, Latency, ModelUse, RunFigures, ToolUse, Writes
from otel_gametrace.runs.model import Run, identity_of
from otel_gametrace.runs.numbers import distribution, order_of, total
from otel_gametrace.runs.prices import Prices, priced_by, why_unpriced
from otel_gametrace.runs.totals import RunReader, Totals, Watcher

_Item = TypeVar("_Item")
_Names = tuple[str | None, ...]

_MODELS_NAMED = 5
_MEDIA_TIMES = ("firstProgressMilliseconds", "assetAvailableMilliseconds")
_pick_sample = details_picker("kind", "succeeded", "durationMilliseconds", *_MEDIA_TIMES)


class Performance(Result, Watcher):
    """The runs of any number of recordings.

    It can be pickled, and its results do not depend on the order in which others are merged.
    """

    def __init__(self, prices: Prices | None = None) -> None:
        super().__init__([self], prices)
        self.priced_by = priced_by(prices)
        self.origins: list[Origin] = []
        self.runs: list[RunFigures] = []
        # Stand-ins for runs, around the calls that were made outside any.
        self.outside: list[RunFigures] = []
        # The details of the realtime and media samples, by the entry's kind and the sample's.
        self.samples: dict[str, dict[str, list[Details]]] = {kind: {} for kind in kinds.TIMINGS}

    def take(self, entries: Iterable[Entry], reader: RunReader) -> None:
        add, sampled = reader.add, kinds.TIMINGS
        for entry in entries:
            add(entry)
            if entry.kind in sampled:
                sample = _pick_sample(entry)
                name = facts.text(sample.pop("kind", None)) or "unknown"
                self.samples[entry.kind].setdefault(name, []).append(sample)

    def run(self, run: Run, figures: RunFigures) -> None:
        (self.outside if figures.input_id is None else self.runs).append(figures)

    def extend(self, later: Performance) -> None:
        super().extend(later)
        self.priced_by |= later.priced_by
        self.runs += later.runs
        self.outside += later.outside
        for kind, by_name in later.samples.items():
            for name, samples in by_name.items():
                self.samples[kind].setdefault(name, []).extend(samples)

    def merge(self, other: Performance) -> Performance:
        """Add another recording. Returns this one, as `functools.reduce` wants."""
        self.extend(other)
        self.warnings += other.warnings
        self.origins += other.origins
        return self

    def to_json(self) -> Row:
        return {"runs": list(self.runs_json())} | self.totals_json()

    def runs_json(self) -> Iterator[Row]:
        """The `runs` of `to_json`, one at a time, since a list of them would take much memory."""
        return map(_run_json, self.ordered_runs())

    def ordered_runs(self) -> list[RunFigures]:
        return _ordered(self.runs)

    def totals_json(self) -> Row:
        """The rest of `to_json`."""
        # Only the tools' sums depend on the order. As they were read, runs lie closer in memory.
        runs, everything = self.runs, self.runs + self.outside
        with_tools = ([run for run in each if run.tools] for each in (runs, self.outside))
        return {
            "toolAggregates": _by_tool([run for each in with_tools for run in _ordered(each)]),
            **_totals_json(everything, self.totals),
            **_run_counts(self.totals),
            "percentiles": _percentiles(everything),
            "actors": _by_actor(runs),
            "models": _by_model(everything),
            **_samples_json(self.samples),
            **self.priced_by,
            "warnings": [
                *sorted(set(self.warnings)),
                *overlap_warnings(self.origins),
                *_warnings(runs, self.outside, self.totals, self._prices),
            ],
        }


def perf_source(source: Source, prices: Prices | None = None, workers: int = 1) -> Performance:
    """With more `workers`, a large recording is read in chunks, side by side."""
    performance = read_runs(source, partial(Performance, prices), workers).conclude(source)
    performance.origins = [origin_of(source)]
    return performance


def _ordered(runs: list[RunFigures]) -> list[RunFigures]:
    """Floats are added in this order, so it has to settle ties, too."""
    runs.sort(
        key=lambda it: (
            *order_of(identity_of(it)),
            *(it.start_ns, it.trace_id, it.unfinished, it.latency.total or 0, it.cost or 0),
            it.file or "",
        )
    )
    return runs


def _totals_json(runs: Sequence[RunFigures], totals: Totals) -> Row:
    tools = [tool for run in runs for tool in run.tools]
    calls = [call for run in runs for call in run.calls]
    counts = _tool_counts(tools, totals.writes)
    categories = Counter(tool.failure_category for tool in tools if not tool.succeeded)

    def routes_with(key: str) -> int:
        return sum(type(run.route.get(key)) is str for run in runs)

    def with_rate(key: str, rate_key: str, if_no_calls: int = 0) -> Row:
        return {key: counts[key], rate_key: counts[key] / len(tools) if tools else if_no_calls}

    return {
        "toolCalls": len(tools),
        **with_rate("successfulTools", "toolSuccessRate", 1),
        **with_rate("retryableToolFailures", "retryableToolFailureRate"),
        **with_rate("ruleToolFailures", "ruleToolFailureRate"),
        **with_rate("timedOutTools", "toolTimeoutRate"),
        **with_rate("cancelledTools", "toolCancellationRate"),
        "uncertainWrites": counts["uncertainWrites"],
        "worldWrites": counts["worldWrites"],
        "uncertainWriteRate": counts["uncertainWrites"] / (counts["worldWrites"] or 1),
        "duplicateWritesPrevented": counts["duplicateWritesPrevented"],
        "replans": counts["replans"],
        "providerRetries": sum(call.retries for call in calls),
        "providerFallbacks": sum(call.fallbacks for call in calls),
        "routeClassificationFailures": routes_with("classificationFailure"),
        "routeFallbacks": routes_with("classificationFallbackReason"),
        "exactToolRepeatAdvisories": sum(it.repeat_advisories for it in runs),
        "exactToolRepeatTerminations": sum(it.repeat_terminations for it in runs),
        **totals.usage_json(),
        "modelCalls": totals.model_calls,
        "modelErrors": totals.model_errors,
        "recoveries": counts["recoveries"],
        "repeatedMutations": totals.repeated_mutations,
        "failureCategories": dict(sorted(categories.items())),
    }


def _percentiles(runs: Sequence[RunFigures]) -> Row:
    return {
        **_run_times(runs),
        "providerTimeToFirstResponseMilliseconds": distribution(
            it.latency.provider_time_to_first_response for it in runs
        ),
        "modelCallMilliseconds": distribution(call.duration for it in runs for call in it.calls),
        "toolCallMilliseconds": distribution(tool.duration for it in runs for tool in it.tools),
        "frameworkOverheadMilliseconds": distribution(
            it.latency.framework_overhead for it in runs if it.whole
        ),
    }


def _by_tool(runs: Sequence[RunFigures]) -> list[Row]:
    def names(tool: ToolUse, run: RunFigures) -> _Names:
        provider, model = tool.provider or run.provider, tool.model or run.model
        route = run.route_name or "Unknown"
        return tool.tool, tool.failure_category, route, provider or "unknown", model or "unknown"

    keys = ("tool", "failureCategory", "route", "provider", "model")
    uses = ((names(tool, run), (tool, run)) for run in runs for tool in run.tools)
    return [row | _tool_row(group) for row, group in _grouped(keys, uses)]


def _by_actor(runs: Sequence[RunFigures]) -> list[Row]:
    """An actor of the same name is the same in every session."""
    groups = _grouped(("actorId",), (((it.actor_id,), it) for it in runs))
    return [row | _actor_row(Totals.of(group)) | _run_times(group) for row, group in groups]


def _actor_row(totals: Totals) -> Row:
    return {
        **_run_counts(totals),
        "modelCalls": totals.model_calls,
        "toolCalls": totals.successful_tools + totals.failed_tools,
        "successfulTools": totals.successful_tools,
        "worldWrites": totals.writes.count,
        "uncertainWrites": totals.writes.uncertain,
        **totals.usage_json(),
    }


def _by_model(runs: Sequence[RunFigures]) -> list[Row]:
    uses = (((call.provider, call.model), call) for it in runs for call in it.calls)
    return [row | _model_row(group) for row, group in _grouped(("provider", "model"), uses)]


def _grouped(
    keys: Sequence[str], items: Iterable[tuple[_Names, _Item]]
) -> list[tuple[Row, list[_Item]]]:
    groups: dict[_Names, list[_Item]] = {}
    for names, item in items:
        groups.setdefault(names, []).append(item)
    ordered = sorted(groups, key=lambda names: (order_of(names), [it == "" for it in names]))
    return [(dict(zip(keys, names, strict=True)), groups[names]) for names in ordered]


def _run_counts(totals: Totals) -> Row:
    return {
        "attempts": totals.runs,
        "failedAttempts": totals.failed_runs,
        "unfinishedAttempts": totals.unfinished_runs,
    }


def _run_times(runs: Sequence[RunFigures]) -> Row:
    return {
        "totalMilliseconds": distribution(it.total_ms for it in runs),
        "timeToFirstResponseMilliseconds": distribution(it.first_response_ms for it in runs),
    }


def _tool_row(uses: list[tuple[ToolUse, RunFigures]]) -> Row:
    successes = sum(tool.succeeded for tool, _ in uses)
    writes = sum((tool.writes for tool, _ in uses), NO_WRITES)
    duration = total(run.stated(tool.duration) for tool, run in uses)
    return {
        "calls": len(uses),
        "successes": successes,
        "failures": len(uses) - successes,
        "successRate": successes / len(uses),
        "worldWrites": writes.count,
        "uncertainWrites": writes.uncertain,
        "duplicateWritesPrevented": writes.duplicates,
        "recoveries": writes.recovered,
        "totalDurationMilliseconds": duration,
        "averageDurationMilliseconds": None if duration is None else duration / len(uses),
        "durationMilliseconds": distribution(tool.duration for tool, _ in uses),
    }


def _model_row(calls: list[ModelUse]) -> Row:
    read = total(call.input_tokens for call in calls)
    written = total(call.output_tokens for call in calls)
    known_cost = math.fsum(call.cost or 0 for call in calls)
    cost_known = all(call.cost is not None for call in calls)
    return {
        "calls": len(calls),
        "errors": sum(call.failed for call in calls),
        "retries": sum(call.retries for call in calls),
        "fallbacks": sum(call.fallbacks for call in calls),
        "inputTokens": read,
        "outputTokens": written,
        "cacheReadTokens": read and sum(call.cache_read_tokens for call in calls),
        "cacheWriteTokens": read and sum(call.cache_write_tokens for call in calls),
        "totalTokens": total((read, written)),
        "costKnown": cost_known,
        "totalCost": known_cost if cost_known else None,
        "knownTokens": sum((call.input_tokens or 0) + (call.output_tokens or 0) for call in calls),
        "knownCost": known_cost,
        "pricedCalls": sum(call.priced for call in calls),
        "durationMilliseconds": distribution(call.duration for call in calls),
        "timeToFirstTokenMilliseconds": distribution(call.time_to_first_token for call in calls),
    }


def _key_of(field: str) -> str:
    return f"{field[0]}{field.title().replace('_', '')[1:]}Milliseconds"


_LATENCY_KEYS = [_key_of(field) for field in Latency.__struct_fields__]
# The others say when something happened, and OpenGameAgent too has null for what never did.
_DURATIONS = [key for key in _LATENCY_KEYS if "ToFirst" not in key and "Complete" not in key]


def _run_json(run: RunFigures) -> dict[str, Any]:
    calls = run.calls
    latency = dict(zip(_LATENCY_KEYS, astuple(run.latency), strict=True))
    if run.source == OPENGAMEAGENT:
        latency |= {key: 0 for key in _DURATIONS if latency[key] is None}
    return {
        "sessionId": run.session_id,
        "actorId": run.actor_id,
        "inputId": run.input_id,
        **_route_json(run),
        "provider": run.provider,
        "model": run.model,
        "status": run.status or "Unknown",
        "latency": latency,
        "tools": [_tool_json(tool, run) for tool in run.tools],
        "exactToolRepeatAdvisories": run.repeat_advisories,
        "exactToolRepeatTerminations": run.repeat_terminations,
        "retries": sum(call.retries for call in calls),
        "fallbacks": sum(call.fallbacks for call in calls),
        "totalTokens": run.stated(run.total_tokens),
        "costKnown": run.cost is not None,
        "totalCost": run.cost,
        **_tool_counts(run.tools, run.writes),
        "tokensKnown": run.total_tokens is not None,
        "modelCalls": len(calls),
        "failed": run.failed,
        "unfinished": run.unfinished,
        "timelineId": run.timeline_id,
        "tick": run.tick,
        "traceId": run.trace_id,
        **({"file": run.file} if run.file else {}),
    }


def _route_json(run: RunFigures) -> Row:
    """The classification is what a routing model reported, if one was asked."""
    get, text, count = run.route.get, facts.text, facts.count
    visible = count(get("classificationVisibleContentCharacters"))
    reasoning = count(get("classificationReasoningCharacters"))
    category = text(get("classificationProviderFailureCategory"))
    fields = _texts(get("classificationProviderRequestFields"))
    return {
        "route": run.route_name or "Unknown",
        "routeReason": text(get("reason")) or "Unknown",
        "routeClassificationStatus": text(get("classificationStatus")),
        "routeClassificationFailure": text(get("classificationFailure")),
        "routeFallbackReason": text(get("classificationFallbackReason")),
        "routeClassificationContentKinds": _texts(get("classificationContentKinds")),
        "routeClassificationVisibleContentCharacters": run.stated(visible),
        "routeClassificationReasoningCharacters": run.stated(reasoning),
        "routeClassificationProviderStatusCode": count(get("classificationProviderStatusCode")),
        "routeClassificationProviderFailureCategory": category,
        "routeClassificationProviderRequestFields": fields,
        "routeClassificationProviderRequestId": text(get("classificationProviderRequestId")),
    }


def _texts(listed: object) -> list[str]:
    return list(filter(facts.text, listed)) if type(listed) is list else []


def _tool_counts(tools: Sequence[ToolUse], writes: Writes) -> dict[str, int]:
    failures = [tool.failure_category for tool in tools if not tool.succeeded]
    return {
        "toolCalls": len(tools),
        "successfulTools": len(tools) - len(failures),
        "retryableToolFailures": failures.count("Transient"),
        "ruleToolFailures": failures.count("RuleRejected") + failures.count("Authorization"),
        "timedOutTools": failures.count("Timeout"),
        "cancelledTools": failures.count("Cancelled"),
        "worldWrites": writes.count,
        "uncertainWrites": writes.uncertain,
        "duplicateWritesPrevented": writes.duplicates,
        "replans": sum(
            tool.operation == "replace_remaining" and tool.tool == "manage_task_plan"
            for tool in tools
        ),
        "recoveries": writes.recovered,
    }


def _tool_json(tool: ToolUse, run: RunFigures) -> dict[str, Any]:
    return {
        "tool": tool.tool,
        "durationMilliseconds": run.stated(tool.duration),
        "succeeded": tool.succeeded,
        "failureCategory": tool.failure_category,
        "outcomeUncertain": tool.outcome_uncertain,
        "operation": tool.operation,
        "provider": tool.provider,
        "model": tool.model,
        "operationId": tool.operation_id,
        "actionStatus": tool.action_status,
        "hostActionMilliseconds": run.stated(tool.host_action),
        "durableActionFrameworkMilliseconds": run.stated(tool.durable_action_framework),
        "approvalWaitMilliseconds": tool.approval_wait,
        "duplicateExecutionPrevented": tool.duplicate_prevented,
        "recovered": tool.recovered,
    }


def _samples_json(samples: dict[str, dict[str, list[Details]]]) -> Row:
    def times(group: list[Details], *keys: str) -> Row:
        return {key: distribution(facts.amount(each.get(key)) for each in group) for key in keys}

    return {
        "realtime": [
            {"kind": name} | times(group, "durationMilliseconds")
            for name, group in sorted(samples[kinds.REALTIME_TIMING].items())
        ],
        "media": [
            {"kind": name, "requests": len(group)}
            | {"failures": sum(each.get("succeeded") is not True for each in group)}
            | times(group, *_MEDIA_TIMES)
            for name, group in sorted(samples[kinds.MEDIA_TIMING].items())
        ],
    }


def _warnings(
    runs: Sequence[RunFigures], outside: Sequence[RunFigures], totals: Totals, prices: Prices | None
) -> Iterator[str]:
    calls = [call for run in (*runs, *outside) for call in run.calls]
    if any(run.source == COREAI for run in (*runs, *outside)):
        yield "CoreAI logs the time of each flush, not of each event: only tools have durations."
    if count := sum(not run.whole for run in runs):
        yield (
            f"Runs that never ended, lack their start or saw the clock set back: {count}. "
            "Their times fall short, so the percentiles of total time leave them out."
        )
    if count := totals.tools_without_outcome:
        yield f"Tool calls without a recorded outcome: {count}. The tool figures leave them out."
    if count := sum(len(each.calls) + len(each.tools) for each in outside):
        yield f"Calls outside any run: {count}. They count in the totals, but for no run or actor."
    if count := sum(call.input_tokens is None or call.output_tokens is None for call in calls):
        yield f"Model calls without token counts: {count}."
    if count := totals.repeated_mutations:
        yield f"Mutations that repeat a committed operation id: {count}. They are no further write."
    unpriced = [
        call for call in calls if call.cost is None and (call.input_tokens or call.output_tokens)
    ]
    yield from why_unpriced(totals.models_elsewhere)
    if others := Counter(call.model or "unknown" for call in unpriced) - totals.models_elsewhere:
        models = sorted(others)
        named = ", ".join(models[:_MODELS_NAMED]) + (", ..." if models[_MODELS_NAMED:] else "")
        cached = any(call.cache_read_tokens or call.cache_write_tokens for call in unpriced)
        yield (
            f"Model calls with tokens but no cost: {others.total()}. Give --prices a price for "
            f"{named}{', cached tokens included' if cached else ''}"
            + (", or try `--prices public`." if prices is None else ".")
        )
