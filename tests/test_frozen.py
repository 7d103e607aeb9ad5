"""What earlier releases wrote, and the names that they gave out, must go on working."""

import datetime as dt
import importlib
import json
import pickle
import shutil

import numpy as np
import polars as pl
import pytest
import torch

from trajlake.cli import SAMPLE
from trajlake.ingest import compact, ingest, verify
from trajlake.loader import Mix, ReplayBuffer, Samples, Take, Tokenizer, Transitions, WindowDataset
from trajlake.query import Lake

from support import LABELS, ROOT, assert_same

FROZEN, CLOCKED, THIRD = (ROOT / f"tests/frozen/{version}" for version in (1, 2, 3))
PUBLIC = {
    "schema": "DataError Episode Field FragmentIndex FragmentMetadata Layout SampleFragment StepRecord",
    "ingest": "Answer ExportReport Format Fragmenter IngestReport Limits Question RayExecutor Recorder Writer "
    "compact export ingest record_env register_format remove vacuum verify",
    "query": "Lake Stats",
    "loader": "CommandHistory FragmentBuffer FragmentDataDict LiveWindow Mix ReplayBuffer Samples Scaler Take "
    "Tokenizer Transitions WindowDataset",
    "cli": "SAMPLE main",
}


def logged_export(folder, hours):
    """A file for each point, read every quarter of an hour. The values count the quarters since midnight."""
    folder.mkdir(parents=True)
    for point, factor in (("ZN-T", 1), ("OAT", -1), ("CLG-SP", 2)):
        rows = (f"2031-03-13 {q // 4:02}:{q % 4 * 15:02},{q * factor}\n" for q in range(4 * hours[0], 4 * hours[1]))
        (folder / f"{point}.csv").write_text("time,value\n" + "".join(rows), newline="")


LOG_OPTIONS = {"every": "15m", "timezone": "America/Chicago", "keys": {"obs": ["ZN-T", "OAT"], "action": "CLG-SP"}}


def resumable(lake, tokenizer):
    """The kinds of stream whose state was first saved beside format 2."""
    view = lake.with_columns(reward_total=-pl.col("obs_ZN-T"))
    return {
        "shuffle": WindowDataset(lake, tokenizer, length=3, batch_size=2, seed=5, sampling="shuffle"),
        "view": WindowDataset(view, length=3, batch_size=2, seed=5, windows=8),
        "transitions": Transitions(view, seed=5),
        "mix": Mix([(Transitions(view, seed=1), 0.3), (Transitions(view, seed=2), 0.7)]),
    }


def test_the_public_names():
    for package, names in PUBLIC.items():
        assert set(importlib.import_module(f"trajlake.{package}").__all__) == set(names.split())


def test_a_format_1_lake_opens_whole_and_takes_more(tmp_path):
    lake, train = Lake(FROZEN / "lake"), Lake(FROZEN / "lake", selection="train")
    assert len(lake) == 4 and verify(lake.path) == []
    assert sorted(train.episodes().select("month", "weight").rows()) == [(1, 2), (7, 1), (7, 1)]
    sources = [np.load(SAMPLE / item.source) for item in train]
    for item, source in zip(train, sources, strict=True):
        assert np.array_equal(item.obs, source["observations"][:24])
        assert np.array_equal(item.rewards["energy"], source["rewards_energy"][:24])
    outdoor = np.concatenate([source["observations"][:24, 3] for source in sources]).astype(float)
    np.testing.assert_allclose(train.stats().table.row(3)[1:4], [72, outdoor.mean(), outdoor.std()])
    (made_up,) = lake.filter("seed = 7")
    assert made_up.final_columns["obs_image"].tolist() == [[12, 13], [14, 15]] and made_up.terminated
    assert made_up.extras["note"].tolist() == ["a", "b", "c"] and np.isnan(made_up.obs[1, 0])
    copy = shutil.copytree(lake.path, tmp_path / "lake")
    ingest(SAMPLE, copy, labels=LABELS)
    compact(copy)
    assert len(Lake(copy)) == 38 and Lake(copy, "train").episodes().equals(train.episodes())


def test_a_format_1_tokenizer_and_state_give_the_same_next_batch():
    lake, tokenizer = Lake(FROZEN / "lake", selection="train"), Tokenizer.load(FROZEN / "tokenizer.json")
    dataset = WindowDataset(
        lake, tokenizer, length=3, batch_size=2, windows=8, seed=5, sampling="reward", rtg_noise=0.01
    )
    dataset.load_state_dict(json.loads((FROZEN / "state.json").read_text()))
    expected = {name: torch.from_numpy(array) for name, array in np.load(FROZEN / "next_batch.npz").items()}
    assert_same(next(iter(dataset)), expected, atol=1e-6)


def test_a_format_1_replay_buffer():
    buffer = ReplayBuffer.load(FROZEN / "buffer.arrow")
    assert [row["x"].tolist() for row in buffer] == [[6, 7], [2, 3], [4, 5]]
    assert buffer.sample(9)["index"].tolist() == [2] * 9


def test_a_format_2_lake_keeps_its_clock_and_its_log_goes_on(tmp_path):
    lake = Lake(CLOCKED / "lake", selection="all")
    (episode,) = lake
    assert verify(lake.path) == [] and episode.clock == "America/Chicago"
    assert episode.obs.tolist() == [[quarter, -quarter] for quarter in range(12)]
    midnight = dt.datetime(2031, 3, 13, 5)  # In UTC.
    assert episode.columns["time"].tolist() == [midnight + dt.timedelta(minutes=15 * n) for n in range(12)]
    logged_export(tmp_path / "exports/second", hours=(3, 5))
    ingest(tmp_path / "exports", copy := shutil.copytree(lake.path, tmp_path / "lake"), force=True, **LOG_OPTIONS)
    (longer,) = Lake(copy)
    assert longer.actions[:, 0].tolist() == list(range(0, 40, 2))


@pytest.mark.parametrize("kind", ["shuffle", "view", "transitions", "mix"])
def test_states_saved_beside_format_2_give_the_same_next_batch(kind):
    source = resumable(Lake(CLOCKED / "lake"), Tokenizer.load(CLOCKED / "tokenizer.json"))[kind]
    source.load_state_dict(json.loads((CLOCKED / "states.json").read_text())[kind])
    with np.load(CLOCKED / "next_batches.npz") as frozen:
        expected = {n.partition("/")[2]: torch.from_numpy(frozen[n]) for n in frozen if n.startswith(f"{kind}/")}
    assert_same(next(iter(source)) if isinstance(source, WindowDataset) else source.sample(5), expected, atol=1e-6)


def test_objects_that_were_pickled_beside_format_1():
    tokenizer, scaler, buffer, take = pickle.loads((FROZEN / "objects.pkl").read_bytes())
    assert tokenizer.vocabulary.equals(Tokenizer.load(FROZEN / "tokenizer.json").vocabulary)
    assert scaler(torch.tensor([5.0])).item() == 3 and buffer.sample(9)["index"].tolist() == [2] * 9
    assert next(iter(WindowDataset(Lake(FROZEN / "lake"), takes={"past": take})))["past_mask"].shape == (2,)


def test_a_format_3_lake_keeps_its_saved_views_cameras_and_readings(tmp_path):
    path = shutil.copytree(THIRD / "lake", tmp_path / "lake")
    train, val = Lake(path, "train"), Lake(path, "val")
    assert verify(path) == [] and [item.obs[0].tolist() for item in train] == [[0, 0, 0], [4, -4, -8]]
    assert next(iter(val)).rewards["total"].tolist() == [-8, -9, -10, -11]
    scaled = Samples(val, {"x": Take("obs_ZN-T", scale="standard")}, numpy=True)[0]["x"]
    assert scaled.item() == pytest.approx((8 - 3.5) / np.std(range(8)))
    (robot,) = Lake(path).filter("length = 5")
    for camera in ("obs_images.top", "obs_images.wrist"):
        assert np.mean(robot.columns[camera], axis=(1, 2, 3)) == pytest.approx([20, 60, 100, 140, 180], abs=3)
    ingest([], path, replace=True, **LOG_OPTIONS | {"every": "1h"})
    assert next(iter(Lake(path).filter("start_time IS NOT NULL"))).obs[:, 0].tolist() == [0, 4, 8, 12]


def test_a_format_3_tokenizer_and_state_give_the_same_next_batch():
    lake, tokenizer = Lake(THIRD / "lake", "train"), Tokenizer.load(THIRD / "tokenizer.json")
    dataset = WindowDataset(lake, tokenizer, length=3, batch_size=2, windows=8, seed=5)
    dataset.load_state_dict(json.loads((THIRD / "state.json").read_text()))
    expected = {name: torch.from_numpy(array) for name, array in np.load(THIRD / "next_batch.npz").items()}
    assert_same(next(iter(dataset)), expected, atol=1e-6)
