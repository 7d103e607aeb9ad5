"""MATLAB's .mat files: versions 5 to 7 through SciPy, and 7.3, which is HDF5."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...schema.errors import require
from ..arrays import Arrays, Unreadable, as_text, whole
from ..options import Limits, Options
from ..questions import Answer, Question
from ..reading import Reading
from .base import Format, suffixed
from .compressed import first_bytes
from .isolated import parse_apart

VERSION_7_3 = b"MATLAB 7.3 MAT-file"

_OPAQUE = (
    "is a MATLAB table, sparse matrix or other object. Save plain matrices, or write a table with "
    "writetable(T, 'log.csv')."
)
_PLAIN_CLASSES = ("double", "single", "logical", "char", "cell", "struct", "canonical empty", "")
_MANY = 4  # An axis that is this many times as long as the other is time.


def read(path: Path, options: Options, reading: Reading) -> Iterator[list[Arrays]]:
    is_hdf5 = first_bytes(path, 32).startswith(VERSION_7_3)
    library = require("h5py" if is_hdf5 else "scipy", "matlab", "Reading MATLAB files")
    options.limits.check_bytes(path.stat().st_size)
    if is_hdf5:
        with library.File(path, "r", locking=False) as file:
            variables = _Version73(library, file, options.limits).value(file, 0)
    else:
        variables = parse_apart("matlab_variables", path, options.limits)
    tree = _Simplifier(options.limits).simplified(variables, 0)
    # SciPy gives an object no name.
    named = {"an object" if name == "None" else name: value for name, value in tree.items()}
    yield [_time_first(arrays, options, reading) for arrays in reading.naming.screened(named, options)]


class _Simplifier:
    """Everything in MATLAB is a matrix; here a vector has one axis, and a number none."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._bytes = limits, 0

    def simplified(self, value: Any, depth: int) -> Any:
        self._limits.check_nesting(depth)
        if isinstance(value, dict):
            return {name: self.simplified(inner, depth + 1) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.simplified(item, depth + 1) for item in value]
        if not isinstance(value, np.ndarray):
            return Unreadable(_OPAQUE)
        self._bytes += value.nbytes
        self._limits.check_bytes(self._bytes)
        if value.dtype.kind == "U":
            value = np.char.rstrip(value)  # The rows of a char matrix are padded.
        return value.squeeze() if value.ndim < 3 and 1 in value.shape else value


def _time_first(arrays: Arrays, options: Options, reading: Reading) -> Arrays:
    """MATLAB's users often keep a column for each step."""
    roles = reading.naming.roles_if_any(arrays.fields)
    names = (*roles.obs.values(), *roles.action.values(), *roles.reward.values(), *roles.single.values())
    shapes = [arrays.fields[name].shape for name in names if arrays.fields[name].dtype.kind != "U"]
    firsts, lasts = ({shape[axis] for shape in shapes if shape} for axis in (0, -1))
    if not (roles.obs and roles.action and lasts) or options.time_axis is not None or max(lasts) - min(lasts) > 1:
        return arrays
    are_steps = options.rules.columns_are_steps
    if are_steps is None and options.guess and (are_steps := _columns_are_steps(firsts, lasts)):
        reading.decide(columns_are_steps=True)
    if not are_steps:
        return arrays
    reading.notes.add("each column of a matrix was read as a step")
    moved = {
        name: np.moveaxis(whole(array), -1, 0)
        for name, array in arrays.fields.items()
        if array.ndim > 1 and array.shape[-1] in lasts
    }
    return replace(arrays, fields=arrays.fields | moved)


def _columns_are_steps(firsts: set[int], lasts: set[int]) -> bool:
    """From the sizes of the arrays' first and last axes. The last ones agree, but for a final observation."""
    if max(firsts) - min(firsts) > 1 or min(lasts) >= _MANY * max(firsts):
        return True
    if min(lasts) <= max(firsts):
        return False
    raise Question(
        "its matrices agree both in their rows and in their columns, so either may be the steps.",
        [
            Answer("each column is a step", rules={"columns_are_steps": True}),
            Answer("each row is a step", rules={"columns_are_steps": False}),
        ],
    )


class _Version73:
    """Gives what SciPy gives for the older versions. HDF5 holds each matrix transposed, and cells as references."""

    def __init__(self, h5py: Any, file: Any, limits: Limits) -> None:
        self._h5py, self._file, self._limits = h5py, file, limits
        self._bytes = 0
        self._known: dict[Any, tuple[Any, int]] = {}

    def value(self, node: Any, depth: int) -> Any:
        self._limits.check_nesting(depth)
        # A value that is referred to many times is read once but counted each time.
        if node.id in self._known:
            self._bytes += self._known[node.id][1]
        else:
            before = self._bytes
            self._known[node.id] = self._new_value(node, depth), self._bytes - before + 64
        self._limits.check_bytes(self._bytes)
        return self._known[node.id][0]

    def _new_value(self, node: Any, depth: int) -> Any:
        kind = as_text(node.attrs.get("MATLAB_class", ""))
        if not (kind in _PLAIN_CLASSES or "int" in kind) or "MATLAB_sparse" in node.attrs:
            return None
        if isinstance(node, self._h5py.Group):
            return self._struct(node, depth)
        if node.is_virtual or node.external:
            return None
        if node.attrs.get("MATLAB_empty"):
            return np.zeros((0, 0))
        self._bytes += math.prod(node.shape) * node.dtype.itemsize
        self._limits.check_bytes(self._bytes)
        stored = np.asarray(node[()])
        if stored.dtype == object:
            return [self.value(self._file[reference], depth + 1) for reference in stored.flat]
        if kind == "char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in stored.T])
        return stored.T.astype(bool) if kind == "logical" else stored.T

    def _struct(self, group: Any, depth: int) -> Any:
        names = [name for name in group if isinstance(group.get(name, getlink=True), self._h5py.HardLink)]
        fields = {name: self.value(group[name], depth + 1) for name in names if not name.startswith("#")}
        # In an array of structs, each field is a bare list of references with an item for each struct.
        if fields and all(isinstance(fields[n], list) and "MATLAB_class" not in group[n].attrs for n in fields):
            return [dict(zip(fields, item, strict=True)) for item in zip(*fields.values(), strict=True)]
        return fields


FORMAT = Format("matlab", suffixed(".mat"), read, signatures=(b"MATLAB 5.0 MAT-file", VERSION_7_3))
