"""The results of the commands as lines of text. Those about worlds are in `history_text`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from otel_gametrace.cli.output import table
from otel_gametrace.results import Row

if TYPE_CHECKING:
    from otel_gametrace.query.perf import Performance

_RUNS_SHOWN = 40
_ROWS_SHOWN = 25
_SLOWEST_SHOWN = 5
_MARKS = ("p50", "p95", "p99", "max")
_TIMES = {
    "totalMilliseconds": "run",
    "timeToFirstResponseMilliseconds": "first response",
    "modelCallMilliseconds": "model call",
    "toolCallMilliseconds": "tool call",
    "frameworkOverheadMilliseconds": "overhead",
}
_ERRORS_SHOWN = 5
_BENCHMARK_TIMES = {
    "p50TotalMilliseconds": "run p50 ms",
    "p95TotalMilliseconds": "run p95 ms",
    "p95TimeToFirstResponseMilliseconds": "first response p95 ms",
}


def render_verification(report: Mapping[str, Any]) -> Iterator[str]:
    if "recordings" in report:
        each = [[it["file"], it["verdict"], it["entries"]] for it in report["recordings"]]
        header = ["recording", "verdict", "entries"]
        if "signed" in report:
            header.append("signature")
            for row, it in zip(each, report["recordings"], strict=True):
                row.append(_signature(it))
        yield from table(each, header)
        yield from report["problems"]
        return
    rows = [
        ("verdict", report["verdict"] + (f" ({report['cause']})" if report["cause"] else "")),
        ("recording", report["recordingId"]),
        ("sound entries" if report["cause"] else "entries", report["entries"]),
        ("head", report["head"]),
    ]
    if "signed" in report:
        rows.append(("signature", _signature(report)))
    if "content" in report:
        counts = (f"{count:,} {state}" for state, count in report["content"].items())
        rows.append(("content", ", ".join(counts)))
    if "against" in report and not any(report["against"].values()):
        rows.append(("witness", "holds the same entries"))
    yield from table(rows)
    yield from report["problems"]


def _signature(report: Mapping[str, Any]) -> str:
    through = report["signedThrough"]
    if report["signed"]:
        return f"valid, from the first entry to the seal at entry {through:,}"
    if report["verdict"] == "broken":
        return "FAILED: reading stopped at the damage, and the signatures after it were not checked"
    if report["verdict"] == "partial":
        return "FAILED: the record's start is missing"
    if through and not report["unsigned"]:
        return f"FAILED: signed through entry {through:,}, but no seal follows"
    return f"FAILED: signed only through entry {through:,}" if through else "FAILED"


def render_key_pair(made: Mapping[str, str]) -> Iterator[str]:
    yield f"Made key {made['keyId']}."
    yield from table(
        [
            (made["signingKey"], "signs, as signing_key= or --signing-key. Keep it secret."),
            (made["publicKey"], "checks, as verify --public-key. Give it to anyone."),
        ]
    )


def render_summary(summary: dict[str, Any]) -> Iterator[str]:
    yield from summary_totals(summary)
    keys: tuple[str, ...] = ("count", "mean", "minimum", "maximum", "unknown")
    yield from _section(
        ("score", *keys),
        [
            [name or "(no name)", *(_score_text(score[key]) for key in keys)]
            for name, score in summary.get("scores", {}).items()
        ],
    )
    runs = summary["runs"]
    if runs:
        keys = ("sessionId", "actorId", "inputId", "toolCalls", "toolErrors", "duration")
        file = ("file",) if "file" in runs[0] else ()
        rows = [[*map(it.get, file + keys), "FAILED" * it["failed"]] for it in runs[:_RUNS_SHOWN]]
        header = (*file, "session", "actor", "input", "tools", "errors", "duration", "")
        yield ""
        yield from table(rows, header)
    if len(runs) > _RUNS_SHOWN:
        yield f"and {len(runs) - _RUNS_SHOWN:,} more runs, which --format json lists"


def _score_text(value: float | None) -> object:
    return f"{value:.6g}" if type(value) is float else value


def summary_totals(summary: Mapping[str, Any]) -> list[str]:
    tokens = "unknown" if summary["totalTokens"] is None else "{totalTokens:,}"
    sides = [summary["inputTokens"], summary["outputTokens"]]
    if sides != [None, None]:
        read, written = ("unknown" if count is None else f"{count:,}" for count in sides)
        tokens += f" (model calls: {read} in, {written} out)"
    rows = [
        ("runs", "{0:,} ({failedRuns:,} failed, {unfinishedRuns:,} unfinished)"),
        ("actors", f"{len({run['actorId'] for run in summary['runs']}):,}"),
        ("sessions", "{sessions:,}"),
        ("model calls", "{modelCalls:,} ({modelErrors:,} failed)"),
        ("tokens", tokens),
        ("cost", _money(summary["totalCost"]) or "unknown"),
        ("tool calls", "{toolCalls:,} ({toolErrors:,} failed)"),
        *[("mutations", "{rejectedMutations:,} rejected")] * bool(summary["rejectedMutations"]),
        ("entries", "{entries:,}"),
        ("time", "{duration} from {startedAt}" if summary["startedAt"] else "-"),
    ]
    return table((name, text.format(len(summary["runs"]), **summary)) for name, text in rows)


def render_performance(totals: Row) -> Iterator[str]:
    yield from _performance_totals(totals)
    yield from _section(("milliseconds", "count", *_MARKS), _time_rows(totals))
    yield from _section(
        ("model", "calls", "errors", "tokens", "cost", "p50 ms", "p95 ms"),
        [
            [
                "/".join(filter(None, (it["provider"], it["model"]))) or None,
                *(it["calls"], it["errors"], it["totalTokens"], _money(it["totalCost"])),
                *_marks(it["durationMilliseconds"])[:2],
            ]
            for it in sorted(totals["models"], key=lambda it: -it["calls"])
        ],
    )
    yield from _section(
        ("actor", "runs", "failed", "tokens", "cost", "p50 ms", "p95 ms"),
        [
            [
                *(it["actorId"], it["attempts"], it["failedAttempts"]),
                *(it["totalTokens"] if it["tokensKnown"] else None, _money(it["totalCost"])),
                *_marks(it["totalMilliseconds"])[:2],
            ]
            for it in sorted(totals["actors"], key=lambda it: (-it["knownCost"], -it["attempts"]))
        ],
    )
    yield from _section(
        ("tool", "outcome", "route", "model", "calls", "p50 ms", "p95 ms"),
        [
            [
                it["tool"],
                it["failureCategory"] if it["failures"] else "ok",
                *(it["route"], it["model"], it["calls"]),
                *_marks(it["durationMilliseconds"])[:2],
            ]
            for it in totals["toolAggregates"]
        ],
    )


def _performance_totals(totals: Row) -> list[str]:
    tokens, cost = f"{totals['knownTokens']:,}", f"{_money(totals['knownCost'])}"
    if not totals["tokensKnown"]:
        tokens = f"unknown, at least {tokens}" if totals["knownTokens"] else "unknown"
    if not totals["costKnown"]:
        cost = f"unknown, at least {cost}" if totals["knownCost"] else "unknown"
    failures = ", ".join(f"{count:,} {name}" for name, count in totals["failureCategories"].items())
    figures = totals | {"tokens": tokens, "cost": cost, "failures": failures or "none"}
    rows = {
        "runs": "{attempts:,} ({failedAttempts:,} failed, {unfinishedAttempts:,} unfinished)",
        "model calls": "{modelCalls:,} ({modelErrors:,} failed; retries {providerRetries:,}, "
        "fallbacks {providerFallbacks:,})",
        "tokens": "{tokens}",
        "cost": "{cost}",
        "tool calls": "{toolCalls:,} (failed: {failures})",
        "world writes": "{worldWrites:,} ({uncertainWrites:,} uncertain, {recoveries:,} recovered, "
        "{duplicateWritesPrevented:,} prevented as duplicates)",
    }
    if "pricedBy" in totals:
        rows["cost"] += " (priced by {pricedBy})"
    if totals["exactToolRepeatAdvisories"] or totals["exactToolRepeatTerminations"]:
        rows["tool loops"] = (
            "{exactToolRepeatAdvisories:,} warned, {exactToolRepeatTerminations:,} stopped"
        )
    if totals["routeFallbacks"]:
        rows["routing"] = "{routeFallbacks:,} fell back ({routeClassificationFailures:,} failed)"
    return table((name, text.format_map(figures)) for name, text in rows.items())


def _time_rows(totals: Row) -> list[list[object]]:
    times = [(name, totals["percentiles"][key]) for key, name in _TIMES.items()]
    times += [(it["kind"], it["durationMilliseconds"]) for it in totals["realtime"]]
    for it in totals["media"]:
        times.append((f"{it['kind']} first progress", it["firstProgressMilliseconds"]))
        failed = f" ({it['failures']:,} failed)" if it["failures"] else ""
        times.append((f"{it['kind']} ready{failed}", it["assetAvailableMilliseconds"]))
    return [[name, figures["count"], *_marks(figures)] for name, figures in times]


def slowest_runs(performance: "Performance") -> Iterator[str]:
    timed = (it for it in performance.ordered_runs() if it.total_ms is not None)
    file = ("file",) if any(it.file for it in performance.runs) else ()
    yield from _section(
        ("slowest runs", "session", "tick", "total ms", "model", "tools", "trace id", *file),
        [
            [
                f"{it.actor_id} {it.input_id}",
                it.session_id,
                it.tick,
                *map(_tenths, (it.total_ms, it.latency.model_request, it.latency.tool_execution)),
                it.trace_id,
                *[it.file] * len(file),
            ]
            for it in sorted(timed, key=lambda it: -(it.total_ms or 0))[:_SLOWEST_SHOWN]
        ],
    )


def _section(header: tuple[str, ...], rows: list[list[object]]) -> Iterator[str]:
    if rows:
        yield ""
        yield from table(rows[:_ROWS_SHOWN], header)
    if len(rows) > _ROWS_SHOWN:
        yield f"and {len(rows) - _ROWS_SHOWN:,} more, which --format json lists"


def _marks(figures: Row) -> list[float | None]:
    return [_tenths(figures[mark]) for mark in _MARKS]


def _tenths(value: float | None) -> float | None:
    return None if value is None else round(float(value), 1)


def _money(amount: float | None) -> str | None:
    return None if amount is None else f"{amount:,.6f}"


def render_evaluation(report: Mapping[str, Any]) -> Iterator[str]:
    from otel_gametrace.rules import pages

    for row, each in zip(render_findings(report), report["findings"], strict=True):
        yield row
        yield from (f"        {line}" for line in pages.run_lines(each))
    yield pages.score(report)


def render_delivery(report: dict[str, Any]) -> Iterator[str]:
    if report["requests"]:
        yield "Sent {spans:,} spans of recording {recordingId} to {endpoint}.".format_map(report)
        if report["rejectedSpans"]:
            yield "It rejected {rejectedSpans:,} more.".format_map(report)
        yield "Search from {firstSpanAt:.19} to {lastSpanAt:.19} UTC.".format_map(report)
    elif report["resumed"]:
        yield "{endpoint} has had all there is. --again sends it once more.".format_map(report)
    else:
        yield "There was nothing to send."
    if report["waitingSpans"]:
        yield (
            "{waitingSpans:,} spans have not ended, and wait. Once the game has stopped, "
            "`gametrace export` sends them as unfinished."
        ).format_map(report)


def render_benchmark(report: dict[str, Any]) -> Iterator[str]:
    rows = [
        [
            it["scenario"],
            it["iterations"],
            it["failures"],
            *(_tenths(it[k]) for k in _BENCHMARK_TIMES),
        ]
        for it in report["scenarios"]
    ]
    yield from table(rows, ("scenario", "iterations", "failed", *_BENCHMARK_TIMES.values()))
    errors = Counter((it["scenario"], it["error"]) for it in report["iterations"] if it["error"])
    for (scenario, error), count in errors.most_common(_ERRORS_SHOWN):
        yield f"{count:,} of {scenario}: {error}"
    if report["performance"]["attempts"]:
        yield ""
        yield from render_performance(report["performance"])
    yield ""
    yield from render_findings(report)


def render_findings(report: Mapping[str, Any]) -> list[str]:
    return table(
        ("pass" if it["passed"] else "FAIL", it["ruleId"], it["message"])
        for it in report["findings"]
    )
