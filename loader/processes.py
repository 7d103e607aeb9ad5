"""This process's place among those that train together. None of this imports torch: without it there are no others."""

import sys
from typing import Any

AFTER_WORKERS = (
    "DataLoader workers read ahead, so this process cannot know which batches you have had. Use torchdata's "
    "StatefulDataLoader and save its state_dict(), or leave out the workers."
)


def worker_info() -> Any:
    """torch's description of this DataLoader worker, or None."""
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


def distributed_rank() -> tuple[int, int] | None:
    """The rank and the world size, once there is a process group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def own_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """What was given, or else torch.distributed's. Ask each time: the process group may be set up after a dataset."""
    found, size = distributed_rank() or (0, 1)
    if world_size is not None:
        if rank is None and world_size not in (1, size):
            raise ValueError(f"world_size={world_size} needs rank as well, or every rank gets the same windows.")
        found, size = found if world_size > 1 else 0, world_size
    found = found if rank is None else rank
    if found >= size:
        raise ValueError(f"rank={found} must be below world_size={size}.")
    return found, size
