"""The times of a log's rows, and the stretches in which the logger was running."""

import datetime
from collections.abc import Collection
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from ...schema.arrays import Indices
from ...schema.layout import DURATION, NAIVE
from ..detect.clock_units import DAY, EPOCH, SECOND, Duration, Times, usual_step, wall_time
from ..detect.clock_zones import standard_offset
from .readings import Readings

_SILENT_ROWS = 8
_SILENT_INTERVALS = 3
_FIRST_MONDAY = 4  # In days since 1970.


@dataclass(frozen=True)
class Uptime:
    """The first and the last reading of each stretch between outages."""

    starts: Times
    ends: Times

    def stretch_at(self, times: Times) -> Indices:
        """The stretch that each time lies in, or -1."""
        index = np.searchsorted(self.starts, times, side="right") - 1
        return np.where(times <= self.ends[index], index, -1)


def usual_interval(points: Collection[Readings]) -> int:
    """Between two readings of the same point, so that points which are polled in a burst do not shrink it."""
    return usual_step(np.concatenate([np.diff(point.times) for point in points]))


def default_max_gap(points: Collection[Readings], every: Duration) -> int:
    least = _SILENT_ROWS * every.microseconds
    # Counting is cheaper than the median, which seldom decides.
    long = sum(np.count_nonzero(np.diff(point.times) > least // _SILENT_INTERVALS) for point in points)
    is_dense = 2 * long < sum(len(point) - 1 for point in points)
    return least if is_dense else max(least, _SILENT_INTERVALS * usual_interval(points))


def find_uptime(points: Collection[Readings], max_gap: int) -> Uptime:
    """Each point's own stretches are found first and then united, which spares sorting all readings."""
    starts, ends = [], []
    for point in points:
        silences = np.flatnonzero(np.diff(point.times) > max_gap)
        starts.append(point.times[np.append(0, silences + 1)])
        ends.append(point.times[np.append(silences, -1)])
    order = np.argsort(np.concatenate(starts))
    first, reached = np.concatenate(starts)[order], np.maximum.accumulate(np.concatenate(ends)[order])
    outages = np.flatnonzero(first[1:] - reached[:-1] > max_gap)
    return Uptime(first[np.append(0, outages + 1)], reached[np.append(outages, -1)])


def grid_edges(first: int, last: int, every: Duration, clock: str) -> Times:
    """The multiples of `every` from `first` to `last`, and one more on either side."""
    if every.unit and clock != DURATION:
        edges = _calendar_edges(first, last, every, clock)
    else:
        # Counted in winter time, so that all steps are equally long and 6h still falls on a midnight.
        offset = 0 if clock in (NAIVE, DURATION) else standard_offset(clock, first)
        step = every.microseconds
        edges = np.arange((first + offset) // step - 1, (last + offset) // step + 2, dtype=np.int64) * step - offset
    return edges[np.searchsorted(edges, first) - 1 : np.searchsorted(edges, last, side="right") + 1]


def _calendar_edges(first: int, last: int, every: Duration, clock: str) -> Times:
    """Local midnights: of days, of Mondays, or of the first days of months."""
    unit, step, origin = {"d": ("D", 1, 0), "w": ("D", 7, _FIRST_MONDAY), "mo": ("M", 1, 0)}[every.unit]
    step *= every.count
    low, high = (np.datetime64(wall_time(t, clock).date(), unit).astype(np.int64) - origin for t in (first, last))
    counts = np.arange(low // step - 1, high // step + 2) * step + origin
    days = counts.astype(f"M8[{unit}]").astype("M8[D]").astype(np.int64)
    if clock == NAIVE:
        return days * DAY
    midnights = ((EPOCH + datetime.timedelta(day)).replace(tzinfo=ZoneInfo(clock)) for day in days.tolist())
    return np.array([round(midnight.timestamp()) for midnight in midnights], np.int64) * SECOND
