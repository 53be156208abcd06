"""The command that prints a recording as a story."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from otel_gametrace.cli import options, output
from otel_gametrace.cli.options import flag, option

if TYPE_CHECKING:
    from otel_gametrace.formats import Skipped
    from otel_gametrace.history.transcript import Transcript

_SPOOLED_BYTES = 4 * 1024 * 1024


def show(
    paths: options.Inputs,
    actor: Annotated[str | None, option("NAME", "Only this actor.")] = None,
    session: Annotated[str | None, option("NAME", "Only this session.")] = None,
    input_id: Annotated[
        str | None, option("ID", "Only the runs for this input.", "--input")
    ] = None,
    tick: Annotated[str | None, option("N|A..B", "Only this tick, or this range.")] = None,
    grep: Annotated[
        str | None, option("PATTERN", "Only what matches this regular expression, in any case.")
    ] = None,
    full: Annotated[
        bool, flag("--full", "Show and search each prompt whole, not only what was new in it.")
    ] = False,
    follow: Annotated[
        bool, flag("--follow", "Go on as the file grows, until it is sealed.")
    ] = False,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    world: options.World = None,
    start: options.Start = None,
    no_redact: options.NoRedact = False,
    key_file: options.KeyFile = None,
    recording: options.Recording = None,
    style: options.RowFormat = None,
    out: options.Out = None,
) -> None:
    """Print what each NPC was told, what it said and did, and what changed."""
    from otel_gametrace.cli.story_text import render_story
    from otel_gametrace.formats import Skipped
    from otel_gametrace.history.filters import Filter, parse_pattern, parse_ticks
    from otel_gametrace.history.playback import select
    from otel_gametrace.history.transcript import Transcript

    if follow and out is not None:
        raise typer.BadParameter("--out is written only at the end, so it cannot --follow")
    if follow and (recursive or skip_broken):
        raise typer.BadParameter("--follow is for one recording, not --recursive or --skip-broken")
    skipped = Skipped(skip_broken)
    try:
        wanted = Filter(actor, session, input_id, parse_ticks(tick), parse_pattern(grep), full)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    reading = options.read_options(key_file, recording, no_redact=no_redact)
    reading = replace(reading, with_content=True)
    if follow:
        sources = [options.once_begun(paths, reading)]
    else:
        sources = skipped.sound(options.all_sources(paths, reading, out, None, recursive, skipped))
        for source in sources:
            source.read_through()
    with output.diverting_prints():
        transcript = Transcript(wanted, select(world, start, None), output.warn if follow else None)
    rows = output.diverted(transcript.rows(sources, follow))
    chunks: Iterable[bytes]
    if output.is_text(style, out):
        names_files = len(sources) > 1 or any(map(Path.is_dir, paths))
        blocks = render_story(rows, transcript, names_files)
        chunks = ("".join(f"{output.printable(it)}\n" for it in each).encode() for each in blocks)
    elif follow or style == options.RowStyle.JSONL:
        chunks = (output.json_bytes(row, indent=False) for row in rows)
    else:
        chunks = _document(rows, transcript, skipped)
    if follow:
        for chunk in chunks:
            output.write([chunk], None)  # Each is flushed, since someone is waiting for it.
    else:
        output.write(chunks, out)
        output.warn_all(transcript.conclusion(skipped)["warnings"])
    if skipped.rows:
        raise output.CheckFailed


def _document(
    rows: Iterable[dict[str, Any]], transcript: Transcript, skipped: Skipped
) -> Iterator[bytes]:
    """One JSON document that is never held whole. The changes wait in a file for the last run."""
    from tempfile import SpooledTemporaryFile

    with SpooledTemporaryFile(_SPOOLED_BYTES) as changes:
        yield b'{\n  "runs": ['
        comma = b""
        for row in rows:
            line = b"\n    " + output.json_bytes(row, indent=False)[:-1]
            if "steps" in row:
                yield comma + line
                comma = b","
            else:
                changes.write(b"," + line if changes.tell() else line)
        yield b'\n  ],\n  "otherChanges": ['
        changes.seek(0)
        yield from changes
    yield b"\n  ]," + output.json_bytes(transcript.conclusion(skipped))[1:]
