import os
import re
import runpy
import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

from trajlake.loader import Tokenizer
from trajlake.schema import Episode

from support import ROOT, lake_of, run_examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The first two take many minutes; the others have no code.
NOT_RUN = ("performance.md", "control.md", "glossary.md", "clocks.md")


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in NOT_RUN], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, cache):
    shutil.copy(ROOT / "docs/tutorial/office.csv", tmp_path)
    assert run_examples(page, tmp_path) > 0


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


class LikeSinergym(gym.Env):
    observation_variables = ("outdoor_temperature", "air_temperature")
    action_variables = ("heating_setpoint", "cooling_setpoint")
    action_space = gym.spaces.Box(np.float32([12, 23.25]), np.float32([23.25, 30]))

    def reset(self):
        self.actions = []
        return np.float32([0, 20]), {}

    def step(self, action):
        self.actions.append(action.tolist())
        return np.float32([0, 20]), -3, False, len(self.actions) == 60, {"energy_term": -1, "comfort_term": -2}


def test_the_sinergym_loop_takes_the_model_of_the_examples(tmp_path):
    env, space = LikeSinergym(), {}
    keys = {"obs_keys": env.observation_variables, "action_keys": env.action_variables}
    logged = Episode([[0, 20], [1, 21]], [[15.0, 24], [21, 31]], {"energy": [-5, -5], "comfort": [0, -1]}, **keys)
    tokenizer = Tokenizer.fit(lake_of(tmp_path, logged))
    model = runpy.run_path(str(ROOT / "examples/control/model.py"))["DecisionTransformer"](tokenizer, 48)
    with torch.no_grad():
        model.head[-1].bias[-1] = 100  # It always wants the last bin.
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/acting.md").read_text(), re.S)[1], space)
    left = space["control"](env, model, tokenizer, {"energy": -100, "comfort": -200})
    assert env.actions == [[21, 30]] * 60 and left == {"energy": -40, "comfort": -80}


def example(name, *args):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *map(str, args)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=280, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_closed_loop_beats_its_data():
    data, policy = map(
        float, re.findall(r"mean return ([\d.]+)", example("closed_loop", "--episodes", 60, "--steps", 400))
    )
    assert policy > data


def test_offline_to_online_records_what_it_collects():
    text = example("offline_to_online", "--episodes", 3, "--updates", 20, "--online-episodes", 1)
    assert "offline: 3 episodes" in text and "online: 1 episodes" in text


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_readme_s_example_holds_out_a_climate_of_the_full_data(hvac, cache):
    code, space = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1], {}
    exec(code.replace('"lake/"', repr(hvac.path)), space)
    assert next(iter(space["validation"]))["feature_values"].shape == space["batch"]["feature_values"].shape
    assert not set(space["train"].episodes()["climate"]) & set(space["val"].episodes()["climate"])
