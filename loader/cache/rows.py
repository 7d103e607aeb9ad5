"""A selection's episodes as plain arrays, and their rows from the cache.

Nothing here holds or calls polars once it is made, since polars hangs in a forked worker.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...query import Lake
from ...query.lake import selection_of
from ...schema.arrays import Indices
from ...schema.errors import DataError
from .build import BASE, CacheFile, Variant
from .folder import cache_folder, ensure_all
from .maps import Maps, MapSet, Runs

Where = slice | Indices
"""Some of the windows of a batch."""

ALL = slice(None)


def require_episodes(lake: Lake, purpose: str) -> None:
    if not isinstance(lake, Lake):
        raise TypeError(f"{purpose} takes a trajlake.query.Lake, not a {type(lake).__name__}. Open one: Lake(path)")
    if not len(lake):
        raise DataError(f"{lake.path}: the selection is empty, and {purpose} needs at least one episode.")


def cache_files(lake: Lake, variant: Variant) -> list[CacheFile]:
    return [
        CacheFile(selection_of(lake).snapshot.store, part.segment, part.layout, variant)
        for part in selection_of(lake).parts
    ]


class CachedRows:
    """Episodes are numbered as in `lake.episodes()`. With `lazy_files`, only so many files are kept mapped, and each is
    built when it is first needed."""

    def __init__(self, lake: Lake, variants: Sequence[Variant] = (), lazy_files: int | None = None) -> None:
        episodes = lake.episodes()
        self.layouts = list(lake.layouts.values())
        self.lengths: Indices = episodes["length"].to_numpy(writable=True)
        self.file_of, self.layout_of, self._first_row = np.empty((3, len(episodes)), np.int64)
        numbers = {layout.id: number for number, layout in enumerate(self.layouts)}
        for file, part in enumerate(selection_of(lake).parts):
            self.file_of[part.chosen] = file
            self.layout_of[part.chosen] = numbers[part.layout.id]
            self._first_row[part.chosen] = part.offsets + part.rows
        folder = cache_folder()
        self.maps = {v: Maps(folder, cache_files(lake, v), lazy_files) for v in dict.fromkeys((BASE, *variants))}
        self._base = self.maps[BASE]
        self._columns = {
            (number, name, variant): (maps, np.dtype(field.dtype), math.prod(field.shape))
            for variant, maps in self.maps.items()
            for number, layout in enumerate(self.layouts)
            for name, field in variant.columns(layout).items()
        }
        if lazy_files is None:
            ensure_all(folder, [file for maps in self.maps.values() for file in maps.files if file.size])
            for maps in self.maps.values():
                maps.map_all()

    def cursors(self, episodes: Indices, starts: Indices) -> "list[tuple[Where, Cursor]]":
        """A cursor for each layout in the batch, and which of the batch's windows it stands for."""
        if len(self.layouts) == 1:
            return [(ALL, Cursor(self, 0, episodes, starts))]
        layouts = self.layout_of[episodes]
        present = np.flatnonzero(np.bincount(layouts)).tolist()
        groups = {layout: ALL if len(present) == 1 else np.flatnonzero(layouts == layout) for layout in present}
        return [(where, Cursor(self, layout, episodes[where], starts[where])) for layout, where in groups.items()]

    def window_returns(self, episodes: Indices, starts: Indices, length: int) -> NDArray[np.float64]:
        """Reward summed over the windows that begin at `starts` [K, episodes]. Each lies within its episode, or is all
        of a short one."""
        files = self.file_of[episodes]
        runs = self._base.holding(files).locate("ahead", np.dtype(np.float64), files, self._first_row[episodes], 1)
        positions = runs.positions + starts
        returns = runs._replace(positions=positions).read()
        positions += np.minimum(self.lengths[episodes], length)
        returns -= runs._replace(positions=positions).read()
        return returns[..., 0]


class Cursor:
    """Positions in episodes of one layout, from which rows are gathered. Rows outside an episode come as zeros."""

    def __init__(self, rows: CachedRows, layout: int, episodes: Indices, starts: Indices) -> None:
        self.layout, self.starts = layout, starts
        self._rows = rows
        self._files = rows.file_of[episodes]
        self._at = rows._first_row[episodes] + starts
        self.ahead: Indices = rows.lengths[episodes] - starts
        """Steps from each position to its episode's end."""
        self._least_ahead = int(self.ahead.min())

    @property
    def may_have_gaps(self) -> bool:
        return self._rows._base.holding(self._files).has_gaps

    def addresses(self, name: str, maps: MapSet | None = None) -> tuple[MapSet, Indices, int]:
        """Where each position's row of a float32 column lies, and its width. The addresses last as long as the maps."""
        maps = maps or self._rows._base.holding(self._files)
        width = self._rows._columns[self.layout, name, BASE][2] if self.has(name, BASE) else 0
        return maps, maps.addresses(name, self._files) + self._at * (4 * width), width

    def row(self, name: str) -> NDArray[Any]:
        """[B, 1, width]: the row at each position."""
        maps, dtype, width = self._rows._columns[self.layout, name, BASE]
        return maps.holding(self._files).locate(name, dtype, self._files, self._at * width, width).read()[:, None]

    def locate(self, name: str, count: int) -> Runs | None:
        """The runs of `count` rows from each position, unless one leaves its episode or maps must come and go."""
        maps, dtype, width = self._rows._columns[self.layout, name, BASE]
        if self._least_ahead < count or not maps.can_hold_all:
            return None
        return maps.holding(self._files).locate(name, dtype, self._files, self._at * width, count * width)

    def has(self, name: str, variant: Variant) -> bool:
        return (self.layout, name, variant) in self._rows._columns

    def run(
        self, name: str, count: int, variant: Variant, *, first: int = 0, final: bool = False, only: int | None = None
    ) -> NDArray[Any]:
        """[B, count, width]: consecutive rows from offset `first` on.

        `final` lets the row after an episode's last step through. `only` narrows the rows to one feature.
        """
        if not self.has(name, variant):
            return np.zeros((len(self._at), count, 0), np.float32)
        maps, dtype, width = self._rows._columns[self.layout, name, variant]
        at, files, outside = self._at, self._files, None
        if first < 0 or self._least_ahead + final < first + count:
            crosses = (self.ahead + final < first + count) | (self.starts < -first)
            if crosses.all():
                return self.at(name, first + np.arange(count), variant, final=final, only=only)
            # These borrow the place of a run that is safe to read, and are then filled in row by row.
            outside, safe = np.flatnonzero(crosses), crosses.argmin()
            at, files = np.where(crosses, at[safe], at), np.where(crosses, files[safe], files)
        offsets = (at + first) * width if first else at * width
        if only is None:
            rows = (
                maps.holding(files).locate(name, dtype, files, offsets, count * width).read().reshape(-1, count, width)
            )
        else:
            rows = maps.holding(files).locate(name, dtype, files, offsets + only, count, width).read()[..., None]
        if outside is not None and len(outside):
            rows[outside] = self.at(name, first + np.arange(count), variant, final=final, only=only, where=outside)
        return rows

    def at(
        self,
        name: str,
        offsets: Indices,
        variant: Variant,
        *,
        final: bool = False,
        only: int | None = None,
        where: Where = ALL,
    ) -> NDArray[Any]:
        """[B, K, width]: the rows at `offsets`, which are [K] or [B, K]."""
        files = self._files[where]
        if not self.has(name, variant):
            return np.zeros((len(files), offsets.shape[-1], 0), np.float32)
        maps, dtype, width = self._rows._columns[self.layout, name, variant]
        inside = self.inside(offsets, final=final, where=where)
        positions = (self._at[where, None] + offsets * inside) * width + (only or 0)
        rows = maps.holding(files).locate(name, dtype, files[:, None], positions, width if only is None else 1).read()
        if not inside.all():
            rows[~inside] = 0
        return rows

    def inside(self, offsets: Indices, *, final: bool = False, where: Where = ALL) -> NDArray[np.bool_]:
        return (offsets >= -self.starts[where, None]) & (offsets < self.ahead[where, None] + final)
