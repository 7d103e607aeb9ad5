"""Keeping a consumer fed: building batches ahead on threads, and reading files ahead."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ..schema.arrays import Indices
from .cache.folder import ensure
from .cache.maps import Maps
from .sampling.blocks import Blocks

T = TypeVar("T")
R = TypeVar("R")

_NAME = "trajlake"


class Threads:
    """Threads that are started when first needed, and have all ended once this is closed."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix=_NAME)
        self.submit = self._pool.submit

    def ahead(self, build: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
        """`map(build, items)`, up to `depth` results ahead. An error comes in its turn."""
        if not depth:
            yield from map(build, items)
            return
        waiting = iter(items)
        pending = deque(self.submit(build, item) for item in itertools.islice(waiting, depth))
        while pending:
            pending[0].result()
            pending.extend(self.submit(build, item) for item in itertools.islice(waiting, 1))
            yield pending.popleft().result()

    def close(self) -> None:
        # The garbage collector may close an abandoned stream on one of these threads, which cannot wait for itself.
        self._pool.shutdown(wait=not threading.current_thread().name.startswith(_NAME), cancel_futures=True)


class ReadAhead:
    """Builds and reads the next block's files on a thread, while the present block is in use."""

    def __init__(self, maps: Maps, blocks: Blocks, epoch: int) -> None:
        self._maps, self._blocks, self._epoch = maps, blocks, epoch
        self._thread = Threads(1)
        self._stopping = threading.Event()
        self._present = self._asked = -1

    def reach(self, index: Indices) -> None:
        """`index` holds the window that drawing has come to."""
        self._present = block = int(self._blocks.block_of(self._epoch, index)[0])
        for number in range(max(block, self._asked + 1), block + 2):
            self._asked = number
            self._thread.submit(self._read, number)

    def close(self) -> None:
        self._stopping.set()
        self._thread.close()

    def _read(self, block: int) -> None:
        """One pass from start to end brings a file into the page cache far faster than scattered faults do."""
        scratch = bytearray(4 << 20)
        # Each process starts elsewhere, so that the ranks on one machine share the building.
        for part in np.roll(self._blocks.files(self._epoch, block), os.getpid()):
            if self._stopping.is_set() or block < self._present:
                return
            # A failure here will come again, to the consumer, when the file is needed.
            with contextlib.suppress(OSError, ValueError):
                for path in ensure(self._maps.folder, filter(None, self._maps.files[part])).values():
                    with path.open("rb", buffering=0) as file:
                        while file.readinto(scratch) and not self._stopping.is_set():
                            pass
