"""The readings of a log's files in the lake. docs/format.md describes their Parquet files."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...schema.arrow import from_arrow, parquet_options, to_arrow
from ...schema.format.files import read_bytes, read_table
from ...schema.format.logs import Log
from ...schema.format.manifest import LOGS, DataFile, Manifest
from ...schema.format.staging import Stage
from ...schema.layout import DURATION, NAIVE
from ...schema.storage import Store
from ..clocks.stamps import Stamps
from .sheets import LogFile, Note, Series, Sheet

_TYPES = {"time": pa.int64(), "number": pa.float64(), "swapped": pa.int64()}
_STAMPS = ("kind", "marks", "zone", "day_first")


def _arrays(sheet: Sheet) -> dict[str, Any]:
    stamps = sheet.stamps
    arrays = {"time": stamps.values, "number": sheet.numbers, "swapped": stamps.swapped, "mark": stamps.mark_of_row}
    arrays |= {"note": sheet.note_of_reading, "row": sheet.rows}
    return {name: array for name, array in arrays.items() if array is not None}


def stage_sheets(stage: Stage, sheets: list[Sheet]) -> DataFile:
    """The sheets lie end to end. One that has no use for a column has zeros there."""
    arrays = [_arrays(sheet) for sheet in sheets]
    described = [
        {"series": sheet.series, "counts": sheet.counts.tolist(), "notes": sheet.notes, "about": sheet.about}
        | {"stamps": {name: getattr(sheet.stamps, name) for name in _STAMPS}, "has": list(own)}
        for sheet, own in zip(sheets, arrays, strict=True)
    ]
    names = dict.fromkeys(["time", "number", *(name for own in arrays for name in own)])
    schema = pa.schema([pa.field(name, _TYPES.get(name, pa.int32()), False) for name in names])
    encodings = {name: "DELTA_BINARY_PACKED" for name in names if name != "number"}
    options = parquet_options(schema) | {"column_encoding": encodings, "use_byte_stream_split": False}
    key = stage.new_key()
    with pq.ParquetWriter(stage.store.draft(key), schema, store_schema=False, **options) as writer:
        for own in arrays:
            zeros = np.zeros(len(own["time"]), np.int8)
            table = pa.table([to_arrow(own.get(name, zeros)) for name in names], names=list(names)).cast(schema)
            writer.write_table(table, row_group_size=max(1, len(table)))
        writer.add_key_value_metadata({"sheets": json.dumps(described, separators=(",", ":"))})
    return stage.seal(key, LOGS)


def stored_files(store: Store, manifest: Manifest, log: Log) -> Iterator[LogFile]:
    """Its versions, less those whose readings the lake has lost."""
    if log.counts:
        yield from _of_format_2(store, manifest, log)
        return
    for version in log.versions:
        if version.key in manifest.logs:
            yield LogFile(version, list(_sheets(read_bytes(store, manifest.logs[version.key]))))


def _sheets(content: bytes) -> Iterator[Sheet]:
    parquet, start = pq.ParquetFile(pa.BufferReader(content)), 0
    table = parquet.read(use_threads=False)
    for sheet in json.loads(parquet.metadata.metadata[b"sheets"]):
        count = sum(sheet["counts"])
        own = {name: from_arrow(table[name][start : start + count]) for name in sheet["has"]}
        start += count
        written = sheet["stamps"] | {"marks": tuple(sheet["stamps"]["marks"])}
        stamps = Stamps(
            own["time"], np.ones(count, bool), mark_of_row=own.get("mark"), swapped=own.get("swapped"), **written
        )
        yield Sheet(
            [Series(name, tuple(map(tuple, tags)), tuple(aliases)) for name, tags, aliases in sheet["series"]],
            np.array(sheet["counts"], np.int64),
            stamps,
            own["number"],
            [Note(word, unit, tuple(statuses)) for word, unit, statuses in sheet["notes"]],
            own.get("note"),
            own.get("row"),
            sheet["about"],
        )


def _of_format_2(store: Store, manifest: Manifest, log: Log) -> Iterator[LogFile]:
    """With no keys, so that the log's next commit gives each its own file."""
    if (file := manifest.logs.get(log.versions[0].key)) is None:
        return
    table, start = read_table(store, file), 0
    kind = "local" if log.clock == NAIVE else "duration" if log.clock == DURATION else "utc"
    for version, counts in zip(log.versions, log.counts, strict=True):
        rows = table[start : (start := start + sum(counts.values()))]
        sheets = []
        if len(rows):
            times = from_arrow(rows["time"])
            stamps = Stamps(times, np.ones(len(times), bool), kind, zone=log.clock if kind == "utc" else None)
            about = {"columns": [], "time": [], "first": int(times.min()), "last": int(times.max()), "days": []}
            sizes = np.array(list(counts.values()), np.int64)
            sheets = [Sheet(list(map(Series, counts)), sizes, stamps, from_arrow(rows["value"]), about=about)]
        yield LogFile(replace(version, key=""), sheets)
