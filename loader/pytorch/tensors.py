"""Batches as dicts of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...schema.arrays import Columns, Indices

Tensors = dict[str, torch.Tensor]
Device = torch.device | str | None


def as_tensors(arrays: Columns, device: Device = None) -> Tensors:
    """Sharing the arrays' memory, unless they go to a device."""
    if device is None:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def stacked(leaves: Sequence[Any], device: Device) -> torch.Tensor:
    if isinstance(leaves[0], torch.Tensor):
        return torch.stack([torch.as_tensor(leaf).to(device) for leaf in leaves])
    return torch.from_numpy(np.stack(leaves)).to(device)


def shuffled_together(parts: Sequence[Tensors], order: Indices) -> Tensors:
    """Floats take the dtype of the first part, so that a batch's dtypes do not change as another source fills."""
    batch, rows = {}, torch.from_numpy(order)
    for name, first in parts[0].items():
        batch[name] = torch.cat([p[name].to(first.dtype) if first.is_floating_point() else p[name] for p in parts])[
            rows
        ]
    return batch
