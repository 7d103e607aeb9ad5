import pickle
import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.loader import LiveWindow, Samples, Tokenizer
from trajlake.schema import DataError, Episode

from support import ACTION_KEYS, OBS_KEYS, ROOT, episode, in_order, lake_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(reward_total is now|Left out)")

INSIDE, OUTSIDE = pl.col("obs_zone_1_air_temperature"), pl.col("obs_outdoor_temperature")
HEATING = pl.col("action_zone_1_htg_setpoint")
TARGET = {"energy": -30, "comfort": -30}
LIVE = {
    "obs_gap": INSIDE - OUTSIDE,
    "obs_trend": INSIDE.diff(),
    "obs_smooth": OUTSIDE.rolling_mean(3, min_samples=1),
    "obs_degree_steps": (18 - OUTSIDE).clip(0).cum_sum(),
    "obs_filled": INSIDE.forward_fill(),
    "obs_last_heating": HEATING.shift(1),
    "obs_last_energy": pl.col("reward_energy").shift(1),
    "obs_night": "obs_hour < 6",
    "obs_age": pl.col("step") // 2,
    "obs_warmest": pl.max_horizontal(pl.col("^obs_.*_temperature$")),
    "obs_outdoor_temperature": OUTSIDE * 1.8 + 32,
    "obs_one": 1,
}
AHEAD = {
    "a forecast": OUTSIDE.shift(-4),
    "a deviation from the mean": INSIDE - INSIDE.mean(),
    "a centred mean": OUTSIDE.rolling_mean(3, center=True),
    "the next observation": pl.col("next_obs_outdoor_temperature"),
    "the present action": HEATING - INSIDE,
    "the steps left": pl.len() - pl.col("step"),
    "a gap filled from both sides": INSIDE.interpolate(),
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    obs = episode(41).obs
    obs[17, 2] = np.nan
    return lake_of(tmp_path_factory.mktemp("live"), episode(40, obs=obs))


def assert_live_is_the_view(view, live, tokenizer, observations, *, with_rewards=True):
    (item,), samples = in_order(view), Samples(view, tokenizer=tokenizer)
    live.reset({name: item.rewards[name].sum(dtype=float) for name in tokenizer.objectives})
    for t, obs in zip(range(len(item)), observations, strict=False):
        inputs, stored = live.observe(obs), samples[t]
        for name in ("feature_ids", "feature_values", "attention_mask", "rtg"):
            np.testing.assert_allclose(inputs[name][0], stored[name], atol=2e-5, err_msg=f"{name} in step {t}")
        live.confirm(item.actions[t], {name: item.rewards[name][t] for name in tokenizer.objectives if with_rewards})


@settings(max_examples=8)
@given(names=st.lists(st.sampled_from(list(LIVE)), min_size=1, unique=True), by_name=st.booleans())
def test_live_columns_are_those_of_the_view(lake, names, by_name):
    columns, rows = {name: LIVE[name] for name in names}, in_order(lake)[0].obs
    view = lake.with_columns(**columns)
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns)
    assert_live_is_the_view(
        view, live, tokenizer, [dict(zip(OBS_KEYS, r, strict=True)) if by_name else r for r in rows]
    )


@pytest.mark.parametrize("whose", ["stored", "view"])
def test_a_saved_tokenizer_takes_the_keys_of_either_side(lake, tmp_path, whose):
    view = lake.with_columns(**LIVE)
    Tokenizer.fit(view).save(tmp_path / "tokenizer.json")
    tokenizer, keys = (
        Tokenizer.load(tmp_path / "tokenizer.json"),
        in_order(lake if whose == "stored" else view)[0].obs_keys,
    )
    live = LiveWindow(tokenizer, keys, ACTION_KEYS, 1, TARGET, columns=LIVE)
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs)


def test_renames_drops_and_several_calls_are_followed(lake):
    first = {"obs_room": (pl.col("obs_room") - 32) / 1.8, "obs_excess": pl.col("obs_room") - 20}
    second = {"obs_squared": pl.col("obs_excess") * pl.col("obs_room")}
    renamed = lake.rename_columns({"obs_zone_1_air_temperature": "obs_room"})
    view = renamed.with_columns(**first).with_columns(**second).drop_columns("obs_excess", "obs_hour")
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=[first, second])
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs)


def test_a_view_that_only_drops_needs_no_columns(lake):
    view = lake.drop_columns("obs_hour")
    tokenizer = Tokenizer.fit(view)
    assert_live_is_the_view(
        view, LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET), tokenizer, in_order(lake)[0].obs
    )


def test_a_glob_drops_the_sensors_of_a_new_building_too(lake, tmp_path):
    def warmest(lake):
        view = lake.with_columns(obs_warmest=LIVE["obs_warmest"]).drop_columns("obs_zone_*")
        return view.cut(100)

    Tokenizer.fit(warmest(lake)).save(tmp_path / "tokenizer.json")
    tokenizer, keys = Tokenizer.load(tmp_path / "tokenizer.json"), [*OBS_KEYS, "zone_2_air_temperature"]
    item = in_order(lake)[0]
    obs = np.column_stack([item.obs, np.full(len(item), 40, np.float32)])
    larger = lake_of(tmp_path, Episode(obs, item.actions, item.rewards, obs_keys=keys, action_keys=ACTION_KEYS))
    live = LiveWindow(tokenizer, keys, ACTION_KEYS, 1, TARGET, columns={"obs_warmest": LIVE["obs_warmest"]})
    assert_live_is_the_view(warmest(larger), live, tokenizer, obs)


def test_time_labels_and_flags_are_passed_by_name(tmp_path):
    item, first = (
        Episode({"busy": np.arange(9) % 3 == 0}, np.ones(9), -np.ones(9), labels={"site": "a"}),
        datetime(2024, 1, 5),
    )
    times = [first + timedelta(hours=12 * step) for step in range(9)]
    item.columns["time"] = np.array(times, "M8[us]")
    columns = {
        "obs_outdoor_temperature": pl.col("time").dt.weekday(),
        "obs_idle": ~pl.col("obs_busy") & (pl.col("site") == "a"),
    }
    view = lake_of(tmp_path, item).with_columns(**columns)
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, ["busy"], ["0"], 1, -9, columns=columns)
    with pytest.raises(ValueError, match="obs_outdoor_temperature cannot be computed: it needs time"):
        live.observe([1.0])
    rows = [{"busy": float(step % 3 == 0), "time": time, "site": "a"} for step, time in enumerate(times)]
    assert_live_is_the_view(view, live, tokenizer, rows)


@pytest.mark.parametrize("kind", AHEAD)
def test_a_column_that_looks_ahead_must_be_passed_by_name(lake, kind):
    columns = {"obs_early": AHEAD[kind], "obs_gap": LIVE["obs_gap"]}
    view, rows = lake.with_columns(**columns), in_order(lake)[0].obs
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns)
    with pytest.raises(ValueError, match=r"obs_early cannot be computed.*by name, as 'early'"):
        live.observe(rows[0])
    early = in_order(view)[0].columns["obs_early"]
    named = [dict(zip(OBS_KEYS, row, strict=True), early=value) for row, value in zip(rows, early, strict=True)]
    assert_live_is_the_view(view, live, tokenizer, named)


def test_looking_ahead_is_found_behind_a_dropped_column(lake):
    calls = [{"extra_mean": INSIDE.mean()}, {"obs_centred": INSIDE - pl.col("extra_mean")}]
    tokenizer = Tokenizer.fit(lake.with_columns(**calls[0]).with_columns(**calls[1]).drop_columns("extra_mean"))
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=calls)
    with pytest.raises(ValueError, match="obs_centred cannot be computed: it needs extra_mean"):
        live.observe(in_order(lake)[0].obs[0])


def test_a_derived_column_of_the_fit_cannot_be_forgotten(lake):
    with pytest.raises(DataError, match=r"derives obs_gap\. Pass columns="):
        LiveWindow(Tokenizer.fit(lake.with_columns(obs_gap=LIVE["obs_gap"])), OBS_KEYS, ACTION_KEYS, 1, TARGET)
    changed = Tokenizer.fit(lake.with_columns(obs_outdoor_temperature=OUTSIDE + 1))
    with pytest.raises(DataError, match=r"changes obs_outdoor_temperature\. Pass columns="):
        LiveWindow(changed, OBS_KEYS, ACTION_KEYS, 1, TARGET)


def test_a_derived_column_may_be_computed_by_the_caller(lake):
    view = lake.with_columns(obs_gap=LIVE["obs_gap"])
    tokenizer, item = Tokenizer.fit(view), in_order(view)[0]
    assert_live_is_the_view(view, LiveWindow(tokenizer, item.obs_keys, ACTION_KEYS, 1, TARGET), tokenizer, item.obs)


def test_derived_rewards_run_the_target_down_at_the_next_observation(lake):
    columns = {"reward_energy": -(HEATING - OUTSIDE).abs(), "reward_comfort": "-next_obs_zone_1_occupant_count"}
    view = lake.with_columns(**columns)
    tokenizer, rows = Tokenizer.fit(view), in_order(lake)[0].obs
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns)
    assert_live_is_the_view(view, live, tokenizer, rows, with_rewards=False)
    live.reset(TARGET)
    live.observe([0, 10, 20, 0, 0])
    live.confirm([14, 25], {"comfort": -1})
    with pytest.raises(ValueError):
        live.observe([0, 10])
    live.observe([0, 10, 20, 2, 0])
    assert live.return_to_go == {"energy": -26, "comfort": -29}


def test_rewards_that_cannot_be_derived_are_asked_for(lake):
    for expr, cause in ((INSIDE.mean() - 99, "more than the steps so far"), (pl.col("reward_energy") * 2, "stored")):
        columns = {"reward_energy": expr}
        tokenizer = Tokenizer.fit(lake.with_columns(**columns))
        live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns)
        live.observe([0, 10, 20, 0, 0])
        with pytest.raises(ValueError, match=f"reward_energy cannot be computed: .*{cause}"):
            live.confirm([20, 25], {"comfort": 0})
        with pytest.raises(ValueError, match="must have the objectives"):
            live.confirm([20, 25], {"energy": 0})


def test_a_dead_sensor_earns_nothing_and_is_warned_of(lake):
    columns = {"reward_comfort": -(OUTSIDE.fill_null(0) - 21).abs()}
    live = LiveWindow(Tokenizer.fit(lake.with_columns(**columns)), OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns)
    live.observe([0, np.nan, 20, 0, 0])
    live.confirm([20, 25], {"energy": -1})
    with pytest.warns(UserWarning, match="reward_comfort is missing in this step"):
        live.observe([0, 10, 20, 0, 0])
    assert live.return_to_go == {"energy": -29, "comfort": -30}


def test_a_view_that_was_pickled_asks_for_its_derived_columns_by_name(lake):
    columns = {"obs_early": AHEAD["a forecast"]}
    tokenizer = Tokenizer.fit(pickle.loads(pickle.dumps(lake.with_columns(**columns))))
    with pytest.raises(ValueError, match="by name"):
        LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns).observe([0, 10, 20, 0, 0])


def messages(act):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        act()
    return [str(warning.message) for warning in caught]


def test_a_target_past_zero_and_a_reading_in_other_units_are_warned_of_once(lake):
    live = LiveWindow(Tokenizer.fit(lake), OBS_KEYS, ACTION_KEYS, 2, TARGET)

    def play(inside, energy):
        for _ in range(3):
            live.observe([0, 10, inside, 0, 0])
            live.confirm([20, 25], {"energy": energy, "comfort": 0})

    assert messages(lambda: play(20, -10)) == []
    (target,) = messages(lambda: play(20, -65))
    (reading,) = messages(lambda: play(90, 0))
    assert "'energy' is +65, but no reward in training was positive" in target
    assert reading.startswith("obs_zone_1_air_temperature is 90, which is 1")


def test_rare_flags_and_mixed_rewards_raise_no_doubt(tmp_path):
    flag, rewards = np.arange(1000) == 5, np.where(np.arange(1000) < 900, 1.0, -1)
    live = LiveWindow(Tokenizer.fit(lake_of(tmp_path, Episode(flag, rewards, rewards))), ["0"], ["0"], 2, -50)
    assert messages(lambda: live.observe([1])) == []


def test_a_tokenizer_of_the_first_release_doubts_too():
    tokenizer = Tokenizer.load(ROOT / "tests/frozen/1/tokenizer.json")
    target = dict.fromkeys(tokenizer.objectives, 65)
    live = LiveWindow(tokenizer, ["outdoor_temperature"], ["core_zn_htg_setpoint"], 2, target)
    assert len(messages(lambda: live.observe([500]))) == 1 + len(target)


@pytest.mark.parametrize(("quantile", "expected"), [(0, (-40, 0)), (0.5, (-4, -20)), (0.9, (-12, -4)), (1, (-12, -4))])
def test_a_target_is_what_one_similar_episode_reached(tmp_path, quantile, expected):
    def week(season, energy, comfort):
        return episode(4, rewards={"energy": [energy] * 4, "comfort": [comfort] * 4}, labels={"season": season})

    weeks = lake_of(
        tmp_path, week("winter", -10, 0), week("winter", -1, -5), week("winter", -3, -1), week("summer", 0, 0)
    )
    winter = weeks.filter("season = 'winter'")
    assert tuple(Tokenizer.fit(weeks).target_return(quantile, like=winter).values()) == expected
    short = Tokenizer.fit(weeks, gamma=0.5, rtg_horizon=2).target_return(quantile, like=winter)
    assert tuple(short.values()) == tuple(value * 1.5 / 4 for value in expected)


def test_like_must_hold_episodes_with_the_objectives(lake):
    tokenizer = Tokenizer.fit(lake.with_columns(reward_cost=-OUTSIDE.abs()))
    with pytest.raises(DataError, match="has no cost reward"):
        tokenizer.target_return(like=lake)
    with pytest.raises(DataError, match="holds no episode"):
        tokenizer.target_return(like=lake.filter("length = 0"))
    with pytest.raises(ValueError, match="not both"):
        tokenizer.target_return(like=lake, obs_keys=OBS_KEYS)
