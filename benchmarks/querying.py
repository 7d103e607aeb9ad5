"""Selecting among a million episodes, statistics, and starting the command."""

import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np
import polars as pl

from trajlake.ingest import ingest
from trajlake.query import Lake

from measure import Result, about, seconds
from workspace import Workspace, random_rows


def run(space: Workspace) -> Iterator[Result]:
    folder, rows = space.folder(), random_rows(4_000_000, 6)
    fields = {"obs": rows[:, :3], "actions": rows[:, 3], "rewards_a": rows[:, 4], "rewards_b": rows[:, 5]}
    np.savez(folder / "many.npz", **fields, dones=np.arange(len(rows)) % 4 == 3)
    ingest(folder / "many.npz", path := folder / "lake")
    contenders = {
        "polars": lambda: pl.read_parquet(path / "episodes/*.parquet").sort("return_a"),
        "top_k": lambda: Lake(path).top_k(0.1, by="return_a").episodes(),
        "pareto": lambda: Lake(path).pareto(["return_a", "return_b"]).episodes(),
    }
    taken = seconds(contenders, time.perf_counter)
    for name in ("top_k", "pareto"):
        basis = f"{taken[name]:.3f} ÷ {taken['polars']:.3f} s"
        yield Result(
            f"1M episodes: open + {name} ÷ polars read + sort", taken[name] / taken["polars"], at_most=3, basis=basis
        )

    lake = space.months(1000)
    half = pl.col("number") % 2 == 0
    ids, features = lake.filter(half).episodes()["episode_id"], pl.selectors.float().cast(pl.Float64)
    moments = [getattr(features, name)().name.suffix(name) for name in ("count", "mean", "std", "min", "max")]
    scan = (
        pl.scan_parquet(f"{lake.path}/steps/*/*.parquet")
        .filter(pl.col("episode_id").is_in(ids.implode()))
        .select(moments)
    )
    taken = seconds({"scan": scan.collect, "stats": lambda: lake.filter(half).stats()}, time.perf_counter)
    yield Result(
        "stats() of 500 of 1,000 months, speed ÷ a polars scan",
        taken["scan"] / taken["stats"],
        20,
        basis=f"{about(taken['stats'] * 1000)} ms",
    )

    commands = {
        "import": ["-c", "import polars, pyarrow"],
        "--help": ["-m", "trajlake.cli", "--help"],
        "info": ["-m", "trajlake.cli", "info", space.real.path],
    }
    starts = {
        name: lambda a=args: subprocess.run([sys.executable, *a], stdout=subprocess.DEVNULL, check=True)
        for name, args in commands.items()
    }
    taken = seconds(starts, time.perf_counter)
    for name in ("--help", "info"):
        yield Result(
            f"trajlake {name} ÷ importing polars and pyarrow",
            taken[name] / taken["import"],
            at_most=2,
            basis=f"{taken[name]:.2f} s",
        )
