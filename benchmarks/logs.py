"""Logs: a long CSV to a 15-minute lake, against a polars script that was written for that one file."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from trajlake.query import Lake

from measure import Result, about, in_new_process
from workspace import Workspace

POINTS = 200
ROUNDS = 5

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
    imports="from resource import *; from trajlake.ingest import ingest; setrlimit(RLIMIT_DATA, (4 * 10**9,) * 2)",
    work=f"try:\n    {INGEST}\nexcept ValueError as error:\n    assert '5.18 GB' in str(error)\nelse:\n    sys.exit(1)",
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


def write_log(path: Path, readings: int, *, after: int = 0) -> None:
    """Each point is read about every five minutes, at its own second. They follow `after` readings."""
    rng, each = np.random.default_rng(0), readings // POINTS
    seconds = (
        (after // POINTS + np.arange(each)[:, None]) * 300
        + np.sort(rng.integers(0, 290, POINTS))
        + rng.integers(0, 2, (each, 1))
    )
    names = pl.Series([f"ahu{n // 20}.zone{n}.{'temp' if n % 10 else 'valve'}" for n in range(POINTS)])
    table = {
        "time": np.datetime64("2031-01-01", "ms") + seconds.ravel() * 1000,
        "point": names.gather(np.tile(np.arange(POINTS), each)),
        "value": (21 + rng.normal(0, 0.02, (each, POINTS)).cumsum(axis=0)).round(2).ravel(),
    }
    pl.DataFrame(table).write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")


def run(space: Workspace) -> Iterator[Result]:
    folder = space.folder()
    large, small, hour, lake, wide = (
        folder / n for n in ("large.csv", "small.csv", "hour.csv", "lake", "wide.parquet")
    )
    write_log(large, 10_000_000)
    write_log(small, 2_000_000)
    write_log(hour, 12 * POINTS, after=2_000_000)

    def ours(path: Path) -> list[float]:
        shutil.rmtree(lake, ignore_errors=True)
        return in_new_process(OURS, path, lake, "15m")

    runs = [(ours(large), in_new_process(SCRIPT, large, wide)) for _ in range(ROUNDS)]
    (taken, peak), (script, script_peak) = np.median(runs, axis=0)
    both = Lake(lake).steps().collect().join(pl.read_parquet(wide), on="time")
    assert len(both) > 16_000 and (both["obs_ahu0.zone1.temp"] == both["ahu0.zone1.temp"]).all()
    yield Result(
        "10M readings: CPU time ÷ a polars script", taken / script, at_most=1.5, basis=f"{taken:.1f} ÷ {script:.1f} s"
    )
    yield Result("10M readings: peak MB", peak, at_most=1500, basis=f"the script: {about(script_peak)} MB")
    runs = [(ours(small), in_new_process(OURS, hour, lake, "15m")) for _ in range(ROUNDS)]
    (first, _), (more, _) = np.median(runs, axis=0)
    yield Result("Five times the readings: time", taken / first, at_most=5.5, basis=f"{taken:.1f} ÷ {first:.2f} s")
    yield Result(
        "One more hour on 2M readings ÷ the first ingest",
        more / first,
        at_most=0.3,
        basis=f"{more:.2f} ÷ {first:.2f} s",
    )
    # Retired files too, which is where readings that were written again would have left their first copy.
    files = [pq.ParquetFile(path) for path in (lake / "_meta").rglob("*.parquet")]
    written = sum(file.metadata.num_rows for file in files if "number" in file.schema.names) - 2_000_000
    yield Result("Readings that it writes ÷ the new ones", written / (12 * POINTS), at_most=1, basis=f"{written:,}")
    refusal, _ = in_new_process(REFUSED, small, folder / "refused", "1s")
    yield Result(
        "Refusing a grid of 5 GB under a cap of 4 ÷ ingesting",
        refusal / first,
        at_most=1,
        basis=f"{refusal:.2f} s, to read the file",
    )
    shutil.rmtree(folder)
