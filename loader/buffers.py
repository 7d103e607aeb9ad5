"""Recycled memory for batches. Fresh pages cost more than filling them does."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Allocate = Callable[[tuple[int, ...], Any], NDArray[Any]]
"""As `np.empty`."""

_SMALLEST, _LARGEST = 1 << 17, 1 << 28  # malloc recycles smaller ones itself. A larger one is seldom asked for twice.
_KEPT, _SIZES = 32, 32


class BufferPool:
    """Each array is lent on its own, so that keeping one small key of a batch does not hold the rest."""

    def __init__(self, allocate: Callable[[int], NDArray[np.uint8]] | None = None) -> None:
        self._allocate = allocate
        self._free: dict[int, deque[NDArray[np.uint8]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, (self._allocate,)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not _SMALLEST <= size <= _LARGEST:
            return np.empty(shape, dtype)
        if (free := self._free.get(size)) is None:
            if len(self._free) >= _SIZES:  # Batches of ever new sizes must not pile up.
                self._free = {}
            free = self._free[size] = deque(maxlen=_KEPT)
        try:
            memory = free.pop()
        except IndexError:
            memory = self._allocate(size) if self._allocate else np.empty(size, np.uint8)
        # Through a memoryview, so that NumPy makes `lease`, not `memory`, the base of every view. Each view, and each
        # tensor made from one, then keeps `lease` alive; the memory comes back only when the last is gone.
        lease = np.frombuffer(memory.data, dtype)
        weakref.finalize(lease, free.append, memory).atexit = False
        return lease.reshape(shape)
