"""The nested dicts and lists that a format yields, as flat named arrays."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..schema.errors import DataError
from .arrays import Arrays, LazyArray, Unreadable, as_text
from .options import Limits

LABELS, NOTES = "@labels", "@notes"
"""Keys that describe the episodes below them."""


def natural_order(key: object) -> list[tuple[int, str]]:
    """Sorts demo_2 before demo_10."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", as_text(key))]


def is_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0)


def transposed(items: Any) -> dict[Any, Any]:
    """A dict of lists from a list of dicts."""
    keys = dict.fromkeys(key for item in items for key in item)
    return {key: [item.get(key) for item in items] for key in keys}


def leaves_of(node: Mapping[Any, Any], limits: Limits, prefix: str = "") -> dict[str, Any]:
    limits.check_nesting(prefix.count("/"))
    found: dict[str, Any] = {}
    for key, value in node.items():
        if key in (LABELS, NOTES):
            continue
        name = prefix + as_text(key)
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 0:
            value = value.item()
        if is_list(value) and len(value) and all(isinstance(item, Mapping) for item in value):
            value = transposed(value) or Unreadable("holds only empty dicts.")
        inner = leaves_of(value, limits, f"{name}/") if isinstance(value, Mapping) else {name: value}
        if twice := found.keys() & inner.keys():
            raise DataError(f"duplicate key: {twice.pop()!r} appears twice. Rename one of them.")
        found |= inner
    return found


def flatten(node: Mapping[Any, Any], limits: Limits) -> Arrays:
    arrays = Arrays({}, labels=dict(node.get(LABELS, {})), notes=list(node.get(NOTES, ())))
    for name, value in leaves_of(node, limits).items():
        array = _as_array(value)
        if isinstance(array, Unreadable):
            arrays.unreadable[name] = array.cause
        else:
            arrays.fields[name] = array
    return arrays


def find_unreadable(value: Any) -> Unreadable | None:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.flat)
    if isinstance(value, list):
        return next(filter(None, map(find_unreadable, value)), None)
    return value if isinstance(value, Unreadable) else None


def _as_array(value: Any) -> Any:
    if isinstance(value, LazyArray | Unreadable) or (isinstance(value, np.ndarray) and value.dtype != object):
        return value
    try:
        array = np.array(value.tolist() if isinstance(value, np.ndarray) else value)
    except (ValueError, OverflowError):
        array = None
    if array is not None and array.dtype != object:
        return array
    unreadable = find_unreadable(value)
    return Unreadable(unreadable.cause if unreadable else "is not an array of one shape and type. Store it as one.")
