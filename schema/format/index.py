"""Which episodes and sources a lake holds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Mask
from ..arrow import to_arrow
from ..block import Block
from ..ids import content_keys, split_id
from ..labels import column_kind
from ..layout import Layout
from ..storage import Store
from .files import at_latest, read_table
from .manifest import Manifest, Segment
from .segments import ORIGIN, stored_block
from .summaries import by_schema, read_tables

_ROWS = pa.schema([*((name, pa.string()) for name in ("episode_id", "key", *ORIGIN)), ("segment", pa.int64())])
_CHUNKS = 16


@dataclass
class StoredSource:
    """A source as a lake has it. `key` begins its episodes' ids. `options` is JSON, or empty if none were kept."""

    key: str
    place: str
    options: str
    segments: list[tuple[Segment, Layout]]

    def blocks(self, store: Store) -> Iterator[Block]:
        for segment, layout in self.segments:
            block = stored_block(store, segment, layout)
            yield block.take(np.flatnonzero([split_id(name)[0] == self.key for name in block.about["episode_id"]]))


class EpisodeIndex:
    """Follows a lake from commit to commit, and reads each segment's ids once."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._numbers: dict[str, int] = {}
        self._counted = 0
        self._rows = _ROWS.empty_table()
        self._kinds: dict[str, frozenset[tuple[str, str]]] = {}

    def latest(self, manifest: Callable[[], Manifest]) -> Manifest:
        """Take in the lake's last commit. Questions about that one then read nothing, so no vacuum can spoil them."""

        def taken_in(found: Manifest) -> Manifest:
            self._of(found)
            self.label_kinds(found)
            return found

        return at_latest(manifest, taken_in)

    def _of(self, manifest: Manifest) -> pa.Table:
        """A row for each episode. `segment` is a value of `_numbers`."""
        new = [manifest.segments[key] for key in manifest.segments.keys() - self._numbers.keys()]
        if len(self._numbers) + len(new) > len(manifest.segments):
            gone = [self._numbers.pop(key) for key in self._numbers.keys() - manifest.segments.keys()]
            self._rows = self._rows.filter(~pc.field("segment").isin(gone))
        if new:
            rows = pa.concat_tables([self._rows, self._read(new, self._counted)])
            self._rows = rows.combine_chunks() if rows["segment"].num_chunks > _CHUNKS else rows
            self._numbers |= {segment.key: number for number, segment in enumerate(new, self._counted)}
            self._counted += len(new)
        return self._rows

    def _read(self, segments: Sequence[Segment], first: int = 0) -> pa.Table:
        tables = [_ROWS.empty_table()]
        for table, members, _, counts in by_schema(read_tables(self.store, "details", segments)):
            columns = dict.fromkeys(ORIGIN, pa.repeat("", len(table))) | dict(
                zip(table.column_names, table, strict=True)
            )
            columns["key"] = content_keys(table["episode_id"])
            has_own = pc.call_function("equal", [columns["content"], pa.scalar("")])
            columns["content"] = pc.call_function("if_else", [has_own, columns["key"], columns["content"]])
            columns["segment"] = to_arrow(np.repeat(first + members, counts))
            tables.append(pa.table(columns, _ROWS))
        return pa.concat_tables(tables)

    def ids(self, manifest: Manifest) -> pa.ChunkedArray:
        return self._of(manifest)["episode_id"]

    def ids_in(self, segment: Segment) -> list[str]:
        """In order. The segment may be a staged one."""
        return read_table(self.store, segment.details, ["episode_id"])["episode_id"].to_pylist()

    def contents(self, segments: Sequence[Segment]) -> set[str]:
        """The content keys of their episodes' sources."""
        return set(self._read(segments)["content"].unique().to_pylist())

    def present(self, manifest: Manifest, ids: Iterable[str]) -> set[str]:
        """Those of these ids that the lake has."""
        return set(self._where(manifest, "episode_id", ids, "episode_id"))

    def holding(self, manifest: Manifest, ids: Iterable[str]) -> list[Segment]:
        """The segments that hold any of these ids, in the lake's order."""
        numbers = set(self._where(manifest, "episode_id", ids, "segment"))
        return [segment for key, segment in manifest.segments.items() if self._numbers[key] in numbers]

    def of_contents(self, manifest: Manifest, contents: Iterable[str]) -> set[str]:
        """The ids of the episodes that came from this content."""
        return set(self._where(manifest, "content", contents, "episode_id"))

    def _where(self, manifest: Manifest, column: str, wanted: Iterable[str], result: str) -> list[Any]:
        rows = self._of(manifest)
        return rows[result].filter(among(rows[column], wanted)).to_pylist() if len(rows) else []

    def sources(self, manifest: Manifest) -> dict[str, StoredSource]:
        """The files and folders that were ingested, by content key."""
        found: dict[str, StoredSource] = {}
        from_files = self._of(manifest).filter(pc.field("place") != "")
        rows = from_files.group_by(["segment", "key", *ORIGIN], use_threads=False).aggregate([]).to_pylist()
        by_segment: dict[int, list[dict[str, Any]]] = {}
        for row in rows:
            by_segment.setdefault(row["segment"], []).append(row)
        for key, segment in manifest.segments.items():
            for row in by_segment.get(self._numbers[key], ()):
                source = found.setdefault(row["content"], StoredSource(row["key"], row["place"], row["options"], []))
                source.segments.append((segment, manifest.layouts[segment.layout]))
        return found

    def number_kinds(self, manifest: Manifest) -> dict[str, frozenset[tuple[str, str]]]:
        """By segment key, its labels that hold floats or large whole numbers, each with that kind."""
        names = [name for name, kind in manifest.labels.items() if kind == "number"]
        for key in self._kinds.keys() - manifest.segments.keys():
            del self._kinds[key]
        new = [manifest.segments[key] for key in manifest.segments.keys() - self._kinds.keys()] if names else []
        for tables in read_tables(self.store, "episodes", new):
            packed = tables.packed()
            odd = [n for n in names if n in packed.column_names and column_kind(packed[n]) != "number"]
            for member, start, count in zip(tables.members, tables.starts, tables.counts, strict=True):
                kinds = ((name, column_kind(tables.table[name].slice(start, count))) for name in odd)
                self._kinds[new[member].key] = frozenset(pair for pair in kinds if pair[1] != "number")
        return self._kinds

    def label_kinds(self, manifest: Manifest) -> dict[str, str]:
        """The manifest's, with the kind of number where it matters."""
        return manifest.labels | dict(sorted(frozenset().union(*set(self.number_kinds(manifest).values()))))


def among(values: pa.ChunkedArray, wanted: Iterable[str]) -> Mask:
    options = pc.SetLookupOptions(pa.array(list(wanted), pa.string()))
    return pc.call_function("is_in", [values], options).to_numpy()
