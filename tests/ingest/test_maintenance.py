from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trajlake.ingest import Writer, compact, ingest, remove, vacuum, verify
from trajlake.loader import WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import assert_tidy
from support import assert_same, episode, files_in, lake_of, save, trajlake


def flip(path, where=0.3):
    content = bytearray(Path(path).read_bytes())
    content[int(where * len(content))] ^= 1
    Path(path).write_bytes(content)


@pytest.mark.parametrize("folder", ["steps", "episodes", "_meta/stats", "_meta/details"])
def test_a_damaged_file_is_named_never_served_and_can_be_mended(tmp_path, cache, folder):
    save(tmp_path / "in/a.npz", 2000)
    ingest(tmp_path / "in", tmp_path / "lake")
    Lake(tmp_path / "lake").save("all")
    (path,) = (tmp_path / "lake" / folder).rglob("*.parquet")
    flip(path)
    done = trajlake("verify", tmp_path / "lake")
    assert done.returncode == 1 and str(path) in done.stdout
    for use in {"steps": [WindowDataset, list, lambda lake: lake.steps().collect()], "_meta/stats": [Lake.stats]}.get(
        folder, [WindowDataset]
    ):
        with pytest.raises(DataError, match=f"{path.name} is damaged"):
            use(Lake(tmp_path / "lake"))
    verify(tmp_path / "lake", drop_damaged=True)
    assert ingest(tmp_path / "in", tmp_path / "lake", rescan=True).added == 1
    assert_tidy(tmp_path / "lake")


def test_a_damaged_or_missing_commit_is_not_read_as_a_smaller_lake(tmp_path):
    path = Path(lake_of(tmp_path, episode()).path)
    flip(path / "_meta/commits/0000000001.json")
    with pytest.raises(DataError, match=r"1.json is damaged"):
        Lake(path)
    (path / "_meta/commits/0000000001.json").unlink()
    with pytest.raises(DataError, match=r"1.json is missing"):
        Lake(path)


def test_remove_spares_readers_until_the_vacuum(tmp_path):
    lake = lake_of(tmp_path, *(episode(steps, final_obs=np.full(5, steps)) for steps in (10, 20, 30)))
    lake.filter("length < 25").save("short")
    doomed = lake.filter("length = 20").episodes()["episode_id"]
    with pytest.raises(DataError, match="'short'"):
        remove(lake.path, doomed)
    assert remove(lake.path, doomed, force=True) == 1
    assert sorted((len(item), item.final_obs[0]) for item in Lake(lake.path)) == [(10, 10), (30, 30)]
    assert len(Lake(lake.path, "short")) == 1 and sum(map(len, lake)) == 60
    assert vacuum(lake.path) > 0 and files_in(f"{lake.path}/_meta/retired") == []
    assert_tidy(lake.path)
    with pytest.raises(DataError, match="open it again"):
        list(lake)


def test_compaction_changes_nothing_but_the_files(tmp_path, cache):
    with Writer(tmp_path / "lake") as writer:
        for seed in range(105):  # Past a checkpoint.
            writer.add(episode(20 + seed % 3, seed, labels={"n": seed} if seed % 2 else {}))
            writer.commit()
    (tmp_path / "lake/_meta/commits/0000000050.json").unlink()  # Only the checkpoint has it now.
    before = Lake(tmp_path / "lake")
    before.boost(pl.col("n") > 50, 2).save("boosted")
    pending, running = before.steps(), iter(WindowDataset(before, length=8, batch_size=4))
    assert compact(before.path) == (105, 1)
    after = Lake(before.path)
    assert after.episodes().equals(before.episodes()) and Lake(before.path, "boosted").episodes()["weight"].sum() == 132
    assert pending.collect().sort("episode_id", "step").equals(after.steps().collect().sort("episode_id", "step"))
    vacuum(before.path)
    assert_same(next(running), next(iter(WindowDataset(after, length=8, batch_size=4))))
