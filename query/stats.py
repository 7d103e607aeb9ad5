"""Exact statistics of a selection, merged from those stored with each episode."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ..schema.errors import listing
from ..schema.layout import Layout
from ..schema.union import United, unite
from .expressions import Keys, as_list, evaluate
from .parts import Part
from .quantiles import QuantileSearch
from .ranking import groups
from .selection import Selection

_QUANTILE_VALUES = 1 << 21  # Kept at one time, over all features.


@dataclass(frozen=True)
class Stats:
    """What `Lake.stats` gives. `table` has a row per feature: `feature`, `count`, `mean`, `std`, `min` and `max`.

    `std` is the population's, and gaps are left out. The figures are stored with the episodes, so only quantiles, and
    the first call on a view, read any steps.

    Features of the same name are pooled over layouts. Default keys (0, 1, ...) name nothing, so they are kept apart, as
    `obs_0@<layout>`.
    """

    table: pl.DataFrame

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def grouped_table(selection: Selection, quantiles: Sequence[float], by: Keys) -> pl.DataFrame:
    """The groups' columns come first."""

    def table(some: Selection) -> pl.DataFrame:
        return some.moments.hstack(quantile_columns(some.parts, quantiles) if quantiles else [])

    if not as_list(by):
        return table(selection)
    keys, empty = (
        [evaluate(selection.episodes, key).alias(_name(key)) for key in as_list(by)],
        table(selection.of(selection.rows.clear())),
    )
    names = [key.name for key in keys]
    if clashing := {name for name in names if name in empty.columns or names.count(name) > 1}:
        raise ValueError(f"The table would have {listing(clashing)} twice. Give `by` as an expression with an alias.")
    found = [pl.DataFrame(keys).clear().hstack(empty)]
    for rows in groups(keys, len(selection.rows)):
        found.append(pl.DataFrame(keys)[rows[:1]].join(table(selection.of(selection.ordered[rows])), how="cross"))
    return pl.concat(found).sort(pl.nth(range(len(keys))), nulls_last=True, maintain_order=True)


def with_quantiles(selection: Selection, names: Container[str], levels: Sequence[float]) -> Stats:
    """Of these step columns only, since quantiles read every row."""
    features = {name: united for name, united in pooled_features(selection.parts).items() if united.field.name in names}
    columns = [pl.Series("feature", list(features), pl.String), *quantile_columns(selection.parts, levels, features)]
    return Stats(selection.moments.join(pl.DataFrame(columns), "feature"))


def _name(key: str | pl.Expr) -> str:
    return key if isinstance(key, str) else key.meta.output_name()


def layouts_of(parts: Sequence[Part]) -> list[Layout]:
    return sorted({part.layout for part in parts}, key=lambda layout: layout.id)


def pooled_features(parts: Sequence[Part]) -> dict[str, United]:
    return unite(layouts_of(parts), lambda layout: layout.features)


def pooled_names(features: dict[str, United], layout: Layout) -> dict[str, str]:
    """For each of the layout's own names, the name under which it is pooled."""
    return {united.members[layout.id].name: name for name, united in features.items() if layout.id in united.members}


def quantile_columns(
    parts: Sequence[Part], levels: Sequence[float], features: dict[str, United] | None = None
) -> list[pl.Series]:
    """From every row, in bounded memory. `features` are some of the `pooled_features`, if not all are wanted."""
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"Quantiles lie between 0 and 1, not {list(levels)}.")
    levels, features = list(dict.fromkeys(levels)), pooled_features(parts) if features is None else features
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
