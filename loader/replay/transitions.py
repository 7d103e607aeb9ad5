"""`Transitions`: replay straight from a lake's mapped cache."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...query import Lake
from ...schema.arrays import Columns, Floats, Indices
from ...schema.errors import DataError, discount_factor, unknown_name, whole_number
from ...schema.layout import Layout
from ..columns import Column, layout_masks, raw_columns, reward_members
from ..compiling import KernelChoice
from ..gather import Positions, Rows, episodes_of, has_final_obs
from ..limits import MOST_STEPS
from ..readings import check_float32
from ..reprs import described
from ..sampling.odds import Odds
from ..sampling.starts import Picks, Starts, pick
from ..sampling.state import STATE_VERSION, check_state
from .source import CHUNK_BYTES, ReplaySource, check_sample, on_rank

if TYPE_CHECKING:
    from ..pytorch.tensors import Tensors

_STOCK_ROWS, _STOCK_BYTES = 2048, 1 << 20
_USUAL_ORDER = ("obs", "action", "reward", "next_obs", "terminated", "discount")  # As people unpack them.


class Transitions(ReplaySource):
    """Transitions drawn straight from a lake: `obs`, `action`, `reward`, `next_obs`, `terminated` and `discount`.

    The target of a value function is `reward + discount * V(next_obs)`. `discount` is 0 only where the episode
    terminated. If an episode's final observation was not stored, its last step has no `next_obs`. Unless the episode
    terminated, that step is never drawn, and sums of rewards stop before it.

    Rows are drawn by the odds that `boost` and `balance` give. Mixed layouts and images come as in raw windows, and an
    image also gets `next_obs_<key>`. Numba, if it is installed, gives the same batches faster after the first 200,000
    rows.

    Args:
        n_step: `reward` sums up to this many discounted rewards, and `next_obs` is as many steps on. Neither crosses an
            episode's end.
        gamma: The discount of one step.
        seed: Under torch.distributed, each rank draws different rows from the same seed.
        objective: The name of one reward, or a dict of weights. A lake with no rewards gives no `reward`.
    """

    _can_change = False

    def __init__(
        self,
        lake: Lake,
        *,
        n_step: int = 1,
        gamma: float = 0.99,
        seed: int = 0,
        objective: str | Mapping[str, float] = "total",
    ) -> None:
        selection = episodes_of(lake, "Transitions")
        self.n_step, self.gamma = whole_number("n_step", n_step, most=MOST_STEPS), discount_factor(gamma)
        self._rng, layouts = np.random.default_rng(seed), list(selection.layouts.values())
        raw = raw_columns(layouts)
        self.obs_keys, self.action_keys = list(raw["obs"].keys), list(raw["action"].keys)
        self._masks = {name: table for name, table in layout_masks(raw).items() if name != "reward_mask"}
        columns = {name: column for name, column in raw.items() if name not in ("reward", "rtg")}
        weights = {objective: 1.0} if isinstance(objective, str) else dict(objective)
        self._wanted: dict[str, tuple[Column, str]] = {}
        for name, column in columns.items():
            self._wanted[name] = column, "first"
            if name.startswith("obs"):
                self._wanted[f"next_{name}"] = column, "next"
        if raw["reward"].keys or objective != "total":
            self._wanted["reward"] = _reward_column(layouts, weights), "each"
        self._reward_weights = np.outer(self.gamma ** np.arange(self.n_step), list(weights.values())).astype(np.float32)
        self._discounts = (self.gamma ** np.arange(self.n_step + 1)).astype(np.float32)
        check_float32(selection, columns.values())
        self._rows = Rows(selection, [column for column, _ in self._wanted.values()])
        terminated, self._has_final = selection.ordered["terminated"].to_numpy(), has_final_obs(selection)
        # A last step with no stored successor is of use only if nothing follows it.
        self._starts = Starts(self._rows.lengths - ~(terminated | self._has_final))
        self._terminates_from = self._starts.counts - terminated * self.n_step
        self._weights: Floats = Odds(selection).of_each_start(self._starts)
        self._mass = None if np.ptp(self._weights) == 0 else np.cumsum(self._weights * self._starts.counts)
        self._row_bytes = 2 * max(layout.step_bytes for layout in layouts)
        self._stock: Columns = {}
        self._stock_size, self._stock_left = min(_STOCK_ROWS, _STOCK_BYTES // self._row_bytes), 0
        self._stock_drawn_at: Any = None
        self._kernel = KernelChoice()
        objectives = [[name, float(weight)] for name, weight in weights.items()]
        self._settings = {
            "selection": selection.fingerprint,
            "n_step": self.n_step,
            "gamma": self.gamma,
            "objective": objectives,
        }

    def __len__(self) -> int:
        return self._starts.total

    def __repr__(self) -> str:
        first = np.zeros(1, np.int64)
        example = {name: array[0, ...] for name, array in self._gather(first, first).items()}
        return f"Transitions({len(self):,}, n_step={self.n_step}, gamma={self.gamma}; {described(example)})"

    def state_dict(self) -> dict[str, Any]:
        """A few JSON values, the same on every rank. Each rank that loads them goes on with its own rows."""
        self._check_no_worker_drew()
        return self._state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where `state_dict` was taken."""
        self._restore(state)
        self._forget_workers()

    def _state(self) -> dict[str, Any]:
        stock = on_rank(self._stock_drawn_at, -self._rank) if self._stock_left else None
        return {"format": STATE_VERSION, **self._settings, **super()._state(), "stock": stock, "left": self._stock_left}

    def _restore(self, state: Mapping[str, Any]) -> None:
        check_state(state, "Transitions", self._settings, ["left"])
        if state["left"]:
            super()._restore({"generator": state["stock"]})
            self._restock()
        self._stock_left = state["left"]
        super()._restore(state)

    def sample(self, n: int, *, replace: bool = True) -> "Tensors":
        """A dict of tensors with `n` rows."""
        check_sample(self, n, self._starts.total, replace)
        self._follow_rank()
        if not replace or n >= self._stock_size:
            return self._tensors(self._gather(*self._drawn(n, replace)))
        # Drawing and gathering cost little more for many rows than for few, and the lake never changes.
        if self._stock_left < n:
            self._restock()
        self._stock_left -= n
        return self._tensors(self._stock, slice(self._stock_left, self._stock_left + n))

    def _restock(self) -> None:
        self._stock_drawn_at = self._rng.bit_generator.state
        self._stock, self._stock_left = self._gather(*self._drawn(self._stock_size, True)), self._stock_size

    def _reseed(self, seed: int) -> None:
        super()._reseed(seed)
        self._stock_left = 0

    def _drawn(self, n: int, replace: bool) -> Picks:
        numbers = self._draw(n, self._starts.total, replace)
        if self._mass is not None and replace:
            episodes = pick(self._mass, self._rng.random(n))
            return episodes, self._starts.within(episodes, self._rng.random(n))
        if self._mass is not None:
            odds = np.repeat(self._weights, self._starts.counts)
            numbers = self._rng.choice(len(odds), n, replace=False, p=odds / odds.sum())
        return self._starts.numbered(numbers)

    def _chunks(self) -> Iterator[Columns]:
        """Every transition once. What is not stored is NaN here, to keep it out of statistics."""
        stride = max(1, CHUNK_BYTES // self._row_bytes)
        for start in range(0, len(self), stride):
            episodes, steps = self._starts.numbered(np.arange(start, min(start + stride, len(self))))
            chunk = self._gather(episodes, steps, absent=math.nan)
            for name in ("obs", "action") if self._masks else ():
                chunk[name] = np.where(chunk[f"{name}_mask"], chunk[name], np.nan)
            yield chunk

    def _gather(self, episodes: Indices, steps: Indices, absent: float = 0.0) -> Columns:
        terminated = steps >= self._terminates_from[episodes]
        if self.n_step == 1:
            spans, discounts = np.ones(len(steps), np.int64), np.full(len(steps), self._discounts[1])
        else:
            spans = np.minimum(self._starts.counts[episodes] - steps, self.n_step)
            discounts = self._discounts[spans]
        batch = self._read(episodes, steps, spans) | {"terminated": terminated, "discount": discounts}
        if len(ended := terminated.nonzero()[0]):
            batch["next_obs"][ended[~self._has_final[episodes[ended]]]], discounts[ended] = absent, 0
        if "reward" in batch:
            rewards, weights = batch["reward"], self._reward_weights
            batch["reward"] = (
                rewards.ravel() * weights.item() if weights.size == 1 else np.einsum("bkr,kr->b", rewards, weights)
            )
        masks = {name: table[self._rows.layout_of[episodes]] for name, table in self._masks.items()}
        return {name: batch[name] for name in _USUAL_ORDER if name in batch} | batch | masks

    def _read(self, episodes: Indices, steps: Indices, spans: Indices) -> Columns:
        """Each `_wanted` array: the first row of its span, the one after the span, or each in it and then zeros."""
        positions, batch = Positions(self._rows, episodes, steps, is_compiled=self._kernel.use_compiled(len(steps))), {}
        for name, (column, which) in self._wanted.items():
            if which == "each":
                batch[name] = positions.gather(column, range(self.n_step))
                if self.n_step > 1 and len(short := (spans < self.n_step).nonzero()[0]):
                    rows, beyond = (np.arange(self.n_step) >= spans[short, None]).nonzero()
                    batch[name][short[rows], beyond] = 0
            elif which == "next":
                later = range(1, 2) if self.n_step == 1 else spans[:, None]
                batch[name] = positions.gather(column, later, final=True)[:, 0]
            else:
                batch[name] = positions.gather(column, range(1))[:, 0]
        return batch


def _reward_column(layouts: list[Layout], weights: dict[str, float]) -> Column:
    if not weights or not np.isfinite(list(weights.values())).all():
        raise ValueError(f"objective must be a name, or a dict of finite weights by name, not {weights!r}.")
    members = reward_members(layouts, total=True)
    for name in weights:
        if name not in members:
            raise DataError(unknown_name("objective", name, members))
        if len(members[name]) < len(layouts):
            raise DataError(f"Some of these episodes have no {name} reward. Filter on return_{name} being not null.")
    return Column.of(layouts, {name: members[name] for name in weights})
