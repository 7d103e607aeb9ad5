"""Dates and times as people write them.

Each cell is split at its first colon. Few different texts occur on either side of it, and only those are parsed.
"""

import contextlib
import datetime
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Mask
from ...schema.times import DAY, EPOCH, HOUR, MINUTE, SECOND, Times
from ..questions import Answer, Question
from .cells import encoded, last_bytes, pc, some_cells
from .stamps import Kind, Mark, Stamps, at_offset

# EnergyPlus writes no year. These begin on a Sunday, as its weather files do by default.
_COMMON_YEAR, _LEAP_YEAR = 2017, 2012

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {"mrz": 3} | {
    name[:size]: month
    for names in _MONTH_NAMES
    for month, name in enumerate(names.split(), 1)
    for size in (3, 4, 5, 10)
    if name[:size] != "jui"
}
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(of|at|de)\b|[年月日]")
_HOUR = re.compile(r"(.*?)(?:(?<=\d)T|[\s_-]|^)(\d{1,6})", re.S)
_AFTER_HOUR = r"^(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,:](?P<fraction>\d{1,9})\d*)?)?(?P<rest>.*)$"
_SUFFIX = re.compile(
    r"\s*(?:(?P<half>[AaPp])\.?\s?[Mm]\.?)?\s*"
    r"(?:(?:UTC|GMT)?\s?(?P<sign>[-+−])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?(?:[\s\[(].*)?|(?P<name>[A-Z]{1,5}))?\s*"
)
_ISO_OFFSET = re.compile(r"(?:Z|[-+]\d\d(?::?\d\d)?)$")
# Rarer spellings, and how each becomes "date hour:minute".
_REWRITES = (
    (r"^\s*(\d{8})[T _-]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^\s*(\d{8})[T _-]?(\d\d)(\d\d)", r"\1 \2:\3"),
    (r"(\d{4}):(\d\d:\d\d)", r"\1 \2"),
    (r"([ T_]\d\d?)[.-](\d\d)[.-](\d\d(?:\.\d+)?)\s*$", r"\1:\2:\3"),
    (r"(\d\d \d\d?)[.h](\d\d)\s*$", r"\1:\2"),
    (r"^([^:]+ \d\d?) ?([AaPp][Mm])\s*$", r"\1:00 \2"),
    (r"^\s*([A-Za-z ]+\d\d?) (\d\d?:[\d:.]+(?: [A-Z]+)?) (\d{4})\s*$", r"\1 \3 \2"),
    (r"^\s*(\d\d?:[\d:.]+(?: ?[AaPp][Mm])?),? +(\S+[-/. ]\S+[-/. ]\d+)\s*$", r"\2 \1"),
)


@dataclass(frozen=True)
class _Date:
    """Days since 1970 if the month comes first, and if the day does. Either is None if there is no such date."""

    kind: Kind
    month_first: int | None
    day_first: int | None
    order: bool | None = None
    """Whether the day comes first, where the spelling tells."""
    is_negative: bool = False


def parse_text(column: pa.ChunkedArray, day_first: bool | None = None) -> Stamps:
    if not column.null_count and (stamps := _iso(column)):
        return stamps
    column = pc.fill_null(column, "")
    examples = some_cells(column, 8)
    for pattern, replacement in _REWRITES:
        if pc.any(pc.match_substring_regex(examples, pattern)).as_py():
            column = pc.replace_substring_regex(column, pattern, replacement)
            break
    parts = pc.split_pattern(column, ":", max_splits=1)
    texts, codes = encoded(pc.list_flatten(parts))
    sizes = pc.list_value_length(parts).to_numpy()
    del parts
    ends, has_time = np.cumsum(sizes), sizes == 2
    # The same text is a date where no colon follows it, and a date and an hour where one does.
    heads, head = _used(codes[ends - sizes] * 2 + has_time, 2 * len(texts))
    tails, tail = _used(np.where(has_time, codes[ends - 1] + 1, 0), len(texts) + 1)
    dates, hours = zip(*map(_date_and_hour, texts.take(heads // 2).to_pylist(), (heads % 2).tolist()), strict=True)
    rest, suffix, suffixes = _after_hours(pa.concat_arrays([pa.array(["00"], texts.type), texts]).take(tails))

    hour, suffix, rest = np.array(hours, np.int32)[head], suffix[tail], rest[tail]
    valid = (rest >= 0) & np.array([item is not None for item in suffixes])[suffix]
    half = np.array([item[0] if item else -1 for item in suffixes], np.int8)[suffix]
    valid &= (half < 0) | (hour <= 12)
    since_midnight = np.where(half < 0, hour, hour % 12 + half).astype(np.int64) * HOUR + rest
    stamps = _dated(dates, head, since_midnight, valid, day_first)
    marks = tuple(item[1] if item else None for item in suffixes)
    return replace(stamps, marks=marks, mark_of_row=suffix) if any(m is not None for m in marks) else stamps


def _used(codes: NDArray[Any], count: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """As `np.unique` with its inverse, without the sort."""
    present = np.zeros(count, bool)
    present[codes] = True
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes]


def _iso(column: pa.ChunkedArray) -> Stamps | None:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            # A cast that fails still goes through a whole chunk, so one cell is tried first.
            column[:1].cast(pa.timestamp("us", zone))
            values = column.cast(pa.timestamp("us", zone)).to_numpy().view(np.int64)
            return _as_written(column, values) if zone else Stamps(values, np.ones(len(values), bool), "local")
    return None


def _as_written(column: pa.ChunkedArray, instants: Times) -> Stamps:
    """ISO times with the offsets that Arrow took off them."""
    valid, endings = np.ones(len(instants), bool), last_bytes(column)
    if (endings.view(np.uint8)[7::8] == ord("Z")).all():
        return Stamps(instants, valid, "utc")
    endings >>= 16  # "+01:00" is the longest.
    # An offset seldom changes, so only the first ending of each stretch is read.
    starts = np.append(0, np.flatnonzero(endings[1:] != endings[:-1]) + 1)
    texts, codes = encoded(pa.chunked_array([endings[starts]]))
    spelt = (ending.to_bytes(6, "little").decode() for ending in texts.to_pylist())
    marks, mark_of_text = np.unique([parse_offset(_ISO_OFFSET.findall(s)[0]) or 0 for s in spelt], return_inverse=True)
    if len(marks) == 1:
        return at_offset(instants, valid, int(marks[0]))
    mark_of_row = np.repeat(mark_of_text.astype(np.int16)[codes], np.diff(starts, append=len(instants)))
    return Stamps(instants + marks[mark_of_row], valid, "local", tuple(marks.tolist()), mark_of_row)


def parse_offset(text: str) -> int | None:
    """The microseconds of an offset from UTC, such as "+05:30"."""
    found = _suffix(text)
    return found[1] if found and text.startswith(("+", "-")) and isinstance(found[1], int) else None


def _date_and_hour(text: str, has_time: int) -> tuple[_Date | None, int]:
    if len(text) > 60:
        return None, 0
    if not has_time:
        date = _date(text)
        return (date if date and date.kind == "local" else None), 0
    if not (match := _HOUR.fullmatch(text.strip())):
        return None, 0
    date, hour = _date(match[1]), int(match[2])
    if date and date.kind == "yearless" and (hour == 24 or match[1].endswith(" ")):  # As EnergyPlus writes them.
        return replace(date, order=False), hour
    return _Date("duration", 0, 0, is_negative=True) if match[0] == f"-{match[2]}" else date, hour


@lru_cache(maxsize=1 << 14)
def _date(text: str) -> _Date | None:
    text = text.strip().lower()
    if not text:
        return _Date("time of day", 0, 0)
    if days := re.fullmatch(r"(\d{1,6}) days?,?", text):
        return _Date("duration", int(days[1]), int(days[1]))
    words = re.findall(r"[0-9]+|[^\s0-9/.,-]+", _FILLER.sub(" ", text))
    if len(words) == 1 and re.fullmatch(r"(19|2[01])[0-9]{6}", words[0]):
        words = [words[0][:4], words[0][4:6], words[0][6:]]
    numbers = [word for word in words if word.isascii() and word.isdigit()]
    names = [word for word in words if word not in numbers]
    if re.fullmatch(r"[0-9]{2}/[0-9]{2}", text):
        return _Date("yearless", _days(str(_LEAP_YEAR), *numbers), _days(str(_LEAP_YEAR), *numbers[::-1]))
    if len(words) != 3 or len(names) > 1 or (names and names[0] not in _MONTHS):
        return None
    if names:
        year, day = numbers if len(numbers[0]) == 4 else numbers[::-1]
        day = _days(year, str(_MONTHS[names[0]]), day)
    elif len(numbers[0]) == 4:
        day = _days(*numbers)
    else:
        first, second, year = numbers
        # No country writes month.day.year.
        return _Date("local", _days(year, first, second), _days(year, second, first), True if "." in text else None)
    return _Date("local", day, day)


def _days(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    try:
        return (datetime.datetime(century + int(year), int(month), int(day)) - EPOCH).days
    except ValueError:
        return None


def _after_hours(texts: pa.Array) -> tuple[Times, NDArray[np.int32], list[tuple[int, Mark] | None]]:
    """Microseconds past the hour (-1 if it is no time), and which of the returned suffixes follows."""
    found = pc.extract_regex(texts, _AFTER_HOUR)
    minute, second, fraction, rest = (pc.fill_null(part, "") for part in found.flatten())
    minute, second = (pc.utf8_lpad(part, 2, "0").cast(pa.int64()).to_numpy() for part in (minute, second))
    nanoseconds = pc.utf8_rpad(fraction, 9, "0").cast(pa.int64()).to_numpy()
    valid = found.is_valid().to_numpy(zero_copy_only=False) & (minute < 60) & (second <= 60)
    suffixes, codes = encoded(pa.chunked_array([rest]))
    values = np.where(valid, minute * MINUTE + second * SECOND + whole_microseconds(nanoseconds), -1)
    return values, codes, [_suffix(text) for text in suffixes.to_pylist()]


def whole_microseconds(nanoseconds: Times) -> Times:
    """Rounded up, so that a reading never seems older than it is."""
    return -(-nanoseconds // 1000)


def _suffix(text: str) -> tuple[int, Mark] | None:
    """The hours that AM or PM adds (-1 for neither), and the mark."""
    match = _SUFFIX.fullmatch(text) if len(text) < 60 else None
    if match is None:
        return None
    half = {"a": 0, "p": 12, "": -1}[(match["half"] or "").lower()]
    if match["sign"]:
        offset = int(match["hours"]) * HOUR + int(match["minutes"] or 0) * MINUTE
        return half, offset if match["sign"] == "+" else -offset
    return half, 0 if match["name"] in ("Z", "UTC") else match["name"]


def _dated(
    dates: tuple[_Date | None, ...], date_of_row: NDArray[np.int32], times: Times, valid: Mask, day_first: bool | None
) -> Stamps:
    """Add the dates to the times of day, with one order of day and month for the whole column."""
    rows = np.bincount(date_of_row, minlength=len(dates))
    kind, kept = _of_one_kind(dates, rows.tolist())
    # Floats, so that None is NaN.
    days = {False: np.array([d.month_first for d in kept], float), True: np.array([d.day_first for d in kept], float)}
    proofs = {order: int(rows[np.isnan(days[not order]) & ~np.isnan(days[order])].sum()) for order in days}
    proven = max(proofs, key=proofs.__getitem__) if any(proofs.values()) else None
    if day_first is not None and proven not in (None, day_first) and not proofs[day_first]:
        first = "day" if proven else "month"
        text = f"its dates have the {first} first, since one of them has no other reading."
        raise Question(text, [Answer(f"the {first} comes first", day_first=proven)])
    order = next((order for order in (day_first, proven, *(date.order for date in kept)) if order is not None), None)
    valid = valid & ~np.isnan(days[bool(order)])[date_of_row]
    if kind in ("local", "yearless"):
        valid &= times <= DAY
    elif any(date.is_negative for date in kept):
        times = np.where(np.array([date.is_negative for date in kept])[date_of_row], -times, times)

    def values(order: bool) -> Times:
        midnights = (np.nan_to_num(days[order]).astype(np.int64) * DAY)[date_of_row]
        return (_with_years(midnights, valid) if kind == "yearless" else midnights) + times

    is_open = order is None and not np.array_equal(days[False], days[True], equal_nan=True)
    return Stamps(values(bool(order)), valid, kind, day_first=proven, swapped=values(True) if is_open else None)


def _of_one_kind(dates: tuple[_Date | None, ...], rows: list[int]) -> tuple[Kind, list[_Date]]:
    """The kind of most rows, and the dates, with those of another kind made invalid."""
    if any(date and date.kind == "duration" for date in dates):  # "23:45:00" goes on to "1 day, 0:00:00".
        dates = tuple(replace(d, kind="duration") if d and d.kind == "time of day" else d for d in dates)
    kinds: dict[Kind, int] = {"local": 0}
    for date, count in zip(dates, rows, strict=True):
        if date:
            kinds[date.kind] = kinds.get(date.kind, 0) + count
    kind = max(kinds, key=kinds.__getitem__)
    return kind, [date if date and date.kind == kind else _Date(kind, None, None) for date in dates]


def _with_years(midnights: Times, valid: Mask) -> Times:
    """Dates that were read as of the leap year, in years that follow each other where 01/01 follows 12/31."""
    dates = np.where(valid, midnights, 0).astype("M8[us]").astype("M8[D]")
    months = dates.astype("M8[M]")
    month, day = months.astype(np.int64) % 12, (dates - months).astype(np.int64)
    steps = np.diff(midnights, prepend=midnights[:1])
    year = np.cumsum(steps == -365 * DAY) - np.cumsum(steps == 365 * DAY)
    leap = year[valid & (month == 1) & (day == 28)]
    year += _LEAP_YEAR - leap[0] if len(leap) else _COMMON_YEAR - year.min()
    return ((year - 1970) * 12 + month).astype("M8[M]").astype("M8[us]").astype(np.int64) + day * DAY
