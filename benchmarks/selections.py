"""Saved views, and the streams of concatenated, unstacked, balanced and weighted lakes."""

import shutil
from collections.abc import Iterator

import polars as pl

from trajlake.loader import WindowDataset
from trajlake.query import Lake

from measure import Result, rates, repeating, seconds, streaming
from workspace import BATCH, LENGTH, Workspace

_MONTHS, _PER_FILE = 320, 20


def _opening(space: Workspace, lake: Lake) -> Iterator[Result]:
    calls = []

    def counted(values: pl.Series) -> pl.Series:
        calls.append(1)
        return -values

    chosen = lake.filter("number % 2 = 0")
    cost = pl.col("obs_total_electricity_HVAC").map_batches(counted, return_dtype=pl.self_dtype())
    chosen.save("plain")
    chosen.with_columns(reward_cost=cost, obs_lag=pl.col("obs_outdoor_temperature").shift(4)).cut(672).save("view")
    taken = seconds({name: repeating(lambda name=name: Lake(lake.path, name), 10)[0] for name in ("view", "plain")})
    basis = f"{taken['view'] * 100:.1f} ÷ {taken['plain'] * 100:.1f} ms"
    yield Result("Opening a saved view ÷ a saved selection", taken["view"] / taken["plain"], at_most=1.5, basis=basis)
    shutil.rmtree(space.scratch / "cache")
    calls.clear()
    next(iter(WindowDataset(Lake(lake.path, "view"), length=LENGTH, batch_size=BATCH)))
    yield Result("Expressions that a saved view runs before its first batch", len(calls), at_most=1e-9)


def _streams(space: Workspace, lake: Lake) -> Iterator[Result]:
    halves = [lake.filter(f"number < {_MONTHS // 2}"), space.months(_MONTHS // 2, per_file=_PER_FILE)]
    sources = {
        "plain": (lake, {}),
        "`concat`": (Lake.concat(halves, label="half"), {}),
        "`unstack`": (lake.unstack("action_{zone}_htg_setpoint"), {}),
        "`balance`": (lake.balance(pl.col("number") < 10), {}),
        "`weights`": (lake.with_columns(extra_w="CASE WHEN obs_hour = 6 THEN 9 ELSE 1 END"), {"weights": "extra_w"}),
    }
    contenders = {}
    for name, (source, options) in sources.items():
        dataset = WindowDataset(source, length=LENGTH, batch_size=BATCH, windows=200 * BATCH, **options)
        contenders[name] = streaming(dataset)[0], 200 * sum(values.nbytes for values in next(iter(dataset)).values())
    found = rates(contenders)
    plain = found.pop("plain")
    for name, rate in found.items():
        yield Result(f"Bytes a second of {name} ÷ of a plain lake", rate / plain, 0.85, basis=f"{rate / 1e9:.1f} GB/s")


def run(space: Workspace) -> Iterator[Result]:
    lake = space.months(_MONTHS, per_file=_PER_FILE)
    yield from _opening(space, lake)
    yield from _streams(space, lake)
