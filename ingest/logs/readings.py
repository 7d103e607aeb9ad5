"""One point's readings, and how those of several files become one series."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ..detect.clock_units import Times, runs_backwards

Values = NDArray[np.float64]

_FEWEST_TURNS = 20


@dataclass(frozen=True)
class Readings:
    """`times` rise strictly. NaN is a reading too: it says that the sensor gave no value."""

    times: Times
    values: Values

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Indices | Mask | slice) -> "Readings":
        return Readings(self.times[rows], self.values[rows])

    def between(self, first: int, last: int) -> "Readings":
        return self[np.searchsorted(self.times, first) : np.searchsorted(self.times, last, side="right")]

    def equals(self, other: "Readings | None") -> bool:
        if other is None or not np.array_equal(self.times, other.times):
            return False
        return np.array_equal(self.values, other.values, equal_nan=True)

    def times_in(self, other: "Readings") -> Mask:
        """At which of these times `other`, which is not empty, has a reading as well."""
        return other.times[other._rows_at(self.times)] == self.times

    def repeated_in(self, other: "Readings") -> Mask:
        return self.times_in(other) & ~_differ(other.values[other._rows_at(self.times)], self.values)

    def _rows_at(self, times: Times) -> Indices:
        return np.minimum(np.searchsorted(self.times, times), len(self) - 1)


@dataclass(frozen=True)
class Conflict:
    """`count` readings that others contradict. The first is at `time`, and `parts` says whose the two sides are."""

    count: int
    time: int
    values: tuple[float, float]
    parts: tuple[int, int]


@dataclass(frozen=True)
class Merged:
    readings: Readings
    repeats: int = 0
    conflict: Conflict | None = None


def _differ(first: Values, second: Values) -> Mask:
    """A gap contradicts nothing, and one export may have kept only float32's digits."""
    return np.abs(first - second) > 1.2e-7 * np.abs(first)


def in_order(times: Times, values: Values) -> Merged:
    """From the rows of one file. Of readings at one time, the newer row's stands."""
    steps = np.diff(times)
    if (steps > 0).all():
        return Merged(Readings(times, values))
    if runs_backwards(steps):
        times, values = times[::-1], values[::-1]
    return _merged(times, values, np.zeros(len(times), np.int32))


def merge(parts: Sequence[Readings]) -> Merged:
    """From several files. Of readings at one time, the last file's stands."""
    if len(parts) == 1:
        return Merged(parts[0])
    times, values = np.concatenate([part.times for part in parts]), np.concatenate([part.values for part in parts])
    if (np.diff(times) > 0).all():
        return Merged(Readings(times, values))
    return _merged(times, values, np.repeat(np.arange(len(parts), dtype=np.int32), [len(part) for part in parts]))


def _merged(times: Times, values: Values, owners: NDArray[np.int32]) -> Merged:
    # Gaps sort first, so that a value at the same time stands.
    order = np.lexsort((~np.isnan(values), times))
    ordered, owner = Readings(times[order], values[order]), owners[order]
    again = ordered.times[1:] == ordered.times[:-1]
    clashes = np.flatnonzero(again & _differ(ordered.values[1:], ordered.values[:-1]))
    kept, repeats = np.append(~again, True), int(again.sum()) - len(clashes)
    count = len(clashes)
    if not count:
        clashes = _zigzag(ordered, owner, values, owners)
        count = len(clashes)
    if not count:
        return Merged(ordered[kept], repeats)
    row = clashes[0]
    sides = (float(ordered.values[row]), float(ordered.values[row + 1])), (int(owner[row]), int(owner[row + 1]))
    return Merged(ordered[kept], repeats, Conflict(count, int(ordered.times[row]), *sides))


def _zigzag(ordered: Readings, owner: NDArray[np.int32], values: Values, owners: NDArray[np.int32]) -> Indices:
    """Rows at which files take turns at far different levels, as two sensors do that never read at the same time."""
    changes = np.abs(np.diff(ordered.values))
    turns = np.flatnonzero((owner[1:] != owner[:-1]) & ~np.isnan(changes))
    own = np.abs(np.diff(values))[owners[1:] == owners[:-1]]
    own = own[~np.isnan(own)]
    is_woven = len(own) and len(turns) >= _FEWEST_TURNS + 2 * owners[-1]
    return turns if is_woven and np.median(changes[turns]) > 3 * own.mean() else turns[:0]
