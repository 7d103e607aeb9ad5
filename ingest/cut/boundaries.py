"""Where a run of steps breaks into episodes, and how each one ended."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ..arrays import Arrays, as_text
from ..options import Options
from ..plan import Plan
from ..roles import Roles
from ..rules import Rules
from .signs import Signs, mismatch, signs_of

_BREAKS = "breaks between next_obs and obs"


@dataclass
class Boundaries:
    """`order` lists the source's rows episode by episode (None: as they lie). `ends` counts rows in that order."""

    order: Indices | None
    ends: Indices
    terminated: Mask
    truncated: Mask
    names: NDArray[Any] | None
    """What the source calls each episode."""
    cut_by: list[str]
    is_marked: bool
    """Whether the source itself says where episodes lie: by ids, indices, or storing them apart."""
    is_cut_by_clock: bool = False

    @property
    def lengths(self) -> Indices:
        return self.ends - self.starts

    def source_rows(self, steps: Indices) -> Indices:
        return steps if self.order is None else self.order[steps]

    @property
    def starts(self) -> Indices:
        return np.concatenate([[0], self.ends[:-1]])

    def keeping(self, kept: Mask) -> "Boundaries":
        """With only these steps. An episode that has none left is gone."""
        counts = np.add.reduceat(kept.astype(np.int64), self.starts)
        episodes = self._of_episodes(np.flatnonzero(counts))
        return replace(episodes, order=self.source_rows(np.flatnonzero(kept)), ends=np.cumsum(counts[counts > 0]))

    def cut_after(self, steps: Indices, cause: str) -> "Boundaries":
        """With episodes also ending at these steps, for no known reason."""
        if not len(steps):
            return self
        ends = np.union1d(self.ends, steps + 1)
        cut, is_old = self._of_episodes(np.searchsorted(self.ends, ends)), np.isin(ends, self.ends)
        flags = {"terminated": cut.terminated & is_old, "truncated": cut.truncated & is_old}
        return replace(cut, ends=ends, cut_by=[*self.cut_by, cause], **flags)

    def _of_episodes(self, chosen: Indices) -> "Boundaries":
        names = None if self.names is None else self.names[chosen]
        return replace(self, terminated=self.terminated[chosen], truncated=self.truncated[chosen], names=names)


@dataclass(frozen=True)
class Run:
    """The arrays of one run of steps, and the plan by which they are cut."""

    arrays: Arrays
    plan: Plan
    cache: dict[Any, Any] = field(default_factory=dict)
    """What was worked out from the arrays, so that `cut` need not do again what `infer` did."""

    @property
    def roles(self) -> Roles:
        return self.plan.roles

    @property
    def rules(self) -> Rules:
        return self.plan.options.rules

    @cached_property
    def count(self) -> int:
        """The rows of the actions."""
        return len(self.arrays.fields[next(iter(self.roles.action.values()))])

    @cached_property
    def spare(self) -> int:
        """How many more rows the observations have."""
        return len(self.arrays.fields[next(iter(self.roles.obs.values()))]) - self.count

    def under(self, options: Options) -> "Run":
        return Run(self.arrays, Plan(self.roles, options), self.cache)

    def with_arrays(self, **changes: Any) -> "Run":
        return Run(replace(self.arrays, **changes), self.plan)

    def signs(self, rows: Indices | None = None) -> Signs:
        is_interleaved = bool(self.rules.interleaved)
        if (key := ("signs", is_interleaved, None if rows is None else rows.tobytes())) not in self.cache:
            self.cache[key] = signs_of(self.arrays, self.roles, self.count, rows, is_interleaved=is_interleaved)
        return self.cache[key]

    def boundaries(self, rows: Indices | None = None) -> Boundaries:
        """By the source's own signs, of just these rows in this order, or of all."""
        signs, rules = self.signs(rows), self.rules
        key = ("boundaries", id(signs), rules.step_cuts, rules.breaks, rules.goal_flag, rules.late_flags)
        if key not in self.cache:
            self.cache[key] = _boundaries(signs, self.roles, rules, self.arrays.extent)
        return _without_copies(self.cache[key], signs) if rules.repeated_steps else self.cache[key]


def repeated_steps(bounds: Boundaries, step: Indices) -> Indices:
    """The steps that have the number of the one before, in the same episode."""
    return np.setdiff1d(np.flatnonzero(np.diff(step) == 0) + 1, bounds.ends, assume_unique=True)


def _without_copies(bounds: Boundaries, signs: Signs) -> Boundaries:
    if signs.step is None:
        return bounds
    return bounds.keeping(np.bincount(repeated_steps(bounds, signs.step), minlength=len(signs.step)) == 0)


def goal_role(signs: Signs) -> str | None:
    """The flag that may mark a goal instead of an end."""
    return next((role for role in ("terminated", "done") if role in signs.flags), None)


def end_flags(signs: Signs, rules: Rules) -> dict[str, Mask]:
    """By role, each on the last row of the episode that it ends."""
    goal = goal_role(signs) if rules.goal_flag else None
    flags = {role: flag for role, flag in signs.flags.items() if role not in ("first", goal)}
    return {role: np.append(flag[1:], False) for role, flag in flags.items()} if rules.late_flags else flags


def unflagged_ends(signs: Signs, roles: Roles, rules: Rules, last: Mask) -> dict[str, Mask]:
    """By the array that says so: the rows, the last aside, that are followed by another episode's first."""
    ends = {signs.names["first"]: signs.flags["first"][1:]} if "first" in signs.flags else {}
    if signs.step is not None and rules.step_cuts in ("restarts", "skips"):
        change, inside = np.diff(signs.step), ~last[:-1]
        starts_over = (change == 0) & (signs.step[1:] == signs.step.min()) & (change[inside] > 0).any()
        cuts = starts_over | (change < 0) | ((change > 1) & (rules.step_cuts == "skips"))
        ends |= {roles.single["step"]: cuts} if (cuts & inside).any() else {}
    return ends


def _boundaries(signs: Signs, roles: Roles, rules: Rules, extent: str) -> Boundaries:
    """Every sign of a boundary counts, so that no episode ever runs on into the next."""
    last, cut_by, flags = signs.marked.copy(), list(signs.marked_by), end_flags(signs, rules)
    is_marked, breaks = extent != "flat" or bool(cut_by), np.zeros(len(last) - 1, bool)
    if extent != "whole":
        for flagged in [np.any(list(flags.values()), axis=0)] if flags else []:
            last |= flagged & ~_stays_set(flagged, last) if is_marked else flagged
        cut_by += [signs.names[role] for role in flags]
        for name, cuts in unflagged_ends(signs, roles, rules, last).items():
            last[:-1] |= cuts
            cut_by.append(name)
        if rules.breaks and signs.differs is not None:
            breaks = signs.differs & ~last[:-1]
    if breaks.any() and not is_marked:
        last[:-1] |= breaks
        cut_by.append(_BREAKS)
    ends = np.flatnonzero(last) + 1
    for role, flag in signs.episode_flags.items():
        if len(flag) != len(ends):
            raise mismatch(signs.names[role], len(flag), len(last))
    endings = _endings({role: flag[ends - 1] for role, flag in flags.items()} | signs.episode_flags, len(ends))
    names = None if signs.ids is None else np.array([_name(value) for value in signs.ids[ends - 1].tolist()], object)
    bounds = Boundaries(signs.order, ends, *endings, names, cut_by, is_marked)
    # Only now, since flags may be given once for each of the source's own episodes.
    return bounds.cut_after(np.flatnonzero(breaks & ~last[:-1]), _BREAKS)


def _endings(flags: dict[str, Mask], count: int) -> tuple[Mask, Mask]:
    """Which episodes were terminated, and which truncated. `done` is whichever the other flags leave."""
    never = np.zeros(count, bool)
    done, truncated = flags.get("done", never), flags.get("truncated")
    terminated = flags.get("terminated", done if truncated is None else done & ~truncated)
    return terminated, done & ~terminated if truncated is None else truncated


def _name(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else as_text(value)


def _stays_set(flagged: Mask, last: Mask) -> Mask:
    """Flagged rows from which the flag holds to the episode's end, as a success flag does."""
    rows = np.arange(len(last))

    def next_where(mask: Mask) -> Indices:
        return np.minimum.accumulate(np.where(mask, rows, len(rows))[::-1])[::-1]

    return next_where(~flagged) > next_where(last)
