"""Copying batches to a device."""

import numpy as np
import torch
from numpy.typing import NDArray

from .tensors import Tensors, moved


def pinned_bytes(size: int) -> NDArray[np.uint8]:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


class Transfer:
    """Copies batches to a device: for CUDA from pinned memory, on a stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # One for good: torch keeps freed memory for each stream that ever used some.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def send(self, batch: Tensors) -> Tensors:
        """Returns only when the copy is done, so the host's buffers cannot be reused before."""
        if self._stream is None:
            return moved(batch, self._device)
        with torch.cuda.device(self._stream.device), torch.cuda.stream(self._stream):
            pinned = {name: v.pin_memory() if isinstance(v, torch.Tensor) else v for name, v in batch.items()}
            sent = moved(pinned, self._stream.device, non_blocking=True)
            self._stream.synchronize()
        return sent

    def hand_over(self, batch: Tensors) -> None:
        """Keeps the device's allocator from reusing a batch while the consumer's stream still reads it."""
        if self._stream is not None:
            for tensor in filter(torch.is_tensor, batch.values()):
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
