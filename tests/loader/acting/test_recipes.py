"""The recipes of docs/acting.md, as they are written there."""

import re
import shutil

import numpy as np
import pytest
import torch

from trajlake.loader import LiveWindow, Tokenizer
from trajlake.schema import Episode

from support import ROOT, lake_of, python

pytestmark = pytest.mark.filterwarnings("ignore")
ONLY_FOUR_PACKAGES = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        allowed = {"numpy", "polars", "pyarrow", "onnxruntime", "trajlake", *sys.stdlib_module_names}
        if name.partition(".")[0] not in allowed and not name.startswith(("_polars", "_sysconfigdata")):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
"""


def recipe(words):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/acting.md").read_text("utf-8"), re.S)
    (code,) = (code for code in blocks if words in code)
    return code


def test_an_exported_policy_acts_alike_with_only_numpy_polars_pyarrow_and_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "docs/tutorial/office.csv", tmp_path)
    space = {}
    exec(recipe("state_dict") + recipe("onnx.export"), space)
    report = "live.load_state_dict(live.state_dict()); print(set_point.item(), *logits.ravel())"
    set_point, *logits = map(float, python(ONLY_FOUR_PACKAGES + recipe("InferenceSession") + report).stdout.split())
    live = LiveWindow(space["tokenizer"], space["points"], ["HTG-SP"], 8, -200)
    live.push("2030-03-01 12:00Z", {"OAT": -4.0, "ZN-T": 19.5, "OCC": 1, "KWH": 50_000})
    inputs = live.observe(at="2030-03-01 12:00Z")
    expected = space["model"](inputs["feature_values"], inputs["rtg"]).detach()
    np.testing.assert_allclose(logits, expected.ravel(), atol=1e-5)
    assert set_point == space["tokenizer"].decode(expected[0, 0, live.action_slots].argmax(-1), ["HTG-SP"]).item()


def test_the_offline_check_tells_a_policy_that_misses_changes_from_one_that_leaves_the_data(tmp_path):
    lake = lake_of(tmp_path, Episode({"x": np.arange(11.0)}, {"a": [17.0] * 5 + [21.0] * 6}, -np.ones(11)))
    tokenizer, space = Tokenizer.fit(lake, bins=5, action_range=(17, 21)), {"torch": torch, "LiveWindow": LiveWindow}
    exec(recipe("def check").partition("print(")[0], space)

    def measures(bin):
        def policy(batch):
            return torch.nn.functional.one_hot(torch.full(batch["feature_ids"].shape, bin), 5)

        return list(space["check"](policy, tokenizer, lake, lake, length=3).values())

    assert [measures(bin) for bin in (0, 4, 2)] == [[0.4, 0, 0], [0.6, 1, 0], [0, 0, 1]]
