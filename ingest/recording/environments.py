"""Recording a Gymnasium environment."""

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
    """Wrap a Gymnasium environment so that its episodes go to a lake, through a `Recorder`.

    It takes Box, Discrete, Dict and Tuple spaces, and vector environments in any autoreset mode. Set the wrapper's
    `model_version` as the policy changes. Sinergym ends an episode with a step that only repeats the one before. That
    is left out, as by Sinergym's own logger.

    Args:
        labels: Labels for every episode.
        obs_keys: Names for the observations. By default they are the environment's own, if it has them as Sinergym's
            do. Else they are 0, 1 and so on, and are never united with another layout's.
        action_keys: Names for the actions, likewise.
        rewards: Objectives from each step's `info`: a dict such as `{"energy": "energy_term"}`, or a function of `info`
            that gives a number for each. They replace the environment's reward, and `reward_total` is their sum.
        extras: More keys of `info` to keep, as `extra_` columns.
        commit_seconds: A finished episode is committed within this time, also while the program idles.
    """
    gymnasium = require("gymnasium", "gym", "Recording an environment")
    from .wrappers import RecordedEnv, RecordedVectorEnv, check_space

    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    check_space(env.single_observation_space if is_vector else env.observation_space)
    check_space(env.single_action_space if is_vector else env.action_space)
    outcomes = Outcomes(rewards, extras)
    recorder = Recorder(into, labels=labels, obs_keys=obs_keys, action_keys=action_keys, commit_seconds=commit_seconds)
    return (RecordedVectorEnv if is_vector else RecordedEnv)(env, recorder, session_id, outcomes)
