"""HDF5 files, read a piece at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError, require
from ..arrays import CLOCK_NAME, LazyArray, Unreadable
from ..options import Limits, Options
from ..reading import Reading
from ..trees import LABELS, NOTES
from .attributes import as_labels
from .base import Format, suffixed
from .demos import Attributes, apply_metadata

EXPORT_MARK, EXPORTED_NAMES = "trajlake_export", ("state_keys", "action_keys", CLOCK_NAME)
"""Attributes of the root in a D4RL export. D4RL's own reader takes every dataset for one with a row a step."""

# Small datasets are read at once, up to this much a file: opening one again costs more than reading it.
_EAGER_DATASET_BYTES = 1 << 16
_EAGER_FILE_BYTES = 128 << 20


def read(path: Path, options: Options, reading: Reading) -> Iterator[Any]:
    with opened(path, options.limits) as (tree, attributes):
        yield from apply_metadata(tree, attributes, reading)
        if (root := attributes.get("", {})).get(EXPORT_MARK):
            names = {name: np.array(root[name], str) for name in EXPORTED_NAMES if name in root}
            tree |= names
            tree[LABELS], tree[NOTES] = as_labels({n: v for n, v in root.items() if n not in (*names, EXPORT_MARK)})
        yield tree


@contextmanager
def opened(path: Path, limits: Limits) -> Iterator[tuple[dict[str, Any], Attributes]]:
    """The file's groups as dicts and its datasets as arrays. The attributes of groups are labels in there too."""
    h5py = require("h5py", "hdf5", "Reading HDF5")
    with h5py.File(path, "r", locking=False) as file:
        walk = _Walk(h5py, file, limits)
        yield walk.group(file, ()), walk.attributes


class _Walk:
    def __init__(self, h5py: Any, file: Any, limits: Limits) -> None:
        self._h5py, self._file, self._limits = h5py, file, limits
        self.attributes: dict[str, dict[str, Any]] = {}
        self._bytes = 0
        self._eager_bytes = 0

    def group(self, group: Any, path: tuple[str, ...]) -> dict[str, Any]:
        self._limits.check_nesting(len(path))
        tree: dict[str, Any] = {}
        for name in group:
            if isinstance(group.get(name, getlink=True), self._h5py.ExternalLink):
                tree[name] = _ELSEWHERE
            elif isinstance(node := group.get(name), self._h5py.Group):
                tree[name] = self.group(node, (*path, name))
            elif isinstance(node, self._h5py.Dataset):
                tree[name] = self._dataset(node)
            else:
                tree[name] = Unreadable("cannot be opened. Write the file again.")
        if len(group.attrs):
            attributes = self.attributes["/".join(path)] = {name: _attribute(group, name) for name in group.attrs}
            tree[LABELS], tree[NOTES] = as_labels(attributes)
        return tree

    def _dataset(self, dataset: Any) -> Any:
        if dataset.is_virtual or dataset.external:
            return _ELSEWHERE
        shape, dtype, name = dataset.shape, dataset.dtype, dataset.name
        if shape is None:
            return Unreadable("is empty.")
        size = math.prod(shape) * dtype.itemsize
        self._bytes += size
        self._limits.check_bytes(self._bytes)
        if self._h5py.check_string_dtype(dtype):
            return np.asarray(dataset.asstr(errors="backslashreplace")[()], dtype=str)
        if dtype.hasobject:
            return (
                list(dataset[()]) if self._h5py.check_vlen_dtype(dtype) and shape else Unreadable("holds references.")
            )
        if not shape or (size < _EAGER_DATASET_BYTES and self._eager_bytes < _EAGER_FILE_BYTES):
            self._eager_bytes += size
            return np.asarray(dataset[()])

        def read_part(where: tuple[Any, ...]) -> NDArray[Any]:
            # Opened anew each time: every open dataset keeps a chunk cache of its own.
            try:
                return self._file[name][where]
            except OSError as error:
                raise DataError(f"{name!r} cannot be read ({error}). Write the file again.") from None

        return LazyArray(shape, dtype, read_part)


def _attribute(group: Any, name: str) -> Any:
    try:
        return group.attrs[name]
    except (OSError, TypeError):  # HDF5 has types that NumPy lacks.
        return Unreadable("")


# An episode's id is a hash of one file, so its data must lie in that file.
_ELSEWHERE = Unreadable("is stored in another file. Copy the data in, or ingest that file.")

FORMAT = Format("hdf5", suffixed(".h5", ".hdf5", ".hdf"), read, signatures=(b"\x89HDF\r\n\x1a\n",))
