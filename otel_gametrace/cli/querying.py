"""The command that answers SQL, and its rows as JSON, CSV or a table."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_gametrace.cli import options, output

if TYPE_CHECKING:
    from otel_gametrace.formats import Source
    from otel_gametrace.query.sql import Answer

_SPOOLED_BYTES = 4 * 1024 * 1024
_ROWS_SHOWN = 1000
_FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?", re.ASCII)


class QueryStyle(StrEnum):
    JSON = "json"
    TEXT = "text"
    CSV = "csv"


def query(
    sql: Annotated[
        str,
        typer.Argument(
            metavar="SQL", help="A SELECT on runs, calls, mutations, events, scores and messages."
        ),
    ],
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Recordings, folders of them, or of their tables."),
    ],
    prices: options.Prices = None,
    recursive: options.Recursive = False,
    skip_broken: options.SkipBroken = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    no_redact: options.NoRedact = False,
    key_file: options.KeyFile = None,
    style: Annotated[QueryStyle | None, options.FORMAT] = None,
    out: options.Out = None,
) -> None:
    """Answer a question in SQL, with DuckDB."""
    from tempfile import SpooledTemporaryFile

    from otel_gametrace.query.sql import answering

    listed = options.price_list(prices)
    pool = options.workers_for(workers, scheduler, skip_broken)
    reading = replace(options.read_options(key_file, no_redact=no_redact), with_content=True)
    options.protect([file for path in paths for file in path.glob("*.parquet")], out)

    def open_sources(named: list[Path]) -> list[Source]:
        return options.all_sources(named, reading, out, scheduler, recursive, pool.skipped)

    # SQL may fail at any row, and half a result must not pass for a whole one.
    with SpooledTemporaryFile(_SPOOLED_BYTES) as result:
        with answering(sql, paths, open_sources, listed, pool) as answer:
            is_csv, is_text = style == QueryStyle.CSV, output.is_text(style, out)
            for chunk in (_csv if is_csv else _table if is_text else _json)(answer):
                result.write(chunk)
        output.warn_all(answer.warnings)
        result.seek(0)
        output.write(result, out)
    if answer.is_partial:
        raise output.CheckFailed


def _json(answer: Answer) -> Iterator[bytes]:
    yield b"["
    for number, row in enumerate(answer.rows):
        line = json.dumps(dict(zip(answer.columns, row, strict=True)))
        yield f"{',' if number else ''}\n  {line}".encode()
    yield b"\n]\n"


def _table(answer: Answer) -> Iterator[bytes]:
    rows = [[*map(_shown, row)] for row in islice(answer.rows, _ROWS_SHOWN)]
    lines = output.table(rows, answer.columns)
    if more := sum(1 for _ in answer.rows):
        lines.append(f"and {more:,} more, which --format json or csv lists")
    return (f"{line}\n".encode() for line in lines)


def _shown(value: object) -> object:
    """A float loses the last digits, which in a sum are only noise."""
    return float(f"{value:.14g}") if type(value) is float else _flat(value)


def _flat(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if type(value) in (bool, list, dict) else value


def _csv(answer: Answer) -> Iterator[bytes]:
    for row in chain([answer.columns], answer.rows):
        # Readers pass over an empty line, which a row of one null would be.
        yield (",".join(map(_field, map(_flat, row))) or '""').encode() + b"\r\n"


def _field(value: object) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    if type(value) is not str:
        return "" if value is None else str(value)
    text = "\n".join(map(output.printable, value.split("\n")))
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    # Some spreadsheets also split at a semicolon.
    return text if re.fullmatch(r'[^",;\n]+', text) else '"{}"'.format(text.replace('"', '""'))
