"""Gathering rows from many mapped files at once.

A loop over files would cost more than the copying itself. So all maps are seen as one array that spans their
addresses, and a batch is one NumPy gather from it. Only addresses inside a map may ever be read: callers pass rows
that lie within their files, and a `MapSet` keeps its maps alive.
"""

import math
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Indices
from ...schema.errors import DataError
from .build import CacheFile
from .folder import ensure, path_of

MOST_MAPS = 8_000  # Linux allows a process 65,530, and it may hold several datasets.


@dataclass(frozen=True)
class _Map:
    buffer: pa.Buffer
    columns: dict[str, int]
    """The address of each column's first value."""
    has_gaps: bool


def _map(folder: Path, file: CacheFile) -> _Map:
    for _ in range(5):
        try:
            # The map outlives the descriptor, which is closed here.
            with pa.memory_map(str(ensure(folder, file))) as source:
                buffer = source.read_buffer()
            break
        except FileNotFoundError:
            continue  # Cleared between building and mapping.
    else:
        raise DataError(f"{path_of(folder, file)} keeps being deleted. Stop clearing the cache for a moment.")
    batch = pa.ipc.open_file(buffer).get_batch(0)
    columns = {}
    for name, field in file.variant.columns(file.layout).items():
        values = batch[name].values.buffers()[1]
        end = values.address + file.rows * field.step_bytes
        if not (buffer.address <= values.address and end <= buffer.address + buffer.size):
            raise DataError(f"{path_of(folder, file)} is not laid out as expected. Run: trajlake cache --clear")
        columns[name] = values.address
    return _Map(buffer, columns, batch.schema.metadata[b"gaps"] == b"1")


class MapSet:
    """Some of the files, mapped. It never changes, so threads may go on using one that has been replaced."""

    def __init__(self, maps: dict[int, _Map], file_count: int) -> None:
        self.maps = maps
        self.is_mapped = np.zeros(file_count, bool)
        self.is_mapped[list(maps)] = True
        self.has_gaps = any(item.has_gaps for item in maps.values())
        self._low = min((item.buffer.address for item in maps.values()), default=0)
        self._span = max((item.buffer.address + item.buffer.size for item in maps.values()), default=0) - self._low
        self._firsts: dict[str, Indices] = {}
        self._views: dict[tuple[Any, ...], NDArray[Any] | None] = {}

    def _offsets(self, name: str) -> Indices:
        """By file, the bytes from the lowest address to the column."""
        if name not in self._firsts:
            firsts = np.zeros(len(self.is_mapped), np.int64)
            for file, item in self.maps.items():
                firsts[file] = item.columns.get(name, self._low) - self._low
            self._firsts[name] = firsts
        return self._firsts[name]

    def addresses(self, name: str, files: Indices) -> Indices:
        return self._offsets(name)[files] + self._low

    def locate(
        self, name: str, dtype: np.dtype[Any], files: Indices, offsets: Indices, count: int, step: int = 1
    ) -> "Runs":
        """`count` values, `step` apart, from each offset into the column `name` of each file."""
        key = dtype, count, step
        if key not in self._views:
            positions = self._span // dtype.itemsize - (count - 1) * step
            fits = positions * count * dtype.itemsize < 1 << 62
            self._views[key] = _view(self._low, dtype, positions, count, step) if fits else None
        return Runs(self, key, self._offsets(name)[files] // dtype.itemsize + offsets)

    def read(self, key: tuple[Any, int, int], positions: Indices) -> NDArray[Any]:
        (dtype, count, step), view = key, self._views[key]
        if view is not None:
            return view[positions].view(dtype).reshape(*positions.shape, count)
        # Too large for NumPy to describe; rows this long hide the cost of a loop.
        rows = [_view(self._low + int(p) * dtype.itemsize, dtype, 1, count, step).view(dtype) for p in positions.flat]
        return np.stack(rows).reshape(*positions.shape, count)


class Runs(NamedTuple):
    """Runs of values that have been found but not yet copied."""

    maps: MapSet
    key: tuple[Any, int, int]
    positions: Indices

    def read(self) -> NDArray[Any]:
        return self.maps.read(self.key, self.positions)

    def part(self, where: slice) -> "Runs":
        return Runs(self.maps, self.key, self.positions[where])


def _view(address: int, dtype: np.dtype[Any], positions: int, count: int, step: int) -> NDArray[Any]:
    """Overlapping runs of values, one beginning at each position."""
    size = dtype.itemsize
    if step == 1:
        # One opaque item per run: NumPy then copies it with a single memcpy.
        item = dtype.str if count == 1 else f"|V{count * size}"
        described = {"shape": (positions,), "strides": (size,), "typestr": item}
    else:
        described = {"shape": (positions, count), "strides": (size, size * step), "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__={**described, "data": (address, True), "version": 3}))


class Maps:
    """Maps files as they are needed, at most `limit` at a time, and builds any that the cache lacks."""

    def __init__(self, folder: Path, files: Sequence[CacheFile], limit: int | None = None) -> None:
        self.folder, self.files = folder, files
        self._limit = min(limit or math.inf, MOST_MAPS)
        self.can_hold_all = len(files) <= self._limit
        self._current = MapSet({}, len(files))
        self._lock = os.getpid(), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a map would copy its content.
        return Maps, (self.folder, self.files, self._limit)

    def holding(self, files: Indices) -> MapSet:
        current = self._current
        if len(current.maps) == len(self.files) or current.is_mapped[files].all():
            return current
        return self._extend(np.unique(files).tolist())

    def map_all(self) -> None:
        """Where the limit allows. From then on, clearing the cache or vacuuming the lake changes nothing here."""
        if self.can_hold_all:
            self._extend(index for index, file in enumerate(self.files) if file.size)

    def _extend(self, needed: Iterable[int]) -> MapSet:
        if self._lock[0] != os.getpid():  # A fork may have caught the lock held.
            self._lock = os.getpid(), threading.Lock()
        with self._lock[1]:
            known = self._current.maps
            wanted = {index: known.get(index) or _map(self.folder, self.files[index]) for index in needed}
            others = [index for index in known if index not in wanted]
            kept = others[max(0, int(len(others) + len(wanted) - self._limit)) :]
            self._current = MapSet({index: known[index] for index in kept} | wanted, len(self.files))
            return self._current
