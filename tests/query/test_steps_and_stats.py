import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trajlake.query import Lake, quantiles, stats
from trajlake.query.lake import selection_of
from trajlake.query.parts import Part
from trajlake.schema import DataError, Episode
from trajlake.schema.format import segments

from support import counting, episode, lake_of, numbered_files, shared


def one(values, key="x", dtype=np.float32, **options):
    return Episode(np.array(values, dtype), np.zeros(len(values)), obs_keys=[key], **options)


def row(lake, name, **options):
    return lake.stats(**options).table.row(by_predicate=pl.col("feature") == name, named=True)


def test_statistics_of_a_real_selection_equal_numpy(hvac):
    chosen, columns = hvac.filter("climate = 'mixed'"), {}
    for source in chosen.episodes()["source"]:
        with np.load(shared("data/hvac") / source, allow_pickle=True) as file:
            for key, values in zip(file["state_keys"], file["observations"].T.astype(float), strict=True):
                columns.setdefault(f"obs_{key}", []).append(values)
    table = {name: rest for name, *rest in chosen.stats().table.rows()}
    for name, parts in columns.items():
        values = np.concatenate(parts)
        assert table[name] == pytest.approx(
            [len(values), values.mean(), values.std(), values.min(), values.max()], rel=1e-11
        )


@given(
    st.lists(st.lists(st.floats(-1e6, 1e6, width=32) | st.just(np.nan), min_size=1, max_size=6), min_size=1, max_size=5)
)
def test_merged_statistics_equal_those_of_all_known_values(tmp_path_factory, episodes):
    found = row(lake_of(tmp_path_factory.getbasetemp(), *map(one, episodes)), "obs_x", quantiles=[0.25])
    values = np.array([value for values in episodes for value in values if value == value])
    assert found["count"] == len(values)
    expected = (
        [values.mean(), values.std(), values.min(), values.max(), np.quantile(values, 0.25)]
        if len(values)
        else [None] * 5
    )
    assert [found[name] for name in ("mean", "std", "min", "max", "p25")] == pytest.approx(expected, abs=1e-6)


def test_pressure_keeps_its_spread_and_a_constant_has_none(tmp_path):
    assert row(lake_of(tmp_path, one([101_275, 101_375] * 5000)), "obs_x")["std"] == 50
    assert row(lake_of(tmp_path, one([0.1] * 7, dtype=float), one([0.1] * 3, dtype=float)), "obs_x")["std"] == 0


def test_statistics_read_no_steps(tmp_path):
    lake = lake_of(tmp_path, one([1, 3]))
    for path in Path(lake.path, "steps").rglob("*.parquet"):
        path.unlink()
    assert row(lake, "obs_x")["mean"] == 2


def test_quantiles_are_of_all_rows(tmp_path):
    lake = lake_of(tmp_path, one([0] * 98), one([5]), one([10]))
    found = row(lake, "obs_x", quantiles=[0.5, 0.995])
    assert (found["p50"], found["p99.5"]) == pytest.approx((0, 5 + 0.505 * 5))


@given(
    st.lists(st.sampled_from([0.0, 1.0, np.nan]) | st.floats(-9, 9), max_size=600),
    st.lists(st.floats(0, 1), min_size=1, max_size=2),
    st.integers(1, 40),
    st.sampled_from([np.array, np.sort]),
)
def test_quantiles_of_more_values_than_are_kept_are_numpys(values, levels, copies, order):
    values = order(np.concatenate([np.array(values) + n % 3 * n / 7 for n in range(copies)]))
    with mock.patch.object(quantiles, "_SAMPLE", 1):
        search = quantiles.QuantileSearch(np.array(levels), len(values) + 40, 1)
    while not search.is_done:
        for piece in np.array_split(values, 7):
            search.add(piece)
        search.end_pass()
    known = values[~np.isnan(values)]
    assert search.quantiles() == (np.quantile(known, levels).tolist() if len(known) else [None] * len(levels))


def test_quantiles_of_a_long_episode_take_less_memory_than_one_of_its_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(stats, "_QUANTILE_VALUES", 1)
    monkeypatch.setattr(segments, "_ROW_GROUP_BYTES", 1 << 20)
    steps, levels = 1_000_000, [0, 0.001, 0.5, 0.77, 1]
    obs, actions = np.random.default_rng(0).standard_cauchy(steps), np.arange(steps) % 1000 // 300
    obs[::7] = np.nan
    lake = lake_of(tmp_path, Episode({"x": obs}, actions))
    tracemalloc.start()
    table, peak = lake.stats(quantiles=levels).table, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < obs.nbytes / 3
    assert [row[-5:] for row in table.rows()] == [tuple(np.nanquantile(values, levels)) for values in (obs, actions)]


def test_features_pool_by_name_and_default_keys_never(tmp_path):
    named = [Episode([[1.0, 10.0]], [0], obs_keys=["a", "b"]), Episode([[30.0, 3.0]], [[0, 0]], obs_keys=["b", "a"])]
    means = dict(lake_of(tmp_path, *named).stats().table.select("feature", "mean").rows())
    assert (means["obs_a"], means["obs_b"]) == (2, 20)
    assert "action_0" not in means and sum(name.startswith("action_0@l") for name in means) == 2


def test_steps_unite_layouts_and_follow_the_selection(tmp_path):
    images = [Episode({"x": [9], "im": np.ones((1, 2, width), np.uint8)}, [0.0]) for width in (2, 3)]
    lake = lake_of(tmp_path, one([1, 2], dtype=np.uint8), one([0.1], dtype=float), one([7], "y"), *images)
    steps = lake.steps().collect()
    assert sorted(steps["obs_x"].drop_nulls()) == [0.1, 1, 2, 9, 9] and steps["obs_y"].null_count() == 5
    assert sorted(steps[name].dtype.shape for name in steps.columns if name.startswith("obs_im@")) == [(2, 2), (2, 3)]
    assert lake.filter("length = 2").sql("SELECT step, obs_x FROM steps WHERE step > 0").rows() == [(1, 2)]


def test_sql_joins_episodes_and_steps(sample):
    query = "SELECT policy, SUM(CAST(reward_energy AS DOUBLE)) FROM steps JOIN episodes USING (episode_id) GROUP BY 1"
    expected = sample.episodes().group_by("policy").agg(pl.col("return_energy").sum())
    assert dict(sample.sql(query).rows()) == pytest.approx(dict(expected.rows()))


def test_labels_from_steps_are_kept_and_selectable(tmp_path):
    lake = lake_of(tmp_path, one([1, np.nan, 3], labels={"old": "a"}), one([10, 20], labels={"old": "b"}))
    assert len(lake.with_labels(mean="AVG(obs_x)").filter("mean = 2")) == 1 and Lake(lake.path).labels == ["old"]
    lake.add_labels(first=pl.col("obs_x").first(), mean="AVG(obs_x)")
    Lake(lake.path).filter("first = 10").add_labels(old=pl.lit("c"))
    expected = [(1, 2, "a"), (10, 15, "c")]
    assert sorted(Lake(lake.path).episodes().select("first", "mean", "old").rows()) == expected
    assert sorted(pl.read_parquet(f"{lake.path}/episodes/*.parquet").select("first", "mean", "old").rows()) == expected
    for labels, cause in (
        ({"length": "COUNT(*)"}, "built-in"),
        ({"all": "obs_x"}, "many values"),
        ({"old": "AVG(obs_x)"}, "holds text"),
    ):
        with pytest.raises(DataError, match=cause):
            lake.add_labels(**labels)


def test_the_notebook_repr_keeps_text_as_text(tmp_path):
    page = lake_of(tmp_path, episode(labels={"<i>": "<b>x"}))._repr_html_()
    assert "&lt;i&gt;" in page and "<i>" not in page and "<b>x" not in page


def test_sums_of_narrow_numbers_have_64_bits_and_their_literals_still_match(tmp_path):
    steps = 35_040
    long = Episode(np.full(steps, 100_000, np.int32), np.zeros(steps), np.full(steps, -0.1, np.float32))
    lake, reward = lake_of(tmp_path, long, long, long), pl.col("reward_total")
    expected = pytest.approx((-0.3 * steps, 10_512_000_000), rel=1e-11)
    assert lake.sql("SELECT SUM(reward_total), SUM(obs_0) FROM steps WHERE reward_total = -0.1").row(0) == expected
    for engine in ("streaming", "in-memory"):
        sums = lake.steps().filter(reward == -0.1).group_by("layout").agg(reward.sum(), pl.sum("obs_0"))
        assert sums.collect(engine=engine).row(0)[1:] == expected
    labels = {"a": "SUM(reward_total)", "b": reward.clip(-np.inf, 0).sum(), "c": pl.col("obs_0").sum()}
    found = lake.with_labels(**labels).episodes().select(*labels).row(0)
    assert found == pytest.approx((-0.1 * steps, -0.1 * steps, 3_504_000_000), rel=1e-11)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_gap_is_null(tmp_path, dtype):
    lake = lake_of(tmp_path, one([0.1, np.nan, 3], dtype=dtype))
    assert lake.steps().collect()["obs_x"].to_list() == [0.1, None, 3]
    query = "SELECT COUNT(obs_x) a, SUM(obs_x) b, SUM(obs_x > 1) c, SUM(obs_x IS NULL) d FROM steps"
    assert lake.sql(query).row(0) == (2, 3.1, 1, 1)


@pytest.mark.parametrize("held", [1, 3000, 1 << 20])
def test_episodes_come_in_one_order(tmp_path, monkeypatch, held):
    monkeypatch.setattr("trajlake.query.waiting.HELD_BYTES", held)
    lake = numbered_files(tmp_path, [70, 3, 40, 90, 5, 60, 20])
    for source in (lake, lake.cut(25), lake.filter("length = 0")):
        episodes, steps = list(source), source.steps().collect()
        assert [(item.id, len(item)) for item in episodes] == source.episodes().select("episode_id", "length").rows()
        assert steps.select("episode_id", "step").rows() == [(e.id, t) for e in episodes for t in range(len(e))]
    assert lake.steps().collect()["obs_0"].to_list() == [value for item in lake for value in item.obs[:, 0]]
    assert "SORT" not in lake.steps().select(pl.sum("obs_0")).explain()


def test_the_first_steps_and_the_first_episode_are_read_alone(tmp_path, monkeypatch):
    lake, read, chunks = numbered_files(tmp_path, [200] * 6), [], Part.chunks
    monkeypatch.setattr(Part, "chunks", lambda part, names: read.extend(part.lengths) or chunks(part, names))
    assert lake.steps().head().collect()["episode_id"][0] == next(iter(lake)).id
    assert read == [200, 200]


def test_a_label_is_null_where_a_layout_lacks_its_column(tmp_path):
    lake, x = lake_of(tmp_path, one([7]), one([1, 2], "y")), pl.col("obs_x")
    labelled = lake.with_labels(hot=(x > 5).sum(), either=pl.coalesce(x, "obs_y").sum())
    assert labelled.episodes().sort("length").select("hot", "either").rows() == [(1, 7), (None, 3)]


def test_a_window_over_a_label_is_refused_where_it_would_see_one_episode(tmp_path):
    lake = lake_of(tmp_path, one([1, 1], labels={"site": "a"}), one([3, 3], labels={"site": "a"}))
    x = pl.col("obs_x")
    for call in (
        lambda: lake.with_labels(m=x.mean().over("site")),
        lambda: lake.with_labels(m="AVG(obs_x) OVER (PARTITION BY layout)"),
        lambda: lake.with_columns(obs_y=np.abs(x - x.mean().over("step", "site"))),
        lambda: lake.with_columns(obs_y=pl.col("length").sum().over(pl.col("site").str.head(1))),
        lambda: lake.keep_steps("obs_x >= AVG(obs_x) OVER (PARTITION BY site)"),
    ):
        with pytest.raises(DataError, match=r"cannot be taken over '(site|layout)'"):
            call()
    labelled = lake.with_labels(own=x.mean()).with_labels(m=pl.col("own").mean().over("site"))
    view = labelled.with_columns(obs_y=x.mean().over("site", "episode_id") - pl.col("m"))
    assert sorted(view.steps().collect()["obs_y"]) == [-1, -1, 1, 1]


def test_the_manifest_knows_which_labels_are_constants(tmp_path):
    lake = lake_of(tmp_path, one([1]), one([2, 3])).add_labels(site="'a'", floor="-1", n="COUNT(*)", top="MAX(obs_x)")
    lake.filter("length = 1").add_labels(top="5.0", site="'b'")
    constants = selection_of(lake.refresh()).snapshot.manifest.constants
    assert {name for name in constants if constants[name]} == {"site", "floor"}


def test_labels_take_expressions_over_episode_columns(tmp_path):
    rows = [("base", 1, 2), ("new", 1, 3), ("base", 2, 10), ("new", 2, 5)]
    lake = lake_of(tmp_path, *(one([r, r], rewards=[r, 0], labels={"policy": p, "site": s}) for p, s, r in rows))
    total = pl.col("return_total")
    labelled = lake.with_labels(
        share=total / total.filter(pl.col("policy") == "base").mean().over("site"),
        rate="return_total / length",
        mixed="SUM(obs_x) * site",
    )
    found = labelled.episodes().sort("site", "policy").select("share", "rate", "mixed").rows()
    assert found == [(1, 1, 4), (1.5, 1.5, 6), (1, 5, 40), (0.5, 2.5, 20)]
    with pytest.raises(DataError, match="Did you mean 'return_total'"):
        lake.with_labels(rate="return_totl / length")


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("is_view", [False, True])
def test_queries_on_steps_give_what_they_give_on_a_table_however_it_is_batched(tmp_path, monkeypatch, engine, is_view):
    monkeypatch.setattr("trajlake.query.steps._FIRST_BATCH_BYTES", 200)
    monkeypatch.setattr("trajlake.query.steps._FILE_COST_BYTES", 0)
    lake = lake_of(tmp_path, counting(30), counting(7, 30), counting(50, 37, extras={"x": np.ones(50)}))
    lake = lake.with_columns(obs_0=pl.col("obs_0") + 0).cut(50) if is_view else lake
    firsts = {30: 1.0, 7: 31.0, 50: 38.0}
    rows = [(step, firsts[length] + step) for length in lake.episodes()["length"] for step in range(length)]
    table = pl.DataFrame(rows, ["step", "obs_0"], orient="row")
    table = table.with_columns(action_0=-pl.col("obs_0"))
    for query in (
        lambda steps: steps.select("action_0", "step"),
        lambda steps: steps.filter(pl.col("obs_0") > 20).select("step").head(15),
        lambda steps: steps.select("obs_0").slice(25, 30),
        lambda steps: steps.with_row_index().select("index"),
        lambda steps: steps.select(pl.len()),
        lambda steps: steps.select("step").join(steps.group_by("step").agg(pl.sum("obs_0")), "step").sort("step"),
    ):
        assert query(lake.steps()).collect(engine=engine).equals(query(table.lazy()).collect())


def test_a_scan_reads_only_the_columns_that_it_needs(sample, monkeypatch):
    asked, chunks = set(), Part.chunks
    monkeypatch.setattr(Part, "chunks", lambda part, names: asked.update(names) or chunks(part, names))
    sample.steps().filter(pl.col("obs_hour") > 3).select(pl.sum("reward_total")).collect()
    assert asked == {"obs_hour", "reward_total"}
