"""Observations and actions as a program hands them over: arrays, or dicts by name."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...schema.arrays import Floats
from ...schema.columns import to_numpy
from ...schema.errors import listing
from ...schema.trees import leaves


def vector(what: str, value: Any, keys: Sequence[str], optional: Collection[str] = ()) -> Floats:
    """Names that are not among `keys` are passed over."""
    if isinstance(value, Mapping):
        named = value if all(key in value for key in keys) else flattened(value)
        if missing := [key for key in keys if key not in named and key not in optional]:
            raise ValueError(f"The {what} lacks {listing(missing)}. Give every key; a sensor that is out is NaN.")
        value = [
            float(named[key]) if np.isscalar(named.get(key)) else to_numpy(named.get(key, 0)).item() for key in keys
        ]
    row = to_numpy(value).astype(np.float64)
    if row.size != len(keys) or row.size not in (1, *row.shape[-1:]):
        raise ValueError(f"The {what} has shape {row.shape}, but there are {len(keys)} {what} keys.")
    return row.reshape(-1)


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
