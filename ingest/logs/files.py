"""One exported file of a log: from its table to each point's readings."""

import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError, counted, listing
from ...schema.layout import NAIVE
from ..arrays import NotTrajectoriesError
from ..detect.clock_columns import day_doubt, read_stamps
from ..detect.clock_jumps import design_day_rows
from ..detect.clock_text import Stamps, encoded
from ..detect.clock_units import time_text, usual_step
from ..detect.clock_zones import daylight_saving_jumps, daylight_saving_warning, place
from ..formats.tables.strings import encoded as distinct_cells
from ..formats.tables.table import Table, is_string
from ..formats.tables.written import Cells, readings
from ..formats.values import without_sentinels
from ..formats.values import word_values as known_words
from ..options import Options
from ..reading import Reading
from .features import names_point
from .readings import Readings, Values, in_order
from .shapes import Shape, find_shape

pc: Any = pyarrow.compute  # Its functions are made at import, so a type checker cannot see them.

_MOST_WORDS = 12
_FOOTER_ROWS = 10
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*)?(\.(gz|bz2|xz|zst|zip))?$", re.I)


@dataclass
class Point:
    """`rows` are the file's rows that hold its readings, and `values` is the whole column."""

    rows: Indices | slice
    values: Values
    words: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """Those words that stand for no number."""
    first_unknown: str = ""


@dataclass
class LogFile:
    """A file whose times are still as written, since other files may tell how to read them."""

    shape: Shape
    stamps: Stamps
    series: NDArray[np.int32] | None
    points: dict[str, Point]
    notes: list[str]
    warnings: list[str]
    repeats: int = 0
    conflicts: int = 0


def joined(tables: list[Table]) -> Table:
    """The longest sheet, with any others that have the same columns."""
    longest = max(tables, key=lambda table: len(table.lines))
    alike = [table for table in tables if list(table.columns) == list(longest.columns)]
    if len(alike) > 1:
        longest.columns = {
            n: pa.chunked_array([c for t in alike for c in t.columns[n].chunks]) for n in longest.columns
        }
        longest.lines = np.concatenate([table.lines for table in alike])
    return longest


def _mapped(cells: Cells, options: Options) -> tuple[Values, Mask]:
    """The values, and which cells are words that stand for no number."""
    values, unknown = cells.numbers, np.zeros(len(cells.numbers), bool)
    if cells.text is not None:
        (texts, codes), words = distinct_cells(cells.text), known_words(options.values)
        lower = [(text or "").lower() for text in texts.to_pylist()]
        unknown = np.isnan(values) & np.array([word not in words for word in lower])[codes]
        values = np.where(np.isnan(values), np.array([words.get(word, np.nan) for word in lower])[codes], values)
    return without_sentinels(values, options.values), unknown


def read_log_file(table: Table, file_name: str, options: Options, reading: Reading) -> LogFile:
    """The table is emptied on the way, to free its text."""
    columns = table.columns
    if not columns or not len(next(iter(columns.values()))):
        raise NotTrajectoriesError("it has no readings.")
    shape = find_shape(columns, options.keys)
    notes, warnings = list[str](), list[str]()
    if shape.clock.rivals:
        rival = shape.clock.rivals[0]
        warnings.append(
            f"{shape.clock} was taken as the clock, but {rival!r} could be it. Name the one at which a reading was "
            f"known: --key {shlex.quote('time=' + rival)} (keys=...)"
        )
    if unused := [name for name in columns if name not in (*shape.clock.names, *shape.points, *shape.values)]:
        notes.append(f"left out: the columns {listing(map(repr, unused))}")
    stamps = read_stamps(columns, shape.clock.names, options.day_first)
    kept = _rows_with_times(table, shape, stamps, notes)
    table.columns = columns = {name: columns[name][kept] for name in (*shape.points, *shape.values)}
    table.lines, stamps = table.lines[kept], stamps.take(kept)
    names, series = _series(table, shape.points) if shape.points else ([""], None)
    options.limits.check_features(len(names) * len(shape.values))
    groups = _groups(series, len(names))
    points: dict[str, Point] = {}
    for column, cells in readings(table, shape.values, options, reading).items():
        values, unknown = _mapped(cells, options)
        values = np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values
        # In a wide table a blank cell is a row in which only other points were read.
        is_sparse = len(shape.values) > 1 and columns[column].null_count
        filled = columns[column].is_valid().to_numpy() if is_sparse else None
        worded = _worded(columns[column], unknown, lists_all=options.dry_run)
        for name, rows in zip(names, groups, strict=True):
            if filled is not None:
                rows = np.flatnonzero(filled) if isinstance(rows, slice) else rows[filled[rows]]
            if isinstance(rows, slice) or len(rows):
                full = column if not name else name if len(shape.values) == 1 else f"{name}.{column}"
                points[full] = _point(columns[column], rows, values, worded, unknown, table.place)
    if len(points) == 1:
        stem, (own, point) = _SUFFIXES.sub("", file_name, count=1), points.popitem()
        by_stem = shape.is_unnamed or names_point(options.keys, stem) > names_point(options.keys, own)
        points[stem if by_stem else own] = point
    table.columns = {}
    return LogFile(shape, stamps, series, points, notes, warnings)


def _rows_with_times(table: Table, shape: Shape, stamps: Stamps, notes: list[str]) -> slice:
    """All but a footer, such as a row of totals, and a simulation's design days."""
    end = len(stamps.valid)
    if not stamps.valid.all():
        end = int(np.argmin(stamps.valid))
        cells = [table.columns[name][end : end + _FOOTER_ROWS].to_pylist() for name in shape.clock.names]
        is_footer = end and len(stamps.valid) - end <= _FOOTER_ROWS and not stamps.valid[end:].any()
        if not is_footer or any(re.match(r"\s*\d", str(cell)) for column in cells for cell in column):
            text = " ".join(str(column[0] or "").strip() for column in cells)[:40]
            raise DataError(
                f"{table.place(end)}: {text!r} in column {shape.clock} is not a time. Correct or delete the row, or "
                "name another clock: --key time=NAME (keys=...)"
            )
        notes.append(f"left out: the last {counted(len(stamps.valid) - end, 'row')}, without a time")
    start = design_day_rows(stamps.values[:end]) if stamps.kind == "yearless" else 0
    if start:
        notes.append(f"left out: the first {counted(start, 'row')}, which are design days")
    return slice(start, end)


def _series(table: Table, columns: tuple[str, ...]) -> tuple[list[str], NDArray[np.int32]]:
    """The names of a long table's points, and which of them each row has."""
    parts = [table.columns[name].cast(pa.string()) for name in columns]
    joined = parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(pc.utf8_trim_whitespace, parts), ".")
    texts, codes = encoded(pc.fill_null(joined, "") if joined.null_count else joined)
    names, same = encoded(pa.chunked_array([pc.utf8_trim_whitespace(texts)]))
    codes = codes if len(names) == len(texts) else same[codes]
    if (blank := pc.index(names, "").as_py()) >= 0:
        raise DataError(
            f"{table.place(int(np.argmax(codes == blank)))} names no point in {listing(map(repr, columns))}. Fill it "
            "in, or name the right column: --key point=NAME (keys=...)"
        )
    return names.to_pylist(), codes


def _groups(series: NDArray[np.int32] | None, count: int) -> list[Any]:
    if series is None:
        return [slice(None)]
    # NumPy sorts 16-bit numbers in linear time.
    order = np.argsort(series.astype(np.min_scalar_type(count)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(series, minlength=count))[:-1])


def _worded(column: pa.ChunkedArray, unknown: Mask, *, lists_all: bool) -> Mask | None:
    if lists_all and is_string(column.type):
        unknown = unknown | pc.match_substring_regex(column, r"^\D*[^\d\s]\D*$").fill_null(False).to_numpy()
    return unknown if unknown.any() else None


def _point(
    column: pa.ChunkedArray,
    rows: Indices | slice,
    values: Values,
    worded: Mask | None,
    unknown: Mask,
    place_of: Callable[[int], str],
) -> Point:
    if worded is None:
        return Point(rows, values)

    def marked(mask: Mask) -> Indices:
        return np.flatnonzero(mask) if isinstance(rows, slice) else rows[mask[rows]]

    def words(found: Indices) -> list[str]:
        distinct = column.take(found).unique()[:_MOST_WORDS].to_pylist() if len(found) else []
        return list(dict.fromkeys(word.strip()[:40] for word in distinct))

    strange = marked(unknown)
    return Point(rows, values, words(marked(worded)), words(strange), place_of(strange[0]) if len(strange) else "")


def check_words(file: LogFile, wanted: Collection[str]) -> None:
    for name in wanted:
        if words := file.points[name].unknown:
            guesses = {word: "none" if re.search(r"\d", word) else n for word, n in word_values(words[:4]).items()}
            flags = " ".join(f"--value {shlex.quote(f'{word}={value}')}" for word, value in guesses.items())
            raise DataError(
                f"{file.points[name].first_unknown}: the point {name!r} has words that stand for no number: "
                f"{listing(map(repr, words), 6)}. Give each its value, or none for a gap: {flags} (values=...)"
            )


def word_values(words: Collection[str]) -> dict[str, int]:
    """Numbers to suggest: zero for a word that sounds like off, and the others counted from one."""
    off = [word for word in words if re.match(r"un|not?\b|clos|stop|dis|idle|vacant|normal", word, re.I)][:1]
    return {word: number for number, word in enumerate([*off, *sorted(set(words) - set(off))], 0 if off else 1)}


def placed_readings(
    file: LogFile, wanted: Collection[str], day_first: bool | None, timezone: str | None
) -> tuple[str, dict[str, Readings]]:
    """The kind of clock and the readings of these points. What there is to say of them is added to `file`."""
    if file.stamps.swapped is not None and day_first is None:
        raise DataError(day_doubt(file.stamps))
    clock = place(file.stamps.settled(bool(day_first)), timezone, file.series)
    file.warnings += clock.warnings
    found, change, clash = {}, None, None
    for name in wanted:
        point = file.points[name]
        times = clock.values[point.rows]
        merged = in_order(times, point.values[point.rows])
        found[name] = merged.readings
        file.repeats += merged.repeats
        if clock.kind == NAIVE and change is None:
            change = _daylight_saving_change(times if times[0] <= times[-1] else times[::-1])
        if merged.conflict:
            file.conflicts += merged.conflict.count
            # Now and then a value changes twice within one tick of the clock.
            clash = clash or ((name, merged.conflict) if 5 * merged.conflict.count > len(merged.readings) else None)
    if change is not None:
        file.warnings.append(daylight_saving_warning(change))
    elif clash:
        file.warnings.append(
            f"{clash[0]!r} has {counted(clash[1].count, 'reading')} at the time of another with a different value, "
            f"first at {time_text(clash[1].time, clock.kind)}; the later row was taken. If they are different points, "
            "name the columns that tell them apart: --key point=A,B (keys=...)"
        )
    return clock.kind, found


def _daylight_saving_change(wall: Indices) -> int | None:
    """In a point that is logged on change, an hour more than usual means nothing."""
    steps = np.diff(wall[:1000])
    step = usual_step(steps)
    rows = daylight_saving_jumps(wall, step if step and np.mean(np.abs(steps - step) <= step / 4) > 0.5 else 0)
    return int(wall[rows[0]]) if len(rows) else None
