"""A replay source as a torch dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from .tensors import Tensors
from .workers import WorkerBatch


class ReplayBatches(IterableDataset[Tensors]):
    """`count` batches a pass from a `ReplaySource`. Its state is the one that StatefulDataLoader and Lightning save."""

    def __init__(self, source: Any, count: int, batch_size: int) -> None:
        self._source, self._count, self._batch_size = source, count, batch_size
        self._done, self._is_restored = 0, False

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"{self._source!r}.batches({self._count}, {self._batch_size})"

    def __getstate__(self) -> dict[str, Any]:
        self._source._follow_rank()  # A spawned worker has no process group to ask.
        return self.__dict__

    def state_dict(self) -> dict[str, Any]:
        return {"done": self._done, "source": self._source._state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._source._restore(state["source"])
        # A finished pass is followed by the next. A worker cannot tell: the others may not have finished.
        self._done, self._is_restored = state["done"] if get_worker_info() or state["done"] < self._count else 0, True

    def __iter__(self) -> Iterator[Tensors]:
        worker = get_worker_info()
        if not self._is_restored:
            self._done = 0
            if worker:
                self._source._follow_rank()
                self._source._reseed(worker.seed)
        self._is_restored &= worker is None
        return self._batches(range(self._count)[worker.id :: worker.num_workers] if worker else range(self._count))

    def _batches(self, own: range) -> Iterator[Tensors]:
        self._is_restored = False
        for done in range(self._done + 1, len(own) + 1):
            batch, self._done = self._source.sample(self._batch_size), done
            yield WorkerBatch(batch) if get_worker_info() else batch
