"""Choosing between NumPy and the compiled kernel, which give the same batches."""

import functools
import importlib

from torch.utils.data import get_worker_info

from ...schema.errors import require, unknown_name

KERNELS = ("auto", "numpy", "numba")
_MODULE = f"{__name__.rsplit('.', 2)[0]}.tokens.kernel"
# Loading Numba takes a second or more, which a first look at the data should not wait for.
_WINDOWS_BEFORE_LOADING = 256


class KernelChoice:
    def __init__(self, wish: str) -> None:
        if wish not in KERNELS:
            raise ValueError(unknown_name("kernel", wish, KERNELS))
        if wish == "numba":
            require("numba", "numba", "kernel='numba'")
        self._wish, self._built, self.last = wish, 0, "numpy"

    def use_compiled(self, windows: int) -> bool:
        if self._wish == "auto":
            # Workers spend their time on passing batches, and Numba would cost each of them memory.
            is_worth_it = windows > 1 and self._built >= _WINDOWS_BEFORE_LOADING and get_worker_info() is None
            self._built += windows
            compiled = is_worth_it and _loads()
        else:
            compiled = self._wish == "numba"
        self.last = "numba" if compiled else "numpy"
        return compiled


@functools.cache
def _loads() -> bool:
    try:
        importlib.import_module(_MODULE)
    except (ImportError, RuntimeError):  # RuntimeError: Numba has nowhere to keep compiled code.
        return False
    return True
