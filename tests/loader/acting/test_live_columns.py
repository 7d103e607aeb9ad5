import json
import pickle
import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from acting import assert_live_is_the_view, restarted
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.loader import LiveWindow, Tokenizer
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import ACTION_KEYS, OBS_KEYS, ROOT, episode, in_order, lake_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(reward_total is now|Left out|LiveWindow cannot compute)")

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
    "obs_change": INSIDE.pct_change(2),
    "obs_fading": INSIDE.ewm_mean(alpha=0.7),
    "obs_nested": (INSIDE.diff().cum_max().shift(2) > 0.5).cum_sum(),
    "obs_since": INSIDE - INSIDE.first(),
    "obs_by_day": OUTSIDE.cum_sum().over(pl.col("obs_hour") // 6),
    "obs_total": pl.col("reward_total").shift(1).rolling_sum(2),
}
AHEAD = {
    "a forecast": OUTSIDE.shift(-4),
    "a deviation from the mean": INSIDE - INSIDE.mean(),
    "a centred mean": OUTSIDE.rolling_mean(3, center=True),
    "the next observation": pl.col("next_obs_outdoor_temperature"),
    "the present action": HEATING - INSIDE,
    "the steps left": pl.len() - pl.col("step"),
    "a gap filled from both sides": INSIDE.interpolate(),
    "a value by its place": INSIDE.get(30),
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    obs = episode(41).obs
    obs[17, 2] = np.nan
    return lake_of(tmp_path_factory.mktemp("live"), episode(40, obs=obs))


@settings(max_examples=8)
@given(names=st.lists(st.sampled_from(list(LIVE)), min_size=1, unique=True), by_name=st.booleans(), again=st.booleans())
def test_live_columns_are_those_of_the_view(lake, names, by_name, again):
    columns, rows = {name: LIVE[name] for name in names}, in_order(lake)[0].obs
    view = lake.with_columns(**columns)
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET, columns=columns if again else None)
    named = [dict(zip(OBS_KEYS, row, strict=True)) if by_name else row for row in rows]
    assert_live_is_the_view(view, live, tokenizer, named)


@pytest.mark.parametrize("whose", ["stored", "view"])
def test_a_saved_tokenizer_takes_the_keys_of_either_side(lake, tmp_path, whose):
    view = lake.with_columns(**LIVE)
    Tokenizer.fit(view).save(tmp_path / "tokenizer.json")
    tokenizer, keys = (
        Tokenizer.load(tmp_path / "tokenizer.json"),
        in_order(lake if whose == "stored" else view)[0].obs_keys,
    )
    live = LiveWindow(tokenizer, keys, ACTION_KEYS, 1, TARGET)
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs)


def test_renames_drops_and_several_calls_are_followed(lake):
    first = {"obs_room": (pl.col("obs_room") - 32) / 1.8, "obs_excess": pl.col("obs_room") - 20}
    second = {"obs_squared": pl.col("obs_excess") * pl.col("obs_room")}
    renamed = lake.rename_columns({"obs_zone_1_air_temperature": "obs_room"})
    view = renamed.with_columns(**first).with_columns(**second).drop_columns("obs_excess", "obs_hour")
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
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
    live = LiveWindow(tokenizer, keys, ACTION_KEYS, 1, TARGET)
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
    live = LiveWindow(tokenizer, ["busy"], ["0"], 1, -9)
    with pytest.raises(ValueError, match="obs_outdoor_temperature cannot be computed: it needs time"):
        live.observe([1.0])
    rows = [{"busy": float(step % 3 == 0), "time": time, "site": "a"} for step, time in enumerate(times)]
    assert_live_is_the_view(view, live, tokenizer, rows)


@pytest.mark.parametrize("kind", AHEAD)
def test_a_column_that_looks_ahead_must_be_passed_by_name(lake, kind):
    columns = {"obs_early": AHEAD[kind], "obs_gap": LIVE["obs_gap"]}
    view, rows = lake.with_columns(**columns), in_order(lake)[0].obs
    with pytest.warns(UserWarning, match=r"cannot compute obs_early \([^)]*\)\. Its observe"):
        tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
    with pytest.raises(ValueError, match=r"obs_early cannot be computed.*by name, as 'early'"):
        live.observe(rows[0])
    early = in_order(view)[0].columns["obs_early"]
    named = [dict(zip(OBS_KEYS, row, strict=True), early=value) for row, value in zip(rows, early, strict=True)]
    assert_live_is_the_view(view, live, tokenizer, named)


def test_looking_ahead_is_found_behind_a_dropped_column(lake):
    calls = [{"extra_mean": INSIDE.mean()}, {"obs_centred": INSIDE - pl.col("extra_mean")}]
    tokenizer = Tokenizer.fit(lake.with_columns(**calls[0]).with_columns(**calls[1]).drop_columns("extra_mean"))
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
    with pytest.raises(ValueError, match="obs_centred cannot be computed: it needs extra_mean"):
        live.observe(in_order(lake)[0].obs[0])


VIEWS = {
    "dropped before a pattern": lambda lake: lake.drop_columns("obs_zone_1_air_temperature").with_columns(
        obs_warmest=LIVE["obs_warmest"]
    ),
    "swapped": lambda lake: lake.rename_columns(
        {
            "obs_outdoor_temperature": "obs_zone_1_air_temperature",
            "obs_zone_1_air_temperature": "obs_outdoor_temperature",
        }
    ),
    "renamed later": lambda lake: (
        lake.with_columns(obs_gap=LIVE["obs_gap"], obs_hour=pl.col("obs_hour") / 2)
        .rename_columns({"obs_gap": "obs_lead", "obs_outdoor_temperature": "obs_gap"})
        .with_columns(obs_both=pl.col("obs_gap") * pl.col("obs_lead"))
    ),
    "given a dropped sensor's name": lambda lake: lake.drop_columns("obs_hour").rename_columns(
        {"obs_outdoor_temperature": "obs_hour"}
    ),
    "moved between roles": lambda lake: lake.rename_columns({"obs_hour": "extra_hour"}).with_columns(
        obs_late=pl.col("extra_hour") > 5
    ),
    "with converted actions": lambda lake: lake.with_columns(action_zone_1_htg_setpoint=HEATING - 20).with_columns(
        obs_before=HEATING.shift(1)
    ),
}


@pytest.mark.parametrize("kind", VIEWS)
def test_calls_are_replayed_in_their_order_also_when_saved_split_and_joined(lake, kind):
    VIEWS[kind](lake).save(kind)
    view = Lake.concat([Lake(lake.path, kind).split(0.2)[0]])
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS[::-1], ACTION_KEYS, 1, TARGET)
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs[:, ::-1])


def test_a_forecast_that_took_a_sensors_name_is_not_the_sensor(lake):
    view, rows = lake.with_columns(obs_outdoor_temperature=OUTSIDE.shift(-4), obs_now=OUTSIDE), in_order(lake)[0].obs
    tokenizer, named = Tokenizer.fit(view), [dict(zip(OBS_KEYS, row, strict=True)) for row in rows]
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
    with pytest.raises(ValueError, match="by name, as 'obs_outdoor_temperature'"):
        live.observe(named[0])
    coming = [*rows[4:, OBS_KEYS.index("outdoor_temperature")], *[np.nan] * 4]
    named = [row | {"obs_outdoor_temperature": value} for row, value in zip(named, coming, strict=True)]
    assert_live_is_the_view(view, live, tokenizer, named)


@pytest.mark.parametrize("expr", [INSIDE.diff(), pl.col("step"), INSIDE.cum_sum().over(OUTSIDE > -99)], ids=str)
def test_a_window_that_begins_anew_at_a_cut_is_asked_for(lake, expr):
    with pytest.warns(UserWarning, match=r"cannot compute obs_y \([^)]*cut\)\. Its"):
        tokenizer = Tokenizer.fit(lake.cut(10).with_columns(obs_y=expr, obs_gap=LIVE["obs_gap"]))
    with pytest.raises(ValueError, match="by name, as 'y'"):
        LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET).observe([0, 10, 20, 0, 0])
    assert messages(lambda: Tokenizer.fit(lake.with_columns(obs_y=expr).cut(10))) == []


def test_windows_begin_anew_where_a_gap_leaves_out_a_step(lake):
    later = {"obs_trend": OUTSIDE.diff(), "obs_age": pl.col("step"), "obs_sum": OUTSIDE.cum_sum()}
    view = lake.with_columns(reward_comfort=-INSIDE.abs(), obs_through=OUTSIDE.diff()).with_columns(**later)
    tokenizer, item = Tokenizer.fit(view, normalize=False), in_order(lake)[0]
    live, found = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, {"energy": -1e9, "comfort": -1e9}, numpy=True), []
    with pytest.warns(UserWarning, match="reward_comfort is missing"):
        for obs, action in zip(item.obs, item.actions, strict=True):
            found.append(live.observe(obs)["feature_values"][0, 0, :9])
            live.confirm(action, {"energy": 0})
    assert [len(piece) for piece in in_order(view)] == [17, 22]
    expected = np.nan_to_num(np.concatenate([piece.obs for piece in in_order(view)]))
    np.testing.assert_allclose(np.delete(found, 17, axis=0), expected, rtol=1e-6)


def test_a_long_chain_of_calls_is_fitted_and_replayed(lake):
    view = lake.with_columns(obs_a=OUTSIDE, obs_b=OUTSIDE.diff().fill_null(0))
    for _ in range(40):  # Following each path anew would never end.
        view = view.with_columns(obs_a=(pl.col("obs_a") + pl.col("obs_b")) / 2, obs_b=pl.col("obs_a") - pl.col("obs_b"))
    tokenizer = Tokenizer.fit(view)
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs[:3])


def test_the_state_does_not_grow_unless_an_expression_needs_every_step(lake):
    def values_kept(names):
        tokenizer = Tokenizer.fit(lake.with_columns(**{name: LIVE[name] for name in names}))
        live, sizes = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 2, TARGET, numpy=True), []
        for obs in in_order(lake)[0].obs:
            live.observe(obs)
            live.confirm([20, 25], {"energy": 0, "comfort": 0})
            sizes.append(json.dumps(live.state_dict(), allow_nan=False).count(","))
        return sizes[25], sizes[39]

    early, late = values_kept(LIVE.keys() - {"obs_since", "obs_by_day"})
    assert early == late
    early, late = values_kept(["obs_since"])
    assert late == early + 14


def test_a_state_fits_only_its_own_window(lake):
    tokenizer = Tokenizer.fit(lake.with_columns(obs_trend=LIVE["obs_trend"]))
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 2, TARGET)
    live.observe([0, 10, 20, 0, 0])
    with pytest.raises(ValueError, match="twice in a row"):
        restarted(live, LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 2, TARGET)).observe([0, 10, 20, 0, 0])
    for other, length in ((tokenizer, 3), (Tokenizer.fit(lake), 2)):
        with pytest.raises(DataError, match="another tokenizer"):
            restarted(live, LiveWindow(other, OBS_KEYS, ACTION_KEYS, length, TARGET))


def test_a_sensor_of_whole_numbers_may_give_a_fraction(tmp_path):
    lake = lake_of(tmp_path, Episode({"people": np.arange(5)}, np.ones(5), np.ones(5)))
    tokenizer = Tokenizer.fit(lake.with_columns(obs_more=pl.col("obs_people").diff() * 3), normalize=False)
    live = LiveWindow(tokenizer, ["people"], ["0"], 1, 1, numpy=True)
    live.observe([1])
    live.confirm([1], 0)
    assert live.observe([2.5])["feature_values"][0, 0, :2].tolist() == [2.5, 4.5]


def test_a_comfort_flag_without_a_token_is_never_taken_as_zero(tmp_path):
    flag = "zone_ash55_notcomfortable_any"
    item = Episode(
        {"outdoor_temperature": np.arange(4.0), flag: np.ones(4), "spare": np.ones(4)}, np.ones(4), np.ones(4)
    )
    tokenizer = Tokenizer.fit(lake_of(tmp_path, item), drop_obs=[flag, "spare"])
    live = LiveWindow(tokenizer, item.obs_keys, ["0"], 1, 1)
    with pytest.raises(ValueError, match=f"lacks {flag}\\."):
        live.observe({"outdoor_temperature": 1})
    assert live.observe({"outdoor_temperature": 1, flag: 1})["ash55_any"].item() == 1
    with pytest.raises(DataError, match=f"obs_keys lacks {flag}"):
        LiveWindow(tokenizer, ["outdoor_temperature"], ["0"], 1, 1)


def test_a_derived_column_may_be_computed_by_the_caller(lake):
    view = lake.with_columns(obs_gap=LIVE["obs_gap"])
    tokenizer, item = Tokenizer.fit(view), in_order(view)[0]
    assert_live_is_the_view(view, LiveWindow(tokenizer, item.obs_keys, ACTION_KEYS, 1, TARGET), tokenizer, item.obs)


def test_derived_rewards_run_the_target_down_at_the_next_observation(lake):
    columns = {"reward_energy": -(HEATING - OUTSIDE).abs(), "reward_comfort": "-next_obs_zone_1_occupant_count"}
    view = lake.with_columns(**columns)
    tokenizer, rows = Tokenizer.fit(view), in_order(lake)[0].obs
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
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
        live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
        live.observe([0, 10, 20, 0, 0])
        with pytest.raises(ValueError, match=f"reward_energy cannot be computed: .*{cause}"):
            live.confirm([20, 25], {"comfort": 0})
        with pytest.raises(ValueError, match="must have the objectives"):
            live.confirm([20, 25], {"energy": 0})


def test_a_dead_sensor_earns_nothing_and_is_warned_of(lake):
    columns = {"reward_comfort": -(OUTSIDE.fill_null(0) - 21).abs()}
    live = LiveWindow(Tokenizer.fit(lake.with_columns(**columns)), OBS_KEYS, ACTION_KEYS, 1, TARGET)
    live.observe([0, np.nan, 20, 0, 0])
    live.confirm([20, 25], {"energy": -1})
    with pytest.warns(UserWarning, match="reward_comfort is missing in this step"):
        live.observe([0, 10, 20, 0, 0])
    assert live.return_to_go == {"energy": -29, "comfort": -30}


def test_a_view_that_was_pickled_keeps_its_calls(lake):
    view = pickle.loads(pickle.dumps(lake.with_columns(obs_trend=LIVE["obs_trend"])))
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.fit(view)))
    live = LiveWindow(tokenizer, OBS_KEYS, ACTION_KEYS, 1, TARGET)
    assert_live_is_the_view(view, live, tokenizer, in_order(lake)[0].obs[:3])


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
