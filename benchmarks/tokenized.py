"""Tokenized batches of 256 windows of 48 x 64, on the real episodes."""

import importlib.util
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np

from trajlake.loader import LiveWindow, Tokenizer, WindowDataset
from trajlake.query import Lake

from measure import Result, about, in_new_process, rates, repeating, streaming
from npz_baseline import npz_batch
from workspace import BATCH, MONTH, YEAR, Workspace

KERNELS = ("numba", "numpy") if importlib.util.find_spec("numba") else ("numpy",)

FIRST_BATCH = """
import sys, time
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake
lake = Lake(sys.argv[1])
tokenizer = Tokenizer.fit(lake)
began = time.perf_counter()
next(iter(WindowDataset(lake, tokenizer, batch_size=256, sampling="reward")))
print(time.perf_counter() - began)
"""


def _dataset(lake: Lake, kernel: str, batches: int = 32, **options: Any) -> WindowDataset:
    return WindowDataset(
        lake,
        Tokenizer.fit(lake),
        batch_size=BATCH,
        windows=BATCH * batches,
        sampling="reward",
        kernel=kernel,
        **options,
    )


def _bytes(dataset: WindowDataset) -> int:
    return sum(value.nbytes for value in next(iter(dataset)).values())


def run(space: Workspace) -> Iterator[Result]:
    months, rng = space.office(MONTH), np.random.default_rng(0)
    paths = [space.data / source for source in months.episodes()["source"]]
    scattered, gathered, tenfold = space.months(1000, per_file=1), space.months(1000), space.months(10 * len(months))
    for kernel in KERNELS:
        sets = {
            "full": _dataset(months, kernel),
            "year": _dataset(space.office(YEAR), kernel),
            "mixed": _dataset(space.real, kernel),
            "scattered": _dataset(scattered, kernel),
            "gathered": _dataset(gathered, kernel),
            "tenfold": _dataset(tenfold, kernel),
            "compact": _dataset(months, kernel, compact=True),
        }
        arrays = [value.numpy().copy() for value in next(iter(sets["full"])).values()]
        baselines = {
            "fill": repeating(lambda arrays=arrays: [array.fill(1) for array in arrays], 32, BATCH),
            "npz": repeating(lambda: npz_batch(paths, 32, rng, vectorised=False), 1, 32),
            "vectorised": repeating(lambda: npz_batch(paths, 32, rng, vectorised=True), 1, 32),
        }
        rate = rates({name: streaming(dataset) for name, dataset in sets.items()} | baselines)
        full, shown = rate["full"], {name: f"{about(value)}" for name, value in rate.items()}
        yield Result(
            f"Full batches ÷ npz per sample ({kernel})",
            full / rate["npz"],
            200,
            basis=f"{shown['full']} ÷ {shown['npz']} windows/s",
        )
        basis = f"{shown['full']} ÷ {shown['vectorised']}"
        yield Result(f"Full batches ÷ npz with vectorised returns ({kernel})", full / rate["vectorised"], basis=basis)
        yield Result(
            f"Full batches ÷ filling reused arrays ({kernel})",
            full / rate["fill"],
            0.45,
            basis=f"{shown['full']} ÷ {shown['fill']}",
        )
        yield Result(
            f"Compact ÷ full ({kernel})", rate["compact"] / full, 4, basis=f"{shown['compact']} ÷ {shown['full']}"
        )
        yield Result(f"Cost of a window, year ÷ month ({kernel})", full / rate["year"], at_most=1.3)
        mixed = rate["mixed"] * _bytes(sets["mixed"]) / (full * _bytes(sets["full"]))
        yield Result(f"Bytes/s, several layouts ÷ one ({kernel})", mixed, 0.8)
        basis = f"{rate['scattered'] / rate['gathered']:.2f} of the same 1,000 episodes in few files"
        yield Result(f"Bytes/s, 1,000 files ÷ one ({kernel})", rate["scattered"] / full, 0.8, basis=basis)
        yield Result(f"Ten times the data ÷ once ({kernel})", rate["tenfold"] / full, 0.7)
    yield Result(
        "Seconds to the first batch, warm cache",
        statistics.median(in_new_process(FIRST_BATCH, space.real.path)[0] for _ in range(3)),
        at_most=1,
    )
    yield _live(months)


def _live(lake: Lake) -> Result:
    tokenizer, item = Tokenizer.fit(lake), next(iter(lake))
    dataset, live = (
        WindowDataset(lake, tokenizer, preference=0.5),
        LiveWindow(tokenizer, item.obs_keys, item.action_keys, 48, tokenizer.target_return()),
    )

    def act() -> None:
        live.observe(item.obs[0])
        live.confirm(item.actions[0], {"energy": -0.1, "comfort": 0.0})

    rate = rates({"live": repeating(act, 300), "window": repeating(lambda: dataset.window(item.id or "", 100), 300)})
    return Result(
        "Cost of observe + confirm ÷ window()",
        rate["window"] / rate["live"],
        at_most=2,
        basis=f"{about(1e6 / rate['live'])} µs a step",
    )
