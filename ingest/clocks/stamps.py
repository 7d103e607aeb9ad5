"""A column of times as it was written."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Mask
from ...schema.times import DAY, Times

Kind = Literal["local", "utc", "yearless", "time of day", "duration"]
Mark = int | str | None
"""What follows a time: an offset from UTC in microseconds, a zone's abbreviation, or nothing."""


@dataclass(frozen=True)
class Stamps:
    """`values` are wall times, before any zone or mark is applied. They mean nothing where `valid` is false."""

    values: Times
    valid: Mask
    kind: Kind
    marks: tuple[Mark, ...] = ()
    mark_of_row: NDArray[np.integer] | None = None
    zone: str | None = None
    """The time zone that the file itself names."""
    day_first: bool | None = None
    """The order that the dates themselves prove."""
    swapped: Times | None = None
    """The values with the day first, where nothing tells that from the month first."""

    @property
    def has_dates(self) -> bool:
        return self.kind not in ("time of day", "duration")

    def take(self, rows: NDArray[Any] | slice) -> "Stamps":
        names = ("values", "valid", "mark_of_row", "swapped")
        return replace(self, **{n: array[rows] for n in names if (array := getattr(self, n)) is not None})

    def settled(self, day_first: bool | None) -> "Stamps":
        values = self.swapped if day_first and self.swapped is not None else self.values
        return replace(self, values=values, swapped=None)

    def steps(self) -> Times:
        """From each valid row to the next, as written. A time of day goes on past midnight."""
        steps = np.diff(self.values if self.valid.all() else self.values[self.valid])
        return (steps + DAY // 2) % DAY - DAY // 2 if self.kind == "time of day" else steps

    def used_marks(self) -> list[Mark]:
        if self.mark_of_row is None or len(self.marks) == 1:
            return list(self.marks)
        return [mark for index, mark in enumerate(self.marks) if (self.mark_of_row == index).any()]


def at_offset(instants: Times, valid: Mask, offset: int) -> Stamps:
    """Instants that were all written with one offset from UTC."""
    return Stamps(instants + offset, valid, "local", (offset,), np.zeros(len(instants), np.int8))
