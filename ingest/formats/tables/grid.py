"""From the rows below a header, as in a CSV file or a sheet, to a table of named columns."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....schema.errors import DataError, listing
from ....schema.words import word_values
from ...options import Options
from ...questions import Answer, Question
from ...reading import Reading
from .header import HEAD_ROWS, Header
from .names import numbered
from .numerals import plain_numbers
from .rows import (
    VALUE,
    Row,
    Words,
    filled,
    is_labelled,
    is_summary,
    is_units,
    is_value,
    is_word,
    lead,
    named_width,
    share_names,
    shown,
)
from .strings import mask_of, pc, text_scalar, trimmed
from .table import Table
from .widths import UnevenRowError, check_short_rows

_WHOLE_VALUE = rf"^\s*{VALUE}\s*$"
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_FEWEST_SUMMED = 4
_ANNOTATIONS = ("#group", "#datatype", "#default")
_RULE_OR_PAGE = re.compile(r"[\W_]{3,}|page \d+( ?(of|/) ?\d+)?", re.I)


@dataclass
class Grid:
    """Columns of strings from a table's first row of values on, with null for a blank cell, and each row's line."""

    columns: list[pa.ChunkedArray]
    lines: Any
    widths: NDArray[np.int32] | None = None
    """How many cells each line has. None if all have one for each column."""
    sheet: str = ""
    is_open: bool = False
    """The last line has no line end."""

    def rows(self, rows: Any) -> list[Row]:
        columns = (_taken(column, rows).to_pylist() for column in self.columns)
        return [[(cell or "").strip() for cell in cells] for cells in zip(*columns, strict=True)]

    def place(self, lines: list[int]) -> str:
        spans = [[line for _, line in run] for _, run in itertools.groupby(enumerate(lines), lambda p: p[1] - p[0])]
        spelt = listing((f"{span[0]}-{span[-1]}" if len(span) > 1 else span[0] for span in spans), 4)
        many = "s" if len(lines) > 1 else ""
        return f"row{many} {spelt} of the sheet {self.sheet!r}" if self.sheet else f"line{many} {spelt}"


def tidy_table(grid: Grid, header: Header, options: Options, reading: Reading) -> Table:
    """Takes out the rows that hold no step or reading, and states their fate. `grid` is used up."""
    _state_head(grid, header, reading)
    body = _Body(grid, header, options)
    body.sort_rows()
    for cause, rows in body.left_out.items():
        reading.leave_out(grid.place(sorted(int(grid.lines[row]) for row in rows)), cause)
    table = Table({}, (), True, header.delimiter, bool(header.delimiter), grid.sheet, body.units, grid.is_open)
    if body.is_cut_off():
        table.cut_off, table.is_open, body.keep[-1] = grid.lines[-1], False, False
    keep, lines = body.keep, grid.lines
    start = int(keep.argmax()) if keep.any() else len(keep)
    table.lines = lines[start:] if keep[start:].all() else np.asarray(lines, np.int64)[keep]
    parts = []
    for (first, names), (stop, _) in itertools.pairwise([*body.parts, (len(keep), [])]):
        kept = keep[first:stop]
        columns = [column[first:stop] for column in grid.columns]
        if stop == len(keep):
            grid.columns.clear()  # Each column's text is then freed as soon as it is copied.
        columns = [_kept(columns.pop(0), kept) for _ in range(len(columns))]
        own_lines = table.lines[keep[:first].sum() :][: kept.sum()]
        if grid.widths is not None:
            check_short_rows(columns, own_lines, grid.widths[first:stop][kept], names, header, options, reading)
        parts.append(_named(columns, own_lines, names, header))
    joined = pa.concat_tables(parts, promote_options="default")
    options.limits.check_features(joined.num_columns // 2)
    table.columns = dict(zip(joined.column_names, joined.columns, strict=True))
    return table


def _state_head(grid: Grid, header: Header, reading: Reading) -> None:
    if header.line is None:
        reading.notes.add("it has no header, so its columns are named column_1, column_2 and so on")
    for name, point in header.legend.items():
        reading.fate(f"the legend's {name}", f"the name {point!r}")
    others = [(line, cells) for line, cells in header.above if line != header.line]
    if units := [line for line, cells in others if cells is header.units]:
        reading.fate(grid.place(units), "the units of the columns")
    others = [(line, cells) for line, cells in others if line not in units]
    if titles := [line for line, cells in others if not any(map(is_value, cells))]:
        reading.fate(grid.place(titles), "a title, or more of the header")
    if settings := [line for line, cells in others if any(map(is_value, cells))]:
        reading.leave_out(grid.place(settings), "the table begins below")


class _Body:
    """Sorts the rows into those to `keep`, and the others. Each of `parts` is a first row and the names from it on."""

    def __init__(self, grid: Grid, header: Header, options: Options) -> None:
        self._grid, self._header, self._rules = grid, header, options.rules
        self._words = word_values(options.values)
        self._key = (header.value_columns or [0])[0]
        self._above = {tuple(cells[: named_width(cells)]): line for line, cells in header.above}
        self._names: dict[int, set[str]] = {}
        self.keep = np.ones(len(grid.lines), bool)
        self.parts = [(0, header.names)]
        self.units = _units(header.names, header.units)
        self.left_out: dict[str, list[int]] = {}

    def sort_rows(self) -> None:
        blank, odd = self._odd_rows()
        self.keep[blank] = False
        self._drop_footer()
        odd = odd[self.keep[odd]]
        remarks: dict[int, Row] = {}
        named_at = -2
        for row, cells in zip(odd.tolist(), self._grid.rows(odd) if len(odd) else [], strict=True):
            cells = cells[: named_width(cells)]
            if self._is_header(cells):
                named_at = row
                names = self._header.names if tuple(cells) in self._above else cells
                self.parts += [(row, names)] if names != self.parts[-1][1] else []
            elif named_at == row - 1 and is_units(cells) and any(is_word(cell, self._words) for cell in cells):
                self._add_units(row, cells)
            elif tuple(cells) in self._above or _is_meaningless(cells, self._words):
                pass
            elif is_summary(cells) and cells.index(lead(cells)) in self._header.value_columns:
                self.left_out.setdefault("it sums up other rows", []).append(row)
            elif self._is_remark(cells):
                remarks[row] = cells
            elif self._begins_table(row, cells):
                self._end_at(row, cells)
                break
            else:
                continue
            self.keep[row] = False
        self._drop_remarks(remarks)

    def is_cut_off(self) -> bool:
        """Whether the file ends within its last row, which is then shorter than any other."""
        widths = self._grid.widths
        if widths is None or not (self._grid.is_open and self.keep[-1:].any()) or self._rules.ragged:
            return False
        return widths[-1] < len(self.parts[-1][1]) and not (widths[:-1][self.keep[:-1]] == widths[-1]).any()

    def _odd_rows(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The empty rows, and those that may hold no values. One column rules out nearly all, so this is quick."""
        key = self._grid.columns[self._key]
        rows, cells = _without_values(key)
        is_gap = _is_among(cells, self._words)
        is_blank, has_value = is_gap.copy(), np.zeros(len(rows), bool)
        for column in self._grid.columns:
            if len(unsure := np.flatnonzero(is_gap & ~has_value)):
                taken = _taken(column, rows[unsure])
                is_blank[unsure] &= ~_is_filled(taken)
                has_value[unsure] = mask_of(pc.match_substring_regex(taken, _WHOLE_VALUE))
        odd = rows[~is_blank & ~has_value] if self._header.value_columns else rows[:0]
        captions = [cells[self._key] for cells in self._above if self._key < len(cells)]
        if not self._header.value_columns or any(map(is_value, captions)):
            # Copies of the header then look like any other row.
            odd = np.union1d(odd, np.flatnonzero(_is_among(key, map(str.lower, captions))))
        return rows[is_blank], odd

    def _drop_footer(self) -> None:
        """From the first row that is surely no values, among the last rows that begin with a word."""
        rows, lines = np.flatnonzero(self.keep)[-HEAD_ROWS:].tolist(), self._grid.lines
        start = None
        for above, row in reversed(list(itertools.pairwise(rows))):
            (cells,) = self._grid.rows([row])
            gap, is_worded = lines[row] - lines[above], is_word(lead(cells), self._words)
            is_misplaced = is_worded and cells.index(lead(cells)) in self._header.value_columns
            is_short = filled(cells) == 2 < len(self._header.names) or not any(map(is_value, cells))
            is_note = is_short and (gap > 1 or self._header.has_clock) and not self._is_header(cells)
            is_timed = self._header.has_clock and is_value(cells[self._key])
            if (
                (filled(cells) == 1 < len(self._header.names) and gap > HEAD_ROWS)
                or (is_worded and self._is_remark(cells))
                or (is_misplaced and (is_note or is_summary(cells)))
                or (is_summary(cells, totals_only=True) and not (is_timed or self._is_name(cells)))
                or ((gap > 1 or not cells[0]) and not is_timed and self._sums_up(row, cells))
            ):
                start = row
            elif not is_misplaced:
                break
        if start is not None:
            self.left_out["the table ends above"] = [row for row in rows if row >= start]
            self.keep[start:] = False

    def _sums_up(self, row: int, cells: Row) -> bool:
        """Whether a row without a caption holds only the sums or means of the rows above it."""
        numbers = {at: cell for at, cell in enumerate(cells) if cell}
        if row < _FEWEST_SUMMED or not all(_PLAIN_NUMBER.fullmatch(cell) for cell in numbers.values()):
            return False
        has_variety = False
        for at, cell in numbers.items():
            above = plain_numbers(_kept(self._grid.columns[at][:row], self.keep[:row]), "," if "," in cell else ".")
            if above is None or not len(above := above[~np.isnan(above)]):
                return False
            # As written, it may be rounded.
            rounding = 0.51 / 10 ** len(cell.replace(",", ".").partition(".")[2])
            within = max(min(rounding, float(above.std()) / 10), 1e-12 * float(np.abs(above).sum()))
            if np.abs(np.array([above.sum(), above.mean()]) - float(cell.replace(",", "."))).min() > within:
                return False
            has_variety = has_variety or (len(np.unique(above)) > 2 and float(cell.replace(",", ".")) not in above)
        return has_variety

    def _is_name(self, cells: Row) -> bool:
        """Whether the row begins with a name that other rows have too, such as that of a meter or a policy."""
        at = cells.index(lead(cells))
        if at not in self._names and at not in self._header.value_columns:
            counts = pc.value_counts(trimmed(self._grid.columns[at]))
            self._names[at] = set(counts.field(0).filter(counts.field(1).to_numpy() > 1).to_pylist())
        return cells[at] in self._names.get(at, ())

    def _is_header(self, cells: Row) -> bool:
        if tuple(cells) in self._above:
            return self._above[tuple(cells)] == self._header.line
        return share_names(cells, self.parts[-1][1]) and not any(map(is_value, cells))

    def _is_remark(self, cells: Row) -> bool:
        if not self._header.value_columns or (self._key < len(cells) and is_value(cells[self._key])):
            return False
        is_alone = filled(cells) == 1 < len(self._header.names) and is_word(lead(cells), self._words)
        return (is_labelled(cells) or is_alone) and not self._is_name(cells)

    def _begins_table(self, row: int, cells: Row) -> bool:
        lines = self._grid.lines
        is_apart = row > 0 and (not self.keep[row - 1] or lines[row] - lines[row - 1] > 1)
        is_names = filled(cells) > 1 and all(is_word(cell, self._words) for cell in cells if cell)
        return bool(self._header.value_columns) and is_names and (is_apart or len(cells) != len(self.parts[-1][1]))

    def _end_at(self, row: int, cells: Row) -> None:
        line = int(self._grid.lines[row])
        if not self._rules.first_table:
            raise Question(
                f"another table begins at {self._grid.place([line])}, with {shown(cells)}. To keep both, save each in "
                "a file of its own.",
                [
                    Answer("read the table above it", rules={"first_table": True}),
                    Answer("read that table", rules={"header_line": line}),
                ],
            )
        self.left_out["another table begins there"] = (row + np.flatnonzero(self.keep[row:])).tolist()
        self.keep[row:] = False

    def _add_units(self, row: int, cells: Row) -> None:
        for name, unit in _units(self.parts[-1][1], cells).items():
            if self.units.setdefault(name, unit) != unit:
                raise DataError(
                    f"at {self._grid.place([int(self._grid.lines[row])])}, the unit of {name!r} changes from "
                    f"{self.units[name]} to {unit}. Save each part in a file of its own."
                )

    def _drop_remarks(self, remarks: dict[int, Row]) -> None:
        if not remarks:
            return
        row, cells = next(iter(remarks.items()))
        if not self._rules.remarks and self.keep[row:].any():
            raise Question(
                f"{self._grid.place([int(self._grid.lines[row])])} has the text {shown(cells)} between rows of values. "
                "If it says whose rows follow, save each part in a file of its own.",
                [Answer("such lines mean nothing", rules={"remarks": True})],
            )
        self.left_out["it is text between the rows"] = list(remarks)


def _without_values(cells: pa.ChunkedArray) -> tuple[NDArray[np.int64], pa.ChunkedArray]:
    """The rows whose cells are no values, and those cells. A pattern is slow, so first digits are looked for."""
    rows = np.arange(len(cells))
    for start in ("", "-", " ", None):
        if not len(rows):
            break
        if start is None:
            found = pc.match_substring_regex(cells, _WHOLE_VALUE)
        else:
            found = pc.and_(pc.greater_equal(cells, text_scalar(f"{start}0")), pc.less(cells, text_scalar(f"{start}:")))
        others = ~mask_of(found)
        rows, cells = rows[others], _kept(cells, others)
    return rows, cells


def _is_among(cells: pa.ChunkedArray, words: Iterable[str]) -> NDArray[np.bool_]:
    """In any letter case. Null is the empty word."""
    if not len(cells):
        return np.zeros(0, bool)
    lower = pc.utf8_lower(trimmed(cells.fill_null(text_scalar(""))))
    return mask_of(pc.is_in(lower, pa.array(list(words), pa.string())))


def _is_meaningless(cells: Row, words: Words) -> bool:
    """InfluxDB's annotations, a ruled line or a page number."""
    is_gaps = all(cell.lower() in words for cell in cells)
    return lead(cells) in _ANNOTATIONS or (not is_gaps and _RULE_OR_PAGE.fullmatch("".join(cells)) is not None)


def _units(names: Row, cells: Row) -> dict[str, str]:
    return {name: unit for name, unit in zip(_distinct(numbered(names)), cells, strict=False) if unit.strip("-:[]()")}


def _distinct(names: Row) -> Row:
    """A log may have a column Time for each point. They become Time, Time.1 and so on."""
    seen, taken, result = Counter[str](), set(names), []
    for name in names:
        spellings = (f"{name}.{count}" for count in itertools.count(seen[name]))
        result.append(next(s for s in spellings if s not in taken) if seen[name] else name)
        taken.add(result[-1])
        seen[name] += 1
    return result


def _named(columns: list[pa.ChunkedArray], lines: Any, names: Row, header: Header) -> pa.Table:
    """A column without a name is kept if it has anything in it."""
    padded, found = (names + [""] * len(columns))[: len(columns)], {}
    for index, (name, column) in enumerate(zip(_distinct(numbered(padded)), columns, strict=True)):
        rows = np.flatnonzero([] if padded[index] else _is_filled(column))
        if len(rows) and index >= len(names) and header.delimiter:
            width = max(at for at, other in enumerate(columns) if (other[int(rows[0])].as_py() or "").strip()) + 1
            raise UnevenRowError(lines[rows[0]], width, len(names))
        if padded[index] or len(rows):
            found[name] = column
    return pa.table(found)


def _is_filled(cells: pa.ChunkedArray) -> NDArray[np.bool_]:
    return mask_of(pc.not_equal(trimmed(cells), text_scalar("")))


def _taken(column: pa.ChunkedArray, rows: Any) -> pa.ChunkedArray:
    """`rows` rise. Arrow's own `take` would first copy all the chunks into one."""
    if len(rows) == 1:
        return column[int(rows[0]) : int(rows[0]) + 1]
    keep = np.zeros(len(column), bool)
    keep[rows] = True
    return _kept(column, keep)


def _kept(column: pa.ChunkedArray, keep: NDArray[np.bool_]) -> pa.ChunkedArray:
    """Copies only the chunks that lose a row."""
    chunks, start = [], 0
    for chunk in column.chunks:
        mask = keep[start : start + len(chunk)]
        if mask.any():
            chunks.append(chunk if mask.all() else chunk.filter(pa.array(mask)))
        start += len(chunk)
    return pa.chunked_array(chunks, pa.string())
