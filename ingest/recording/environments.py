"""Recording a Gymnasium environment."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ...schema.errors import require
from ...schema.labels import Label
from ...schema.storage import Location
from .outcomes import Outcomes, Rewards
from .recorder import Recorder


def record_env(
    env: Any,
    into: Location,
    *,
    labels: Mapping[str, Label] | None = None,
    obs_keys: Sequence[str] | None = None,
    action_keys: Sequence[str] | None = None,
    rewards: Rewards = None,
    extras: Sequence[str] = (),
    session_id: str | None = None,
    commit_seconds: float = 5.0,
) -> Any:
    """`env`, single or vector, wrapped so that its episodes go to a lake. Close it to keep the last ones.

    `rewards` maps objectives to keys of `info`, or is a function of `info` that gives a number for each. They take
    the place of the environment's own reward. `extras` names keys of `info` to keep. Set the wrapper's `model_version`
    as the policy changes.
    """
    gymnasium = require("gymnasium", "gym", "Recording an environment")
    from .wrappers import RecordedEnv, RecordedVectorEnv, check_space

    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    check_space(env.single_observation_space if is_vector else env.observation_space)
    check_space(env.single_action_space if is_vector else env.action_space)
    outcomes = Outcomes(rewards, extras)
    if obs_keys is None and _names_its_features(env.unwrapped if is_vector else env):
        asked = "env.get_attr('{}_variables')[0]" if is_vector else "env.get_wrapper_attr('{}_variables')"
        warnings.warn(
            "This environment names its features, but they will be recorded as obs_0, obs_1 and so on. To keep the "
            f"names, pass obs_keys={asked.format('observation')}, action_keys={asked.format('action')}.",
            stacklevel=2,
        )
    recorder = Recorder(into, labels=labels, obs_keys=obs_keys, action_keys=action_keys, commit_seconds=commit_seconds)
    return (RecordedVectorEnv if is_vector else RecordedEnv)(env, recorder, session_id, outcomes)


def _names_its_features(env: Any) -> bool:
    """As Sinergym does. Reading a name that is missing would end the processes of a vector environment."""
    if hasattr(env, "num_envs") and hasattr(env, "call"):
        return all(env.call("has_wrapper_attr", "observation_variables"))
    return hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("observation_variables")
