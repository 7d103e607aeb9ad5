"""What a lake keeps of a log, so that it can be extended without its earlier files: a record, and the readings."""

import json
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...schema.arrow import from_arrow, parquet_options, to_arrow
from ...schema.errors import DataError
from ...schema.format.files import read_bytes, read_table
from ...schema.format.index import EpisodeIndex
from ...schema.format.manifest import LOGS, DataFile, Manifest
from ...schema.format.staging import Stage
from ...schema.storage import Store
from .readings import Readings

_READINGS = "-readings"
_SCHEMA = pa.schema([pa.field("time", pa.int64(), False), pa.field("value", pa.float64(), False)])


@dataclass(frozen=True)
class Part:
    """One file of a log. `place`, `folder` and `content` are hashes, and `counts` has the readings of each point."""

    name: str
    place: str
    folder: str
    content: str
    clock: str = ""
    """The names of its clock's columns."""
    day_first: bool | None = None
    """The order that its dates prove."""
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def identity(self) -> tuple[str, str]:
        """With the name, since that may be all that tells two points apart."""
        return self.content, posixpath.basename(self.name)


Held = tuple[Part, dict[str, Readings]]
"""A file, and its readings by point."""


@dataclass(frozen=True)
class Record:
    """`first` and `last` are the times of its outermost readings, and `ids` those of the episodes that it gave."""

    key: str
    labels: dict[str, str]
    options: dict[str, Any]
    clock: str
    first: int
    last: int
    actions: list[str]
    ids: list[str]
    parts: list[Part]

    @property
    def points(self) -> set[str]:
        return {name for part in self.parts for name in part.counts}


class Records:
    """Reads each record once, however many commits follow."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[DataFile, Record] = {}

    def of(self, manifest: Manifest) -> list[Record]:
        files = [file for key, file in manifest.logs.items() if not key.endswith(_READINGS)]
        for file in files:
            if file not in self._read:
                record = json.loads(read_bytes(self._store, file))
                self._read[file] = Record(**record | {"parts": [Part(**part) for part in record["parts"]]})
        return [self._read[file] for file in files]

    def live(self, manifest: Manifest, index: EpisodeIndex) -> list[Record]:
        """A log is known while any of its episodes is in the lake."""
        records = self.of(manifest)
        present = index.present(manifest, (name for record in records for name in record.ids)) if records else set()
        return [record for record in records if not present.isdisjoint(record.ids)]

    def dead_entries(self, manifest: Manifest, index: EpisodeIndex) -> dict[str, DataFile | None]:
        """For `Change.logs`: to take out the logs that have no episode left."""
        return dict.fromkeys(manifest.logs.keys() - dropped(self.live(manifest, index)).keys())

    def readings(self, manifest: Manifest, record: Record) -> list[Held]:
        if record.key + _READINGS not in manifest.logs:
            raise DataError(
                "the lake has lost this log's readings, so it cannot be extended. Give all the files that it was made "
                "of, unchanged, or remove its episodes and ingest it again."
            )
        table = read_table(self._store, manifest.logs[record.key + _READINGS])
        whole, start = Readings(from_arrow(table["time"]), from_arrow(table["value"])), 0
        held = [(part, dict[str, Readings]()) for part in record.parts]
        for part, points in held:
            for name, count in part.counts.items():
                points[name], start = whole[start : start + count], start + count
        return held


def counted_part(part: Part, points: Mapping[str, Readings]) -> Held:
    points = {name: readings for name, readings in points.items() if len(readings)}
    return replace(part, counts={name: len(readings) for name, readings in points.items()}), points


def stage_record(stage: Stage, record: Record, held: list[Held]) -> dict[str, DataFile | None]:
    """The entries for `Change.logs`."""
    readings_key, record_key = stage.new_key(), stage.new_key("json")
    series = [readings for _, points in held for readings in points.values()]
    options = parquet_options(_SCHEMA) | {
        "column_encoding": {"time": "DELTA_BINARY_PACKED"},
        "use_dictionary": False,
        "use_byte_stream_split": False,
    }
    with pq.ParquetWriter(stage.store.draft(readings_key), _SCHEMA, **options) as writer:
        columns = ([to_arrow(r.times) for r in series], [to_arrow(r.values) for r in series])
        writer.write_table(pa.Table.from_arrays([pa.chunked_array(chunks) for chunks in columns], schema=_SCHEMA))
    stage.store.draft(record_key).write_text(json.dumps(asdict(record)))
    return {record.key: stage.seal(record_key, LOGS), record.key + _READINGS: stage.seal(readings_key, LOGS)}


def dropped(records: Iterable[Record]) -> dict[str, DataFile | None]:
    """The entries for `Change.logs` that take these records out."""
    return dict.fromkeys(key for record in records for key in (record.key, record.key + _READINGS))
