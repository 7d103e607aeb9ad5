"""What a run's arrays say of boundaries, row by row: flags, indices, ids, a step counter and next observations."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError
from ..arrays import Arrays, take_rows, whole
from ..roles import FLAGS, INVERSE_FLAGS, Roles
from .checks import unfit
from .rows import next_obs_differs


@dataclass
class Signs:
    """`order` lists the source's rows (None: as they lie), and all that has a value for each row is in that order."""

    order: Indices | None
    marked: Mask
    """The last row of each episode that the source sets apart, by indices, lengths or ids."""
    marked_by: list[str] = field(default_factory=list)
    flags: dict[str, Mask] = field(default_factory=dict)
    """By role, with `not_done` turned into `done`."""
    episode_flags: dict[str, Mask] = field(default_factory=dict)
    """Those that are given once for each episode."""
    names: dict[str, str] = field(default_factory=dict)
    """The array behind each flag."""
    ids: NDArray[Any] | None = None
    step: Indices | None = None
    differs: Mask | None = None
    """Whether each row's next observation is not the following row's observation. The last row has no entry."""


def signs_of(arrays: Arrays, roles: Roles, count: int, rows: Indices | None, *, is_interleaved: bool) -> Signs:
    """Of these rows in this order, or of all. With `is_interleaved` they are then gathered by id, and by step."""
    order = rows
    if is_interleaved:
        chosen = np.arange(count) if rows is None else rows
        ids, step = ids_of(arrays, roles, count), steps_of(arrays, roles, count)
        ranks = np.zeros(len(chosen), np.int64) if ids is None else ranks_of(ids[chosen])
        order = chosen[np.lexsort((ranks,) if step is None else (step[chosen], ranks))]

    def ordered(values: Any) -> Any:
        return values if order is None or values is None else values[order]

    marked = np.arange(count) == count - 1
    signs = Signs(
        order, marked, ids=ordered(ids_of(arrays, roles, count)), step=ordered(steps_of(arrays, roles, count))
    )
    for role, name in ((role, roles.single[role]) for role in ("ends", "lengths", *FLAGS) if role in roles.single):
        values = _vector(arrays, name)
        if role in ("ends", "lengths", "first") and (points := _split_points(role, name, values, count)) is not None:
            marked[points - 1] = True
            signs.marked_by.append(name)
            continue
        flag, meaning = _flags(name, values, arrays, roles), INVERSE_FLAGS.get(role, role)
        flag, signs.names[meaning] = ~flag if role in INVERSE_FLAGS else flag, name
        if len(flag) == count:
            signs.flags[meaning] = ordered(flag)
        else:
            signs.episode_flags[meaning] = flag
    if order is not None:
        stored = (np.cumsum(marked) - marked)[order]
        signs.marked = np.append(stored[1:] != stored[:-1], True)
    _mark_ids(signs, arrays, roles, count)
    if roles.next_obs:
        all_rows = np.arange(count) if order is None else order
        signs.differs = next_obs_differs(arrays, roles, all_rows[:-1], all_rows[1:])
    return signs


def ids_of(arrays: Arrays, roles: Roles, count: int) -> NDArray[Any] | None:
    """Each row's episode, if the file gives that."""
    if (name := roles.single.get("episode_id")) is None or len(ids := _vector(arrays, name)) != count:
        return None
    if (ids != ids).any() or (ids.dtype.kind == "O" and any(value is None for value in ids)):
        raise unfit(name, "is blank in some rows, so it cannot tell the episodes apart")
    return ids


def steps_of(arrays: Arrays, roles: Roles, count: int) -> Indices | None:
    """Each row's step, if the file gives that in whole numbers."""
    if (name := roles.single.get("step")) not in arrays.fields:
        return None
    step = _vector(arrays, name)
    return step.astype(np.int64) if len(step) == count and is_whole(step) else None


def ranks_of(values: NDArray[Any]) -> Indices:
    """Numbers the distinct values from 0, in the order in which they first appear."""
    starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    heads = values[starts].astype(str) if values.dtype.kind == "O" else values[starts]
    _, first, group = np.unique(heads, return_index=True, return_inverse=True)
    return np.repeat(np.argsort(np.argsort(first))[group], np.diff(starts, append=len(values)))


def is_whole(values: NDArray[Any]) -> bool:
    if values.dtype.kind == "f":
        return bool((np.abs(values.astype(np.float64)) < 2**53).all() and (values == np.floor(values)).all())
    return values.dtype.kind in "iu"


def mismatch(name: str, rows: int, count: int) -> DataError:
    return DataError(f"{name!r} has {rows:,} rows but there are {count:,} actions. Each step needs one of both.")


def _mark_ids(signs: Signs, arrays: Arrays, roles: Roles, count: int) -> None:
    name = roles.single.get("episode_id")
    if name and signs.ids is not None:
        signs.marked[:-1] |= signs.ids[1:] != signs.ids[:-1]
        signs.marked_by.append(name)
    elif name and (length := len(_vector(arrays, name))) not in (1, signs.marked.sum()):
        raise mismatch(name, length, count)


def _vector(arrays: Arrays, name: str) -> NDArray[Any]:
    array = arrays.fields[name]
    if math.prod(array.shape[1:]) != 1:
        raise unfit(name, f"has shape {array.shape}, not one value per step")
    return whole(array).reshape(-1)


def _flags(name: str, values: NDArray[Any], arrays: Arrays, roles: Roles) -> Mask:
    if values.dtype.kind == "b":
        return values
    action = arrays.fields[next(iter(roles.action.values()))]
    if values.dtype.kind == action.dtype.kind == "f" and len(values) == len(action) and np.isnan(values).any():
        # A row that has no action has no flag either.
        is_filler = np.isnan(take_rows(action, np.flatnonzero(np.isnan(values)))).all()
        values = np.nan_to_num(values, nan=name in roles.named(INVERSE_FLAGS)) if is_filler else values
    if values.dtype.kind not in "iuf" or not ((values == 0) | (values == 1)).all():
        raise unfit(name, "must hold only true and false, or 1 and 0, to be a flag")
    return values.astype(bool)


def _split_points(role: str, name: str, values: NDArray[Any], count: int) -> Indices | None:
    """Row counts after which an episode ends, or None where the array holds a flag per step instead."""
    is_by_row = len(values) == count and values.dtype.kind in "iuf"
    if role != "lengths" and (values.dtype.kind == "b" or (is_by_row and values.max() <= 1)):
        return None
    # A number for each row, such as a replay buffer's slots, would make each step an episode.
    if is_whole(values) and not (role == "ends" and len(values) == count > 2):
        points = values.astype(np.int64)
        points = _ends_of_lengths(points, count) if role == "lengths" else points
        if (np.diff(points) > 0).all() and ((points >= 0) & (points <= count)).all():
            if role == "ends" and count - 1 in points[-1:] and "end" in name.lower():
                raise DataError(
                    f"{name!r} ends at {count - 1:,}, with {count:,} steps: it may hold last rows or row counts. "
                    "Store counts, ending with the number of steps."
                )
            if role != "lengths" or (count in points[-1:] and points[0] > 0):
                return points[points > 0]
    raise unfit(name, f"does not split {count:,} steps into episodes")


def _ends_of_lengths(lengths: Indices, count: int) -> Indices:
    if len(lengths) != count or lengths.sum() == count:
        return np.cumsum(lengths)
    # A table repeats an episode's length on each of its rows.
    ends = [0]
    while ends[-1] < count and lengths[ends[-1]] > 0:
        ends.append(ends[-1] + lengths[ends[-1]])
    return np.array(ends[1:], np.int64)
