"""Shuffling block by block, for data larger than memory."""

import hashlib
from typing import NamedTuple

import numpy as np

from ...schema.arrays import Floats, Indices
from ...schema.errors import counted
from .randomness import keys_for, permuted, uniform
from .starts import Picks, pick


def batch_offsets(batch_size: int, rank: int, world_size: int, runs: int) -> Indices:
    """A rank's windows, counted from the first of the global batch. Window i belongs to run i % runs, and each run's
    windows stand together, so that a rank draws from as few runs as can be."""
    if batch_size * world_size % runs:
        raise ValueError(
            f"shards={runs} must divide the global batch, which is {batch_size * world_size:,}: {batch_size:,} on each "
            f"of {counted(world_size, 'rank')}. Change shards or batch_size."
        )
    run, number = np.divmod(rank * batch_size + np.arange(batch_size), batch_size * world_size // runs)
    return number * runs + run


class _Deal(NamedTuple):
    """One epoch. Blocks are numbered through, run after run."""

    order: Indices
    cumulative: Floats
    """The files' mass, in that order."""
    cuts: Floats
    """Its value at the runs' bounds."""
    bounds: Floats
    """And at the blocks'."""
    spans: list[slice]
    """Each block's part of `order`."""
    last_blocks: set[int]


class Blocks:
    """Each epoch cuts the shuffled files into `runs` of equal mass, and each run into blocks. A block gets a stretch
    of its run's windows as large as its mass. A file on the bound between two runs serves both.

    Every window keeps the probability that it has in the full shuffle; only the order changes. With `once`, an
    episode's mass is its number of starts, and each is to be visited once.
    """

    def __init__(self, file_of: Indices, mass: Floats, size: int, runs: int, seed: int, total: int, once: bool) -> None:
        self.size, self.runs, self._seed, self._once = size, runs, seed, once
        self._windows = (total - np.arange(runs) + runs - 1) // runs
        self._deals: dict[int, _Deal] = {}
        # Files are ranked by their first episode, since their names and order in the lake are arbitrary.
        self._files = np.argsort(np.unique(file_of, return_index=True)[1])
        ranks = np.argsort(self._files)[file_of]
        self.fingerprint = hashlib.sha256(ranks.astype("<i8").tobytes()).hexdigest()[:24]
        self._by_file = np.argsort(ranks, kind="stable")
        self._cumulative = np.cumsum(mass[self._by_file])
        self._file_bounds = np.concatenate([[0], self._cumulative[np.cumsum(np.bincount(ranks)) - 1]])

    def _dealt(self, epoch: int) -> _Deal:
        if deal := self._deals.get(epoch):
            return deal
        order = np.argsort(keys_for("files", self._seed, epoch, np.arange(len(self._files))))
        cumulative = np.cumsum(np.diff(self._file_bounds)[order])
        inner = np.cumsum(self._windows[:-1]) if self._once else cumulative[-1] * np.arange(1, self.runs) / self.runs
        cuts = np.concatenate([[0], inner, cumulative[-1:]])
        firsts, ends = [0, *cumulative.searchsorted(inner, "right")], [*cumulative.searchsorted(inner) + 1, len(order)]
        bounds, spans, last_blocks = [0.0], [], set()
        for first, end, cut in zip(firsts, ends, cuts[1:], strict=True):
            for start in range(first, end, self.size):
                spans.append(slice(start, min(start + self.size, end)))
                bounds.append(min(cumulative[spans[-1].stop - 1], cut))
            last_blocks.add(len(spans) - 1)
        deal = _Deal(order, cumulative, cuts, np.array(bounds), spans, last_blocks)
        self._deals = {epoch: deal}
        return deal

    def block_of(self, epoch: int, indices: Indices) -> Indices:
        deal, (numbers, runs) = self._dealt(epoch), np.divmod(indices, self.runs)
        windows, low, high = np.maximum(self._windows[runs], 1), deal.cuts[runs], deal.cuts[runs + 1]
        if self._once:
            return deal.bounds[1:].searchsorted(np.minimum(low + numbers, high - 1), side="right")
        shares = (numbers % windows + uniform(keys_for("block", self._seed, epoch, indices), 1)[:, 0]) / windows
        if self.runs > 1:
            # The windows that fill the last batch go on from a random place, so that they favour no file.
            turn = uniform(keys_for("beyond", self._seed, epoch, runs), 1)[:, 0]
            shares = np.where(numbers < self._windows[runs], shares, (shares + turn) % 1)
        return pick(deal.bounds[1:], shares, low, high)

    def with_next(self, epoch: int, blocks: list[int]) -> list[int]:
        """These blocks, and then those that follow them in their runs."""
        return blocks + [block + 1 for block in blocks if block not in self._dealt(epoch).last_blocks]

    def files(self, epoch: int, block: int) -> Indices:
        deal = self._dealt(epoch)
        return self._files[deal.order[deal.spans[block]]]

    def episodes(self, epoch: int, indices: Indices, draws: Floats) -> Indices:
        deal, blocks = self._dealt(epoch), self.block_of(epoch, indices)
        files = deal.order[pick(deal.cumulative, draws, deal.bounds[blocks], deal.bounds[blocks + 1])]
        within = uniform(keys_for("episode", self._seed, epoch, indices), 1)[:, 0]
        return self._by_file[pick(self._cumulative, within, self._file_bounds[files], self._file_bounds[files + 1])]

    def each_once(self, epoch: int, indices: Indices) -> Picks:
        """With `once`: the episode at each index, and which of its starts."""
        order, cumulative, cuts, bounds, *_ = self._dealt(epoch)
        blocks, places = (
            self.block_of(epoch, indices),
            cuts[indices % self.runs].astype(np.int64) + indices // self.runs,
        )
        for block in np.unique(blocks):
            first, size, here = int(bounds[block]), int(bounds[block + 1] - bounds[block]), blocks == block
            places[here] = first + permuted(places[here] - first, size, f"block {block}", self._seed, epoch)
        turns = cumulative.searchsorted(places, side="right")
        places = places - cumulative[turns] + self._file_bounds[order[turns] + 1]
        found = self._cumulative.searchsorted(places, side="right")
        return self._by_file[found], (places - np.where(found, self._cumulative[found - 1], 0)).astype(np.int64)
