"""From a value that a program hands over to what a column of some dtype holds."""

import datetime
import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from ...schema.columns import to_numpy
from ...schema.instants import clock_of_time, instant
from ...schema.layout import TIME, Field
from ..clocks import clock_type
from .graph import dtype_of
from .nodes import Node
from .program import clock_of, values_of

FLOAT = "float64"
CLOCK = "@"
"""Begins the name of a type of times, and the clock follows. Other types have NumPy's names."""

_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


class FractionError(Exception):
    """A column of whole numbers or flags is given something else."""


def is_several(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def type_name(node: Node, value: Any, clocks: Collection[str]) -> str:
    """Empty where the fit knows it. `clocks` are those of training."""
    if node.dtype is not None:
        return ""
    value = value[0] if is_several(value) and len(value) else value
    if node.name == TIME or isinstance(value, _TIMES):
        return CLOCK + (next(iter(clocks)) if len(clocks) == 1 else clock_of_time(value, clocks))
    kinds = {"bool": (bool, np.bool_), "int64": numbers.Integral, "str": str}
    return next((name for name, kind in kinds.items() if isinstance(value, kind)), FLOAT)


def named_type(node: Node, name: str) -> Any:
    if name.startswith(CLOCK):
        return clock_type(name.removeprefix(CLOCK) or "UTC")
    return dtype_of(Field(node.name, name)) if name else node.dtype


def plain(key: str, value: Any, node: Node, name: str, dtype: Any) -> Any:
    """None for a gap. `name` is that of its type."""
    if name == CLOCK:
        raise ValueError(
            f"The tokenizer was fitted on several clocks, so that of {key!r} is not known. Give a time with a "
            "ZoneInfo, or say which building this is with LiveWindow(..., labels=...)."
        )
    if name.startswith(CLOCK):
        return instant(value, clock_of(dtype))
    if value is None:
        return None
    if dtype.is_nested():
        return to_numpy(value).reshape(dtype.shape).tolist()
    if dtype.is_temporal():
        return values_of(pl.Series(np.array([value]) if isinstance(value, np.generic) else [value]).cast(dtype))[0]
    if is_several(value):
        raise ValueError(f"{key!r} takes one value here, since {node.name} is the same for all zones.")
    if dtype == pl.String:
        return str(value)
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{key!r} must be a number, not {value!r}. A sensor that is out is NaN.") from None
    if not math.isfinite(number):
        return None
    if dtype.is_float():
        return number
    if number % 1 or (dtype == pl.Boolean and number not in (0, 1)):
        raise FractionError
    return bool(number) if dtype == pl.Boolean else int(value if isinstance(value, numbers.Integral) else number)
