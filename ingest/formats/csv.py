"""CSV as people and spreadsheets save it. Arrow parses it; `cells` says what the cells mean."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...schema.errors import DataError
from ..arrays import Arrays
from ..detect.names import recognised
from ..options import Options
from .base import Format
from .compressed import suffixed_within
from .screening import check_header
from .tables.grid import UnevenRowError, checked_names, tidy_table
from .tables.header import HEAD_ROWS, SPACES, Header, Likeness, find_header, named_width
from .tables.steps import steps_of
from .tables.table import Table
from .text import TextFile, measure_text

SUFFIXES = (".csv", ".tsv")
LINE_BYTES = 16 << 20

# Semicolons first: under a header of one column, a comma is then a decimal mark.
_DELIMITERS = (";", "\t", "|", ",", SPACES)
_BLOCK_BYTES = 16 << 20
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


def read(path: Path, options: Options) -> Iterator[Arrays]:
    is_plain = path.name.lower().endswith(SUFFIXES)
    table = load_csv(
        path,
        options,
        lambda cells: recognised(cells, options.keys),
        lambda names: check_header(names, options, needs_both=not is_plain),
    )
    yield steps_of(table, options)


def load_csv(
    path: Path,
    options: Options,
    likeness: Likeness | None = None,
    check_names: Callable[[list[str]], object] | None = None,
    header: Header | None = None,
) -> Table:
    """`check_names` sees the names before the rest of the file is parsed. `header` is found unless it is given."""
    text = measure_text(path, options, LINE_BYTES)
    with text.open() as file:
        head = _head(file)
    marks = [mark for mark in _DELIMITERS if mark == _DELIMITERS[0] or any(mark in line for line in head)]
    header = header or find_header({mark: [_cells(line, mark) for line in head] for mark in marks}, likeness)
    delimiter = header.delimiter
    names, *below = (cells for cells in _records(head[header.row :], delimiter) if any(cells))
    names = checked_names(names, header.has_names, options.limits, check_names)
    # Some programs end each row of values, but not the header, with a delimiter; others do the opposite.
    width = len(below[0]) if below and named_width(below[0]) <= named_width(names) <= len(below[0]) else len(names)
    with text.open() as file:
        for _ in range(header.row):
            file.readline()
        columns, lines = _parse(file, text, delimiter, names, width, header.row)
    table = tidy_table(columns, lines, names, header.has_names, delimiter)
    table.notes += text.notes
    table.warnings += text.warnings
    return table


def _head(file: TextIO) -> list[str]:
    lines, size = [], 0
    while size < LINE_BYTES and len(lines) < HEAD_ROWS and (line := file.readline()):
        lines.append(line)
        size += len(line)
    return [lines[0].removeprefix("\ufeff"), *lines[1:]] if lines else []


def _cells(line: str, delimiter: str) -> list[str]:
    return next(iter(_records([line], delimiter)), [])


def _records(lines: list[str], delimiter: str) -> list[list[str]]:
    """The trimmed cells of a few lines."""
    if csv.field_size_limit() < 2 * LINE_BYTES:
        csv.field_size_limit(2 * LINE_BYTES)
    if delimiter == SPACES:
        lines = [_without_padding(line, delimiter) for line in lines]
    return [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]


def _without_padding(lines: str, delimiter: str) -> str:
    """Arrow takes each space for part of a cell, so that a quote after one would not open a quoted cell."""
    if delimiter == SPACES:
        # numpy.savetxt puts "# " before its header.
        return re.sub(rf"({_QUOTED})|(?<![^\r\n])#? +| +(?![^ \r\n])", r"\1", lines)
    if ' "' not in lines:
        return lines
    return re.sub(rf"(?<![^{re.escape(delimiter)}\r\n]) *({_QUOTED})", r"\1", lines)


class _Utf8Lines(io.RawIOBase):
    """A text file as the UTF-8 bytes that Arrow reads, some whole lines at a time."""

    def __init__(self, file: TextIO, delimiter: str) -> None:
        self._file, self._delimiter = file, delimiter
        self._is_first = True

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        lines = self._file.read(size) + self._file.readline()
        if self._is_first:
            lines, self._is_first = lines.removeprefix("\ufeff"), False
        if "\0" in lines:
            raise DataError("it is not text: it has NUL bytes. Save it as UTF-8 CSV, or name its format with --format.")
        if lines and not lines.endswith(("\n", "\r")):
            lines += "\n"
        return _without_padding(lines, self._delimiter).encode()


def _parse(
    file: TextIO, text: TextFile, delimiter: str, names: list[str], width: int, skipped: int
) -> tuple[list[pa.ChunkedArray], Any]:
    """`width` columns of strings, from the header on, and the line of each row."""
    uneven: list[tuple[int, list[str]]] = []
    misfits: list[tuple[int, int]] = []
    needed = named_width(names)

    def set_aside(row: Any) -> str:
        cells = next(iter(_records([row.text], delimiter)), [])
        if any(cells) and (len(cells) < needed or any(cells[needed:])):
            misfits.append((row.number, len(cells)))
            return "error"
        uneven.append((row.number, (cells + [""] * width)[:width]))
        return "skip"

    columns = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            _Utf8Lines(file, delimiter),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=columns),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=text.has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(columns, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if misfits:
            raise UnevenRowError(skipped + misfits[0][0], misfits[0][1], needed) from None
        if "straddl" in str(error):
            raise DataError('it has a quote (") that is never closed. Close it, or remove it.') from None
        raise
    lines: Any = range(skipped + 1, skipped + 1 + len(table) + len(uneven))
    if uneven:
        table, lines = _with_uneven_rows(table, uneven, skipped)
    if text.has_quotes and len(table) and re.fullmatch(r"(?s).*[\r\n].*\S.*\n", table[-1][-1].as_py() or ""):
        raise DataError(f'line {lines[-1]} has a quote (") that is never closed. Close it, or remove it.')
    return table.columns, lines


def _with_uneven_rows(table: pa.Table, uneven: list[tuple[int, list[str]]], skipped: int) -> tuple[pa.Table, Any]:
    """Puts back the rows that differ from the rest only in how many empty cells they end with."""
    lines = np.delete(np.arange(1, len(table) + len(uneven) + 1), [number - 1 for number, _ in uneven])
    if kept := [(number, cells) for number, cells in uneven if any(cells)]:
        rows = zip(*(cells for _, cells in kept), strict=True)
        added = pa.table([pa.array([cell or None for cell in row], pa.string()) for row in rows], table.column_names)
        lines = np.concatenate([[number for number, _ in kept], lines])
        table = pa.concat_tables([added, table])
        if (np.diff(lines) < 0).any():
            order = np.argsort(lines, kind="stable")
            table, lines = table.take(order), lines[order]
    return table, lines + skipped


FORMAT = Format("csv", suffixed_within(*SUFFIXES), read, signatures=())
