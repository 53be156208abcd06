"""The `compare` command, and its result as text and as Markdown."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from otel_gametrace.cli import options, output
from otel_gametrace.cli.examine import EvaluationStyle
from otel_gametrace.cli.options import option
from otel_gametrace.text import counted

# The columns of the plot on each side of zero.
_HALF_WIDTH = 10
_HEADER = ["figure", "A", "B", "B - A is within", "lower     0    higher", "verdict"]
_UNITS = (
    "Each value is a mean over plays. Cost, tokens, latency (ms), failures and tools are for one "
    "run. Unclear means that chance could explain it, not that there is no difference."
)


def compare(
    a: Annotated[Path, typer.Argument(help="The recordings from before: a folder, or one file.")],
    b: Annotated[Path, typer.Argument(help="The recordings from after the change.")],
    pair_by: Annotated[
        str | None, option("LABEL", "Pair the plays that share this label, such as seed.")
    ] = None,
    score: Annotated[
        list[str] | None, option("MODULE:NAME", "A function that scores a recording.")
    ] = None,
    fail_if: Annotated[
        list[str] | None, option("NAME=higher|lower", "Exit 2 on this verdict. May be repeated.")
    ] = None,
    prices: options.Prices = None,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    key_file: options.KeyFile = None,
    style: Annotated[EvaluationStyle | None, options.FORMAT] = None,
    out: options.Out = None,
) -> None:
    """Say whether B differs from A by more than chance, in scores, cost, speed and tools."""
    from otel_gametrace.rules.comparison import compare_sources

    listed = options.price_list(prices or None)
    pool = options.workers_for(workers, scheduler, skip_broken)
    reading = options.read_options(key_file)
    groups = [
        options.all_sources([path], reading, out, scheduler, recursive, pool.skipped)
        for path in (a, b)
    ]
    report = compare_sources(groups, pair_by, score or (), fail_if or (), listed, pool)
    if style == EvaluationStyle.MARKDOWN:
        output.conclude(report, _markdown, "text", out)
    else:
        output.conclude(report, _text, style, out)


def _text(report: Mapping[str, Any]) -> Iterator[str]:
    yield from (_groups(report, report["pairedBy"]), "")
    yield from output.table(map(_row, report["figures"]), _HEADER)
    yield from ("", _footnote(report), *report["problems"])


def _markdown(report: Mapping[str, Any]) -> Iterator[str]:
    from otel_gametrace.rules.pages import code, markdown_list

    yield f"## gametrace compare{'' if report['passed'] else ': FAILED'}"
    yield from ("", _groups(report, code(report["pairedBy"], in_table=False)), "")
    yield from (f"| {' | '.join(_HEADER[:4])} | lower, 0, higher | verdict |", "|---" * 6 + "|")
    for figure in report["figures"]:
        name, a, b, interval, plot, verdict = _row(figure)
        verdict = verdict if figure["verdict"] == "unclear" else f"**{verdict}**"
        yield f"| {' | '.join([code(name), a, b, interval, code(plot), verdict])} |"
    yield from ("", _footnote(report))
    yield from markdown_list("Problems", report["problems"])
    yield from markdown_list("Warnings", report["warnings"])


def _footnote(report: Mapping[str, Any]) -> str:
    clear = (each["name"] for each in report["figures"] if each["verdict"] != "unclear")
    load = " A difference in latency may come from load, unless the groups were recorded in turns."
    return _UNITS + load * any(name.startswith("latency") for name in clear)


def _groups(report: Mapping[str, Any], label: str | None) -> str:
    a, b = (counted(report[side]["count"], report[side]["unit"]) for side in "ab")
    priced = f" Priced by {report['pricedBy']}." if "pricedBy" in report else ""
    return f"A has {a}, and B has {b}{f', paired by {label}' if label else ''}.{priced}"


def _row(figure: Mapping[str, Any]) -> list[str]:
    low, high, note = figure["low"], figure["high"], figure["note"]
    has_interval = low is not None and (figure["a"] != figure["b"] or note is None)
    return [
        figure["name"],
        *(_number(figure[side]) for side in "ab"),
        f"{_number(low, '+')} to {_number(high, '+')}" if has_interval else "",
        _plot(low, high) if has_interval else "",
        figure["verdict"] + (f" ({note})" if note else ""),
    ]


def _number(value: float | None, sign: str = "") -> str:
    if value is None:
        return "-"
    return format(value, f"{sign},.0f" if 100 <= abs(value) < 1e15 else f"{sign}.3g")


def _plot(low: float, high: float) -> str:
    """Each row has its own scale. An interval is drawn over zero only if it holds zero."""
    scale = _HALF_WIDTH / max(-low, high)

    def column(value: float) -> int:
        return _HALF_WIDTH + (round(value * scale) or (value > 0) - (value < 0))

    cells = ["."] * (2 * _HALF_WIDTH + 1)
    for index in range(column(low), column(high) + 1):
        cells[index] = "="
    cells[_HALF_WIDTH] = "+" if low <= 0 <= high else ":"
    cells[column(low)], cells[column(high)] = "[", "]"
    return "".join(cells)
