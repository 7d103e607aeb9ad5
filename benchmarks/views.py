"""Views on 3.5 million steps of 60 features: a new reward, streaming, using one again, memory, and zones."""

import itertools
import shutil
import statistics
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake
from trajlake.schema import Episode

from measure import Result, about, in_new_process, rates, streaming
from workspace import BATCH, LENGTH, MONTH, Workspace

_MONTHS, _ROUNDS = 1_180, 3

_USE = """
import sys, time
import polars as pl
from trajlake.query import Lake, cache
writes, write = [], cache.Result._write
cache.Result._write = lambda *args: writes.append(write(*args))
began = time.process_time()
lake = Lake(sys.argv[1]).filter(pl.col("number") < int(sys.argv[2]))
view = lake.with_columns(reward_cost=-pl.col("obs_total_electricity_HVAC") * pl.col("obs_hour") * int(sys.argv[2]))
view.keep_steps("step >= 96").cut(672).stats()
status = dict(line.split(":") for line in open("/proc/self/status"))
print(len(writes), time.process_time() - began, int(status["VmHWM"].split()[0]) / 1000)
"""


def _lake(space: Workspace) -> Lake:
    """The real months, repeated, with one more observation: 47, 10 actions and 3 rewards."""
    real = list(space.office(MONTH))

    def copy(number: int) -> Episode:
        item = real[number % len(real)]
        obs, keys = np.column_stack([item.obs, item.obs[::-1, 3]]), [*item.obs_keys, "price"]
        return Episode(
            obs, item.actions, item.rewards, obs_keys=keys, action_keys=item.action_keys, labels={"number": number}
        )

    return space.lake(map(copy, range(_MONTHS)))


def _first_batch(make: Callable[[], Lake]) -> float:
    began = time.process_time()
    next(iter(WindowDataset(make(), length=LENGTH, batch_size=BATCH)))
    return time.process_time() - began


def _unstacking(space: Workspace) -> Result:
    """Sixteen months, in four files, of buildings with four sensors, two setpoints and an objective for each zone."""
    values = np.random.default_rng(0).normal(size=MONTH).astype(np.float32)

    def building(zones: int, number: int) -> Episode:
        def columns(*keys: str) -> dict[str, np.ndarray]:
            return {f"zone_{zone}_{key}": values + number for zone in range(zones) for key in keys}

        obs = {f"weather_{key}": values for key in range(10)} | columns("temperature", "humidity", "co2", "people")
        return Episode(obs, columns("heating", "cooling"), columns("comfort"))

    lakes = {zones: space.lake((building(zones, n) for n in range(16)), per_file=4) for zones in (10, 100)}
    taken: dict[int, list[float]] = {zones: [] for zones in lakes}
    for _, (zones, lake) in itertools.product(range(3 * _ROUNDS), lakes.items()):
        began = time.process_time()
        lake.unstack("action_{zone}_heating").stats()
        taken[zones].append(time.process_time() - began)
    few, many = map(statistics.median, taken.values())
    basis = f"{about(1000 * many)} ÷ {about(1000 * few)} ms"
    return Result("Unstacking 100 zones, with statistics ÷ 10 zones", many / few, at_most=12, basis=basis)


def run(space: Workspace) -> Iterator[Result]:
    yield _unstacking(space)
    lake, factors = _lake(space), itertools.count(1)
    warnings.filterwarnings("ignore", "Left out")

    def rewarded(meter: str) -> Lake:
        return lake.with_columns(reward_cost=-pl.col(meter) * pl.col("obs_price") * next(factors))

    contenders = {
        "build": lambda: lake,
        "A new reward": lambda: rewarded("obs_total_electricity_HVAC"),
        "A new reward that drops each last step": lambda: rewarded("next_obs_total_electricity_HVAC"),
    }
    taken: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(_ROUNDS):
        shutil.rmtree(space.scratch / "cache", ignore_errors=True)
        for name, make in contenders.items():
            taken[name].append(_first_batch(make))
    build = statistics.median(taken.pop("build"))
    for name, times in taken.items():
        own = statistics.median(times)
        yield Result(
            f"{name}: time to the first batch ÷ building the cache",
            own / build,
            at_most=0.3,
            basis=f"{own:.2f} ÷ {build:.2f} s",
        )

    view = rewarded("next_obs_total_electricity_HVAC").keep_steps("step >= 96").cut(672)
    for kind in ("Raw windows", "Tokens"):
        options = {"length": LENGTH, "batch_size": BATCH, "windows": (200 if kind == "Raw windows" else 30) * BATCH}
        found = rates(
            {
                name: streaming(WindowDataset(source, Tokenizer.fit(source) if kind == "Tokens" else None, **options))
                for name, source in (("lake", lake), ("view", view))
            }
        )
        yield Result(
            f"{kind} of a view ÷ of its lake",
            found["view"] / found["lake"],
            0.85,
            basis=f"{about(found['view'])} a second",
        )

    quarter, first, again = (in_new_process(_USE, lake.path, count) for count in (_MONTHS // 4, _MONTHS, _MONTHS))
    basis = f"{again[0]:.0f} of {first[0]:.0f} results; {again[1]:.2f} s against {first[1]:.2f} s"
    yield Result("Share of a view that a second process computes again", again[0] / first[0], at_most=1e-9, basis=basis)
    basis = f"{about(first[2])} ÷ {about(quarter[2])} MB"
    yield Result(
        "Peak memory of a view and its statistics ÷ that for a quarter of the lake",
        first[2] / quarter[2],
        at_most=1.25,
        basis=basis,
    )
