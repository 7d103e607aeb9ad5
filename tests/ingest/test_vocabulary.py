import numpy as np
import pytest

from trajlake.ingest import cluster, ingest
from trajlake.query import Lake

from reading import ACTIONS, FLAT, OBS, write


@pytest.fixture(params=["one task", "two tasks", "two ingests"])
def both(request, tmp_path, monkeypatch):
    """Ingests two files, and gives the lake and the last report."""

    def run(first, second, **options):
        monkeypatch.setattr(cluster, "_TASK_FILES", 2 if request.param == "one task" else 1)
        for name, content in (("a", first), ("b", second)):
            write(tmp_path / f"{name}.npz", content)
            if name == "b" or request.param == "two ingests":
                report = ingest(tmp_path, tmp_path / "lake", **options)
        return Lake(tmp_path / "lake"), report

    return run


def test_an_objective_is_one_in_any_letter_case(both):
    lake, _ = both(
        {"obs": OBS, "action": ACTIONS, "reward_energy": np.full(5, 0.4)},
        {"obs_x": OBS, "action": ACTIONS, "REWARD_ENERGY": np.full(5, 2.0)},
    )
    assert lake.top_k(1, by="return_energy").episodes()["return_energy"].to_list() == [10]
    assert "return_ENERGY" not in lake.episodes().columns


def test_files_that_differ_only_in_letter_case_share_a_layout(both):
    lake, _ = both({"obs_temp": np.ones(6), "action": ACTIONS}, {"OBS_Temp": np.zeros(6), "Action": ACTIONS})
    assert len(lake.layouts) == 1 and sorted(item.final_columns["obs_temp"] for item in lake) == [0, 1]


def test_an_attribute_that_the_lake_cannot_take_rejects_nothing(both):
    odd = {"success": "yes", "Seed": 2, "length": 5, "big": np.uint64(2**63), "name": "own"}
    lake, report = both(FLAT | {"success": True, "seed": 1}, FLAT | odd, labels="{name}.npz")
    assert sorted(lake.episodes().select("name", "success", "seed").rows()) == [("a", True, 1), ("b", None, None)]
    assert all(f"left out: the attribute {name!r}" in str(report) for name in odd)
