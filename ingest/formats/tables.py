"""Wide tables in Parquet or Arrow: a row per step."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ...schema.errors import DataError, listing
from ...schema.layout import check_distinct
from ..arrays import Arrays, NotTrajectoriesError
from ..detect.names import recognised
from ..options import Limits, Options
from .base import Format, suffixed


def read_parquet(path: Path, options: Options) -> Iterator[Arrays]:
    check_header(pq.read_schema(path).names, options)
    yield table_arrays(load_parquet(path, options.limits), options.limits)


def read_arrow(path: Path, options: Options) -> Iterator[Arrays]:
    table = load_arrow(path, options.limits)
    check_header(table.column_names, options)
    yield table_arrays(table, options.limits)


def check_header(names: list[str], options: Options) -> None:
    if not recognised(names, options.keys):
        raise NotTrajectoriesError(
            f"no observations found among {listing(names)}. Name them: --key obs=A,B --key action=C (keys=...)"
        )


def load_parquet(path: Path, limits: Limits) -> pa.Table:
    with pq.ParquetFile(path) as file:
        metadata = file.metadata
        limits.check_features(metadata.num_columns // 2)  # A table may hold next_obs beside obs.
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        # Dictionaries and runs make the stored size no guide, so count the values as well.
        widths = {"BOOLEAN": 1, "INT64": 8, "DOUBLE": 8, "FLOAT": 4}
        sizes = (max(c.total_uncompressed_size, c.num_values * widths.get(c.physical_type, 1)) for c in chunks)
        limits.check_bytes(sum(sizes))
        return file.read(use_threads=False)


def load_arrow(path: Path, limits: Limits) -> pa.Table:
    limits.check_bytes(path.stat().st_size)
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file) if file.read(6) == b"ARROW1" else pa.ipc.open_stream(path.read_bytes())
        table = reader.read_all()
    limits.check_bytes(table.nbytes)
    table.validate(full=True)
    return table


def table_columns(table: pa.Table, limits: Limits) -> dict[str, pa.Array]:
    """Each column in one piece, with structs spread out under "parent/child" names."""
    found: list[tuple[str, pa.Array]] = []

    def spread(name: str, column: Any, depth: int) -> None:
        limits.check_nesting(depth)
        if pa.types.is_struct(column.type):
            for field, child in zip(column.type, column.flatten(), strict=True):
                spread(f"{name}/{field.name}", child, depth + 1)
        else:
            found.append((name, column))

    for name, column in zip(table.column_names, table.columns, strict=True):
        spread(name, column.combine_chunks(), 0)
    check_distinct([name for name, _ in found])
    return dict(found)


def table_arrays(table: pa.Table, limits: Limits) -> Arrays:
    arrays = Arrays({}, is_table=True)
    for name, column in table_columns(table, limits).items():
        add_column(arrays, name, column)
    return arrays


def add_column(arrays: Arrays, name: str, column: pa.Array) -> None:
    try:
        arrays.fields[name] = _to_numpy(column)
    except DataError as error:
        arrays.unreadable[name] = str(error)


def _to_numpy(column: Any) -> NDArray[Any]:
    """Nulls among numbers become NaN."""
    types = pa.types
    if isinstance(column, pa.FixedShapeTensorArray):
        return column.to_numpy_ndarray()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        if column.null_count:
            raise DataError("has null rows. Fill them, or drop those rows.")
        fixed = types.is_fixed_size_list(kind)
        sizes = {kind.list_size} if fixed else set(np.unique(np.diff(column.offsets.to_numpy())).tolist())
        if len(sizes) > 1:
            raise DataError("has rows of different lengths. A table needs one row per step, each of one shape.")
        inner = _to_numpy(column.flatten())
        return inner.reshape(len(column), max(sizes, default=0), *inner.shape[1:])
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return column.cast(pa.large_string()).to_numpy(zero_copy_only=False)
    if types.is_timestamp(kind) or types.is_date(kind):
        return column.to_numpy(zero_copy_only=False)
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind) or types.is_null(kind):
        widened = column.null_count and not types.is_floating(kind)
        return (column.cast(pa.float64()) if widened else column).to_numpy(zero_copy_only=False)
    raise DataError(f"holds values of type {kind}. Convert it to numbers.")


PARQUET = Format("parquet", suffixed(".parquet", ".pq"), read_parquet, signatures=(b"PAR1",))
ARROW = Format("arrow", suffixed(".arrow", ".feather"), read_arrow, signatures=(b"ARROW1",))
