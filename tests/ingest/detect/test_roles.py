import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, Maker, read, write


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


def test_arrays_that_only_describe_the_steps_are_left_out(tmp_path):
    described = {"observation_space": Maker(tmp_path / "ran"), "obs_rms": {"mean": OBS[0]}, "reward_threshold": 9.0}
    (item,) = read(tmp_path, FLAT | described)
    assert item.obs_keys == ["0", "1"] and list(item.rewards) == ["total"]
