"""The buildings: who is in them when, what is comfortable, and how Sinergym simulates them."""

import logging
from dataclasses import dataclass
from datetime import timedelta

import gymnasium as gym
import numpy as np
from weeks import STEPS_AN_HOUR, WEEK, Period

BANDS = {"winter": (20.0, 23.5), "summer": (23.0, 26.0)}
"""Sinergym's comfort bands, in °C."""

ACTION_KEYS = ["heating_setpoint", "cooling_setpoint"]
SETPOINTS = gym.spaces.Box(np.float32([12, 21.5]), np.float32([25, 34]))

WEATHER = {
    "hot": "USA_AZ_Davis-Monthan.AFB.722745_TMY3.epw",
    "mixed": "USA_NY_New.York-J.F.Kennedy.Intl.AP.744860_TMY3.epw",
    "nordic": "SWE_Stockholm.Arlanda.024600_IWEC.epw",
    "cool": "USA_WA_Port.Angeles-William.R.Fairchild.Intl.AP.727885_TMY3.epw",
}


@dataclass(frozen=True)
class Building:
    """People are in all of `zones` from `opens` to `closes` o'clock, on the first `open_days` days of the week."""

    zones: list[str]
    fuels: list[str]
    opens: int
    closes: int
    open_days: int


BUILDINGS = {
    "5zone": Building([f"SPACE{n}-1" for n in range(1, 6)], ["Electricity"], 8, 21, 5),
    "shop": Building([f"ZN_1_FLR_1_SEC_{n}" for n in range(1, 6)], ["Electricity"], 10, 19, 5),
    "warehouse": Building(["Zone1 Office"], ["Electricity", "NaturalGas"], 6, 18, 6),
}


def facts(period: Period) -> dict[str, float]:
    """What every controller is told beforehand: the opening hours and the comfort band."""
    building, (low, high) = BUILDINGS[period.building], BANDS[period.season]
    return {
        "opens": building.opens,
        "closes": building.closes,
        "open_days": building.open_days,
        "low": low,
        "high": high,
    }


def simulator(period: Period) -> gym.Env:
    """Unlike Sinergym's own, it observes the weekday, every occupied zone and every fuel, and not the set points."""
    import sinergym  # noqa: F401  It registers its environments, and writes below the folder in which it is imported.

    logging.disable(logging.WARNING)
    building, first = BUILDINGS[period.building], period.start
    last = first + timedelta(weeks=period.weeks)  # A day more, since the last step needs the observation after it.
    variables = {
        "outdoor_temperature": ("Site Outdoor Air DryBulb Temperature", "Environment"),
        "direct_solar_radiation": ("Site Direct Solar Radiation Rate per Area", "Environment"),
    }
    for number, zone in enumerate(building.zones, 1):
        variables[f"zone_{number}_temperature"] = ("Zone Air Temperature", zone)
        variables[f"zone_{number}_people"] = ("Zone People Occupant Count", zone)
    return gym.make(
        f"Eplus-{period.building}-mixed-continuous-v1",
        env_name="run",
        weather_files=WEATHER[period.climate],
        building_config={
            "runperiod": (first.day, first.month, first.year, last.day, last.month, last.year),
            "timesteps_per_hour": STEPS_AN_HOUR,
        },
        time_variables=[
            *("month", "day_of_month", "day_of_week", "hour"),
            *("zone_time_step_number", "daylight_savings_time_indicator"),
        ],
        variables=variables,
        meters={f"{fuel.lower()}_joules": f"{fuel}:HVAC" for fuel in building.fuels},
        action_space=SETPOINTS,
        reward=lambda **_: lambda obs: (0.0, {}),  # Energy and comfort are defined afterwards, as views.
        max_episode_steps=period.weeks * WEEK,
        disable_env_checker=True,
    )
