"""A replay source as a torch dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from .shared import SharedDict
from .tensors import Tensors
from .workers import WorkerBatch


class ReplayBatches(IterableDataset[Tensors]):
    """`count` batches a pass from a `ReplaySource`. Its state is the one that StatefulDataLoader and Lightning save."""

    def __init__(self, source: Any, count: int, batch_size: int, worker_passes: SharedDict) -> None:
        self._source, self._count, self._batch_size = source, count, batch_size
        self._done, self._is_restored = 0, False
        self._worker_passes, self._passes, self._ran_in_worker = worker_passes, 0, False

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"{self._source!r}.batches({self._count}, {self._batch_size})"

    def __getstate__(self) -> dict[str, Any]:
        self._source._follow_rank()  # A spawned worker has no process group to ask.
        return self.__dict__

    def state_dict(self) -> dict[str, Any]:
        self._source._check_no_worker_drew()
        return {"done": self._done, "passes": self._passes, "source": self._source._state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._source._restore(state["source"])
        self._passes = state.get("passes", 1)
        if worker := get_worker_info():
            with self._worker_passes.locked() as passes:
                passes[worker.id] = self._passes
        else:
            self._source._forget_workers()
        # A finished pass is followed by the next. A worker cannot tell: the others may not have finished.
        self._done, self._is_restored = state["done"] if get_worker_info() or state["done"] < self._count else 0, True

    def __iter__(self) -> Iterator[Tensors]:
        worker = get_worker_info()
        if not self._is_restored:
            self._done = 0
            if worker:
                self._source._follow_rank()
                with self._worker_passes.locked() as passes:
                    self._passes = passes[worker.id] = passes.get(worker.id, 0) + 1
                # A worker's seed comes again if the loop seeds torch, and a new worker starts from the parent's draws.
                self._source._reseed(worker.seed + (self._passes - 1 << 64))
        self._is_restored &= worker is None
        return self._batches(range(self._count)[worker.id :: worker.num_workers] if worker else range(self._count))

    def _batches(self, own: range) -> Iterator[Tensors]:
        if self._ran_in_worker and self._source._can_change:
            raise ValueError(
                "A persistent DataLoader worker keeps its first copy of a ReplayBuffer, and would never draw new rows. "
                "Iterate over batches() directly, which is also faster, or pass persistent_workers=False."
            )
        self._is_restored, self._ran_in_worker = False, get_worker_info() is not None
        for done in range(self._done + 1, len(own) + 1):
            batch, self._done = self._source.sample(self._batch_size), done
            yield WorkerBatch(batch) if get_worker_info() else batch
