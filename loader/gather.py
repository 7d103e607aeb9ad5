"""The one gather: a column's rows at (episode, step) positions.

A window is a run of offsets, a take is a list of them, and a transition is a window of two. Nothing here holds or
calls polars once it is made, since polars hangs in a forked worker.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..query.cache.folder import cache_folder
from ..query.lake import Lake, selection_of
from ..query.selection import Selection
from ..schema.arrays import Indices, Mask
from ..schema.errors import DataError
from .buffers import Allocate
from .cache.groups import CacheFile, cache_file
from .cache.maps import Maps, MapSet, SegmentFiles
from .columns import Column
from .compiling import compiled

Where = slice | Indices
"""Some of the samples of a batch."""
Offsets = range | Indices
"""Steps from each position: consecutive ones, or any, as [K] or [samples, K]."""

ALL = slice(None)
_NO_OFFSETS = np.empty((0, 0), np.int64)
_FINALS = np.array([False]), np.array([True])


def episodes_of(lake: Lake, purpose: str) -> Selection:
    if not isinstance(lake, Lake):
        raise TypeError(f"{purpose} takes a trajlake.query.Lake, not a {type(lake).__name__}. Open one: Lake(path)")
    if not len(lake):
        raise DataError(f"{lake.path}: the selection is empty, and {purpose} needs at least one episode.")
    return selection_of(lake)


def has_final_obs(selection: Selection) -> Mask:
    """By episode, whether its final observation is stored."""
    found = np.empty(len(selection.rows), bool)
    for part in selection.parts:
        found[part.chosen] = part.has_final()
    return found


def column_files(selection: Selection, column: Column) -> tuple[list[CacheFile | None], Indices]:
    """The column's file for each part, and the row in it at which each episode begins."""
    files, first_rows = [], np.zeros(len(selection.rows), np.int64)
    groups = dict(zip(selection.layouts, column.groups, strict=True))
    for part in selection.parts:
        file = None
        if group := groups[part.layout.id]:
            file, first_rows[part.chosen] = cache_file(part, group)
        files.append(file)
    return files, first_rows


def by_segment(selection: Selection, columns: Sequence[Sequence[CacheFile | None]]) -> list[SegmentFiles]:
    """Of each column's `column_files`."""
    found: dict[object, dict[int, list[CacheFile | None]]] = {}
    for number, part in enumerate(selection.parts):
        found.setdefault((part.segment.steps, part.segment.details), {})[number] = [own[number] for own in columns]
    return list(found.values())


class Rows:
    """Some columns of a selection, whose episodes are numbered as in `lake.episodes()`.

    With `lazy_segments`, only so many segments are kept mapped, and each is built when it is first needed.
    """

    def __init__(self, selection: Selection, columns: Iterable[Column], lazy_segments: int | None = None) -> None:
        self.lengths: Indices = selection.ordered["length"].to_numpy(writable=True)
        self.part_of, self.layout_of = np.empty((2, len(self.lengths)), np.int64)
        numbers = {name: number for number, name in enumerate(selection.layouts)}
        for number, part in enumerate(selection.parts):
            self.part_of[part.chosen], self.layout_of[part.chosen] = number, numbers[part.layout.id]
        self.layout_count = len(numbers)
        self.slots: dict[Column, tuple[int, Indices]] = {}
        files: list[list[CacheFile | None]] = []
        for slot, column in enumerate(dict.fromkeys(columns)):
            by_part, first_rows = column_files(selection, column)
            # Columns mostly share their rows, which are then kept once.
            self.slots[column] = slot, next((r for _, r in self.slots.values() if (r == first_rows).all()), first_rows)
            files.append(by_part)
        self.maps = Maps(cache_folder(), by_segment(selection, files), lazy_segments)
        segments = {part: segment for segment, parts in enumerate(self.maps.files) for part in parts}
        self.segment_of: Indices = np.array([segments[part] for part in range(len(segments))])[self.part_of]
        self._origins: WeakKeyDictionary[MapSet, dict[Column, Indices]] = WeakKeyDictionary()
        if lazy_segments is None:
            self.maps.open_all()
        else:
            self.maps.wish_for_all()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_origins": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _origins=WeakKeyDictionary())

    def origins(self, maps: MapSet, column: Column) -> Indices:
        """By episode, how many values lie between `maps.low` and its first row, if it is mapped there."""
        known = self._origins.get(maps) or self._origins.setdefault(maps, {})
        if column not in known:
            slot, first_rows = self.slots[column]
            files = maps.offsets(slot, column.dtype).take(self.part_of, mode="clip")
            known[column] = files + first_rows * column.widths[self.layout_of]
        return known[column]


class Positions:
    """A batch of episodes, and a step inside each. What `is_compiled` gathers lies in memory from `allocate`."""

    def __init__(
        self,
        rows: Rows,
        episodes: Indices,
        starts: Indices,
        *,
        is_compiled: bool = False,
        allocate: Allocate = np.empty,
    ) -> None:
        self.rows, self.episodes, self.starts = rows, episodes, starts
        self.is_compiled, self.allocate = is_compiled, allocate
        self._maps = rows.maps.holding(rows.segment_of[episodes])
        self._ahead: Indices | None = None
        self._by_layout: list[tuple[int, Where, Positions]] = []

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def ahead(self) -> Indices:
        """Steps from each position to its episode's end."""
        if self._ahead is None:
            self._ahead = self.rows.lengths[self.episodes] - self.starts
        return self._ahead

    @property
    def least_ahead(self) -> int:
        return int(self.ahead[self.ahead.argmin()])  # Several times faster than min().

    @property
    def layouts(self) -> Indices:
        return self.rows.layout_of[self.episodes]

    def by_layout(self) -> "Iterator[tuple[int, Where, Positions]]":
        """Each layout in the batch, which of the batch's samples have it, and their positions."""
        if not self._by_layout:
            present = np.flatnonzero(np.bincount(self.layouts)).tolist() if self.rows.layout_count > 1 else [0]
            if len(present) == 1:
                return iter([(present[0], ALL, self)])
            for layout in present:
                where = np.flatnonzero(self.layouts == layout)
                own = Positions(self.rows, self.episodes[where], self.starts[where])
                self._by_layout.append((layout, where, own))
        return iter(self._by_layout)

    def inside(self, offsets: Offsets, final: bool | Mask = False) -> Mask:
        """[samples, K]: whether each offset lies in its episode. Where `final`, the row after the last step does."""
        if isinstance(offsets, range) and offsets.start >= 0 and offsets.stop <= self.least_ahead:
            return np.ones((len(self), len(offsets)), bool)
        steps = _as_array(offsets)
        return (steps >= -self.starts[:, None]) & (steps < (self.ahead + final)[:, None])

    def nearest(self, offsets: Offsets, final: bool | Mask = False, where: Where = ALL) -> Indices:
        """[samples, K]: each offset, or the nearest one that is `inside`."""
        return np.minimum(
            np.maximum(_as_array(offsets), -self.starts[where, None]), (self.ahead + final - 1)[where, None]
        )

    def gather(
        self, column: Column, offsets: Offsets, *, final: bool | Mask = False, edge: bool = False
    ) -> NDArray[Any]:
        """[samples, K, *column.shape]. A row that is not `inside` is zeros, or with `edge` the nearest that is."""
        size, count = len(self.starts), len(offsets) if isinstance(offsets, range) else offsets.shape[-1]
        if self.is_compiled and column.width > 0:
            return self._copy(column, offsets, final, edge, self.allocate((size, count, *column.shape), column.dtype))
        if column.is_uniform:
            return self._read(column, 0, offsets, final, edge).reshape(size, count, *column.shape)
        result = None
        for layout, where, positions in self.by_layout():
            if column.groups[layout] is None:
                continue
            own = offsets if isinstance(offsets, range) or offsets.ndim == 1 else offsets[where]
            rows = positions._read(column, layout, own, final if isinstance(final, bool) else final[where], edge)
            rows, runs = rows.reshape(len(positions), count, -1), column.runs[layout]
            if runs is None and positions is self:
                return rows.reshape(size, count, *column.shape)
            result = np.zeros((size, count, column.width), column.dtype) if result is None else result
            for source, target in runs or [(ALL, ALL)]:
                result[where, :, target] = rows[:, :, source]
        shape = (size, count, *(max(length, 0) for length in column.shape))
        return np.zeros(shape, column.dtype) if result is None else result.reshape(shape)

    def addresses(self, column: Column, layout: int) -> tuple[Indices, int]:
        """For a compiled kernel: where each position's row lies, for as long as this object lives, and its width."""
        width = group.width if (group := column.groups[layout]) else 0
        return self._maps.low + self._locate(column, width) * column.dtype.itemsize, width

    def reader(self, column: Column) -> Callable[[Indices], NDArray[Any]]:
        """For many reads of a column of one value a step: from offsets [..., samples], all `inside`, to the values."""
        at = self._locate(column, 1)
        return lambda offsets: self._maps.read(column.dtype, at + offsets, 1)

    def has_gaps(self, column: Column) -> bool:
        return self._maps.has_gaps(self.rows.slots[column][0])

    def _locate(self, column: Column, width: int) -> Indices:
        return self.rows.origins(self._maps, column)[self.episodes] + self.starts * width

    def _copy(self, column: Column, offsets: Offsets, final: bool | Mask, edge: bool, result: NDArray[Any]) -> Any:
        rows, first, listed = self.rows, 0, _NO_OFFSETS
        if isinstance(offsets, range):
            first = offsets.start
        else:
            listed = np.ascontiguousarray(offsets).reshape(-1, offsets.shape[-1])
        compiled("compiled_gather").gather(
            result.ravel().view(np.uint8),
            self.episodes,
            self.starts,
            rows.lengths,
            _FINALS[final] if isinstance(final, bool) else final,
            self._maps.low,
            column.dtype.itemsize,
            rows.origins(self._maps, column),
            rows.layout_of[: 0 if column.is_uniform else None],
            column.widths,
            column.pieces,
            first,
            result.shape[1],
            listed,
            edge,
        )
        return result

    def _read(self, column: Column, layout: int, offsets: Offsets, final: bool | Mask, edge: bool) -> NDArray[Any]:
        """The values of [samples, K, width], in any shape."""
        group = column.groups[layout]
        assert group is not None
        width, at = group.width, self._locate(column, group.width)
        rows, outside = None, ALL
        if isinstance(offsets, range):
            first, count = offsets.start, len(offsets)
            runs = at + first * width if first else at
            if first >= 0 and offsets.stop <= self.least_ahead + (final is True):
                return self._maps.read(column.dtype, runs, count * width)
            crosses = (self.ahead + final < offsets.stop) | (self.starts < -first)
            if not crosses.all():
                # Runs that leave their episode borrow the place of one that does not, and are then filled in by row.
                runs = np.where(crosses, runs[crosses.argmin()], runs)
                rows = self._maps.read(column.dtype, runs, count * width).reshape(-1, count, width)
                if not len(outside := np.flatnonzero(crosses)):
                    return rows
        elif offsets.ndim == 2 and offsets.min() >= 0 and (offsets.max(axis=1) < self.ahead + final).all():
            return self._maps.read(column.dtype, at[:, None] + (offsets if width == 1 else offsets * width), width)
        nearest = self.nearest(offsets, final, outside)
        single = self._maps.read(column.dtype, at[outside, None] + nearest * width, width).reshape(
            *nearest.shape, width
        )
        if not edge:
            single[nearest != _as_array(offsets)] = 0
        if rows is None:
            return single
        rows[outside] = single
        return rows


def _as_array(offsets: Offsets) -> Indices:
    return np.arange(offsets.start, offsets.stop) if isinstance(offsets, range) else offsets
