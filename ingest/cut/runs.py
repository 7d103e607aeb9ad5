"""From a file's arrays to runs of steps: one for each environment or owner, less the rows that were never written."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError, counted, listing
from ...schema.words import without_sentinels
from ..arrays import EXTRA_PREFIX, Array, LazyArray, TextArray, take_rows, whole
from ..questions import Answer, Question
from ..roles import END_FLAGS, FLAGS, NAME_LISTS, matching
from .boundaries import Run
from .checks import check_shapes, check_types, within
from .rows import are_blank
from .signs import is_whole, ranks_of

_LOAD_BYTES = 64 << 20


def with_values(run: Run) -> list[Run]:
    """With the numbers among `values` replaced. Images, flags, ids and step numbers are left as they are."""
    check_types(run.arrays, run.roles)
    if not (values := run.plan.options.values):
        return [run]
    mapped = {
        name: without_sentinels(whole(array), values)
        for name, array in run.arrays.fields.items()
        if name not in run.roles.single.values() and array.dtype.kind in "iuf"
        if 0 < array.ndim <= 2 + (array.dtype.kind == "f")
    }
    return [run.with_arrays(fields=run.arrays.fields | mapped)]


def filled_slots(run: Run) -> list[Run]:
    """The slots of a replay buffer that were written, oldest first."""
    name, fields = run.rules.pointer, run.arrays.fields
    if not name:
        return [run]
    if name not in fields or fields[name].ndim or fields[name].dtype.kind not in "iu":
        raise DataError(f"the rule pointer needs a single whole number, and {name!r} is none. Name another.")
    written = int(whole(fields[name]))
    if not run.rules.wrapped:
        return [_of_rows(run, np.arange(min(written, run.count)), f"left out: the unfilled slots from {name!r} on")]
    # To save memory, a ring may write each next observation over the oldest slot's observation.
    rows = np.roll(np.arange(run.count), -written)[bool(fields.get("optimize_memory_usage", False)) :]
    return [_of_rows(run, rows, f"a replay buffer, read from its oldest slot to {name!r}")]


def batch_shapes(run: Run) -> dict[tuple[int, ...], int | None]:
    """If its first two axes may be time and environment: their possible sizes, each with the axis that is longer."""
    fields, roles = run.arrays.fields, run.roles
    lead = fields[next(iter(roles.action.values()))].shape[:2]
    stepwise = (fields[name] for name in (*roles.action.values(), *roles.reward.values()))
    if run.arrays.is_table or len(lead) < 2 or any(array.shape[:2] != lead for array in stepwise):
        return {}
    first, second = lead
    shapes: dict[tuple[int, ...], int | None] = {lead: None, (first + 1, second): 0, (first, second + 1): 1}
    is_flat = first > 1 and any(fields[name].shape == (first,) for name in roles.named(FLAGS))
    return {} if is_flat or any(fields[name].shape[:2] not in shapes for name in roles.obs.values()) else shapes


def by_environment(run: Run) -> list[Run]:
    """A run for each environment or episode of a [T, N] or [N, T] batch."""
    axis, fields = run.plan.options.time_axis, run.arrays.fields
    if axis is None or not (shapes := batch_shapes(run)):
        return [run]
    if (longer := shapes[fields[next(iter(run.roles.obs.values()))].shape[:2]]) not in (None, axis):
        raise DataError(f"the observations have one more row on axis {longer}, so time is not on axis {axis}.")
    steps, width = next(iter(shapes))[:: 1 - 2 * axis]
    batched = {name: _held(array) for name, array in fields.items() if array.shape[:2] in shapes}
    # One value per environment: a length or a flag of its episode.
    marks = set(run.roles.single.values()) - set(run.roles.named([*NAME_LISTS, "step"]))
    singles = {name: whole(fields[name]) for name in marks if fields[name].shape == (width,)}
    notes, runs = [*run.arrays.notes, f"{counted(width, 'environment')}, with time on axis {axis}"], []
    for index in range(width):
        own = {name: _of_environment(array, axis, index) for name, array in batched.items()}
        length = singles.get(run.roles.single.get("lengths", ""), np.full(width, steps))[index]
        if 0 < length < steps:
            own = {name: _taken(array, np.arange(int(length) + len(array) - steps)) for name, array in own.items()}
        own |= {name: values[index : index + 1] for name, values in singles.items()}
        runs.append(run.with_arrays(fields=fields | own, extent="flat", notes=notes))
    return runs


def owner_ranks(run: Run, names: list[str]) -> Indices:
    """Numbers each row by what these columns hold together."""
    ranks = np.zeros(run.count, np.int64)
    for name in names:
        array = run.arrays.fields[name]
        if array.shape not in ((run.count,), (run.count, 1)) or run.spare:
            raise DataError(f"{name!r} cannot say whose row it is, as it has not one value for each observation.")
        if isinstance(array, TextArray):
            own = ranks_of(array.strings.combine_chunks().dictionary_encode("encode").indices.to_numpy())
        else:
            own = ranks_of(whole(array).reshape(-1))
        ranks = ranks_of(ranks * (own.max() + 1) + own) if ranks.any() else own
    return ranks


def by_owner(run: Run) -> list[Run]:
    """A run for each environment, room or device whose rows share a table."""
    fields = run.arrays.fields
    if not (names := matching(fields, run.plan.options.keys.get("owner", []))) or not run.count:
        return [run]
    ranks, runs = owner_ranks(run, names), []
    for name in names:
        firsts = take_rows(fields[name], np.unique(ranks, return_index=True)[1]).reshape(-1).tolist()
        if any(value is None or value != value for value in firsts):
            text = f"{name!r} says whose row it is, but is blank in some rows. Fill it in, or else:"
            raise Question(text, [Answer("the rows are one series", keys={"owner": []})])
    held = run.with_arrays(fields={name: _held(array) if array.ndim else array for name, array in fields.items()})
    for rows in np.split(np.argsort(ranks, kind="stable"), np.cumsum(np.bincount(ranks))[:-1]):
        own = _of_rows(held, rows, f"the rows of each value of {listing(map(repr, names))} are a run of their own")
        # Text becomes a label by itself, as it is the same throughout an episode.
        firsts = {name: take_rows(held.arrays.fields[name], rows[:1]).reshape(-1) for name in names}
        labels = {name.removeprefix(EXTRA_PREFIX): int(first[0]) for name, first in firsts.items() if is_whole(first)}
        runs.append(own.with_arrays(labels=run.arrays.labels | labels))
    return runs


def blank_rows(run: Run) -> tuple[Mask, Mask] | None:
    """If the last row is nothing but zeros: all such rows, and those of them at the end or after an end flag."""
    groups = (run.roles.obs, run.roles.action, run.roles.reward)
    counts = {len(run.arrays.fields[name]) for group in groups for name in group.values()}
    if run.arrays.extent == "whole" or counts != {run.count} or run.count < 2:
        return None
    if not are_blank(run.arrays, run.roles, np.array([run.count - 1]))[0]:
        return None
    rows = np.arange(run.count)
    blank = are_blank(run.arrays, run.roles, rows)
    before = np.maximum.accumulate(np.where(blank, -1, rows))
    return blank, blank & (before >= 0) & ((before == before[-1]) | flagged_rows(run)[before])


def flagged_rows(run: Run, roles: Iterable[str] = END_FLAGS) -> Mask:
    """Rows on which one of these flags is set."""
    flags = [run.arrays.fields[name] for name in run.roles.named(roles)]
    by_row = [whole(flag).reshape(-1) == 1 for flag in flags if flag.shape in ((run.count,), (run.count, 1))]
    return np.any([np.zeros(run.count, bool), *by_row], axis=0)


def without_padding(run: Run) -> list[Run]:
    if not run.rules.padding or (found := blank_rows(run)) is None:
        return [run]
    note = "left out: rows of nothing but zeros after the last step, as padding or unfilled slots"
    return [] if found[0].all() else [_of_rows(run, np.flatnonzero(~found[1]), note)]


def has_spare_reward(run: Run) -> bool:
    """T actions, but T + 1 observations and rewards, and no flag before the end."""
    fields, roles = run.arrays.fields, run.roles
    if not roles.reward or {len(fields[n]) for n in (*roles.obs.values(), *roles.reward.values())} != {run.count + 1}:
        return False
    flags = (fields[name] for name in roles.named([*END_FLAGS, "first"]))
    return not any(np.nan_to_num(whole(flag)[1:-1]).any() for flag in flags if flag.shape[:1] == (run.count + 1,))


def without_filler_reward(run: Run) -> list[Run]:
    """Leaves out the reset's row of the rewards and flags."""
    roles, fields = run.roles, dict(run.arrays.fields)
    if (run.rules.filler_reward or run.plan.options.action_row == "next") and has_spare_reward(run):
        for name in {*roles.reward.values(), *roles.named([*FLAGS, "episode_id", "step"]), "discount"}:
            if name in fields and fields[name].shape[:1] == (run.count + 1,):
                fields[name] = whole(fields[name])[
                    slice(-1) if name in roles.named(["first", "step"]) else slice(1, None)
                ]
        note = "left out: the first reward, which is the reset's"
        run = run.with_arrays(fields=fields, notes=[*run.arrays.notes, note])
    check_shapes(run.arrays, roles, run.plan.options.limits)
    return [run]


RESHAPING: tuple[Callable[[Run], list[Run]], ...] = (
    with_values,
    filled_slots,
    by_environment,
    by_owner,
    without_padding,
    without_filler_reward,
)
"""In the order in which they apply."""


def reshaped(runs: list[Run], reshape: Callable[[Run], list[Run]]) -> list[Run]:
    found = []
    for run in runs:
        with within(run.arrays):
            found += reshape(run)
    return found


def _of_rows(run: Run, rows: Indices, note: str) -> Run:
    names = run.roles.named(NAME_LISTS)
    stepwise = {n: a for n, a in run.arrays.fields.items() if a.shape[:1] == (run.count,) and n not in names}
    fields = run.arrays.fields | {name: _taken(array, rows) for name, array in stepwise.items()}
    return run.with_arrays(fields=fields, notes=[*run.arrays.notes, note])


def _taken(array: Array, rows: Indices) -> Array:
    if isinstance(array, TextArray):
        return TextArray.of(array.strings.take(rows))
    if not isinstance(array, LazyArray):
        return take_rows(array, rows) if len(rows) else array[:0]

    def read(where: tuple[Any, ...]) -> Any:
        return take_rows(array, rows[where[0]])[(slice(None), *where[1:])]

    return replace(array, shape=(len(rows), *array.shape[1:]), read=read)


def _held(array: Array) -> Array:
    """Read once what would otherwise be read once for each environment."""
    is_small = math.prod(array.shape) * array.dtype.itemsize < _LOAD_BYTES
    return whole(array) if is_small and not isinstance(array, TextArray) else array


def _of_environment(array: Array, time_axis: int, index: int) -> Array:
    if not isinstance(array, LazyArray):
        return array[:, index] if time_axis == 0 else array[index]
    shape = (array.shape[time_axis], *array.shape[2:])
    if time_axis == 1:
        return LazyArray(shape, array.dtype, lambda where: array.read((index, *where)))
    return LazyArray(shape, array.dtype, lambda where: array.read((where[0], index, *where[1:])))
