"""NumPy to Arrow and back, and the Parquet settings of a lake."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .layout import Field


def arrow_type(field: Field) -> pa.DataType:
    kind = pa.string() if field.dtype == "str" else pa.from_numpy_dtype(np.dtype(field.dtype))
    for size in reversed(field.shape):
        kind = pa.list_(kind, size)
    return kind


def to_arrow(array: NDArray[Any]) -> pa.Array:
    """[rows, *shape] as nested fixed-size lists."""
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype.kind in "iuf":
        # Not pa.array, whose first call imports pandas where that is installed.
        values = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])
    else:
        values = pa.array(flat, pa.string() if flat.dtype.kind in "UO" else None)
    for size in reversed(array.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def from_arrow(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """The inverse of `to_arrow`; a read-only view where the column is one chunk of numbers."""
    values: Any = column
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    shape = [len(values)]
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """Floats are split into byte streams, which halves them. Bytes need a dictionary, or Parquet gives each four."""
    leaves = dict(map(_leaf, schema))
    return {
        "compression": "zstd",
        "compression_level": 1,
        "use_dictionary": [path for path, kind in leaves.items() if kind in (pa.string(), pa.uint8(), pa.int8())],
        "use_byte_stream_split": [path for path, kind in leaves.items() if kind in (pa.float32(), pa.float64())],
        "write_statistics": [name for name in ("episode_id", "step") if name in schema.names],
        "write_page_checksum": True,
    }


def _leaf(field: pa.Field) -> tuple[str, pa.DataType]:
    path, kind = field.name, field.type
    while pa.types.is_fixed_size_list(kind):
        path, kind = f"{path}.list.element", kind.value_type
    return path, kind
