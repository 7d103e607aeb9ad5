"""Count, mean, spread and range, in a form that merges exactly."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Columns, Floats, Indices

_ONE_RUN = np.zeros(1, np.int64)


class Moments(NamedTuple):
    """float64 arrays of one shape, whose last axis lists runs of rows. Values that are not finite are left out."""

    size: Floats
    total: Floats
    m2: Floats
    low: Floats
    high: Floats

    @staticmethod
    def of(rows: NDArray[Any], starts: Indices = _ONE_RUN) -> "Moments":
        """Of `rows` [..., rows], in the runs that begin at `starts`."""
        values, sizes = rows.astype(np.float64), np.concatenate([starts[1:], rows.shape[-1:]]) - starts
        with np.errstate(all="ignore"):
            total, gaps = np.add.reduceat(values, starts, -1), None
            size = np.zeros(total.shape) + sizes
            if np.isfinite(total).all():
                narrow = rows if rows.dtype == np.float32 else values
                low, high = (end.reduceat(narrow, starts, -1).astype(np.float64) for end in (np.minimum, np.maximum))
            else:
                gaps = ~np.isfinite(values)
                values[gaps] = np.nan
                low, high = np.fmin.reduceat(values, starts, -1), np.fmax.reduceat(values, starts, -1)
                values[gaps] = 0
                size, total = size - np.add.reduceat(gaps, starts, -1, np.float64), np.add.reduceat(values, starts, -1)
            means = total / np.maximum(size, 1)
            values -= means if len(starts) == 1 else np.repeat(means, sizes, -1)
            if gaps is not None:
                values[gaps] = 0
            return Moments(size, total, np.add.reduceat(np.square(values, out=values), starts, -1), low, high)

    @staticmethod
    def known(count: ArrayLike, mean: ArrayLike, m2: ArrayLike, low: ArrayLike, high: ArrayLike) -> "Moments":
        """From the columns of `stored`."""
        size, centre, *rest = np.array([count, mean, m2, low, high], np.float64)
        return Moments(size, size * centre, *rest)

    @staticmethod
    def joined(parts: Iterable["Moments"]) -> "Moments":
        """The runs of all parts, one after another."""
        return Moments(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def merged(self, starts: Indices = _ONE_RUN) -> "Moments":
        """Neighbouring runs merged into those that begin at `starts`, by Chan's formula."""
        with np.errstate(all="ignore"):
            size, total = np.add.reduceat(self.size, starts, -1), np.add.reduceat(self.total, starts, -1)
            pooled = np.repeat(total / np.maximum(size, 1), np.diff(starts, append=self.size.shape[-1]), -1)
            m2 = np.add.reduceat(
                self.m2 + self.size * (self.total / np.maximum(self.size, 1) - pooled) ** 2, starts, -1
            )
        return Moments(size, total, m2, np.fmin.reduceat(self.low, starts, -1), np.fmax.reduceat(self.high, starts, -1))

    @property
    def mean(self) -> Floats:
        """Zero where there are no values. Rounding must not move a constant, nor give it a spread."""
        return np.where(self.low == self.high, self.low, self.total / np.maximum(self.size, 1))

    @property
    def std(self) -> Floats:
        """The population's."""
        return np.sqrt(np.where(self.low == self.high, 0.0, self.m2) / np.maximum(self.size, 1))

    def stored(self) -> Columns:
        """As a lake's statistics files hold them."""
        m2 = np.where(self.low == self.high, 0.0, self.m2)
        return {"count": self.size, "mean": self.mean, "m2": m2, "min": self.low, "max": self.high}
