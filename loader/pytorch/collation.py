"""Letting a DataLoader collate samples that were built as one batch, without taking it apart."""

import operator
from collections import UserList
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from ..batches import Batch, sample_of
from .tensors import as_tensors
from .workers import WorkerBatch, for_loader, in_worker


class Sample(dict[str, Any]):
    """An ordinary dict. Its type only tells `default_collate` to ask `_collate`."""


class SampleList(UserList[Sample]):
    """The samples of `batch`, made only if someone looks at them, as a user's own `collate_fn` does."""

    def __init__(self, items: Iterable[Sample] | None = None, *, batch: Batch | None = None) -> None:
        self._batch, self._first = batch or {}, Sample()
        self._items = None if batch else list(items or ())
        if batch:
            self._first = self._sample(0)
        self._as_made = list(self._first.items())

    def _sample(self, row: int) -> Sample:
        return Sample(as_tensors(sample_of(self._batch, row)))

    @property
    def data(self) -> list[Sample]:
        if self._items is None:
            self._items = [self._first, *map(self._sample, range(1, len(self)))]
        return self._items

    @data.setter
    def data(self, items: list[Sample]) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._items = items

    def __len__(self) -> int:
        return len(self._batch["start"] if self._items is None else self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._first if self._items is None and type(index) is int and index == 0 else self.data[index]

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([dict(sample) for sample in self.data],)

    def untouched(self) -> Batch | None:
        """The batch, unless its samples may have been changed. Collation itself looks at the first."""
        same_keys = list(self._first) == [name for name, _ in self._as_made]
        same = same_keys and all(map(operator.is_, self._first.values(), (value for _, value in self._as_made)))
        return self._batch if self._items is None and same else None


def _collate(samples: Sequence[Sample], *, collate_fn_map: Any = None) -> Batch:
    if isinstance(samples, SampleList) and (batch := samples.untouched()):
        return for_loader(batch)
    # Stacked here, since torch would stack a worker's tensors in fresh shared memory.
    stacking = {**(collate_fn_map or {}), torch.Tensor: lambda tensors, **_: torch.stack(list(tensors))}
    stacked = {name: collate([sample[name] for sample in samples], collate_fn_map=stacking) for name in samples[0]}
    return WorkerBatch(stacked) if in_worker() else stacked


default_collate_fn_map[Sample] = _collate
