"""A `Writer` that commits by itself."""

import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from ...schema.episode import Episode
from ...schema.storage import Location
from ..writer import Writer

_Calls = queue.SimpleQueue[tuple[Callable[[], None], Future[None]]]


class TimedWriter:
    """Commits an episode within `commit_seconds`, also if no other follows it.

    All writing is done by one thread. Ctrl-C never reaches that, so it cannot break off a write and lose what waits.
    """

    def __init__(self, into: Location, partition_by: Sequence[str], commit_seconds: float) -> None:
        self._writer, self._commit_seconds = Writer(into, partition_by=partition_by), commit_seconds
        self._due, self._is_waiting, self._is_closed = -math.inf, False, False
        self._failure: BaseException | None = None
        self._start()

    def add(self, episode: Episode) -> None:
        def add() -> None:
            self._writer.add(episode)
            self._is_waiting = True
            if time.monotonic() >= self._due:
                self._commit()

        self._call(add)

    def commit(self) -> None:
        self._call(self._commit)

    def close(self) -> None:
        def close() -> None:
            self._is_closed = True
            self._writer.close()

        self._call(close)

    def _commit(self) -> None:
        self._is_waiting = False
        self._writer.commit()
        self._due = time.monotonic() + self._commit_seconds

    def _start(self) -> None:
        self._calls = _Calls()
        self._thread = threading.Thread(target=self._serve, args=(self._calls,), name="trajlake-recorder", daemon=True)
        self._thread.start()

    def _call(self, action: Callable[[], None]) -> None:
        if self._is_closed:
            return action()
        if not self._thread.is_alive():  # After a fork.
            self._start()
        self._calls.put((action, done := Future[None]()))
        done.result()

    def _serve(self, calls: _Calls) -> None:
        while not self._is_closed:
            patience = min(max(self._due - time.monotonic(), 0), threading.TIMEOUT_MAX) if self._is_waiting else None
            try:
                action, done = calls.get(timeout=patience)
            except queue.Empty:
                try:
                    self._commit()
                except Exception as error:
                    self._failure = error
                continue
            try:
                if failure := self._failure:
                    self._failure = None
                    raise failure
                done.set_result(action())
            except BaseException as error:
                done.set_exception(error)
