"""Choosing between NumPy and a compiled kernel, which give the same results."""

import functools
import importlib

from ..schema.errors import require, unknown_name
from .processes import worker_info

KERNELS = ("auto", "numpy", "numba")
_WORKER_DELAY = 200  # A worker may live for just one epoch, and loads Numba for itself.


class KernelChoice:
    """Loading Numba takes a second or more, so "auto" waits until `after` items are done: a first look should not."""

    def __init__(self, wish: str = "auto", after: int = 256) -> None:
        if wish not in KERNELS:
            raise ValueError(unknown_name("kernel", wish, KERNELS))
        if wish == "numba":
            require("numba", "numba", "kernel='numba'")
        self._wish, self._after, self._done, self.last = wish, after, 0, "numpy"

    def use_compiled(self, items: int) -> bool:
        compiled = self._wish == "numba"
        if self._wish == "auto":
            is_loaded = _numba_loads.cache_info().currsize > 0
            delay = self._after * (_WORKER_DELAY if worker_info() and not is_loaded else 1)
            compiled = items > 1 and self._done >= delay and _numba_loads()
            self._done += items
        self.last = "numba" if compiled else "numpy"
        return compiled


@functools.cache
def _numba_loads() -> bool:
    try:
        importlib.import_module(".pointers", __package__)
    except ImportError:
        return False
    return True
