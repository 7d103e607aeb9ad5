"""Choosing between NumPy and a compiled kernel, which give the same results."""

import functools
import importlib
import sys

from ..schema.errors import require, unknown_name

KERNELS = ("auto", "numpy", "numba")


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
            # Workers spend their time on passing batches, and Numba would cost each of them memory.
            compiled = items > 1 and self._done >= self._after and not _in_worker() and _numba_loads()
            self._done += items
        self.last = "numba" if compiled else "numpy"
        return compiled


def _in_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


@functools.cache
def _numba_loads() -> bool:
    try:
        importlib.import_module(".pointers", __package__)
    except (ImportError, RuntimeError):  # RuntimeError: Numba has nowhere to keep compiled code.
        return False
    return True
