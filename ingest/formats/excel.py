"""Excel and OpenDocument workbooks. A sheet is read as the CSV that it would be saved as, but with all its digits."""

import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...schema.errors import DataError, require
from ..arrays import Arrays, NotTrajectoriesError
from ..detect.names import recognised
from ..options import Options
from .base import Format, suffixed
from .compressed import ZIP, check_archive, first_bytes
from .isolated import parse_apart
from .screening import check_header, looking_into
from .tables.grid import checked_names, tidy_table
from .tables.header import HEAD_ROWS, Likeness, find_header
from .tables.steps import steps_of
from .tables.table import Table

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SHEET_LABEL = "sheet"

_OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_EXACT_FLOATS = 2**53


def read(path: Path, options: Options) -> Iterator[Arrays]:
    """Each sheet that has observations and actions."""
    with looking_into("a workbook"):
        tables, refusals = _tables(
            path,
            options,
            lambda cells: recognised(cells, options.keys),
            lambda names: check_header(names, options, needs_both=True),
        )
    for name, table in tables.items():
        try:
            arrays = steps_of(table, options)
        except DataError as error:
            raise DataError(f"in the sheet {name!r}, {error}") from None
        arrays.notes += refusals
        if len(tables) > 1:
            arrays.labels[SHEET_LABEL] = name
        yield arrays


def load_workbook(path: Path, options: Options) -> Table:
    """The longest sheet, with any others that have the same columns."""
    tables, notes = _tables(path, options, None, None)
    names = list(max(tables.values(), key=lambda table: len(table.lines)).columns)
    alike = [table for table in tables.values() if list(table.columns) == names]
    notes += [
        f"left out: the sheet {n!r}, which has other columns" for n, t in tables.items() if list(t.columns) != names
    ]
    columns = {
        name: pa.chunked_array([c for t in alike for c in t.columns[name].chunks], pa.string()) for name in names
    }
    return Table(columns, np.concatenate([t.lines for t in alike]), is_text=True, notes=alike[0].notes + notes)


def _tables(
    path: Path, options: Options, likeness: Likeness | None, check_names: Callable[[list[str]], object] | None
) -> tuple[dict[str, Table], list[str]]:
    """The sheets whose names pass the check, and a note on each of the others."""
    tables, notes, refusals = {}, [], []
    for name, is_hidden, first_row, cells in _sheets(path, options):
        columns = [[_as_text(cell, options.decimal or ".") for cell in column] for column in cells]
        head = [[(cell or "").strip() for cell in row] for row in zip(*(c[:HEAD_ROWS] for c in columns), strict=True)]
        if is_hidden or not any(map(any, head)):
            notes += [f"left out: the hidden sheet {name!r}"] * is_hidden
            continue
        header = find_header({"": head}, likeness)
        try:
            names = checked_names(head[header.row], header.has_names, options.limits, check_names)
        except NotTrajectoriesError as error:
            notes.append(f"left out: the sheet {name!r}, which has no observations and actions")
            refusals.append((len(columns[0]), f"in the sheet {name!r}, {error}"))
            continue
        grid = [pa.chunked_array([column[header.row :]], pa.string()) for column in columns]
        lines = range(first_row + header.row + 1, first_row + len(columns[0]) + 1)
        tables[name] = tidy_table(grid, lines, names, header.has_names, "")
    if not tables:
        raise NotTrajectoriesError(max(refusals)[1] if refusals else "the workbook has no visible cells.")
    return tables, notes


def _sheets(path: Path, options: Options) -> list[tuple[str, bool, int, list[list[Any]]]]:
    require("python_calamine", "excel", "Reading workbooks")
    options.limits.check_bytes(path.stat().st_size)
    start = first_bytes(path, 512)
    if start.startswith(ZIP):
        with zipfile.ZipFile(path) as archive:
            check_archive(archive, options.limits)
    elif not start.startswith(_OLD_OFFICE) and (b"\0" not in start or start.startswith(b"\xff\xfe")):
        if re.match(rb"(\xef\xbb\xbf)?\s*<", start):
            raise DataError("it is a web page or XML under a workbook's name. Open it in Excel, and save it as .xlsx.")
        raise DataError("it is text under a workbook's name. Rename it to .csv, or pass --format csv.")
    try:
        return parse_apart("workbook_sheets", path, options.limits)
    except ValueError as error:
        if "PasswordError" in str(error):
            raise DataError("it is protected by a password. Save a copy without one.") from None
        if "Cell limit" in str(error):
            raise DataError(
                "a sheet spans more than the limit of 100,000,000 cells. Delete any stray cell far from the table."
            ) from None
        raise


def _as_text(cell: Any, decimal: str) -> str | None:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < _EXACT_FLOATS else repr(cell).replace(".", decimal)
    return str(cell) or None


def _recognise(path: Path) -> bool:
    return suffixed(*SUFFIXES)(path) and not path.name.startswith("~$")  # Excel's mark that a workbook is open.


FORMAT = Format("excel", _recognise, read, signatures=(*ZIP, _OLD_OFFICE))
