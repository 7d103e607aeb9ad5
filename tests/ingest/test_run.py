import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from trajlake.cli import SAMPLE, main
from trajlake.ingest import Writer, cluster, ingest, run, tasks
from trajlake.query import Lake
from trajlake.schema import DataError
from trajlake.schema.format import segments

from reading import FLAT, OBS, REWARDS, write
from support import LABELS, OBS_KEYS, arrays, files_in, in_order, python, save, shared


def test_every_real_file_comes_back_bit_for_bit(hvac):
    assert (len(hvac), hvac.episodes()["length"].sum(), len(hvac.layouts)) == (39, 180_192, 3)
    rows = {row["episode_id"]: row for row in hvac.episodes().iter_rows(named=True)}
    for stored in hvac:
        with np.load(shared("data/hvac") / stored.source, allow_pickle=True) as file:
            assert (stored.obs.tobytes(), stored.actions.tobytes()) == (
                file["observations"].tobytes(),
                file["actions"].tobytes(),
            )
            assert (stored.obs_keys, stored.action_keys) == (list(file["state_keys"]), list(file["action_keys"]))
            for key, name in {"total": "rewards", "energy": "rewards_energy", "comfort": "rewards_comfort"}.items():
                assert stored.rewards[key].tobytes() == file[name].tobytes()
                assert rows[stored.id][f"return_{key}"] == pytest.approx(file[name].sum(dtype=float), rel=1e-12)
        assert stored.source.startswith("TrajectoryData_{building}/{climate}/{policy}/".format(**stored.labels))


def test_ids_depend_on_content_alone(tmp_path, sample):
    for number, path in enumerate(sorted(SAMPLE.rglob("*.npz"), reverse=True)):
        shutil.copy(path, tmp_path / f"{number}.npz")
    ingest(str(tmp_path / "*.npz"), tmp_path / "lake", workers=1)
    assert Lake(tmp_path / "lake").episodes()["episode_id"].equals(sample.episodes()["episode_id"])


def test_a_process_pool_gives_the_same_lake(tmp_path, sample):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        ingest(SAMPLE, tmp_path, labels=LABELS, executor=pool)
    assert Lake(tmp_path).episodes().equals(sample.episodes())


@pytest.mark.parametrize(
    "changes",
    [
        {"actions": np.arange(48.0), "action_keys": None},
        {"observations": np.ones((49, 5), np.float32)},
        {"rewards": np.ones((48, 1))},
        {"state_keys": np.array([key.encode() for key in OBS_KEYS])},
        {"state_keys": np.array([key.encode() for key in OBS_KEYS], object)},
        {"observations": np.asfortranarray(np.arange(240.0).reshape(48, 5)).astype(">f8")},
    ],
)
def test_shapes_that_broke_the_old_loader(tmp_path, changes):
    saved = save(tmp_path / "a.npz", 48, **changes)
    ingest(tmp_path / "a.npz", tmp_path / "lake")
    (stored,) = Lake(tmp_path / "lake")
    assert stored.obs_keys == OBS_KEYS
    assert np.array_equal(stored.obs, saved["observations"][:48])
    assert np.array_equal(stored.actions, saved["actions"].reshape(48, -1))
    assert np.array_equal(stored.rewards["total"], saved["rewards"].reshape(48))
    assert (stored.final_obs is not None) == (len(saved["observations"]) == 49)


def test_missing_keys_default_to_positions_and_total_to_the_sum(tmp_path):
    saved = save(tmp_path / "a.npz", state_keys=None, rewards=None)
    ingest(tmp_path / "a.npz", tmp_path / "lake")
    (stored,) = Lake(tmp_path / "lake")
    assert stored.obs_keys == ["0", "1", "2", "3", "4"]
    assert np.array_equal(stored.rewards["total"], saved["rewards_energy"].astype(float) + saved["rewards_comfort"])


def _with(values, row, value):
    values[row] = value
    return values


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rewards_energy": _with(np.ones(60), 7, np.nan)}, "'reward_energy' is nan in row 7"),
        ({"actions": _with(np.ones((60, 2)), (9, 1), np.inf)}, "'action_zone_1_clg_setpoint' is inf in row 9"),
        ({"actions": np.ones((59, 2))}, "'rewards' has 60 rows but 'actions' has 59"),
        ({"observations": np.ones((62, 5))}, "'observations' has 62 rows"),
        ({"state_keys": np.array(["a", "b"])}, "2 obs keys name 5 columns"),
        ({"state_keys": np.array(list("abcda"))}, "'a' appears twice"),
        ({"state_keys": np.array(list("abcdA"))}, "differ only in letter case"),
        ({"Actions": np.ones((60, 2))}, "differ only in letter case"),
        ({"observations": np.ones((60, 5), complex)}, "not real numbers"),
        ({"actions": None}, "no actions found"),
        (arrays(0), "empty"),
    ],
)
def test_a_bad_file_is_named_and_the_good_ones_land(tmp_path, changes, cause):
    first, last = save(tmp_path / "in/a.npz", seed=1), save(tmp_path / "in/c.npz", seed=2)
    save(tmp_path / "in/b.npz", **changes)
    with pytest.raises(DataError, match=rf"b\.npz: .*{cause}"):
        ingest(tmp_path / "in", tmp_path / "lake")
    returns = dict(Lake(tmp_path / "lake").episodes().select("source", "return_total").iter_rows())
    assert returns == pytest.approx(
        {"a.npz": first["rewards"].sum(dtype=float), "c.npz": last["rewards"].sum(dtype=float)}
    )
    report = ingest(tmp_path / "in", tmp_path / "lake", skip_bad=True)
    assert (report.added, report.known, [path for path, _ in report.rejected]) == (
        0,
        2,
        [(tmp_path / "in/b.npz").as_posix()],
    )


def test_a_large_file_that_goes_bad_late_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "_SMALL_FILE_BYTES", 10_000)
    monkeypatch.setattr(segments, "_ROW_GROUP_BYTES", 2_000)
    save(tmp_path / "in/a.npz", 500, rewards=_with(np.ones(500), 499, np.nan))
    good = save(tmp_path / "in/b.npz", 500, seed=1)
    assert ingest(tmp_path / "in", tmp_path / "lake", skip_bad=True).added == 1
    lake = Lake(tmp_path / "lake")
    assert np.array_equal(in_order(lake)[0].obs, good["observations"])
    np.testing.assert_allclose(
        lake.stats().table["std"][:5], good["observations"].astype(float).std(axis=0), rtol=1e-12
    )
    assert files_in(tmp_path / "lake/_meta/staging") == []


def test_known_files_are_passed_over_and_moved_ones_named(tmp_path):
    save(tmp_path / "in/a.npz")
    shutil.copy(tmp_path / "in/a.npz", tmp_path / "in/copy.npz")
    report = ingest(tmp_path / "in", tmp_path / "lake")
    assert (report.added, report.known, report.moved) == (1, 1, [(tmp_path / "in/copy.npz").as_posix()])
    save(tmp_path / "in/b.npz", seed=1)
    report = ingest(tmp_path / "in", tmp_path / "lake")
    assert (report.added, report.known) == (1, 2)
    assert "copy.npz" in str(report)


def test_a_changed_file_is_rejected_unless_replaced(tmp_path):
    save(tmp_path / "in/a.npz")
    save(tmp_path / "in/b.npz", seed=1)
    ingest(tmp_path / "in", tmp_path / "lake")
    save(tmp_path / "in/a.npz", 30)
    with pytest.raises(DataError, match=r"a\.npz: .*changed.*--replace"):
        ingest(tmp_path / "in", tmp_path / "lake")
    Lake(tmp_path / "lake").save("all")
    report = ingest(tmp_path / "in", tmp_path / "lake", replace=True)
    assert (report.added, report.replaced) == (1, 1)
    assert sorted(Lake(tmp_path / "lake").episodes()["length"]) == [30, 60]
    assert Lake(tmp_path / "lake", "all").episodes()["length"].to_list() == [60, 60]


def test_replace_keeps_content_that_was_only_renamed(tmp_path):
    save(tmp_path / "in/latest.npz")
    ingest(tmp_path / "in", tmp_path / "lake")
    (tmp_path / "in/latest.npz").rename(tmp_path / "in/old.npz")
    save(tmp_path / "in/latest.npz", 30)
    ingest(tmp_path / "in", tmp_path / "lake", replace=True)
    assert sorted(Lake(tmp_path / "lake").episodes()["length"]) == [30, 60]


def test_the_same_name_in_another_folder_is_another_file(tmp_path):
    for seed in (0, 1):
        save(tmp_path / f"run{seed}/a.npz", seed=seed)
        ingest(tmp_path / f"run{seed}", tmp_path / "lake", replace=True)
    assert len(Lake(tmp_path / "lake")) == 2


def test_files_that_are_not_trajectories_are_counted_unless_named(tmp_path):
    save(tmp_path / "a.npz")
    np.savez(
        tmp_path / "norm_stats.npz", obs_mean=np.ones(5), obs_std=np.ones(5), act_mean=np.ones(5), act_std=np.ones(5)
    )
    (tmp_path / "progress.csv").write_text("episode,mean_reward\n1,2.5\n")
    (tmp_path / "._a.npz").write_bytes(b"\0\5\26\7")
    (tmp_path / "index_cache.json").write_text("{}")
    for added in (1, 0):  # The second time the lake lies among the sources.
        report = ingest(tmp_path, tmp_path / "lake")
        assert (report.added, len(report.passed_over), report.rejected) == (added, 4, [])
    for name in ("norm_stats.npz", "progress.csv", "._a.npz", "index_cache.json"):
        with pytest.raises(DataError, match=name):
            ingest(tmp_path / name, tmp_path / "lake")


def test_a_dry_run_says_how_it_would_read_and_writes_nothing(tmp_path):
    report = ingest(SAMPLE, tmp_path / "lake", dry_run=True)
    assert (report.added, report.steps) == (34, 34 * 432)
    assert "observations [46]" in str(report) and "observations [31]" in str(report)
    assert not (tmp_path / "lake").exists()


def test_partitions_are_fixed_when_the_lake_is_made(tmp_path):
    with pytest.raises(DataError, match="'bilding'"):
        ingest(SAMPLE, tmp_path, labels=LABELS, partition_by=["bilding"])
    ingest(SAMPLE, tmp_path, labels=LABELS, partition_by=["building", "climate"])
    assert len(list(tmp_path.glob("steps/layout=*/building=*/climate=*"))) == 5
    with pytest.raises(DataError, match="partitioned by building, climate"):
        ingest(SAMPLE, tmp_path, labels=LABELS, partition_by=["policy"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "{length}/**"}, "built-in"),
        ({"labels": "{Return_energy}/**"}, "built-in"),
        ({"labels": "{a}/{A}/**"}, "letter case"),
        ({"labels": "{a}/*"}, "does not match"),
        ({"labels": "*/*"}, "braces"),
        ({"format": "npzz"}, "Did you mean 'npz'"),
        ({"keys": {"obs": "observatons"}}, "Did you mean 'observations'"),
        ({"keys": {"actoin": "a"}}, "Did you mean 'action'"),
        ({"workers": 0}, "workers"),
    ],
)
def test_wrong_options_are_explained(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        ingest(SAMPLE, tmp_path, **options)


def test_ingesting_and_querying_never_load_torch(tmp_path):
    code = """
import sys
from trajlake.cli import SAMPLE, main
main(["ingest", str(SAMPLE), "--into", sys.argv[1]])
assert "polars" not in sys.modules  # It would hang in a forked recorder.
main(["audit", sys.argv[1]])
print("torch" in sys.modules)
"""
    assert python(code, tmp_path).stdout.endswith("False\n")


def test_a_failed_first_ingest_leaves_nothing(tmp_path):
    save(tmp_path / "a.npz", actions=None)
    with pytest.raises(DataError, match="no actions"):
        ingest(tmp_path / "a.npz", tmp_path / "deep/lake")
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


def test_a_lake_made_meanwhile_with_other_partitions_takes_nothing(tmp_path, monkeypatch):
    def overtaken(*args):
        Writer(tmp_path, partition_by=["climate"]).close()
        return tasks.run_task(*args)

    monkeypatch.setattr(cluster, "run_task", overtaken)
    with pytest.raises(DataError, match="made meanwhile, partitioned by climate"):
        ingest(SAMPLE, tmp_path, workers=1)
    assert len(Lake(tmp_path)) == 0


def test_a_dry_run_gives_every_array_a_fate_even_of_a_known_file(tmp_path, capsys):
    sides = {f"side_{n}": REWARDS for n in range(9)} | {"short": OBS[:2], "seed": 3, "junk": OBS, "step": range(5)}
    marks = {"next_obs": OBS + 2, "timeouts": True, "obs_names": ["x", "y"], "policy": ["a"] * 5}
    command = ["ingest", str(write(tmp_path / "a.npz", FLAT | sides | marks)), "--into", str(tmp_path / "lake")]
    assert main([*command, "--key", "ignore=junk"]) == 0 and "guess = false" not in capsys.readouterr().out
    assert main([*command, "--key", "ignore=junk", "--dry-run"]) == 0
    plan, recipe = capsys.readouterr().out.split("\n\n")
    assert [name for name in FLAT | sides | marks if name not in plan] == [] and "guess = false" in recipe


@pytest.mark.parametrize(
    "name",
    [
        "hvac",
        "formats/sinergym",
        "formats/minari",
        "formats/lerobot",
        "formats/ogbench",
        "public/expert_pendulum.npz",
        "public/cartpole_final.npz",
        "public/PPO2_CartPole-v1_300.npz",
        "public/expert_data_HalfCheetah-v4.pkl",
        "public/mixed.parquet",
        "public/demo.hdf5",
    ],
)
def test_a_clean_file_gives_no_warning(tmp_path, name):
    format = "ogbench" if "ogbench" in name else None
    assert ingest(shared(f"data/{name}"), tmp_path, format=format, dry_run=True).warnings == []


@pytest.mark.parametrize("small", [0, 1 << 20])
def test_a_dry_run_checks_every_row_and_names_the_labels(tmp_path, monkeypatch, small):
    monkeypatch.setattr(tasks, "_SMALL_FILE_BYTES", small)
    save(tmp_path / "a.npz", rewards=_with(np.ones(60), 59, np.nan))
    save(tmp_path / "b.npz")
    report = ingest(tmp_path, tmp_path / "lake", labels="{name}.npz", dry_run=True, skip_bad=True)
    assert report.added == 1 and "row 59" in report.rejected[0][1] and "labels     name" in str(report)


def test_a_file_that_changes_while_it_is_read_is_rejected(tmp_path, monkeypatch):
    def growing(*args):
        with open(tmp_path / "a.npz", "ab") as file:
            file.write(b" ")
        return blocks_of(*args)

    blocks_of = tasks.blocks_of
    save(tmp_path / "a.npz")
    monkeypatch.setattr(tasks, "blocks_of", growing)
    with pytest.raises(DataError, match="changed while it was being read"):
        ingest(tmp_path / "a.npz", tmp_path / "lake")


def test_a_long_ingest_keeps_what_it_committed_before_it_was_interrupted(tmp_path, monkeypatch):
    def interrupted(job, sources, tick):
        if sources[0].name == "c.npz":
            raise KeyboardInterrupt
        return tasks.run_task(job, sources)

    for seed, name in enumerate("abc"):
        save(tmp_path / f"{name}.npz", seed=seed)
    monkeypatch.setattr(run, "_COMMIT_SECONDS", 0)
    monkeypatch.setattr(cluster, "_TASK_FILES", 1)
    monkeypatch.setattr(cluster, "run_task", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ingest(tmp_path, tmp_path / "lake", workers=1)
    assert len(Lake(tmp_path / "lake")) == 2
