import io
import json
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from trajlake.ingest import Limits, ingest
from trajlake.loader import WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, Maker, lengths, read, write
from support import in_order, python, shared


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
    assert np.array_equal(np.vstack([stored.obs, stored.final_obs]), obs)
    assert np.array_equal(stored.actions[:-1], actions[:-1])
    # The file's last row is that of the closing step. The final observation has the setpoints that were in force.
    np.testing.assert_allclose(stored.actions[-1], obs[-1, 12:14], rtol=1e-6)
    np.testing.assert_allclose(stored.rewards["energy"] + stored.rewards["comfort"], stored.rewards["total"])


def test_hdf5_links_to_other_files_are_not_followed(tmp_path):
    write(tmp_path / "other.h5", FLAT)
    with pytest.raises(DataError, match="'observations' is stored in another file"):
        read(tmp_path, FLAT | {"observations": h5py.ExternalLink(str(tmp_path / "other.h5"), "observations")}, ".h5")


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


def test_lerobot_reads_images_beside_an_ignored_video(tmp_path):
    features = {"observation.images.top": {"dtype": "video"}, "observation.images.arm": {"dtype": "image"}}
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    (tmp_path / "set/meta/info.json").write_text(json.dumps({"features": features}))
    Image.fromarray(np.full((4, 4, 3), 7, np.uint8)).save(png := io.BytesIO(), "PNG")
    columns = {"observation.state": OBS.tolist(), "action": ACTIONS, "episode_index": [0, 0, 0, 1, 1]}
    columns["observation.images.arm"] = [{"bytes": png.getvalue(), "path": "x"}] * 5
    pq.write_table(pa.table(columns), tmp_path / "set/data/chunk-000/file-000.parquet")
    ingest(tmp_path / "set", tmp_path / "lake", keys={"ignore": "observation.images.top"})
    episodes = in_order(Lake(tmp_path / "lake"))
    assert lengths(episodes) == [3, 2] and (episodes[1].columns["obs_images.arm"] == np.full((2, 4, 4, 3), 7)).all()


@pytest.mark.parametrize("suffix", [".npz", ".h5", ".pkl", ".parquet"])
@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (0.6, "truncated")])
def test_empty_and_truncated_files_get_one_line(tmp_path, suffix, kept, cause):
    path = write(tmp_path / f"a{suffix}", FLAT)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    ((name, reason),) = ingest(tmp_path, tmp_path / "lake", skip_bad=True).rejected
    assert name == path.as_posix() and cause in reason and "\n" not in reason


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
