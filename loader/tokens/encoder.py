"""From raw windows to token batches. Training and `LiveWindow` both run this."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ..cache.rows import Cursor, Where
from ..hvac.context import CONTEXT_SIZE, SUMMARY_SIZE, context, summarise
from .plan import Plan
from .settings import Settings

Floats = NDArray[np.float32]
Batch = dict[str, NDArray[Any]]
Allocate = Callable[[tuple[int, ...], Any], NDArray[Any]]

NO_TARGET = -100


@dataclass
class RawWindows:
    """Windows of one layout, for the encoder to overwrite. Rows outside the episode are zeros."""

    layout: int
    where: Where
    obs: Floats
    """[B, L + horizon, S]"""
    actions: Floats
    """[B, 1 + L, A], beginning with the action before the window."""
    steps: Indices
    """How many of the L rows are real steps."""
    observed: Indices
    """How many rows of `obs` belong to the episode."""
    at_start: Mask
    may_have_gaps: bool
    forecast: NDArray[np.float64] | None


@dataclass
class MappedWindows:
    """Windows of one layout that still lie in the cache, for the compiled kernel."""

    layout: int
    where: Where
    cursor: Cursor
    steps: Indices


class Encoder:
    """Constants are repeated to a window's size beforehand, since NumPy is slow over a short last axis."""

    def __init__(self, settings: Settings, plans: Sequence[Plan], length: int, id_dtype: Any, *, compact: bool) -> None:
        self._settings, self._plans, self._length, self._compact = settings, plans, length, compact
        self._tiles = [_Tiles(plan, length, settings.horizon) for plan in plans]
        self._is_cut = any(plan.obs_tokens < len(plan.obs) for plan in plans)
        self._templates = _templates(settings, plans, length, id_dtype, compact)

    def encode(
        self,
        groups: Iterable[RawWindows | MappedWindows],
        layouts: Indices,
        steps: Indices,
        allocate: Allocate = np.empty,
        *,
        mapped: bool = False,
    ) -> Batch:
        """`groups` may be lazy: rows gathered before the constants are written would be pushed out of the cache."""
        settings, length, size = self._settings, self._length, len(steps)
        batch = {name: allocate((size, *table.shape[1:]), table.dtype) for name, table in self._templates.items()}
        for name, table in self._templates.items():
            if not (mapped and name == "target_action_tokens"):  # The kernel writes those whole.
                table.take(layouts, axis=0, out=batch[name], mode="clip")
        batch["feature_values"] = allocate((size, length, settings.max_tokens), np.float32)
        if self._compact:
            batch["future_obs"] = allocate((size, settings.horizon, settings.max_obs), np.float32)
        for name in ("next_obs", "target_4h_delta") if not self._compact else ("cut_obs",) * self._is_cut:
            batch[name] = allocate((size, length, settings.max_obs), np.float32)
        batch["context"] = np.empty((size, CONTEXT_SIZE), np.float32)
        batch["ash55_any"] = np.empty((size, length), np.float32)
        batch["next_obs_mask"], batch["delta_mask"] = np.ones((size, length), bool), np.ones((size, length), bool)
        real = np.ones((size, length), bool) if steps.min() == length else np.arange(length) < steps[:, None]
        for group in groups:
            if isinstance(group, MappedWindows):
                self._encode_mapped(group, batch)
            else:
                self._encode_group(group, real[group.where], batch)
        if steps.min() < length:
            self._blank(batch, ~real)
        batch["time_mask"] = real if self._compact else real.astype(np.float32)
        return batch

    def _encode_mapped(self, group: MappedWindows, batch: Batch) -> None:
        from .kernel import encode

        plan, tiles, cursor, settings = (
            self._plans[group.layout],
            self._tiles[group.layout],
            group.cursor,
            self._settings,
        )
        places, summary = np.arange(len(batch["context"]))[group.where], np.empty((SUMMARY_SIZE, len(group.steps)))
        maps, obs, raw_width = cursor.addresses("obs")
        actions = cursor.addresses("action", maps)[1]
        first_target = 0 if self._compact else plan.obs_tokens
        absent = np.empty((0, 0, 0), np.float32)
        encode(
            (places, obs, actions, cursor.starts, cursor.ahead, maps.has_gaps),
            (tiles.kept, raw_width, plan.obs_tokens, plan.action_tokens, first_target, settings.is_compat),
            (tiles.obs_mean, tiles.obs_std, tiles.action_mean, tiles.action_std),
            (tiles.low, tiles.high, tiles.span, np.float32(plan.bins.last)),
            ((*tiles.single_sensors, int(settings.forecast)), tiles.occupancy, tiles.discomfort),
            (
                batch["feature_values"],
                batch["target_action_tokens"],
                *(batch.get(name, absent) for name in ("next_obs", "target_4h_delta", "future_obs", "cut_obs")),
                summary,
                batch["ash55_any"],
            ),
            tuple(batch[name] for name in ("attention_mask", "obs_mask", "next_obs_mask", "delta_mask")),
        )
        batch["context"][group.where] = context(plan.sensors, summary)

    def _encode_group(self, group: RawWindows, real: Mask, batch: Batch) -> None:
        plan, tiles, length, where = self._plans[group.layout], self._tiles[group.layout], self._length, group.where
        is_plain = not group.may_have_gaps and group.steps.min() == length
        with np.errstate(invalid="ignore"):
            summary, discomfort = summarise(
                plan.sensors, group.obs[:, :length], None if is_plain else real, group.forecast
            )
        batch["context"][where], batch["ash55_any"][where] = context(plan.sensors, summary), discomfort
        obs = group.obs if plan.kept is None else group.obs.take(plan.kept, axis=2)
        obs -= tiles.obs_mean
        obs /= tiles.obs_std
        self._mask_missing(group, obs, real, batch)

        bins = np.maximum(group.actions[:, 1:], tiles.low)
        np.minimum(bins, tiles.high, out=bins)
        bins -= tiles.low
        bins /= tiles.span
        bins *= plan.bins.last
        np.rint(bins, out=bins)
        previous = group.actions[:, :length] - tiles.action_mean
        previous /= tiles.action_std
        previous[slice(None) if self._settings.is_compat else group.at_start, 0] = 0

        first, count = plan.obs_tokens, plan.action_tokens
        _place(batch["feature_values"], where, obs[:, :length, :first], previous[:, :, :count])
        targets = batch["target_action_tokens"]
        _copy(targets, where, 0 if self._compact else first, bins[:, :, :count].astype(targets.dtype))
        if self._compact:
            self._write_future(group, obs, batch)
        else:
            self._write_targets(group, obs, batch)

    def _mask_missing(self, group: RawWindows, obs: Floats, real: Mask, batch: Batch) -> None:
        """Zero and mask gaps and rows past the episode's end, touching only the windows that have any."""
        rows, length, horizon = obs.shape[1], self._length, self._settings.horizon
        # The last row of an episode is its final observation, which may be missing.
        suspect = group.observed <= rows
        if group.may_have_gaps:
            suspect |= ~np.isfinite(obs).all(axis=(1, 2))
        if not suspect.any():
            return
        odd = np.flatnonzero(suspect)
        places = odd if isinstance(group.where, slice) else group.where[odd]
        inside, real, values = np.arange(rows) < group.observed[odd, None], real[odd], obs[odd]
        read = np.isfinite(values) & inside[:, :, None]
        # A sensor that is out for the whole window is masked as a feature, so that it does not mask every row.
        live = (read[:, :length] & real[:, :, None]).any(axis=1)
        complete = (read | ~live[:, None]).all(axis=2) & inside & live.any(axis=1)[:, None]
        obs[odd] = np.where(read & live[:, None], values, np.float32(0))
        tokens = self._plans[group.layout].obs_tokens
        batch["attention_mask"][places, :, :tokens] = read[:, :length, :tokens]
        batch["obs_mask"][places, : obs.shape[2]] = live
        batch["next_obs_mask"][places] = real & complete[:, 1 : length + 1]
        has_delta = real & complete[:, :length] & complete[:, horizon:]
        if self._settings.is_compat:
            # The old loader gives no future to an episode shorter than a window.
            has_delta &= ~(group.at_start & (group.steps < length))[odd, None]
        batch["delta_mask"][places] = has_delta

    def _write_targets(self, group: RawWindows, obs: Floats, batch: Batch) -> None:
        length, delta = self._length, batch["target_4h_delta"]
        _place(batch["next_obs"], group.where, obs[:, 1 : length + 1])
        if isinstance(group.where, slice) and obs.shape[2] == delta.shape[2]:
            np.subtract(obs[:, self._settings.horizon :], obs[:, :length], out=delta)
        else:
            _place(delta, group.where, obs[:, self._settings.horizon :] - obs[:, :length])
        for name, mask in (("next_obs", "next_obs_mask"), ("target_4h_delta", "delta_mask")):
            if not batch[mask].all():
                batch[name][~batch[mask]] = 0

    def _write_future(self, group: RawWindows, obs: Floats, batch: Batch) -> None:
        """The rows after each window's last real step: all that `expand` cannot take from the tokens."""
        future = obs[:, self._length :]
        if group.steps.min() < self._length:
            future = obs[np.arange(len(obs))[:, None], group.steps[:, None] + np.arange(self._settings.horizon)]
        _place(batch["future_obs"], group.where, future)
        if self._is_cut:
            _place(batch["cut_obs"], group.where, obs[:, : self._length])

    def _blank(self, batch: Batch, padding: Mask) -> None:
        ids = () if self._compact else ("feature_ids", "zone_ids")
        for name in ("feature_values", "attention_mask", "target_mask", *ids):
            batch[name][padding] = 0
        batch["target_action_tokens"][padding] = NO_TARGET


class _Tiles:
    def __init__(self, plan: Plan, length: int, horizon: int) -> None:
        def tiled(values: Any, rows: int) -> Floats:
            return np.tile(np.array(values, np.float32), (rows, 1))

        self.obs_mean = tiled([feature.mean for feature in plan.obs], length + horizon)
        self.obs_std = tiled([feature.std for feature in plan.obs], length + horizon)
        self.action_mean = tiled([feature.mean for feature in plan.actions], length)
        self.action_std = tiled([feature.std for feature in plan.actions], length)
        sensors = plan.sensors
        self.kept = np.zeros(0, np.int64) if plan.kept is None else plan.kept
        self.single_sensors = [
            -1 if c is None else c for c in (sensors.outdoor, sensors.dewpoint, sensors.hour, sensors.month)
        ]
        self.occupancy, self.discomfort = np.array(sensors.occupancy, np.int64), np.array(sensors.discomfort, np.int64)
        self.low, self.high, self.span = (tiled(v, length) for v in (plan.bins.low, plan.bins.high, plan.bins.span))


def _templates(settings: Settings, plans: Sequence[Plan], length: int, id_dtype: Any, compact: bool) -> Batch:
    """By layout, the arrays that are the same in every window that has no padding or gap."""
    ids, zones, used, acted = np.zeros((4, len(plans), settings.max_tokens), np.int64)
    slots = np.full((len(plans), max(plan.action_tokens for plan in plans)), -1)
    observed = np.zeros((len(plans), settings.max_obs), bool)
    for index, plan in enumerate(plans):
        count = len(plan.tokens)
        ids[index, :count] = [feature.feature_id for feature in plan.tokens]
        zones[index, :count] = [feature.zone_id for feature in plan.tokens]
        used[index, :count], acted[index, plan.obs_tokens : count] = 1, 1
        slots[index, : plan.action_tokens] = range(plan.obs_tokens, count)
        observed[index, : len(plan.obs)] = True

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
