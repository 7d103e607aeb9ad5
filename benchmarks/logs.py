"""Logs: a long CSV to a 15-minute lake, against a polars script that was written for that one file."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from trajlake.query import Lake

from measure import Result, in_new_process
from workspace import Workspace

POINTS = 200
ROUNDS = 3

# Each prints its CPU seconds, without the imports, and its peak MB: VmHWM, since ru_maxrss carries over the parent's.
MEASURED = """
import re, sys, time
{imports}
began = time.process_time()
{work}
print(time.process_time() - began, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000)
"""
INGEST = 'ingest(sys.argv[1], sys.argv[2], every=sys.argv[3], keys={"obs": "*.temp", "action": "*.valve"})'
OURS = MEASURED.format(imports="from trajlake.ingest import ingest", work=INGEST)
REFUSED = MEASURED.format(
    imports="from trajlake.ingest import ingest",
    work=f"try:\n    {INGEST}\nexcept ValueError as error:\n    assert 'limit' in str(error)\nelse:\n    sys.exit(1)",
)
# The fastest of several ways to write it. It relies on the rows being in order.
SCRIPT = MEASURED.format(
    imports="import polars as pl",
    work="""
readings = pl.scan_csv(sys.argv[1], schema={"time": pl.String, "point": pl.Categorical, "value": pl.Float64})
stamp = pl.col("time").str.to_datetime("%Y-%m-%d %H:%M:%S")
row = (stamp + pl.duration(minutes=15, microseconds=-1)).dt.truncate("15m")
latest = readings.with_columns(row).group_by("time", "point").agg(pl.col("value").last()).collect(engine="streaming")
wide = latest.pivot("point", index="time", values="value").sort("time").upsample("time", every="15m")
wide.fill_null(strategy="forward").write_parquet(sys.argv[2])
""",
)


def write_log(path: Path, readings: int) -> None:
    """Each point is read about every five minutes, at its own second."""
    rng, each = np.random.default_rng(0), readings // POINTS
    seconds = np.arange(each)[:, None] * 300 + np.sort(rng.integers(0, 290, POINTS)) + rng.integers(0, 2, (each, 1))
    names = pl.Series([f"ahu{n // 20}.zone{n}.{'temp' if n % 10 else 'valve'}" for n in range(POINTS)])
    table = {
        "time": np.datetime64("2031-01-01", "ms") + seconds.ravel() * 1000,
        "point": names.gather(np.tile(np.arange(POINTS), each)),
        "value": (21 + rng.normal(0, 0.02, (each, POINTS)).cumsum(axis=0)).round(2).ravel(),
    }
    pl.DataFrame(table).write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def run(space: Workspace) -> Iterator[Result]:
    folder = space.folder()
    large, small, lake, wide = (folder / name for name in ("large.csv", "small.csv", "lake", "wide.parquet"))
    write_log(large, 10_000_000)
    write_log(small, 1_000_000)

    def ours(path: Path) -> list[float]:
        shutil.rmtree(lake, ignore_errors=True)
        return in_new_process(OURS, path, lake, "15m")

    runs = [(ours(small), ours(large), in_new_process(SCRIPT, large, wide)) for _ in range(ROUNDS)]
    (tenth, _), (taken, peak), (script, script_peak) = np.median(runs, axis=0)
    both = Lake(lake).steps().collect().join(pl.read_parquet(wide), on="time")
    assert len(both) > 16_000 and (both["obs_ahu0.zone1.temp"] == both["ahu0.zone1.temp"]).all()
    yield Result(
        "10M readings: CPU time ÷ a polars script", taken / script, at_most=2, basis=f"{taken:.1f} ÷ {script:.1f} s"
    )
    yield Result("10M readings: peak MB", peak, at_most=2000, basis=f"the script: {script_peak:,.0f} MB")
    yield Result("Ten times the readings: time", taken / tenth, at_most=11, basis=f"{taken:.1f} ÷ {tenth:.2f} s")
    refusal, _ = in_new_process(REFUSED, small, folder / "refused", "1ms")
    yield Result(
        "Refusing a row every 1ms ÷ ingesting at 15m", refusal / tenth, basis=f"{refusal:.2f} s, to read the file"
    )
    shutil.rmtree(folder)
