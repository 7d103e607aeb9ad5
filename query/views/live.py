"""`LiveColumns`: the expressions of `with_columns`, evaluated on an episode that is still going on."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...schema.arrays import Floats
from ...schema.errors import DataError, listing
from ..expressions import as_expression, explained
from ..mending import mended
from ..steps import computable
from ..syntax import selectors_in
from .formula import matches
from .lineage import Lineage

Call = Mapping[str, pl.Expr | str]
Row = dict[str, Any]
Types = Mapping[str, Any]

_NEXT = "next_"
_ROLES = ("obs_", "action_", "reward_", "extra_")
_NUMPY_TYPES = {pl.Float32(): np.float32, pl.Float64(): np.float64, pl.Int64(): np.int64, pl.Boolean(): np.bool_}


class _Query(NamedTuple):
    """Expressions that are evaluated together, since each query costs more than an episode's rows do."""

    exprs: dict[str, pl.Expr]
    inputs: dict[str, Any]
    patterns: list[tuple[pl.Expr, list[str]]]
    """Each pattern, with the columns that it must match."""


@dataclass(frozen=True)
class Steps:
    """An episode so far. Adding to it gives another, so a refused step changes nothing."""

    plan: list[list[_Query]]
    lacking: dict[str, str]
    """Why each other column cannot be computed."""
    types: Types
    """Of the rows of `values`, which are [columns, steps], with NaN for what is not known."""
    values: Floats
    others: dict[str, pl.Series] = field(default_factory=dict)
    """Times and text."""

    def computes(self, name: str) -> bool:
        return any(name in query.exprs for call in self.plan for query in call)

    def confirmed(self, outcome: Row) -> "Steps":
        """With the last step's actions, and those rewards that are known."""
        values = self.values.copy()
        values[:, -1] = [outcome.get(name, old) for name, old in zip(self.types, values[:, -1], strict=True)]
        return replace(self, values=values)


class LiveColumns:
    """`columns` is what one call of `with_columns` was given, or a list of those. `outcomes` are the names of the
    actions and rewards."""

    def __init__(self, columns: Call | Sequence[Call], lineage: Lineage, outcomes: Sequence[str]) -> None:
        calls = [columns] if isinstance(columns, Mapping) else columns
        if not isinstance(calls, Sequence) or not all(isinstance(call, Mapping) for call in calls):
            raise TypeError("columns is the dict that was given to with_columns, or a list of those for several calls.")
        self._calls = [{name: _expression(name, value) for name, value in call.items()} for call in calls]
        self._lineage, self._outcomes = lineage, dict.fromkeys(outcomes, math.nan)
        self.names = list(dict.fromkeys(name for call in self._calls for name in call))

    def observed(self, steps: Steps | None, now: Row) -> tuple[Steps, Row, Row]:
        """The episode with one more observation; and the derived columns in this step, and in the one before."""
        now = now | self._outcomes | {"step": steps.values.shape[1] if steps else 0}
        steps = steps or self._planned(now)
        if absent := [name for name in (*steps.types, *steps.others) if name not in now]:
            raise ValueError(f"The obs lacks {listing(absent)}, which columns= names. A sensor that is out is NaN.")
        row = np.array([now[name] for name in steps.types], np.float64)
        values = np.column_stack([steps.values, np.where(np.isfinite(row), row, np.nan)])
        others = {n: pl.concat([s, pl.Series(n, [now[n]], s.dtype)], rechunk=True) for n, s in steps.others.items()}
        steps, made = replace(steps, values=values, others=others), {}
        for call in steps.plan:
            earlier = dict(made)
            for query in call:
                # As in one call of with_columns, a column that the call overwrites is still the old one.
                known = {name: made[name] for name in made.keys() - steps.types.keys()} | earlier
                made |= _evaluated(query, steps, known)
        tails = {name: [None, *column[-2:].to_list()] for name, column in made.items()}
        present, before = ({name: _finite(tail[-back]) for name, tail in tails.items()} for back in (1, 2))
        return steps, present, before

    def _planned(self, now: Row) -> Steps:
        """What can be computed from the names in a first observation."""
        given = {name: self._dtype(name, value) for name, value in now.items()}
        known, plan, lacking, converted = dict(given), [], {}, set()
        for call in self._calls:
            before = dict(known)
            plan.append([])
            for name, expr in call.items():
                patterns = [(pattern, _meant(pattern, before)) for pattern in selectors_in(expr)]
                inputs = [*expr.meta.root_names(), *(n for p, found in patterns for n in found or [str(p)])]
                stored = [one for one in inputs if one.startswith("action_") and one in {*self.names} - converted]
                stored += [name] * (name in inputs and name.startswith("reward_"))
                if name.startswith("action_"):
                    continue
                if name in self._lineage.ahead:
                    lacking[name] = "it depends on more than the steps so far"
                elif absent := [one for one in inputs if one not in known and one.removeprefix(_NEXT) not in known]:
                    lacking[name] = f"it needs {listing(absent)}, which observe must be given by name"
                elif stored:
                    lacking[name] = f"it needs the stored {listing(stored)}, and confirm takes the view's"
                else:
                    types = {one: known.get(one) or known[one.removeprefix(_NEXT)] for one in inputs}
                    _add(plan[-1], self._query(name, expr, types, patterns), before)
                    known.setdefault(name, pl.Float64())
            converted |= call.keys()
        used = {one.removeprefix(_NEXT) for call in plan for query in call for one in query.inputs}
        types = {name: dtype for name, dtype in given.items() if name in used and dtype in _NUMPY_TYPES}
        others = {name: pl.Series(name, [], given[name]) for name in given.keys() & used - types.keys()}
        return Steps(plan, lacking, types, np.zeros((len(types), 0)), others)

    def _query(self, name: str, expr: pl.Expr, inputs: Types, patterns: list[tuple[pl.Expr, list[str]]]) -> _Query:
        with explained(inputs, f"{name}: "):
            expr = mended(expr, pl.Schema(inputs))
        if name.startswith("reward_") and inputs:
            expr = pl.when(pl.all_horizontal(pl.col(*inputs).is_not_null())).then(expr)
        if name in self._outcomes:  # A reward that was confirmed stands.
            expr, inputs = pl.coalesce(name, expr), {**inputs, name: pl.Float64()}
        return _Query({name: expr.alias(name)}, {**inputs, "step": pl.Int64()}, patterns)

    def _dtype(self, name: str, value: Any) -> Any:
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


def _meant(pattern: pl.Expr, known: Types) -> list[str]:
    """As in a view, a pattern means the step columns if it matches any."""
    steps = {name: dtype for name, dtype in known.items() if name.startswith(_ROLES)}
    following = {_NEXT + name: dtype for name, dtype in known.items() if name.startswith("obs_")}
    return matches(pattern, steps) or matches(pattern, {**known, **following})


def _add(queries: list[_Query], new: _Query, before: Types) -> None:
    """Join the last query, unless this needs its results, or a pattern would then match other columns."""
    if queries and not any(name.removeprefix(_NEXT) in queries[-1].exprs.keys() - before.keys() for name in new.inputs):
        last = queries[-1]
        joined = _Query(last.exprs | new.exprs, last.inputs | new.inputs, last.patterns + new.patterns)
        if all(matches(pattern, joined.inputs) == found for pattern, found in joined.patterns):
            queries[-1] = joined
            return
    queries.append(new)


def _evaluated(query: _Query, steps: Steps, made: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    rows = dict(zip(steps.types, steps.values, strict=True))

    def column(name: str) -> pl.Series:
        own = name if name in made or name in rows or name in steps.others else name.removeprefix(_NEXT)
        if own in made or own in steps.others:
            found = computable(made[own]) if own in made else steps.others[own]
            return found if own == name else found.shift(-1).alias(name)
        return _series(name, rows[own] if own == name else np.append(rows[own][1:], np.nan), steps.types[own])

    frame = pl.DataFrame([column(name) for name in query.inputs])
    with explained(query.inputs, f"{listing(query.exprs)}: "):
        result = (
            frame.lazy()
            .with_columns(*query.exprs.values())
            .collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
        )
    return {name: result.get_column(name) for name in query.exprs}


def _series(name: str, values: Floats, dtype: Any) -> pl.Series:
    if dtype.is_float():
        return pl.Series(name, values.astype(_NUMPY_TYPES[dtype]), nan_to_null=True)
    if (np.rint(values) == values).all():
        return pl.Series(name, values.astype(_NUMPY_TYPES[dtype]))
    with_gaps = pl.Series(name, values, nan_to_null=True)
    return with_gaps if (values % 1 > 0).any() else with_gaps.cast(dtype)


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
