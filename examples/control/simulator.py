"""Sinergym's buildings in EnergyPlus, with two set points for each zone.

Sinergym prepares the model. Its environment hands each step from thread to thread, which is slow, so it is not used.
"""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import numpy as np
from buildings import BUILDINGS, WEATHER
from weeks import STEPS_AN_HOUR, Period

_WEATHER_RUN = 3  # EnergyPlus first simulates design days, to size the plant.


def simulate(period: Period, step: Callable[[list[float]], np.ndarray]) -> None:
    """`step` takes the values of the building's `obs_keys`, and gives those of its `action_keys`.

    It goes on for a day more than the period, since the last step needs the observation after it.
    """
    from pyenergyplus.api import EnergyPlusAPI

    building, api, failures = BUILDINGS[period.building], EnergyPlusAPI(), []
    variables = [("Site Outdoor Air DryBulb Temperature", "Environment")]
    variables += [
        (name, room) for room in building.rooms for name in ("Zone Air Temperature", "Zone People Occupant Count")
    ]
    thermostats = [(f"{side} Setpoint", room) for room in building.rooms for side in ("Heating", "Cooling")]
    data, state, handles = api.exchange, api.state_manager.new_state(), {}

    def on_step(state: Any) -> None:
        if failures or data.kind_of_sim(state) != _WEATHER_RUN or data.warmup_flag(state):
            return
        try:
            if not handles:
                handles["read"] = [(data.get_variable_value, data.get_variable_handle(state, *v)) for v in variables]
                handles["read"] += [(data.get_meter_value, data.get_meter_handle(state, m)) for m in building.meters]
                handles["set"] = [data.get_actuator_handle(state, "Zone Temperature Control", *t) for t in thermostats]
            clock = data.hour(state) + data.zone_time_step_number(state) / STEPS_AN_HOUR
            clock += data.daylight_savings_time_indicator(state)
            until = building.hours_to_open((24 * (data.day_of_week(state) + 5) + clock) % 168)  # Sunday is day 1.
            setpoints = step([until, *(read(state, handle) for read, handle in handles["read"])])
            for handle, value in zip(handles["set"], setpoints.tolist(), strict=True):
                data.set_actuator_value(state, handle, value)
        except BaseException as error:  # It would be lost on its way through EnergyPlus.
            failures.append(error)
            api.runtime.stop_simulation(state)

    api.runtime.set_console_output_status(state, False)
    api.runtime.callback_end_zone_timestep_after_zone_reporting(state, on_step)
    code = api.runtime.run_energyplus(state, _arguments(period, variables))
    api.runtime.clear_callbacks()
    api.state_manager.delete_state(state)
    if failures or code:
        raise failures[0] if failures else RuntimeError(f"EnergyPlus failed in {period}.")


def _arguments(period: Period, variables: list[tuple[str, str]]) -> list[str]:
    """Writes the model, with a plant that is sized for the climate, and gives EnergyPlus's command line."""
    import gymnasium as gym
    from sinergym.config import ModelJSON  # It writes below the folder in which it is imported.

    logging.disable(logging.WARNING)
    first, last = period.start, period.start + timedelta(weeks=period.weeks)
    days = (first.day, first.month, first.year, last.day, last.month, last.year)
    model = ModelJSON(
        env_name="run",
        json_file=gym.spec(f"Eplus-{period.building}-mixed-continuous-v1").kwargs["building_file"],
        weather_files=WEATHER[period.climate],
        variables={str(variable): variable for variable in variables},
        meters={meter: meter for meter in BUILDINGS[period.building].meters},
        max_ep_store=1,
        building_config={"runperiod": days, "timesteps_per_hour": STEPS_AN_HOUR},
    )
    for report in [name for name in model.building if name.startswith(("Output:Table", "Output:SQL", "Output:Surf"))]:
        del model.building[report]  # Nobody reads them, and they take a quarter of the time.
    folder = model.set_episode_working_dir()
    model.adapt_building_to_epw()
    return ["-w", str(model.weather_path), "-d", folder, model.save_building_model()]
