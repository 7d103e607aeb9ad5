import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, Maker, lengths, pasted, read, warned, write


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


def test_a_next_observation_of_one_feature_is_not_observed_in_silence(tmp_path):
    content = dict.fromkeys(["obs_x", "obs_y", "obs_next_x", "action"], COLUMN)
    (item,), warning = warned(tmp_path, content, ".parquet", match="may be next observations")
    assert item.obs_keys == ["x", "y"] and len(pasted(tmp_path, warning, ".parquet")[0].obs_keys) == 3


@pytest.mark.parametrize(
    "observed", [{"state": OBS, "img": PICTURES}, {"image": PICTURES, "position": OBS, "velocity": OBS}]
)
def test_what_may_be_observed_too_is_warned_of(tmp_path, observed):
    (item,), warning = warned(tmp_path, observed | {"action": ACTIONS, "discount": COLUMN}, match="may be observed")
    assert list(item.extras) == [*list(observed)[1:], "discount"]
    assert list(pasted(tmp_path, warning)[0].extras) == ["discount"]
    assert pasted(tmp_path, warning.partition("are not")[2])[0].extras.keys() == item.extras.keys()


def test_versions_of_one_reward_are_not_summed_in_silence(tmp_path):
    content = {"obs": OBS, "action": ACTIONS, "reward_raw": COLUMN, "reward_clipped": np.ones(5)}
    (item,), warning = warned(tmp_path, content, match="were summed")
    assert {key: values.sum() for key, values in pasted(tmp_path, warning)[0].rewards.items()} == {"total": 15}
    assert (
        pasted(tmp_path, warning.partition("to sum")[2])[0].rewards["total"].sum() == item.rewards["total"].sum() == 20
    )


def test_the_hint_for_a_table_works_when_pasted(tmp_path):
    content = {"Timestamp": list("abcde"), "id": range(5), "Room (°C)": COLUMN, "Valve, % $open": -COLUMN, "rh": COLUMN}
    with pytest.raises(DataError, match="no observations found") as caught:
        read(tmp_path, content | {"reward": COLUMN}, ".parquet")
    (item,) = pasted(tmp_path, str(caught.value).partition("Name them")[2], ".parquet")
    assert (item.obs_keys, item.action_keys) == (["Room (°C)", "rh"], ["Valve, % $open"])


def test_single_values_become_labels_unless_they_describe_the_file(tmp_path):
    episodes = read(
        tmp_path, [FLAT | {"success": won, "task": b"stack", "obs_dim": 2} for won in (True, False)], ".pkl"
    )
    assert [item.labels for item in episodes] == [
        {"source_episode": str(n), "success": not n, "task": "stack"} for n in (0, 1)
    ]
