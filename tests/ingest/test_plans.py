"""A plan depends on no order of the files, and its recipe reads them again with nothing inferred."""

import json
import multiprocessing
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import cluster, ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import FLAT, OBS, assert_tidy, digest, write

FIELD = Path(__file__).with_name("field")
CASES = json.loads((FIELD / "expected.json").read_text())


def replayed(sources, report, folder):
    """The lake that the report's recipe makes, and the functions of infer/ that were called for it."""
    (folder / "r.toml").write_text(report.recipe, encoding="utf-8")
    called = set()

    def watch(frame, event, _):
        if event == "call" and ".ingest.infer." in frame.f_globals.get("__name__", ""):
            called.add(frame.f_code.co_name)

    sys.setprofile(watch)
    try:
        ingest(sources, folder / "again", recipe=folder / "r.toml", workers=1)
    finally:
        sys.setprofile(None)
    return digest(folder / "again"), called


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "every" not in case["options"]])
def test_the_recipe_of_a_field_file_needs_no_guess(tmp_path, name):
    try:
        report = ingest(FIELD / name, tmp_path / "lake", **CASES[name]["options"])
    except DataError:
        assert "or_refusal" in CASES[name]
        return
    assert replayed(FIELD / name, report, tmp_path) == (digest(tmp_path / "lake"), set())


def test_kinds_that_differ_get_a_section_each(tmp_path):
    files = {
        "plain/a.npz": FLAT,
        "plain/b.npz": FLAT | {"observations": -OBS},
        "odd [1]/a.npz": {"obs_x": OBS, "prev_action": OBS},
        "odd [1]/b.npz": {"state": OBS, "act": OBS, "not_done": [1, 0, 1, 1, 1]},
        "table.parquet": {'obs "x"': OBS[:, 0], "obs.y": OBS[:, 1], "action": OBS[:, 1]},
    }
    for name, content in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        write(tmp_path / "in" / name, content)
    report = ingest(tmp_path / "in", tmp_path / "lake", labels="**/{name}.*", values={"-999": None})
    globs = [section["glob"] for section in tomllib.loads(report.recipe)["files"]]
    assert globs == ["odd [1]/a.npz", "odd [1]/b.npz", "plain/**", "*.parquet"]
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    assert replayed(moved, report, tmp_path) == (digest(tmp_path / "lake"), set())


def test_a_complete_recipe_finds_no_role_by_itself(tmp_path):
    (tmp_path / "r.toml").write_text('guess = false\nkeys.obs = "observations"\nkeys.action = "actions"')
    ingest(write(tmp_path / "a.npz", FLAT | {"dones": [0, 1, 0, 0, 1]}), tmp_path / "lake", recipe=tmp_path / "r.toml")
    (item,) = Lake(tmp_path / "lake")
    assert list(item.extras) == ["rewards", "dones"]


def written(seed, style):
    """A short file of one of several writers that share their names, so that most need the others' evidence."""
    rng = np.random.default_rng(seed)
    size = 12 if style != "ragged" else int(rng.integers(9, 14))
    rows = np.arange(size)
    content = {"obs": rows + rng.random(), "action": rng.integers(0, 6, size), "reward": (rng.random(size) < 0.2) * 1.0}
    content["done"] = rows == (5 if style == "late" else size - 1)
    if style == "filler":
        content["action"][0] = content["reward"][0] = 0
    content["obs"] += 100 * (rows >= 5) * (style == "late")
    return content


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["filler", "filler", "plain", "ragged", "late"]), min_size=2, max_size=10), st.data())
def test_any_order_and_any_batches_of_the_files_give_the_same_episodes(tmp_path_factory, styles, data):
    folder = tmp_path_factory.mktemp("order")
    paths = [write(folder / f"{seed}.npz", written(seed, style)) for seed, style in enumerate(styles)]
    first = ingest(paths, folder / "a", skip_bad=True, workers=1)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(cluster, "_TASK_FILES", data.draw(st.integers(1, 5)))
        second = ingest(data.draw(st.permutations(paths)), folder / "b", skip_bad=True, executor=pool)
    assert [(q.text, q.files) for q in first.questions] == [(q.text, q.files) for q in second.questions]
    assert first.recipe == second.recipe and first.files + len(first.rejected) == len(paths)
    assert not first.files or digest(folder / "a") == digest(folder / "b")


def test_other_processes_count_ask_and_take_back_what_they_assumed(tmp_path):
    # The first files all end at 12 steps, which looks like a time limit until the last one is seen.
    for number, size in enumerate([12] * 5 + [20]):
        steps = np.arange(size) + 1.0
        write(tmp_path / f"{number}.npz", {"obs": steps + number, "action": steps, "done": steps == size})
    write(tmp_path / "doubt.npz", FLAT | {"dones": [0, 1, 1, 1, 1]})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        report = ingest(tmp_path, tmp_path / "lake", executor=pool, skip_bad=True)
    assert [item.terminated for item in Lake(tmp_path / "lake")] == [True] * 6 and len(report.questions) == 1
    assert_tidy(tmp_path / "lake")
