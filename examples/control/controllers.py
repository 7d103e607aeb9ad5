"""Hand-written controllers of mixed quality. Each makes a function from an observation, by name, to two set points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from buildings import facts
from weeks import STEPS_AN_HOUR, Period

Act = Callable[[Mapping[str, Any]], Any]
Controller = Callable[[gym.Env, Period], Act]


def hour_of_week(obs: Mapping[str, Any]) -> Any:
    """Hours since Monday began, on the clock on the wall. The values may be numbers or polars expressions."""
    clock = obs["hour"] + obs["zone_time_step_number"] / STEPS_AN_HOUR + obs["daylight_savings_time_indicator"]
    return (24 * (obs["day_of_week"] + 5) + clock) % 168  # EnergyPlus counts Sunday as 1.


def rule_based(env: gym.Env, period: Period) -> Act:
    """Sinergym's own, which holds the comfort band day and night."""
    from sinergym.utils.controllers import RBC5Zone

    controller = RBC5Zone(env.unwrapped)
    return lambda obs: controller.act(np.float32(list(obs.values())))


@dataclass(frozen=True)
class Schedule:
    """Holds the band from `lead` hours before opening until closing, and widens it by `setback` kelvin otherwise.

    It aims `margin` kelvin inside the band while open, and `boost` kelvin inside it beforehand.
    """

    lead: float
    margin: float = 0.0
    boost: float = 0.0
    setback: float = 8.0

    def __call__(self, env: gym.Env, period: Period) -> Act:
        known = facts(period)

        def act(obs: Mapping[str, Any]) -> list[float]:
            day, hour = divmod(hour_of_week(obs), 24)
            inside = -self.setback
            if day < known["open_days"] and known["opens"] - self.lead <= hour < known["closes"]:
                inside = self.margin if hour >= known["opens"] else self.boost
            return [known["low"] + inside, known["high"] - inside]

        return act


def erratic(env: gym.Env, period: Period) -> Act:
    """Other set points every two hours or so, whoever is in."""
    known, rng = facts(period), np.random.default_rng(period.start.toordinal())
    inside = np.zeros(2)

    def act(obs: Mapping[str, Any]) -> list[float]:
        if rng.random() < 1 / (2 * STEPS_AN_HOUR):
            inside[:] = rng.integers(-6, 2, 2)
        return [known["low"] + inside[0], known["high"] - inside[1]]

    return act


SCHEDULES: dict[str, Controller] = {
    "lead 0": Schedule(0),
    "lead 1": Schedule(1),
    "lead 2": Schedule(2),
    "lead 4": Schedule(4),
    "lead 7": Schedule(7),
    "lead 1, margin": Schedule(1, margin=0.5, boost=0.5),
    "lead 1, boost": Schedule(1, boost=1.25),
    "lead 3, boost": Schedule(3, boost=1.25),
    "lead 3, boost, margin": Schedule(3, margin=0.5, boost=1.25),
    "lead 6, boost, margin": Schedule(6, margin=0.5, boost=1.25),
    "lead 10, boost, margin": Schedule(10, margin=0.5, boost=1.25),
    "lead 2, shallow": Schedule(2, setback=2),
    "lead 5, shallow": Schedule(5, setback=2),
    "late and loose": Schedule(-2, margin=-1.5),
}
FAMILY: dict[str, Controller] = {"rule_based": rule_based, "erratic": erratic, **SCHEDULES}
