"""Excel and OpenDocument workbooks. A sheet is read as the CSV that it would be saved as, but with all its digits."""

import bisect
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ...schema.errors import DataError, listing, require
from ..arrays import Arrays, NotTrajectoriesError
from ..options import Options
from ..reading import Reading
from .base import Format, suffixed
from .compressed import ZIP, check_archive, first_bytes
from .isolated import parse_apart
from .tables.grid import Grid, tidy_table
from .tables.header import Header, find_header
from .tables.names import Line
from .tables.steps import check_names, concerning, content_of
from .tables.table import Table

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SHEET_LABEL = "sheet"

_OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_EXACT_FLOATS = 2**53


class _Sheet(NamedTuple):
    name: str
    lines: list[int]
    columns: list[list[str | None]]

    def head(self, count: int) -> dict[str, list[Line]]:
        rows = ([(cell or "").strip() for cell in row] for row in zip(*self.columns, strict=True))
        return {"": [(line, cells) for line, cells in zip(self.lines[:count], rows, strict=False) if any(cells)]}

    def table(self, header: Header, options: Options, reading: Reading) -> Table:
        start = bisect.bisect_left(self.lines, header.start)
        columns = [pa.chunked_array([column[start:]], pa.string()) for column in self.columns]
        return tidy_table(Grid(columns, self.lines[start:], sheet=self.name), header, options, reading)


def read(path: Path, options: Options, reading: Reading) -> Iterator[Table | list[Arrays]]:
    """Each sheet that has observations and actions, or for a log each sheet."""
    sheets = _visible_sheets(path, options, reading)
    chosen, refused = list[tuple[_Sheet, Header]](), list[tuple[_Sheet, Header, DataError]]()
    for sheet in sheets:
        with concerning(f"in the sheet {sheet.name!r},"):
            header = find_header(sheet.head, options, reading)
            try:
                check_names(header.names, options, reading, texts=header.texts, needs_both=True)
                chosen.append((sheet, header))
            except NotTrajectoriesError as error:
                refused.append((sheet, header, error))
    if not chosen:
        sheet, _, error = max(refused, key=lambda refusal: len(refusal[0].lines))
        raise NotTrajectoriesError(f"in the sheet {sheet.name!r}, {error}")
    for sheet, header, _ in refused:
        _check_unlike(sheet, header, *chosen[0], reading)
        reading.leave_out(f"the sheet {sheet.name!r}", "it has no observations and actions")
    runs = []
    for sheet, header in chosen:
        with concerning(f"in the sheet {sheet.name!r},"):
            content = content_of(sheet.table(header, options, reading), options, reading)
        if isinstance(content, Table):
            yield content
        else:
            runs.append(replace(content, labels={SHEET_LABEL: sheet.name}) if len(chosen) > 1 else content)
    if runs:
        yield runs


def load_workbook(path: Path, options: Options, reading: Reading) -> list[Table]:
    sheets = _visible_sheets(path, options, reading)
    return [sheet.table(find_header(sheet.head, options, reading), options, reading) for sheet in sheets]


def _check_unlike(sheet: _Sheet, header: Header, steps: _Sheet, their: Header, reading: Reading) -> None:
    """A sheet that goes on with another's steps, but has lost its header or a column, must not just be left out."""
    roles = reading.naming.roles_if_any(filter(None, their.names), is_table=True)
    lacking = [name for name in roles.used() if name not in header.names]
    if header.line is None and len(header.names) == len(their.names):
        cause = "has no header"
    elif header.value_columns and 0 < len(lacking) < len(roles.used()) / 2:
        cause = f"has no column {listing(map(repr, lacking))}"
    else:
        return
    raise DataError(f"the sheet {sheet.name!r} is like {steps.name!r}, but {cause}. Add that, or hide the sheet.")


def _visible_sheets(path: Path, options: Options, reading: Reading) -> list[_Sheet]:
    sheets = []
    for name, is_hidden, lines, cells in _sheets(path, options):
        if is_hidden:
            reading.leave_out(f"the sheet {name!r}", "it is hidden")
            continue
        columns = [[_as_text(cell, options.decimal or ".") for cell in column] for column in cells]
        if any(cell and cell.strip() for column in columns for cell in column):
            sheets.append(_Sheet(name, lines, columns))
    if not sheets:
        raise NotTrajectoriesError("the workbook has no visible cells.")
    return sheets


def _sheets(path: Path, options: Options) -> list[tuple[str, bool, list[int], list[list[Any]]]]:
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
