"""Chunks that are cut short or lost, against those that zarr leaves out by itself."""

import shutil

import numcodecs
import numpy as np
import pytest
import zarr

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

RANDOM = np.random.default_rng(0)
STEPS = {"obs": RANDOM.normal(size=(200, 2)), "actions": RANDOM.integers(0, 4, 200), "rewards": -np.ones(200)}
ROWS = np.arange(200)


def written(path, version=2, chunk=40, options=None, **arrays):
    group = zarr.open_group(path / "a.zarr", mode="w", zarr_format=version)
    for name, values in (STEPS | arrays).items():
        group.create_array(name, data=values, **{"chunks": (chunk, *values.shape[1:])} | (options or {}))
    return path / "a.zarr"


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("kept", [0, 10, -100, -1])
@pytest.mark.parametrize(("version", "codec"), [(2, numcodecs.Blosc()), (3, zarr.codecs.BloscCodec()), (2, None)])
def test_a_chunk_that_is_cut_short_is_refused(tmp_path, version, codec, kept, is_zipped):
    path = written(tmp_path, version, options={"compressors": codec})
    (chunk := path / ("obs/2.0" if version == 2 else "obs/c/2/0")).write_bytes(chunk.read_bytes()[:kept])
    with pytest.raises(DataError, match="cut short" if codec else "cut short|damaged"):
        ingest(shutil.make_archive(path, "zip", path) if is_zipped else path, tmp_path / "lake")


@pytest.mark.parametrize("chunk", ["obs/0.0", "obs/2.0", "obs/4.0", "actions/1", "rewards/0", "rewards/4"])
def test_a_lost_chunk_is_refused(tmp_path, chunk):
    (written(tmp_path) / chunk).unlink()
    with pytest.raises(DataError, match=f"'{chunk.split('/')[0]}' lacks 1 chunk, such as {chunk.split('/')[1]}"):
        ingest(tmp_path / "a.zarr", tmp_path / "lake")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("name", "rows", "keeps_blank"),
    [
        ("dones", range(39, 200, 40), False),
        ("dones", [24, 55, 82, 112, 139, 170, 199], False),
        ("rewards", np.flatnonzero(np.random.default_rng(1).random(200) < 0.25), False),
        ("rewards", [100, 199], True),
    ],
    ids=["regular", "nearly regular", "frequent", "blank chunks are stored"],
)
def test_a_lost_chunk_of_sparse_values_is_a_question(tmp_path, version, name, rows, keeps_blank):
    values = np.isin(ROWS, rows).astype(bool if name == "dones" else float)
    path = written(tmp_path, version, options={"config": {"write_empty_chunks": keeps_blank}}, **{name: values})
    (path / name / ("2" if version == 2 else "c/2")).unlink()
    (question,) = ingest(path, tmp_path / "lake", skip_bad=True).questions
    assert question.text.startswith(f"'{name}' lacks 1 chunk")
    for number, answer in enumerate(question.answers):
        assert ingest(path, tmp_path / str(number), **answer.options).steps == 200


@pytest.mark.parametrize("name", ["obs", "actions"])
def test_an_array_whose_only_chunk_is_lost_is_refused(tmp_path, name):
    shutil.rmtree(written(tmp_path, 3, chunk=200) / name / "c")
    with pytest.raises(DataError, match=f"'{name}' lacks 1 chunk"):
        ingest(tmp_path / "a.zarr", tmp_path / "lake")


def test_an_empty_shard_is_refused(tmp_path):
    group = zarr.open_group(path := written(tmp_path, 3))
    group.create_array("obs", data=STEPS["obs"], chunks=(10, 2), shards=(50, 2), overwrite=True)
    (path / "obs/c/1/0").write_bytes(b"")
    with pytest.raises(DataError, match="cut short"):
        ingest(path, tmp_path / "lake")


def test_an_array_with_a_lost_chunk_can_be_left_out(tmp_path):
    (written(tmp_path, force=STEPS["obs"]) / "force/1.0").unlink()
    with pytest.raises(DataError, match="--key ignore=force"):
        ingest(tmp_path / "a.zarr", tmp_path / "lake")
    assert ingest(tmp_path / "a.zarr", tmp_path / "lake", keys={"ignore": "force"}).steps == 200


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "arrays",
    [
        {"rewards": (ROWS == 199) * 1.0, "dones": ROWS == 199},
        {"rewards": np.zeros(200), "dones": np.zeros(200, np.float32)},
        {"actions": np.where((ROWS > 20) & (ROWS < 100), 0, STEPS["obs"][:, 0])},
        {"stage": ROWS // 40},
        {"rewards": (ROWS % 50 == 49) * 1.0},
        {"rewards": np.isin(ROWS, [3, 9, 70, 130, 141, 190]) * 1.0},
    ],
    ids=["sparse", "all zeros", "idle", "numbering", "regular", "irregular"],
)
def test_chunks_that_zarr_left_out_are_read_as_the_fill_value(tmp_path, version, arrays):
    path = written(tmp_path, version, **arrays)
    assert all(zarr.open_array(path / name).nchunks_initialized < 5 for name in arrays)
    ingest(path, tmp_path / "lake")
    (item,), steps = Lake(tmp_path / "lake"), STEPS | arrays
    assert item.rewards["total"].tolist() == steps["rewards"].tolist()
    assert item.actions[:, 0].tolist() == steps["actions"].tolist()


def test_a_feature_that_is_always_zero_and_chunked_apart_is_read(tmp_path):
    group = zarr.open_group(path := written(tmp_path))
    group.create_array("obs", data=STEPS["obs"] * [1, 0], chunks=(40, 1), overwrite=True)
    ingest(path, tmp_path / "lake")
    assert next(iter(Lake(tmp_path / "lake"))).obs.tolist() == (STEPS["obs"] * [1, 0]).tolist()


def test_the_unwritten_end_of_a_buffer_is_no_loss(tmp_path):
    path = written(tmp_path, **{name: (values.T * (ROWS < 120)).T for name, values in STEPS.items()})
    assert ingest(path, tmp_path / "lake", format="flat").steps == 200
