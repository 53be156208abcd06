"""The `gametrace` command. Each subcommand imports its work only when it is called."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from otel_gametrace.cli import options, progress
from otel_gametrace.cli.output import CheckFailed, tell
from otel_gametrace.errors import GameTraceError, explaining_file_errors
from otel_gametrace.signals import cleaning_up_on_signals

# The commands by purpose, in the order of `--help`. Each is a function of its name, in the module
# that is given here, and has an example.
PURPOSES = {
    "Start": {"demo": ("play", "--out demo")},
    "Ask what happened": {
        "show": ("story", "demo/market.jsonl --actor smith"),
        "blame": ("history", "demo/market.jsonl /player/gold"),
        "inspect": ("viewing", "demo/market.jsonl --out report.html"),
        "summarize": ("examine", "demo/market.jsonl"),
        "perf": ("examine", "demo/market.jsonl"),
        "query": ("querying", '"select actor_id, count(*) from runs group by 1" demo/market.jsonl'),
    },
    "Make it happen again": {
        "rerun": ("play", "s.jsonl -- python game.py"),
        "replay": ("history", "demo/market.jsonl --tick 1200"),
        "diff": ("history", "demo/market.jsonl demo/rerun/market.jsonl"),
        "effects": ("history", "demo/market.jsonl --after 20"),
    },
    "Catch it in CI": {
        "evaluate": ("examine", "demo/market.jsonl --spec demo/spec.json"),
        "compare": ("comparing", "old new --pair-by seed --fail-if score:insult=higher"),
        "bench": ("play", "examples/bench_scenarios.py:SCENARIOS --iterations 3"),
    },
    "Prove and erase": {
        "verify": ("examine", "demo/market.jsonl"),
        "keygen": ("keys", "--out studio"),
        "erase": ("erasing", "s.jsonl --label player=p-42"),
    },
    "Connect other tools": {
        "serve": ("transfer", "traces/s.jsonl --capture all"),
        "export": ("transfer", "demo/market.jsonl"),
        "fetch": ("transfer", "--out copy.jsonl"),
        "convert": ("transfer", "demo/market.jsonl --to otlp-json --out spans.json"),
    },
}
COMMANDS = {name: command for group in PURPOSES.values() for name, command in group.items()}
# These run a game or a server, which print for themselves.
_WITHOUT_PROGRESS = {"demo", "rerun", "bench", "serve"}
# The others keep many objects and make few cycles, so they seldom need the collector.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 2 if valid input fails a check, and 1 for any error."""
    is_whole_process = arguments is None
    arguments = (sys.argv[1:] if arguments is None else list(arguments)) or ["--help"]
    is_quiet = "--follow" in arguments or not _WITHOUT_PROGRESS.isdisjoint(arguments[:1])
    showing = nullcontext() if is_quiet else progress.shown()
    try:
        with cleaning_up_on_signals(), explaining_file_errors(), showing:
            _app(arguments)(arguments, prog_name="gametrace", obj=is_whole_process)
    except KeyboardInterrupt:  # Before or after the command itself, where Typer does the same.
        return 130
    except CheckFailed:
        return 2
    except SystemExit as end:  # Typer ends so, and with 2 for a usage error.
        return 1 if end.code == 2 else int(end.code or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except GameTraceError as error:
        tell(f"error: {error}")
    except OSError as error:
        tell(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    return 1


def _app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        cls=_ByPurpose,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        module, example = COMMANDS[name]
        function = getattr(import_module(f"{__name__}.{module}"), name)
        if arguments in (["--help"], ["-h"]):  # The list of commands needs none of their options.
            app.command(name, help=function.__doc__)(lambda: None)
            continue
        # The first character keeps the lines from being wrapped.
        epilog = f"\b\nExample:\n  gametrace {name} {example}"
        app.command(name, epilog=epilog)(options.sparing_inputs(function))
    return app


class _ByPurpose(TyperGroup):
    def format_commands(self, context: Any, formatter: Any) -> None:
        for purpose, names in PURPOSES.items():
            with formatter.section(purpose):
                texts = ((self.commands[name].help or "").partition("\n")[0] for name in names)
                formatter.write_dl([*zip((f"{name:9}" for name in names), texts, strict=True)])


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("otel-gametrace"))
        raise typer.Exit


def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A flight recorder for game agents. New here? Run `gametrace demo`.

    Exit codes: 0 fine; 2 valid input that fails the check; 1 invalid input, storage or usage.
    """
    if context.obj:  # What Typer has imported is never garbage, so the collector may pass it over.
        gc.freeze()
        if context.invoked_subcommand not in _WITHOUT_PROGRESS:
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
