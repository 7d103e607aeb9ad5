"""What one sensor's readings show: values that stand for no reading, long runs, and stretches to know it by."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ..digests import Digests, bits, stirred

USUAL_SENTINELS = (-99, -99.9, 999, -999, 999.9, -999.9, 9999, -9999, 99999, -99999, 32767, -32767, -32768, 65535)
LONG_RUN = 96

_REST = 8
_STRETCH, _LEAST_DISTINCT = 16, 7


class Run(NamedTuple):
    length: int
    value: float
    episode: int
    first: int


class Signal:
    """Gathered a part at a time. `low` and `high` are the feature's extremes over all of them."""

    def __init__(self, low: float, high: float) -> None:
        usual = {x for value in USUAL_SENTINELS for x in (float(value), float(np.float32(value))) if low <= x <= high}
        self.usual, self.suspects = usual, dict.fromkeys({low, high} | usual, 0)
        """How often each value occurs that may be a sentinel."""
        self.others = [np.inf, -np.inf]
        """The range of all other values."""
        self.long_runs: list[Run] = []
        self.short_runs = self.short_steps = 0
        """The runs that end in a change before they are long, and their steps."""
        self.rests: dict[float, list[int]] = {}
        """By value, the three longest runs from which it moved on, shortest first."""
        self.stretches: list[tuple[Digests, Indices]] = []
        """Digests of stretches of readings, and the episode of each."""

    def add(
        self, values: NDArray[Any], steps: Indices, episodes: Indices, actions: list[NDArray[Any]], thinning: int
    ) -> None:
        """`episodes` gives each step's. One stretch in `thinning` is kept, or none if that is 0."""
        starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]) | (steps == 0))
        lengths, levels = np.diff(starts, append=len(values)), values[starts].astype(np.float64)
        known, ends_in_change = np.isfinite(levels), np.append(steps[starts[1:]] > 0, False)
        self._add_suspects(levels, lengths, known)
        rests = np.flatnonzero(ends_in_change & (lengths >= _REST))
        for level, length in zip(levels[rests].tolist(), lengths[rests].tolist(), strict=True):
            self.rests[level] = sorted([*self.rests.get(level, (0, 0, 0)), length])[1:]
        short = known & ends_in_change & (lengths < LONG_RUN)
        self.short_runs += int(short.sum())
        self.short_steps += int(lengths[short].sum())
        long = np.flatnonzero(known & (lengths >= LONG_RUN))
        for action in actions:  # A reading may be held at a setpoint, or echo one.
            long = long[~np.isclose(action[starts[long] + lengths[long] // 2], levels[long], rtol=1e-3)]
        found = (lengths[long], levels[long], episodes[starts[long]], steps[starts[long]])
        self.long_runs += map(Run, *(column.tolist() for column in found))
        if thinning:
            self.stretches.append(_stretches(levels, lengths, episodes[starts], thinning))

    def _add_suspects(self, levels: NDArray[Any], lengths: Indices, known: Mask) -> None:
        other = known.copy()
        for value in self.suspects:
            runs = np.flatnonzero(levels == value)
            self.suspects[value] += int(lengths[runs].sum())
            other[runs] = False
        low, high = self.others
        self.others = [levels.min(initial=low, where=other), levels.max(initial=high, where=other)]

    def range_without(self, value: float) -> tuple[float, float] | None:
        """Of the readings other than `value` and the usual sentinels. A second outlier does not count either."""
        if self.others[0] < self.others[1]:
            return self.others[0], self.others[1]
        rest = [x for x, count in self.suspects.items() if count and x != value and x not in self.usual]
        rest += self.others[:1] if self.others[0] == self.others[1] else []
        return (min(rest), max(rest)) if rest else None


def _stretches(levels: NDArray[Any], lengths: Indices, episodes: Indices, thinning: int) -> tuple[Digests, Indices]:
    """They begin at peaks, so the same readings give the same stretches wherever an episode begins."""
    peaks = np.flatnonzero((levels[1:-1] > levels[:-2]) & (levels[1:-1] > levels[2:])) + 1
    peaks = peaks[peaks + _STRETCH < len(levels)]
    peaks = peaks[episodes[peaks - 1] == episodes[peaks + _STRETCH]]
    # As float32, since one side may have been stored so.
    peaks = peaks[(stirred(bits(levels[peaks].astype(np.float32))) >> np.uint64(32)) % np.uint64(thinning) == 0]
    rows = peaks[:, None] + np.arange(_STRETCH)
    # A few levels repeat their order by chance.
    ordered = np.sort(levels[rows], axis=1)
    rows = rows[
        np.isfinite(ordered).all(axis=1) & ((ordered[:, 1:] != ordered[:, :-1]).sum(axis=1) >= _LEAST_DISTINCT - 1)
    ]
    # A schedule makes the same move again, after the same wait.
    moves = stirred(stirred(bits(levels[rows.ravel()])) + bits(levels[rows.ravel() + 1])).reshape(rows.shape)
    moves = np.sort(moves + lengths[rows].astype(np.uint64), axis=1)
    rows = rows[(moves[:, 1:] == moves[:, :-1]).sum(axis=1) < 2]
    digests = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        digests = stirred(digests ^ bits(levels[column].astype(np.float32))) + lengths[column].astype(np.uint64)
    return digests, episodes[rows[:, 0]]
