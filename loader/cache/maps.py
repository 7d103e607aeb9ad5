"""Reading from many mapped files at once.

A loop over files would cost more than the copying itself. So all maps are seen as one array that spans their
addresses, and a batch is one NumPy gather from it. Only addresses inside a map may ever be read: callers pass rows
that lie within their files, and a `MapSet` keeps its maps alive.
"""

import math
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Indices
from ...schema.errors import DataError
from .folder import ensure
from .groups import CacheFile

MOST_MAPS = 50_000  # Linux allows a process 65,530.

PartFiles = Sequence[CacheFile | None]
"""The files of one part of a selection, by slot: each of a dataset's columns has one."""


class _Map:
    def __init__(self, path: Path, file: CacheFile) -> None:
        # The map outlives the descriptor, which is closed here.
        with pa.memory_map(str(path)) as source:
            self.buffer = source.read_buffer()
        batch = pa.ipc.open_file(self.buffer).get_batch(0)
        self.address: int = batch["rows"].values.buffers()[1].address
        self.end, self.has_gaps = self.address + file.size, batch.schema.metadata[b"gaps"] == b"1"
        if not self.buffer.address <= self.address <= self.end <= self.buffer.address + self.buffer.size:
            raise DataError(f"{path} is not laid out as expected. Run: trajlake cache --clear")
        _open_maps.add(self)


_open_maps: weakref.WeakSet[_Map] = weakref.WeakSet()


def _mapped(folder: Path, files: PartFiles) -> list[_Map | None]:
    for _ in range(5):
        try:
            maps = {file: _Map(path, file) for file, path in ensure(folder, filter(None, files)).items()}
            return [file and maps[file] for file in files]
        except FileNotFoundError:
            continue  # Cleared between building and mapping.
    raise DataError(f"Files of the cache in {folder} keep being deleted. Stop clearing it for a moment.")


class MapSet:
    """Some of the parts, mapped. It never changes, so threads may go on using one that has been replaced."""

    def __init__(self, parts: dict[int, list[_Map | None]], part_count: int) -> None:
        self.parts = parts
        self.is_mapped = np.zeros(part_count, bool)
        self.is_mapped[list(parts)] = True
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
            offsets = np.zeros(len(self.is_mapped), np.int64)
            for part, slots in self.parts.items():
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
    """Maps parts as they are needed, at most `limit` at a time, and builds any file that the cache lacks."""

    def __init__(self, folder: Path, files: Sequence[PartFiles], limit: int | None = None) -> None:
        self.folder, self.files = folder, files
        room = (MOST_MAPS - len(_open_maps)) // max(1, *(len(set(slots) - {None}) for slots in files))
        self._limit = min(limit or math.inf, max(room, 1))
        self._current = MapSet({}, len(files))
        self._lock = os.getpid(), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a map would copy its content.
        return Maps, (self.folder, self.files, self._limit)

    def holding(self, parts: Indices) -> MapSet:
        current = self._current
        if len(current.parts) == len(self.files) or current.is_mapped[parts].all():
            return current
        return self._extend(np.unique(parts).tolist())

    def map_all(self) -> None:
        """Where the limit allows. From then on, clearing the cache or vacuuming the lake changes nothing here."""
        if len(self.files) <= self._limit:
            self._extend(range(len(self.files)))

    def _extend(self, needed: Iterable[int]) -> MapSet:
        if self._lock[0] != os.getpid():  # A fork may have caught the lock held.
            self._lock = os.getpid(), threading.Lock()
        with self._lock[1]:
            known = self._current.parts
            wanted = {part: known.get(part) or _mapped(self.folder, self.files[part]) for part in needed}
            others = [part for part in known if part not in wanted]
            kept = others[max(0, int(len(others) + len(wanted) - self._limit)) :]
            self._current = MapSet({part: known[part] for part in kept} | wanted, len(self.files))
            return self._current
