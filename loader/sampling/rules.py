"""Which window stands at each index of an epoch. Any index can be computed alone."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ...schema.arrays import Floats, Indices
from ...schema.errors import DataError
from ...schema.layout import Layout
from ..cache.groups import Group
from ..columns import Column
from ..gather import Positions, Rows
from .blocks import Blocks
from .randomness import Keys, keys_for, permuted, uniform
from .starts import Picks, Starts, pick

_CANDIDATES = 20


@dataclass(frozen=True)
class SamplingOptions:
    length: int
    stride: int
    windows: int
    seed: int
    block_files: int | None
    shards: int = 1

    def __post_init__(self) -> None:
        if self.shards > 1 and self.block_files is None:
            raise ValueError(f"shards={self.shards} shares out blocks of files, so it needs block_files as well.")


class Rule(ABC):
    """`total` is the number of windows in an epoch."""

    total: int
    is_random = True
    blocks: Blocks | None = None

    def __init__(self, options: SamplingOptions, layouts: list[Layout]) -> None:
        self.options = options
        self.columns: list[Column] = []
        """What the rule reads, beside what the batches do."""

    def bind(self, rows: Rows, weights: Floats) -> None:
        """Called once, when the cache is ready."""
        self.rows, self.starts = rows, Starts.of_windows(rows.lengths, self.options.length, self.options.stride)

    @abstractmethod
    def draw(self, epoch: int, indices: Indices) -> Picks:
        """The episode and the start of the window at each index of this epoch."""

    def _deal(self, mass: Floats, *, once: bool = False) -> None:
        if size := self.options.block_files:
            self.blocks = Blocks(
                self.rows.part_of, mass, size, self.options.shards, self.options.seed, self.total, once
            )


class Sweep(Rule):
    """Each step once, in order."""

    is_random = False

    def __init__(self, options: SamplingOptions, layouts: list[Layout]) -> None:
        super().__init__(options, layouts)
        if options.length % options.stride:
            raise ValueError(
                f"A sweep's windows begin every {options.length} steps, so stride={options.stride} must divide that."
            )
        if options.block_files is not None:
            raise ValueError("block_files shuffles, and a sweep goes in order. Leave one of them out.")

    def bind(self, rows: Rows, weights: Floats) -> None:
        self.starts = Starts(-(-rows.lengths // self.options.length), self.options.length)
        self.total = self.starts.total

    def draw(self, epoch: int, indices: Indices) -> Picks:
        return self.starts.numbered(indices)


class Shuffle(Rule):
    """Each start once, in an order that changes with the epoch."""

    def bind(self, rows: Rows, weights: Floats) -> None:
        super().bind(rows, weights)
        warn_of_weights(weights, "sampling='shuffle' visits")
        self.total = self.starts.total
        self._deal(self.starts.counts.astype(np.float64), once=True)

    def draw(self, epoch: int, indices: Indices) -> Picks:
        # A filler stands on the last window of its run, whose file is at hand.
        runs, is_real = self.options.shards, indices < self.total
        real = np.maximum(np.minimum(indices, self.total - 1 - (self.total - 1 - indices) % runs), 0)
        if self.blocks:
            episodes, numbers = self.blocks.each_once(epoch, real)
            starts = numbers * self.options.stride
        else:
            episodes, starts = self.starts.numbered(permuted(real, self.total, "shuffle", self.options.seed, epoch))
        return np.where(is_real, episodes, ~episodes), starts * is_real


def warn_of_weights(weights: Floats, who: str) -> None:
    if np.ptp(weights):
        warnings.warn(
            f"{who} every start once, so the weights from boost do not apply. To draw by weight, use "
            "WindowDataset(sampling='steps'); to silence this, select without boost.",
            stacklevel=3,
        )


class ByEpisode(Rule):
    """With replacement: an episode by its weight, then a start."""

    def bind(self, rows: Rows, weights: Floats) -> None:
        super().bind(rows, weights)
        mass, self.total = self._mass(weights), self.options.windows
        self._cumulative = np.cumsum(mass)
        self._deal(mass)

    def draw(self, epoch: int, indices: Indices) -> Picks:
        keys = keys_for("window", self.options.seed, epoch, indices)
        first, second = uniform(keys, 2).T
        episodes = self.blocks.episodes(epoch, indices, first) if self.blocks else pick(self._cumulative, first)
        return episodes, self._start(episodes, second, keys)

    def _mass(self, weights: Floats) -> Floats:
        return weights

    def _start(self, episodes: Indices, draws: Floats, keys: Keys) -> Indices:
        return self.starts.within(episodes, draws)


class ByStep(ByEpisode):
    """Every window has equal odds, times its episode's weight."""

    def _mass(self, weights: Floats) -> Floats:
        return weights * self.starts.counts


class ByReward(ByEpisode):
    """An episode, then one of some starts, by a softmax of their windows' rewards."""

    def __init__(self, options: SamplingOptions, layouts: list[Layout]) -> None:
        super().__init__(options, layouts)
        if not all(layout.objectives for layout in layouts):
            raise DataError("sampling='reward' needs rewards, and some of these episodes have none. Use 'steps'.")
        rewards = (tuple(f for f in layout.scalars("reward") if f.key in layout.objectives) for layout in layouts)
        groups = (Group(fields, "float64", returns=(1.0, options.length), summed=True) for fields in rewards)
        self.columns = [Column.unjoined(groups, "float64")]

    def _start(self, episodes: Indices, draws: Floats, keys: Keys) -> Indices:
        # Candidates by windows, in place: NumPy is slow over a short last axis, and so are fresh pages.
        candidates = self.starts.within(episodes, uniform(keys, _CANDIDATES, 2).T)
        positions = Positions(self.rows, episodes, np.zeros_like(episodes))
        odds = np.ascontiguousarray(positions.gather(self.columns[0], candidates.T)[:, :, 0].T)
        odds -= odds.mean(axis=0)
        odds /= np.sqrt(np.einsum("kw,kw->w", odds, odds) / _CANDIDATES) + 1e-6
        np.exp(odds, out=odds)
        for candidate in range(1, _CANDIDATES):
            odds[candidate] += odds[candidate - 1]
        chosen = (odds[:-1] < draws * odds[-1]).sum(axis=0)
        return candidates[chosen, np.arange(len(chosen))]


RULES: dict[str, type[Rule]] = {
    "steps": ByStep,
    "episodes": ByEpisode,
    "reward": ByReward,
    "sweep": Sweep,
    "shuffle": Shuffle,
}
