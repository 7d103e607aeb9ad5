"""Which of a source's rows make up each step, and where the final observations lie."""

from dataclasses import dataclass, replace

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError
from ..arrays import Arrays, take_rows
from ..infer.roles import expect_rows
from ..options import Options
from ..reading import Reading
from ..roles import Roles
from .boundaries import Boundaries, next_obs_differs
from .fillers import Shift, find_shift, rows_without_action
from .flags import has_reset_rows, reset_rows

ROW_FORMATS = ("ogbench", "autoreset", "flat")
"""Values of `format` that say which rows are steps, whatever the kind of file."""

_SHIFTS = {
    "last row": "each episode's last row is only its final observation",
    "reward": "the reward lies in the next row",
    "both": "the action and the reward lie in the next row",
}


@dataclass(frozen=True)
class Alignment:
    """`bounds.order` gives each step's row of the actions, and the other orders its rows of observations and rewards.

    `final_rows` are rows of the next observations if there are any, and otherwise of the observations.
    """

    bounds: Boundaries
    obs_order: Indices | None
    final_rows: Indices
    has_final: Mask
    reward_order: Indices | None = None
    """None where they lie with the actions."""
    described: str = "a row is a step"

    def obs_rows(self, steps: Indices, ahead: int = 0) -> Indices:
        return (steps if self.obs_order is None else self.obs_order[steps]) + ahead

    def reward_rows(self, steps: Indices) -> Indices:
        return self.bounds.source_rows(steps) if self.reward_order is None else self.reward_order[steps]


def align(arrays: Arrays, roles: Roles, bounds: Boundaries, options: Options, reading: Reading) -> Alignment:
    if _flags_mark_final_rows(arrays, roles, bounds, options):
        if not bounds.terminated.all() or (bounds.lengths < 2).any():
            flag = roles.single["terminated"]
            raise DataError(f"in an OGBench file {flag!r} marks the row after each episode. Try --format flat.")
        return _shifted(replace(bounds, terminated=~bounds.terminated), "last row")
    episodes, last = len(bounds.ends), bounds.source_rows(bounds.ends - 1)
    spare = _spare_observations(arrays, roles, bounds)
    if not (spare or roles.next_obs):
        if (shift := find_shift(arrays, roles, bounds, options, reading)) != "none":
            return _shifted(
                _with_fillers_read(arrays, roles, bounds) if shift != "last row" else bounds, shift, reading
            )
    elif options.action_row == "next" and roles.next_obs:
        reading.warnings.add(
            "--action-row next was not applied, as each row has its own next observation. Leave it out for this file."
        )
    if spare <= 1 and has_reset_rows(arrays, roles, bounds, options, reading):
        return _without_reset_rows(bounds, roles, spare)
    if roles.next_obs:
        inner = bounds.ends[:-1][:256]
        # Made by shifting obs, across boundaries too.
        are_resets = (
            len(inner) and not next_obs_differs(arrays, roles, last[: len(inner)], bounds.source_rows(inner)).any()
        )
        if are_resets:
            reading.notes.add("left out: each last next_obs, which is the following episode's first observation")
        return Alignment(bounds, bounds.order, last, np.full(episodes, not are_resets))
    if spare == episodes:
        before = np.arange(episodes)
        order = np.arange(bounds.ends[-1]) + np.repeat(before, bounds.lengths) if spare > 1 else None
        return Alignment(bounds, order, last + before + 1, np.ones(episodes, bool))
    # After a flagged step, a vector environment's one spare row is already the next episode's first.
    ended = bounds.terminated[-1] or bounds.truncated[-1]
    if spare and ended:
        reading.notes.add("left out: the last observation, which follows an episode's end and may be a reset")
    has_final = (np.arange(episodes) == episodes - 1) & bool(spare and not ended)
    return Alignment(bounds, bounds.order, last + 1, has_final)


def _flags_mark_final_rows(arrays: Arrays, roles: Roles, bounds: Boundaries, options: Options) -> bool:
    flag = roles.single.get("terminated", "")
    even = all(len(arrays.fields[name]) == bounds.ends[-1] for name in roles.obs.values()) and not roles.next_obs
    if options.format == "ogbench" and not (flag and even):
        raise DataError("it is not an OGBench file, which has observations, actions and terminals of one length.")
    if (
        options.format is None
        and options.action_row is None
        and bounds.cut_by == [flag]
        and flag.lower() == "terminals"
        and arrays.extent == "flat"
        and even
        and not (roles.reward or arrays.is_table)
    ):
        raise DataError(
            f"it has {flag!r} and no rewards, so a flagged row may be a last step or, as in OGBench, only the final "
            "observation. Pass --format ogbench (format='ogbench'), or --format flat to keep every row as a step."
        )
    return options.format == "ogbench"


def _shifted(bounds: Boundaries, shift: Shift, reading: Reading | None = None) -> Alignment:
    """Each episode's last row holds its final observation, so it has one step fewer than rows."""
    rows = bounds.source_rows(np.arange(bounds.ends[-1]))
    is_step = np.ones(len(rows), bool)
    is_step[bounds.ends - 1] = False
    if not is_step.any():
        raise DataError("no episode has a second row to take an action from. Try --action-row same.")
    if reading and (bounds.lengths == 1).any():
        reading.notes.add("left out: episodes of one row, which hold no step")
    steps, following = bounds.keeping(is_step), rows[np.flatnonzero(is_step) + 1]
    finals = rows[bounds.ends - 1][bounds.lengths > 1]
    acted = replace(steps, order=following) if shift == "both" else steps
    rewarded = following if shift == "reward" else None
    return Alignment(acted, steps.order, finals, np.ones(len(finals), bool), rewarded, _SHIFTS[shift])


def _with_fillers_read(arrays: Arrays, roles: Roles, bounds: Boundaries) -> Boundaries:
    """What else the writers of such rows say: a filler begins an episode, and a discount of zero terminates one."""
    rows = bounds.source_rows(np.arange(bounds.ends[-1]))
    if not bounds.is_marked and rows_without_action(arrays, roles, rows[:1]).all():
        fillers = np.flatnonzero(rows_without_action(arrays, roles, rows))
        bounds = bounds.cut_after(np.setdiff1d(fillers, bounds.starts) - 1, "rows with no action")
    discount = arrays.fields.get("discount")
    if (
        discount is not None
        and discount.shape in ((len(rows),), (len(rows), 1))
        and not {"terminated", "done"} & roles.single.keys()
    ):
        return replace(bounds, terminated=take_rows(discount, rows[bounds.ends - 1]).reshape(-1) == 0)
    return bounds


def _without_reset_rows(bounds: Boundaries, roles: Roles, spare: int) -> Alignment:
    count, resets = int(bounds.ends[-1]), reset_rows(bounds)
    is_step = np.ones(count, bool)
    is_step[resets] = False
    steps = bounds.keeping(is_step)
    after = np.flatnonzero(is_step)[steps.ends - 1] + 1
    described = "the row after each end is a vector environment's reset, and no step"
    if roles.next_obs:
        return Alignment(steps, steps.order, bounds.source_rows(after - 1), after > 0, described=described)
    has_final = np.isin(after, resets) | ((after == count) & (spare == 1))
    finals = after if spare else bounds.source_rows(np.minimum(after, count - 1))
    return Alignment(steps, steps.order, finals, has_final, described=described)


def _spare_observations(arrays: Arrays, roles: Roles, bounds: Boundaries) -> int:
    """How many more observations there are than actions: none, one, or one per episode."""
    count, first = int(bounds.ends[-1]), len(arrays.fields[next(iter(roles.obs.values()))])
    allowed = (0,) if bounds.order is not None else (0, 1, len(bounds.ends))
    for name in roles.obs.values():
        expect_rows(arrays, roles, name, *(count + spare for spare in allowed))
        if len(arrays.fields[name]) != first:
            raise DataError(f"{name!r} has {len(arrays.fields[name]):,} rows but other observations have {first:,}.")
    return first - count
