"""Fast 64-bit digests of episodes' values. They tell accidents apart, and are no defence against forgery."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Columns, Indices

Digests = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def episode_digests(columns: Columns, steps: Indices) -> Digests:
    """Columns are summed, so their order and dtypes do not matter; names and step numbers do."""
    total = stirred(steps.astype(np.uint64) + _ODD)
    for name, values in columns.items():
        total += stirred(bits(values) ^ np.uint64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])))
    return np.add.reduceat(stirred(total), np.flatnonzero(steps == 0))


def stirred(values: Digests) -> Digests:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(32))) * _ODD
    return values


def bits(values: NDArray[Any]) -> Digests:
    if values.ndim == 1:
        return values.astype(np.float64).view(np.uint64)
    return np.frombuffer(b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in values), np.uint64)
