"""RLDS, LeRobot, Sinergym and HDF5 demonstrations."""

import io
import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, read
from reading_formats import DONES, PARTS, SAMPLES, both_episodes
from support import in_order, shared


def test_rlds_as_tensorflow_datasets_writes_it(tmp_path):
    first, second = both_episodes(SAMPLES / "rlds", tmp_path)
    assert (first.terminated, second.terminated, first.final_obs.tolist()) == (True, False, [50, 50])
    assert second.labels == {
        "instruction": "sweep",
        "operator": "script",
        "success": False,
        "source_episode_id": 71,
        "split": "train",
    }
    np.testing.assert_array_equal(second.columns["obs_image"][1], np.full((4, 4, 3), 4, np.uint8), strict=True)
    np.testing.assert_array_equal(second.columns["obs_depth"][1], np.full((4, 4, 1), 4.5, np.float32), strict=True)
    np.testing.assert_array_equal(second.columns["obs_grid"][0], np.uint8([[3, 4, 5], [6, 7, 8]]), strict=True)


def test_rlds_with_packed_arrays_needs_its_description(tmp_path):
    shutil.copytree(SAMPLES / "rlds", tmp_path / "set", ignore=shutil.ignore_patterns("features.json"))
    with pytest.raises(DataError, match=r"features\.json beside the file"):
        ingest(tmp_path / "set", tmp_path / "lake")


def test_a_real_rlds_dataset_acts_in_its_last_rows(tmp_path):
    ingest(shared("data/public/bridge_rlds"), tmp_path)
    episodes = in_order(Lake(tmp_path))
    assert (len(episodes), sum(map(len, episodes)), episodes[0].columns["obs_image_0"].shape) == (
        25,
        250,
        (10, 64, 64, 3),
    )
    assert any(item.labels["language_instruction"] for item in episodes)


def lerobot(folder, **columns):
    features = {
        "observation.state": {"dtype": "float32", "names": [["hip", "knee"]]},
        "action": {"dtype": "float32", "names": {"motors": ["grip"]}},
        "action.joints": {"dtype": "float32", "names": ["a", "b"]},
        "observation.depth": {"dtype": "image"},
    }
    for part in ("meta", "data/chunk-000"):
        (folder / "set" / part).mkdir(parents=True)
    (folder / "set/meta/info.json").write_text(json.dumps({"codebase_version": "v2.1", "features": features}))
    (folder / "set/meta/tasks.jsonl").write_text(
        '{"task_index": 1, "task": "sweep"}\n{"task_index": 0, "task": "stack"}\n'
    )
    columns |= {
        "observation.state": OBS.tolist(),
        "action": ACTIONS[:, None].tolist(),
        "action.joints": (-OBS).tolist(),
    }
    columns |= {
        "next.reward": REWARDS,
        "next.done": DONES,
        "episode_index": [0, 0, 0, 1, 1],
        "task_index": [0, 0, 0, 1, 1],
    }
    for number, rows in enumerate((slice(0, 3), slice(3, 5))):
        pq.write_table(pa.table(columns)[rows], folder / f"set/data/chunk-000/episode_{number:06d}.parquet")
    return folder / "set"


@pytest.mark.parametrize(
    "keys",
    [{}, {"ignore": "task_index_of_none"}, {"obs": "observation.state"}, {"action": "action", "reward": "next.reward"}],
)
def test_lerobot_reads_the_same_with_keys_as_without(tmp_path, keys):
    assert ingest(lerobot(tmp_path), tmp_path / "lake", keys=keys).warnings == []
    first, second = sorted(Lake(tmp_path / "lake"), key=len, reverse=True)
    assert (first.obs_keys, first.action_keys, second.obs.tolist()) == (["hip", "knee"], ["grip"], OBS[3:].tolist())
    assert [first.labels["task"], second.labels["task"], first.terminated] == ["stack", "sweep", False]
    assert first.extras["action.joints"].tolist() == (-OBS[:3]).tolist() and first.extras["next.done"][-1]


def test_a_lerobot_side_action_can_be_chosen(tmp_path):
    ingest(lerobot(tmp_path), tmp_path / "lake", keys={"action": "action.joints"})
    first = max(Lake(tmp_path / "lake"), key=len)
    assert first.action_keys == ["a", "b"] and first.actions.tolist() == (-OBS[:3]).tolist()


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_lerobot_depth_as_tiff(tmp_path, dtype):
    depth = np.arange(1000, 1012).reshape(3, 4).astype(dtype)
    Image.fromarray(depth).save(tiff := io.BytesIO(), "TIFF")
    ingest(lerobot(tmp_path, **{"observation.depth": [{"bytes": tiff.getvalue(), "path": "x"}] * 5}), tmp_path / "lake")
    np.testing.assert_array_equal(next(iter(Lake(tmp_path / "lake"))).columns["obs_depth"][1], depth, strict=True)


@pytest.mark.parametrize(("infos", "objectives"), [("", ["0", "1"]), ("_term", ["energy", "comfort"])])
def test_sinergym_with_discrete_actions_and_a_reward_vector(tmp_path, infos, objectives):
    files = {
        "observations": "hour,air temperature\n0,20.5\n1,21\n2,22\n",
        "simulated_actions": "Heating_Setpoint_RL,Cooling_Setpoint_RL\n15,30\n21,24\n",
        "agent_actions": "Heating_Setpoint_RL,Cooling_Setpoint_RL\n0\n7\n",
        "rewards": 'reward\n"[-0.5, -1.0]"\n"[np.float64(-0.25), -0.0]"\n',
        "infos": f"energy{infos},comfort{infos},truncated\n,,\n-0.5,-1.0,False\n-0.25,-0.0,True\n",
    }
    (monitor := tmp_path / "episode-1/monitor").mkdir(parents=True)
    for name, text in files.items():
        (monitor / f"{name}.csv").write_text(text)
    ingest(monitor.parent, tmp_path / "lake")
    (item,) = Lake(tmp_path / "lake")
    assert item.actions.tolist() == [[15, 30], [21, 24]] and item.extras["agent_action"].tolist() == [0, 7]
    rewards = {name: values.tolist() for name, values in item.rewards.items()}
    assert rewards == {"total": [-1.5, -0.25], objectives[0]: [-0.5, -0.25], objectives[1]: [-1, 0]} and item.truncated


@pytest.mark.parametrize(("agent", "last"), [("15\n21\n18", 18), ("-1\n1\n0", 12)])
def test_the_last_action_that_sinergym_overwrote_is_the_agent_s_if_in_the_same_units(tmp_path, agent, last):
    files = {"observations": "0\n1\n2\n3", "simulated_actions": "15\n21\n12", "rewards": "0\n0\n0"}
    (monitor := tmp_path / "episode-1/monitor").mkdir(parents=True)
    for name, text in (files | {"agent_actions": agent}).items():
        (monitor / f"{name}.csv").write_text(f"value\n{text}\n")
    ingest(monitor.parent, tmp_path / "lake")
    assert next(iter(Lake(tmp_path / "lake"))).actions.ravel().tolist() == [15, 21, last]


def test_hdf5_attributes_become_labels(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        for number, part in enumerate(PARTS):
            group = file.create_group(f"data/demo_{number}")
            group.update(part)
            group.attrs.update(success=not number, num_samples=3, model_file="<mujoco>" * 500, goal=[1, 2], weight=0.5)
        file["data"].attrs["task"] = np.bytes_(b"stack")
    episodes = both_episodes(tmp_path / "a.hdf5", tmp_path)
    assert [item.labels for item in episodes] == [
        {"task": "stack", "success": not number, "source_weight": 0.5, "source_episode": f"data/demo_{number}"}
        for number in range(2)
    ]
    summary = str(ingest(tmp_path / "a.hdf5", tmp_path / "again"))
    assert "left out: the attribute 'goal'" in summary and "'model_file', which is too long" in summary


def test_a_parquet_column_of_long_integers_with_gaps(tmp_path):
    stamps = [2**60, None, 2**60, 2**60, 2**60]
    (item,) = read(tmp_path, FLAT | {"serial": stamps}, ".parquet")
    np.testing.assert_array_equal(item.extras["serial"], np.array(stamps, float))
    assert "'serial' has gaps, so it is kept as float64" in str(ingest(tmp_path / "data.parquet", tmp_path / "again"))


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".parquet"])
def test_sentinels_are_mapped_in_any_format(tmp_path, suffix):
    content = FLAT | {"observations": np.where(OBS == 3, -999.9, OBS).astype(np.float32), "step": np.arange(5)}
    (item,) = read(tmp_path, content, suffix, values={"-999.9": None, "0": 0.5})
    np.testing.assert_array_equal(item.obs[:2], np.float32([[0.5, 1], [2, np.nan]]), strict=True)
    assert item.actions.dtype == np.int64 and item.extras["step"][0] == 0
