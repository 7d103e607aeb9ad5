"""Rules on how a clock is read."""

from dataclasses import dataclass
from typing import Literal

TimeUnit = Literal[
    "ns", "us", "ms", "s", "min", "h", "d",
    "unix_ns", "unix_us", "unix_ms", "unix_s", "unix_min", "unix_h", "unix_d",
    "excel", "digits", "ymd",
]  # fmt: skip


@dataclass(frozen=True)
class ClockRules:
    time_unit: TimeUnit | None = None
    """What a clock's numbers count: from a start, from 1970, or Excel's days. Or how they spell a date:
    "digits" is 203103131430, and "ymd" is 31-03-13 14:30."""
    repeated_hour: Literal["first", "second"] | None = None
    """The pass of those rows in the hour that autumn repeats whose order does not tell it."""
    newest_first: bool | None = None
    """Rows whose clock mostly falls are taken from the last to the first."""
    sort_rows: bool | None = None
    """The rows are sorted by their time."""
    repeated_rows: Literal["steps", "once", "last"] | None = None
    """Rows at one time are all steps, or count once if their values are equal too, or only the last one counts."""
    clock_resets: bool | None = None
    """An episode ends where the clock goes back."""
    max_gap_steps: float | None = None
    """Without `max_gap`, an episode ends where the clock skips more than this many of its usual steps."""
