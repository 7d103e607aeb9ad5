"""Names for the kinds of NumPy array that all packages pass around."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Mask = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]
"""Arrays by name, each with a row per step, episode or sample."""

_LONG_RUN = 256  # Rows, from which a slice for each run is faster than an index for each row.


def run_starts(values: NDArray[Any]) -> Indices:
    """Where each run of equal values begins."""
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1])


def run_rows(firsts: Indices, lengths: Indices) -> Indices:
    """The rows of runs that begin at `firsts`, end to end."""
    rows = np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)
    return np.add(rows, np.arange(len(rows)), out=rows)


def run_taker(firsts: Indices, lengths: Indices) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """What takes these runs from an array, end to end. Where they adjoin, it gives a view."""
    stops = firsts + lengths
    if len(firsts) and np.array_equal(stops[:-1], firsts[1:]):
        return operator.itemgetter(slice(firsts[0], stops[-1]))
    if lengths.sum() <= _LONG_RUN * len(lengths):
        return operator.itemgetter(run_rows(firsts, lengths))
    runs = list(map(slice, firsts.tolist(), stops.tolist()))
    return lambda values: np.concatenate([values[run] for run in runs])
