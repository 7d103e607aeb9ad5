"""The Gymnasium wrappers behind `record_env`."""

import uuid
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import iterate

from ...schema.columns import to_numpy
from ...schema.errors import DataError
from ...schema.fragments import StepRecord
from .outcomes import Info, Outcomes, info_of, simulated_time
from .recorder import FeatureKeys, Recorder
from .values import copied

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def _parts(space: Any) -> dict[Any, Any]:
    return dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def check_space(space: Any) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in _parts(space).values():
            check_space(part)
    elif not isinstance(space, _ARRAYS):
        raise DataError(
            f"A {type(space).__name__} space has no fixed shape and cannot be recorded. Wrap it into a Box."
        )


def _conformed(space: Any, value: Any) -> Any:
    """A copy in the space's own dtype and shape, so that all episodes share one layout."""
    if isinstance(space, _ARRAYS):
        return to_numpy(value).astype(space.dtype).reshape(space.shape or ())
    return {str(key): _conformed(part, value[key]) for key, part in _parts(space).items()}


def _own_names(env: Any, attribute: str, space: Any) -> list[list[str] | None]:
    """For each environment, its names for the features of `space`, unless a wrapper has changed what those are."""
    if not isinstance(env, gymnasium.vector.VectorEnv):
        found = [env.get_wrapper_attr(attribute) if env.has_wrapper_attr(attribute) else ()]
    # Reading a name that is missing would end the processes of a vector environment.
    elif (call := getattr(env.unwrapped, "call", None)) and all(call("has_wrapper_attr", attribute)):
        found = call("get_wrapper_attr", attribute)
    else:
        found = [()] * env.num_envs
    fits = [isinstance(space, spaces.Box) and space.shape == (len(names),) == (len(set(names)),) for names in found]
    return [list(names) if fit else None for names, fit in zip(found, fits, strict=True)]


def _feeds(
    env: Any, recorder: Recorder, session_id: str | None, outcomes: Outcomes, obs_space: Any, action_space: Any
) -> "list[_Feed]":
    """One for each environment. The names that the recorder was given have the say."""
    session, feeds = session_id or uuid.uuid4().hex, []
    names = _own_names(env, "observation_variables", obs_space), _own_names(env, "action_variables", action_space)
    for own in zip(*names, strict=True):
        obs_keys, action_keys = (
            its if given is None else given for given, its in zip(recorder._keys, own, strict=True)
        )
        feeds.append(_Feed(recorder, session, outcomes, obs_space, action_space, (obs_keys, action_keys)))
    return feeds


class _Feed:
    """One environment's way into the recorder."""

    def __init__(
        self,
        recorder: Recorder,
        session_id: str,
        outcomes: Outcomes,
        obs_space: Any,
        action_space: Any,
        keys: FeatureKeys,
    ) -> None:
        self._recorder, self._session, self._worker = recorder, session_id, uuid.uuid4().hex
        recorder._keys_by_worker[self._worker] = keys
        self._outcomes, self._obs_space, self.action_space = outcomes, obs_space, action_space
        self._obs: Any = None
        self._reward: Any = None
        self._time: float | None = None
        self._episode = ""

    @property
    def is_running(self) -> bool:
        return self._obs is not None

    def begin(self, obs: Any) -> None:
        self.end()
        self._obs, self._episode, self._time = _conformed(self._obs_space, obs), uuid.uuid4().hex, None

    def step(
        self, action: Any, obs: Any, reward: Any, terminated: bool, truncated: bool, info: Info, version: int
    ) -> None:
        before, self._time = self._time, simulated_time(info)
        if truncated and before is not None and self._time == before:
            self.end(terminated, truncated)
            return
        try:
            reward, extras = self._outcomes.rewards(reward, info), self._outcomes.extras(info)
        except Exception:
            # The environment has moved on, so what follows could not be joined to the steps so far.
            self.end()
            raise
        record = StepRecord(
            self._worker, self._obs, None, action, self._reward, False, False, version, self._episode, self._session
        )
        self._obs = self._reward = None  # If the push is interrupted, the last reward must not end this step.
        self._recorder.push(record, extras)
        self._obs, self._reward = _conformed(self._obs_space, obs), copied(reward)
        if terminated or truncated:
            self.end(terminated, truncated)

    def end(self, terminated: bool = False, truncated: bool = False) -> None:
        obs, reward, self._obs, self._reward = self._obs, self._reward, None, None
        if reward is not None:
            self._recorder.end_episode(self._worker, reward, terminated=terminated, truncated=truncated, final_obs=obs)


def _close(feeds: list[_Feed], recorder: Recorder) -> None:
    with recorder:
        for feed in feeds:
            feed.end()


class RecordedEnv(gymnasium.Wrapper):
    def __init__(self, env: Any, recorder: Recorder, session_id: str | None, outcomes: Outcomes) -> None:
        super().__init__(env)
        self.recorder, self.model_version = recorder, 0
        (self._feed,) = _feeds(env, recorder, session_id, outcomes, env.observation_space, env.action_space)
        self._autoresets = _autoresets(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        self._feed.begin(obs)
        return obs, info

    def step(self, action: Any) -> Any:
        # Copied first: some environments change the action in place.
        chosen = _conformed(self._feed.action_space, action)
        obs, reward, terminated, truncated, info = result = self.env.step(action)
        if self._feed.is_running:
            self._feed.step(chosen, obs, reward, terminated, truncated, info, self.model_version)
        elif self._autoresets:
            self._feed.begin(obs)
        return result

    def close(self) -> None:
        try:
            _close([self._feed], self.recorder)
        finally:
            self.env.close()


def _autoresets(env: Any) -> bool:
    return isinstance(env, gymnasium.wrappers.Autoreset) or (
        isinstance(env, gymnasium.Wrapper) and _autoresets(env.env)
    )


class RecordedVectorEnv(VectorWrapper):
    def __init__(self, env: Any, recorder: Recorder, session_id: str | None, outcomes: Outcomes) -> None:
        super().__init__(env)
        self.recorder, self.model_version = recorder, 0
        self._feeds = _feeds(env, recorder, session_id, outcomes, env.single_observation_space, env.single_action_space)
        # The attribute first: Gymnasium's vector environments of one class share a single metadata dict.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        # By value, since Gymnasium 1.0 has no modes: it always resets in the next step.
        self._resets_in_same_step = getattr(mode, "value", mode) == "SameStep"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        batch, infos = self.env.reset(seed=seed, options=options)
        for feed, obs, is_reset in zip(self._feeds, iterate(self.observation_space, batch), chosen, strict=True):
            if is_reset:
                feed.begin(obs)
        return batch, infos

    def step(self, actions: Any) -> Any:
        chosen = [_conformed(self.single_action_space, action) for action in iterate(self.action_space, actions)]
        batch, rewards, terminations, truncations, infos = result = self.env.step(actions)
        for index, (feed, obs) in enumerate(zip(self._feeds, iterate(self.observation_space, batch), strict=True)):
            if not feed.is_running:
                # The environment has only reset itself, and ignored the action.
                feed.begin(obs)
                continue
            has_reset = self._resets_in_same_step and (terminations[index] or truncations[index])
            info, ended = info_of(infos, index), (terminations[index], truncations[index])
            following, info = (info["final_obs"], info.get("final_info", {})) if has_reset else (obs, info)
            feed.step(chosen[index], following, rewards[index], *ended, info, self.model_version)
            if has_reset:
                feed.begin(obs)
        return result

    def close(self, **kwargs: Any) -> None:
        try:
            _close(self._feeds, self.recorder)
        finally:
            self.env.close(**kwargs)
