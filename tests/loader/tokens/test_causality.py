"""What happens after the observation at step t changes no input of a model at t, but for `rtg`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.loader import LiveWindow, Tokenizer, WindowDataset
from trajlake.schema import Episode

from support import assert_same, lake_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SENSORS = ["hour", "month", "outdoor_temperature", "outdoor_dewpoint", "zone_1_occupants", "zone_2_occupants"]
SENSORS += ["zone_1_temp", "any_ash55_notcomfortable", "pressure"]
ACTIONS = ["zone_1_htg_setpoint", "fan"]
BY_STEP = ("feature_ids", "zone_ids", "feature_values", "attention_mask", "time_mask", "ash55_any")
BY_WINDOW = ("context", "pref_lambda")
# The targets, with their masks; and where the window lies.
NO_INPUTS = ("rtg", "rewards_", "target_", "next_obs", "delta_mask", "obs_mask", "future_obs", "episode", "start")
FORECAST = 8
OPTIONS = {
    "bins": st.sampled_from([2, 9]),
    "action_range": st.just((0, 1)),
    "gamma": st.just(0.9),
    "horizon": st.integers(1, 5),
    "rtg_horizon": st.integers(1, 5),
    "max_obs": st.just(12),
    "drop_obs": st.lists(st.sampled_from(SENSORS[:2] + SENSORS[3:8]), max_size=3, unique=True),
    "forecast": st.booleans(),
    "normalize": st.booleans(),
}


def rows(rng, steps, gaps):
    """Observations, with a final one; actions; and rewards."""
    obs = rng.normal(0.3, 1, (steps + 1, len(SENSORS))).astype(np.float32)
    obs[rng.random(obs.shape) < gaps] = rng.choice([np.nan, np.inf])
    obs[:, rng.random(len(SENSORS)) < gaps / 2] = np.nan
    return obs, rng.normal(size=(steps, len(ACTIONS))).astype(np.float32), rng.normal(size=steps)


def stored(folder, obs, actions, rewards, *, has_final):
    keys = {"obs_keys": SENSORS[: obs.shape[1]], "action_keys": ACTIONS}
    return lake_of(folder, Episode(obs if has_final else obs[:-1], actions, rewards, **keys))


def inputs(window, steps, *, forecast):
    """Those of the first `steps`. A key that is added to batches must be put on one of the lists."""
    assert all(name in (*BY_STEP, *BY_WINDOW, "action_slots") or name.startswith(NO_INPUTS) for name in window)
    found = {name: window[name].numpy().copy() for name in (*BY_STEP, *BY_WINDOW)}
    if forecast:  # It is asked for in order to look ahead.
        found["context"][FORECAST] = 0
    is_compact = "action_slots" in window
    return {n: v if n in BY_WINDOW or (is_compact and n.endswith("_ids")) else v[:steps] for n, v in found.items()}


@settings(max_examples=30)
@given(
    seed=st.integers(0, 1000),
    options=st.fixed_dictionaries({}, optional=OPTIONS),
    start=st.sampled_from([0, 1, 6, 7, 8, 21]),
    steps=st.integers(1, 5),
    later_rows=st.integers(0, 4),
    futures=st.lists(st.tuples(st.sampled_from([0, 1, 3, 20]), st.booleans()), min_size=2, max_size=2),
    gaps=st.sampled_from([0, 0.1, 0.6]),
    fitted_sensors=st.sampled_from([8, 9]),
)
def test_later_steps_change_no_input(
    tmp_path_factory, seed, options, start, steps, later_rows, futures, gaps, fitted_sensors
):
    folder, rng, now = tmp_path_factory.getbasetemp(), np.random.default_rng(seed), start + steps - 1
    obs, actions, rewards = rows(rng, 30, 0)
    tokenizer = Tokenizer.fit(stored(folder, obs[:, :fitted_sensors], actions, rewards, has_final=True), **options)
    past, length, forecast, lakes = rows(rng, now, gaps), steps + later_rows, options.get("forecast", False), []
    for later, has_final in futures:
        obs, actions, rewards = rows(rng, 1 + later, rng.choice([0, 0.6]))
        columns = map(np.concatenate, zip(past, (obs[1:], actions, rewards), strict=True))
        lakes.append(stored(folder, *columns, has_final=has_final))

    seen = {}
    for kernel, compact in (("numpy", True), ("numba", True), ("numba", False), ("numpy", False)):
        for lake in lakes:
            dataset = WindowDataset(lake, tokenizer, length=length, kernel=kernel, compact=compact, preference=0.5)
            window = dataset.window(lake.episodes()["episode_id"][0], start)
            for form in (window, tokenizer.expand(window)) if compact else (window,):
                found = inputs(form, steps, forecast=forecast)
                assert_same(found, seen.setdefault("action_slots" in form, found))

    # A live window has no later steps at all. It begins at `start` if it is full, or if that is the first step.
    live = LiveWindow(tokenizer, SENSORS, ACTIONS, steps if start else length, 0.0)
    for step in range(now + 1):
        batch = live.observe(past[0][step], forecast=[] if forecast else None)
        live.confirm(past[1][step] if step < now else [0, 0], 0.0)
    assert_same(inputs({name: values[0] for name, values in batch.items()}, steps, forecast=forecast), seen[False])
