"""A tokenizer applied to one layout: everything that can be worked out before the first batch."""

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...query import Lake
from ...schema.arrays import Indices
from ...schema.errors import DataError, listing
from ...schema.layout import Layout
from ..hvac import Context
from ..limits import LARGEST_VALUE, is_wide
from .bins import Bins
from .fit import Fit
from .settings import Settings
from .statistics import feature_moments
from .vocabulary import Feature, own_keys, plain_key


@dataclass(frozen=True)
class Plan:
    """`kept` lists the layout's observations that are not dropped (None: all). The first `obs_tokens` of them and the
    first `action_tokens` actions get tokens; the rest are cut."""

    kept: Indices | None
    obs: list[Feature]
    actions: list[Feature]
    obs_tokens: int
    action_tokens: int
    context: Context
    unknown: list[str]
    centres: tuple[float, ...]
    """What is subtracted from each of the layout's observations before it is rounded to float32. Mostly zero."""
    masks_unknown: bool
    has_strays: bool = False
    """Whether the episodes at hand may have actions whose targets must be masked."""

    @property
    def tokens(self) -> list[Feature]:
        return self.obs[: self.obs_tokens] + self.actions[: self.action_tokens]

    @property
    def centred_obs(self) -> list[Feature]:
        """`obs`, with what is left of each mean once its centre has been subtracted."""
        centres = self.centres if self.kept is None else [self.centres[place] for place in self.kept]
        return [replace(f, mean=f.mean - centre) for f, centre in zip(self.obs, centres, strict=True)]

    @property
    def cut(self) -> list[Feature]:
        return self.obs[self.obs_tokens :] + self.actions[self.action_tokens :]

    def warn(self) -> None:
        if self.unknown:
            fate = "are masked" if self.masks_unknown else "get spare ids and are not normalised"
            warnings.warn(
                f"The tokenizer was not fitted on the quantities of {listing(map(plain_key, self.unknown), 100)}. They "
                f"{fate}. Fit on data that has them, or leave them out with drop_obs.",
                stacklevel=4,
            )
        if cut := self.cut:
            warnings.warn(
                f"max_tokens={len(self.tokens)} cuts {len(cut)} features, as the old loader did: "
                f"{listing(feature.key for feature in cut)}. Raise max_tokens, or use Tokenizer.fit.",
                stacklevel=4,
            )


def check_tokenizable(layout: Layout, drop_obs: Sequence[str]) -> None:
    if tensors := [field for field in layout.tensors if field.role != "obs" or field.key not in drop_obs]:
        described = listing(f"{field.name} (shape {list(field.shape)})" for field in tensors)
        keys = [field.key for field in tensors if field.role == "obs"]
        way_out = f"Leave it out with drop_obs={keys}, or stream" if len(keys) == len(tensors) else "Stream"
        raise DataError(f"Cannot tokenize {described}: a token holds one number. {way_out} raw windows instead.")


def plan_for_keys(
    fit: Fit, layout_id: str, obs_keys: Sequence[str], action_keys: Sequence[str], narrow: Collection[str] = ()
) -> Plan:
    """`narrow` names the observations that are no more exact than float32 anyway."""
    settings, conventions, shown = fit.settings, fit.settings.conventions, set(fit.settings.kept(obs_keys))
    kept = [index for index, key in enumerate(obs_keys) if key in shown]
    obs, unknown = fit.vocabulary.statistics("obs", own_keys(settings.kept(obs_keys), layout_id), conventions)
    actions, unknown_actions = fit.vocabulary.statistics("action", own_keys(action_keys, layout_id), conventions)
    if len(obs) > min(settings.max_obs, settings.max_tokens - len(actions)):  # What is masked needs no slot.
        kept = [place for place, feature in zip(kept, obs, strict=True) if not feature.is_masked]
        obs = [feature for feature in obs if not feature.is_masked]
    _check_room(settings, len(obs), len(actions))
    features = [_as_applied(feature, settings) for feature in fit.vocabulary.with_ids(obs + actions, conventions)]
    obs, actions = features[: len(kept)], features[len(kept) :]
    scales = {place: (f.mean, f.std) for place, f in zip(kept, obs, strict=True) if not f.is_masked}
    context = conventions.context(obs_keys, scales, forecast=settings.forecast)
    action_tokens = min(len(actions), settings.max_tokens)
    obs_tokens = min(len(obs), settings.max_tokens - action_tokens)
    places = None if len(kept) == len(obs_keys) else np.array(kept, np.int64)
    centres = [0.0] * len(obs_keys)
    for place, feature in zip(kept, obs, strict=True) if conventions.centres_before_rounding else ():
        # Such as a meter's reading. A std of exactly 1 marks a constant.
        if (
            1 != feature.std < 1e-4 * abs(feature.mean)
            and obs_keys[place] not in narrow
            and place not in context.places
        ):
            centres[place] = feature.mean
    unknown += unknown_actions
    return Plan(
        places, obs, actions, obs_tokens, action_tokens, context, unknown, tuple(centres), conventions.masks_unknown
    )


def _check_room(settings: Settings, obs: int, actions: int) -> None:
    if obs + actions > settings.max_tokens and not settings.conventions.cuts_features:
        raise DataError(
            f"A layout with {obs} observations and {actions} actions needs {obs + actions} tokens, but "
            f"max_tokens is {settings.max_tokens}. Fit with max_tokens={obs + actions} or more, or use drop_obs."
        )
    if obs > settings.max_obs:
        raise DataError(
            f"A layout has {obs} observations, but max_obs is {settings.max_obs}. Fit with max_obs={obs} or more, or "
            "use drop_obs."
        )


def _as_applied(feature: Feature, settings: Settings) -> Feature:
    if feature.is_masked:
        return replace(feature, mean=0.0, std=math.inf)  # Every value becomes zero, at no cost to the kernels.
    return feature if settings.normalize else replace(feature, mean=0.0, std=1.0)


def plan_for(fit: Fit, layout: Layout) -> Plan:
    check_tokenizable(layout, fit.settings.drop_obs)
    return plan_for_keys(
        fit, layout.id, layout.obs_keys, layout.action_keys, {f.key for f in layout.scalars("obs") if not is_wide(f)}
    )


def _check_size(feature: Feature, low: float, high: float) -> None:
    if max(-low, high) > LARGEST_VALUE if feature.role == "action" else high - low > float(np.finfo(np.float32).max):
        raise DataError(
            f"{feature.role}_{plain_key(feature.key)} runs from {low:g} to {high:g}, past the limit of "
            f"±{LARGEST_VALUE:g} for float32 tokens. Rescale it, or leave it out."
        )


def checked_plans(fit: Fit, lake: Lake) -> list[Plan]:
    """A plan per layout, with a warning for each thing that would otherwise be lost in silence."""
    plans, moments, outside = [], feature_moments(lake), {}
    for layout in lake.layouts.values():
        plan = plan_for(fit, layout)
        plan.warn()
        for feature in plan.obs + plan.actions:
            if seen := moments.get((feature.role, feature.key)):
                _check_size(feature, seen.low.item(), seen.high.item())
        ends = np.array([moments["action", feature.key][3:] for feature in plan.actions], np.float32).reshape(-1, 2)
        strays = np.flatnonzero(Bins.of(plan.actions, fit.settings.bins).outside(ends.T).any(axis=0)).tolist()
        for column in strays:
            feature, (least, most) = plan.actions[column], ends[column]
            fate = "clipped to" if feature.clips else "masked outside"
            outside[feature.key] = (
                f"{fate} {feature.low:g} to {feature.high:g} for {plain_key(feature.key)} ({least:g} to {most:g})"
            )
        plans.append(replace(plan, has_strays=not all(plan.actions[column].clips for column in strays)))
    if outside:
        warnings.warn(
            f"Some actions lie outside the bins. Targets are {listing(outside.values(), 5)}. tokenizer.audit(lake) "
            "says how many; Tokenizer.fit takes the range from the data or from action_range.",
            stacklevel=3,
        )
    return plans
