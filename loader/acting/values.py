"""Observations and actions as a program hands them over: arrays, or dicts by name."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Floats
from ...schema.columns import to_numpy
from ...schema.errors import counted, listing
from ...schema.trees import leaves


def vector(what: str, value: Any, keys: Sequence[str], optional: Collection[str] = ()) -> Floats:
    """Names that are not among `keys` are passed over. An `optional` one that is missing is a gap."""
    if isinstance(value, Mapping):
        named = value if all(key in value for key in keys) else flattened(value)
        if missing := [key for key in keys if key not in named and key not in optional]:
            raise ValueError(f"The {what} lacks {listing(missing)}. Give every key; a sensor that is out is NaN.")
        found = (named.get(key, math.nan) for key in keys)
        value = [float(one) if isinstance(one, float | int | np.number) else to_numpy(one).item() for one in found]
    row = to_numpy(value).astype(np.float64)
    if row.size != len(keys) or row.size not in (1, *row.shape[-1:]):
        raise ValueError(f"The {what} has shape {row.shape}, but there are {len(keys)} {what} keys.")
    return row.reshape(-1)


def by_zone(what: str, value: Any, lanes: int, keys: Sequence[str] | None = None) -> Floats:
    """[lanes, keys], from a row for each zone or one for all. A dict has those for each key."""
    if keys is not None and lanes == 1:
        return vector(what, value, keys)[None]
    if keys is not None and isinstance(value, Mapping):
        if missing := [key for key in keys if key not in value]:
            raise ValueError(f"The {what} lacks {listing(missing)}. Give every key.")
        value = _side_by_side(what, [value[key] for key in keys])
    rows = to_numpy(value).astype(np.float64)
    width = rows.shape[-1] if keys is None else len(keys)
    rows = rows.reshape(-1, 1) if width == 1 else np.atleast_2d(rows)
    if rows.shape not in ((1, width), (lanes, width)):
        raise ValueError(f"The {what} has shape {rows.shape}. For {counted(lanes, 'zone')}, give {(lanes, width)}.")
    return rows if len(rows) == lanes else np.repeat(rows, lanes, axis=0)


def by_objective(what: str, values: Any, objectives: Sequence[str], lanes: int | None) -> Floats:
    """[lanes, objectives], or with as many rows as are given if the zones are not known yet."""
    if not objectives and (len(values) if isinstance(values, Mapping) else to_numpy(values).size):
        raise ValueError(f"This tokenizer was fitted on episodes without rewards, so leave out {what}.")
    if isinstance(values, Mapping):
        if values.keys() - {"total"} != set(objectives) - {"total"} or not values.keys() >= set(objectives):
            raise ValueError(f"{what} must have the objectives {listing(objectives)}, not {listing(values)}.")
        values = _side_by_side(what, [values[name] for name in objectives])
    numbers = to_numpy(values).astype(np.float64)
    rows = numbers.reshape(-1, 1) if len(objectives) == 1 else np.atleast_2d(numbers)
    if rows.shape[1:] != (len(objectives),) or not np.isfinite(rows).all() or (lanes == 1 and len(rows) != 1):
        raise ValueError(f"{what} must give a finite number for each of: {listing(objectives)}.")
    return rows if lanes in (None, len(rows)) else by_zone(what, rows, lanes or 1)


def _side_by_side(what: str, values: Sequence[Any]) -> Floats:
    """Each is a number, or has one for each zone."""
    columns = [to_numpy(value).astype(np.float64).reshape(-1) for value in values]
    rows = np.empty((max(map(len, columns), default=1), len(columns)))
    for place, column in enumerate(columns):
        if len(column) not in (1, len(rows)):
            raise ValueError(f"Each part of the {what} must be one number, or one for each zone.")
        rows[:, place] = column
    return rows


def json_floats(values: NDArray[np.floating]) -> list[float | None]:
    """JSON has no NaN. NumPy reads None as one."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def flattened(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Single values, under the keys that they get at ingest."""
    named = {}
    for path, leaf in leaves(nested):
        stem = "_".join(path)
        if isinstance(leaf, int | float | np.number):
            named[stem] = leaf
        elif (values := to_numpy(leaf)).size == 1:
            named[stem] = (values.astype("M8[us]") if values.dtype.kind == "M" else values).item()
        elif values.ndim == 1:
            named |= {f"{stem}_{index}": item for index, item in enumerate(values.tolist())}
    return named
