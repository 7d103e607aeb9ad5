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
    """`env`, single or vector, wrapped so that its episodes go to a lake.

    Features keep the names that the environment gives them, as Sinergym's do, unless `obs_keys` or `action_keys` gives
    others.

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
    recorder = Recorder(into, labels=labels, obs_keys=obs_keys, action_keys=action_keys, commit_seconds=commit_seconds)
    return (RecordedVectorEnv if is_vector else RecordedEnv)(env, recorder, session_id, outcomes)
