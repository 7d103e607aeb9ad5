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

    @cached_property
    def scan(self) -> Scan:
        return Scan(self.selection.parts)
