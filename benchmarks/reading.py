"""Reading files: a CSV against Arrow's bare parse, and the npz reader against zipfile."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from trajlake.ingest import ingest
from trajlake.ingest.formats import npz

from ingesting import PEAK
from measure import Result, about, in_new_process, seconds
from workspace import YEAR, Workspace

CSV_BYTES = 230_000_000


def run(space: Workspace) -> Iterator[Result]:
    yield from _csv(space, "CSV", _write_csv(space, is_export=False))
    yield from _csv(space, "CSV of timestamps and short numbers", _write_csv(space, is_export=True))
    yield _inflating(sorted(space.data.rglob("*.npz")))


def _write_csv(space: Workspace, is_export: bool) -> Path:
    """A year of an office, repeated with a little noise as further episodes. An export has two decimals."""
    year, rng, path = next(iter(space.office(YEAR))), np.random.default_rng(0), space.folder() / "steps.csv"
    with path.open("wb") as file:
        episode = 0
        while file.tell() < CSV_BYTES:
            columns = {"episode": np.full(YEAR, episode), "step": np.arange(YEAR)}
            if is_export:
                columns["when"] = np.datetime64("2031-01-01T00:00:00") + 900 * np.arange(YEAR)
                columns["when"] += np.timedelta64(episode * YEAR * 900, "s")
            for name, values in year.columns.items():
                noisy = values if np.array_equal(values, values.round()) else values + rng.normal(0, 0.1, YEAR)
                columns[name] = noisy.astype(float).round(2) if is_export else noisy.astype(np.float32)
            pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=not episode))
            episode += 1
    return path


def _csv(space: Workspace, what: str, path: Path) -> Iterator[Result]:
    one_thread = pyarrow.csv.ReadOptions(use_threads=False)
    taken = seconds(
        {
            "ingest": lambda: ingest(path, space.folder(), workers=1),
            "parse": lambda: pyarrow.csv.read_csv(path, one_thread),
        },
        rounds=3,
    )
    yield Result(
        f"{what}: ingest CPU time ÷ pyarrow.csv.read_csv",
        taken["ingest"] / taken["parse"],
        at_most=5,
        basis=f"{taken['ingest']:.2f} ÷ {taken['parse']:.2f} s",
    )
    peak, size = in_new_process(PEAK, path, space.folder())[1], path.stat().st_size / 1e6
    yield Result(f"{what}: peak memory ÷ file size", peak / size, at_most=3, basis=f"{about(peak)} ÷ {about(size)} MB")
    path.unlink()


def _inflating(paths: list[Path]) -> Result:
    """The npz reader inflates members itself only for as long as that is clearly faster."""

    def with_reader() -> None:
        for path in paths:
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    for _ in npz.pieces(archive, member):
                        pass

    def with_zipfile() -> None:
        for path in paths:
            with zipfile.ZipFile(path) as archive:
                for member in archive.infolist():
                    archive.read(member)

    taken = seconds({"reader": with_reader, "zipfile": with_zipfile})
    return Result(
        "Inflating npz files: ISA-L ÷ zipfile",
        taken["reader"] / taken["zipfile"],
        at_most=0.75,
        basis=f"{taken['reader']:.2f} ÷ {taken['zipfile']:.2f} s",
    )
