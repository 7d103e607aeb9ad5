"""One episode in memory."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import ArrayLike, NDArray

from .arrays import Columns
from .arrow import as_times
from .columns import check_finite, extra_columns, feature_columns, reward_columns, to_numpy
from .errors import DataError, listing
from .labels import Label, check_label_names, plain_label
from .layout import DURATION, NAIVE, TIME, Layout

Nested = ArrayLike | Mapping[str, Any]


class Episode:
    """Row t holds an observation, the action taken from it, and the reward that followed.

    `obs` and `actions` are [T], [T, features], [T, *tensor shape] or nested dicts of those. With T + 1 observations
    the last is the final one. `rewards` is [T], [T, objectives] or a dict by objective.

    `columns` holds every step column in its own dtype, and `final_columns` the final observation (empty if unknown).
    An episode with a `clock` ("duration", "naive" or a time zone) also has `columns["time"]`, in UTC if it has a zone.
    """

    clock: str | None = None
    _as_stored: tuple[str, int] | None = None

    def __init__(
        self,
        obs: Nested,
        actions: Nested,
        rewards: Nested | None = None,
        *,
        obs_keys: Sequence[str] | None = None,
        action_keys: Sequence[str] | None = None,
        final_obs: Nested | None = None,
        terminated: bool = False,
        truncated: bool = False,
        labels: Mapping[str, Label] | None = None,
        extras: Mapping[str, Any] | None = None,
        source: str = "",
    ) -> None:
        observed = feature_columns("obs", obs, obs_keys)
        acted = feature_columns("action", actions, action_keys)
        if not observed or not acted:
            raise DataError("An episode needs at least one observation and one action in each step.")
        reference, length = next((name, len(array)) for name, array in acted.items())
        if length == 0:
            raise DataError("The episode is empty. It needs at least one step.")
        final: Columns = {}
        if final_obs is not None:
            final = _final_columns(feature_columns("obs", _one_row(final_obs), obs_keys), observed)
        elif all(len(array) == length + 1 for array in observed.values()):
            final = {name: array[length, ...] for name, array in observed.items()}
            observed = {name: array[:length] for name, array in observed.items()}
        columns = observed | acted | reward_columns(rewards) | extra_columns(extras or {})
        for name, array in columns.items():
            if len(array) != length:
                raise DataError(
                    f"{name!r} has {len(array):,} rows but {reference!r} has {length:,}. Each step needs one of both."
                )
        check_finite(columns)
        check_label_names(labels or {})
        self.columns = columns
        self.final_columns = final
        self.terminated = bool(terminated)
        self.truncated = bool(truncated)
        self.labels = {name: plain_label(name, value) for name, value in (labels or {}).items()}
        self.source = str(source)
        self.id: str | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __repr__(self) -> str:
        vectors = [
            f"{name} {(len(keys),)}" for name, keys in (("obs", self.obs_keys), ("actions", self.action_keys)) if keys
        ]
        tensors = [f"{field.name} {field.dtype}{list(field.shape)}" for field in self.layout.tensors]
        return (
            f"Episode(id={self.id!r}, {len(self):,} steps, {', '.join(vectors + tensors)}, "
            f"rewards {list(self.rewards)}, labels {self.labels})"
        )

    @property
    def layout(self) -> Layout:
        return Layout.of(self.columns)

    @property
    def obs_keys(self) -> list[str]:
        return list(self.layout.obs_keys)

    @property
    def action_keys(self) -> list[str]:
        return list(self.layout.action_keys)

    @cached_property
    def obs(self) -> NDArray[Any]:
        """[T, len(obs_keys)], or the tensor itself where one tensor is the whole observation."""
        return self._stacked("obs", self.columns, (len(self),))

    @cached_property
    def actions(self) -> NDArray[Any]:
        """[T, len(action_keys)], or the tensor itself where one tensor is the whole action."""
        return self._stacked("action", self.columns, (len(self),))

    @property
    def final_obs(self) -> NDArray[Any] | None:
        """The observation after the last action, shaped like a row of `obs`."""
        return self._stacked("obs", self.final_columns, ()) if self.final_columns else None

    @property
    def rewards(self) -> Columns:
        """[T] by objective, `total` included."""
        return {field.key: self.columns[field.name] for field in self.layout.scalars("reward")}

    @property
    def extras(self) -> Columns:
        return {field.key: self.columns[field.name] for field in self.layout.fields if field.role == "extra"}

    def _stacked(self, role: str, columns: Columns, lead: tuple[int, ...]) -> NDArray[Any]:
        if scalars := self.layout.scalars(role):
            return np.stack([columns[field.name] for field in scalars], axis=-1)
        tensors = [field for field in self.layout.tensors if field.role == role]
        return columns[tensors[0].name] if len(tensors) == 1 else np.empty((*lead, 0), np.float32)


def stored_episode(
    columns: Columns, final: Columns, row: Mapping[str, Any], labels: dict[str, Label], clock: str | None = None
) -> Episode:
    """An episode read back from a lake; `row` is its row of the episode table."""
    episode = Episode.__new__(Episode)
    episode.columns, episode.final_columns, episode.labels = columns, final, labels
    episode.id, episode.source = row["episode_id"], row["source"]
    episode.terminated, episode.truncated = row["terminated"], row["truncated"]
    episode.clock = clock if TIME in columns else None
    episode._as_stored = row["episode_id"], _checksum(episode)
    return episode


def checked_episode(episode: Episode) -> Episode:
    """`episode` as it stands now, checked again. It has lost its id if its steps were edited since it was read."""
    if episode._as_stored == (episode.id, _checksum(episode) if episode._as_stored else 0):
        checked = copy.copy(episode)
    else:
        checked = _rebuilt(episode)
        checked.id = None if episode._as_stored and episode._as_stored[0] == episode.id else episode.id
    check_label_names(episode.labels)
    checked.labels = {name: plain_label(name, value) for name, value in episode.labels.items()}
    return checked


def _rebuilt(episode: Episode) -> Episode:
    groups: dict[str, Columns] = {"obs": {}, "action": {}, "reward": {}, "extra": {}}
    for name, array in episode.columns.items():
        role, _, key = name.partition("_")
        if role in groups and key:
            groups[role][key] = array
        elif name != TIME:
            raise DataError(f"The column {name!r} has no role. Begin its name with obs_, action_, reward_ or extra_.")
    final = {name.removeprefix("obs_"): value for name, value in episode.final_columns.items()}
    if final and (lacking := [f"obs_{key}" for key in groups["obs"] if key not in final]):
        raise DataError(f"final_columns lacks {listing(lacking)}. Add the final values, or clear final_columns.")
    rebuilt = Episode(
        groups["obs"],
        groups["action"],
        groups["reward"],
        final_obs={key: final[key] for key in groups["obs"]} if final else None,
        terminated=episode.terminated,
        truncated=episode.truncated,
        extras=groups["extra"],
        source=episode.source,
    )
    if TIME in episode.columns:
        times = np.asarray(episode.columns[TIME])
        if times.dtype.kind not in "Mm" or times.shape != (len(rebuilt),):
            raise DataError("The column 'time' needs a datetime64 or a timedelta64 for each step.")
        zone = NAIVE if episode.clock in (None, DURATION) else str(episode.clock)
        rebuilt.clock = DURATION if times.dtype.kind == "m" else zone
        rebuilt.columns[TIME] = as_times(times, rebuilt.clock)
    return rebuilt


def _checksum(episode: Episode) -> int:
    """Cheap enough to take of every episode that is read."""
    checksum = crc32(repr((list(episode.columns), episode.terminated, episode.truncated, episode.clock)).encode())
    for value in (*episode.columns.values(), *episode.final_columns.values()):
        array = np.ascontiguousarray(value)
        content = repr(array.tolist()).encode() if array.dtype.hasobject else array.view(np.uint8)
        checksum = crc32(content, checksum ^ array.dtype.num ^ array.ndim << 8)
    return checksum


def _one_row(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _one_row(inner) for key, inner in value.items()}
    return to_numpy(value)[None]


def _final_columns(given: Columns, observed: Columns) -> Columns:
    if {name: array.shape[1:] for name, array in given.items()} != {n: a.shape[1:] for n, a in observed.items()}:
        raise DataError("final_obs must have the keys and shapes of one row of obs.")
    final: Columns = {}
    for name, array in observed.items():
        final[name] = given[name][0, ...].astype(array.dtype)
        if array.dtype.kind != "f" and not np.array_equal(final[name], given[name][0]):
            raise DataError(f"final_obs does not fit the {array.dtype} values of {name!r}. Use one dtype for both.")
    return final
