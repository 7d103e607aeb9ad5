"""Writing a cache file in pieces: columns in, rows out."""

import functools
import os
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Columns, Indices, Mask
from ...schema.arrow import to_arrow
from ...schema.checksums import crc32, crc32_combine
from ...schema.errors import DataError
from ...schema.system import blank_pages, flush, reserve
from .groups import CacheFile

_PIECE_BYTES = 400 << 10  # Rows that stay in the processor's cache from being put together to being written.
_WRITE_BYTES = 1 << 21  # Linux then maps the file in huge pages, and random reads are a tenth faster.
SMALL_BYTES = 1 << 15
"""A file up to this size is not synced, but checked whenever it is opened, which costs far less."""
_LEAST_ROWS = 1024  # Each column of a piece costs a call.
_MANY_COLUMNS = 16  # So many are put together faster by stacking them, and transposing that.


class Draft:
    """Its steps may be written in any order, each once."""

    def __init__(self, file: CacheFile, sink: IO[bytes], has_final: Mask, finals: Columns) -> None:
        self.file, self._out, self._has_gaps, group = file, _Output(sink, file.size), False, file.group
        self._row_bytes = file.size // file.rows
        self._is_tensor = bool(group.fields[0].shape)
        self._start = len(self._frame()[0])
        rows = max(1 if self._is_tensor else _LEAST_ROWS, _PIECE_BYTES // self._row_bytes)
        self._piece = np.empty((min(rows, file.rows), group.width), group.dtype)
        # An odd length keeps the columns from competing for the same lines of the processor's cache.
        self._by_column = np.empty((len(group.fields), len(self._piece) | 1), group.dtype)
        self._finals = np.zeros((len(has_final), group.width), group.dtype)
        if all(field.role == "obs" for field in group.fields):
            if finals:
                known = np.flatnonzero(has_final)
                for first, rows in self._pieces({field.name: finals[field.name][known] for field in group.fields}):
                    self._finals[known[first : first + len(rows)]] = rows
            if self._finals.dtype.kind == "f" and not self._is_tensor:
                self._finals[~has_final] = np.nan

    def write(self, step: int, episodes: int, starts: Indices, columns: Columns) -> None:
        """The steps from `step` on. So many `episodes` begin before them, and others at `starts`, counted from them.

        The final row of an episode is written with the start of the next.
        """
        ended, ends = (episodes - 1, starts) if episodes else (0, starts[1:])
        size, finals = self._row_bytes, _bytes(self._finals)
        for first, rows in self._pieces(columns):
            low, high = ends.searchsorted([first, first + len(rows)]).tolist()
            self._out.seek(self._start + (step + first + ended + low) * size)
            content, start = _bytes(rows), 0
            for episode, end in enumerate(((ends[low:high] - first) * size).tolist(), ended + low):
                self._out.write(content[start:end])
                self._out.write(finals[episode * size : (episode + 1) * size])
                start = end
            self._out.write(content[start:])

    def finish(self) -> int:
        """The checksum of the whole file."""
        (header, footer), last_row = self._frame(), self._start + self.file.size - self._row_bytes
        for position, content in ((last_row, self._finals[-1].tobytes() + footer), (0, header)):
            self._out.seek(position)
            self._out.write(memoryview(content))
        return self._out.finish()

    def _pieces(self, columns: Columns) -> Iterator[tuple[int, NDArray[Any]]]:
        """Rows, and the number of the first. They last until the next."""
        group, size = self.file.group, len(self._piece)
        values = [self._narrowed(index, columns[field.name]) for index, field in enumerate(group.fields[: group.width])]
        for first in range(0, len(values[0]), size):
            rows = self._piece[: len(values[0]) - first]
            if self._is_tensor:
                rows[:] = values[0][first : first + size].reshape(rows.shape)
            elif len(values) < _MANY_COLUMNS:
                np.concatenate([column[first : first + size, None] for column in values], axis=1, out=rows)
            else:
                block = self._by_column[:, : len(rows)]
                rows[:] = np.concatenate([column[None, first : first + size] for column in values], out=block).T
            self._has_gaps = self._has_gaps or not (self._is_tensor or np.isfinite(rows).all())
            yield first, rows

    def _frame(self) -> tuple[bytes, bytes]:
        # Arrow packs bools into bits, which cannot be gathered.
        dtype = "uint8" if self.file.group.dtype == "bool" else self.file.group.dtype
        return _frame(self.file.rows, self.file.group.width, dtype, self._has_gaps)

    def _narrowed(self, index: int, values: NDArray[Any]) -> NDArray[Any]:
        group, field = self.file.group, self.file.group.fields[index]
        if group.centres and group.centres[index]:
            values = values.astype(np.float64) - group.centres[index]
        narrow = narrowed(values, group.dtype, exact=field.role == "action" and field.is_discrete)
        if narrow is None:
            cause = "too large" if np.dtype(group.dtype).kind == "f" else "that are fractions, gaps or out of range"
            raise DataError(
                f"{self.file.store.address(self.file.segment.steps.path)}: {field.name!r} has values {cause} for the "
                f"loader's {group.dtype}. Read it with Take({field.name!r}, dtype='float64'), rescale it at the "
                "source, or ingest without it (--key ignore=...)."
            )
        return narrow


class _Output:
    """A file whose checksum is taken as it is written. Writes are aligned, which lets the kernel use large pages."""

    def __init__(self, sink: IO[bytes], size: int) -> None:
        if size > _WRITE_BYTES:
            reserve(sink.fileno(), size)
        self._sink, self._buffer, self._position, self._filled = sink, np.empty(_WRITE_BYTES, np.uint8).data, 0, 0
        self._checksums: list[tuple[int, int, int]] = []

    def seek(self, position: int) -> None:
        if position != self._position + self._filled:
            self._flush()
            self._position = position

    def write(self, content: memoryview) -> None:
        while content:
            room = _WRITE_BYTES - (self._position + self._filled) % _WRITE_BYTES
            count = min(room, len(content))
            self._buffer[self._filled : self._filled + count], content = content[:count], content[count:]
            self._filled += count
            if count == room:
                self._flush()

    def finish(self) -> int:
        self._flush()
        self._sink.flush()
        if self._sink.seek(0, os.SEEK_END) > SMALL_BYTES:
            flush(self._sink.fileno())
        return functools.reduce(lambda so_far, piece: crc32_combine(so_far, *piece[1:]), sorted(self._checksums), 0)

    def _flush(self) -> None:
        content = self._buffer[: self._filled]
        self._checksums.append((self._position, crc32(content), len(content)))
        self._sink.seek(self._position)
        self._sink.write(content)
        self._position, self._filled = self._position + self._filled, 0


def _bytes(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


class _Pieces(list[Any]):
    """A file for Arrow to write to. It keeps what it is given, without reading it."""

    closed, write = False, list.append


@functools.lru_cache(16)
def _frame(rows: int, width: int, dtype: str, has_gaps: bool) -> tuple[bytes, bytes]:
    """What an Arrow file has before and after these rows. Arrow can only write them all at once, so it is given
    untouched pages in their place, which take no memory."""
    blank = blank_pages(rows * width * np.dtype(dtype).itemsize)
    values, pieces = np.frombuffer(blank, dtype).reshape(rows, width), _Pieces()
    batch = pa.record_batch({"rows": to_arrow(values)}, metadata={"gaps": str(int(has_gaps))})
    with pa.ipc.new_file(pieces, batch.schema, options=pa.ipc.IpcWriteOptions(allow_64bit=True)) as writer:
        writer.write_batch(batch)
    (place,) = (n for n, piece in enumerate(pieces) if getattr(piece, "address", None) == values.ctypes.data)
    return b"".join(pieces[:place]), b"".join(pieces[place + 1 :])


def narrowed(values: NDArray[Any], dtype: str, *, exact: bool = False) -> NDArray[Any] | None:
    """`values` as `dtype`, or None if one overflows. An integer dtype, or `exact`, allows no rounding either."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype)
    lost = narrow != values if exact or narrow.dtype.kind != "f" else np.isinf(narrow) & np.isfinite(values)
    return None if lost.any() else narrow
