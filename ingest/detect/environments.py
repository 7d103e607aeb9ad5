"""Splitting the [T, N] or [N, T] arrays of a vector environment into one run of steps per environment."""

import math
from dataclasses import replace

import numpy as np

from ...schema.errors import DataError, counted
from ..arrays import Array, Arrays, LazyArray, key_flag, whole
from ..roles import FLAGS, Roles

_LOAD_BYTES = 64 << 20


def by_environment(arrays: Arrays, roles: Roles, time_axis: int | None, *, is_buffer: bool) -> list[Arrays]:
    """`[arrays]` itself unless its first two axes are time and environment."""
    obs = [arrays.fields[name] for name in roles.obs.values()]
    actions = [arrays.fields[name] for name in roles.action.values()]
    rewards = [arrays.fields[name] for name in roles.reward.values()]
    flags = [arrays.fields[roles.single[role]] for role in FLAGS if role in roles.single]
    lead = actions[0].shape[:2]
    if arrays.is_table or len(lead) < 2 or any(array.shape[:2] != lead for array in actions + rewards):
        return [arrays]
    first, second = lead
    extra_row: dict[tuple[int, ...], int | None] = {
        (first, second): None,
        (first + 1, second): 0,
        (first, second + 1): 1,
    }
    if any(array.shape[:2] not in extra_row for array in obs) or any(a.shape == (first,) for a in flags if first > 1):
        return [arrays]
    wide_flags = second > 1 and any(array.shape[:2] == lead for array in flags)
    deep_obs = all(array.ndim > 2 for array in obs)
    # Without rewards, an image's height may match the number of actions by chance.
    confirmed = rewards or actions[0].ndim > 2 or (obs[0].ndim == 3 and second > 1)
    if not (wide_flags or time_axis is not None or (deep_obs and confirmed)):
        return [arrays]
    axis = extra_row[obs[0].shape[:2]]
    if axis is None:
        axis = time_axis if time_axis is not None else 0 if second == 1 or is_buffer else 1 if first == 1 else None
        axis = _axis_of_fillers(actions[0]) if axis is None else axis
    elif time_axis not in (None, axis):
        raise DataError(f"the observations have one more row on axis {axis}, so time is not on axis {time_axis}.")
    if axis is None:
        raise DataError(
            f"the arrays are batches of shape [{first:,}, {second:,}, ...], and either axis could be time. Pass "
            "--time-axis 0 (time_axis=0) for [steps, environments], or --time-axis 1 for [episodes, steps]."
        )
    width = lead[1 - axis]
    batched = {name: _held(array) for name, array in arrays.fields.items() if array.shape[:2] in extra_row}
    # One value per environment: a length or a flag of its episode.
    singles = {
        name: whole(array)
        for name, array in arrays.fields.items()
        if array.shape == (width,) and name in roles.single.values() and name != roles.single.get("step")
        if not any(name == roles.single.get(role) for role in ("obs_keys", "action_keys", "reward_keys"))
    }
    if roles.single.get("lengths") in singles and (singles[roles.single["lengths"]] != lead[axis]).any():
        raise DataError(
            f"{roles.single['lengths']!r} says that episodes are padded to {lead[axis]:,} steps. Store them end to end "
            f"or in a list; or, to keep the padding as steps: {key_flag('ignore', roles.single['lengths'])}"
        )
    note = f"{counted(width, 'environment')}, with time on axis {axis}"
    return [
        replace(
            arrays,
            fields=arrays.fields
            | {name: _of_environment(array, axis, index) for name, array in batched.items()}
            | {name: values[index : index + 1] for name, values in singles.items()},
            extent="flat",
            notes=[*arrays.notes, note],
        )
        for index in range(width)
    ]


def _axis_of_fillers(actions: Array) -> int | None:
    """Time is the axis along which every episode begins with no action, as in TD-MPC's files."""
    if actions.dtype.kind != "f":
        return None
    read = actions.read if isinstance(actions, LazyArray) else actions.__getitem__
    return next((axis for axis in (0, 1) if np.isnan(read((slice(None),) * axis + (slice(0, 1),))).all()), None)


def _held(array: Array) -> Array:
    """Read once what would otherwise be read once per environment."""
    return whole(array) if math.prod(array.shape) * array.dtype.itemsize < _LOAD_BYTES else array


def _of_environment(array: Array, time_axis: int, index: int) -> Array:
    if not isinstance(array, LazyArray):
        return array[:, index] if time_axis == 0 else array[index]
    shape = (array.shape[time_axis], *array.shape[2:])
    if time_axis == 1:
        return LazyArray(shape, array.dtype, lambda where: array.read((index, *where)))
    return LazyArray(shape, array.dtype, lambda where: array.read((where[0], index, *where[1:])))
