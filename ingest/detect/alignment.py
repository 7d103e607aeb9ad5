"""Which of a source's rows make up each step, and where the final observations lie."""

from dataclasses import dataclass, replace

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError
from ..arrays import Arrays, take_rows
from ..options import Options
from .boundaries import Boundaries, rows_differ
from .names import Roles
from .roles import expect_rows

TERMINALS_FORMATS = ("ogbench", "flat")
"""Values of `format` that say how to read `terminals`, whatever the kind of file."""


@dataclass(frozen=True)
class Alignment:
    """`bounds.order` gives each step's row of the actions, and `obs_order` its row of the observations.

    `final_rows` are rows of the next observations if there are any, and otherwise of the observations.
    """

    bounds: Boundaries
    obs_order: Indices | None
    final_rows: Indices
    has_final: Mask

    def obs_rows(self, steps: Indices, ahead: int = 0) -> Indices:
        return (steps if self.obs_order is None else self.obs_order[steps]) + ahead


def align(arrays: Arrays, roles: Roles, bounds: Boundaries, options: Options, notes: set[str]) -> Alignment:
    if _flags_mark_final_rows(arrays, roles, bounds, options):
        return _without_final_rows(bounds, roles.single["terminated"])
    episodes, last = len(bounds.ends), bounds.source_rows(bounds.ends - 1)
    spare = _spare_observations(arrays, roles, bounds)
    if roles.next_obs:
        are_resets = episodes > 1 and _finals_are_resets(arrays, roles, bounds)
        if are_resets:
            notes.add("left out: each last next_obs, which is the following episode's first observation")
        return Alignment(bounds, bounds.order, last, np.full(episodes, not are_resets))
    if spare == episodes:
        before = np.arange(episodes)
        order = np.arange(bounds.ends[-1]) + np.repeat(before, bounds.lengths) if spare > 1 else None
        return Alignment(bounds, order, last + before + 1, np.ones(episodes, bool))
    # After a flagged step, a vector environment's one spare row is already the next episode's first.
    ended = bounds.terminated[-1] or bounds.truncated[-1]
    if spare and ended:
        notes.add("left out: the last observation, which follows an episode's end and may be a reset")
    has_final = (np.arange(episodes) == episodes - 1) & bool(spare and not ended)
    return Alignment(bounds, bounds.order, last + 1, has_final)


def _flags_mark_final_rows(arrays: Arrays, roles: Roles, bounds: Boundaries, options: Options) -> bool:
    flag = roles.single.get("terminated", "")
    even = all(len(arrays.fields[name]) == bounds.ends[-1] for name in roles.obs.values()) and not roles.next_obs
    if options.format == "ogbench" and not (flag and even):
        raise DataError("it is not an OGBench file, which has observations, actions and terminals of one length.")
    if (
        options.format is None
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


def _without_final_rows(bounds: Boundaries, flag: str) -> Alignment:
    """In OGBench a flagged row holds a final observation, and nothing else of use."""
    if not bounds.terminated.all() or (bounds.lengths < 2).any():
        raise DataError(f"in an OGBench file {flag!r} marks the row after each episode. Try --format flat.")
    rows, last = bounds.source_rows(np.arange(bounds.ends[-1])), bounds.ends - 1
    steps = replace(bounds, order=np.delete(rows, last), ends=last - np.arange(len(last)), terminated=last < 0)
    return Alignment(steps, steps.order, rows[last], last >= 0)


def _spare_observations(arrays: Arrays, roles: Roles, bounds: Boundaries) -> int:
    """How many more observations there are than actions: none, one, or one per episode."""
    count, first = int(bounds.ends[-1]), len(arrays.fields[next(iter(roles.obs.values()))])
    allowed = (0,) if bounds.order is not None else (0, 1, len(bounds.ends))
    for name in roles.obs.values():
        expect_rows(arrays, roles, name, *(count + spare for spare in allowed))
        if len(arrays.fields[name]) != first:
            raise DataError(f"{name!r} has {len(arrays.fields[name]):,} rows but other observations have {first:,}.")
    return first - count


def _finals_are_resets(arrays: Arrays, roles: Roles, bounds: Boundaries) -> bool:
    """Whether next_obs was made by shifting obs, across boundaries too."""
    inner = bounds.ends[:-1][:256]
    before, after = bounds.source_rows(inner - 1), bounds.source_rows(inner)
    return not any(
        rows_differ(take_rows(arrays.fields[roles.next_obs[key]], before), take_rows(arrays.fields[name], after)).any()
        for key, name in roles.obs.items()
    )
