import json
import warnings

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizing import first_window

from trajlake.loader import LiveWindow, Tokenizer, WindowDataset
from trajlake.schema import DataError, Episode

from support import ACTION_KEYS, OBS_KEYS, assert_same, episode, in_order, lake_of


def tokens(tokenizer):
    return {
        key: (feature, zone)
        for key, feature, zone in tokenizer.vocabulary.select("key", "feature_id", "zone_id").rows()
    }


def named(folder, obs_keys, action_keys=("valve",)):
    values = np.arange(3.0)[:, None]
    return lake_of(
        folder,
        Episode(
            values.repeat(len(obs_keys), 1),
            values.repeat(len(action_keys), 1),
            np.ones(3),
            obs_keys=obs_keys,
            action_keys=action_keys,
        ),
    )


def test_no_two_features_of_a_real_building_share_a_token(hvac):
    tokenizer = Tokenizer.fit(hvac)
    dataset = WindowDataset(hvac, tokenizer)
    for layout, name in hvac.episodes().unique("layout").select("layout", "episode_id").rows():
        window, width = dataset.window(name, 0), len(hvac.layouts[layout].obs_keys)
        count = width + len(hvac.layouts[layout].action_keys)
        assert window["attention_mask"][0].sum() == count and window["obs_mask"].sum() == width
        assert (
            len(
                set(zip(window["feature_ids"][0, :count].tolist(), window["zone_ids"][0, :count].tolist(), strict=True))
            )
            == count
        )
        assert window["next_obs"].shape == (48, 75) and not window["next_obs"][:, width:].any()
    ids = tokens(tokenizer)
    assert (ids["outdoor_temperature"][1], ids["perimeter_zn_1_air_temperature"][1]) == (0, 1)
    assert len({feature for key, (feature, _) in ids.items() if key.endswith("air_temperature")}) == 1
    with pytest.raises(DataError, match=r"needs 105 tokens.*max_tokens"):
        Tokenizer.fit(hvac, max_tokens=64)


@pytest.mark.parametrize(
    "spell",
    [
        "zone_{n}_{short}",
        "Zone Air {Long}(PERIMETER_ZN_{n})",
        "Zone Air {Long}(SPACE{n}-1)",
        "SPACE{n}-1 {Long}",
        "{short}_zone{n}",
        "zone{n}_sales_air_{Long}",
        "{room}_air_{short}",
    ],
)
def test_one_zone_id_per_zone_in_each_spelling(tmp_path, spell):
    quantities = (("temp", "Temperature"), ("humidity", "Relative Humidity"))
    keys = [
        spell.format(n=n, short=short, Long=long, room=("hall", "kitchen")[n - 1])
        for n in (1, 2)
        for short, long in quantities
    ]
    ids = tokens(Tokenizer.fit(named(tmp_path, keys)))
    assert [ids[key][1] for key in keys] == [1, 1, 2, 2]
    assert ids[keys[0]][0] == ids[keys[2]][0] != ids[keys[1]][0] == ids[keys[3]][0]


def test_quantities_are_told_apart_by_whole_words(tmp_path):
    keys = ["zone_1_heating_setpoint", "zone_1_cooling_setpoint", "wind_speed", "fan_speed", "people_occupant"]
    keys += ["zone_1_occupant_count", "zone_1_temp", "zone_1_temperature"]
    ids = tokens(Tokenizer.fit(named(tmp_path, keys)))
    assert len(set(ids.values())) == len(ids) and ids["people_occupant"][0] == ids["zone_1_occupant_count"][0]
    assert ids["wind_speed"][0] != ids["fan_speed"][0]


WORDS = st.sampled_from(
    [
        "zone",
        "zn",
        "1",
        "2",
        "air",
        "temp",
        "temperature",
        "core",
        "x",
        "(",
        ")",
        "htg",
        "setpoint",
        "²",
        "@",
        "outdoor",
    ]
)
KEYS = st.lists(st.lists(WORDS, min_size=1, max_size=4).map("_".join), min_size=1, max_size=8, unique=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(KEYS, KEYS)
def test_tokens_are_distinct_for_any_names_seen_or_not(tmp_path_factory, fitted, unseen):
    lakes = [named(tmp_path_factory.getbasetemp(), keys, [f"a_{k}" for k in fitted[:2]]) for keys in (fitted, unseen)]
    tokenizer = Tokenizer.fit(lakes[0], max_obs=8)
    for lake in lakes:
        window = first_window(lake, tokenizer)
        pairs = torch.stack([window["feature_ids"][0], window["zone_ids"][0]], 1)[window["attention_mask"][0] > 0]
        assert (
            len(pairs.unique(dim=0)) == len(pairs) and 0 < pairs[:, 0].min() <= pairs[:, 0].max() < tokenizer.vocab_size
        )


def test_a_window_equals_a_slow_loop(tmp_path):
    item = episode(40, final_obs=np.full(5, 3.0))
    lake = lake_of(tmp_path, item)
    window = first_window(lake, Tokenizer.fit(lake, bins=8, horizon=4, gamma=0.9, rtg_horizon=6), 30, length=12)
    obs = (np.vstack([item.obs, item.final_obs]) - item.obs.mean(0, dtype=float)) / item.obs.std(0, dtype=float)
    actions = (item.actions - item.actions.mean(0, dtype=float)) / item.actions.std(0, dtype=float)
    bins = np.rint((item.actions - item.actions.min(0)) / np.ptp(item.actions, axis=0) * 7)
    to_go = [
        sum(0.9**k * reward for k, reward in enumerate(item.rewards["comfort"][t : t + 6].tolist())) for t in range(40)
    ]
    for row, t in enumerate(range(30, 40)):
        np.testing.assert_allclose(window["feature_values"][row, :7], [*obs[t], *actions[t - 1]], atol=1e-5)
        assert window["target_action_tokens"][row, 4:8].tolist() == [-100, *bins[t], -100]
        np.testing.assert_allclose(window["next_obs"][row], obs[t + 1], atol=1e-5)
        np.testing.assert_allclose(window["target_4h_delta"][row], obs[t + 4] - obs[t] if t < 37 else 0, atol=1e-5)
        assert window["rtg"][row, 1].item() == pytest.approx(to_go[t] / np.percentile(np.abs(to_go), 95), rel=1e-5)
    assert [window[name].sum() for name in ("time_mask", "next_obs_mask", "delta_mask")] == [10, 10, 7]
    assert all(
        not value[10:].any()
        for name, value in window.items()
        if value.shape[:1] == (12,) and name != "target_action_tokens"
    )
    outdoor, angle = obs[23:31, 1], 2 * np.pi * 6 / 24
    context = [
        outdoor.mean(),
        outdoor.std(),
        0,
        (item.obs[23:31, 3] > 0).mean(),
        np.sin(angle),
        np.cos(angle),
        0,
        0,
        outdoor.mean(),
        0,
    ]
    np.testing.assert_allclose(window["context"], context, atol=1e-5)


def test_the_future_reaches_the_inputs_only_with_forecast(tmp_path):
    item = episode(80)
    warmer = episode(80, obs=item.obs + 9 * (np.arange(80) >= 8)[:, None].astype(np.float32))
    for forecast in (False, True):
        tokenizer = Tokenizer.fit(lake_of(tmp_path, item), forecast=forecast, normalize=False)
        plain, changed = (first_window(lake_of(tmp_path, e), tokenizer, length=8)["context"] for e in (item, warmer))
        assert (changed - plain).tolist() == pytest.approx([0] * 8 + [9 * forecast, 0], abs=1e-5)
    assert plain[8].item() == pytest.approx(item.obs[8:56, 1].mean())


def test_a_constant_column_scales_by_one_and_other_orders_go_by_name(tmp_path):
    tokenizer = Tokenizer.fit(
        lake_of(tmp_path, Episode([[1.0, 10], [1, 30]], [0.0, 1], obs_keys=["month", "x"], action_keys=["a"]))
    )
    july = lake_of(tmp_path, Episode([[40.0, 7]], [0.0], obs_keys=["x", "month"], action_keys=["a"]))
    assert first_window(july, tokenizer)["feature_values"][0, :2].tolist() == [2, 6]


def test_gaps_are_masked_and_a_dead_sensor_does_not_mask_the_rest(tmp_path):
    obs = episode().obs
    obs[5, 1], obs[:, 2] = np.nan, np.nan
    lake = lake_of(tmp_path, episode(obs=obs))
    window = first_window(lake, Tokenizer.fit(lake, horizon=2), length=8)
    assert all(value.isfinite().all() for value in window.values())
    assert window["attention_mask"][5, :5].tolist() == [1, 0, 0, 1, 1] and window["feature_values"][5, 1] == 0
    assert window["obs_mask"].tolist() == [True, True, False, True, True]
    assert [(~window[name]).nonzero().flatten().tolist() for name in ("next_obs_mask", "delta_mask")] == [[4], [3, 5]]


@st.composite
def hard_cases(draw):
    """Two layouts, short episodes, gaps, final observations, dropped and cut features."""
    episodes = []
    for seed in range(draw(st.integers(1, 4))):
        steps, order = draw(st.integers(1, 14)), draw(st.sampled_from([[0, 1, 2, 3, 4], [3, 1, 0]]))
        obs = episode(steps + draw(st.booleans()), seed).obs[:, order]
        for _ in range(draw(st.integers(0, 3))):
            obs[draw(st.integers(0, len(obs) - 1) | st.just(slice(None))), draw(st.integers(0, 2))] = draw(
                st.sampled_from([np.nan, np.inf])
            )
        width = 2 if len(order) == 5 else 1
        actions = episode(steps, seed).actions[:, :width]
        episodes.append(
            episode(
                steps,
                seed,
                obs=obs,
                obs_keys=[OBS_KEYS[i] for i in order],
                actions=actions,
                action_keys=ACTION_KEYS[:width],
            )
        )
    options = {"horizon": draw(st.integers(1, 7)), "drop_obs": draw(st.sampled_from([(), ["hour"]]))}
    if draw(st.booleans()):
        return episodes, lambda lake: Tokenizer.compat(lake, max_tokens=5, **options)
    forecast = draw(st.booleans())
    return episodes, lambda lake: Tokenizer.fit(lake, forecast=forecast, max_tokens=8, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(hard_cases(), st.sampled_from(["steps", "sweep"]), st.integers(1, 6), st.sampled_from([0, 0.1]))
def test_compact_compiled_and_single_windows_all_equal_the_full_batch(tmp_path_factory, case, sampling, length, noise):
    lake = lake_of(tmp_path_factory.getbasetemp(), *case[0])
    tokenizer = case[1](lake)
    options = {
        "length": length,
        "batch_size": 8,
        "windows": 24,
        "sampling": sampling,
        "rtg_noise": noise,
        "preference": 0.3,
    }
    streams = [
        WindowDataset(lake, tokenizer, compact=c, kernel=k, **options)
        for c in (False, True)
        for k in ("numpy", "numba")
    ]
    for full, compiled, compact, compiled_compact in zip(*streams, strict=True):
        assert all(value.isfinite().all() for value in full.values())
        assert_same(compiled, full)
        assert_same(compiled_compact, compact)
        assert_same(tokenizer.expand(compact), full)
        if not noise:
            alone = streams[2].window(lake.episodes()["episode_id"][int(full["episode"][0])], int(full["start"][0]))
            assert_same(tokenizer.expand(alone), {name: value[0] for name, value in full.items()})


def test_a_compact_batch_is_small_and_expands_on_its_device(sample):
    tokenizer = Tokenizer.fit(sample)
    full, compact = (
        next(iter(WindowDataset(sample, tokenizer, batch_size=4, compact=c, device="meta"))) for c in (False, True)
    )
    assert sum(value.nbytes for value in compact.values()) < sum(value.nbytes for value in full.values()) / 6
    assert (compact["feature_ids"].shape, compact["target_action_tokens"].shape) == ((4, 64), (4, 48, 10))
    assert {n: (v.shape, v.device) for n, v in tokenizer.expand(compact).items()} == {
        n: (v.shape, v.device) for n, v in full.items()
    }


def test_an_unseen_building_goes_by_quantity(tmp_path, sample):
    office, warehouse = (sample.filter(pl.col("building") == name) for name in ("officesmall", "warehouse"))
    tokenizer = Tokenizer.fit(office)
    with warnings.catch_warnings(action="error"):
        window = first_window(warehouse, tokenizer)
    item = in_order(warehouse)[0]
    column = item.obs_keys.index("zone2_fine_storage_air_temperature")
    pooled = office.steps().select("^obs_.*_air_temperature$").collect().to_numpy().astype(float)
    np.testing.assert_allclose(
        window["feature_values"][:, column], (item.obs[:48, column] - pooled.mean()) / pooled.std(), atol=1e-5
    )
    assert (window["feature_ids"][0, column], window["zone_ids"][0, column]) == (
        tokens(tokenizer)["attic_air_temperature"][0],
        2,
    )
    with pytest.raises(DataError, match="max_obs=46"):
        WindowDataset(office, Tokenizer.fit(warehouse))


@pytest.mark.parametrize("kernel", ["numpy", "numba"])
@pytest.mark.parametrize("room", [None, 5])
@pytest.mark.parametrize("name", ["pressure", "outdoor_dewpoint", "dead"])
def test_a_quantity_that_the_fit_never_saw_is_masked(tmp_path, name, room, kernel):
    steps = np.arange(30.0)
    obs, actions = {"outdoor_temperature": steps, "dead": steps * np.nan}, {"valve": steps % 3}
    with pytest.warns(UserWarning, match="quantities of dead"):
        tokenizer = Tokenizer.fit(lake_of(tmp_path, Episode(obs, actions)), max_obs=room)
    new = {name: np.where(steps == 20, np.nan, 101_500 + steps), "outdoor_temperature": steps, "radon": steps}
    with pytest.warns(UserWarning, match=f"quantities of {name}, radon. They are masked"):
        dataset = WindowDataset(lake := lake_of(tmp_path, Episode(new, actions)), tokenizer, length=3, kernel=kernel)
        live = LiveWindow(tokenizer, list(new), ["valve"], 3)
    for start in (0, 19):
        window = dataset.window(lake.episodes()["episode_id"][0], start)
        shown = window["attention_mask"][1].bool()
        assert shown.nonzero().flatten().tolist() == ([1, 3] if room else [0, 1])
        expected = [(start + 1 - 14.5) / steps.std(), (start % 3 - 1) / (steps % 3).std()]
        assert window["feature_values"][1, shown].tolist() == pytest.approx(expected)
        assert not window["feature_values"][:, ~shown].any() and not window["feature_ids"][:, ~shown].any()
        assert window["obs_mask"].sum() == 1 and window["next_obs_mask"].all() and window["context"][2] == 0
        assert window["next_obs"].abs().max() < 2
    inputs, stored = live.observe([101_500, 0, 0]), dataset.window(lake.episodes()["episode_id"][0], 0)
    assert all(torch.equal(inputs[key][0, 0], stored[key][0]) for key in ("feature_values", "attention_mask"))


def test_an_action_that_the_fit_never_saw_is_refused(tmp_path):
    tokenizer = Tokenizer.fit(named(tmp_path, ["outdoor_temperature"], ["zone_1_htg_setpoint"]))
    for call in (
        lambda: WindowDataset(named(tmp_path, ["outdoor_temperature"], ["valve"]), tokenizer),
        lambda: LiveWindow(tokenizer, ["outdoor_temperature"], ["valve"], 2, 1.0),
        lambda: tokenizer.decode([0], ["valve"]),
    ):
        with pytest.raises(DataError, match=r"never saw an action like valve.*zone_1_htg_setpoint"):
            call()
    assert tokenizer.decode([63], ["zone_2_heating_setpoint"]).tolist() == [2]
    with pytest.raises(DataError, match="A number names nothing outside its layout"):
        WindowDataset(named(tmp_path, ["outdoor_temperature"], ["0"]), tokenizer)


def test_zones_get_their_number_or_the_lowest_that_their_buildings_have_left(tmp_path):
    buildings = ["attic", "hall", "zone_2"], ["hall", "kitchen", "zone_1", "zone_99"]
    keys = ([f"{zone}_air_temperature" for zone in zones] for zones in buildings)
    lake = lake_of(tmp_path, *(Episode(np.eye(len(own)), np.zeros(len(own)), obs_keys=own) for own in keys))
    ids = dict(Tokenizer.fit(lake).vocabulary.filter(role="obs").select("zone", "zone_id").rows())
    assert ids == {"zone_1": 1, "zone_2": 2, "attic": 1, "hall": 3, "kitchen": 2, "zone_99": 4}


def test_what_cannot_be_tokenized_is_named(tmp_path):
    lake = lake_of(tmp_path, Episode({"x": [1.0], "camera": np.zeros((1, 2, 2), np.uint8)}, [0.5]))
    with pytest.raises(DataError, match=r"obs_camera.*drop_obs=\['camera'\]"):
        Tokenizer.fit(lake)
    with pytest.raises(DataError, match="Did you mean 'camera'"):
        Tokenizer.fit(lake, drop_obs=["camra"])
    assert first_window(lake, Tokenizer.fit(lake, drop_obs=["camera"]))["attention_mask"].sum() == 2


def test_layouts_with_other_objectives_are_masked_not_mistaken(tmp_path):
    lake = lake_of(tmp_path, episode(5), episode(6, rewards=np.ones(6)))
    with pytest.warns(UserWarning, match="no energy, comfort reward"):
        (batch,) = WindowDataset(lake, Tokenizer.fit(lake), batch_size=2, sampling="sweep")
    assert sorted(zip(batch["time_mask"].sum(1).tolist(), batch["reward_mask"].tolist(), strict=True)) == [
        (5, [True] * 3),
        (6, [False, False, True]),
    ]


def test_an_edited_tokenizer_is_saved_as_json_and_checked(tmp_path):
    lake = lake_of(tmp_path, episode())
    tokenizer = Tokenizer.fit(lake, gamma=0.5, drop_obs=["zone_1_occupant_count"])
    tokenizer.vocabulary = tokenizer.vocabulary.with_columns(pl.col("feature_id") + 100 * (pl.col("key") == "hour"))
    tokenizer.save(tmp_path / "tokens.json")
    window = first_window(lake, Tokenizer.load(tmp_path / "tokens.json"))
    assert_same(window, first_window(lake, tokenizer))
    assert window["feature_ids"][0, 0] > 100
    with pytest.raises(DataError, match="share a token"):
        tokenizer.vocabulary = tokenizer.vocabulary.with_columns(feature_id=5)
    for content, cause in ((json.dumps({"format": 9}), "format version 9"), ("{", "not a saved tokenizer")):
        (tmp_path / "tokens.json").write_text(content)
        with pytest.raises(DataError, match=f"tokens.json: .*{cause}"):
            Tokenizer.load(tmp_path / "tokens.json")


@pytest.mark.parametrize("kernel", ["numpy", "numba"])
def test_a_large_float64_meter_keeps_every_reading_apart(tmp_path, kernel):
    meter = 1e9 + 5 * np.arange(60)
    lake = lake_of(tmp_path, Episode({"outdoor_temperature": meter % 7, "meter": meter}, {"valve": meter % 3}))
    Tokenizer.fit(lake).save(tmp_path / "tokens.json")
    tokenizer = Tokenizer.load(tmp_path / "tokens.json")
    values = first_window(lake, tokenizer, length=60, kernel=kernel)["feature_values"][:, 1]
    np.testing.assert_allclose(values, (meter - meter.mean()) / meter.std(), atol=1e-5)
    live = LiveWindow(tokenizer, ["outdoor_temperature", "meter"], ["valve"], 1)
    assert live.observe([0, meter[7]])["feature_values"][0, 0, 1] == values[7]


def test_an_axis_is_no_zone(tmp_path):
    actions = np.array([[0.0, -100], [1, 100]])
    for keys, ranges in (
        (["force_z_1", "force_z_2"], [(0, 1), (-100, 100)]),
        (["z1_damper", "z2_damper"], [(-100, 100)] * 2),
    ):
        tokenizer = Tokenizer.fit(lake_of(tmp_path, Episode([0.0, 1], actions, action_keys=keys)))
        assert tokenizer.vocabulary.filter(role="action").select("low", "high").rows() == ranges


@pytest.mark.parametrize("key", ["B1.OAT", "AHU-2_OA-T", "OaTemp", "OSA Temp (degF)", "T_out", "Outside_Air_Temp"])
def test_a_management_system_s_abbreviations_are_understood(tmp_path, key):
    keys = ["boiler_out_temp", key, "VAV-10_ZN-T", "VAV-11_ZN-T", "zone_1_temp"]
    lake = lake_of(tmp_path, Episode(np.arange(15.0).reshape(3, 5), np.zeros(3), obs_keys=keys))
    with warnings.catch_warnings(action="error"):
        tokenizer = Tokenizer.fit(lake, normalize=False)
    ids = tokens(tokenizer)
    assert first_window(lake, tokenizer, 1)["context"][0] == 3.5
    assert len({ids[name][0] for name in keys[2:]}) == 1 and len({ids[name][1] for name in keys[2:]}) == 3
    # A model that was trained without them keeps the context that it knows.
    tokenizer.save(path := tmp_path / "tokens.json")
    path.write_text(path.read_text().replace(',\n  "abbreviations": true', ""))
    assert first_window(lake, Tokenizer.load(path), 1)["context"][0] == (3.5 if key == "Outside_Air_Temp" else 0)


def test_a_context_without_weather_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="B1.XQ7, ZN-T reads as the outdoor temperature.*rename_columns"):
        Tokenizer.fit(named(tmp_path, ["B1.XQ7", "ZN-T"]))


@pytest.mark.parametrize(
    "call",
    [
        lambda lake, huge: Tokenizer.fit(huge),
        lambda lake, huge: WindowDataset(huge, Tokenizer.fit(lake)),
        lambda lake, _: Tokenizer.fit(lake, bins=2**32),
        lambda lake, _: Tokenizer.fit(lake, horizon=10**9),
        lambda lake, _: Tokenizer.fit(lake, vocab_size=10**10),
        lambda lake, _: WindowDataset(lake, length=10**9),
        lambda lake, _: WindowDataset(lake, Tokenizer.fit(lake), length=10**7),
        lambda lake, _: WindowDataset(lake, batch_size=10**9),
        lambda lake, _: LiveWindow(Tokenizer.fit(lake), ["x"], ["a"], 10**9),
    ],
)
def test_what_is_past_a_limit_is_refused_at_once(tmp_path, call):
    lakes = (lake_of(tmp_path, Episode({"x": [0.0, 1]}, {"a": [-top, top]})) for top in (1.0, 3e38))
    with pytest.raises(ValueError, match="limit of"):
        call(*lakes)
