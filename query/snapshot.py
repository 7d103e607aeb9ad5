"""The episodes that selections are made from, and where each lies: one commit of a lake, or a view of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
from numpy.typing import NDArray

from ..schema.format.logs import Log
from ..schema.format.manifest import Manifest
from ..schema.format.segments import END_TIME, START_TIME
from ..schema.format.summaries import by_schema, read_tables
from ..schema.labels import FLOAT, LARGE, WEIGHT, column_kind
from ..schema.layout import Layout
from ..schema.storage import Store
from .clocks import CLOCK
from .parts import Part

INDEX = "__index"
"""An episode's row in the snapshot's table: the episodes of its files laid end to end."""

_FIRST = {"episode_id": pl.String, "layout": pl.String, "source": pl.String, "length": pl.Int64}
_EMPTY = _FIRST | {"return_total": pl.Float64, "terminated": pl.Boolean, "truncated": pl.Boolean}


@dataclass(frozen=True, eq=False)
class Snapshot:
    store: Store
    manifest: Manifest
    table: pl.DataFrame
    view_files: tuple[Part, ...] = ()
    view: tuple[str, ...] = ()
    """The calls that made the view, as text."""
    piece_labels: frozenset[str] = frozenset()
    """The labels that the view gave its pieces, as opposed to a user's own of the same names."""
    logs: tuple[Log, ...] | None = None
    """Those that the episodes came from, where they may not be the manifest's."""
    members: tuple[str, ...] = ()
    """The paths of the lakes in a concatenation. `store` is then the first one's."""

    @staticmethod
    def of(store: Store, manifest: Manifest, labels: Mapping[str, str] = {}) -> "Snapshot":
        """The table has at least these `labels`, whose Arrow types are given by name."""
        least = pa.schema((name, pa.type_for_alias(kind)) for name, kind in labels.items()).empty_table()
        segments, frames = list(manifest.segments.values()), [pl.DataFrame(schema=_EMPTY), pl.DataFrame(least)]
        places, numbers = [np.empty(0, np.int64)], set[tuple[str, str]]()
        for rows, members, _, counts in by_schema(read_tables(store, "episodes", segments)):
            clocks = pl.Series(CLOCK, [segments[member].clock for member in members.tolist()], pl.String)
            frames.append(pl.DataFrame(rows))
            if clocks.count():
                frames[-1] = frames[-1].with_columns(clocks.gather(np.repeat(np.arange(len(members)), counts)))
            places.append(np.repeat(members, counts))
            numbers |= {(n, column_kind(rows[n])) for n in rows.column_names if manifest.labels.get(n) == "number"}
        # Format 1 let a label hold both floats and whole numbers that a float would round. Only text shows both.
        if mixed := {name for name, kind in numbers if kind == LARGE and (name, FLOAT) in numbers}:
            frames = [pl.DataFrame([c.cast(pl.String) if c.name in mixed else c for c in frame]) for frame in frames]
        table, owners = pl.concat(frames, how="diagonal_relaxed"), np.concatenate(places)
        table = table[np.argsort(owners, kind="stable")] if (np.diff(owners) < 0).any() else table
        returns = [name for name in table.columns if name.startswith("return_")]
        names = [*_EMPTY, *returns, START_TIME, END_TIME, CLOCK, *manifest.labels]
        table = table[[name for name in dict.fromkeys(names) if name in table.columns]]
        if floats := [name for name, kind in numbers if kind == FLOAT]:
            table = table.with_columns((cs.by_name(floats) & cs.float()).fill_nan(None))
        layouts = [manifest.layouts[name] for name in {segment.layout for segment in segments}]
        weight = pl.col(WEIGHT).cast(pl.Float64).fill_null(1.0) if WEIGHT in table.columns else pl.lit(1.0)
        return Snapshot(
            store, manifest, arranged(table.with_columns(weight=weight).drop(WEIGHT, strict=False), layouts)
        )

    @cached_property
    def files(self) -> Sequence[Part]:
        """Made when they are first needed, which they are not for the episode table or the statistics."""
        if self.view:
            return self.view_files
        files, all_lengths, first = [], self.table["length"].to_numpy(), 0
        for segment in self.manifest.segments.values():
            layout, lengths = self.manifest.layouts[segment.layout], all_lengths[first : first + segment.episode_count]
            rows, none = np.arange(len(lengths)), np.zeros(len(lengths), np.int64)
            offsets, first = np.cumsum(lengths) - lengths, first + len(lengths)
            files.append(Part(self.store, segment, layout, layout, rows, offsets, lengths, none, none, rows))
        return files

    @property
    def layouts(self) -> dict[str, Layout]:
        return {part.layout.id: part.layout for part in self.files} if self.view else self.manifest.layouts

    def parts(self, indices: NDArray[np.integer]) -> list[Part]:
        """These rows of the table, file by file."""
        order = np.argsort(indices)
        ordered, bounds = indices[order].astype(np.int64), np.cumsum([0, *(len(file.rows) for file in self.files)])
        cuts = np.searchsorted(ordered, bounds)
        insides = {n: slice(cuts[n], cuts[n + 1]) for n in np.flatnonzero(np.diff(cuts)).tolist()}
        return [self.files[n].take(ordered[inside] - bounds[n], order[inside]) for n, inside in insides.items()]


def arranged(table: pl.DataFrame, layouts: Iterable[Layout]) -> pl.DataFrame:
    """Numbered, and with the returns that these layouts have, in their usual place."""
    layouts = sorted(layouts, key=lambda layout: layout.id)
    returns = [f"return_{field.key}" for layout in layouts for field in layout.scalars("reward")]
    others = [name for name in table.columns if name != INDEX and not name.startswith("return_")]
    return table[list(dict.fromkeys([*_FIRST, "return_total", *returns, *others]))].with_row_index(INDEX)
