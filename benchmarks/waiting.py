"""How long the example's transformer waits for its batches: on a GPU if there is one, and else on the CPU."""

import itertools
import runpy
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch

from trajlake.loader import Tokenizer, WindowDataset

from measure import Result, seconds
from pages import ROOT
from workspace import LENGTH, MONTH, Workspace

_STEPS = {"cpu": 40, "cuda": 400, "mps": 100}


def _trainer(tokenizer: Tokenizer, device: str) -> Callable[[Iterable[Any]], float]:
    """A function that trains on these batches, and returns the seconds that it spent asking for them."""
    example = runpy.run_path(str(ROOT / "examples/control/model.py"))
    model = example["DecisionTransformer"](tokenizer, LENGTH).to(device)
    # It must not learn the one batch by heart: tiny gradients are slow on a CPU.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0)

    def train(batches: Iterable[Any]) -> float:
        waited, since = 0.0, time.perf_counter()
        for batch in batches:
            waited += time.perf_counter() - since
            optimizer.zero_grad()
            example["loss_of"](model(batch), batch).backward()
            optimizer.step()
            since = time.perf_counter()
        getattr(torch, device).synchronize()
        return waited

    return train


def run(space: Workspace) -> Iterator[Result]:
    device = next(name for name in ("cuda", "mps", "cpu") if getattr(torch, name).is_available())
    torch.set_num_threads(1)
    lake, steps = space.office(MONTH), _STEPS[device]
    tokenizer = Tokenizer.fit(lake)
    train, most = _trainer(tokenizer, device), 2 if device == "cuda" else None
    for size in (4, 32):
        data = WindowDataset(lake, tokenizer, batch_size=size, windows=size * steps, device=device, kernel="numba")
        fixed, waits = list(itertools.islice(data, 1)) * steps, []
        contenders = {
            "loader": lambda data=data, waits=waits: waits.append(train(data)),
            "fixed": partial(train, fixed),
        }
        taken = seconds(contenders, time.perf_counter)
        waited = sorted(waits)[len(waits) // 2]
        basis = (
            f"a step takes {1e3 * taken['loader'] / steps:.3g} ms, and {1e3 * taken['fixed'] / steps:.3g} on one batch"
        )
        yield Result(
            f"Batches of {size} on {device}: % of the time in `next`", 100 * waited / taken["loader"], at_most=most
        )
        lost = 100 * (1 - taken["fixed"] / taken["loader"])
        yield Result(f"Batches of {size} on {device}: % lost against one batch", lost, at_most=most, basis=basis)
