"""Rules on how a clock is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClockRules:
    pass
