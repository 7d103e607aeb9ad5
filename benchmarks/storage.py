"""Lakes of many commits and files: writing, opening, their size, and exporting many short episodes."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from trajlake.ingest import Writer, compact, export, vacuum
from trajlake.query import Lake
from trajlake.schema import Episode
from trajlake.schema.format.summaries import BACKLOG
from trajlake.schema.storage import open_store

from measure import Result, about, seconds
from s3_server import Server
from workspace import Workspace, files_in, folder_bytes, random_rows

_STEPS, _FILES = 20, 10_000
_CYCLE = BACKLOG // 2  # Commits of one file from one summary to the next.


def _short(number: int, width: int = 4, **labels: int) -> Episode:
    rows = random_rows(_STEPS, width + 2, number)
    return Episode(rows[:, :width], rows[:, -2], rows[:, -1], truncated=True, final_obs=rows[0, :width], labels=labels)


def _commits(space: Workspace) -> Iterator[Result]:
    episodes = [_short(number) for number in range(2_000 + _CYCLE)]
    lakes, taken = {200: space.folder(), 2_000: space.folder()}, {200: 0.0, 2_000: 0.0}
    with Writer(lakes[200]) as few, Writer(lakes[2_000]) as many:
        for number, episode in enumerate(episodes[:2_000]):
            for count, writer in [(2_000, many), (200, few)][: 1 + (number % 10 == 0)]:
                began = time.process_time()
                writer.add(episode)
                writer.commit()
                taken[count] += time.process_time() - began
    basis = f"{taken[2_000]:.1f} ÷ {taken[200]:.2f} s"
    yield Result("2,000 commits ÷ 200: writing", taken[2_000] / taken[200], at_most=13, basis=basis)
    # Opened after each of the next commits too, since the time depends on how recent the last summary is.
    opens = {count: list[float]() for count in lakes}
    for episode in episodes[2_000:]:
        for count, cost in seconds({n: lambda p=path: Lake(p).stats() for n, path in lakes.items()}, rounds=3).items():
            opens[count].append(cost)
            with Writer(lakes[count]) as writer:
                writer.add(episode)
    short, long = (np.median(opens[count]) for count in (200, 2_000))
    basis = f"{about(long * 1e3)} ÷ {about(short * 1e3)} ms; "
    basis += f"right after a summary, {min(opens[2_000]) / min(opens[200]):.1f}"
    yield Result("2,000 commits ÷ 200: opening and stats()", long / short, at_most=4, basis=basis)

    compact(lakes[2_000])
    vacuum(lakes[2_000])
    size = folder_bytes(lakes[2_000])
    raw = sum(column.nbytes for episode in episodes for column in episode.columns.values())
    basis = f"{size / 1e6:.2f} ÷ {raw / 1e6:.2f} MB"
    yield Result("That lake after compact and vacuum ÷ its raw steps", size / raw, at_most=3, basis=basis)


def _exports(space: Workspace) -> Iterator[Result]:
    for width in (4, 20):
        lake = space.lake(_short(n, width, n=n) for n in range(5_000))

        def exporting(format: str, lake: Lake = lake) -> Callable[[], object]:
            return lambda: export(lake, space.folder() / "export.hdf5", format=format)

        contenders = {"read": lambda lake=lake: list(lake), "D4RL": exporting("d4rl"), "a lake": exporting("lake")}
        taken = seconds(contenders, rounds=3, warm_up=False)
        for name in ("D4RL", "a lake"):
            what = f"5,000 episodes of {width} observations: exporting to {name} ÷ reading"
            yield Result(
                what, taken[name] / taken["read"], at_most=5, basis=f"{taken[name]:.2f} ÷ {taken['read']:.2f} s"
            )


def _requests(space: Workspace) -> Iterator[Result]:
    with Writer(folder := space.folder(), partition_by=["n"]) as writer:
        for number in range(_FILES):
            writer.add(_short(number, 1, n=number))
            if number % 100 == 99:
                writer.commit()
    # Neither an open nor a commit reads these, and uploading them would take minutes.
    for unread in ("steps", "_meta/stats", "_meta/details"):
        shutil.rmtree(folder / unread)
    with Server(space.folder()) as server, ThreadPoolExecutor(4) as pool:
        store, counts = open_store("s3://bucket/lake"), []
        files = files_in(folder)
        list(pool.map(lambda path: store.write(path.relative_to(folder).as_posix(), path.read_bytes()), files))
        with Writer(store.root) as writer:
            for number in range(_FILES, _FILES + 2 * _CYCLE):
                with server.relayed() as requests:
                    assert len(Lake(store.root)) == number
                counts.append(len(requests))
                writer.add(_short(number, 1, n=number))
                writer.commit()
    basis = f"the most after any of {len(counts)} commits in a row; the fewest is {min(counts)}"
    yield Result("Requests to open a lake of 10,000 step files on S3", max(counts), at_most=50, basis=basis)


def run(space: Workspace) -> Iterator[Result]:
    yield from _commits(space)
    yield from _exports(space)
    if shutil.which("weed"):
        yield from _requests(space)
    else:
        print("Requests on S3 were not counted: SeaweedFS (weed) is not on PATH.")
