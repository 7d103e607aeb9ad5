"""From times as written to instants: offsets, abbreviations, and the hours that daylight saving skips or repeats."""

import datetime
import difflib
import zoneinfo
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.errors import DataError, counted
from ...schema.layout import DURATION, NAIVE
from .clock_text import Stamps, encoded
from .clock_units import DAY, EPOCH, HOUR, MINUTE, Times, runs_backwards, time_text, usual_step

_QUARTER_HOUR = 15 * MINUTE  # Clocks change at multiples of this.
_MICROSECOND = datetime.timedelta(microseconds=1)

# A zone that uses each abbreviation, and its hours from UTC.
_ABBREVIATIONS = {
    name: (zone, int((hours + summer) * HOUR))
    for zone, hours, names in (
        ("Pacific/Honolulu", -10, "HST"),
        ("America/Anchorage", -9, "AKST AKDT"),
        ("America/Los_Angeles", -8, "PST PDT"),
        ("America/Denver", -7, "MST MDT"),
        ("America/Chicago", -6, "CST CDT"),
        ("America/New_York", -5, "EST EDT"),
        ("America/Halifax", -4, "AST ADT"),
        ("America/St_Johns", -3.5, "NST NDT"),
        ("Europe/London", 0, "GMT BST"),
        ("Europe/Lisbon", 0, "WET WEST"),
        ("Europe/Berlin", 1, "CET CEST"),
        ("Europe/Berlin", 1, "MEZ MESZ"),
        ("Europe/Helsinki", 2, "EET EEST"),
        ("Africa/Johannesburg", 2, "SAST"),
        ("Europe/Moscow", 3, "MSK"),
        ("Asia/Kolkata", 5.5, "IST"),
        ("Asia/Singapore", 8, "SGT"),
        ("Asia/Hong_Kong", 8, "HKT"),
        ("Australia/Perth", 8, "AWST"),
        ("Asia/Tokyo", 9, "JST"),
        ("Asia/Seoul", 9, "KST"),
        ("Australia/Adelaide", 9.5, "ACST ACDT"),
        ("Australia/Sydney", 10, "AEST AEDT"),
        ("Pacific/Auckland", 12, "NZST NZDT"),
    )
    for summer, name in enumerate(names.split())
}
# These stand for other zones as well. Beside its summer form, one leaves no doubt.
_SHARED = {"CST": "CDT", "AST": "ADT", "IST": ""}


@dataclass(frozen=True)
class Clock:
    """`kind` is "duration", "naive" or the name of a time zone, in which case `values` count from 1970 in UTC."""

    values: Times
    kind: str
    warnings: tuple[str, ...] = ()
    description: str = ""


def check_timezone(name: object) -> None:
    if name is None or name == "UTC" or (isinstance(name, str) and name in _zone_names()):
        return
    text = str(name)
    cities = {zone.rpartition("/")[2].lower(): zone for zone in sorted(_zone_names())}
    nearest = difflib.get_close_matches(text.rpartition("/")[2].lower().replace(" ", "_"), cities, n=1, cutoff=0.8)
    meant = _ABBREVIATIONS[text][0] if text in _ABBREVIATIONS else cities[nearest[0]] if nearest else None
    raise ValueError(
        f"No time zone {name!r}.{f' Did you mean {meant!r}?' if meant else ''} Give a name such as 'Europe/Berlin' or "
        "'UTC'; 'Etc/GMT+6' is a clock that stays six hours behind UTC."
    )


@lru_cache(maxsize=1)
def _zone_names() -> set[str]:
    return zoneinfo.available_timezones() - {"localtime", "Factory"}


def likely_zone(stamps: Stamps) -> str | None:
    """A zone to suggest."""
    named = (_ABBREVIATIONS[mark][0] for mark in stamps.marks if mark in _ABBREVIATIONS)
    return stamps.zone or next(named, None)


def timezone_option(example: str | None = None) -> str:
    return f"--timezone {example or 'AREA/CITY'} (timezone=...)"


def place(stamps: Stamps, timezone: str | None, series: NDArray[Any] | None = None) -> Clock:
    """The instants of stamps that are all valid, in the order of their file. `series` tells apart the file's points."""
    values = stamps.values
    if stamps.kind == "time of day" and values.max() <= DAY:
        return Clock(np.unwrap(values, period=DAY).astype(np.int64), DURATION)
    if stamps.kind in ("duration", "time of day"):
        return Clock(values, DURATION)
    if stamps.kind == "utc":
        return Clock(values, timezone or stamps.zone or "UTC")
    if stamps.mark_of_row is not None:
        return _by_marks(stamps, stamps.mark_of_row, timezone, series)
    if timezone is None:
        return Clock(values, NAIVE)
    if stamps.kind == "yearless":  # EnergyPlus reports standard time all year.
        return Clock(values - standard_offset(timezone, int(values[0])), timezone)
    return _by_zone(values, timezone, series)


def standard_offset(timezone: str, when: int) -> int:
    """The zone's winter offset from UTC in that year."""
    return min(offset for _, offset in _seasons(timezone, _year(when)))


def _year(when: int) -> int:
    return (EPOCH + int(when) * _MICROSECOND).year


def _seasons(timezone: str, year: int) -> list[tuple[str | None, int]]:
    moments = (datetime.datetime(year, month, 1, tzinfo=zoneinfo.ZoneInfo(timezone)) for month in (1, 7))
    return [(moment.tzname(), _offset(moment)) for moment in moments]


def _offset(moment: datetime.datetime) -> int:
    return (moment.utcoffset() or datetime.timedelta()) // _MICROSECOND


def _by_marks(stamps: Stamps, mark_of_row: NDArray[Any], timezone: str | None, series: NDArray[Any] | None) -> Clock:
    years = range(_year(stamps.values.min()), _year(stamps.values.max()) + 1)
    own = dict(season for year in years for season in _seasons(timezone, year)) if timezone else {}
    offsets, warnings = np.zeros(len(stamps.marks), np.int64), []
    for index in np.flatnonzero(np.bincount(mark_of_row)):
        mark = stamps.marks[index]
        if not isinstance(mark, str):
            offsets[index] = mark or 0
        elif mark in own:
            offsets[index] = own[mark]
        elif mark in _ABBREVIATIONS:
            zone, offsets[index] = _ABBREVIATIONS[mark]
            if mark in _SHARED and _SHARED[mark] not in stamps.marks:
                warnings.append(
                    f"{mark} stands for several time zones, and was read as in {zone}. Name the zone: "
                    + timezone_option(zone)
                )
        else:
            raise DataError(
                f"its times end in {mark!r}, which is no time zone known by that abbreviation"
                f"{f', nor one of {timezone}' if timezone else ''}. Name the zone that uses it: {timezone_option()}"
            )
    values = stamps.values - offsets[mark_of_row]
    bare = np.array([mark is None for mark in stamps.marks])[mark_of_row]
    if bare.any():
        if timezone is None:
            raise DataError(
                "some of its times name their zone and others do not. Say where the others were taken: "
                + timezone_option(likely_zone(stamps))
            )
        local = _by_zone(stamps.values[bare], timezone, None if series is None else series[bare])
        values[bare] = local.values
        warnings += local.warnings
    return Clock(values, timezone or "UTC", tuple(dict.fromkeys(warnings)))


@lru_cache(maxsize=1 << 13)
def _day_offsets(timezone: str, day: int) -> Times:
    """[2, 96]: the offset in each quarter hour of a local day, by the rule before a change and by the one after it."""
    midnight = (EPOCH + datetime.timedelta(days=day)).replace(tzinfo=zoneinfo.ZoneInfo(timezone))

    def offsets(quarters: range) -> Times:
        moments = [midnight + quarter * _QUARTER_HOUR * _MICROSECOND for quarter in quarters]
        return np.array([[_offset(moment.replace(fold=fold)) for moment in moments] for fold in (0, 1)])

    ends = offsets(range(0, 96, 95))
    return np.full((2, 96), ends[0, 0]) if (ends == ends[0, 0]).all() else offsets(range(96))


def _by_zone(wall: Times, timezone: str, series: NDArray[Any] | None) -> Clock:
    days, day_of_row = encoded(pa.chunked_array([wall // DAY]))
    before, after = np.concatenate([_day_offsets(timezone, day) for day in days.to_pylist()], axis=1)
    quarter = day_of_row * 96 + wall % DAY // _QUARTER_HOUR
    values, changing = wall - after[quarter], np.flatnonzero((before != after)[quarter])
    shifts = (before - after)[quarter[changing]]
    if not len(changing):
        return Clock(values, timezone)
    fixed = f"If the clock ignores daylight saving, name a fixed zone: {timezone_option(_fixed(timezone, wall[0]))}"
    if (shifts < 0).any():
        skipped = time_text(int(wall[changing[shifts < 0]].min()), NAIVE)
        raise DataError(f"it has the time {skipped}, which daylight saving skips in {timezone}. {fixed}")
    repeated, unsure = np.zeros(len(wall), bool), np.zeros(len(wall), bool)
    repeated[changing] = True
    for day in np.unique(wall[changing] // DAY):
        shift = int(shifts[np.argmax(wall[changing] // DAY == day)])
        near = np.flatnonzero((wall > (day - 7) * DAY) & (wall < (day + 8) * DAY))
        groups = [near]
        if series is not None and _turning_point(*_oldest_first(wall, near, repeated)[1:], alone=True) is None:
            grouped = near[np.argsort(series[near], kind="stable")]
            groups = np.split(grouped, np.flatnonzero(np.diff(series[grouped])) + 1)
        for group in groups:
            rows, times, inside = _oldest_first(wall, group, repeated)
            first_pass = _first_pass(times, inside, shift) if inside.any() else 0
            unsure[rows[inside]] = first_pass is None
            values[rows[inside][: first_pass or 0]] -= shift
    if not unsure.any():
        return Clock(values, timezone)
    warning = (
        f"{counted(int(unsure.sum()), 'row')}, from {time_text(wall[unsure].min(), NAIVE)}, may lie in either pass of "
        f"the hour that {timezone} repeats, and their order does not tell. The later one was taken. {fixed}"
    )
    return Clock(values, timezone, (warning,))


def _fixed(timezone: str, when: int) -> str | None:
    hours, rest = divmod(standard_offset(timezone, when), HOUR)
    return None if rest else f"Etc/GMT{-hours:+d}"


def _oldest_first(
    wall: Times, rows: NDArray[np.int64], repeated: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], Times, NDArray[np.bool_]]:
    rows = rows[::-1] if runs_backwards(np.diff(wall[rows])) else rows
    return rows, wall[rows], repeated[rows]


def _turning_point(times: Times, inside: NDArray[np.bool_], *, alone: bool = False) -> int | None:
    """How many rows of the repeated hour come before its one step back. With `alone`, no other may go back."""
    backs = np.flatnonzero(np.diff(times[inside]) < 0)
    if len(backs) != 1 or (alone and np.count_nonzero(np.diff(times) < 0) != 1):
        return None
    return int(backs[0]) + 1


def _first_pass(times: Times, inside: NDArray[np.bool_], shift: int) -> int | None:
    """How many rows of the repeated hour belong to its first pass, if their order tells."""
    if (count := _turning_point(times, inside)) is not None:
        return count
    hour = times[inside]
    if len(hour) == 2 and hour[0] == hour[1]:  # Hourly rows.
        return 1
    step = usual_step(np.diff(times))
    if inside.all() or (np.diff(hour) <= 0).any() or step > shift:
        return None
    # Regular rows that end, or begin, within the hour.
    if inside[-1] and hour[0] - times[~inside][-1] <= 1.5 * step:
        return len(hour)
    if inside[0] and times[~inside][0] - hour[-1] <= 1.5 * step:
        return 0
    return None


def daylight_saving_jumps(wall: Times, step: int) -> NDArray[np.int64]:
    """Rows after which local time gains or loses an hour early on a Sunday in spring or autumn."""
    steps = np.diff(wall)
    rows = np.flatnonzero((steps <= 0) | (steps >= HOUR))
    # Only regular rows show an hour that is skipped, but any show the clock going back.
    is_hour = np.abs(np.abs(steps[rows] - step) - HOUR) <= (min(step, 30 * MINUTE) // 2 if 0 < step <= HOUR else -1)
    rows = rows[is_hour | ((steps[rows] < 0) & (steps[rows] > -HOUR))]
    change = wall[rows] + min(step + step // 2, 90 * MINUTE)
    month = change.astype("M8[us]").astype("M8[M]").astype(np.int64) % 12 + 1
    is_sunday = change // DAY % 7 == 3
    return rows[is_sunday & (change % DAY < 5 * HOUR) & np.isin(month, (3, 4, 9, 10, 11))]


def daylight_saving_warning(wall: int) -> str:
    return (
        f"the clock jumps by an hour after {time_text(wall, NAIVE)}, which looks like a change of daylight saving. "
        f"If it is one, name the time zone: {timezone_option()}"
    )
