"""Operational time: RFC 3339 text to nanoseconds since 1970, and back."""

import re
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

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
_CLOCK = r"\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d(?:\.\d{1,9}+)?+"
_ALIKE = re.compile(rf"{_CLOCK}(Z|[+-]\d\d:\d\d)\n(?:{_CLOCK}\1\n)*", re.ASCII)


def parse_time(text: str) -> int:
    """Raises ValueError. A time without an offset is UTC, so that it reads the same everywhere."""
    match = _match(text)
    if match is None:
        raise ValueError(f"{text[:60]!r} is not a time such as 2026-03-01T10:00:00Z")
    second, fraction, offset = match.groups()
    start = _start_of_second(second, offset)
    return start + int(fraction.ljust(9, "0")) if fraction else start


def parse_times(texts: list[str]) -> list[int]:
    """`parse_time` of each, several times faster when all are written alike."""
    offset = _common_offset(texts)
    if offset is None:
        return list(map(parse_time, texts))
    cut = -len(offset)
    minutes = [text[:16] for text in texts]
    starts = {minute: _start_of_second(minute, offset) for minute in set(minutes)}
    # A double holds the nanoseconds of one minute with room to spare.
    return [
        starts[minute] + int(float(text[17:cut]) * 1e9 + 0.5)
        for minute, text in zip(minutes, texts, strict=True)
    ]


def check_times(texts: list[str]) -> None:
    """Raises what `parse_times` would, without working the times out."""
    offset = _common_offset(texts)
    if offset is not None:  # Then only their minutes can still be wrong.
        texts = [minute + offset for minute in {text[:16] for text in texts}]
    for text in texts:
        parse_time(text)


def format_time(time_ns: int) -> str:
    """UTC, with nine fraction digits."""
    second, fraction = divmod(time_ns, 1_000_000_000)
    return f"{_text_of_second(second)}.{fraction:09d}Z"


def now() -> str:
    """`format_time` of the clock, in half the time."""
    digits = str(_clock.time_ns()).zfill(10)
    return f"{_text_of_second(digits[:-9])}.{digits[-9:]}Z"


def offset_of(text: str) -> str:
    """The UTC offset in which a time was written, as +hh:mm."""
    return text[-6:] if text[-3] == ":" and text[-6] in "+-" else "+00:00"


def _common_offset(texts: list[str]) -> str | None:
    """Given only if all are written alike, and are sound from their seconds on."""
    joined = "\n".join(texts) + "\n"
    alike = _ALIKE.fullmatch(joined)
    return alike[1] if alike and joined.count("\n") == len(texts) else None


@lru_cache(maxsize=256)
def _start_of_second(second: str, offset: str | None) -> int:
    clock = second if "T" in second else second + "T00:00"
    return (datetime.fromisoformat(clock + (offset or "Z")) - EPOCH) // _SECOND * 1_000_000_000


@lru_cache(maxsize=8)
def _text_of_second(second: int | str) -> str:
    return (EPOCH + int(second) * _SECOND).isoformat()[:19]
