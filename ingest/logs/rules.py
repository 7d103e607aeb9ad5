"""From a point's readings to its value in each row: the rules that `how` chooses from."""

from dataclasses import dataclass

import numpy as np

from ..detect.clock_units import Times, usual_step
from .grid import Uptime
from .readings import Readings, Values

RULES = ("last", "mean", "difference")

_FOREVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class _Held:
    """Each reading holds from its time until the next one, but not past its expiry."""

    readings: Readings
    expiries: Times

    def at(self, times: Times, until: Times | None = None) -> Values:
        """The value at each time, or NaN unless it is still good then, or `until` a later one."""
        index = np.searchsorted(self.readings.times, times, side="right") - 1
        is_good = (index >= 0) & ((times if until is None else until) <= self.expiries[index])
        return np.where(is_good, self.readings.values[index], np.nan)


def row_values(readings: Readings, edges: Times, uptime: Uptime, *, role: str, rule: str, hold: int | None) -> Values:
    """A value, or NaN, for each row. The rows lie at `edges[1:-1]`."""
    expiries = np.full(len(readings), _FOREVER)
    if role != "action":
        expiries = uptime.ends[uptime.stretch_at(readings.times)]
        if hold is not None:
            expiries = np.minimum(expiries, readings.times + hold)
    held = _Held(readings, expiries)
    if rule == "last" and role != "reward":
        return held.at(edges[1:-1])
    # An observation's interval ends at its row, so that it never sees the future.
    bounds = edges[:-1] if role == "obs" else edges[1:]
    values = held.at(bounds[1:]) if rule == "last" else _mean(held, bounds) if rule == "mean" else _rise(held, bounds)
    stretch = uptime.stretch_at(bounds)
    return np.where((stretch[:-1] >= 0) & (stretch[:-1] == stretch[1:]), values, np.nan)


def _mean(held: _Held, bounds: Times) -> Values:
    """Missing unless the value is known throughout the interval."""
    cuts = np.sort(np.concatenate([held.readings.between(bounds[0], bounds[-1]).times, bounds]), kind="stable")
    cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
    values, firsts = held.at(cuts[:-1], until=cuts[1:]), np.searchsorted(cuts, bounds)
    # Summed within each interval and about its first value: a steady value then stays exact, and no row's last digits
    # depend on how much of the log came before it.
    base = values[firsts[:-1]]
    areas = (values - np.repeat(base, np.diff(firsts))) * np.diff(cuts)
    return base + np.add.reduceat(areas, firsts[:-1]) / np.diff(bounds)


def _rise(held: _Held, bounds: Times) -> Values:
    resets = np.searchsorted(meter_resets(held.readings), bounds, side="right")
    return np.where(np.diff(resets) > 0, np.nan, np.diff(held.at(bounds)))


def meter_resets(readings: Readings) -> Times:
    """The times at which a meter reads less than before."""
    known = readings[~np.isnan(readings.values)]
    return known.times[1:][np.diff(known.values) < 0]


def changes_just_after_rows(readings: Readings, edges: Times) -> int | None:
    """The usual delay, if most of the point's changes come in the first fifth of an interval."""
    known = readings[~np.isnan(readings.values)]
    changes = known.times[1:][np.diff(known.values) != 0]
    changes = changes[(changes >= edges[1]) & (changes < edges[-1])]
    row = np.searchsorted(edges, changes, side="right") - 1
    delays = changes - edges[row]
    late = delays[(delays > 0) & (5 * delays <= np.diff(edges)[row])]
    return usual_step(late) if len(late) >= 3 and 2 * len(late) > len(changes) else None
