import collections
import io
import json
import os
import pickle
import zipfile

import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from trajlake.ingest import Limits, ingest, segments, tasks
from trajlake.ingest.formats import hdf5
from trajlake.loader import WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError

from support import in_order, python, shared

OBS, ACTIONS, REWARDS = np.arange(10.0).reshape(5, 2), np.arange(5) + 100, np.arange(5.0) + 1
FLAT = {"observations": OBS, "actions": ACTIONS, "rewards": REWARDS}


def write(path, content):
    if path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(content))
    elif path.suffix == ".parquet":
        pl.DataFrame(content).write_parquet(path)
    else:
        with h5py.File(path, "w") as file:
            for name, value in content.items():
                file[name] = value
    return path


def read(folder, content, suffix=".npz", **options):
    ingest(write(folder / f"data{suffix}", content), folder / "lake", **options)
    return in_order(Lake(folder / "lake"))


def lengths(episodes):
    return [len(item) for item in episodes]


@pytest.mark.parametrize(
    ("path", "options", "episodes", "steps", "total"),
    [
        ("formats/sinergym", {}, 2, 382, -247.2275),
        ("formats/minari/pendulum/hdf5-v0", {}, 5, 1000, -6385.0954),
        ("formats/minari/pendulum/arrow-v0", {}, 5, 1000, -6385.0954),
        ("formats/minari/pendulum/parquet-v0/data", {}, 5, 1000, -6385.0954),
        ("formats/lerobot", {}, 5, 1000, -6385.0954),
        ("formats/ogbench", {"format": "ogbench"}, 10, 1000, 0),
        ("public/expert_pendulum.npz", {}, 100, 20_000, -14987.2801),
        ("public/cartpole_final.npz", {}, 57, 26_964, 26964),
        ("public/PPO2_CartPole-v1_300.npz", {}, 5, 2000, 2000),
        ("public/expert_data_HalfCheetah-v4.pkl", {}, 2, 2000, 8069.6),
        ("public/mixed.parquet", {}, 60, 1440, -9117819.5068),
        ("public/demo.hdf5", {}, 1, 174, 0),
    ],
)
def test_real_samples_give_their_totals_and_stream(tmp_path, path, options, episodes, steps, total):
    ingest(shared(f"data/{path}"), tmp_path, **options)
    lake = Lake(tmp_path)
    assert (len(lake), lake.episodes()["length"].sum()) == (episodes, steps)
    assert lake.episodes()["return_total"].sum() == pytest.approx(total, abs=1e-3)
    swept = list(WindowDataset(lake, length=32, batch_size=16, sampling="sweep"))
    assert sum(batch["time_mask"].sum().item() for batch in swept) == steps
    assert sum(batch["reward"].double().sum().item() for batch in swept) == pytest.approx(total, rel=1e-5)


def test_sinergym_rows_line_up(tmp_path):
    ingest(shared("data/formats/sinergym"), tmp_path)
    stored = next(item for item in Lake(tmp_path) if item.source.endswith("episode-1"))
    monitor = shared("data/formats/sinergym") / stored.source / "monitor"
    obs, actions = (
        np.loadtxt(monitor / f"{name}.csv", delimiter=",", skiprows=1) for name in ("observations", "simulated_actions")
    )
    assert np.array_equal(np.vstack([stored.obs, stored.final_obs]), obs) and np.array_equal(stored.actions, actions)
    np.testing.assert_allclose(stored.rewards["energy"] + stored.rewards["comfort"], stored.rewards["total"])


def test_ogbench_is_ambiguous_until_named_and_keeps_its_images(tmp_path):
    (path,) = shared("data/formats/ogbench").glob("*.npz")
    with pytest.raises(DataError, match="--format ogbench"):
        ingest(path, tmp_path / "a")
    assert ingest(path, tmp_path / "b", format="flat").steps == 1010
    ingest(path, tmp_path / "a", format="ogbench")
    lake, frames = Lake(tmp_path / "a"), np.load(path)["observations"]
    second = in_order(lake)[1]
    assert np.array_equal(second.obs, frames[101:201]) and np.array_equal(second.final_obs, frames[201])
    window = WindowDataset(lake, length=4).window(second.id, 3)["obs_0"].numpy()
    assert window.dtype == np.uint8 and np.array_equal(window, frames[104:108])


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".pkl"])
@pytest.mark.parametrize(
    ("marks", "terminated", "truncated"),
    [
        ({"terminals": [0, 0, 1, 0, 0]}, [True, False], [False, False]),
        ({"Timeouts": [0, 0, 1, 0, 1.0]}, [False, False], [True, True]),
        ({"DONE": [[0], [0], [1], [0], [1]], "truncations": [0, 0, 0, 0, 1]}, [True, False], [False, True]),
        ({"episode_starts": [True, False, False, True, False]}, [False, False], [False, False]),
        ({"episode_starts": [0, 3]}, [False, False], [False, False]),
        ({"is_first": [1, 0, 0, 1, 0], "is_terminal": [0, 0, 0, 0, 1]}, [False, True], [False, False]),
        ({"indices": [3], "terminal": [False, True]}, [False, True], [False, False]),
        ({"episode_ends": [3, 5]}, [False, False], [False, False]),
        ({"episode_lengths": [3, 2]}, [False, False], [False, False]),
        ({"episode_id": [7, 7, 7, 2, 2]}, [False, False], [False, False]),
        ({"timestep": [0, 1, 2, 0, 1]}, [False, False], [False, False]),
        ({"next_obs": OBS + np.array([[2], [2], [50], [2], [2]])}, [False, False], [False, False]),
    ],
)
def test_every_kind_of_boundary_cuts_three_and_two(tmp_path, suffix, marks, terminated, truncated):
    episodes = read(tmp_path, FLAT | marks, suffix)
    assert [item.actions[:, 0].tolist() for item in episodes] == [[100, 101, 102], [103, 104]]
    assert ([item.terminated for item in episodes], [item.truncated for item in episodes]) == (terminated, truncated)


def test_a_reset_observation_is_never_a_final_one(tmp_path):
    content = {
        "obs": [0, 1, 100, 101],
        "act": [0] * 4,
        "rew": [0] * 4,
        "terminals": [0, 1, 0, 1],
        "next_obs": [1, 100, 101, 0],
    }
    assert [(item.obs[:, 0].tolist(), item.final_obs) for item in read(tmp_path, content)] == [
        ([0, 1], None),
        ([100, 101], None),
    ]


@given(
    sizes=st.lists(st.integers(1, 6), min_size=1, max_size=6),
    suffix=st.sampled_from([".npz", ".h5"]),
    finals=st.sampled_from(["none", "rows", "next"]),
    streamed=st.booleans(),
)
def test_steps_in_equals_steps_out(tmp_path_factory, sizes, suffix, finals, streamed):
    runs = [100.0 * number + np.arange(size + 1) for number, size in enumerate(sizes)]
    steps = np.concatenate([run[:-1] for run in runs])
    content = {"obs": np.concatenate(runs) if finals == "rows" else steps, "actions": -steps, "rewards": steps}
    content["dones"] = np.isin(np.arange(len(steps)), np.cumsum(sizes) - 1)
    content |= {"next_obs": steps + 1} if finals == "next" else {}
    with pytest.MonkeyPatch.context() as patch:
        if streamed:
            patch.setattr(tasks, "_SMALL_FILE_BYTES", 0)
            patch.setattr(segments, "_ROW_GROUP_BYTES", 300)
            patch.setattr(segments, "SEGMENT_BYTES", 1500)
            patch.setattr(hdf5, "_EAGER_DATASET_BYTES", 0)
        episodes = read(tmp_path_factory.mktemp("cut"), content, suffix)
    assert lengths(episodes) == sizes
    for item, run in zip(episodes, runs, strict=True):
        assert (
            item.obs[:, 0].tolist()
            == (-item.actions[:, 0]).tolist()
            == item.rewards["total"].tolist()
            == run[:-1].tolist()
        )
        assert item.final_obs is None if finals == "none" else item.final_obs.tolist() == [run[-1]]


def test_observations_spread_over_arrays_with_vector_rewards_and_side_fields(tmp_path):
    image = np.arange(5 * 12, dtype=np.uint8).reshape(5, 2, 2, 3)
    content = {
        "obs_pos": OBS,
        "obs_image": image,
        "obs_dim": 2,
        "action": ACTIONS,
        "action_log_probs": REWARDS,
        "reward": OBS,
    }
    (item,) = read(tmp_path, content)
    assert item.obs_keys == ["pos_0", "pos_1"] and np.array_equal(item.columns["obs_image"], image)
    assert item.actions.dtype == np.int64 and list(item.extras) == ["action_log_probs"]
    assert {name: values.sum() for name, values in item.rewards.items()} == {"total": 45, "0": 20, "1": 25}


def test_unknown_keys_are_asked_for(tmp_path):
    write(tmp_path / "a.npz", {"s": OBS, "a": ACTIONS, "r": REWARDS})
    with pytest.raises(DataError, match=r"no observations found among s, a, r. Name them: --key obs=s"):
        ingest(tmp_path, tmp_path / "lake")
    ingest(tmp_path, tmp_path / "lake", keys={"obs": "s", "action": "a", "reward": "r"})
    assert Lake(tmp_path / "lake").episodes()["return_total"].to_list() == [15]


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize("axis", [0, 1])
def test_batches_need_their_time_axis(tmp_path, suffix, axis):
    values = np.arange(12.0).reshape(4, 3)
    content = {"obs": np.stack([values, -values], 2), "actions": values, "rewards": values, "dones": values == 4}
    content = {name: array.swapaxes(0, axis) for name, array in content.items()}
    with pytest.raises(DataError, match="--time-axis"):
        read(tmp_path, content, suffix)
    episodes = read(tmp_path, content, suffix, time_axis=axis)
    assert [item.obs[:, 0].tolist() for item in episodes] == [[0, 3, 6, 9], [1, 4], [7, 10], [2, 5, 8, 11]]


def test_one_more_observation_gives_the_time_axis_away(tmp_path):
    episodes = read(
        tmp_path, {"obs": np.arange(12.0).reshape(3, 4, 1), "actions": np.ones((3, 3, 2)), "rewards": np.ones((3, 3))}
    )
    assert [item.final_obs.tolist() for item in episodes] == [[3], [7], [11]]


def test_robomimic_groups_are_episodes_whatever_dones_says(tmp_path):
    content = {"mask/train": np.array([b"demo_2"])}
    for number in (10, 2):
        fields = {
            "obs/pos": OBS + number,
            "next_obs/pos": OBS + number + 2,
            "states": OBS,
            "actions": ACTIONS,
            "dones": [0, 1, 0, 1, 1],
        }
        content |= {f"data/demo_{number}/{name}": value for name, value in fields.items()}
    episodes = read(tmp_path, content, ".hdf5")
    assert [(item.labels["source_episode"], len(item), item.final_obs[0]) for item in episodes] == [
        ("data/demo_2", 5, 12),
        ("data/demo_10", 5, 20),
    ]
    assert set(episodes[0].extras) == {"states", "dones"}


def test_an_episode_that_lacks_actions_rejects_its_file(tmp_path):
    with pytest.raises(DataError, match="demo_1: no actions"):
        read(tmp_path, {"demo_0/obs": OBS, "demo_0/actions": ACTIONS, "demo_1/obs": OBS}, ".h5")


def test_hdf5_links_to_other_files_are_not_followed(tmp_path):
    write(tmp_path / "other.h5", FLAT)
    with pytest.raises(DataError, match="'observations' is stored in another file"):
        read(tmp_path, FLAT | {"observations": h5py.ExternalLink(str(tmp_path / "other.h5"), "observations")}, ".h5")


PARTS = [{name: values[part] for name, values in FLAT.items()} for part in (slice(0, 3), slice(3, 5))]
LISTS = {name: [part[name] for part in PARTS] for name in FLAT}
STEPS = [{"obs": {"x": OBS[t]}, "action": int(ACTIONS[t]), "reward": REWARDS[t], "done": t == 2} for t in range(5)]


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "content",
    [
        PARTS,
        LISTS,
        {"data": LISTS, "env": "x"},
        {"episodes": PARTS},
        {"first": PARTS[0], "second": collections.OrderedDict(PARTS[1])},
        {name: values.tolist() for name, values in FLAT.items()} | {"dones": [False, False, True, False, False]},
        STEPS,
        [STEPS[:3], STEPS[3:]],
    ],
)
def test_pickles_of_every_arrangement(tmp_path, content, protocol):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    ingest(tmp_path / "a.pkl", tmp_path / "lake")
    episodes = in_order(Lake(tmp_path / "lake"))
    assert lengths(episodes) == [3, 2] and np.array_equal(np.concatenate([item.obs for item in episodes]), OBS)


class Maker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(("suffix", "field"), [(".pkl", "observations"), (".pkl", "policy"), (".npz", "state_keys")])
def test_other_classes_are_refused_by_name_and_never_run(tmp_path, suffix, field):
    with pytest.raises(DataError, match=r"mkdir, which is never run"):
        read(tmp_path, FLAT | {field: np.array([Maker(tmp_path / "ran")] * 2)}, suffix)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("suffix", [".pkl", ".npz"])
def test_an_unreadable_side_field_is_left_out_and_reported(tmp_path, suffix):
    path = write(tmp_path / f"a{suffix}", FLAT | {"infos": np.array([{"x": Maker(tmp_path / "ran")}] * 5)})
    report = ingest(path, tmp_path / "lake")
    assert report.steps == 5 and "left out: 'infos_x'" in str(report) and not (tmp_path / "ran").exists()


def test_a_table_in_any_row_order(tmp_path):
    table = pl.DataFrame(
        {"episode": list("aaabb"), "step": [0, 1, 2, 0, 1], "obs": OBS, "action": ACTIONS, "reward": REWARDS}
        | {"policy": list("xxxyy"), "time": list("12345"), "source": list("sssss")}
    )
    episodes = sorted(read(tmp_path, table[[3, 2, 0, 4, 1]], ".parquet"), key=len, reverse=True)
    assert np.array_equal(np.concatenate([item.obs for item in episodes]), OBS)
    assert [item.labels for item in episodes] == [
        {"source_episode": "a", "policy": "x"},
        {"source_episode": "b", "policy": "y"},
    ]
    assert episodes[1].extras["time"].tolist() == ["4", "5"] and episodes[1].source == "data.parquet"


def test_ids_that_come_back_are_not_stitched_in_silence(tmp_path):
    table = {"episode": [0, 0, 0, 1, 1, 1, 0, 0], "obs": range(8), "action": range(8)}
    with pytest.raises(DataError, match="returns to an earlier value"):
        read(tmp_path, table, ".parquet")
    assert lengths(read(tmp_path, table | {"step": [0, 1, 2, 0, 1, 2, 0, 1]}, ".parquet")) == [3, 3, 2]


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_minari_dict_spaces_and_images_read_as_minari_reads_them(tmp_path, storage):
    from gymnasium import spaces
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    space = spaces.Dict(
        image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        pair=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 9, (2, 2))]),
    )
    frames = np.random.default_rng(0).integers(0, 255, (4, 32, 32, 3), np.uint8)
    obs = {"image": frames, "pair": (np.arange(4), np.ones((4, 2, 2), np.float32))}
    written = MinariStorage.new(tmp_path / "data", space, spaces.Discrete(3), data_format=storage)
    flags = np.array([False, False, True])
    written.update_episodes(
        [EpisodeBuffer(None, None, None, obs, np.arange(3), np.ones(3), flags, flags & False, {})] * 2
    )
    ingest(tmp_path / "data", tmp_path / "lake")
    theirs, episodes = next(iter(written.get_episodes([0])))["observations"], in_order(Lake(tmp_path / "lake"))
    assert (
        lengths(episodes) == [3, 3] and episodes[0].terminated and episodes[0].columns["obs_pair_1"].shape == (3, 2, 2)
    )
    assert np.array_equal(episodes[0].columns["obs_image"], theirs["image"][:3])
    assert np.array_equal(episodes[0].final_columns["obs_image"], theirs["image"][3])


def test_lerobot_decodes_images_and_reports_videos(tmp_path):
    features = {"observation.images.top": {"dtype": "video"}, "observation.images.arm": {"dtype": "image"}}
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    (tmp_path / "set/meta/info.json").write_text(json.dumps({"features": features}))
    Image.fromarray(np.full((4, 4, 3), 7, np.uint8)).save(png := io.BytesIO(), "PNG")
    columns = {"observation.state": OBS.tolist(), "action": ACTIONS, "episode_index": [0, 0, 0, 1, 1]}
    columns["observation.images.arm"] = [{"bytes": png.getvalue(), "path": "x"}] * 5
    pq.write_table(pa.table(columns), tmp_path / "set/data/chunk-000/file-000.parquet")
    assert "not ingested: video stream 'observation.images.top'" in str(ingest(tmp_path / "set", tmp_path / "lake"))
    episodes = in_order(Lake(tmp_path / "lake"))
    assert lengths(episodes) == [3, 2] and (episodes[1].columns["obs_images.arm"] == np.full((2, 4, 4, 3), 7)).all()


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".pkl", ".parquet"])
@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (0.6, "truncated")])
def test_empty_and_truncated_files_get_one_line(tmp_path, suffix, kept, cause):
    path = write(tmp_path / f"a{suffix}", FLAT)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    ((name, reason),) = ingest(tmp_path, tmp_path / "lake", skip_bad=True).rejected
    assert name == str(path) and cause in reason and "\n" not in reason


def test_a_mislabelled_file_names_its_real_format(tmp_path):
    write(tmp_path / "a.h5", FLAT).rename(tmp_path / "a.npz")
    with pytest.raises(DataError, match="holds hdf5, not npz"):
        ingest(tmp_path, tmp_path / "lake")
    assert ingest(tmp_path, tmp_path / "lake", format="hdf5").steps == 5


def test_limits_refuse_from_the_header(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("observations", (10**12, 8), "f4", chunks=(10, 8))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    repeated = [0.0] * 1000
    for _ in range(4):
        repeated = [repeated] * 1000
    write(tmp_path / "huge.pkl", FLAT | {"observations": repeated})
    write(tmp_path / "nested.h5", {"g/" * 20 + "obs": OBS})
    write(tmp_path / "wide.npz", FLAT | {"observations": np.zeros((5, 10_001), np.uint8)})
    causes = [reason for _, reason in ingest(tmp_path, tmp_path / "lake", skip_bad=True).rejected]
    flags = ["--max-bytes"] * 3 + ["--max-nesting", "--max-features"]
    assert [flag in cause for flag, cause in zip(flags, causes, strict=True)] == [True] * 5
    assert ingest(tmp_path / "wide.npz", tmp_path / "lake", limits=Limits(features=20_000), dry_run=True).added == 1


def test_a_missing_extra_gives_the_install_command(tmp_path):
    code = "import sys; sys.modules['h5py'] = None; from trajlake.cli import main; sys.exit(main(sys.argv[1:]))"
    done = python(code, "ingest", write(tmp_path / "a.h5", FLAT), "--into", tmp_path / "lake", check=False)
    assert done.returncode == 1 and "pip install 'trajlake[hdf5]'" in done.stderr and "Traceback" not in done.stderr


def test_arrays_that_only_describe_the_steps_are_left_out(tmp_path):
    described = {"observation_space": Maker(tmp_path / "ran"), "obs_rms": {"mean": OBS[0]}, "reward_threshold": 9.0}
    (item,) = read(tmp_path, FLAT | described)
    assert item.obs_keys == ["0", "1"] and list(item.rewards) == ["total"]


def test_row_numbers_are_not_taken_for_split_indices(tmp_path):
    with pytest.raises(DataError, match="--key ignore=indices"):
        read(tmp_path, FLAT | {"indices": np.arange(5)})
    assert lengths(read(tmp_path, FLAT | {"indices": np.arange(5)}, keys={"ignore": "indices"})) == [5]
