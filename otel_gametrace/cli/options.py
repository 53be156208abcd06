"""The arguments that several commands share, and the opening of the inputs that they name."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from otel_gametrace.cli import output, progress
from otel_gametrace.errors import InvalidInputError

if TYPE_CHECKING:
    from otel_gametrace.formats import ReadOptions, Skipped, Source
    from otel_gametrace.query import many
    from otel_gametrace.runs import prices

# The options that name a file to read, other than recordings.
_FILE_OPTIONS = ("key_file", "public_key", "token_file", "spec", "start", "prices")


class Style(StrEnum):
    JSON = "json"
    TEXT = "text"


class RowStyle(StrEnum):
    JSON = "json"
    JSONL = "jsonl"
    TEXT = "text"


def option(metavar: str, help: str, *names: str, **more: Any) -> Any:
    """An option that takes a value. Without `names`, it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=help, **more)


def flag(name: str, help: str, **more: Any) -> Any:
    """An option that takes no value. Naming it keeps Typer from adding a `--no-` form."""
    return typer.Option(name, help=help, **more)


FORMAT = typer.Option("--format", help="By default text on a terminal, else JSON.")

Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", help="Recordings, span dumps or folders; - is stdin."),
]
Out = Annotated[Path | None, option("FILE", "Write here, not to stdout.", "--out", "-o")]
Format = Annotated[Style | None, FORMAT]
RowFormat = Annotated[RowStyle | None, FORMAT]
KeyFile = Annotated[Path | None, option("FILE", "The key of a keyed record; or set GAMETRACE_KEY.")]
Recording = Annotated[str | None, option("ID", "Which recording, if the input has several.")]
Capture = Annotated[
    list[str] | None,
    option(
        "CLASSES",
        (
            "Content to take from other tools' spans and logs: inputs, arguments, results, "
            "exceptions or all. It takes nothing out of a record of ours."
        ),
    ),
]
NoRedact = Annotated[
    bool, flag("--no-redact", "Leave what looks like a credential in that content.")
]
Keep = Annotated[
    list[str] | None, option("ATTRIBUTE", "A span attribute to keep. May be repeated.")
]
Workers = Annotated[int | None, option("N", "Processes; by default one for each core.", min=1)]
Scheduler = Annotated[str | None, option("ADDRESS", "Read the recordings on a Dask cluster.")]
Lean = Annotated[bool, flag("--lean", "Spans without the record's lines: smaller, but one-way.")]
Recursive = Annotated[bool, flag("--recursive", "Also read the subfolders of a folder.")]
SkipBroken = Annotated[
    bool, flag("--skip-broken", "List and leave out what cannot be read, and exit 2 if any.")
]
# As text, since a Path would not tell ./public from public.
Prices = Annotated[
    str | None, option("FILE", "Prices for model calls that have no cost; or `public`.")
]
World = Annotated[str | None, option("MODULE:CLASS", "The game's own world. This runs its code.")]
Start = Annotated[
    Path | None, option("FILE", "The starting state or scene of a record with no snapshot.")
]
Timeline = Annotated[str | None, option("NAME", "Only this timeline.")]
AllowGaps = Annotated[
    bool, flag("--allow-gaps", "Go on past holes and uncertain or unknown mutations.")
]
AllowDrift = Annotated[
    bool, flag("--allow-drift", "Give a changed request its actor's next answer, and list it.")
]
LiveFromTick = Annotated[int | None, option("N", "Ask the real model from this tick on.")]
UntilStdinCloses = Annotated[
    bool, flag("--until-stdin-closes", "Also stop, as on Ctrl-C, when standard input ends.")
]


def read_options(
    key_file: Path | None,
    recording: str | None = None,
    capture: list[str] | None = None,
    keep: list[str] | None = None,
    no_redact: bool = False,
) -> ReadOptions:
    from otel_gametrace.formats import ReadOptions

    classes: tuple[str, ...] = ()
    if capture:
        from otel_gametrace.content.capture import CapturePolicy

        try:
            classes = CapturePolicy(capture).classes
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
    key = os.fsencode(os.environ.get("GAMETRACE_KEY", ""))
    if key_file is not None:
        # Editors add a mark before the key, and a newline after it.
        key = key_file.read_bytes().removeprefix(BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")
        if not key:
            raise InvalidInputError("the key file is empty", str(key_file))
    return ReadOptions(key or None, recording, classes, tuple(keep or ()), not no_redact)


def read_label(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not (key and value):
        raise typer.BadParameter(f"--label takes KEY=VALUE, such as player=p-42, not {text!r}")
    return key, value


def read_token(path: Path | None, variable: str) -> str | None:
    """An empty token is an error, so that a missing secret does not go unnoticed."""
    text = path.read_text("utf-8-sig", "replace") if path else os.environ.get(variable)
    if text is not None and not re.fullmatch(r"\s*[!-~]+\s*", text):
        problem = "the token must be one word of ASCII, and not empty"
        raise InvalidInputError(problem, str(path or variable))
    return text and text.strip()


def one_source(paths: list[Path], reading: ReadOptions, out: Path | None = None) -> Source:
    from otel_gametrace.formats import open_source

    source = open_source(paths, reading)
    protect(source.files, out)
    progress.expect(source.files)
    return source


def all_sources(
    paths: list[Path],
    reading: ReadOptions,
    out: Path | None,
    scheduler: str | None = None,
    recursive: bool = False,
    skipped: Skipped | None = None,
) -> list[Source]:
    from otel_gametrace.formats import open_sources

    if scheduler is not None:  # A cluster's workers have current folders of their own.
        paths = [path if str(path) == "-" else path.absolute() for path in paths]
    sources = open_sources(paths, reading, recursive, skipped)
    refused = [Path(row["file"]) for row in (skipped.rows if skipped else ())]
    files = [file for source in sources for file in source.files]
    protect([*refused, *files], out)
    progress.expect(files)
    return sources


def workers_for(count: int | None, scheduler: str | None, skip_broken: bool) -> many.Workers:
    from otel_gametrace.formats import Skipped
    from otel_gametrace.query import many

    return many.Workers(count, scheduler, Skipped(skip_broken))


def price_list(name: str | None) -> prices.Prices | None:
    from otel_gametrace.runs.prices import load_prices

    return None if name is None else load_prices(name)


def sparing_inputs(command: Callable[..., None]) -> Callable[..., None]:
    """The command, which first refuses to write over a file that one of its options names."""

    @wraps(command)
    def checked(**given: Any) -> None:
        named = (Path(given[name]) for name in _FILE_OPTIONS if given.get(name))
        if files := [*filter(os.path.isfile, named)]:
            for target in ("out", "junit"):
                protect(files, given.get(target), f"--{target}")
        command(**given)

    return checked


def protect(inputs: list[Path], target: Path | None, flag: str = "--out") -> None:
    """Refuse a `target` that is one of the inputs, or a record that is being written."""
    from otel_gametrace.journal.disk import is_being_written

    if target is not None and target.is_file():
        if any(map(target.samefile, inputs)):
            raise InvalidInputError(f"{flag} names an input; choose another file", str(target))
        if is_being_written(target):
            raise InvalidInputError(f"{flag} names a record that a game is writing", str(target))


def when_stdin_closes(stop: Callable[[], object]) -> None:
    """Call `stop` from another thread at the end of standard input, whose bytes are ignored.

    So the program that started a command can stop it without a signal, by closing a pipe. The pipe
    also closes when that program dies, and nobody else can reach it.
    """
    if sys.stdin is None:
        raise typer.BadParameter("--until-stdin-closes needs a pipe as standard input")
    # On Windows, a library that looks at standard input as it loads would wait for our read to
    # end. So the pipe moves to a descriptor of its own.
    pipe = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    if sys.platform != "win32":
        os.set_blocking(pipe, True)

    def watch() -> None:
        with suppress(OSError):  # A pipe that has broken has ended too.
            while os.read(pipe, 4096):
                pass
        stop()

    threading.Thread(target=watch, name="gametrace-stdin", daemon=True).start()


def once_begun(paths: list[Path], reading: ReadOptions) -> Source:
    """A follower may be started before its game."""
    from otel_gametrace.formats.growing import open_growing

    if (source := open_growing(paths, reading)) is None:
        output.tell(f"Waiting for a first entry in {paths[0]}. Ctrl-C stops.")
    while source is None:
        time.sleep(0.1)
        source = open_growing(paths, reading)
    return source
