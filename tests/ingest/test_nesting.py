import collections
import pickle

import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import ACTIONS, FLAT, OBS, REWARDS, lengths, read
from support import in_order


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


def test_d3rlpy_numbers_its_episodes_and_the_parts_of_a_tuple(tmp_path):
    content = {"num_episodes": 11, "version": "2.1"}
    for n in range(11):
        content |= {f"observations_{n}_0": OBS[: n % 3 + 1] + n, f"observations_{n}_1": REWARDS[: n % 3 + 1]}
        content |= {
            f"actions_{n}": ACTIONS[: n % 3 + 1],
            f"rewards_{n}": REWARDS[: n % 3 + 1],
            f"terminated_{n}": n == 10,
        }
    episodes = read(tmp_path, content, ".h5")
    assert [(len(e), e.obs[0, 0], e.terminated) for e in episodes] == [(n % 3 + 1, n, n == 10) for n in range(11)]
    assert episodes[0].obs_keys == ["0_0", "0_1", "1"]
