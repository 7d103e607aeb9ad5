"""The one way in which starts are numbered and drawn, under windows, samples and transitions."""

import numpy as np

from ...schema.arrays import Floats, Indices
from ...schema.errors import DataError

Picks = tuple[Indices, Indices]
"""Episodes, and a start in each."""


def pick(cumulative: Floats, draws: Floats, low: Floats | float = 0.0, high: Floats | float | None = None) -> Indices:
    """Items by their mass, among those whose cumulative mass lies in (low, high]. `draws` lie in [0, 1)."""
    top = float(cumulative[-1]) if high is None else high
    return cumulative.searchsorted(np.minimum(low + draws * (top - low), np.nextafter(top, 0)), side="right")


class Starts:
    """Each episode has `counts` starts, `stride` steps apart. They are numbered through, episode after episode."""

    def __init__(self, counts: Indices, stride: int = 1) -> None:
        self.counts, self.stride = counts, stride
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        self.total = int(self._firsts[-1])
        # A search for each number is slow, so a table gives the episode in which each short stretch of numbers begins.
        self._shift = (self.total // min(32 * len(counts), 1 << 20)).bit_length()
        self._begins = self._firsts.searchsorted(np.arange((self.total >> self._shift) + 1) << self._shift, "right") - 1
        self._ends = np.append(self._firsts[1:], 0)

    @staticmethod
    def of_windows(lengths: Indices, length: int, stride: int) -> "Starts":
        """Those at which a whole window fits. A shorter episode has the one start 0."""
        return Starts(np.maximum(lengths - length, 0) // stride + 1, stride)

    def numbered(self, numbers: Indices) -> Picks:
        """A number past the last gives episode -1."""
        episodes = self._begins.take(numbers >> self._shift, mode="clip")
        later = (numbers >= self._ends.take(episodes)).nonzero()[0]
        episodes[later] = self._firsts.searchsorted(numbers[later], side="right") - 1
        starts = numbers - self._firsts.take(episodes)
        if self.stride > 1:
            starts *= self.stride
        if len(past := later[episodes[later] == len(self.counts)]):
            episodes[past], starts[past] = -1, 0
        return episodes, starts

    def within(self, episodes: Indices, draws: Floats) -> Indices:
        """A start of each episode, all with equal odds. `draws` is [..., episodes]."""
        starts = (draws * self.counts[episodes]).astype(np.int64)
        starts *= self.stride
        return starts


def check_listable(largest: float, weights: Floats) -> None:
    """`largest` is the greatest number that listing starts by these weights would count to."""
    if not largest < 2.0**62:
        raise DataError(
            f"Weights from {weights.min():.3g} to {weights.max():.3g} are too far apart to list each start by "
            "them. Filter the lightest episodes out, or draw with WindowDataset(sampling='steps')."
        )


class Listing:
    """Every start, episode after episode, repeated in proportion to its weight. The lightest are listed once.

    `entries` numbers the list. A weight that is no whole multiple repeats some starts more, evenly spread. What
    rounding leaves over goes to the next episode in `order`.
    """

    def __init__(self, starts: Starts, weights: Floats, order: Indices | slice = slice(None)) -> None:
        self._starts = self.entries = starts
        if not np.ptp(weights):
            return
        with np.errstate(all="ignore"):
            repeats = np.cumsum(((weights / weights.min() - 1) * starts.counts)[order])
        check_listable(repeats[-1] * starts.counts.max(), weights)
        counts = starts.counts.copy()
        # Rounded as a running sum, so that many short episodes get their share too.
        counts[order] += np.diff(np.rint(repeats).astype(np.int64), prepend=0)
        self.entries = Starts(counts)

    @property
    def has_repeats(self) -> bool:
        return self.entries.total > self._starts.total

    def numbered(self, numbers: Indices, turn: float = 0.0) -> Picks:
        """`turn`, in [0, 1), chooses the starts that are repeated more."""
        if self.entries is self._starts:
            return self._starts.numbered(numbers)
        return self.within(*self.entries.numbered(numbers), turn)

    def within(self, episodes: Indices, entries: Indices, turn: float) -> Picks:
        """Of entries that are counted from their episode's first."""
        counts = self._starts.counts[episodes]
        numbers = (entries * counts + (turn * counts).astype(np.int64)) // self.entries.counts[episodes]
        return episodes, numbers * self._starts.stride
