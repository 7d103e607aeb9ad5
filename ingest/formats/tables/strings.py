"""Searching and trimming Arrow's columns of strings."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...clocks.cells import encoded as encoded_cells
from ...clocks.cells import pc

# Given a bare Python value, Arrow tries to import two time zone packages, each time, while it infers the type.
TRUE, FALSE = pa.scalar(True, pa.bool_()), pa.scalar(False, pa.bool_())


def text_scalar(text: str | None) -> Any:
    return pa.scalar(text, pa.string())


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(column)


def tidied(cells: Any) -> Any:
    """Text as it looks, so that a no-break space does not make another label."""
    return pc.replace_substring(trimmed(cells), "\u00a0", " ")


def blank_as_null(cells: Any) -> Any:
    return pc.if_else(pc.equal(cells, text_scalar("")), text_scalar(None), cells)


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
    if len(column) and character in (column[0].as_py() or ""):
        return 0
    holds = any(character.encode() in data.to_pybytes() for chunk in column.chunks if (data := chunk.buffers()[2]))
    return first_row(column, f"[{character}]") if holds else None


def encoded(column: Any) -> tuple[pa.Array, NDArray[np.int32]]:
    """The distinct cells, null among them, and which of them each row has."""
    if isinstance(column, pa.DictionaryArray):
        blank = len(column.dictionary)
        distinct = pa.concat_arrays([column.dictionary.cast(pa.string()), pa.nulls(1, pa.string())])
        return distinct, column.indices.cast(pa.int32()).fill_null(pa.scalar(blank, pa.int32())).to_numpy()
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return encoded_cells(column.cast(pa.string()))


def mask_of(flags: Any) -> NDArray[np.bool_]:
    """Null is false."""
    return np.asarray(flags.fill_null(FALSE).to_numpy(zero_copy_only=False), bool)
