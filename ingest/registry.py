"""Which episodes and source files a lake already holds."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..schema.format.files import read_table
from ..schema.format.manifest import Manifest, Segment
from ..schema.storage import Store


class Registry:
    """Reads each segment's ids once, however many commits follow."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._details: dict[str, pa.Table] = {}

    def details(self, segment: Segment) -> pa.Table:
        """episode_id and place, a row per episode."""
        key = segment.details.path
        if key not in self._details:
            self._details[key] = read_table(self._store, segment.details, ["episode_id", "place"])
        return self._details[key]

    def ids(self, segments: Iterable[Segment]) -> pa.ChunkedArray:
        chunks = [chunk for segment in segments for chunk in self.details(segment)["episode_id"].chunks]
        return pa.chunked_array(chunks, pa.string())

    def files(self, manifest: Manifest) -> dict[str, str]:
        """The place from which each source file's content was ingested."""
        places: dict[str, str] = {}
        for segment in manifest.segments.values():
            details = self.details(segment)
            from_files = details.filter(pc.field("place") != "")
            pairs = pa.table({"content": contents(from_files["episode_id"]), "place": from_files["place"]})
            distinct = pairs.group_by(["content", "place"], use_threads=False).aggregate([])
            places.update(zip(distinct["content"].to_pylist(), distinct["place"].to_pylist(), strict=True))
        return places


def contents(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """The part of each id that stands for its source."""
    return pc.call_function("utf8_slice_codeunits", [ids], pc.SliceOptions(0, -len("-00000000")))


def among(values: pa.ChunkedArray, wanted: Iterable[str]) -> NDArray[np.bool_]:
    options = pc.SetLookupOptions(pa.array(list(wanted), pa.string()))
    return pc.call_function("is_in", [values], options).to_numpy()


def shared(values: pa.ChunkedArray, wanted: Iterable[str]) -> set[str]:
    return set(values.filter(among(values, wanted)).to_pylist()) if len(values) else set()
