"""The cells of a column, in Arrow: a sample of them, their different values, and the numbers that they spell."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask

pc: Any = pyarrow.compute  # Its functions are made at import, so a type checker cannot see them.

Column = pa.ChunkedArray | NDArray[Any]

NUMERAL = r"^\s*-?\d+([.,]\d+)?([eE][-+]?\d+)?\s*$"


def as_arrow(given: Column) -> pa.ChunkedArray:
    column: Any = given
    if isinstance(column, np.ndarray):
        is_coarse = column.dtype.kind in "Mm" and np.datetime_data(column.dtype)[0] not in ("s", "ms", "us", "ns")
        converted = pa.array(column.astype(f"{column.dtype.kind}8[us]") if is_coarse else column)
        column = converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_other_text = pa.types.is_binary(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.large_string()) if is_other_text else column


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def spread(count: int, most: int) -> Indices:
    """Some rows from all over a column."""
    return np.arange(min(count, most)) * (count - 1) // max(1, min(count, most) - 1)


def some_cells(column: pa.ChunkedArray, most: int) -> pa.ChunkedArray:
    rows = spread(len(column), most)
    if column.num_chunks == 1:
        return column.take(rows)
    # `take` would first join all the chunks of a column of text.
    chunks = [chunk for row in rows.tolist() for chunk in column[row : row + 1].chunks]
    return pa.chunked_array([pa.concat_arrays(chunks)] if chunks else [], column.type)


def encoded(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """The different values of a column, null among them, and which of them each row has."""
    chunks = pc.dictionary_encode(column, null_encoding="encode").chunks
    if not chunks:
        return pa.array([], column.type), np.zeros(0, np.int32)
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


def last_bytes(column: pa.ChunkedArray) -> NDArray[np.uint64]:
    """The last eight bytes of texts that are all that long. Arrow takes longer to slice dates than to parse them."""
    parts = []
    for chunk in (chunk for chunk in column.chunks if len(chunk)):
        _, offsets, text = chunk.buffers()
        edges = np.frombuffer(offsets, np.int32 if pa.types.is_string(chunk.type) else np.int64)
        edges, words = edges[chunk.offset :][: len(chunk) + 1], np.ndarray(text.size - 7, "<u8", text, strides=(1,))
        first, width = edges[1] - 8, edges[1] - edges[0]
        parts.append(words[first::width][: len(chunk)] if (np.diff(edges) == width).all() else words[edges[1:] - 8])
    return np.concatenate(parts)


def numbers(column: pa.ChunkedArray) -> tuple[NDArray[Any], Mask]:
    """Each cell's number, and whether it is one. Whole ones stay exact."""
    if is_text(column):
        with contextlib.suppress(pa.ArrowInvalid):
            column[:1].cast(pa.int64())  # A cast that fails is slow, so one cell is tried first.
            return numbers(column.cast(pa.int64()))
        column = pc.if_else(pc.match_substring_regex(column, NUMERAL), pc.utf8_trim_whitespace(column), None)
        try:
            column = column.cast(pa.int64())
        except pa.ArrowInvalid:
            column = pc.replace_substring(column, ",", ".").cast(pa.float64())
    if pa.types.is_integer(column.type):
        return pc.fill_null(column.cast(pa.int64(), safe=False), 0).to_numpy(), column.is_valid().to_numpy()
    if not (pa.types.is_floating(column.type) or pa.types.is_decimal(column.type)):
        return np.zeros(len(column)), np.zeros(len(column), bool)
    values = (column if column.type == pa.float32() else column.cast(pa.float64())).to_numpy()
    return np.nan_to_num(values, posinf=0, neginf=0), np.isfinite(values)
