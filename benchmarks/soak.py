"""Kill writers again and again, and check the lake each time: python benchmarks/soak.py [--local N] [--s3 N] [--seed N]

In each round a victim, in a process of its own, makes one change to its episodes or to a growing log, and is killed:
just before one of its calls to the storage, or at a random moment. Meanwhile a rival changes its own episodes, and a
reader reads. The seed fixes the changes and the aims; how the three interleave is up to the machine.
"""

import argparse
import contextlib
import gc
import itertools
import multiprocessing
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from tqdm import tqdm

from trajlake.ingest import Recorder, Writer, compact, ingest, remove, vacuum, verify
from trajlake.query import Lake
from trajlake.schema import DataError, Episode, StepRecord
from trajlake.schema.format.manifest import Change
from trajlake.schema.format.transaction import Transaction
from trajlake.schema.storage import open_store
from trajlake.schema.storage.remote import RemoteStore

from measure import markdown
from pages import write_section
from s3_server import Server

JOBS = ("ingest", "replace", "record", "label", "remove", "compact", "vacuum", "evict", "grow", "save")
_STEPS, _WIDTH, _MOST_EPISODES, _CACHE_BYTES = 100, 12, 6, 150_000
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # On Windows, this too ends a process at once.
_KEYS = [f"x{number}" for number in range(_WIDTH)]

State = dict[int, int | None]
"""One writer's episodes: each one's serial number, which gives all its values, and its label `mark`.

The log's state is its number of hours, and that of the saved view is the hours that the log had then.
"""


class Job(NamedTuple):
    name: str
    owner: str
    serial: int
    target: int
    """The episode that it replaces or removes, or the hours that the log has."""
    file: Path

    def after(self, state: State) -> State:
        if self.name == "grow":
            return {self.target + 1: None}
        if self.name == "save":
            return {self.target: None}
        if self.name == "label":
            return dict.fromkeys(state, self.serial)
        kept = {n: mark for n, mark in state.items() if n != self.target or self.name not in ("replace", "remove")}
        return kept | ({self.serial: None} if self.name in ("ingest", "replace", "record") else {})


def _rows(serial: int) -> np.ndarray:
    """[steps, observations + action + reward]. Every reward is the serial number."""
    rows = np.random.default_rng(serial).random((_STEPS, _WIDTH + 2), np.float32)
    rows[:, -1] = serial
    return rows


def _grow(file: Path, hours: int, path: str) -> None:
    """A rolling export of the last three hours. Its readings count the quarters, but the last is -1 until the next."""
    quarters = np.arange(max(0, 4 * hours - 12), 4 * hours)
    times, values = np.datetime64("2031-01-01T00:00") + 15 * quarters, [*quarters[:-1], -1]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("time,obs_x,action_y\n" + "".join(f"{t},{v},1\n" for t, v in zip(times, values, strict=True)))
    ingest(file.parents[2], path, labels="{owner}/{part}/*", every="15m", workers=1)


def _save(path: str) -> None:
    log = Lake(path).filter(pl.col("owner") == "log")
    log.with_columns(obs_double="2 * obs_x").save("kept", overwrite=True)


def _without_log(path: str) -> Lake:
    return Lake(path).filter(pl.col("owner") != "log")


def _serials(lake: Lake) -> list[int]:
    return [round(total / _STEPS) for total in lake.episodes()["return_total"]]


def _perform(job: Job, path: str) -> None:
    rows = _rows(job.serial)
    if job.name in ("ingest", "replace"):
        job.file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(job.file, observations=rows[:, :-2], actions=rows[:, -2], rewards=rows[:, -1], state_keys=_KEYS)
        ingest(job.file.parents[2], path, labels="{owner}/{part}/*", replace=job.name == "replace", workers=1)
    elif job.name == "grow":
        _grow(job.file, job.target + 1, path)
    elif job.name == "save":
        _patiently(lambda: _save(path))
    elif job.name == "record":
        with Recorder(path, labels={"owner": job.owner, "part": str(job.serial % 2)}, obs_keys=_KEYS) as recorder:
            for row in rows:
                recorder.push(StepRecord("w", row[:-2], None, row[-2], job.serial, False, False, 0, "e", "s"))
            recorder.end_episode("w", job.serial, truncated=True)
    elif job.name == "label":
        _patiently(
            lambda: Lake(path).filter(pl.col("owner") == job.owner).add_labels(mark=pl.col("length") * 0 + job.serial)
        )
    elif job.name == "remove":
        lake = _without_log(path)
        remove(path, lake.episodes()["episode_id"][_serials(lake).index(job.target)])
    elif job.name == "evict":
        _patiently(lambda: _stream(_without_log(path)))
    else:
        compact(path) if job.name == "compact" else vacuum(path)


def _patiently(read: Callable[[], object]) -> None:
    """A reader whose files were vacuumed is told to open the lake again."""
    for _ in range(3):
        try:
            read()
            return
        except DataError as error:
            if "open it again" not in str(error):
                raise
    read()


def _stream(lake: Lake) -> None:
    from trajlake.loader import WindowDataset  # Late, since on Windows each victim would load torch anew.

    rows, seen = [_rows(serial) for serial in _serials(lake)], Counter[int]()
    for batch in WindowDataset(lake, length=50, stride=50, batch_size=2, sampling="shuffle", block_files=1):
        for obs, episode, start in zip(batch["obs"], batch["episode"].tolist(), batch["start"].tolist(), strict=True):
            assert episode < 0 or np.array_equal(obs, rows[episode][start : start + 50, :-2])
            seen[episode] += 1
    assert all(seen[episode] == 2 for episode in range(len(rows)))


def _victim(job: Job, path: str, aim: int | None, variables: dict[str, str], pipe: Connection) -> None:
    """It is killed just before its call number `aim`. If it lives, it says how many it made, and how long it took."""
    os.environ.update(variables)
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leave behind.
    calls = itertools.count()

    def fatal(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **more: os.kill(os.getpid(), _KILL) if next(calls) == aim else call(*args, **more)

    for name in ("fsync", "link", "rename", "replace", "unlink"):
        setattr(os, name, fatal(getattr(os, name)))
    RemoteStore._call = fatal(RemoteStore._call)
    pipe.send(began := time.monotonic())
    _perform(job, path)
    pipe.send((next(calls), time.monotonic() - began))


def _states(path: str) -> dict[str, State]:
    """What each writer has in the lake, once every step and the statistics have been checked."""
    lake, found = _without_log(path), {"victim": State(), "rival": State()}
    for item in lake:
        serial = int(item.rewards["total"][0])
        assert np.array_equal(np.column_stack([item.obs, item.actions, item.rewards["total"]]), _rows(serial))
        assert serial not in found[str(item.labels["owner"])], f"episode {serial} is there twice"
        found[str(item.labels["owner"])][serial] = item.labels.get("mark")
    serials = [serial for state in found.values() for serial in state]
    count, mean = lake.stats().table.filter(feature="reward_total")["count", "mean"].row(0)
    assert sorted(_serials(lake)) == sorted(serials) and count == _STEPS * len(serials)
    assert np.isclose(mean, np.mean(serials))
    (log,) = Lake(path).filter(pl.col("owner") == "log")
    assert log.obs[:, 0].tolist() == [*range(len(log) - 1), -1]
    (kept,) = Lake(path, "kept")
    assert kept.obs.tolist() == [[x, 2 * x] for x in (*range(len(kept) - 1), -1)]
    return found | {name: State({len(item) // 4: None}) for name, item in (("log", log), ("saved", kept))}


class Soak:
    def __init__(self, path: str, folder: Path, seed: int) -> None:
        self.path, self.folder, self.random, self.serials = path, folder, random.Random(seed), itertools.count(3)
        self.states: dict[str, State] = {"victim": {1: None}, "rival": {2: None}, "log": {1: None}, "saved": {1: None}}
        self.files: dict[int, Path] = {}
        self.export = folder / "exports/log/0/trend.csv"
        self.spans: dict[str, deque[tuple[int, float]]] = defaultdict(lambda: deque(maxlen=3))
        self.kills, self.reads = Counter[tuple[str, str]](), 0
        os.environ.update(TRAJLAKE_CACHE=str(folder / "cache"), TRAJLAKE_CACHE_LIMIT=str(_CACHE_BYTES))
        with Writer(path, partition_by=["part"]) as writer:
            for serial, owner in ((1, "victim"), (2, "rival")):
                rows = _rows(serial)
                labels = {"owner": owner, "part": "0"}
                writer.add(Episode(rows[:, :-2], rows[:, -2], rows[:, -1], obs_keys=_KEYS, labels=labels))
        _grow(self.export, 1, path)
        _save(path)

    def _job(self, owner: str, name: str) -> Job:
        if name in ("grow", "save"):
            return Job(name, "log" if name == "grow" else "saved", 0, max(self.states["log"]), self.export)
        state, serial = self.states[owner], next(self.serials)
        from_files = sorted(state.keys() & self.files.keys())
        name = "ingest" if (name == "replace" and not from_files) or (name == "remove" and len(state) == 1) else name
        name = "remove" if name in ("ingest", "record") and len(state) >= _MOST_EPISODES else name
        target = self.random.choice(from_files if name == "replace" else sorted(state))
        file = self.files[target] if name == "replace" else self.folder / f"{serial}/{owner}/{serial % 2}/steps.npz"
        self.files |= {serial: file} if name in ("ingest", "replace") else {}
        return Job(name, owner, serial, target, file)

    def round(self, forks: Any) -> None:
        # The job that has been killed least, so that all get their share.
        name = min(self.random.sample(JOBS, 3), key=lambda job: self.kills[job, "old"] + self.kills[job, "new"])
        jobs = [self._job("victim", name), self._job("rival", self.random.choice(JOBS[:-3]))]
        allowed, target = {owner: [state] for owner, state in self.states.items()}, jobs[0].owner
        for job in jobs:
            allowed[job.owner].append(job.after(self.states[job.owner]))
        spans, share, is_aimed = self.spans[jobs[0].name], self.random.random(), self.random.random() < 0.7
        # Now and then it is left to finish, which shows how long the job is by now.
        calls, seconds = map(max, zip(*spans, strict=True)) if self.random.random() > 0.04 and spans else (None, None)
        aim = int(share * calls) if is_aimed and calls else None
        (ours, theirs), is_over = forks.Pipe(), threading.Event()
        victim = forks.Process(target=_victim, args=(jobs[0], self.path, aim, dict(os.environ), theirs))

        def check() -> dict[str, State]:
            found = _states(self.path)
            assert all(found[owner] in allowed[owner] for owner in found), f"{jobs}: {found} is not among {allowed}"
            return found

        def read() -> None:
            while not is_over.is_set():
                _patiently(check)
                self.reads += 1
                is_over.wait(0.5)

        with ThreadPoolExecutor(2) as pool:
            victim.start()
            try:
                theirs.close()
                ours.recv()
                others = [pool.submit(_perform, jobs[1], self.path), pool.submit(read)]
                victim.join(share * seconds if seconds and not is_aimed else 120)
                assert not victim.is_alive() or (seconds and not is_aimed), f"{jobs[0]} hangs"
            finally:
                victim.kill()
                victim.join()
                is_over.set()
            for other in others:
                other.result()
        assert victim.exitcode in (0, -_KILL, _KILL), f"{jobs} failed"
        with contextlib.suppress(EOFError, BrokenPipeError), ours:
            spans.append(ours.recv())
            del allowed[target][0]
        del allowed["rival"][0]
        if open_store(self.path).is_remote and victim.exitcode and not is_aimed:
            # A request that was sent just before the kill may still land. After another commit, it cannot.
            with Transaction(open_store(self.path)) as transaction:
                transaction.commit(lambda manifest: Change())
        assert verify(self.path) == [], jobs
        before, self.states = self.states, check()
        if jobs[0].name == "evict":
            _stream(_without_log(self.path))
            assert sum(file.stat().st_size for file in (self.folder / "cache").rglob("*.*")) <= _CACHE_BYTES
        if len(allowed[target]) == 2:
            self.kills[jobs[0].name, "old" if self.states[target] == before[target] else "new"] += 1

    def run(self, kills: int, forks: Any) -> list[str]:
        while self.kills.total() < kills:
            self.round(forks)
        store = open_store(self.path)
        # What other programs see. On object storage, what the dead had staged stays for a week.
        folders = [
            "steps",
            "episodes",
            "_meta/stats",
            "_meta/details",
            "_meta/logs",
            "_meta/saved",
            *["_meta/staging"] * (not store.is_remote),
        ]
        # There, too, a dead writer's last copy may land just after a vacuum has looked. The next one must take it.
        for _ in range(3 if store.is_remote else 1):
            vacuum(self.path)
            with Transaction(store) as transaction:
                live, commits = {file.path for file in transaction.manifest.files()}, transaction.manifest.commit
            if (found := {entry.key for folder in folders for entry in store.entries(folder)}) == live:
                break
        assert found == live, f"left over: {found - live}; missing: {live - found}"
        assert _states(self.path) == self.states
        by_job = ", ".join(f"{job} {self.kills[job, 'old'] + self.kills[job, 'new']}" for job in JOBS)
        landed = sum(count for (_, outcome), count in self.kills.items() if outcome == "new")
        return [f"{kills:,}", by_job, f"{landed:,}", f"{commits:,}", f"{self.reads:,}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local", type=int, default=900, metavar="N", help="kills on local disk (default: 900)")
    parser.add_argument("--s3", type=int, default=100, metavar="N", help="kills on S3; needs SeaweedFS (default: 100)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", action="store_true", help="put the result into docs/performance.md")
    args, rows = parser.parse_args(), []
    # Victims are forked from a process that has imported the library, but has used neither polars nor obstore.
    forks = multiprocessing.get_context("forkserver" if hasattr(os, "fork") else "spawn")
    forks.set_forkserver_preload(["__main__", "trajlake.ingest", "trajlake.loader.pytorch.windows"])
    for place, kills in (("Local disk", args.local), ("S3 on loopback", args.s3)):
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
            stack.callback(gc.collect)  # Windows cannot delete a cache that is still mapped.
            if kills:
                is_s3 = place.startswith("S3") and stack.enter_context(Server(Path(tempfile.mkdtemp(dir=scratch))))
                path = "s3://bucket/soak" if is_s3 else f"{scratch}/lake"
                rows.append([place, *Soak(path, Path(scratch), args.seed).run(kills, forks)])
                print(" | ".join(rows[-1]), flush=True)
    if args.write:
        header = ["Lake", "Kills", "By job", "Kills after the change had landed", "Commits", "Reads meanwhile"]
        write_section("docs/performance.md", "soak", markdown(header, rows))
    print("After every kill, the lake verified and held exactly the old or the new episodes.")


if __name__ == "__main__":
    main()
