"""What lies beside trajectories in a folder, what is not read at all, and files that are damaged or too large."""

import argparse
import contextlib
import gzip
import io
import json
import pickle
import shutil
import sqlite3
import sys
import tarfile
import types
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pytest
import scipy.io
import torch
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from trajlake.ingest import Limits, ingest
from trajlake.query import Lake
from trajlake.schema import DataError

from reading import FLAT, OBS, write
from reading_formats import ROWS, SAMPLES, STEPS
from support import ROOT, python

FIELD = ROOT / "tests/ingest/field"
CSV = b"obs,action\n1,2\n3,4\n"


class Policy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.obs_encoder, self.action_net = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.obs_memory, self.act = torch.nn.LSTM(4, 4), torch.nn.BatchNorm1d(4)
        self.action_log_std, self.obs_scale = torch.nn.Parameter(torch.ones(4)), torch.nn.Parameter(torch.ones(4))


@pytest.mark.parametrize("keys", [{}, {"obs": "observations", "action": "actions"}])
def test_settings_statistics_and_models_beside_the_steps_are_passed_over(tmp_path, keys):
    (runs := tmp_path / "runs").mkdir()
    write(runs / "steps.npz", FLAT)
    described = {"mean": [0.0, 1.0], "std": [1.0, 2.0]}
    documents = {
        "config": {"observation": "pixels", "action": "continuous", "lr": 1e-3, "obs_shape": [2, 2], "action_dim": 2},
        "sizes": {"obs": 17, "action": 6, "reward": 1},
        "bounds": {"obs_low": [0, 0], "obs_high": [1, 1], "action_low": [0, 0], "action_high": [1, 1]},
        "stats": {"observations": described, "actions": described},
        "names": {"observations": ["hip", "knee"], "actions": ["grip", "lift"]},
        "returns": [1.5, 2.5],
        "history": [{"epoch": 1, "loss": 0.5}, {"epoch": 2, "loss": 0.25}],
        "nothing": {},
    }
    for name, document in documents.items():
        (runs / f"{name}.json").write_text(json.dumps(document, indent=1))
    (runs / "metrics.jsonl").write_text('{"step": 1, "reward": 2.5}\n{"step": 2, "reward": 3}\n')
    (runs / "states.csv.gz").write_bytes(gzip.compress(b"state,population\n1,2\n"))
    (runs / "~$open.xlsx").write_bytes(b"lock")
    for name in ("obs_mean", "obs_std", "action_mean"):
        np.save(runs / name, OBS[0])
    optimizer = torch.optim.Adam((policy := Policy()).parameters())
    torch.save({"model": policy.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}, runs / "checkpoint.pt")
    torch.save(policy.state_dict(), runs / "policy.pth")
    torch.save(torch.nn.Linear(2, 2), runs / "module.pt")
    with mock.patch.dict(sys.modules, {__name__: types.SimpleNamespace(Policy=Policy)}):
        torch.save(policy, runs / "own_module.pt")
    (runs / "args.pkl").write_bytes(pickle.dumps(argparse.Namespace(obs="pixels", action="discrete")))
    (runs / "scaler.pkl").write_bytes(b"\x80\x04\x8c\x1bsklearn.preprocessing._data joblib.numpy_pickle")
    (runs / "typed.json").write_text('{"obs_shape": [2], "lr": 0.1, // by hand\n}')
    (runs / "empty.jsonl").touch()
    scipy.io.savemat(runs / "plant.mat", {"A": np.eye(3), "B": np.ones((3, 1))})
    openpyxl.Workbook().save(runs / "notes.xlsx")
    report = ingest(runs, tmp_path / "lake", keys=keys)
    assert (report.steps, report.rejected, report.warnings) == (5, [], [])


@pytest.mark.parametrize("kept", [0, 200])
@pytest.mark.parametrize("name", ["episodes.pt", "log.mat", "toy-train.tfrecord-00000-of-00001", "a.npy", "a/obs.npy"])
def test_a_file_in_a_folder_that_is_cut_off_is_rejected_since_it_may_hold_steps(tmp_path, name, kept):
    (runs := tmp_path / "runs").mkdir()
    write(runs / "steps.npz", FLAT)
    if name == "a/obs.npy":
        (runs / "a").mkdir()
        np.save(runs / "a/actions.npy", OBS)
    if name.endswith(".npy"):
        np.save(runs / name, STEPS if name == "a.npy" else OBS)
    (runs / name).write_bytes(((runs if name.endswith(".npy") else FIELD) / name).read_bytes()[:kept])
    report = ingest(runs, tmp_path / "lake", skip_bad=True)
    assert (report.steps, len(report.rejected), report.warnings) == (5, 1, [])


def _saved_by_torch(content, **options):
    torch.save(content, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


UNOPENED = {
    "cut.xlsx": (FIELD / "workbook.xlsx").read_bytes()[:300],
    "text.xls": CSV,
    "page.xls": b"<html><table><tr><td>obs</td><td>action</td></tr></table></html>",
    "old.pt": _saved_by_torch({"obs": torch.zeros(3)}, _use_new_zipfile_serialization=False),
    "object.pt": _saved_by_torch(types.SimpleNamespace(s=[1.0], a=[2.0])),
    "object.pkl": pickle.dumps(types.SimpleNamespace(s=[1.0], a=[2.0])),
    "joblib.pkl": b"\x80\x04]\x94\x8c\x13joblib.numpy_pickle",
    "damaged.pkl.gz": gzip.compress(pickle.dumps(FLAT)[:-9]),
    "table.mat": (FIELD / "episodes.pt").read_bytes(),
    "empty.json": b"",
    "zeros.json": bytes(99),
    "columns.json": b'{"obs_x": [1, 2], "action_y": [1, 2],}',
    "nested.json": b'{"obs": {"x": [1, 2]}, "action": [1, 2],}',
}


@pytest.mark.parametrize("name", UNOPENED)
def test_a_file_in_a_folder_that_cannot_be_opened_is_rejected(tmp_path, name):
    write(tmp_path / "steps.npz", FLAT)
    (tmp_path / name).write_bytes(UNOPENED[name])
    report = ingest(tmp_path, tmp_path / "lake", skip_bad=True)
    assert (report.steps, [Path(path).name for path, _ in report.rejected]) == (5, [name])


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("workbook.xlsx", "python_calamine", "excel"),
        ("buffer.zarr", "zarr", "zarr"),
        ("log.mat", "scipy", "matlab"),
        ("toy-train.tfrecord-00000-of-00001", "google_crc32c", "rlds"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(DataError, match=rf"pip install 'trajlake\[{extra}\]'"):
        ingest(FIELD / name, tmp_path)


def test_a_copy_in_another_form_does_not_double_the_episodes(tmp_path):
    (tmp_path / "run.csv").write_bytes(CSV)
    (tmp_path / "run.csv.gz").write_bytes(gzip.compress(CSV))
    shutil.copy(SAMPLES / "steps.ods", tmp_path / "run.ods")
    report = ingest(tmp_path, tmp_path / "lake")
    assert report.steps == 2 + 5 and [Path(path).name for path, _ in report.passed_over] == ["run.csv.gz"]


def test_a_glob_does_not_bring_in_the_arrays_beside_its_files(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/run.csv").write_bytes(CSV)
    for name, values in FLAT.items():
        np.save(tmp_path / "a" / name, values)
    assert ingest(f"{tmp_path}/*/*.csv", tmp_path / "lake").steps == 2


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.pt", pickle.dumps(FLAT), {}),
        ("a.xls", CSV, {"format": "csv"}),
        ("a.csv", b"MATLAB export\n" + CSV, {}),
        ("a.bin", (FIELD / "episodes.pt").read_bytes(), {}),
    ],
    ids=range(4),
)
def test_content_counts_for_more_than_a_loose_name(tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content)
    assert ingest(tmp_path if options else tmp_path / name, tmp_path / "lake", **options).steps


def test_formats_that_are_not_read_are_named_with_a_way_out(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "history")) as database:
        database.execute("CREATE TABLE states (value)")
    with tarfile.open(tmp_path / "runs.tar.gz", "w:gz") as archive:
        archive.add(FIELD / "log.mat")
    (tmp_path / "drive.bag").write_bytes(b"#ROSBAG V2.0\n")
    causes = {"history": "SQLite.*sqlite3 -csv", "runs.tar.gz": "tar archive.*Unpack", "drive.bag": "ROS.*as CSV"}
    for name, cause in causes.items():
        with pytest.raises(DataError, match=cause):
            ingest(tmp_path / name, tmp_path / "lake")
    write(tmp_path / "steps.npz", FLAT)
    assert "a ROS recording" in str(ingest(tmp_path, tmp_path / "lake"))


def _zarr_zip(folder):
    zarr.open_group(folder / "g", mode="w").update_attributes({}).create_array("obs", data=OBS)
    zarr.open_group(folder / "g").create_array("actions", data=STEPS["actions"])
    return Path(shutil.make_archive(folder / "g", "zip", folder / "g")).read_bytes()


def _npy():
    np.save(buffer := io.BytesIO(), STEPS)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    files = [FIELD / name for name in ("workbook.xlsx", "log.csv.zip", "episodes.pt", "log.mat", "rllib.json")]
    files += [SAMPLES / "steps.xls", SAMPLES / "struct_array_v73.mat", FIELD / "sb3_buffer.pkl", *FIELD.glob("toy-*")]
    made = {"a.zarr.zip": _zarr_zip(tmp_path_factory.mktemp("zarr")), "a.npy": _npy(), "a.csv.gz": gzip.compress(CSV)}
    return (
        {path.name: path.read_bytes() for path in files} | made | {"a.jsonl": "\n".join(map(json.dumps, ROWS)).encode()}
    )


@settings(max_examples=150)
@given(st.randoms(use_true_random=False))
@pytest.mark.filterwarnings("ignore")
def test_damaged_bytes_give_a_lake_or_a_data_error(tmp_path_factory, seeds, random):
    name = random.choice(sorted(seeds))
    content, folder = bytearray(seeds[name]), tmp_path_factory.mktemp("damaged")
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(content))
        content[start : start + random.choice([1, 1, 1, 0, 3])] = random.randbytes(1)
    (folder / name).write_bytes(content)
    keys = {"obs": "room_c", "action": "valve"} if name in ("workbook.xlsx", "log.csv.zip") else {}
    try:
        report = ingest(folder / name, folder / "lake", keys=keys, limits=Limits(decoded_bytes=1 << 26))
    except DataError as error:
        assert name in str(error)
    else:
        assert sum(map(len, Lake(folder / "lake"))) == report.steps > 0


def test_a_matlab_file_that_crashes_its_parser_is_only_rejected(tmp_path):
    content = bytearray((FIELD / "log.mat").read_bytes())
    content[content.index(b"observations") + 17] = 0x70  # The type of its numbers, which SciPy looks up unchecked.
    (tmp_path / "a.mat").write_bytes(content)
    with pytest.raises(DataError, match="damaged"):
        ingest(tmp_path / "a.mat", tmp_path / "lake")
    assert ingest(FIELD / "log.mat", tmp_path / "lake").steps == 8


CAPPED = """
import re, resource, sys, warnings
import scipy, zarr
from trajlake.ingest import Limits, ingest
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + (400 << 20), used + (400 << 20)))
for path in sys.argv[2:]:
    limits = Limits() if "/line." in path else Limits(decoded_bytes=1 << 24)
    print(ingest(path, sys.argv[1], limits=limits, skip_bad=True, workers=1).rejected[0][1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_bombs_are_refused_under_a_memory_cap(tmp_path):
    def gigabyte(start, unit):
        return gzip.compress(start) + gzip.compress(unit * ((1 << 20) // len(unit))) * 1024

    packed = {
        "line.csv.gz": gigabyte(b"obs,action\n", b"1,"),
        "line.jsonl.gz": gigabyte(b'{"obs": [', b"1,"),
        "rows.csv.gz": gigabyte(b"obs,action\n", b"1,2\n"),
        "rows.jsonl.gz": gigabyte(b"", b'{"obs":1,"act":2}\n'),
        "list.pkl.gz": gigabyte(b"\x80\x04", b"N"),
    }
    for name, content in packed.items():
        (tmp_path / name).write_bytes(content)
    shutil.copy(FIELD / "workbook.xlsx", tmp_path / "a.xlsx")
    for name, member in (("a.xlsx", "xl/sharedStrings2.xml"), ("a.csv.zip", "a.csv")):
        with zipfile.ZipFile(tmp_path / name, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, bytes(1 << 25))
    torch.save({"obs": torch.zeros(1).expand(10**6, 10**4), "actions": torch.zeros(1).expand(10**6)}, tmp_path / "a.pt")
    scipy.io.savemat(tmp_path / "a.mat", {"obs": np.zeros((1 << 21, 2))}, do_compression=True)
    zarr.open_group(tmp_path / "a.zarr").create_array("obs", shape=(4,), chunks=(10**12,), dtype="f4")
    shutil.make_archive(tmp_path / "a.zarr", "zip", tmp_path / "a.zarr")
    paths = sorted(path for path in tmp_path.iterdir() if path.is_file())
    causes = python(CAPPED, tmp_path / "lake", *paths).stdout.splitlines()
    for path, cause in zip(paths, causes, strict=True):
        assert ("line longer than the limit" if "line" in path.name else "--max-bytes") in cause, path.name


def test_nesting_is_limited_in_every_format(tmp_path):
    nested = FLAT
    for _ in range(20):
        nested = {"a": nested}
    (tmp_path / "a.json").write_text(json.dumps(nested, default=np.ndarray.tolist))
    torch.save(nested, tmp_path / "a.pt")
    scipy.io.savemat(tmp_path / "a.mat", nested)
    np.save(tmp_path / "a.npy", nested)
    zarr.open_group(tmp_path / "a.zarr").create_array("a/" * 20 + "obs", data=OBS)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(DataError, match="--max-nesting"):
            ingest(path, tmp_path / "lake")


def test_reading_tables_does_not_import_polars(tmp_path):
    (tmp_path / "a.csv").write_bytes(CSV)
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    shutil.copy(SAMPLES / "steps.ods", tmp_path)
    code = "import sys; from trajlake.ingest import ingest; print(ingest(*sys.argv[1:]).steps, 'polars' in sys.modules)"
    assert python(code, tmp_path, tmp_path / "lake").stdout.split() == ["12", "False"]
