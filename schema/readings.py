"""From a point's readings to its value in each row. Ingest and a live controller both go by these rules.

An observation's value depends on no reading after its row. All times are int64 microseconds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .arrays import Indices, Mask
from .grid import Uptime
from .times import MINUTE, Times

Values = NDArray[np.float64]

HOWS = ("last", "mean", "sum", "difference", "change", "angle")
MOST = "most"
"""An action's rule unless `how` gives another: the value that held for most of the step."""

_FOREVER = 2**62
_MISSED_READINGS = 3
_SHORT_DROPOUT = 15 * MINUTE
_RECENT_INTERVALS = 5


@dataclass(frozen=True)
class Readings:
    """`times` rise strictly. NaN is a reading too: it says that the sensor gave no value."""

    times: Times
    values: Values

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Indices | Mask | slice) -> "Readings":
        return Readings(self.times[rows], self.values[rows])

    def between(self, first: int, last: int) -> "Readings":
        return self[np.searchsorted(self.times, first) : np.searchsorted(self.times, last, side="right")]

    def known(self) -> "Readings":
        return self[~np.isnan(self.values)]


@dataclass(frozen=True)
class Rule:
    """How one step column is made of one point."""

    role: str
    key: str
    point: str
    how: str
    hold: int | None = None
    interval: int | None = None
    """The usual time between the readings of a regular point. None for one that is logged on change."""

    @property
    def column(self) -> str:
        return f"{self.role}_{self.key}"


def row_values(readings: Readings, edges: Times, uptime: Uptime, rule: Rule) -> Values:
    """A value, or NaN, for each row. The rows lie at `edges[1:-1]`, and there is at least one reading."""
    held = _Held(readings, rule, uptime, int(edges[1] - edges[0]))
    if rule.how == MOST:
        return _most(held, edges[1:])
    if rule.how == "last" and rule.role != "reward":
        return held.at(edges[1:-1])
    # An observation's interval ends at its row, so that it never sees the future.
    bounds = edges[:-1] if rule.role == "obs" else edges[1:]
    values = _OVER_INTERVALS[rule.how](held, bounds)
    if len(uptime.starts) == 1:
        return np.where((bounds[:-1] >= uptime.starts[0]) & (bounds[1:] <= uptime.ends[0]), values, np.nan)
    stretch = uptime.stretch_at(bounds)
    return np.where((stretch[:-1] >= 0) & (stretch[:-1] == stretch[1:]), values, np.nan)


@dataclass(frozen=True)
class _Held:
    """Each reading holds from its time until the next one, but not past its expiry."""

    readings: Readings
    rule: Rule
    uptime: Uptime
    step: int

    def latest(self, times: Times) -> Indices:
        """The last reading at or before each time, or -1."""
        return np.searchsorted(self.readings.times, times, side="right") - 1

    def at(self, times: Times, until: Times | None = None) -> Values:
        """The value at each time, or NaN unless it is still good then, or `until` a later one."""
        index = self.latest(times)
        is_good = (index >= 0) & ((times if until is None else until) <= self.expiries[index])
        return np.where(is_good, self.readings.values[index], np.nan)

    @cached_property
    def silences(self) -> Times:
        """The time from each reading to the next."""
        return np.diff(self.readings.times, append=_FOREVER)

    @cached_property
    def expiries(self) -> Times:
        times, rule = self.readings.times, self.rule
        lives = np.full(len(times), _FOREVER)
        if rule.hold is not None and rule.role != "action":
            lives[:] = rule.hold
        elif rule.interval is not None:
            rows = np.flatnonzero(self.silences > _MISSED_READINGS * rule.interval)
            least = max(min(self.step, _SHORT_DROPOUT), rule.hold or 0)
            lives[rows] = np.maximum(_MISSED_READINGS * self._beats(rows)[0], least)
        if rule.role == "action":
            return times + lives
        ends = self.uptime.ends
        return np.minimum(times + lives, ends[0] if len(ends) == 1 else ends[self.uptime.stretch_at(times)])

    def overdue(self) -> tuple[Times, Times, Times]:
        """Where a regular point's next reading came late or never: when it was due, when it came, and the interval."""
        rows = np.flatnonzero(self.silences > (self.rule.interval or 2 * _FOREVER - 1))
        (beats, is_exact), times = self._beats(rows), self.readings.times[rows]
        due, came = times + np.where(is_exact, beats, beats * 3 // 2), times + self.silences[rows]
        return due[came > due], came[came > due], beats[came > due]

    def _beats(self, rows: Indices) -> tuple[Times, Mask]:
        """The interval up to these readings, which follows a logger that was slowed down, and whether it is exact."""
        usual, before = self.rule.interval or 0, rows[:, None] - np.arange(1, _RECENT_INTERVALS + 1)
        recent = np.sort(np.where(before >= 0, self.silences[np.maximum(before, 0)], usual), axis=1)
        beats = np.maximum(recent[:, _RECENT_INTERVALS // 2], usual)
        return beats, (recent[:, 0] == beats) & (recent[:, -2] == beats)


def _pieces(held: _Held, bounds: Times) -> tuple[Times, Indices]:
    """The bounds and the readings between them, in order, and where each bound lies among those."""
    cuts = np.sort(np.concatenate([held.readings.between(bounds[0], bounds[-1]).times, bounds]), kind="stable")
    cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]
    return cuts, np.searchsorted(cuts, bounds)


def _averaged(values: Values, cuts: Times, firsts: Indices) -> Values:
    # Summed within each interval and about its first value: a steady value then stays exact, and no row's last digits
    # depend on how much of the log came before it.
    base = values[firsts[:-1]]
    areas = (values - np.repeat(base, np.diff(firsts))) * np.diff(cuts)
    return base + np.add.reduceat(areas, firsts[:-1]) / np.diff(cuts[firsts])


def _mean(held: _Held, bounds: Times) -> Values:
    """Missing unless the value is known throughout the interval."""
    cuts, firsts = _pieces(held, bounds)
    return _averaged(held.at(cuts[:-1], until=cuts[1:]), cuts, firsts)


def _angle(held: _Held, bounds: Times) -> Values:
    """In degrees, from 0 to below 360. Directions that cancel out have no mean."""
    cuts, firsts = _pieces(held, bounds)
    radians = np.radians(held.at(cuts[:-1], until=cuts[1:]))
    east, north = (_averaged(part(radians), cuts, firsts) for part in (np.sin, np.cos))
    return np.where(np.hypot(east, north) > 1e-9, np.degrees(np.arctan2(east, north)).round(9) % 360, np.nan)


def _most(held: _Held, bounds: Times) -> Values:
    """Where no value holds for over half of the step, that of its start.

    A regular point is a sample, taken with the observations. It gives way only to a switch just after the row.
    """
    (cuts, firsts), rows, lengths = _pieces(held, bounds), bounds[:-1], np.diff(bounds)
    values = np.append(held.readings.values, np.nan)
    pieces, spans, counts = values[held.latest(cuts[:-1])], np.diff(cuts), np.diff(firsts)

    def with_time(chosen: Values) -> tuple[Values, Times]:
        is_same = pieces.view(np.int64) == np.repeat(chosen, counts).view(np.int64)
        return chosen, np.add.reduceat(spans * is_same, firsts[:-1])

    first, first_time = with_time(pieces[firsts[:-1]])
    # A schedule switches some seconds after the hour.
    soon, soon_time = with_time(values[held.latest(rows + lengths // 20)])
    middle, middle_time = with_time(values[held.latest(rows + lengths // 2)])
    start = np.where((20 * first_time < lengths) & (soon_time > first_time), soon, first)
    gives_way = held.rule.interval is None or 5 * first_time <= lengths
    chosen = np.where(gives_way & (2 * middle_time > lengths), middle, start)
    unknown = np.flatnonzero(np.isnan(held.at(rows)))
    chosen[unknown[np.isnan(held.at(rows[unknown] + lengths[unknown] // 2))]] = np.nan
    return chosen


def _sum(held: _Held, bounds: Times) -> Values:
    """Missing where a regular point lacks a reading, since the sum would be too small."""
    firsts, interval = held.latest(bounds) + 1, held.rule.interval
    sums = np.add.reduceat(np.append(held.readings.values, 0), firsts)[:-1]
    is_short = np.isnan(held.at(bounds[1:]))
    if interval is not None:
        due, came, beats = held.overdue()
        is_lost = 2 * (came - due) > beats
        is_short |= _overlaps(bounds[1:], bounds[1:], due, came - 1)
        is_short |= _overlaps(bounds[:-1] + 1, bounds[1:], due[is_lost], np.maximum(due, came - beats)[is_lost])
        is_short |= bounds[:-1] < held.readings.times[0] - interval
    return np.where(is_short, np.nan, np.where(np.diff(firsts) > 0, sums, 0))


def _change(held: _Held, bounds: Times) -> Values:
    """A level that is long overdue would give too little, and the next interval too much."""
    due, came, beats = held.overdue()
    is_stale = _overlaps(bounds, bounds, np.maximum(due, due - beats + held.step // 4), came - 1)
    return np.diff(np.where(is_stale, np.nan, held.at(bounds)))


def _difference(held: _Held, bounds: Times) -> Values:
    leaps, downs, ups = _meter_faults(held.readings.known(), is_causal=held.rule.role == "obs")
    is_void = _overlaps(bounds[:-1] + 1, bounds[1:], leaps, leaps) | _overlaps(bounds[1:], bounds[1:], downs, ups - 1)
    return np.where(is_void, np.nan, _change(held, bounds))


def _meter_faults(readings: Readings, *, is_causal: bool) -> tuple[Times, Times, Times]:
    """The times at which a cumulative meter moves by something other than use, and when it goes down and comes up.

    It falls when it is reset, and when it drops out, after which it leaps back. Until it moves again, only its fall
    before can tell which of the two it is doing.
    """
    times, values = np.append(readings.times, _FOREVER), readings.values
    falls = (np.flatnonzero(np.diff(values) < 0) + 1).tolist()
    leaps, ups, was_reset = list(falls), list[int](), False
    for fall, stop in zip(falls, [*falls[1:], len(values)], strict=False):
        high, low, rising = values[fall - 1], values[fall], values[fall:stop]
        moves, back = fall + int(rising.searchsorted(low, "right")), fall + int(rising.searchsorted(high))
        is_dropout = back < stop and values[back] - values[back - 1] >= (high - low) / 2
        if is_dropout:
            leaps.append(back)
        if is_causal or moves == len(values):
            ups.append(fall if was_reset else moves)
        else:
            ups.append(back if is_dropout else fall)
        # It only comes down from one reading that was far too high.
        if not is_causal and fall > 1 and values[fall - 2] <= low and high - low > low - values[fall - 2]:
            leaps.append(fall - 1)
        was_reset = not is_dropout
    return times[leaps], times[falls], times[ups]


def _overlaps(firsts: Times, lasts: Times, starts: Times, ends: Times) -> Mask:
    """Whether each span from `firsts` to `lasts` meets any from `starts` to `ends`. All ends are included."""
    is_span = starts <= ends
    begun = np.searchsorted(np.sort(starts[is_span]), lasts, side="right")
    return begun > np.searchsorted(np.sort(ends[is_span]), firsts)


_OVER_INTERVALS = {
    "last": lambda held, bounds: held.at(bounds[1:]),
    "mean": _mean,
    "angle": _angle,
    "sum": _sum,
    "change": _change,
    "difference": _difference,
}
