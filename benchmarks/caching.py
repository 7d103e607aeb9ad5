"""Building the cache, an epoch under its limit, shards, many files and a long episode. Linux only."""

import contextlib
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq

from trajlake.ingest import Writer
from trajlake.loader import Tokenizer, WindowDataset
from trajlake.query import Lake
from trajlake.query.cache.folder import locked
from trajlake.schema import Episode
from trajlake.schema.storage import open_store

from measure import Result, about, in_new_process, rates, seconds, streaming
from s3_server import Server
from workspace import BATCH, Workspace, files_in, folder_bytes, random_rows

FILES, BLOCK = 40, 2

# VmHWM, since ru_maxrss carries over the size of the parent.
PEAK = """
import re, sys
from trajlake.loader import Samples
from trajlake.query import Lake
lake = Lake(sys.argv[1])
Samples(lake, numpy=True) if sys.argv[2] == "cache" else lake.stats(quantiles=[0.05, 0.5, 0.95])
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000)
"""


def _changing_size(folder: Path) -> int:
    """By the files' numbers, so that one that is renamed meanwhile counts once."""
    sizes = {}
    for path in files_in(folder):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def _cache_in(folder: Path, limit: int | None = None) -> contextlib.AbstractContextManager[object]:
    return mock.patch.dict(os.environ, TRAJLAKE_CACHE=str(folder), TRAJLAKE_CACHE_LIMIT=str(limit or ""))


def _building(space: Workspace) -> Iterator[Result]:
    lake, cache, sizes = space.months(330), space.folder(), []

    def build() -> None:
        with _cache_in(cache):
            WindowDataset(Lake(lake.path))
        sizes.append(folder_bytes(cache))
        shutil.rmtree(cache)

    def read() -> None:
        for path in files_in(Path(lake.path, "steps")):
            pq.ParquetFile(path).read(use_threads=False)

    taken, size = seconds({"build": build, "read": read}), sizes[-1] / 1e6
    basis = f"{about(size / taken['build'])} ÷ {about(size / taken['read'])} MB of cache a CPU second"
    yield Result(
        "Building the cache ÷ only reading its files with pyarrow", taken["read"] / taken["build"], basis=basis
    )
    yield Result("The cache ÷ the lake", sizes[-1] / folder_bytes(lake.path), basis=f"{about(size)} MB")


def _epoch(lake: Lake, **options: int) -> WindowDataset:
    return WindowDataset(lake, batch_size=BATCH, sampling="shuffle", block_files=BLOCK, **options)


def _digest(dataset: WindowDataset) -> int:
    """Of each window's first and last step."""
    digest = 0
    for batch in dataset:
        for values in (array.numpy() for array in batch.values()):
            digest = zlib.crc32(values[:, [0, -1]].tobytes() if values.ndim > 1 else values.tobytes(), digest)
    return digest


@contextlib.contextmanager
def _watching(cache: Path) -> Iterator[list[int]]:
    sizes, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            with locked(cache, "room"):  # So that nothing is counted both before and after it is evicted.
                sizes.append(_changing_size(cache))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


def _limited(space: Workspace, lakes: dict[str, Lake]) -> Iterator[Result]:
    with _cache_in(whole := space.folder()):
        expected = _digest(cached := _epoch(lakes["local disk"]))
    limit, caches = folder_bytes(whole) // 5, {name: space.folder() for name in lakes}

    def emptied(name: str, read: Callable[[WindowDataset], object]) -> Callable[[], object]:
        def run() -> object:
            with _cache_in(caches[name], limit):
                found = read(_epoch(lakes[name]))
            shutil.rmtree(caches[name])
            return found

        return run

    def drain(dataset: WindowDataset) -> None:
        for _ in dataset:
            pass

    largest = 0
    for name in lakes:

        def watched(dataset: WindowDataset, name: str = name) -> tuple[int, int]:
            with _watching(caches[name]) as sizes:
                return _digest(dataset), max(sizes)

        digest, size = emptied(name, watched)()
        assert digest == expected, f"From {name}, the batches differ."
        largest = max(largest, size)
    basis = f"{largest / 1e6:.1f} ÷ {limit / 1e6:.1f} MB, looked at every 10 ms; the batches are the same"
    yield Result(
        "A cache of 5 times the limit: the folder at its largest ÷ the limit", largest / limit, at_most=1, basis=basis
    )
    taken = seconds(
        {"cached": streaming(cached)[0], **{name: emptied(name, drain) for name in lakes}}, rounds=3, warm_up=False
    )
    for name in lakes:
        basis = " ÷ ".join(f"{about(len(cached) * BATCH / taken[key])}" for key in (name, "cached")) + " raw windows/s"
        yield Result(f"That epoch from {name} ÷ all cached", taken["cached"] / taken[name], at_least=0.5, basis=basis)


def _one_rank(space: Workspace, path: str, requests: list[str] | None = None) -> Iterator[Result]:
    built, fetched = [], []
    for rank in range(4):
        with _cache_in(cache := space.folder()):
            dataset = _epoch(Lake(path), shards=4, rank=rank, world_size=4, stride=48)
            seen = len(requests or ())
            _digest(dataset)
        built.append(len({file.name[:24] for file in cache.glob("*.arrow")}))
        fetched.append(sum(head.startswith("GET /bucket/lake/steps/") for head in (requests or [])[seen:]))
        shutil.rmtree(cache)
    for what, counts in (("built", built), ("fetched", fetched))[: 1 + (requests is not None)]:
        basis = f"{', '.join(map(str, counts))} of {FILES} files"
        yield Result(
            f"shards=4: the most files {what} by one of four ranks ÷ all", max(counts) / FILES, at_most=0.3, basis=basis
        )


def _larger_than_the_limit(space: Workspace) -> Iterator[Result]:
    lake = space.months(FILES * 4, per_file=4)
    if not shutil.which("weed"):
        print("S3 was left out: SeaweedFS (weed) is not on PATH.")
        yield from _limited(space, {"local disk": lake})
        yield from _one_rank(space, lake.path)
        return
    with Server(space.folder()) as server:
        store = open_store("s3://bucket/lake")
        for path in files_in(lake.path):
            store.write(path.relative_to(lake.path).as_posix(), path.read_bytes())
        yield from _limited(space, {"local disk": lake, "S3 on loopback": Lake(store.root)})
        with server.relayed() as requests:
            yield from _one_rank(space, store.root, requests)


def _many_files(space: Workspace) -> Iterator[Result]:
    """Files as a recorder leaves them. The smaller selection is a tenth of them."""
    # Syncing each would take minutes.
    with mock.patch("os.fsync", int), Writer(folder := space.folder(), partition_by=["n"]) as writer:
        for number in range(9_000):
            rows = random_rows(96, 11, number)
            writer.add(Episode(rows[:, :8], rows[:, 8:10], rows[:, 10], labels={"n": number}))
    lakes = {"many": Lake(folder), "few": Lake(folder).filter("n < 900")}
    tokens = {"tokenizer": Tokenizer.fit(lakes["few"], max_tokens=16), "sampling": "reward", "compact": True}
    for what, options in (("raw windows", {}), ("compact tokens by reward", tokens)):
        datasets = {
            name: WindowDataset(lake, batch_size=BATCH, windows=25_000, **options) for name, lake in lakes.items()
        }
        rate = rates({name: streaming(dataset) for name, dataset in datasets.items()})
        basis = f"{about(rate['many'])} ÷ {about(rate['few'])} windows/s"
        yield Result(f"9,000 files ÷ 900: {what}", rate["many"] / rate["few"], at_least=0.5, basis=basis)


def _long_episode(space: Workspace) -> Iterator[Result]:
    rows = random_rows(10_000_000, 6)
    lakes = [space.lake([Episode(rows[:steps, :4], rows[:steps, 4], rows[:steps, 5])]) for steps in (10**7, 10**6)]
    for work, what in (("cache", "building the cache"), ("quantiles", "quantiles")):
        long, short = (in_new_process(PEAK, lake.path, work)[0] for lake in lakes)
        what = f"One episode of 10 million steps ÷ 1 million: peak memory, {what}"
        yield Result(what, long / short, at_most=1.25, basis=f"{about(long)} ÷ {about(short)} MB")


def run(space: Workspace) -> Iterator[Result]:
    for group in (_building, _larger_than_the_limit, _many_files, _long_episode):
        with _cache_in(cache := space.folder()):
            yield from group(space)
        shutil.rmtree(cache)
