"""obstore's threads do not survive a fork, and a call in the child would hang. There, a helper process makes it."""

import contextlib
import functools
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ..system import at_fork

Method = TypeVar("Method", bound=Callable[..., Any])


class _Helper:
    def __init__(self) -> None:
        self._process: Any = None
        self._lock = threading.Lock()

    def call(self, *request: Any) -> Any:
        with self._lock:
            if self._process is None:
                command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            try:
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
                result, error = pickle.load(self._process.stdout)
            except BaseException:
                # Its answer may still be on the way, and must not be taken for the next one's.
                self._process.kill()
                self._process = None
                raise
        if error is not None:
            raise error
        return result


_helper: _Helper | None = None


def _after_fork() -> None:
    global _helper
    _helper = _Helper() if "obstore" in sys.modules else None


at_fork(after_in_child=_after_fork)


def fork_safe(method: Method) -> Method:
    @functools.wraps(method)
    def call(store: Any, *args: Any, **kwargs: Any) -> Any:
        return method(store, *args, **kwargs) if _helper is None else _helper.call(store, method.__name__, args, kwargs)

    return cast(Method, call)


def serve() -> None:
    """The helper's loop. It ends when the process that it serves does."""
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            store, name, args, kwargs = pickle.load(sys.stdin.buffer)
            try:
                answer = getattr(store, name)(*args, **kwargs), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
