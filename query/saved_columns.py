"""A saved view's derived columns, as Parquet files in its lake. No polars, so a worker may read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..schema.arrow import from_arrow, to_arrow
from ..schema.format.files import StepReader
from ..schema.format.manifest import SAVED, DataFile
from ..schema.format.staging import Stage
from ..schema.storage import Store
from .cache import key_of
from .parts import Derived, Part


class SavedColumn(NamedTuple):
    """`files` are "values", with a row per step, and "finals", with a row per episode."""

    store: Store
    files: dict[str, DataFile]
    name: str
    shape: tuple[int, ...]

    def read(self, kind: str, count: int) -> NDArray[Any]:
        groups = StepReader(self.store, self.files[kind]).groups(np.array([0]), np.array([count]), [self.name])
        return np.concatenate([from_arrow(table[self.name], self.shape) for table, _, _ in groups])


@dataclass(frozen=True, eq=False)
class SavedDerived(Derived):
    result: Any

    @cached_property
    def key(self) -> str:
        return key_of(self.offsets, self.lengths, self.result.files["values"].sha256, self.result.name)

    @property
    def is_lost(self) -> bool:
        return False

    def _read(self, *names: str) -> list[NDArray[Any]]:
        counts = {"values": int(self.lengths.sum()), "finals": len(self.lengths)}
        # Parquet keeps the nulls of text itself.
        return [self.result.read(name, counts[name]) if name in counts else np.empty(0) for name in names]


def stage_columns(
    stage: Stage, part: Part, columns: dict[Derived, str], observed: set[Derived]
) -> tuple[dict[str, DataFile], list[tuple[int, ...]]]:
    """The files of these columns, under these names, and the shape of each. The `observed` have final values too."""
    values = {name: column.values(part) for column, name in columns.items()}
    finals = {name: column.finals(part) for column, name in columns.items() if column in observed}
    tables = {kind: arrays for kind, arrays in (("values", values), ("finals", finals)) if arrays}
    files = {
        kind: stage.write(pa.table({name: to_arrow(array) for name, array in arrays.items()}), SAVED)
        for kind, arrays in tables.items()
    }
    return files, [array.shape[1:] for array in values.values()]
