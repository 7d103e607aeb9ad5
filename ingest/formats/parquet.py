"""Parquet and Arrow files: a row per step."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ...schema.errors import DataError
from ..arrays import Arrays
from ..options import Limits, Options
from ..reading import Reading
from .base import Format, suffixed
from .tables.steps import check_names, content_of, spread_columns
from .tables.table import Table, is_string

PARQUET_SUFFIXES, ARROW_SUFFIXES = (".parquet", ".pq"), (".arrow", ".feather")


def read_parquet(path: Path, options: Options, reading: Reading) -> Iterator[Table | Arrays]:
    schema = pq.read_schema(path)
    _refuse_rllib(schema)
    check_names(schema.names, options, reading, texts=_texts(schema))
    yield content_of(typed_table(load_parquet(path, options.limits), options.limits), options, reading)


def read_arrow(path: Path, options: Options, reading: Reading) -> Iterator[Table | Arrays]:
    table = load_arrow(path, options.limits)
    check_names(table.column_names, options, reading, texts=_texts(table.schema))
    yield content_of(typed_table(table, options.limits), options, reading)


def _texts(schema: pa.Schema) -> set[str]:
    return {field.name for field in schema if is_string(field.type) or pa.types.is_temporal(field.type)}


def _refuse_rllib(schema: pa.Schema) -> None:
    kinds = dict(zip(schema.names, schema.types, strict=True))
    if list(kinds) == ["item"] and kinds["item"] in (pa.binary(), pa.large_binary()):
        raise DataError(
            "it holds RLlib's episodes, packed with msgpack, which trajlake does not read. Record them again with "
            "output_write_episodes=False and output_compress_columns=[]. Or unpack each cell with "
            "SingleAgentEpisode.from_state(msgpack.unpackb(cell, object_hook=msgpack_numpy.decode)), and save the "
            "episode's arrays with numpy.savez."
        )
    packed = [name for name in ("obs", "new_obs", "actions") if name in kinds and is_string(kinds[name])]
    if packed and {"eps_id", "module_id"} <= kinds.keys():
        raise DataError(
            f"it is RLlib's output, with {packed[0]!r} packed, which trajlake does not read from Parquet. Record it "
            "again with output_compress_columns=[]. Or put each such cell through "
            "ray.rllib.utils.compression.unpack_if_needed, and save the table again."
        )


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
