"""NumPy's npz files."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ...schema.errors import DataError
from ..arrays import Arrays, LazyArray
from ..options import Limits, ReadOptions
from .nested import Unreadable, runs
from .unpickle import unpickle

_SMALL_PICKLE = 1 << 16
_READ_BYTES = 4 << 20


def read(path: Path, options: ReadOptions, stack: ExitStack) -> Iterator[Arrays]:
    archive = stack.enter_context(zipfile.ZipFile(path))
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    options.limits.check_bytes(sum(member.file_size for member in members))
    tree: dict[str, Any] = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        *groups, leaf = name.split("/")
        options.limits.check_nesting(len(groups))
        node = tree
        for group in groups:
            node = node.setdefault(group, {}) if isinstance(node, dict) else node
        if not isinstance(node, dict) or leaf in node:
            raise DataError(f"duplicate key: {name!r} appears twice. Save the file again with one of them.")
        node[leaf] = _member(archive, member, options.limits)
    return runs(_unwrapped(tree), options)


def _unwrapped(tree: dict[str, Any]) -> dict[str, Any]:
    """numpy.savez stores a dict as an object array of no dimensions."""
    return {
        name: value.item() if isinstance(value, np.ndarray) and value.dtype == object and not value.ndim else value
        for name, value in tree.items()
    }


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = npy.read_magic(file)
    return npy.read_array_header_1_0(file) if version == (1, 0) else npy.read_array_header_2_0(file)


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, limits: Limits) -> Any:
    with archive.open(member) as file:
        shape, fortran, dtype = _header(file)
        offset = file.tell()
        if dtype.hasobject:
            content = file.read()
            try:
                return (_unpickle_small if len(content) < _SMALL_PICKLE else unpickle)(content, limits)
            except DataError:
                raise
            except Exception as error:
                return Unreadable(f"is a damaged pickle ({error}). Save the file again.")
    size = math.prod(shape) * dtype.itemsize
    limits.check_bytes(size)
    if min(shape, default=0) < 0 or size != member.file_size - offset:
        raise DataError(f"{member.filename!r} does not hold the {shape} array that it declares. Save the file again.")

    @cache
    def load() -> NDArray[Any]:
        content = np.empty(size, np.uint8)
        with archive.open(member) as file:
            file.read(offset)
            for start in range(0, size, _READ_BYTES):
                content[start : start + _READ_BYTES] = np.frombuffer(file.read(_READ_BYTES), np.uint8)
        return np.ndarray(shape, dtype, content.data, order="F" if fortran else "C")

    # Lazy, so that a file which is refused or passed over is never decompressed.
    return LazyArray(shape, dtype, lambda where: load()[where]) if shape else load()


# The files of one run all carry the same pickled key arrays.
_unpickle_small = lru_cache(maxsize=16)(unpickle)
