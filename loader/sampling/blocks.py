"""Shuffling block by block, for data larger than memory."""

import hashlib

import numpy as np

from ...schema.arrays import Floats, Indices
from .randomness import keys_for, permuted, uniform
from .starts import Picks, pick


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
        return pick(bounds[1:], (indices % self._total + jitter) / self._total)

    def files(self, epoch: int, block: int) -> Indices:
        return self._files[self._dealt(epoch)[0][block * self._size : (block + 1) * self._size]]

    def episodes(self, epoch: int, indices: Indices, draws: Floats) -> Indices:
        order, cumulative, bounds = self._dealt(epoch)
        blocks = self.block_of(epoch, indices)
        files = order[pick(cumulative, draws, bounds[blocks], bounds[blocks + 1])]
        within = uniform(keys_for("episode", self._seed, epoch, indices), 1)[:, 0]
        return self._by_file[pick(self._cumulative, within, self._file_bounds[files], self._file_bounds[files + 1])]

    def each_once(self, epoch: int, indices: Indices) -> Picks:
        """Where an episode's mass is its number of starts: the episode at each index, and which of its starts."""
        order, cumulative, bounds = self._dealt(epoch)
        blocks, places = bounds.searchsorted(indices, side="right") - 1, np.empty_like(indices)
        for block in np.unique(blocks):
            first, size, here = int(bounds[block]), int(bounds[block + 1] - bounds[block]), blocks == block
            places[here] = first + permuted(indices[here] - first, size, f"block {block}", self._seed, epoch)
        turns = cumulative.searchsorted(places, side="right")
        places = places - cumulative[turns] + self._file_bounds[order[turns] + 1]
        found = self._cumulative.searchsorted(places, side="right")
        return self._by_file[found], (places - np.where(found, self._cumulative[found - 1], 0)).astype(np.int64)
