"""Pickles of objects: named or read, never run and never called damaged."""

import collections
import gzip
import pickle
import sys
import types

import numpy as np
import pytest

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


def test_a_compressed_pickle(tmp_path):
    (tmp_path / "a.pkl.gz").write_bytes(gzip.compress(pickle.dumps(PARTS)))
    both_episodes(tmp_path, tmp_path)
