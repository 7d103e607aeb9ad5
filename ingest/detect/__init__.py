"""Every guess about a file's arrays: their nesting, roles, environments, boundaries and row alignment."""

from collections.abc import Iterable, Iterator
from typing import Any

from ...schema.block import Block
from ...schema.errors import DataError
from ..arrays import EPISODE_NAME_LABEL, Arrays, NotTrajectoriesError
from ..infer.roles import checked_roles
from ..options import Options
from ..questions import Question
from ..reading import Reading
from .blocks import block_of
from .buffers import filled_slots, without_blank_end
from .environments import by_environment
from .fillers import without_first_reward
from .nesting import runs


def detect(contents: Iterable[Any], options: Options, reading: Reading) -> Iterator[Block]:
    """The episodes in what a format yields, in order and still without ids. Rows are checked as they are read."""
    found = False
    for content in contents:
        for arrays in [content] if isinstance(content, Arrays) else runs(content, options):
            try:
                roles = checked_roles(arrays, options)
                buffer = filled_slots(arrays, roles)
                for run in by_environment(buffer or arrays, roles, options.time_axis, is_buffer=bool(buffer)):
                    run = without_first_reward(without_blank_end(run, roles, options), roles, options)
                    reading.notes.update(run.notes)
                    reading.warnings.update(run.warnings)
                    yield block_of(run, roles, options, reading)
                    found = True
            except Question:
                raise
            except DataError as error:
                where = arrays.labels.get(EPISODE_NAME_LABEL)
                kind = DataError if found else type(error)
                raise kind(f"in {where}: {error}" if where else str(error)) from None
    if not found:
        raise NotTrajectoriesError("it holds no arrays of steps.")
