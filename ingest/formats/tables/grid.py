"""From a grid of text cells, as in a CSV file or a sheet, to a table of named columns."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....schema.errors import DataError, counted
from ....schema.layout import check_distinct
from ...options import Limits
from .header import HEAD_ROWS, is_units, is_value, named_width
from .strings import FALSE, TRUE, pc, text_scalar, trimmed
from .table import Table

_SUMMARY = re.compile(r"((grand )?totals?|sum|summe|gesamt|average|avg|mean|min(imum)?|max(imum)?):?", re.I)


class UnevenRowError(DataError):
    def __init__(self, line: int, values: int, names: int) -> None:
        super().__init__(
            f"line {line} has {counted(values, 'value')}, but the header has {counted(names, 'name')}. Give every "
            "column a name and every row a value for each; with decimal commas, separate by semicolons."
        )


def checked_names(
    cells: list[str], has_names: bool, limits: Limits, check: Callable[[list[str]], object] | None
) -> list[str]:
    """The header's names, or numbered ones for a file that begins with values."""
    limits.check_features(len(cells) // 2)  # A table may hold next_obs beside obs.
    names = cells if has_names else [f"column_{index + 1}" for index in range(named_width(cells))]
    if check:
        check([name for name in names if name])
    check_distinct([name for name in names if name])
    return names


def tidy_table(columns: list[pa.ChunkedArray], lines: Any, names: list[str], has_names: bool, delimiter: str) -> Table:
    """Takes out empty rows and columns, copies of the header, units and totals. `columns` is used up."""
    width = named_width(names)
    names = (names + [""] * len(columns))[: len(columns)]
    table = Table({}, lines, is_text=True, delimiter=delimiter, by_line=bool(delimiter))
    keep = np.ones(len(lines), bool)
    keep[_rows_among(columns, [[""] * len(columns), *[names] * has_names])] = False
    if has_names:
        first = int(keep.argmax())
        units = [(column[first].as_py() or "").strip() for column in columns] if keep.any() else []
        if units and is_units(units):
            keep[_rows_among(columns, [units])] = False
            table.notes.append("left out: the row of units below the header")
    else:
        table.notes.append("it has no header, so its columns are named column_1, column_2 and so on")
    if len(summaries := _summary_rows(columns[0], keep)):
        keep[summaries] = False
        table.notes.append("left out: the last rows, which give totals or averages")
    if not keep.all():
        start = int(keep.argmax())
        is_range = isinstance(lines, range) and keep[start:].all()
        table.lines = lines[start:] if is_range else np.asarray(lines if len(lines) else [], np.int64)[keep]
    for index, name in enumerate(names):
        column = _kept(columns.pop(0), keep)
        filled = np.flatnonzero([] if name else ~_is(trimmed(column), ""))
        if len(filled) and index >= width and delimiter:
            raise UnevenRowError(table.lines[filled[0]], index + 1, width)
        if name or len(filled):
            table.columns[name or f"column_{index + 1}"] = column
    return table


def _summary_rows(first_column: pa.ChunkedArray, keep: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The last rows, if they begin with a word such as Total where the rows above have numbers or times."""
    rows = np.flatnonzero(keep[-HEAD_ROWS:]) + max(len(keep) - HEAD_ROWS, 0)
    cells = [(cell or "").strip() for cell in first_column[len(keep) - len(keep[-HEAD_ROWS:]) :].to_pylist()]
    cells = [cell for cell, is_kept in zip(cells, keep[-HEAD_ROWS:], strict=True) if is_kept]
    while cells and _SUMMARY.fullmatch(cells[-1]):
        cells.pop()
    return rows[len(cells) :] if cells and is_value(cells[-1]) else rows[:0]


def _is(cells: Any, cell: str) -> NDArray[np.bool_]:
    return pc.equal(cells, text_scalar(cell)).fill_null(FALSE if cell else TRUE).to_numpy(zero_copy_only=False)


def _rows_among(columns: list[pa.ChunkedArray], wanted: list[list[str]]) -> NDArray[np.int64]:
    """Few rows get past the first column, so the others cost almost nothing."""
    found, offset = [np.zeros(0, np.int64)], 0
    for batch in pa.table(columns, list(map(str, range(len(columns))))).to_batches():
        first = trimmed(batch.column(0))
        for cells in wanted:
            rows = np.flatnonzero(_is(first, cells[0]))
            for index in range(1, len(cells)):
                if not len(rows):
                    break
                rows = rows[_is(trimmed(batch.column(index).take(rows)), cells[index])]
            found.append(rows + offset)
        offset += len(batch)
    return np.concatenate(found)


def _kept(column: pa.ChunkedArray, keep: NDArray[np.bool_]) -> pa.ChunkedArray:
    """Copies only the chunks that lose a row."""
    chunks, start = [], 0
    for chunk in column.chunks:
        mask = keep[start : start + len(chunk)]
        chunks.append(chunk if mask.all() else chunk.filter(pa.array(mask)))
        start += len(chunk)
    return pa.chunked_array(chunks, pa.string())
