"""Exact statistics of a selection, merged from those stored with each episode."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ..schema.layout import Field, Layout, is_default_key, qualified
from .expressions import col
from .snapshot import Part, Snapshot
from .steps import scan_steps

_MOMENTS = ("count", "mean", "m2", "min", "max")
_MERGE_ROWS = 2_000_000
_QUANTILE_BYTES = 1 << 30


@dataclass(frozen=True)
class Stats:
    """`table` has a row per feature: `feature`, `count`, `mean`, `std` (population), `min`, `max`."""

    table: pl.DataFrame

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def feature_names(layouts: Sequence[Layout]) -> dict[str, list[str]]:
    """By layout, the name under which each feature is pooled. A default key is never pooled with another layout's."""
    uses = Counter(field.name for layout in layouts for field in layout.features)

    def name(field: Field, layout: Layout) -> str:
        return qualified(field.name, layout.id) if is_default_key(field.key) and uses[field.name] > 1 else field.name

    return {layout.id: [name(field, layout) for field in layout.features] for layout in layouts}


def layouts_of(parts: Sequence[Part]) -> list[Layout]:
    return sorted({part.layout.id: part.layout for part in parts}.values(), key=lambda layout: layout.id)


def selection_stats(snapshot: Snapshot, parts: Sequence[Part], quantiles: Sequence[float] = ()) -> Stats:
    names = feature_names(layouts_of(parts))
    order = {name: index for index, name in enumerate(dict.fromkeys(n for group in names.values() for n in group))}
    pending = [pl.DataFrame(schema={"feature": pl.Int64} | dict.fromkeys(_MOMENTS, pl.Float64))]
    for part in parts:
        pending.append(episode_moments(snapshot, part, [order[name] for name in names[part.layout.id]]))
        if sum(map(len, pending)) > _MERGE_ROWS:
            pending = [_merged(pl.concat(pending))]
    merged = _merged(pl.concat(pending)).sort("feature")
    seen = pl.col("count") > 0
    table = merged.select(
        pl.Series("feature", list(order), pl.String),
        pl.col("count").cast(pl.Int64),
        pl.when(seen).then("mean"),
        pl.when(seen).then((pl.col("m2") / pl.col("count")).sqrt()).alias("std"),
        pl.when(seen).then("min"),
        pl.when(seen).then("max"),
    )
    return Stats(table.hstack(_quantiles(snapshot, parts, names, list(order), quantiles)) if quantiles else table)


def episode_moments(snapshot: Snapshot, part: Part, features: Sequence[int]) -> pl.DataFrame:
    """A row per feature and chosen episode. The file lists all episodes of one feature, then the next."""
    table = snapshot.read(part.segment.stats)
    if len(part.rows) < part.segment.episode_count:
        table = table[(np.arange(len(features))[:, None] * part.segment.episode_count + part.rows).reshape(-1)]
    return table.insert_column(0, pl.Series("feature", np.repeat(np.array(features, np.int64), len(part.rows))))


def _merged(moments: pl.DataFrame) -> pl.DataFrame:
    """Chan's formula: spreads add up, together with those of the means about the pooled mean."""
    count, mean = pl.col("count"), pl.col("mean")
    pooled = (count * mean).sum() / count.sum().clip(lower_bound=1)
    merged = moments.group_by("feature").agg(
        count.sum(),
        pooled.alias("mean"),
        (pl.col("m2") + count * (mean - pooled) ** 2).sum(),
        pl.col("min").min(),
        pl.col("max").max(),
    )
    # Rounding must not give a constant column a spread.
    constant = pl.col("min") == pl.col("max")
    return merged.with_columns(
        mean=pl.when(constant).then("min").otherwise("mean"), m2=pl.when(constant).then(0.0).otherwise("m2")
    )


def _quantiles(
    snapshot: Snapshot, parts: Sequence[Part], names: dict[str, list[str]], order: list[str], levels: Sequence[float]
) -> list[pl.Series]:
    """From every row, a few features at a time; interpolated linearly, as NumPy does."""
    if not all(0 <= level <= 1 for level in levels):
        raise ValueError(f"Quantiles lie between 0 and 1, not {list(levels)}.")
    levels = list(dict.fromkeys(levels))
    at_once = max(1, _QUANTILE_BYTES // max(1, 8 * sum(int(part.lengths.sum()) for part in parts)))
    found: list[list[float | None]] = []
    for start in range(0, len(order), at_once):
        pieces: dict[str, list[np.ndarray]] = {name: [] for name in order[start : start + at_once]}
        for layout in layouts_of(parts):
            columns = {n: f.name for n, f in zip(names[layout.id], layout.features, strict=True) if n in pieces}
            steps = scan_steps(snapshot, [part for part in parts if part.layout.id == layout.id])
            table = steps.select(col(name).cast(pl.Float64) for name in columns.values()).collect()
            for name, column in columns.items():
                pieces[name].append(table[column].to_numpy())
        for arrays in pieces.values():
            values = np.concatenate(arrays)
            values = values[np.isfinite(values)]
            found.append(np.quantile(values, levels).tolist() if len(values) else [None] * len(levels))
    return [pl.Series(f"p{100 * level:g}", [row[i] for row in found], pl.Float64) for i, level in enumerate(levels)]
