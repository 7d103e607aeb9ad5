"""Copying batches to a device."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ..buffers import BufferPool
from .expand import expand
from .tensors import Tensors, moved


def pinned_bytes(size: int) -> NDArray[np.uint8]:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


def pool_for(device: torch.device | None) -> BufferPool:
    return BufferPool(pinned_bytes if device and device.type == "cuda" else None)


class Transfer:
    """With `objectives`, batches travel compact, and are expanded on the device.

    CUDA's are sent by the thread that built them, from pinned memory, on a stream of its own. Any other device is
    used by the consumer's thread alone, since MPS aborts if two use it.
    """

    def __init__(self, device: torch.device, objectives: Sequence[str] | None) -> None:
        self._device, self._objectives = device, objectives
        # One for good: torch keeps freed memory for each stream that ever used some.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, batches: Iterable[Tensors]) -> Iterable[Tensors]:
        """On the thread that built them. It returns when the copies are done, so no buffer is reused before."""
        if self._stream is None:
            return batches
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            pinned = [{n: v.pin_memory() if torch.is_tensor(v) else v for n, v in one.items()} for one in batches]
            sent = [self._expanded(moved(one, self._stream.device, non_blocking=True)) for one in pinned]
            self._stream.synchronize()
        return (sent.pop(0) for _ in range(len(sent)))

    def hand_over(self, batch: Tensors) -> Tensors:
        """On the consumer's thread, what `send` gave."""
        if self._stream is None:
            return self._expanded(moved(batch, self._device))
        # Keeps the device's allocator from reusing the batch while the consumer's stream still reads it.
        stream = torch.cuda.current_stream(self._stream.device)
        for tensor in filter(torch.is_tensor, batch.values()):
            tensor.record_stream(stream)
        return batch

    def _expanded(self, batch: Tensors) -> Tensors:
        return batch if self._objectives is None else expand(batch, self._objectives)
