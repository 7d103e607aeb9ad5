"""The program that isolated.py starts. It imports nothing of trajlake, so that it starts quickly."""

import bisect
import contextlib
import datetime
import math
import pickle
import sys
from typing import Any

OPAQUE = Ellipsis
"""Stands for a MATLAB value that only MATLAB can read."""

_MEMORY_BESIDES_DATA = 1 << 30


class _TooLargeError(Exception):
    pass


def matlab_variables(path: str, most_bytes: int) -> dict[str, Any]:
    """Structs as dicts, cell and struct arrays as lists, and matrices in MATLAB's shapes."""
    import numpy as np
    import scipy.io

    widths = {"double": 8, "single": 4, "int64": 8, "uint64": 8, "int32": 4, "uint32": 4}
    # Looking at an object's header fails, though reading the file does not.
    with contextlib.suppress(TypeError):
        size = sum(
            math.prod(shape) * widths.get(kind, 1) for _, shape, kind in scipy.io.whosmat(path) if kind != "sparse"
        )
        if size > most_bytes:
            raise _TooLargeError(size)

    def plain(value: Any) -> Any:
        if type(value) is not np.ndarray:
            return OPAQUE
        if value.dtype.names:
            items = [{name: plain(item[name]) for name in value.dtype.names} for item in value.flatten("F")]
            return items[0] if len(items) == 1 else items
        return [plain(item) for item in value.flatten("F")] if value.dtype == object else value

    variables = scipy.io.loadmat(path, mat_dtype=True, appendmat=False)
    return {name: plain(value) for name, value in variables.items() if not name.startswith("__")}


def workbook_sheets(path: str, most_bytes: int) -> list[tuple[str, bool, list[int], list[list[Any]]]]:
    """Each sheet's name, whether it is hidden, the numbers of its filled rows, and their cells by column."""
    import python_calamine as calamine

    sheets, size = [], 0
    unsupported: Any = getattr(calamine, "MergedCellsNotSupported", ())
    with open(path, "rb") as file:  # Given a path, calamine goes by the suffix.
        book = calamine.load_workbook(file)
    for about in book.sheets_metadata:
        if about.typ == calamine.SheetTypeEnum.WorkSheet and (sheet := book.get_sheet_by_name(about.name)).start:
            # Rows come from the sheet's first, but cells from the first column that has any.
            rows = {at: row for at, row in enumerate(sheet.iter_rows()) if row.count("") < len(row)}
            size += 8 * len(rows) * sheet.width
            if size > most_bytes:
                raise _TooLargeError(size)
            # For ODS, calamine 0.11 gives None, and later ones raise.
            with contextlib.suppress(unsupported):
                _fill_merged(rows, sheet.merged_cell_ranges or [], sheet.start[1])
            columns = [_as_plain(column) for column in zip(*rows.values(), strict=True)]
            is_hidden = about.visible != calamine.SheetVisibleEnum.Visible
            sheets.append((about.name, is_hidden, [at + 1 for at in rows], columns))
    return sheets


def _fill_merged(rows: dict[int, list[Any]], ranges: list[Any], first_column: int) -> None:
    """A cell that spans several rows holds for each. One that spans columns is a caption, and stays in the first."""
    numbers = list(rows)
    for (top, left), (bottom, _) in ranges:
        if top in rows and 0 <= (column := left - first_column) < len(rows[top]):
            for at in numbers[bisect.bisect(numbers, top) : bisect.bisect(numbers, bottom)]:
                rows[at][column] = rows[top][column]


def _as_plain(column: tuple[Any, ...]) -> list[Any]:
    """Numbers and text. calamine gives midnight as a bare date."""
    has_times = any(type(cell) is datetime.datetime for cell in column)

    def text(cell: Any) -> str:
        if isinstance(cell, datetime.timedelta):
            hours, rest = divmod(abs(cell), datetime.timedelta(hours=1))
            return f"{'-' if cell.days < 0 else ''}{hours:02}{str(rest)[1:]}"
        return f"{cell} 00:00:00" if has_times and type(cell) is datetime.date else str(cell)

    return [cell if isinstance(cell, str | float | int) else text(cell) for cell in column]


def _cap_memory(most_bytes: int) -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        soft = 8 * most_bytes + _MEMORY_BESIDES_DATA
        resource.setrlimit(resource.RLIMIT_DATA, (soft if hard < 0 else min(soft, hard), hard))


def main() -> None:
    functions = {function.__name__: function for function in (matlab_variables, workbook_sheets)}
    requests: Any = sys.stdin.buffer
    while requests.peek(1):
        name, path, most_bytes = pickle.load(requests)
        _cap_memory(most_bytes)
        try:
            answer = "read", functions[name](path, most_bytes)
        except _TooLargeError as error:
            answer = "too large", error.args[0]
        except MemoryError:
            answer = "out of memory", None
        except Exception as error:
            answer = "failed", f"{type(error).__name__}: {error}"
        pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
