"""`Recorder`: episodes in a lake from the records of interleaved workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.util import Finalize
from typing import Any, Self

import numpy as np

from ...schema.episode import Episode
from ...schema.errors import DataError
from ...schema.fragments import StepRecord
from ...schema.labels import Label, check_label_names
from ...schema.storage import Location
from ...schema.trees import map_leaves
from .timed_writer import TimedWriter
from .values import copied, stacked

FeatureKeys = tuple[Sequence[str] | None, Sequence[str] | None]
"""The names of the observations and of the actions."""


@dataclass
class _Running:
    """Its last step still waits for a reward."""

    labels: dict[str, Label]
    obs: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    versions: list[int] = field(default_factory=list)
    rewards: list[Any] = field(default_factory=list)
    extras: list[Any] = field(default_factory=list)


class Recorder:
    """Writes the `StepRecord`s of any number of workers to a lake, as episodes.

    Episodes get the labels `worker_uuid`, `session_id`, `episode_uuid` and `model_version` (of their first step), and
    the step column `extra_model_version`.

    A finished episode is committed within `commit_seconds`. Closing keeps the unfinished ones too, up to their last
    reward. So does the end of the program, by an exception or not. A kill loses the last `commit_seconds`, and the
    episodes under way.
    """

    def __init__(
        self,
        into: Location,
        *,
        labels: Mapping[str, Label] | None = None,
        obs_keys: Sequence[str] | None = None,
        action_keys: Sequence[str] | None = None,
        partition_by: Sequence[str] = (),
        commit_seconds: float = 5.0,
    ) -> None:
        check_label_names(labels or {})
        self._labels, self._keys = dict(labels or {}), (obs_keys, action_keys)
        self._keys_by_worker: dict[str, FeatureKeys] = {}
        self._writer = TimedWriter(into, partition_by, commit_seconds)
        self._running: dict[str, _Running] = {}
        self._closed = False
        # Unlike atexit, this also runs in a child of multiprocessing, and never in a fork of the recorder's process.
        self._at_exit = Finalize(None, self.close, exitpriority=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def push(self, record: StepRecord, extras: Mapping[str, Any] | None = None) -> None:
        """Add a worker's next record. `extras` are further values of this step, with the same keys in every step."""
        if self._closed:
            raise ValueError("This Recorder is closed. Open a new one.")
        worker, running = record.worker_uuid, self._running.get(record.worker_uuid)
        identity = {"worker_uuid": worker, "session_id": record.session_id, "episode_uuid": record.episode_uuid}
        try:
            if running is None:
                pass
            elif record.last_terminated or record.last_truncated:
                self._end(worker, record.last_reward, record.last_terminated, record.last_truncated, record.final_obs)
            elif running.labels["episode_uuid"] != str(record.episode_uuid):
                self.abandon_episode(worker)
            elif running.labels["session_id"] != str(record.session_id):
                self._end(worker, record.last_reward, False, False, record.obs)
            else:
                running.rewards.append(copied(record.last_reward))
        finally:
            # Even if the episode before was refused, this record begins the next.
            if worker not in self._running:
                labels = {name: str(value) for name, value in identity.items()}
                self._running[worker] = _Running({**labels, "model_version": int(record.model_version)})
            running = self._running[worker]
            running.obs.append(copied(record.obs))
            running.actions.append(copied(record.action))
            running.versions.append(int(record.model_version))
            running.extras.append(copied(dict(extras)) if extras else {})

    def end_episode(
        self, worker_uuid: str, reward: Any, *, terminated: bool = False, truncated: bool = False, final_obs: Any = None
    ) -> None:
        """Give the outcome of a worker's last step now, rather than with its next record."""
        if worker_uuid not in self._running:
            raise ValueError(f"The worker {worker_uuid!r} has no episode under way.")
        self._end(worker_uuid, reward, terminated, truncated, final_obs)

    def abandon_episode(self, worker_uuid: str) -> None:
        """Keep a worker's episode as unfinished. Its last record has no reward, so it gives the final observation."""
        running = self._running.pop(worker_uuid, None)
        if running and running.rewards:
            following = running.obs[len(running.rewards) :]  # Empty if a push was interrupted.
            self._write(running, False, False, following[0] if following else None)

    def commit(self) -> None:
        """Make every finished episode visible to readers, and safe from a crash."""
        self._writer.commit()

    def close(self) -> None:
        """Commit all episodes, finished or not, and let go of the lake."""
        self._closed, refusals = True, []
        self._at_exit.cancel()
        try:
            for worker in list(self._running):
                try:
                    self.abandon_episode(worker)
                except DataError as error:
                    refusals.append(error)
        finally:
            self._writer.close()
        if refusals:
            raise refusals[0]

    def _end(self, worker: str, reward: Any, terminated: bool, truncated: bool, final_obs: Any) -> None:
        running = self._running.pop(worker)
        running.rewards.append(copied(reward))
        self._write(running, terminated, truncated, copied(final_obs))

    def _write(self, running: _Running, terminated: bool, truncated: bool, final_obs: Any) -> None:
        steps = len(running.rewards)
        obs_keys, action_keys = self._keys_by_worker.get(str(running.labels["worker_uuid"]), self._keys)
        try:
            # Always float64: an episode whose rewards happen to be ints must not get a layout of its own.
            rewards = map_leaves(lambda leaf: leaf.astype(np.float64), stacked("last_reward", running.rewards))
            episode = Episode(
                _named(stacked("obs", running.obs[:steps])),
                _named(stacked("action", running.actions[:steps])),
                rewards,
                obs_keys=obs_keys,
                action_keys=action_keys,
                final_obs=_named(final_obs),
                terminated=terminated,
                truncated=truncated,
                labels=self._labels | running.labels,
                extras=stacked("extras", running.extras[:steps])
                | {"model_version": np.array(running.versions[:steps], np.int64)},
            )
            self._writer.add(episode)
        except DataError as error:
            raise DataError(f"The episode {running.labels['episode_uuid']!r} was not recorded: {error}") from None


def _named(value: Any) -> Any:
    """The parts of a tuple are named by their position."""
    if isinstance(value, tuple | list):
        value = dict(enumerate(value))
    return {key: _named(inner) for key, inner in value.items()} if isinstance(value, dict) else value
