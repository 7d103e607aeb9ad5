"""All that a tokenizer has fixed, and how it is saved."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...query.live.derivation import Derivation
from ...query.views.lineage import Lineage
from ...schema.errors import DataError, check_version, listing, unknown_name
from ...schema.layout import is_default_key
from .settings import KnownLayout, Returns, Settings
from .vocabulary import Feature, Vocabulary, own_keys

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Fit:
    settings: Settings
    vocabulary: Vocabulary
    returns: Returns
    layouts: list[KnownLayout]
    lineage: Lineage | None = None
    """What format 1 has in the place of `derivations`."""
    extremes: dict[str, list[float]] = field(default_factory=dict)
    """The least and greatest value of each observation and reward, by column. Format 1 may lack them."""
    derivations: tuple[Derivation, ...] = ()

    @property
    def fingerprint(self) -> str:
        """Of what shapes a batch. Saved loader states hold it, so that of a saved fit must never change."""
        s = self.settings
        settings = [s.is_compat, s.max_tokens, s.max_obs, s.bins, s.gamma, s.horizon, s.rtg_horizon, s.drop_obs]
        features = [
            [f.role, f.key, f.feature_id, f.zone_id, f.mean, f.std, f.low, f.high, f.discrete]
            for _, f in sorted(self.vocabulary.features.items())
        ]
        described = [*settings, s.forecast, s.normalize, features, self.returns.scales]
        if s.conventions.looks_back:
            described.append([f.key for _, f in sorted(self.vocabulary.features.items()) if not f.clips])
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:24]

    def layout_id(self, obs_keys: Sequence[str] | None, action_keys: Sequence[str], given: str | None) -> str:
        """The layout of the fit that default keys refer to. Named keys need none."""
        ids = [layout.id for layout in self.layouts]
        if given is not None and given not in ids:
            raise DataError(unknown_name("layout in the fit", given, ids))
        if given is not None or not any(map(is_default_key, [*(obs_keys or ()), *action_keys])):
            return given or ""
        fitting = [
            layout.id
            for layout in self.layouts
            if set(action_keys) == set(layout.action_keys)
            and (obs_keys is None or set(obs_keys) == set(layout.obs_keys))
        ]
        if len(fitting) != 1:
            raise DataError(
                f"Default keys name nothing outside their layout, and {len(fitting)} layouts of the fit have these. "
                f"Pass layout=, one of: {listing(fitting or ids)}."
            )
        return fitting[0]

    def edited(self, features: Sequence[Feature]) -> "Fit":
        """With other rows in the vocabulary, which must still give each feature of a layout a token of its own."""
        names = [
            [("obs", key) for key in own_keys(self.settings.kept(layout.obs_keys), layout.id)]
            + [("action", key) for key in own_keys(layout.action_keys, layout.id)]
            for layout in self.layouts
        ]
        return replace(
            self, vocabulary=self.vocabulary.edited(features, () if self.settings.conventions.sizes else names)
        )

    def to_json(self) -> dict[str, Any]:
        vocabulary = self.vocabulary
        return {
            "format": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "vocab_size": vocabulary.size,
            "num_zones": vocabulary.num_zones,
            "any_action": vocabulary.any_action,
            "features": [vars(feature) for _, feature in sorted(vocabulary.features.items())],
            "quantities": [vars(feature) for _, feature in sorted(vocabulary.quantities.items())],
            "returns": asdict(self.returns),
            "layouts": [asdict(layout) for layout in self.layouts],
            "lineage": self.lineage and asdict(self.lineage),
            "extremes": self.extremes,
            "derivations": [derivation.to_json() for derivation in self.derivations],
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Fit":
        check_version("it", saved["format"], 1, FORMAT_VERSION)
        features = [_feature(row) for row in saved["features"]]
        vocabulary = Vocabulary(
            {(feature.role, feature.key): feature for feature in features},
            {(row["role"], row["quantity"]): _feature(row) for row in saved["quantities"]},
            (saved["any_action"][0], saved["any_action"][1]),
            saved["vocab_size"],
            saved["num_zones"],
        )
        settings = Settings(**saved["settings"] | {"drop_obs": tuple(saved["settings"]["drop_obs"])})
        layouts = [KnownLayout(**row) for row in saved["layouts"]]
        lineage = Lineage(**saved["lineage"]) if saved.get("lineage") else None
        derivations = tuple(map(Derivation.from_json, saved.get("derivations", ())))
        fit = Fit(settings, vocabulary, Returns(**saved["returns"]), layouts, lineage, saved.get("extremes", {}))
        # The file may have been edited by hand.
        return replace(fit, derivations=derivations).edited(features)


def _feature(saved: dict[str, Any]) -> Feature:
    return replace(Feature(**saved), levels=tuple(saved.get("levels", ())))
