"""`LiveColumns`: the expressions of `with_columns`, evaluated on an episode that is still going on."""

import contextlib
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...schema.errors import DataError, listing
from ..expressions import as_expression, explained
from ..steps import computable
from ..syntax import selectors_in, with_local_dates
from .lineage import Lineage

Call = Mapping[str, pl.Expr | str]
Row = dict[str, Any]

_NEXT = "next_"
_ROLES = ("obs_", "action_", "reward_", "extra_")


class _Computation(NamedTuple):
    name: str
    expr: pl.Expr
    inputs: list[str]


@dataclass(frozen=True)
class Steps:
    """An episode so far. Adding to it gives another, so a refused step changes nothing."""

    plan: list[list[_Computation]]
    lacking: dict[str, str]
    """Why each other column cannot be computed."""
    finished: pl.DataFrame
    last: Row = field(default_factory=dict)

    def computes(self, name: str) -> bool:
        return any(name == computation.name for call in self.plan for computation in call)

    def confirmed(self, values: Row) -> "Steps":
        """With the last step's actions, and those rewards that are known."""
        return replace(self, last=self.last | values)


class LiveColumns:
    """`columns` is what one call of `with_columns` was given, or a list of those. `outcomes` are the names of the
    actions and rewards."""

    def __init__(self, columns: Call | Sequence[Call], lineage: Lineage, outcomes: Sequence[str]) -> None:
        calls = [columns] if isinstance(columns, Mapping) else columns
        if not isinstance(calls, Sequence) or not all(isinstance(call, Mapping) for call in calls):
            raise TypeError("columns is the dict that was given to with_columns, or a list of those for several calls.")
        self._calls = [{name: _expression(name, value) for name, value in call.items()} for call in calls]
        self._lineage, self._outcomes = lineage, list(outcomes)
        self.names = list(dict.fromkeys(name for call in self._calls for name in call))

    def observed(self, steps: Steps | None, now: Row) -> tuple[Steps, Row, Row]:
        """The episode with one more observation; and the derived columns in this step, and in the one before."""
        steps = steps or self._planned(now)
        now = now | {"step": len(steps.finished) + bool(steps.last)}
        if absent := [name for name in steps.finished.columns if name not in now and name not in self._outcomes]:
            raise ValueError(f"The obs lacks {listing(absent)}, which columns= names. A sensor that is out is NaN.")
        now = {name: now[name] for name in steps.finished.columns if name in now and name not in self._outcomes}
        schema, rows = steps.finished.schema, [row for row in (steps.last, now) if row]
        added = [_series(name, [row.get(name) for row in rows], dtype) for name, dtype in schema.items()]
        frame = pl.concat([steps.finished, pl.DataFrame(added)], how="vertical_relaxed", rechunk=True)
        columns, made = {column.name: column for column in frame}, []
        for call in steps.plan:
            columns |= _evaluated(call, columns)
            made += [computation.name for computation in call]
        present, before = ({name: columns[name][-back] for name in made if len(frame) >= back} for back in (1, 2))
        return replace(steps, finished=frame.head(-1), last=now), present, before

    def _planned(self, now: Row) -> Steps:
        """What can be computed from the names in a first observation."""
        given = {name: self._dtype(name, now.get(name, 0.0)) for name in (*now, *self._outcomes)}
        given["step"] = pl.Int64()
        known, plan, lacking, changed = dict(given), [], {}, set()
        for call in self._calls:
            before = dict(known)
            plan.append([])
            for name, expr in call.items():
                inputs = _inputs(expr, before)
                absent = [one for one in inputs if one.removeprefix(_NEXT) not in known]
                if name.startswith("action_"):
                    changed.add(name)
                elif name in self._lineage.ahead:
                    lacking[name] = "it depends on more than the steps so far"
                elif absent:
                    lacking[name] = f"it needs {listing(absent)}, which observe must be given by name"
                elif stored := [
                    one
                    for one in inputs
                    if one.startswith("action_") and one in self.names and one not in changed - call.keys()
                ] + [one for one in inputs if one == name and one.startswith("reward_")]:
                    lacking[name] = f"it needs the stored {listing(stored)}, and confirm takes the view's"
                else:
                    plan[-1].append(_Computation(name, with_local_dates(expr, pl.Schema(known)), inputs))
                    known.setdefault(name, pl.Float64())
        used = {name.removeprefix(_NEXT) for call in plan for one in call for name in one.inputs}
        schema = {name: dtype for name, dtype in given.items() if name in (*used, *self._outcomes, "step")}
        return Steps(plan, lacking, pl.DataFrame(schema=schema))

    def _dtype(self, name: str, value: Any) -> pl.DataType:
        """That of the stored column, so that comparisons and divisions come out as they did there."""
        stored = self._lineage.dtypes.get(name, "")
        if stored == "bool" or (not stored and isinstance(value, bool | np.bool_)):
            return pl.Boolean()
        if "int" in stored or (not stored and isinstance(value, numbers.Integral)):
            return pl.Int64()
        if isinstance(value, numbers.Real):
            return pl.Float32() if stored == "float32" else pl.Float64()
        return pl.Series([value]).dtype


def _expression(name: str, value: Any) -> pl.Expr:
    if not isinstance(name, str) or not name.startswith(_ROLES):
        raise DataError(f"The column {name!r} needs a role. Name it as for with_columns, such as obs_{name}.")
    if not isinstance(value, pl.Expr | str | numbers.Real):
        raise TypeError(f"{name} takes a polars expression or SQL, not a {type(value).__name__}.")
    return as_expression(value) if isinstance(value, pl.Expr | str) else pl.lit(value)


def _inputs(expr: pl.Expr, known: Mapping[str, pl.DataType]) -> list[str]:
    """As in a view, a pattern means the step columns if it matches any."""
    names = expr.meta.root_names()
    steps = {name: dtype for name, dtype in known.items() if name.startswith(_ROLES)}
    following = {_NEXT + name: dtype for name, dtype in known.items() if name.startswith("obs_")}
    for selector in selectors_in(expr):
        found = (_matches(selector, scope) for scope in (steps, {**known, **following}))
        names += next(filter(None, found), [str(selector)])
    return list(dict.fromkeys(names))


def _matches(selector: pl.Expr, scope: Mapping[str, pl.DataType]) -> list[str]:
    with contextlib.suppress(pl.exceptions.ColumnNotFoundError):
        return pl.LazyFrame(schema=scope).select(selector).collect_schema().names()
    return []


def _series(name: str, values: list[Any], dtype: pl.DataType) -> pl.Series:
    if not dtype.is_numeric() and dtype != pl.Boolean:
        return pl.Series(name, values, dtype)
    values = [float(value) if value is not None and math.isfinite(value) else None for value in values]
    if dtype.is_float() or any(value and value % 1 for value in values):
        return pl.Series(name, values, dtype if dtype.is_float() else pl.Float64)
    return pl.Series(name, values, pl.Float64).cast(dtype)


def _evaluated(call: list[_Computation], columns: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """Each sees the columns as they were before the call, and those that are new in it."""
    made: dict[str, pl.Series] = {}
    for name, expr, names in call:
        known = made | dict(columns)
        inputs = [known[one] if one in known else known[one.removeprefix(_NEXT)].shift(-1).alias(one) for one in names]
        frame = pl.DataFrame(inputs or [columns["step"]])
        with explained(frame.columns, f"{name}: "):
            made[name] = computable(frame.with_columns(expr.alias("__value"))["__value"].alias(name))
        if name.startswith("reward_"):
            made[name] = _reward(made[name], inputs, columns.get(name))
    return made


def _reward(values: pl.Series, inputs: Collection[pl.Series], confirmed: pl.Series | None) -> pl.Series:
    """Missing wherever a column that it names has a gap, unless it was confirmed."""
    values = values.cast(pl.Float64)
    gaps = [column.is_null().to_numpy() for column in inputs if column.has_nulls()]
    values = values.set(pl.Series(np.any(gaps, axis=0)), None) if gaps else values  # pyright: ignore[reportArgumentType]
    return values if confirmed is None else confirmed.cast(pl.Float64).zip_with(confirmed.is_not_null(), values)
