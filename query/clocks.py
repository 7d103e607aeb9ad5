"""The times of episodes with different clocks, as the columns of one table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..schema.format.segments import END_TIME, START_TIME
from ..schema.layout import DURATION, NAIVE

CLOCK = "__clock"
"""The column that names each episode's clock. It is there only where some episode has one."""


def clock_type(clock: str) -> pl.DataType:
    return pl.Duration("us") if clock == DURATION else pl.Datetime("us", None if clock == NAIVE else clock)


def time_series(name: str, times: NDArray[Any], dtype: pl.DataType) -> pl.Series:
    return pl.Series(name, times.view(np.int64)).cast(dtype)


def clocks_of(rows: pl.DataFrame) -> list[str]:
    return rows[CLOCK].drop_nulls().unique().sort().to_list() if CLOCK in rows.columns else []


def united_clocks(clocks: Iterable[str]) -> dict[str, tuple[pl.DataType, list[str]]]:
    """By the suffix of a column's name: its type, and the clocks whose times it holds.

    Several zones are shown in UTC. Zoned, naive and elapsed times cannot be compared, so they share no column.
    """
    clocks = sorted(set(clocks))
    zones = [clock for clock in clocks if clock not in (NAIVE, DURATION)]
    kinds = [(zones[0] if len(zones) == 1 else "UTC", zones)] if zones else []
    kinds += [(clock, [clock]) for clock in (NAIVE, DURATION) if clock in clocks]
    return {f"@{shown}" if place else "": (clock_type(shown), own) for place, (shown, own) in enumerate(kinds)}


def with_times(rows: pl.DataFrame) -> pl.DataFrame:
    """With `start_time` and `end_time` for their stored forms, unless a user's label has the name."""
    times = {
        name + suffix: pl.when(pl.col(CLOCK).is_in(own)).then(stored).cast(dtype)
        for suffix, (dtype, own) in united_clocks(clocks_of(rows)).items()
        for name, stored in (("start_time", START_TIME), ("end_time", END_TIME))
        if name + suffix not in rows.columns
    }
    names = [name for name in rows.columns if not name.startswith("__")]
    place = names.index("truncated") + 1
    return (rows.with_columns(**times) if times else rows)[[*names[:place], *times, *names[place:]]]


def time_spans(rows: pl.DataFrame) -> dict[str, tuple[Any, Any]]:
    """By clock, its first and last time."""
    spans = {}
    for clock in clocks_of(rows):
        own = rows.filter(pl.col(CLOCK) == clock).select(pl.col(START_TIME).min(), pl.col(END_TIME).max())
        spans[clock] = own.cast(clock_type(clock)).row(0)
    return spans


def span_text(clock: str, first: Any, last: Any) -> str:
    if clock == DURATION:
        return f"{first} to {last} elapsed"
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M}" + f" ({clock})" * (clock != NAIVE)
