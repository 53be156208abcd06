"""A byte stream as numbered lines, in bounded memory, also while it is still being written."""

import os
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from io import BytesIO
from itertools import filterfalse
from typing import BinaryIO

from otel_gametrace.errors import InvalidInputError

MAX_LINE_BYTES = 10 * 1024 * 1024
_BLOCK_BYTES = 128 * 1024

# Called when a reader has caught up with its file. It waits a moment, and returns whether to look
# for more. By then, the consumer has been given every whole entry so far.
Follow = Callable[[], bool]


def filled(lines: list[bytes]) -> list[bytes]:
    """The lines that are not blank."""
    return list(filterfalse(bytes.isspace, filter(None, lines)))


def number_of(line: bytes, block: list[bytes], first: int) -> int:
    """The number of one of a block's lines: of that very one, though others may equal it."""
    return first + next(index for index, each in enumerate(block) if each is line)


class LineReader:
    """Iterates over blocks of (number of the first line, lines), without line ends or a BOM.

    A last line without newline is not among them, since it may be torn: afterwards it is `tail`.
    It reads `size` bytes at most.
    """

    def __init__(
        self, stream: BinaryIO, name: str, follow: Follow | None = None, size: int = sys.maxsize
    ) -> None:
        self._left = size
        self._stream = stream
        self._name = name
        self._follow = follow
        self.tail = b""
        self.tail_number = 1

    def __iter__(self) -> Iterator[tuple[int, list[bytes]]]:
        while True:
            block = self._stream.read(min(self._left, _BLOCK_BYTES + len(self.tail)))
            self._left -= len(block)
            if not block:
                if self._follow is None or not self._follow():
                    return
                # Read a half line again: a writer that resumes after a crash takes it away.
                self._stream.seek(-len(self.tail), os.SEEK_CUR)
                self.tail = b""
                continue
            begun, first = self.tail, self.tail_number
            if first == 1:
                begun, block = b"", (begun + block).removeprefix(BOM_UTF8)
            # Three times as fast as `split`, which looks at one byte at a time.
            lines = [line.rstrip(b"\r\n") for line in BytesIO(block)]
            end = block.rfind(b"\n") + 1
            self.tail = block[end:] if end else begun + block
            if self.tail:
                lines.pop()
            if lines:
                lines[0] = (begun + lines[0]).rstrip(b"\r")
            self.tail_number += len(lines)
            if len(begun) + len(block) > MAX_LINE_BYTES:
                self._refuse_long_lines(first, [*lines, self.tail.rstrip(b"\r")])
            yield first, lines

    def _refuse_long_lines(self, first: int, lines: list[bytes]) -> None:
        for number, line in enumerate(lines, first):
            if len(line) > MAX_LINE_BYTES:
                problem = "the line is longer than the limit of 10 MiB; expected one entry a line"
                raise InvalidInputError(problem, self._name, number)
