"""The `gametrace` command. Each subcommand imports its work only when it is called."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from otel_gametrace.cli.output import CheckFailed, tell
from otel_gametrace.errors import GameTraceError, explaining_file_errors
from otel_gametrace.signals import cleaning_up_on_signals

# In the order of `--help`. Each is a function of that name, in the module that is given here.
COMMANDS = {
    "demo": "play",
    **dict.fromkeys(("verify", "summarize", "perf", "evaluate"), "examine"),
    "compare": "comparing",
    "query": "querying",
    "inspect": "viewing",
    "show": "story",
    **dict.fromkeys(("replay", "blame", "diff", "effects"), "history"),
    **dict.fromkeys(("convert", "export", "fetch", "serve"), "transfer"),
    "keygen": "keys",
    "erase": "erasing",
    **dict.fromkeys(("rerun", "bench"), "play"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if all is well, 2 if valid input fails a check, and 1 for any error."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    try:
        with cleaning_up_on_signals(), explaining_file_errors():
            _app(arguments)(arguments or ["--help"], prog_name="gametrace")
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
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS:
        app.command(name)(getattr(import_module(f"{__name__}.{COMMANDS[name]}"), name))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("otel-gametrace"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A flight recorder for game agents. New here? Run `gametrace demo`.

    Exit codes: 0 fine; 2 valid input that fails the check; 1 invalid input, storage or usage.
    """
