"""From raw windows to token batches. Training and `LiveWindow` both run this."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns, Floats32, Indices, Mask
from ..buffers import Allocate
from ..gather import Where
from ..hvac import Context, Span
from .bins import Bins
from .fit import Fit
from .plan import Plan
from .settings import Settings

NO_TARGET = -100


class RawRows(NamedTuple):
    """Windows of one layout, for the encoder to overwrite. Rows outside the episode are zeros."""

    obs: Floats32
    """[B, L + horizon, S]"""
    actions: Floats32
    """[B, 1 + L, A], beginning with the action before the window."""
    steps: Indices
    """How many of the L rows are real steps."""
    observed: Indices
    """How many rows of `obs` belong to the episode."""
    starts: Indices
    may_have_gaps: bool
    recent: Floats32 | None
    """[B, steps, S], up to the window's first step, if the context asks for them."""
    coming: Floats32 | None
    """What the context asks of the steps after the window."""


class Tiles(NamedTuple):
    """A plan's constants, repeated to a window's size, since NumPy is slow over a short last axis."""

    obs_mean: Floats32
    obs_std: Floats32
    action_mean: Floats32
    action_std: Floats32

    @staticmethod
    def of(plan: Plan, length: int, horizon: int) -> "Tiles":
        sides = (plan.centred_obs, length + horizon), (plan.actions, length)
        rows = ((rows, [getattr(f, name) for f in features]) for features, rows in sides for name in ("mean", "std"))
        return Tiles(*(np.tile(np.array(values, np.float32), (count, 1)) for count, values in rows))


def _take(table: NDArray[Any], rows: Indices, target: NDArray[Any]) -> None:
    table.take(rows, axis=0, out=target, mode="clip")


class Encoder:
    """Call `begin`, then `write` for each layout in the batch, then `finish`."""

    def __init__(self, fit: Fit, plans: Sequence[Plan], length: int, *, compact: bool) -> None:
        self.settings, self.plans, self.length, self.compact = fit.settings, plans, length, compact
        self.tiles = [Tiles.of(plan, length, fit.settings.horizon) for plan in plans]
        self.bins = [Bins.of(plan.actions, fit.settings.bins, length) for plan in plans]
        self.limits = [_limits(plan, bins) for plan, bins in zip(plans, self.bins, strict=True)]
        self.objectives = list(fit.returns.scales)
        self._return_scales = np.tile(np.array(list(fit.returns.scales.values()), np.float32), (length, 1))
        self._is_cut = any(plan.obs_tokens < len(plan.obs) for plan in plans)
        widest = max(fit.vocabulary.size, fit.vocabulary.num_zones, fit.settings.bins, fit.settings.max_tokens)
        self._templates = _templates(fit.settings, plans, length, np.int16 if widest < 1 << 15 else np.int32, compact)

    def begin(self, layouts: Indices, allocate: Allocate = np.empty, blank: str = "", take: Any = _take) -> Columns:
        """A batch with all that depends only on each window's layout, but for the key `blank`."""
        settings, length, size = self.settings, self.length, len(layouts)
        batch = {name: allocate((size, *table.shape[1:]), table.dtype) for name, table in self._templates.items()}
        for name, table in self._templates.items():
            if name != blank:
                take(table, layouts, batch[name])
        batch["feature_values"] = allocate((size, length, settings.max_tokens), np.float32)
        if self.compact:
            batch["future_obs"] = allocate((size, settings.horizon, settings.max_obs), np.float32)
        for name in ("cut_obs",) * self._is_cut if self.compact else ("next_obs", "target_4h_delta"):
            batch[name] = allocate((size, length, settings.max_obs), np.float32)
        batch["next_obs_mask"], batch["delta_mask"] = np.ones((size, length), bool), np.ones((size, length), bool)
        return batch | Context.empty(size, length)

    def write(self, batch: Columns, layout: int, where: Where, raw: RawRows) -> None:
        plan, tiles, length = self.plans[layout], self.tiles[layout], self.length
        real, recent = np.arange(length) < raw.steps[:, None], None
        window = Span(raw.obs[:, :length], real if raw.steps.min() < length else None, raw.may_have_gaps)
        if raw.recent is not None:
            inside = np.arange(raw.recent.shape[1])[::-1] <= raw.starts[:, None]
            recent = Span(raw.recent, None if inside.all() else inside, raw.may_have_gaps)
        with np.errstate(invalid="ignore"):
            plan.context.write(batch, where, window, recent, raw.coming)
            obs = raw.obs if plan.kept is None else raw.obs.take(plan.kept, axis=2)
            obs -= tiles.obs_mean
            obs /= tiles.obs_std
        self._mask_missing(batch, plan, where, raw, obs, real)
        previous = raw.actions[:, :length] - tiles.action_mean
        previous /= tiles.action_std
        previous[raw.starts == 0 if self.settings.conventions.knows_previous_action else slice(None), 0] = 0

        first, count, targets = plan.obs_tokens, plan.action_tokens, batch["target_action_tokens"]
        _place(batch["feature_values"], where, obs[:, :length, :first], previous[:, :, :count])
        actions, slot = raw.actions[:, 1:], 0 if self.compact else first
        bins = self.bins[layout].encode(actions)[:, :, :count].astype(targets.dtype)
        if plan.has_strays:
            least, most = self.limits[layout]
            has_target = (actions >= least) & (actions <= most)
            bins -= NO_TARGET  # In three steps, since np.where is several times slower.
            bins *= has_target
            bins += NO_TARGET
            _copy(batch["target_mask"], where, slot, has_target.astype(batch["target_mask"].dtype, copy=False))
        _copy(targets, where, slot, bins)
        if self.compact:
            self._write_future(batch, where, obs, raw.steps)
        else:
            self._write_targets(batch, where, obs)

    def finish(self, batch: Columns, steps: Indices, rtg: Floats32, *, split_rtg: bool = True) -> Columns:
        """Blank the padding, and add `rtg` [B, L, objectives], which is scaled in place."""
        real = np.ones((len(steps), self.length), bool)
        if steps.min() < self.length:
            real = np.arange(self.length) < steps[:, None]
            for name in (
                "feature_values",
                "attention_mask",
                "target_mask",
                *("feature_ids", "zone_ids") * (not self.compact),
            ):
                batch[name][~real] = 0
            batch["target_action_tokens"][~real] = NO_TARGET
        rtg /= self._return_scales
        batch |= {"time_mask": real if self.compact else real.astype(np.float32), "rtg": rtg}
        return batch | {f"rtg_{name}": rtg[:, :, i].copy() for i, name in enumerate(self.objectives) if split_rtg}

    def _mask_missing(self, batch: Columns, plan: Plan, where: Where, raw: RawRows, obs: Floats32, real: Mask) -> None:
        """Zero and mask gaps and rows past the episode's end, touching only the windows that have any."""
        rows, length, horizon = obs.shape[1], self.length, self.settings.horizon
        # The last row of an episode is its final observation, which may be missing.
        suspect = raw.observed <= rows
        if raw.may_have_gaps:
            suspect |= ~np.isfinite(obs).all(axis=(1, 2))
        if not suspect.any():
            return
        odd = np.flatnonzero(suspect)
        places = odd if isinstance(where, slice) else where[odd]
        inside, real, values = np.arange(rows) < raw.observed[odd, None], real[odd], obs[odd]
        read = np.isfinite(values) & inside[:, :, None] & batch["obs_mask"][places, None, : obs.shape[2]]
        # A sensor that is out for the whole window is masked as a feature, so that it does not mask every row.
        live = (read[:, :length] & real[:, :, None]).any(axis=1)
        complete = (read | ~live[:, None]).all(axis=2) & inside & live.any(axis=1)[:, None]
        obs[odd] = np.where(read & live[:, None], values, np.float32(0))
        batch["attention_mask"][places, :, : plan.obs_tokens] = read[:, :length, : plan.obs_tokens]
        batch["obs_mask"][places, : obs.shape[2]] = live
        batch["next_obs_mask"][places] = real & complete[:, 1 : length + 1]
        has_delta = real & complete[:, :length] & complete[:, horizon:]
        if not self.settings.conventions.short_episodes_have_future:
            has_delta &= ~((raw.starts == 0) & (raw.steps < length))[odd, None]
        batch["delta_mask"][places] = has_delta

    def _write_targets(self, batch: Columns, where: Where, obs: Floats32) -> None:
        length, horizon, delta = self.length, self.settings.horizon, batch["target_4h_delta"]
        _place(batch["next_obs"], where, obs[:, 1 : length + 1])
        if isinstance(where, slice) and obs.shape[2] == delta.shape[2]:
            np.subtract(obs[:, horizon:], obs[:, :length], out=delta)
        else:
            _place(delta, where, obs[:, horizon:] - obs[:, :length])
        for name, mask in (("next_obs", "next_obs_mask"), ("target_4h_delta", "delta_mask")):
            if not batch[mask].all():
                batch[name][~batch[mask]] = 0

    def _write_future(self, batch: Columns, where: Where, obs: Floats32, steps: Indices) -> None:
        """The rows after each window's last real step: all that `expand` cannot take from the tokens."""
        future = obs[:, self.length :]
        if steps.min() < self.length:
            future = obs[np.arange(len(obs))[:, None], steps[:, None] + np.arange(self.settings.horizon)]
        _place(batch["future_obs"], where, future)
        if self._is_cut:
            _place(batch["cut_obs"], where, obs[:, : self.length])


def window_bytes(settings: Settings, length: int, *, compact: bool) -> int:
    """About what one window takes."""
    return (length + settings.horizon) * (settings.max_tokens * (8 if compact else 40) + settings.max_obs * 8)


def _limits(plan: Plan, bins: Bins) -> tuple[Floats32, Floats32]:
    """[L, A]: the least and the greatest action that gets a target."""
    slack = np.array([np.inf if feature.clips else 0 for feature in plan.actions], np.float32)
    return bins.edges[0] - slack, bins.edges[1] + slack


def _templates(settings: Settings, plans: Sequence[Plan], length: int, id_dtype: Any, compact: bool) -> Columns:
    """By layout, the arrays that are the same in every window that has no padding or gap."""
    ids, zones, used, acted = np.zeros((4, len(plans), settings.max_tokens), np.int64)
    slots = np.full((len(plans), max(plan.action_tokens for plan in plans)), -1)
    observed = np.zeros((len(plans), settings.max_obs), bool)
    for index, plan in enumerate(plans):
        count = len(plan.tokens)
        ids[index, :count] = [feature.feature_id for feature in plan.tokens]
        zones[index, :count] = [feature.zone_id for feature in plan.tokens]
        used[index, :count] = [not feature.is_masked for feature in plan.tokens]
        acted[index, plan.obs_tokens : count] = 1
        slots[index, : plan.action_tokens] = range(plan.obs_tokens, count)
        observed[index, : len(plan.obs)] = [not feature.is_masked for feature in plan.obs]

    def over_time(table: NDArray[Any], dtype: Any) -> NDArray[Any]:
        return np.repeat(table.astype(dtype)[:, None], length, axis=1)

    if compact:
        return {
            "feature_ids": ids.astype(id_dtype),
            "zone_ids": zones.astype(id_dtype),
            "attention_mask": over_time(used, bool),
            "action_slots": slots.astype(id_dtype),
            "target_action_tokens": over_time(np.full_like(slots, NO_TARGET), id_dtype),
            "target_mask": over_time(slots >= 0, bool),
            "obs_mask": observed,
        }
    return {
        "feature_ids": over_time(ids, np.int64),
        "zone_ids": over_time(zones, np.int64),
        "attention_mask": over_time(used, np.int64),
        "target_mask": over_time(acted, np.float32),
        "target_action_tokens": over_time(np.full_like(ids, NO_TARGET), np.int64),
        "obs_mask": observed,
    }


def _place(target: NDArray[Any], where: Where, *parts: NDArray[Any]) -> None:
    """Fill rows with these parts side by side, and zeros after them."""
    column = 0
    if sum(part.shape[2] for part in parts) < target.shape[2]:
        target[where] = 0  # One long write is faster than many short ones, and brings the rows into the cache.
    for part in parts:
        _copy(target, where, column, part)
        column += part.shape[2]


def _copy(target: NDArray[Any], where: Where, column: int, part: NDArray[Any]) -> None:
    width = part.shape[2]
    if width == target.shape[2]:
        target[where] = part
    elif width:
        # Seen as one opaque item, each row is a single memcpy rather than a loop of its own.
        row = np.dtype((np.void, width * target.itemsize))
        target[:, :, column : column + width].view(row)[..., 0][where] = part.view(row)[..., 0]
