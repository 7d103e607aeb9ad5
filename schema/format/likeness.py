"""Telling by their stored statistics whether episodes have the same steps, without reading those."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..arrays import Floats
from ..arrow import from_arrow
from ..ids import variant_id
from .files import read_table
from .index import EpisodeIndex
from .manifest import Manifest, Segment

_LEVELS = 2.0**16
_OFF_TIES = 0.3183  # A mean often lies at a half or a quarter of the range, where rounding would go either way.


def steady_statistics(stats: pa.Table, episodes: int) -> Floats:
    """[5, features, episodes]. Means and spreads are rounded, since their last bits depend on the row groups."""
    names = ("count", "mean", "m2", "min", "max")
    count, mean, m2, low, high = (from_arrow(stats[name]).astype(np.float64).reshape(-1, episodes) for name in names)
    with np.errstate(all="ignore"):
        size = np.maximum(np.abs(low), np.abs(high))
        rounded = [np.floor(value / size * _LEVELS + _OFF_TIES) for value in (mean, np.sqrt(m2 / count))]
    return np.nan_to_num(np.array([count, low, high, *rounded]) + 0.0)  # Adding zero makes -0 into 0.


def distinct_ids(
    index: EpisodeIndex, manifest: Manifest, staged: Sequence[Segment], ids: list[list[str]], taken: set[str]
) -> list[list[str]]:
    """The `ids` of staged segments, with a new one wherever an episode with other steps has that id already.

    Two lakes give the same ids to one file, also if they read it differently. `taken` are those that this lake has.
    """
    counts = Counter(name for own in ids for name in own)
    shared = {name for name, count in counts.items() if count > 1 or name in taken}
    if not shared:
        return ids

    def signatures(segment: Segment, names: list[str]) -> list[str]:
        if shared.isdisjoint(names):
            return [""] * len(names)
        values = steady_statistics(read_table(index.store, segment.stats), len(names)).transpose(2, 0, 1)
        return [segment.layout + hashlib.sha256(own.tobytes()).hexdigest() for own in values]

    first: dict[str, str] = {}
    for segment in index.holding(manifest, shared & taken):
        names = index.ids_in(segment)
        first |= {name: its for name, its in zip(names, signatures(segment, names), strict=True) if name in taken}
    return [
        [
            name if name not in shared or first.setdefault(name, its) == its else variant_id(name, its)
            for name, its in zip(own, signatures(segment, own), strict=True)
        ]
        for segment, own in zip(staged, ids, strict=True)
    ]
