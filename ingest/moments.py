"""Per-episode statistics, gathered a row group at a time."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..schema.arrow import to_arrow
from ..schema.layout import Columns, Layout

Floats = NDArray[np.float64]


class Moments:
    """Count, sum, M2, min and max of each feature in each episode. Values that are not finite are left out."""

    def __init__(self, layout: Layout) -> None:
        self._names = [field.name for field in layout.features]
        self._owners: list[NDArray[np.int64]] = []
        self._pieces: list[Floats] = []

    def add(self, columns: Columns, owners: NDArray[np.int64]) -> None:
        """`owners` gives each row's episode, and never decreases. An episode may go on in the next call."""
        starts = _run_starts(owners)
        sizes = np.diff(starts, append=len(owners))
        pieces = np.empty((5, len(self._names), len(starts)))
        with np.errstate(all="ignore"):
            for index, name in enumerate(self._names):
                pieces[:, index] = _of_runs(columns[name], starts, sizes)
        self._owners.append(owners[starts])
        self._pieces.append(pieces)

    def finish(self) -> tuple[pa.Table, dict[str, Floats]]:
        """A table with a row per episode and feature, and each feature's sum by episode."""
        owners = np.concatenate(self._owners)
        count, total, m2, low, high = np.concatenate(self._pieces, axis=2)
        with np.errstate(all="ignore"):
            starts = _run_starts(owners)
            if len(starts) < len(owners):
                piece_count, piece_mean = count, total / np.maximum(count, 1)
                count, total = np.add.reduceat(count, starts, 1), np.add.reduceat(total, starts, 1)
                spread = piece_count * (piece_mean - (total / np.maximum(count, 1))[:, owners]) ** 2
                m2 = np.add.reduceat(m2 + spread, starts, 1)
                low, high = np.fmin.reduceat(low, starts, 1), np.fmax.reduceat(high, starts, 1)
            # Rounding must not give a constant column a spread.
            mean = np.where(low == high, low, total / np.maximum(count, 1))
            m2 = np.where(low == high, 0.0, m2)
        columns = {"count": count, "mean": mean, "m2": m2, "min": low, "max": high}
        table = pa.table({name: to_arrow(values.reshape(-1)) for name, values in columns.items()})
        return table, dict(zip(self._names, total, strict=True))


def _run_starts(owners: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.flatnonzero(owners[1:] != owners[:-1]) + 1])


def _of_runs(column: NDArray[np.generic], starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> list[Floats]:
    values = column.astype(np.float64)
    count, total = sizes.astype(np.float64), np.add.reduceat(values, starts)
    gaps = None
    if np.isfinite(total).all():
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    else:
        gaps = ~np.isfinite(values)
        values[gaps] = np.nan
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        values[gaps] = 0
        count, total = count - np.add.reduceat(gaps, starts, dtype=np.float64), np.add.reduceat(values, starts)
    values -= np.repeat(total / np.maximum(count, 1), sizes)
    if gaps is not None:
        values[gaps] = 0
    return [count, total, np.add.reduceat(np.square(values, out=values), starts), low, high]
