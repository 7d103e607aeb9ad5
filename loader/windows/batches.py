"""Whole batches from the indices of their windows."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ...schema.arrays import Indices
from ..cache.maps import Runs
from ..cache.rows import CachedRows
from ..tokens.encoder import NO_TARGET, Batch
from .buffers import BufferPool
from .builders import RawBuilder, TokenBuilder
from .randomness import beta, keys_for, normal
from .takes import Taker


@dataclass(frozen=True)
class Windows:
    """Some windows of an epoch. Episode -1 is a filler; `indices` key the noise."""

    epoch: int
    indices: Indices
    episodes: Indices
    starts: Indices
    preferences: NDArray[np.float32] | None
    located: dict[str, Runs] | None
    """Raw rows, found for many batches at once: for one, finding them costs half as much as copying them."""

    def part(self, where: slice) -> "Windows":
        preferences = None if self.preferences is None else self.preferences[where]
        located = self.located and {name: runs.part(where) for name, runs in self.located.items()}
        return Windows(self.epoch, self.indices[where], self.episodes[where], self.starts[where], preferences, located)


@dataclass(frozen=True)
class BatchMaker:
    rows: CachedRows
    builder: RawBuilder | TokenBuilder
    taker: Taker
    pool: BufferPool
    length: int
    seed: int
    rtg_noise: float
    preference: float | list[float]

    def windows(self, epoch: int, indices: Indices, episodes: Indices, starts: Indices) -> Windows:
        preferences = located = None
        if isinstance(self.builder, RawBuilder):
            if episodes[-1] >= 0:
                located = self.builder.locate(self.rows.cursors(episodes, starts))
        elif isinstance(self.preference, list):
            preferences = beta(keys_for("preference", self.seed, epoch, indices), *self.preference).astype(np.float32)
        else:
            preferences = np.full(len(indices), self.preference, np.float32)
        return Windows(epoch, indices, episodes, starts, preferences, located)

    def arrays(self, windows: Windows) -> Batch:
        # A sweep's fillers come last. They are built as some real window, then wiped.
        has_fillers = windows.episodes[-1] < 0
        episodes = np.maximum(windows.episodes, 0) if has_fillers else windows.episodes
        cursors = self.rows.cursors(episodes, windows.starts) if self.taker.variants or not windows.located else []
        if windows.located and isinstance(self.builder, RawBuilder):
            batch = self.builder.copy(windows.located, len(episodes))
        else:
            steps = np.minimum(self.rows.lengths[episodes] - windows.starts, self.length)
            batch = self.builder.build(cursors, self.rows.layout_of[episodes], steps, self.pool.empty)
        if self.rtg_noise and batch["rtg"].size:
            noise = normal(keys_for("noise", self.seed, windows.epoch, windows.indices), batch["rtg"][0].size)
            batch["rtg"] += self.rtg_noise * noise.reshape(batch["rtg"].shape) * batch["time_mask"][:, :, None]
        if windows.preferences is not None:
            batch["pref_lambda"] = windows.preferences.copy()
        batch["episode"], batch["start"] = windows.episodes.copy(), windows.starts.copy()
        self.taker.add_to(batch, cursors, len(episodes))
        if has_fillers:
            for name, array in batch.items():
                array[windows.episodes < 0] = {"episode": -1, "target_action_tokens": NO_TARGET}.get(name, 0)
        return batch


def one_window(batch: Batch, index: int) -> dict[str, torch.Tensor]:
    """Copied, so that keeping one window does not keep those that were built with it."""
    return {name: torch.from_numpy(array[index, ...].copy()) for name, array in batch.items()}
