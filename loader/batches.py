"""From episodes and starts to the arrays of a batch: raw or tokenized windows, and takes."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..query.lake import Lake, selection_of
from ..schema.arrays import Columns, Indices
from .buffers import BufferPool
from .columns import Column, layout_masks, raw_columns
from .compiling import KernelChoice
from .gather import Positions, Rows
from .takes import Take, TakenRows
from .tokens.encoder import NO_TARGET
from .tokens.tokenizer import Tokenizer, fit_of
from .tokens.windows import TokenWindows


class RawWindows:
    def __init__(self, columns: dict[str, Column], length: int) -> None:
        self._by_name, self._masks, self._offsets = columns, layout_masks(columns), range(length)
        self.columns = list(columns.values())

    def read(self, positions: Positions) -> Columns:
        batch = {name: positions.gather(column, self._offsets) for name, column in self._by_name.items()}
        for name, table in self._masks.items():
            batch[name] = table[positions.layouts]
        if positions.least_ahead >= len(self._offsets):
            batch["time_mask"] = np.ones((len(positions), len(self._offsets)), np.float32)
        else:
            batch["time_mask"] = positions.inside(self._offsets).astype(np.float32)
        return batch


class BatchBuilder:
    """`more` are columns that the caller will gather itself. `lazy_parts` is that of `Rows`."""

    def __init__(
        self,
        lake: Lake,
        tokenizer: Tokenizer | None,
        takes: Mapping[str, Take],
        *,
        length: int,
        compact: bool,
        kernel: KernelChoice,
        pool: BufferPool,
        noisy: bool = False,
        more: Iterable[Column] = (),
        lazy_parts: int | None = None,
    ) -> None:
        if compact and tokenizer is None:
            raise ValueError("compact=True needs a tokenizer: raw batches repeat nothing.")
        layouts = list(lake.layouts.values())
        raw = raw_columns(layouts)
        self.obs_keys, self.action_keys = list(raw["obs"].keys), list(raw["action"].keys)
        self.objectives = tokenizer.objectives if tokenizer else list(raw["reward"].keys)
        self._takes = {name: TakenRows(name, take, layouts) for name, take in takes.items()}
        self._windows = (
            RawWindows(raw, length)
            if tokenizer is None
            else TokenWindows(fit_of(tokenizer), lake, length, compact=compact, noisy=noisy, kernel=kernel, pool=pool)
        )
        columns = [column for reader in (self._windows, *self._takes.values()) for column in reader.columns]
        self.rows = Rows(selection_of(lake), [*columns, *more], lazy_parts)
        if takes:  # A name that clashes with a batch key shows now, not in a worker.
            self.build(np.zeros(1, np.int64), np.zeros(1, np.int64))

    def build(self, episodes: Indices, starts: Indices) -> Columns:
        """Episode -1 is a filler, and may only come last. It is built as some real window, and then wiped."""
        has_fillers = episodes[-1] < 0
        positions = Positions(self.rows, np.maximum(episodes, 0) if has_fillers else episodes, starts)
        batch = self._windows.read(positions)
        batch["episode"], batch["start"] = episodes.copy(), starts.copy()
        for name, take in self._takes.items():
            taken = take.read(positions)
            if taken.keys() & batch.keys():
                raise ValueError(f"takes[{name!r}] would overwrite a key of the batch. Choose another name.")
            batch |= taken
        if has_fillers:
            for name, array in batch.items():
                array[episodes < 0] = {"episode": -1, "target_action_tokens": NO_TARGET}.get(name, 0)
        return batch
