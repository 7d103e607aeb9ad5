"""Acting in an unstacked view, and on a concatenation of different views."""

import numpy as np
import polars as pl
import pytest
from acting import INPUTS, assert_live_is_the_view, restarted, returns_of

from trajlake.loader import LiveWindow, Samples, Tokenizer
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import in_order, lake_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(Left out|standard deviations|What remains)")
AIR, STEPS = pl.col("obs_air_temperature"), 9


def building(zones, seed):
    rng = np.random.default_rng(seed)
    obs = {"outdoor_air_temperature": rng.normal(5, 3, STEPS)}
    obs |= {f"{zone}_{sensor}": rng.normal(21, 2, STEPS) for zone in zones for sensor in ("air_temperature", "co2")}
    actions = {f"{zone}_htg_setpoint": rng.integers(17, 23, STEPS).astype(float) for zone in zones}
    return Episode(obs, actions, {"energy": -rng.random(STEPS)}, labels={"low": 20 + seed})


def by_zone(lake):
    zones = lake.with_columns(obs_worst=pl.max_horizontal("^obs_.*_co2$")).unstack("action_{zone}_htg_setpoint")
    return zones.with_columns(
        obs_below=AIR.rolling_mean(3, min_samples=1) - pl.col("low"),
        obs_asked=pl.col("action_htg_setpoint").shift(1).cum_sum(),
        obs_is_core=pl.col("zone") == "core",
        reward_comfort=-(AIR - pl.col("action_htg_setpoint")).abs(),
    ).drop_columns("obs_co2")


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    items = {"seen": building(["core", "north_1"], 0), "new": building(["hall", "hall_2", "Room 7"], 1)}
    return {name: lake_of(tmp_path_factory.mktemp(name), item) for name, item in items.items()}


@pytest.fixture(scope="module")
def tokenizer(lakes):
    return Tokenizer.fit(by_zone(lakes["seen"]))


@pytest.mark.parametrize(("name", "zone"), [("seen", "core"), ("seen", "north_1"), ("new", "hall"), ("new", "Room 7")])
@pytest.mark.parametrize("whose_actions", ["zone", "building"])
def test_the_buildings_readings_and_a_label_give_the_zones_tokens(lakes, tokenizer, name, zone, whose_actions):
    (item,), view = lakes[name], by_zone(lakes[name]).filter(pl.col("zone") == zone)
    keys = ["htg_setpoint"] if whose_actions == "zone" else item.action_keys
    live = LiveWindow(tokenizer, item.obs_keys, keys, 1, tokenizer.target_return())
    rows = [dict(zip(item.obs_keys, row, strict=True), zone=zone.upper(), **item.labels) for row in item.obs]
    assert_live_is_the_view(view, live, tokenizer, rows)
    assert live.action_keys == ["htg_setpoint"] and live.action_slots == slice(6, 7)


@pytest.mark.parametrize("name", ["seen", "new"])
def test_a_list_of_zones_gives_a_batch(lakes, tokenizer, name):
    (item,), view = lakes[name], by_zone(lakes[name])
    zones, samples = in_order(view), Samples(view, tokenizer=tokenizer)
    target = {name: [returns_of(zone, tokenizer)[name] for zone in zones] for name in tokenizer.objectives}
    labels = {"zone": view.episodes()["zone"].to_list(), "low": [item.labels["low"]] * len(zones)}

    def window():
        return LiveWindow(tokenizer, item.obs_keys, ["htg_setpoint"], 1, target, labels=labels, numpy=True)

    live = window()
    for t in range(STEPS):
        inputs = live.observe(item.obs[t])
        for place, key in ((place, key) for place in range(len(zones)) for key in INPUTS):
            np.testing.assert_allclose(inputs[key][place], samples[place * STEPS + t][key], atol=2e-5)
        live.confirm(np.array([zone.actions[t] for zone in zones]), {"energy": item.rewards["energy"][t]})
        live = restarted(live, window()) if t == 4 else live
    assert live.return_to_go["energy"] == pytest.approx([0] * len(zones), abs=1e-6)


def test_the_zone_must_be_named_and_must_stay(lakes, tokenizer):
    (item,) = lakes["seen"]
    live, row = (
        LiveWindow(tokenizer, item.obs_keys, ["htg_setpoint"], 1, tokenizer.target_return(), labels=item.labels),
        dict(zip(item.obs_keys, item.obs[0], strict=True)),
    )
    assert live.action_slots == slice(6, 7)
    for labels, message in (({}, "Say which zone"), ({"zone": "cor"}, "Did you mean 'core'")):
        with pytest.raises(DataError, match=message):
            live.observe(row | labels)
    live.observe(row | {"zone": "core"})
    live.confirm([20], {"energy": 0})
    with pytest.raises(ValueError, match="labels changed"):
        live.observe(row | {"zone": "north_1"})


def test_what_has_only_some_of_a_zones_sensors_is_settled_by_the_buildings_actions(lakes, tokenizer):
    (item,), target = lakes["new"], tokenizer.target_return()
    keys = [key for key in item.obs_keys if key != "Room 7_co2"]
    with pytest.raises(DataError, match="whether Room 7 is a zone"):
        LiveWindow(tokenizer, keys, ["htg_setpoint"], 1, target, labels={"zone": "hall"})
    assert LiveWindow(tokenizer, keys, item.action_keys, 1, target, labels={"zone": "hall"}).action_slots == slice(6, 7)


def test_each_lake_of_a_concatenation_keeps_its_own_calls(lakes):
    outdoor, (item,) = pl.col("obs_outdoor_air_temperature"), lakes["seen"]
    views = {name: lakes["seen"].with_columns(obs_x=outdoor * factor) for name, factor in (("a", 1), ("b", 2))}
    tokenizer = Tokenizer.fit(Lake.concat(views, label="site"))
    with pytest.raises(DataError, match=r"several views.*site \('a', 'b'\)"):
        LiveWindow(tokenizer, item.obs_keys, item.action_keys, 1, -1).observe(item.obs[0])
    for name, view in views.items():
        live = LiveWindow(tokenizer, item.obs_keys, item.action_keys, 1, -1, labels={"site": name})
        assert_live_is_the_view(view, live, tokenizer, item.obs)
