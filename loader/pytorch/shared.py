"""Memory that a process shares with the processes that it starts."""

import contextlib
import functools
import os
import pickle
import secrets
import threading
import weakref
from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from typing import Any

from ...schema.system import anonymous_file, for_child, process_lock, read_at, write_at


@functools.cache
def _thread_lock(process: int) -> threading.Lock:
    """A file's lock does not keep threads apart. By process, since a fork may catch it held."""
    return threading.Lock()


class _Board:
    """The content of all the dicts that one process has made, in one file, so that they take one descriptor."""

    def __init__(self, inherited: Any = None) -> None:
        if inherited is None:
            with anonymous_file() as file:
                self._descriptor = os.dup(file.fileno())
            write_at(self._descriptor, pickle.dumps({}), 0)
        else:
            self._descriptor = inherited.detach()
        self._dropped: list[str] = []
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _Board, (for_child(self._descriptor),)

    def drop(self, key: str, maker: int) -> None:
        """Put off until the next lock, since the garbage collector may call this at any time."""
        if maker == os.getpid():
            self._dropped.append(key)

    @contextlib.contextmanager
    def locked(self) -> Iterator[dict[str, bytes]]:
        with _thread_lock(os.getpid()), process_lock(self._descriptor):
            entries = pickle.loads(read_at(self._descriptor, os.fstat(self._descriptor).st_size, 0))
            while self._dropped:
                entries.pop(self._dropped.pop(), None)
            yield entries
            write_at(self._descriptor, pickle.dumps(entries), 0)


@functools.cache
def _board_of(process: int) -> _Board:
    return _Board()


class SharedDict:
    """A small dict that forked and spawned children share with their parent. Any other copy is a dict of its own."""

    def __init__(self, content: dict[Any, Any] | None = None, place: tuple[_Board, str] | None = None) -> None:
        self._board, self._key = place or (_board_of(os.getpid()), secrets.token_hex(8))
        # A child goes on from this if its parent has let go of the dict.
        self._last_seen = pickle.dumps(content or {})
        if place is None:
            weakref.finalize(self, self._board.drop, self._key, os.getpid()).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        with self.locked() as content:
            return SharedDict, (content, (self._board, self._key) if get_spawning_popen() else None)

    @contextlib.contextmanager
    def locked(self) -> Iterator[dict[Any, Any]]:
        """The content, which is written back at the end, unless there was an error."""
        with self._board.locked() as entries:
            content = pickle.loads(entries.get(self._key, self._last_seen))
            yield content
            entries[self._key] = self._last_seen = pickle.dumps(content)
