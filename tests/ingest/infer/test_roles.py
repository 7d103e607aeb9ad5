import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, Maker, lengths, read, write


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
    with pytest.raises(DataError, match=r"no observations found among s, a, r.\n.*: --key obs=s --key action=a"):
        ingest(tmp_path, tmp_path / "lake")
    ingest(tmp_path, tmp_path / "lake", keys={"obs": "s", "action": "a", "reward": "r"})
    assert Lake(tmp_path / "lake").episodes()["return_total"].to_list() == [15]


def test_arrays_that_only_describe_the_steps_are_left_out(tmp_path):
    described = {"observation_space": Maker(tmp_path / "ran"), "obs_rms": {"mean": OBS[0]}, "reward_threshold": 9.0}
    (item,) = read(tmp_path, FLAT | described)
    assert item.obs_keys == ["0", "1"] and list(item.rewards) == ["total"]


COLUMN = np.arange(5.0) + 1
PICTURES = np.ones((5, 4, 4, 3), np.uint8)


@pytest.mark.parametrize(
    ("name", "values", "sizes"),
    [
        ("T", [20, 21, 22, 21, 20], [5]),
        ("t", [20, 22, 21, 21, 20], [5]),
        ("T", [20, 21, 22, 20, 21], [5]),
        ("T", [0, 1, 2, 0, 1], [3, 2]),
        ("t", [0, 900, 1800, 0, 900], [3, 2]),
    ],
)
def test_a_column_named_t_cuts_only_if_it_counts(tmp_path, name, values, sizes):
    episodes = read(tmp_path, FLAT | {name: values})
    assert lengths(episodes) == sizes and np.concatenate([item.extras[name] for item in episodes]).tolist() == values


def test_features_whose_names_sound_like_something_else(tmp_path):
    names = ["obs_T", "obs_T_in", "obs_new_orders", "obs_next_stop", "action_price", "action_weight", "action_names"]
    (item,) = read(tmp_path, dict.fromkeys([*names, "action_log_prob"], COLUMN), ".parquet")
    assert list(item.columns) == [*names, "extra_action_log_prob"]


@pytest.mark.parametrize(
    ("names", "features"),
    [
        (["obs_t_in", "obs_t_out", "obs_rh"], ["t_in", "t_out", "rh"]),
        (["obs_t_in"], ["t_in"]),
        (["obs_t", "obs_old_stock"], ["t", "old_stock"]),
        (["obs_t_x", "obs_tp1_x"], ["x"]),
    ],
)
def test_obs_t_is_a_time_only_beside_obs_tp1(tmp_path, names, features):
    content = {name: COLUMN + ("tp1" in name) for name in [*names, "action"]}
    assert read(tmp_path, content, ".parquet")[0].obs_keys == features


@pytest.mark.parametrize("form", ["expert_{}", "Demo.{}", "my buffer {}", "{}_expert"])
def test_a_prefix_or_suffix_that_the_names_share_is_passed_over(tmp_path, form):
    content = {"actions": ACTIONS, "observations": OBS, "rewards": REWARDS, "dones": [0, 0, 1, 0, 0]}
    first, second = read(tmp_path, {form.format(name): values for name, values in content.items()})
    assert np.array_equal(first.obs, OBS[:3]) and second.actions[:, 0].tolist() == [103, 104]
    assert second.rewards["total"].tolist() == [4, 5]


@pytest.mark.parametrize(
    "observed", [{"state": OBS, "img": PICTURES}, {"image": PICTURES, "position": OBS, "velocity": OBS}]
)
def test_pictures_and_sensors_side_by_side_are_all_observed(tmp_path, observed):
    (item,) = read(tmp_path, observed | {"action": ACTIONS, "discount": COLUMN})
    assert list(item.extras) == ["discount"] and all(any(n in column for column in item.columns) for n in observed)


def test_a_clipped_reward_is_not_added_to_the_raw_one(tmp_path):
    (item,) = read(tmp_path, {"obs": OBS, "action": ACTIONS, "reward_clipped": np.ones(5), "reward_raw": COLUMN})
    assert {key: values.sum() for key, values in item.rewards.items()} == {"total": 15}
    assert item.extras["reward_clipped"].tolist() == [1] * 5


def test_no_answer_gives_a_name_the_role_that_it_speaks_against(tmp_path):
    with pytest.raises(DataError) as caught:
        read(tmp_path, {"teacherActions": OBS, "raw_observations": OBS, "env_rewards": COLUMN})
    (answer,) = caught.value.report.questions[0].answers
    assert answer.options == {
        "keys": {"obs": ["raw_observations"], "action": ["teacherActions"], "reward": "env_rewards"}
    }


def test_single_values_become_labels_unless_they_describe_the_file(tmp_path):
    episodes = read(
        tmp_path, [FLAT | {"success": won, "task": b"stack", "obs_dim": 2} for won in (True, False)], ".pkl"
    )
    assert [item.labels for item in episodes] == [
        {"source_episode": str(n), "success": not n, "task": "stack"} for n in (0, 1)
    ]
