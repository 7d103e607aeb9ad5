"""Cutting episodes into pieces, by a condition, a number of steps or the calendar."""

from dataclasses import replace

import numpy as np
import polars as pl

from ...schema.arrays import Columns, Indices, Mask, run_rows, run_starts
from ...schema.errors import DataError, whole_number
from ...schema.layout import DURATION, TIME
from ...schema.times import HOUR, Duration, parse_duration
from ..cache import Result, key_of
from ..clocks import clock_type, time_series
from ..parts import Part
from ..selection import Selection
from .formula import Formula
from .scope import Scope
from .table import check_not_empty, view_of


def keep_steps(selection: Selection, condition: pl.Expr | str) -> Selection:
    check_not_empty(selection)
    formula = Formula("keep_steps", condition, Scope(selection))
    formula.check()

    def kept(part: Part) -> Part:
        def compute() -> Columns:
            values = formula.evaluate(part)[0]
            if values.dtype != pl.Boolean:
                raise DataError(f"keep_steps must be true or false for each step, but this gives {values.dtype}.")
            return dict(zip(("starts", "stops"), kept_runs(part, values.fill_null(False).to_numpy()), strict=True))

        return pieces(part, *formula.result(part, "runs", compute).read("starts", "stops"))

    parts = [kept(part) for part in selection.parts]
    return view_of(selection, parts, f"keep_steps({formula.text})", cut=True, cause="the condition is never true")


def cut(selection: Selection, every: int | str) -> Selection:
    check_not_empty(selection)
    if isinstance(every, str):
        period = _period(selection, every)
        cuts = [_by_calendar(part, period) for part in selection.parts]
    else:
        cuts = [_by_steps(part, whole_number("every", every)) for part in selection.parts]
    parts = [
        pieces(part, at, np.append(at[1:], part.lengths.sum())) for part, at in zip(selection.parts, cuts, strict=True)
    ]
    return view_of(selection, parts, f"cut({every!r})", cut=True)


def _by_steps(part: Part, size: int) -> Indices:
    size = min(size, int(part.lengths.max()))
    counts = -(-part.lengths // size)
    return np.repeat(part.starts, counts) + size * run_rows(np.zeros_like(counts), counts)


def _period(selection: Selection, every: str) -> Duration:
    period = parse_duration("cut takes a number of steps, or its `every`", every)
    if without := sum(len(part.rows) for part in selection.parts if not part.segment.clock):
        raise DataError(
            f"cut({every!r}) needs `time`, and {without:,} of these {len(selection.rows):,} episodes have no clock. "
            "Cut by a number of steps, or select those with a start_time."
        )
    if period.unit == "mo" and any(part.segment.clock == DURATION for part in selection.parts):
        raise DataError(f"cut({every!r}) needs dates, and the clock here counts seconds. Cut by days, as with '30d'.")
    return period


def _by_calendar(part: Part, period: Duration) -> Indices:
    every = f"{period.count}{period.unit}" if period.unit else f"{period.microseconds}us"

    def compute() -> Columns:
        times, clock = part.read([TIME])[TIME].view(np.int64), str(part.segment.clock)
        if clock == DURATION:
            return {"starts": np.union1d(part.starts, run_starts(times // period.microseconds))}
        # By the clock on the wall: where that is put back to midnight, the day does not begin again.
        wall = time_series(TIME, times, clock_type(clock)).dt.replace_time_zone(None)
        starts = np.union1d(part.starts, run_starts(wall.dt.truncate(every).to_physical().to_numpy()))
        if period.microseconds <= HOUR:  # The repeated hour is another hour.
            starts = np.union1d(starts, run_starts(wall.to_physical().to_numpy() - times))
        return {"starts": starts}

    return Result.of(part.segment, key_of("periods", every, part.key([TIME])), compute).read("starts")[0]


def kept_runs(part: Part, is_kept: Mask) -> tuple[Indices, Indices]:
    """Where each unbroken run of kept steps starts and stops, among the part's steps."""
    joined = np.concatenate([[False], is_kept[1:] & is_kept[:-1], [False]])
    joined[part.starts] = False
    return np.flatnonzero(is_kept & ~joined[:-1]), np.flatnonzero(is_kept & ~joined[1:]) + 1


def pieces(part: Part, starts: Indices, stops: Indices) -> Part:
    """An episode for each of these runs of the part's steps. Each is `chosen` where its parent was."""
    owners = np.searchsorted(part.starts, starts, side="right") - 1
    parents, skipped = part.take(owners, part.chosen[owners]), starts - part.starts[owners]
    return replace(
        parents,
        offsets=parents.offsets + skipped,
        lengths=stops - starts,
        before=parents.before + skipped,
        after=parents.after + parents.lengths - skipped - (stops - starts),
    )
