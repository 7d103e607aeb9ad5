"""What a check is given."""

from dataclasses import dataclass
from functools import cached_property

from ..selection import Selection
from .scan import Scan


@dataclass(frozen=True)
class Evidence:
    """`length` is the window's. `against` is the other side of a split."""

    selection: Selection
    length: int
    against: "Evidence | None" = None
    thinning: int = 0
    """One in so many stretches of readings is kept, to compare the sides by. None are if it is 0."""

    @cached_property
    def scan(self) -> Scan:
        return Scan(self.selection, self.thinning)
