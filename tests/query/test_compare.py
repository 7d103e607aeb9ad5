import numpy as np
import polars as pl
import pytest

from trajlake.schema import DataError, Episode

from support import lake_of


def lake_with(folder, rows):
    return lake_of(
        folder, *(Episode([0], [0], {"a": [r], "b": [-r]}, labels={"policy": p, "site": s}) for p, s, r in rows)
    )


def test_means_are_of_the_groups_that_hold_both(tmp_path):
    base = [("base", 1, 10), ("base", 2, 100), ("base", 3, 1000)]
    new = [("new", 1, 11), ("new", 1, 13), ("new", 1, 15), ("new", 2, 107), ("new", 4, 5), ("lone", 4, 0)]
    table = lake_with(tmp_path, base + new).compare("policy", baseline="base", within="site")
    assert table.columns == ["policy", "objective", "groups", "mean", "baseline", "difference", "low", "high"]
    assert table.rows() == [
        ("lone", "a", 0, None, None, None, None, None),
        ("lone", "b", 0, None, None, None, None, None),
        ("new", "a", 2, 60, 55, 5, 3, 7),
        ("new", "b", 2, -60, -55, -5, -7, -3),
    ]


@pytest.mark.parametrize("within", ["site", ()])
def test_the_interval_is_seeded_and_as_wide_as_theory_says(tmp_path, within):
    base, gain = np.random.default_rng(0).normal(size=(2, 200)) * [[10], [1]]
    rows = [(p, s, r) for p, returns in ((0, base), (1, base + gain)) for s, r in enumerate(returns)]
    table = lake_with(tmp_path, rows).compare("policy", baseline=0, within=within)
    error = (gain.var() if within else base.var() + (base + gain).var()) ** 0.5 / 200**0.5
    expected = gain.mean() + np.array([-1.96, 1.96]) * error
    assert table.select("low", "high").row(0) == pytest.approx(expected, abs=0.15 * error)
    assert table.equals(lake_with(tmp_path, rows[::-1]).compare("policy", baseline="0", within=within))


def test_one_episode_of_each_gives_no_interval(tmp_path):
    table = lake_with(tmp_path, [("x", 1, 1), ("y", 1, 3)]).compare("policy", baseline="x")
    assert table.select("difference", "low", "high").row(0) == (2, None, None)


def test_unequal_lengths_are_warned_of_and_a_wrong_baseline_is_named(sample):
    with pytest.warns(UserWarning, match="noisy differ in length"):
        sample.keep_steps((pl.col("policy") != "noisy") | (pl.col("step") < 9)).compare("policy", baseline="random")
    with pytest.raises(DataError, match="Did you mean 'rule_based'"):
        sample.compare("policy", baseline="rulebased")
    with pytest.raises(DataError, match="nothing to compare"):
        sample.filter("policy = 'noisy'").compare("policy", baseline="noisy")
