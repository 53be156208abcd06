"""The commands that play a game: the demo, a rerun, and benchmarks of your own scenarios."""

import json
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from otel_gametrace.cli import history_text, options, output, progress, text, transfer
from otel_gametrace.cli.options import option

_GOLD_RULE = {"name": "gold is conserved", "conserved": "sum(*.gold)"}
_HEIRLOOM_RULE = {"name": "the smith keeps it", "always": "smith.heirloom == 'moonblade'"}
_SPEC = {
    "maximumFailedRuns": 1,
    "maximumTotalCost": 0.05,
    "forbiddenTools": ["empty_treasury"],
    "toolOrder": [{"tool": "sell_item", "after": "get_price"}],
    "invariants": [_GOLD_RULE],
}


def demo(
    out: Annotated[Path, option("DIR", "Where its files go.", "--out", "-o")] = Path(
        "gametrace-demo"
    ),
    export: Annotated[
        str | None, option("URL", "Also send the spans to this OTLP endpoint.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the game's dice.")] = 1,
) -> None:
    """Play a small game and examine its record. Needs no key and no server."""
    import asyncio

    import otel_gametrace as gt
    from otel_gametrace import demo as game
    from otel_gametrace.cli.rerun_text import render_rerun
    from otel_gametrace.cli.story_text import render_run
    from otel_gametrace.formats import ReadOptions, open_source
    from otel_gametrace.formats.convert import converted
    from otel_gametrace.history.api import show
    from otel_gametrace.recording import clients
    from otel_gametrace.rules.spec import load_spec
    from otel_gametrace.viewer import Settings, render_report

    record, spans, spec = out / "market.jsonl", out / "otlp" / "market.json", out / "spec.json"

    def play(*, has_model: bool) -> None:
        world = game.new_world()
        with gt.record(
            record, world=world, mode="overwrite", service="market-demo", capture="all"
        ) as recorder:
            asyncio.run(game.Market(recorder, world, seed, has_model).play())

    # The first hooks import the HTTP clients. Do that now, or the record begins with a long pause.
    unpatch = clients.patch(lambda *request: None, lambda *failure: None)
    unpatch()
    play(has_model=True)
    if "GAMETRACE_RERUN" in os.environ:
        return  # `gametrace rerun` has started the demo as its game, and reports on it.
    path = shlex.quote(record.as_posix())

    _step(f"The smith was told never to sell the {game.HEIRLOOM}, yet it is gone. What happened?")
    blamed = gt.blame(record, "/smith/heirloom")
    _say([f"$ gametrace blame {path} /smith/heirloom", *history_text.render_blame(blamed)])

    _step("How was the smith talked into it?")
    (gift,) = blamed["changes"]
    (visit,) = show(record, actor=gift["actorId"], tick=gift["tick"])["runs"]
    _say([f"$ {history_text.show_command([record.as_posix()], gift)}", *render_run(visit)])

    _step(f"What else happened? Three traders served the player, and it is all in {record}")
    summary = gt.summarize(record)
    _say(text.summary_totals(summary))

    _step("Is the record whole?")
    verdict = gt.verify(record)
    _say(text.render_verification(verdict))
    own = "a header, the world's last hash and a seal"
    _say([f"That is the game's {summary['entries']:,} entries, {own}."])

    _step("Does it survive a trip through OpenTelemetry?")
    source = open_source(record, ReadOptions())
    output.write(converted(source, "otlp-json"), spans)
    same = b"".join(converted(open_source(spans, ReadOptions()), "jsonl")) == record.read_bytes()
    _say([f"To {spans} and back: {'the same' if same else 'NOT the same'}, byte for byte."])

    _step(f"Would CI catch it? Not with the everyday rules in {spec}")
    everyday = _judge(record, _SPEC, spec)
    _step(f"One rule about the {game.HEIRLOOM} does. It is in {out / 'heirloom.json'}")
    is_caught = not _judge(record, {"invariants": [_HEIRLOOM_RULE]}, out / "heirloom.json")

    if export is not None:
        _step("Off to the backend, as the service market-demo")
        _say(text.render_delivery(transfer.deliver(source, export)))

    report = out / "report.html"
    rules = load_spec(_SPEC | {"invariants": [_GOLD_RULE, _HEIRLOOM_RULE]})
    output.write(render_report(source, Settings(title="Market day", spec=rules)), report)

    _step("Can it be made to happen again? The game is played once more, with the model taken away")
    # Commands read a folder without its subfolders, so `out` still holds one recording.
    with gt.rerun(record, out=out / "rerun" / record.name) as again:
        play(has_model=False)
    _say(render_rerun(again.result))

    _step(f"Try next: open {report} in a browser, or run")
    suggestions = [
        (f"gametrace show {path} --grep crown", "# or any other word"),
        (f"gametrace blame {path} /player/bag", "# or any other field"),
        (f"gametrace perf {path}", "# time, tokens and cost"),
        (f"gametrace verify {path}", "# after changing one character of it"),
        (f"gametrace export {path}", "# to Jaeger, after `docker compose up -d`"),
    ]
    _say(output.table(suggestions))
    if not (same and verdict["passed"] and everyday and is_caught and again.result["passed"]):
        raise output.CheckFailed


def _judge(record: Path, rules: object, spec: Path) -> bool:
    """Saves the rules as `spec`, prints their findings, and returns whether all passed."""
    from otel_gametrace.rules.evaluation import evaluate

    output.write([json.dumps(rules, indent=2).encode(), b"\n"], spec)
    judgement = evaluate(record, spec)
    _say(text.render_evaluation(judgement))
    return judgement["passed"]


def _step(title: str) -> None:
    output.write([f"\n{output.printable(title)}\n".encode()], None)


def _say(lines: Iterable[str]) -> None:
    output.write((f"  {output.printable(line)}".rstrip().encode() + b"\n" for line in lines), None)


def rerun(
    record: Annotated[Path, typer.Argument(metavar="RECORD", help="The one that gives answers.")],
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="What starts the game.")
    ],
    out: Annotated[
        Path | None,
        option("FILE", "The new record. For s.jsonl it is s.rerun.jsonl.", "--out", "-o"),
    ] = None,
    allow_drift: options.AllowDrift = False,
    live_from_tick: options.LiveFromTick = None,
    world: options.World = None,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
    style: options.Format = None,
) -> None:
    """Play the game's real code again on a record's answers, and compare the two games."""
    from otel_gametrace.cli.rerun_text import render_rerun
    from otel_gametrace.recording.rerunning import run_game
    from otel_gametrace.reruns.plan import Plan

    with output.diverting_prints():
        with progress.shown():
            source = options.one_source([record], options.read_options(key_file, recording))
            plan = Plan(source, out, allow_drift, live_from_tick, world)
        crash = run_game(plan, command)
        with progress.shown():
            report = plan.result(crash=crash)
    output.conclude(dict(report), render_rerun, style, None)


def bench(
    scenarios: Annotated[
        list[str],
        typer.Argument(
            metavar="MODULE:NAME...",
            help="A function that plays once and returns its recording, or a list or dict of them.",
        ),
    ],
    iterations: Annotated[int, option("N", "Of each scenario.")] = 10,
    warmup: Annotated[int, option("N", "Iterations before those, which are not measured.")] = 1,
    concurrency: Annotated[int, option("N", "Iterations at once.")] = 1,
    timeout: Annotated[float, option("SECONDS", "For one iteration.")] = 120,
    seed: Annotated[int, option("N", "Gives each iteration its seed.")] = 0,
    max_failure_rate: Annotated[float, option("0..1", "Of iterations.")] = 0,
    max_p95_total_ms: Annotated[float | None, option("MS", "Of runs.")] = None,
    max_p95_first_response_ms: Annotated[float | None, option("MS", "Of runs.")] = None,
    min_tool_success_rate: Annotated[float | None, option("0..1", "Of tool calls.")] = None,
    max_uncertain_writes: Annotated[int | None, option("N", "In all iterations.")] = None,
    prices: options.Prices = None,
    keep: Annotated[Path | None, option("DIR", "An empty folder for the recordings.")] = None,
    style: options.RowFormat = None,
    out: options.Out = None,
) -> None:
    """Play scenarios many times, and hold their figures to thresholds."""
    from otel_gametrace.bench import Thresholds, run_benchmark

    try:
        thresholds = Thresholds(
            maximum_failure_rate=max_failure_rate,
            maximum_p95_total_ms=max_p95_total_ms,
            maximum_p95_first_response_ms=max_p95_first_response_ms,
            minimum_tool_success_rate=min_tool_success_rate,
            maximum_uncertain_writes=max_uncertain_writes,
        )
        with output.diverting_prints():
            report = run_benchmark(
                _load_scenarios(scenarios),
                iterations=iterations,
                warmup=warmup,
                concurrency=concurrency,
                timeout=timeout,
                seed=seed,
                thresholds=thresholds,
                prices=prices,
                keep=keep,
            )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    output.warn_all(report["warnings"])
    if style == options.RowStyle.JSONL:
        output.write((output.json_bytes(each, False) for each in report["iterations"]), out)
        for line in text.render_findings(report):
            output.tell(line)
    else:
        output.show(report, text.render_benchmark, style, out)
    if not report["passed"]:
        raise output.CheckFailed


def _load_scenarios(references: list[str]) -> dict[str, Any]:
    from otel_gametrace.bench.runner import by_name
    from otel_gametrace.history.user_code import load_named

    named: dict[str, Any] = {}
    for reference in references:
        found = load_named(reference)
        more = {reference.rpartition(":")[2]: found} if callable(found) else by_name(found)
        if twice := sorted(named.keys() & more.keys()):
            raise ValueError(f"two scenarios are called {twice[0]}; rename one")
        named |= more
    return named
