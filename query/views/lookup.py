"""`Lookup`: a table that is joined to steps, and which of its rows holds at a time. It knows nothing of lakes."""

import base64
import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ...schema.arrays import Indices, run_starts
from ...schema.errors import DataError, listing, unknown_name
from ...schema.layout import DURATION, NAIVE, TIME, check_distinct
from ..clocks import clock_type, time_series
from .derive import storable
from .entries import ROLES

_DATES = "dates"
"""The clock of a table of days, which are local to whatever they are joined to."""
_GROUP = "__group"
_DAY = 86_400_000_000


@dataclass(frozen=True, eq=False)
class Lookup:
    """Rows lie by group, and within it by time. Times are in microseconds."""

    table: pl.DataFrame
    keys: pl.DataFrame
    """A row for each group, with its labels."""
    values: pl.DataFrame
    bounds: Indices
    """[groups + 1]: each group's first row."""
    clock: str | None = None
    starts: Indices | None = None
    ends: Indices | None = None
    """The last time at which each row may hold."""
    by_calendar: bool = False
    """Rows begin at midnight, and times are those on the wall, so that a row lasts through a day of 25 hours."""

    @staticmethod
    def of(table: pl.DataFrame | pl.LazyFrame, by: str | Sequence[str] = ()) -> "Lookup":
        if not isinstance(table, pl.DataFrame | pl.LazyFrame):
            raise TypeError(
                f"join takes a polars table, not a {type(table).__module__}.{type(table).__name__}. Make one, as with "
                "pl.read_csv(path) or pl.from_pandas(frame)."
            )
        table, labels = table.lazy().collect(), list(dict.fromkeys([by] if isinstance(by, str) else by))
        names = _value_names(table, labels)
        keys = [*labels, TIME] if TIME in table.columns else labels
        table = pl.DataFrame(
            [_plain(table[name]) for name in labels]
            + [storable(name.partition("_")[0], table[name], f"join: {name}") for name in names]
            + ([_as_times(table[TIME])] if TIME in keys else [])
        )
        table = _distinct_rows(table, keys, names)
        groups = table.select(pl.struct(labels).rle_id()).to_series().to_numpy() if labels else np.zeros(len(table))
        bounds = np.append(run_starts(groups), len(table))
        found = table, table[labels][bounds[:-1]] if labels else pl.DataFrame(), table[names].rechunk(), bounds
        return Lookup(*found, *_spans(table[TIME], bounds)) if TIME in keys else Lookup(*found)

    def as_text(self) -> str:
        return base64.b64encode(self.table.write_ipc(None, compression="zstd").getvalue()).decode()

    @staticmethod
    def from_text(text: str, by: Sequence[str]) -> "Lookup":
        return Lookup.of(pl.read_ipc(base64.b64decode(text)), by)

    def groups(self, labels: pl.DataFrame) -> Indices:
        """For each row of `labels`, the group that matches it, or -1."""
        if not self.keys.width:
            return np.zeros(len(labels), np.int64)
        pairs = [_comparable(_plain(labels[name]), self.keys[name]) for name in self.keys.columns]
        wanted, keys = (pl.DataFrame(list(side)) for side in zip(*pairs, strict=True))
        found = wanted.join(keys.with_row_index(_GROUP), keys.columns, "left", maintain_order="left")
        if len(found) > len(wanted):
            raise DataError(f"join: the table spells one value of {listing(keys.columns)} in two ways. Use one.")
        return found[_GROUP].cast(pl.Int64).fill_null(-1).to_numpy()

    def rows(self, groups: Indices, times: Indices | None = None, clock: str | None = None) -> Indices:
        """For each step, the latest row of its group that holds at its time on `clock`, or -1."""
        if self.starts is None or self.ends is None:
            return groups
        assert times is not None and clock is not None
        self.check_clock(clock)
        if self.by_calendar and clock != NAIVE:
            zone = clock if self.clock == _DATES else str(self.clock)
            times = _microseconds(time_series(TIME, times, clock_type(zone)).dt.replace_time_zone(None))
        found, order = np.full(len(groups), -1), np.argsort(groups, kind="stable")
        for steps in np.split(order, run_starts(groups[order])[1:]):
            if (group := groups[steps[0]]) >= 0:
                first, stop = self.bounds[group : group + 2]
                at = first + np.searchsorted(self.starts[first:stop], times[steps], side="right") - 1
                found[steps] = np.where((at >= first) & (times[steps] <= self.ends[at]), at, -1)
        return found

    def check_clock(self, clock: str) -> None:
        if (self.clock == DURATION) != (clock == DURATION):
            theirs, ours = ("counts seconds" if one == DURATION else "has dates" for one in (self.clock, clock))
            raise DataError(
                f"join: the table's `time` {theirs}, and the episodes' clock {ours}. Give it the same kind."
            )
        if self.clock == NAIVE != clock:
            raise DataError(
                f"join: the episodes' clock is in {clock}, and the table's `time` has no zone, so it may be local or "
                f"UTC. Say which, as with table.with_columns(pl.col('time').dt.replace_time_zone({clock!r}))."
            )
        if clock == NAIVE and self.clock not in (NAIVE, _DATES):
            raise DataError(
                f"join: the table's `time` is in {self.clock}, and the episodes' clock has no zone. Give their local "
                "time, as with pl.col('time').dt.convert_time_zone(THEIR_ZONE).dt.replace_time_zone(None)."
            )


def _value_names(table: pl.DataFrame, labels: list[str]) -> list[str]:
    for name in labels:
        if name == TIME or not isinstance(name, str):
            raise ValueError(f"join: `by` takes the names of labels, not {name!r}. A column `time` is always used.")
        if name not in table.columns:
            raise DataError(f"join: the table lacks a column of `by`. {unknown_name('column', name, table.columns)}")
    names = [name for name in table.columns if name != TIME and name not in labels]
    if unknown := [name for name in names if name.partition("_")[0] not in ROLES or not name.partition("_")[2]]:
        raise DataError(
            f"join: what the table's {listing(map(repr, unknown))} should be is not known. Begin a column's name with "
            "obs_, action_, reward_ or extra_, call the time `time`, and name labels in `by`. Drop the rest."
        )
    if not names:
        raise DataError(
            "join: the table has no column to add. Begin their names with obs_, action_, reward_ or extra_."
        )
    if TIME not in table.columns and not labels and len(table) > 1:
        raise DataError("join: nothing tells which row a step gets. Give the table a `time`, or name labels in `by`.")
    check_distinct(names)
    return names


def _plain(labels: pl.Series) -> pl.Series:
    """As a lake would keep them: text, numbers or bools."""
    if labels.dtype.is_float() or labels.dtype.is_decimal():
        return labels.cast(pl.String).cast(pl.Float64).fill_nan(None)  # A float32's 0.1 is 0.1.
    return labels if labels.dtype.is_integer() or labels.dtype == pl.Boolean else labels.cast(pl.String)


def _comparable(one: pl.Series, other: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A folder's name gives the label "7", where a CSV file gives 7."""
    if one.dtype == other.dtype:
        return one, other
    if {one.dtype, other.dtype} == {pl.Boolean(), pl.String()}:
        return one.cast(pl.String).str.to_lowercase(), other.cast(pl.String).str.to_lowercase()
    dtype = pl.Float64 if pl.Float64 in (one.dtype, other.dtype) else pl.Int128
    return one.cast(dtype, strict=False), other.cast(dtype, strict=False)


def _as_times(times: pl.Series) -> pl.Series:
    """Dates, or else whole microseconds. Finer times are rounded up, so that no row comes early."""
    dtype: Any = times.dtype
    if dtype == pl.String:
        return _parsed(times.str.strip_chars().replace("", None))
    if dtype.is_numeric():
        return (times.cast(pl.Float64).fill_nan(None) * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
    if dtype in (pl.Datetime, pl.Duration):
        later = times + pl.Series([999]).cast(pl.Duration("ns")) if dtype.time_unit == "ns" else times
        return later.dt.cast_time_unit("us")
    if dtype not in (pl.Date, pl.Null):
        raise DataError(f"join: the table's `time` must hold dates and times, or seconds, and not {dtype}.")
    return times


def _parsed(texts: pl.Series) -> pl.Series:
    try:
        times = [text and datetime.datetime.fromisoformat(text) for text in texts]
    except ValueError as error:
        raise DataError(
            f"join: the table's `time` is text, but not like 2031-03-01 12:00 ({error}). Parse it, as with "
            "pl.col('time').str.to_datetime('%m/%d/%Y %H:%M')."
        ) from None
    has_offset = {time.tzinfo is not None for time in times if time}
    if len(has_offset) > 1:
        raise DataError("join: some of the table's times have an offset, and some have none. Give all or none one.")
    found = pl.Series(TIME, times, clock_type("UTC" if True in has_offset else NAIVE))
    return found.dt.date() if (texts.str.len_chars() <= len("2031-03-01")).all() else found


def _distinct_rows(table: pl.DataFrame, keys: list[str], names: list[str]) -> pl.DataFrame:
    """Sorted. A row without one of its labels matches nothing, and an empty one says nothing."""
    if TIME in keys and (untimed := table.filter(table[TIME].is_null())).select(names).count().sum_horizontal().item():
        raise DataError(f"join: {len(untimed):,} of the table's rows have no `time`. Use table.drop_nulls('time').")
    table = (table.drop_nulls(keys).unique().sort(keys) if keys else table).rechunk()
    if table.is_empty():
        raise DataError("join: the table has no row to join.")
    if keys and len(twice := table.filter(table[keys].is_duplicated())):
        where = ", ".join(f"{name} {value}" for name, value in zip(keys, twice[keys].row(0), strict=True))
        raise DataError(
            f"join: the table has several rows for {where}, and they differ. Name in `by` the label that tells them "
            f"apart, or keep one, as with table.unique({keys!r}, keep='last')."
        )
    return table


def _spans(times: pl.Series, bounds: Indices) -> tuple[str, Indices, Indices, bool]:
    """The clock, when each row begins and ends to hold, and whether that is by the calendar."""
    dtype: Any = times.dtype
    if dtype == pl.Duration:
        starts = _microseconds(times)
        return DURATION, starts, starts + _usual_intervals(starts, bounds), False
    clock = _DATES if dtype == pl.Date else dtype.time_zone or NAIVE
    wall = times.cast(pl.Datetime("us")) if dtype == pl.Date else times.dt.replace_time_zone(None)
    by_calendar = not (_microseconds(wall) % _DAY).any()
    starts = _microseconds(wall if by_calendar else times)
    if by_calendar and (wall.dt.day() == 1).all():
        months = starts.view("datetime64[us]").astype("datetime64[M]")
        ends = months + _usual_intervals(months.view(np.int64), bounds)
        return clock, starts, ends.astype("datetime64[us]").view(np.int64), True
    return clock, starts, starts + _usual_intervals(starts, bounds), by_calendar


def _usual_intervals(starts: Indices, bounds: Indices) -> Indices:
    """By row, the median interval of its group. A group of one row takes that of the others."""
    intervals = [np.diff(own) for own in np.split(starts, bounds[1:-1])]
    if not len(pooled := np.concatenate(intervals)):
        raise DataError(
            "join: the table has a single time for each group, so how long a row holds is not known. Add the next row, "
            "or drop `time` to give every step that row."
        )
    usual = np.quantile(pooled, 0.5, method="lower")
    medians = [np.quantile(own, 0.5, method="lower") if len(own) else usual for own in intervals]
    return np.repeat(medians, np.diff(bounds))


def _microseconds(times: pl.Series) -> Indices:
    return times.to_physical().to_numpy()
