"""Several layouts as one: features united by name."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.errors import DataError
from ..schema.layout import Field, Layout, is_default_key, qualified
from .cache.rows import Cursor, Where
from .hvac import OBJECTIVES, objective_order

Cursors = list[tuple[Where, Cursor]]
Fetch = Callable[[Cursor, str], NDArray[Any]]
"""Gives [B, K, width] from the named cache column."""


@dataclass(frozen=True)
class Column:
    """One array of a batch. `sources[layout]` lists (cache column, its slice, the slice of this array it fills)."""

    keys: tuple[str, ...]
    sources: tuple[tuple[tuple[str, slice, slice], ...], ...]
    dtype: str = "float32"
    shape: tuple[int, ...] | None = None
    """Of one step; None for a vector with a value per key."""
    whole: tuple[bool, ...] = ()
    """By layout: whether one cache column is the array already."""

    @property
    def width(self) -> int:
        return len(self.keys) if self.shape is None else int(np.prod(self.shape))

    def present(self) -> NDArray[np.bool_]:
        """[layouts, width]: which values each layout has."""
        table = np.zeros((len(self.sources), self.width if self.shape is None else 1), bool)
        for layout, sources in enumerate(self.sources):
            for _, _, target in sources:
                table[layout, target] = True
        return table

    def read(self, cursors: Cursors, size: int, count: int, fetch: Fetch) -> NDArray[Any]:
        """[size, count, ...], with zeros for what a layout lacks."""
        if len(cursors) == 1 and self.whole[cursors[0][1].layout]:
            cursor = cursors[0][1]
            rows = fetch(cursor, self.sources[cursor.layout][0][0]).astype(self.dtype, copy=False)
        else:
            rows = np.zeros((size, count, self.width), self.dtype)
            for where, cursor in cursors:
                sources = self.sources[cursor.layout]
                fetched = {name: fetch(cursor, name) for name in {name for name, _, _ in sources}}
                for name, source, target in sources:
                    rows[where, :, target] = fetched[name][:, :, source]
        return rows if self.shape is None else rows.reshape(size, count, *self.shape)


def vector_column(
    keys: Sequence[str], places: Sequence[dict[str, tuple[str, int, int]]], dtype: str = "float32"
) -> Column:
    """`places[layout]` gives, for each key that it has, the cache column, the index in it, and that column's width."""
    sources, whole = [], []
    for place in places:
        runs: list[tuple[str, slice, slice]] = []
        for position, key in enumerate(keys):
            if key not in place:
                continue
            name, index, _ = place[key]
            if runs and (runs[-1][0], runs[-1][1].stop, runs[-1][2].stop) == (name, index, position):
                runs[-1] = name, slice(runs[-1][1].start, index + 1), slice(runs[-1][2].start, position + 1)
            else:
                runs.append((name, slice(index, index + 1), slice(position, position + 1)))
        sources.append(tuple(runs))
        full = slice(0, len(keys))
        whole.append(len(runs) == 1 and runs[0][1:] == (full, full) and place[keys[0]][2] == len(keys))
    return Column(tuple(keys), tuple(sources), dtype, None, tuple(whole))


def united_objectives(layouts: Sequence[Layout]) -> list[str]:
    names = _own_names(layouts, [layout.objectives for layout in layouts])
    return objective_order(dict.fromkeys(name for group in names for name in group))


def reward_key(layout: Layout, objective: str, is_compat: bool) -> str | None:
    """Which of a layout's rewards stands for an objective. The old loader calls a lone reward energy."""
    if is_compat and OBJECTIVES[0] not in layout.objectives:
        return "total" if objective == OBJECTIVES[0] and layout.objectives else None
    if objective in layout.objectives or (objective == "total" and layout.objectives):
        return objective
    return next((key for key in layout.objectives if qualified(key, layout.id) == objective), None)


def objective_column(
    layouts: Sequence[Layout], objectives: Sequence[str], kind: str, *, is_compat: bool = False
) -> Column:
    """`kind` is "reward" or "rtg". Any layout with rewards can give `total`."""
    places = []
    for layout in layouts:
        keys = {name: reward_key(layout, name, is_compat) for name in objectives}
        own = {key: (kind, index, len(layout.objectives)) for index, key in enumerate(layout.objectives)}
        places.append({name: own.get(key, (f"total_{kind}", 0, 1)) for name, key in keys.items() if key is not None})
    return vector_column(objectives, places)


def _own_names(layouts: Sequence[Layout], keys: Sequence[Sequence[str]]) -> list[list[str]]:
    """Default keys that several layouts use are told apart by layout."""
    uses = Counter(key for group in keys for key in group)
    return [
        [qualified(key, layout.id) if is_default_key(key) and uses[key] > 1 else key for key in group]
        for layout, group in zip(layouts, keys, strict=True)
    ]


class Union:
    """The raw arrays of a selection."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.layouts = layouts
        self.obs = self._vector("obs")
        self.action = self._vector("action")
        self.objectives = united_objectives(layouts)
        self.reward = objective_column(layouts, self.objectives, "reward")
        self.rtg = objective_column(layouts, self.objectives, "rtg")
        self.tensors = self._own_columns([layout.tensors for layout in layouts])
        self.extras = self._own_columns(
            [[field for field in layout.fields if field.role == "extra" and field.is_numeric] for layout in layouts]
        )
        self._masks = {}
        if len(layouts) > 1:
            self._masks = {"obs_mask": self.obs.present(), "action_mask": self.action.present()}
            if not (rewarded := self.reward.present()).all():
                self._masks["reward_mask"] = rewarded
            for name, column in self.tensors.items():
                if not (present := column.present()[:, 0]).all():
                    self._masks[f"{name}_mask"] = present
        if clash := self._masks.keys() & self.tensors.keys():
            raise DataError(f"The tensor {clash.pop()!r} has the name of a mask. Select one layout, or rename it.")

    def masks(self, layouts: NDArray[np.int64]) -> dict[str, NDArray[np.bool_]]:
        """What each window's layout has. With one layout there are none."""
        return {name: table[layouts] for name, table in self._masks.items()}

    def feature(self, name: str) -> Column | None:
        """One step column, such as obs_hour."""
        role, _, key = name.partition("_")
        if role == "reward" and (key in self.objectives or (key == "total" and self.objectives)):
            return objective_column(self.layouts, [key], "reward")
        if role in ("obs", "action") and key in getattr(self, role).keys:
            return vector_column([key], self._places(role), getattr(self, role).dtype)
        return self.tensors.get(name) or self.extras.get(name)

    def _places(self, role: str) -> list[dict[str, tuple[str, int, int]]]:
        names = _own_names(self.layouts, [[field.key for field in layout.scalars(role)] for layout in self.layouts])
        return [{name: (role, index, len(group)) for index, name in enumerate(group)} for group in names]

    def _vector(self, role: str) -> Column:
        places, fields = self._places(role), [field for layout in self.layouts for field in layout.scalars(role)]
        is_discrete = role == "action" and fields and all(field.is_discrete for field in fields)
        keys = list(dict.fromkeys(key for place in places for key in place))
        return vector_column(keys, places, "int64" if is_discrete else "float32")

    def _own_columns(self, fields: Sequence[Sequence[Field]]) -> dict[str, Column]:
        """Fields that keep their own dtype and shape. They are united only where both agree."""
        uses = Counter(field.name for group in fields for field in group)
        kinds = Counter(field.name for field in {field for group in fields for field in group})
        found: dict[str, tuple[Field, set[int]]] = {}
        for number, (layout, group) in enumerate(zip(self.layouts, fields, strict=True)):
            for field in group:
                apart = kinds[field.name] > 1 or (is_default_key(field.key) and uses[field.name] > 1)
                found.setdefault(qualified(field.name, layout.id) if apart else field.name, (field, set()))[1].add(
                    number
                )
        columns, everything = {}, slice(None)
        for name, (field, owners) in found.items():
            has = tuple(number in owners for number in range(len(self.layouts)))
            sources = tuple(((field.name, everything, everything),) if owner else () for owner in has)
            columns[name] = Column((field.name,), sources, field.dtype, field.shape, has)
        return columns
