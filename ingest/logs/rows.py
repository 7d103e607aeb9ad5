"""A log on its grid: the value of every feature in every row, and the runs of rows that are episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError, counted, listing
from ...schema.grid import Uptime, grid_edges
from ...schema.readings import Readings, Rule, Values, row_values
from ...schema.sizes import size_text
from ...schema.system import free_memory
from ...schema.times import DAY, Times, parse_duration, time_text
from ..infer.log_points import find_uptime
from ..options import Options

_STRAY_YEARS = 20
_WORKING_COLUMNS = 16


class NoStepError(DataError):
    """The readings are sound, but make no step. One that `is_early` only waits for more of them."""

    def __init__(self, text: str, *, is_early: bool = False) -> None:
        super().__init__(text)
        self.is_early = is_early


@dataclass(frozen=True)
class Rows:
    """The rows lie at `edges[1:-1]`, and `values` is [rules, rows]."""

    rules: list[Rule]
    clock: str
    max_gap: int | None
    uptime: Uptime
    edges: Times
    values: Values
    is_step: Mask
    starts: Indices
    ends: Indices
    has_final: Mask

    @property
    def times(self) -> Times:
        return self.edges[1:-1]

    def of_role(self, role: str) -> list[tuple[Rule, Values]]:
        return [pair for pair in zip(self.rules, self.values, strict=True) if pair[0].role == role]


def put_on_grid(
    points: Mapping[str, Readings], rules: list[Rule], clock: str, options: Options, leap_days: Sequence[int] = ()
) -> Rows:
    """`points` are those that the rules name. `leap_days` are the noons of days that the log's calendar lacks."""
    if not leap_days:
        return _rows(points, rules, clock, options)
    closed = {n: Readings(p.times - DAY * np.searchsorted(leap_days, p.times), p.values) for n, p in points.items()}
    rows, midnights = _rows(closed, rules, clock, options), leap_days - DAY * np.arange(len(leap_days)) - DAY // 2
    edges, starts, ends = (
        t + DAY * midnights.searchsorted(t) for t in (rows.edges, rows.uptime.starts, rows.uptime.ends)
    )
    return replace(rows, edges=edges, uptime=Uptime(starts, ends))


def _rows(points: Mapping[str, Readings], rules: list[Rule], clock: str, options: Options) -> Rows:
    every = parse_duration("every", options.every)
    given = parse_duration("max_gap", options.max_gap).microseconds if options.max_gap else None
    _check_strays(points, clock)
    uptime, max_gap = find_uptime(points, rules, every.microseconds, given)
    first, last = max(first_value(points[r.point], r) for r in rules if r.role == "action"), int(uptime.ends[-1])
    _check_size(points, first, last, clock, len(rules), options)
    edges = grid_edges(first, last, every, clock)
    if len(edges) < 3:
        raise NoStepError(
            f"no multiple of {options.every} lies between {time_text(first, clock)}, when every action is known, and "
            f"the last reading at {time_text(last, clock)}.",
            is_early=True,
        )
    values = np.empty((len(rules), len(edges) - 2))
    stretch = uptime.stretch_at(edges[1:-1])
    is_step = stretch >= 0
    for rule, row in zip(rules, values, strict=True):
        row[:] = row_values(points[rule.point], edges, uptime, rule)
        missing = ~np.isfinite(row)
        row[missing] = np.nan  # One bit pattern, since ids are hashes of the values.
        if rule.role != "obs":
            is_step &= ~missing
    goes_on = np.append(stretch[1:] == stretch[:-1], False)
    joined = is_step & goes_on & np.append(is_step[1:], False)
    starts, ends = np.flatnonzero(is_step & ~np.append(False, joined[:-1])), np.flatnonzero(is_step & ~joined) + 1
    rows = Rows(rules, clock, max_gap, uptime, edges, values, is_step, starts, ends, goes_on[ends - 1])
    if not len(starts):
        needed = rows.of_role("action") + rows.of_role("reward")
        never = listing([rule.point for rule, row in needed if np.isnan(row).all()] or ["some action or reward"])
        raise NoStepError(
            f"it has no step: in each of its {counted(len(is_step), 'row')}, {never} is missing, or there is an "
            "outage. Check the points with --dry-run, and --every, --hold and --max-gap.",
            is_early=len(is_step) == 1,
        )
    return rows


def first_value(readings: Readings, rule: Rule) -> int:
    known = ~np.isnan(readings.values)
    if not known.any():
        raise NoStepError(f"the action {rule.point!r} has no value in any reading. Leave it out of --key action.")
    return int(readings.times[np.argmax(known)])


def _check_strays(points: Mapping[str, Readings], clock: str) -> None:
    """A device that has lost its clock starts again from 1970, or from 2000."""
    limit, times = _STRAY_YEARS * 365 * DAY, [readings.times for readings in points.values()]
    if (
        max(t[-1] for t in times) - min(t[0] for t in times) <= limit
        or len((eras := Uptime.of(times, limit)).starts) == 1
    ):
        return
    spans = list(zip(eras.starts.tolist(), eras.ends.tolist(), strict=True))
    counts = [{name: len(readings.between(*span)) for name, readings in points.items()} for span in spans]
    span, strays = min(zip(spans, counts, strict=True), key=lambda era: sum(era[1].values()))
    raise DataError(
        f"{listing((repr(name) for name, count in strays.items() if count), 4)} has "
        f"{counted(sum(strays.values()), 'stray reading')} at {time_text(span[0], clock)}, more than the limit of "
        f"{_STRAY_YEARS} years from the rest, and the rows would span all that time. Correct or delete the time."
    )


def _check_size(
    points: Mapping[str, Readings], first: int, last: int, clock: str, width: int, options: Options
) -> None:
    count, limit = (last - first) // parse_duration("every", options.every).microseconds + 1, options.limits.rows
    size, free = count * (width + _WORKING_COLUMNS) * 8, free_memory()
    if count > limit or size > free:
        span = f"from {time_text(first, clock)} to {time_text(last, clock)}"
        grid = f"a row every {options.every} {span} makes {count:,} rows"
        parts = Uptime.of((readings.times for readings in points.values()), (last - first) // 2)
        silence = "".join(
            f" Nothing was read from {time_text(before, clock)} to {time_text(after, clock)}, so check those times."
            for before, after in zip(parts.ends[:-1].tolist(), parts.starts[1:].tolist(), strict=True)
            if before >= first
        )
        needs = f"{counted(width, 'point')}, or {size_text(size)}"
        if count > limit:
            raise DataError(
                f"{grid}, over the limit of {limit:,} (with {needs}).{silence} Choose a longer --every (every=...), "
                "or raise --max-rows (limits=Limits(rows=...))."
            )
        raise DataError(
            f"{grid} of {needs}, and only {size_text(free)} of memory is free.{silence} Choose a longer --every "
            "(every=...), or fewer points."
        )
    options.limits.check_features(width)
    options.limits.check_bytes(count * width * 8)
