"""What the tests of ingesting share."""

import contextlib
import io
import os
import pickle
import re
import shlex
import tempfile
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

from trajlake.cli import main
from trajlake.ingest import ingest, verify
from trajlake.query import Lake

from support import files_in, in_order

OBS, ACTIONS, REWARDS = np.arange(10.0).reshape(5, 2), np.arange(5) + 100, np.arange(5.0) + 1
FLAT = {"observations": OBS, "actions": ACTIONS, "rewards": REWARDS}


def write(path, content):
    if path.suffix == ".npz":
        np.savez(path, **content)
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(content))
    elif path.suffix == ".parquet":
        pl.DataFrame(content).write_parquet(path)
    else:
        with h5py.File(path, "w") as file:
            for name, value in content.items():
                file[name] = value
    return path


def read(folder, content, suffix=".npz", **options):
    """The episodes of a file that leaves no doubt."""
    assert ingest(write(folder / f"data{suffix}", content), folder / "lake", **options).warnings == []
    return in_order(Lake(folder / "lake"))


def warned(folder, content, suffix=".npz", *, match, **options):
    """The episodes, and the one warning that came with them."""
    folder.mkdir(exist_ok=True)
    with pytest.warns(UserWarning, match=match) as caught:
        report = ingest(write(folder / f"data{suffix}", content), folder / "lake", **options)
    assert [str(item.message) for item in caught] == report.warnings and len(caught) == 1
    return in_order(Lake(folder / "lake")), report.warnings[0]


def pasted(folder, hint, suffix=".npz"):
    """The episodes that the file in `folder` gives with the flags of `hint`, which must leave no doubt."""
    flags = shlex.split(re.search(r"(--[\w-]+ ('[^']*'|[^\s;]+) ?)+", hint)[0])
    lake, errors = Path(tempfile.mkdtemp(dir=folder)), io.StringIO()
    with contextlib.redirect_stderr(errors):
        status = main(["ingest", str(folder / f"data{suffix}"), "--into", str(lake), *flags])
    assert (status, errors.getvalue()) == (0, "")
    return in_order(Lake(lake))


def lengths(episodes):
    return [len(item) for item in episodes]


class Maker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def assert_tidy(path):
    lake = Lake(path)
    assert files_in(f"{path}/_meta/staging") == [] and verify(path) == []
    assert (
        sorted(pl.read_parquet(f"{path}/episodes/*.parquet")["episode_id"]) == lake.episodes()["episode_id"].to_list()
    )
    assert len(pl.read_parquet(f"{path}/steps/*/*.parquet")) == lake.episodes()["length"].sum()
