"""Which window stands at each index of an epoch. Any index can be computed alone."""

import copy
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
from .odds import Odds, StepListing
from .randomness import Keys, keys_for, permuted, uniform
from .starts import Listing, Picks, Starts, pick

_CANDIDATES = 20
_WINDOWS = 60_000


@dataclass(frozen=True)
class SamplingOptions:
    length: int
    stride: int | None
    windows: int | None
    seed: int
    block_files: int | None
    shards: int = 1

    def __post_init__(self) -> None:
        if self.shards > 1 and self.block_files is None:
            raise ValueError(f"shards={self.shards} shares out blocks of files, so it needs block_files as well.")


class Rule(ABC):
    """`total` is the number of windows in an epoch."""

    total: int
    blocks: Blocks | None = None
    refuses_step_weights = ""
    """Why, if it does."""

    def __init__(self, options: SamplingOptions, layouts: list[Layout]) -> None:
        self.options = options
        self.columns: list[Column] = []
        """What the rule reads, beside what the batches do."""

    def bind(self, rows: Rows, odds: Odds) -> None:
        """Called once, when the cache is ready."""
        self.columns = [*self.columns, *odds.columns]
        self.rows, self.starts = rows, Starts.of_windows(rows.lengths, self.options.length, self.options.stride or 1)

    @abstractmethod
    def draw(self, epoch: int, indices: Indices) -> Picks:
        """The episode and the start of the window at each index of this epoch."""

    def first_order(self) -> "Rule | None":
        """The rule by which a state of `FIRST_ORDER` goes on, if that is another."""
        return None

    def _deal(self, mass: Floats, *, once: bool = False) -> None:
        if size := self.options.block_files:
            self.blocks = Blocks(
                self.rows.segment_of, mass, size, self.options.shards, self.options.seed, self.total, once
            )


class Complete(Rule):
    """An epoch goes through all the data, which therefore sets its size."""

    def __init__(self, options: SamplingOptions, layouts: list[Layout]) -> None:
        super().__init__(options, layouts)
        if options.windows is not None:
            warnings.warn(
                f"A shuffle or a sweep goes through all the data in each epoch, so leave out windows={options.windows}."
                " For epochs of that size, use sampling='steps'.",
                stacklevel=3,
            )


class Sweep(Complete):
    """In order, up to the window that reaches its episode's end. Without a stride, that gives each step once."""

    refuses_step_weights = "A sweep visits every window once"

    def __init__(self, options: SamplingOptions, layouts: list[Layout]) -> None:
        if options.block_files is not None:
            raise ValueError("block_files shuffles, and a sweep goes in order. Leave one of them out.")
        super().__init__(options, layouts)

    def bind(self, rows: Rows, odds: Odds) -> None:
        self.rows = rows
        self._begin_every(self.options.stride or self.options.length)

    def _begin_every(self, stride: int) -> None:
        last = np.maximum(self.rows.lengths - self.options.length, 0)
        self.starts = Starts(np.minimum(-(-last // stride), (self.rows.lengths - 1) // stride) + 1, stride)
        self.total = self.starts.total

    def first_order(self) -> Rule | None:
        if self.starts.stride == self.options.length:
            return None
        rule = copy.copy(self)
        rule._begin_every(self.options.length)
        return rule

    def draw(self, epoch: int, indices: Indices) -> Picks:
        return self.starts.numbered(indices)


class Shuffle(Complete):
    """Each start once, or as often as its weight says, in an order that changes with the epoch."""

    def bind(self, rows: Rows, odds: Odds) -> None:
        super().bind(rows, odds)
        self._list(odds.listing(rows, self.starts))

    def _list(self, listing: Listing | StepListing) -> None:
        self._listing = listing
        self.total = self._listing.entries.total
        self._deal(self._listing.entries.counts.astype(np.float64), once=True)

    def first_order(self) -> Rule | None:
        if not self._listing.has_repeats:
            return None
        rule = copy.copy(self)
        rule._list(Listing(self.starts, np.ones(len(self.rows.lengths))))
        return rule

    def draw(self, epoch: int, indices: Indices) -> Picks:
        # A filler stands on the last window of its run, whose file is at hand.
        runs, seed, is_real = self.options.shards, self.options.seed, indices < self.total
        real = np.maximum(np.minimum(indices, self.total - 1 - (self.total - 1 - indices) % runs), 0)
        turn = 0.0
        if self._listing.has_repeats:
            turn = uniform(keys_for("repeats", seed, epoch, np.zeros(1, np.int64)), 1).item()
        if self.blocks:
            episodes, starts = self._listing.within(*self.blocks.each_once(epoch, real), turn)
        else:
            episodes, starts = self._listing.numbered(permuted(real, self.total, "shuffle", seed, epoch), turn)
        return np.where(is_real, episodes, ~episodes), starts * is_real


class ByEpisode(Rule):
    """With replacement: an episode by its weight, then a start."""

    def bind(self, rows: Rows, odds: Odds) -> None:
        super().bind(rows, odds)
        mass, self.total = self._mass(odds), self.options.windows or _WINDOWS
        self._cumulative, self._steps = np.cumsum(mass), odds.steps
        self._deal(mass)

    def draw(self, epoch: int, indices: Indices) -> Picks:
        keys = keys_for("window", self.options.seed, epoch, indices)
        first, second = uniform(keys, 2).T
        episodes = self.blocks.episodes(epoch, indices, first) if self.blocks else pick(self._cumulative, first)
        return episodes, self._start(episodes, second, keys)

    def _mass(self, odds: Odds) -> Floats:
        return odds.by_episode(self.starts)

    def _start(self, episodes: Indices, draws: Floats, keys: Keys) -> Indices:
        return self._steps.starts_at(self.rows, episodes, draws) if self._steps else self.starts.within(episodes, draws)


class ByStep(ByEpisode):
    """Every window has equal odds, times its episode's weight."""

    def _mass(self, odds: Odds) -> Floats:
        return odds.by_step(self.starts)


class ByReward(ByEpisode):
    """An episode, then one of some starts, by a softmax of their windows' rewards."""

    refuses_step_weights = "sampling='reward' sets the odds of a start by its rewards"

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
