"""`Transitions`: replay straight from a lake's mapped cache."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from ...query import Lake
from ...query.lake import selection_of
from ...schema.arrays import Columns, Indices
from ...schema.arrow import from_arrow
from ...schema.errors import DataError, discount_factor, unknown_name, whole_number
from ...schema.format.files import read_table
from ..cache.build import BASE
from ..cache.rows import CachedRows, require_episodes
from ..tensors import Tensors, as_tensors
from ..union import Column, Cursors, Union, objective_column
from .source import ReplaySource, check_sample

_CHUNK_BYTES = 32 << 20
_STOCK_ROWS, _STOCK_BYTES = 2048, 1 << 20


class Transitions(ReplaySource):
    """`reward` sums up to `n_step` discounted rewards, and `next_obs` is that many steps on; neither crosses an
    episode's end. The target of a value function is `reward + discount * V(next_obs)`.

    `objective` is one objective's name, or a dict of weights. Episodes are drawn by their `weight`.
    """

    def __init__(
        self,
        lake: Lake,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        seed: int = 0,
        objective: str | Mapping[str, float] = "total",
    ) -> None:
        require_episodes(lake, "Transitions")
        self.n_step, self.gamma = whole_number("n_step", n_step), discount_factor(gamma)
        self._rng = np.random.default_rng(seed)
        self._union = union = Union(list(lake.layouts.values()))
        self.obs_keys, self.action_keys = list(union.obs.keys), list(union.action.keys)
        weights = {objective: 1.0} if isinstance(objective, str) else dict(objective)
        self._reward = None if not union.objectives and objective == "total" else _reward_column(union, weights)
        self._offsets = np.arange(self.n_step)
        self._reward_weights = np.outer(self.gamma**self._offsets, list(weights.values())).astype(np.float32)
        self._discounts = (self.gamma ** np.arange(self.n_step + 1)).astype(np.float32)
        self._rows = CachedRows(lake)
        episodes = lake.episodes()
        self._terminated = episodes["terminated"].to_numpy(writable=True)
        self._has_final = np.empty(len(episodes), bool)
        for part in selection_of(lake).parts:
            details = read_table(selection_of(lake).snapshot.store, part.segment.details, ["has_final"])
            self._has_final[part.chosen] = from_arrow(details["has_final"])[part.rows]
        # A last step with no stored successor is of use only if nothing follows it.
        self._counts = self._rows.lengths - ~(self._terminated | self._has_final)
        self._firsts = np.concatenate([[0], np.cumsum(self._counts)])
        boosts = episodes["weight"].to_numpy()
        self._mass = None if (boosts == boosts[0]).all() else np.cumsum(boosts * self._counts)
        self._size = int(self._firsts[-1])
        self._row_bytes = 2 * max(layout.step_bytes for layout in union.layouts)
        self._stock: Columns = {}
        self._stock_size, self._stock_left = min(_STOCK_ROWS, _STOCK_BYTES // self._row_bytes), 0

    def __len__(self) -> int:
        return self._size

    def sample(self, n: int, *, replace: bool = True) -> Tensors:
        check_sample(self, n, self._size, replace)
        if not replace or n >= self._stock_size:
            return as_tensors(self._drawn(n, replace))
        # Drawing and gathering cost little more for many rows than for few, and the lake never changes.
        if self._stock_left < n:
            self._stock, self._stock_left = self._drawn(self._stock_size, True), self._stock_size
        self._stock_left -= n
        rows = slice(self._stock_left, self._stock_left + n)
        return {name: torch.from_numpy(array[rows].copy()) for name, array in self._stock.items()}

    def _enter_worker(self, seed: int) -> None:
        super()._enter_worker(seed)
        self._stock_left = 0

    def _drawn(self, n: int, replace: bool) -> Columns:
        numbers = self._draw(n, self._size, replace)
        if self._mass is not None and replace:
            episodes = self._mass.searchsorted(self._rng.random(n) * self._mass[-1], side="right")
            numbers = self._firsts[episodes] + (self._rng.random(n) * self._counts[episodes]).astype(np.int64)
        elif self._mass is not None:
            odds = np.repeat(np.diff(self._mass, prepend=0) / np.maximum(self._counts, 1), self._counts)
            numbers = self._rng.choice(self._size, n, replace=False, p=odds / odds.sum())
        return self._gather(numbers)

    def _chunks(self) -> Iterator[Tensors]:
        """Every transition once. A next observation that is not stored is NaN here, to keep it out of statistics."""
        stride = max(1, _CHUNK_BYTES // self._row_bytes)
        for start in range(0, self._size, stride):
            yield as_tensors(self._gather(np.arange(start, min(start + stride, self._size)), absent=math.nan))

    def _gather(self, numbers: Indices, absent: float = 0.0) -> Columns:
        size, union = len(numbers), self._union
        episodes = self._firsts.searchsorted(numbers, side="right") - 1
        steps = numbers - self._firsts[episodes]
        left = self._counts[episodes] - steps
        spans = np.minimum(left, self.n_step)
        terminated = (spans == left) & self._terminated[episodes]
        now, later = self._rows.cursors(episodes, steps), self._rows.cursors(episodes, steps + spans)
        batch = {"obs": _row(union.obs, now, size), "action": _row(union.action, now, size)}
        if self._reward is not None:
            if self.n_step == 1:
                rewards = _row(self._reward, now, size)[:, None]
            else:
                rewards = self._reward.read(now, size, self.n_step, lambda c, name: c.at(name, self._offsets, BASE))
                rewards[self._offsets >= spans[:, None]] = 0
            batch["reward"] = np.einsum("bkr,kr->b", rewards, self._reward_weights)
        batch["next_obs"] = _row(union.obs, later, size)
        if terminated.any():
            batch["next_obs"][terminated & ~self._has_final[episodes]] = absent
        batch["terminated"], batch["discount"] = terminated, self._discounts[spans] * ~terminated
        for name, column in union.tensors.items():
            batch[name] = _row(column, now, size)
            if name.startswith("obs_"):
                batch[f"next_{name}"] = _row(column, later, size)
        if len(union.layouts) > 1:
            batch |= {k: v for k, v in union.masks(self._rows.layout_of[episodes]).items() if k != "reward_mask"}
        return batch


def _row(column: Column, cursors: Cursors, size: int) -> np.ndarray:
    return column.read(cursors, size, 1, lambda cursor, name: cursor.row(name))[:, 0]


def _reward_column(union: Union, weights: dict[str, float]) -> Column:
    if not weights or not np.isfinite(list(weights.values())).all():
        raise ValueError(f"objective must be a name, or a dict of finite weights by name, not {weights!r}.")
    column = objective_column(union.layouts, list(weights), "reward")
    for name, present in zip(weights, column.present().T, strict=True):
        if not present.any():
            raise DataError(unknown_name("objective", name, dict.fromkeys(["total", *union.objectives])))
        if not present.all():
            raise DataError(f"Some of these episodes have no {name} reward. Filter on return_{name} being not null.")
    return column
