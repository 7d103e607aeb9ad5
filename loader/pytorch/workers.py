"""Passing batches from DataLoader workers through memory that is shared once, and then used again and again.

torch makes fresh shared memory for every tensor, which costs more than building it. Here a worker builds a batch in one
of its slots, or copies it there, and sends only where the arrays lie. A slot is free again when both sides have let go
of all its arrays. If the receiver has forked meanwhile, its child may still read them, so the slot is retired instead.
"""

import contextlib
import math
import mmap
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from ...schema import system
from ..batches import Batch
from ..buffers import Allocate
from .tensors import as_tensors

MOST_SLOTS = 16  # A worker's. If the consumer keeps them all, further batches go through the pipe.
_SMALLEST = 4 << 10  # Smaller arrays are quicker through the pipe.
_ALIGNMENT = 64
_FLAGS = 256  # A slot begins with a byte for each batch that is sent from it.
_FREE, _IN_USE, _RETIRED, _DROPPED = b"\0", b"\1", b"\2", b"\3"

SlotName = tuple[int, str]


class WorkerBatch(dict[str, Any]):
    """An ordinary dict of tensors, which arrives as a plain one."""


def in_worker() -> bool:
    return get_worker_info() is not None


def for_loader(arrays: Batch) -> Batch:
    return WorkerBatch(as_tensors(arrays)) if in_worker() else as_tensors(arrays)


class _Slot:
    """Only the part that has been used takes memory."""

    def __init__(self, size: int) -> None:
        self.name: SlotName = os.getpid(), secrets.token_hex(8)
        self.file, self._reserved, self._used, self.is_known = system.anonymous_file(), 0, 0, False
        self.loan: Callable[[], NDArray[np.uint8] | None] = lambda: None
        """Its bytes, for as long as this process has an array in them."""
        weakref.finalize(self, self.file.close).atexit = False
        self.file.truncate(size)
        self.reserve(_FLAGS)
        self.memory = mmap.mmap(self.file.fileno(), size)
        self.address = np.frombuffer(self.memory, np.uint8).ctypes.data

    def reserve(self, size: int) -> None:
        """Running out of memory in a map would be a SIGBUS, not an error."""
        if size > self._reserved:
            system.reserve(self.file.fileno(), size)
            self._reserved = size

    def has(self, flag: bytes) -> bool:
        return self.memory.find(flag, 0, _FLAGS) >= 0

    def has_room(self, size: int) -> bool:
        return self._used + size <= len(self.memory)

    def lend(self) -> Allocate:
        if (memory := self.loan()) is None:
            memory, self._used = np.frombuffer(self.memory, np.uint8), _FLAGS
            self.loan = weakref.ref(memory)
        return partial(self._empty, memory)

    def _empty(self, memory: NDArray[np.uint8], shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        start, size = self._used, math.prod(shape) * np.dtype(dtype).itemsize
        if _is_for_slot(shape, size) and self.has_room(size):
            with contextlib.suppress(OSError):
                self.reserve(start + size)
                self._used += -(-size // _ALIGNMENT) * _ALIGNMENT
                return np.ndarray(shape, dtype, memory, start)
        return np.empty(shape, dtype)


_own: list[_Slot] = []
_received: dict[SlotName, mmap.mmap] = {}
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


system.at_fork(before=_count_fork, after_in_child=_forget)


def slot_memory(size: int) -> Allocate | None:
    """For the arrays of one batch of about so many bytes, if there is a slot for them."""
    if size < _SMALLEST or not system.CAN_SEND_DESCRIPTORS:
        return None
    with _lock:
        idle = [slot for slot in _own if slot.loan() is None and not slot.has(_IN_USE)]
        fitting = [slot for slot in idle if not slot.has(_RETIRED) and 2 * size <= len(slot.memory)]
        slot = fitting[0] if fitting else None
        for useless in () if slot else idle:
            if useless.has(_RETIRED) or len(_own) >= MOST_SLOTS:
                useless.memory[:1] = _DROPPED
                _own.remove(useless)
        if slot is None and len(_own) < MOST_SLOTS:
            with contextlib.suppress(OSError):
                _own.append(slot := _Slot(2 * (size + _FLAGS)))
        return slot and slot.lend()


def _is_for_slot(shape: tuple[int, ...], size: int) -> bool:
    """The rest go through the pipe, so keeping `episode` or `start` keeps no slot."""
    return size >= _SMALLEST and len(shape) > 1


def _slot_of(array: NDArray[Any], address: int) -> _Slot | None:
    slots = list(_own) if _is_for_slot(array.shape, array.nbytes) and array.flags.c_contiguous else ()
    return next((slot for slot in slots if 0 <= address - slot.address < len(slot.memory) and slot.has(_FREE)), None)


def _send(batch: WorkerBatch) -> tuple[Any, ...]:
    arrays, slots, others = {}, {}, dict(batch)
    for name, value in batch.items():
        try:
            if type(value) is torch.Tensor:
                arrays[name], others[name] = value.numpy(), None
                slots[name] = _slot_of(arrays[name], value.data_ptr())
        except (TypeError, RuntimeError):
            pass  # What NumPy cannot hold, such as a bfloat16 that a collate_fn made, is left to torch.
    outside = {name: a for name, a in arrays.items() if not slots[name] and _is_for_slot(a.shape, a.nbytes)}
    size, home = sum(array.nbytes + _ALIGNMENT for array in outside.values()), next(filter(None, slots.values()), None)
    if allocate := home.lend() if home and home.has_room(size) else slot_memory(size):
        for name, array in outside.items():
            arrays[name] = copy = allocate(array.shape, array.dtype)
            copy[...], slots[name] = array, _slot_of(copy, copy.ctypes.data)
    piped, places = {}, {}
    for name, array in arrays.items():
        if slot := slots[name]:
            places.setdefault(slot, {})[name] = array.shape, array.dtype.str, array.ctypes.data - slot.address
        else:
            piped[name] = array.shape, array.dtype.str, bytearray(array.data if array.size else b"")
    return _receive, (others, piped, [(*_handed_out(slot), own) for slot, own in places.items()])


def _handed_out(slot: _Slot) -> tuple[SlotName, int, Any]:
    """Its name, the flag for the receiver to clear, and the first time a descriptor."""
    flag = slot.memory.find(_FREE, 0, _FLAGS)
    slot.memory[flag : flag + 1] = _IN_USE
    descriptor, slot.is_known = None if slot.is_known else system.for_child(slot.file.fileno()), True
    return slot.name, flag, descriptor


def _receive(batch: Batch, piped: Batch, slots: list[tuple[SlotName, int, Any, Batch]]) -> Batch:
    for name, described in piped.items():
        batch[name] = torch.from_numpy(np.ndarray(*described))
    for slot, flag, descriptor, places in slots:
        if descriptor is not None:
            _drop_orphans()
            with open(descriptor.detach(), "r+b") as file:
                _received[slot] = mmap.mmap(file.fileno(), 0)
        memory = _received[slot]
        lease = np.frombuffer(memory, np.uint8)
        weakref.finalize(lease, _release, memory, slot, flag, os.getpid(), _forks).atexit = False
        for name, (shape, dtype, offset) in places.items():
            batch[name] = torch.from_numpy(np.ndarray(shape, dtype, lease, offset))
    return batch


def _release(memory: mmap.mmap, slot: SlotName, flag: int, receiver: int, forks: int) -> None:
    if os.getpid() != receiver:  # A forked child's copy of a batch may die while the batch lives.
        return
    memory[flag : flag + 1] = _FREE if forks == _forks else _RETIRED
    if not system.is_alive(slot[0]):
        _drop_orphans()


def _drop_orphans() -> None:
    """Forget the slots that a worker has let go of, or whose worker has ended. Batches in them keep them mapped."""
    for slot, memory in list(_received.items()):
        if memory[:1] == _DROPPED or not system.is_alive(slot[0]):
            _received.pop(slot, None)


ForkingPickler.register(WorkerBatch, _send)
