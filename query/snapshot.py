"""One commit of a lake, and where each of its episodes lies."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..schema.arrays import Indices
from ..schema.format.files import read_bytes
from ..schema.format.manifest import DataFile, Manifest
from ..schema.storage import Store
from .parts import Part

INDEX = "__index"
"""An episode's row in the snapshot's table: the segments' episode files laid end to end."""

_EMPTY = {
    "episode_id": pl.String,
    "layout": pl.String,
    "source": pl.String,
    "length": pl.Int64,
    "return_total": pl.Float64,
    "terminated": pl.Boolean,
    "truncated": pl.Boolean,
}


class Snapshot:
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store, self.manifest = store, manifest
        self.segments = list(manifest.segments.values())
        self.bounds = np.cumsum([0, *(segment.episode_count for segment in self.segments)])
        frames = [self.read(segment.episodes) for segment in self.segments]
        table = pl.concat([pl.DataFrame(schema=_EMPTY), *frames], how="diagonal_relaxed")
        layouts = (manifest.layouts[name] for name in sorted({segment.layout for segment in self.segments}))
        returns = [f"return_{field.key}" for layout in layouts for field in layout.scalars("reward")]
        order = dict.fromkeys([*list(_EMPTY)[:5], *returns, *_EMPTY, *manifest.labels])
        table = table[[name for name in order if name in table.columns]]
        self.table = table.with_columns(weight=pl.lit(1.0)).with_row_index(INDEX)

    def read(self, file: DataFile) -> pl.DataFrame:
        return pl.read_parquet(read_bytes(self.store, file))

    @cached_property
    def _first_steps(self) -> Indices:
        return np.concatenate([[0], np.cumsum(self.table["length"].to_numpy())])

    def parts(self, indices: NDArray[np.integer]) -> list[Part]:
        """These episodes, segment by segment."""
        order = np.argsort(indices)
        ordered = indices[order].astype(np.int64)
        cuts, first = np.searchsorted(ordered, self.bounds), self._first_steps
        parts = []
        for number in np.flatnonzero(np.diff(cuts)):
            inside, start = slice(cuts[number], cuts[number + 1]), self.bounds[number]
            segment, here = self.segments[number], ordered[inside]
            offsets, lengths = first[here] - first[start], first[here + 1] - first[here]
            layout = self.manifest.layouts[segment.layout]
            parts.append(Part(self.store, segment, layout, here - start, offsets, lengths, order[inside]))
        return parts
