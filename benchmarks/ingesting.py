"""Ingest: its cost, the lake's size, and how both grow."""

import contextlib
import importlib.util
import io
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import PIPE

import numpy as np
import polars as pl

from trajlake.ingest import ingest

from measure import Result, about, in_new_process, seconds
from workspace import MONTH, Workspace, folder_bytes, random_rows

# VmHWM, since ru_maxrss carries over the size of the parent.
PEAK = """
import re, sys, time
from trajlake.ingest import ingest
began = time.process_time()
ingest(sys.argv[1], sys.argv[2], workers=1)
print(time.process_time() - began, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000)
"""
ROOT, BASELINE = Path(__file__).parents[1], "694043d"
SERVE = """
import os, sys
from trajlake.ingest import RayExecutor, ingest
assert ingest.__code__.co_filename.startswith(os.environ["PYTHONPATH"])
executor = None
if sys.argv[1] == "Ray":
    import ray
    local = {"_node_ip_address": "127.0.0.1", "num_gpus": 0, "object_store_memory": 100 << 20}
    ray.init("local", include_dashboard=False, log_to_driver=False, logging_level="error", **local)
    executor = RayExecutor()
for line in sys.stdin:
    print(ingest(*line.rstrip().split("\\t"), executor=executor).added, flush=True)
"""


def run(space: Workspace) -> Iterator[Result]:
    paths = sorted(space.data.rglob("*.npz"))

    def load() -> None:
        for path in paths:
            with np.load(path) as file:
                for name in file:
                    if not name.endswith("_keys"):
                        file[name]

    taken = seconds({"ingest": lambda: ingest(space.data, space.folder(), workers=1), "load": load})
    yield Result(
        "Ingest CPU time ÷ np.load",
        taken["ingest"] / taken["load"],
        at_most=2.8,
        basis=f"{taken['ingest']:.2f} ÷ {taken['load']:.2f} s",
    )
    ingest(space.unrepeated, lake := space.folder(), workers=1)
    sizes = folder_bytes(lake), folder_bytes(space.unrepeated, "*.npz")
    yield Result(
        "Lake size ÷ compressed npz",
        sizes[0] / sizes[1],
        at_most=0.73,
        basis=f"{sizes[0] / 1e6:.2f} ÷ {sizes[1] / 1e6:.2f} MB",
    )
    yield from _against_the_baseline(space)
    yield _short_episodes(space)
    yield from _more_files(space, paths)
    yield _large_hdf5(space)


def _against_the_baseline(space: Workspace) -> Iterator[Result]:
    """Each version serves ingests in a process of its own, with its own Ray. It needs the repository's history."""
    old = space.folder()
    archive = subprocess.check_output(["git", "archive", "--prefix=trajlake/", BASELINE], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(old, filter="data")
    sources = {"npz": space.data, "CSV": _tables(space)}
    for executor in ("threads", "Ray") if importlib.util.find_spec("ray") else ("threads",):
        with _serving(executor, str(old)) as before, _serving(executor, "") as now:
            for kind, source in sources.items():
                turns = {name: partial(ask, source, space) for name, ask in {"before": before, "now": now}.items()}
                taken = seconds(turns, time.perf_counter)
                yield Result(
                    f"{kind} ingest on {executor}: rate ÷ that of commit {BASELINE}",
                    taken["before"] / taken["now"],
                    at_least=0.95,
                    basis=f"{taken['now']:.2f} s for {taken['before']:.2f} s",
                )


@contextlib.contextmanager
def _serving(executor: str, path: str) -> Iterator[Callable[[Path, Workspace], None]]:
    command, variables = [sys.executable, "-c", SERVE, executor], {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONPATH": path}
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=os.environ | variables) as server:

        def ask(source: Path, space: Workspace) -> None:
            assert server.stdin and server.stdout
            print(source, space.folder(), sep="\t", file=server.stdin, flush=True)
            assert int(server.stdout.readline()) > 0

        yield ask


def _tables(space: Workspace) -> Path:
    """A month in each file, with a clock, and with `done` at the end of each week."""
    folder, steps = space.folder(), np.arange(MONTH)
    names = [*(f"obs_{number}" for number in range(20)), "action_0", "action_1", "reward"]
    clock = np.datetime64("2031-01-01", "ms") + steps * np.timedelta64(15, "m")
    for number, rows in enumerate(np.split(random_rows(60 * MONTH, len(names)), 60)):
        table = pl.DataFrame(rows, names, orient="row").with_columns(time=clock, done=steps % 672 == 671)
        table.write_csv(folder / f"{number}.csv", float_precision=3)
    return folder


def _short_episodes(space: Workspace) -> Result:
    rows, files = random_rows(1_000_000, 24), {}
    for episodes in (20_000, 100):
        files[str(episodes)] = space.folder() / "flat.npz"
        ends = np.arange(1, len(rows) + 1) % (len(rows) // episodes) == 0
        np.savez(
            files[str(episodes)], observations=rows[:, :17], actions=rows[:, 17:23], rewards=rows[:, 23], terminals=ends
        )
    taken = seconds(
        {name: lambda path=path: ingest(path, space.folder(), workers=1) for name, path in files.items()}, rounds=3
    )
    return Result(
        "1M steps, 20,000 episodes ÷ 100",
        taken["20000"] / taken["100"],
        at_most=5,
        basis=f"{taken['20000']:.2f} ÷ {taken['100']:.2f} s",
    )


def _more_files(space: Workspace, paths: list[Path]) -> Iterator[Result]:
    folders = {copies: space.folder() for copies in (1, 10)}
    for copies, folder in folders.items():
        for copy in range(copies):
            for number, path in enumerate(paths):
                # Bytes after a zip archive are ignored, but make it another file.
                (folder / f"{copy}-{number}.npz").write_bytes(path.read_bytes() + b" " * copy)
    runs = [[in_new_process(PEAK, folder, space.folder()) for folder in folders.values()] for _ in range(3)]
    (time_1, peak_1), (time_10, peak_10) = np.median(runs, axis=0)
    yield Result("Ten times the files: time", time_10 / time_1, at_most=11)
    yield Result(
        "Ten times the files: peak memory",
        peak_10 / peak_1,
        at_most=1.5,
        basis=f"{about(peak_10)} ÷ {about(peak_1)} MB",
    )


def _large_hdf5(space: Workspace) -> Result:
    import h5py

    folder, rows, pieces = space.folder(), random_rows(100_000, 101), 100
    with h5py.File(folder / "large.hdf5", "w") as file:
        parts = {
            "observations": rows[:, :92],
            "actions": rows[:, 92:100],
            "rewards": rows[:, 100],
            "timeouts": np.arange(len(rows)) % 1000 == 999,
        }
        for name, part in parts.items():
            dataset = file.create_dataset(name, (pieces * len(rows), *part.shape[1:]), part.dtype)
            for piece in range(pieces):
                dataset[piece * len(rows) : (piece + 1) * len(rows)] = part
    taken, peak = in_new_process(PEAK, folder / "large.hdf5", folder / "lake")
    shutil.rmtree(folder)
    return Result("Peak MB to ingest a 4 GB HDF5 file", peak, at_most=1000, basis=f"{about(taken)} s of CPU")
