"""Choosing between NumPy and a compiled kernel, which give the same results."""

import functools
import importlib.util
import sys
from typing import Any

from ..schema.errors import require, unknown_name
from .processes import worker_info

KERNELS = ("auto", "numpy", "numba")
FOR_TOKENS, FOR_COPIES = 256, 200_000
"""How many items "auto" does before it loads Numba. Mere copying gains little on each."""
_IN_A_WORKER = 51_200  # A worker may live for just one epoch, and loads Numba for itself.
_LOADED = f"{__package__}.pointers"


class KernelChoice:
    """Loading Numba takes a second or more, so "auto" waits for that: a first look at the data should not."""

    def __init__(self, wish: str = "auto", after: int = FOR_COPIES) -> None:
        if wish not in KERNELS:
            raise ValueError(unknown_name("kernel", wish, KERNELS))
        if wish == "numba":
            require("numba", "numba", "kernel='numba'")
        self._wish, self._after, self._done, self.last = wish, after, 0, "numpy"

    @property
    def may_compile(self) -> bool:
        return self._wish != "numpy" and importlib.util.find_spec("numba") is not None

    def use_compiled(self, items: int) -> bool:
        is_compiled = self._wish == "numba"
        if self._wish == "auto":
            is_compiled = items > 1 and (self.last == "numba" or (self._done >= self._delay() and _numba_loads()))
            self._done += items
        self.last = "numba" if is_compiled else "numpy"
        return is_compiled

    def _delay(self) -> int:
        return FOR_TOKENS if _LOADED in sys.modules else max(self._after, _IN_A_WORKER if worker_info() else 0)


@functools.cache
def compiled(module: str) -> Any:
    """A module of kernels, by its name in this package. An import at each call would be too slow."""
    return importlib.import_module(f".{module}", __package__)


@functools.cache
def _numba_loads() -> bool:
    try:
        compiled("pointers")
    except ImportError:
        return False
    return True
