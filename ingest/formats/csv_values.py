"""From CSV cells to numbers, never guessing what a point or a comma means."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from ...schema.arrays import Columns
from ...schema.errors import DataError

pc: Any = pyarrow.compute  # Its functions are made at import, so a type checker cannot see them.

_MISSING = r"(?i)^(|na|n/a|#n/a|[-+]?nan|null|none|<na>)$"
_TRUTH = r"(?i)^(true|false)$"
_INFINITE = r"(?i:inf|infinity)"
_SPACING = "[ '’\u00a0\u202f]"


@dataclass(frozen=True)
class TextTable:
    columns: dict[str, pa.ChunkedArray]
    lines: NDArray[np.int64]
    delimiter: str


def _number(decimal: str) -> str:
    """A number with this decimal mark, and perhaps the other mark or spaces between thousands."""
    group = f"([{',' if decimal == '.' else '.'}]|{_SPACING})"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|{_INFINITE})$"


def parse_columns(
    table: TextTable, decimal: str | None, *, numeric: Collection[str], integral: Collection[str] = ()
) -> Columns:
    """Numbers are float64, so that files agree on a layout however they spell them.

    Columns in `numeric` must hold numbers. Those in `integral` are int64 if written as whole numbers.
    """
    cells = {name: pc.utf8_trim_whitespace(column) for name, column in table.columns.items()}
    parsed: Columns = {}
    numbers: dict[str, tuple[Any, dict[str, NDArray[np.bool_]]]] = {}
    for name, column in cells.items():
        missing = _matches(column, _MISSING)
        signed = pc.replace_substring(column, "−", "-")
        reads = {mark: _matches(signed, _number(mark)) | missing for mark in ".,"}
        is_number = reads["."] | reads[","]
        # "007" is a name, unless the column has to be numbers.
        if is_number.all() and (name in numeric or not _matches(column, r"^0\d+$").any()):
            numbers[name] = pc.if_else(pa.array(missing), "nan", signed), reads
        elif _matches(column, _TRUTH).all():
            parsed[name] = _matches(column, "(?i)^true$")
        elif name in numeric:
            row = int(np.argmin(is_number | _matches(column, _TRUTH)))
            raise DataError(
                f"line {table.lines[row]}: {column[row].as_py()[:40]!r} in column {name!r} is not a number. Correct "
                f"it, or leave the column out: --key ignore={name}"
            )
        else:
            parsed[name] = pc.if_else(pc.equal(column, ""), None, column).to_numpy()
    mark = decimal or _decimal_mark(table, numbers)
    for name, (column, reads) in numbers.items():
        if not reads[mark].all():
            raise _unclear(table, name, ~reads[mark], f"is not a number with {mark!r} as its decimal mark")
        bare = pc.replace_substring_regex(column, f"{_SPACING}|^[+]|[{',' if mark == '.' else '.'}]", "")
        bare = pc.replace_substring(bare, mark, ".")
        if name in integral and name not in numeric:  # An id or a step number, which some tools write as 1.0.
            bare = pc.replace_substring_regex(bare, r"^(\d+)\.0*$", r"\1")
        whole = len(bare) and _matches(bare, r"^-?\d{1,18}$").all()
        keep_whole = whole and (name in integral or (name not in numeric and _matches(bare, r"\d{16}").any()))
        parsed[name] = bare.cast(pa.int64() if keep_whole else pa.float64()).to_numpy()
    return {name: parsed[name] for name in cells}


def _matches(column: Any, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(column, pattern).to_numpy().astype(bool)


def _decimal_mark(table: TextTable, numbers: dict[str, tuple[Any, dict[str, NDArray[np.bool_]]]]) -> str:
    """The mark that some cell leaves no doubt of. 1,234 alone does not tell."""
    fits = [mark for mark in ".," if all(reads[mark].all() for _, reads in numbers.values())]
    if not fits:
        name = next(name for name, (_, reads) in numbers.items() if not reads["."].all())
        raise _unclear(table, name, ~numbers[name][1]["."], "has a decimal comma, but other numbers have points")
    mark = fits[0]
    other = "," if mark == "." else "[.]"
    # Thousands marks are believed only where one number shows both marks, as 1,234.5 does.
    grouped = any(_matches(column, rf"{other}.*[.,]").any() for column, _ in numbers.values())
    for name, (column, _) in numbers.items():
        doubtful = _matches(column, "[.,]" if len(fits) == 2 and table.delimiter == ";" else other)
        if doubtful.any() and not (grouped and len(fits) == 1):
            raise _unclear(table, name, doubtful, "may have a decimal mark or a thousands mark")
    return mark


def _unclear(table: TextTable, name: str, rows: NDArray[np.bool_], cause: str) -> DataError:
    row = int(np.argmax(rows))
    return DataError(
        f"line {table.lines[row]}: {table.columns[name][row].as_py().strip()!r} in column {name!r} {cause}. Write all "
        "numbers one way, or name the decimal mark: --decimal . or --decimal , (decimal=...)"
    )
