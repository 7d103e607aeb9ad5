"""The steps of a selection, as one lazy table over all layouts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from ..schema.arrow import arrow_field, to_arrow
from ..schema.episode import Episode
from ..schema.format.files import StepReader, read_finals
from ..schema.labels import is_reserved
from ..schema.layout import Field, Layout, qualified
from .snapshot import INDEX, Part, Snapshot


def scan_steps(snapshot: Snapshot, parts: Sequence[Part]) -> pl.LazyFrame:
    """Files are found as they are read, so a compaction may move them meanwhile; every page's checksum is checked."""
    layouts = {part.layout.id: part.layout for part in sorted(parts, key=lambda part: part.layout.id)}
    names, types = _united(list(layouts.values()))
    schema = {"episode_id": pl.String(), "step": pl.Int64(), **types, "layout": pl.String()}

    def batches(columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None) -> Iterator[Any]:
        wanted = schema if columns is None else {name: schema[name] for name in columns}
        for part in parts:
            for frame in _frames(snapshot, part, wanted, names[part.layout.id]):
                if rows is not None:
                    frame, rows = frame.head(rows), rows - min(rows, frame.height)
                yield frame if predicate is None else frame.filter(predicate)
                if rows == 0:
                    return

    return register_io_source(batches, schema=schema) if parts else pl.LazyFrame(schema=schema)


def _united(layouts: list[Layout]) -> tuple[dict[str, dict[str, Field]], dict[str, pl.DataType]]:
    """Each layout's fields by their name in the united table, and that table's types."""
    fields: dict[str, set[Field]] = {}
    for layout in layouts:
        for field in layout.fields:
            fields.setdefault(field.name, set()).add(field)
    common = {name: _common_field(variants) for name, variants in fields.items()}
    names: dict[str, dict[str, Field]] = {layout.id: {} for layout in layouts}
    types: dict[str, pl.DataType] = {}
    for layout in layouts:
        for field in layout.fields:
            name = field.name if common[field.name] else qualified(field.name, layout.id)
            names[layout.id][name] = field
            if name not in types:
                types[name] = _polars_type(common[field.name] or field)
    return names, types


def _common_field(variants: set[Field]) -> Field | None:
    """The field that holds all of these, or None where shapes or kinds differ."""
    first = next(iter(variants))
    if len(variants) == 1:
        return first
    if any(field.shape != first.shape or not field.is_numeric for field in variants):
        return None
    return Field(first.name, np.result_type(*(field.dtype for field in variants)).name, first.shape)


def _polars_type(field: Field) -> pl.DataType:
    scalar = pl.Series(pa.nulls(0, arrow_field(Field("", field.dtype)).type)).dtype
    return pl.Array(scalar, field.shape) if field.shape else scalar


def _frames(snapshot: Snapshot, part: Part, schema: dict[str, Any], fields: dict[str, Field]) -> Iterator[pl.DataFrame]:
    stored = {name: name for name in ("episode_id", "step")} | {name: field.name for name, field in fields.items()}
    reader = StepReader(snapshot.store, part.segment.steps, part.layout)
    for table, inside in reader.groups(part.step_rows(), [stored[name] for name in schema if name in stored]):
        if len(inside) < table.num_rows and table.num_columns:
            table = table.take(to_arrow(inside))
        columns = []
        for name, dtype in schema.items():
            if name not in stored:
                series = pl.repeat(part.layout.id if name == "layout" else None, len(inside), dtype=dtype, eager=True)
            else:
                series = pl.Series(table[stored[name]])
                if name in fields and len(fields[name].shape) > 1:
                    series = series.reshape((len(inside), *fields[name].shape))
            columns.append((series if series.dtype == dtype else series.cast(dtype)).alias(name))
        yield pl.DataFrame(columns, height=len(inside))


def read_episodes(snapshot: Snapshot, table: pl.DataFrame) -> Iterator[Episode]:
    """The episodes of these rows, in the order in which they are stored."""
    labels = [name for name in table.columns if not is_reserved(name)]
    for part in snapshot.parts(table[INDEX].to_numpy()):
        reader = StepReader(snapshot.store, part.segment.steps, part.layout)
        has_final, finals = read_finals(snapshot.store, part.segment, part.layout)
        rows = table[part.chosen].iter_rows(named=True)
        for row, position, offset, length in zip(rows, part.rows, part.offsets, part.lengths, strict=True):
            final = {name: np.array(values[position]) for name, values in finals.items()} if has_final[position] else {}
            present = {name: row[name] for name in labels if row[name] is not None}
            yield Episode._stored(reader(np.arange(offset, offset + length)), final, row, present)
