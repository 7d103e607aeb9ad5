"""How far a stream has come, shared with DataLoader workers."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import get_worker_info

_EPOCH, _RESUME, _WORKERS_RAN, _TAKEN = range(4)
_MOST_WORKERS = 1024


@dataclass
class Run:
    """One pass over an epoch. `window` is where this process's next batch begins, counted over all ranks."""

    epoch: int
    window: int


class Position:
    """The epoch lives in shared memory, since persistent workers never see a later copy of the dataset."""

    def __init__(self) -> None:
        self._shared = torch.zeros(_TAKEN + _MOST_WORKERS, dtype=torch.int64).share_memory_()
        self._run = Run(0, 0)
        self._restored_in_worker = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._shared.share_memory_()

    @property
    def epoch(self) -> int:
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """A position restored into this same epoch stays, so that a training loop may set the epoch first thing."""
        self._move(epoch, int(self._shared[_RESUME]) if epoch == self.epoch and not self._shared[_WORKERS_RAN] else 0)

    def restore(self, epoch: int, window: int, *, is_finished: bool) -> None:
        # StatefulDataLoader restores late: after the loop has set the next epoch, which must then stand.
        if is_finished and self.epoch == epoch + 1:
            return
        if get_worker_info() is None:
            self._move(epoch, window)
        else:
            self._shared[_EPOCH] = epoch
            self._run, self._restored_in_worker = Run(epoch, window), True

    def _move(self, epoch: int, window: int) -> None:
        self._shared[_RESUME:] = 0
        self._shared[_EPOCH], self._shared[_RESUME] = epoch, window
        self._run = Run(epoch, window)

    def begin(self, global_batch: int) -> tuple[Run, int]:
        """A new pass, and how many windows lie between two of its batches. A restored position is used once."""
        worker = get_worker_info()
        if worker is None:
            self._run = Run(self.epoch, 0 if self._shared[_WORKERS_RAN] else int(self._shared[_RESUME]))
            self._shared[_RESUME:] = 0
            return self._run, global_batch
        if not self._restored_in_worker:
            origin = 0 if self._shared[_TAKEN + worker.id] else int(self._shared[_RESUME])
            self._run = Run(self.epoch, origin + worker.id * global_batch)
        self._shared[_WORKERS_RAN] = self._shared[_TAKEN + worker.id] = 1
        self._restored_in_worker = False
        return self._run, worker.num_workers * global_batch

    def current(self) -> Run:
        if get_worker_info() is None and self._shared[_WORKERS_RAN]:
            warnings.warn(
                "DataLoader workers streamed this epoch, so the dataset does not know how far it has come. Use "
                "torchdata's StatefulDataLoader and its state_dict().",
                stacklevel=3,
            )
        return self._run
