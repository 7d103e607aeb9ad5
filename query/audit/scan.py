"""One pass over a selection's steps, for what the stored statistics cannot tell."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..digests import episode_digests
from ..parts import Part
from ..stats import pooled_features, pooled_names


class Scan:
    def __init__(self, parts: Sequence[Part]) -> None:
        self.digests = np.zeros(sum(len(part.chosen) for part in parts), np.uint64)
        """By episode: equal where observations, actions and rewards are."""
        self.followers = self.repeats = 0
        """Steps that have one before them, and those among them whose whole action is the same."""
        self.common: dict[str, Counter[float]] = {}
        """By feature, counts of values that are the median of some part. A value that dominates must be among them."""
        features = pooled_features(parts)
        for part in parts:
            self._add(part, pooled_names(features, part.layout))

    def _add(self, part: Part, pooled: dict[str, str]) -> None:
        columns = part.read([field.name for field in part.layout.fields if field.role != "extra"])
        self.digests[part.chosen] = episode_digests(columns, part.steps())
        repeated = part.steps()[1:] > 0
        self.followers += int(repeated.sum())
        for name, values in columns.items():
            if name.startswith("action_"):
                repeated &= (values[1:] == values[:-1]).all(axis=tuple(range(1, values.ndim)))
            if name in pooled:
                middle = np.sort(values[:: 1 + len(values) // 999])
                if np.isfinite(value := middle[len(middle) // 2]):
                    self.common.setdefault(pooled[name], Counter())[float(value)] += int((values == value).sum())
        self.repeats += int(repeated.sum())
