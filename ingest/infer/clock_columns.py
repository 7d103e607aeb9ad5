"""Which columns of a table could be its clock, and what their numbers count."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...schema.errors import DataError
from ...schema.times import DAY, SECOND, Times
from ..clocks.cells import NUMERAL, Column, as_arrow, is_text, numbers, pc, some_cells, spread
from ..clocks.columns import EXCEL_1970, PARTS, UNITS, read_stamps, words_of
from ..clocks.stamps import Stamps
from ..clocks.steps import usual_step
from ..options import Options
from ..reading import Reading
from .clock_years import has_year_first, settled_year, short_dates

USUAL_GAP = 1.5
"""A regular clock that skips more than this many steps has lost a row."""

_UNIT_NAMES = {
    name: names.split()[0]
    for names in (
        *("ns nanos nanoseconds", "us µs micros microseconds", "ms millis milliseconds", "s sec secs seconds"),
        *("min mins minutes", "h hr hrs hours", "d days"),
    )
    for name in names.split()
}
_CLOCK_NAME = re.compile(
    r"(?:(?:sim|simulation|simulator|model|elapsed|unix|posix|epoch|utc|local|excel|serial) ?)*"
    r"(?:time ?stamps?|date ?time|times?|date|ts|epoch time|unix|elapsed|when|zeit|zeitstempel|datum)"
    rf"(?: (?:utc|local|elapsed|unix|epoch|serial|excel|in))*(?: (?P<unit>{'|'.join(_UNIT_NAMES)}))?"
    r"|(?:(?:sim|simulation|elapsed|epoch|unix) |t )(?P<only>s|sec|secs|seconds|ms|us|ns)|seconds"
)
_PLAIN_NAMES = ("time", "timestamp", "datetime", "date time", "time stamp", "times")
_DATE_LIKE = r"\d:\d|\d{8}T\d|\w[-/. 年]+\w+[-/., 月]+\d"
_YEARLESS = re.compile(r"\s*\d\d/\d\d(?P<space> +)\d\d:\d\d:\d\d")
_ENERGYPLUS_NAME = re.compile(r"\[.*\] ?\((TimeStep|Hourly|Daily|Each Call)\)\s*$", re.I)
_UNIX_SECONDS = 6e8, 5e9  # 1989 to 2128. A simulation seldom runs for nineteen years.
_EXCEL_2100 = 73_051
_SAMPLE = 32


@dataclass(frozen=True)
class ClockColumns:
    """One column, or a date and the columns that add its time. A rival is as likely as the likeliest."""

    names: tuple[str, ...]
    unit: str | None = None
    is_rival: bool = False

    def __str__(self) -> str:
        return " + ".join(map(repr, self.names))


def find_clocks(
    columns: Mapping[str, Column], named: Sequence[str] = (), unit: str | None = None
) -> list[ClockColumns]:
    """The likeliest first. Dates are a clock under any name; numbers and times of day, under one that says so."""
    if named:
        first = columns[named[0]]
        return [ClockColumns(tuple(named), unit or _unit(named[0], first, _filled_cells(first)))]
    found = {name: sample for name, column in columns.items() if (sample := _sample(name, column, unit))}
    samples = {name: stamps for name, (stamps, _) in found.items()}
    times = [name for name, stamps in samples.items() if stamps.kind == "time of day" or _is_day_zero(stamps)]
    fractions = [n for n, stamps in samples.items() if words_of(n) == "time" and stamps.values.max() <= SECOND]
    added = sorted(times, key=lambda name: not _is_named(name))[:1]
    added = added or [name for name in columns if words_of(name) in PARTS] or fractions

    def rank(names: tuple[str, ...]) -> tuple[bool, ...]:
        sample, has_parts = samples[names[0]], len(names) > 1
        is_fine = has_parts or not sample.has_dates or _has_times(sample)
        varies = has_parts or bool((sample.values != sample.values[0]).any())
        is_absolute = sample.kind == "utc" or bool(sample.marks)
        return varies, is_fine, sample.has_dates, words_of(names[0]) in _PLAIN_NAMES, is_absolute

    dates = [name for name, stamps in samples.items() if stamps.has_dates and name not in times]
    choices = [(name,) if _has_times(samples[name]) else (name, *added) for name in dates]
    parts = {name for names in choices for name in names[1:]}
    choices += [(name,) for name in samples if not samples[name].has_dates and _is_named(name) and name not in parts]
    choices.sort(key=rank, reverse=True)
    return [
        ClockColumns(names, found[names[0]][1], names != choices[0] and rank(names) == rank(choices[0]))
        for names in choices
    ]


def with_year_order(
    clock: ClockColumns, columns: Mapping[str, Column], options: Options, reading: Reading
) -> ClockColumns:
    """With the unit "ymd", if this file or the others of its kind show that a short year comes first."""
    is_open = options.guess and options.rules.time_unit is None and clock.unit in (None, "ymd")
    cells = _filled_cells(columns[clock.names[0]]) if is_open and clock.names[0] in columns else None
    if cells is None or not (is_text(cells) and (dates := short_dates(cells))):
        return clock
    return replace(clock, unit="ymd" if settled_year(dates, options.day_first, reading) else None)


def unread_clocks(columns: Mapping[str, Column]) -> Iterator[tuple[str, str]]:
    """Columns that have a clock's name and look like dates, but could not be read as such, each with a cell."""
    for name, column in columns.items():
        if _is_named(name) and not _sample(name, column, None):
            cells = [str(column[row]) for row in spread(len(column), _SAMPLE).tolist()]
            dates = {cell for cell in cells if re.search(_DATE_LIKE, cell)}
            if len(dates) > max(1, len(cells) / 2):
                yield name, min(dates)[:40]


def are_energyplus_dates(name: str, column: Column) -> bool:
    """It writes no year, and two spaces before the time, which a spreadsheet may make one."""
    match = _YEARLESS.match(str(column[0]))
    return match is not None and (match["space"] == "  " or name.strip().lower() == "date/time")


def is_energyplus_variable(name: str) -> bool:
    return _ENERGYPLUS_NAME.search(name) is not None


def design_day_rows(times: Times) -> int:
    """How many rows of EnergyPlus output are design days: single days before the run, each followed by a jump."""
    steps = np.diff(times)
    start = 0
    for end in np.flatnonzero((steps < 0) | (steps > USUAL_GAP * usual_step(steps))) + 1:
        if times[end - 1] % DAY or times[end - 1] - times[start] >= DAY:
            break
        start = int(end)
    return start


def _is_named(name: str) -> bool:
    return _CLOCK_NAME.fullmatch(words_of(name)) is not None


def _has_times(stamps: Stamps) -> bool:
    return bool((stamps.values % DAY).any())


def _is_day_zero(stamps: Stamps) -> bool:
    """Excel puts a time of day on the last days of 1899."""
    return stamps.has_dates and bool(stamps.values.max() < -60 * 365 * DAY)


def _filled_cells(column: Column) -> pa.ChunkedArray:
    """Some of them, from all over the column."""
    is_numpy = isinstance(column, np.ndarray)
    cells = as_arrow(column[spread(len(column), _SAMPLE)] if is_numpy else some_cells(column, _SAMPLE)).drop_null()
    return cells.filter(pc.match_substring_regex(cells, r"\S")) if is_text(cells) else cells


def _sample(name: str, column: Column, unit: str | None) -> tuple[Stamps, str | None] | None:
    """The valid times among some of the column's cells, if most are, and the unit in which they were read."""
    is_named = _is_named(name)
    if isinstance(column, np.ndarray) and (column.ndim != 1 or column.dtype.kind not in "USOMm" + "iuf" * is_named):
        return None
    try:
        cells = _filled_cells(column)
        is_dated = pc.any(pc.match_substring_regex(cells, _DATE_LIKE)).as_py() if is_text(cells) else False
        if not len(cells) or not (is_named or is_dated or pa.types.is_temporal(cells.type)):
            return None
        is_short = unit == "ymd" and is_text(cells) and short_dates(cells)
        unit = (unit or guessed) if (guessed := _unit(name, column, cells)) or is_short else None
        stamps = read_stamps({name: cells}, [name], unit=unit)
    except (DataError, pa.ArrowException, UnicodeError):
        return None
    return (stamps.take(stamps.valid), unit) if stamps.valid.mean() >= 0.5 else None


def _unit(name: str, column: Column, cells: pa.ChunkedArray) -> str | None:
    """The rule `time_unit`. That of numbers is in the name, or else shows in their size."""
    if is_text(cells) and (pc.mean(pc.match_substring_regex(cells, NUMERAL)).as_py() or 0) < 0.5:
        return "ymd" if has_year_first(short_dates(cells)) else None
    values, valid = numbers(cells)
    if not valid.any():
        return None
    words, values = words_of(name), np.sort(values[valid])
    match, size = _CLOCK_NAME.fullmatch(words), float(values[len(values) // 2])
    named = _UNIT_NAMES.get((match["unit"] or match["only"] or "") if match else words.rpartition(" ")[2])
    is_long = (size > 1e9 or "dat" in words) and re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", f"{size:.0f}")
    if not named and is_long and read_stamps({name: cells}, [name], unit="digits").valid.mean() > 0.9:
        return "digits"
    if not named and values[len(values) // 8] > EXCEL_1970 and size < _EXCEL_2100 and _counts_days(words, column):
        return "excel"
    units, (low, high) = [named] if named else ["s", "ms", "us", "ns"], _UNIX_SECONDS
    return next((f"unix_{unit}" for unit in units if low < size * UNITS[unit] / SECOND < high), units[0])


def _counts_days(words: str, column: Column) -> bool:
    """As against a simulator's seconds of the same size."""
    if words.startswith(("sim", "elapsed", "model")):
        return False
    values, valid = numbers(as_arrow(column[:999]))
    step = usual_step((np.abs(np.diff(np.clip(values[valid], 0, _EXCEL_2100))) * DAY).astype(np.int64))
    return bool(re.search("dat|excel|serial", words)) or 0 < step < DAY
