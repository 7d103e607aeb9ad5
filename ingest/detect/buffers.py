"""Replay buffers that were saved whole: the slots that were never filled, and the seam of a ring."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...schema.arrays import Indices
from ..arrays import Array, Arrays, LazyArray, take_rows, whole
from ..options import Options
from ..roles import FLAGS, Roles, plain

_POINTERS = ("pos", "ptr", "pointer", "idx", "top", "cursor", "position", "next_idx", "insert_index", "mem_cntr")
_SIZES = ("size", "current_size", "curr_size", "count")
_PIECE_ROWS = 4096


def filled_slots(arrays: Arrays, roles: Roles) -> Arrays | None:
    """The slots that were written, oldest first, if the file says where its buffer would write next."""
    scalars = {plain(name).lstrip("_"): name for name in roles.others if _is_count(arrays.fields.get(name))}
    pointer, size = (next((scalars[n] for n in names if n in scalars), None) for names in (_POINTERS, _SIZES))
    if pointer is None:
        return None
    action = arrays.fields[next(iter(roles.action.values()))]
    slots, written = len(action), int(whole(arrays.fields[pointer]))
    if "full" in scalars:
        is_full = bool(arrays.fields[scalars["full"]])
    elif size and int(whole(arrays.fields[size])) in (written, slots):
        is_full = int(whole(arrays.fields[size])) == slots
    elif 0 < written < slots and _is_blank(arrays, roles, np.unique([written, slots - 1])).all():
        is_full = False
    else:
        return None
    if not slots or written < 0 or (written > slots and not is_full):
        return None
    seam = written % slots
    # To save memory, a ring may write each next observation over the oldest slot's observation.
    is_shared = bool(arrays.fields.get("optimize_memory_usage", False))
    rows = np.roll(np.arange(slots), -seam)[is_shared:] if is_full else np.arange(written)
    fields = {n: _of_rows(a, rows) if a.ndim and len(a) == slots else a for n, a in arrays.fields.items()}
    fields |= {n: arrays.fields[n] for role, n in roles.single.items() if role.endswith("_keys") and n in fields}
    note = f"a replay buffer, read from its oldest slot to {pointer!r}" if is_full else None
    return replace(
        arrays, fields=fields, notes=[*arrays.notes, note or f"left out: the unfilled slots from {pointer!r} on"]
    )


def without_blank_end(arrays: Arrays, roles: Roles, options: Options) -> Arrays:
    """Leaves out rows of nothing but zeros at the end, as of a buffer with no pointer or of a padded episode."""
    count = len(arrays.fields[next(iter(roles.action.values()))])
    stepwise = [arrays.fields[name] for group in (roles.obs, roles.action, roles.reward) for name in group.values()]
    if arrays.extent == "whole" or options.format == "flat" or count < 3 or {len(a) for a in stepwise} != {count}:
        return arrays
    if not _is_blank(arrays, roles, np.arange(count - 2, count)).all():
        return arrays
    pieces = np.split(np.arange(count), np.arange(_PIECE_ROWS, count, _PIECE_ROWS))
    blank = np.concatenate([_is_blank(arrays, roles, rows) for rows in pieces])
    kept = int(np.argmax(blank))
    # Where such rows also stand among the others, zero is an ordinary value.
    if not kept or not blank[kept:].all():
        return arrays
    names = {name for role, name in roles.single.items() if role.endswith("_keys")}
    cut = {
        n: _of_rows(a, np.arange(kept)) for n, a in arrays.fields.items() if a.shape[:1] == (count,) and n not in names
    }
    warning = (
        "its last rows hold nothing but zeros, like padding or a buffer's unfilled slots, and were left out. To keep "
        "them as steps: --format flat (format='flat')"
    )
    return replace(arrays, fields=arrays.fields | cut, warnings=[*arrays.warnings, warning])


def _is_count(array: Array | None) -> bool:
    return array is not None and not array.ndim and array.dtype.kind in "biu"


def _is_blank(arrays: Arrays, roles: Roles, rows: Indices) -> Any:
    flags = [roles.single[role] for role in FLAGS if role in roles.single]
    blank = np.ones(len(rows), bool)
    for name in (*roles.reward.values(), *roles.action.values(), *flags, *roles.obs.values(), *roles.next_obs.values()):
        array = arrays.fields[name]
        if array.ndim and len(array) > rows[-1]:
            blank &= ~take_rows(array, rows).reshape(len(rows), -1).astype(bool).any(axis=1)
            if not blank.any():
                break
    return blank


def _of_rows(array: Array, rows: Indices) -> Array:
    if not isinstance(array, LazyArray):
        return take_rows(array, rows) if len(rows) else array[:0]
    shape = (len(rows), *array.shape[1:])
    return LazyArray(shape, array.dtype, lambda where: take_rows(array, rows[where[0]])[(slice(None), *where[1:])])
