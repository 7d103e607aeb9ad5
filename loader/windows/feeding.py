"""Keeping a consumer fed: building ahead on threads, reading files ahead, and copying to a device."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from ..cache.folder import ensure
from ..cache.rows import CachedRows
from ..tensors import Tensors
from .sampling import Blocks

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


class Transfer:
    """Copies batches to a device: for CUDA from pinned memory, on a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, batch: Tensors) -> Tensors:
        """Returns only when the copy is done, so the host's buffers cannot be reused before."""
        if self._stream is None:
            return {name: tensor.to(self._device) for name, tensor in batch.items()}
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            pinned = {name: tensor.pin_memory() for name, tensor in batch.items()}
            sent = {name: tensor.to(self._stream.device, non_blocking=True) for name, tensor in pinned.items()}
            self._stream.synchronize()
        return sent

    def hand_over(self, batch: Tensors) -> None:
        """Keeps the device's allocator from reusing a batch while the consumer's stream still reads it."""
        if self._stream is not None:
            for tensor in batch.values():
                tensor.record_stream(torch.cuda.current_stream(tensor.device))


class ReadAhead:
    """Builds and reads the next block's files on a thread, while the present block is in use."""

    def __init__(self, rows: CachedRows, blocks: Blocks, epoch: int) -> None:
        self._rows, self._blocks, self._epoch = rows, blocks, epoch
        self._thread = Threads(1)
        self._stopping = threading.Event()
        self._present = self._asked = -1

    def reach(self, block: int) -> None:
        self._present = block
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
        files = np.roll(self._blocks.files(self._epoch, block), os.getpid())
        for index, maps in itertools.product(files, self._rows.maps.values()):
            if self._stopping.is_set() or block < self._present:
                return
            # A failure here will come again, to the consumer, when the file is needed.
            with contextlib.suppress(OSError, ValueError):
                if maps.files[index].size:
                    with ensure(maps.folder, maps.files[index]).open("rb", buffering=0) as file:
                        while file.readinto(scratch) and not self._stopping.is_set():
                            pass
