"""The step that all formats share: from a reader's arrays to blocks of episodes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Columns, Indices
from ..schema.columns import check_finite, extra_columns, feature_columns, is_number_dtype, reward_columns
from ..schema.errors import DataError, listing
from ..schema.labels import is_reserved
from ..schema.layout import Layout, check_distinct
from .arrays import EPISODE_NAME_LABEL, Array, Arrays, NotTrajectoriesError, as_text, take_rows, whole
from .block import Block, repeated
from .boundaries import Boundaries, find_boundaries, rows_differ
from .keys import EXTRA_PREFIX, Roles
from .lanes import lanes
from .options import ReadOptions
from .recognition import checked_roles


@dataclass
class Reading:
    """How a file was understood: a line for each role, and notes on all that was assumed or left out."""

    roles: dict[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)


def cut(runs: Iterable[Arrays], options: ReadOptions) -> tuple[list[Block], Reading]:
    """The file's episodes, in order and still without ids. Their rows are checked as they are read."""
    reading, blocks = Reading(), []
    for arrays in runs:
        try:
            roles = checked_roles(arrays, options)
            for lane in lanes(arrays, roles, options.time_axis):
                reading.notes.update(lane.notes)
                blocks.append(_Run(lane, roles, options, reading).block())
        except DataError as error:
            where = arrays.labels.get(EPISODE_NAME_LABEL)
            kind = DataError if blocks else type(error)
            raise kind(f"in {where}: {error}" if where else str(error)) from None
    if not blocks:
        raise NotTrajectoriesError("it holds no arrays of steps.")
    return blocks, reading


class _Run:
    """One run of steps on its way to a block."""

    def __init__(self, arrays: Arrays, roles: Roles, options: ReadOptions, reading: Reading) -> None:
        self._arrays, self._roles, self._reading = arrays, roles, reading
        groups = (roles.obs, roles.action, roles.reward)
        widths = (self._array(name).shape for group in groups for name in group.values())
        options.limits.check_features(sum(shape[1] if len(shape) == 2 else 1 for shape in widths))
        self._first_action = next(iter(roles.action.values()))
        self._count = len(self._array(self._first_action))
        for name in (*roles.action.values(), *roles.reward.values(), *roles.next_obs.values()):
            self._expect(name, self._count)
        if self._count == 0:
            raise DataError("the episode is empty: it has no steps. Delete it.")
        self._check_successors()
        self._bounds = self._boundaries(options)
        self._ends = self._bounds.ends
        self._spare = self._spare_observations()
        self._keys = {role: self._feature_names(f"{role}_keys") for role in ("obs", "action", "reward")}
        self._labels = {name: repeated(value, len(self._ends)) for name, value in arrays.labels.items()}
        if self._bounds.names is not None:
            self._labels[EPISODE_NAME_LABEL] = self._bounds.names
        self._extras: dict[str, tuple[Array, bool]] = {}
        for name in roles.others + [name for role, name in roles.single.items() if role == "step"]:
            self._keep_side_field(name)
        options.limits.check_features(len(self._extras))

    def block(self) -> Block:
        sample = self._read(np.zeros(1, np.int64), check=False)
        if not any(name.startswith("obs_") for name in sample) or not any(n.startswith("action_") for n in sample):
            raise DataError("the observations or the actions have no features. Each step needs at least one of both.")
        about = {
            "length": np.diff(self._ends, prepend=0),
            "terminated": self._bounds.terminated,
            "truncated": self._bounds.truncated,
            "has_final": self._has_final(),
        }
        self._describe(about["has_final"])
        return Block(Layout.of(sample), about, self._labels, self._read, self._read_final)

    def _array(self, name: str) -> Array:
        return self._arrays.fields[name]

    def _expect(self, name: str, *allowed: int) -> None:
        if len(self._array(name)) not in allowed:
            raise DataError(
                f"{name!r} has {len(self._array(name)):,} rows but {self._first_action!r} has {self._count:,}. "
                "Each step needs one of both."
            )

    def _check_successors(self) -> None:
        if self._roles.next_obs.keys() - self._roles.obs.keys():
            raise DataError("--key next_obs must name one array for each array of observations; name obs as well.")
        for key, name in self._roles.next_obs.items():
            self._expect(self._roles.obs[key], self._count)
            if self._array(name).shape != self._array(self._roles.obs[key]).shape:
                raise DataError(
                    f"{name!r} and {self._roles.obs[key]!r} differ in shape. Leave it out: --key ignore={name}"
                )

    def _boundaries(self, options: ReadOptions) -> Boundaries:
        roles = self._roles
        readable = {role: name for role, name in roles.single.items() if name in self._arrays.fields}
        roles = Roles(roles.obs, roles.next_obs, roles.action, roles.reward, readable)
        bounds = find_boundaries(self._arrays, roles, self._count, self._reading.notes)
        self._dropped_rows = False
        flag = roles.single.get("terminated", "")
        aligned = all(len(self._array(name)) == self._count for name in roles.obs.values()) and not roles.next_obs
        if options.format == "ogbench":
            if not flag or not aligned:
                raise DataError(
                    "it is not an OGBench file, which has observations, actions and terminals of one length."
                )
            self._drop_final_rows(bounds, flag)
        elif (
            options.format is None
            and bounds.cut_by == [flag]
            and flag.lower() == "terminals"
            and self._arrays.extent == "flat"
            and aligned
            and not (roles.reward or self._arrays.is_table)
        ):
            raise DataError(
                f"it has {flag!r} and no rewards, so a flagged row may be a last step or, as in OGBench, only the "
                "final observation. Pass --format ogbench (format='ogbench'), or --format flat to keep every row "
                "as a step."
            )
        return bounds

    def _drop_final_rows(self, bounds: Boundaries, flag: str) -> None:
        """In OGBench a flagged row holds a final observation, and nothing else of use."""
        if not bounds.terminated.all() or (np.diff(bounds.ends, prepend=0) < 2).any():
            raise DataError(f"in an OGBench file {flag!r} marks the row after each episode. Try --format flat.")
        bounds.order = np.delete(bounds.source_rows(np.arange(self._count)), bounds.ends - 1)
        bounds.ends = bounds.ends - np.arange(1, len(bounds.ends) + 1)
        bounds.terminated = np.zeros_like(bounds.terminated)
        self._dropped_rows = True

    def _spare_observations(self) -> int:
        """How many more observations there are than actions: none, one, or one per episode."""
        first = len(self._array(next(iter(self._roles.obs.values()))))
        allowed = (0,) if self._bounds.order is not None else (0, 1, len(self._ends))
        for name in self._roles.obs.values():
            self._expect(name, *(self._count + spare for spare in allowed))
            if len(self._array(name)) != first:
                raise DataError(f"{name!r} has {len(self._array(name)):,} rows but other observations have {first:,}.")
        return first - self._count

    def _feature_names(self, role: str) -> list[str] | None:
        name = self._roles.single.get(role)
        return None if name is None else [as_text(key) for key in whole(self._array(name)).reshape(-1).tolist()]

    def _keep_side_field(self, name: str) -> None:
        """Keep an array as a label or an extra, or say why not."""
        key, notes = name.removeprefix(EXTRA_PREFIX).replace("/", "_"), self._reading.notes
        if name in self._arrays.unreadable:
            notes.add(f"left out: {key!r} {self._arrays.unreadable[name].partition('. ')[0].rstrip('.')}")
            return
        array = self._array(name)
        rows, is_text = len(array) if array.ndim else -1, array.dtype.kind in "USO"
        follows_obs = rows > self._count and (rows == self._count + self._spare)
        if not (is_text or is_number_dtype(array.dtype) or array.dtype.kind == "M") or 0 in array.shape[1:]:
            notes.add(f"left out: {key!r}, of type {array.dtype}")
        elif rows != self._count and not follows_obs:
            notes.add(f"left out: {key!r}, which does not have one row per step")
        elif is_text and array.ndim == 1 and not follows_obs and self._keep_as_label(key, whole(array)):
            return
        else:
            if follows_obs:
                notes.add(f"left out: the row of {key!r} that belongs to no step")
            check_distinct([*self._extras, key])
            self._extras[key] = array, follows_obs

    def _keep_as_label(self, key: str, values: NDArray[Any]) -> bool:
        ordered = values[self._bounds.source_rows(np.arange(self._ends[-1]))]
        changes = ordered[1:] != ordered[:-1]
        changes[self._ends[:-1] - 1] = False
        if changes.any():
            return False
        if is_reserved(key) or key in self._labels:
            self._reading.notes.add(f"{key!r} cannot be a label, as that name is taken; it is kept as extra_{key}")
            return False
        firsts = ordered[self._ends - 1].tolist()
        self._labels[key] = np.array([None if value is None else as_text(value) for value in firsts], object)
        return True

    def _obs_rows(self, steps: Indices) -> Indices:
        if self._spare > 1:
            return steps + np.searchsorted(self._ends, steps, side="right")
        return self._bounds.source_rows(steps)

    def _taken(self, group: dict[str, str], rows: Indices) -> Columns:
        return {key.replace("/", "_"): take_rows(self._array(name), rows) for key, name in group.items()}

    def _read(self, steps: Indices, *, check: bool = True) -> Columns:
        roles, rows, obs_rows = self._roles, self._bounds.source_rows(steps), self._obs_rows(steps)
        if not check:
            for group in (roles.obs, roles.action, roles.reward):
                check_distinct([key.replace("/", "_") for key in group])
        checked = feature_columns("action", self._taken(roles.action, rows), self._keys["action"])
        checked |= reward_columns(self._taken(roles.reward, rows), self._keys["reward"])
        if check:
            check_finite(checked, rows)
        # An info array of T + 1 rows begins with the reset, so row t + 1 is what step t returned.
        extras = {
            key: take_rows(array, obs_rows + key.lower().startswith("info") if follows_obs else rows)
            for key, (array, follows_obs) in self._extras.items()
        }
        return (
            feature_columns("obs", self._taken(roles.obs, obs_rows), self._keys["obs"])
            | checked
            | extra_columns(extras)
        )

    def _has_final(self) -> NDArray[np.bool_]:
        episodes = len(self._ends)
        if self._roles.next_obs:
            if episodes > 1 and self._finals_are_resets():
                self._reading.notes.add(
                    "left out: each last next_obs, which is the following episode's first observation"
                )
                return np.zeros(episodes, bool)
            return np.ones(episodes, bool)
        if self._dropped_rows or self._spare == episodes:
            return np.ones(episodes, bool)
        # After a flagged step, a vector environment's one spare row is already the next episode's first.
        ended = self._bounds.terminated[-1] or self._bounds.truncated[-1]
        if self._spare and ended:
            self._reading.notes.add("left out: the last observation, which follows an episode's end and may be a reset")
        return (np.arange(episodes) == episodes - 1) & bool(self._spare and not ended)

    def _finals_are_resets(self) -> bool:
        """Whether next_obs was made by shifting obs, across boundaries too."""
        inner = self._ends[:-1][:256]
        before, after = self._bounds.source_rows(inner - 1), self._bounds.source_rows(inner)
        return not any(
            rows_differ(
                take_rows(self._array(self._roles.next_obs[key]), before), take_rows(self._array(name), after)
            ).any()
            for key, name in self._roles.obs.items()
        )

    def _read_final(self, episodes: Indices) -> Columns:
        last = self._ends[episodes] - 1
        if not self._roles.next_obs:
            return feature_columns("obs", self._taken(self._roles.obs, self._obs_rows(last) + 1), self._keys["obs"])
        rows = self._bounds.source_rows(last)
        final = {
            key.replace("/", "_"): take_rows(self._array(self._roles.next_obs[key]), rows).astype(
                self._array(name).dtype
            )
            for key, name in self._roles.obs.items()
        }
        return feature_columns("obs", final, self._keys["obs"])

    def _describe(self, has_final: NDArray[np.bool_]) -> None:
        def shown(group: dict[str, str]) -> str:
            shapes = ((name, self._array(name).shape[1:]) for name in group.values())
            return listing((f"{name} {list(shape)}" if math.prod(shape) > 1 else name for name, shape in shapes), 6)

        if not self._roles.reward:
            self._reading.notes.add("no rewards were found; if there are some, name them with --key reward=NAME")
        if not self._reading.roles:
            self._reading.roles = {
                "obs": shown(self._roles.obs),
                "action": shown(self._roles.action),
                "reward": shown(self._roles.reward),
                "episodes": f"cut by {listing(self._bounds.cut_by)}" if self._bounds.cut_by else "as stored",
                "final obs": "kept" if has_final.any() else "none",
                "extras": listing(self._extras, 6),
                "labels": listing(self._labels, 6),
            }
