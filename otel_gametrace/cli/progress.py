"""A line on the terminal that shows how far slow work has come.

The readers do nothing for it. A thread looks at which file was opened last, and how much of it has
been read. Workers take their shares in order, so this process's place stands for all of them.
"""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

QUIET_SECONDS = 2.0
_PAUSE_SECONDS = 0.2

_lock = threading.RLock()
_ended = threading.Event()
_width = 0
# The command's input files, each with the number of bytes that come before it.
_starts: dict[Path, int] = {}
_total = 0


@contextmanager
def shown() -> Iterator[None]:
    if sys.stderr is not None and sys.stderr.isatty():
        _ended.clear()
        threading.Thread(target=_keep_showing, name="gametrace-progress", daemon=True).start()
    try:
        yield
    finally:
        end()


def expect(files: Iterable[Path]) -> None:
    """Adds files to those of which the share that has been read is shown."""
    global _total
    for file in files:
        with suppress(OSError):
            if file not in _starts:
                _starts[file], _total = _total, _total + file.stat().st_size


def end() -> None:
    global _total
    with cleared():
        _ended.set()
        _starts.clear()
        _total = 0


@contextmanager
def cleared() -> Iterator[None]:
    """Takes the line away while something else is printed."""
    with _lock:
        _draw("")
        yield


def _keep_showing() -> None:
    began, pause = time.monotonic(), QUIET_SECONDS
    while not _ended.wait(pause):
        pause, line = _PAUSE_SECONDS, f"{_status()} ({time.monotonic() - began:.0f} s)"
        with _lock:
            if not _ended.is_set():
                _draw(line)


def _status() -> str:
    from otel_gametrace.journal import disk

    path, reference = disk.latest_opened
    with suppress(OSError, ValueError, ZeroDivisionError):  # The file may be closed at any moment.
        if (stream := reference()) is not None and not stream.closed:
            place, size = os.lseek(stream.fileno(), 0, os.SEEK_CUR), path.stat().st_size
        else:
            place = size = path.stat().st_size
        start = _starts.get(path)
        share = place / size if start is None else (start + place) / _total
        if share < 1:
            return f"Reading: {int(100 * share)}%"
    return "Working"


def _draw(line: str) -> None:
    """It uses no escape codes, which older consoles on Windows would print."""
    global _width
    if line or _width:
        with suppress(OSError):
            print(f"\r{line:{_width}}\r", end="", file=sys.stderr, flush=True)
    _width = len(line)
