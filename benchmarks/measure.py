"""Timing side by side: contenders take turns, and medians are compared."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

ROUNDS = 7


def about(value: float) -> str:
    """To two digits, which is more than the noise allows."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 10 else f"{rounded:g}"


@dataclass(frozen=True)
class Result:
    what: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    basis: str = ""

    def row(self) -> list[str]:
        return [self.what, about(self.value), self.basis]

    def __str__(self) -> str:
        target = f"≥ {self.at_least:g}" if self.at_least else "" if self.at_most is None else f"≤ {self.at_most:g}"
        is_low = self.at_least is not None and self.value < self.at_least
        missed = "MISSED" if is_low or (self.at_most is not None and self.value > self.at_most) else ""
        return " | ".join(filter(None, [self.what, f"{self.value:,.4g}", self.basis, target, missed]))


def seconds(
    contenders: Mapping[str, Callable[[], object]],
    clock: Callable[[], float] = time.process_time,
    rounds: int = ROUNDS,
    *,
    warm_up: bool = True,
) -> dict[str, float]:
    """The median time of each, after one turn to warm up. CPU time counts all threads of this process."""
    taken: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_up + rounds):
        for name, run in contenders.items():
            began = clock()
            run()
            taken[name].append(clock() - began)
    return {name: statistics.median(times[warm_up:]) for name, times in taken.items()}


def rates(
    contenders: Mapping[str, tuple[Callable[[], object], int]], clock: Callable[[], float] = time.process_time
) -> dict[str, float]:
    """Items a second. Each contender is a function, and the number of items that one call makes."""
    taken = seconds({name: run for name, (run, _) in contenders.items()}, clock)
    return {name: count / taken[name] for name, (_, count) in contenders.items()}


def repeating(call: Callable[[], object], times: int, items: int = 1) -> tuple[Callable[[], None], int]:
    def run() -> None:
        for _ in range(times):
            call()

    return run, times * items


def streaming(dataset: Any) -> tuple[Callable[[], None], int]:
    """A fresh epoch each time, so that no window is still in the processor's cache."""

    def run() -> None:
        for _ in dataset:
            pass

    return run, len(dataset) * dataset.batch_size


def in_new_process(code: str, *args: object) -> list[float]:
    """The numbers that `code` prints."""
    done = subprocess.run([sys.executable, "-c", code, *map(str, args)], stdout=subprocess.PIPE, text=True, check=True)
    return [float(word) for word in done.stdout.split()]


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
