"""The steps of a selection: one lazy table over all layouts, or an episode at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from ..schema.arrays import Columns, run_rows
from ..schema.arrow import arrow_field, to_arrow
from ..schema.episode import Episode, stored_episode
from ..schema.format.segments import SEGMENT_BYTES, step_cost
from ..schema.frames import Frames
from ..schema.layout import TIME, Field
from ..schema.union import United, unite
from . import waiting
from .clocks import clocks_of, united_clocks
from .decimals import as_printed
from .parts import Part, side_by_side
from .selection import Selection

_FIRST_BATCH_BYTES = 8 << 20
_FIRST_STEPS = 100  # What `head` is likely to ask for.
_PLACE = "__place"
_KEY_BYTES = 40  # A step's id and number.
_FILE_COST_BYTES = 256 << 10  # A small file takes as long to read as this much of a large one.


def polars_type(field: Field) -> pl.DataType:
    return pl.Array(_scalar_type(field.dtype), field.shape) if field.shape else _scalar_type(field.dtype)


@lru_cache
def _scalar_type(dtype: str) -> pl.DataType:
    return pl.Series(pa.nulls(0, arrow_field(Field("", dtype)).type)).dtype


def as_series(name: str, values: NDArray[Any]) -> pl.Series:
    series = pl.Series(name, to_arrow(values))
    return series.reshape(values.shape) if values.ndim > 2 else series


def computable(column: pl.Series) -> pl.Series:
    """As expressions get a column: a gap is null, and whole numbers have 64 bits, so that they do not wrap."""
    if column.dtype.is_float():
        finite = column.is_finite()
        return column if finite.all() else column.set(~finite.fill_null(True), None)  # pyright: ignore[reportArgumentType]
    return column.cast(_whole_type(column.dtype))


def _whole_type(dtype: pl.DataType) -> pl.DataType:
    return pl.Int64() if dtype.is_integer() and dtype != pl.UInt64 else dtype


def _shown_type(field: Field) -> pl.DataType:
    """In a table of steps every number has 64 bits, so that whatever polars computes from it has too."""
    dtype = polars_type(field)
    return pl.Float64() if dtype.is_float() else _whole_type(dtype)


def _shown(name: str, values: NDArray[Any]) -> pl.Series:
    if values.ndim > 1 or values.dtype.kind != "f":
        return computable(as_series(name, values))
    column = as_series(name, as_printed(values) if values.itemsize < 8 else values)
    # Asking polars would start a query for each row group.
    return column if np.isfinite(values).all() else computable(column)


def ordered_steps(selection: Selection) -> pl.LazyFrame:
    """By episode, as in `episodes()`. Polars leaves the sort out where the order cannot matter, as in a sum."""
    parts = selection.parts
    if not parts or (np.diff(np.concatenate([part.chosen for part in parts])) > 0).all():
        return scan_steps(selection)
    # The first episodes need no sort, so that `head` reads no more than them.
    count = int(np.searchsorted(np.cumsum(selection.ordered["length"].to_numpy()), _FIRST_STEPS)) + 1
    firsts, rest, clocks = {}, [], clocks_of(selection.rows)
    for part in parts:
        for own in np.flatnonzero(part.chosen < count)[:, None]:
            firsts[part.chosen[own].item()] = part.take(own, part.chosen[own])
        if len(own := np.flatnonzero(part.chosen >= count)):
            rest.append(part.take(own, part.chosen[own]))
    later = _scan(selection, rest, clocks, {_PLACE: pl.Int64()}).sort(_PLACE, maintain_order=True).drop(_PLACE)
    return pl.concat([_scan(selection, [firsts[place] for place in sorted(firsts)], clocks, {}), later])


def scan_steps(selection: Selection, parts: Sequence[Part] | None = None) -> pl.LazyFrame:
    """File by file. With `parts`, only those are read, and `time` is by their clock if they have one."""
    parts = selection.parts if parts is None else parts
    clocks = [part.segment.clock for part in parts if part.segment.clock]
    return _scan(selection, parts, clocks or clocks_of(selection.rows), {})


def step_columns(selection: Selection) -> dict[str, United]:
    return unite(selection.layouts.values(), lambda layout: layout.tabular, join_default_keys=True)


def _scan(selection: Selection, parts: Sequence[Part], clock_names: list[str], more: dict[str, Any]) -> pl.LazyFrame:
    """Files are found as they are read, so a compaction may move them meanwhile; every page's checksum is checked."""
    united, clocks = step_columns(selection), united_clocks(clock_names)
    types = {TIME + suffix: dtype for suffix, (dtype, _) in clocks.items()}
    types |= {name: _shown_type(column.field) for name, column in united.items()}
    schema = {"episode_id": pl.String(), "step": pl.Int64(), **types, "layout": pl.String(), **more}

    def frames(part: Part, first: int, stop: int, wanted: list[str]) -> Iterator[pl.DataFrame]:
        own = {name: field.name for name, column in united.items() if (field := column.members.get(part.layout.id))}
        own |= {TIME + suffix: TIME for suffix, (_, members) in clocks.items() if part.segment.clock in members}
        skipped = np.clip(first - part.starts, 0, part.lengths)
        lengths = np.clip(stop - part.starts, 0, part.lengths) - skipped
        inside = np.flatnonzero(lengths)
        part, skipped = part.take(inside, part.chosen[inside]), skipped[inside]
        part = replace(part, offsets=part.offsets + skipped, lengths=lengths[inside])
        owners, steps = np.repeat(part.chosen, part.lengths), run_rows(skipped, part.lengths)

        def column(name: str, where: slice, columns: Columns) -> pl.Series:
            if name in own:
                values = columns[own[name]]
                return _shown(name, values.view(np.int64) if own[name] == TIME else values)
            if name in ("step", _PLACE):
                return pl.Series((steps if name == "step" else owners)[where])
            if name == "episode_id":
                return ids.gather(owners[where])
            value = part.layout.id if name == "layout" else None
            return pl.repeat(value, where.stop - where.start, dtype=schema[name], eager=True)

        for where, columns in part.chunks([own[name] for name in wanted if name in own]):
            found = [column(name, where, columns).cast(schema[name]).alias(name) for name in wanted]
            yield pl.DataFrame(found) if found else pl.DataFrame(height=where.stop - where.start)

    def read(batch: list[tuple[Part, int, int]], asked: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([f for run in batch for f in frames(*run, asked.columns)]) if asked.height else asked

    # Polars cuts this row down to the columns that a query needs, and `read` gives the steps in its place.
    row, ids = pl.DataFrame(schema=schema).clear(1).lazy(), selection.ordered["episode_id"]
    pushed: dict[str, Any] = {"projection_pushdown": True, "predicate_pushdown": False, "slice_pushdown": False}
    scans = [row.map_batches(partial(read, batch), streamable=True, **pushed) for batch in _batches(parts)]
    return pl.concat(scans) if scans else pl.LazyFrame(schema=schema)


def _batches(parts: Sequence[Part]) -> Iterator[list[tuple[Part, int, int]]]:
    """Runs of steps: (part, first, stop). Batches grow, so that `head` reads little and a whole scan has few."""
    batch, size = [], _FIRST_BATCH_BYTES
    room = size
    for part in parts:
        first, count, cost = 0, int(part.lengths.sum()), part.layout.step_bytes + _KEY_BYTES
        while first < count:
            stop = min(count, first + max(1, room // cost))
            batch.append((part, first, stop))
            first, room = stop, room - max((stop - first) * cost, _FILE_COST_BYTES)
            if room < cost:
                yield batch
                batch, size = [], min(2 * size, SEGMENT_BYTES)
                room = size
    if batch:
        yield batch


def read_episode(selection: Selection, id: str) -> Episode:
    return next(_stored_episodes(selection.only([id])))


def read_episodes(selection: Selection) -> Iterator[Episode]:
    """In the order of `episodes()`. Ever more are read together: the first come soon, and files are read seldom."""
    rows, costs = selection.ordered, {name: step_cost(layout) for name, layout in selection.layouts.items()}
    sizes = rows["length"].to_numpy() * rows["layout"].replace_strict(costs, return_dtype=pl.Int64).to_numpy()
    ends, first, size, most = np.cumsum(sizes), 0, 0, waiting.room()
    while first < len(rows):
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] - sizes[first] + size, side="right")))
        yield from waiting.in_turn(_stored_episodes(selection.of(rows[first:stop])), rows["episode_id"][first:stop])
        first, size = stop, min(max(16 * size, 4 * waiting.HELD_BYTES), most)


def _row(values: Any, number: int) -> NDArray[Any]:
    return values[number, ...] if isinstance(values, Frames) else np.array(values[number])


def _stored_episodes(selection: Selection) -> Iterator[Episode]:
    """The zones of a building have the same rows, so they are read together, and come in turn."""
    labels = selection.labels
    for _, sharing in groupby(
        selection.parts, lambda p: (p.store, p.segment, p.offsets.tobytes(), p.lengths.tobytes())
    ):
        together, aliases = side_by_side(parts := list(sharing))
        clock, (has_final, finals) = together.segment.clock, together.finals()
        timed = [TIME] if clock else []
        rows = zip(*(selection.ordered[part.chosen].iter_rows(named=True) for part in parts), strict=True)
        are_derived = [bool(part.origins) or part.layout != part.stored for part in parts]
        for number, steps in enumerate(_by_episode(together, [*(f.name for f in together.layout.fields), *timed])):
            for row, own, is_derived in zip(next(rows), aliases, are_derived, strict=True):
                columns = {name: _copied(steps[alias]) for name, alias in own.items()}
                columns |= {name: steps[name].copy() for name in timed}
                final = {n: _row(finals[a], number) for n, a in own.items() if a in finals} if has_final[number] else {}
                given = {name: row[name] for name in labels if row[name] is not None}
                yield stored_episode(columns, final, row, given, clock, is_derived=is_derived)


def _by_episode(part: Part, names: list[str]) -> Iterator[dict[str, Any]]:
    """Each episode's columns, as views where it lies in one row group."""
    chunks, held = part.chunks(names), []
    for start, stop in zip(part.starts.tolist(), np.cumsum(part.lengths).tolist(), strict=True):
        held = [(where, columns) for where, columns in held if where.stop > start]
        while not held or held[-1][0].stop < stop:
            held.append(next(chunks))
        cuts = [(columns, slice(max(0, start - where.start), stop - where.start)) for where, columns in held]
        if len(cuts) == 1:
            yield {name: values[cuts[0][1]] for name, values in cuts[0][0].items()}
        else:
            yield {name: np.concatenate([columns[name][cut] for columns, cut in cuts]) for name in names}


def _copied(values: Any) -> Any:
    """An episode may be edited, and must not keep its row group in memory."""
    return values if isinstance(values, Frames) or values.base is None else values.copy()
