"""`LiveLog`: a log's readings as they are pushed, and its rows, by the code that ingest made them with."""

import bisect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...schema.arrays import Indices
from ...schema.cells import Cells
from ...schema.format.logs import Log
from ...schema.grid import Uptime, grid_edges
from ...schema.instants import instant
from ...schema.layout import TIME
from ...schema.readings import Readings, Rule, row_values
from ...schema.times import Times, parse_duration
from .values import json_floats

_EARLIER_READINGS = 7  # A point's pace is that of its last five intervals.


class Rows(NamedTuple):
    """Those that are new, up to the one that is observed. None is a gap."""

    observations: dict[str, list[Any]]
    """By key, and `time`."""
    outcomes: dict[str, list[float | None]]
    """Actions and rewards by column. Where the episode goes on, they begin a row earlier."""
    goes_on: bool
    """Whether they follow the last observed row in one episode."""


class LiveLog:
    def __init__(self, log: Log) -> None:
        self.clock, self._rules, self._cells = log.clock, log.rules, Cells(log)
        self._every = parse_duration("every", log.options["every"])
        self._max_gap = log.max_gap or math.inf
        self._points: dict[str, tuple[list[int], list[float]]] = {}
        self._stretches: list[list[int]] = []
        """The first and the last reading between outages. It is kept apart, since old readings are forgotten."""

    @property
    def is_empty(self) -> bool:
        return not self._points

    def unheard(self) -> list[str]:
        """The observed points that have never been pushed."""
        return [rule.point for rule in self._rules if rule.role == "obs" and rule.point not in self._points]

    def push(self, time: Any, readings: Mapping[str, Any]) -> None:
        when, points = instant(time, self.clock), ((self._cells.point(name), name) for name in readings)
        numbers = [(point, self._cells.number(point, readings[name])) for point, name in points if point]
        for point, number in numbers:
            times, values = self._points.setdefault(point, ([], []))
            if times[(place := bisect.bisect_left(times, when)) : place + 1] != [when]:
                times.insert(place, when)
                values.insert(place, number)
            elif not math.isnan(number):  # As in a file, a value stands over a gap at the same time.
                values[place] = number
        if numbers:
            self._stretches = self._joined([*self._stretches, [when, when]])

    def _joined(self, spans: list[list[int]]) -> list[list[int]]:
        stretches = list[list[int]]()
        for start, end in sorted(spans):
            if stretches and start - stretches[-1][1] <= self._max_gap:
                stretches[-1][1] = max(stretches[-1][1], end)
            else:
                stretches.append([start, end])
        return stretches

    def row_at(self, time: Any) -> int:
        """The time of the last row at or before this one."""
        when = instant(time, self.clock)
        return int(grid_edges(when, when, self._every, self.clock)[-2])

    def rows(self, last: int | None, row: int, *, is_confirmed: bool) -> Rows:
        """From the `last` one that was observed, or else from where the readings allow. If that one `is_confirmed`
        and `row` is the next, the episode goes on whatever the readings lack."""
        points = {name: self._readings(name).between(-(2**62), row) for name in self._points}
        edges = grid_edges(self._first(points, row) if last is None else last, row, self._every, self.clock)
        # To be asked for a row shows that the logger runs.
        spans = [[start, min(end, row)] for start, end in self._stretches if start <= row]
        uptime, times = Uptime(*np.array(self._joined([*spans, [row, row]])).T), edges[1:-1]
        stretch = uptime.stretch_at(times)
        is_step, columns = (stretch[:-1] >= 0) & (stretch[:-1] == stretch[1:]), dict[Rule, list[Any]]()
        for rule in self._rules:
            readings = points.get(rule.point)
            values = row_values(readings, edges, uptime, rule) if readings else np.full(len(times), np.nan)
            if rule.role != "obs":
                values[-1] = np.nan
                is_step &= np.isfinite(values[:-1]) | (not readings)
            columns[rule] = json_floats(values)
        breaks = [] if is_confirmed and len(times) == 2 else np.flatnonzero(~is_step).tolist()
        first, goes_on = breaks[-1] + 1 if breaks else 0, last is not None and not breaks
        observations = {r.key: values[first + goes_on :] for r, values in columns.items() if r.role == "obs"}
        outcomes = {rule.column: values[first:] for rule, values in columns.items() if rule.role != "obs"}
        return Rows(observations | {TIME: times[first + goes_on :].tolist()}, outcomes, goes_on)

    def _first(self, points: Mapping[str, Readings], row: int) -> int:
        """Rows begin once every action is known."""
        known = [
            points[rule.point].known() if rule.point in points else None
            for rule in self._rules
            if rule.role == "action"
        ]
        return max(int(readings.times[0]) if readings else row for readings in known)

    def _readings(self, point: str) -> Readings:
        times, values = self._points[point]
        return Readings(np.array(times, np.int64), np.array(values, np.float64))

    def forget(self, row: int) -> None:
        """All that no row after this one depends on."""
        meters, kept = {rule.point for rule in self._rules if rule.how == "difference"}, set[int]()
        for point, (times, values) in self._points.items():
            if (first := bisect.bisect_right(times, row) - 1 - _EARLIER_READINGS) > 0:
                marks = _meter_marks(self._readings(point), first).tolist() if point in meters else []
                times[:first], values[:first] = [times[mark] for mark in marks], [values[mark] for mark in marks]
            kept.update(times if len(self._stretches) > 1 else times[:1])
        self._stretches = [span for span in self._stretches if any(span[0] <= time <= span[1] for time in kept)]

    def state(self) -> dict[str, Any]:
        points = {
            point: [list(times), json_floats(np.array(values))] for point, (times, values) in self._points.items()
        }
        return {"points": points, "stretches": [list(span) for span in self._stretches]}

    def load(self, state: Mapping[str, Any]) -> None:
        self._points = {p: (list(times), np.array(v, np.float64).tolist()) for p, (times, v) in state["points"].items()}
        self._stretches = [list(span) for span in state["stretches"]]


def _meter_marks(readings: Readings, stop: int) -> Indices:
    """Of the readings before `stop`, those that tell a reset from a dropout: the last ones, and those around each of
    the last two falls, around the first move after it, and around the return to the level before it."""
    rows: Times = np.flatnonzero(~np.isnan(readings.values[:stop]))
    values, marks = readings.values[rows], [len(rows) - 2, len(rows) - 1]
    falls = (np.flatnonzero(np.diff(values) < 0) + 1).tolist()[-2:]
    for fall, end in zip(falls, [*falls[1:], len(values)], strict=False):
        rising = values[fall:end]
        moves, back = rising.searchsorted(values[fall], "right"), rising.searchsorted(values[fall - 1])
        marks += [fall + int(offset) for offset in (-2, -1, 0, moves, back - 1, back)]
    return rows[sorted({mark for mark in marks if 0 <= mark < len(rows)})]
