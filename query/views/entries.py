"""A part's columns as a view changes them, and keeping `reward_total` true to the objectives."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from ...schema.arrays import Columns
from ...schema.errors import DataError, listing
from ...schema.layout import Field, Layout
from ..cache import Result, key_of
from ..parts import Origin, Part, Summed, terms_of
from ..selection import Selection

ROLES = ("obs", "action", "reward", "extra")
TOTAL = "reward_total"

Entries = dict[str, tuple[Field, Origin]]
"""A part's columns by name, in order."""


def entries_of(part: Part) -> Entries:
    return {field.name: (field, part.origin(field.name)) for field in part.layout.fields}


def objectives_of(entries: Entries) -> dict[str, Origin]:
    return {name: origin for name, (field, origin) in entries.items() if field.role == "reward" and name != TOTAL}


def with_entries(part: Part, entries: Entries) -> Part:
    fields = sorted((f for f, _ in entries.values()), key=lambda f: (ROLES.index(f.role), f.name != TOTAL))
    origins = {name: origin for name, (_, origin) in entries.items() if origin != name}
    return replace(part, layout=Layout(tuple(fields)), origins=origins)


def needs_total(part: Part, entries: Entries, own: Container[str]) -> bool:
    before, after = objectives_of(entries_of(part)), objectives_of(entries)
    if TOTAL in own or not after:
        return False
    if set(before.values()) != set(after.values()):
        return True
    if TOTAL not in entries:
        raise DataError("reward_total goes only with all the objectives. Drop 'reward_*', or set it with with_columns.")
    return False


def with_total(part: Part, entries: Entries) -> Part:
    total = Summed(tuple(term for origin in objectives_of(entries).values() for term in terms_of(origin)))
    return with_entries(part, entries | {TOTAL: (Field(TOTAL, "float64"), total)})


def loses_total(selection: Selection, part: Part, new: Part, *, by_step: bool) -> bool:
    """Whether the part had a total that was not the sum of its objectives, and that `new` does not keep.

    Returns tell that without a read, unless the differences cancel. So one file of each layout is checked `by_step`.
    """
    entries = entries_of(part)
    if TOTAL not in entries or terms_of(new.origin(TOTAL)) == terms_of(part.origin(TOTAL)):
        return False
    names = [TOTAL, *objectives_of(entries)]
    returns = np.array([selection.ordered[f"return_{entries[name][0].key}"].gather(part.chosen) for name in names])
    size = np.abs(returns).sum(axis=0)
    if len(names) == 1 or (np.abs(returns[0] - returns[1:].sum(axis=0)) > 1e-5 * (size + size.mean())).any():
        return True

    def compute() -> Columns:
        total, *objectives = (values.astype(np.float64) for values in next(part.chunks(names))[1].values())
        # Loosely, since a file may have rounded each number to a few digits.
        return {"differs": np.array([np.abs(total - sum(objectives)).sum() > 1e-3 * np.abs(objectives).sum()])}

    return by_step and Result.of(part.segment, key_of("total", part.key(names)), compute).read("differs")[0].item()


def lost_total(part: Part, call: str) -> str:
    objectives = list(objectives_of(entries_of(part)))
    what = f"is not the plain sum of {listing(objectives)}" if objectives else "is the only reward"
    way_out = "" if objectives else " Or first drop it, or rename it to make it an objective."
    return (
        f"{call}: in layout {part.layout.id}, reward_total {what}, so what it should become is not known. Set the "
        f"objectives and reward_total in one call of with_columns, or reward_total alone.{way_out}"
    )
