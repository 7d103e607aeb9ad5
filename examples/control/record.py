"""Run a controller in a building, and record the episode in a lake."""

from pathlib import Path

import numpy as np
from buildings import BUILDINGS, facts
from controllers import Controller
from simulator import simulate
from weeks import WEEK, Period

from trajlake.ingest import Writer
from trajlake.schema import Episode


def record(lake: Path, period: Period, controller: Controller, labels: dict[str, str]) -> None:
    """The episode has no rewards: energy and comfort are defined afterwards, as views."""
    building, steps, act, obs, actions = BUILDINGS[period.building], period.weeks * WEEK, controller(period), [], []
    keys = {"obs_keys": building.obs_keys, "action_keys": building.action_keys}

    def step(readings: list[float]) -> np.ndarray:
        obs.append(np.float32(readings))
        if len(actions) < steps:
            actions.append(np.float32(act(dict(zip(keys["obs_keys"], obs[-1].tolist(), strict=True)))).ravel())
        return actions[-1]

    simulate(period, step)
    labelled = period.labels | facts(period) | labels
    with Writer(lake) as writer:
        writer.add(Episode(np.stack(obs[:steps]), np.stack(actions), final_obs=obs[steps], labels=labelled, **keys))
