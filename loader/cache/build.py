"""Making cache files from a segment, a row group at a time. No polars: this may run in a forked worker."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from ...query.parts import Part
from ...schema.arrays import Columns, Floats, Indices, Mask
from ...schema.arrow import from_arrow
from ...schema.format.files import column_of, column_positions, open_checked, read_finals
from ...schema.layout import TIME, Field
from ..returns import returns_in_pieces
from .draft import Draft
from .frames import FrameWriter, final_frames, is_camera
from .groups import MOST_REWARDS_IN_MEMORY, CacheFile, RunningGroup

Chunk = tuple[int, Indices, Columns]
"""How many steps there are, those among them that begin an episode, and their columns."""

_MOST_DRAFTS = 32  # Each takes a descriptor and some megabytes, and a building may have hundreds of zones.


def build(targets: Mapping[CacheFile, Path], scratch: Path) -> dict[CacheFile, int]:
    """Files of one segment, and their checksums. `scratch` is where a remote steps file may be put meanwhile."""
    checksums, by_view = {}, dict[Part | None, list[CacheFile]]()
    for file in targets:
        by_view.setdefault(file.view, []).append(file)
    for view, files in by_view.items():
        with contextlib.ExitStack() as whole:
            source = _Viewed(view) if view else _Stored(files[0], scratch, whole)
            for first in range(0, len(files), _MOST_DRAFTS):
                with contextlib.ExitStack() as stack:
                    some = {file: targets[file] for file in files[first:][:_MOST_DRAFTS]}
                    checksums |= _build(some, source, scratch.parent, stack)
    return checksums


class _Stored:
    """A segment's steps and final observations, opened and checked once for all its passes."""

    def __init__(self, file: CacheFile, scratch: Path, stack: contextlib.ExitStack) -> None:
        self._file, self._finals = file, read_finals(file.store, file.segment, file.layout)
        handle = stack.enter_context(open_checked(file.store, file.segment.steps, scratch))
        self._parquet = pq.ParquetFile(handle, pre_buffer=False)
        self._positions = column_positions(self._parquet)

    def finals(self, names: list[str]) -> tuple[Mask, Columns]:
        return self._finals

    def groups(self, fields: list[Field]) -> Iterator[Chunk]:
        file, reader = self._file, self._parquet.reader
        wanted = [self._positions["step"], *(self._positions[field.name] for field in fields)]
        for group in range(reader.num_row_groups):
            steps, *arrays = reader.read_row_group(group, column_indices=wanted, use_threads=False).columns
            columns = {
                field.name: column_of(file.store, file.segment, field, array)
                for field, array in zip(fields, arrays, strict=True)
            }
            yield len(steps), np.flatnonzero(from_arrow(steps) == 0), columns


class _Viewed:
    def __init__(self, view: Part) -> None:
        self._view, self.finals = view, view.finals

    def groups(self, fields: list[Field]) -> Iterator[Chunk]:
        starts = self._view.starts
        for where, columns in self._view.chunks([field.name for field in fields]):
            firsts = starts[slice(*starts.searchsorted([where.start, where.stop]))] - where.start
            yield where.stop - where.start, firsts, columns


def _build(
    targets: Mapping[CacheFile, Path], source: _Stored | _Viewed, folder: Path, stack: contextlib.ExitStack
) -> dict[CacheFile, int]:
    """Files that have the same rows, in one pass."""
    first, fields = next(iter(targets)), {field.name: field for file in targets for field in file.group.fields}
    has_final, finals = source.finals(list(fields))
    drafts = [
        Draft(file, stack.enter_context(path.open("wb")), has_final, final_frames(file.group, finals))
        for file, path in targets.items()
    ]
    returns = _Returns([draft for draft in drafts if draft.file.group.returns], folder, stack)
    forwards = [
        _RunningSums(draft, group.stride)
        if isinstance(group, RunningGroup)
        else FrameWriter(draft)
        if is_camera(group)
        else draft
        for draft in drafts
        if (group := draft.file.group).returns is None
    ]
    read = [field for name, field in fields.items() if name != TIME or first.segment.clock]
    done, episodes = 0, 0
    for count, firsts, columns in source.groups(read):
        if TIME in fields:
            columns[TIME] = columns[TIME].view(np.int64) / 1e6 if TIME in columns else np.full(count, np.nan)
        for draft in forwards:
            draft.write(done, episodes, firsts, columns)
        returns.add(done, firsts, columns)
        done, episodes = done + count, episodes + len(firsts)
    returns.write_until(done)
    return {draft.file: draft.finish() for draft in drafts}


class _RunningSums:
    """Each episode is summed alone and in order, so that its sums do not depend on how it is stored."""

    def __init__(self, draft: Draft, stride: int) -> None:
        self._draft, self._stride, self._begun_at, self._sum = draft, stride, 0, 0.0

    def write(self, step: int, episodes: int, firsts: Indices, columns: Columns) -> None:
        values = columns[name := self._draft.file.group.fields[0].name].astype(np.float64)
        begins = np.append(self._begun_at - step, firsts)
        values[(np.arange(len(values)) - begins.repeat(np.diff([0, *firsts, len(values)]))) % self._stride > 0] = 0
        goes_on, *_ = pieces = np.split(values, firsts)
        with np.errstate(all="ignore"):  # Steps at which no selected window starts may hold anything.
            goes_on[:1] += self._sum
            for piece in pieces:
                piece.cumsum(out=piece)
        self._begun_at, self._sum = step + int(begins[-1]), values[-1]
        self._draft.write(step, episodes, firsts, {name: values})


class _Returns:
    """Returns run backwards, so an episode's rewards are put aside until it has ended."""

    def __init__(self, drafts: list[Draft], folder: Path, stack: contextlib.ExitStack) -> None:
        spool = functools.partial(tempfile.SpooledTemporaryFile, 8 * MOST_REWARDS_IN_MEMORY, dir=str(folder))
        names = {field.name for draft in drafts for field in draft.file.group.fields}
        self._drafts, self._rewards = drafts, {name: stack.enter_context(spool()) for name in names}
        self._waiting, self._episodes = np.zeros(0, np.int64), 0

    def add(self, step: int, firsts: Indices, columns: Columns) -> None:
        last = int(firsts[-1]) if len(firsts) else 0
        self._put_aside(columns, slice(last))
        if len(firsts):
            self._waiting = np.append(self._waiting, step + firsts[:-1])
            self.write_until(step + last)
        self._put_aside(columns, slice(last, None))

    def write_until(self, stop: int) -> None:
        """The episodes that are waiting. The next begins at `stop`."""
        bounds, self._waiting = np.append(self._waiting, stop), np.array([stop])
        step, bounds = int(bounds[0]), bounds - bounds[0]
        for draft in self._drafts:
            group = draft.file.group
            assert group.returns is not None
            names = [field.name for field in group.fields]
            for start, to_go in returns_in_pieces(functools.partial(self._read, names), bounds, *group.returns):
                before, after = bounds.searchsorted([start, start + to_go.shape[1]]).tolist()
                columns = {names[0]: to_go.sum(axis=0)} if group.summed else dict(zip(names, to_go, strict=True))
                draft.write(step + start, self._episodes + before, bounds[before:after] - start, columns)
        self._episodes += len(bounds) - 1
        for file in self._rewards.values():
            file.seek(0)

    def _put_aside(self, columns: Columns, where: slice) -> None:
        for name, file in self._rewards.items():
            file.write(np.ascontiguousarray(columns[name][where], np.float64).data)

    def _read(self, names: list[str], start: int, stop: int) -> Floats:
        values = np.empty((len(names), stop - start))
        for name, row in zip(names, values, strict=True):
            self._rewards[name].seek(8 * start)
            self._rewards[name].readinto(row.data)
        return values
