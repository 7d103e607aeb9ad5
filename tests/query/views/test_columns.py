import warnings

import numpy as np
import polars as pl
import pytest

from trajlake.ingest import Writer
from trajlake.query import Lake
from trajlake.schema import DataError, Episode

from support import files_in, lake_of

pytestmark = pytest.mark.filterwarnings("error")
X, NAN = pl.col("obs_x"), np.nan


def made(x, final=None, rewards=None, **options):
    x = np.array(x, np.float32)
    rewards = rewards or {"a": np.ones(len(x)), "b": 10 * np.ones(len(x))}
    return Episode({"x": x}, {"u": np.arange(len(x))}, rewards, final_obs=final and {"x": final}, **options)


def column(lake, name):
    """By episode, shortest first."""
    return [episode.columns[name].tolist() for episode in sorted(lake, key=len)]


def same(found, expected):
    np.testing.assert_equal(found, expected)


@pytest.fixture
def two(tmp_path):
    return lake_of(tmp_path, made([1, 2], 3, labels={"price": 2}), made([10, 20, 60], 100, labels={"price": 5}))


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (X.shift(1), [[NAN, 1], [NAN, 10, 20]]),
        (X.shift(-1), [[2, NAN], [20, 60, NAN]]),
        (X.cum_sum(), [[1, 3], [10, 30, 90]]),
        (X - X.mean(), [[-0.5, 0.5], [-20, -10, 30]]),
        (X.rolling_mean(2), [[NAN, 1.5], [NAN, 15, 40]]),
        (X.rolling_sum_by("step", "2i"), [[1, 3], [10, 30, 80]]),
        (X.max().over(pl.col("step") // 2), [[2, 2], [20, 20, 60]]),
        (X.map_batches(lambda s: s - s[0], return_dtype=pl.Float32), [[0, 1], [0, 10, 50]]),
        (pl.sum_horizontal(pl.col("^.*_(x|a)$")), [[2, 3], [11, 21, 61]]),
        (pl.sum_horizontal(pl.selectors.float()), [[23, 24], [32, 42, 82]]),
        ("LAG(obs_x) OVER (ORDER BY step)", [[NAN, 1], [NAN, 10, 20]]),
        ("next_obs_x * price", [[4, 6], [100, 300, 500]]),
        ("length - step", [[2, 1], [3, 2, 1]]),
        ("1.5", [[1.5, 1.5], [1.5, 1.5, 1.5]]),
    ],
)
def test_an_expression_sees_one_episode(two, expr, expected):
    same(column(two.with_columns(obs_y=expr), "obs_y"), expected)


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (2 * X, [6, 200]),
        (X.diff(), [1, 40]),
        (pl.col("action_u").shift(1), [1, 2]),
        (X.shift(-1), [NAN, NAN]),
        (pl.col("next_obs_x"), [NAN, NAN]),
        (X - X.mean(), [NAN, NAN]),
    ],
)
def test_a_derived_observation_has_a_final_value_where_one_fits(two, expr, expected):
    same([e.final_columns["obs_y"].item() for e in sorted(two.with_columns(obs_y=expr), key=len)], expected)


def test_a_view_changes_neither_the_lake_nor_its_source(two):
    before = files_in(two.path)
    two.with_columns(reward_a=X).cut(1).stats()
    assert files_in(two.path) == before and two.episodes()["return_a"].sort().to_list() == [2, 3]


def test_the_total_follows_the_objectives(two):
    def returns(lake):
        return (
            lake.episodes().sort("length").select(pl.col("^return_.*$").name.replace("return_", "")).row(0, named=True)
        )

    assert returns(two.with_columns(reward_c=X)) == {"total": 25, "a": 2, "b": 20, "c": 3}
    assert returns(two.with_columns(reward_a=X, reward_total=-X)) == {"total": -3, "a": 3, "b": 20}
    assert returns(two.with_columns(reward_total="reward_a - reward_b")) == {"total": -18}
    assert returns(two.drop_columns("reward_b")) == {"total": 2, "a": 2}
    assert returns(two.drop_columns("reward_?")) == {"total": 22}
    assert returns(two.drop_columns("reward_*")) == {"total": None}
    assert returns(two.rename_columns({"reward_a": "reward_b", "reward_b": "reward_a"})) == {
        "total": 22,
        "a": 20,
        "b": 2,
    }
    assert returns(two.rename_columns({"reward_a": "extra_a"})) == {"total": 20, "b": 20}


@pytest.mark.parametrize(
    "rewards",
    [{"a": [1, 1], "b": [1, 1], "total": [5, 5]}, {"a": [1, 1], "b": [1, -1], "total": [3, -1]}, {"total": [5, 5]}],
)
def test_a_total_that_is_no_plain_sum_must_be_set_with_the_objectives(tmp_path, rewards):
    lake = lake_of(tmp_path, made([7, 1], rewards=rewards))
    with pytest.raises(DataError, match="Set the objectives and reward_total"):
        lake.with_columns(reward_a=X)
    assert column(lake.with_columns(reward_a=X, reward_total=2 * X), "reward_total") == [[14, 2]]
    assert column(lake.with_columns(obs_y=X), "reward_total") == [rewards["total"]]


def test_a_weighted_total_stays_through_a_rename_and_forbids_a_drop(two):
    weighted = two.with_columns(reward_a=X, reward_total="2 * obs_x + reward_b")
    assert column(weighted.rename_columns({"reward_a": "reward_c"}), "reward_total") == [[12, 14], [30, 50, 130]]
    with pytest.raises(DataError, match="not the plain sum of reward_a, reward_b"):
        weighted.drop_columns("reward_b")


def test_episodes_without_rewards_get_them(tmp_path):
    view = lake_of(tmp_path, Episode({"x": [1.0, 2.0]}, [0, 0])).with_columns(reward_warm=X > 1)
    assert view.episodes().select("return_total", "return_warm").rows() == [(1, 1)]


def test_a_dead_sensor_earns_nothing_unless_it_is_filled_first(tmp_path):
    lake = lake_of(tmp_path, made([1, NAN, NAN, 9, 2, 3], terminated=True))
    comfort = pl.when(X > 5).then(-1).otherwise(0)
    with pytest.warns(UserWarning, match="Left out 2 steps of 6, where reward_c"):
        view = lake.with_columns(reward_c=comfort)
    columns = ("first_step", "length", "return_c", "terminated", "truncated")
    assert view.episodes().select(columns).rows() == [(0, 1, 0, False, True), (3, 3, -1, True, False)]
    filled = lake.with_columns(obs_x=X.forward_fill()).with_columns(reward_c=comfort)
    assert column(filled, "obs_x") == [[1, 1, 1, 9, 2, 3]] and filled.labels == []
    same(column(lake.with_columns(obs_y=X.is_null(), obs_z=1 / (X - 1)), "obs_z")[0][:2], [NAN, NAN])


def test_the_last_step_has_no_next_observation_without_a_final_one(tmp_path):
    lake = lake_of(tmp_path, made([1, 2, 3]), made([5, 6, 7], 8))
    with pytest.warns(UserWarning, match="1 step of 6"):
        view = lake.with_columns(action_next=pl.col("next_obs_x").cast(pl.Int8))
    assert column(view, "action_next") == [[2, 3], [6, 7, 8]] and len(view.layouts) == 1
    assert (
        sorted(e.final_obs.item() for e in view) == [3, 8] and next(iter(view)).columns["action_next"].dtype == np.int8
    )


def test_files_of_one_layout_keep_one_and_small_integers_do_not_wrap(tmp_path):
    for x in ([3, 1], [3, 200, 0]):
        with Writer(tmp_path) as writer:
            writer.add(Episode({"x": np.array(x, np.uint8)}, np.zeros(len(x))))
    view = Lake(tmp_path).with_columns(obs_y=pl.when(X > 0).then(X - 5), obs_z=(X == 0.1))
    same(column(view, "obs_y"), [[-2, -4], [-2, 195, NAN]])
    assert len(view.layouts) == 1


def test_a_float32_sentinel_equals_its_literal(tmp_path):
    lake = lake_of(tmp_path, made([-999.9, 1]))
    for expr in (X.replace(-999.9, None), "NULLIF(obs_x, -999.9)"):
        same(column(lake.with_columns(obs_x=expr), "obs_x"), [[NAN, 1]])


def test_text_and_tensors_are_derived_too(tmp_path):
    images = np.arange(16, dtype=np.uint8).reshape(4, 2, 2)
    lake = lake_of(tmp_path, Episode({"im": images}, [0, 1, 2]))
    word = pl.when(pl.col("step") > 0).then(pl.lit("é"))
    view = lake.with_columns(obs_next=pl.col("next_obs_im"), obs_copy="obs_im", extra_word=word).cut(2)
    first = view.episode(view.episodes()["episode_id"][0])
    same(first.columns["obs_next"], images[1:3])
    same(first.final_columns["obs_copy"], images[2])
    assert view.steps().collect()["extra_word"].to_list() == [None, "é", "é"]


def test_renamed_and_dropped_columns_keep_their_values_and_statistics(tmp_path):
    lake = lake_of(tmp_path, Episode({"B1.OAT": [1.0, 3, 5], "a[0]": [0, 0, 0], "a0": [7, 7, 7]}, [0, 0]))
    view = lake.rename_columns({"obs_B1.OAT": "obs_outdoor"}).drop_columns("obs_a[0]")
    assert next(iter(view)).final_obs.tolist() == [5, 7]
    assert view.stats().table.select("feature", "mean").rows() == [("obs_outdoor", 2), ("obs_a0", 7), ("action_0", 0)]
    with pytest.raises(DataError, match=r'"obs_B1\.OAT" needs double quotes'):
        lake.with_columns(obs_y="obs_B1.OAT + 1")


def test_over_several_layouts_only_a_new_observation_may_be_absent(tmp_path):
    other = Episode({"z": [4.0]}, {"u": [0]}, {"a": [1.0]})
    lake = lake_of(tmp_path, made([1, 2]), other)
    assert lake.with_columns(obs_y=X).steps().collect()["obs_y"].sort().to_list() == [None, 1, 2]
    for name in ("reward_c", "reward_a", "reward_total", "action_u", "action_v", "obs_z"):
        with pytest.raises(DataError, match=f"{name} cannot .* layout {other.layout.id} lacks obs_x"):
            lake.with_columns(**{name: X})
    assert column(lake.with_columns(reward_a=pl.col("^obs_[xz]$")), "reward_a") == [[4], [1, 2]]
    converted = lake.with_columns(obs_x=-X, reward_b="reward_b / 2")
    assert converted.episodes().sort("length").select("return_b", "return_total").rows() == [(None, 1), (10, 12)]
    with pytest.raises(DataError, match=r"no layout has all.*lacks obs_.*lacks obs_"):
        lake.with_columns(reward_c="obs_x + obs_z")
    united = lake.rename_columns({"obs_z": "obs_x"}).stats().table
    assert united.filter(feature="obs_x")["max"].item() == 4


def test_only_the_selected_episodes_are_computed(tmp_path):
    lake = lake_of(tmp_path, made([1]), made([1000, 1000]))
    assert column(lake.filter("length = 1").with_columns(obs_y=X.cast(pl.Int8)), "obs_y") == [[1]]
    with pytest.raises(DataError, match="obs_y: conversion"):
        lake.with_columns(obs_y=X.cast(pl.Int8))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda lake: lake.with_columns(obs_y="obs_xx"), "Did you mean 'obs_x'"),
        (lambda lake: lake.with_columns(obs_y=pl.col("^obs_q.*$")), "No column"),
        (lambda lake: lake.with_columns(y=X), "needs a role"),
        (lambda lake: lake.with_columns(obs_X=X), "letter case"),
        (lambda lake: lake.with_columns(obs_y=X, obs_z="obs_y"), "same call"),
        (lambda lake: lake.with_columns(obs_y=X.head(1)), "one value for each step"),
        (lambda lake: lake.with_columns(obs_y=X.filter(X > 1)), "one value for each step"),
        (lambda lake: lake.with_columns(obs_y=X.implode()), "one value for each step"),
        (lambda lake: lake.with_columns(obs_y=pl.col("^reward_.*$")), "one value for each step"),
        (lambda lake: lake.with_columns(reward_c=pl.lit("x")), "one number for each step"),
        (lambda lake: lake.with_columns(reward_c=X.shift(9)), "leaves no step: reward_c is missing"),
        (lambda lake: lake.drop_columns("obs_q*"), "No step column matches 'obs_q"),
        (lambda lake: lake.drop_columns("obs_*"), "no observation"),
        (lambda lake: lake.drop_columns("action_u"), "no action"),
        (lambda lake: lake.drop_columns("reward_total"), "only with all the objectives"),
        (lambda lake: lake.rename_columns({"obs_q": "obs_y"}), "No step column 'obs_q'"),
        (lambda lake: lake.rename_columns({"reward_a": "reward_b"}), "appears twice"),
        (lambda lake: lake.rename_columns({"obs_x": "x"}), "needs a role"),
        (lambda lake: lake.keep_steps("obs_x"), "true or false"),
        (lambda lake: lake.keep_steps("obs_x < 0"), "leaves no step"),
        (lambda lake: lake.filter("length = 0").cut(2), "empty"),
        (lambda lake: lake.cut(2).filter("length = 2").add_labels(n="COUNT(*)"), "does not take a view"),
    ],
)
def test_a_mistake_fails_at_the_call_with_its_cause(two, call, cause):
    with warnings.catch_warnings(action="ignore"), pytest.raises(DataError, match=cause):
        call(two)


def test_naming_the_only_reward_keeps_the_total_without_a_warning(tmp_path):
    view = lake_of(tmp_path, made([7], rewards={"total": [5]})).rename_columns({"reward_total": "reward_cost"})
    assert view.episodes().select("return_total", "return_cost").rows() == [(5, 5)]
