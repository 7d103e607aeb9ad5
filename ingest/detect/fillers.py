"""Whether a row holds the action and reward that followed its observation, or those that led to it.

A writer of the second kind has no action for an episode's first row, and fills that in: TD-MPC and Sinergym with NaN or
None, Dreamer and ExORL with zeros. DreamerV3 does so for the reward alone, and zeroes the last row's action.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError, listing
from ..arrays import Arrays, take_rows, whole
from ..options import Options
from ..reading import Reading
from ..roles import FLAGS, Roles, plain
from .boundaries import Boundaries

Shift = Literal["none", "last row", "reward", "both"]
"""What lies a row ahead. With "last row" nothing does, but each episode's last row is only a final observation."""

_SAMPLE_ROWS = 4096
_NEXT = "--action-row next (action_row='next')"
_SAME = "--action-row same (action_row='same')"


def find_shift(arrays: Arrays, roles: Roles, bounds: Boundaries, options: Options, reading: Reading) -> Shift:
    """For a run whose observations and actions have the same number of rows, and which has no next observations."""
    if options.action_row == "next":
        return "both"
    if arrays.extent == "whole":
        return "none"
    named = [name for name in roles.action.values() if plain(name).startswith(("prev_", "previous_", "last_"))]
    firsts, lasts = bounds.source_rows(bounds.starts), bounds.source_rows(bounds.ends - 1)
    if "first" in roles.single and (flag := arrays.fields[roles.single["first"]]).shape[:1] == (bounds.ends[-1],):
        # A chunk of a replay buffer may begin in the middle of an episode.
        firsts = firsts[take_rows(flag, firsts).reshape(-1) == 1]
    if len(bounds.ends) == bounds.ends[-1] or not len(firsts):
        return "none"
    # Two numbers settle it for most files.
    reward, action = _a_value(arrays, roles.reward, firsts[:1]), _a_value(arrays, roles.action, lasts[:1])
    if abs(reward) > 0 and not np.isnan(action) and not named:
        return "none"
    if np.isnan(action) and _are_nan(arrays, roles.action, np.arange(bounds.ends[-1])):
        raise DataError(
            f"{listing(map(repr, roles.action.values()))} is empty in every row. Fill it in, or name another action "
            "with --key action=NAME."
        )
    if options.action_row is None and _all_missing(arrays, roles, firsts):
        return "both"
    if options.action_row is None and roles.reward and _are_nan(arrays, roles.reward, firsts):
        return "reward" if _are_nan(arrays, roles.action, lasts) else "none"
    if (roles.reward or len(lasts) > 1) and _all_missing(arrays, roles, lasts):
        return "last row"
    if options.action_row or arrays.rows_are_steps:
        return "none"
    if named:
        reading.warnings.add(
            f"{named[0]!r} sounds like the action that led to its row. If so: {_NEXT}; if not: {_SAME}"
        )
        return "none"
    if not roles.reward or not _are_zero(arrays, roles.reward, firsts).all():
        return "none"
    return _by_zeros(arrays, roles, bounds, firsts, lasts, reading)


def _by_zeros(
    arrays: Arrays, roles: Roles, bounds: Boundaries, firsts: Indices, lasts: Indices, reading: Reading
) -> Shift:
    """Every first reward is zero. That is a real value too, so it takes more to call it a filler."""
    others = np.setdiff1d(np.arange(min(bounds.ends[-1], _SAMPLE_ROWS)), firsts, assume_unique=True)
    if not len(others):
        return "none"
    idle, unrewarded = (_are_zero(arrays, group, others).mean() for group in (roles.action, roles.reward))
    if not _are_zero(arrays, roles.action, firsts).all():
        flag = arrays.fields.get(roles.single.get("last", ""))
        if "first" not in roles.single or flag is None or flag.shape[:1] != (bounds.ends[-1],):
            return "none"
        ended = lasts[take_rows(flag, lasts).reshape(-1) == 1]
        is_rewarded = len(ended) and not _are_zero(arrays, roles.reward, ended).all()
        is_masked = len(ended) and _are_zero(arrays, roles.action, ended).all()
        return "reward" if "stepid" in arrays.fields or (is_rewarded and is_masked) else "none"
    if idle < 0.05 and ("discount" in arrays.fields or roles.single.get("first", "").lower() == "is_first"):
        return "both"
    actions = _matrix(arrays, roles.action, others)
    sign = "each episode begins with an action and a reward of zero, which may be a filler for the reset"
    if not idle and (actions != np.round(actions)).any() and (actions.shape[1] > 1 or not unrewarded):
        reading.warnings.add(
            f"{sign}, so each step took both from the next row. Confirm that with {_NEXT}, or undo it with {_SAME}"
        )
        return "both"
    if (len(firsts) > 2 and unrewarded ** len(firsts) < 0.001) or (not idle and "discount" in arrays.fields):
        reading.warnings.add(f"{sign}. The rows were taken as they lie. If it is a filler: {_NEXT}; if not: {_SAME}")
    return "none"


def rows_without_action(arrays: Arrays, roles: Roles, rows: Indices) -> Mask:
    """Some loggers leave the action empty and still write a reward of zero."""
    rewards = np.nan_to_num(_matrix(arrays, roles.reward, rows))
    return np.isnan(_matrix(arrays, roles.action, rows)).all(axis=1) & (np.count_nonzero(rewards, axis=1) == 0)


def _all_missing(arrays: Arrays, roles: Roles, rows: Indices) -> bool:
    if any(arrays.fields[name].dtype.kind != "f" for name in roles.action.values()):
        return False
    # The first alone, since that mostly settles it.
    return all(rows_without_action(arrays, roles, part).all() for part in (rows[:1], rows))


def _a_value(arrays: Arrays, group: dict[str, str], row: Indices) -> float:
    values = (take_rows(arrays.fields[name], row).flat for name in group.values())
    return float(next(iter(next(values, ())), np.nan))


def _are_nan(arrays: Arrays, group: dict[str, str], rows: Indices) -> bool:
    return all(np.isnan(_matrix(arrays, group, part)).all() for part in (rows[:1], rows))


def _are_zero(arrays: Arrays, group: dict[str, str], rows: Indices) -> Mask:
    return np.count_nonzero(_matrix(arrays, group, rows), axis=1) == 0


def _matrix(arrays: Arrays, group: dict[str, str], rows: Indices) -> NDArray[Any]:
    parts = [take_rows(arrays.fields[name], rows).reshape(len(rows), -1) for name in group.values()]
    return np.hstack([np.empty((len(rows), 0)), *parts])


def without_first_reward(arrays: Arrays, roles: Roles, options: Options) -> Arrays:
    """Where there are T actions but T + 1 rewards, leaves out the reset's row of the rewards and flags."""
    count = len(arrays.fields[next(iter(roles.action.values()))])
    lengths = {len(arrays.fields[name]) for group in (roles.obs, roles.reward) for name in group.values()}
    if not roles.reward or lengths != {count + 1} or options.action_row == "same":
        return arrays
    if options.action_row is None and np.nan_to_num(_matrix(arrays, roles.reward, np.zeros(1, np.int64))).any():
        return arrays
    fields = dict(arrays.fields)
    marks = {roles.single[role]: role for role in (*FLAGS, "episode_id", "step") if role in roles.single}
    for name in (*roles.reward.values(), *marks, "discount"):
        if name in fields and fields[name].shape[:1] == (count + 1,):
            values = whole(fields[name])
            if marks.get(name) in FLAGS and np.nan_to_num(values[1:-1]).any():
                return arrays
            fields[name] = values[:-1] if marks.get(name) in ("first", "step") else values[1:]
    return replace(arrays, fields=fields, notes=[*arrays.notes, "left out: the first reward, which is the reset's"])
