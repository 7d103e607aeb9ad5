"""Arrays nested in dicts, as observations and actions often are."""

import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .errors import DataError


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each leaf of nested mappings, with the keys that lead to it."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from leaves(inner, (*path, str(key)))
    else:
        yield path, value


def map_leaves(combine: Callable[..., Any], *trees: Any) -> Any:
    """`combine` of the leaves that stand at the same place in each tree. A list of plain numbers is a leaf."""
    first = trees[0]
    if isinstance(first, Mapping):
        for tree in trees:
            if not isinstance(tree, Mapping) or tree.keys() != first.keys():
                found = list(tree) if isinstance(tree, Mapping) else type(tree).__name__
                raise DataError(f"Each needs the same keys, but one has {list(first)} and another {found}.")
        return {key: map_leaves(combine, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, list | tuple) and not (
        first and all(isinstance(x, numbers.Number | np.generic) for x in first)
    ):
        parts = [map_leaves(combine, *items) for items in zip(*trees, strict=True)]
        return tuple(parts) if isinstance(first, tuple) else parts
    return combine(*trees)
