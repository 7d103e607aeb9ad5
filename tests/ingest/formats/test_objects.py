"""Pickles of objects: named or read, never run and never called damaged."""

import collections
import gzip
import pickle
import sys
import types

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import FLAT
from reading_formats import PARTS, both_episodes
from support import ROOT, in_order

FIELD = ROOT / "tests/ingest/field"


@pytest.fixture
def instance_of(monkeypatch):
    """An object of a class that only the pickle's writer has."""

    def make(module, name, **attributes):
        kind = type(name, (), {"__module__": module})
        for end in range(module.count(".") + 1):
            monkeypatch.setitem(sys.modules, module.rsplit(".", end)[0], types.SimpleNamespace(**{name: kind}))
        (made := kind()).__dict__.update(attributes)
        return made

    return make


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_an_ordinary_object_is_named_or_left_out(tmp_path, instance_of, protocol):
    thing = instance_of("lab", "Settings", rate=0.5)
    for name, content in {
        "top": thing,
        "field": FLAT | {"policy": thing},
        "side": FLAT | {"infos": [thing] * 5},
    }.items():
        (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(content, protocol))
    for name in ("top", "field"):
        with pytest.raises(DataError, match=r"pickled lab\.Settings, which is never run"):
            ingest(tmp_path / f"{name}.pkl", tmp_path / "lake")
    report = ingest(tmp_path / "side.pkl", tmp_path / "lake")
    assert report.steps == 5 and "'infos' holds a pickled lab.Settings" in str(report)


def test_a_dataframe_and_tuples_come_with_a_way_out(tmp_path):
    with pytest.raises(DataError, match=r"pandas\.DataFrame.*to_parquet"):
        ingest(FIELD / "dataframe.pkl", tmp_path / "lake")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(collections.deque([(np.ones(2), 1, 0.5, np.ones(2), False)] * 3)))
    with pytest.raises(DataError, match=r"holds tuples.*dict\(zip"):
        ingest(tmp_path / "a.pkl", tmp_path / "lake")


@pytest.mark.parametrize(
    ("state", "steps"),
    [
        ({"pos": 3, "full": False}, [0, 1, 2]),
        ({"pos": 3, "full": True}, [3, 0, 1, 2]),
        ({"pos": 3, "full": True, "optimize_memory_usage": True}, [0, 1, 2]),
    ],
)
def test_a_replay_buffer_is_read_oldest_first_for_each_environment(tmp_path, instance_of, state, steps):
    slots = np.arange(4.0)[:, None] + [0, 100]
    arrays = {"observations": slots[..., None], "actions": -slots[..., None], "rewards": slots, "dones": slots * 0}
    buffer = instance_of("stable_baselines3.common.buffers", "ReplayBuffer", **arrays, **state)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(buffer))
    ingest(tmp_path / "a.pkl", tmp_path / "lake")
    episodes = in_order(Lake(tmp_path / "lake"))
    assert [item.obs[:, 0].tolist() for item in episodes] == [steps, [100 + step for step in steps]]


def sb3_episode(folder, instance_of, actions, space, kind="ReplayBuffer", rules=None, **state):
    """One episode in the first slots of a buffer of eight."""
    rows = np.arange(8, dtype=np.float32)[:, None]
    arrays = {"observations": rows[..., None] + 1, "next_observations": rows[..., None] + 2, "rewards": -1 - rows}
    arrays |= {"actions": np.resize(np.float32(actions), (8, 1, 1)), "dones": np.float32(rows == len(actions) - 1)}
    state = {"pos": len(actions), "full": False, "timeouts": rows * 0, "handle_timeout_termination": True} | state
    buffer = instance_of("stable_baselines3.common.buffers", kind, action_space=space, **arrays, **state)
    (folder / "a.pkl").write_bytes(pickle.dumps(buffer))
    ingest(folder / "a.pkl", folder / "lake", rules=rules)
    (item,) = Lake(folder / "lake")
    return item


@pytest.mark.parametrize("kind", ["ReplayBuffer", "NStepReplayBuffer"])
@pytest.mark.parametrize(
    ("low", "high", "stored", "taken"),
    [
        (15, 25, [-1, 0.5, 1], [15, 22.5, 25]),
        (-2, 2, [-1, 0.5, 0], [-2, 1, 0]),
        (0, 1, [-1, 0.5, 0], [0, 0.75, 0.5]),
        (-1, 1, [-1, 0.125, 0], [-1, 0.125, 0]),
        (-2, 2, [-1.5, 0.5, 0], [-1.5, 0.5, 0]),
    ],
)
def test_a_replay_buffer_s_actions_are_those_that_were_taken(tmp_path, instance_of, kind, low, high, stored, taken):
    item = sb3_episode(tmp_path, instance_of, stored, Box(low, high, (1,)), kind)
    assert item.actions[:, 0].tolist() == taken and item.actions.dtype == np.float32 and item.terminated


@pytest.mark.parametrize(("is_scaled", "taken"), [(True, [0.5, 0.75, 1]), (False, [0, 0.5, 1])])
def test_actions_that_fit_both_ranges_are_a_question(tmp_path, instance_of, is_scaled, taken):
    with pytest.raises(DataError, match=f"--rule scaled_actions={str(is_scaled).lower()}"):
        sb3_episode(tmp_path, instance_of, [0, 0.5, 1], Box(0, 1, (1,)))
    item = sb3_episode(tmp_path, instance_of, [0, 0.5, 1], Box(0, 1, (1,)), rules={"scaled_actions": is_scaled})
    assert item.actions[:, 0].tolist() == taken


@pytest.mark.parametrize("state", [{"handle_timeout_termination": False}, {"timeouts": None}])
def test_a_buffer_that_did_not_record_time_limits_has_unknown_endings(tmp_path, instance_of, state):
    item = sb3_episode(tmp_path, instance_of, [1, 2, 1], Discrete(3), **state)
    assert (len(item), item.terminated, item.truncated) == (3, False, False)


def test_a_compressed_pickle(tmp_path):
    (tmp_path / "a.pkl.gz").write_bytes(gzip.compress(pickle.dumps(PARTS)))
    both_episodes(tmp_path, tmp_path)
