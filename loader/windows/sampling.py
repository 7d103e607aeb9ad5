"""Which window stands at each index of an epoch."""

import hashlib

import numpy as np

from ...schema.arrays import Floats, Indices
from ..cache.rows import CachedRows
from .randomness import keys_for, uniform

SAMPLINGS = ("steps", "episodes", "reward", "sweep")
_CANDIDATES = 20


def _pick(cumulative: Floats, low: Floats | float, high: Floats | float, draws: Floats) -> Indices:
    """Items by their mass, among those whose cumulative mass lies in (low, high]."""
    return cumulative.searchsorted(np.minimum(low + draws * (high - low), np.nextafter(high, 0)), side="right")


class Sweep:
    """Each step once, in order. Indices past the end give episode -1."""

    def __init__(self, rows: CachedRows, length: int) -> None:
        self._length = length
        self._firsts = np.concatenate([[0], np.cumsum(-(-rows.lengths // length))])
        self.total = int(self._firsts[-1])

    def draw(self, epoch: int, indices: Indices) -> tuple[Indices, Indices]:
        episodes, real = self._firsts.searchsorted(indices, side="right") - 1, indices < self.total
        return np.where(real, episodes, -1), np.where(real, (indices - self._firsts[episodes]) * self._length, 0)


class RandomWindows:
    """Draws with replacement, so that any index can be computed alone."""

    def __init__(
        self,
        rows: CachedRows,
        weights: Floats,
        *,
        sampling: str,
        length: int,
        stride: int,
        seed: int,
        total: int,
        block_files: int | None,
    ) -> None:
        self._rows, self._by_reward, self._length, self._stride = rows, sampling == "reward", length, stride
        self._seed, self.total = seed, total
        self._start_counts = np.maximum(rows.lengths - length, 0) // stride + 1
        mass = weights * self._start_counts if sampling == "steps" else weights
        self._cumulative = np.cumsum(mass)
        self.blocks = None if block_files is None else Blocks(rows.file_of, mass, block_files, seed, total)

    def draw(self, epoch: int, indices: Indices) -> tuple[Indices, Indices]:
        keys = keys_for("window", self._seed, epoch, indices)
        draws = uniform(keys, 2)
        if self.blocks is None:
            episodes = _pick(self._cumulative, 0.0, self._cumulative[-1], draws[:, 0])
        else:
            episodes = self.blocks.episodes(epoch, indices, draws[:, 0])
        counts = self._start_counts[episodes]
        if not self._by_reward:
            return episodes, (draws[:, 1] * counts).astype(np.int64) * self._stride
        # Candidates by windows, in place: NumPy is slow over a short last axis, and so are fresh pages.
        candidates = (uniform(keys, _CANDIDATES, 2).T * counts).astype(np.int64)
        candidates *= self._stride
        odds = self._rows.window_returns(episodes, candidates, self._length)
        odds -= odds.mean(axis=0)
        odds /= np.sqrt(np.einsum("kw,kw->w", odds, odds) / _CANDIDATES) + 1e-6
        np.exp(odds, out=odds)
        for candidate in range(1, _CANDIDATES):
            odds[candidate] += odds[candidate - 1]
        chosen = (odds[:-1] < draws[:, 1] * odds[-1]).sum(axis=0)
        return episodes, candidates[chosen, np.arange(len(chosen))]


class Blocks:
    """Each epoch deals the files into blocks, and gives each block a stretch of the epoch as large as its mass.

    Every window keeps the probability that it has in the full shuffle; only the order changes.
    """

    def __init__(self, file_of: Indices, mass: Floats, size: int, seed: int, total: int) -> None:
        self._size, self._seed, self._total = size, seed, total
        self._deals: dict[int, tuple[Indices, Floats, Floats]] = {}
        # Files are ranked by their first episode, since their names and order in the lake are arbitrary.
        self._files = np.argsort(np.unique(file_of, return_index=True)[1])
        ranks = np.argsort(self._files)[file_of]
        self.fingerprint = hashlib.sha256(ranks.astype("<i8").tobytes()).hexdigest()[:24]
        self._by_file = np.argsort(ranks, kind="stable")
        self._cumulative = np.cumsum(mass[self._by_file])
        self._file_bounds = np.concatenate([[0], self._cumulative[np.cumsum(np.bincount(ranks)) - 1]])

    def _dealt(self, epoch: int) -> tuple[Indices, Floats, Floats]:
        """The files' order, the cumulative mass in that order, and its value at each block's bounds."""
        dealt = self._deals.get(epoch)
        if dealt is None:
            order = np.argsort(keys_for("files", self._seed, epoch, np.arange(len(self._files))))
            cumulative = np.cumsum(np.diff(self._file_bounds)[order])
            bounds = np.concatenate([[0], cumulative[self._size - 1 : -1 : self._size], cumulative[-1:]])
            dealt = order, cumulative, bounds
            self._deals = {epoch: dealt}
        return dealt

    def block_of(self, epoch: int, indices: Indices) -> Indices:
        bounds = self._dealt(epoch)[2]
        jitter = uniform(keys_for("block", self._seed, epoch, indices), 1)[:, 0]
        return _pick(bounds[1:], 0.0, bounds[-1], (indices % self._total + jitter) / self._total)

    def files(self, epoch: int, block: int) -> Indices:
        return self._files[self._dealt(epoch)[0][block * self._size : (block + 1) * self._size]]

    def episodes(self, epoch: int, indices: Indices, draws: Floats) -> Indices:
        order, cumulative, bounds = self._dealt(epoch)
        blocks = self.block_of(epoch, indices)
        files = order[_pick(cumulative, bounds[blocks], bounds[blocks + 1], draws)]
        within = uniform(keys_for("episode", self._seed, epoch, indices), 1)[:, 0]
        return self._by_file[_pick(self._cumulative, self._file_bounds[files], self._file_bounds[files + 1], within)]
