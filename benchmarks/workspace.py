"""The files and lakes that benchmarks run on, made in a scratch folder."""

import os
import tempfile
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from trajlake.cli import SAMPLE
from trajlake.ingest import Writer, ingest
from trajlake.query import Lake
from trajlake.schema import Episode

MONTH, YEAR = 2_976, 35_040
BATCH, LENGTH = 256, 48


class Workspace:
    """`data` is a folder of episodes like the bundled sample's, but a month or a year long. Without one, such episodes
    are pieced together from the sample."""

    def __init__(self, data: Path | None, scratch: Path) -> None:
        self.data, self.scratch = data or _lengthened(scratch / "data"), scratch
        self.unrepeated = data or SAMPLE
        """For what compression would flatter."""
        os.environ["TRAJLAKE_CACHE"] = str(scratch / "cache")

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @cached_property
    def real(self) -> Lake:
        ingest(self.data, folder := self.folder(), labels="TrajectoryData_{building}/{climate}/{policy}/*")
        return Lake(folder)

    def office(self, length: int) -> Lake:
        return self.real.filter((pl.col("building") == "officesmall") & (pl.col("length") == length))

    def lake(self, episodes: Iterable[Episode], *, per_file: int | None = None) -> Lake:
        with Writer(folder := self.folder()) as writer:
            for number, episode in enumerate(episodes, 1):
                writer.add(episode)
                if per_file and number % per_file == 0:
                    writer.commit()
        return Lake(folder)

    def months(self, count: int, **options: Any) -> Lake:
        """The real months of officesmall, repeated."""
        real = list(self.office(MONTH))

        def copy(number: int) -> Episode:
            item = real[number % len(real)]
            keys = {"obs_keys": item.obs_keys, "action_keys": item.action_keys}
            return Episode(item.obs, item.actions, item.rewards, **keys, labels={"number": number})

        return self.lake(map(copy, range(count)), **options)


def _lengthened(folder: Path) -> Path:
    """Each file of the sample, continued by the next ones of its building to a month; and two years of the office."""
    for building in SAMPLE.glob("TrajectoryData_*"):
        paths = sorted(building.rglob("*.npz"))
        pieces = [dict(np.load(path, allow_pickle=True)) for path in paths]  # The package's own files.
        years = [(0, YEAR), (15, YEAR)] if building.name.endswith("officesmall") else []
        for first, steps in [*((number, MONTH) for number in range(len(paths))), *years]:
            arrays, turn = {}, pieces[first:] + pieces[:first]
            for name, values in turn[0].items():
                is_stepwise = not name.endswith("_keys")
                joined = np.concatenate([piece[name] for piece in turn]) if is_stepwise else values
                arrays[name] = np.resize(joined, (steps, *values.shape[1:])) if is_stepwise else values
            target = folder / paths[first].relative_to(SAMPLE).with_stem(f"{paths[first].stem}_{steps}")
            target.parent.mkdir(parents=True, exist_ok=True)
            np.savez_compressed(target, **arrays)
    return folder


def files_in(folder: Path | str, pattern: str = "*") -> list[Path]:
    return [path for path in Path(folder).rglob(pattern) if path.is_file()]


def folder_bytes(folder: Path | str, pattern: str = "*") -> int:
    return sum(path.stat().st_size for path in files_in(folder, pattern))


def random_rows(steps: int, width: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).random((steps, width), np.float32)
