"""The episodes that selections are made from, and where each lies: one commit of a lake, or a view of it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..schema.format.files import read_bytes
from ..schema.format.manifest import DataFile, Manifest
from ..schema.layout import Layout
from ..schema.storage import Store
from .clocks import CLOCK
from .parts import Part

INDEX = "__index"
"""An episode's row in the snapshot's table: the episodes of its files laid end to end."""

PIECE_SUFFIX = r"\.\d+-\d+$"
"""What the id of a piece adds to that of its parent: its first step, and the one after its last."""

_FIRST = {"episode_id": pl.String, "layout": pl.String, "source": pl.String, "length": pl.Int64}
_EMPTY = _FIRST | {"return_total": pl.Float64, "terminated": pl.Boolean, "truncated": pl.Boolean}


@dataclass(frozen=True, eq=False)
class Snapshot:
    store: Store
    manifest: Manifest
    files: list[Part]
    table: pl.DataFrame
    view: tuple[str, ...] = ()
    """The calls that made the view, as text."""
    piece_labels: frozenset[str] = frozenset()
    """The labels that the view gave its pieces, as opposed to a user's own of the same names."""

    @staticmethod
    def of(store: Store, manifest: Manifest) -> "Snapshot":
        files, frames = [], [pl.DataFrame(schema=_EMPTY)]
        for segment in manifest.segments.values():
            frame = read_frame(store, segment.episodes)
            frames.append(frame.with_columns(pl.lit(segment.clock).alias(CLOCK)) if segment.clock else frame)
            layout, lengths = manifest.layouts[segment.layout], frames[-1]["length"].to_numpy()
            rows, none = np.arange(len(lengths)), np.zeros(len(lengths), np.int64)
            offsets = np.cumsum(lengths) - lengths
            files.append(Part(store, segment, layout, layout, rows, offsets, lengths, none, none, rows))
        table = pl.concat(frames, how="diagonal_relaxed")
        names = [*_EMPTY, *(name for name in table.columns if name.startswith(("return_", "__"))), *manifest.labels]
        table = table[[name for name in dict.fromkeys(names) if name in table.columns]]
        return Snapshot(store, manifest, files, arranged(table.with_columns(weight=pl.lit(1.0)), files))

    @property
    def layouts(self) -> dict[str, Layout]:
        return {part.layout.id: part.layout for part in self.files} if self.view else self.manifest.layouts

    def parts(self, indices: NDArray[np.integer]) -> list[Part]:
        """These rows of the table, file by file."""
        order = np.argsort(indices)
        ordered, bounds = indices[order].astype(np.int64), np.cumsum([0, *(len(file.rows) for file in self.files)])
        cuts = np.searchsorted(ordered, bounds)
        insides = {number: slice(cuts[number], cuts[number + 1]) for number in np.flatnonzero(np.diff(cuts))}
        return [self.files[n].take(ordered[inside] - bounds[n], order[inside]) for n, inside in insides.items()]


def read_frame(store: Store, file: DataFile) -> pl.DataFrame:
    return pl.read_parquet(read_bytes(store, file))


def arranged(table: pl.DataFrame, files: list[Part]) -> pl.DataFrame:
    """Numbered, and with the returns that these files have, in their usual place."""
    layouts = sorted({part.layout for part in files}, key=lambda layout: layout.id)
    returns = [f"return_{field.key}" for layout in layouts for field in layout.scalars("reward")]
    others = [name for name in table.columns if name != INDEX and not name.startswith("return_")]
    return table[list(dict.fromkeys([*_FIRST, "return_total", *returns, *others]))].with_row_index(INDEX)
