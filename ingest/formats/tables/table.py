"""A table as a file holds it, before its cells are given a meaning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa


@dataclass
class Table:
    """`lines[row]` is a row's number in the file, or with `by_line` its line, for messages.

    With `is_text`, as from CSV or a workbook, every column holds strings, untrimmed, with null for a blank cell.
    Otherwise the columns have the types that the file gave them.
    """

    columns: dict[str, pa.ChunkedArray]
    lines: Sequence[int] | Any
    is_text: bool = False
    delimiter: str = ""
    by_line: bool = False
    sheet: str = ""
    units: dict[str, str] = field(default_factory=dict)
    """By column, what the header's row of units says."""
    is_open: bool = False
    """The file does not end with a line end, so its last cell may be half written."""
    cut_off: int | None = None
    """The line of a last row that is only half written, and is not among the rows."""

    def place(self, row: int) -> str:
        return f"{'line' if self.by_line else 'row'} {self.lines[row]}"


def is_string(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
