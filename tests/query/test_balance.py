import numpy as np
import polars as pl
import pytest

from trajlake.ingest import compact, export, ingest
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError

from support import counting, lake_of


@pytest.fixture
def lake(tmp_path):
    sites = [("a", 4), ("a", 12), ("b", 2), ("c", 6), (None, 1)]
    return lake_of(tmp_path, *(counting(n, 100 * i, labels={"site": s} if s else {}) for i, (s, n) in enumerate(sites)))


def shares(lake, by="site"):
    rows = lake.episodes()
    mass = selection_of(lake).balanced((rows["weight"] * rows["length"]).to_numpy())
    return dict(rows.with_columns(share=mass / mass.sum()).group_by(by).agg(pl.col("share").sum()).rows())


def test_shares_hold_after_later_selections_views_saving_and_export(lake, tmp_path):
    assert shares(lake.balance("site")) == pytest.approx(dict.fromkeys(["a", "b", "c", None], 0.25))
    balanced = lake.balance("site", {"a": 1, "b": 3, "c": 4, None: 9}).filter("site IS NOT NULL")
    balanced.cut(3).save("x")
    export(balanced, tmp_path / "exported")
    ingest(tmp_path / "exported", tmp_path / "merged")
    later = (balanced.boost(pl.col("length") == 4, 7), balanced.filter("length != 12"), Lake(lake.path, "x"))
    for some in (*later, Lake(tmp_path / "exported"), Lake(tmp_path / "merged")):
        assert shares(some) == pytest.approx({"a": 0.125, "b": 0.375, "c": 0.5}) and "site" in some.labels
    assert Lake(tmp_path / "exported").episodes().equals(balanced.episodes())
    assert selection_of(balanced).fingerprint != selection_of(balanced.balance("site")).fingerprint


def test_each_member_of_a_concatenation_is_balanced_within_its_own_steps(lake, tmp_path):
    other = lake_of(tmp_path, counting(75, labels={"site": "d"}))
    expected = dict.fromkeys(["a", "b", "c", None], 1 / 16) | {"d": 0.75}
    assert shares(Lake.concat([lake.balance("site"), other])) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"a": 1, "bb": 1}, "Did you mean 'b'"), ({"a": 1}, "shares lacks"), ({"a": 0}, "must be above zero")],
)
def test_shares_must_name_every_group(lake, given, cause):
    with pytest.raises(ValueError, match=cause):
        lake.balance("site", given)


def test_an_export_keeps_weights_through_a_compaction(lake, tmp_path):
    boosted = lake.boost(pl.col("site") == "a", 2.5)
    export(boosted, path := tmp_path / "exported")
    ingest(lake_of(tmp_path, counting(3, 7)).path, path)
    compact(path)
    assert sorted(Lake(path).episodes()["weight"]) == [1, 1, 1, 1, 2.5, 2.5]


def test_statistics_by_group(lake):
    table = lake.stats(by="site", quantiles=[0.5]).table
    assert table.columns[:2] == ["site", "feature"] and table["site"].unique(maintain_order=True).to_list() == [
        *"abc",
        None,
    ]
    values = np.concatenate([np.arange(1, 5), np.arange(101, 113)])
    expected = (16, values.mean(), values.std(), 1, 112, np.median(values))
    assert table.filter(site="a", feature="obs_0").row(0)[2:] == pytest.approx(expected)
    with pytest.raises(DataError, match="Did you mean 'site'"):
        lake.stats(by="sites")
