"""One pass over a selection's steps, for what the stored statistics cannot tell."""

from collections import Counter

import numpy as np

from ..digests import episode_digests
from ..parts import Part
from ..selection import Selection
from ..stats import pooled_features, pooled_names
from .signals import Signal


class Scan:
    """`thinning` is for `Signal.add`."""

    def __init__(self, selection: Selection, thinning: int) -> None:
        self.digests = np.zeros(len(selection.rows), np.uint64)
        """By episode: equal where observations, actions and rewards are."""
        self.followers = self.repeats = 0
        """Steps that have one before them, and those among them whose whole action is the same."""
        self.common: dict[str, Counter[float]] = {}
        """By feature, counts of values that are the median of some part. A value that dominates must be among them."""
        self.signals = {
            name: Signal(low, high)
            for name, low, high in selection.moments.select("feature", "min", "max").iter_rows()
            if name.startswith(("obs_", "action_")) and low != high
        }
        features = pooled_features(selection.parts)
        for part in selection.parts:
            self._add(part, pooled_names(features, part.layout), thinning)

    def _add(self, part: Part, pooled: dict[str, str], thinning: int) -> None:
        columns = part.read([field.name for field in part.layout.fields if field.role != "extra"])
        steps, episodes = part.steps(), np.repeat(part.chosen, part.lengths)
        actions = [columns[field.name] for field in part.layout.scalars("action")]
        self.digests[part.chosen] = episode_digests(columns, steps)
        repeated = steps[1:] > 0
        self.followers += int(repeated.sum())
        for name, values in columns.items():
            if name.startswith("action_"):
                repeated &= (values[1:] == values[:-1]).all(axis=tuple(range(1, values.ndim)))
            if name in pooled:
                middle = np.sort(values[:: 1 + len(values) // 999])
                if np.isfinite(value := middle[len(middle) // 2]):
                    self.common.setdefault(pooled[name], Counter())[float(value)] += int((values == value).sum())
                if signal := self.signals.get(pooled[name]):
                    signal.add(values, steps, episodes, actions, thinning if name.startswith("obs_") else 0)
        self.repeats += int(repeated.sum())
