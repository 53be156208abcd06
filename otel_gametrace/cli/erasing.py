"""The command that removes content from erasable records."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from otel_gametrace.cli import options, output
from otel_gametrace.cli.options import flag, option
from otel_gametrace.text import counted


def erase(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Records or folders.")],
    session: Annotated[
        list[str] | None, option("ID", "Erase this session's content. May be repeated.")
    ] = None,
    label: Annotated[
        list[str] | None,
        option("KEY=VALUE", "Erase that of the records and runs with this label. May be repeated."),
    ] = None,
    without_session: Annotated[
        bool, flag("--without-session", "Erase the content that is in no session.")
    ] = False,
    dry_run: Annotated[bool, flag("--dry-run", "Say what would go, and change nothing.")] = False,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    key_file: options.KeyFile = None,
    style: options.Format = None,
) -> None:
    """Remove a session's or a player's content from erasable records."""
    from otel_gametrace.formats import Skipped
    from otel_gametrace.query.erasure import Wanted, erase_from

    wanted = Wanted(session or (), [*map(options.read_label, label or ())], without_session)
    if not any(wanted):
        raise typer.BadParameter("say what to erase, with --session ID or --label KEY=VALUE")
    skipped, reading = Skipped(skip_broken), options.read_options(key_file)
    sources = skipped.sound(options.all_sources(paths, reading, None, None, recursive, skipped))
    output.conclude(skipped.noted_in(erase_from(sources, wanted, dry_run)), _render, style, None)


def _render(report: Mapping[str, Any]) -> Iterator[str]:
    erased, removed = ("Would erase", "Would remove") if report["dryRun"] else ("Erased", "Removed")
    if report["erased"]:
        yield f"{erased} the content of {_entries(report['erased'])}."
    if report["alreadyErased"]:
        yield f"The content of {_entries(report['alreadyErased'])} had been erased before."
    if report["leftovers"]:
        leftovers = counted(report["leftovers"], "leftover")
        yield f"{removed} {leftovers} of a crash, which no entry names."
    for recording in report["recordings"]:
        yield from (f"  {file}" for file in recording["files"])
    yield from report["problems"]
    if report["erased"] or report["alreadyErased"]:
        yield "Erasing does not reach:"
        yield from (f"  {each}" for each in report["outOfReach"])


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count:,} entries"
