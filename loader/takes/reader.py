"""A `Take` applied to a selection: its rows, padded, scaled and masked."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...query.lake import Lake, selection_of
from ...query.stats import Stats
from ...schema.arrays import Floats
from ...schema.errors import DataError, listing
from ...schema.layout import Field, is_default_key, qualified
from ..gather import Positions, has_final_obs
from ..limits import warn_if_coarse
from .fields import StepColumns, find_field
from .take import Take


class TakeReader:
    """`is_masked` says that the batch tells, by another key, which columns each layout lacks."""

    def __init__(self, name: str, take: Take, lake: Lake, stats: Stats | None, *, is_masked: bool) -> None:
        if not isinstance(take, Take):
            raise TypeError(f"takes[{name!r}] must be a Take(field, offsets), not a {type(take).__name__}.")
        self._name, self._take = name, take
        steps = np.array(take.offsets, ndmin=1)
        self._offsets = range(steps[0], steps[-1] + 1) if (np.diff(steps) == 1).all() else steps
        self.scaling: tuple[Floats, Floats] | None = None
        try:
            self._source = source = find_field(take, selection_of(lake))
            if source.dtype == "str" and not isinstance(take.offsets, int):
                raise DataError(f"{take.field!r} is text, with one value an episode. Leave out the offsets.")
            if take.scale:
                if not isinstance(source, StepColumns) or not source.features:
                    raise DataError(f"{take.field!r} has no statistics: only plain step columns do. Leave out scale.")
                offset, scale = _scaling(take.scale, source.features, stats or lake.stats())
                self.scaling = offset.reshape(source.columns[0].shape), scale.reshape(source.columns[0].shape)
        except DataError as error:
            raise DataError(f"takes[{name!r}]: {error}") from None
        self.columns = list(source.columns)
        self.sample_bytes = len(steps) * 8 * max((column.width for column in self.columns), default=1)
        self._has_final = has_final_obs(selection_of(lake)) if take.final and source.has_final_row else None
        self._lacking = None
        for column in self.columns:
            if not (take.scale or take.dtype):
                warn_if_coarse(lake, [column])
            if not column.present[column.present.any(axis=1)].all():
                self._lacking = ~column.present
        if self._lacking is not None and not is_masked:
            keys = [key for key, lacked in zip(self.columns[0].keys, self._lacking.T, strict=True) if lacked.any()]
            warnings.warn(
                f"takes[{name!r}]: some layouts lack {listing(keys, 4)}, and get zeros there. Select one layout, or "
                "list only the columns that all have.",
                stacklevel=4,
            )

    def read(self, positions: Positions) -> dict[str, Any]:
        final = False if self._has_final is None else self._has_final[positions.episodes]
        values, is_present = self._source.read(positions, self._offsets, final)
        mask = positions.inside(self._offsets, final)
        if self.scaling:
            values = values - self.scaling[0]
            values /= self.scaling[1]
            if self._lacking is not None:
                values = np.where(self._lacking[positions.layouts, None], 0, values)
        if is_present is not None:
            mask &= is_present[:, None]
            values[~is_present] = np.zeros((), values.dtype)
        if self._take.pad == "zero" and not mask.all():
            values[~mask] = np.zeros((), values.dtype)
        if isinstance(self._take.offsets, int):
            values, mask = values[:, 0], mask[:, 0]
        dtype = self._source.dtype
        result = [text.decode() for text in values.tolist()] if dtype == "str" else values.astype(dtype, copy=False)
        return {self._name: result, f"{self._name}_mask": mask}


def _scaling(kind: str, features: Mapping[str, Mapping[str, Field]], stats: Stats) -> tuple[Floats, Floats]:
    """What is subtracted from each feature, and what it is then divided by. A constant one becomes zero."""
    if not isinstance(stats, Stats):
        raise TypeError(f"stats must be what lake.stats() returns, not a {type(stats).__name__}.")
    rows, found = {row[0]: row[1:] for row in stats.table.select("feature", "mean", "std", "min", "max").rows()}, []
    for name, fields in features.items():
        layout, field = next(iter(fields.items()))
        # Whether a name carries its layout depends on the other layouts, which may differ for these statistics.
        names = [qualified(field.name, layout), name if is_default_key(field.key) else field.name]
        row = next((rows[key] for key in names if key in rows), None)
        if row is None:
            raise DataError(f"the statistics have no {name!r}. Pass stats= of episodes that have it, or leave it out.")
        mean, std, low, high = (value or 0.0 for value in row)
        offset, scale = (mean, std) if kind == "standard" else (low / 2 + high / 2, high / 2 - low / 2)
        found.append((offset, scale or 1.0))
    offsets, scales = np.array(found, np.float64).T
    return offsets.copy(), scales.copy()
