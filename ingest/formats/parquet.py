"""Parquet and Arrow files: a row per step."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..arrays import Arrays
from ..options import Limits, Options
from .base import Format, suffixed
from .screening import check_header
from .tables.steps import spread_columns, steps_of
from .tables.table import Table

PARQUET_SUFFIXES, ARROW_SUFFIXES = (".parquet", ".pq"), (".arrow", ".feather")


def read_parquet(path: Path, options: Options) -> Iterator[Arrays]:
    check_header(pq.read_schema(path).names, options)
    yield steps_of(typed_table(load_parquet(path, options.limits), options.limits), options)


def read_arrow(path: Path, options: Options) -> Iterator[Arrays]:
    table = load_arrow(path, options.limits)
    check_header(table.column_names, options)
    yield steps_of(typed_table(table, options.limits), options)


def typed_table(table: pa.Table, limits: Limits) -> Table:
    return Table(spread_columns(table, limits), range(1, len(table) + 1))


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


PARQUET = Format("parquet", suffixed(*PARQUET_SUFFIXES), read_parquet, signatures=(b"PAR1",))
ARROW = Format("arrow", suffixed(*ARROW_SUFFIXES), read_arrow, signatures=(b"ARROW1",))
