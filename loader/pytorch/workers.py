"""Passing batches from DataLoader workers through memory that is shared once, and then used again and again.

torch makes fresh shared memory for every tensor, which costs more than building it. Here a worker copies a batch into
one of its slots and sends only where the arrays lie. The receiver frees the slot when the last of them is gone.
If it has forked meanwhile, its child may still read them, so the slot is retired, and the worker makes another.
"""

import contextlib
import mmap
import os
import secrets
import threading
import weakref
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ..batches import Batch
from .shared import anonymous_file
from .tensors import as_tensors

MOST_SLOTS = 16  # A worker's. If the consumer keeps them all, further batches go through the pipe.
_SMALLEST = 16 << 10  # Smaller arrays go through the pipe, so keeping `episode` or `start` keeps no slot.
_ALIGNMENT = 64
_FREE, _IN_USE, _RETIRED = range(3)  # A slot's first byte.


class WorkerBatch(dict[str, Any]):
    """An ordinary dict of tensors, which arrives as a plain one."""


def in_worker() -> bool:
    return get_worker_info() is not None


def for_loader(arrays: Batch) -> Batch:
    return WorkerBatch(as_tensors(arrays)) if in_worker() else as_tensors(arrays)


class _Slot:
    def __init__(self, size: int) -> None:
        self.name = os.getpid(), secrets.token_hex(8)
        with anonymous_file() as file:
            # Claimed now: running out of memory in a map would be a SIGBUS, not an error.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)
            self.memory = mmap.mmap(file.fileno(), size)
            self.descriptor: Any = DupFd(file.fileno())


_own: list[_Slot] = []
_received: dict[tuple[int, str], mmap.mmap] = {}
_lock = threading.Lock()
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


def _forget() -> None:
    global _lock
    _own.clear()
    _received.clear()
    _lock = threading.Lock()


os.register_at_fork(before=_count_fork, after_in_child=_forget)


def _claim(size: int) -> _Slot | None:
    with _lock:
        _own[:] = [slot for slot in _own if slot.memory[0] != _RETIRED]
        slot = next((slot for slot in _own if slot.memory[0] == _FREE and len(slot.memory) >= size), None)
        if slot is None and len(_own) < MOST_SLOTS:
            with contextlib.suppress(OSError):
                _own.append(slot := _Slot(size))
        if slot:
            slot.memory[0] = _IN_USE
        return slot


def _send(batch: WorkerBatch) -> tuple[Any, ...]:
    arrays, others = {}, dict(batch)
    for name, value in batch.items():
        # What NumPy cannot hold, such as a bfloat16 that a collate_fn made, is left to torch.
        with contextlib.suppress(TypeError, RuntimeError):
            if type(value) is torch.Tensor:
                arrays[name], others[name] = value.numpy(), None
    places, size = {}, _ALIGNMENT
    for name, array in arrays.items():
        if array.nbytes >= _SMALLEST:
            places[name] = array.shape, array.dtype.str, size
            size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
    slot = _claim(size) if places else None
    for name, (shape, dtype, offset) in places.items() if slot else ():
        np.ndarray(shape, dtype, slot and slot.memory, offset)[...] = arrays.pop(name)
    piped = {name: (array.shape, array.dtype.str, bytearray(array.tobytes())) for name, array in arrays.items()}
    if slot is None:
        return _receive, (others, piped, {}, None, None)
    # Once is enough: the slot is used again only after the receiver has mapped and freed it.
    descriptor, slot.descriptor = slot.descriptor, None
    return _receive, (others, piped, places, slot.name, descriptor)


def _receive(batch: Batch, piped: Batch, places: Batch, slot: Any, descriptor: Any) -> Batch:
    for name, described in piped.items():
        batch[name] = torch.from_numpy(np.ndarray(*described))
    if descriptor is not None:
        _drop_orphans()
        with open(descriptor.detach(), "r+b") as file:
            _received[slot] = mmap.mmap(file.fileno(), 0)
    if places:
        memory = _received[slot]
        lease = np.frombuffer(memory, np.uint8)
        weakref.finalize(lease, _release, memory, slot, os.getpid(), _forks).atexit = False
        for name, (shape, dtype, offset) in places.items():
            batch[name] = torch.from_numpy(np.ndarray(shape, dtype, lease, offset))
    return batch


def _release(memory: mmap.mmap, slot: tuple[int, str], receiver: int, forks: int) -> None:
    if os.getpid() != receiver:  # A forked child's copy of a batch may die while the batch lives.
        return
    if forks == _forks:
        memory[0] = _FREE
    else:
        memory[0] = _RETIRED
        _received.pop(slot, None)
    if not _is_alive(slot[0]):
        _drop_orphans()


def _drop_orphans() -> None:
    """Forget the slots of workers that have ended. Batches that lie in them keep them mapped."""
    for slot in list(_received):
        if not _is_alive(slot[0]):
            _received.pop(slot, None)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


ForkingPickler.register(WorkerBatch, _send)
