"""Datasets whose metadata disagrees with their files, and Git LFS pointers."""

import json
import shutil
import struct

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from trajlake.ingest import ingest
from trajlake.ingest.formats import known_formats
from trajlake.ingest.remote_paths import RemotePath
from trajlake.query import Lake
from trajlake.schema import DataError
from trajlake.schema.storage import open_store

from reading import FLAT
from reading_formats import SAMPLES, lerobot_set, sinergym_run

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 4096\n"


def lengths_with_skip_bad(source, cause):
    """The source must be refused for this cause, and `skip_bad` must take the rest and still say so."""
    with pytest.raises(DataError, match=rf"(?s){cause}.*skip.bad"):
        ingest(source, source.with_name("refused"))
    report = ingest(source, source.with_name("lake"), skip_bad=True)
    assert report.rejected and not report.warnings
    return sorted(map(len, Lake(source.with_name("lake")))) if report.added else []


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(params=[2, 3])
def robot(request, tmp_path):
    """Episodes of 5, 4 and 6 frames. The last lies alone in its file."""
    root = lerobot_set(tmp_path / "set", request.param, [5, 4, 6])
    return root, sorted(root.glob("data/*/*.parquet"))


def test_a_whole_lerobot_dataset_is_read_and_so_is_one_file_of_it(tmp_path, robot):
    root, files = robot
    assert ingest(root, tmp_path / "lake").steps == 15
    files[0].unlink()
    assert ingest(files[-1], tmp_path / "file").steps == 6
    assert ingest(f"{files[-1].parent}/{files[-1].stem}*", tmp_path / "glob").steps == 6


def test_a_lerobot_file_is_missing(robot):
    root, files = robot
    files[-1].unlink()
    assert lengths_with_skip_bad(root, rf"{files[-1].name}: it is missing.*meta") == [4, 5]


def test_a_lerobot_file_is_missing_and_so_is_the_list_of_episodes(robot):
    root, files = robot
    for path in (files[-1], *root.glob("meta/episodes.jsonl"), *root.glob("meta/episodes/*/*")):
        path.unlink()
    assert lengths_with_skip_bad(root, r"info\.json counts (3 episodes|15 frames)") == [4, 5]


def test_a_lerobot_episode_is_short(robot):
    root, files = robot
    pq.write_table(pq.read_table(files[0])[2:], files[0])
    assert lengths_with_skip_bad(root, "episode 0 has 3 frames, but meta/ lists 5") == [4, 6]


def test_a_lerobot_file_lacks_a_whole_episode(tmp_path):
    root = lerobot_set(tmp_path / "set", 3, [5, 4, 6])
    pq.write_table(pq.read_table(file := root / "data/chunk-000/file-000.parquet")[:5], file)
    assert lengths_with_skip_bad(root, "lacks episodes that meta/ lists for it: 1") == [5, 6]


def test_a_lerobot_episode_is_not_listed(tmp_path):
    root = lerobot_set(tmp_path / "set", 2, [5, 4, 6])
    (listed := root / "meta/episodes.jsonl").write_text("".join(listed.read_text().splitlines(True)[:2]))
    assert lengths_with_skip_bad(root, "meta/ does not list: 2") == [4, 5, 6]


def test_a_lerobot_feature_is_missing(tmp_path, robot):
    root, _ = robot
    features = json.loads((root / "meta/info.json").read_text())["features"]
    edit_json(root / "meta/info.json", features=features | {"next.reward": {"dtype": "float32", "shape": [1]}})
    with pytest.raises(DataError, match=r"lacks the feature 'next\.reward'.*"):
        ingest(root, tmp_path / "lake")
    assert ingest(root, tmp_path / "lake", keys={"ignore": "next.reward"}).steps == 15


def test_a_lerobot_data_file_is_a_pointer(robot):
    root, files = robot
    files[-1].write_bytes(POINTER)
    assert lengths_with_skip_bad(root, "it is a Git LFS pointer.*git lfs pull") == [4, 5]


def test_the_list_of_lerobot_episodes_is_a_pointer(tmp_path):
    root = lerobot_set(tmp_path / "set", 3, [5, 4, 6])
    (root / "meta/episodes/chunk-000/file-000.parquet").write_bytes(POINTER)
    assert lengths_with_skip_bad(root, "Git LFS pointer") == [4, 5, 6]


def minari_set(folder, storage):
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    folder.mkdir()
    written = MinariStorage.new(folder / "data", spaces.Box(0, 9, (1,)), spaces.Discrete(3), data_format=storage)
    for steps in (5, 4, 6):
        obs, last = np.arange(steps + 1, dtype=np.float32)[:, None], np.arange(steps) == steps - 1
        episode = EpisodeBuffer(
            None, 10 + steps, None, obs, np.ones(steps, int), np.ones(steps), last, last & False, {}
        )
        written.update_episodes([episode])
    written.update_episode_metadata([{"success": True}, {"success": False}, {"success": True}])
    return folder


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_the_metadata_of_a_minari_episode_is_its_labels(tmp_path, storage):
    ingest(minari_set(tmp_path / "set", storage), tmp_path / "lake")
    found = Lake(tmp_path / "lake").episodes().select("length", "seed", "success").rows()
    assert sorted(found) == [(4, 14, False), (5, 15, True), (6, 16, True)]


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_a_minari_episode_is_missing(tmp_path, storage):
    root = minari_set(tmp_path / "set", storage)
    if storage == "hdf5":
        with h5py.File(root / "data/main_data.hdf5", "a") as file:
            del file["episode_1"]
    else:
        shutil.rmtree(root / "data/1")
    assert lengths_with_skip_bad(root, r"metadata\.json") == [5, 6]


@pytest.mark.parametrize(
    "names", [["observations"], ["observations", "actions", "rewards", "terminations", "truncations"]]
)
def test_a_minari_episode_is_short_in_hdf5(tmp_path, names):
    root = minari_set(tmp_path / "set", "hdf5")
    with h5py.File(root / "data/main_data.hdf5", "a") as file:
        for name in names:
            file[f"episode_1/{name}"].resize(len(file[f"episode_1/{name}"]) - 1, axis=0)
    assert lengths_with_skip_bad(root, "episode_1 (has 3 steps|lacks some or all of its observations)") == [5, 6]


def test_a_minari_episode_is_short_in_parquet(tmp_path):
    root = minari_set(tmp_path / "set", "parquet")
    pq.write_table(pq.read_table(file := root / "data/1/part-0.parquet")[:3], file)
    assert lengths_with_skip_bad(root, r"has 2 steps, but its metadata\.json counts 4") == [5, 6]


@pytest.mark.parametrize(
    ("storage", "file", "left"), [("hdf5", "main_data.hdf5", []), ("arrow", "1/part-0.arrow", [5, 6])]
)
def test_a_minari_file_is_a_pointer(tmp_path, storage, file, left):
    root = minari_set(tmp_path / "set", storage)
    (root / "data" / file).write_bytes(POINTER)
    assert lengths_with_skip_bad(root, "Git LFS pointer") == left


def test_an_rlds_shard_ends_after_a_whole_record(tmp_path):
    root = shutil.copytree(SAMPLES / "rlds", tmp_path / "set")
    content = (shard := next(root.glob("*tfrecord*"))).read_bytes()
    shard.write_bytes(content[: 16 + struct.unpack("<Q", content[:8])[0]])
    assert lengths_with_skip_bad(root, r"holds 1 episode, but dataset_info\.json counts 2") == [3]


@pytest.mark.parametrize(("there", "absent"), [(0, 1), (1, 0)])
def test_an_rlds_shard_is_missing(tmp_path, there, absent):
    root = shutil.copytree(SAMPLES / "rlds", tmp_path / "set")
    next(root.glob("*tfrecord*")).rename(root / f"toy-train.tfrecord-0000{there}-of-00002")
    assert lengths_with_skip_bad(root, f"0000{absent}-of-00002: it is missing, of 2 shards") == [2, 3]


def test_sinergym_may_delete_its_oldest_episodes_but_no_others(tmp_path):
    root = sinergym_run(tmp_path / "run", [3, 4, 5, 6])
    shutil.rmtree(root / "episode-1")
    assert ingest(root, tmp_path / "newest").steps == 15
    shutil.rmtree(root / "episode-3")
    assert lengths_with_skip_bad(root, r"episode-3/monitor/observations\.csv: it is missing, but progress") == [4, 6]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("observations.csv", r"observations\.csv has rows for 4 steps, but rewards\.csv for 6"),
        ("agent_actions.csv", r"agent_actions\.csv has rows for 4 steps"),
        ("*.csv", r"has 4 steps, but progress\.csv counts 6"),
    ],
)
def test_a_sinergym_episode_is_short(tmp_path, pattern, cause):
    root = sinergym_run(tmp_path / "run", [3, 6])
    for path in root.glob(f"episode-2/monitor/{pattern}"):
        path.write_text("".join(path.read_text().splitlines(True)[:-2]))
    assert lengths_with_skip_bad(root, cause) == [3]


@pytest.mark.parametrize("name", ["observations.csv", "rewards.csv", "agent_actions.csv"])
def test_a_sinergym_file_is_a_pointer(tmp_path, name):
    root = sinergym_run(tmp_path / "run", [3, 6])
    (root / "episode-2/monitor" / name).write_bytes(POINTER)
    assert lengths_with_skip_bad(root, "Git LFS pointer") == [3]


@pytest.mark.parametrize(
    ("make", "name", "file"),
    [
        (lambda root: lerobot_set(root, 2, [5, 4]), "lerobot", "meta/info.json"),
        (lambda root: lerobot_set(root, 3, [5, 4]), "lerobot", "meta/info.json"),
        (lambda root: minari_set(root, "arrow"), "minari", "data/metadata.json"),
        (lambda root: sinergym_run(root, [3, 4]), "sinergym", "progress.csv"),
    ],
)
def test_metadata_in_a_bucket_promises_the_same_files(tmp_path, make, name, file):
    root, promised = make(tmp_path / "set"), known_formats()[name].promised
    keys = [path.relative_to(tmp_path).as_posix() for path in root.rglob("*") if path.is_file()]
    remote = [path.as_posix()[1:] for path, _ in promised(RemotePath(open_store(tmp_path), keys, f"set/{file}"))]
    assert remote == [path.relative_to(tmp_path).as_posix() for path, _ in promised(root / file)] != []


def robomimic(path, **masks):
    with h5py.File(path, "w") as file:
        for number, steps in enumerate((5, 4, 6)):
            demo = file.create_group(f"data/demo_{number}")
            demo.update({"obs/pose": np.arange(steps)[:, None] + 1.0, "actions": np.ones((steps, 1))})
            demo.attrs["num_samples"] = steps
        file["data"].attrs["total"] = 15
        for name, numbers in masks.items():
            file[f"mask/{name}"] = np.array([f"demo_{number}" for number in numbers], "S")
    return path


def test_robomimic_s_masks_are_labels(tmp_path):
    report = ingest(robomimic(tmp_path / "a.hdf5", train=[0], valid=[2], better=[1, 2]), tmp_path / "lake")
    found = Lake(tmp_path / "lake").episodes().select("length", "split", "mask_better").rows()
    assert sorted(found) == [(4, None, True), (5, "train", False), (6, "valid", True)] and "left out" not in str(report)


def test_robomimic_s_masks_that_overlap_are_no_split(tmp_path):
    ingest(robomimic(tmp_path / "a.hdf5", train=[0, 1], valid=[1]), tmp_path / "lake")
    found = Lake(tmp_path / "lake").episodes().select("length", "mask_train", "mask_valid").rows()
    assert sorted(found) == [(4, True, True), (5, True, False), (6, False, False)]


@pytest.mark.parametrize(
    ("change", "cause", "left"),
    [
        (lambda file: file.pop("data/demo_1"), "'total' is 15, but it holds 11", [5, 6]),
        (lambda file: file["data/demo_1"].attrs.modify("num_samples", 9), "demo_1 has 4 steps, but .* is 9", [5, 6]),
        (lambda file: file.update({"mask/train": np.array([b"demo_7"])}), "mask/ lists demo_7", [4, 5, 6]),
        (lambda file: file.update({"data/demo_3": h5py.ExternalLink("b.hdf5", "/")}), "another file", [4, 5, 6]),
    ],
)
def test_robomimic_s_counts_are_checked(tmp_path, change, cause, left):
    with h5py.File(path := robomimic(tmp_path / "a.hdf5"), "a") as file:
        change(file)
    assert lengths_with_skip_bad(path, cause) == left


@pytest.mark.parametrize(
    ("gone", "cause"), [("observations actions rewards", "'num_episodes' is 3"), ("rewards", "lacks")]
)
def test_a_d3rlpy_episode_is_missing(tmp_path, gone, cause):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"columns": list(FLAT), "num_episodes": 3, "version": "2.1"})
        file.update({f"{name}_{n}": values[: 3 + n] for n in range(3) for name, values in FLAT.items()})
        for name in gone.split():
            del file[f"{name}_1"]
    assert lengths_with_skip_bad(tmp_path / "a.h5", cause) == [3, 5]


def zarr_buffer(path, version, ends=(3, 5)):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in FLAT.items():
        group.create_array(f"data/{name}", data=values)
    group.create_array("meta/episode_ends", data=np.array(ends))
    return path


@pytest.mark.parametrize(("ends", "left"), [((3, 5, 9), [2, 3]), ((3, 9), [3]), ((1, 3), [1, 2])])
def test_zarr_episode_ends_count_other_steps(tmp_path, ends, left):
    assert lengths_with_skip_bad(zarr_buffer(tmp_path / "a.zarr", 2, ends), "episode_ends counts") == left


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("is_consolidated", [False, True])
def test_a_zarr_array_is_lost(tmp_path, version, is_consolidated):
    path = zarr_buffer(tmp_path / "a.zarr", version)
    if is_consolidated:
        zarr.consolidate_metadata(path)
        shutil.rmtree(path / "data/rewards")
    else:
        (path / "data/rewards" / (".zarray" if version == 2 else "zarr.json")).unlink()
    assert lengths_with_skip_bad(path, "lacks the description of data/rewards") == [2, 3]


@pytest.mark.parametrize(
    "name", ["b.npz", "b.pt", "b.json", "b.mat", "b.npy", "b.parquet", "b.csv", "arrays/infos.npy"]
)
def test_a_pointer_in_a_folder_is_never_passed_over(tmp_path, name):
    (tmp_path / "runs/arrays").mkdir(parents=True)
    pq.write_table(pa.table({"obs": [1.0, 2.0], "action": [3, 4]}), tmp_path / "runs/a.parquet")
    if name.startswith("arrays"):
        for key, values in FLAT.items():
            np.save(tmp_path / "runs/arrays" / key, values)
    (tmp_path / "runs" / name).write_bytes(POINTER)
    assert lengths_with_skip_bad(tmp_path / "runs", "Git LFS pointer") == [2]


@pytest.mark.parametrize("file", ["data/rewards/0", "data/rewards/.zarray"])
def test_a_zarr_file_is_a_pointer(tmp_path, file):
    (zarr_buffer(tmp_path / "a.zarr", 2) / file).write_bytes(POINTER)
    assert lengths_with_skip_bad(tmp_path / "a.zarr", "Git LFS pointer") == []
