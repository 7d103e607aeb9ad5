from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from trajlake.ingest import Writer
from trajlake.query import Lake
from trajlake.schema import Episode

from support import files_in, lake_of

AWKWARD = ['it\'s "x"', "../..", "a/b", "a=b", "50%25", "^a.*$", "größe 温度", "007", "12e45678", "a.b", "*", " "]


def test_awkward_keys_and_labels_stay_text(tmp_path):
    root = tmp_path / "deep/lake [1] 100%"
    with Writer(root, partition_by=["^k/..=$"]) as writer:
        for seed, text in enumerate(AWKWARD):
            obs = np.full((3, len(AWKWARD)), float(seed))
            writer.add(Episode(obs, np.ones(3), np.ones(3), obs_keys=AWKWARD, labels={"^k/..=$": text, "ab": "x"}))
    lake = Lake(root)
    assert all(name.startswith("deep/lake [1] 100%/") for name in files_in(tmp_path))
    assert {item.labels["^k/..=$"]: item.obs[0, 0] for item in lake} == {text: n for n, text in enumerate(AWKWARD)}
    assert lake.stats(quantiles=[0.5]).table["feature"][: len(AWKWARD)].to_list() == [f"obs_{key}" for key in AWKWARD]
    assert lake.steps().collect()["obs_a.b"].sum() == 3 * sum(range(len(AWKWARD)))
    assert len(lake.top_k(1, by="return_total", within="^k/..=$")) == len(AWKWARD)
    lake.save("../up")
    assert len(Lake(root, "../up").add_labels(n=pl.len()).audit()) > 0


@given(st.data())
def test_any_episode_round_trips_with_its_dtypes(tmp_path_factory, data):
    steps = data.draw(st.integers(1, 5))
    dtypes = st.sampled_from(
        ["bool", "uint8", "int8", "uint16", "int32", "uint64", "int64", "float16", "float32", "float64"]
    )
    shapes = st.sampled_from([(), (2,), (1, 1), (2, 3, 2)])
    obs = {key: data.draw(npst.arrays(data.draw(dtypes), (steps + 1, *data.draw(shapes)))) for key in "ab"}
    extras = {"note": np.array(data.draw(st.lists(st.text("aé,", max_size=3), min_size=steps, max_size=steps)))}
    original = Episode(obs, np.arange(steps), extras=extras)
    (stored,) = lake_of(tmp_path_factory.getbasetemp(), original)
    assert stored.layout == original.layout
    for name in original.final_columns:
        assert stored.columns[name].tobytes() == original.columns[name].tobytes()
        assert stored.final_columns[name].tobytes() == original.final_columns[name].tobytes()
    assert stored.extras["note"].tolist() == extras["note"].tolist()


def test_each_float_column_gets_the_encoding_that_packs_it(tmp_path):
    rng = np.random.default_rng(0)
    obs = {"drifting": 20 + rng.normal(0, 0.01, 5000).cumsum(), "held": rng.uniform(15, 30, 1000).repeat(5)}
    lake = lake_of(tmp_path, Episode(obs, np.zeros(5000)))
    (path,) = Path(lake.path).glob("steps/*/*.parquet")
    group = pq.read_metadata(path).row_group(0)
    assert ["BYTE_STREAM_SPLIT" in group.column(index).encodings for index in (2, 3)] == [True, False]
    assert np.array_equal(pl.read_parquet(path)["obs_held"], obs["held"])
