import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trajlake.ingest import Writer, compact, ingest, remove, vacuum, verify
from trajlake.loader import WindowDataset
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError
from trajlake.schema.format import transaction

from support import assert_same, episode, files_in, in_order, lake_of, python, save, trajlake

# Forks once for each call that changes the disk, and the child dies by SIGKILL just before that call.
CRASH = """
import os, shutil, signal, sys
from trajlake.ingest import compact, ingest
folder, job = sys.argv[1:]
for step in range(1000):
    lake = shutil.copytree(f"{folder}/lake", f"{folder}/crashed/{step}")
    if (child := os.fork()) == 0:
        calls = iter(range(1000))
        def fatal(call):
            return lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == step else call(*a, **k)
        os.fsync, os.link, os.rename, os.unlink = map(fatal, (os.fsync, os.link, os.rename, os.unlink))
        compact(lake) if job == "compact" else ingest(f"{folder}/in", lake, replace=True, workers=1)
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""


def assert_tidy(path):
    lake = Lake(path)
    assert files_in(f"{path}/_meta/staging") == [] and verify(path) == []
    assert (
        sorted(pl.read_parquet(f"{path}/episodes/*.parquet")["episode_id"]) == lake.episodes()["episode_id"].to_list()
    )
    assert len(pl.read_parquet(f"{path}/steps/*/*.parquet")) == lake.episodes()["length"].sum()


@pytest.mark.parametrize(("job", "after"), [("replace", [11, 20, 30]), ("compact", [10, 20])])
def test_a_kill_at_each_step_of_a_commit(tmp_path, job, after):
    for name, steps in (("a", 10), ("b", 20)):
        save(tmp_path / f"in/{name}.npz", steps)
        ingest(tmp_path / "in", tmp_path / "lake")
    save(tmp_path / "in/a.npz", 11)
    save(tmp_path / "in/c.npz", 30)
    python(CRASH, tmp_path, job)
    crashed, commits = list((tmp_path / "crashed").iterdir()), set()
    for path in crashed:
        lake = Lake(path)
        commits.add(selection_of(lake).snapshot.manifest.commit)
        assert sorted(map(len, lake)) == (after if selection_of(lake).snapshot.manifest.commit == 3 else [10, 20])
        compact(path) if job == "compact" else ingest(tmp_path / "in", path, replace=True)
        assert sorted(map(len, Lake(path))) == after
        assert_tidy(path)
    assert len(crashed) > 20 and commits == {2, 3}


def test_a_full_disk_leaves_the_last_commit(tmp_path):
    save(tmp_path / "in/a.npz")
    ingest(tmp_path / "in", tmp_path / "lake")
    save(tmp_path / "in/b.npz", 20_000)
    code = """
import resource, sys
from trajlake.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
sys.exit(main(sys.argv[1:]))
"""
    done = python(code, "ingest", tmp_path / "in", "--into", tmp_path / "lake", "--skip-bad", check=False)
    assert done.returncode == 1 and "last commit" in done.stderr and "Traceback" not in done.stderr
    assert len(Lake(tmp_path / "lake")) == 1
    assert_tidy(tmp_path / "lake")
    assert ingest(tmp_path / "in", tmp_path / "lake").added == 1


def test_concurrent_ingests_all_land_once(tmp_path):
    for run, number in itertools.product(range(4), range(5)):
        save(tmp_path / f"run{run}/{number}.npz", seed=5 * run + number)
    save(tmp_path / "common/a.npz", seed=99)
    command = [sys.executable, "-m", "trajlake.cli", "ingest", "--into", tmp_path / "lake", tmp_path / "common"]
    running = [subprocess.Popen([*command, tmp_path / f"run{run}"], stdout=subprocess.DEVNULL) for run in range(4)]
    assert [process.wait(200) for process in running] == [0] * 4
    assert len(Lake(tmp_path / "lake")) == 21
    assert_tidy(tmp_path / "lake")


def test_a_writer_that_loses_the_race_commits_after_the_winner(tmp_path, monkeypatch):
    claim = transaction.Transaction._claim

    def overtaken(*args):
        monkeypatch.undo()
        ingest(tmp_path / "in/a.npz", tmp_path / "lake")
        return claim(*args)

    save(tmp_path / "in/a.npz", 10)
    save(tmp_path / "in/b.npz", 20)
    monkeypatch.setattr(transaction.Transaction, "_claim", overtaken)
    report = ingest(tmp_path / "in", tmp_path / "lake")
    assert (report.added, report.known, sorted(map(len, Lake(tmp_path / "lake")))) == (1, 1, [10, 20])
    assert_tidy(tmp_path / "lake")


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
    assert [(len(item), item.final_obs[0]) for item in Lake(lake.path)] == [(10, 10), (30, 30)]
    assert len(Lake(lake.path, "short")) == 1 and sum(map(len, lake)) == 60
    with pytest.raises(DataError, match="have left the lake"):
        lake.save("late")
    assert vacuum(lake.path) > 0 and files_in(f"{lake.path}/_meta/retired") == []
    assert_tidy(lake.path)
    with pytest.raises(DataError, match="open it again"):
        list(lake)


def test_compaction_changes_nothing_but_the_files(tmp_path, cache):
    with Writer(tmp_path / "lake") as writer:
        for seed in range(105):  # Past a checkpoint.
            writer.add(episode(20 + seed % 3, seed, labels={"n": seed} if seed % 2 else {}))
            writer.commit()
    before = Lake(tmp_path / "lake")
    before.boost(pl.col("n") > 50, 2).save("boosted")
    pending, running = before.steps(), iter(WindowDataset(before, length=8, batch_size=4))
    assert compact(before.path) == (105, 1)
    after = Lake(before.path)
    assert after.episodes().equals(before.episodes()) and Lake(before.path, "boosted").episodes()["weight"].sum() == 132
    assert pending.collect().sort("episode_id", "step").equals(after.steps().collect().sort("episode_id", "step"))
    vacuum(before.path)
    assert_same(next(running), next(iter(WindowDataset(after, length=8, batch_size=4))))


def test_a_killed_recorder_loses_no_committed_episode_while_others_read(tmp_path):
    code = """
import itertools, sys
import numpy as np
from trajlake.ingest import Recorder
from trajlake.schema import StepRecord
recorder = Recorder(sys.argv[1], commit_seconds=0)
for t in itertools.count():
    recorder.push(StepRecord(sys.argv[2], np.array([t]), None, t, t - 1, t % 5 == 0, False, 0, str(t // 5), "s"))
    if t == 50:
        print(flush=True)
"""
    running = [
        subprocess.Popen([sys.executable, "-c", code, tmp_path / "lake", name], stdout=subprocess.PIPE) for name in "ab"
    ]
    try:
        assert all(process.stdout.readline() for process in running)
        lake = Lake(tmp_path / "lake")
        compact(lake.path)
        batch = next(iter(WindowDataset(lake, length=5, batch_size=8)))
        assert (batch["obs"] == batch["reward"]).all()
    finally:
        for process in running:
            os.kill(process.pid, signal.SIGKILL)
            process.communicate()
    later = lake.refresh()
    assert len(later) >= len(lake) >= 20 and set(later.episodes()["worker_uuid"]) == {"a", "b"}
    assert all(np.array_equal(item.obs[:, 0], item.rewards["total"]) and len(item) == 5 for item in later)
    vacuum(lake.path)
    assert_tidy(lake.path)


def test_a_lake_is_not_made_over_other_files(tmp_path):
    (tmp_path / "steps").mkdir()
    shutil.copy(__file__, tmp_path / "steps")
    with pytest.raises(DataError, match="not a lake but has files"):
        Writer(tmp_path)
    assert in_order(lake_of(tmp_path)) == []
