"""Plans: how one kind of file is read."""

from dataclasses import dataclass

from .options import Options
from .roles import Roles


@dataclass(frozen=True)
class Plan:
    """Rules, never rows: the role of every array, and the options with all that was decided.

    `infer` works one out, or a complete recipe states it. `cut` needs nothing else to make episodes of arrays.
    """

    roles: Roles
    options: Options
