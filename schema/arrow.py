"""NumPy to Arrow and back, and the Parquet settings of a lake."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .arrays import Columns
from .layout import DURATION, NAIVE, Field
from .packets import POINTER_WIDTH

_SAMPLE_PIECE = 1024


def arrow_field(field: Field) -> pa.Field:
    """A tensor is one flat list a step: nested lists take Parquet many times the space."""
    if field.encoding:
        return pa.field(field.name, pa.list_(pa.int64(), POINTER_WIDTH))
    kind = pa.string() if field.dtype == "str" else pa.from_numpy_dtype(np.dtype(field.dtype))
    # Numbers are never null, and saying so makes writing them a quarter faster.
    nullable = bool(field.shape) or not field.is_numeric
    return pa.field(field.name, pa.list_(kind, math.prod(field.shape)) if field.shape else kind, nullable)


def time_type(clock: str) -> pa.DataType:
    return pa.duration("us") if clock == DURATION else pa.timestamp("us", None if clock == NAIVE else clock)


def as_times(microseconds: NDArray[Any], clock: str) -> NDArray[Any]:
    """A clock's times as NumPy holds them: in UTC where it has a zone."""
    return microseconds.astype("timedelta64[us]" if clock == DURATION else "datetime64[us]", copy=False)


def to_arrow(array: NDArray[Any]) -> pa.Array:
    """[rows, *shape] as one value or one fixed-size list a row."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype.kind in "iuf":
        # Not pa.array, whose first call imports pandas where that is installed.
        values = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    else:
        values = pa.array(flat, pa.string() if flat.dtype.kind in "UO" else None)
    return pa.FixedSizeListArray.from_arrays(values, math.prod(array.shape[1:])) if array.ndim > 1 else values


def from_arrow(column: pa.Array | pa.ChunkedArray, shape: tuple[int, ...] = ()) -> NDArray[Any]:
    """The inverse of `to_arrow`; a read-only view where the column is one chunk of numbers."""
    values: Any = column
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    flat = values.flatten() if shape else values
    return flat.to_numpy(zero_copy_only=False).reshape(len(values), *shape)


def parquet_options(schema: pa.Schema, sample: Columns | None = None) -> dict[str, Any]:
    """Floats are split into byte streams, which halves them, unless their `sample` packs better as it is.

    Bytes need a dictionary, or Parquet gives each four.
    """
    leaves = {field.name: _leaf(field) for field in schema}
    floats = [name for name, (_, kind) in leaves.items() if kind in (pa.float32(), pa.float64())]
    return {
        "compression": "zstd",
        "compression_level": 1,
        "use_dictionary": [path for path, kind in leaves.values() if kind in (pa.string(), pa.uint8(), pa.int8())],
        "use_byte_stream_split": [leaves[name][0] for name in floats if not sample or _splits_well(sample[name])],
        "write_statistics": [name for name in ("episode_id", "step") if name in schema.names],
        "write_page_checksum": True,
        "max_rows_per_page": 1 << 20,
    }


def _splits_well(column: NDArray[Any]) -> bool:
    """Setpoints and schedules repeat whole values, which splitting would scatter."""
    values = np.ascontiguousarray(column).reshape(-1)
    if len(values) < 4 * _SAMPLE_PIECE:
        return True
    # From several places, since neighbouring episodes often share a policy.
    starts = (part * (len(values) - _SAMPLE_PIECE) // 3 for part in range(4))
    values = np.concatenate([values[start : start + _SAMPLE_PIECE] for start in starts])
    pack, streams = pa.Codec("zstd", 1).compress, values.view(np.uint8).reshape(len(values), -1).T
    # A close result goes to splitting, which loses less if later rows are of another kind.
    return len(pack(values.tobytes())) > 0.9 * len(pack(streams.tobytes()))


def _leaf(field: pa.Field) -> tuple[str, pa.DataType]:
    if pa.types.is_fixed_size_list(field.type):
        return f"{field.name}.list.element", field.type.value_type
    return field.name, field.type
