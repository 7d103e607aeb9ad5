"""NumPy's .npy files: a folder with one for each array, or a single one that holds a dict, a list or records."""

import io
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ...schema.errors import DataError
from ..arrays import Arrays, LazyArray, NotTrajectoriesError
from ..options import Limits, Options
from ..reading import Reading
from .base import Companions, Format, suffixed
from .unpickle import unpickle

_LONGEST_HEADER = 1 << 16

ArrayHeader = tuple[tuple[int, ...], bool, np.dtype[Any]]
"""The shape, whether the order is Fortran's, and the type."""


def read_header(file: IO[bytes]) -> ArrayHeader:
    size_field = file.read(2 if npy.read_magic(file) == (1, 0) else 4)
    return _parsed(size_field + file.read(min(int.from_bytes(size_field, "little"), _LONGEST_HEADER)), len(size_field))


@lru_cache(maxsize=64)
def _parsed(content: bytes, size_bytes: int) -> ArrayHeader:
    return (npy.read_array_header_1_0 if size_bytes == 2 else npy.read_array_header_2_0)(io.BytesIO(content))


def check_size(name: str, header: ArrayHeader, stored_bytes: int, limits: Limits) -> None:
    shape, _, dtype = header
    size = math.prod(shape) * dtype.itemsize
    limits.check_bytes(size)
    if min(shape, default=0) < 0 or size != stored_bytes:
        raise DataError(f"{name!r} does not hold the {shape} array that it declares. Save the file again.")


def read_folder(path: Path, options: Options, reading: Reading) -> Iterator[list[Arrays]]:
    files = _files_in(path)
    options.limits.check_bytes(sum(file.stat().st_size for file in files))
    tree = {file.stem: _member(file, options.limits) for file in files}
    yield reading.naming.screened(tree, options)


def read_file(path: Path, options: Options, reading: Reading) -> Iterator[list[Arrays]]:
    options.limits.check_bytes(path.stat().st_size)
    tree = _array(path, options.limits)
    if not isinstance(tree, dict | list) and getattr(tree, "dtype", None) != np.dtype(object):
        raise NotTrajectoriesError(
            "it is a single .npy array. Ingest a folder that has one for each of the observations, actions and "
            "rewards, or save them together with numpy.savez."
        )
    yield reading.naming.screened(tree, options)


def _member(path: Path, limits: Limits) -> Any:
    try:
        return _array(path, limits)
    except DataError:
        raise
    except (ValueError, EOFError) as error:
        raise DataError(f"{path.name} is truncated or damaged ({error}). Save it again.") from None


def _array(path: Path, limits: Limits) -> Any:
    with path.open("rb") as file:
        shape, fortran, dtype = header = read_header(file)
        if dtype.hasobject:
            tree = unpickle(file.read(), limits)
            return tree.item() if isinstance(tree, np.ndarray) and not tree.ndim else tree
        offset = file.tell()
    check_size(path.name, header, path.stat().st_size - offset, limits)

    def read_part(where: Any, field: str | None = None) -> Any:
        # Mapped only for the moment, so that the pages that were read do not add up.
        mapped = np.memmap(path, dtype, "r", offset, shape, "F" if fortran else "C")
        return np.array((mapped[field] if field else mapped)[where])

    if not (shape and math.prod(shape) * dtype.itemsize):
        return np.load(path)
    if dtype.names:
        return {name: read_part(..., name) for name in dtype.names}
    return LazyArray(shape, dtype, read_part)


def _files_in(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.name.endswith(".npy") and not path.name.startswith("."))
    return sorted((path for path in found if path.is_file()), key=lambda path: path.name)


def _is_folder_of_arrays(path: Path) -> bool:
    """episode_1.npy and episode_2.npy are not: each stands alone."""
    if not path.is_dir():
        return False
    files = _files_in(path)
    return len({re.sub(r"\d+", "", file.stem) for file in files}) > 1 and sum(map(_is_plain, files)) > 1


def _is_plain(path: Path) -> bool:
    """Whether it is an array of numbers, or a list of them; a pickled dict has the shape ()."""
    with path.open("rb") as file:
        return b"'shape': ()" not in file.read(128)


def _companions(path: Path) -> Companions:
    return Companions(_files_in(path))


FOLDER = Format("npy", _is_folder_of_arrays, read_folder, companions=_companions)
FILE = Format("npy-file", suffixed(".npy"), read_file, signatures=(b"\x93NUMPY",))
