"""The arrays of a batch, each made of one group of step columns in every layout that has any of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..schema.arrays import Indices, Mask
from ..schema.errors import DataError
from ..schema.layout import Field, Layout
from ..schema.union import unite
from .cache.groups import Group
from .hvac import objective_order

Members = Mapping[str, Mapping[str, Field]]
"""By key, the field that stands for it in each layout that has one, by the layout's id."""


@dataclass(frozen=True, eq=False)
class Column:
    """`groups` and `places` go by layout. `places` says which of `keys` each field of the group fills."""

    keys: tuple[str, ...]
    groups: tuple[Group | None, ...]
    places: tuple[tuple[int, ...], ...]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """Of one step."""

    @staticmethod
    def of(layouts: Sequence[Layout], members: Members, dtype: str = "float32", **options: Any) -> "Column":
        """A vector with a value for each key, and zeros where a layout lacks one. `options` are those of `Group`."""
        groups, places = [], []
        for layout in layouts:
            own = [(fields[layout.id], place) for place, fields in enumerate(members.values()) if layout.id in fields]
            if len(own) < len(members):  # In the layout's own order, so that other selections share the file.
                order = {field: index for index, field in enumerate(layout.fields)}
                own.sort(key=lambda pair: order[pair[0]])
            groups.append(Group(tuple(field for field, _ in own), dtype, **options) if own else None)
            places.append(tuple(place for _, place in own))
        return Column(tuple(members), tuple(groups), tuple(places), np.dtype(dtype), (len(members),))

    @staticmethod
    def single(layouts: Sequence[Layout], name: str, fields: Mapping[str, Field], dtype: str) -> "Column":
        """One step column, in its own shape."""
        return replace(Column.of(layouts, {name: fields}, dtype), shape=next(iter(fields.values())).shape)

    @staticmethod
    def unjoined(groups: Iterable[Group], dtype: str = "float32") -> "Column":
        """Each layout's group as it is. Where their widths differ, it is gathered one layout at a time."""
        present = tuple(group if group.fields else None for group in groups)
        return Column((), present, ((),) * len(present), np.dtype(dtype), (-1,))

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def runs(self) -> list[list[tuple[slice, slice]] | None]:
        """By layout, the slices of its group and those that they fill; None where the group is the whole array."""
        whole = tuple(range(len(self.keys)))
        return [
            None if group and own == whole else _runs(own) for group, own in zip(self.groups, self.places, strict=True)
        ]

    @cached_property
    def widths(self) -> Indices:
        """Of each layout's group."""
        return np.array([group.width if group else 0 for group in self.groups], np.int64)

    @cached_property
    def pieces(self) -> Indices:
        """`runs` for the compiled gather, in bytes: [layouts, runs, (from, to, size)]."""
        table = np.zeros((len(self.groups), max(len(runs or ()) for runs in self.runs) or 1, 3), np.int64)
        for own, runs, width in zip(table, self.runs, self.widths, strict=True):
            for run, (source, target) in zip(own, runs or [(slice(0, width), slice(0, width))], strict=False):
                run[:] = source.start, target.start, source.stop - source.start
        return table * self.dtype.itemsize

    @cached_property
    def is_uniform(self) -> bool:
        """Whether rows of all layouts are alike, and can be gathered at once."""
        return all(runs is None for runs in self.runs) and len({g and g.width for g in self.groups}) == 1

    @cached_property
    def present(self) -> Mask:
        """[layouts, keys]: which values each layout has."""
        return np.array([np.isin(np.arange(len(self.keys)), own) for own in self.places])


def _runs(places: Sequence[int]) -> list[tuple[slice, slice]]:
    firsts = [index for index, place in enumerate(places) if not index or place != places[index - 1] + 1]
    bounds = zip(firsts, [*firsts[1:], len(places)], strict=False)
    return [(slice(first, end), slice(places[first], places[end - 1] + 1)) for first, end in bounds]


def members_by_key(layouts: Sequence[Layout], fields: Callable[[Layout], Iterable[Field]]) -> Members:
    return {name.partition("_")[2]: united.members for name, united in unite(layouts, fields).items()}


def reward_members(layouts: Sequence[Layout], *, total: bool = False) -> Members:
    """By objective. Any layout with rewards can give `total`, which is listed if some have no other, or if asked."""
    found = members_by_key(layouts, lambda layout: [f for f in layout.scalars("reward") if f.key in layout.objectives])
    totals = members_by_key(layouts, lambda layout: [f for f in layout.scalars("reward") if f.key == "total"])
    found = {**found, **totals} if total or "total" in found else found
    return {name: found[name] for name in objective_order(found)}


def batch_dtype(fields: Iterable[Field]) -> str:
    """float32, unless all are discrete actions."""
    return "int64" if {(field.role, field.is_discrete) for field in fields} == {("action", True)} else "float32"


def raw_columns(layouts: Sequence[Layout]) -> dict[str, Column]:
    """The arrays of a raw window."""
    columns = {}
    for role in ("obs", "action"):
        members = members_by_key(layouts, lambda layout, role=role: layout.scalars(role))
        columns[role] = Column.of(layouts, members, batch_dtype(f for lo in layouts for f in lo.scalars(role)))
    rewards = reward_members(layouts)
    columns |= {"reward": Column.of(layouts, rewards), "rtg": Column.of(layouts, rewards, returns=(1.0, None))}
    for name, (field, fields) in unite(layouts, lambda layout: layout.tensors, widen=False).items():
        columns[name] = Column.single(layouts, name, fields, field.dtype)
    return columns


def layout_masks(columns: Mapping[str, Column]) -> dict[str, Mask]:
    """For the arrays of a raw window, what each layout has. With one layout there are none."""
    masks = {}
    for name, column in columns.items() if len(columns["obs"].groups) > 1 else ():
        if name in ("obs", "action") or (name != "rtg" and not column.present.all()):
            masks[f"{name}_mask"] = column.present if name in ("obs", "action", "reward") else column.present[:, 0]
    if clash := masks.keys() & columns.keys():
        raise DataError(f"The tensor {clash.pop()!r} has the name of a mask. Select one layout, or rename it.")
    return masks
