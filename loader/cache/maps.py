"""Reading from many mapped files at once.

A loop over files would cost more than the copying itself. So all maps are seen as one array that spans their
addresses, and a batch is one NumPy gather from it. Only addresses inside a map may ever be read: callers pass rows
that lie within their files, and a `MapSet` keeps its maps alive.
"""

import contextlib
import threading
import warnings
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...query.cache.holds import Hold
from ...query.cache.limit import OverLimitError, check_limit, given_limit
from ...schema.arrays import Indices
from ...schema.errors import DataError
from ...schema.system import at_fork
from .builder import Builder, room_of
from .groups import CacheFile, scratch_room

MOST_MAPS = 50_000  # Linux allows a process 65,530.
_MOST_COPIED_BYTES = 2 << 30

SegmentFiles = Mapping[int, Sequence[CacheFile | None]]
"""The files of one segment: by the number of each part that reads it, and then by slot, of which each of a dataset's
columns has one. The zones of a building are several parts, which are built, mapped and let go of together."""


class _Map:
    def __init__(self, path: Path, file: CacheFile, hold: Hold, *, copied: bool) -> None:
        # The map outlives the descriptor, which is closed here.
        with pa.OSFile(str(path)) if copied else pa.memory_map(str(path)) as source:
            self.buffer = source.read_buffer()
        self._hold = hold  # Set later, so released later: Windows cannot evict a file that is still mapped.
        batch = pa.ipc.open_file(self.buffer).get_batch(0)
        self.address: int = batch["rows"].values.buffers()[1].address
        self.end, self.has_gaps = self.address + file.size, batch.schema.metadata[b"gaps"] == b"1"
        if not self.buffer.address <= self.address <= self.end <= self.buffer.address + self.buffer.size:
            raise DataError(f"{path} is not laid out as expected. Run: trajlake cache --clear")
        if not copied:
            _open_maps.add(self)


_open_maps: weakref.WeakSet[_Map] = weakref.WeakSet()
_SegmentMaps = dict[int, list[_Map | None]]


class MapSet:
    """Some of the segments, mapped. It never changes, so threads may go on using one that has been replaced."""

    def __init__(self, segments: dict[int, _SegmentMaps], segment_count: int) -> None:
        self.segments = segments
        self._parts = parts = {part: slots for own in segments.values() for part, slots in own.items()}
        self.is_mapped = np.zeros(segment_count, bool)
        self.is_mapped[list(segments)] = True
        maps = [item for slots in parts.values() for item in slots if item]
        self.low = min((item.address for item in maps), default=0)
        self._span = max((item.end for item in maps), default=0) - self.low
        self._gappy = {slot for slots in parts.values() for slot, item in enumerate(slots) if item and item.has_gaps}
        self._offsets: dict[int, Indices] = {}
        self._views: dict[tuple[np.dtype[Any], int], NDArray[Any] | None] = {}

    def has_gaps(self, slot: int) -> bool:
        return slot in self._gappy

    def offsets(self, slot: int, dtype: np.dtype[Any]) -> Indices:
        """By part, how many values lie between `low` and its file."""
        if slot not in self._offsets:
            offsets = np.zeros(max(self._parts) + 1, np.int64)
            for part, slots in self._parts.items():
                if item := slots[slot]:
                    offsets[part] = (item.address - self.low) // dtype.itemsize
            self._offsets[slot] = offsets
        return self._offsets[slot]

    def read(self, dtype: np.dtype[Any], offsets: Indices, count: int) -> NDArray[Any]:
        """`count` values from each offset, one run after another."""
        if (dtype, count) not in self._views:
            runs = self._span // dtype.itemsize - count + 1
            fits = runs * count * dtype.itemsize < 1 << 62
            self._views[dtype, count] = _view(self.low, dtype, runs, count) if fits else None
        view = self._views[dtype, count]
        if view is not None:
            return view[offsets].view(dtype)
        # Too large for NumPy to describe; runs this long hide the cost of a loop.
        return np.stack(
            [_view(self.low + int(at) * dtype.itemsize, dtype, 1, count).view(dtype) for at in offsets.flat]
        )


def _view(address: int, dtype: np.dtype[Any], runs: int, count: int) -> NDArray[Any]:
    """Overlapping runs, one beginning at each value. Each is one opaque item, which NumPy copies with one memcpy."""
    item = dtype.str if count == 1 else f"|V{count * dtype.itemsize}"
    described = {"shape": (runs,), "strides": (dtype.itemsize,), "typestr": item, "data": (address, True), "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=described))


class Maps:
    """Maps segments as they are needed, and builds any file that the cache lacks.

    With `lazy_segments`, at most so many are kept, and only those are safe from eviction. Without, all are.
    """

    def __init__(self, folder: Path, files: Sequence[SegmentFiles], lazy_segments: int | None = None) -> None:
        self.folder, self.files, self._lazy_segments = folder, files, lazy_segments
        self._hold: Hold | None = None
        self._wish: Hold | None = None
        self._copied: set[CacheFile] = set()
        # Blocks may also use some of the maps that are left to the rest of the process.
        room = max(MOST_MAPS - len(_open_maps), MOST_MAPS // 10 if lazy_segments else 0)
        per_segment = max(1, *(len(self.files_of([segment])) for segment in range(len(files))))
        self._most_segments = min(lazy_segments or len(files), max(1, room // per_segment))
        self._current = MapSet({}, len(files))
        self._lock = threading.RLock()  # The garbage collector may close an abandoned stream while it is held.
        _all_maps.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a map would copy its content.
        return Maps, (self.folder, self.files, self._lazy_segments)

    def files_of(self, segments: Collection[int]) -> set[CacheFile]:
        return {file for segment in segments for slots in self.files[segment].values() for file in slots if file}

    @property
    def are_scarce(self) -> bool:
        """Whether the process's maps, rather than blocks, limit how many segments can be read at once."""
        return self._most_segments < min(self._lazy_segments or len(self.files), len(self.files))

    def holding(self, segments: Indices) -> MapSet:
        current = self._current
        if len(current.segments) == len(self.files) or current.is_mapped[segments].all():
            return current
        del current  # Its files may have to make room.
        with self._lock:
            if not (self._lazy_segments or self._hold):  # Unpickled.
                self.open_all()
        return self._extend(np.unique(segments).tolist())

    @contextlib.contextmanager
    def all_built(self, advice: str) -> Iterator[Builder]:
        """`advice` is the way out of too small a limit."""
        segments = range(len(self.files))
        self.check_room(len(segments), "for these episodes", advice)
        with Builder(self.folder, files := self.files_of(segments)) as builder:
            self._hold = Hold(self.folder, room_of(files))
            builder.ensure_all([self.files_of([segment]) for segment in segments])
            yield builder

    def open_all(self) -> None:
        """From then on, clearing the cache or vacuuming the lake changes nothing here, if all could be mapped."""
        advice = "select fewer, or read a few files at a time with WindowDataset(block_files=...)"
        with self.all_built(advice) as builder:
            self._map_all(builder)

    def wish_for_all(self) -> None:
        """So that the default limit does not have blocks built again in each epoch."""
        if given_limit() is None:
            self._wish = Hold(self.folder, room_of(self.files_of(range(len(self.files)))), "wish")

    def _map_all(self, builder: Builder) -> None:
        files = self.files_of(segments := range(len(self.files)))
        # A recorder leaves many small files. Those for which no map is left are read into memory.
        smallest = sorted(files, key=lambda file: file.size)[: max(0, len(files) + len(_open_maps) - MOST_MAPS)]
        if sum(file.room for file in smallest) <= _MOST_COPIED_BYTES:
            self._copied, self._most_segments = set(smallest), len(segments)
            self._current = MapSet({segment: self._mapped(builder, segment) for segment in segments}, len(segments))
        else:
            warnings.warn(
                f"These episodes lie in {len(segments):,} files, of which only {self._most_segments:,} can be mapped "
                "at once, so reading them at random is very slow. Use WindowDataset(block_files=...), or merge the "
                "files: trajlake compact",
                stacklevel=6,
            )

    def check_room(self, segments: int, purpose: str, advice: str) -> None:
        """Refuse a limit that cannot hold any so many segments at once."""
        if given_limit() is None:
            return
        every = range(len(self.files))
        largest = sorted(every, key=lambda segment: sum(file.room for file in self.files_of([segment])))[-segments:]
        room = sum(file.room for file in self.files_of(largest)) + scratch_room(self.files_of(every))
        check_limit(self.folder, room, purpose, advice)

    def keep_only(self, segments: Collection[int]) -> None:
        with self._lock:
            kept = {segment: maps for segment, maps in self._current.segments.items() if segment in segments}
            self._current = MapSet(kept, len(self.files))

    def after_fork(self) -> None:
        """The fork may have caught the lock held. And the parent will let go of its blocks when it moves on."""
        self._lock = threading.RLock()
        if self._lazy_segments:
            self.keep_only(())

    def _extend(self, needed: Collection[int]) -> MapSet:
        with contextlib.suppress(OverLimitError):
            return self._add(needed, wait=False)
        # To wait with files in hand could leave all waiting for each other.
        self.keep_only(())
        return self._add(needed, wait=True)

    def _add(self, needed: Collection[int], *, wait: bool) -> MapSet:
        with self._lock:
            known = self._current.segments
            with Builder(self.folder, self.files_of([p for p in needed if p not in known]), wait=wait) as builder:
                wanted = {segment: known.get(segment) or self._mapped(builder, segment) for segment in needed}
            others = [segment for segment in known if segment not in wanted]
            kept = others[max(0, len(others) + len(wanted) - self._most_segments) :]
            self._current = MapSet({segment: known[segment] for segment in kept} | wanted, len(self.files))
            return self._current

    def _mapped(self, builder: Builder, segment: int) -> _SegmentMaps:
        files = self.files_of([segment])
        for _ in range(5):
            with contextlib.suppress(FileNotFoundError):  # Cleared between building and mapping.
                paths, hold = builder.ensure(files), self._hold or Hold(self.folder, room_of(files), "brief")
                maps = {file: _Map(path, file, hold, copied=file in self._copied) for file, path in paths.items()}
                return {part: [file and maps[file] for file in slots] for part, slots in self.files[segment].items()}
        raise DataError(f"Files of the cache in {self.folder} keep being deleted. Stop clearing it for a moment.")


def _after_fork() -> None:
    for maps in list(_all_maps):
        maps.after_fork()


_all_maps: weakref.WeakSet[Maps] = weakref.WeakSet()
at_fork(after_in_child=_after_fork)
