"""A cache of 0.6 GB: the memory of workers, and the block shuffle against the full one. Linux only."""

import os
import statistics
import time
from collections.abc import Iterator

import numpy as np
import torch

from trajlake.loader import WindowDataset
from trajlake.query import Lake

from measure import Result, about, in_new_process, seconds
from workspace import BATCH, Workspace

FILES, EPISODES_A_FILE, BLOCK = 88, 10, 8

WORKERS = """
import itertools, sys, psutil, torch
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake

class Idle(torch.utils.data.IterableDataset):
    def __iter__(self):
        return itertools.repeat(0)

def private_mb(dataset):
    stream = iter(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=2))
    for _ in range(200):
        next(stream)
    # Anonymous memory that is the worker's alone. The cache's pages are the kernel's, shared and reclaimable.
    maps = [psutil.Process(worker.pid).memory_maps() for worker in stream._workers]
    return max(sum(m.private_dirty for m in own if not m.path.endswith(".arrow")) for own in maps) / 1e6

lake = Lake(sys.argv[1])
print(private_mb(WindowDataset(lake, Tokenizer.fit(lake), batch_size=256)) - private_mb(Idle()))
"""


def run(space: Workspace) -> Iterator[Result]:
    os.environ["TRAJLAKE_CACHE"] = str(cache := space.folder())
    lake = space.months(FILES * EPISODES_A_FILE, per_file=EPISODES_A_FILE)
    WindowDataset(lake)
    yield Result(
        "Private MB a worker, above an idle one",
        in_new_process(WORKERS, lake.path)[0],
        at_most=300,
        basis="2 workers, full batches",
    )

    def cold(windows: int, block_files: int | None) -> None:
        for path in cache.glob("*.arrow"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for _ in WindowDataset(lake, batch_size=BATCH, windows=windows, block_files=block_files):
            pass

    windows = int(lake.episodes()["length"].sum()) // 48
    taken = seconds({"full": lambda: cold(windows, None), "blocks": lambda: cold(windows, BLOCK)}, time.perf_counter, 3)
    basis = f"{about(windows / taken['blocks'])} ÷ {about(windows / taken['full'])} raw windows/s"
    yield Result(
        f"Cold page cache: blocks of {BLOCK} of {FILES} files ÷ full shuffle",
        taken["full"] / taken["blocks"],
        basis=basis,
    )
    for block_files in (BLOCK, 4 * BLOCK):
        (episodes, drift), (all_episodes, least_drift) = (
            _mixing(lake, windows, block_files),
            _mixing(lake, windows, None),
        )
        scatter = f"a batch's mean file number scatters {drift / least_drift:.1f} times as much"
        basis = f"{about(episodes)} ÷ {about(all_episodes)}; {scatter}"
        yield Result(
            f"Distinct episodes a batch: blocks of {block_files} ÷ full shuffle", episodes / all_episodes, basis=basis
        )


def _mixing(lake: Lake, windows: int, block_files: int | None) -> tuple[float, float]:
    """File numbers stand for the worst case: a property that is the same throughout each file."""
    files = lake.episodes()["number"].to_numpy() // EPISODES_A_FILE
    datasets = (
        WindowDataset(lake, batch_size=BATCH, windows=windows, block_files=block_files, seed=n) for n in range(5)
    )
    batches = [batch["episode"] for dataset in datasets for batch in dataset]
    return statistics.mean(len(torch.unique(b)) for b in batches), float(np.std([files[b].mean() for b in batches]))
