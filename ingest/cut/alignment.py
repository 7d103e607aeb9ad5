"""Which of a source's rows make up each step, and where the final observations lie."""

from dataclasses import dataclass, replace

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError
from ..arrays import take_rows
from ..reading import Reading
from ..roles import Roles
from .boundaries import Boundaries, Run
from .checks import expect_rows
from .rows import lack_action, next_obs_differs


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


def align(run: Run, bounds: Boundaries, reading: Reading) -> Alignment:
    alignment, limit = _aligned(run, bounds, reading), run.rules.time_limit
    if limit and has_only_done(run.roles):
        bounds = alignment.bounds
        timed_out = bounds.terminated & (bounds.lengths == limit)
        bounds = replace(bounds, terminated=bounds.terminated & ~timed_out, truncated=timed_out)
        if timed_out.any():
            reading.notes.add(f"episodes that are done after {limit:,} steps met a time limit, and count as truncated")
        return replace(alignment, bounds=bounds)
    return alignment


def has_only_done(roles: Roles) -> bool:
    """Whether the flags say that an episode ended, but not why."""
    return bool(roles.named(["done", "not_done"])) and not roles.named(["terminated", "not_terminated", "truncated"])


def reset_rows(bounds: Boundaries) -> Indices:
    """The steps that follow a flagged end."""
    return bounds.ends[:-1][(bounds.terminated | bounds.truncated)[:-1]]


def _aligned(run: Run, bounds: Boundaries, reading: Reading) -> Alignment:
    options, roles = run.plan.options, run.roles
    _check_observations(run, bounds)
    if options.format == "ogbench":
        return _without_flagged_rows(run, bounds)
    if not (run.spare or roles.next_obs) and (shifted := _shifted(run, bounds, reading)):
        return shifted
    if options.action_row == "next" and roles.next_obs:
        reading.notes.add("actions were not taken from the next row, as each row has its own next observation")
    if run.spare <= 1 and (run.rules.reset_rows or options.format == "autoreset"):
        return _without_reset_rows(run, bounds)
    return _with_next_obs(run, bounds, reading) if roles.next_obs else _with_spare_rows(run, bounds, reading)


def _check_observations(run: Run, bounds: Boundaries) -> None:
    """There are as many as actions, one more, or one more for each episode."""
    first, allowed = run.count + run.spare, (0,) if bounds.order is not None else (0, 1, len(bounds.ends))
    for name in run.roles.obs.values():
        expect_rows(run.arrays, run.roles, name, *(run.count + spare for spare in allowed))
        if (count := len(run.arrays.fields[name])) != first:
            raise DataError(f"{name!r} has {count:,} rows but other observations have {first:,}.")


def _with_next_obs(run: Run, bounds: Boundaries, reading: Reading) -> Alignment:
    last, following = bounds.source_rows(bounds.ends - 1), bounds.source_rows(bounds.ends[:-1])
    # Made by shifting obs, across boundaries too. The first boundary alone mostly shows that they were not.
    checks = (next_obs_differs(run.arrays, run.roles, last[:-1][:n], following[:n]).any() for n in (1, len(following)))
    are_resets = len(following) > 0 and not any(checks)
    if are_resets:
        reading.notes.add("left out: each last next_obs, which is the following episode's first observation")
    return Alignment(bounds, bounds.order, last, np.full(len(last), not are_resets))


def _with_spare_rows(run: Run, bounds: Boundaries, reading: Reading) -> Alignment:
    spare, episodes, last = run.spare, np.arange(len(bounds.ends)), bounds.source_rows(bounds.ends - 1)
    if spare == len(episodes):
        order = np.arange(bounds.ends[-1]) + np.repeat(episodes, bounds.lengths) if spare > 1 else None
        return Alignment(bounds, order, last + episodes + 1, np.ones(spare, bool))
    # After a flagged step, a vector environment's one spare row is already the next episode's first.
    ended = (bounds.terminated[-1] or bounds.truncated[-1]) and not bounds.is_cut_by_clock
    if spare and ended:
        reading.notes.add("left out: the last observation, which follows an episode's end and may be a reset")
    return Alignment(bounds, bounds.order, last + 1, (episodes == episodes[-1]) & bool(spare and not ended))


def _without_flagged_rows(run: Run, bounds: Boundaries) -> Alignment:
    flag = run.roles.single.get("terminated")
    if not flag or run.spare or run.roles.next_obs:
        raise DataError("it is not an OGBench file, which has observations, actions and terminals of one length.")
    if not bounds.terminated.all() or (bounds.lengths < 2).any():
        raise DataError(f"in an OGBench file {flag!r} marks the row after each episode. Try --format flat.")
    return _with_final_rows(replace(bounds, terminated=~bounds.terminated), bounds.terminated)


def _shifted(run: Run, bounds: Boundaries, reading: Reading) -> Alignment | None:
    """Where an episode's last row holds its final observation, so that it has one step fewer than rows."""
    is_acted_next = run.plan.options.action_row == "next"
    if not (is_acted_next or run.rules.reward_row == "next"):
        lacking = run.rules.final_row and lack_action(run.arrays, run.roles, bounds.source_rows(bounds.ends - 1))
        return _with_final_rows(bounds, lacking) if isinstance(lacking, np.ndarray) and lacking.any() else None
    bounds = _with_fillers_read(run, bounds)
    if (bounds.lengths == 1).any():
        reading.notes.add("left out: episodes of one row, which hold no step")
    own = _with_final_rows(bounds, np.ones(len(bounds.ends), bool))
    following = bounds.source_rows(np.delete(np.arange(bounds.ends[-1]), bounds.starts))
    if is_acted_next:
        described = "the action and the reward lie in the next row"
        return replace(own, bounds=replace(own.bounds, order=following), described=described)
    return replace(own, reward_order=following, described="the reward lies in the next row")


def _with_final_rows(bounds: Boundaries, has_final: Mask) -> Alignment:
    """The last row of these episodes is no step."""
    is_step = np.ones(bounds.ends[-1], bool)
    is_step[bounds.ends[has_final] - 1] = False
    if not is_step.any():
        raise DataError("no episode has a second row to take an action from. Try --action-row same.")
    steps, kept = bounds.keeping(is_step), bounds.lengths > has_final
    described = "each episode's last row is only its final observation"
    return Alignment(steps, steps.order, bounds.source_rows(bounds.ends - 1)[kept], has_final[kept], None, described)


def _with_fillers_read(run: Run, bounds: Boundaries) -> Boundaries:
    """What else the writers of such rows say: a filler begins an episode, and a discount of zero terminates one."""
    arrays, roles, rows = run.arrays, run.roles, bounds.source_rows(np.arange(bounds.ends[-1]))
    if not bounds.is_marked and lack_action(arrays, roles, rows[:1]).all():
        fillers = np.flatnonzero(lack_action(arrays, roles, rows))
        bounds = bounds.cut_after(np.setdiff1d(fillers, bounds.starts) - 1, "rows with no action")
    discount, is_flagged = arrays.fields.get("discount"), {"terminated", "done"} & run.signs().names.keys()
    if discount is not None and discount.shape in ((run.count,), (run.count, 1)) and not is_flagged:
        return replace(bounds, terminated=take_rows(discount, rows[bounds.ends - 1]).reshape(-1) == 0)
    return bounds


def _without_reset_rows(run: Run, bounds: Boundaries) -> Alignment:
    count, resets = int(bounds.ends[-1]), reset_rows(bounds)
    is_step = np.ones(count, bool)
    is_step[resets] = False
    steps = bounds.keeping(is_step)
    after = np.flatnonzero(is_step)[steps.ends - 1] + 1
    described = "the row after each end is a vector environment's reset, and no step"
    if run.roles.next_obs:
        return Alignment(steps, steps.order, bounds.source_rows(after - 1), after > 0, described=described)
    has_final = np.isin(after, resets) | ((after == count) & (run.spare == 1))
    finals = after if run.spare else bounds.source_rows(np.minimum(after, count - 1))
    return Alignment(steps, steps.order, finals, has_final, described=described)
