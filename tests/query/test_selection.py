import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.query import Lake, pareto
from trajlake.schema import DataError, Episode

from support import lake_of

OBJECTIVES = ["return_energy", "return_comfort"]


def ids(lake):
    return lake.episodes()["episode_id"].to_list()


def scored(folder, points, **labels):
    return lake_of(
        folder,
        *(
            Episode(
                [0],
                [0],
                {"abc"[i]: [float(v)] for i, v in enumerate(point)},
                labels={k: v[n] for k, v in labels.items()},
            )
            for n, point in enumerate(points)
        ),
    )


def slow_front(points):
    return [p for p in points if not any(q != p and all(a >= b for a, b in zip(q, p, strict=True)) for q in points)]


@given(
    st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[st.integers(0, 4)] * n), min_size=1, max_size=14)),
    st.integers(1, 15),
)
def test_pareto_equals_peeling_fronts_by_hand(tmp_path_factory, points, k):
    lake, by = scored(tmp_path_factory.getbasetemp(), points), [f"return_{name}" for name in "abc"[: len(points[0])]]
    assert sorted(lake.pareto(by).episodes()[by].rows()) == sorted(slow_front(points))
    chosen, left = lake.pareto(by, k=k).episodes()[by].rows(), list(points)
    assert len(chosen) == min(k, len(points))
    while chosen:
        front = slow_front(left)
        assert len([p for p in chosen if p in front]) == min(len(front), len(chosen))
        chosen, left = [p for p in chosen if p not in front], [p for p in left if p not in front]


def test_the_shortcut_for_large_lakes_drops_no_point_of_the_front():
    x, y = np.random.default_rng(0).integers(0, 60, (2, 3000)).astype(float)
    y = (y - x) // 3
    expected = [not ((x >= a) & (y >= b) & ((x > a) | (y > b))).any() for a, b in zip(x, y, strict=True)]
    assert pareto.front([x, y], np.arange(3000)).tolist() == np.flatnonzero(expected).tolist()


def test_the_last_front_keeps_its_ends_and_its_loneliest_point(tmp_path):
    lake = scored(tmp_path, [(0, 10), (1, 9), (2, 8), (6, 4), (10, 0), (0, 0)])
    assert sorted(lake.pareto(["return_a", "return_b"], k=3).episodes()["return_a"]) == [0, 6, 10]


def test_true_pareto_and_the_old_union_on_the_real_data(hvac):
    office = hvac.filter(pl.col("building") == "officesmall")
    points = office.episodes()[OBJECTIVES].rows()
    assert sorted(office.pareto(OBJECTIVES).episodes()[OBJECTIVES].rows()) == sorted(slow_front(points))
    energy, comfort = np.array(points).T
    mixed = sum((values - values.mean()) / (values.std() + 1e-6) for values in (energy, comfort))
    expected = {
        int(n)
        for values in (energy, comfort, mixed)
        for n in np.argsort(-values, kind="stable")[: round(0.8 * 34) // 3]
    }
    assert ids(office.top_union(0.8, by=OBJECTIVES)) == [ids(office)[n] for n in sorted(expected)]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from("xy")), min_size=1, max_size=12),
    st.integers(1, 5) | st.floats(0.01, 1),
)
def test_top_k_equals_sorting_each_group_with_ties_by_id(tmp_path_factory, rows, k):
    lake = scored(tmp_path_factory.getbasetemp(), [row[:1] for row in rows], group=[row[1] for row in rows])
    expected = []
    for group in lake.episodes().partition_by("group"):
        ranked = sorted(group.select(-pl.col("return_a"), "episode_id").rows())
        expected += [name for _, name in ranked[: k if isinstance(k, int) else max(1, round(k * len(ranked)))]]
    assert ids(lake.top_k(k, by="return_a", within=["group"])) == sorted(expected)


def test_within_keeps_the_building_that_a_plain_top_k_drops(hvac):
    assert "warehouse" not in hvac.top_k(0.8, by="return_energy").episodes()["building"]
    kept = hvac.top_k(0.8, by=pl.col("return_energy") / pl.col("length"), within="building").episodes()
    assert "warehouse" in kept["building"] and 35_040 in kept["length"]


def test_nan_and_missing_scores_rank_last(tmp_path):
    lake = scored(tmp_path, [(1, 1), (2, 0), (9,)])
    assert lake.top_k(2, by="return_b").episodes()["return_a"].sort().to_list() == [1, 2]
    assert lake.top_k(1, by=pl.col("return_b") / pl.col("return_b")).episodes()["return_a"].to_list() == [1]
    assert len(lake.pareto(["return_a", "return_b"])) == 2 and len(lake.pareto(["return_a", "return_b"], k=3)) == 3


@pytest.mark.parametrize("k", [0, -1, 0.0, 5.0, float("nan"), True, "3"])
def test_a_senseless_k_is_an_error(sample, k):
    for select in (sample.top_k, sample.top_union, lambda k, by: sample.pareto(by, k=k)):
        with pytest.raises(ValueError, match="k must be"):
            select(k, by="return_energy")


def test_a_misspelt_column_suggests_the_nearest(sample):
    calls = (
        lambda: sample.top_k(1, by="return_enrgy"),
        lambda: sample.filter(pl.col("return_enrgy") > 0),
        lambda: sample.filter("return_enrgy > 0"),
        lambda: sample.sql("SELECT return_enrgy FROM episodes"),
    )
    for call in calls:
        with pytest.raises(DataError, match="Did you mean 'return_energy'"):
            call()


def test_half_a_condition_is_never_applied(sample):
    with pytest.raises(DataError):
        sample.filter("policy = 'noisy' climate = 'hot'")


def test_a_saved_selection_keeps_its_episodes_and_weights(tmp_path):
    lake = scored(tmp_path, [(1,), (2,), (3,)])
    boosted = lake.boost(lake.top_k(2, by="return_a"), 3).boost(pl.col("return_a") > 2, 2).filter("return_a > 1")
    for _ in range(2):
        boosted.save("best")
    assert dict(Lake(lake.path, "best").episodes().select("return_a", "weight").rows()) == {2: 3, 3: 6}
    assert lake.episodes()["weight"].to_list() == [1, 1, 1]
    with pytest.raises(DataError, match="overwrite"):
        lake.save("best")
    with pytest.raises(DataError, match="Did you mean 'best'"):
        Lake(lake.path, "bets")


def test_an_empty_selection_chains(sample):
    empty = sample.filter("length < 0").top_k(1, by="length", within="policy").pareto(OBJECTIVES)
    assert (len(empty), len(empty.stats().table), len(empty.steps().collect())) == (0, 0, 0)
    assert "episodes: 0 of 34" in repr(empty)
