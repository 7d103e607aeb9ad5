"""Looking at some rows of the observations, actions and rewards."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ..arrays import Arrays, take_rows
from ..roles import FLAGS, Roles

_PIECE_BYTES = 16 << 20


def matrix(arrays: Arrays, group: dict[str, str], rows: Indices) -> NDArray[Any]:
    """[rows, features] of a role's arrays."""
    if not len(rows) or not group:
        return np.empty((len(rows), 0))
    return np.hstack([take_rows(arrays.fields[name], rows).reshape(len(rows), -1) for name in group.values()])


def are_zero(arrays: Arrays, group: dict[str, str], rows: Indices) -> Mask:
    return ~matrix(arrays, group, rows).any(axis=1)


def lack_action(arrays: Arrays, roles: Roles, rows: Indices) -> Mask:
    """Some loggers leave the action empty and still write a reward of zero."""
    lacking = np.isnan(matrix(arrays, roles.action, rows)).all(axis=1)
    return lacking & ~np.nan_to_num(matrix(arrays, roles.reward, rows)).any(axis=1) if lacking.any() else lacking


def are_blank(arrays: Arrays, roles: Roles, rows: Indices) -> Mask:
    """Rows of nothing but zeros. `rows` ascend."""
    blank = np.ones(len(rows), bool)
    groups = (roles.reward.values(), roles.action.values(), roles.named(FLAGS), roles.obs.values())
    for name in (name for group in (*groups, roles.next_obs.values()) for name in group):
        array, left = arrays.fields[name], np.flatnonzero(blank)
        if not len(left):
            break
        if array.ndim and len(array) > rows[-1]:
            for part in np.array_split(
                left, min(len(left), 1 + len(left) * _row_bytes(arrays, [name]) // _PIECE_BYTES)
            ):
                blank[part] = ~take_rows(array, rows[part]).reshape(len(part), -1).astype(bool).any(axis=1)
    return blank


def next_obs_differs(arrays: Arrays, roles: Roles, rows: Indices, following: Indices) -> Mask:
    """Whether the next observation in each of `rows` differs from the observation in `following`."""
    differs, stride = np.zeros(len(rows), bool), max(1, _PIECE_BYTES // max(1, _row_bytes(arrays, roles.obs.values())))
    for part in (slice(begin, begin + stride) for begin in range(0, len(rows), stride)):
        for key, name in roles.obs.items():
            ahead = take_rows(arrays.fields[roles.next_obs[key]], rows[part])
            differs[part] |= _differ(ahead, take_rows(arrays.fields[name], following[part]))
    return differs


def _row_bytes(arrays: Arrays, names: Any) -> int:
    return sum(math.prod(arrays.fields[name].shape[1:]) * arrays.fields[name].dtype.itemsize for name in names)


def _differ(first: NDArray[Any], second: NDArray[Any]) -> Mask:
    """Compared in the narrower float type, with NaN equal to NaN."""
    if first.dtype.kind == second.dtype.kind == "f" and first.dtype != second.dtype:
        narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        first, second = first.astype(narrow), second.astype(narrow)
    unequal = first != second
    if first.dtype.kind == "f" and unequal.any():
        unequal &= (first == first) | (second == second)
    return unequal.reshape(len(first), -1).any(axis=1)
