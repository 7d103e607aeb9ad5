import numpy as np
import polars as pl
import pytest

from trajlake.loader import Tokenizer
from trajlake.schema import Episode

from support import episode, lake_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def found(findings, check):
    assert findings["remedy"].str.len_chars().min() > 10
    return dict(findings.filter(pl.col("check") == check).select("subject", "finding").rows())


def test_sound_data_gets_no_warning(tmp_path):
    findings = lake_of(tmp_path, *(episode(seed=seed) for seed in range(6))).audit()
    assert findings["check"].to_list() == ["repeated_actions"] and findings["severity"].to_list() == ["info"]


def test_constant_features_gaps_repeats_and_lengths(tmp_path):
    steps = np.arange(1000)
    obs = {
        "flat": np.ones(1000),
        "spike": steps == 500,
        "offset": 1e9 + steps,
        "gappy": np.where(steps < 250, np.nan, steps),
    }
    findings = lake_of(tmp_path, Episode(obs, steps // 4, steps), episode(10)).audit(length=16)
    assert list(found(findings, "constant")) == ["obs_flat"]
    assert set(found(findings, "nearly_constant")) == {"obs_spike", "obs_offset"}
    assert "250 of 1,000" in found(findings, "sensor_gap")["obs_gappy"]
    assert f"{750 / 1008:.1%}" in found(findings, "repeated_actions")["actions"]
    assert "1 of 2 episodes" in found(findings, "short_episodes")["length"]
    assert "10 to 1,000" in found(findings, "unequal_lengths")["length"]


def test_duplicates_are_found_by_their_steps_also_across_a_split(tmp_path):
    twin = episode(labels={"side": "b"})
    reversed_ = episode(obs=twin.obs[::-1], actions=twin.actions[::-1], labels={"side": "a"})
    lake = lake_of(tmp_path, episode(labels={"side": "a"}), twin, reversed_, episode(seed=1, labels={"side": "c"}))
    assert ["2 duplicate" in text for text in found(lake.audit(), "duplicates").values()] == [True]
    train = lake.filter("side = 'a'")
    assert len(found(train.audit(against=lake.filter("side = 'b'")), "leak")) == 1
    assert found(train.audit(against=lake.filter("side = 'c'")), "leak") == {}


def test_the_real_data_s_weather_and_dropped_building(hvac):
    text = found(hvac.with_labels(month="FIRST(obs_month)").audit(), "label_explains_return")["return_energy"]
    assert text.startswith("82%") and "climate and month" in text
    assert "warehouse" in found(hvac.top_k(0.8, by="return_energy").audit(), "dropped_group")["building"]


def test_a_tokenizer_s_faults(hvac):
    office = hvac.filter("building = 'officesmall'").with_labels(month="FIRST(obs_month)")
    findings = Tokenizer.compat(office).audit(office)
    below = office.steps().select((pl.col("action_core_zn_htg_setpoint") < 15).mean()).collect().item()
    assert found(findings, "clipped_actions")["action_core_zn_htg_setpoint"].startswith(f"{below:.1%}")
    assert "outdoor_temperature = perimeter_zn_1_air_temperature" in str(found(findings, "token_collision"))
    assert found(findings, "unused_bins") and found(Tokenizer.compat(office).audit(hvac), "does_not_fit")
    january = Tokenizer.fit(office.filter("month = 1 AND length < 3000"))
    assert "obs_month" in found(january.audit(office.filter("month = 7")), "out_of_range")
    own = Tokenizer.fit(hvac).audit(hvac)
    assert found(own, "token_collision") == found(own, "clipped_actions") == {}


def test_dropping_a_group_of_a_new_label_is_noticed(sample):
    january = sample.with_labels(month="FIRST(obs_month)").filter("month = 1")
    assert "month is 7" in found(january.audit(), "dropped_group")["month"]


def readings(steps=6000, seed=0):
    return (21 + np.random.default_rng(seed).normal(size=steps)).astype(np.float32)


def test_sentinels_are_found_and_honest_extremes_are_not(tmp_path):
    steps = np.arange(6000)
    obs = {
        "once": np.where(steps == 7, -999.9, readings()),
        "both": np.where(steps % 100 == 0, -9999, np.where(steps % 100 == 1, -999, readings())),
        "steady": np.where(steps % 10 == 0, -999, 20),
        "odd": np.where(steps % 200 == 0, -250, readings()),
        "off": np.where(steps % 3 == 0, 0, 5000 + readings()),
        "power": steps % 1000,
        "fan": 100 * (steps % 7 == 0),
    }
    texts = found(lake_of(tmp_path, Episode(obs, steps)).audit(), "sentinel")
    assert texts.keys() == {"obs_once", "obs_both", "obs_steady", "obs_odd"}
    assert "600 of its values (10.0%) are exactly -999," in texts["obs_steady"]


def test_stuck_sensors_are_found_and_resting_ones_are_not(tmp_path):
    steps = np.arange(6000)
    long = (steps >= 1000) & (steps < 5000)
    obs = {
        "stuck": np.where(long, 21.5, readings()),
        "dead": np.where(long, 0, readings()),
        "gas": np.where(long, 0, np.abs(readings() - 21)),
        "standby": np.where(steps % 600 < 200, 571, 600 * readings()),
        "held": np.where(long, 22, readings()),
        "gap": np.where(long, np.nan, readings()),
        "day": steps // 96,
    }
    lake = lake_of(tmp_path, Episode(obs, np.where(long, 22, 18)))
    texts = found(lake.audit(), "stuck_sensor")
    assert texts.keys() == {"obs_stuck", "obs_dead"} and "21.5 for 4,000 steps, from step 1,000" in texts["obs_stuck"]
    assert found(lake.cut(500).audit(), "stuck_sensor").keys() >= texts.keys()
    (item,) = lake
    item.columns["time"], item.clock = np.datetime64("2024-01-01T06:00") + steps.astype("m8[m]"), "America/Chicago"
    text = found(lake_of(tmp_path, item).audit(), "stuck_sensor")["obs_stuck"]
    assert "from 2024-01-01 16:40 to 2024-01-04 11:19" in text


def test_shared_weather_is_found_wherever_it_lies_in_an_episode(hvac):
    months = hvac.with_labels(month="FIRST(obs_month)").filter("length < 3000")
    july = months.filter("month = 7 AND climate = 'mixed'")
    (subject,) = found(hvac.filter("length > 3000").audit(against=july), "shared_weather")
    assert subject.startswith("obs_outdoor_temperature")
    train, held = months.cut(672).split(0.3, by=["climate", "month"])
    assert not {"shared_weather", "stuck_sensor", "sentinel"} & set(train.audit(against=held)["check"])


def test_a_split_by_episode_shares_its_weather_and_one_by_month_does_not(sample):
    lake = sample.with_labels(month="FIRST(obs_month)")
    for by, expected in ((None, 1), (["climate", "month"], 0)):
        train, held = lake.split(0.2, by=by)
        assert len(found(train.audit(against=held), "shared_weather")) == expected
