"""The commands that read recordings and report on them."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_gametrace.cli import options, output, text
from otel_gametrace.cli.options import flag, option
from otel_gametrace.errors import InvalidInputError

if TYPE_CHECKING:
    from otel_gametrace.formats import Skipped
    from otel_gametrace.query.perf import Performance


def verify(
    paths: options.Inputs,
    allow_open: Annotated[
        bool, flag("--allow-open", "Accept a sound record that is not whole.")
    ] = False,
    expect_head: Annotated[
        str | None, option("HASH", "The hash that the last entry must have.")
    ] = None,
    against: Annotated[
        list[Path] | None, option("DUMP", "Compare with what a backend holds. May be repeated.")
    ] = None,
    public_key: Annotated[
        Path | None, option("FILE", "Pass only a record that this key signed, up to its seal.")
    ] = None,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
    style: options.Format = None,
    out: options.Out = None,
) -> None:
    """Check that a record is whole and unaltered."""
    from otel_gametrace.formats import ReadOptions, open_sources
    from otel_gametrace.query.many import verify_sources

    pool = options.workers_for(workers, scheduler, skip_broken)
    reading = options.read_options(key_file, recording)
    report = verify_sources(
        options.all_sources(paths, reading, out, scheduler, recursive, pool.skipped),
        pool,
        allow_open=allow_open,
        expect_head=expect_head,
        against=open_sources(against, ReadOptions(), recursive) if against else (),
        public_key=public_key,
    )
    output.conclude(pool.skipped.noted_in(report), text.render_verification, style, out)


def summarize(
    paths: options.Inputs,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
    style: options.Format = None,
    out: options.Out = None,
) -> None:
    """Count runs, calls, errors and tokens."""
    from otel_gametrace.query.many import summarize_sources

    pool = options.workers_for(workers, scheduler, skip_broken)
    reading = options.read_options(key_file, recording)
    sources = options.all_sources(paths, reading, out, scheduler, recursive, pool.skipped)
    summary = pool.skipped.noted_in(summarize_sources(sources, pool).to_json())
    output.conclude(summary, text.render_summary, style, out)


def perf(
    paths: options.Inputs,
    prices: options.Prices = None,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
    style: options.RowFormat = None,
    out: options.Out = None,
) -> None:
    """Show where the time, the tokens and the money went."""
    from otel_gametrace.query.many import perf_sources

    listed = options.price_list(prices)
    pool = options.workers_for(workers, scheduler, skip_broken)
    reading = options.read_options(key_file, recording)
    sources = options.all_sources(paths, reading, out, scheduler, recursive, pool.skipped)
    show_performance(perf_sources(sources, listed, pool), pool.skipped, style, out)


def show_performance(
    performance: "Performance", skipped: "Skipped", style: str | None, out: Path | None
) -> None:
    totals = skipped.noted_in(performance.totals_json())
    output.warn_all(totals["warnings"])
    if style == options.RowStyle.JSONL:
        output.write((output.run_json(run) + b"\n" for run in performance.runs_json()), out)
    elif output.is_text(style, out):
        output.show(
            [*text.render_performance(totals), *text.slowest_runs(performance)], iter, "text", out
        )
    else:
        output.write(output.json_with_runs(performance.runs_json(), totals), out)
    if skipped.rows:
        raise output.CheckFailed


class EvaluationStyle(StrEnum):
    JSON = "json"
    TEXT = "text"
    MARKDOWN = "markdown"


def _show_schema(wanted: bool) -> None:
    if wanted:
        from importlib.resources import files

        output.write([(files("otel_gametrace.rules") / "spec.schema.json").read_bytes()], None)
        raise typer.Exit


def evaluate(
    paths: options.Inputs,
    spec: Annotated[Path | None, option("FILE", "The rules, as JSON.")] = None,
    rule: Annotated[
        list[str] | None,
        option("MODULE:NAME", "A custom rule; add @SECONDS for a timeout. May be repeated."),
    ] = None,
    rule_timeout: Annotated[float, option("SECONDS", "For each custom rule that has none.")] = 60,
    baseline: Annotated[
        list[Path] | None, option("RECORDING", "Fail on regressions from this file or folder.")
    ] = None,
    prices: options.Prices = None,
    world: Annotated[
        str | None, option("MODULE:CLASS", "The game's world, for invariants.")
    ] = None,
    start: options.Start = None,
    junit: Annotated[Path | None, option("FILE", "Also write the findings as JUnit XML.")] = None,
    schema: Annotated[
        bool, flag("--schema", "Show the spec's JSON Schema.", callback=_show_schema, is_eager=True)
    ] = False,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
    style: Annotated[EvaluationStyle | None, options.FORMAT] = None,
    out: options.Out = None,
) -> None:
    """Judge a recording by a spec, and exit 2 if it fails."""
    from otel_gametrace.history.user_code import read_start
    from otel_gametrace.rules import custom, pages
    from otel_gametrace.rules.evaluation import Checks, evaluate_sources
    from otel_gametrace.rules.spec import Spec, load_spec

    if not (spec or rule or baseline):
        raise InvalidInputError("there is nothing to judge by; give --spec, --rule or --baseline")
    checks = Checks(
        load_spec(spec) if spec else Spec(),
        custom.named(rule or (), rule_timeout),
        options.price_list(prices or None),
        world,
        read_start(start),
    )
    pool = options.workers_for(workers, scheduler, skip_broken)
    reading = options.read_options(key_file, recording)
    sources = options.all_sources(paths, reading, out, scheduler, recursive, pool.skipped)
    reading = options.read_options(key_file)
    earlier = []
    if baseline:
        earlier = options.all_sources(baseline, reading, out, scheduler, recursive, pool.skipped)
    recorded = [file for source in (*sources, *earlier) for file in source.files]
    refused = filter(Path.exists, (Path(row["file"]) for row in pool.skipped.rows))
    _protect_from_reports([*recorded, *refused], out, junit)

    report = evaluate_sources(sources, checks, earlier, pool)
    if junit is not None:
        output.write([pages.junit(report)], junit)
    if style == EvaluationStyle.MARKDOWN:
        output.conclude(report, pages.markdown, "text", out)
    else:
        output.conclude(report, text.render_evaluation, style, out)


def _protect_from_reports(inputs: list[Path], out: Path | None, junit: Path | None) -> None:
    """Neither report may replace an input, or the other report."""
    options.protect(inputs, out)
    options.protect(inputs, junit, "--junit")
    if junit is not None and junit.resolve() == (out or Path("-")).resolve():
        raise InvalidInputError("--junit and the report go to one place; give each its own")
