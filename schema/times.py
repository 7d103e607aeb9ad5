"""Times and durations as int64 microseconds: reading "15m", and writing both for messages."""

import datetime
import itertools
import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from .layout import DURATION, NAIVE

Times = NDArray[np.int64]

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EPOCH = datetime.datetime(1970, 1, 1)

_FIXED = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_MONTHS = {"mo": 1, "q": 3, "y": 12}
_PART = re.compile(r"(\d{1,15})(mo|ms|us|[wdhmsqy])")
_LONGEST = 1000 * 366 * DAY


@dataclass(frozen=True)
class Duration:
    """`unit` is "mo", "w" or "d" where it is a `count` of those, which follow the calendar."""

    microseconds: int
    unit: str = ""
    count: int = 0


def parse_duration(option: str, text: object) -> Duration:
    """A duration as polars writes it, such as "15m" or "1h30m". A month is taken as 31 days long."""
    parts = _PART.findall(text) if isinstance(text, str) else []
    months = sum(int(count) * _MONTHS.get(unit, 0) for count, unit in parts)
    fixed = sum(int(count) * _FIXED.get(unit, 0) for count, unit in parts)
    length = fixed + months * 31 * DAY
    if "".join(map("".join, parts)) != text or not 0 < length <= _LONGEST or (months and fixed):
        raise ValueError(
            f"{option} must be a duration above zero, such as '30s', '15m', '1h30m', '1d' or '1mo', not {text!r}."
        )
    units = {unit for _, unit in parts}
    if months:
        return Duration(length, "mo", months)
    if units <= {"w", "d"}:
        unit = "d" if "d" in units else "w"
        return Duration(length, unit, length // _FIXED[unit])
    return Duration(length)


def duration_text(microseconds: float, *, up: bool = False) -> str:
    """Its two largest units, in a form that the options take. The rest is dropped, or rounded `up`."""
    length = abs(int(microseconds))
    pairs = itertools.pairwise(("d", "h", "m", "s", "ms", "us"))
    large, small = next((pair for pair in pairs if length >= _FIXED[pair[0]]), ("ms", "us"))
    fine = -(-length // _FIXED[small]) if up else length // _FIXED[small]
    counts = zip(divmod(fine, _FIXED[large] // _FIXED[small]), (large, small), strict=True)
    return "".join(f"{count}{unit}" for count, unit in counts if count) or "0s"


def wall_time(microseconds: int, clock: str) -> datetime.datetime:
    """What a clock on the wall showed."""
    moment = EPOCH + datetime.timedelta(microseconds=int(microseconds))
    return moment if clock == NAIVE else moment.replace(tzinfo=datetime.UTC).astimezone(ZoneInfo(clock))


def time_text(microseconds: int, clock: str) -> str:
    if clock == DURATION:
        return f"{microseconds / SECOND:,.10g} s"
    moment = wall_time(microseconds, clock).replace(tzinfo=None)
    return moment.isoformat(" ", "seconds" if moment.second else "minutes")
