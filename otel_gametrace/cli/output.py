"""Writes results to stdout or a file, and all else to stderr, with control characters escaped."""

import json
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, redirect_stdout, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from otel_gametrace.cli import progress
from otel_gametrace.text import printable as printable

_NOT_ASCII = re.compile("[^\0-~]+")

_Item = TypeVar("_Item")
Render = Callable[[Any], Iterable[str]]


class CheckFailed(Exception):
    """Valid input has failed its check, and the result has been shown. The exit code is 2."""


def tell(message: str) -> None:
    # A log on a full disk must not stop a server that a game relies on.
    with suppress(OSError), progress.cleared():
        print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    tell(f"warning: {message}")


def warn_all(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)


def diverting_prints() -> AbstractContextManager[object]:
    """Sends what a game's own code prints to stderr, so that it stays out of the result."""
    return redirect_stdout(sys.stderr)


def diverted(items: Iterator[_Item]) -> Iterator[_Item]:
    """Diverts what is printed while each item is made, and not while it is written."""
    while True:
        with diverting_prints():
            item = next(items, None)
        if item is None:
            return
        yield item


def is_text(style: str | None, out: Path | None) -> bool:
    return style == "text" or (style is None and out is None and sys.stdout.isatty())


def show(result: object, render: Render, style: str | None, out: Path | None) -> None:
    """`render` gives the result's lines of text."""
    if is_text(style, out):
        write((f"{printable(line)}\n".encode() for line in render(result)), out)
    else:
        write([json_bytes(result)], out)


def conclude(report: dict[str, Any], render: Render, style: str | None, out: Path | None) -> None:
    """Show a report after its warnings. Raises CheckFailed if it failed or lacks a recording."""
    warn_all(report["warnings"])
    show(report, render, style, out)
    if not report.get("passed", True) or report.get("skipped"):
        raise CheckFailed


def write(chunks: Iterable[bytes], out: Path | None) -> None:
    if out is None or str(out) == "-":
        sys.stdout.flush()
        first = next(chunks := iter(chunks), b"")
        if not sys.stdout.seekable() or sys.stdout.isatty():  # It may reach the same terminal.
            progress.end()
        sys.stdout.buffer.writelines(chain([first], chunks))
        sys.stdout.buffer.flush()
        return
    from otel_gametrace.journal.disk import replacing

    with replacing(out) as stream:
        stream.writelines(chunks)


def json_bytes(result: object, indent: bool = True) -> bytes:
    """ASCII, which every shell passes on unharmed, with a newline."""
    import msgspec

    from otel_gametrace.journal.values import dump_value

    data = dump_value(result)
    if indent:
        try:
            data = msgspec.json.format(data, indent=2)
        except ValueError:
            data = json.dumps(json.loads(data), indent=2).encode()
    if not data.isascii() or b"\x7f" in data:
        data = _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], data.decode()).encode()
    return data + b"\n"


def json_with_runs(runs: Iterable[dict[str, Any]], totals: dict[str, Any]) -> Iterator[bytes]:
    """One JSON document with a run on each line, in chunks, so that it is never held whole."""
    yield b'{\n  "runs": ['
    for number, run in enumerate(runs):
        yield (b",\n    " if number else b"\n    ") + run_json(run)
    yield b"\n  ]," + json_bytes(totals)[1:]


def run_json(run: dict[str, Any]) -> bytes:
    """A run has no NaN, so unless its names need escapes, the fastest encoder will do."""
    import orjson

    with suppress(TypeError):
        if (data := orjson.dumps(run)).isascii() and b"\x7f" not in data:
            return data
    return json_bytes(run, indent=False)[:-1]


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> list[str]:
    """Aligned columns. Under a header, numbers stand to the right."""
    values = [header, *rows] if header else list(rows)
    cells = [[printable(_cell(value)) for value in row] for row in values]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    numeric = [
        bool(header) and any(type(value) in (int, float) for value in column)
        for column in zip(*values, strict=True)
    ]
    return [
        "  ".join(
            " " * (width - _width(cell)) + cell if right else cell + " " * (width - _width(cell))
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in cells
    ]


def _cell(value: object) -> str:
    if type(value) in (int, float):
        return f"{value:,}"
    return "-" if value is None else str(value)


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)
