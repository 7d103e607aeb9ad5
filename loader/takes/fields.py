"""What the name in a `Take` stands for, and how each kind of field gives its rows."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ...query.selection import Selection
from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError, listing, unknown_name
from ...schema.layout import TIME, VIDEO, Field, Layout
from ...schema.union import United, unite
from ..cache.draft import narrowed
from ..columns import Column, batch_dtype, members_by_key, reward_members
from ..gather import Offsets, Positions
from .cameras import Cameras, find_cameras, is_picture
from .take import Take

VECTORS = ("obs", "action", "reward", "rtg")
STEP_FACTS = ("step", "is_first", "is_last", "is_terminal")


class StepColumns:
    """Columns from the cache. `features` names them as statistics do; it is empty where there are no statistics."""

    def __init__(self, column: Column, dtype: str, features: Mapping[str, Mapping[str, Field]]) -> None:
        self.columns, self.dtype, self.features = [column], dtype, features
        self.has_final_row = all(field.role == "obs" for group in column.groups if group for field in group.fields)
        self._is_present = None if all(column.groups) else np.array([group is not None for group in column.groups])

    def read(self, positions: Positions, offsets: Offsets, final: bool | Mask) -> tuple[NDArray[Any], Mask | None]:
        """[B, K, ...] with the nearest row outside an episode, and which samples have the field at all."""
        rows = positions.gather(self.columns[0], offsets, final=final, edge=True)
        return rows, None if self._is_present is None else self._is_present[positions.layouts]


class Clock(StepColumns):
    def read(self, positions: Positions, offsets: Offsets, final: bool | Mask) -> tuple[NDArray[Any], Mask | None]:
        seconds = super().read(positions, offsets, final)[0]
        return seconds, ~np.isnan(seconds[:, 0])


class StepFact:
    """What follows from a row's place in its episode."""

    columns, features, has_final_row = (), (), True

    def __init__(self, name: str, selection: Selection, dtype: str | None) -> None:
        self._name, self._terminated = name, selection.ordered["terminated"].to_numpy(writable=True)
        self.dtype = dtype or ("int64" if name == "step" else "bool")
        if name == "step":
            longest = selection.ordered["length"].to_numpy().max()
            _checked(name, np.array([max(longest - 2, 0), longest - 1, longest]), self.dtype, exact=True)

    def read(self, positions: Positions, offsets: Offsets, final: bool | Mask) -> tuple[NDArray[Any], Mask | None]:
        steps: Indices = positions.starts[:, None] + positions.nearest(offsets, final)
        if self._name in ("step", "is_first"):
            return steps if self._name == "step" else steps == 0, None
        is_last = steps == (positions.starts + positions.ahead + final - 1)[:, None]
        return is_last if self._name == "is_last" else is_last & self._terminated[positions.episodes, None], None


class EpisodeColumn:
    """One value for all of an episode's rows. Times are seconds."""

    columns, features, has_final_row = (), (), True

    def __init__(self, values: pl.Series, dtype: str | None) -> None:
        name, values = values.name, values.alias("")  # A Series that is named like ^x$ does not find itself.
        values = values.fill_nan(None) if values.dtype.is_float() else values
        self._is_present = values.is_not_null().to_numpy(writable=True)
        self.is_time = values.dtype.is_temporal()
        if self.is_time:
            values = values.dt.cast_time_unit("us").cast(pl.Int64) / 1e6
        if values.dtype.is_numeric() or values.dtype == pl.Boolean:
            numbers = values.fill_null(strategy="zero").to_numpy(writable=True)
            self.dtype = dtype or numbers.dtype.name
            self._values = _checked(name, numbers, self.dtype)
        elif dtype:
            raise DataError(f"{name!r} holds text, so it cannot have dtype={dtype!r}.")
        else:
            # Fixed-width bytes: a forked worker would copy every Python string that it touched.
            self.dtype, self._values = "str", np.array([text.encode() for text in values.cast(pl.String).fill_null("")])

    def read(self, positions: Positions, offsets: Offsets, final: bool | Mask) -> tuple[NDArray[Any], Mask | None]:
        values = self._values[positions.episodes, None]
        return values.repeat(len(offsets), axis=1), self._is_present[positions.episodes]


Source = StepColumns | Cameras | StepFact | EpisodeColumn


def find_field(take: Take, selection: Selection) -> Source:
    """A name is an exact step column, then a built-in, then a column of the episodes, then a glob."""
    layouts, name, episodes = list(selection.layouts.values()), take.field, selection.episodes
    steps = _step_columns(layouts)
    if (name in steps or name not in (*VECTORS, *STEP_FACTS, *episodes.columns)) and (
        cameras := find_cameras(take, selection)
    ):
        return cameras
    if take.size:
        pictures = dict.fromkeys(f.name for layout in layouts for f in layout.fields if is_picture(f))
        raise DataError(f"size= is for cameras. {unknown_name('camera', name, pictures)}")
    if isinstance(name, str):
        if name in steps:
            return _single(take, layouts, name, steps[name])
        if name in VECTORS:
            return _vector(take, layouts, name)
        if name in STEP_FACTS:
            return StepFact(name, selection, take.dtype)
        if name == TIME and any(part.segment.clock for part in selection.parts):
            seconds = dict.fromkeys(selection.layouts, Field(TIME, "float64"))
            if np.dtype(take.dtype or "float64").itemsize < 8:
                raise DataError(f"dtype={take.dtype!r} cannot tell times in seconds apart. Leave it out.")
            return Clock(Column.single(layouts, name, seconds, "float64"), take.dtype or "float64", {})
        if name in episodes.columns:
            return EpisodeColumn(episodes[name], take.dtype)
    found: dict[str, Mapping[str, Field]] = {}
    for pattern in [name] if isinstance(name, str) else name:
        matches = [pattern] if pattern in steps else [key for key in steps if fnmatch.fnmatchcase(key, pattern)]
        # As in a raw window, a glob over plain numbers passes over video.
        matches = [key for key in matches if key == pattern or steps[key].field.encoding != VIDEO] or matches
        if not matches:
            known = [*VECTORS, *STEP_FACTS, *episodes.columns, *steps] if pattern is name else list(steps)
            why = "These episodes have no clock. " * (pattern == TIME)
            raise DataError(why + unknown_name("field" if pattern is name else "step column", pattern, known))
        if odd := [key for key in matches if steps[key].field.shape or not steps[key].field.is_numeric]:
            raise DataError(f"{listing(odd)} cannot join a vector of plain numbers. Take a tensor by its own name.")
        found |= {key: steps[key].members for key in matches}
    return _joined(take, layouts, found, _usual_dtype([field for own in found.values() for field in own.values()]))


def _step_columns(layouts: Sequence[Layout]) -> dict[str, United]:
    """Plain observations, actions and rewards are widened to one column; the rest keep their own dtypes."""
    found = unite(layouts, lambda layout: [f for f in layout.features if f.role != "extra"])
    for name, united in unite(
        layouts, lambda lo: [f for f in lo.fields if f.shape or f.role == "extra"], widen=False
    ).items():
        found.setdefault(name, united)
    return found


def _usual_dtype(fields: Sequence[Field]) -> str:
    own = [field.dtype for field in fields if field.shape or field.role == "extra"]
    plain = [field for field in fields if not (field.shape or field.role == "extra")]
    return np.result_type(*own, *[batch_dtype(plain)] * bool(plain)).name


def _cached_dtype(take: Take, usual: str, fields: Sequence[Field]) -> str:
    """Scaling needs every digit. A tensor stays as small as it is stored, where widening it later loses nothing."""
    stored, wanted = np.result_type(*(field.dtype for field in fields), np.bool_), take.dtype or usual
    if take.scale:
        return np.result_type(stored, np.float32).name
    return stored.name if any(field.shape for field in fields) and np.can_cast(stored, wanted) else wanted


def _single(take: Take, layouts: Sequence[Layout], name: str, united: United) -> StepColumns:
    if not united.field.is_numeric:
        raise DataError(
            f"{name!r} holds {united.field.dtype} values, which a batch cannot. Make it a label or a number."
        )
    # An action's dtype is that of all actions together.
    like = (
        [f for lo in layouts for f in lo.scalars("action")]
        if united.field.role == "action" and not united.field.shape
        else []
    )
    usual = _usual_dtype(like or [united.field])
    column = Column.single(layouts, name, united.members, _cached_dtype(take, usual, [united.field]))
    return StepColumns(column, _result_dtype(take, usual), {} if united.field.shape else {name: united.members})


def _vector(take: Take, layouts: Sequence[Layout], name: str) -> StepColumns:
    if name == "rtg":
        dtype = take.dtype or "float32"
        return StepColumns(Column.of(layouts, reward_members(layouts), dtype, returns=(1.0, None)), dtype, {})
    members = reward_members(layouts) if name == "reward" else members_by_key(layouts, lambda lo: lo.scalars(name))
    named = {f"{name}_{key}": fields for key, fields in members.items()}
    return _joined(take, layouts, named, batch_dtype(field for own in members.values() for field in own.values()))


def _joined(
    take: Take, layouts: Sequence[Layout], members: Mapping[str, Mapping[str, Field]], usual: str
) -> StepColumns:
    dtype = _cached_dtype(take, usual, [field for own in members.values() for field in own.values()])
    return StepColumns(Column.of(layouts, members, dtype), _result_dtype(take, usual), members)


def _result_dtype(take: Take, usual: str) -> str:
    return take.dtype or ("float32" if take.scale else usual)


def _checked(name: str, values: NDArray[Any], dtype: str, *, exact: bool = False) -> NDArray[Any]:
    narrow = narrowed(values, dtype, exact=exact)
    if narrow is None:
        raise DataError(f"{name!r} has values that dtype={dtype!r} cannot hold. Choose a wider one.")
    return narrow
