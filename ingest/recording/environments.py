"""Recording a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...schema.errors import require
from ...schema.labels import Label
from ...schema.storage import Location
from .recorder import Recorder


def record_env(
    env: Any,
    into: Location,
    *,
    labels: Mapping[str, Label] | None = None,
    obs_keys: Sequence[str] | None = None,
    action_keys: Sequence[str] | None = None,
    session_id: str | None = None,
    commit_seconds: float = 5.0,
) -> Any:
    """`env`, single or vector, wrapped so that its episodes go to a lake. Close it to keep the last ones.

    Set the wrapper's `model_version` as the policy changes.
    """
    gymnasium = require("gymnasium", "gym", "Recording an environment")
    from .wrappers import RecordedEnv, RecordedVectorEnv, check_space

    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    check_space(env.single_observation_space if is_vector else env.observation_space)
    check_space(env.single_action_space if is_vector else env.action_space)
    recorder = Recorder(into, labels=labels, obs_keys=obs_keys, action_keys=action_keys, commit_seconds=commit_seconds)
    return (RecordedVectorEnv if is_vector else RecordedEnv)(env, recorder, session_id)
