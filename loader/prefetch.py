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

from .cache.builder import Builder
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
    """Lets go of the blocks that are past, and builds and reads the next ones' files on a thread."""

    def __init__(self, maps: Maps, blocks: Blocks, epoch: int) -> None:
        self._maps, self._blocks, self._epoch = maps, blocks, epoch
        self._thread = Threads(1)
        self._present: list[int] = []
        self._wanted: list[int] = []
        self._read_segments: set[int] = set()

    def reach(self, present: list[int]) -> None:
        """`present` has the block at which the next batch begins, in each of this rank's runs."""
        if present == self._present:
            return
        both = self._blocks.with_next(self._epoch, present)
        # Each process starts elsewhere, so that the ranks on one machine share the building.
        files = (np.roll(self._blocks.files(self._epoch, block), os.getpid()).tolist() for block in both)
        self._present, self._wanted = present, list(dict.fromkeys(itertools.chain.from_iterable(files)))
        self._maps.keep_only(set(self._wanted))
        self._thread.submit(self._read, self._wanted)

    def close(self) -> None:
        self._wanted = []
        self._thread.close()
        self._maps.keep_only(())

    def _read(self, segments: list[int]) -> None:
        """One pass from start to end brings a file into the page cache far faster than scattered faults do."""
        if segments is not self._wanted:
            return
        self._read_segments &= set(segments)
        scratch, maps = bytearray(1 << 20), self._maps
        # A failure here will come again, to the consumer, when the file is needed. The present blocks are held too,
        # or they might be what makes room for the next.
        with (
            contextlib.suppress(OSError, ValueError),
            Builder(maps.folder, maps.files_of(segments), wait=False) as builder,
        ):
            for segment in (
                segment for segment in segments if segment not in self._read_segments and segments is self._wanted
            ):
                for path in builder.ensure(maps.files_of([segment])).values():
                    with path.open("rb", buffering=0) as file:
                        while file.readinto(scratch) and segments is self._wanted:
                            pass
                self._read_segments.add(segment)
