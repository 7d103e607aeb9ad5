"""What replay sources have in common: `sample`, `len`, and iteration as a torch dataset."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...schema.arrays import Columns, Indices
from ...schema.errors import whole_number
from ..processes import AFTER_WORKERS, distributed_rank, worker_info

if TYPE_CHECKING:
    from ..pytorch.replay import ReplayBatches
    from ..pytorch.shared import SharedDict
    from ..pytorch.tensors import Tensors

CHUNK_BYTES = 32 << 20
_RANK_DISTANCE = 0x9E3779B97F4A7C15F39CC0605CEDC835  # The golden section of the cycle: no two ranks come close.


def _first_tensors(arrays: Columns, rows: slice | None = None) -> "Tensors":
    """Imports `rows_as_tensors`, which then takes this one's place: an import each time would be too slow."""
    from ..pytorch.tensors import rows_as_tensors

    ReplaySource._tensors = staticmethod(rows_as_tensors)
    return rows_as_tensors(arrays, rows)


class ReplaySource(ABC):
    _rng: np.random.Generator
    _rank = 0
    _tensors: Any = staticmethod(_first_tensors)
    _can_change = True
    """Whether rows may be added, which a DataLoader worker's copy would not get."""
    _worker_passes: "SharedDict | None" = None
    """How many passes each DataLoader worker has begun."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, n: int, *, replace: bool = True) -> "Tensors": ...

    def batches(self, count: int, batch_size: int) -> "ReplayBatches":
        """A torch dataset of `count` batches a pass, each sampled when it is asked for, so that new rows are seen.

        A DataLoader worker draws from the rows that a buffer had when the pass began. A persistent worker would never
        get new ones, and is refused.
        """
        from ..pytorch.replay import ReplayBatches
        from ..pytorch.shared import SharedDict

        count, batch_size = whole_number("count", count, 0), whole_number("batch_size", batch_size)
        self._worker_passes = self._worker_passes or SharedDict()
        return ReplayBatches(self, count, batch_size, self._worker_passes)

    def _check_no_worker_drew(self) -> None:
        if self._worker_passes and not worker_info():
            with self._worker_passes.locked() as passes:
                if passes:
                    raise ValueError(AFTER_WORKERS)

    def _forget_workers(self) -> None:
        if self._worker_passes:
            with self._worker_passes.locked() as passes:
                passes.clear()

    def _state(self) -> dict[str, Any]:
        """Where the draws stand, as rank 0 would have it, so that one saved state serves every rank."""
        return {"generator": on_rank(self._rng.bit_generator.state, -self._rank)}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self._rng.bit_generator.state = on_rank(state["generator"], self._rank)

    def _follow_rank(self) -> None:
        """Asked before each sample, since the process group may be set up later than the source."""
        if (ranks := distributed_rank()) and ranks[0] != self._rank:
            self._move_to_rank(ranks[0])

    def _move_to_rank(self, rank: int) -> None:
        state, self._rank = self._state(), rank
        self._restore(state)

    def _reseed(self, seed: int) -> None:
        """A worker's copy must not repeat the draws of the other copies, or of the last pass."""
        self._rng = np.random.default_rng([seed, int(self._rng.integers(1 << 62))])

    def _draw(self, n: int, size: int, replace: bool) -> Indices:
        """`n` numbers below `size`."""
        check_sample(self, n, size, replace)
        if replace:
            # Several times faster than Generator.integers for a few hundred.
            return (self._rng.random(n) * size).astype(np.int64)
        return self._rng.choice(size, n, replace=False)


def on_rank(state: Any, rank: int) -> Any:
    """A generator's state, moved to the same place in the stretch of its cycle that belongs to `rank`."""
    if not rank:
        return state
    generator = np.random.PCG64()
    generator.state = state
    return {**state, "state": generator.advance(rank * _RANK_DISTANCE % (1 << 128)).state["state"]}


def check_sample(source: object, n: int, size: int, replace: bool) -> None:
    if type(n) is not int or n < 1:
        whole_number("n", n)
    if not size:
        raise ValueError(f"Cannot sample from an empty {type(source).__name__}.")
    if not replace and n > size:
        raise ValueError(f"Cannot sample {n:,} rows without replacement from {size:,}. Ask for fewer, or replace=True.")
