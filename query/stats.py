"""Exact statistics of a selection, merged from those stored with each episode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ..schema.layout import Layout
from ..schema.union import United, unite
from .parts import Part

_QUANTILE_BYTES = 1 << 30


@dataclass(frozen=True)
class Stats:
    """`table` has a row per feature: `feature`, `count`, `mean`, `std` (population), `min`, `max`."""

    table: pl.DataFrame

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def layouts_of(parts: Sequence[Part]) -> list[Layout]:
    return sorted({part.layout for part in parts}, key=lambda layout: layout.id)


def pooled_features(parts: Sequence[Part]) -> dict[str, United]:
    return unite(layouts_of(parts), lambda layout: layout.features)


def pooled_names(features: dict[str, United], layout: Layout) -> dict[str, str]:
    """For each of the layout's own names, the name under which it is pooled."""
    return {united.members[layout.id].name: name for name, united in features.items() if layout.id in united.members}


def quantile_columns(parts: Sequence[Part], levels: Sequence[float]) -> list[pl.Series]:
    """From every row, a few features at a time; interpolated linearly, as NumPy does."""
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"Quantiles lie between 0 and 1, not {list(levels)}.")
    levels, features = list(dict.fromkeys(levels)), list(pooled_features(parts).items())
    at_once = max(1, _QUANTILE_BYTES // max(1, 8 * sum(int(part.lengths.sum()) for part in parts)))
    found: list[list[float | None]] = []
    for start in range(0, len(features), at_once):
        some = dict(features[start : start + at_once])
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in some}
        for part in parts:
            names = pooled_names(some, part.layout)
            for name, values in part.read(list(names)).items():
                pieces[names[name]].append(values[np.isfinite(values)])
        for arrays in pieces.values():
            values = np.concatenate(arrays, dtype=np.float64)
            found.append(np.quantile(values, levels).tolist() if len(values) else [None] * len(levels))
    return [pl.Series(f"p{100 * level:g}", [row[i] for row in found], pl.Float64) for i, level in enumerate(levels)]
