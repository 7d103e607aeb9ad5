"""Memory that a process shares with the processes that it starts."""

import contextlib
import fcntl
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import IO, Any


def anonymous_file() -> IO[bytes]:
    """It has no name, so nothing is left behind, and on Linux it does not count against a small /dev/shm."""
    return open(os.memfd_create("trajlake"), "r+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class SharedDict:
    """A small dict that forked and spawned children share with their parent. Any other copy is a dict of its own."""

    def __init__(self, content: dict[Any, Any] | None = None, inherited: Any = None) -> None:
        if inherited is None:
            with anonymous_file() as file:
                self._descriptor = os.dup(file.fileno())
            os.pwrite(self._descriptor, pickle.dumps(content or {}), 0)
        else:
            self._descriptor = inherited.detach()
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is not None:
            return SharedDict, (None, DupFd(self._descriptor))
        with self.locked() as content:
            return SharedDict, (content,)

    @contextlib.contextmanager
    def locked(self) -> Iterator[dict[Any, Any]]:
        """The content, which is written back at the end."""
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            content = pickle.loads(os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0))
            yield content
            os.pwrite(self._descriptor, pickle.dumps(content), 0)
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
