"""Which building is simulated in which weather, and when: for training, for tuning, and held out."""

from dataclasses import dataclass
from datetime import date
from itertools import product

STEPS_AN_HOUR = 4
WEEK = 7 * 24 * STEPS_AN_HOUR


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

    @property
    def labels(self) -> dict[str, str]:
        return {"building": self.building, "climate": self.climate, "season": self.season, "start": str(self.start)}


TRAINING = [
    Period(building, climate, start, 2)
    for building in ["5zone", "shop"]
    for climate, start in [
        ("hot", date(1991, 1, 5)),
        ("hot", date(1991, 7, 6)),
        ("mixed", date(1991, 3, 2)),
        ("mixed", date(1991, 6, 1)),
        ("mixed", date(1991, 11, 2)),
    ]
]

TUNING = [
    Period(building, "nordic", start, 1)
    for building, start in product(["5zone", "shop"], [date(1991, 4, 13), date(1991, 7, 13)])
]

# These were fixed before anything was tuned. Neither their climate nor officegrid is trained or tuned on.
HELD_OUT = [
    Period(building, "pittsburgh", date(1991, month, day), 2)
    for building in ["shop", "officegrid"]
    for month, day in [(1, 26), (4, 13), (7, 13), (10, 19)]
]
