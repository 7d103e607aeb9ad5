"""The stream at small batch sizes, and on two threads against two processes."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch

from trajlake.loader import Tokenizer, WindowDataset

from measure import Result, about, rates, seconds, streaming
from workspace import BATCH, MONTH, Workspace


def _serve(dataset: WindowDataset, pipe: Connection) -> None:
    while pipe.recv():
        streaming(dataset)[0]()
        pipe.send(True)


@contextlib.contextmanager
def _in_two_processes(make: Callable[..., WindowDataset]) -> Iterator[Callable[[], None]]:
    """A function that has each read its half of an epoch. They share nothing but the cache's files."""
    context, pipes = multiprocessing.get_context("spawn"), []
    for rank in range(2):
        ours, theirs = context.Pipe()
        context.Process(target=_serve, args=(make(rank=rank, world_size=2), theirs), daemon=True).start()
        pipes.append(ours)

    def epoch() -> None:
        for pipe in pipes:
            pipe.send(True)
        for pipe in pipes:
            pipe.recv()

    yield epoch
    for pipe in pipes:
        pipe.send(False)


def _when_read(make: Callable[..., WindowDataset]) -> Result:
    """Numba writes past the processor's cache, which a consumer on the CPU pays for."""
    datasets = {kernel: make(kernel=kernel, windows=BATCH * 100) for kernel in ("numba", "numpy")}
    taken = seconds({name: lambda data=data: [one["obs"].sum() for one in data] for name, data in datasets.items()})
    return Result("Raw windows, each batch then summed: Numba ÷ NumPy", taken["numpy"] / taken["numba"])


def run(space: Workspace) -> Iterator[Result]:
    torch.set_num_threads(1)
    lake = space.office(MONTH)
    compact = {"tokenizer": Tokenizer.fit(lake), "compact": True}
    kinds: dict[str, dict[str, Any]] = {"Compact tokens": compact, "Raw windows": {}}
    for kind, options in kinds.items():

        def make(options: Any = options, **more: Any) -> WindowDataset:
            windows = BATCH * (200 if options else 800)
            return WindowDataset(lake, **{"batch_size": BATCH, "windows": windows, "kernel": "numba"} | options | more)

        rate = rates({str(size): streaming(make(batch_size=size, windows=BATCH * 100)) for size in (4, 32, BATCH)})
        for size, least in (("32", 0.75), ("4", 0.35)):
            basis = f"{about(rate[size])} ÷ {about(rate[str(BATCH)])} windows/s"
            what = f"{kind}: batches of {size} ÷ of {BATCH}"
            yield Result(what, rate[size] / rate[str(BATCH)], least if options else None, basis=basis)
        if not options:
            yield _when_read(make)
        one, two = streaming(make()), streaming(make(threads=2))
        with _in_two_processes(make) as epoch:
            wall = rates({"one": one, "threads": two, "processes": (epoch, one[1])}, time.perf_counter)
        basis = f"{about(wall['threads'])} ÷ {about(wall['processes'])}; one thread gives {about(wall['one'])}"
        yield Result(
            f"{kind}: two threads ÷ two processes, wall time", wall["threads"] / wall["processes"], 0.8, basis=basis
        )
