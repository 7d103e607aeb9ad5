import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import ingest
from trajlake.loader import Samples, Take, Tokenizer, Transitions, WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import counting, episode, in_order, lake_of, picks


def taken(lake, *args, stats=None, **options):
    """Values and mask of every step of a lake."""
    batch = Samples(lake, {"x": Take(*args, **options)}, stats=stats, numpy=True)[:]
    return batch["x"], batch["x_mask"]


@settings(max_examples=120)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.booleans(), st.booleans()), min_size=1, max_size=3),
    st.sampled_from(["obs_0", "action_0", "step", "is_first", "is_last", "is_terminal", "length"]),
    st.lists(st.integers(-6, 6), min_size=1, max_size=4) | st.builds(range, st.integers(-4, 0), st.integers(1, 5)),
    st.sampled_from(["zero", "edge"]),
    st.booleans(),
)
def test_any_take_equals_a_slow_loop(tmp_path_factory, shapes, field, offsets, pad, final):
    made = [
        counting(steps, 10 * n, terminated=ended, final_obs=np.float64(-7) if has_final else None)
        for n, (steps, has_final, ended) in enumerate(shapes)
    ]
    lake, values, masks = lake_of(tmp_path_factory.getbasetemp(), *made), [], []
    for item in in_order(lake):
        rows = len(item) + (final and bool(item.final_columns) and field != "action_0")
        column = {
            "obs_0": [*item.obs[:, 0], -7],
            "action_0": item.actions[:, 0],
            "step": range(rows),
            "is_first": [t == 0 for t in range(rows)],
            "is_last": [t == rows - 1 for t in range(rows)],
            "is_terminal": [t == rows - 1 and item.terminated for t in range(rows)],
            "length": [len(item)] * rows,
        }[field]
        for start in range(len(item)):
            steps = [start + offset for offset in offsets]
            masks.append([0 <= t < rows for t in steps])
            values.append([column[min(max(t, 0), rows - 1)] if 0 <= t < rows or pad == "edge" else 0 for t in steps])
    found = taken(lake, field, offsets, pad=pad, final=final)
    assert (found[0].tolist(), found[1].tolist()) == (values, masks)


def test_shapes_and_dtypes_of_each_kind_of_field(tmp_path):
    obs = {"a": [1.0, 2], "b": [3, 4], "camera": np.full((2, 2, 3), 9, np.uint8)}
    item = Episode(obs, [1, 0], {"r": [5.0, 6]}, extras={"id": [2**60 + 1, 0]}, labels={"task": "größe", "seed": 3})
    lake = lake_of(tmp_path, item)
    expected = {
        "obs": ([1, 3], "float32"),
        "action": ([1], "int64"),
        "rtg": ([11], "float32"),
        "reward_total": (5, "float32"),
        "obs_camera": ([[9] * 3] * 2, "uint8"),
        "extra_id": (2**60 + 1, "int64"),
        ("obs_b", "reward_r", "obs_a"): ([3, 5, 1], "float32"),
        ("obs_a",): ([1], "float32"),
        "obs_?": ([1, 3], "float32"),
        "seed": (3, "int64"),
        "return_total": (11, "float64"),
        "is_first": (True, "bool"),
    }
    for field, (first, dtype) in expected.items():
        values, mask = taken(lake, field)
        assert (values[0].tolist(), values.dtype, mask.shape) == (first, dtype, (2,)), field
        assert taken(lake, field, [0])[0].shape == (2, 1, *values.shape[1:])
    assert taken(lake, "task")[0] == ["größe"] * 2 and Samples(lake, {"task": Take("task")})[0]["task"] == "größe"
    assert taken(lake, "obs_camera", dtype=torch.float16)[0].dtype == np.float16


def test_a_missing_label_or_column_is_masked(tmp_path):
    first = Episode({"a": [1.0], "b": [2.0]}, [0.0], labels={"task": "x", "seed": 0.5})
    lake = lake_of(tmp_path, first, Episode({"a": [3.0]}, [0.0]))
    has = [item.obs[0, 0] == 1 for item in in_order(lake)]
    for field, value, blank in (("task", "x", ""), ("seed", 0.5, 0), ("obs_b", 2, 0)):
        values, mask = taken(lake, field, pad="edge")
        assert (list(values), mask.tolist()) == ([value if h else blank for h in has], has)
    assert sorted(taken(lake, "obs", scale="minmax")[0].tolist()) == [[-1, 0], [1, 0]]


@given(
    st.lists(st.tuples(st.sampled_from(["ab", "a", "bc"]), st.sets(st.integers(0, 3))), min_size=1, max_size=3),
    st.sampled_from([0, (-1, 0, 2), (0, 1)]),
    st.sampled_from([{}, {"pad": "edge"}, {"scale": "standard"}, {"final": True}]),
)
def test_known_marks_exactly_the_values_that_were_read(tmp_path_factory, episodes, offsets, options):
    made = []
    for n, (keys, gaps) in enumerate(episodes):
        rows = 10.0 * n + np.arange(4.0)[:, None].repeat(len(keys), axis=1)
        rows[list(gaps), 0] = np.nan
        made.append(Episode(rows[:3], np.full(3, float(n)), obs_keys=list(keys), final_obs=rows[3]))
    lake = lake_of(tmp_path_factory.getbasetemp(), *made)
    samples, rows = Samples(lake, {"x": Take("obs", offsets, **options)}, numpy=True), 3 + ("final" in options)
    expected = [
        [
            [0 <= t < rows and key in keys and not (key == keys[0] and t in gaps) for key in samples.obs_keys]
            for t in start + np.array(offsets, ndmin=1)
        ]
        for keys, gaps in (episodes[int(item.actions[0, 0])] for item in in_order(lake))
        for start in range(3)
    ]
    batch = samples[:]
    can_miss = len({keys for keys, _ in episodes}) > 1 or any(t < rows for _, gaps in episodes for t in gaps)
    assert ("x_known" in batch) == can_miss
    if can_miss:
        assert batch["x_known"].tolist() == np.reshape(expected, batch["x"].shape).tolist()


def test_known_serves_single_columns_returns_and_streams_and_yields_its_name(tmp_path):
    first = Episode({"a": [1.0, np.nan]}, [0.0, 0], {"r": [1.0, 2]}, extras={"e": [np.nan, 1]})
    lake = lake_of(tmp_path, first, Episode({"a": [3.0]}, [0.0], {"s": [1.0]}))
    takes = {"a": Take("obs_a"), "e": Take("extra_e"), "g": Take("rtg"), "u": Take("action")}
    (batch,) = WindowDataset(lake, length=1, batch_size=4, sampling="sweep", takes=takes)
    found = zip(*(batch[f"{name}_known"].tolist() for name in "ae"), batch["g_known"].sum(1).tolist(), strict=True)
    assert sorted(found) == [(False, False, 0), (False, True, 1), (True, False, 1), (True, False, 1)]
    own = Samples(lake, {"a": Take("obs_a"), "a_known": Take("length")})[:]
    assert sorted(own["a_known"].tolist()) == [1, 2, 2]


def test_a_name_is_a_step_column_then_a_built_in_then_a_label_then_a_glob(tmp_path):
    labels = {"obs_a": 7, "is_first": 7, "obs_[ab]": 7, "time": 7}
    lake = lake_of(tmp_path, Episode({"a": [1.0], "b": [2.0]}, [0.0], labels=labels))
    found = [taken(lake, name)[0].tolist() for name in ("obs_a", "is_first", "obs_[ab]", "time", "obs_[ba]")]
    assert found == [[1], [True], [7], [7], [[1, 2]]]


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_scaling_uses_the_given_statistics_and_can_be_undone(tmp_path, scale):
    train, val = episode(50), episode(20, seed=1)
    takes = {"x": Take("obs", [-1, 0], scale=scale), "y": Take("action_zone_1_htg_setpoint", scale=scale)}
    samples = Samples(lake_of(tmp_path, val), takes, stats=lake_of(tmp_path, train).stats(), numpy=True)
    known, batch = train.obs.astype(float), samples[:]
    expected = (
        (val.obs - known.mean(0)) / known.std(0)
        if scale == "standard"
        else 2 * (val.obs - known.min(0)) / np.ptp(known, axis=0) - 1
    )
    np.testing.assert_allclose(batch["x"][:, 1], expected, atol=1e-6)
    assert batch["x"].dtype == np.float32 and not batch["x"][0, 0].any()
    offset, factor = samples.scaling["y"]
    np.testing.assert_allclose(batch["y"] * factor + offset, val.actions[:, 0], rtol=1e-6)


def test_a_constant_scales_to_zero_and_a_gap_stays_a_gap(tmp_path):
    lake = lake_of(tmp_path, Episode([[5.0, 1], [5, np.nan], [5, 3]], np.zeros(3)))
    for scale in ("standard", "minmax"):
        np.testing.assert_array_equal(taken(lake, "obs", scale=scale)[0], [[0, -1], [0, np.nan], [0, 1]])


STEPS = np.arange(48.0)
JITTER = np.random.default_rng(0).normal(size=48)


def readings(folder, *episodes):
    return lake_of(folder, *(Episode({"x": values}, np.zeros(len(values))) for values in episodes))


@pytest.mark.parametrize(
    "episodes",
    [
        [1.2e8 + STEPS / 4],
        [1.7e9 + 15 * STEPS[:4]],
        [2**40 + np.arange(48)],
        [47 + STEPS * 1e-7],
        [STEPS, 1.2e8 + STEPS / 4, 9e8 + STEPS * 1e6],
        [np.where(STEPS == 20, 0, 1.2e8 + STEPS / 4)],
        [STEPS, -1.2e8 + JITTER],
        [np.full(3, 1.2e8), np.full(3, 1.2e8 + 1)],
    ],
    ids=["meter", "clock", "counter", "position", "three meters", "a dropout", "a net meter", "one value each"],
)
def test_values_that_float32_would_ruin_are_refused(tmp_path, episodes):
    lake = readings(tmp_path, *episodes)
    for use in (
        WindowDataset,
        Samples,
        Transitions,
        lambda lake: taken(lake, "obs"),
        lambda lake: taken(lake, "obs_x"),
    ):
        with pytest.raises(DataError, match=r"of obs_x \([^)]*\) apart.*diff.*scale=.*dtype="):
            use(lake)


@pytest.mark.parametrize(
    "episodes",
    [
        [101_325 + 50 * JITTER, 101_325 + JITTER[:3] / 100],
        [np.where(STEPS < 40, 1e7 + JITTER / 10, 0)],
        [21 + JITTER * 1e-9],
        [21 + 5 * np.exp(-STEPS)],
        [1e7 + STEPS],
        [np.full(48, 1.2e8 + 0.25)],
        [1e8 * np.exp(JITTER), np.full(3, np.nan)],
    ],
    ids=["pressure", "a fan", "a held room", "settling", "exact in float32", "a constant", "joules"],
)
def test_ordinary_float64_values_are_taken(tmp_path, episodes):
    found = Samples(readings(tmp_path, *episodes))[:]["obs"].flatten()
    np.testing.assert_array_equal(np.sort(found), np.sort(np.concatenate(episodes)).astype(np.float32))


def test_each_way_out_of_float32_works(tmp_path):
    lake = readings(tmp_path, meter := 1.2e8 + STEPS / 4)
    assert taken(lake, "obs_x", dtype="float64")[0].tolist() == meter.tolist()
    np.testing.assert_allclose(taken(lake, "obs_x", scale="minmax")[0], np.linspace(-1, 1, 48), atol=1e-6)
    assert Samples(lake.with_columns(obs_x=pl.col("obs_x").diff()))[1:]["obs"].unique().tolist() == [0.25]
    assert len(Samples(lake.with_columns(obs_x=pl.col("obs_x").cast(pl.Float32)))[:]["obs"].unique()) == 2


def test_time_is_in_seconds(tmp_path):
    rows = "".join(f"2024-01-01T00:{minute:02}:00Z,{minute},0\n" for minute in (0, 15, 30))
    (tmp_path / "log.csv").write_text("time,obs,action\n" + rows)
    ingest(tmp_path / "log.csv", tmp_path / "lake")
    values, mask = taken(Lake(tmp_path / "lake"), "time", [0, 1], final=True)
    assert values.dtype == np.float64 and mask[:, 1].tolist() == [True, True, False]
    assert (
        values[0].tolist()
        == [1_704_067_200, 1_704_068_100]
        == [taken(Lake(tmp_path / "lake"), "start_time")[0][2], values[1, 0]]
    )


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["obs_a"], {"dtype": "int64"}, "'obs_a' has values .* int64"),
        (["obs_b"], {"dtype": "uint8"}, "'obs_b' has values .* uint8"),
        (["seed"], {"dtype": "int32"}, "cannot hold"),
        (["obs"], {"dtype": "bfloat16"}, "kind of number"),
        (["obs"], {"dtype": "int64", "scale": "minmax"}, "fractions"),
        (["obs"], {"pad": "egde"}, "Did you mean 'edge'"),
        (["obs_im"], {"scale": "standard"}, "no statistics"),
        (["obs_*"], {}, "obs_im cannot join"),
        ([["obs_a", "obs_c"]], {}, "No step column 'obs_c'"),
        (["extra_note"], {}, "str values"),
        (["task", [0, 1]], {}, "Leave out the offsets"),
        (["time"], {}, "no clock"),
        (["obs", range(10**9)], {}, "at most"),
        (["obs", 0.5], {}, "whole numbers"),
    ],
)
def test_what_cannot_be_taken_is_explained(tmp_path, arguments, options, message):
    obs = {"a": [1.5], "b": [300], "im": np.zeros((1, 2, 2))}
    lake = lake_of(tmp_path, Episode(obs, [0], extras={"note": np.array(["x"])}, labels={"seed": 0.5, "task": "x"}))
    with pytest.raises(ValueError, match=message):
        taken(lake, *arguments, **options)


def test_takes_hold_in_a_stream_and_in_its_state(tmp_path):
    lake = lake_of(tmp_path, counting(3, labels={"task": "x"}))
    takes = {"task": Take("task"), "x": Take("obs_0", -1, pad="edge", scale="minmax")}
    dataset = WindowDataset(
        lake, Tokenizer.fit(lake), length=1, batch_size=4, sampling="sweep", takes=takes, compact=True
    )
    (batch,) = dataset
    assert (batch["task"], batch["x"].tolist()) == (["x", "x", "x", ""], [-1, -1, 0, 0]) and picks([batch])[3] == (
        -1,
        0,
    )
    assert dataset.tokenizer.expand(batch)["task"] == batch["task"]
    state = WindowDataset(lake, takes=takes).state_dict()
    for other, cause in (
        ({"takes": takes | {"x": Take("obs_0", -1)}}, "takes was"),
        (
            {"takes": takes, "stats": lake_of(tmp_path, counting(9), counting(3, labels={"task": "x"})).stats()},
            "other statistics",
        ),
    ):
        with pytest.raises(DataError, match=cause):
            WindowDataset(lake, **other).load_state_dict(state)
