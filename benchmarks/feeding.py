"""Batches of 256 x 48 through an ordinary DataLoader, against the batched stream. The workers' time counts."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader

from trajlake.loader import Samples, Tokenizer, WindowDataset

from measure import Result, about, rates
from workspace import BATCH, LENGTH, MONTH, Workspace

_AT_LEAST = {"DataLoader(Samples), two workers": 0.45, "the batched stream, two workers": 0.25}


def _with_workers() -> float:
    """CPU seconds of this process and of its children, which live through the whole run."""
    total = time.process_time()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


def _epoch(loader: Any, windows: int) -> tuple[Callable[[], None], int]:
    def run() -> None:
        for _ in loader:
            pass

    return run, windows


def run(space: Workspace) -> Iterator[Result]:
    torch.set_num_threads(1)
    lake = space.office(MONTH)
    tokenizer, workers = Tokenizer.fit(lake), {"num_workers": 2, "persistent_workers": True}
    kinds: dict[str, dict[str, Any]] = {
        "full tokens": {"tokenizer": tokenizer, "stride": 4},
        "compact tokens": {"tokenizer": tokenizer, "compact": True},
        "raw": {},
    }
    for kind, options in kinds.items():
        samples = Samples(lake, length=LENGTH, **options)

        def stream(options: Any = options, windows: int = len(samples) // BATCH * BATCH) -> WindowDataset:
            return WindowDataset(lake, length=LENGTH, batch_size=BATCH, windows=windows, **options)

        loaders = {
            "the batched stream": stream(),
            "DataLoader(Samples)": DataLoader(samples, batch_size=BATCH, shuffle=True),
            "DataLoader(Samples), two workers": DataLoader(samples, batch_size=BATCH, shuffle=True, **workers),
            "the batched stream, two workers": DataLoader(stream(), batch_size=None, **workers),
        }
        rate = rates({name: _epoch(loader, len(samples)) for name, loader in loaders.items()}, _with_workers)
        base = rate.pop("the batched stream")
        for name, value in rate.items():
            least = _AT_LEAST.get(name, 0.5 if kind == "raw" else 0.7)
            yield Result(
                f"{kind}: {name} ÷ the stream", value / base, least, basis=f"{about(value)} ÷ {about(base)} windows/s"
            )
        del loaders
