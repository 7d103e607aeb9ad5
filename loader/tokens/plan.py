"""A tokenizer applied to one layout: everything that can be worked out before the first batch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError, listing
from ...schema.layout import Layout
from ..hvac.context import Sensors, find_sensors
from .settings import Settings
from .vocabulary import Feature, Vocabulary, own_keys, plain_key

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Bins:
    """Per action. Bin i stands for `low + i * span / last`; a discrete action has steps of one."""

    low: Floats
    high: Floats
    span: Floats
    last: int
    discrete: NDArray[np.bool_]

    @staticmethod
    def of(actions: Sequence[Feature], count: int) -> "Bins":
        low, high = np.array([[f.low for f in actions], [f.high for f in actions]], np.float32)
        discrete = np.array([feature.discrete for feature in actions], bool)
        span = np.where(discrete, count - 1, np.where(high > low, high - low, 1)).astype(np.float32)
        return Bins(low, high, span, count - 1, discrete)

    def values(self, bins: NDArray[np.integer]) -> NDArray[np.float64]:
        return np.minimum(self.low + bins * (self.span.astype(np.float64) / self.last), self.high)


@dataclass(frozen=True)
class Plan:
    """`kept` lists the layout's observations that are not dropped (None: all). The first `obs_tokens` of them and the
    first `action_tokens` actions get tokens; only `compat` ever cuts."""

    kept: NDArray[np.int64] | None
    obs: list[Feature]
    actions: list[Feature]
    obs_tokens: int
    action_tokens: int
    bins: Bins
    sensors: Sensors
    unknown: list[str]

    @property
    def tokens(self) -> list[Feature]:
        return self.obs[: self.obs_tokens] + self.actions[: self.action_tokens]

    @property
    def cut(self) -> list[Feature]:
        return self.obs[self.obs_tokens :] + self.actions[self.action_tokens :]

    def warn(self, max_tokens: int) -> None:
        if self.unknown:
            warnings.warn(
                f"The tokenizer was not fitted on the quantities of {listing(map(plain_key, self.unknown), 100)}. They "
                "get spare ids and are not normalised. Fit on data that has them, or leave them out with drop_obs.",
                stacklevel=4,
            )
        if cut := self.cut:
            warnings.warn(
                f"max_tokens={max_tokens} cuts {len(cut)} features, as the old loader did: "
                f"{listing(feature.key for feature in cut)}. Raise max_tokens, or use Tokenizer.fit.",
                stacklevel=4,
            )


def check_tokenizable(layout: Layout, drop_obs: Sequence[str]) -> None:
    if tensors := [field for field in layout.tensors if field.role != "obs" or field.key not in drop_obs]:
        described = listing(f"{field.name} (shape {list(field.shape)})" for field in tensors)
        keys = [field.key for field in tensors if field.role == "obs"]
        way_out = f"Leave it out with drop_obs={keys}, or stream" if len(keys) == len(tensors) else "Stream"
        raise DataError(f"Cannot tokenize {described}: a token holds one number. {way_out} raw windows instead.")


def make_plan(
    settings: Settings, vocabulary: Vocabulary, layout_id: str, obs_keys: Sequence[str], action_keys: Sequence[str]
) -> Plan:
    kept = [index for index, key in enumerate(obs_keys) if key not in settings.drop_obs]
    total = len(kept) + len(action_keys)
    if total > settings.max_tokens and not settings.is_compat:
        raise DataError(
            f"A layout with {len(kept)} observations and {len(action_keys)} actions needs {total} tokens, but "
            f"max_tokens is {settings.max_tokens}. Fit with max_tokens={total} or more, or use drop_obs."
        )
    if len(kept) > settings.max_obs:
        raise DataError(
            f"A layout has {len(kept)} observations, but max_obs is {settings.max_obs}. Fit with max_obs={len(kept)} "
            "or more, or use drop_obs."
        )
    kept_names = own_keys([obs_keys[index] for index in kept], layout_id)
    features, unknown = vocabulary.resolve(kept_names, own_keys(action_keys, layout_id))
    if not settings.normalize:
        features = [replace(feature, mean=0.0, std=1.0) for feature in features]
    obs, actions = features[: len(kept)], features[len(kept) :]
    sensors = find_sensors(obs_keys, settings.drop_obs, legacy=settings.is_compat)
    if not settings.is_compat:
        scales = {column: (feature.mean, feature.std) for column, feature in zip(kept, obs, strict=True)}
        outdoor, dewpoint = ((0.0, 1.0) if c is None else scales[c] for c in (sensors.outdoor, sensors.dewpoint))
        sensors = replace(sensors, outdoor_scale=outdoor, dewpoint_scale=dewpoint)
    action_tokens = min(len(actions), settings.max_tokens)
    return Plan(
        None if len(kept) == len(obs_keys) else np.array(kept, np.int64),
        obs,
        actions,
        min(len(obs), settings.max_tokens - action_tokens),
        action_tokens,
        Bins.of(actions, settings.bins),
        sensors,
        unknown,
    )
