"""Where a run of steps breaks into episodes, and how each one ended."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError
from ..arrays import Arrays, as_text, key_flag, take_rows, whole
from ..options import Keys, Options
from ..reading import Reading
from ..roles import Roles

_COMPARE_BYTES = 16 << 20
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


def find_boundaries(arrays: Arrays, roles: Roles, count: int, options: Options, reading: Reading) -> Boundaries:
    """Every sign of a boundary counts, so that no episode ever runs on into the next."""
    marks = {role: name for role, name in roles.single.items() if name in arrays.fields and not role.endswith("_keys")}
    vectors = {role: _vector(arrays, name) for role, name in marks.items()}
    step = vectors.pop("step", None)
    if step is not None and not (len(step) == count and _is_whole(step)):
        step = None
    if step is not None and "step" not in options.keys and not _is_counter(marks["step"], step, "episode_id" in marks):
        step = None
    ids = vectors.pop("episode_id", None)
    cut_by = []
    last = np.zeros(count, bool)
    last[-1] = True
    for role in ("ends", "lengths", "first"):
        if role in vectors and (split := _split_points(role, roles.single[role], vectors[role], count)) is not None:
            last[split - 1] = True
            cut_by.append(roles.single[role])
            del vectors[role]
    flags = {role: _flags(roles.single[role], values, arrays, roles) for role, values in vectors.items()}
    by_step = {role: values for role, values in flags.items() if len(values) == count}
    flagged = np.any([values for role, values in by_step.items() if role != "first"] or [np.zeros(count, bool)], axis=0)

    order = None
    if ids is not None and len(ids) == count:
        order, changes = _group_by_id(roles.single["episode_id"], ids, step, flagged)
        if order is not None:
            by_step = {role: values[order] for role, values in by_step.items()}
            ids, flagged, step = ids[order], flagged[order], None if step is None else step[order]
        last[:-1] |= changes
        cut_by.append(roles.single["episode_id"])
    elif ids is not None and len(ids) not in (1, last.sum()):
        raise _mismatch(roles.single["episode_id"], len(ids), count)
    else:
        ids = None
    is_marked = arrays.extent != "flat" or bool(cut_by)

    if arrays.extent != "whole":
        last |= flagged & ~_stays_set(flagged, last) if is_marked else flagged
        if "first" in by_step:
            last[:-1] |= by_step["first"][1:]
        cut_by += [roles.single[role] for role in by_step]
        if step is not None and _cut_by_step(roles.single["step"], step, last, reading.notes):
            cut_by.append(roles.single["step"])
    if (flagged & ~last).any():
        reading.notes.add("end flags that are set before an episode's last row do not cut it")
    breaks = np.zeros(count - 1, bool)
    if roles.next_obs:
        differs = _breaks(arrays, roles, count, order)
        breaks = _checked_breaks(differs, last[:-1], flagged[:-1], arrays, roles, is_marked, options.keys, reading)
        if breaks.any() and not is_marked:
            last[:-1] |= breaks
            cut_by.append(_BREAKS)
    if (ends_at_once := last[1:] & last[:-1] & flagged[1:]).sum() > max(1, (last.sum() - 1) / 2) and not is_marked:
        role = next(role for role, values in by_step.items() if role != "first" and values[1:][ends_at_once].any())
        if role not in options.keys:
            reading.warnings.add(
                f"most episodes have one step, as {marks[role]!r} is set for row after row. If it marks a goal and not "
                f"an end: {key_flag('ignore', marks[role])}; if they are right: {key_flag(role, marks[role])}"
            )

    ends = np.flatnonzero(last) + 1
    ended = {}
    for role, values in flags.items():
        if role not in by_step and len(values) != len(ends):
            raise _mismatch(roles.single[role], len(values), count)
        ended[role] = by_step[role][ends - 1] if role in by_step else values
    never = np.zeros(len(ends), bool)
    truncated = ended.get("truncated", never)
    if "terminated" in ended:
        terminated = ended["terminated"]
        if "truncated" not in ended:
            truncated = ended.get("done", never) & ~terminated
    else:
        terminated = ended.get("done", never) & ~truncated
    names = None if ids is None else np.array([_name(value) for value in ids[ends - 1].tolist()], object)
    bounds = Boundaries(order, ends, terminated, truncated, names, cut_by, is_marked)
    # Only now, since flags may be given once for each of the source's own episodes.
    return bounds.cut_after(np.flatnonzero(breaks & ~last[:-1]), _BREAKS)


def _checked_breaks(
    differs: Mask,
    last: Mask,
    flagged: Mask,
    arrays: Arrays,
    roles: Roles,
    is_marked: bool,
    keys: Keys,
    reading: Reading,
) -> Mask:
    """The rows after which only the next observations show a reset. Warns where they and the other signs disagree."""
    breaks, first = differs & ~last, next(iter(roles.next_obs.values()))
    ignore, obs = key_flag("ignore", *roles.next_obs.values()), arrays.fields[first]
    role = next((role for role in ("terminated", "done", "truncated", "last") if role in roles.single), "")
    runs_on = (flagged & last & ~differs).any() and (flagged & differs).any()
    # One of a few discrete states may follow itself by chance.
    if runs_on and (obs.dtype.kind == "f" or obs.ndim > 2) and not is_marked and role not in keys:
        reading.warnings.add(
            f"some episodes end at a flag although {first!r} runs on into the following row. If the flag marks no "
            f"end: {key_flag('ignore', roles.single[role])}; if it does: {key_flag(role, roles.single[role])}"
        )
    if not breaks.any():
        return breaks
    is_usual = breaks.sum() > 0.5 * np.count_nonzero(~last)
    if arrays.extent == "whole" or (is_marked and is_usual):
        reading.notes.add("left out: next observations inside an episode that differ from the following row")
        return np.zeros_like(breaks)
    if is_usual and breaks.sum() > 1:
        reading.warnings.add(
            f"most rows do not follow the one before, by {first!r}, so episodes are very short: are the rows shuffled? "
            f"If they are in order: {ignore}"
        )
    elif is_marked or "truncated" in roles.single:
        reading.warnings.add(
            f"{first!r} differs from the following observation where no end is marked. That was taken for a reset, and "
            f"the episode was cut there. To keep it whole: {ignore}"
        )
    return breaks


def _is_counter(name: str, values: NDArray[Any], has_ids: bool) -> bool:
    """A column named t or T may be a temperature. A counter never falls but to start over."""
    if name.lower() != "t":
        return True
    change, low = np.diff(values.astype(np.int64)), values.min()
    if has_ids and low in (0, 1) and len(np.unique(values)) == values.max() - low + 1 and name == "t":
        return True
    starts_over = (values[1:][change <= 0] == low).all()
    return bool(starts_over and (name == "t" or (low in (0, 1) and 2 * np.count_nonzero(change == 1) >= len(change))))


def _vector(arrays: Arrays, name: str) -> NDArray[Any]:
    array = arrays.fields[name]
    if math.prod(array.shape[1:]) != 1:
        raise DataError(
            f"{name!r} has shape {array.shape}, not one value per step. Leave it out: {key_flag('ignore', name)}"
        )
    return whole(array).reshape(-1)


def _is_whole(values: NDArray[Any]) -> bool:
    if values.dtype.kind == "f":
        return bool((np.abs(values.astype(np.float64)) < 2**53).all() and (values == np.floor(values)).all())
    return values.dtype.kind in "iu"


def _name(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else as_text(value)


def _mismatch(name: str, rows: int, count: int) -> DataError:
    return DataError(f"{name!r} has {rows:,} rows but there are {count:,} actions. Each step needs one of both.")


def _flags(name: str, values: NDArray[Any], arrays: Arrays, roles: Roles) -> Mask:
    action = arrays.fields[next(iter(roles.action.values()))]
    if values.dtype.kind == action.dtype.kind == "f" and len(values) == len(action) and np.isnan(values).any():
        # A row that has no action has no flag either.
        values = (
            np.nan_to_num(values) if np.isnan(take_rows(action, np.flatnonzero(np.isnan(values)))).all() else values
        )
    if values.dtype.kind not in "biuf" or not ((values == 0) | (values == 1)).all():
        raise DataError(f"{name!r} must hold only true and false, or 1 and 0. Leave it out: {key_flag('ignore', name)}")
    return values.astype(bool)


def _split_points(role: str, name: str, values: NDArray[Any], count: int) -> Indices | None:
    """Row counts after which an episode ends, or None where the array holds a flag per step instead."""
    if role != "lengths" and (
        values.dtype.kind == "b" or (len(values) == count and values.dtype.kind in "iuf" and values.max() <= 1)
    ):
        return None
    # A number for each row, such as a replay buffer's slots, would make each step an episode.
    if _is_whole(values) and not (role == "ends" and len(values) == count > 2):
        points = values.astype(np.int64)
        if role == "lengths":
            # A table repeats an episode's length on each of its rows.
            points = _runs_of_lengths(points) if len(points) == count and points.sum() != count else points
            points = np.cumsum(points)
            if len(points) and points[-1] == count and (np.diff(points, prepend=0) > 0).all():
                return points
        elif (np.diff(points) > 0).all() and (not len(points) or (points[0] >= 0 and points[-1] <= count)):
            if role == "ends" and len(points) and points[-1] == count - 1 and "end" in name.lower():
                raise DataError(
                    f"{name!r} ends at {count - 1:,}, with {count:,} steps: it may hold last rows or row counts. "
                    "Store counts, ending with the number of steps."
                )
            return points[points > 0]
    raise DataError(f"{name!r} does not split {count:,} steps into episodes. Leave it out: {key_flag('ignore', name)}")


def _runs_of_lengths(lengths: Indices) -> Indices:
    found, row = [], 0
    while row < len(lengths) and lengths[row] > 0:
        found.append(lengths[row])
        row += lengths[row]
    return np.array(found, np.int64)


def _stays_set(flagged: Mask, last: Mask) -> Mask:
    """Flagged rows from which the flag holds to the episode's end, as a success flag does."""
    rows = np.arange(len(last))

    def next_where(mask: Mask) -> Indices:
        return np.minimum.accumulate(np.where(mask, rows, len(rows))[::-1])[::-1]

    return next_where(~flagged) > next_where(last)


def _group_by_id(name: str, ids: NDArray[Any], step: NDArray[Any] | None, flagged: Mask) -> tuple[Indices | None, Mask]:
    """The order that brings each episode's rows together, and where the id changes in that order."""
    if (ids != ids).any() or (ids.dtype.kind == "O" and any(value is None for value in ids)):
        raise DataError(f"{name!r} is blank in some rows. Fill it in, or leave it out: {key_flag('ignore', name)}")
    changes = ids[1:] != ids[:-1]
    run_starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
    _, first_run, group = np.unique(ids[run_starts], return_index=True, return_inverse=True)
    rank = np.repeat(first_run[group], np.diff(run_starts, append=len(ids)))
    if step is not None:
        if (np.diff(rank) >= 0).all() and ((step[1:] > step[:-1]) | changes).all():
            return None, changes
        order = np.lexsort((step, rank))
        if ((np.diff(rank[order]) != 0) | (np.diff(step[order]) != 0)).all():
            return order, np.diff(rank[order]) != 0
        if (step[run_starts] == step.min()).all():
            return None, changes
    elif len(first_run) == len(run_starts) or flagged[:-1][changes].all():
        return None, changes
    elif changes.mean() > 0.5:
        order = np.argsort(rank, kind="stable")
        return order, np.diff(rank[order]) != 0
    raise DataError(
        f"{name!r} returns to an earlier value, so its episodes may be interleaved or its values reused. Name a column "
        "that is unique to each episode (--key episode_id=...) or one that numbers its steps (--key step=...)."
    )


def _cut_by_step(name: str, step: NDArray[Any], last: Mask, notes: set[str]) -> bool:
    """Mark where a step counter starts over or skips rows, and say whether it did."""
    change = np.diff(step.astype(np.int64))
    inside = ~last[:-1]
    if not inside.any():
        return False
    if (change[inside] <= 0).mean() > 0.5 and (change[inside] != 0).any():
        raise DataError(
            f"{name!r} does not rise from row to row, so the rows are out of order. Name the column that tells "
            f"episodes apart (--key episode_id=...), or leave this one out ({key_flag('ignore', name)})."
        )
    skips = inside & (change > 1) & (np.median(change[inside]) == 1)
    if skips.any():
        notes.add(f"{name!r} skips steps; an episode is cut at each gap")
    cuts = skips | (inside & (change <= 0) & (step[1:] <= step.min()) & (change[inside] > 0).any())
    cuts |= inside & (change < 0)
    last[:-1] |= cuts
    return bool(cuts.any())


def _breaks(arrays: Arrays, roles: Roles, count: int, order: Indices | None) -> Mask:
    """Rows whose next observation is not the following row's observation."""
    rows = np.arange(count) if order is None else order
    breaks = np.zeros(count - 1, bool)
    row_bytes = sum(
        math.prod(a.shape[1:]) * a.dtype.itemsize for a in map(arrays.fields.__getitem__, roles.obs.values())
    )
    stride = max(1, _COMPARE_BYTES // max(1, row_bytes))
    for begin in range(0, count - 1, stride):
        part = rows[begin : begin + stride + 1]
        breaks[begin : begin + stride] = next_obs_differs(arrays, roles, part[:-1], part[1:])
    return breaks


def next_obs_differs(arrays: Arrays, roles: Roles, rows: Indices, following: Indices) -> Mask:
    """Whether the next observation in each of `rows` differs from the observation in `following`."""
    pairs = ((arrays.fields[roles.next_obs[key]], arrays.fields[name]) for key, name in roles.obs.items())
    return np.any([_rows_differ(take_rows(ahead, rows), take_rows(obs, following)) for ahead, obs in pairs], axis=0)


def _rows_differ(first: NDArray[Any], second: NDArray[Any]) -> Mask:
    """Compared in the narrower float type, with NaN equal to NaN."""
    if first.dtype.kind == second.dtype.kind == "f" and first.dtype != second.dtype:
        narrow = min(first.dtype, second.dtype, key=lambda dtype: dtype.itemsize)
        first, second = first.astype(narrow), second.astype(narrow)
    unequal = first != second
    if first.dtype.kind == "f" and unequal.any():
        unequal &= (first == first) | (second == second)
    return unequal.reshape(len(first), -1).any(axis=1)
