import ast
import importlib
import inspect
import os
import re
import runpy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

from trajlake.ingest.rules import Rules
from trajlake.loader import Tokenizer
from trajlake.schema import Episode

from manual import DEMO, blocks, run_examples
from support import ROOT, lake_of, trajlake

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PACKAGES = ("schema", "ingest", "query", "loader", "cli")
WITH_EXAMPLES = [
    page for page in PAGES if any(language in ("sh", "python") and not mark for mark, _, language, _ in blocks(page))
]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def demo_lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert trajlake(*DEMO.split()[1:], cwd=folder).returncode == 0
    return folder / "lake"


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, cache, demo_lake):
    run_examples(page, tmp_path, demo_lake)


def test_the_readme_reads_the_log_as_the_tutorial_does_and_alike_on_windows():
    assert text_of("docs/tutorial/office.toml") in text_of("docs/tutorial.md")
    code = {language: code for mark, _, language, code in blocks(ROOT / "README.md") if not mark}
    assert code["sh"].replace("bin", "Scripts").replace("/", "\\") in code["bat"]


def is_public(name):
    """Whether it is a public name, or a member of one, as in trajlake.query.Lake.split."""
    _, package, first, *rest = name.split(".")
    module = importlib.import_module(f"trajlake.{package}")
    return first in module.__all__ and all(hasattr(getattr(module, first), member) for member in rest)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.is_file(), target
        if anchor.startswith("trajlake."):
            assert path.name == "api.md" and is_public(anchor), anchor
        elif anchor:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text_of("README.md")] == []


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in (*PACKAGES, "examples", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    named = {name for path in sources for name in re.findall(r"docs/[\w/]+\.md", text_of(path))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_names_every_rule():
    manual = "".join(map(text_of, ROOT.glob("docs/*.md")))
    assert [name for name in vars(Rules()) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_is_in_the_reference_and_has_a_docstring(package):
    module = importlib.import_module(f"trajlake.{package}")
    listed = re.findall(rf"^::: trajlake\.{package}\.(\w+)", text_of("docs/api.md"), re.M)
    assert sorted(listed) == sorted(module.__all__)
    # From the source, since a class without a docstring inherits one, and a dataclass makes one up.
    sources = {name: inspect.getsource(value) for name in listed if callable(value := getattr(module, name))}
    assert [name for name, source in sources.items() if not ast.get_docstring(ast.parse(source).body[0])] == []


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
    exec(re.search(r"```python\n(.*?)```", text_of("docs/acting.md"), re.S)[1], space)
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
