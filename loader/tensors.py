"""Batches as dicts of tensors."""

import torch

from ..schema.arrays import Columns

Tensors = dict[str, torch.Tensor]


def as_tensors(arrays: Columns) -> Tensors:
    """Sharing the arrays' memory."""
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
