"""The times that a clock's columns hold, whether as text, as numbers or in a type of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Mask
from ...schema.errors import DataError, listing
from ...schema.times import DAY, HOUR, MINUTE, SECOND, Times
from ...schema.words import words_of
from .cells import Column, as_arrow, is_text, numbers, pc, some_cells
from .stamps import Kind, Stamps, at_offset
from .text import parse_offset, parse_text, whole_microseconds

UNITS = {"ns": 0.001, "us": 1, "ms": 1000, "s": SECOND, "min": MINUTE, "h": HOUR, "d": DAY}
PARTS = {"hour": "h", "hr": "h", "hour ending": "h", "he": "h", "minute": "min"}
"""The units of columns that add a number to a date. Any other holds a fraction of a day."""
EXCEL_1970 = 25_569
_FIRST_DAY, _LAST_DAY = -719_000, 2_932_000  # Years 1 to 9999, with room for an offset.


def read_stamps(
    columns: Mapping[str, Column],
    names: Sequence[str],
    *,
    unit: str | None = None,
    day_first: bool | None = None,
    zone: str | None = None,
) -> Stamps:
    """`names` are one column, or a date and the columns that add its time.

    `unit` is the rule `time_unit`, for the first column. `zone` is that of a NumPy column, if it had one.
    """
    stamps = _stamps(as_arrow(columns[names[0]]), unit, day_first, zone)
    for name in names[1:]:
        if not stamps.has_dates:
            raise DataError(f"--key time takes one column, or a date and then its time, not {listing(names)}.")
        part = _time_of_day(name, as_arrow(columns[name]))
        stamps = replace(
            stamps,
            values=stamps.values + part.values,
            swapped=None if stamps.swapped is None else stamps.swapped + part.values,
            valid=stamps.valid & part.valid,
            marks=part.marks or stamps.marks,
            mark_of_row=part.mark_of_row if part.marks else stamps.mark_of_row,
        )
    return replace(stamps, valid=stamps.valid & (stamps.values > _FIRST_DAY * DAY) & (stamps.values < _LAST_DAY * DAY))


def _stamps(column: pa.ChunkedArray, unit: str | None, day_first: bool | None, zone: str | None) -> Stamps:
    if pa.types.is_temporal(column.type):
        return _typed(column, zone or getattr(column.type, "tz", None))
    if is_text(column) and unit == "ymd":
        return parse_text(pc.replace_substring_regex(column, r"^\s*(\d\d\D)", r"20\1"))
    if is_text(column) and unit is None:
        return parse_text(column, day_first)
    values, valid = numbers(column)
    if unit in ("digits", "ymd"):
        whole = np.where(np.abs(values) < 1e15, values, 0).astype(np.int64)
        return parse_text(pa.chunked_array([pa.array(whole, mask=~valid).cast(pa.string())]))
    if unit == "excel":
        days = _counted(values, valid, "d", "local")
        return replace(days, values=days.values - EXCEL_1970 * DAY)
    origin, _, unit = (unit or "s").rpartition("_")
    return _counted(values, valid, unit, "utc" if origin else "duration")


def _time_of_day(name: str, column: pa.ChunkedArray) -> Stamps:
    is_spelt = is_text(column) and pc.any(pc.match_substring_regex(some_cells(column, 8), r"\d:\d|[AaPp][Mm]")).as_py()
    if is_spelt or pa.types.is_temporal(column.type):
        stamps = _stamps(column, None, None, None)
        return replace(stamps, values=stamps.values % DAY) if stamps.has_dates else stamps
    part = _counted(*numbers(column), PARTS.get(words_of(name), "d"), "time of day")
    return replace(part, valid=part.valid & (part.values >= 0) & (part.values <= DAY))


def _typed(column: pa.ChunkedArray, zone: str | None) -> Stamps:
    kind: Kind = "duration" if pa.types.is_duration(column.type) else "utc" if zone else "local"
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    elif pa.types.is_time(column.type):
        column, kind = column.cast(pa.time64("ns")), "time of day"
    stamps = _counted(*numbers(column.cast(pa.int64())), column.type.unit, kind)
    offset = parse_offset(zone or "")
    return replace(stamps, zone=zone) if offset is None else at_offset(stamps.values, stamps.valid, offset)


def _counted(values: NDArray[Any], valid: Mask, unit: str, kind: Kind) -> Stamps:
    size = UNITS[unit]
    most = np.float64(_LAST_DAY * DAY / size)
    valid = valid & (values < most) & (values > -most)
    values = values if valid.all() else np.where(valid, values, 0)
    if values.dtype.kind != "f":
        return Stamps(whole_microseconds(values) if size < 1 else values * int(size), valid, kind)
    exact = np.rint(values.astype(np.float64, copy=False) * size).astype(np.int64)
    return Stamps(_unrounded(values, exact, int(size)) if size >= MINUTE else exact, valid, kind)


def _unrounded(values: NDArray[Any], exact: Times, size: int) -> Times:
    """The whole minutes, seconds or milliseconds that all the numbers are roundings of: 0.083333 h is 5 minutes."""
    error = np.maximum(2.0 * size * np.abs(np.spacing(values), dtype=np.float64), 1)
    # A number that ends sooner has lost only zeros.
    fewest = {MINUTE: 1, HOUR: 2, DAY: 4}[size]
    for decimals in range(10, fewest - 1, -1):
        error[np.round(values, decimals) == values] += 0.5 * size / 10**decimals
    for unit in (MINUTE, SECOND, 1000):
        rounded = (exact + unit // 2) // unit * unit
        if (np.abs(rounded - exact) <= error).all():
            return rounded
    return (exact + 500) // 1000 * 1000 if size == DAY else exact
