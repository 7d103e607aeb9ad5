"""One episode in memory."""

import copy
import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import Columns
from .arrow import as_times
from .checksums import crc32
from .columns import check_finite, extra_columns, feature_columns, reward_columns, to_numpy
from .errors import DataError, listing
from .frames import Frames, identity
from .ids import variant_id
from .labels import Label, check_label_names, plain_label
from .layout import DURATION, NAIVE, TIME, Layout
from .totals import update_total

Nested = ArrayLike | Mapping[str, Any]


class Episode:
    """An unbroken run of steps. Row t holds an observation, the action taken from it, and the reward that followed.

    Args:
        obs: [T], [T, features], [T, *tensor shape] or nested dicts of those. With T + 1 rows, the last is the final
            observation.
        actions: T rows, in the same forms.
        rewards: [T], [T, objectives] or a dict by objective.
        terminated: It reached a true end.
        truncated: It was only stopped, as by a time limit.
        extras: Any other arrays with a row for each step, by name.

    Attributes:
        id (str | None): Its id, if it was read from a lake.
        labels (dict): Facts about the whole episode.
        columns (dict): Every step column, in its own dtype. A camera decodes only the frames that you index.
        final_columns (dict): The final observation by column. It is empty if that is unknown.
        clock: "duration", "naive" or a time zone. With a clock there is `columns["time"]`, a NumPy array, which is in
            UTC if the clock has a zone.
    """

    clock: str | None = None
    # By these, `checked_episode` tells what a user has changed.
    _as_stored: tuple[str, int] | None = None
    _is_derived = False
    _first_rewards: Mapping[str, NDArray[Any]] = MappingProxyType({})
    _handed_out: Mapping[str, int] = MappingProxyType({})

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
            # A camera and its final frame are stored alike.
            for name in [
                name for name in final if isinstance(final[name], Frames) != isinstance(observed[name], Frames)
            ]:
                observed[name], final[name] = np.asarray(observed[name]), np.asarray(final[name])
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
        self._first_rewards = _rewards_copied(columns)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __repr__(self) -> str:
        vectors = [
            f"{name} {(len(keys),)}" for name, keys in (("obs", self.obs_keys), ("actions", self.action_keys)) if keys
        ]
        tensors = [
            f"{field.name} {field.dtype}{list(field.shape)}" for field in (*self.layout.tensors, *self.layout.videos)
        ]
        return (
            f"Episode(id={self.id!r}, {len(self):,} steps, {', '.join(vectors + tensors)}, "
            f"rewards {list(self.rewards)}, labels {self.labels})"
        )

    @property
    def layout(self) -> Layout:
        """The names, dtypes and shapes of its columns."""
        return Layout.of(self.columns)

    @property
    def obs_keys(self) -> list[str]:
        """The names of the plain observations."""
        return list(self.layout.obs_keys)

    @property
    def action_keys(self) -> list[str]:
        """The names of the plain actions."""
        return list(self.layout.action_keys)

    @cached_property
    def obs(self) -> NDArray[Any]:
        """[T, len(obs_keys)], or the tensor itself where one tensor is the whole observation."""
        return self._hand_out("obs", self._stacked("obs", self.columns, (len(self),)))

    @cached_property
    def actions(self) -> NDArray[Any]:
        """[T, len(action_keys)], or the tensor itself where one tensor is the whole action."""
        return self._hand_out("actions", self._stacked("action", self.columns, (len(self),)))

    @cached_property
    def final_obs(self) -> NDArray[Any] | None:
        """The observation after the last action, shaped like a row of `obs`."""
        return self._hand_out("final_obs", self._stacked("obs", self.final_columns, ())) if self.final_columns else None

    @property
    def rewards(self) -> Columns:
        """[T] by objective, `total` included."""
        return _ByKey(self, "reward")

    @property
    def extras(self) -> Columns:
        """The `extra_` columns, without that prefix."""
        return _ByKey(self, "extra")

    def _hand_out(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        self._handed_out = {**self._handed_out, name: _checksum(array)}
        return array

    def _stacked(self, role: str, columns: Columns, lead: tuple[int, ...]) -> NDArray[Any]:
        if scalars := self.layout.scalars(role):
            return np.stack([columns[field.name] for field in scalars], axis=-1)
        tensors = [field for field in self.layout.tensors if field.role == role]
        return np.asarray(columns[tensors[0].name]) if len(tensors) == 1 else np.empty((*lead, 0), np.float32)


def stored_episode(
    columns: Columns,
    final: Columns,
    row: Mapping[str, Any],
    labels: dict[str, Label],
    clock: str | None = None,
    *,
    is_derived: bool = False,
) -> Episode:
    """An episode read back from a lake; `row` is its row of the episode table. A view `is_derived` if it has other
    columns than were stored."""
    episode = Episode.__new__(Episode)
    episode.columns, episode.final_columns, episode.labels = columns, final, labels
    episode.id, episode.source = row["episode_id"], row["source"]
    episode.terminated, episode.truncated = row["terminated"], row["truncated"]
    episode.clock = clock if TIME in columns else None
    episode._as_stored = row["episode_id"], _steps_checksum(episode)
    episode._first_rewards, episode._is_derived = _rewards_copied(columns), is_derived
    return episode


def checked_episode(episode: Episode) -> Episode:
    """A checked copy. It has lost its id if its steps were edited since it was read.

    One from a view gets an id of its own, since another view of the same episode has other steps.
    """
    checked = copy.copy(episode)
    checked.columns, checked.final_columns = dict(episode.columns), dict(episode.final_columns)
    for name in ("obs", "actions", "final_obs"):
        _take_over(checked, name)
    stored = episode._as_stored
    if not stored or stored != (episode.id, _steps_checksum(checked)):
        update_total(checked.columns, episode._first_rewards)
        checked = _rebuilt(checked)
        checked.id = None if stored and stored[0] == episode.id else episode.id
    elif episode._is_derived:
        checked.id, checked._is_derived = variant_id(stored[0], steps_digest(checked)), False
        checked._as_stored = checked.id, stored[1]
    check_label_names(episode.labels)
    checked.labels = {name: plain_label(name, value) for name, value in episode.labels.items()}
    return checked


def _take_over(episode: Episode, name: str) -> None:
    """`obs`, `actions` and `final_obs` are copies of the columns, so an edit of one has yet to reach those."""
    if name not in vars(episode):
        return
    given, as_handed_out = vars(episode).pop(name), episode._handed_out.get(name)
    if as_handed_out is not None and _checksum(given) == as_handed_out:
        return
    current = getattr(episode, name)
    if np.array_equal(given, current, equal_nan=all(side is not None for side in (given, current))):
        return
    holder = "final_columns" if name == "final_obs" else "columns"
    shape, wanted = (None if side is None else np.shape(side) for side in (given, current))
    if shape != wanted or current is None:
        raise DataError(f"{name} has the shape {shape}, not {wanted}. Edit {holder} instead.")
    if as_handed_out not in (None, _checksum(current)):
        raise DataError(f"Both {name} and {holder} were edited, and they disagree. Edit only {holder}.")
    role, given, columns = "action" if name == "actions" else "obs", np.asarray(given), getattr(episode, holder)
    scalars = episode.layout.scalars(role)
    fields = scalars or [field for field in episode.layout.tensors if field.role == role]
    for field, values in zip(fields, np.moveaxis(given, -1, 0) if scalars else [given], strict=True):
        with np.errstate(invalid="ignore"):
            narrow = np.asarray(values).astype(columns[field.name].dtype)
        columns[field.name] = narrow if np.array_equal(narrow, values, equal_nan=True) else np.asarray(values)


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


def steps_digest(episode: Episode, about: object = None) -> str:
    digest = hashlib.sha256(json.dumps(episode.layout.id if about is None else about, sort_keys=True).encode())
    for array in map(identity, (*episode.columns.values(), *episode.final_columns.values())):
        digest.update(json.dumps(array.tolist()).encode() if array.dtype.kind in "UO" else array.tobytes())
    return digest.hexdigest()


def _steps_checksum(episode: Episode) -> int:
    """Cheap enough to take of every episode that is read."""
    value = crc32(repr((list(episode.columns), episode.terminated, episode.truncated, episode.clock)).encode())
    for array in (*episode.columns.values(), *episode.final_columns.values()):
        value = _checksum(array, value)
    return value


def _checksum(values: ArrayLike, before: int = 0) -> int:
    array = content = np.ascontiguousarray(identity(values))
    if array.dtype.kind not in "biuf":
        content = repr(array.tolist()).encode() if array.dtype.hasobject else array.reshape(-1).view(np.uint8)
    return crc32(content, before ^ array.dtype.num ^ array.ndim << 8)


def _rewards_copied(columns: Columns) -> Columns:
    rewards = {name: values for name, values in columns.items() if name.startswith("reward_")}
    return {name: values.copy() for name, values in rewards.items()} if len(rewards) > 1 else {}


class _ByKey(dict[str, NDArray[Any]]):
    """The columns of one role. Setting one sets it in the episode too."""

    def __init__(self, episode: Episode, role: str) -> None:
        super().__init__((f.key, episode.columns[f.name]) for f in episode.layout.fields if f.role == role)
        self._columns, self._role = episode.columns, role

    def __setitem__(self, key: str, values: ArrayLike) -> None:
        self._columns[f"{self._role}_{key}"] = array = to_numpy(values)
        super().__setitem__(key, array)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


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
