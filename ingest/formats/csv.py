"""CSV as people and spreadsheets save it: finding the encoding, the delimiter, the header and the rows."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...schema.errors import DataError
from ...schema.layout import check_distinct
from ..arrays import Arrays
from ..detect.names import MissingKeyError, Roles, assign_roles, recognised
from ..options import Options
from .base import Format, suffixed
from .csv_values import TextTable, parse_columns
from .tables import check_header

# Semicolons first: under a header of one column, a comma is then a decimal mark.
_DELIMITERS = ";\t|,"
_HEADER_LINES = 50
_CHUNK_ROWS = 20_000
_HAS_DIGIT = re.compile(r"\s*[-+−]?[.,]?\d[\d.,eE+\- ]*")


def read(path: Path, options: Options) -> Iterator[Arrays]:
    table = load(
        path, options, lambda cells: recognised(cells, options.keys), lambda names: check_header(names, options)
    )
    try:
        roles = assign_roles(table.columns, options.keys, is_table=True)
    except MissingKeyError:
        roles = Roles()
    measured = {name for group in (roles.obs, roles.next_obs, roles.reward) for name in group.values()}
    counted = {*roles.action.values(), *roles.single.values()}
    numeric = measured | counted - {roles.single.get("episode_id"), roles.single.get("step")}
    if not (roles.obs and roles.action):
        numeric = set()
    yield Arrays(dict(parse_columns(table, options.decimal, numeric=numeric, integral=counted)), is_table=True)


def load(
    path: Path,
    options: Options,
    score: Callable[[list[str]], int],
    check_names: Callable[[list[str]], None] = check_distinct,
) -> TextTable:
    """`score` says how much a row looks like the header."""
    options.limits.check_bytes(path.stat().st_size)
    text = io.StringIO(_decode(path.read_bytes()), newline="")
    delimiter, header_line, names = _find_header(list(itertools.islice(text, _HEADER_LINES)), score)
    check_names([name for name in names if name])
    check_distinct([name for name in names if name])
    options.limits.check_features(len(names) // 2)
    text.seek(0)
    for _ in range(header_line):
        text.readline()
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    names = _cells(next(reader))
    lines: list[int] = []
    rows = _rows(reader, names, header_line, lines)
    chunks: list[list[pa.Array]] = [[] for _ in names]
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        for column, cells in zip(chunks, zip(*chunk, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    columns = {
        name or f"column_{index + 1}": pa.chunked_array(parts, pa.string())
        for index, (name, parts) in enumerate(zip(names, chunks, strict=True))
        if name or any(cell.strip() for part in parts for cell in part.to_pylist())
    }
    return TextTable(columns, np.array(lines), delimiter)


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    if b"\0" in content:
        raise DataError("it is not text: it has NUL bytes. Save it as UTF-8 CSV, or name its format with --format.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252")


def _cells(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row]


def _find_header(lines: list[str], score: Callable[[list[str]], int]) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the likeliest header; one that has numbers right below it wins."""
    best: tuple[tuple[int, ...], str, int, list[str]] | None = None
    for delimiter in _DELIMITERS:
        parsed = (_cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])) for line in lines)
        rows = [(index, cells) for index, cells in enumerate(parsed) if any(cells)]
        for (index, cells), (_, below) in itertools.pairwise([*rows, (0, [])]):
            likeness = score([cell for cell in cells if cell])
            over_numbers = likeness > 0 and any(_HAS_DIGIT.fullmatch(cell) for cell in below)
            rank = (likeness > 1, over_numbers, likeness, -index, len(cells))
            if best is None or rank > best[0]:
                best = rank, delimiter, index, cells
    if best is None:
        raise DataError("the file is empty. Write it again, or delete it.")
    return best[1:]


def _rows(reader: Any, names: list[str], skipped: int, lines: list[int]) -> Iterator[list[str]]:
    """The rows of data, all as wide as the header. Their line numbers are added to `lines`."""
    width = len(names)
    named = max(index + 1 for index, name in enumerate(names) if name) if any(names) else width
    for row in reader:
        if not (row and row[0].strip()) and not any(_cells(row)):
            continue
        if row[0].strip() == names[0] and _cells(row) == names:
            continue
        if len(row) != width or named < width:
            if len(row) < named or any(_cells(row[named:])):
                raise DataError(
                    f"line {skipped + reader.line_num} has {len(row)} values, but the header has {named} names. Give "
                    "every column a name and every row a value for each; with decimal commas, separate by semicolons."
                )
            row = row[:named] + [""] * (width - named)
        lines.append(skipped + reader.line_num)
        yield row


FORMAT = Format("csv", suffixed(".csv", ".tsv"), read, signatures=())
