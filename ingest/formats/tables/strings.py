"""Searching and trimming Arrow's columns of strings."""

from typing import Any

import pyarrow as pa
import pyarrow.compute

pc: Any = pyarrow.compute  # Its functions are made at import, so a type checker cannot see them.

# Given a bare Python value, Arrow tries to import two time zone packages, each time, while it infers the type.
TRUE, FALSE = pa.scalar(True, pa.bool_()), pa.scalar(False, pa.bool_())


def text_scalar(text: str | None) -> Any:
    return pa.scalar(text, pa.string())


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column)


def first_row(column: pa.ChunkedArray, pattern: str, *, matching: bool = True) -> int | None:
    """The first cell that matches, or does not. Null cells do neither."""
    start = 0
    for chunk in column.chunks:
        # A pattern costs five times what a cast does, and the first few cells usually have the answer.
        for part in filter(len, (chunk[:64], chunk[64:])):
            row = pc.index(pc.match_substring_regex(part, pattern), TRUE if matching else FALSE).as_py()
            if row >= 0:
                return start + row
            start += len(part)
    return None


def first_with(column: pa.ChunkedArray, character: str) -> int | None:
    """The first cell that holds an ASCII character. Searching a column's bytes at once is nearly free."""
    holds = any(character.encode() in data.to_pybytes() for chunk in column.chunks if (data := chunk.buffers()[2]))
    return first_row(column, f"[{character}]") if holds else None
