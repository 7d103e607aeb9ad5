"""Raw rows at chosen offsets from a sample's start."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..schema.arrays import Columns
from ..schema.errors import DataError, unknown_name
from ..schema.layout import Layout
from ..schema.union import unite
from .columns import Column, raw_columns, reward_members
from .gather import Positions


@dataclass(frozen=True, init=False)
class Take:
    """`field` is obs, action, reward, rtg or a step column's name. Offsets may be negative, or lie past the window."""

    field: str
    offsets: tuple[int, ...]

    def __init__(self, field: str, offsets: Iterable[int]) -> None:
        steps = list(offsets)
        if not steps or not all(isinstance(step, numbers.Integral) for step in steps):
            raise ValueError(f"A Take's offsets must be one or more whole numbers, not {steps!r}.")
        object.__setattr__(self, "field", field)
        object.__setattr__(self, "offsets", tuple(map(int, steps)))


class TakenRows:
    """A `Take` applied to a selection."""

    def __init__(self, name: str, take: Take, layouts: Sequence[Layout]) -> None:
        if not isinstance(take, Take):
            raise TypeError(f"takes[{name!r}] must be a Take(field, offsets), not a {type(take).__name__}.")
        columns = raw_columns(layouts)
        for role in ("obs", "action"):
            for key, united in unite(layouts, lambda layout, role=role: layout.scalars(role)).items():
                columns[key] = Column.single(layouts, key, united.members, columns[role].dtype.name)
        for key, fields in reward_members(layouts, total=True).items():
            columns[f"reward_{key}"] = Column.single(layouts, key, fields, "float32")
        extras = unite(layouts, lambda lo: [f for f in lo.fields if f.role == "extra" and f.is_numeric], widen=False)
        columns |= {key: Column.single(layouts, key, fields, field.dtype) for key, (field, fields) in extras.items()}
        if take.field not in columns:
            raise DataError(f"takes[{name!r}]: {unknown_name('field', take.field, columns)}")
        self._name, self._offsets, self.columns = name, np.array(take.offsets), [columns[take.field]]

    def read(self, positions: Positions) -> Columns:
        (column,) = self.columns
        mask = positions.inside(self._offsets) & column.present[positions.layouts].any(axis=1, keepdims=True)
        return {self._name: positions.gather(column, self._offsets), f"{self._name}_mask": mask}
