"""What the tests of ingesting share."""

import os
import pickle

import h5py
import numpy as np
import polars as pl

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


def read_all(folder, contents, suffix=".npz", **options):
    """The episodes of a folder with a file for each of `contents`, in their order."""
    (folder / "in").mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(contents):
        write(folder / f"in/{number:03}{suffix}", content)
    assert ingest(folder / "in", folder / "lake", **options).warnings == []
    return sorted(Lake(folder / "lake"), key=lambda item: (item.source, item.id))


def digest(lake):
    """All that the episodes of the lake at this path hold, by id."""
    return {
        item.id: repr(
            [
                {name: np.asarray(values).tolist() for name, values in columns.items()}
                for columns in (item.columns, item.final_columns, item.labels)
            ]
            + [item.terminated, item.truncated]
        )
        for item in Lake(lake)
    }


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
