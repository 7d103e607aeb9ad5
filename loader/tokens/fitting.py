"""Working out a tokenizer's settings and vocabulary from a selection."""

import math
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from ...query import Lake
from ...schema.errors import DataError, discount_factor, optional_number, unknown_name, whole_number
from ...schema.layout import Layout
from ...schema.moments import Moments
from ..gather import episodes_of
from ..hvac import Meaning, OldLoader
from ..limits import MOST_IDS, MOST_STEPS, is_wide
from .bins import ActionRange, Ranges
from .fit import FORMAT_VERSION, Fit
from .plan import check_tokenizable
from .settings import Settings
from .statistics import feature_moments
from .vocabulary import FIRST_ID, Feature, Name, Vocabulary, meanings, number_zones, own_keys, with_fixed_ids

_LEAST_TOKENS, _LEAST_VOCAB_SIZE, _LEAST_ZONES = 64, 512, 64


def fit_settings(lake: Lake, *, drop_obs: Sequence[str], **given: Any) -> Settings:
    """`given` are the other fields of `Settings`, as the user gave them."""
    stored = episodes_of(lake, "a tokenizer").snapshot.layouts.values()
    layouts, dropped = list(lake.layouts.values()), (drop_obs,) if isinstance(drop_obs, str) else tuple(drop_obs)
    # Checked against the whole lake, so that one list serves selections of different buildings.
    known = {field.key: None for layout in (*layouts, *stored) for field in layout.observed}
    for key in dropped:
        if key not in known:
            raise DataError(f"drop_obs: {unknown_name('observation', key, known)}")
    for layout in layouts:
        check_tokenizable(layout, dropped)
    settings = Settings(drop_obs=dropped, made_in_format=FORMAT_VERSION, **given)
    widths = [(len(settings.kept(layout.obs_keys)), len(layout.action_keys)) for layout in layouts]
    return replace(
        settings,
        max_tokens=optional_number("max_tokens", settings.max_tokens, most=MOST_IDS)
        or max(_LEAST_TOKENS, *map(sum, widths)),
        max_obs=optional_number("max_obs", settings.max_obs, most=MOST_IDS) or max(obs for obs, _ in widths),
        bins=whole_number("bins", settings.bins, 2, MOST_IDS),
        gamma=discount_factor(settings.gamma),
        horizon=whole_number("horizon", settings.horizon, most=MOST_STEPS),
        rtg_horizon=optional_number("rtg_horizon", settings.rtg_horizon),
        forecast=bool(settings.forecast),
        normalize=bool(settings.normalize),
    )


def _kept_keys(layout: Layout, settings: Settings) -> dict[str, list[str]]:
    """The vocabulary's keys for a layout, by role."""
    return {
        "obs": own_keys(settings.kept(layout.obs_keys), layout.id),
        "action": own_keys(layout.action_keys, layout.id),
    }


def _pooled(parts: Sequence[Moments]) -> Moments | None:
    return Moments.joined(parts).merged() if parts else None


def _scaled(feature: Feature, moments: Moments | None, *, is_exact: bool = False) -> Feature:
    """Rounded to float32, as they are applied; that also hides the order in which episodes were merged.

    `is_exact`: the values have more digits than float32, so a large one that changes by little keeps its whole mean.
    """
    if moments is None:
        return feature
    exact = replace(feature, mean=moments.mean.item(), std=float(np.float32(moments.std.item())))
    if is_exact and (moments.high - moments.low).item() > 1e-3 and exact.std < 1e-4 * abs(exact.mean):
        unit = 2.0 ** math.floor(math.log2(exact.std) - 20)  # Fine enough, and it still hides the order.
        return replace(exact, mean=round(exact.mean / unit) * unit)
    mean, std, low, high = np.array([moments.mean, moments.std, moments.low, moments.high], np.float32).ravel().tolist()
    return replace(feature, mean=mean, std=std if std and low != high else 1.0)


def _read_layouts(layouts: Sequence[Layout], settings: Settings) -> tuple[dict[Name, Meaning], list[set[str]]]:
    """What each key means, and each layout's zones. Keys that read alike within a layout are kept apart by name."""
    meaning: dict[Name, Meaning] = {}
    zones = []
    for layout in layouts:
        zones.append(set())
        for role, keys in _kept_keys(layout, settings).items():
            seen = set()
            for key, read in sorted(zip(keys, meanings(keys, settings.conventions), strict=True)):
                read = meaning.setdefault((role, key), read)
                if read in seen:
                    meaning[role, key] = Meaning(f"{read.quantity} ({key})", read.zone)
                seen.add(read)
                zones[-1].add(read.zone)
    return meaning, zones


def fit_vocabulary(
    lake: Lake, settings: Settings, action_range: ActionRange, size: int | None, num_zones: int | None
) -> Vocabulary:
    layouts, moments, conventions = list(lake.layouts.values()), feature_moments(lake), settings.conventions
    meaning, zone_groups = _read_layouts(layouts, settings)
    members: dict[Name, list[Name]] = {}
    for name in sorted(meaning):
        members.setdefault((name[0], meaning[name].quantity), []).append(name)
    zone_ids = number_zones(zone_groups, {}, num_zones or _LEAST_ZONES, conventions)
    needed = {"vocab_size": FIRST_ID + len(members), "num_zones": max(zone_ids.values()) + 1}
    for option, given in (("vocab_size", size), ("num_zones", num_zones)):
        if given is not None and whole_number(option, given, 0, MOST_IDS) < needed[option]:
            raise DataError(f"{option}={given} is too small: these layouts need {needed[option]}.")
    size, num_zones = conventions.sizes or (size, num_zones)
    actions = {quantity: [key for _, key in names] for (role, quantity), names in members.items() if role == "action"}
    ranges = Ranges(lake, settings.bins, action_range, actions)
    observed = ((f, lo) for lo in layouts for f in lo.scalars("obs") if conventions.centres_before_rounding)
    exact = {("obs", own_keys([field.key], layout.id)[0]) for field, layout in observed if is_wide(field)}
    features, quantities = {}, {}
    for feature_id, ((role, quantity), names) in enumerate(sorted(members.items()), FIRST_ID):
        pooled = _pooled([moments[name] for name in names if name in moments])
        is_masked = pooled is None and conventions.masks_unknown
        template = _scaled(Feature(role, "", quantity, "", feature_id, 0, is_masked=is_masked), pooled)
        if role == "action" and pooled is not None:
            template = ranges.of_quantity(template, pooled)
        quantities[role, quantity] = template
        for name in names:
            zone = meaning[name].zone
            feature = with_fixed_ids(replace(template, key=name[1], zone=zone, zone_id=zone_ids[zone]), conventions)
            feature = _scaled(feature, moments.get(name), is_exact=name in exact)
            features[name] = ranges.of_action(feature) if role == "action" else feature
    bounds = [bound for feature in features.values() for bound in (feature.low, feature.high) if bound is not None]
    return Vocabulary(
        features,
        quantities,
        (min(bounds, default=0.0), max(bounds, default=1.0)),
        size or max(_LEAST_VOCAB_SIZE, 2 * needed["vocab_size"]),
        num_zones or max(_LEAST_ZONES, 2 * needed["num_zones"]),
    )


def with_old_statistics(fit: Fit, lake: Lake, path: str | PathLike[str]) -> Fit:
    """The old loader's statistics file has no names, so its values go to each layout's columns in order."""
    (by_role, scales), vocabulary = OldLoader.read_statistics(path), fit.vocabulary
    features: dict[Name, Feature] = {}
    for layout in lake.layouts.values():
        for role, keys in _kept_keys(layout, fit.settings).items():
            means, stds = by_role[role]
            if not len(keys) == len(means) == len(stds):
                raise DataError(
                    f"{path}: norm_stats has {len(means)} {role} statistics, but layout {layout.id} has {len(keys)} "
                    f"{role} features. Select the building that it was made for, match drop_obs, or leave it out."
                )
            for key, mean, std in zip(keys, means, stds, strict=True):
                feature = replace(vocabulary.features[role, key], mean=mean, std=std)
                if features.setdefault((role, key), feature) != feature and fit.settings.normalize:
                    raise DataError(
                        f"{path}: its statistics go by column, and {role}_{key} is not in the same column in all these "
                        f"layouts. Make a tokenizer for each, as of lake.filter(\"layout = '{layout.id}'\")."
                    )
    parts: dict[Name, list[Moments]] = {name: [] for name in vocabulary.quantities}
    for _, f in sorted(features.items()):
        parts[f.role, f.quantity].append(Moments.known([1], [f.mean], [f.std**2], [0], [1]))
    quantities = {name: _scaled(pooled, _pooled(parts[name])) for name, pooled in vocabulary.quantities.items()}
    returns = replace(fit.returns, scales=scales) if fit.settings.normalize else fit.returns
    return replace(fit, vocabulary=replace(vocabulary, features=features, quantities=quantities), returns=returns)
