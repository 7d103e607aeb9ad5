"""A replay source as a torch dataset."""

from collections.abc import Callable, Iterator

from torch.utils.data import IterableDataset, get_worker_info

from .tensors import Tensors


class ReplayBatches(IterableDataset[Tensors]):
    def __init__(self, sample: Callable[[int], Tensors], reseed: Callable[[int], None], count: int, size: int) -> None:
        self._sample, self._reseed, self._count, self._size = sample, reseed, count, size

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Tensors]:
        own = range(self._count)
        if worker := get_worker_info():
            self._reseed(worker.seed)
            own = own[worker.id :: worker.num_workers]
        for _ in own:
            yield self._sample(self._size)
