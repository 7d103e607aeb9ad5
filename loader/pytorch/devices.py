"""Copying batches to a device."""

import numpy as np
import torch
from numpy.typing import NDArray

from .tensors import Tensors


def pinned_bytes(size: int) -> NDArray[np.uint8]:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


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
