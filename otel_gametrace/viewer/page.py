"""The page: markup, styles and script under a policy that allows only those, and blocks of data.

Recorded data is deflated, and stands as base64 in inert elements. Base64 has no character that HTML
gives a meaning to, so no recorded value can become markup. `script/blocks.js` reads the blocks.
"""

import hashlib
import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from otel_gametrace.journal.values import dump_value

# Takes the arguments of `block`: a name, data and a number of rows.
Emit = Callable[[str, bytes, int], None]

_TABLE_ROWS = 20_000
# Small enough to open at a click without a pause, and large enough to compress well.
_TEXT_BYTES = 1 << 20
_STYLES = ("theme", "layout", "timeline", "panels", "chat", "world", "map")
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w-]+)\.js";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def shell(is_live: bool = False) -> tuple[bytes, bytes]:
    """What comes before the data, and what comes after it."""
    style = "".join(_asset("styles", f"{name}.css") for name in _STYLES)
    script = _linked("main", set())
    policy = (
        f"default-src 'none'; script-src '{_digest(script)}'; style-src '{_digest(style)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    policy += "; connect-src 'self'" if is_live else ""
    before, after = (
        Template(half).substitute(policy=policy, style=style, script=script).encode()
        for half in _asset("page.html").split("<!-- data -->\n")
    )
    return before, after


def _linked(module: str, seen: set[str]) -> str:
    """A module after those that it imports. They share one scope, so their names must differ."""
    if module in seen:
        return ""
    seen.add(module)
    source = _asset("script", f"{module}.js")
    imported = "".join(_linked(name, seen) for name in _IMPORT.findall(source))
    return imported + _EXPORT.sub("", _IMPORT.sub("", source))


def _asset(*path: str) -> str:
    return files("otel_gametrace.viewer").joinpath(*path).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + b64encode(hashlib.sha256(text.encode()).digest()).decode()


def block(name: str, data: bytes, rows: int = 1) -> bytes:
    return b'<script type="text/plain" data-block="%b" data-rows="%d">%b</script>\n' % (
        name.encode(),
        rows,
        b64encode(zlib.compress(data)),
    )


class Table:
    """Rows, stored by column. The page loads a table whole when it opens."""

    def __init__(self, name: str, columns: Sequence[str], emit: Emit) -> None:
        self._name, self._columns, self._emit = name, columns, emit
        self._rows: list[tuple[Any, ...]] = []

    def add(self, row: tuple[Any, ...]) -> None:
        self._rows.append(row)
        if len(self._rows) >= _TABLE_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            packed = map(_packed, zip(*self._rows, strict=True))
            data = dump_value(dict(zip(self._columns, packed, strict=True)))
            self._emit(self._name, data, len(self._rows))
            self._rows.clear()


class Lines:
    """Lines of JSON, stored in chunks. The page opens a chunk when it needs one of its lines."""

    def __init__(self, name: str, emit: Emit) -> None:
        self._name, self._emit = name, emit
        self._lines: list[bytes] = []
        self._size = self._count = 0

    def add(self, line: bytes) -> int:
        """Returns the line's index."""
        self._count += 1
        self._lines.append(line.replace(b"\n", b" "))  # In JSON, it can only be spacing.
        self._size += len(line)
        if self._size >= _TEXT_BYTES:
            self.flush()
        return self._count - 1

    def flush(self) -> None:
        if self._lines:
            self._emit(self._name, b"\n".join(self._lines), len(self._lines))
            self._lines.clear()
            self._size = 0


def _packed(column: tuple[Any, ...]) -> object:
    """A column of text holds each distinct value once."""
    if not isinstance(next((cell for cell in column if cell is not None), None), str):
        return list(column)
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(column))}
    return {"values": list(codes), "codes": list(map(codes.get, column))}
