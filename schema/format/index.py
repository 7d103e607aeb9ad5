"""Which episodes and sources a lake holds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Mask
from ..block import Block
from ..ids import content_keys
from ..layout import Layout
from ..storage import Store
from .files import read_table
from .manifest import Manifest, Segment
from .segments import ORIGIN, stored_block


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
            yield block.take(np.flatnonzero([name.startswith(self.key) for name in block.about["episode_id"]]))


class EpisodeIndex:
    """Reads each segment's ids once, however many commits follow."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._details: dict[str, pa.Table] = {}

    def _details_of(self, segment: Segment) -> pa.Table:
        key = segment.details.path
        if key not in self._details:
            table = read_table(self.store, segment.details, ["episode_id", *ORIGIN])
            columns = dict.fromkeys(ORIGIN, pa.repeat("", len(table))) | dict(
                zip(table.column_names, table, strict=True)
            )
            columns["key"] = content_keys(table["episode_id"])
            has_own = pc.call_function("equal", [columns["content"], pa.scalar("")])
            columns["content"] = pc.call_function("if_else", [has_own, columns["key"], columns["content"]])
            self._details[key] = pa.table(columns)
        return self._details[key]

    def ids(self, segments: Iterable[Segment]) -> pa.ChunkedArray:
        return self._column(segments, "episode_id")

    def contents(self, segments: Iterable[Segment]) -> pa.ChunkedArray:
        """The content key of each episode's source."""
        return self._column(segments, "content")

    def _column(self, segments: Iterable[Segment], name: str) -> pa.ChunkedArray:
        return pa.chunked_array(
            [c for segment in segments for c in self._details_of(segment)[name].chunks], pa.string()
        )

    def present(self, manifest: Manifest, ids: Iterable[str]) -> set[str]:
        """Those of these ids that the lake has."""
        stored = self.ids(manifest.segments.values())
        return set(stored.filter(among(stored, ids)).to_pylist()) if len(stored) else set()

    def of_contents(self, manifest: Manifest, contents: Iterable[str]) -> set[str]:
        """The ids of the episodes that came from this content."""
        ids, keys = self.ids(manifest.segments.values()), self.contents(manifest.segments.values())
        return set(ids.filter(among(keys, contents)).to_pylist()) if len(ids) else set()

    def sources(self, manifest: Manifest) -> dict[str, StoredSource]:
        """The files and folders that were ingested, by content key."""
        found: dict[str, StoredSource] = {}
        for segment in manifest.segments.values():
            from_files = self._details_of(segment).filter(pc.field("place") != "")
            for row in from_files.group_by(["key", *ORIGIN], use_threads=False).aggregate([]).to_pylist():
                source = found.setdefault(row["content"], StoredSource(row["key"], row["place"], row["options"], []))
                source.segments.append((segment, manifest.layouts[segment.layout]))
        return found


def among(values: pa.ChunkedArray, wanted: Iterable[str]) -> Mask:
    options = pc.SetLookupOptions(pa.array(list(wanted), pa.string()))
    return pc.call_function("is_in", [values], options).to_numpy()
