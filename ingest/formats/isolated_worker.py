"""The program that isolated.py starts. It imports nothing of trajlake, so that it starts quickly."""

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


def workbook_sheets(path: str, most_bytes: int) -> list[tuple[str, bool, int, list[list[Any]]]]:
    """Each sheet's name, whether it is hidden, its first row, and its columns of numbers and text."""
    import python_calamine as calamine

    sheets, size = [], 0
    with open(path, "rb") as file:  # Given a path, calamine goes by the suffix.
        book = calamine.load_workbook(file)
    for about in book.sheets_metadata:
        if about.typ == calamine.SheetTypeEnum.WorkSheet and (sheet := book.get_sheet_by_name(about.name)).start:
            size += 8 * sheet.height * sheet.width
            if size > most_bytes:
                raise _TooLargeError(size)
            columns = [_with_even_dates(column) for column in zip(*sheet.to_python(), strict=True)]
            sheets.append((about.name, about.visible != calamine.SheetVisibleEnum.Visible, sheet.start[0], columns))
    return sheets


def _with_even_dates(column: tuple[Any, ...]) -> list[Any]:
    """calamine gives midnight as a bare date."""
    midnight = " 00:00:00" * any(type(cell) is datetime.datetime for cell in column)
    return [
        cell if isinstance(cell, str | float | int) else f"{cell}{midnight * (type(cell) is datetime.date)}"
        for cell in column
    ]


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
