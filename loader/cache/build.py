"""Making cache files from a segment. No polars: this may run in a forked worker."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...query.parts import Part
from ...schema.arrays import Columns, Indices, run_rows
from ...schema.arrow import from_arrow, to_arrow
from ...schema.errors import DataError
from ...schema.format.files import open_checked, read_columns, read_finals
from ...schema.layout import TIME, Field
from ..returns import returns_to_go
from .groups import CacheFile

_IN_MEMORY_BYTES = 256 << 20
_TRANSPOSE_BYTES = 1 << 18


def build(targets: Mapping[CacheFile, Path], scratch: Path) -> None:
    """Files of one segment. `scratch` is where a remote steps file may be put meanwhile."""
    for view in dict.fromkeys(file.view for file in targets):
        _build({file: path for file, path in targets.items() if file.view is view}, scratch)


def _build(targets: Mapping[CacheFile, Path], scratch: Path) -> None:
    """Files that have the same rows, in one pass."""
    drafts, first = [_Draft(file, path.parent) for file, path in targets.items()], next(iter(targets))
    fields = {field.name: field for file in targets for field in file.group.fields}
    read = [field for name, field in fields.items() if name != TIME or first.segment.clock]
    chunks: list[tuple[Indices, Columns]] = []
    for rows, columns in _view_groups(first.view, read) if first.view else _row_groups(first, read, scratch):
        if TIME in fields:
            columns[TIME] = columns[TIME].view(np.int64) / 1e6 if TIME in columns else np.full(len(rows), np.nan)
        chunks.append((rows, {name: values for name, values in columns.items() if name.startswith("reward_")}))
        for draft in drafts:
            if draft.file.group.returns is None:
                draft.write(rows, columns)
    rows = np.concatenate([rows for rows, _ in chunks])
    rewards = {name: np.concatenate([columns[name] for _, columns in chunks]) for name in chunks[0][1]}
    ends = np.append(np.flatnonzero(np.diff(rows) > 1) + 1, len(rows))
    has_final, finals = (
        first.view.finals(list(fields)) if first.view else read_finals(first.store, first.segment, first.layout)
    )
    for draft, path in zip(drafts, targets.values(), strict=True):
        group = draft.file.group
        if group.returns is not None:
            to_go = {
                f.name: returns_to_go(rewards[f.name], np.diff(ends, prepend=0), *group.returns) for f in group.fields
            }
            draft.write(rows, {group.fields[0].name: np.sum(list(to_go.values()), axis=0)} if group.summed else to_go)
        draft.write_finals(rows[ends - 1] + 1, has_final, finals)
        draft.save(path)


def _row_groups(file: CacheFile, fields: list[Field], scratch: Path) -> Iterator[tuple[Indices, Columns]]:
    """The steps a piece at a time, with their rows in a cache file."""
    with open_checked(file.store, file.segment.steps, scratch) as handle:
        parquet, last = pq.ParquetFile(handle), -2
        for group in range(parquet.num_row_groups):
            table = read_columns(parquet, group, ["step", *(field.name for field in fields)])
            rows = last + np.cumsum(1 + (from_arrow(table["step"]) == 0))
            last = rows[-1]
            yield rows, {field.name: from_arrow(table[field.name], field.shape) for field in fields}


def _view_groups(view: Part, fields: list[Field]) -> Iterator[tuple[Indices, Columns]]:
    rows = run_rows(view.starts + np.arange(len(view.lengths)), view.lengths)
    for where, columns in view.chunks([field.name for field in fields]):
        yield rows[where], columns


class _Draft:
    """A cache file's array, on its way to the disk."""

    def __init__(self, file: CacheFile, folder: Path) -> None:
        self.file, self._has_gaps, shape = file, False, (file.rows, file.group.width)
        if file.size < _IN_MEMORY_BYTES:
            self._array = np.zeros(shape, file.group.dtype)
        else:
            with tempfile.TemporaryFile(dir=folder) as backing:
                self._array = np.memmap(backing, file.group.dtype, "w+", shape=shape)

    def write(self, rows: Indices, columns: Columns) -> None:
        group = self.file.group
        if group.fields[0].shape:
            self._array[rows] = self._narrowed(0, columns[group.fields[0].name]).reshape(len(rows), -1)
            return
        by_column = np.zeros((group.width, len(rows)), group.dtype)
        for index, field in enumerate(group.fields):
            if field.name in columns:
                by_column[index] = self._narrowed(index, columns[field.name])
                self._has_gaps |= not np.isfinite(by_column[index]).all()
        # In pieces that stay in the processor's cache. A row is one opaque item, which NumPy copies whole.
        row, size = (
            f"V{by_column.itemsize * group.width}",
            max(1, _TRANSPOSE_BYTES // (by_column.itemsize * group.width)),
        )
        for start in range(0, len(rows), size):
            piece = np.ascontiguousarray(by_column[:, start : start + size].T)
            self._array.view(row)[:, 0][rows[start : start + size]] = piece.view(row)[:, 0]

    def write_finals(self, rows: Indices, has_final: NDArray[np.bool_], finals: Columns) -> None:
        fields = self.file.group.fields
        if all(field.role == "obs" for field in fields):
            if finals:
                self.write(rows[has_final], {field.name: finals[field.name][has_final] for field in fields})
            if self._array.dtype.kind == "f" and not fields[0].shape:
                self._array[rows[~has_final]] = np.nan

    def save(self, path: Path) -> None:
        # Arrow packs bools into bits, which cannot be gathered.
        batch = pa.record_batch(
            {"rows": to_arrow(self._array.view(np.uint8) if self._array.dtype == bool else self._array)}
        )
        schema = batch.schema.with_metadata({"gaps": str(int(self._has_gaps))})
        with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, schema) as writer:
            writer.write_batch(batch)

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


def narrowed(values: NDArray[Any], dtype: str, *, exact: bool = False) -> NDArray[Any] | None:
    """`values` as `dtype`, or None if one overflows. An integer dtype, or `exact`, allows no rounding either."""
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype, copy=False)
    if narrow is values:
        return narrow
    lost = narrow != values if exact or narrow.dtype.kind != "f" else np.isinf(narrow) & np.isfinite(values)
    return None if lost.any() else narrow
