"""The fields of a replay buffer, packed into one row so that a sample touches each row's memory once."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns, Indices
from ...schema.columns import is_number_dtype, to_numpy
from ...schema.errors import listing
from ..compiling import KernelChoice, compiled

_kernel = KernelChoice()
_ARRAY = np.ndarray
_PACKERS = {
    ("float64", float): struct.Struct("d").pack,
    ("float32", float): struct.Struct("f").pack,
    ("bool", bool): struct.Struct("?").pack,
}


class RowFormat:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.names: tuple[str, ...] = dtype.names or ()
        self._fields = [
            (name, np.dtype(dtype[name].base.name), dtype[name].shape, *self._shortcut(dtype[name]))
            for name in self.names
        ]

    @staticmethod
    def _shortcut(field: np.dtype[Any]) -> tuple[type | None, Any]:
        """The Python type that needs no check for this field, and how to turn it into bytes."""
        found = ((kind, pack) for (name, kind), pack in _PACKERS.items() if not field.shape and field.name == name)
        return next(found, (None, None))

    @staticmethod
    def of(fields: Mapping[str, Any], *, batched: bool) -> "RowFormat":
        if not fields:
            raise ValueError("Give at least one named field, as in add(obs=..., action=...).")
        arrays = {name: _numbers(name, value) for name, value in fields.items()}
        described = [(name, array.dtype.newbyteorder("="), array.shape[batched:]) for name, array in arrays.items()]
        return RowFormat(np.dtype(described))

    def pack(self, fields: Mapping[str, Any]) -> bytes:
        if len(fields) != len(self.names):
            self._check_names(fields)
        parts = []
        try:
            for name, dtype, shape, plain, pack in self._fields:
                value = fields[name]
                kind = type(value)
                if kind is plain:
                    parts.append(pack(value))
                elif (kind is _ARRAY or kind is dtype.type) and value.dtype is dtype and value.shape == shape:
                    parts.append(value.tobytes())
                else:
                    parts.append(self._conformed(name, value, ()).tobytes())
        except KeyError:
            self._check_names(fields)
            raise
        except OverflowError:
            raise ValueError(f"A value is too large for the buffer's float32: {dict(fields)}.") from None
        return b"".join(parts)

    def take(self, rows: NDArray[Any], index: Indices) -> Columns:
        """These of the packed `rows`, unpacked."""
        if not (_kernel.use_compiled(len(index)) and self.dtype.itemsize):
            records = rows.take(index).view(self.dtype)
            return {name: records[name].copy() for name in self.names}
        arrays = {name: np.empty((len(index), *shape), dtype) for name, dtype, shape, _, _ in self._fields}
        targets = tuple([array.ravel().view(np.uint8) for array in arrays.values()])
        compiled("replay.compiled").unpack(targets, rows.view(np.uint8), self.dtype.itemsize, index)
        return arrays

    def conform(self, fields: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Many rows of each field."""
        self._check_names(fields)
        lead = _numbers(self.names[0], fields[self.names[0]]).shape[:1]
        if not lead:
            raise ValueError(f"extend takes many rows, but {self.names[0]!r} is a single value. Use add for one row.")
        return {name: self._conformed(name, fields[name], lead) for name in self.names}

    def _check_names(self, fields: Mapping[str, Any]) -> None:
        missing, unknown = [n for n in self.names if n not in fields], [n for n in fields if n not in self.names]
        if missing or unknown:
            raise ValueError(
                f"The buffer's fields are {listing(self.names)}. Missing: {listing(missing)}. "
                f"Unknown: {listing(unknown)}."
            )

    def _conformed(self, name: str, value: Any, lead: tuple[int, ...]) -> NDArray[Any]:
        array, field = _numbers(name, value), self.dtype[name]
        if array.shape != (*lead, *field.shape):
            raise ValueError(f"{name!r} has shape {array.shape}, but the buffer needs {(*lead, *field.shape)}.")
        with np.errstate(invalid="ignore"):
            stored = array.astype(field.base, copy=False)
        if stored is not array and field.base.kind != "f" and (stored != array).any():
            raise ValueError(
                f"{name!r} holds {field.base}, as in the first row, and these values do not fit that. Give the first "
                "row the dtype that you want (0.0, not 0)."
            )
        return stored


def _numbers(name: str, value: Any) -> NDArray[Any]:
    try:
        array = to_numpy(value)
    except ValueError:
        raise ValueError(f"{name!r} has rows of different shapes.") from None
    if not is_number_dtype(array.dtype):
        raise ValueError(f"{name!r} must be an array of numbers, not {type(value).__name__} of {array.dtype}.")
    return array
