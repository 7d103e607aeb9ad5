"""Which building is simulated in which weather, and when: for training, for tuning, and held out."""

from dataclasses import dataclass
from datetime import date
from itertools import product


@dataclass(frozen=True)
class Period:
    """It begins on a Saturday, so that each week has a Monday morning after an empty weekend."""

    building: str
    climate: str
    start: date
    weeks: int

    @property
    def season(self) -> str:
        return "summer" if 6 <= self.start.month <= 9 else "winter"


# These were fixed before anything was tuned. Neither their climate nor the shop is used anywhere else.
HELD_OUT = [
    Period(building, "cool", start, 2)
    for building, start in product(["5zone", "warehouse", "shop"], [date(1991, 2, 2), date(1991, 8, 3)])
]
