"""Waiting for a file that is in use: a reader or a virus scanner has it open, or a writer is moving it."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .system import is_in_use

T = TypeVar("T")

PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 0.005


def patiently(action: Callable[..., T], *args: Any) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return action(*args)
        except OSError as error:
            if not is_in_use(error) or time.monotonic() >= deadline:
                raise
        time.sleep(_PAUSE_SECONDS)


def left_in_use(action: Callable[[T], object], files: Iterable[T], *, wait: bool = True) -> list[T]:
    """Move or delete each of the files, and return those that stayed in use. One wait serves them all."""
    left = [file for file in files if meets_use(action, file)]
    deadline = time.monotonic() + PATIENCE_SECONDS
    while left and wait and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
        left = [file for file in left if meets_use(action, file)]
    return left


def meets_use(action: Callable[..., object], *args: Any) -> bool:
    """Try once, and say whether a file in use kept it from being done."""
    try:
        action(*args)
    except OSError as error:
        if not is_in_use(error):
            raise
        return True
    return False
