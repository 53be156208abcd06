"""Operational time: RFC 3339 text to nanoseconds since 1970, and back."""

import re
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import orjson

if sys.platform == "win32" and sys.version_info < (3, 13):
    # There, `time.time_ns` advances in steps of 15.6 ms, so a short call would measure 0.
    from otel_gametrace.journal import windows as _clock
else:
    _clock = time

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_match = re.compile(
    r"(\d{4}-\d\d-\d\d(?:T\d\d:\d\d(?::\d\d)?)?)(?:(?<=:\d\d:\d\d)\.(\d{1,9})\d*)?(Z|[+-]\d\d:\d\d)?",
    re.ASCII,
).fullmatch
_SECONDS = r":[0-5][0-9](?:\.[0-9]{1,9}+|)"
# A stretch of times, one on each line, that share their minute and their offset.
_STRETCH = re.compile(
    rf"(\d{{4}}-\d\d-\d\dT\d\d:\d\d){_SECONDS}(Z|[+-]\d\d:\d\d)\n(?:\1{_SECONDS}\2\n)*", re.ASCII
)


def parse_time(text: str) -> int:
    """Raises ValueError. A time without an offset is UTC, so that it reads the same everywhere."""
    match = _match(text)
    if match is None:
        raise ValueError(f"{text[:60]!r} is not a time such as 2026-03-01T10:00:00Z")
    second, fraction, offset = match.groups()
    start = _start_of_second(second, offset)
    return start + int(fraction.ljust(9, "0")) if fraction else start


def parse_times(texts: list[str]) -> list[int]:
    """`parse_time` of each, several times faster when they are written in full and lie close."""
    times: list[int] = []
    for stretch, minute, offset in _stretches(texts):
        # The seconds "07.25" become the JSON number 107.25e9, which a double holds exactly.
        seconds = slice(len(minute) + 1, -len(offset))
        numbers = "e9,1".join([text[seconds] for text in stretch])
        start = _start_of_second(minute, offset) - 100_000_000_000
        times += [start + each for each in map(float.__trunc__, orjson.loads(f"[1{numbers}e9]"))]
    return times or list(map(parse_time, texts))


def check_times(texts: list[str]) -> None:
    """Raises what `parse_times` would, without working the times out."""
    # In a stretch, only the minute and the offset can still be wrong.
    for text in [minute + offset for _, minute, offset in _stretches(texts)] or texts:
        parse_time(text)


def format_time(time_ns: int) -> str:
    """UTC, with nine fraction digits."""
    second, fraction = divmod(time_ns, 1_000_000_000)
    return f"{_text_of_second(second)}.{str(fraction).zfill(9)}Z"


def now() -> str:
    """`format_time` of the clock, without the cost of that call."""
    second, fraction = divmod(_clock.time_ns(), 1_000_000_000)
    return f"{_text_of_second(second)}.{str(fraction).zfill(9)}Z"


def offset_of(text: str) -> str:
    """The UTC offset in which a time was written, as +hh:mm."""
    return text[-6:] if text[-3] == ":" and text[-6] in "+-" else "+00:00"


def _stretches(texts: list[str]) -> list[tuple[list[str], str, str]]:
    """Each stretch with its minute and its offset. There are none unless every text is in one."""
    joined, found, place, taken = "\n".join(texts) + "\n", [], 0, 0
    while match := _STRETCH.match(joined, place):
        count = match[0].count("\n")
        found.append((texts[taken : taken + count], match[1], match[2]))
        place, taken = match.end(), taken + count
    return found if place == len(joined) and taken == len(texts) else []


@lru_cache(maxsize=256)
def _start_of_second(second: str, offset: str | None) -> int:
    clock = second if "T" in second else second + "T00:00"
    return (datetime.fromisoformat(clock + (offset or "Z")) - EPOCH) // _SECOND * 1_000_000_000


@lru_cache(maxsize=8)
def _text_of_second(second: int) -> str:
    return (EPOCH + second * _SECOND).isoformat()[:19]
