"""An expression over the steps of each episode: what it names, and what it gives."""

import difflib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl

from ...schema.arrays import Columns, Mask, run_rows
from ...schema.errors import DataError, listing, unknown_name
from ...schema.layout import DURATION, NAIVE, TIME
from ..cache import Result, key_of
from ..clocks import clock_type, clocks_of, time_series
from ..expressions import as_expression, evaluate, explained
from ..parts import Part
from ..selection import Selection
from ..steps import as_series, computable, polars_type
from ..syntax import identity, selectors_in, with_local_dates

_NEXT = "next_"
_MOST_LISTED = 6


class Formula:
    """`what` names it in messages."""

    def __init__(self, what: str, value: object, selection: Selection) -> None:
        if isinstance(value, bool | int | float):
            value = pl.lit(value)
        if not isinstance(value, pl.Expr | str):
            raise TypeError(f"{what} takes a polars expression or SQL, not a {type(value).__name__}.")
        self.what, self.text = what, repr(value) if isinstance(value, str) else str(value)
        self.expr, self.selection = as_expression(value), selection
        self._named = list(dict.fromkeys(self.expr.meta.root_names()))
        self._selectors, self._identity = selectors_in(self.expr), identity(self.expr)
        self._clocks = clocks_of(selection.rows)
        self._resolved: dict[str, tuple[list[str], list[str]]] = {}

    def lacking(self, hint_for: Iterable[str] = ()) -> str:
        """Which layouts lack what, if some do. It is an error if all do."""
        parts = {part.layout.id: part for part in self.selection.parts}
        lacks = {name: absent for name, part in sorted(parts.items()) if (absent := self._resolve(part)[1])}
        sources = {name: self._by_episode("source", parts[name])[0] for name in lacks}
        text = "; ".join(
            f"layout {name} lacks {listing(lacks[name], 5)}" + f" (as in {sources[name]})" * bool(sources[name])
            for name in list(lacks)[:_MOST_LISTED]
        ) + f"; and {len(lacks) - _MOST_LISTED:,} more layouts" * (len(lacks) > _MOST_LISTED)
        if len(lacks) < len(parts):
            return text if lacks else ""
        nowhere = [name for name in next(iter(lacks.values())) if all(name in absent for absent in lacks.values())]
        if not nowhere:
            raise DataError(f"{self.what}: no layout has all the columns that it names: {text}.")
        if nowhere[0] in hint_for:
            raise DataError(f"{self.what}: {nowhere[0]!r} is made by the same call. Make it in an earlier one.")
        if nowhere[0] == TIME:
            raise DataError(f"{self.what}: these episodes have no clock, and so no `time`. Use `step`.")
        known = dict.fromkeys(name for part in parts.values() for name in self._schema(part))
        # SQL reads obs_B1.OAT as a table and a column.
        dotted = difflib.get_close_matches(nowhere[0], [name for name in known if not name.isidentifier()], 1, 0.3)
        quoting = (
            f' In SQL, a name such as "{dotted[0]}" needs double quotes.' if dotted and self.text[0] in "'\"" else ""
        )
        raise DataError(f"{self.what}: {unknown_name('column', nowhere[0], known)}{quoting}")

    def applies_to(self, part: Part) -> bool:
        return not self._resolve(part)[1]

    def result(self, part: Part, purpose: str, compute: Callable[[], Columns]) -> Result:
        """What `compute` makes of this formula. It is not asked again for the same expression and inputs."""
        if self._identity is None:
            return Result.of(part.segment, None, compute)
        names, own = self._resolve(part)[0], self._own(part)
        steps = part.key([own[name] for name in names if name in own])
        labels = [self._by_episode(name, part) for name in names if name not in own and name != "step"]
        described = [(str(column.dtype), repr(column.to_physical().to_list())) for column in labels]
        return Result.of(part.segment, key_of(purpose, self._identity, names, steps, described), compute)

    def evaluate(self, part: Part, *, with_finals: bool = False) -> tuple[pl.Series, Mask]:
        """A value for each step, and where a column that it names has a gap.

        `with_finals` gives each episode one more row, of which only the observation is known.
        """
        inputs = self.inputs(part, with_finals)
        owners = pl.Series(np.repeat(np.arange(len(part.rows), dtype=np.uint32), part.lengths + with_finals))
        frame = pl.DataFrame(inputs or [owners])
        many = DataError(f"{self.what} must give one value for each step, and {self.text} does not.")
        if self.expr.meta.has_multiple_outputs() and len(frame.lazy().select(self.expr).collect_schema()) != 1:
            raise many
        with explained(frame.columns, f"{self.what}: "):
            try:
                # The streaming engine sums float32 in float32.
                within = with_local_dates(self.expr, frame.schema).over(pl.lit(owners.set_sorted())).alias("__value")
                values = frame.lazy().with_columns(within).collect(engine="in-memory")["__value"]
            except pl.exceptions.ShapeError:
                raise many from None
        if isinstance(values.dtype, pl.List | pl.Struct):
            raise many
        gaps = np.zeros(len(owners), bool)
        for column in inputs:
            if column.has_nulls():
                gaps |= column.is_null().to_numpy()
        return values, gaps

    def _own(self, part: Part) -> dict[str, str]:
        """The names that stand for a step column, and for which."""
        own = {field.name: field.name for field in part.layout.fields} | ({TIME: TIME} if self._clocks else {})
        return own | {_NEXT + field.name: field.name for field in part.layout.observed}

    def _schema(self, part: Part) -> dict[str, Any]:
        types = {field.name: polars_type(field) for field in part.layout.fields} | {TIME: pl.Datetime()}
        steps = {name: types[column] for name, column in self._own(part).items()} | {"step": pl.Int64}
        return steps | {name: dtype for name, dtype in self.selection.episodes.schema.items() if name not in steps}

    def _resolve(self, part: Part) -> tuple[list[str], list[str]]:
        """The columns that it names, and those of them that this layout lacks."""
        if part.layout.id not in self._resolved:
            schema = self._schema(part)
            names, absent = list(self._named), [name for name in self._named if name not in schema]
            # A pattern means the step columns, so that obs_x and next_obs_x are not both taken.
            scopes = {field.name: schema[field.name] for field in part.layout.fields}, schema
            for selector in self._selectors:
                matches = next(filter(None, (_matches(selector, scope) for scope in scopes)), [])
                names += matches
                absent += [] if matches else [str(selector)]
            self._resolved[part.layout.id] = [name for name in schema if name in names], absent
        return self._resolved[part.layout.id]

    def _by_episode(self, name: str, part: Part) -> pl.Series:
        column, clock = evaluate(self.selection.episodes, name).gather(part.chosen), part.segment.clock
        is_zoned = (
            isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone and clock not in (None, NAIVE, DURATION)
        )
        return (column.dt.convert_time_zone(str(clock)) if is_zoned else column).alias(name)

    def _times(self, part: Part, with_finals: bool) -> pl.Series:
        """By the part's own clock. A final observation that is no stored step comes one step's time after the last."""
        if not part.segment.clock:
            return pl.Series(dtype=clock_type(self._clocks[0])).clear(int((part.lengths + with_finals).sum()))
        times, dtype = part.read([TIME])[TIME].view(np.int64), clock_type(part.segment.clock)
        if not with_finals:
            return time_series(TIME, times, dtype)
        stops = part.starts + part.lengths
        finals = 2 * times[stops - 1] - times[stops - 2]
        if following := part.following([TIME]):
            finals[part.after > 0] = following[TIME].view(np.int64)
        untimed = self.untimed_finals(part)
        finals[untimed] = times[stops - 1][untimed] + 1  # Any later time will do, but rolling windows refuse a null.
        return time_series(TIME, np.insert(times, stops, finals), dtype)

    def untimed_finals(self, part: Part) -> Mask:
        """Episodes of a single step, if it needs the time of their final observation: nothing tells that."""
        return (part.lengths == 1) & (part.after == 0) & (TIME in self._resolve(part)[0] and TIME in self._own(part))

    def inputs(self, part: Part, with_finals: bool = False) -> list[pl.Series]:
        """The columns that it names, as it sees them."""
        names, own = self._resolve(part)[0], self._own(part)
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
            return self._by_episode(name, part).gather(np.repeat(np.arange(len(lengths)), lengths))

        return [computable(column(name).alias(name)) for name in names]


def _matches(selector: pl.Expr, schema: dict[str, Any]) -> list[str]:
    try:
        return pl.LazyFrame(schema=schema).select(selector).collect_schema().names()
    except pl.exceptions.ColumnNotFoundError:
        return []
