"""Take a bundled sample through ingest, selection, statistics and streaming."""

import argparse
import contextlib
import gc
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from ..output import aligned

EXAMPLES = ("", "--into lake/")

_SECONDS = 2.0
# The demo runs this very text, so what it prints cannot drift from what it did.
_PROGRAM = """\
from trajlake.cli import SAMPLE
from trajlake.ingest import ingest
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake

ingest(SAMPLE, into="lake", labels="TrajectoryData_{building}/{climate}/{policy}/traj_ep{period}_*")
lake = Lake("lake")
best = lake.pareto(["return_energy", "return_comfort"], within=["building", "climate", "period"])
stats = best.stats().table
tokenizer = Tokenizer.fit(best)
dataset = WindowDataset(best, tokenizer, batch_size=256, seed=0)
batch = next(iter(dataset))
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--into", metavar="LAKE", help="keep the sample's lake here (default: nothing is kept)")


def run(args: argparse.Namespace) -> None:
    print("Ingesting the bundled sample of simulated buildings ...", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.ExitStack() as stack:
        if args.into is None and "TRAJLAKE_CACHE" not in os.environ:
            os.environ["TRAJLAKE_CACHE"] = str(Path(scratch, "cache"))
            stack.callback(os.environ.pop, "TRAJLAKE_CACHE")
        made: dict[str, Any] = {}
        # Windows cannot delete the cache while the dataset has it mapped.
        stack.callback(gc.collect)
        stack.callback(made.clear)
        exec(_PROGRAM.replace('"lake"', "folder"), {"folder": args.into or Path(scratch, "lake")}, made)
        _show_selection(made["lake"], made["best"], made["stats"])
        _show_stream(made["dataset"], made["batch"])
    print(f"\nThe same in Python:\n\n{_PROGRAM}")
    print("On your own files: trajlake ingest FOLDER --into lake/")


def _show_selection(lake: Any, best: Any, stats: Any) -> None:
    import polars as pl

    episodes = lake.episodes().with_columns(kept=pl.col("episode_id").is_in(best.episodes()["episode_id"].implode()))
    buildings = ", ".join(sorted(episodes["building"].unique()))
    print(f"{len(lake)} episodes and {episodes['length'].sum():,} steps of {buildings}.")
    print(f"{len(best)} of them are on the energy-comfort Pareto front of their building, climate and month.")
    print("\nIn the small office, each policy ran the same months in the same climates:")
    means = pl.col("return_energy", "return_comfort").mean().round(1).name.prefix("mean_")
    office = episodes.filter(building="officesmall").group_by("policy")
    print(aligned(office.agg(pl.len().alias("episodes"), pl.col("kept").sum().alias("on_front"), means).sort("policy")))
    print(f"\nExact statistics of the front's {len(stats)} features, without reading a step:")
    print(aligned(stats.filter(pl.col("feature").str.contains("outdoor_temp|core_zn_(air_temp|htg)|reward_[ec]"))))


def _show_stream(dataset: Any, batch: dict[str, Any]) -> None:
    print(f"\nA batch has {len(batch)} tensors; feature_values is {list(batch['feature_values'].shape)}.", flush=True)
    stream = iter(dataset)
    for _ in range(3):
        next(stream)
    windows, began = 0, time.perf_counter()
    for batch in stream:
        windows += len(batch["start"])
        if time.perf_counter() - began > _SECONDS:
            break
    rate = windows / (time.perf_counter() - began)
    print(f"Streamed {rate:,.0f} tokenized windows a second on one core ({dataset.kernel}).")
