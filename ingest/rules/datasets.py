"""Rules on how a dataset's files are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DatasetRules:
    scaled_actions: bool | None = None
    """A Stable-Baselines3 buffer holds its actions in [-1, 1], and they are mapped back to the action space."""
    last_row_is_step: bool | None = None
    """The last row of an RLDS episode is a step. By the standard it only holds the final observation."""
    columns_are_steps: bool | None = None
    """A MATLAB matrix has a column for each step, and not a row."""
    blank_chunks: bool | None = None
    """The chunks that a zarr array lacks were left out for holding only its fill value, and were not lost."""
