"""Several lakes as one, and the ids of episodes that meet."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trajlake.ingest import Writer, export, ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import counting, files_in, lake_of, save


def firsts(lake):
    return sorted(item.obs[0, 0] for item in lake)


def test_paths_selections_and_views_are_read_as_one_and_nothing_is_copied(tmp_path, cache):
    a = lake_of(tmp_path, counting(4, labels={"n": 1}), counting(4, 10, labels={"n": 2}))
    b, before = lake_of(tmp_path, counting(2, 100, labels={"kind": "b"})), files_in(tmp_path)
    both = Lake.concat({"one": a.filter("n = 2").boost(pl.col("n") == 2, 5), "two": b.path}, label="site")
    rows = both.episodes().sort("site").select("site", "n", "kind", "weight", "return_total").rows()
    assert rows == [("one", 2, None, 5, 50), ("two", None, "b", 1, 203)] and files_in(tmp_path) == before
    assert both.stats().table.filter(feature="obs_0")["mean"].item() == pytest.approx(253 / 6)
    nested = Lake.concat([both.with_columns(obs_0="-obs_0"), a.filter("n = 1").cut(2)])
    assert firsts(nested) == [-101, -11, 1, 3] and nested.sql("SELECT SUM(obs_0) FROM steps").item() == 10 - 253
    for call in (lambda: both.save("x"), lambda: both.add_labels(k="length"), both.refresh):
        with pytest.raises(DataError, match="read-only"):
            call()


def test_labels_that_cannot_be_joined_are_refused(tmp_path):
    a, b = (lake_of(tmp_path, counting(2, n, labels={"k": k})) for n, k in enumerate((1, "one")))
    with pytest.raises(DataError, match="'k' holds number"):
        Lake.concat([a, b])
    with pytest.raises(DataError, match="label 'k' of its own"):
        Lake.concat({"x": a}, label="k")
    assert Lake.concat([a], label="site").episodes()["site"].item() == Path(a.path).name


def test_an_episode_that_is_given_twice_counts_once_unless_a_label_tells_them_apart(tmp_path):
    lake = lake_of(tmp_path, counting(3), counting(3, 10))
    assert Lake.concat([lake.filter("return_total > 9"), lake]).episodes().equals(lake.episodes())
    assert Lake.concat({"a": lake, "b": lake}).episodes()["episode_id"].n_unique() == 4


def two_views(folder):
    lake = lake_of(folder, counting(4))
    return [lake.with_columns(obs_0=f"obs_0 * {factor}").cut(2) for factor in (10, 100)]


def two_readings_of_one_file(folder):
    save(folder / "run.npz", 4, observations=np.arange(20.0).reshape(4, 5), other=np.arange(20.0).reshape(4, 5) + 50)
    for name in ("observations", "other"):
        ingest(folder / "run.npz", folder / name, keys={"obs": name})
    return [Lake(folder / "observations"), Lake(folder / "other")]


@pytest.mark.parametrize("way", ["concat", "one writer", "two writers", "export", "exports ingested"])
@pytest.mark.parametrize(("make", "expected"), [(two_views, [10, 30, 100, 300]), (two_readings_of_one_file, [0, 50])])
def test_episodes_with_different_steps_never_share_an_id(tmp_path, make, expected, way):
    lakes, path = make(tmp_path), tmp_path / "all"
    if way == "export":
        export([item for lake in lakes for item in lake], path)
    elif way == "exports ingested":
        for number, lake in enumerate(lakes):
            export(lake, tmp_path / str(number))
        for _ in range(2):
            ingest([tmp_path / "0", tmp_path / "1"], path)
    elif way != "concat":
        for group in [lakes * 2] if way == "one writer" else [[lake] for lake in lakes * 2]:
            with Writer(path) as writer:
                for item in (item for lake in group for item in lake):
                    writer.add(item)
    united = Lake.concat(lakes) if way == "concat" else Lake(path)
    assert firsts(united) == expected and united.episodes()["episode_id"].is_unique().all()
