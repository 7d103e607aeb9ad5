"""Record controllers in EnergyPlus, train a decision transformer on their best weeks, and let it run the buildings.

    sh examples/control/setup.sh
    .venv-sinergym/bin/python examples/control/run.py

Stop it at any time and run it again: each stage goes on from what is in the folder. docs/control.md explains it.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from controllers import FAMILY, SCHEDULES, Controller
from policy import Policy
from record import is_recorded, record
from results import best_schedule, print_results, similar
from train import fit_tokenizer, train
from views import curated, weeks_of
from weeks import HELD_OUT, TRAINING, TUNING, Period

from trajlake.ingest import compact
from trajlake.loader import Tokenizer
from trajlake.query import Lake

Job = Callable[[], None]
DATA = {"all data": lambda weeks: weeks, "curated": curated}
# Curation has chosen for energy already, and an energy target from other weather only misleads. Without curation,
# that target is the only way to ask for a saving.
GOALS = {"all data": ["energy", "comfort"], "curated": ["comfort"]}
QUANTILE = 0.5


def recording(lake: Path, period: Period, controller: Controller, policy: str, seed: int = 0) -> list[Job]:
    labels = {"policy": policy, "seed": seed}
    return [] if is_recorded(lake, period, labels) else [partial(record, lake, period, controller, labels)]


def training(folder: Path, tokenizer: Tokenizer, data: str, seed: int, steps: int) -> None:
    weeks = DATA[data](weeks_of(folder / "recorded"))
    train(weeks, tokenizer, folder / f"{data} {seed}.pt", goals=GOALS[data], seed=seed, steps=steps)


def evaluation(folder: Path, lake: Path, weeks: Lake, tokenizer: Tokenizer, period: Period, seeds: int) -> list[Job]:
    """The target is what a middling curated week of that season and building reached."""
    schedule = best_schedule(weeks, period)
    target = tokenizer.target_return(QUANTILE, like=similar(curated(weeks), period))
    print(
        f"  {period.building}, {period.season}: the schedule is {schedule!r}, the target",
        {k: round(v, 1) for k, v in target.items()},
    )
    jobs = recording(lake, period, FAMILY["rule_based"], "rule_based")
    jobs += recording(lake, period, SCHEDULES[schedule], "schedule")
    for data in DATA:
        for seed in range(seeds):
            jobs += recording(lake, period, Policy(tokenizer, folder / f"{data} {seed}.pt", target), data, seed)
    return jobs


def run_all(stage: str, jobs: list[Job], workers: int) -> None:
    """The workers run in a temporary folder, which Sinergym fills with its output."""
    began, spent = time.monotonic(), sum(os.times()[2:4])
    with tempfile.TemporaryDirectory() as scratch:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _prepare, (scratch,))
        try:
            for done, future in enumerate([pool.submit(job) for job in jobs], 1):
                future.result()
                print(f"\r{stage}: {done} of {len(jobs)}", end="", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    print(
        f"\r{stage}: {len(jobs)} jobs in {time.monotonic() - began:.0f} s, {sum(os.times()[2:4]) - spent:.0f} s of CPU"
    )


def _prepare(scratch: str) -> None:
    os.chdir(scratch)
    torch.set_num_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("control-run"))
    parser.add_argument("--tune", action="store_true", help="evaluate on the tuning weeks, not on the held-out ones")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=3000, help="of training, for each policy")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    folder = args.folder.resolve()
    os.environ |= {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}

    pairs = [(period, name) for period in TRAINING for name in FAMILY]
    jobs = [job for period, name in pairs for job in recording(folder / "recorded", period, FAMILY[name], name)]
    run_all("Record", jobs, args.workers)

    compact(folder / "recorded")  # Each job wrote a file, and a view is computed file by file.
    weeks = weeks_of(folder / "recorded")
    tokenizer = fit_tokenizer(weeks)
    tokenizer.save(folder / "tokenizer.json")
    print(f"Curate: {len(curated(weeks))} of {len(weeks)} weeks")
    jobs = [partial(training, folder, tokenizer, data, seed, args.steps) for data in DATA for seed in range(args.seeds)]
    run_all("Train", jobs, args.workers)

    lake, periods = (folder / "tuning", TUNING) if args.tune else (folder / "held_out", HELD_OUT)
    jobs = [job for period in periods for job in evaluation(folder, lake, weeks, tokenizer, period, args.seeds)]
    run_all("Evaluate", jobs, args.workers)

    compact(lake)
    results, report = weeks_of(lake), lake.with_suffix(".html")
    print_results(results)
    results.report(report, color="policy", within=["building", "season"], baseline="rule_based")
    print(f"\nThe report is {report}")


if __name__ == "__main__":
    main()
