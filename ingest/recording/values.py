"""Keeping and stacking the nested values of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schema.columns import to_numpy
from ...schema.errors import DataError
from ...schema.trees import map_leaves


def copied(value: Any) -> Any:
    """Environments and policies reuse their arrays."""
    return map_leaves(lambda leaf: None if leaf is None else np.array(to_numpy(leaf)), value)


def stacked(name: str, values: Sequence[Any]) -> Any:
    try:
        return map_leaves(lambda *leaves: np.stack(leaves), *values)
    except ValueError as error:
        raise DataError(f"{name} changes its keys or shape from step to step: {error}") from None
