"""Against EnergyPlus itself. examples/control/setup.sh makes an environment in which these run."""

import contextlib
import importlib
import importlib.util
import re
import runpy
from datetime import date

import gymnasium as gym
import numpy as np
import polars as pl
import pytest

from trajlake.ingest import ingest, record_env
from trajlake.loader import Tokenizer
from trajlake.query import Lake

from support import ROOT

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("sinergym") is None, reason="Sinergym is not installed: see examples/control/setup.sh"
)

TERMS = {"energy": "energy_term", "comfort": "comfort_term"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Sinergym writes below the folder in which it was imported."""
    with contextlib.chdir(path := tmp_path_factory.mktemp("sinergym")):
        importlib.import_module("sinergym")
        yield path


def a_day(name):
    config = {"runperiod": (7, 1, 1991, 7, 1, 1991), "timesteps_per_hour": 4}
    return gym.make("Eplus-5zone-mixed-continuous-v1", env_name=name, building_config=config)


@pytest.fixture(scope="module")
def recorded(folder):
    from sinergym.utils.wrappers import CSVLogger, LoggerWrapper

    env = CSVLogger(LoggerWrapper(a_day("logged")))
    with record_env(env, folder / "recorded", rewards=TERMS, extras=["total_power_demand"]) as env:
        env.action_space.seed(0)
        env.reset()
        while not env.step(env.action_space.sample())[3]:
            pass
    return Lake(folder / "recorded")


def test_a_recorded_episode_is_the_one_that_sinergym_logs(folder, recorded):
    ingest(next(folder.glob("logged*")), folder / "ingested")
    (ours,), (theirs,) = recorded, Lake(folder / "ingested")
    assert len(ours) == len(theirs) == 95 and ours.truncated and ours.obs_keys == theirs.obs_keys
    for name in ours.columns.keys() - {"extra_model_version"}:
        np.testing.assert_allclose(ours.columns[name], theirs.columns[name], rtol=1e-5, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(ours.final_obs, theirs.final_obs, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*(standard deviations|remains of the target)")
def test_the_loop_of_the_manual_runs_the_model_of_the_examples(folder, recorded):
    space, tokenizer, env = {}, Tokenizer.fit(recorded), a_day("acting")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/acting.md").read_text("utf-8"), re.S)[1], space)
    model = runpy.run_path(str(ROOT / "examples/control/model.py"))["DecisionTransformer"](tokenizer, 8)
    target = tokenizer.target_return(0.9, like=recorded)
    with record_env(env, folder / "acted", rewards=TERMS) as env:
        left = space["control"](env, model, tokenizer, target, 8)
    (acted,) = Lake(folder / "acted")
    # The loop also confirms the step that only repeats the last.
    earned = {name: acted.rewards[name].sum() + acted.rewards[name][-1] for name in TERMS}
    assert len(acted) == 95 and left == pytest.approx({name: target[name] - earned[name] for name in TERMS})


@pytest.mark.parametrize("building", ["5zone", "shop", "warehouse", "office", "officegrid"])
def test_the_control_example_knows_when_people_are_in_and_drives_each_zone(folder, building, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/control")
    buildings, record, weeks = map(importlib.import_module, ["buildings", "record", "weeks"])
    period = weeks.Period(building, "new york", date(1991, 4, 13), 1)  # With daylight saving, and no holiday.
    zones, heated = buildings.BUILDINGS[building].zones, {}
    for heating in (12, 24):
        setpoints = [[12, 30]] * (len(zones) - 1) + [[heating, 30]]
        record.record(folder / f"{building}{heating}", period, lambda _, held=setpoints: lambda obs: held, {})
        steps = Lake(folder / f"{building}{heating}").steps().collect()
        heated[heating] = steps.select(pl.col(f"obs_{zone}_temperature").mean() for zone in zones).row(0)
    warmer = np.subtract(heated[24], heated[12])
    assert warmer[-1] == warmer.max() > 0.5
    anybody = steps.select(pl.max_horizontal(pl.col("^obs_zone_.*_people$")) > 0).to_series()
    assert len(steps) == 672 and anybody[1:].to_list() == (steps["obs_hours_to_open"][:-1] == 0).to_list()
    assert min(steps.select(pl.col("^obs_.*_joules$").sum()).row(0)) > 0


def test_a_controller_that_fails_stops_the_simulation_and_records_nothing(folder, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/control")
    record, weeks = map(importlib.import_module, ["record", "weeks"])
    with pytest.raises(KeyError, match="no such sensor"):
        record.record(folder / "failed", weeks.TRAINING[0], lambda _: lambda obs: obs["no such sensor"], {})
    assert not (folder / "failed").exists()
