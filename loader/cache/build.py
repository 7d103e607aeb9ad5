"""Making cache files from a segment, a row group at a time. No polars: this may run in a forked worker."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...query.parts import Part
from ...schema.arrays import Columns, Indices
from ...schema.arrow import from_arrow
from ...schema.format.files import open_checked, read_finals
from ...schema.layout import TIME, Field
from ..returns import returns_in_pieces
from .draft import Draft
from .groups import MOST_REWARDS_IN_MEMORY, CacheFile

Chunk = tuple[int, Indices, Columns]
"""How many steps there are, those among them that begin an episode, and their columns."""


def build(targets: Mapping[CacheFile, Path], scratch: Path) -> dict[CacheFile, int]:
    """Files of one segment, and their checksums. `scratch` is where a remote steps file may be put meanwhile."""
    checksums = {}
    for view in dict.fromkeys(file.view for file in targets):
        with contextlib.ExitStack() as stack:
            checksums |= _build({file: path for file, path in targets.items() if file.view is view}, scratch, stack)
    return checksums


def _build(targets: Mapping[CacheFile, Path], scratch: Path, stack: contextlib.ExitStack) -> dict[CacheFile, int]:
    """Files that have the same rows, in one pass. Returns run backwards, so their rewards are put aside until then."""
    first, fields = next(iter(targets)), {field.name: field for file in targets for field in file.group.fields}
    finals = first.view.finals(list(fields)) if first.view else read_finals(first.store, first.segment, first.layout)
    drafts = [Draft(file, stack.enter_context(path.open("wb")), *finals) for file, path in targets.items()]
    spool = tempfile.SpooledTemporaryFile
    rewards = {
        name: stack.enter_context(spool(8 * MOST_REWARDS_IN_MEMORY, dir=str(scratch.parent)))
        for name in {field.name for file in targets if file.group.returns for field in file.group.fields}
    }
    read = [field for name, field in fields.items() if name != TIME or first.segment.clock]
    done, episodes, starts = 0, 0, []
    for count, firsts, columns in _view_groups(first.view, read) if first.view else _row_groups(first, read, scratch):
        if TIME in fields:
            columns[TIME] = columns[TIME].view(np.int64) / 1e6 if TIME in columns else np.full(count, np.nan)
        for draft in drafts:
            if draft.file.group.returns is None:
                draft.write(done, episodes, firsts, columns)
        for name, file in rewards.items():
            file.write(np.ascontiguousarray(columns[name], np.float64).data)
        starts.append(done + firsts)
        done, episodes = done + count, episodes + len(firsts)
    for draft in drafts:
        if draft.file.group.returns is not None:
            _write_returns(draft, rewards, np.concatenate([*starts, [done]]))
    return {draft.file: draft.finish() for draft in drafts}


def _write_returns(draft: Draft, rewards: Mapping[str, IO[bytes]], bounds: Indices) -> None:
    group = draft.file.group
    assert group.returns is not None
    names = [field.name for field in group.fields]

    def read(start: int, stop: int) -> NDArray[Any]:
        values = np.empty((len(names), stop - start))
        for name, row in zip(names, values, strict=True):
            rewards[name].seek(8 * start)
            row[:] = np.frombuffer(rewards[name].read(row.nbytes))
        return values

    for start, to_go in returns_in_pieces(read, bounds, *group.returns):
        before, after = bounds.searchsorted([start, start + to_go.shape[1]])
        columns = {names[0]: to_go.sum(axis=0)} if group.summed else dict(zip(names, to_go, strict=True))
        draft.write(start, int(before), bounds[before:after] - start, columns)


def _row_groups(file: CacheFile, fields: list[Field], scratch: Path) -> Iterator[Chunk]:
    with open_checked(file.store, file.segment.steps, scratch) as handle:
        parquet = pq.ParquetFile(handle, pre_buffer=False)
        # By position, as in `read_columns`, but looked up once.
        positions = {name: index for index, name in enumerate(parquet.schema_arrow.names)}
        wanted = [positions["step"], *(positions[field.name] for field in fields)]
        for group in range(parquet.num_row_groups):
            steps, *arrays = parquet.reader.read_row_group(group, column_indices=wanted, use_threads=False).columns
            columns = {field.name: from_arrow(array, field.shape) for field, array in zip(fields, arrays, strict=True)}
            yield len(steps), np.flatnonzero(from_arrow(steps) == 0), columns


def _view_groups(view: Part, fields: list[Field]) -> Iterator[Chunk]:
    starts = view.starts
    for where, columns in view.chunks([field.name for field in fields]):
        yield (
            where.stop - where.start,
            starts[slice(*starts.searchsorted([where.start, where.stop]))] - where.start,
            columns,
        )
