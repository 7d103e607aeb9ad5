"""RLDS, LeRobot, Sinergym and HDF5 demonstrations."""

import io
import json
import shutil
import struct
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from trajlake.ingest import ingest
from trajlake.ingest.formats import tfrecords
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, read
from reading_formats import DONES, PARTS, SAMPLES, both_episodes, lerobot_set, sinergym_monitor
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


def rlds_shard(path, *episodes):
    """Each episode is its actions and its rewards."""
    with path.open("wb") as file:
        for actions, rewards in episodes:
            example, rows = tfrecords._example_class()(), range(len(actions))
            for name, values in {"observation": rows, "action": actions, "reward": rewards}.items():
                example.features.feature.add(key=f"steps/{name}").value.floats.value.extend(values)
            example.features.feature.add(key="steps/is_last").value.integers.value.extend(
                int(r == rows[-1]) for r in rows
            )
            record = example.SerializeToString()
            for part in (struct.pack("<Q", len(record)), record):
                file.write(part + struct.pack("<I", tfrecords._checksum(part)))


@pytest.mark.parametrize(("other", "steps"), [([1, 0, 2, 1], 4), ([1, 0, 2, 0], 3)])
def test_the_other_shards_tell_whether_a_last_action_of_zero_is_a_step(tmp_path, other, steps):
    (tmp_path / "set").mkdir()
    for number, actions in enumerate([[0, 1, 2, 0], other]):
        rlds_shard(tmp_path / f"set/a-train.tfrecord-0000{number}-of-00002", (actions, [0] * 4))
    ingest(tmp_path / "set", tmp_path / "lake")
    assert [len(item) for item in Lake(tmp_path / "lake")] == [steps, steps]


@pytest.mark.parametrize(("is_step", "steps"), [(True, 120), (False, 114)])
def test_last_rows_that_act_but_alone_have_no_reward_are_a_question(tmp_path, is_step, steps):
    rlds_shard(path := tmp_path / "a-train.tfrecord", *[([1] * 20, [-1] * 19 + [0])] * 6)
    with pytest.raises(DataError, match=f"--rule last_row_is_step={str(is_step).lower()}"):
        ingest(path, tmp_path / "lake")
    assert ingest(path, tmp_path / "lake", rules={"last_row_is_step": is_step}).steps == steps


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


@pytest.mark.parametrize(
    ("agent", "simulated", "echo", "expected"),
    [
        ([15, 21, 18], [15, 21, 12], None, [15, 21, 18]),
        ([-1, 1, 0.5, 0], [15, 21, 19.5, 12], None, [15, 21, 19.5, 18]),
        ([-1, 1, 0.5, 0.1], [15, 21, 19.5, 18.300001], None, [15, 21, 19.5, 18.300001]),
        ([0, 7, 0, 7], [15, 21, 15, 12], None, [15, 21, 15, 21]),
        ([0.5, 0.5, 0.5], [20, 20, 12], None, [20, 20, 20]),
        ([1, 1, 0, 1], [16, 17, 17, 12], [16, 17, 17, 18], [16, 17, 17, 18]),
        ([1, 1, 0, 1], [16, 17, 17, 12], None, [16, 17, 17]),
        ([0, 1, 2, 3], [15, 16, 17, 12], None, [15, 16, 17]),
    ],
    ids=["same units", "normalised", "reset early", "discrete", "constant", "observed", "increments", "new choice"],
)
def test_the_last_action_that_sinergym_overwrote_is_restored_or_left_out(tmp_path, agent, simulated, echo, expected):
    observations = [0, *(echo or range(1, len(agent) + 1))]
    files = {"agent_actions": agent, "simulated_actions": simulated, "rewards": [-1] * len(agent)}
    ingest(sinergym_monitor(tmp_path / "episode-1", observations=observations, **files), tmp_path / "lake")
    (item,) = Lake(tmp_path / "lake")
    assert item.actions.ravel().tolist() == expected and item.final_obs.tolist() == [observations[len(expected)]]


def test_lerobot_features_as_openpi_names_them(tmp_path):
    root = lerobot_set(tmp_path / "set", 2, [3], state="state", action="actions")
    Image.fromarray(np.full((4, 4, 3), 7, np.uint8)).save(png := io.BytesIO(), "PNG")
    table = pq.read_table(file := next(root.glob("data/*/*")))
    pq.write_table(table.append_column("wrist_image", [[{"bytes": png.getvalue(), "path": "x"}] * 3]), file)
    info = json.loads((root / "meta/info.json").read_text())
    info["features"]["wrist_image"] = {"dtype": "image"}
    (root / "meta/info.json").write_text(json.dumps(info))
    ingest(root, tmp_path / "lake")
    (item,) = Lake(tmp_path / "lake")
    assert item.obs[:, 0].tolist() == [0, 1, 2] and item.actions[:, 0].tolist() == [0.5, 1.5, 2.5]
    assert (item.columns["obs_wrist_image"] == np.full((3, 4, 4, 3), 7)).all()


def test_lerobot_features_whose_names_give_no_role_are_a_question(tmp_path):
    root = lerobot_set(tmp_path / "set", 2, [3], state="joint_position")
    with pytest.raises(DataError, match="--key obs=joint_position"):
        ingest(root, tmp_path / "lake")
    ingest(root, tmp_path / "lake", keys={"obs": ["joint_position"]})
    assert next(iter(Lake(tmp_path / "lake"))).obs[:, 0].tolist() == [0, 1, 2]


def png_of_16_bits(pixels):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 16, {2: 4, 3: 2, 4: 6}[pixels.shape[2]], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_frames_with_several_channels_of_16_bits_are_not_cut_to_8(tmp_path, channels):
    frame = {"bytes": png_of_16_bits(np.full((2, 2, channels), 1000)), "path": "x"}
    root = lerobot(tmp_path, **{"observation.depth": [frame] * 5})
    with pytest.raises(DataError, match=r"16 bits.*--key ignore=observation\.depth"):
        ingest(root, tmp_path / "lake")
    assert ingest(root, tmp_path / "lake", keys={"ignore": "observation.depth"}).steps == 5


def test_a_frame_with_a_palette_gives_its_colours(tmp_path):
    Image.fromarray(colours := np.uint8([[[255, 0, 0], [0, 0, 255]]])).quantize(2).save(png := io.BytesIO(), "PNG")
    ingest(lerobot(tmp_path, **{"observation.depth": [{"bytes": png.getvalue(), "path": "x"}] * 5}), tmp_path / "lake")
    np.testing.assert_array_equal(next(iter(Lake(tmp_path / "lake"))).columns["obs_depth"][1], colours, strict=True)


def test_in_d3rlpy_1_episode_terminals_decides(tmp_path):
    rows = np.arange(15)
    content = {"observations": rows[:, None] + 1.0, "actions": rows + 0.5, "rewards": -np.ones(15), "version": "1.0"}
    content |= {"terminals": np.float32((rows % 5 >= 3) & (rows < 10)), "episode_terminals": np.float32(rows % 5 == 4)}
    found = [(len(item), item.terminated, item.truncated) for item in read(tmp_path, content, ".h5")]
    assert found == [(5, True, False), (5, True, False), (5, False, True)]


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
