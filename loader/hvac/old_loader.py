"""The conventions of the old npz loader, faults included, for models that were trained on it."""

import hashlib
import os
import re
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from ...schema.errors import DataError, listing
from .context import Context
from .conventions import OBJECTIVES, Conventions, Rewards

_ZONES = 32
_SENSORS = ("outdoor_temp", "dewpoint", "hour", "month", "occ count")

# Substrings, tried in this order.
_CODES = (
    (10, "temp t_in"),
    (11, "humidity rh"),
    (12, "co2 ppm"),
    (13, "power energy kw"),
    (14, "occ people"),
    (15, "solar rad"),
    (16, "outdoor site environment"),
    (17, "pressure"),
    (18, "flow"),
    (19, "fan speed"),
    (10, "setpoint stpt"),
    (11, "damper position"),
    (12, "valve"),
)
_FIRST_ID = {"obs": 2, "action": 300}
_NUMBERED = (
    re.compile(r"\b(?:zone|zn|z)\b[\s_-]*(\d+)\b"),
    re.compile(r"(?:core|perim(?:eter)?)[\s_-]*(?:zn[\s_-]*)?(\d+)\b"),
)


class OldLoader(Conventions):
    name = "compat"
    sizes = (512, _ZONES)
    action_range = (15.0, 30.0)
    cuts_features = scales_by_episode = True
    reads_final_obs = knows_previous_action = short_episodes_have_future = False
    masks_missing_rewards = needs_forecast = centres_before_rounding = looks_back = masks_unknown = False
    least_return_scale = 1.0

    def fixed_ids(self, role: str, key: str) -> tuple[int, int]:
        """What the rules do not cover is placed by a hash of the name."""
        name = key.lower()
        digest = int.from_bytes(hashlib.md5(name.encode(), usedforsecurity=False).digest())
        codes = (code for code, fragments in _CODES if any(fragment in name for fragment in fragments.split()))
        numbers = (int(match[1]) for pattern in _NUMBERED if (match := pattern.search(name)))
        zone = next(numbers, 1 + digest % (_ZONES - 1))
        return _FIRST_ID[role] + next(codes, 50 + digest % 50), min(zone, _ZONES - 1)

    def rewards(self, found: Rewards) -> Rewards:
        """Where there is no energy reward, the total is called energy, and there is no comfort."""
        energy, comfort = (found.get(name, {}) for name in OBJECTIVES)
        comfort = {layout: field for layout, field in comfort.items() if layout in energy}
        return dict(zip(OBJECTIVES, ({**found.get("total", {}), **energy}, comfort), strict=True))

    def context(self, keys: Sequence[str], scales: Mapping[int, tuple[float, float]], *, forecast: bool) -> Context:
        """Sensors are found by substrings, and stay in degrees."""
        found = [[i for i in scales if all(part in keys[i].lower() for part in text.split())] for text in _SENSORS]
        return Context.of(keys, found, {}, forecast=forecast, looks_back=self.looks_back)

    @staticmethod
    def read_statistics(path: str | os.PathLike[str]) -> tuple[dict[str, list[list[float]]], dict[str, float]]:
        """By role, the means and stds of its columns, which have no names; and the scale of each objective."""
        names = ("obs_mean", "obs_std", "act_mean", "act_std", *(f"scale_{objective}" for objective in OBJECTIVES))
        try:
            with np.load(path) as file:
                old = {name: file[name].astype(np.float32).reshape(-1) for name in names}
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(
                f"{path}: not a statistics file with {listing(names)} ({error}). Check norm_stats."
            ) from None
        if not all(np.isfinite(v).all() and (name.endswith("mean") or (v > 0).all()) for name, v in old.items()):
            raise DataError(f"{path}: it holds values that are not finite, or scales of zero. Leave out norm_stats.")
        columns = [values.tolist() for values in old.values()]
        return {"obs": columns[:2], "action": columns[2:4]}, {n: float(old[f"scale_{n}"][0]) for n in OBJECTIVES}
