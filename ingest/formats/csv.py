"""CSV as people and spreadsheets save it. Arrow parses it; `cells` says what the cells mean."""

import csv
import io
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...schema.errors import DataError
from ..arrays import Arrays, NotTrajectoriesError
from ..options import Options
from ..questions import Question, UnnamedError
from ..reading import Reading
from .base import Format
from .compressed import suffixed_within
from .tables.grid import Grid, tidy_table
from .tables.header import SPACES, Header, find_header
from .tables.names import Line
from .tables.rows import is_value
from .tables.steps import check_names, content_of
from .tables.table import Table
from .tables.widths import UnevenRowError
from .text import TextFile, measure_text

SUFFIXES = (".csv", ".tsv")
LINE_BYTES = 16 << 20

# Semicolons first: under a header of one column, a comma is then a decimal mark.
_DELIMITERS = (";", "\t", "|", ",", SPACES)
_BLOCK_BYTES = 16 << 20
_MOST_WIDTHS = 100
_MOST_WIDER_ROWS = 10_000  # More than any footer has. Each takes a call into Python.
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


def read(path: Path, options: Options, reading: Reading) -> Iterator[Table | Arrays]:
    is_plain = path.name.lower().endswith(SUFFIXES)

    def check(header: Header) -> None:
        check_names(header.names, options, reading, texts=header.texts, needs_both=not is_plain)

    yield content_of(load_csv(path, options, reading, check), options, reading)


def load_csv(
    path: Path,
    options: Options,
    reading: Reading,
    check: Callable[[Header], None] | None = None,
    *,
    names: list[str] | None = None,
) -> Table:
    """`check` sees the header before the rest of the file is parsed. `names` replace those that it has."""
    try:
        text = measure_text(path, options, LINE_BYTES)
    except Question as question:
        if check and not options.keys and _is_aside(path, question, options, reading, check):
            raise UnnamedError(question.text, question.answers) from None
        raise
    header = find_header(lambda count: _heads(text, count), options, reading)
    header = replace(header, names=names) if names else header
    if check:
        check(header)
    with text.open() as file:
        for _ in range(header.start - 1):
            file.readline()
        grid = _Parser(text, header, options).parse(file)
    cut_off = _drop_unclosed(grid) if text.has_quotes else None
    table = tidy_table(grid, header, options, reading)
    table.cut_off = table.cut_off or cut_off
    return table


def _is_aside(
    path: Path, question: Question, options: Options, reading: Reading, check: Callable[[Header], None]
) -> bool:
    """Whether a file of an unknown encoding holds no steps. The usual names of roles read alike in all that fit."""
    text = TextFile(path, options.limits, question.answers[0].options["encoding"], False, False)
    try:
        check(find_header(lambda count: _heads(text, count), options, reading))
    except DataError as error:
        return isinstance(error, NotTrajectoriesError)
    return False


def _heads(text: TextFile, count: int) -> dict[str, list[Line]]:
    lines, size = [], 0
    with text.open() as file:
        while size < LINE_BYTES and len(lines) < count and (line := file.readline()):
            lines.append(line if lines else line.removeprefix("\ufeff"))
            size += len(line)
    if lines and (declared := re.fullmatch(r'"?sep=([;\t|, ])"?[;\t|,]*\n*', lines[0])):  # Excel's hint.
        return {declared[1]: _rows(["", *lines[1:]], declared[1])}
    marks = [mark for mark in _DELIMITERS if any(mark in line for line in lines)]
    if any(mark != SPACES and all(mark in line for line in lines[:2] + lines[-2:]) for mark in marks):
        marks = [mark for mark in marks if mark != SPACES]
    else:
        marks.insert(0, _DELIMITERS[0])  # It may have a single column.
    return {mark: _rows(lines, mark) for mark in marks}


def _rows(lines: list[str], delimiter: str) -> list[Line]:
    """The trimmed cells of the rows that have any. A quoted cell may go on over several lines."""
    if csv.field_size_limit() < 2 * LINE_BYTES:
        csv.field_size_limit(2 * LINE_BYTES)
    if delimiter == SPACES:
        lines = [_without_padding(line, delimiter) for line in lines]
    reader, rows, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [], 1
    for row in reader:
        if (
            line < reader.line_num == len(lines) and not rows and '"' in lines[line - 1]
        ):  # A title has a quote that is never closed.
            return _rows([*lines[: line - 1], lines[line - 1].replace('"', ""), *lines[line:]], delimiter)
        if any(cells := list(map(str.strip, row))):
            rows.append((line, cells))
        line = reader.line_num + 1
    return rows


def _without_padding(lines: str, delimiter: str) -> str:
    """Arrow takes each space for part of a cell, so that a quote after one would not open a quoted cell."""
    if delimiter == SPACES:
        # numpy.savetxt puts "# " before its header.
        return re.sub(rf"({_QUOTED})|(?<![^\n])#? +| +(?![^ \n])", r"\1", lines)
    if ' "' not in lines:
        return lines
    return re.sub(rf"(?<![^{re.escape(delimiter)}\n]) *({_QUOTED})", r"\1", lines)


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
        if lines and not lines.endswith("\n"):
            lines += "\n"
        return _without_padding(lines, self._delimiter).encode()


class _Parser:
    """Arrow wants rows of one width. Those of other widths are set aside, and parsed with their equals afterwards."""

    def __init__(self, text: TextFile, header: Header, options: Options) -> None:
        self._text, self._delimiter, self._header = text, header.delimiter, header
        # A spreadsheet may end each row with thousands of empty cells.
        self._width = min(header.width, 2 * len(header.names))
        self._uneven: dict[int, tuple[Any, bytearray]] = {}
        # Rows that are too wide are a fault, unless they belong to another table.
        self._may_be_wider, self._fault = bool(options.rules.first_table), None

    def parse(self, file: TextIO) -> Grid:
        try:
            table = self._table(_Utf8Lines(file, self._delimiter), self._width)
        except pa.ArrowInvalid as error:
            if self._fault:
                raise self._fault from None
            if len(self._uneven) > _MOST_WIDTHS:
                raise DataError(
                    f"its rows have over {_MOST_WIDTHS} different numbers of cells. Give each a cell for every column."
                ) from None
            if "straddl" in str(error):
                raise DataError('it has a quote (") that is never closed. Close it, or remove it.') from None
            if "Empty CSV" not in str(error):
                raise
            table = pa.table({"0": pa.nulls(0, pa.string())})
        named, widths = len(self._header.names), None
        if self._uneven or table.num_columns < named:
            table, widths = self._with_uneven_rows(table)
        columns, lines = table.columns, range(self._header.start, self._header.start + len(table))
        if len(columns) < named:
            columns += [pa.chunked_array([pa.nulls(len(table), pa.string())])] * (named - len(columns))
        return Grid(columns, lines, widths, is_open=self._text.is_open)

    def _table(self, source: Any, width: int) -> pa.Table:
        columns = list(map(str, range(width)))
        return pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=columns),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=self._text.has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=self._set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(columns, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _set_aside(self, row: Any) -> str:
        text, width = row.text, row.actual_columns
        if (excess := width - len(self._header.names)) > 0:
            blanks = min(excess, len(text) - len(text.rstrip(self._delimiter)))
            text, width = text[: len(text) - blanks], width - blanks
        is_wider = width > len(self._header.names)
        if width not in self._uneven:
            self._uneven[width] = array("q"), bytearray()
            self._may_be_wider |= is_wider and not any(is_value(cell.strip()) for cell in text.split(self._delimiter))
        rows, content = self._uneven[width]
        rows.append(row.number - 1)
        content += f"{text}\n".encode()
        if len(rows) == _MOST_WIDER_ROWS and is_wider and not self._may_be_wider:
            self._fault = UnevenRowError(self._header.start + rows[0], width, len(self._header.names))
        return "error" if self._fault or len(self._uneven) > _MOST_WIDTHS else "skip"

    def _with_uneven_rows(self, table: pa.Table) -> tuple[pa.Table, Any]:
        """All the rows in order, padded, and the width that each had."""
        groups, self._uneven = self._uneven, {}
        uneven = np.concatenate([np.zeros(0, np.int64), *(rows for rows, _ in groups.values())])
        count, widest = len(table) + len(uneven), max(self._width, len(self._header.names), *groups)
        self._text.limits.check_features(widest // 2)
        self._text.limits.check_bytes(8 * count * widest)
        parts = [table, *(self._table(pa.BufferReader(content), width) for width, (_, content) in groups.items())]
        rows = np.concatenate([np.delete(np.arange(count), uneven), uneven])
        widths = np.empty(count, np.int32)
        widths[rows] = np.repeat([part.num_columns for part in parts], list(map(len, parts)))
        table = pa.concat_tables(parts, promote_options="default")
        return table.take(np.argsort(rows, kind="stable")) if (np.diff(rows) < 0).any() else table, widths


def _drop_unclosed(grid: Grid) -> int | None:
    """An open quote takes in the rest of the file. If that is only half a last line, this gives its number."""
    if not len(grid.lines):
        return None
    cell = grid.columns[-1 if grid.widths is None else grid.widths[-1] - 1][-1].as_py() or ""
    if re.search(r"\n\s*\S", cell) and cell.endswith("\n"):
        raise DataError(f'line {grid.lines[-1]} has a quote (") that is never closed. Close it, or remove it.')
    if not (grid.is_open and cell.endswith("\n")):
        return None
    line, grid.lines, grid.is_open = grid.lines[-1], grid.lines[:-1], False
    grid.columns = [column[:-1] for column in grid.columns]
    grid.widths = None if grid.widths is None else grid.widths[:-1]
    return line


FORMAT = Format("csv", suffixed_within(*SUFFIXES), read, signatures=())
