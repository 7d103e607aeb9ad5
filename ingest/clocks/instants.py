"""From times as written to instants: offsets, abbreviations, and the hours that daylight saving skips or repeats."""

import calendar
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices
from ...schema.errors import DataError
from ...schema.layout import DURATION, NAIVE
from ...schema.times import DAY, HOUR, Times, time_text, wall_time
from ..questions import Answer, Question
from .stamps import Mark, Stamps
from .steps import Clock, runs_backwards, usual_step
from .zones import Change, changes, fixed_zone, meanings, offset_at, seasons, standard_offset


def place(stamps: Stamps, timezone: str | None, series: NDArray[Any] | None = None) -> Clock:
    """The instants of stamps that are all valid, in the order of their file. `series` tells apart the file's points."""
    values, timezone = stamps.values, None if timezone == NAIVE else timezone
    if stamps.kind == "time of day" and values.max() <= DAY:
        return Clock(np.unwrap(values, period=DAY).astype(np.int64), DURATION)
    if not stamps.has_dates:
        return Clock(values, DURATION)
    if stamps.kind == "utc":
        return Clock(values, timezone or stamps.zone or "UTC")
    if stamps.mark_of_row is not None:
        return _by_marks(stamps, stamps.mark_of_row, timezone, series)
    if stamps.kind == "yearless":  # EnergyPlus reports standard time all year.
        offset = standard_offset(timezone, int(values[0])) if timezone else 0
        return Clock(values - offset, timezone or NAIVE, leap_days=tuple(day - offset for day in _leap_days(values)))
    return _by_zone(values, timezone, series) if timezone else Clock(values, NAIVE)


def _leap_days(wall: Times) -> list[int]:
    years = range(wall_time(wall.min(), NAIVE).year, wall_time(wall.max(), NAIVE).year + 1)
    noons = [int(np.datetime64(f"{year}-02-29T12", "us").astype(np.int64)) for year in years if calendar.isleap(year)]
    # Midnight may be 24:00 of the day before, and the next midnight the start of the day after.
    return [noon for noon in noons if not (np.abs(wall - noon) < 12 * HOUR).any() and not _has_both_ends(wall, noon)]


def _has_both_ends(wall: Times, noon: int) -> bool:
    return bool(np.isin([noon - 12 * HOUR, noon + 12 * HOUR], wall).all())


def fixed_answers(timezone: str, when: int) -> list[Answer]:
    """For a clock that does not follow its zone's daylight saving."""
    zone = fixed_zone(standard_offset(timezone, when)) or NAIVE
    return [Answer("the clock stays on winter time all year", timezone=zone)]


def _by_marks(stamps: Stamps, mark_of_row: NDArray[Any], timezone: str | None, series: NDArray[Any] | None) -> Clock:
    used = stamps.used_marks()
    offsets = [_offset_of(mark, used, timezone, int(stamps.values[0])) if mark in used else 0 for mark in stamps.marks]
    known = np.array([offset or 0 for offset in offsets], np.int64)
    values = stamps.values - (known[0] if len(known) == 1 else known[mark_of_row])
    if None not in offsets:
        return Clock(values, timezone or "UTC")
    if timezone is None:
        raise DataError("not all of its times name a known zone. Say where they were taken: --timezone AREA/CITY")
    bare = np.flatnonzero(np.array([offset is None for offset in offsets])[mark_of_row])
    local = _by_zone(stamps.values[bare], timezone, None if series is None else series[bare])
    values[bare] = local.values
    return replace(local, values=values, unsure=bare[local.unsure])


def _offset_of(mark: Mark, beside: list[Mark], timezone: str | None, when: int) -> int | None:
    """None for a local time of `timezone`."""
    if not isinstance(mark, str):
        return mark
    own = seasons(timezone, when) if timezone else {}
    if mark in own:
        return own[mark]
    zones = meanings(mark, beside)
    offsets = set(zones.values()) & set(own.values()) or set(zones.values())
    if len(offsets) == 1:
        return offsets.pop()
    if zones:
        raise Question(f"{mark} stands for several time zones.", [Answer(f"as in {z}", timezone=z) for z in zones])
    # The database knows many zones only by number, such as "+04", though the people there abbreviate them.
    if own and not any(str(name).isalpha() for name in own):
        return None
    raise DataError(
        f"its times end in {mark!r}, which is no known time zone{f', nor one of {timezone}' if timezone else ''}. "
        "Name the zone that uses it: --timezone AREA/CITY"
    )


def _by_zone(wall: Times, timezone: str, series: NDArray[Any] | None) -> Clock:
    found = changes(timezone, wall.min(), wall.max())
    if not found:
        return Clock(wall - offset_at(timezone, wall[0]), timezone)
    # Odd places lie within a change, both ends included, and take the offset that follows it.
    places = np.searchsorted([edge for c in found for edge in (c.span[0], c.span[1] + 1)], wall, side="right")
    values = wall - np.repeat([found[0].before, *(change.after for change in found)], 2)[1:][places]
    within = np.flatnonzero(places & 1)
    unsure, shift = [np.zeros(0, np.int64)], 0
    for index in np.unique(places[within]).tolist():
        change, rows = found[index // 2], within[places[within] == index]
        if change.after > change.before:
            values[_ends_of_winter(wall, rows, change, timezone)] = change.when
            continue
        shift = change.before - change.after
        for group in _in_order(wall, change, series):
            inside = group[places[group] == index]
            count = _first_pass(wall, group, inside, change)
            values[inside[: count or 0]] -= shift
            if count is None:
                unsure.append(inside[wall[inside] < change.span[1]])
    return Clock(values, timezone, np.concatenate(unsure), shift)


def _ends_of_winter(wall: Times, rows: Indices, change: Change, timezone: str) -> Indices:
    """Rows in the hour that is skipped. An interval that ends at the change is stamped 02:00, for the instant 03:00."""
    start, end = change.span
    skipped = rows[wall[rows] < end]
    if len(skipped) and (wall[rows] > start).any():
        raise Question(
            f"it has the time {time_text(wall[skipped].min(), NAIVE)}, which daylight saving skips in {timezone}.",
            fixed_answers(timezone, start),
        )
    return skipped


def _in_order(wall: Times, change: Change, series: NDArray[Any] | None) -> list[Indices]:
    """The rows of the weeks around a change, oldest first: together if they lie in order of time, else by series."""
    near = np.flatnonzero((wall > change.when - 7 * DAY) & (wall < change.when + 7 * DAY))
    steps, groups = np.diff(wall[near]), [near]
    turns = np.flatnonzero(steps > 0 if runs_backwards(steps) else steps < 0)
    if series is not None and not (len(turns) == 1 and abs(steps[turns[0]]) <= change.before - change.after):
        near = near[np.argsort(series[near], kind="stable")]
        groups = np.split(near, np.flatnonzero(np.diff(series[near])) + 1)
    return [rows[::-1] if runs_backwards(np.diff(wall[rows])) else rows for rows in groups]


def _first_pass(wall: Times, rows: Indices, inside: Indices, change: Change) -> int | None:
    """How many of the rows `inside` a repeated hour belong to its first pass, if their order tells."""
    hour, (start, end) = wall[inside], change.span
    # Hourly rows show one time twice. Others step back.
    turns = np.flatnonzero(np.diff(hour) <= 0 if np.isin(hour, change.span).all() else np.diff(hour) < 0)
    if len(turns) == 1:
        return int(turns[0]) + 1
    if not (hour < end).any():
        return 0
    step = usual_step(np.diff(wall[rows]))
    if len(inside) == len(rows) or (np.diff(hour) <= 0).any() or step > end - start:
        return None
    # Rows that end or begin within the hour, with none missing beside it.
    if inside[-1] == rows[-1] and hour[0] - wall[rows[-len(inside) - 1]] < 2 * step:
        return len(hour)
    if inside[0] == rows[0] and wall[rows[len(inside)]] - hour[-1] < 2 * step:
        return 0
    return None
