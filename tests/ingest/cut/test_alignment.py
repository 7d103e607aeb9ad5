import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.loader import WindowDataset
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import read
from support import in_order, shared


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


def test_an_info_belongs_to_the_step_that_returned_it(tmp_path):
    (item,) = read(tmp_path, {"obs": [0, 1, 2], "actions": [5, 6], "infos/power": [0, 10, 20], "qpos": [7, 8, 9]})
    assert {key: values.tolist() for key, values in item.extras.items()} == {"infos_power": [10, 20], "qpos": [7, 8]}
