"""Files in the shapes that people really have. field/README.md describes them."""

import fnmatch
import json
from pathlib import Path

import numpy as np
import pytest

from trajlake.ingest import ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from support import in_order

FIELD = Path(__file__).with_name("field")
CASES = json.loads((FIELD / "expected.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_field_file_is_read_as_its_writer_meant(tmp_path, name):
    case = CASES[name]
    try:
        report = ingest(FIELD / name, tmp_path, **case["options"])
    except DataError as error:
        assert "or_refusal" in case, error
        assert case["or_refusal"] in str(error) and "damaged" not in str(error)
        return
    assert report.warnings == []
    lake = Lake(tmp_path)
    episodes = in_order(lake)
    assert sorted(map(len, episodes)) == sorted(case["lengths"])
    assert lake.episodes()["return_total"].sum() == pytest.approx(case["total_return"] or 0)
    if "first_step" in case:
        firsts = [[e.obs[0, 0], e.actions[0, 0], e.rewards["total"][0] if e.rewards else None] for e in episodes]
        assert case["first_step"] in firsts
    if "columns" not in case:
        assert sum(np.isnan(item.obs).sum() for item in episodes) == case.get("gaps", 0)
    earliest = min(episodes, key=lambda item: item.columns["time"][0] if "time" in item.columns else 0).columns
    for glob, values in case.get("columns", {}).items():
        found = earliest[fnmatch.filter(earliest, glob)[0]]
        np.testing.assert_allclose(found, np.array(values, float), rtol=1e-6)
    for label, values in case.get("labels", {}).items():
        assert [item.labels[label] for item in episodes] == values
    assert episodes[0].obs_keys == case.get("obs_names", episodes[0].obs_keys)
