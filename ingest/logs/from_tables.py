"""From what a format yields to the readings of a log's file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Mask
from ...schema.errors import DataError, counted, listing
from ..arrays import Arrays, NotTrajectoriesError, as_text, whole
from ..clocks.cells import as_arrow, encoded, pc
from ..clocks.columns import read_stamps
from ..clocks.instants import place
from ..clocks.stamps import Stamps
from ..formats.tables.table import Table
from ..formats.tables.written import Cells, readings
from ..infer.clock_columns import design_day_rows, with_year_order
from ..infer.clock_dates import day_evidence
from ..infer.log_shapes import Shape, are_periods, find_shapes, text_of, with_tags
from ..options import Options
from ..reading import Reading
from ..trees import flatten
from .sheets import Note, Series, Sheet

_FOOTER_ROWS = 10
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*)?(\.(gz|bz2|xz|zst|zip))?$", re.I)
_UNIT_IN_NAME = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")

Codes = NDArray[Any]


def sheets_of(contents: Iterable[Any], file_name: str, options: Options, reading: Reading) -> list[Sheet]:
    """None for an export with no rows. The tables are emptied on the way, to free their text."""
    found, causes, empty = list[tuple[str, Sheet]](), list[NotTrajectoriesError](), list[str]()
    for content in (part for item in contents for part in (item if isinstance(item, list) else [item])):
        table = content if isinstance(content, Table) else _table_of(content, options, reading)
        try:
            empty += [table.sheet] if table.columns and not len(table.lines) else []
            found += [(table.sheet, sheet) for sheet in _sheets(table, options, reading)]
        except NotTrajectoriesError as error:
            causes.append(error)
            reading.leave_out(f"sheet {table.sheet!r}", "it has no readings with a time")
    if causes and not found:
        raise causes[0]
    stem, spans = _SUFFIXES.sub("", file_name, count=1), {n: (s.about["first"], s.about["last"]) for n, s in found}
    # A sheet whose point has no reading this time still shows what the others are.
    are_apart = len(spans) + len(empty) > 1 and not are_periods([*spans, *empty], list(spans.values()))

    def named(series: Series, sheet: str) -> Series:
        aliases = ((sheet,) if are_apart else (stem, sheet)) if series.aliases else ()
        if series.name:
            return Series(series.name, (("", sheet), *series.tags) if are_apart else series.tags, aliases)
        return Series(sheet if are_apart else stem, series.tags, (*aliases, *series.aliases))

    return [replace(sheet, series=[named(series, name) for series in sheet.series]) for name, sheet in found]


def _table_of(content: Any, options: Options, reading: Reading) -> Table:
    """Arrays with a row for each time. One with several columns gives a point for each."""
    if not isinstance(content, Arrays | dict):
        raise NotTrajectoriesError("it holds neither a table nor named arrays, so it cannot be part of a log.")
    arrays = content if isinstance(content, Arrays) else flatten(content, options.limits)
    lengths = Counter(len(array) for array in arrays.fields.values() if array.ndim)
    count, columns = max(lengths, key=lambda n: (lengths[n], n), default=0), dict[str, pa.ChunkedArray]()
    for name, array in arrays.fields.items():
        if not 0 < array.ndim <= 2 or len(array) != count or array.dtype.kind in "cV":
            reading.leave_out(repr(name), "it is no reading at each time")
        elif array.ndim == 2:
            options.limits.check_features(len(columns) + array.shape[1])
            columns |= {f"{name}_{index}": as_arrow(cells) for index, cells in enumerate(whole(array).T)}
        else:
            cells = as_arrow(whole(array))
            columns[name] = (
                cells.cast(pa.timestamp(cells.type.unit, arrays.zones[name])) if name in arrays.zones else cells
            )
    return Table(columns, range(count))


def _sheets(table: Table, options: Options, reading: Reading) -> Iterator[Sheet]:
    """A series that the table does not name has an empty name, and one that is alone in it has an alias."""
    if not table.columns or not len(table.lines):
        return
    if table.cut_off:
        reading.leave_out(f"line {table.cut_off}", "it is only half written")
    names, shapes = list(table.columns), find_shapes(table.columns, options)
    if len(shapes) > 1:
        shapes = [replace(shape, main=None) if not shape.points else shape for shape in shapes]
    used = {name for shape in shapes for name in shape.used()}
    for shape in shapes:
        own = [name for name in names if name in shape.used() or name in shape.spare]
        part = replace(table, columns={name: table.columns.pop(name) for name in own})
        shape = replace(shape, clock=with_year_order(shape.clock, part.columns, options, reading))
        stamps = _timed_rows(part, shape, reading)
        if not len(stamps.values):
            continue
        shape = with_tags(shape, part.columns, stamps.values, options.keys)
        used |= shape.used()
        reading.roles |= {"shape": str(shape), "clock": listing(each.clock for each in shapes)}
        about = {"columns": names, "time": shape.clock.names, "point": shape.points, "value": shape.values}
        days = [[*key, count] for key, count in day_evidence(stamps).items()]
        about |= {"first": int(stamps.values.min()), "last": int(stamps.values.max()), "days": days}
        yield replace(_by_series(part, shape, stamps, options, reading), about=about)
    for name in (name for name in names if name not in used):
        reading.leave_out(f"the column {name!r}", "it holds no readings")


def _timed_rows(table: Table, shape: Shape, reading: Reading) -> Stamps:
    """The stamps of the rows that hold readings. The table is left with those rows, and without its clock."""
    stamps = read_stamps(table.columns, shape.clock.names, unit=shape.clock.unit)
    clock = [table.columns.pop(name) for name in shape.clock.names]
    kept = stamps.valid
    if table.is_open and len(kept) > 1 and (not kept[-1] or _ends_half_written(table, shape)):
        reading.leave_out(table.place(len(kept) - 1), "it is only half written")
        stamps, kept = stamps.take(slice(-1)), kept[:-1]
        table.columns = {name: column[:-1] for name, column in table.columns.items()}
    if not kept.all():
        _check_untimed(table, shape, clock, kept, reading)
    if stamps.kind == "yearless" and (days := design_day_rows(stamps.values[kept])):
        reading.leave_out(f"the first {counted(days, 'row')}", "they are design days")
        kept = kept & (np.cumsum(kept) > days)
    if not kept.all():
        stamps, table.lines = stamps.take(kept), np.asarray(table.lines)[: len(kept)][kept]
        table.columns = {name: column.filter(pa.array(kept)) for name, column in table.columns.items()}
    # Only the order of the rows tells when a time of day passes midnight.
    return (
        replace(stamps, values=place(stamps, None).values, kind="duration") if stamps.kind == "time of day" else stamps
    )


def _ends_half_written(table: Table, shape: Shape) -> bool:
    """Whether the last row's last cell is blank where it should not be, or only the start of a word above it."""
    name = next(name for name in reversed(table.columns) if name not in shape.spare)
    cells = text_of(table.columns[name][-1000:]).to_pylist()
    last = cells[-1].strip()
    if not last:
        return name == shape.main or name in shape.points
    is_start = last not in cells[:-1] and any(cell.strip().startswith(last) for cell in cells[:-1])
    return last in "+-." or (is_start and not re.fullmatch(r"[-+\d.,]+", last))


def _check_untimed(table: Table, shape: Shape, clock: list[pa.ChunkedArray], valid: Mask, reading: Reading) -> None:
    """A row without a time must be blank, or part of a footer such as a row of totals."""
    is_filled = np.logical_or.reduce([table.columns[name].is_valid().to_numpy() for name in shape.values])
    rows = np.flatnonzero(~valid & is_filled)
    if not len(rows):
        return
    texts = [" ".join(str(column[row].as_py() or "").strip() for column in clock) for row in rows[:_FOOTER_ROWS]]
    is_footer = rows[0] and len(rows) <= _FOOTER_ROWS and not valid[rows[0] :].any()
    if not is_footer or any(re.match(r"\s*\d", text) for text in texts):
        raise DataError(
            f"{table.place(rows[0])}: {texts[0][:40]!r} in column {shape.clock} is not a time. Correct or delete the "
            "row, or name another clock: --key time=NAME (keys=...)"
        )
    reading.leave_out(f"the last {counted(len(rows), 'row')}", "no time is given")


def _by_series(table: Table, shape: Shape, stamps: Stamps, options: Options, reading: Reading) -> Sheet:
    count, owners = len(stamps.values), (*shape.points, *shape.tags)
    cells, owner_of_row = _combinations([_distinct(table.columns.pop(name)) for name in owners], count)
    points = [".".join(each[: len(shape.points)]) for each in cells]
    if shape.points and (blank := [index for index, name in enumerate(points) if not name.strip(".")]):
        raise DataError(
            f"{table.place(int(np.argmax(np.isin(owner_of_row, blank))))} names no point in "
            f"{listing(map(repr, shape.points))}. Fill it in, or name the right column: --key point=NAME (keys=...)"
        )
    # NumPy sorts 16-bit numbers in linear time.
    order = (
        np.argsort(owner_of_row.astype(np.min_scalar_type(len(cells))), kind="stable") if owners else np.arange(count)
    )
    sides = {name for names in shape.statuses.values() for name in names} | set(shape.units.values())
    side_cells = {name: _distinct(table.columns[name]) for name in sides}
    is_sparse = {n: n != shape.main and len(shape.values) > 1 and table.columns[n].null_count for n in shape.values}
    filled = {name: table.columns[name].is_valid().to_numpy() for name in shape.values if is_sparse[name]}
    columns, table.columns = readings(table, shape.values, options, reading), {}
    series, counts, rows, numbers, codes, notes = list[Series](), [], [], [], [], {Note(): 0}
    for name in shape.values:
        # Here a blank cell is a row in which only other points were read.
        rows.append(order[filled[name][order]] if name in filled else order)
        sizes = np.bincount(owner_of_row[rows[-1]] if name in filled else owner_of_row, minlength=len(cells))
        for index in np.flatnonzero(sizes).tolist():
            own = ".".join(filter(None, (points[index], "" if name == shape.main else name)))
            tags = tuple(zip(shape.tags, cells[index][len(shape.points) :], strict=True))
            series.append(Series(own, tags, (name,) if len(shape.values) == len(cells) == 1 else ()))
        options.limits.check_features(len(series))
        counts.append(sizes[sizes > 0])
        in_name = _UNIT_IN_NAME.search(name) if name == shape.main else None
        unit = side_cells.get(shape.units.get(name, "")) or (
            [table.units.get(name) or (in_name and in_name[1]) or ""],
            None,
        )
        statuses = [side_cells[side] for side in shape.statuses.get(name, ())]
        its_notes, its_codes = _notes(column := columns.pop(name), unit, statuses)
        numbers.append(column.numbers[rows[-1]])
        known = np.array([notes.setdefault(note, len(notes)) for note in its_notes], np.int32)
        codes.append(known[its_codes[rows[-1]]] if len(known) > 1 else np.broadcast_to(known, len(rows[-1])))
    rows, is_in_order = _joined(rows), bool((stamps.values[1:] >= stamps.values[:-1]).all())
    return Sheet(
        series,
        np.concatenate(counts),
        stamps.take(rows),
        _joined(numbers),
        list(notes),
        np.concatenate(codes) if len(notes) > 1 else None,
        None if is_in_order or len(series) == 1 else rows.astype(np.int32),
    )


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _distinct(column: Any) -> tuple[list[str], Codes | None]:
    """The different cells of a column, trimmed, and which of them each row has. None if all have the same."""
    if column is None:
        return [""], None
    texts, codes = encoded(text_of(column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])))
    trimmed, same = encoded(pa.chunked_array([pc.utf8_trim_whitespace(texts)]))
    cells = [as_text(cell) for cell in trimmed.to_pylist()]
    return cells, None if len(cells) == 1 else codes if len(trimmed) == len(texts) else same[codes]


def _combinations(columns: Sequence[tuple[list[str], Codes | None]], count: int) -> tuple[list[tuple[str, ...]], Codes]:
    """The different rows of these columns, and which of them each of `count` rows is."""
    found: list[tuple[str, ...]] = [()]
    joint: Codes | None = None
    for cells, codes in columns:
        if codes is None or joint is None:
            found, joint = [(*row, cell) for row in found for cell in cells], joint if codes is None else codes
        else:
            pairs, joint = encoded(pa.chunked_array([joint.astype(np.int64) * len(cells) + codes]))
            found = [(*found[pair // len(cells)], cells[pair % len(cells)]) for pair in pairs.to_pylist()]
    return found, np.zeros(count, np.int8) if joint is None else joint


def _notes(
    cells: Cells, unit: tuple[list[str], Codes | None], statuses: list[tuple[list[str], Codes | None]]
) -> tuple[list[Note], Codes]:
    """Text is a word where the cell has no number, and else its unit."""
    is_word = (["", "word"], np.isnan(cells.numbers).view(np.int8)) if cells.text is not None else _distinct(None)
    columns = [is_word, _distinct(cells.text), unit, _distinct(cells.status), *statuses]
    found, codes = _combinations(columns, len(cells.numbers))
    return [
        Note(text if word else "", "" if word else text or beside, tuple(filter(None, marks)))
        for word, text, beside, *marks in found
    ], codes
