"""Formats from outside trajlake, through the registry that the built-in ones use."""

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from trajlake.ingest import Format, formats, ingest, register_format
from trajlake.ingest.formats.base import Companions
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import FLAT, OBS, lengths, write
from support import in_order, python

EPISODE = {"obs": {"room": [20.0, 21.0, 22.0]}, "actions": [1, 0], "rewards": [-1.0, -2.0]}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(formats, "_registered", {})


def lines(path):
    return map(json.loads, path.read_text().splitlines())


def test_a_registered_format_gets_roles_boundaries_labels_and_notes(tmp_path):
    register_format(Format("lines", lambda path: path.suffix == ".lines", lines))
    runs = {"@labels": {"site": "x", "won": True}, "a_0": EPISODE | {"@labels": {"won": False}}, "a_1": EPISODE}
    flat = {"obs": [1, 2, 3], "action": [4, 5, 6], "done": [1, 0, 1], "@notes": ["no video"]}
    (tmp_path / "a.lines").write_text(f"{json.dumps(runs)}\n{json.dumps(flat)}")
    report = ingest(tmp_path, tmp_path / "lake")
    episodes = in_order(Lake(tmp_path / "lake"))
    assert lengths(episodes) == [2, 2, 1, 2] and episodes[0].final_obs.tolist() == [22] and "no video" in str(report)
    assert [(e.labels.get("site"), e.labels.get("won")) for e in episodes[:3]] == [
        ("x", False),
        ("x", True),
        (None,) * 2,
    ]


def test_a_registered_format_reaches_other_processes(tmp_path):
    register_format(Format("stack", lambda path: path.suffix == ".stack", np.load))
    write(tmp_path / "a.npz", FLAT)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert ingest(tmp_path, tmp_path / "lake", executor=pool).steps == 5


def arrays_in(folder):
    yield {path.stem: np.loadtxt(path) for path in folder.rglob("*.tsv")}


def save_arrays(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in (FLAT | changes).items():
        np.savetxt(folder / f"{name}.tsv", values)


def test_a_folder_is_one_source_that_changes_with_any_of_its_files(tmp_path):
    register_format(Format("set", lambda path: path.suffix == ".set", arrays_in))
    save_arrays(tmp_path / "in/hot/a.set/inner.set")
    report = ingest(tmp_path / "in", tmp_path / "lake", labels="{climate}/*")
    (item,) = Lake(tmp_path / "lake")
    assert (report.files, report.passed_over, item.source, item.labels) == (1, [], "hot/a.set", {"climate": "hot"})
    assert np.array_equal(item.obs, OBS) and ingest(tmp_path / "in/hot/a.set", tmp_path / "lake").known == 1
    save_arrays(tmp_path / "in/hot/a.set/inner.set", rewards=np.zeros(5))
    with pytest.raises(DataError, match=r"a\.set: it has changed"):
        ingest(tmp_path / "in", tmp_path / "lake")


def test_a_folder_may_claim_only_some_of_its_files(tmp_path):
    def companions(folder):
        return Companions([folder / f"{name}.tsv" for name in (*FLAT, "absent")])

    register_format(Format("set", lambda path: (path / "actions.tsv").exists(), arrays_in, companions=companions))
    save_arrays(tmp_path / "in")
    write(tmp_path / "in/other.npz", FLAT)
    report = ingest(tmp_path / "in", tmp_path / "lake")
    assert (report.files, report.passed_over) == (2, [])
    assert sorted(Lake(tmp_path / "lake").episodes()["source"]) == ["in", "other.npz"]


def test_a_folder_named_like_a_file_is_still_a_folder(tmp_path):
    (tmp_path / "in/runs.npz").mkdir(parents=True)
    write(tmp_path / "in/runs.npz/a.npz", FLAT)
    assert ingest(tmp_path / "in", tmp_path / "lake").steps == 5


def test_an_installed_package_adds_its_format(tmp_path):
    (tmp_path / "plug-1.dist-info").mkdir()
    (tmp_path / "plug-1.dist-info/METADATA").write_text("Name: plug\nVersion: 1\n")
    (tmp_path / "plug-1.dist-info/entry_points.txt").write_text("[trajlake.formats]\nplug = plug:FORMAT\n")
    (tmp_path / "plug.py").write_text(
        "from trajlake.ingest import Format\n"
        f"FORMAT = Format('plug', lambda path: path.suffix == '.plug', lambda path: [{EPISODE}])"
    )
    (tmp_path / "a.plug").write_text("x")
    code = "import sys; from trajlake.ingest import ingest; print(ingest(*sys.argv[1:]).steps)"
    assert python(code, tmp_path, tmp_path / "lake", env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout == "2\n"


def test_a_reader_may_reuse_its_arrays(tmp_path):
    def read(path):
        buffer = np.zeros((3, 2))
        for value in (1, 2):
            buffer[:] = value
            yield {"obs": buffer, "action": buffer[:, 0], "power": buffer}

    register_format(Format("reusing", lambda path: path.suffix == ".x", read))
    (tmp_path / "a.x").write_text("x")
    ingest(tmp_path, tmp_path / "lake")
    assert [{values.max() for values in e.columns.values()} for e in in_order(Lake(tmp_path / "lake"))] == [{1}, {2}]
