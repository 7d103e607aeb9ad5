"""Segments: written from blocks in bounded memory, and read back as blocks."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ..arrays import Columns, Indices, run_starts
from ..arrow import arrow_field, from_arrow, parquet_options, time_type, to_arrow
from ..block import Block, repeated, rows_of
from ..labels import HIDDEN, is_reserved, label_kinds, merge_label_kinds
from ..layout import TIME, Field, Layout
from ..moments import Moments
from ..packets import POINTER_WIDTH, ReelWriter
from ..storage import Store
from .files import SegmentRows, read_finals, read_table
from .manifest import FRAMES, Segment
from .partitions import partition_folder
from .staging import Stage

SEGMENT_BYTES = 128 << 20  # Decoded. Few enough files for terabytes, small enough to fetch or rewrite one.
_ROW_GROUP_BYTES = 8 << 20
_PENDING_BYTES = 32 << 20
_OPEN_FILES = 32
_MOMENT_VALUES = 1 << 15

START_TIME, END_TIME = "__start_time", "__end_time"
"""Columns of the episodes file of a segment with a clock: int64 microseconds. No label can have such a name."""

ORIGIN = ("place", "content", "options")
"""Text columns of the details file, empty where unknown: where an episode's source lay, its content key if that is not
the one in the id, and the options that it was read with, as JSON."""

_Group = tuple[str, tuple[str, ...], str | None]
"""What the episodes of a segment share: layout, partition and clock."""


def step_cost(layout: Layout) -> int:
    """Bytes of one step in memory, with its id and number."""
    return layout.stored_bytes + 40


def episode_cost(layout: Layout) -> int:
    """Decoded bytes that an episode takes beside its steps: its row, statistics and final observation."""
    return 200 + 40 * len(layout.features) + layout.stored_bytes


@dataclass
class Staged:
    """Segments that wait for a commit, with the layouts and the kinds of label that they use."""

    segments: list[Segment] = field(default_factory=list)
    layouts: dict[str, Layout] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)

    def extend(self, other: "Staged") -> None:
        self.labels = merge_label_kinds(self.labels, other.labels)
        self.segments += other.segments
        self.layouts |= other.layouts


def stored_block(store: Store, segment: Segment, layout: Layout) -> Block:
    """The episodes of a segment, committed or staged."""
    table = read_table(store, segment.episodes)
    has_final, final = read_finals(store, segment, layout)
    about = {name: from_arrow(table[name]) for name in ("episode_id", "source", "length", "terminated", "truncated")}
    details = read_table(store, segment.details, ORIGIN)
    about |= {name: from_arrow(details[name]) for name in details.column_names} | {"has_final": has_final}
    names = [name for name in table.column_names if not is_reserved(name) or name in HIDDEN]
    labels = {name: np.array(table[name].to_pylist(), dtype=object) for name in names}
    return Block(layout, about, labels, SegmentRows(store, segment, layout), rows_of(final), segment.clock)


def partitions(block: Block, partition_by: tuple[str, ...]) -> dict[tuple[str, ...], Indices]:
    """The block's episodes by the values of the partition labels."""
    if not partition_by:
        return {(): np.arange(len(block))}
    groups: dict[tuple[object, ...], list[int]] = {}
    for index, values in enumerate(zip(*(block.labels.get(n, [None] * len(block)) for n in partition_by), strict=True)):
        groups.setdefault(values, []).append(index)
    for values in groups:
        for name, value in zip(partition_by, values, strict=True):
            partition_folder(name, value)
    return {tuple(map(str, values)): np.array(members) for values, members in groups.items()}


class SegmentPool:
    """Routes episodes to one growing segment per group. With no `stage`, it only reads their rows."""

    def __init__(self, stage: Stage | None, partition_by: tuple[str, ...]) -> None:
        self._stage, self._partition_by = stage, partition_by
        self._growing: dict[_Group, _SegmentWriter] = {}
        self._staged = Staged()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def append(self, *blocks: Block) -> None:
        for block in blocks:
            if self._stage:
                self._write(self._stage, block)
            else:
                for steps in row_groups(block):
                    block.read(steps)

    def _write(self, stage: Stage, block: Block) -> None:
        for partition, members in partitions(block, self._partition_by).items():
            key = block.layout.id, partition, block.clock
            for piece in _pieces(block.take(members)):
                if key not in self._growing:
                    folders = map(partition_folder, self._partition_by, partition)
                    folder = "/".join(["steps", f"layout={block.layout.id}", *folders])
                    self._growing[key] = _SegmentWriter(stage, block.layout, partition, block.clock, folder)
                self._growing[key].append(piece)
                if self._growing[key].size >= SEGMENT_BYTES:
                    self._seal(key)
            self._relieve()

    def finish(self) -> Staged:
        """Everything appended since the last call."""
        for key in list(self._growing):
            self._seal(key)
        staged, self._staged = self._staged, Staged()
        return staged

    def close(self) -> None:
        """Give up what is unfinished. Its files are deleted with the rest of the writer's staging."""
        while self._growing:
            self._growing.popitem()[1].abandon()
        self._staged = Staged()

    def _seal(self, key: _Group) -> None:
        self._staged.extend(self._growing[key].close())
        del self._growing[key]

    def _relieve(self) -> None:
        writers = self._growing
        while sum(writer.pending_bytes for writer in writers.values()) > _PENDING_BYTES:
            max(writers.values(), key=lambda writer: writer.pending_bytes).flush()
        for key in [key for key, writer in writers.items() if writer.is_open][:-_OPEN_FILES]:
            self._seal(key)


def _pieces(block: Block) -> Iterator[Block]:
    """Runs of whole episodes, each a small part of a segment."""
    if len(block) == 1:
        yield block
        return
    sizes = block.lengths * step_cost(block.layout) + episode_cost(block.layout)
    bucket = (np.cumsum(sizes) - sizes) // max(SEGMENT_BYTES // 8, 1)
    for members in np.split(np.arange(len(block)), np.flatnonzero(np.diff(bucket)) + 1):
        yield block.take(members)


def row_groups(block: Block) -> Iterator[Indices]:
    count, stride = block.step_count, max(1, _ROW_GROUP_BYTES // step_cost(block.layout))
    return (np.arange(begin, min(begin + stride, count)) for begin in range(0, count, stride))


def _microseconds(times: Indices) -> pa.Array:
    """NaT becomes null."""
    missing = times == np.iinfo(np.int64).min
    return pa.array(times, mask=missing) if missing.any() else to_arrow(times)


def _joined(layout: Layout, parts: Sequence[Columns], starts: Indices, count: int) -> tuple[Columns, Moments]:
    """The `count` rows of all parts, and their features' moments in the runs that begin at `starts`."""
    features, columns = layout.features, dict[str, NDArray[Any]]()
    moments = np.empty((len(Moments._fields), len(features), len(starts)))
    # As many columns at a time as stay in the processor's cache.
    width = max(1, _MOMENT_VALUES // count)
    for dtype in {feature.dtype for feature in features}:
        members = [index for index, feature in enumerate(features) if feature.dtype == dtype]
        # One large array is given huge pages, where many small ones fault page by page.
        matrix = np.empty((len(members), count), dtype)
        for at in range(0, len(members), width):
            group, rows = members[at : at + width], matrix[at : at + width]
            for index, row in zip(group, rows, strict=True):
                name = features[index].name
                columns[name] = np.concatenate([part[name] for part in parts], out=row)
            moments[:, group] = Moments.of(rows, starts)
    names = [field.name for field in layout.fields]
    columns |= {name: np.concatenate([part[name] for part in parts]) for name in names if name not in columns}
    return {name: columns[name] for name in names}, Moments(*moments)


def _zeros(column: Field, count: int) -> NDArray[Any]:
    shape, dtype = ((POINTER_WIDTH,), "int64") if column.encoding else (column.shape, column.dtype)
    return np.zeros((count, *shape), dtype)


class _SegmentWriter:
    def __init__(
        self, stage: Stage, layout: Layout, partition: tuple[str, ...], clock: str | None, folder: str
    ) -> None:
        self._stage, self._layout, self._partition, self._folder = stage, layout, partition, folder
        self._key, self._clock = stage.new_key(), clock
        self._times: list[Indices] = []
        self._file: pq.ParquetWriter | None = None
        self._reel_key, self._reel_size, self._setups = (
            stage.new_key("packets") if layout.encoded else "",
            0,
            dict[Any, int](),
        )
        self._moments: list[Moments] = []
        self._owners: list[Indices] = []
        self._ids: list[str] = []
        self._described: list[tuple[Columns, Columns, Columns]] = []
        self._pending: list[tuple[Columns, Indices, Indices]] = []
        self.pending_bytes = 0
        self.size = 0

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def append(self, block: Block) -> None:
        first, ends, cost = len(self._ids), block.lengths.cumsum(), step_cost(self._layout)
        final = block.read_final(np.arange(len(block))) if block.about["has_final"].any() else {}
        about = dict.fromkeys(ORIGIN, repeated("", len(block))) | block.about
        if self._layout.encoded:
            block, final = self._with_frames_written(block, final)
        # Copied so that a view does not keep a whole source file in memory.
        self._described.append((about, block.labels, {name: rows.copy() for name, rows in final.items()}))
        self._ids += block.about["episode_id"].tolist()
        self.size += int(ends[-1]) * cost + len(block) * episode_cost(self._layout)
        for steps in row_groups(block):
            owners = ends.searchsorted(steps, side="right")
            self._pending.append((block.read(steps), first + owners, steps - (ends - block.lengths)[owners]))
            self.pending_bytes += len(steps) * cost
            if self.pending_bytes >= _ROW_GROUP_BYTES * 7 // 8:
                self.flush()

    def _with_frames_written(self, block: Block, final: dict[str, Any]) -> tuple[Block, Columns]:
        """With pointers into this segment's file in place of the cameras. Episodes are written whole, since a part of
        one would repeat the packets since its key frame."""
        steps: dict[str, Any] = block.read(np.arange(count := block.step_count))
        steps, final = dict(steps), dict(final)
        with self._stage.store.draft(self._reel_key).open("ab") as sink:
            reel = ReelWriter(sink, self._setups)
            for name in (camera.name for camera in self._layout.encoded):
                frames: Any = np.concatenate([steps[name], final[name]]) if name in final else steps[name]
                pointers = reel.add(frames.reels, frames.pointers)[:, :POINTER_WIDTH]
                steps[name] = pointers[:count]
                if name in final:
                    final[name] = pointers[count:]
        self.size, self._reel_size = self.size + reel.size - self._reel_size, reel.size
        return replace(block, read=rows_of(steps)), final

    def flush(self) -> None:
        """Write what is pending as one row group."""
        if not self._pending:
            return
        parts, owner_parts, step_parts = zip(*self._pending, strict=True)
        self._pending, self.pending_bytes = [], 0
        owners = np.concatenate(owner_parts)
        starts = run_starts(owners)
        self._owners.append(owners[starts])
        columns, moments = _joined(self._layout, parts, starts, len(owners))
        self._moments.append(moments)
        ids = pa.array(self._ids[owners[0] : owners[-1] + 1], pa.string()).take(to_arrow(owners - owners[0]))
        fields = [pa.field("episode_id", pa.string()), pa.field("step", pa.int64())]
        fields += map(arrow_field, self._layout.fields)
        arrays = [ids, to_arrow(np.concatenate(step_parts)), *map(to_arrow, columns.values())]
        if self._clock:
            times = np.concatenate([part[TIME] for part in parts]).view(np.int64)
            self._times.append(np.stack([times[starts], times[np.append(starts[1:], len(times)) - 1]]))
            fields.append(pa.field(TIME, time_type(self._clock)))
            arrays.append(_microseconds(times).cast(fields[-1].type))
        schema = pa.schema(fields)
        if self._file is None:
            counters = dict.fromkeys(["step", TIME] if self._clock else ["step"], "DELTA_BINARY_PACKED")
            options: dict[str, Any] = parquet_options(schema, columns) | {"column_encoding": counters}
            self._file = pq.ParquetWriter(self._stage.store.draft(self._key), schema, **options)
        self._file.write_table(pa.Table.from_arrays(arrays, schema=schema))

    def abandon(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError, pa.ArrowException):
                self._file.close()

    def close(self) -> Staged:
        self.flush()
        assert self._file is not None
        self._file.close()
        # An episode may go on in the next row group.
        starts = run_starts(np.concatenate(self._owners))
        moments = Moments.joined(self._moments).merged(starts)
        stats = pa.table({name: to_arrow(values.reshape(-1)) for name, values in moments.stored().items()})
        sums = dict(zip((field.name for field in self._layout.features), moments.total, strict=True))
        about = {name: np.concatenate([part[0][name] for part in self._described]) for name in self._described[0][0]}
        labels = self._labels()
        returns = {f"return_{field.key}": to_arrow(sums[field.name]) for field in self._layout.scalars("reward")}
        episodes = {
            "episode_id": to_arrow(about["episode_id"]),
            "layout": pa.repeat(self._layout.id, len(self._ids)),
            "source": to_arrow(about["source"]),
            "length": to_arrow(about["length"].astype(np.int64)),
            **(returns or {"return_total": pa.nulls(len(self._ids), pa.float64())}),
            "terminated": to_arrow(about["terminated"]),
            "truncated": to_arrow(about["truncated"]),
            **{name: pa.array(values) for name, values in labels.items()},
        }
        if self._clock:
            first, last = np.concatenate(self._times, axis=1)
            episodes[START_TIME] = _microseconds(first[starts])
            episodes[END_TIME] = _microseconds(last[np.append(starts[1:], len(last)) - 1])
        details = {name: to_arrow(about[name]) for name in ("episode_id", *ORIGIN, "has_final")}
        if about["has_final"].any():
            details |= {name: to_arrow(rows) for name, rows in self._finals().items()}
        segment = Segment(
            self._layout.id,
            self._partition,
            len(self._ids),
            int(about["length"].sum()),
            steps=self._stage.seal(self._key, self._folder),
            episodes=self._stage.write(pa.table(episodes), "episodes"),
            stats=self._stage.write(stats, "_meta/stats"),
            details=self._stage.write(pa.table(details), "_meta/details"),
            clock=self._clock,
            frames=self._stage.seal(self._reel_key, FRAMES) if self._layout.encoded else None,
        )
        return Staged([segment], {self._layout.id: self._layout}, label_kinds(labels))

    def _labels(self) -> dict[str, list]:
        merged: dict[str, list] = {name: [] for _, labels, _ in self._described for name in labels}
        for about, labels, _ in self._described:
            for name, values in merged.items():
                values += labels[name].tolist() if name in labels else [None] * len(about["length"])
        return {name: values for name, values in merged.items() if any(value is not None for value in values)}

    def _finals(self) -> Columns:
        """Episodes with no final observation get zeros, which `has_final` marks as absent."""
        return {
            f.name: np.concatenate(
                [final[f.name] if final else _zeros(f, len(about["length"])) for about, _, final in self._described]
            )
            for f in self._layout.observed
        }
