"""Batches as dicts of tensors."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...schema.arrays import Columns, Indices

Tensors = dict[str, torch.Tensor]
Device = torch.device | str | None


def as_tensors(arrays: Mapping[str, Any], device: Device = None) -> Tensors:
    """Sharing the arrays' memory, unless they go to a device. Text stays as it is."""
    tensors = {name: torch.from_numpy(a) if type(a) is np.ndarray else a for name, a in arrays.items()}
    return tensors if device is None else moved(tensors, device)


def rows_as_tensors(arrays: Columns, rows: slice | None = None) -> Tensors:
    """The quickest way, for replay, where a whole sample takes microseconds."""
    if rows is None:
        return dict(zip(arrays, map(torch.from_numpy, arrays.values()), strict=True))
    return {name: torch.from_numpy(array[rows]) for name, array in arrays.items()}


def in_batches(arrays: Mapping[str, Any], size: int) -> Iterator[Tensors]:
    """Batches that lie one after another. Each tensor has its own storage, as autograd and torch.save need."""
    count, columns = len(arrays["start"]) // size, []
    for values in arrays.values():
        if isinstance(values, list):
            columns.append([values[at : at + size] for at in range(0, len(values), size)])
        else:
            columns.append(map(torch.from_numpy, values.reshape(count, size, *values.shape[1:])))
    return map(dict, map(zip, itertools.repeat(list(arrays)), zip(*columns, strict=True)))


def has_float64(device: Device) -> bool:
    return device is None or torch.device(device).type != "mps"


def to_device(tensor: torch.Tensor, device: Device, *, non_blocking: bool = False) -> torch.Tensor:
    is_too_wide = tensor.dtype == torch.float64 and not has_float64(device)
    return (tensor.float() if is_too_wide else tensor).to(device, non_blocking=non_blocking)


def moved(batch: Mapping[str, Any], device: Device, *, non_blocking: bool = False) -> Tensors:
    return {n: to_device(v, device, non_blocking=non_blocking) if torch.is_tensor(v) else v for n, v in batch.items()}


def stacked(leaves: Sequence[Any], device: Device) -> torch.Tensor:
    if isinstance(leaves[0], torch.Tensor):
        return torch.stack([to_device(torch.as_tensor(leaf), device) for leaf in leaves])
    return to_device(torch.from_numpy(np.stack(leaves)), device)


def shuffled_together(parts: Sequence[Tensors], order: Indices) -> Tensors:
    """Floats take the dtype of the first part, so that a batch's dtypes do not change as another source fills."""
    batch, rows = {}, torch.from_numpy(order)
    for name, first in parts[0].items():
        columns = [part[name].to(first.dtype) if first.is_floating_point() else part[name] for part in parts]
        batch[name] = torch.cat(columns)[rows]
    return batch
