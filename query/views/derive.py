"""From what a formula gives to a column that a lake could store."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...schema.arrays import Columns, Indices, Mask
from ...schema.errors import DataError
from ...schema.layout import Field
from ..cache import Result
from ..digests import bits, episode_digests, stirred
from ..parts import Derived, Part


class Source(Protocol):
    """What gives a column: a `Formula`, which says what these mean, or a table's column."""

    what: str

    def applies_to(self, part: Part) -> bool: ...
    def sources(self, part: Part) -> tuple[Derived, ...]: ...
    def result(self, part: Part, purpose: str, compute: Callable[[], Columns]) -> Result: ...
    def evaluate(self, part: Part, *, with_finals: bool = False) -> tuple[pl.Series, Mask]: ...
    def untimed_finals(self, part: Part) -> Mask: ...


def derive(name: str, formula: Source, part: Part) -> tuple[Field, Derived, Indices]:
    """The column, and the steps at which it is a missing action or reward."""
    role = name.partition("_")[0]
    result = formula.result(part, role, lambda: _computed(role, formula, part))
    sample, digests, missing = result.read("sample", "digests", "missing")
    result.keep()
    field = Field(name, "str" if sample.dtype.kind == "U" else sample.dtype.name, sample.shape[1:])
    return field, Derived(result, part.offsets, part.lengths, digests, formula.sources(part)), missing


def _computed(role: str, formula: Source, part: Part) -> Columns:
    series, gaps = formula.evaluate(part)
    series, none = storable(role, series, formula.what), np.zeros(0, np.int64)
    missing, nulls, finals = none, none, none
    if role in ("action", "reward"):
        # Steps with a gap will be left out, so a discrete action may keep its dtype.
        is_discrete = series.dtype.is_integer() or series.dtype == pl.Boolean
        values = (series.fill_null(strategy="zero") if is_discrete else series).to_numpy()
        values = _numbers(series) if values.dtype == object else values
        missing = np.flatnonzero(gaps | (series.is_null().to_numpy() if is_discrete else _unknown(values)))
    elif series.dtype == pl.String:
        values, nulls = series.fill_null("").to_numpy().astype(str), series.is_null().arg_true().to_numpy()
    else:
        values = _numbers(series)
    digests = episode_digests({"": values}, part.steps())
    np.add.at(digests, np.searchsorted(part.starts, nulls, side="right") - 1, np.uint64(1))
    if role == "obs":
        finals = _finals(formula, part, values)
        digests = stirred(digests) + bits(finals)
    sample = np.zeros((0, *values.shape[1:]), np.result_type(values, finals) if role == "obs" else values.dtype)
    return {
        "values": values,
        "nulls": nulls,
        "finals": finals,
        "missing": missing,
        "digests": digests,
        "sample": sample,
    }


def storable(role: str, series: pl.Series, what: str) -> pl.Series:
    dtype = inner = series.dtype
    while isinstance(inner, pl.Array):
        inner = inner.inner
    if (
        dtype.is_decimal()
        or dtype in (pl.Null, pl.Int128)
        or (role == "reward" and (dtype.is_integer() or dtype == pl.Boolean))
    ):
        return series.cast(pl.Float64)
    if (inner.is_numeric() or inner == pl.Boolean) and (role != "reward" or inner == dtype):
        return series
    if role == "extra" and dtype in (pl.String, pl.Categorical, pl.Enum):
        return series.cast(pl.String)
    if role == "extra" and dtype in (pl.Date, pl.Datetime):
        # A stored date has no zone, so it is kept as the clock on the wall shows it.
        return series.cast(pl.Datetime("ms")) if dtype == pl.Date else series.dt.replace_time_zone(None)
    allowed = {"extra": "numbers, text or dates", "reward": "one number for each step"}.get(role, "numbers")
    raise DataError(f"{what} must give {allowed}, but this gives {dtype}. Convert it, as with .cast(pl.Float64).")


def _numbers(series: pl.Series) -> NDArray[Any]:
    """Gaps become NaN, so whole numbers with one become floats."""
    values = series.to_numpy()
    values = values.astype(np.float32) if values.dtype == object else values
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        return np.where(finite, values, np.nan)
    return values


def _unknown(values: NDArray[Any]) -> Mask:
    return np.asarray(~np.isfinite(values).all(axis=tuple(range(1, values.ndim))))


def _finals(formula: Source, part: Part, values: NDArray[Any]) -> NDArray[Any]:
    """The formula's value on each final observation, taken as one more row of its episode.

    Where that row would change the steps' own values, as in `x - x.mean()`, no value fits them, and it is a gap.
    """
    known = part.has_final()
    if not known.any():
        return np.zeros((len(known), *values.shape[1:]), values.dtype)
    longer = _numbers(storable("obs", formula.evaluate(part, with_finals=True)[0], formula.what))
    ends = np.cumsum(part.lengths + 1) - 1
    same = np.isclose(np.delete(longer, ends, axis=0), values, rtol=1e-6, atol=0) | np.isnan(values)
    fits = np.logical_and.reduceat(same.all(axis=tuple(range(1, values.ndim))), part.starts)
    fits &= ~formula.untimed_finals(part)
    finals = longer[ends]
    finals[~known] = 0
    if (known & ~fits).any():
        finals = finals.astype(np.result_type(finals, np.float32))
        finals[known & ~fits] = np.nan
    return finals if _unknown(finals).any() else finals.astype(values.dtype)
