"""Rules on which rows are steps, and where episodes end."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class RowRules:
    numbered_episodes: bool | None = None
    """The number that ends each array's name is its episode."""
    pointer: str | None = None
    """The single value that says where a replay buffer writes next."""
    wrapped: bool | None = None
    """That buffer is full, so its oldest slot is at the pointer. Otherwise the slots from there on are unfilled."""
    padding: bool | None = None
    """Rows of nothing but zeros are no steps, at the end or after an end flag."""
    filler_reward: bool | None = None
    """There is one more reward than actions, and the first is the reset's."""
    interleaved: bool | None = None
    """Rows are gathered by their episode's id, and sorted by their step."""
    step_cuts: Literal["never", "restarts", "skips"] | None = None
    """An episode ends where the step counter starts over, or also where it skips a number."""
    repeated_steps: bool | None = None
    """A row with the step number of the row before is a copy of it, and counts once."""
    breaks: bool | None = None
    """An episode ends where a next observation is not the following row's observation."""
    goal_flag: bool | None = None
    """The flag `terminated` or `done` marks a goal. It ends nothing, and is kept as an extra."""
    late_flags: bool | None = None
    """End flags stand on the row after each end."""
    reward_row: Literal["same", "next"] | None = None
    """Where a step's reward lies, if its action lies in its own row."""
    final_row: bool | None = None
    """Each episode's last row is only its final observation."""
    reset_rows: bool | None = None
    """The row after each flagged end is a vector environment's reset, and no step."""
    time_limit: int | None = None
    """An episode of this many steps that `done` ends was truncated, not terminated."""
