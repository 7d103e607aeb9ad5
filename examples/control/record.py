"""Run a controller in a building, and record the episode in a lake."""

import contextlib
import io
from pathlib import Path

import numpy as np
from buildings import ACTION_KEYS, SETPOINTS, facts, simulator
from controllers import Controller
from weeks import WEEK, Period

from trajlake.ingest import record_env
from trajlake.query import Lake


def is_recorded(lake: Path, period: Period, labels: dict[str, str | int]) -> bool:
    """An episode that was interrupted does not count."""
    if not lake.exists():
        return False
    wanted = period.labels | labels | {"length": period.weeks * WEEK}
    return any(wanted.items() <= row.items() for row in Lake(lake).episodes().iter_rows(named=True))


def record(lake: Path, period: Period, controller: Controller, labels: dict[str, str | int]) -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # Sinergym's progress bar.
        env = simulator(period)
        keys = env.get_wrapper_attr("observation_variables")
        labelled = period.labels | facts(period) | labels | {"planned": period.weeks * WEEK}
        with record_env(env, lake, labels=labelled, obs_keys=keys, action_keys=ACTION_KEYS) as env:
            act, obs = controller(env, period), env.reset()[0]
            for step in range(1, period.weeks * WEEK + 1):
                setpoints = np.float32(act(dict(zip(keys, obs, strict=True))))
                obs, _, _, truncated, _ = env.step(setpoints.clip(SETPOINTS.low, SETPOINTS.high))
                if truncated and step < period.weeks * WEEK:
                    raise RuntimeError("Sinergym gave up waiting for EnergyPlus, as on a busy machine. Run again.")
