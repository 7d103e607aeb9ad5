"""`Tokenizer`: how features become tokens, fixed at the fit and saved as JSON."""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl
import torch

from ...query import Lake
from ...query.lake import selection_of
from ...schema.columns import to_numpy
from ...schema.errors import DataError, discount_factor, listing, unknown_name, whole_number
from ...schema.layout import Layout, is_default_key
from ...schema.storage import Location, is_url, local_path, open_store
from ...schema.storage.local import replacing
from ..cache.rows import require_episodes
from ..hvac import OBJECTIVES, legacy
from ..union import united_objectives
from . import fitting
from .audit import audit_tokens
from .expand import expand
from .plan import Bins, Plan, check_tokenizable, make_plan
from .settings import KnownLayout, Returns, Settings
from .vocabulary import Feature, Vocabulary, own_keys, plain_key

FORMAT_VERSION = 1
_DEFAULT_TOKENS = 64


class Tokenizer:
    """Make one with `fit`, `compat` or `load`. docs/tokens.md describes the options and the batches."""

    def __init__(
        self, settings: Settings, vocabulary: Vocabulary, returns: Returns, layouts: list[KnownLayout]
    ) -> None:
        self._settings, self._vocabulary, self._returns, self._layouts = settings, vocabulary, returns, layouts

    @classmethod
    def fit(
        cls,
        lake: Lake,
        *,
        max_tokens: int | None = None,
        bins: int = 64,
        action_range: fitting.ActionRange = None,
        gamma: float = 1.0,
        horizon: int = 16,
        rtg_horizon: int | None = None,
        max_obs: int | None = None,
        drop_obs: Sequence[str] = (),
        forecast: bool = False,
        normalize: bool = True,
        vocab_size: int | None = None,
        num_zones: int | None = None,
    ) -> "Tokenizer":
        """A tokenizer for these episodes. `action_range` is (low, high), or a dict of those by key or quantity."""
        if rtg_horizon is not None:
            rtg_horizon = whole_number("rtg_horizon", rtg_horizon)
        settings = _settings(lake, max_tokens, max_obs, bins, gamma, horizon, drop_obs, normalize)
        settings = replace(settings, rtg_horizon=rtg_horizon, forecast=bool(forecast))
        vocabulary = fitting.fit_vocabulary(lake, settings, action_range, vocab_size, num_zones)
        objectives = united_objectives(list(lake.layouts.values()))
        tokenizer = cls(settings, vocabulary, *fitting.fit_returns(lake, settings, objectives))
        plans = tokenizer._checked_plans(lake)
        if forecast and all(plan.sensors.outdoor is None for plan in plans):
            raise DataError("forecast=True needs an outdoor temperature, and these episodes have none. Leave it out.")
        return tokenizer

    @classmethod
    def compat(
        cls,
        lake: Lake,
        *,
        norm_stats: str | os.PathLike[str] | None = None,
        max_tokens: int = 64,
        bins: int = 64,
        gamma: float = 1.0,
        horizon: int = 16,
        drop_obs: Sequence[str] = (),
        normalize: bool = True,
        max_obs: int | None = None,
    ) -> "Tokenizer":
        """The old npz loader's ids, bins and context, for models trained on it. See docs/migrating.md."""
        settings = _settings(lake, max_tokens, max_obs, bins, gamma, horizon, drop_obs, normalize)
        settings = replace(settings, is_compat=True, forecast=True)
        vocabulary = fitting.fit_vocabulary(lake, settings, legacy.ACTION_RANGE, None, None)
        returns, layouts = fitting.fit_returns(lake, settings, OBJECTIVES)
        if norm_stats is not None:
            vocabulary, returns = fitting.with_old_statistics(norm_stats, lake, settings, vocabulary, returns)
        tokenizer = cls(settings, vocabulary, returns, layouts)
        tokenizer._checked_plans(lake)
        return tokenizer

    @property
    def vocabulary(self) -> pl.DataFrame:
        """A row per feature. Assign an edited copy to change ids, statistics or action ranges."""
        rows = [asdict(feature) for _, feature in sorted(self._vocabulary.features.items())]
        return pl.DataFrame(rows, schema_overrides={"low": pl.Float64, "high": pl.Float64})

    @vocabulary.setter
    def vocabulary(self, table: pl.DataFrame) -> None:
        columns = self.vocabulary.schema
        rows = table.select(columns.names()).cast(columns).iter_rows(named=True)
        layouts = [
            (
                own_keys([key for key in known.obs_keys if key not in self._settings.drop_obs], known.id),
                own_keys(known.action_keys, known.id),
            )
            for known in self._layouts
        ]
        self._vocabulary = self._vocabulary.edited([Feature(**row) for row in rows], layouts)

    @property
    def vocab_size(self) -> int:
        return self._vocabulary.size

    @property
    def num_zones(self) -> int:
        return self._vocabulary.num_zones

    @property
    def bins(self) -> int:
        return self._settings.bins

    @property
    def max_tokens(self) -> int:
        return self._settings.max_tokens

    @property
    def max_obs(self) -> int:
        return self._settings.max_obs

    @property
    def objectives(self) -> list[str]:
        """The last axis of `rtg`."""
        return list(self._returns.scales)

    @property
    def return_scales(self) -> dict[str, float]:
        """What each objective's return-to-go is divided by."""
        return dict(self._returns.scales)

    def __repr__(self) -> str:
        kind = "compat" if self._settings.is_compat else "fit"
        sizes = f"{len(self._vocabulary.features)} features, {self.max_tokens} tokens a step, {self.bins} bins"
        return f"Tokenizer({kind}, {sizes}, {self.objectives})"

    def target_return(self, quantile: float = 0.9, *, obs_keys: Sequence[str] | None = None) -> dict[str, float]:
        """A target for `LiveWindow`: this quantile of each objective's returns in the fit, or in one building of it."""
        if not 0 <= quantile <= 1:
            raise ValueError(f"quantile must lie between 0 and 1, not {quantile!r}.")
        percentiles = self._returns.percentiles
        if obs_keys is not None:
            known = next((layout for layout in self._layouts if set(layout.obs_keys) == set(obs_keys)), None)
            if known is None:
                raise DataError("No layout of the fit has these obs_keys. Leave them out to draw on all episodes.")
            percentiles = percentiles | known.returns
        return {name: float(np.interp(100 * quantile, range(101), values)) for name, values in percentiles.items()}

    def decode(self, bins: Any, action_keys: Sequence[str], *, layout: str | None = None) -> Any:
        """Physical actions from bins [..., len(action_keys)]: a tensor for a tensor, else an array."""
        keys, chosen = [str(key) for key in action_keys], to_numpy(bins)
        if chosen.shape[-1:] != (len(keys),):
            raise ValueError(f"bins has shape {chosen.shape}, but its last axis must hold {len(keys)} actions.")
        if ((chosen < 0) | (chosen >= self.bins) | (chosen != np.round(chosen))).any():
            raise ValueError(
                f"bins must be whole numbers from 0 to {self.bins - 1}. Pass only the action slots of real steps."
            )
        layout_id = self._layout_id(None, keys, layout)
        features, unknown = self._vocabulary.statistics("action", own_keys(keys, layout_id))
        if unknown:
            warnings.warn(f"The fit never saw {listing(unknown)}: using the range of all its actions.", stacklevel=2)
        table = Bins.of(features, self.bins)
        values = table.values(chosen).astype(np.int64 if table.discrete.all() else np.float32)
        return torch.from_numpy(values).to(bins.device) if isinstance(bins, torch.Tensor) else values

    def expand(self, batch: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The full batch from a compact one, on the device where it is."""
        return expand(batch, self.objectives)

    def audit(self, lake: Lake) -> pl.DataFrame:
        """What would go wrong in tokenizing these episodes: a row per finding, each with a remedy."""
        return audit_tokens(self, lake)

    def save(self, path: Location) -> None:
        content = json.dumps(self._to_json(), indent=1)
        if is_url(path):
            folder, _, name = os.fspath(path).rpartition("/")
            store = open_store(folder)
            store.draft(name).write_text(content)
            store.seal(name)
        else:
            with replacing(local_path(path)) as draft:
                draft.write_text(content)

    @classmethod
    def load(cls, path: Location) -> "Tokenizer":
        folder, _, name = (os.fspath(path) if is_url(path) else os.path.abspath(local_path(path))).rpartition("/")
        content = open_store(folder or "/").read(name)
        try:
            saved = json.loads(content)
            if saved["format"] != FORMAT_VERSION:
                raise DataError(
                    f"it has format version {saved['format']}, and this trajlake reads version {FORMAT_VERSION}. "
                    "Upgrade trajlake."
                )
            return cls._from_json(saved)
        except DataError as error:
            raise DataError(f"{path}: {error}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{path}: not a saved tokenizer ({error!r}). Make one with Tokenizer.save.") from None

    def _to_json(self) -> dict[str, Any]:
        vocabulary = self._vocabulary
        return {
            "format": FORMAT_VERSION,
            "settings": asdict(self._settings),
            "vocab_size": vocabulary.size,
            "num_zones": vocabulary.num_zones,
            "any_action": vocabulary.any_action,
            "features": [asdict(feature) for _, feature in sorted(vocabulary.features.items())],
            "quantities": [asdict(feature) for _, feature in sorted(vocabulary.quantities.items())],
            "returns": asdict(self._returns),
            "layouts": [asdict(layout) for layout in self._layouts],
        }

    @classmethod
    def _from_json(cls, saved: dict[str, Any]) -> "Tokenizer":
        settings = Settings(**saved["settings"] | {"drop_obs": tuple(saved["settings"]["drop_obs"])})
        vocabulary = Vocabulary(
            {(row["role"], row["key"]): Feature(**row) for row in saved["features"]},
            {(row["role"], row["quantity"]): Feature(**row) for row in saved["quantities"]},
            (saved["any_action"][0], saved["any_action"][1]),
            saved["vocab_size"],
            saved["num_zones"],
            settings.is_compat,
        )
        tokenizer = cls(
            settings, vocabulary, Returns(**saved["returns"]), [KnownLayout(**row) for row in saved["layouts"]]
        )
        # The file may have been edited by hand.
        tokenizer.vocabulary = tokenizer.vocabulary
        return tokenizer

    def _fingerprint(self) -> str:
        """Of what shapes a batch. Saved loader states hold it, so it must never depend on anything added later."""
        s = self._settings
        settings = [s.is_compat, s.max_tokens, s.max_obs, s.bins, s.gamma, s.horizon, s.rtg_horizon, s.drop_obs]
        features = [
            [f.role, f.key, f.feature_id, f.zone_id, f.mean, f.std, f.low, f.high, f.discrete]
            for _, f in sorted(self._vocabulary.features.items())
        ]
        described = [*settings, s.forecast, s.normalize, features, self._returns.scales]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]

    def _layout_id(self, obs_keys: Sequence[str] | None, action_keys: Sequence[str], given: str | None) -> str:
        """The layout of the fit that default keys refer to. Named keys need none."""
        ids = [layout.id for layout in self._layouts]
        if given is not None and given not in ids:
            raise DataError(unknown_name("layout in the fit", given, ids))
        if given is not None or not any(map(is_default_key, [*(obs_keys or ()), *action_keys])):
            return given or ""
        fitting_ids = [
            layout.id
            for layout in self._layouts
            if set(action_keys) == set(layout.action_keys)
            and (obs_keys is None or set(obs_keys) == set(layout.obs_keys))
        ]
        if len(fitting_ids) != 1:
            raise DataError(
                f"Default keys name nothing outside their layout, and {len(fitting_ids)} layouts of the fit have "
                f"these. Pass layout=, one of: {listing(fitting_ids or ids)}."
            )
        return fitting_ids[0]

    def _plan(self, layout: Layout) -> Plan:
        check_tokenizable(layout, self._settings.drop_obs)
        return make_plan(self._settings, self._vocabulary, layout.id, layout.obs_keys, layout.action_keys)

    def _checked_plans(self, lake: Lake) -> list[Plan]:
        """A plan per layout, with a warning for each thing that would otherwise be lost in silence."""
        plans = [self._plan(layout) for layout in lake.layouts.values()]
        spread, clipped = fitting.spreads(lake), {}
        for plan in plans:
            plan.warn(self.max_tokens)
            margin = plan.bins.span / plan.bins.last / 2
            for feature, low, high in zip(plan.actions, plan.bins.low - margin, plan.bins.high + margin, strict=True):
                seen = spread["action", feature.key]
                if seen.low < low or seen.high > high:
                    ranges = f"{seen.low:g} to {seen.high:g} into {feature.low:g} to {feature.high:g}"
                    clipped[feature.key] = f"{plain_key(feature.key)} ({ranges})"
        if clipped:
            warnings.warn(
                f"Actions are clipped to the bins' range: {listing(clipped.values(), 5)}. tokenizer.audit(lake) says "
                "how many; Tokenizer.fit takes the range from the data or from action_range.",
                stacklevel=3,
            )
        return plans


def _settings(
    lake: Lake,
    max_tokens: int | None,
    max_obs: int | None,
    bins: int,
    gamma: float,
    horizon: int,
    drop_obs: Sequence[str],
    normalize: bool,
) -> Settings:
    require_episodes(lake, "a tokenizer")
    layouts, dropped = list(lake.layouts.values()), (drop_obs,) if isinstance(drop_obs, str) else tuple(drop_obs)
    # Checked against the whole lake, so that one list serves selections of different buildings.
    known = {
        field.key: None for layout in selection_of(lake).snapshot.manifest.layouts.values() for field in layout.observed
    }
    for key in dropped:
        if key not in known:
            raise DataError(f"drop_obs: {unknown_name('observation', key, known)}")
    for layout in layouts:
        check_tokenizable(layout, dropped)
    kept = [fitting.kept_keys(layout, dropped) for layout in layouts]
    widest = max(_DEFAULT_TOKENS, *(len(keys["obs"]) + len(keys["action"]) for keys in kept))
    return Settings(
        is_compat=False,
        max_tokens=widest if max_tokens is None else whole_number("max_tokens", max_tokens),
        max_obs=max(len(keys["obs"]) for keys in kept) if max_obs is None else whole_number("max_obs", max_obs),
        bins=whole_number("bins", bins, 2),
        gamma=discount_factor(gamma),
        horizon=whole_number("horizon", horizon),
        rtg_horizon=None,
        drop_obs=dropped,
        forecast=False,
        normalize=bool(normalize),
    )
