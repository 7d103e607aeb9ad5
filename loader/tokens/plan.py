"""A tokenizer applied to one layout: everything that can be worked out before the first batch."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...query import Lake
from ...schema.arrays import Floats, Floats32, Indices, Mask
from ...schema.errors import DataError, listing
from ...schema.layout import Layout
from ..hvac import Context
from ..limits import LARGEST_VALUE, is_wide
from .fit import Fit
from .statistics import feature_moments
from .vocabulary import Feature, own_keys, plain_key


@dataclass(frozen=True)
class Bins:
    """Per action. Bin i stands for `low + i * span / last`; a discrete action has steps of one."""

    low: Floats32
    high: Floats32
    span: Floats32
    last: int
    discrete: Mask

    @staticmethod
    def of(actions: Sequence[Feature], count: int, rows: int = 0) -> "Bins":
        """With `rows`, the bounds are repeated to [rows, actions]."""
        low, high = np.array([[f.low for f in actions], [f.high for f in actions]], np.float32)
        discrete = np.array([feature.discrete for feature in actions], bool)
        span = np.where(discrete, count - 1, np.where(high > low, high - low, 1)).astype(np.float32)
        low, high, span = (np.tile(bound, (rows, 1)) if rows else bound for bound in (low, high, span))
        return Bins(low, high, span, count - 1, discrete)

    def encode(self, actions: Floats32) -> Floats32:
        bins = np.maximum(actions, self.low)
        np.minimum(bins, self.high, out=bins)
        bins -= self.low
        bins /= self.span
        bins *= self.last
        return np.rint(bins, out=bins)

    def decode(self, bins: NDArray[np.integer]) -> Floats:
        return np.minimum(self.low + bins * (self.span.astype(np.float64) / self.last), self.high)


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
            warnings.warn(
                f"The tokenizer was not fitted on the quantities of {listing(map(plain_key, self.unknown), 100)}. They "
                "get spare ids and are not normalised. Fit on data that has them, or leave them out with drop_obs.",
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
    settings = fit.settings
    kept = [index for index, key in enumerate(obs_keys) if key not in settings.drop_obs]
    total = len(kept) + len(action_keys)
    if total > settings.max_tokens and not settings.conventions.cuts_features:
        raise DataError(
            f"A layout with {len(kept)} observations and {len(action_keys)} actions needs {total} tokens, but "
            f"max_tokens is {settings.max_tokens}. Fit with max_tokens={total} or more, or use drop_obs."
        )
    if len(kept) > settings.max_obs:
        raise DataError(
            f"A layout has {len(kept)} observations, but max_obs is {settings.max_obs}. Fit with max_obs={len(kept)} "
            "or more, or use drop_obs."
        )
    keys = own_keys(settings.kept(obs_keys), layout_id), own_keys(action_keys, layout_id)
    features, unknown = fit.vocabulary.resolve(*keys, settings.conventions)
    if not settings.normalize:
        features = [replace(feature, mean=0.0, std=1.0) for feature in features]
    obs, actions = features[: len(kept)], features[len(kept) :]
    scales = {place: (feature.mean, feature.std) for place, feature in zip(kept, obs, strict=True)}
    context = settings.conventions.context(obs_keys, scales, forecast=settings.forecast)
    action_tokens = min(len(actions), settings.max_tokens)
    obs_tokens = min(len(obs), settings.max_tokens - action_tokens)
    places = None if len(kept) == len(obs_keys) else np.array(kept, np.int64)
    centres = [0.0] * len(obs_keys)
    for place, feature in zip(kept, obs, strict=True) if settings.conventions.centres_before_rounding else ():
        # Such as a meter's reading. A std of exactly 1 marks a constant.
        if 1 != feature.std < 1e-4 * abs(feature.mean) and obs_keys[place] not in narrow and not context.reads(place):
            centres[place] = feature.mean
    return Plan(places, obs, actions, obs_tokens, action_tokens, context, unknown, tuple(centres))


def plan_for(fit: Fit, layout: Layout) -> Plan:
    check_tokenizable(layout, fit.settings.drop_obs)
    return plan_for_keys(
        fit, layout.id, layout.obs_keys, layout.action_keys, [f.key for f in layout.scalars("obs") if not is_wide(f)]
    )


def _check_size(feature: Feature, low: float, high: float) -> None:
    if max(-low, high) > LARGEST_VALUE if feature.role == "action" else high - low > float(np.finfo(np.float32).max):
        raise DataError(
            f"{feature.role}_{plain_key(feature.key)} runs from {low:g} to {high:g}, past the limit of "
            f"±{LARGEST_VALUE:g} for float32 tokens. Rescale it, or leave it out."
        )


def checked_plans(fit: Fit, lake: Lake) -> list[Plan]:
    """A plan per layout, with a warning for each thing that would otherwise be lost in silence."""
    plans, moments, clipped = [plan_for(fit, layout) for layout in lake.layouts.values()], feature_moments(lake), {}
    for plan in plans:
        plan.warn()
        for feature in plan.obs + plan.actions:
            if seen := moments.get((feature.role, feature.key)):
                _check_size(feature, seen.low.item(), seen.high.item())
        bins = Bins.of(plan.actions, fit.settings.bins)
        margin = bins.span / bins.last / 2
        for feature, low, high in zip(plan.actions, bins.low - margin, bins.high + margin, strict=True):
            least, most = (bound.item() for bound in moments["action", feature.key][3:])
            if least < low or most > high:
                ranges = f"{least:g} to {most:g} into {feature.low:g} to {feature.high:g}"
                clipped[feature.key] = f"{plain_key(feature.key)} ({ranges})"
    if clipped:
        warnings.warn(
            f"Actions are clipped to the bins' range: {listing(clipped.values(), 5)}. tokenizer.audit(lake) says "
            "how many; Tokenizer.fit takes the range from the data or from action_range.",
            stacklevel=3,
        )
    return plans
