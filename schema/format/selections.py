"""Saved selections on disk: a table of episode ids and weights."""

import pyarrow as pa

from .manifest import DataFile
from .staging import Stage

SELECTIONS = "_meta/selections"
_SCHEMA = pa.schema([("episode_id", pa.string()), ("weight", pa.float64())])


def stage_selection(stage: Stage, table: pa.Table) -> DataFile:
    return stage.write(table.select(_SCHEMA.names).cast(_SCHEMA), SELECTIONS)
