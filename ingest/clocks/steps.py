"""The times of a file's rows, and the steps between them."""

from dataclasses import dataclass, field

import numpy as np

from ...schema.arrays import Indices
from ...schema.times import DAY, Times


@dataclass(frozen=True)
class Clock:
    """`kind` is "duration", "naive" or the name of a time zone, in which case `values` count from 1970 in UTC."""

    values: Times
    kind: str
    unsure: Indices = field(default_factory=lambda: np.zeros(0, np.int64))
    """Rows of a repeated hour whose pass is not known. They got the second; the first is `shift` earlier."""
    shift: int = 0
    leap_days: tuple[int, ...] = ()
    """Noon of each 29 February that the calendar has, but a file whose dates have no year does not."""
    description: str = ""

    def steps(self) -> Times:
        """From each row to the next."""
        if not self.leap_days:
            return np.diff(self.values)
        return np.diff(self.values - DAY * np.searchsorted(self.leap_days, self.values))


def usual_step(steps: Times) -> int:
    """The median of the steps that go forward, or zero if none does."""
    forward = steps[steps > 0]
    middle = (len(forward) - 1) // 2
    return int(np.partition(forward, middle)[middle]) if len(forward) else 0


def runs_backwards(steps: Times) -> bool:
    return bool(np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0))
