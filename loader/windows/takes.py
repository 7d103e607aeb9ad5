"""Raw rows at chosen offsets from a window's start."""

import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ...schema.errors import DataError, unknown_name
from ..cache.build import BASE, Variant
from ..tokens.encoder import Batch
from ..union import Column, Cursors, Union

_VECTORS = ("obs", "action", "reward", "rtg")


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


class Taker:
    def __init__(self, takes: Mapping[str, Take], union: Union) -> None:
        self._takes: list[tuple[str, Column, np.ndarray, Variant, bool]] = []
        for name, take in takes.items():
            if not isinstance(take, Take):
                raise TypeError(f"takes[{name!r}] must be a Take(field, offsets), not a {type(take).__name__}.")
            column = getattr(union, take.field) if take.field in _VECTORS else union.feature(take.field)
            if column is None:
                scalars = [f"{role}_{key}" for role in _VECTORS[:3] for key in getattr(union, role).keys]
                known = [*_VECTORS, *union.tensors, *union.extras, *scalars]
                raise DataError(f"takes[{name!r}]: {unknown_name('field', take.field, known)}")
            variant = Variant(extra=column.keys[0]) if take.field in union.extras else BASE
            is_scalar = take.field not in _VECTORS and column.shape is None
            self._takes.append((name, column, np.array(take.offsets), variant, is_scalar))
        self.variants = [variant for *_, variant, _ in self._takes]

    def add_to(self, batch: Batch, cursors: Cursors, size: int) -> None:
        for name, column, offsets, variant, is_scalar in self._takes:
            if name in batch or f"{name}_mask" in batch:
                raise ValueError(f"takes[{name!r}] would overwrite a key of the batch. Choose another name.")
            rows = column.read(cursors, size, len(offsets), lambda c, n, o=offsets, v=variant: c.at(n, o, v))
            mask = np.zeros((size, len(offsets)), bool)
            for where, cursor in cursors:
                if column.sources[cursor.layout]:
                    mask[where] = cursor.inside(offsets)
            batch[name], batch[f"{name}_mask"] = rows[..., 0] if is_scalar else rows, mask
