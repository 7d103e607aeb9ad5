"""`Scope`: the columns that the expressions of one call may name, and their values."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from ...schema.arrays import Indices, Mask, run_rows
from ...schema.layout import DURATION, NAIVE, TIME, Layout
from ..clocks import clock_type, clocks_of, time_series
from ..expressions import evaluate
from ..parts import Part
from ..selection import Selection
from ..steps import as_series, computable, polars_type

_NEXT = "next_"


class Scope:
    def __init__(self, selection: Selection) -> None:
        self.selection, self._clocks = selection, clocks_of(selection.rows)
        self._own = {name: self._own_names(layout) for name, layout in selection.layouts.items()}
        steps = {"step", *(name for own in self._own.values() for name in own)}
        # A step column's name means it in every layout, also where a label has that name.
        self.episode_columns = {name: dtype for name, dtype in selection.episodes.schema.items() if name not in steps}
        self._schemas: dict[str, dict[str, Any]] = {}
        self._shared: tuple[Part, list[str], dict[bool, dict[str, pl.Series]]] | None = None

    def own(self, part: Part) -> dict[str, str]:
        """The names that stand for a step column, and for which."""
        return self._own[part.layout.id]

    def schema(self, part: Part) -> dict[str, Any]:
        if part.layout.id not in self._schemas:
            types = {field.name: polars_type(field) for field in part.layout.fields} | {TIME: pl.Datetime()}
            steps = {name: types[column] for name, column in self.own(part).items()} | {"step": pl.Int64}
            self._schemas[part.layout.id] = steps | self.episode_columns
        return self._schemas[part.layout.id]

    def by_episode(self, name: str, part: Part) -> pl.Series:
        column, clock = evaluate(self.selection.episodes, name).gather(part.chosen), part.segment.clock
        is_zoned = (
            isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone and clock not in (None, NAIVE, DURATION)
        )
        return (column.dt.convert_time_zone(str(clock)) if is_zoned else column).alias(name)

    def columns(self, part: Part, names: Sequence[str], with_finals: bool) -> list[pl.Series]:
        """`with_finals` gives each episode one more row, of which only the observation is known."""
        if self._shared is None or self._shared[0] is not part:
            return list(self._read(part, names, with_finals).values())
        _, all_names, held = self._shared
        if with_finals not in held:
            held[with_finals] = self._read(part, all_names, with_finals)
        return [held[with_finals][name] for name in names]

    @contextlib.contextmanager
    def sharing(self, part: Part, names: Iterable[str]) -> Iterator[None]:
        """Read these columns together, if any is asked for: opening a file costs more, the more columns it has."""
        self._shared = part, list(dict.fromkeys(names)), {}
        try:
            yield
        finally:
            self._shared = None

    def _own_names(self, layout: Layout) -> dict[str, str]:
        own = {field.name: field.name for field in layout.tabular} | ({TIME: TIME} if self._clocks else {})
        return own | {_NEXT + field.name: field.name for field in layout.observed if field.name in own}

    def _read(self, part: Part, names: Sequence[str], with_finals: bool) -> dict[str, pl.Series]:
        own = self.own(part)
        stored = list(dict.fromkeys(own[name] for name in names if name in own))
        columns = part.read([name for name in stored if name != TIME])
        continued = [own[name] for name in names if name in own and (with_finals or own[name] != name)]
        known, finals = part.finals(continued) if continued else (np.zeros(len(part.rows), bool), {})
        lengths = part.lengths + with_finals
        starts, count = np.cumsum(lengths) - lengths, int(part.lengths.sum())

        def rows(name: str, shift: int) -> pl.Series:
            """The column `shift` steps later. The final observations lie behind the steps, and a null behind them."""
            column = as_series(name, columns[name])
            if not (shift or with_finals):
                return column
            null = count + len(known) * (name in finals)
            at = run_rows(part.starts + shift, lengths)
            if with_finals and shift:
                at[starts + lengths - 1] = null
            at[starts + part.lengths - shift] = np.where(known & (name in finals), count + np.arange(len(known)), null)
            ends = [as_series(name, finals[name])] if name in finals else []
            return pl.concat([column, *ends, column.clear(1)], rechunk=True).gather(at)

        def column(name: str) -> pl.Series:
            if name == TIME and name in own:
                return self._times(part, with_finals)
            if name in own:
                return rows(own[name], int(own[name] != name))
            if name == "step":
                return pl.Series(run_rows(np.zeros_like(lengths), lengths))
            return self.by_episode(name, part).gather(np.repeat(np.arange(len(lengths)), lengths))

        return {name: computable(column(name).alias(name)) for name in names}

    def _times(self, part: Part, with_finals: bool) -> pl.Series:
        """By the part's own clock."""
        if not part.segment.clock:
            return pl.Series(dtype=clock_type(self._clocks[0])).clear(int((part.lengths + with_finals).sum()))
        return time_series(TIME, step_times(part, with_finals), clock_type(part.segment.clock))


def step_times(part: Part, with_finals: bool) -> Indices:
    """In microseconds. A final observation that is no stored step comes one step's time after the last."""
    times = part.read([TIME])[TIME].view(np.int64)
    if not with_finals:
        return times
    stops = part.starts + part.lengths
    finals = 2 * times[stops - 1] - times[stops - 2]
    if following := part.following([TIME]):
        finals[part.after > 0] = following[TIME].view(np.int64)
    untimed = untimed_finals(part)
    finals[untimed] = times[stops - 1][untimed] + 1  # Any later time will do, but rolling windows refuse a null.
    return np.insert(times, stops, finals)


def untimed_finals(part: Part) -> Mask:
    """Episodes of a single step: nothing tells the time of their final observation."""
    return (part.lengths == 1) & (part.after == 0)
