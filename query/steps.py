"""The steps of a selection: one lazy table over all layouts, or an episode at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from ..schema.arrow import arrow_field, to_arrow
from ..schema.episode import Episode
from ..schema.errors import DataError
from ..schema.layout import Field
from ..schema.union import unite
from .parts import Part
from .selection import Selection


def polars_type(field: Field) -> pl.DataType:
    scalar = pl.Series(pa.nulls(0, arrow_field(Field("", field.dtype)).type)).dtype
    return pl.Array(scalar, field.shape) if field.shape else scalar


def as_series(name: str, values: NDArray[Any]) -> pl.Series:
    series = pl.Series(name, to_arrow(values))
    return series.reshape(values.shape) if values.ndim > 2 else series


def scan_steps(selection: Selection) -> pl.LazyFrame:
    """Files are found as they are read, so a compaction may move them meanwhile; every page's checksum is checked."""
    united = unite(selection.layouts.values(), lambda layout: layout.fields, join_default_keys=True)
    types = {name: polars_type(column.field) for name, column in united.items()}
    schema = {"episode_id": pl.String(), "step": pl.Int64(), **types, "layout": pl.String()}

    def frames(part: Part, wanted: list[str]) -> Iterator[pl.DataFrame]:
        own = {
            n: united[n].members[part.layout.id].name
            for n in wanted
            if n in united and part.layout.id in united[n].members
        }
        owners, steps = np.repeat(part.chosen, part.lengths), part.steps()
        for where, columns in part.chunks(list(own.values())):
            found = {name: as_series(name, columns[stored]) for name, stored in own.items()}
            found |= {"episode_id": selection.ordered["episode_id"].gather(owners[where]), "step": steps[where]}
            frame = pl.DataFrame(found).with_columns(layout=pl.lit(part.layout.id))
            absent = [
                pl.repeat(None, len(frame), dtype=schema[n], eager=True).alias(n) for n in wanted if n not in frame
            ]
            frame = frame.hstack(absent)
            yield pl.DataFrame([frame[name].cast(schema[name]) for name in wanted], height=len(frame))

    def batches(columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None) -> Iterator[Any]:
        for part in selection.parts:
            for frame in frames(part, list(schema) if columns is None else columns):
                if rows is not None:
                    frame, rows = frame.head(rows), rows - min(rows, frame.height)
                yield frame if predicate is None else frame.filter(predicate)
                if rows == 0:
                    return

    return register_io_source(batches, schema=schema) if selection.parts else pl.LazyFrame(schema=schema)


def read_episode(selection: Selection, id: str) -> Episode:
    row = selection.rows.filter(pl.col("episode_id") == pl.lit(id, pl.String))
    if row.is_empty():
        path = selection.snapshot.store.root
        raise DataError(f"{path}: no episode {id!r} in this selection. Ids are in episodes()['episode_id'].")
    return next(read_episodes(selection.of(row)))


def read_episodes(selection: Selection) -> Iterator[Episode]:
    """In the order in which they are stored."""
    labels = selection.labels
    for part in selection.parts:
        names, (has_final, finals) = [field.name for field in part.layout.fields], part.finals()
        chunks, held, start = part.chunks(names), [], 0
        for number, row in enumerate(selection.ordered[part.chosen].iter_rows(named=True)):
            stop = start + row["length"]
            held = [(where, columns) for where, columns in held if where.stop > start]
            while not held or held[-1][0].stop < stop:
                held.append(next(chunks))
            cuts = [(columns, slice(max(0, start - where.start), stop - where.start)) for where, columns in held]
            steps = {name: np.concatenate([columns[name][cut] for columns, cut in cuts]) for name in names}
            final = {name: np.array(values[number]) for name, values in finals.items()} if has_final[number] else {}
            yield Episode._stored(steps, final, row, {name: row[name] for name in labels if row[name] is not None})
            start = stop
