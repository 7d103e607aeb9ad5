"""An episode for each zone."""

import re

import numpy as np
import polars as pl
import pytest

from trajlake.ingest import Writer, export, ingest, remove
from trajlake.loader import WindowDataset
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.query.views.zones import find_zones
from trajlake.schema import DataError, Episode
from trajlake.schema.storage.local import LocalStore

from support import lake_of

PATTERN = "action_{zone}_sp"


def building(zones=("a", "b"), base=0, steps=6, rewards=None, more=(), **options):
    """Zone n has the temperature base + 100 (n + 1) + step, and the negative as its setpoint."""
    values = {zone: base + 100.0 * (n + 1) + np.arange(steps + 1) for n, zone in enumerate(zones)}
    obs = {"out": base + np.arange(steps + 1.0)} | {f"{zone}_temp": own for zone, own in values.items()}
    actions = {f"{zone}_sp": -own[:-1] for zone, own in values.items()}
    rewards = {"energy": np.ones(steps)} if rewards is None else rewards
    return Episode(obs | dict.fromkeys(more, obs["out"]), actions, rewards, **options)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (
            "action_{zone}_sp",
            {
                "action_zone_1_sp": ("zone_1", "action_sp"),
                "action_zone_10_sp": ("zone_10", "action_sp"),
                "action_zone_1_north_sp": ("zone_1_north", "action_sp"),
                "obs_zone_10_t": ("zone_10", "obs_t"),
                "obs_zone_1_north_t": ("zone_1_north", "obs_t"),
                "obs_t_zone_1": ("zone_1", "obs_t"),
                "obs_mean_ZONE1_rh": ("zone_1", "obs_mean_rh"),
                "reward_zone_10": ("zone_10", "reward_zone"),
                "obs_zone_11_t": None,
                "obs_ozone_1": None,
            },
        ),
        (
            "action_{zone}_RAD-O",
            {
                "action_VAV-10_RAD-O": ("VAV-10", "action_RAD-O"),
                "action_VAV-1-rad-o": ("VAV-1", "action_RAD-O"),
                "obs_VAV-10-0CC-O": ("VAV-10", "obs_0CC-O"),
                "obs_B1.vav1.DA-T": ("VAV-1", "obs_B1.DA-T"),
                "obs_AHU-1_DA-T": None,
            },
        ),
        (
            "{zone}-HtgSetP-RL",
            {
                "action_Space1-1-HtgSetP-RL": ("Space1-1", "action_HtgSetP-RL"),
                "obs_Zone Air Temperature(SPACE1-1)": ("Space1-1", "obs_Zone Air Temperature"),
                "obs_SPACE1-1:People [] (Hourly)": ("Space1-1", "obs_People [] (Hourly)"),
                "obs_SPACE11 CO2": None,
            },
        ),
        (
            "action_{zone}Sp",
            {
                "action_Zone1Sp": ("Zone1", "action_Sp"),
                "action_WSp": ("W", "action_Sp"),
                "action_KücheSp": ("Küche", "action_Sp"),
                "obs_MeanZone1Temp": ("Zone1", "obs_MeanTemp"),
                "obs_KÜCHE_temp": ("Küche", "obs_temp"),
                "obs_power_kW": None,
            },
        ),
        (
            "action_sp{zone}",
            {
                "action_sp1": ("1", "action_sp"),
                "action_sp2": ("2", "action_sp"),
                "obs_T1": ("1", "obs_T"),
                "obs_T2": ("2", "obs_T"),
                "obs_no2_1": ("1", "obs_no2"),
                "obs_co2": None,
            },
        ),
        (
            "action_zone_{zone}_sp",
            {
                "action_zone_1_sp": ("1", "action_zone_sp"),
                "action_zone_2_sp": ("2", "action_zone_sp"),
                "obs_zone_2_sensor_1": ("2", "obs_zone_sensor_1"),
                "obs_chiller1_power": None,
                "obs_chiller2_power": None,
            },
        ),
    ],
)
def test_a_column_loses_the_longest_zone_that_it_has_as_whole_words(pattern, expected):
    zones = find_zones(list(expected), pattern)
    found = {old: (zone, new) for zone, own in zones.own.items() for old, new in own.items()}
    assert found | dict.fromkeys(zones.shared) == expected


def test_each_zone_has_its_own_steps_and_final_observation_and_the_shared_ones(tmp_path, cache):
    lake = lake_of(tmp_path, building(terminated=True, labels={"site": "x"}), building(("c", "d", "e"), 1000))
    view = lake.unstack(PATTERN)
    assert not list(cache.rglob("*.npz"))
    (layout,) = view.layouts.values()
    assert [field.name for field in layout.fields] == [
        "obs_out",
        "obs_temp",
        "action_sp",
        "reward_total",
        "reward_energy",
    ]
    found = {item.labels["zone"]: item for item in view}
    for zone, first in {"a": 100, "b": 200, "c": 1100, "d": 1200, "e": 1300}.items():
        item, base = found[zone], first // 1000 * 1000
        assert item.obs.tolist() == [[base + step, first + step] for step in range(6)]
        assert item.actions[:, 0].tolist() == [-first - step for step in range(6)]
        assert item.final_obs.tolist() == [base + 6, first + 6]
        assert (item.terminated, item.labels.get("site")) == ((False, None) if base else (True, "x"))
    assert view.episodes()["return_total"].to_list() == [6] * 5
    assert view.stats().table.filter(feature="obs_temp")["mean"].item() == pytest.approx(782.5)


def test_columns_in_another_order_give_one_layout(tmp_path):
    other = Episode({"c_temp": [1.0], "out": [2.0]}, {"c_sp": [3.0]}, {"energy": [1.0]})
    view = lake_of(tmp_path, building(), other).unstack(PATTERN)
    assert len(view.layouts) == 1
    assert view.filter("zone = 'c'").steps().select("obs_temp", "obs_out").collect().row(0) == (1, 2)


def test_a_zone_that_has_objectives_of_its_own_has_their_total(tmp_path):
    rewards = {"energy": np.ones(6), "a_comfort": np.full(6, 10.0), "b_comfort": np.full(6, 100.0)}
    view = lake_of(tmp_path, building(rewards=rewards)).unstack(PATTERN)
    assert view.episodes().select("return_total", "return_comfort").rows() == [(66, 60), (606, 600)]
    assert [item.columns["reward_total"][0] for item in view] == [11, 101]
    assert "return_a_comfort" not in view.episodes().columns


def test_a_building_of_one_zone_stays_whole(tmp_path):
    single = Episode({"out": [1.0], "temp": [2.0]}, {"sp": [3.0]}, {"energy": [1.0]})
    lake = lake_of(tmp_path, building(), single)
    view = lake.unstack(PATTERN)
    assert len(view.layouts) == 1 and len(view) == 3
    assert view.filter("zone IS NULL").episodes()["episode_id"].item() in lake.episodes()["episode_id"]


@pytest.mark.parametrize(
    ("episodes", "pattern", "message"),
    [
        ([building(more=["temp"])], PATTERN, "'obs_temp' and 'obs_a_temp' would both be called 'obs_temp'"),
        ([building(more=["a_to_b"])], PATTERN, "'obs_a_to_b' has the names of the zones 'a' and 'b'"),
        ([building(more=["attic_temp"])], "obs_{zone}_temp", "zone 'attic' with no action"),
        ([building(), Episode([1.0], [1.0])], PATTERN, "no zone in 1 episode.*Lake.concat"),
        ([building()], "action_{zone}_setpoint", "no column matches. Choose from: action_a_sp, action_b_sp"),
        ([building(labels={"Zone": "4A"})], PATTERN, "label 'Zone' already.*action_{my_zone}_sp"),
        ([building(rewards={"a_cost": np.ones(6)})], PATTERN, "zone 'b' with no objective"),
        (
            [building(rewards=dict.fromkeys(("a_cost", "b_cost", "total"), np.ones(6)))],
            PATTERN,
            "reward_total is not the plain sum",
        ),
        ([building()], "action_{length}_sp", "built-in column"),
        ([building()], "action_*_sp", "one {zone}"),
    ],
)
def test_what_cannot_be_known_is_refused(tmp_path, episodes, pattern, message):
    with pytest.raises((DataError, ValueError), match=message):
        lake_of(tmp_path, *episodes).unstack(pattern)


def test_the_name_between_the_braces_is_the_label(tmp_path):
    view = lake_of(tmp_path, building(labels={"zone": "4A"})).unstack("action_{room}_sp")
    assert view.episodes().select("zone", "room").rows() == [("4A", "a"), ("4A", "b")]


def test_ids_are_safe_distinct_and_the_same_in_either_order_of_calls(tmp_path):
    lake = lake_of(tmp_path, building(("A/1.2-3", "é", "è", "x" * 300)))
    (stored,) = lake.episodes()["episode_id"]
    view = lake.unstack(PATTERN).cut(4)
    assert view.episodes().equals(lake.cut(4).unstack(PATTERN).episodes()[view.episodes().columns])
    assert all(re.fullmatch(rf"{stored}@[a-z0-9_]{{1,50}}\.\d+-\d+", id) for id in view.episodes()["episode_id"])
    assert set(view.episodes()["parent_id"]) == {stored}
    export(view, tmp_path / "copy")
    with Writer(tmp_path / "copy") as writer:
        for item in view:
            writer.add(item)
    assert len(Lake(tmp_path / "copy")) == len(Lake.concat([view, view])) == 8


def test_zones_go_with_their_stored_episode_in_a_boost_a_split_and_a_removal(tmp_path):
    lake = lake_of(tmp_path, *(building(base=1000 * n, labels={"n": n}) for n in range(8)))
    zones = lake.unstack(PATTERN)
    for subset in (lake.filter("n = 3"), zones.filter("n = 3"), lake.cut(3).filter("n = 3")):
        assert zones.cut(3).boost(subset, 2).filter("weight = 2").episodes()["n"].to_list() == [3] * 4
    assert zones.boost(pl.col("zone") == "a", 2).episodes()["weight"].to_list() == [2, 1] * 8
    export(zones, tmp_path / "copy")
    for source in (zones, zones.cut(3), Lake(tmp_path / "copy")):
        train, held_out = (set(side.episodes()["n"]) for side in source.split(0.5))
        assert train.isdisjoint(held_out) and len(train | held_out) == 8
    zones.save("zones")
    remove(lake.path, lake.filter("n = 3").episodes()["episode_id"], force=True)
    assert Lake(lake.path, "zones").episodes().equals(zones.filter("n != 3").episodes())


def test_the_end_of_a_single_run_is_held_out_in_every_zone(tmp_path):
    train, held_out = lake_of(tmp_path, building(steps=10)).unstack(PATTERN).split(0.2)
    assert train.episodes().select("zone", "length").rows() == [("a", 8), ("b", 8)]
    assert held_out.steps().collect()["obs_temp"].to_list() == [108, 109, 208, 209]


def test_a_held_out_side_is_scaled_by_the_zones_of_the_training_side(tmp_path):
    train, held_out = lake_of(tmp_path, building(), building(base=1000)).split(0.5)
    values = train.steps().select("obs_a_temp", "obs_b_temp").collect().to_numpy()
    moments = selection_of(held_out.unstack(PATTERN)).training.moments
    assert moments.filter(feature="obs_temp")["mean"].item() == pytest.approx(values.mean())


@pytest.mark.parametrize("options", [{"sampling": "sweep"}, {"block_files": 1, "windows": 240}])
def test_the_loader_keeps_apart_the_zones_of_one_file(tmp_path, cache, options):
    lake = lake_of(tmp_path, building(("a", "b", "c")), building(("a", "b", "c"), 1000))
    view = lake.unstack(PATTERN).with_columns(reward_own="obs_temp * 2")
    dataset = WindowDataset(view, length=6, batch_size=6, **options)
    rows = {
        tuple(row)
        for batch in dataset
        for row in np.stack([batch[name][:, 0, -1] for name in ("obs", "action", "reward")], axis=1).tolist()
    }
    assert rows == {(first, -first, 2 * first) for first in (100, 200, 300, 1100, 1200, 1300)}
    with pytest.raises(DataError, match="selection"):
        WindowDataset(view.filter("zone = 'a'")).load_state_dict(WindowDataset(view.filter("zone = 'b'")).state_dict())


def test_the_zones_of_real_buildings(hvac):
    view = hvac.unstack("action_{zone}_htg_setpoint")
    zones = dict(view.episodes().group_by("building").agg(pl.col("zone").n_unique()).rows())
    assert zones == {"officesmall": 5, "officemedium": 15, "warehouse": 3}
    run = next(iter(hvac.filter("building = 'officemedium'")))
    zone = view.episode(f"{run.id}@perimeter_top_zn_1")
    assert np.array_equal(zone.columns["obs_air_temperature"], run.columns["obs_perimeter_top_zn_1_air_temperature"])
    assert zone.action_keys == ["htg_setpoint", "clg_setpoint"]


def test_a_loop_over_many_zones_opens_their_file_no_more_often_than_one_over_two(tmp_path, monkeypatch):
    opened, counts = [], []
    monkeypatch.setattr(LocalStore, "open", lambda *call, open=LocalStore.open: opened.append(call) or open(*call))
    for zones in (2, 30):
        values = {f"zone_{zone}_x": np.arange(3.0) + zone for zone in range(zones)}
        view = lake_of(tmp_path, Episode(values, values), Episode(values, values)).unstack("action_{zone}_x")
        opened.clear()
        assert sorted(item.obs[0, 0] for item in view) == sorted([*range(zones)] * 2)
        counts.append(len(opened))
    assert counts[0] == counts[1] > 0


def test_editing_a_zone_s_episode_leaves_the_other_zones_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr("trajlake.schema.format.segments._ROW_GROUP_BYTES", 200)
    rows = (f"2031-01-01 00:{step:02},{step},1,2,3" for step in range(50))
    (tmp_path / "run.csv").write_text("\n".join(["time,obs_out,action_a_sp,action_b_sp,action_c_sp", *rows]))
    ingest(tmp_path / "run.csv", tmp_path / "lake")
    seen = []
    for zone in Lake(tmp_path / "lake").unstack(PATTERN):
        seen.append((zone.columns["obs_out"][7], zone.columns["time"][7]))
        zone.columns["obs_out"][7], zone.columns["time"][7] = -1, np.datetime64("2000")
    assert seen == [(7, np.datetime64("2031-01-01T00:07"))] * 3
