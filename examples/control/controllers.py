"""Hand-written controllers. Each makes a function from an observation, by name, to two set points for each zone."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from buildings import BANDS, BUILDINGS
from numpy.typing import ArrayLike
from weeks import STEPS_AN_HOUR, Period

Act = Callable[[Mapping[str, float]], np.ndarray]
Controller = Callable[[Period], Act]

SETBACK = 8
LATELY, LAST_DAYS = 24 * STEPS_AN_HOUR, 72 * STEPS_AN_HOUR


def setpoints(period: Period, heating: ArrayLike, cooling: ArrayLike) -> np.ndarray:
    """[zones, 2] in °C, to a quarter of a kelvin. The arguments say how far inside the comfort band each one lies."""
    (low, high), zones = BANDS[period.season], len(BUILDINGS[period.building].zones)
    inside = np.column_stack([np.broadcast_to(side, zones) for side in (heating, cooling)]).clip(-SETBACK, 1.25)
    return np.round(4 * inside) / 4 * [1, -1] + [low, high]


@dataclass(frozen=True)
class Schedule:
    """It goes by the clock alone, and treats all zones alike.

    While people are in, it heats and cools to `margins` kelvin inside the band. After that it widens the band by
    `setback`. It comes back by `ramp` kelvin an hour, to be `boost` inside the band `lead` hours before opening.
    """

    lead: float = 0
    ramp: float = 99
    boost: float = 0
    setback: float = SETBACK
    margins: tuple[float, float] = (0, 0)

    def __call__(self, period: Period) -> Act:
        def act(obs: Mapping[str, float]) -> np.ndarray:
            if not (until := obs["hours_to_open"]):
                return setpoints(period, *self.margins)
            inside = max(self.boost - self.ramp * max(until - self.lead, 0), -self.setback)
            return setpoints(period, inside, inside)

        return act


@dataclass(frozen=True)
class EarlyStart:
    """The colder the last day was, the earlier it heats. At `limit` °C outdoors it heats all night.

    It expects to gain `rate` kelvin an hour for each kelvin above that. A zone that was too cold or too warm in the
    last three days gets a margin on that side: `caution` kelvin for each kelvin-hour, up to two of those.
    """

    rate: float
    limit: float
    caution: float = 0

    def __call__(self, period: Period) -> Act:
        (low, high), zones = BANDS[period.season], BUILDINGS[period.building].zones
        outdoors, missed, steps = deque(maxlen=LATELY), np.zeros((LAST_DAYS, 2, len(zones))), count()

        def act(obs: Mapping[str, float]) -> np.ndarray:
            until, indoors = obs["hours_to_open"], np.array([obs[f"{zone}_temperature"] for zone in zones])
            outdoors.append(obs["outdoor_temperature"])
            missed[next(steps) % LAST_DAYS] = np.maximum([low - indoors, indoors - high], 0) * (until == 0)
            heating, cooling = self.caution * np.minimum(missed.sum(0) / STEPS_AN_HOUR, 2) + (0.5 if until else 0)
            ramp = self.rate * max(sum(outdoors) / len(outdoors) - self.limit, 0)
            return setpoints(period, heating - ramp * until, cooling - 2 * until)

        return act


ALWAYS_ON = Schedule(setback=0)
_RAMPS = {setback: Schedule(ramp=3, boost=1, setback=setback) for setback in (8, 6, 5, 4, 3, 2)}

TEACHERS = [
    *(ALWAYS_ON, Schedule(), _RAMPS[8], _RAMPS[4], replace(_RAMPS[8], margins=(0.5, 0.5))),
    *(EarlyStart(0.6, -3), EarlyStart(0.6, 3), EarlyStart(0.3, 3)),
    *(EarlyStart(0.6, -3, caution=0.25), EarlyStart(0.6, 3, caution=0.25), EarlyStart(0.6, 3, caution=0.5)),
]
"""They record the training data."""

SCHEDULES = [
    *(Schedule(lead=1), Schedule(lead=3), Schedule(ramp=1, boost=1), Schedule(margins=(-0.5, -0.5))),
    *(_RAMPS[6], _RAMPS[4], _RAMPS[2]),
    *(
        replace(schedule, margins=margins)
        for schedule in (Schedule(), _RAMPS[8], _RAMPS[5], _RAMPS[3], ALWAYS_ON)
        for margins in ((0, 0), (0, 0.5), (0.5, 0.5), (0, 1), (1, 1))
    ),
]
"""They make the baseline."""
