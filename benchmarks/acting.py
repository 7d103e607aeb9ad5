"""`observe` and `confirm` on a view, early and late in a long episode."""

import warnings
from collections.abc import Iterator

import numpy as np
import polars as pl

from trajlake.loader import LiveWindow, Tokenizer
from trajlake.schema import Episode

from measure import Result, about, rates, repeating
from workspace import Workspace, random_rows

EARLY, LATE, TIMED = 100, 30_000, 40
ZONES = [f"zone_{number}" for number in range(16)]
KEYS = ["outdoor_temperature", *(f"{zone}_temperature" for zone in ZONES)]
ROWS = random_rows(500, len(KEYS))


class _Controller:
    def __init__(self, tokenizer: Tokenizer, zones: list[str], steps: int) -> None:
        self._live = LiveWindow(tokenizer, KEYS, ["setpoint"], 48, -1e6, labels={"zone": zones}, numpy=True)
        self._steps = 0
        for _ in range(steps):
            self.step()

    def step(self) -> None:
        self._live.observe(ROWS[self._steps % len(ROWS)])
        self._live.confirm([20.0])
        self._steps += 1


def run(space: Workspace) -> Iterator[Result]:
    inside, outside = pl.col("obs_temperature"), pl.col("obs_outdoor_temperature")
    actions = {f"{zone}_setpoint": 20.0 + np.arange(len(ROWS)) % 3 for zone in ZONES}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zones = space.lake([Episode(ROWS, actions, obs_keys=KEYS)]).unstack("action_{zone}_setpoint")
        view = zones.with_columns(
            obs_warming=inside.diff(),
            obs_day_mean=outside.rolling_mean(96, min_samples=1),
            obs_lead=inside.forward_fill() - outside,
            reward_comfort=-(pl.col("next_obs_temperature") - pl.col("action_setpoint")).abs(),
        )
        tokenizer = Tokenizer.fit(view)
        cases = {"early": (ZONES[:1], EARLY), "late": (ZONES[:1], LATE), "zones": (ZONES, EARLY)}
        rate = rates({name: repeating(_Controller(tokenizer, *case).step, TIMED) for name, case in cases.items()})
    yield Result(
        f"Cost of observe + confirm on a view at step {LATE:,} ÷ at step {EARLY}",
        rate["early"] / rate["late"],
        at_most=1.2,
        basis=f"{about(1e6 / rate['late'])} µs a step",
    )
    yield Result(
        f"Cost of a step for {len(ZONES)} zones at once ÷ for one",
        rate["early"] / rate["zones"],
        basis=f"{about(1e6 / rate['zones'])} µs a step",
    )
