"""Working out a tokenizer's vocabulary, statistics and return scales from a selection."""

import math
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
from numpy.typing import NDArray

from ...query import Lake
from ...query.lake import selection_of
from ...query.stats import feature_names
from ...query.survey import step_chunks
from ...schema.errors import DataError, listing, unknown_name
from ...schema.layout import Layout
from ..hvac import OBJECTIVES, legacy
from ..hvac.names import Meaning
from ..returns import returns_to_go
from ..union import reward_key
from .settings import KnownLayout, Returns, Settings
from .vocabulary import FIRST_ID, Feature, Vocabulary, meanings, number_zones, own_keys, plain_key

Range = tuple[float, float]
ActionRange = Range | Mapping[str, Range] | None
Name = tuple[str, str]
"""A role and a key."""

_LEAST_VOCAB_SIZE = 512
_LEAST_ZONES = 64
_MOST_RETURNS = 10_000_000


@dataclass(frozen=True)
class Spread:
    count: int
    mean: float
    std: float
    low: float
    high: float


def kept_keys(layout: Layout, drop_obs: Sequence[str]) -> dict[str, list[str]]:
    """The vocabulary's keys for a layout, by role."""
    obs = [key for key in layout.obs_keys if key not in drop_obs]
    return {"obs": own_keys(obs, layout.id), "action": own_keys(layout.action_keys, layout.id)}


def spreads(lake: Lake) -> dict[Name, Spread]:
    """Statistics by vocabulary key, for the features that have any value."""
    layouts = list(lake.layouts.values())
    rows = {row[0]: Spread(*row[1:]) for row in lake.stats().table.iter_rows() if row[1]}
    names = feature_names(layouts)
    return {
        (field.role, own_keys([field.key], layout.id)[0]): rows[name]
        for layout in layouts
        for field, name in zip(layout.features, names[layout.id], strict=True)
        if name in rows
    }


def _pooled(parts: Sequence[Spread]) -> Spread | None:
    if len(parts) < 2:
        return parts[0] if parts else None
    count = sum(part.count for part in parts)
    mean = sum(part.count * part.mean for part in parts) / count
    variance = sum(part.count * (part.std**2 + (part.mean - mean) ** 2) for part in parts) / count
    return Spread(count, mean, math.sqrt(variance), min(part.low for part in parts), max(part.high for part in parts))


def _scaled(feature: Feature, spread: Spread | None) -> Feature:
    """Rounded to float32, as they are applied; that also hides the order in which episodes were merged."""
    if spread is None:
        return feature
    std = float(np.float32(spread.std)) if np.float32(spread.low) != np.float32(spread.high) else 0.0
    return replace(feature, mean=float(np.float32(spread.mean)), std=std or 1.0)


def _read_layouts(layouts: Sequence[Layout], drop_obs: Sequence[str]) -> tuple[dict[Name, Meaning], list[set[str]]]:
    """What each key means, and each layout's zones. Keys that read alike within a layout are kept apart by name."""
    meaning: dict[Name, Meaning] = {}
    zones = []
    for layout in layouts:
        zones.append(set())
        for role, keys in kept_keys(layout, drop_obs).items():
            seen = set()
            for key, read in sorted(zip(keys, meanings(keys), strict=True)):
                read = meaning.setdefault((role, key), read)
                if read in seen:
                    meaning[role, key] = Meaning(f"{read.quantity} ({key})", read.zone)
                seen.add(read)
                zones[-1].add(read.zone)
    return meaning, zones


def fit_vocabulary(
    lake: Lake, settings: Settings, action_range: ActionRange, size: int | None, num_zones: int | None
) -> Vocabulary:
    layouts, spread = list(lake.layouts.values()), spreads(lake)
    meaning, zone_groups = _read_layouts(layouts, settings.drop_obs)
    members: dict[Name, list[Name]] = {}
    for name in sorted(meaning):
        members.setdefault((name[0], meaning[name].quantity), []).append(name)
    zone_ids = number_zones(zone_groups, {}, num_zones or _LEAST_ZONES)
    needed = {"vocab_size": FIRST_ID + len(members), "num_zones": max(zone_ids.values()) + 1}
    if settings.is_compat:
        size, num_zones = legacy.VOCAB_SIZE, legacy.NUM_ZONES
    else:
        for option, given in (("vocab_size", size), ("num_zones", num_zones)):
            if given is not None and given < needed[option]:
                raise DataError(f"{option}={given} is too small: these layouts need {needed[option]}.")
    ranges = _Ranges(layouts, settings.bins, action_range, members)
    features, quantities = {}, {}
    for feature_id, ((role, quantity), names) in enumerate(sorted(members.items()), FIRST_ID):
        pooled = _pooled([spread[name] for name in names if name in spread])
        template = _scaled(Feature(role, "", quantity, "", feature_id, 0), pooled)
        quantities[role, quantity] = ranges.bounded(template, names, pooled)
        for name in names:
            zone = meaning[name].zone
            feature = replace(template, key=name[1], zone=zone, zone_id=zone_ids[zone])
            if settings.is_compat:
                legacy_id, legacy_zone = legacy.token_ids(role, plain_key(name[1]))
                feature = replace(feature, feature_id=legacy_id, zone_id=legacy_zone)
            features[name] = ranges.bounded(_scaled(feature, spread.get(name)), names, pooled)
    bounds = [bound for feature in features.values() for bound in (feature.low, feature.high) if bound is not None]
    return Vocabulary(
        features,
        quantities,
        (min(bounds, default=0.0), max(bounds, default=1.0)),
        size or max(_LEAST_VOCAB_SIZE, 2 * needed["vocab_size"]),
        num_zones or max(_LEAST_ZONES, 2 * needed["num_zones"]),
        settings.is_compat,
    )


class _Ranges:
    """A quantity has one range in all zones, so that a bin means the same everywhere."""

    def __init__(
        self, layouts: Sequence[Layout], bins: int, given: ActionRange, members: dict[Name, list[Name]]
    ) -> None:
        self._bins, self._given = bins, given
        self._continuous = {
            own_keys([field.key], layout.id)[0]
            for layout in layouts
            for field in layout.scalars("action")
            if not field.is_discrete
        }
        actions = {name: names for name, names in members.items() if name[0] == "action"}
        known = [plain_key(key) for names in actions.values() for _, key in names] + [name[1] for name in actions]
        for name, bounds in (
            given.items() if isinstance(given, Mapping) else [(None, given)] if given is not None else []
        ):
            if name is not None and name not in known:
                raise DataError(f"action_range: {unknown_name('action or quantity', name, known)}")
            if np.shape(bounds) != (2,) or not -math.inf < bounds[0] < bounds[1] < math.inf:
                raise ValueError(
                    f"action_range must be (low, high) with low < high, or a dict of those, not {bounds!r}."
                )

    def bounded(self, feature: Feature, names: list[Name], pooled: Spread | None) -> Feature:
        if feature.role != "action" or pooled is None:
            return feature
        given = self._given
        if isinstance(given, Mapping):
            given = given.get(plain_key(feature.key), given.get(feature.quantity))
        if given is not None:
            return replace(feature, low=float(given[0]), high=float(given[1]))
        if any(key in self._continuous for _, key in names):
            return replace(feature, low=pooled.low, high=pooled.high)
        low = min(pooled.low, 0.0)
        if pooled.high - low >= self._bins:
            raise DataError(
                f"The discrete action {plain_key(names[0][1])!r} runs from {pooled.low:g} to {pooled.high:g}, so it "
                f"needs bins={int(pooled.high - low) + 1} or more. Or give action_range, to treat it as continuous."
            )
        return replace(feature, low=low, high=pooled.high, discrete=True)


def fit_returns(lake: Lake, settings: Settings, objectives: Sequence[str]) -> tuple[Returns, list[KnownLayout]]:
    episodes, layouts = lake.episodes(), lake.layouts
    scales, percentiles = {}, {}
    by_layout: dict[str, dict[str, list[float]]] = {name: {} for name in layouts}
    for objective in objectives:
        keys = {name: reward_key(layout, objective, settings.is_compat) for name, layout in layouts.items()}
        whole = {
            name: episodes[f"return_{key}"].filter(episodes["layout"] == name).to_numpy()
            if key
            else np.zeros(int((episodes["layout"] == name).sum()))
            for name, key in keys.items()
            if key or settings.is_compat
        }
        seen = whole
        if settings.gamma != 1 or settings.rtg_horizon is not None:
            seen = whole | {name: _step_returns(lake, name, key, settings) for name, key in keys.items() if key}
        basis = np.concatenate(list((whole if settings.is_compat else seen).values()))
        scales[objective] = float(np.float32(max(1.0, np.percentile(np.abs(basis), 95)))) if settings.normalize else 1.0
        percentiles[objective] = _percentiles(np.concatenate(list(seen.values())))
        for name, values in seen.items():
            by_layout[name][objective] = _percentiles(values)
    known = [
        KnownLayout(name, list(lo.obs_keys), list(lo.action_keys), by_layout[name]) for name, lo in layouts.items()
    ]
    return Returns(scales, percentiles), known


def _percentiles(values: NDArray[np.float64]) -> list[float]:
    return np.percentile(values, np.arange(101)).astype(np.float32).tolist()


def _step_returns(lake: Lake, layout_id: str, key: str, settings: Settings) -> NDArray[np.float64]:
    """With a discount or a horizon, return-to-go follows the time of day, so every step's counts."""
    every = 1 + int(lake.episodes()["length"].sum()) // _MOST_RETURNS
    found, name = [], f"reward_{key}"
    for part in selection_of(lake).parts:
        if part.layout.id == layout_id:
            fields = [field for field in part.layout.fields if field.name == name]
            columns, _, steps = zip(*step_chunks(selection_of(lake).snapshot, part, fields), strict=True)
            rewards = np.concatenate([chunk[name] for chunk in columns])
            to_go = returns_to_go(rewards, part.lengths, settings.gamma, settings.rtg_horizon)
            found.append(to_go[np.concatenate(steps) % every == 0])
    return np.concatenate(found)


def with_old_statistics(
    path: str | PathLike[str], lake: Lake, settings: Settings, vocabulary: Vocabulary, returns: Returns
) -> tuple[Vocabulary, Returns]:
    """The old loader's statistics file has no names, so its values go to each layout's columns in order."""
    names = ("obs_mean", "obs_std", "act_mean", "act_std", *(f"scale_{objective}" for objective in OBJECTIVES))
    try:
        with np.load(path) as file:
            old = {name: file[name].astype(np.float32).reshape(-1) for name in names}
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise DataError(f"{path}: not a statistics file with {listing(names)} ({error}). Check norm_stats.") from None
    if not all(np.isfinite(v).all() and (name.endswith("mean") or (v > 0).all()) for name, v in old.items()):
        raise DataError(f"{path}: it holds values that are not finite, or scales of zero. Leave out norm_stats.")
    features: dict[Name, Feature] = {}
    common_first = lake.episodes()["layout"].value_counts().sort(["count", "layout"], descending=True)["layout"]
    for layout in (lake.layouts[name] for name in common_first):
        for (role, keys), prefix in zip(kept_keys(layout, settings.drop_obs).items(), ("obs", "act"), strict=True):
            means, stds = old[f"{prefix}_mean"].tolist(), old[f"{prefix}_std"].tolist()
            if not len(keys) == len(means) == len(stds):
                raise DataError(
                    f"{path}: norm_stats has {len(means)} {role} statistics, but layout {layout.id} has {len(keys)} "
                    f"{role} features. Select the building that it was made for, match drop_obs, or leave it out."
                )
            for key, mean, std in zip(keys, means, stds, strict=True):
                features.setdefault((role, key), replace(vocabulary.features[role, key], mean=mean, std=std))
    if len({(layout.obs_keys, layout.action_keys) for layout in lake.layouts.values()}) > 1:
        warnings.warn(
            f"{path} has no names, and these layouts differ in theirs. Each name takes the value at its column in the "
            "most common layout that has it.",
            stacklevel=3,
        )
    quantities = {}
    for name, pooled in vocabulary.quantities.items():
        parts = [Spread(1, f.mean, f.std, 0, 1) for f in features.values() if (f.role, f.quantity) == name]
        quantities[name] = _scaled(pooled, _pooled(parts))
    scales = {objective: float(old[f"scale_{objective}"][0]) for objective in OBJECTIVES}
    returns = replace(returns, scales=scales) if settings.normalize else returns
    return replace(vocabulary, features=features, quantities=quantities), returns
