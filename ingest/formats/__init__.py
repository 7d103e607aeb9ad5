"""A reader per outside format. Each yields named arrays; `cutting` makes episodes of them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ...schema.errors import DataError
from ..arrays import Arrays
from ..options import ReadOptions
from . import csv, hdf5, lerobot, minari, npz, pickles, sinergym, tables

Reader = Callable[[Path, ReadOptions, ExitStack], Iterator[Arrays]]
"""What a reader enters on the stack stays open until the file's rows have been written."""


@dataclass(frozen=True)
class Container:
    read: Reader
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...] = ()


CONTAINERS = {
    "npz": Container(npz.read, (".npz",), (b"PK\x03\x04", b"PK\x05\x06")),
    "hdf5": Container(hdf5.read, (".h5", ".hdf5", ".hdf"), (b"\x89HDF\r\n\x1a\n",)),
    "pickle": Container(pickles.read, (".pkl", ".pickle"), (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")),
    "parquet": Container(tables.read_parquet, (".parquet", ".pq"), (b"PAR1",)),
    "arrow": Container(tables.read_arrow, (".arrow", ".feather"), (b"ARROW1",)),
    "csv": Container(csv.read, (".csv", ".tsv")),
}
DATASETS: dict[str, Reader] = {"minari": minari.read, "lerobot": lerobot.read, "sinergym": sinergym.read}
# These two say how to read `terminals`, whatever the container.
FORMATS = (*CONTAINERS, *DATASETS, "ogbench", "flat")


def container_by_suffix(name: str) -> str | None:
    return next((kind for kind, container in CONTAINERS.items() if name.lower().endswith(container.suffixes)), None)


def container_by_content(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise DataError("the file is empty. Write it again, or delete it.")
    if start.startswith(b"\x93NUMPY"):
        raise DataError("it is a single .npy array. Save observations and actions together with numpy.savez.")
    if start == b"version " and path.read_bytes().startswith(b"version https://git-lfs"):
        raise DataError("it is a Git LFS pointer, not the data. Fetch it: git lfs pull")
    return next((kind for kind, container in CONTAINERS.items() if start.startswith(container.signatures)), None)
