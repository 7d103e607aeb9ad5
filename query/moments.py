"""The moments of a selection's features: merged within each file, and then over the files in their order.

That order is fixed, down to the last bit, since a loader's state holds a hash of the fit that these give.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ..schema.arrays import Floats, Indices, run_rows
from ..schema.arrow import from_arrow
from ..schema.format.manifest import Manifest
from ..schema.format.summaries import read_tables
from ..schema.layout import Layout
from ..schema.moments import Moments
from ..schema.storage import Store
from ..schema.union import unite
from .parts import Part


class FileMoments(NamedTuple):
    """Of the selected episodes in some files of one layout."""

    layout: Layout
    files: Indices
    values: Floats
    """[5, features, files]"""


def view_moments(parts: Sequence[Part]) -> Iterator[FileMoments]:
    for number, part in enumerate(parts):
        yield FileMoments(part.layout, np.array([number]), np.array(part.moments().merged()))


def stored_moments(store: Store, manifest: Manifest, indices: Indices) -> Iterator[FileMoments]:
    """Of the episodes at these positions among all segments, with many files to a NumPy call."""
    segments, indices = list(manifest.segments.values()), np.sort(indices)
    sizes = np.array([segment.episode_count for segment in segments], np.int64)
    owners = np.searchsorted(np.cumsum(sizes), indices, side="right")
    rows = indices - (np.cumsum(sizes) - sizes)[owners]
    used, firsts, chosen = np.unique(owners, return_index=True, return_counts=True)
    segments, sizes = [segments[number] for number in used.tolist()], sizes[used]
    names, layouts = np.unique([segment.layout for segment in segments], return_inverse=True)
    for table, members, starts, _ in read_tables(store, "stats", segments):
        columns = [from_arrow(table[name]) for name in ("count", "mean", "m2", "min", "max")]
        for number in np.unique(layouts[members]):
            layout, own = manifest.layouts[str(names[number])], layouts[members] == number
            files, counts = members[own], chosen[members[own]]
            # A stats file has all episodes of one feature, and then those of the next.
            cells = np.repeat(starts[own], counts) + rows[run_rows(firsts[files], counts)]
            cells = cells + np.arange(len(layout.features))[:, None] * np.repeat(sizes[files], counts)
            moments = Moments.known(*(column[cells] for column in columns))
            moments = moments.merged(np.cumsum(counts) - counts) if counts.max() > 1 else moments
            yield FileMoments(layout, files, np.array(moments))


def feature_table(found: Iterator[FileMoments]) -> pl.DataFrame:
    groups: dict[str, list[FileMoments]] = {}
    for item in found:
        groups.setdefault(item.layout.id, []).append(item)
    features = unite([groups[name][0].layout for name in sorted(groups)], lambda layout: layout.features)
    files = {name: np.concatenate([item.files for item in group]) for name, group in groups.items()}
    values = {name: np.concatenate([item.values for item in group], axis=2) for name, group in groups.items()}
    places = {name: {f.name: i for i, f in enumerate(group[0].layout.features)} for name, group in groups.items()}
    orders: dict[tuple[str, ...], Indices] = {}
    pieces = []
    for _, members in features.values():
        if (key := tuple(members)) not in orders:
            orders[key] = np.argsort(np.concatenate([files[name] for name in members]))
        own = np.concatenate([values[name][:, places[name][field.name]] for name, field in members.items()], axis=1)
        pieces.append(own.take(orders[key], axis=1))
    merged = Moments(*np.empty((5, 0)))
    if pieces:
        counts = np.array([piece.shape[1] for piece in pieces])
        merged = Moments(*np.concatenate(pieces, axis=1)).merged(np.cumsum(counts) - counts)
    results = {"mean": merged.mean, "std": merged.std, "min": merged.low, "max": merged.high}
    table = pl.DataFrame({"feature": pl.Series(list(features), dtype=pl.String), "count": merged.size, **results})
    return table.with_columns(pl.col("count").cast(pl.Int64), *(pl.when(pl.col("count") > 0).then(n) for n in results))
