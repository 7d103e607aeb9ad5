"""Which building is simulated in which weather, and when: for training, for tuning, and held out."""

from dataclasses import dataclass
from datetime import date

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


_NEW_YORK = [("new york", 1, 12), ("new york", 4, 6), ("new york", 7, 6)]
_ELSEWHERE = [("denver", 2, 2), ("denver", 9, 7), ("tokyo", 11, 9)]
TRAINING = [
    Period(building, climate, date(1991, month, day), 2)
    for buildings, weathers in [(["shop", "5zone"], _NEW_YORK + _ELSEWHERE), (["warehouse", "office"], _NEW_YORK)]
    for building in buildings
    for climate, month, day in weathers
]

TUNING = [Period("shop", "stockholm", date(1991, month, day), 2) for month, day in [(3, 2), (5, 4), (7, 13), (10, 12)]]

# These were fixed before anything was tuned. Neither their climate nor officegrid is trained or tuned on.
HELD_OUT = [
    Period(building, "pittsburgh", date(1991, month, day), 2)
    for building in ["shop", "officegrid"]
    for month, day in [(1, 26), (4, 13), (7, 13), (10, 19)]
]
