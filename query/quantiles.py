"""Exact quantiles of more values than fit in memory, found by reading them a few times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Floats, Indices, run_rows

_SAMPLE = 4096


class QuantileSearch:
    """Give it all values through `add` and call `end_pass`, again and again until it `is_done`.

    At most `most` values are kept. While more could be the ones that are sought, one pass takes a sample of those, and
    the next counts the values up to each of the sample. That finds a quantile, or leaves a far smaller gap around it.
    """

    def __init__(self, levels: Floats, size: int, most: int) -> None:
        """`size` is a bound on the number of values."""
        self._levels, self._sample = levels, _SAMPLE + 16 * len(levels)
        self._most, self.is_done, self._count = max(most, self._sample), False, 0
        self._ranks: Indices | None = None
        self._found = np.full(2 * len(levels), np.nan)
        # The values that are sought lie in these open gaps, above so many others.
        self._lows, self._highs, self._skipped = np.array([-np.inf]), np.array([np.inf]), np.zeros(1, np.int64)
        self._pivots: Floats | None = None
        self._waiting: list[NDArray[Any]] = []
        self._waiting_size = 0
        self._begin_taking(size)

    def add(self, values: NDArray[Any]) -> None:
        """Gaps in the readings are left out."""
        self._waiting.append(values[np.isfinite(values)])
        self._waiting_size += len(self._waiting[-1])
        if self._waiting_size >= 4 * self._sample:
            self._digest()

    def end_pass(self) -> None:
        self._digest()
        if self._ranks is None:
            places = np.floor((self._count - 1) * self._levels).astype(np.int64)
            self._ranks = np.minimum(np.concatenate([places, places + 1]), self._count - 1)
        sought = np.flatnonzero(np.isnan(self._found))
        if self._pivots is not None:
            self._narrow(self._pivots, sought, self._ranks[sought])
        elif self._stride > 1 and self._count:
            self._pivots = np.unique(np.concatenate([*self._taken, self._lows, self._highs]))
            self._below, self._up_to = np.zeros((2, len(self._pivots)), np.int64)
        elif self._count:
            taken, ranks = np.sort(np.concatenate(self._taken)), self._ranks[sought]
            gaps = self._skipped.searchsorted(ranks, "right") - 1
            self._found[sought] = taken[taken.searchsorted(self._lows[gaps], "right") + ranks - self._skipped[gaps]]
        self._taken, self.is_done = [], not (self._count and np.isnan(self._found).any())

    def quantiles(self) -> list[float | None]:
        """Interpolated linearly, as NumPy does."""
        pairs, shares = self._found.reshape(2, -1).T, (self._count - 1) * self._levels % 1
        return [float(np.quantile(*both)) if self._count else None for both in zip(pairs, shares, strict=True)]

    def _begin_taking(self, size: int) -> None:
        self._pivots, self._stride = None, 1 if size <= self._most else -(-size // self._sample)
        self._taken: list[Floats] = []
        self._phase = 0

    def _digest(self) -> None:
        if not self._waiting:
            return
        values, self._waiting, self._waiting_size = np.concatenate(self._waiting), [], 0
        if self._ranks is None:
            self._count += len(values)
        else:
            # Sorted before they are widened, which is twice as fast.
            values = np.sort(values).astype(np.float64, copy=False)
            if self._pivots is not None:
                self._below += values.searchsorted(self._pivots)
                self._up_to += values.searchsorted(self._pivots, "right")
                return
            firsts = values.searchsorted(self._lows, "right")
            values = values[run_rows(firsts, values.searchsorted(self._highs) - firsts)]
        self._taken.append(values[self._phase :: self._stride].astype(np.float64))
        self._phase = (self._phase - len(values)) % self._stride

    def _narrow(self, pivots: Floats, sought: Indices, ranks: Indices) -> None:
        places = self._up_to.searchsorted(ranks, "right")
        is_pivot = self._below[places] <= ranks
        self._found[sought[is_pivot]] = pivots[places[is_pivot]]
        above = np.unique(places[~is_pivot])
        self._lows, self._highs, self._skipped = pivots[above - 1], pivots[above], self._up_to[above - 1]
        self._begin_taking(int((self._below[above] - self._skipped).sum()))
