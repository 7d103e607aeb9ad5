"""What replay sources have in common: `sample`, `len`, and iteration as a torch dataset."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from ...schema.errors import whole_number
from ..tensors import Tensors


class ReplaySource(ABC):
    _rng: np.random.Generator

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, n: int, *, replace: bool = True) -> Tensors: ...

    def batches(self, count: int, batch_size: int) -> IterableDataset[Tensors]:
        """A dataset of `count` batches a pass, each sampled when it is asked for, so that new rows are seen."""
        return _Batches(self, whole_number("count", count, 0), whole_number("batch_size", batch_size))

    def _enter_worker(self, seed: int) -> None:
        """A worker's copy must not repeat the draws of the other copies, or of the last pass."""
        self._rng = np.random.default_rng([seed, int(self._rng.integers(1 << 62))])

    def _draw(self, n: int, size: int, replace: bool) -> np.ndarray:
        """`n` numbers below `size`."""
        check_sample(self, n, size, replace)
        if replace:
            # Several times faster than Generator.integers for a few hundred.
            return (self._rng.random(n) * size).astype(np.int64)
        return self._rng.choice(size, n, replace=False)


def check_sample(source: object, n: int, size: int, replace: bool) -> None:
    if type(n) is not int or n < 1:
        whole_number("n", n)
    if not size:
        raise ValueError(f"Cannot sample from an empty {type(source).__name__}.")
    if not replace and n > size:
        raise ValueError(f"Cannot sample {n:,} rows without replacement from {size:,}. Ask for fewer, or replace=True.")


class _Batches(IterableDataset[Tensors]):
    def __init__(self, source: ReplaySource, count: int, batch_size: int) -> None:
        self._source, self._count, self._batch_size = source, count, batch_size

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Tensors]:
        own = range(self._count)
        if worker := get_worker_info():
            self._source._enter_worker(worker.seed)
            own = own[worker.id :: worker.num_workers]
        for _ in own:
            yield self._source.sample(self._batch_size)
