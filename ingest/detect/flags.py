"""End flags that mean something else, and the row that a vector environment spends on a reset."""

from dataclasses import replace

import numpy as np

from ...schema.arrays import Floats, Indices, Mask
from ..arrays import Arrays, key_flag, take_rows, whole
from ..options import Options
from ..reading import Reading
from ..roles import Roles
from .boundaries import Boundaries, next_obs_differs

_SAMPLE = 64
_CLEAR = 3  # A reset moves the observation at least this many times as far as a step does.


def with_checked_flags(arrays: Arrays, roles: Roles, options: Options, reading: Reading) -> Roles:
    """The roles, less an end flag that marks a goal, or with one that marks first rows taken as that."""
    role = next((role for role in ("terminated", "done") if role in roles.single), None)
    if role is None or role in options.keys or arrays.extent != "flat" or "episode_id" in roles.single:
        return roles
    name, count = roles.single[role], len(arrays.fields[next(iter(roles.action.values()))])
    flag = _set_rows(arrays, name, count)
    if not flag.any() or any(len(arrays.fields[obs]) - count not in (0, 1) for obs in roles.obs.values()):
        return roles
    rest = {other: value for other, value in roles.single.items() if other != role}
    repeats, timeouts = np.flatnonzero(flag[:-1] & flag[1:]), roles.single.get("truncated", "")
    repeats, is_goal = repeats[:_SAMPLE], 2 * len(repeats) >= flag.sum()
    is_goal = is_goal and timeouts and _set_rows(arrays, timeouts, count).any()
    if is_goal and not (roles.next_obs and next_obs_differs(arrays, roles, repeats, repeats + 1).any()):
        reading.warnings.add(
            f"{name!r} stays set for row after row, as a goal flag does, so it was kept as an extra and {timeouts!r} "
            f"ends the episodes. To end one at every flag: {key_flag(role, name)}; to confirm: "
            f"{key_flag('ignore', name)}"
        )
        return replace(roles, single=rest, others=[*roles.others, name])
    rows = np.flatnonzero(flag[1:-1])[:_SAMPLE] + 1
    if "first" in roles.single or not len(rows):
        return roles
    sign = f"{name!r} is set on the row after each reset, so it seems to mark an episode's first row"
    if roles.next_obs:
        if (
            next_obs_differs(arrays, roles, rows - 1, rows).all()
            and not next_obs_differs(arrays, roles, rows, rows + 1).any()
        ):
            reading.warnings.add(f"{sign}, and was read so. To confirm: {key_flag('first', name)}")
            return replace(roles, single=rest | {"first": name})
    elif len(rows) > 2 and _are_resets(arrays, roles, rows - 1, rows):
        reading.warnings.add(f"{sign}. If so: {key_flag('first', name)}; if it marks the last: {key_flag(role, name)}")
    return roles


def has_reset_rows(arrays: Arrays, roles: Roles, bounds: Boundaries, options: Options, reading: Reading) -> bool:
    """Whether the row after each end is Gymnasium's autoreset: the final observation, an unused action, no reward."""
    if options.format in ("autoreset", "flat"):
        return options.format == "autoreset"
    rows = reset_rows(bounds)
    if bounds.is_marked or bounds.order is not None or not roles.reward or not len(rows):
        return False
    if _is_rewarded(arrays, roles, rows[:1]).any() or _is_rewarded(arrays, roles, rows).any():
        return False
    if roles.next_obs and next_obs_differs(arrays, roles, rows[:_SAMPLE] - 1, rows[:_SAMPLE]).any():
        return False
    others = np.setdiff1d(np.arange(min(bounds.ends[-1], 4096)), rows)
    zeros = np.count_nonzero(~_is_rewarded(arrays, roles, others))
    is_dense, is_no_chance = zeros < 0.05 * len(others), ((zeros + 1) / (len(others) + 2)) ** len(rows) < 0.01
    rows = rows[rows + 1 < bounds.ends[-1]][:_SAMPLE]
    if not len(rows):
        return False
    is_clear = _are_resets(arrays, roles, rows, rows - 1)
    leaps = (_distances(arrays, roles, rows) > _distances(arrays, roles, rows - 1)).mean() >= 0.8
    if (is_dense and is_clear) or (is_no_chance and leaps):
        return True
    if is_clear or is_no_chance:
        is_taken = is_clear and len(rows) > 2
        reading.warnings.add(
            "the row after each end has no reward, like the row that a vector environment spends on its reset, and was "
            f"{'left out' if is_taken else 'kept as a step'}. If it is one: --format autoreset; if not: --format flat "
            "(format=...)"
        )
        return is_taken
    return False


def reset_rows(bounds: Boundaries) -> Indices:
    """The steps that follow a flagged end."""
    return bounds.ends[:-1][(bounds.terminated | bounds.truncated)[:-1]]


def _set_rows(arrays: Arrays, name: str, count: int) -> Mask:
    array = arrays.fields[name]
    is_flag = array.shape[:1] == (count,) and np.prod(array.shape) == count and array.dtype.kind in "biuf"
    return whole(array).reshape(-1) == 1 if is_flag else np.zeros(count, bool)


def _is_rewarded(arrays: Arrays, roles: Roles, rows: Indices) -> Mask:
    parts = (take_rows(arrays.fields[name], rows).reshape(len(rows), -1) for name in roles.reward.values())
    return np.any([part.any(axis=1) for part in parts], axis=0)


def _distances(arrays: Arrays, roles: Roles, rows: Indices) -> Floats:
    """How far the observation moves from each of these rows to the next."""
    total = np.zeros(len(rows))
    for name in roles.obs.values():
        moved = take_rows(arrays.fields[name], rows + 1).astype(np.float64) - take_rows(arrays.fields[name], rows)
        total += np.nansum(np.square(moved).reshape(len(rows), -1), axis=1)
    return np.sqrt(total)


def _are_resets(arrays: Arrays, roles: Roles, rows: Indices, rivals: Indices) -> bool:
    """Whether the observation leaps after `rows`, and only steps after `rivals`."""
    leaps = _distances(arrays, roles, rows)
    clear = leaps > _CLEAR * _distances(arrays, roles, rivals)
    if clear.mean() < 0.9:
        return False
    count = len(arrays.fields[next(iter(roles.obs.values()))])
    usual = np.median(_distances(arrays, roles, np.arange(min(count - 1, _SAMPLE))))
    return bool((clear & (leaps > _CLEAR * usual)).mean() >= 0.9)
