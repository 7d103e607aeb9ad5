"""Which episodes and sources a lake holds."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Mask
from ..ids import content_keys
from ..storage import Store
from .files import read_table
from .manifest import Manifest, Segment


class EpisodeIndex:
    """Reads each segment's ids once, however many commits follow."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._details: dict[str, pa.Table] = {}

    def _details_of(self, segment: Segment) -> pa.Table:
        key = segment.details.path
        if key not in self._details:
            self._details[key] = read_table(self._store, segment.details, ["episode_id", "place"])
        return self._details[key]

    def ids(self, segments: Iterable[Segment]) -> pa.ChunkedArray:
        chunks = [chunk for segment in segments for chunk in self._details_of(segment)["episode_id"].chunks]
        return pa.chunked_array(chunks, pa.string())

    def present(self, manifest: Manifest, ids: Iterable[str]) -> set[str]:
        """Those of these ids that the lake has."""
        stored = self.ids(manifest.segments.values())
        return set(stored.filter(among(stored, ids)).to_pylist()) if len(stored) else set()

    def of_contents(self, manifest: Manifest, contents: Iterable[str]) -> set[str]:
        """The lake's ids that have one of these content keys."""
        stored = self.ids(manifest.segments.values())
        return set(stored.filter(among(content_keys(stored), contents)).to_pylist()) if len(stored) else set()

    def places(self, manifest: Manifest) -> dict[str, str]:
        """The place from which each source's content was ingested."""
        places: dict[str, str] = {}
        for segment in manifest.segments.values():
            from_files = self._details_of(segment).filter(pc.field("place") != "")
            pairs = pa.table({"content": content_keys(from_files["episode_id"]), "place": from_files["place"]})
            distinct = pairs.group_by(["content", "place"], use_threads=False).aggregate([])
            places.update(zip(distinct["content"].to_pylist(), distinct["place"].to_pylist(), strict=True))
        return places


def among(values: pa.ChunkedArray, wanted: Iterable[str]) -> Mask:
    options = pc.SetLookupOptions(pa.array(list(wanted), pa.string()))
    return pc.call_function("is_in", [values], options).to_numpy()
