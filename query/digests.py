"""Fast 64-bit digests of episodes' values. They tell accidents apart, and are no defence against forgery."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Columns, Indices
from ..schema.frames import identity

Digests = NDArray[np.uint64]

_BLOCK = 1 << 15  # Rows that stay in the processor's cache.
_ODD = np.uint64(0x9E3779B97F4A7C15)


def episode_digests(columns: Columns, steps: Indices) -> Digests:
    """Columns are summed, so their order and dtypes do not matter; names and step numbers do."""
    total = (steps.view(np.uint64) + _ODD) * _ODD
    for start in range(0, len(steps), _BLOCK):
        rows = slice(start, start + _BLOCK)
        for name, values in columns.items():
            total[rows] += stirred(bits(identity(values[rows])) ^ salt(name))
        total[rows] = stirred(total[rows])
    return np.add.reduceat(total, np.flatnonzero(steps == 0))


def salt(name: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]))


def stirred(values: Digests) -> Digests:
    values, shifted = values.copy(), np.empty_like(values)
    for _ in range(2):
        values ^= np.right_shift(values, np.uint64(32), out=shifted)
        values *= _ODD
    return values


def bits(values: NDArray[Any]) -> Digests:
    if values.ndim == 1 and values.dtype.kind != "U":
        # A float64 cannot tell large whole numbers apart, so what it loses of them is added.
        wide = values.astype(np.float64) if values.dtype.kind != "M" else values.view(np.int64).astype(np.float64)
        if values.dtype.kind == "f" or values.itemsize < 8:
            return wide.view(np.uint64)
        return wide.view(np.uint64) + stirred(values.view(np.uint64) * (np.abs(wide) >= 2.0**53))
    return np.frombuffer(b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in values), np.uint64)
