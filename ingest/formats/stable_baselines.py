"""The replay buffers that Stable-Baselines3 pickles, read from their attributes without running their class."""

from typing import Any

import numpy as np

from ...schema.errors import DataError
from ..trees import NOTES

BUFFERS = (
    "stable_baselines3.common.buffers.ReplayBuffer",
    "stable_baselines3.common.buffers.DictReplayBuffer",
    "stable_baselines3.her.her_replay_buffer.HerReplayBuffer",
)
_FIELDS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def filled_rows(buffer: dict[str, Any]) -> dict[str, Any]:
    """The steps of each environment, oldest first. The buffer is a ring of [slots, environments, ...]."""
    position, (slots, environments) = buffer["pos"], buffer["rewards"].shape
    rows = (np.arange(slots) + position) % slots if buffer["full"] else np.arange(min(position, slots))
    if buffer.get("optimize_memory_usage") and buffer["full"]:
        rows = rows[1:]  # The newest next observation lies in the oldest step's slot.
    if not len(rows):
        raise DataError("it is a ReplayBuffer that holds no steps. Delete it.")

    def steps(value: Any, environment: int) -> Any:
        if isinstance(value, dict):
            return {key: steps(inner, environment) for key, inner in value.items()}
        return value[rows, environment]

    fields = {name: buffer[name] for name in _FIELDS if buffer.get(name) is not None}
    if environments == 1:
        return steps(fields, 0) | {NOTES: ["the replay buffer was read from its oldest step on"]}
    # A name that ends in a digit would be taken for one episode.
    parts = {f"environment {index} of the buffer": steps(fields, index) for index in range(environments)}
    return parts | {NOTES: [f"the replay buffer's {environments} environments were read from their oldest steps on"]}
