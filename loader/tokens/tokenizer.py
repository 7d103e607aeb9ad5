"""`Tokenizer`: how features become tokens, fixed at the fit and saved as JSON."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ...query import Lake
from ...query.lake import selection_of
from ...query.live.examine import examined
from ...schema.columns import to_numpy
from ...schema.errors import DataError, listing
from ...schema.storage import Location, holder_of, is_url, local_path
from ...schema.storage.local import replacing
from ..hvac import OldLoader
from .audit import audit_tokens
from .bins import ActionRange, decoded
from .fit import Fit
from .fitting import fit_settings, fit_vocabulary, with_old_statistics
from .plan import checked_plans
from .settings import Settings
from .statistics import fit_extremes, fit_returns, reached_together
from .vocabulary import Feature, Vocabulary, own_keys

if TYPE_CHECKING:
    from ..pytorch.tensors import Tensors

_VOCABULARY = pl.Schema(
    dict.fromkeys(("role", "key", "quantity", "zone"), pl.String())
    | dict.fromkeys(("feature_id", "zone_id"), pl.Int64())
    | dict.fromkeys(("mean", "std", "low", "high"), pl.Float64())
    | {"discrete": pl.Boolean()}
)


class Tokenizer:
    """Turns steps into tokens, and bins back into actions. Make one with `fit`, `compat` or `load`.

    docs/tokens.md shows it in use, and docs/batches.md lists the keys of a tokenized batch.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle holds a fit, or its first four parts.
        self._fit = state.get("_fit") or Fit(*state.values())

    @classmethod
    def fit(
        cls,
        lake: Lake,
        *,
        max_tokens: int | None = None,
        bins: int = 64,
        action_range: ActionRange = None,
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
        """A tokenizer for these episodes.

        Each feature is normalised by the selection's mean and standard deviation for that name. A constant column is
        divided by 1. A float64 column with large values that change by little, such as a meter's reading, is centred
        before it is rounded to float32, so that no digits are lost.

        Return-to-go is divided by the 95th percentile of its size, unless that is 0. The percentile is over whole
        episodes. With a discount or a horizon it is over all steps, since return-to-go then follows the time of day.

        Bins are evenly spaced from an action's `low` to its `high`. Actions on a grid that fits in `bins`, such as half
        degrees, decode exactly, and whole numbers from 0 to `bins - 1` are their own tokens. A held-out action beyond
        the fitted bins gets no target. Actions must lie within ±1e38. Bins, tokens and ids number at most 2**24.

        Args:
            max_tokens: Tokens a step. By default 64, or more if needed. A layout that does not fit is an error.
            bins: How many values an action is rounded to.
            action_range: (low, high), or a dict of those by key or quantity. Actions outside it are clipped. By default
                the range comes from the data.
            gamma: The discount of return-to-go.
            horizon: How many steps ahead `target_4h_delta` looks.
            rtg_horizon: How many steps return-to-go sums. By default it runs to the episode's end.
            max_obs: The width of `next_obs` and `target_4h_delta`. By default it is that of the widest layout.
            drop_obs: Observations to leave out. A token holds one number, so images must be left out.
            forecast: Put the true mean outdoor temperature of the 48 steps after the window into `context`.
            normalize: Scale values and returns.
            vocab_size: The size for your embedding of features. By default it is at least 512, which leaves room for
                buildings not yet seen.
            num_zones: The same for zones, by default at least 64.
        """
        sizes = {"max_tokens": max_tokens, "max_obs": max_obs, "bins": bins, "horizon": horizon}
        returns = {"gamma": gamma, "rtg_horizon": rtg_horizon, "normalize": normalize}
        settings = fit_settings(
            lake, is_compat=False, abbreviations=True, drop_obs=drop_obs, forecast=forecast, **sizes, **returns
        )
        kept = (settings.kept(layout.obs_keys) for layout in lake.layouts.values())
        if forecast and not any(map(settings.conventions.has_weather, kept)):
            raise DataError("forecast=True needs an outdoor temperature, and these episodes have none. Leave it out.")
        fit = _fitted(lake, settings, fit_vocabulary(lake, settings, action_range, vocab_size, num_zones))
        checked_plans(fit, lake)
        for doubt in filter(None, (settings.conventions.doubt(layout.obs_keys) for layout in lake.layouts.values())):
            warnings.warn(doubt, stacklevel=2)
        return cls(fit)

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
        sizes = {"max_tokens": max_tokens, "max_obs": max_obs, "bins": bins, "horizon": horizon}
        returns = {"gamma": gamma, "rtg_horizon": None, "normalize": normalize}
        settings = fit_settings(lake, is_compat=True, drop_obs=drop_obs, forecast=True, **sizes, **returns)
        fit = _fitted(lake, settings, fit_vocabulary(lake, settings, OldLoader.action_range, None, None))
        fit = fit if norm_stats is None else with_old_statistics(fit, lake, norm_stats)
        checked_plans(fit, lake)
        return cls(fit)

    @property
    def vocabulary(self) -> pl.DataFrame:
        """A row per feature. Assign an edited copy to change ids, statistics or action ranges."""
        features = [feature for _, feature in sorted(self._fit.vocabulary.features.items())]
        return pl.DataFrame({name: [getattr(f, name) for f in features] for name in _VOCABULARY}, _VOCABULARY)

    @vocabulary.setter
    def vocabulary(self, table: pl.DataFrame) -> None:
        rows, known = table.select(_VOCABULARY.names()).cast(_VOCABULARY).iter_rows(named=True), self._fit.vocabulary
        self._fit = self._fit.edited([_edited(known.features.get((row["role"], row["key"])), row) for row in rows])

    @property
    def vocab_size(self) -> int:
        """The size for an embedding of `feature_ids`."""
        return self._fit.vocabulary.size

    @property
    def num_zones(self) -> int:
        """The size for an embedding of `zone_ids`."""
        return self._fit.vocabulary.num_zones

    @property
    def bins(self) -> int:
        """How many values an action is rounded to."""
        return self._fit.settings.bins

    @property
    def max_tokens(self) -> int:
        """Tokens a step, padding included."""
        return self._fit.settings.max_tokens

    @property
    def max_obs(self) -> int:
        """The width of `next_obs` and `target_4h_delta`."""
        return self._fit.settings.max_obs

    @property
    def objectives(self) -> list[str]:
        """The last axis of `rtg`."""
        return list(self._fit.returns.scales)

    @property
    def return_scales(self) -> dict[str, float]:
        """What each objective's return-to-go is divided by."""
        return dict(self._fit.returns.scales)

    def __repr__(self) -> str:
        sizes = f"{len(self._fit.vocabulary.features)} features, {self.max_tokens} tokens a step, {self.bins} bins"
        return f"Tokenizer({self._fit.settings.conventions.name}, {sizes}, {self.objectives})"

    def target_return(
        self, quantile: float = 0.9, *, obs_keys: Sequence[str] | None = None, like: Lake | None = None
    ) -> dict[str, float]:
        """A target for `LiveWindow`: the returns of the episode of `like` at this quantile of `return_total`.

        Without `like`, it is one of the fit's episodes, or of those of the building with these `obs_keys`.
        """
        if not 0 <= quantile <= 1:
            raise ValueError(f"quantile must lie between 0 and 1, not {quantile!r}.")
        if like is not None:
            if not isinstance(like, Lake):
                raise TypeError("like takes a selection, such as lake.filter(\"season = 'winter'\").")
            if obs_keys is not None:
                raise ValueError("Give like or obs_keys, not both. Select the building in like.")
            return reached_together(like, quantile, self._fit.settings, self.objectives)
        percentiles = self._fit.returns.percentiles
        if obs_keys is not None:
            known = next((layout for layout in self._fit.layouts if set(layout.obs_keys) == set(obs_keys)), None)
            if known is None:
                raise DataError("No layout of the fit has these obs_keys. Leave them out to draw on all episodes.")
            percentiles = percentiles | known.returns
        if self._fit.settings.made_in_format == 1:
            return {name: float(np.interp(100 * quantile, range(101), values)) for name, values in percentiles.items()}
        return {name: values[round(quantile * (len(values) - 1))] for name, values in percentiles.items()}

    def decode(self, bins: Any, action_keys: Sequence[str], *, layout: str | None = None) -> Any:
        """Physical actions from bins [..., len(action_keys)]: a tensor for a tensor, else an array."""
        keys, chosen = [str(key) for key in action_keys], to_numpy(bins)
        if chosen.shape[-1:] != (len(keys),):
            raise ValueError(f"bins has shape {chosen.shape}, but its last axis must hold {len(keys)} actions.")
        if ((chosen < 0) | (chosen >= self.bins) | (chosen != np.round(chosen))).any():
            raise ValueError(
                f"bins must be whole numbers from 0 to {self.bins - 1}. Pass only the action slots of real steps."
            )
        own = own_keys(keys, self._fit.layout_id(None, keys, layout))
        features, unknown = self._fit.vocabulary.statistics("action", own, self._fit.settings.conventions)
        if unknown:
            warnings.warn(f"The fit never saw {listing(unknown)}: using the range of all its actions.", stacklevel=2)
        dtype = np.int64 if all(feature.discrete for feature in features) else np.float32
        values = decoded(features, self.bins, chosen).astype(dtype)
        if not hasattr(bins, "detach"):
            return values
        from ..pytorch.tensors import as_tensors

        return as_tensors({"actions": values}, bins.device)["actions"]

    def expand(self, batch: Mapping[str, Any]) -> "Tensors":
        """The full batch from a compact one, on the device where it is."""
        from ..pytorch.expand import expand

        return expand(batch, self.objectives)

    def audit(self, lake: Lake) -> pl.DataFrame:
        """What would go wrong in tokenizing these episodes: a row per finding, each with a remedy."""
        return audit_tokens(self._fit, lake)

    def save(self, path: Location) -> None:
        """Write it as JSON, to a file or URL."""
        content = json.dumps(self._fit.to_json(), indent=1).encode()
        if is_url(path):
            store, key = holder_of(path)
            store.write(key, content)
        else:
            with replacing(local_path(path)) as draft:
                draft.write_bytes(content)

    @classmethod
    def load(cls, path: Location) -> "Tokenizer":
        """A saved tokenizer. It needs no lake, and keeps the rules of its fit, so its model's inputs stay."""
        store, key = holder_of(path)
        content = store.read(key)
        try:
            return cls(Fit.from_json(json.loads(content)))
        except DataError as error:
            raise DataError(f"{path}: {error}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{path}: not a saved tokenizer ({error!r}). Make one with Tokenizer.save.") from None


def _edited(old: Feature | None, row: dict[str, Any]) -> Feature:
    """A range that the user sets is as one of `action_range`: its bins are even, and it clips."""
    if old is None or (old.low, old.high, old.discrete) != (row["low"], row["high"], row["discrete"]):
        return Feature(**row)
    return replace(old, **row)


def _fitted(lake: Lake, settings: Settings, vocabulary: Vocabulary) -> Fit:
    derivations, asked = examined(selection_of(lake))
    unused = {f"obs_{key}" for key in settings.drop_obs}
    if causes := [f"{name} ({cause})" for name, cause in asked.items() if name not in unused]:
        warnings.warn(
            f"LiveWindow cannot compute {listing(causes, 6)}. Its observe will ask for such a column by name.",
            stacklevel=3,
        )
    return Fit(settings, vocabulary, *fit_returns(lake, settings), None, fit_extremes(lake), derivations)


def fit_of(tokenizer: Tokenizer) -> Fit:
    """For the rest of the loader."""
    return tokenizer._fit
