"""Summaries: copies of the commits and small tables of many segments in a few files, so that reading them is cheap.

Nothing depends on them. Whatever they lack is read from its own file.
"""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Indices, run_rows
from ..arrow import to_arrow
from ..errors import DataError
from ..patience import meets_use
from ..storage import Store
from .files import read_table
from .history import (
    Span,
    encode_span,
    read_change,
    read_spans,
    read_summary,
    summary_chain,
    summary_sizes,
    write_summary,
)
from .manifest import Change, DataFile, Manifest, Segment
from .segments import ORIGIN
from .staging import Stage

BACKLOG = 24
"""The weight of commits at which a summary is due. With the summaries themselves, an open takes under 50 requests."""

_GROWTH = 3  # Each summary outweighs the next this many times, so there are few, and a segment is seldom copied again.
_COLUMNS = {"episodes": None, "stats": None, "details": ["episode_id", *ORIGIN]}
_LARGEST_STATS_BYTES = 32 << 10  # A larger file is worth a read of its own.
_FILE_COST_BYTES = 256 << 10  # What can be read in the time that one more file takes.
_FEW_FILES = 8
_THREADS = 16


class Tables(NamedTuple):
    """One kind of table of some segments, with one schema. Each has `counts` rows of `table`, from `starts`."""

    table: pa.Table
    members: Indices
    """The segments' positions among those that were asked for."""
    starts: Indices
    counts: Indices

    def packed(self) -> pa.Table:
        """Only the members' rows, end to end."""
        if self.counts.sum() == len(self.table):
            return self.table
        return self.table.take(to_arrow(run_rows(self.starts, self.counts)))


def read_tables(store: Store, kind: str, segments: Sequence[Segment], *, strict: bool = True) -> Iterator[Tables]:
    """The episodes, stats or details of these segments, in no order. Details lack the final observations.

    Unless `strict`, files that are missing or damaged are passed over.
    """
    files: list[DataFile] = [getattr(segment, kind) for segment in segments]
    wanted = {file.path: position for position, file in enumerate(files)}
    if len(wanted) > _FEW_FILES:
        yield from _summarised(store, kind, wanted)

    def own(position: int) -> Tables | None:
        try:
            table = read_table(store, files[position], _COLUMNS[kind])
        except DataError:
            if strict:
                raise
            return None
        return Tables(table, np.array([position]), np.array([0]), np.array([len(table)]))

    left = list(wanted.values())
    with ThreadPoolExecutor(_THREADS) as pool:
        # In rounds, so that few tables wait in memory.
        for first in range(0, len(left), 4 * _THREADS):
            each = pool.map if store.is_remote and len(left) > 1 else map
            yield from filter(None, each(own, left[first : first + 4 * _THREADS]))


def _summarised(store: Store, kind: str, wanted: dict[str, int]) -> Iterator[Tables]:
    """Takes out of `wanted` the paths that it finds."""
    sizes = {span: size for (span, its_kind), size in summary_sizes(store).items() if its_kind == kind}
    was_merged = False
    for span in sorted(sizes, key=lambda span: (-span.end, span.start)):
        if sizes[span] > len(wanted) * _FILE_COST_BYTES:
            continue
        try:
            source = pa.BufferReader(read_summary(store, span.key(kind)))
        except (FileNotFoundError, DataError) as error:
            was_merged |= isinstance(error, FileNotFoundError) and (span, kind) not in summary_sizes(store)
            continue
        while source.tell() < source.size():
            table = pa.ipc.open_stream(source).read_all()
            paths, counts = json.loads(table.schema.metadata[b"files"])
            members, counts = np.array([wanted.pop(path, -1) for path in paths]), np.array(counts)
            if (found := members >= 0).any():
                starts = np.cumsum(counts) - counts
                yield Tables(table.replace_schema_metadata(), members[found], starts[found], counts[found])
    if was_merged:
        yield from _summarised(store, kind, wanted)


def summarise(stage: Stage, manifest: Manifest, *, whole: bool = False) -> Manifest:
    """Bring the summaries up to `manifest`, unless another writer nearly has. Returns it with the backlog left."""
    store, start, change = stage.store, 0, None
    # If the manifest came from no summary, those that there are may be damaged.
    chain = summary_chain(store) if manifest.summarised and not whole else []
    with contextlib.suppress(FileNotFoundError, DataError):
        if chain and manifest.commit - chain[-1].end <= 4 * BACKLOG:
            tail = [read_change(store, commit + 1) for commit in range(chain[-1].end, manifest.commit)]
            weight, kept = sum(item.weight for item in tail), len(chain)
            if weight < BACKLOG:
                return replace(manifest, backlog=weight)
            while kept and chain[kept - 1].weight < _GROWTH * weight:
                kept -= 1
                weight += chain[kept].weight
            if kept:
                # The last one is read in any case, which proves that the chain is of this lake's commits.
                merged = read_spans(store, chain[kept:] or chain[-1:])[: len(chain) - kept]
                start, change = chain[kept - 1].end, Change.joined([*merged, *tail])
    change = change or manifest.as_change()
    span = Span(start, manifest.commit, change.weight)
    for kind in _COLUMNS:
        segments = [s for s in change.add if kind != "stats" or s.stats.size <= _LARGEST_STATS_BYTES]
        content = _encoded(read_tables(store, kind, segments, strict=False), [getattr(s, kind) for s in segments])
        write_summary(store, span.key(kind), content, via=stage.new_key(kind))
    write_summary(store, span.key("manifest"), encode_span(store, span, change), via=stage.new_key("json"))
    for other, kind in summary_sizes(store):
        if other != span and span.start <= other.start and other.end <= span.end:
            meets_use(store.delete, other.key(kind))
    return replace(manifest, summarised=span.end, backlog=0)


def _encoded(found: Iterable[Tables], files: list[DataFile]) -> bytes:
    """An Arrow stream for each schema, so that every column keeps the type that its file gives it."""
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    for table, members, _, counts in by_schema(found):
        listed = json.dumps([[files[member].path for member in members.tolist()], counts.tolist()])
        table = table.combine_chunks().replace_schema_metadata({"files": listed})
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table)
    return sink.getvalue().to_pybytes()


def by_schema(found: Iterable[Tables]) -> Iterator[Tables]:
    """Those of one schema joined, and packed."""
    groups: dict[pa.Schema, list[Tables]] = {}
    for tables in found:
        groups.setdefault(tables.table.schema, []).append(tables)
    for group in groups.values():
        members, counts = np.concatenate([t.members for t in group]), np.concatenate([t.counts for t in group])
        yield Tables(
            pa.concat_tables([tables.packed() for tables in group]), members, np.cumsum(counts) - counts, counts
        )
