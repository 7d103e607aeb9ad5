"""From episodes and starts to the arrays of a batch, raw or tokenized."""

import warnings

import numpy as np

from ...query import Lake
from ...schema.arrays import Indices
from ...schema.errors import listing
from ..cache.build import BASE, Variant
from ..cache.maps import Runs
from ..cache.rows import Cursor, Where
from ..hvac.context import FORECAST_STEPS, known_mean
from ..tokens.encoder import Allocate, Batch, Encoder, MappedWindows, RawWindows
from ..tokens.tokenizer import Tokenizer
from ..union import Cursors, Union, objective_column
from .kernels import KernelChoice


class RawBuilder:
    variant = BASE

    def __init__(self, union: Union, length: int) -> None:
        self._union, self._length = union, length
        self._columns = {"obs": union.obs, "action": union.action, "reward": union.reward, "rtg": union.rtg}
        self._columns |= union.tensors
        self._is_direct = len(union.layouts) == 1 and all(c.whole[0] or not c.width for c in self._columns.values())

    def locate(self, cursors: Cursors) -> dict[str, Runs] | None:
        """Where each array lies in the cache, if a batch needs no more than copying them."""
        if not self._is_direct:
            return None
        located = {}
        for name, column in self._columns.items():
            if column.width:
                if (runs := cursors[0][1].locate(column.sources[0][0][0], self._length)) is None:
                    return None
                located[name] = runs
        return located

    def copy(self, located: dict[str, Runs], size: int) -> Batch:
        batch = {}
        for name, column in self._columns.items():
            rows = located[name].read() if name in located else np.zeros(0)
            batch[name] = rows.astype(column.dtype, copy=False).reshape(
                size, self._length, *column.shape or (column.width,)
            )
        batch["time_mask"] = np.ones((size, self._length), np.float32)
        return batch

    def build(self, cursors: Cursors, layouts: Indices, steps: Indices, allocate: Allocate) -> Batch:
        size, length = len(steps), self._length
        batch = {
            name: column.read(cursors, size, length, lambda cursor, source: cursor.run(source, length, BASE))
            for name, column in self._columns.items()
        }
        batch |= self._union.masks(layouts)
        if steps.min() == length:
            batch["time_mask"] = np.ones((size, length), np.float32)
        else:
            batch["time_mask"] = (np.arange(length) < steps[:, None]).astype(np.float32)
        return batch


class TokenBuilder:
    def __init__(
        self, tokenizer: Tokenizer, lake: Lake, length: int, *, compact: bool, noisy: bool, kernel: KernelChoice
    ) -> None:
        self._kernel = kernel
        self._settings = settings = tokenizer._settings
        self._length, self._objectives = length, tokenizer.objectives
        self._plans = tokenizer._checked_plans(lake)
        widest = max(tokenizer.vocab_size, tokenizer.num_zones, settings.bins, settings.max_tokens)
        self._encoder = Encoder(
            settings, self._plans, length, np.int16 if widest < 1 << 15 else np.int32, compact=compact
        )
        self.variant = Variant(settings.gamma, settings.rtg_horizon)
        layouts = list(lake.layouts.values())
        self._reward, self._rtg = (
            objective_column(layouts, self._objectives, kind, is_compat=settings.is_compat)
            for kind in ("reward", "rtg")
        )
        self._scales = np.tile(np.array(list(tokenizer.return_scales.values()), np.float32), (length, 1))
        # Without noise these repeat `rtg`, so a compact batch leaves them to `expand`.
        self._splits_rtg = noisy or not compact
        rewarded = self._reward.present()
        self._reward_mask = None if rewarded.all() or settings.is_compat else rewarded
        if self._reward_mask is not None:
            lacking = [name for name, column in zip(self._objectives, rewarded.T, strict=True) if not column.all()]
            warnings.warn(
                f"Some episodes have no {listing(lacking)} reward. They get zeros, and `reward_mask` marks them.",
                stacklevel=3,
            )

    def build(self, cursors: Cursors, layouts: Indices, steps: Indices, allocate: Allocate) -> Batch:
        size, length = len(steps), self._length
        if mapped := self._kernel.use_compiled(size):
            groups = (MappedWindows(cursor.layout, where, cursor, steps[where]) for where, cursor in cursors)
        else:
            groups = (self._raw(where, cursor, steps) for where, cursor in cursors)
        batch = self._encoder.encode(groups, layouts, steps, allocate, mapped=mapped)
        rewards = self._reward.read(cursors, size, length, lambda cursor, name: cursor.run(name, length, BASE))
        rtg = self._rtg.read(cursors, size, length, lambda cursor, name: cursor.run(name, length, self.variant))
        rtg /= self._scales
        batch["rtg"] = rtg
        for index, objective in enumerate(self._objectives):
            batch[f"rewards_{objective}"] = rewards[:, :, index].copy()
            if self._splits_rtg:
                batch[f"rtg_{objective}"] = rtg[:, :, index].copy()
        if self._reward_mask is not None:
            batch["reward_mask"] = self._reward_mask[layouts]
        return batch

    def _raw(self, where: Where, cursor: Cursor, steps: Indices) -> RawWindows:
        settings, length = self._settings, self._length
        final, outdoor = not settings.is_compat, self._plans[cursor.layout].sensors.outdoor
        forecast = None
        if settings.forecast and outdoor is not None:
            coming = cursor.run("obs", FORECAST_STEPS, BASE, first=length, only=outdoor)[:, :, 0]
            known = (np.arange(length, length + FORECAST_STEPS) < cursor.ahead[:, None]) & np.isfinite(coming)
            forecast = known_mean(coming, known)
        return RawWindows(
            cursor.layout,
            where,
            obs=cursor.run("obs", length + settings.horizon, BASE, final=final),
            actions=cursor.run("action", length + 1, BASE, first=-1),
            steps=steps[where],
            observed=cursor.ahead + final,
            at_start=cursor.starts == 0,
            may_have_gaps=cursor.may_have_gaps,
            forecast=forecast,
        )
