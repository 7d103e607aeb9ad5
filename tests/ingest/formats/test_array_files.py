"""torch.save, MATLAB, zarr and .npy, each from its own writer."""

import json
import pickle
import shutil

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
import zarr

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, Maker
from reading_formats import DONES, PARTS, SAMPLES, STEPS, both_episodes
from support import python


def tensors(arrays, dtype=None):
    return {name: torch.tensor(values, dtype=dtype) for name, values in arrays.items()}


def views():
    """Tensors that share one storage, at offsets and strides."""
    block = torch.tensor(np.column_stack([REWARDS, OBS, ACTIONS]).T.copy())
    return {"obs": block[1:3].T, "actions": block[3], "rewards": torch.nn.Parameter(block[0]), "dones": DONES}


@pytest.mark.parametrize(
    "content",
    [
        tensors(STEPS),
        [tensors(part) for part in PARTS],
        [tensors(part, torch.bfloat16) for part in PARTS],
        [tensors(part, torch.uint16) for part in PARTS],
        [tensors({name: values[t] for name, values in STEPS.items()}) for t in range(5)],
        {name: [torch.tensor(part[name]) for part in PARTS] for name in FLAT},
        {"buffer": STEPS, "model": torch.nn.Linear(2, 2).state_dict()},
        views(),
        tensors(STEPS) | {"rewards": torch.tensor(-1j * REWARDS).conj().imag},
    ],
)
def test_what_torch_saves(tmp_path, content):
    torch.save(content, tmp_path / "a.pt")
    both_episodes(tmp_path / "a.pt", tmp_path)


def test_torch_files_run_no_code_and_need_no_torch(tmp_path):
    torch.save(tensors(STEPS) | {"infos": Maker(tmp_path / "ran")}, tmp_path / "a.pt")
    code = "import sys; from trajlake.ingest import ingest; print(ingest(*sys.argv[1:]).steps, 'torch' in sys.modules)"
    assert python(code, tmp_path / "a.pt", tmp_path / "lake").stdout.split() == ["5", "False"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (torch.nn.Linear(2, 2), {}, "torch.nn.modules.linear.Linear, which is never run"),
        (tensors(STEPS), {"_use_new_zipfile_serialization": False}, "torch before 1.6"),
        ([(torch.ones(2), 1, 0.5)] * 3, {}, "tuples"),
    ],
)
def test_other_torch_files_are_named(tmp_path, content, options, cause):
    torch.save(content, tmp_path / "a.pt", **options)
    with pytest.raises(DataError, match=cause):
        ingest(tmp_path / "a.pt", tmp_path / "lake")


def cells(*items):
    array = np.empty(len(items), object)
    array[:] = list(items)
    return array


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "variables",
    [
        STEPS,
        {"log": STEPS, "settings": {"dt": 0.1}, "coupling": scipy.sparse.eye(3, format="csc")},
        STEPS | {"observations": OBS.T},
        {"episodes": cells(*PARTS)},
        {"episodes": np.array([tuple(part.values()) for part in PARTS], [(name, object) for name in FLAT])},
        {name: cells(*(part[name] for part in PARTS)) for name in FLAT},
    ],
)
def test_what_matlab_saves(tmp_path, variables, compressed):
    scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=compressed)
    both_episodes(tmp_path / "a.mat", tmp_path)


def test_matlab_7_3(tmp_path):
    assert both_episodes(SAMPLES / "columns_v73.mat", tmp_path / "a")[0].obs_keys == ["hip", "knée"]
    episodes = both_episodes(SAMPLES / "struct_array_v73.mat", tmp_path / "b")
    assert [(item.labels["task"], item.labels["success"]) for item in episodes] == [("stack", True), ("sweep", False)]


def test_matrices_that_could_lie_either_way_are_a_question_unless_they_are_long(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"obs": OBS.T, "actions": -OBS.T})
    with pytest.raises(DataError, match=r"(?s)--rule columns_are_steps=true.*--rule columns_are_steps=false"):
        ingest(tmp_path / "a.mat", tmp_path / "lake")
    assert ingest(tmp_path / "a.mat", tmp_path / "columns", rules={"columns_are_steps": True}).steps == 5
    assert ingest(tmp_path / "a.mat", tmp_path / "rows", rules={"columns_are_steps": False}).steps == 2
    scipy.io.savemat(tmp_path / "a.mat", {"obs": np.tile(OBS.T, 4), "actions": -np.tile(OBS.T, 4)})
    assert ingest(tmp_path / "a.mat", tmp_path / "long").steps == 20


def zarr_group(path, version, arrays, **options):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, values in arrays.items():
        group.create_array(name, data=values, chunks=(2, *values.shape[1:]), **options)
    return group


@pytest.mark.parametrize("packing", ["folder", "zip of files", "zip of folder"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_replay_buffer(tmp_path, version, packing):
    arrays = {"data/state": OBS, "data/action": ACTIONS, "data/reward": REWARDS, "meta/episode_ends": np.array([3, 5])}
    zarr_group(tmp_path / "runs/a.zarr", version, arrays)
    if packing != "folder":
        inside = ("runs/a.zarr", ".") if packing == "zip of files" else ("runs", "a.zarr")
        shutil.make_archive(tmp_path / "runs/a.zarr", "zip", tmp_path / inside[0], inside[1])
        shutil.rmtree(tmp_path / "runs/a.zarr")
    both_episodes(tmp_path / "runs", tmp_path)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_groups_are_episodes_and_their_attributes_labels(tmp_path, version):
    arrays = {f"episode_{at}/{name}": values for at, part in enumerate(PARTS) for name, values in part.items()}
    group = zarr_group(tmp_path / "a.zarr", version, arrays)
    group.attrs["robot"] = "arm"
    group["episode_0"].attrs["success"] = True
    group["episode_1"].attrs["success"] = False
    episodes = both_episodes(tmp_path / "a.zarr", tmp_path)
    assert [(item.labels["robot"], item.labels["success"]) for item in episodes] == [("arm", True), ("arm", False)]


def test_sharded_zarr(tmp_path):
    group = zarr_group(tmp_path / "a.zarr", 3, {name: STEPS[name] for name in ("actions", "rewards", "dones")})
    group.create_array("obs", data=OBS, chunks=(1, 2), shards=(4, 2))
    both_episodes(tmp_path / "a.zarr", tmp_path)


def test_zarr_never_runs_the_pickle_codec(tmp_path):
    zarr_group(tmp_path / "a.zarr", 2, STEPS, compressors=None)
    described = tmp_path / "a.zarr/actions/.zarray"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"filters": [{"id": "pickle"}]}))
    (tmp_path / "a.zarr/actions/0").write_bytes(pickle.dumps(Maker(tmp_path / "ran")))
    with pytest.raises(DataError, match="'actions' is encoded with 'pickle', which is never run"):
        ingest(tmp_path / "a.zarr", tmp_path / "lake")
    assert not (tmp_path / "ran").exists()


def npy_folder(folder, arrays):
    folder.mkdir(parents=True)
    for name, values in arrays.items():
        np.save(folder / name, values)
    return folder


def test_a_folder_of_npy_arrays(tmp_path):
    folder = npy_folder(tmp_path / "run", STEPS | {"observations": np.asfortranarray(OBS), "seed": 3})
    assert both_episodes(folder, tmp_path)[0].source == "run"
    with pytest.raises(DataError, match=r"single .npy array. Ingest a folder"):
        ingest(folder / "actions.npy", tmp_path / "other")


def test_npy_folders_take_keys_and_labels_and_notice_a_change(tmp_path):
    for policy in ("a", "b"):
        npy_folder(tmp_path / "runs" / policy, {"x": OBS + ord(policy), "u": ACTIONS})
    options = {"keys": {"obs": "x", "action": "u"}, "labels": "{policy}"}
    ingest(tmp_path / "runs", tmp_path / "lake", **options)
    assert {item.labels["policy"]: item.obs[0, 0] for item in Lake(tmp_path / "lake")} == {"a": 97, "b": 98}
    np.save(tmp_path / "runs/b/u.npy", -ACTIONS)
    with pytest.raises(DataError, match="has changed"):
        ingest(tmp_path / "runs", tmp_path / "lake", **options)


@pytest.mark.parametrize(
    "content",
    [STEPS, PARTS, np.rec.fromarrays(STEPS.values(), [("obs", "f8", 2), ("act", "i8"), ("rew", "f8"), ("done", "?")])],
)
def test_one_npy_file_with_names_in_it(tmp_path, content):
    np.save(tmp_path / "a.npy", content)
    both_episodes(tmp_path, tmp_path)
