"""Exact statistics of a selection, merged from those stored with each episode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ..schema.layout import Layout
from ..schema.union import United, unite
from .parts import Part
from .quantiles import QuantileSearch

_QUANTILE_VALUES = 1 << 21  # Kept at one time, over all features.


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
    """From every row, in bounded memory."""
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"Quantiles lie between 0 and 1, not {list(levels)}.")
    levels, features = list(dict.fromkeys(levels)), pooled_features(parts)
    steps, most = sum(int(part.lengths.sum()) for part in parts), _QUANTILE_VALUES // max(1, len(features))
    searches = {name: QuantileSearch(np.array(levels, np.float64), steps, most) for name in features}
    while unfinished := {name: features[name] for name, search in searches.items() if not search.is_done}:
        for part in parts:
            names = pooled_names(unfinished, part.layout)
            for _, columns in part.chunks(list(names)) if names else ():
                for name, values in columns.items():
                    searches[names[name]].add(values)
        for name in unfinished:
            searches[name].end_pass()
    found = [search.quantiles() for search in searches.values()]
    return [pl.Series(f"p{100 * level:g}", [row[i] for row in found], pl.Float64) for i, level in enumerate(levels)]
