"""Sums and percentiles of figures that may be unknown, and their text.

Times, numbers and order are as .NET gives them, so that our figures equal OpenGameAgent's.
"""

import math
import struct
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import Any, TypeVar

from otel_gametrace.journal.timestamps import offset_of

STEP_NS = 100
STEPS_PER_SECOND = 10_000_000
STEPS_PER_MILLISECOND = 10_000

Order = list[str]

_EPOCH = datetime(1970, 1, 1)
_Number = TypeVar("_Number", int, float)


def total(values: Iterable[_Number | None]) -> _Number | None:
    """None if any value is. Adds left to right, as `sum` no longer does since Python 3.12."""
    result: Any = 0
    for value in values:
        if value is None:
            return None
        result += value
    return result  # type: ignore[no-any-return]


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def percentile(values: Iterable[float | None], fraction: float) -> float | None:
    """Interpolated at (n - 1) * fraction among the known values. None if there are none."""
    return _at(sorted(value for value in values if value is not None), fraction)


def distribution(values: Iterable[float | None]) -> dict[str, float | None]:
    ordered = sorted([value for value in values if value is not None])
    marks = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}
    return {"count": len(ordered)} | {name: _at(ordered, at) for name, at in marks.items()}


def _at(ordered: list[float], fraction: float) -> float | None:
    if not ordered:
        return None
    place = (len(ordered) - 1) * fraction
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place - math.floor(place))


def time_text(steps: int, written_as: str) -> str:
    """An instant in steps of 100 ns, in the UTC offset of the time that it was read from."""
    offset = offset_of(written_as)
    minute, steps = divmod(steps, 60 * STEPS_PER_SECOND)
    digits = str(steps).zfill(9)
    seconds = f"{digits[:2]}.{digits[2:]}".rstrip("0").rstrip(".")
    return f"{_minute_text(minute, offset)}:{seconds}{offset}"


@lru_cache(maxsize=16)
def _minute_text(minute: int, offset: str) -> str:
    shift = (int(offset[1:3]) * 60 + int(offset[4:])) * (-1 if offset[0] == "-" else 1)
    return (_EPOCH + timedelta(minutes=minute + shift)).isoformat(timespec="minutes")


def duration_text(steps: int) -> str:
    """[d.]hh:mm:ss[.fffffff]"""
    seconds, fraction = divmod(steps, STEPS_PER_SECOND)
    clock = _clock_text(seconds)
    return f"{clock}.{str(fraction).zfill(7)}" if fraction else clock


@lru_cache(maxsize=256)
def _clock_text(seconds: int) -> str:
    days, seconds = divmod(seconds, 86400)
    clock = f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"
    return f"{days}.{clock}" if days else clock


def number_text(value: float) -> str:
    """At most three decimals, with a half rounded up."""
    rounded = Decimal(repr(value)).quantize(Decimal("0.001"), ROUND_HALF_UP)
    return f"{rounded:f}".rstrip("0").rstrip(".")


def order_of(names: Sequence[str | None]) -> Order:
    """A sort key that compares the names in turn, each by UTF-16 unit."""
    return [name if name and name.isascii() else _utf16_units(name or "") for name in names]


def _utf16_units(text: str) -> str:
    data = text.encode("utf-16-be", "surrogatepass")
    return "".join(chr(unit) for (unit,) in struct.iter_unpack(">H", data))
