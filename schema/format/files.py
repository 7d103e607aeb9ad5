"""Reading a lake's files, wherever a commit has moved them, and never from a damaged one."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..arrays import Columns, Indices
from ..arrow import from_arrow
from ..errors import DataError
from ..frames import Frames
from ..layout import TIME, Field, Layout
from ..packets import POINTER_WIDTH
from ..patience import patiently
from ..storage import Store
from .manifest import DataFile, Manifest, Segment

T = TypeVar("T")


class MissingError(DataError):
    """A file is in none of its places. A vacuum may have deleted it, if a later commit retired it."""

    file: DataFile


def _missing(store: Store, file: DataFile) -> MissingError:
    error = MissingError(
        f"{store.address(file.path)} is missing. If the lake was vacuumed since it was opened, open it again; "
        "otherwise run: trajlake verify"
    )
    error.file = file
    return error


def _follow(store: Store, file: DataFile, use: Callable[[str], T]) -> T:
    # `path` twice: the file may be published between the first look and the second.
    for key in (file.path, file.staged, file.path, file.retired):
        with contextlib.suppress(FileNotFoundError):
            return use(key)
    raise _missing(store, file)


def at_latest(latest: Callable[[], Manifest], read: Callable[[Manifest], T]) -> T:
    """What `read` makes of the lake. It begins again if a file that it needs is retired and vacuumed meanwhile."""
    manifest = latest()
    while True:
        try:
            return read(manifest)
        except MissingError as error:
            before, manifest = manifest, latest()
            if error.file not in before.files() or error.file in manifest.files():
                raise


def damaged(store: Store, file: DataFile) -> DataError:
    return DataError(
        f"{store.address(file.path)} is damaged: it does not match its recorded hash. Restore it from a copy, or run "
        "trajlake verify for the way out."
    )


def read_bytes(store: Store, file: DataFile) -> bytes:
    content = _follow(store, file, store.read)
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise damaged(store, file)
    return content


def read_table(store: Store, file: DataFile, columns: Sequence[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(read_bytes(store, file))).read(columns, use_threads=False)


@contextlib.contextmanager
def open_checked(store: Store, file: DataFile, scratch: Path) -> Iterator[Any]:
    """A large file, open once its hash has been checked. A remote one is kept at `scratch` meanwhile."""
    try:
        with _follow(store, file, lambda key: patiently(pa.OSFile, str(store.download(key, scratch)))) as handle:
            if hashlib.file_digest(handle, "sha256").hexdigest() != file.sha256:
                raise damaged(store, file)
            yield handle
    finally:
        scratch.unlink(missing_ok=True)


@dataclass(frozen=True)
class StoredReel:
    """A segment's file of frames. It is opened for each read, so a loader holds no descriptor for it."""

    store: Store = field(compare=False)
    file: DataFile
    root: str
    is_stored = True

    @staticmethod
    def of(store: Store, segment: Segment) -> "StoredReel":
        assert segment.frames
        return StoredReel(store, segment.frames, store.root)

    @property
    def name(self) -> str:
        return self.store.address(self.file.path)

    def read(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.file.size)
        return _follow(self.store, self.file, lambda key: self.store.read(key, start, stop)) if start < stop else b""


def column_of(store: Store, segment: Segment, field: Field, column: pa.Array | pa.ChunkedArray) -> Any:
    """From the segment's file of steps or details. An encoded camera is `Frames`, and any other column an array."""
    if field.encoding:
        return Frames.stored(field, StoredReel.of(store, segment), from_arrow(column, (POINTER_WIDTH,)))
    return from_arrow(column, field.shape)


def read_finals(store: Store, segment: Segment, layout: Layout) -> tuple[NDArray[np.bool_], Columns]:
    """Which episodes have a final observation, and those observations, a row per episode."""
    details = read_table(store, segment.details)
    has_final = from_arrow(details["has_final"])
    fields = layout.observed if has_final.any() else ()
    return has_final, {field.name: column_of(store, segment, field, details[field.name]) for field in fields}


@contextlib.contextmanager
def _opened(store: Store, file: DataFile, footer: pq.FileMetaData | None = None) -> Iterator[Any]:
    """Arrow's own reader: `ParquetFile` would go through all the columns in Python."""
    with _follow(store, file, lambda key: store.open(key, (file.path, file.retired))) as handle:
        try:
            (reader := pq.ParquetReader()).open(
                handle, metadata=footer, page_checksum_verification=True, pre_buffer=True
            )
            yield reader
        except FileNotFoundError:
            raise _missing(store, file) from None
        except (ConnectionError, PermissionError):
            raise
        except (pa.ArrowException, OSError, KeyError):
            raise damaged(store, file) from None


@lru_cache(maxsize=4)  # Each zone of a building reads the same file in turn.
def _footer(store: Store, file: DataFile) -> tuple[pq.FileMetaData, dict[str, int], Indices]:
    """With the columns' positions and the row groups' bounds."""
    with _opened(store, file) as reader:
        groups = [reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)]
        return reader.metadata, column_positions(reader), np.cumsum([0, *groups])


class StepReader:
    """Rows of one steps file, read a row group at a time and checked against the page checksums."""

    def __init__(self, store: Store, file: DataFile) -> None:
        self._store, self._file = store, file
        self._footer, self._positions, self._bounds = _footer(store, file)

    def _opened(self) -> contextlib.AbstractContextManager[Any]:
        return _opened(self._store, self._file, self._footer)

    def groups(
        self, firsts: Indices, lengths: Indices, names: list[str]
    ) -> Iterator[tuple[pa.Table, Indices, Indices]]:
        """Each row group that holds some of these runs of rows, which ascend, and their starts and lengths in it."""
        ends = firsts + lengths
        lows, highs = ends.searchsorted(self._bounds[:-1], "right"), firsts.searchsorted(self._bounds[1:])
        with self._opened() as parquet:
            # Looked up once, and few columns without threads: either would cost as much as decoding them.
            positions = [self._positions[name] for name in names]
            for group in np.flatnonzero(lows < highs).tolist():
                begin, end, runs = *self._bounds[group : group + 2], slice(lows[group], highs[group])
                starts = np.maximum(firsts[runs], begin)
                table = parquet.read_row_group(group, column_indices=positions, use_threads=len(names) > 4)
                yield table, starts - begin, np.minimum(ends[runs], end) - starts


class SegmentRows(StepReader):
    """All columns of a segment's steps."""

    def __init__(self, store: Store, segment: Segment, layout: Layout) -> None:
        super().__init__(store, segment.steps)
        self._segment, self._fields = segment, [*layout.fields, *([Field(TIME, "int64")] if segment.clock else [])]
        self._group: tuple[int, Columns] = (-1, {})

    def _by_group(self, rows: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.int64]]]:
        cuts = np.searchsorted(rows, self._bounds)
        for group in np.flatnonzero(np.diff(cuts)).tolist():
            yield group, rows[cuts[group] : cuts[group + 1]] - self._bounds[group]

    def __call__(self, rows: NDArray[np.int64]) -> Columns:
        """Fresh arrays holding `rows`, which ascend."""
        parts = []
        for group, inside in self._by_group(rows):
            if self._group[0] != group:
                positions = [self._positions[field.name] for field in self._fields]
                with self._opened() as parquet:
                    table = parquet.read_row_group(group, column_indices=positions, use_threads=False)
                self._group = (
                    group,
                    {f.name: column_of(self._store, self._segment, f, table[f.name]) for f in self._fields},
                )
            parts.append({name: array[inside] for name, array in self._group[1].items()})
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def column_positions(parquet: Any) -> dict[str, int]:
    """Columns are read by position, since pyarrow takes a dot in a name for nesting. Each of a lake's is one leaf."""
    return {name: index for index, name in enumerate(parquet.schema_arrow.names)}
