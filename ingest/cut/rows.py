"""Looking at some rows of the observations, actions and rewards."""

import math
from collections.abc import Iterable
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
    parts = [take_rows(arrays.fields[name], rows).reshape(len(rows), -1) for name in group.values()]
    return np.hstack(parts) if len(parts) > 1 else parts[0]


def are_zero(arrays: Arrays, group: dict[str, str], rows: Indices) -> Mask:
    return np.count_nonzero(matrix(arrays, group, rows), axis=1) == 0


def lack_action(arrays: Arrays, roles: Roles, rows: Indices) -> Mask:
    """Some loggers leave the action empty and still write a reward of zero."""
    lacking = np.asarray(np.isnan(matrix(arrays, roles.action, rows)).all(axis=1))
    return lacking & ~np.nan_to_num(matrix(arrays, roles.reward, rows)).any(axis=1) if lacking.any() else lacking


def are_blank(arrays: Arrays, roles: Roles, rows: Indices) -> Mask:
    """Rows of nothing but zeros. `rows` ascend."""
    left = np.arange(len(rows))
    groups = (roles.reward.values(), roles.action.values(), roles.named(FLAGS), roles.obs.values())
    for name in (name for group in (*groups, roles.next_obs.values()) for name in group):
        array = arrays.fields[name]
        if array.ndim and len(array) > rows[-1]:
            parts = (take_rows(array, rows[left[part]]) for part in _pieces(arrays, [name], len(left)))
            left = left[np.concatenate([~part.reshape(len(part), -1).astype(bool).any(axis=1) for part in parts])]
            if not len(left):
                break
    return np.bincount(left, minlength=len(rows)) > 0


def next_obs_differs(arrays: Arrays, roles: Roles, rows: Indices, following: Indices) -> Mask:
    """Whether the next observation in each of `rows` differs from the observation in `following`."""
    differs = np.zeros(len(rows), bool)
    for part in _pieces(arrays, roles.obs.values(), len(rows)):
        for key, name in roles.obs.items():
            ahead = take_rows(arrays.fields[roles.next_obs[key]], rows[part])
            differs[part] |= _differ(ahead, take_rows(arrays.fields[name], following[part]))
    return differs


def _pieces(arrays: Arrays, names: Iterable[str], count: int) -> list[slice]:
    """`count` rows of these arrays, in parts that take little memory."""
    size = sum(math.prod(arrays.fields[name].shape[1:]) * arrays.fields[name].dtype.itemsize for name in names)
    stride = max(1, _PIECE_BYTES // max(1, size))
    return [slice(begin, begin + stride) for begin in range(0, count, stride)]


def _differ(first: NDArray[Any], second: NDArray[Any]) -> Mask:
    """Compared in the narrower float type, with NaN equal to NaN."""
    if first.dtype.kind == second.dtype.kind == "f" and first.dtype != second.dtype:
        narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        first, second = first.astype(narrow), second.astype(narrow)
    unequal = first != second
    if first.dtype.kind == "f" and unequal.any():
        unequal &= (first == first) | (second == second)
    return unequal.reshape(len(first), -1).any(axis=1)
