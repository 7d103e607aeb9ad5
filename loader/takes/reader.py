"""A `Take` applied to a selection: its rows, padded, scaled and masked."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...query.lake import Lake, selection_of
from ...query.selection import Selection
from ...query.stats import Stats, with_quantiles
from ...schema.arrays import Floats, Mask
from ...schema.errors import DataError, listing
from ...schema.layout import Field, is_default_key, qualified
from ..columns import Column
from ..gather import Positions, has_final_obs
from ..readings import check_float32, has_gaps
from .cameras import Cameras
from .fields import Clock, EpisodeColumn, StepColumns, find_field
from .take import Take

Features = Mapping[str, Mapping[str, Field]]

_PERCENTILES = {"p1": 0.01, "p99": 0.99}


class TakeReader:
    """`taken` are the names of all the takes. One of them may be `<name>_known`, and then keeps that key."""

    def __init__(self, name: str, take: Take, lake: Lake, stats: Stats | None, *, taken: Collection[str]) -> None:
        if not isinstance(take, Take):
            raise TypeError(f"takes[{name!r}] must be a Take(field, offsets), not a {type(take).__name__}.")
        self._name, self._take, selection = name, take, selection_of(lake)
        steps = np.array(take.offsets, ndmin=1)
        self._offsets = range(steps[0], steps[-1] + 1) if (np.diff(steps) == 1).all() else steps
        self.scaling: tuple[Floats, Floats] | None = None
        try:
            self._source = source = find_field(take, selection)
            if source.dtype == "str" and not isinstance(take.offsets, int):
                raise DataError(f"{take.field!r} is text, with one value an episode. Leave out the offsets.")
            if take.scale:
                if not isinstance(source, StepColumns) or not source.features:
                    raise DataError(f"{take.field!r} has no statistics: only plain step columns do. Leave out scale.")
                self._scale_by(_training_stats(selection, source.features, take.scale) if stats is None else stats)
            elif not take.dtype:
                check_float32(selection, source.columns)
        except DataError as error:
            raise DataError(f"takes[{name!r}]: {error}") from None
        is_time = isinstance(source, Clock) or (isinstance(source, EpisodeColumn) and source.is_time)
        self.needs_float64 = source.dtype == "float64" and (is_time or take.dtype is not None)
        self.cameras = source if isinstance(source, Cameras) else None
        widest = max((column.width for column in self.columns), default=1)
        self.sample_bytes = len(steps) * (self.cameras.step_bytes if self.cameras else 8 * widest)
        final = take.final and source.has_final_row
        self._has_final = has_final_obs(selection) if final else None
        self._present, self._has_gaps = None, False
        if isinstance(source, StepColumns) and not isinstance(source, Clock):
            (column,) = self.columns
            if not column.present.all() and not any(f.shape for g in column.groups if g for f in g.fields):
                self._present = column.present.reshape(-1, 1, *column.shape)
            self._has_gaps = has_gaps(selection, column, final=final)
        elif self.cameras and self.cameras.is_stacked and not self.cameras.present.all():
            self._present = self.cameras.present[:, None]
        self._gives_known = (self._has_gaps or self._present is not None) and f"{name}_known" not in taken

    @property
    def columns(self) -> list[Column]:
        return list(self._source.columns)

    def _scale_by(self, stats: Stats) -> None:
        if self._take.scale and isinstance(source := self._source, StepColumns):
            offset, scale = _scaling(self._take.scale, source.features, stats)
            self.scaling = offset.reshape(source.columns[0].shape), scale.reshape(source.columns[0].shape)

    def scaled_by(self, stats: Stats) -> "TakeReader":
        reader = copy.copy(self)
        if self._take.scale != "quantile":  # No loader state from before splits had their own statistics has one.
            reader._scale_by(stats)
        return reader

    def read(self, positions: Positions) -> dict[str, Any]:
        final = False if self._has_final is None else self._has_final[positions.episodes]
        values, is_present = self._source.read(positions, self._offsets, final)
        mask = positions.inside(self._offsets, final)
        if self.scaling:
            values = values - self.scaling[0]
            values /= self.scaling[1]
            if self._take.scale == "quantile":
                np.clip(values, -1, 1, out=values, where=np.isfinite(values))
            if self._present is not None:
                values = np.where(self._present[positions.layouts], values, 0)
        if is_present is not None:
            mask &= is_present[:, None]
            values[~is_present] = np.zeros((), values.dtype)
        if self._take.pad == "zero" and not mask.all():
            values[~mask] = np.zeros((), values.dtype)
        dtype = self._source.dtype
        found = {self._name: values if dtype == "str" else values.astype(dtype, copy=False), f"{self._name}_mask": mask}
        if self._gives_known:
            found[f"{self._name}_known"] = self._known(values, mask, positions)
        if isinstance(self._take.offsets, int):
            found = {key: rows[:, 0] for key, rows in found.items()}
        if dtype == "str":
            return found | {self._name: [text.decode() for text in found[self._name].tolist()]}
        return found

    def _known(self, values: NDArray[Any], mask: Mask, positions: Positions) -> Mask:
        """For each value, whether it is a reading: no padding, no gap, and of a column that its layout has."""
        if self._present is None:
            known = np.isfinite(values, order="C")
        else:
            known = self._present.repeat(mask.shape[1], axis=1).take(positions.layouts, axis=0)
            if self._has_gaps:
                known &= np.isfinite(values)
        known.reshape(mask.size, -1)[np.flatnonzero(~mask)] = False
        return known


def _training_stats(selection: Selection, features: Features, kind: str) -> Stats:
    stats = Stats(selection.training.moments)
    if selection.training_side:
        trained, own = (_rows(features, table) for table in (stats, Stats(selection.moments)))
        if unseen := [name for name in features if name not in trained or own[name][0] > trained[name][0] == 0]:
            raise DataError(
                f"it is scaled as the training side of its split is, which has no readings of {listing(unseen, 5)}. "
                "Take only columns that both sides have, or pass stats= of episodes that have these too, such as the "
                "lake before the split, for both sides."
            )
    names = {field.name for own in features.values() for field in own.values()}
    return with_quantiles(selection.training, names, [*_PERCENTILES.values()]) if kind == "quantile" else stats


def _rows(features: Features, stats: Stats, *more: str) -> dict[str, tuple[Any, ...]]:
    """The count, mean, std, min, max and `more` of those that the statistics have."""
    table = stats.table.select("feature", "count", "mean", "std", "min", "max", *more)
    rows, found = {row[0]: row[1:] for row in table.rows()}, {}
    for name, fields in features.items():
        layout, field = next(iter(fields.items()))
        # Whether a name carries its layout depends on the other layouts, which may differ for these statistics.
        names = [qualified(field.name, layout), name if is_default_key(field.key) else field.name]
        if row := next((rows[key] for key in names if key in rows), None):
            found[name] = row
    return found


def _scaling(kind: str, features: Features, stats: Stats) -> tuple[Floats, Floats]:
    """What is subtracted from each feature, and what it is then divided by. A constant one becomes zero."""
    if not isinstance(stats, Stats):
        raise TypeError(f"stats must be what lake.stats() returns, not a {type(stats).__name__}.")
    if stats.table["feature"].is_duplicated().any():
        raise DataError("these statistics are by group, and a take has one scale. Pass stats() without `by`.")
    percentiles = list(_PERCENTILES) if kind == "quantile" else []
    if not set(percentiles) <= set(stats.table.columns):
        raise DataError("scale='quantile' needs percentiles. Pass stats=lake.stats(quantiles=[0.01, 0.99]).")
    rows, found = _rows(features, stats, *percentiles), []
    for name in features:
        if name not in rows:
            raise DataError(f"the statistics have no {name!r}. Pass stats= of episodes that have it, or leave it out.")
        mean, std, low, high, *inner = (value or 0.0 for value in rows[name][1:])
        if inner and inner[0] < inner[1]:  # Else the whole range, so that a gripper that seldom moves still shows.
            low, high = inner
        offset, scale = (mean, std) if kind == "standard" else (low / 2 + high / 2, high / 2 - low / 2)
        found.append((offset, scale or 1.0))
    offsets, scales = np.array(found, np.float64).T
    return offsets.copy(), scales.copy()
