"""Names for the kinds of NumPy array that all packages pass around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Mask = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]
"""Arrays by name, each with a row per step, episode or sample."""


def run_starts(values: NDArray[Any]) -> Indices:
    """Where each run of equal values begins."""
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])


def run_rows(firsts: Indices, lengths: Indices) -> Indices:
    """The rows of runs that begin at `firsts`, end to end."""
    rows = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    return np.add(rows, np.arange(len(rows)), out=rows)
