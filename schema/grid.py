"""The times of a log's rows, and the stretches in which its logger was running."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from .arrays import Indices
from .layout import DURATION, NAIVE
from .times import DAY, EPOCH, SECOND, Duration, Times, wall_time

_FIRST_MONDAY = 4  # In days since 1970.


@dataclass(frozen=True)
class Uptime:
    """The first and the last reading of each stretch between outages."""

    starts: Times
    ends: Times

    @staticmethod
    def of(points: Iterable[Times], max_gap: int) -> "Uptime":
        """Each point's own stretches are found first and then united, which spares sorting all readings."""
        starts, ends = [], []
        for times in points:
            silences = np.flatnonzero(np.diff(times) > max_gap)
            starts.append(times[np.append(0, silences + 1)])
            ends.append(times[np.append(silences, -1)])
        order = np.argsort(np.concatenate(starts))
        first, reached = np.concatenate(starts)[order], np.maximum.accumulate(np.concatenate(ends)[order])
        return Uptime(first, reached).cut_at(np.flatnonzero(first[1:] - reached[:-1] > max_gap))

    def cut_at(self, outages: Indices) -> "Uptime":
        """With only these outages. Outage n follows stretch n."""
        return Uptime(self.starts[np.append(0, outages + 1)], self.ends[np.append(outages, -1)])

    def stretch_at(self, times: Times) -> Indices:
        """The stretch that each time lies in, or -1."""
        index = np.searchsorted(self.starts, times, side="right") - 1
        return np.where(times <= self.ends[index], index, -1)


def grid_edges(first: int, last: int, every: Duration, clock: str) -> Times:
    """The multiples of `every` from `first` to `last`, and one more on either side."""
    if every.unit and clock != DURATION:
        edges = _calendar_edges(first, last, every, clock)
    else:
        # Counted in winter time, so that all steps are equally long and 6h still falls on a midnight.
        offset = 0 if clock in (NAIVE, DURATION) else _winter_offset(first, clock)
        step = every.microseconds
        edges = np.arange((first + offset) // step - 1, (last + offset) // step + 2, dtype=np.int64) * step - offset
    return edges[np.searchsorted(edges, first) - 1 : np.searchsorted(edges, last, side="right") + 1]


def _winter_offset(when: int, clock: str) -> int:
    year = wall_time(when, NAIVE).year
    offsets = (ZoneInfo(clock).utcoffset(datetime.datetime(year, month, 1)) for month in (1, 7))
    return min(offset // datetime.timedelta(microseconds=1) for offset in offsets if offset is not None)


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
