import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest

from trajlake.ingest import Writer, compact, ingest, vacuum
from trajlake.loader import WindowDataset
from trajlake.query import Lake
from trajlake.query.lake import selection_of
from trajlake.schema import DataError
from trajlake.schema.format import transaction

from reading import assert_tidy
from support import in_order, lake_of, needs_fork, needs_rlimit, python, save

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
        os.fsync, os.link, os.replace, os.unlink = map(fatal, (os.fsync, os.link, os.replace, os.unlink))
        compact(lake) if job == "compact" else ingest(f"{folder}/in", lake, replace=True, workers=1)
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""


@needs_fork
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


@needs_rlimit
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
            process.kill()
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
