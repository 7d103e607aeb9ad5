"""The rule by which the fields of several layouts become one set of columns."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from .layout import Field, Layout, is_default_key, qualified


class United(NamedTuple):
    """A column over several layouts: the field that holds all its values, and each layout's own field, by id."""

    field: Field
    members: dict[str, Field]


def unite(
    layouts: Iterable[Layout],
    fields: Callable[[Layout], Iterable[Field]],
    *,
    widen: bool = True,
    join_default_keys: bool = False,
) -> dict[str, United]:
    """Columns by name, in the order of first use. Fields of one name that cannot be joined each get `@<layout>`.

    They are joined if their shapes agree, and their dtypes do or, with `widen`, are all numbers. A default key names
    nothing outside its layout, so it is joined only with `join_default_keys`.
    """
    owned = [(layout.id, field) for layout in layouts for field in fields(layout)]
    namesakes: dict[str, dict[str, Field]] = {}
    for owner, field in owned:
        namesakes.setdefault(field.name, {})[owner] = field
    common = {name: _common(list(group.values()), widen, join_default_keys) for name, group in namesakes.items()}
    columns: dict[str, United] = {}
    for owner, field in owned:
        if joined := common[field.name]:
            columns.setdefault(field.name, United(joined, namesakes[field.name]))
        else:
            columns[qualified(field.name, owner)] = United(field, {owner: field})
    return columns


def _common(fields: list[Field], widen: bool, join_default_keys: bool) -> Field | None:
    first = fields[0]
    if len(fields) > 1 and is_default_key(first.key) and not join_default_keys:
        return None
    if len({(field.name, field.dtype, field.shape) for field in fields}) == 1:  # However they are encoded.
        return first
    if widen and all(field.shape == first.shape and field.is_numeric for field in fields):
        return Field(first.name, np.result_type(*(field.dtype for field in fields)).name, first.shape)
    return None
