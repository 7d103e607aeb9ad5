"""Which columns of a table are its clock, and the times that they hold."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from ...schema.errors import DataError, listing
from ...schema.layout import NAIVE
from .clock_text import Kind, Stamps, parse_text, some_cells, spread, whole_microseconds
from .clock_units import DAY, HOUR, MINUTE, SECOND, Times, usual_step, wall_time

pc: Any = pyarrow.compute  # Its functions are made at import, so a type checker cannot see them.

Column = pa.ChunkedArray | NDArray[Any]

_UNITS = {
    name: size
    for size, names in (
        (0.001, "ns nanos nanoseconds"),
        (1, "us µs micros microseconds"),
        (1000, "ms millis milliseconds"),
        (SECOND, "s sec secs seconds"),
        (MINUTE, "min mins minutes"),
        (HOUR, "h hr hrs hours"),
        (DAY, "d days"),
    )
    for name in names.split()
}
_CLOCK_NAME = re.compile(
    r"(?:(?:sim|simulation|simulator|model|elapsed|unix|posix|epoch|utc|local|excel|serial) ?)*"
    r"(?:time ?stamps?|date ?time|times?|date|ts|epoch time|unix|elapsed|when|zeit|zeitstempel|datum)"
    rf"(?: (?:utc|local|elapsed|unix|epoch|serial|excel|in))*(?: (?P<unit>{'|'.join(_UNITS)}))?"
    r"|(?:(?:sim|simulation|elapsed|epoch|unix) |t )(?P<only>s|sec|secs|seconds|ms|us|ns)|seconds"
)
_PLAIN_NAMES = ("time", "timestamp", "datetime", "date time", "time stamp", "times")
_PART_NAMES = {"hour": HOUR, "hr": HOUR, "hour ending": HOUR, "he": HOUR, "minute": MINUTE}
_FIRST_DAY, _LAST_DAY = -719_000, 2_932_000  # Years 1 to 9999, with room for an offset.
_EPOCH_SECONDS = 6e8, 5e9  # 1989 to 2128. A simulation seldom runs for nineteen years.
_EXCEL_DAYS = 25_569, 73_000  # 1970 to 2099.
_SAMPLE = 32


@dataclass(frozen=True)
class ClockColumns:
    """One column, or a date and the columns that add its time. `rivals` could be the clock as well."""

    names: tuple[str, ...]
    rivals: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " + ".join(map(repr, self.names))


def words_of(name: str) -> str:
    """A column's name in lower case, with one space between its words."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def find_clock(columns: Mapping[str, Column]) -> ClockColumns | None:
    """Dates are a clock under any name. Numbers and times of day are one only under a name that says so."""
    dates: dict[str, Stamps] = {}
    others: dict[str, Stamps] = {}
    for name, column in columns.items():
        if (sample := _sample(name, column)) is not None:
            (others if sample.kind in ("duration", "time of day") else dates)[name] = sample
    times = [name for name, sample in others.items() if sample.kind == "time of day"]
    times += [name for name, sample in dates.items() if sample.values.max() < -60 * 365 * DAY]  # Excel's day zero.
    parts = [name for name in columns if words_of(name) in _PART_NAMES]

    def with_time(name: str) -> tuple[str, ...]:
        if (dates[name].values % DAY).any():
            return (name,)
        fractions = [n for n, s in others.items() if words_of(n) == "time" and s.values.max() <= SECOND]
        return (name, *(sorted(times, key=lambda n: not _CLOCK_NAME.fullmatch(words_of(n)))[:1] or parts or fractions))

    def rank(names: tuple[str, ...]) -> tuple[bool, ...]:
        name, has_parts = names[0], len(names) > 1
        sample, words = (dates | others)[name], words_of(name)
        is_fine = has_parts or sample.kind in ("duration", "time of day") or bool((sample.values % DAY).any())
        varies = has_parts or bool((sample.values != sample.values[0]).any())
        is_absolute = sample.kind == "utc" or bool(sample.marks)
        return varies, is_fine, name in dates, words in _PLAIN_NAMES, is_absolute

    choices = [with_time(name) for name in dates if name not in times]
    choices += [(name,) for name in others if _CLOCK_NAME.fullmatch(words_of(name))]
    if not choices:
        return None
    best = max(choices, key=rank)
    return ClockColumns(best, tuple(names[0] for names in choices if names != best and rank(names) == rank(best)))


def _sample(name: str, column: Column) -> Stamps | None:
    """The valid times among some of the column's cells, if most are."""
    is_named = _CLOCK_NAME.fullmatch(words_of(name)) is not None
    if isinstance(column, np.ndarray) and (column.ndim != 1 or column.dtype.kind not in "USOMm" + "iuf" * is_named):
        return None
    try:
        cells = column[spread(len(column), _SAMPLE)] if isinstance(column, np.ndarray) else some_cells(column, _SAMPLE)
        cells = _arrow(cells).drop_null()
        if _is_text(cells.type):
            cells = cells.filter(pc.match_substring_regex(cells, r"\S"))
        if not len(cells) or not (is_named or _may_be_dates(cells)):
            return None
        stamps = _stamps(name, cells, None)
    except (DataError, pa.ArrowException, UnicodeError):
        return None
    return stamps.take(stamps.valid) if stamps.valid.mean() >= 0.5 else None


def _may_be_dates(cells: pa.ChunkedArray) -> bool:
    if not _is_text(cells.type):
        return pa.types.is_temporal(cells.type)
    return pc.any(pc.match_substring_regex(cells, r"\d:\d|\d{8}T\d|\w[-/. 年]+\w+[-/., 月]+\d")).as_py()


def read_stamps(
    columns: Mapping[str, Column], names: Sequence[str], day_first: bool | None, zone: str | None = None
) -> Stamps:
    """`zone` is that of a NumPy column whose source had one."""
    first = _stamps(names[0], _arrow(columns[names[0]]), day_first)
    if zone is not None:
        first = replace(first, kind="utc", zone=zone)
    for name in names[1:]:
        if first.kind not in ("local", "utc"):
            raise DataError(f"--key time takes one column, or a date and then its time, not {listing(names)}.")
        part = _time_of_day(name, _arrow(columns[name]))
        first = replace(
            first,
            values=first.values + part.values,
            swapped=None if first.swapped is None else first.swapped + part.values,
            valid=first.valid & part.valid,
            marks=part.marks or first.marks,
            mark_of_row=part.mark_of_row if part.marks else first.mark_of_row,
        )
    return replace(first, valid=first.valid & (first.values > _FIRST_DAY * DAY) & (first.values < _LAST_DAY * DAY))


def day_doubt(stamps: Stamps) -> str:
    """The message for stamps whose day and month cannot be told apart."""
    assert stamps.swapped is not None
    row = np.argmax(stamps.valid & (stamps.values != stamps.swapped))
    month_first, day_first = (wall_time(values[row], NAIVE) for values in (stamps.values, stamps.swapped))
    return (
        f"day and month cannot be told apart: one date may be {month_first.day} {month_first:%B} or {day_first.day} "
        f"{day_first:%B}. Say which comes first: --month-first or --day-first (day_first=False or True)"
    )


def _time_of_day(name: str, column: pa.ChunkedArray) -> Stamps:
    if (numbers := _numbers(column)) is None:
        stamps = _stamps(name, column, None)
        return stamps if stamps.kind in ("duration", "time of day") else replace(stamps, values=stamps.values % DAY)
    values, valid = numbers
    unit = _PART_NAMES.get(words_of(name), DAY)
    valid = valid & (values >= 0) & (values * float(unit) <= DAY)
    values = np.where(valid, values, 0)
    return Stamps(_excel(values) if unit == DAY else _scaled(values, unit), valid, "time of day")


def _arrow(given: Column) -> pa.ChunkedArray:
    column: Any = given
    if isinstance(column, np.ndarray):
        is_coarse = column.dtype.kind in "Mm" and np.datetime_data(column.dtype)[0] not in ("s", "ms", "us", "ns")
        converted = pa.array(column.astype(f"{column.dtype.kind}8[us]") if is_coarse else column)
        column = converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_other_text = pa.types.is_binary(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.large_string()) if is_other_text else column


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _stamps(name: str, column: pa.ChunkedArray, day_first: bool | None) -> Stamps:
    if pa.types.is_temporal(column.type):
        return _typed(column)
    if (numbers := _numbers(column)) is not None:
        return _from_numbers(name, *numbers)
    if not _is_text(column.type):
        raise DataError(f"{name!r} holds values of type {column.type}, not times. Name the clock: --key time=NAME")
    return parse_text(column, day_first)


def _typed(column: pa.ChunkedArray) -> Stamps:
    kind: Kind = "duration" if pa.types.is_duration(column.type) else "local"
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    elif pa.types.is_time(column.type):
        column, kind = column.cast(pa.time64("ns")), "time of day"
    zone, unit = getattr(column.type, "tz", None), column.type.unit
    counts, valid = pc.fill_null(column.cast(pa.int64()), 0).to_numpy(), column.is_valid().to_numpy()
    valid = valid & (np.abs(counts * float(_UNITS[unit])) < _LAST_DAY * DAY)
    named = zone if zone and zone[0] not in "+-" else None
    return Stamps(_scaled(counts, _UNITS[unit]), valid, "utc" if zone else kind, zone=named)


def _numbers(column: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[np.bool_]] | None:
    """The values and where they are valid, if it is a column of numbers. Whole ones stay exact."""
    if _is_text(column.type):
        number = r"^\s*-?\d+([.,]\d+)?([eE][-+]?\d+)?\s*$"
        sample = pc.match_substring_regex(some_cells(column, _SAMPLE), number)
        if (pc.mean(sample).as_py() or 0) < 0.5:
            return None
        with contextlib.suppress(pa.ArrowInvalid):
            column[:1].cast(pa.int64())  # A cast that fails is slow, so one cell is tried first.
            return _numbers(column.cast(pa.int64()))
        column = pc.if_else(pc.match_substring_regex(column, number), pc.utf8_trim_whitespace(column), None)
        try:
            column = column.cast(pa.int64())
        except pa.ArrowInvalid:
            column = pc.replace_substring(column, ",", ".").cast(pa.float64())
    if pa.types.is_integer(column.type):
        return pc.fill_null(column.cast(pa.int64(), safe=False), 0).to_numpy(), column.is_valid().to_numpy()
    if not (pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)):
        return None
    values = column.cast(pa.float64()).to_numpy()
    return np.nan_to_num(values, posinf=0, neginf=0), np.isfinite(values)


def _from_numbers(name: str, values: NDArray[Any], valid: NDArray[np.bool_]) -> Stamps:
    """The unit is in the name, or else shows in the size of the numbers."""
    words = words_of(name)
    match = _CLOCK_NAME.fullmatch(words)
    unit = _UNITS.get((match["unit"] or match["only"] or "") if match else words.rpartition(" ")[2])
    sample = values[valid][spread(int(valid.sum()), 999)]
    size = float(np.median(sample)) if len(sample) else 0
    if unit is None and (size > 1e9 or "dat" in words) and re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", f"{size:.0f}"):
        digits = parse_text(pa.chunked_array([pa.array(values.astype(np.int64)).cast(pa.string())]))
        if digits.valid[valid].mean() > 0.99:
            return replace(digits, valid=digits.valid & valid)
    if unit is None and _is_excel(words, size, values[valid][:999]):
        valid = valid & (np.abs(values) < _LAST_DAY)
        return Stamps(_excel(np.where(valid, values, 0)) - _EXCEL_DAYS[0] * DAY, valid, "local")
    units = [unit] if unit else [SECOND, 1000, 1, 0.001]
    epoch = next((unit for unit in units if _EPOCH_SECONDS[0] < size * unit / SECOND < _EPOCH_SECONDS[1]), None)
    unit = epoch or units[0]
    valid = valid & (np.abs(values * float(unit)) < _LAST_DAY * DAY)
    return Stamps(_scaled(np.where(valid, values, 0), unit), valid, "utc" if epoch else "duration")


def _is_excel(words: str, size: float, values: NDArray[Any]) -> bool:
    """Days since 1900, as against a simulator's seconds of the same size."""
    if not _EXCEL_DAYS[0] < size < _EXCEL_DAYS[1] or values.min() < 0 or words.startswith(("sim", "elapsed", "model")):
        return False
    if re.search("dat|excel|serial", words):
        return True
    step = usual_step(np.abs(np.diff(_scaled(np.clip(values, 0, _LAST_DAY), DAY))))
    return 0 < step < DAY


def _excel(days: NDArray[Any]) -> Times:
    """Spreadsheets save few digits: five decimals miss a time by up to 0.43 seconds."""
    exact = _scaled(days, DAY)
    decimals = next((count for count in range(4, 9) if np.array_equal(np.round(days, count), days)), 9)
    error = 0.6 * DAY / 10**decimals
    for unit in (MINUTE, SECOND, 1000):
        rounded = (exact + unit // 2) // unit * unit
        if (np.abs(rounded - exact) <= error).all():
            return rounded
    return (exact + 500) // 1000 * 1000


def _scaled(values: NDArray[Any], unit: float) -> Times:
    if values.dtype.kind == "f":
        return np.rint(values * unit).astype(np.int64)
    return whole_microseconds(values) if unit < 1 else values * int(unit)
