"""From the arrays and dicts that people hold to flat, checked step columns."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from .arrays import Columns
from .errors import DataError
from .frames import Frames
from .layout import check_distinct
from .trees import leaves

_TIME_UNITS = ("datetime64[ms]", "datetime64[us]", "datetime64[ns]")


def to_numpy(value: Any) -> NDArray[Any]:
    """An array from an array-like or a torch tensor on any device. Encoded frames stay so."""
    if isinstance(value, Frames):
        return cast(Any, value)
    return value.numpy(force=True) if hasattr(value, "detach") else np.asarray(value)


def is_number_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def storable(name: str, value: Any, *, text: bool = False) -> NDArray[Any]:
    """`value` in a dtype that Parquet keeps exactly. Text and times are allowed only with `text`."""
    try:
        array = to_numpy(value)
    except ValueError:
        raise DataError(f"{name!r} has rows of different shapes. Every step needs the same shape.") from None
    if array.ndim == 0:
        raise DataError(f"{name!r} is a single value. It needs one row per step.")
    if is_number_dtype(array.dtype):
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if text and array.dtype.kind == "M":
        return array if array.dtype.name in _TIME_UNITS else array.astype(_TIME_UNITS[0])
    if text and array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "backslashreplace")
    if text and (
        array.dtype.kind == "U"
        or all(issubclass(kind, str | None) for kind in set(map(type, array.reshape(-1).tolist())))
    ):
        try:
            "".join(filter(None, array.reshape(-1).tolist())).encode()
        except UnicodeEncodeError:
            raise DataError(f"{name!r} holds text that is not valid Unicode. Repair it or leave it out.") from None
        return array
    raise DataError(f"{name!r} holds values of type {array.dtype}, not real numbers. Convert it or leave it out.")


def feature_columns(role: str, value: Any, keys: Sequence[str] | None = None) -> Columns:
    """A column per vector feature and one per tensor, from an array or nested dicts of arrays.

    `keys` names the features of a bare array (or of the leaf whose key is empty).
    """
    named: list[tuple[str, NDArray[Any]]] = []
    for path, leaf in leaves(value):
        stem = "_".join(part for part in path if part)
        array = storable(stem or role, leaf)
        parts = [array] if array.ndim != 2 else list(array.T)
        if 0 in array.shape[1:]:
            continue
        if not stem and keys is not None:
            if len(keys) != len(parts):
                raise DataError(f"{len(keys):,} {role} keys name {len(parts):,} columns. Give one key per column.")
            names = [str(key) for key in keys]
        elif stem and len(parts) == 1:
            names = [stem]
        else:
            names = [f"{stem}_{index}" if stem else str(index) for index in range(len(parts))]
        named += zip(names, parts, strict=True)
    check_distinct([name for name, _ in named])
    return {f"{role}_{name}": array for name, array in named}


def reward_columns(value: Any, keys: Sequence[str] | None = None) -> Columns:
    """`reward_total` and a column per objective, from an array or a dict of arrays by objective."""
    if value is None:
        return {}
    named: dict[str, Any] = {}
    for path, leaf in leaves(value):
        stem = "_".join(part for part in path if part)
        array = storable(stem or "rewards", leaf)
        if array.ndim > 2:
            raise DataError(f"rewards have shape {array.shape}. Expected one number per step and objective.")
        name = stem or ("" if array.ndim == 2 and array.shape[1] > 1 else "total")
        check_distinct([*named, name])
        named[name] = array
    columns = feature_columns("reward", named, keys)
    if not columns:
        return {}
    total = columns.pop("reward_total", None)
    check_distinct(["reward_total", *columns])
    if total is None:
        with np.errstate(all="ignore"):
            total = np.asarray(np.sum(list(columns.values()), axis=0, dtype=np.float64))
    return {"reward_total": total, **columns}


def extra_columns(value: Mapping[str, Any]) -> Columns:
    """One column per array, whatever its shape."""
    named = [("_".join(path), leaf) for path, leaf in leaves(value)]
    check_distinct([name for name, _ in named])
    return {f"extra_{name}": storable(name, leaf, text=True) for name, leaf in named}


def check_finite(columns: Columns, rows: NDArray[np.int64] | None = None) -> None:
    """Refuse a NaN or infinite action or reward. `rows` gives each row's number in its source."""
    # Last to first, so that an objective is named before the total that was summed from it.
    for name, array in reversed(columns.items()):
        if array.dtype.kind == "f" and name.startswith(("action_", "reward_")) and not np.isfinite(array).all():
            where = tuple(np.argwhere(~np.isfinite(array))[0])
            row = int(where[0] if rows is None else rows[where[0]])
            raise DataError(
                f"{name!r} is {array[where]} in row {row}. Actions and rewards must be finite: repair or drop the row."
            )
