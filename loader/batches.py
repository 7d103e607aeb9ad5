"""From episodes and starts to the arrays of a batch: raw or tokenized windows, and takes."""

import contextlib
import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..query.cache.limit import OverLimitError
from ..query.lake import Lake, selection_of
from ..query.selection import Selection
from ..query.stats import Stats
from ..schema.arrays import Columns, Floats, Indices
from ..schema.errors import whole_number
from .buffers import Allocate, BufferPool
from .columns import Column, layout_masks, raw_columns
from .compiling import FOR_COPIES, FOR_TOKENS, KernelChoice
from .gather import Positions, Rows
from .limits import MOST_STEPS, check_batch
from .readings import check_float32
from .takes.cameras import fits_cache
from .takes.reader import TakeReader
from .takes.take import Take
from .tokens.encoder import NO_TARGET, window_bytes
from .tokens.tokenizer import Tokenizer, fit_of
from .tokens.windows import TokenWindows

Batch = dict[str, Any]
"""Arrays with a row per sample, and lists of text."""


class RawWindows:
    def __init__(self, columns: dict[str, Column], length: int) -> None:
        self._by_name, self._masks, self._offsets = columns, layout_masks(columns), range(length)
        self.columns = list(columns.values())

    def read(self, positions: Positions) -> Columns:
        batch = {name: positions.gather(column, self._offsets) for name, column in self._by_name.items()}
        for name, table in self._masks.items():
            batch[name] = table[positions.layouts]
        batch["time_mask"] = mask = positions.allocate((len(positions), len(self._offsets)), np.float32)
        mask[:] = 1 if positions.least_ahead >= len(self._offsets) else positions.inside(self._offsets)
        return batch


class BatchBuilder:
    """Without `raw`, only a tokenizer gives windows. `more` are columns that the caller will gather itself, and
    `lazy_segments` is that of `Rows`."""

    def __init__(
        self,
        lake: Lake,
        tokenizer: Tokenizer | None,
        takes: Mapping[str, Take],
        *,
        length: int,
        compact: bool,
        stats: Stats | None,
        kernel: str = "auto",
        pool: BufferPool | None = None,
        raw: bool = True,
        batch_size: int = 1,
        noisy: bool = False,
        more: Iterable[Column] = (),
        lazy_segments: int | None = None,
    ) -> None:
        _check_arguments(tokenizer, takes, compact)
        self.kernel, self._pool = KernelChoice(kernel, FOR_TOKENS if tokenizer else FOR_COPIES), pool or BufferPool()
        length, columns = whole_number("length", length, most=MOST_STEPS), raw_columns(list(lake.layouts.values()))
        self.obs_keys, self.action_keys = list(columns["obs"].keys), list(columns["action"].keys)
        self.objectives = tokenizer.objectives if tokenizer else list(columns["reward"].keys)
        self._takes = {name: TakeReader(name, take, lake, stats, taken=takes.keys()) for name, take in takes.items()}
        if stats is not None and not self.scaling:
            raise ValueError("stats= scales only takes, and none asks for it. Pass a Take(..., scale='standard').")
        self.sample_bytes = sum(reader.sample_bytes for reader in self._takes.values())
        self._windows: RawWindows | TokenWindows | None = None
        if tokenizer is not None:
            self.sample_bytes += window_bytes(fit_of(tokenizer).settings, length, compact=compact)
            check_batch(batch_size, self.sample_bytes)
            self._windows = TokenWindows(fit_of(tokenizer), lake, length, compact=compact, noisy=noisy)
        elif raw:
            self.sample_bytes += length * sum(column.width * column.dtype.itemsize for column in columns.values())
            self._windows = RawWindows(columns, length)
            check_float32(selection_of(lake), columns.values())
        check_batch(batch_size, self.sample_bytes)
        self.decodes = False
        """Whether frames are decoded as they are drawn."""
        self.rows = self._rows(selection_of(lake), list(more), lazy_segments)
        # A name that clashes with a batch key shows now, not in a worker; but no file is fetched for that alone.
        if takes and not lazy_segments:
            self.build(np.zeros(1, np.int64), np.zeros(1, np.int64))

    def _rows(self, selection: Selection, more: list[Column], lazy_segments: int | None) -> Rows:
        def columns() -> list[Column]:
            readers = filter(None, (self._windows, *self._takes.values()))
            return [*(column for reader in readers for column in reader.columns), *more]

        cameras = [reader.cameras for reader in self._takes.values() if reader.cameras]
        if cameras and fits_cache(selection, columns()):
            with contextlib.suppress(OverLimitError):  # Other loaders may hold the room.
                return Rows(selection, columns(), lazy_segments)
        for source in cameras:
            source.decode_as_drawn()
            self.decodes = True
        return Rows(selection, columns(), lazy_segments)

    @property
    def scaling(self) -> dict[str, tuple[Floats, Floats]]:
        """Copies of each scaled take's offset and scale."""
        return {name: copy.deepcopy(reader.scaling) for name, reader in self._takes.items() if reader.scaling}

    def check_float32_is_enough(self, selection: Selection, device: str) -> None:
        """For a device that has no float64, and gets float32 in its place."""
        if wide := [name for name, reader in self._takes.items() if reader.needs_float64]:
            raise ValueError(
                f"{device} has no float64, which takes[{wide[0]!r}] needs. Leave out `device`, and move the other keys "
                "yourself; or take what float32 can hold, such as a view's hour of the day, or a scaled value."
            )
        columns = (column for reader in self._takes.values() if not reader.scaling for column in reader.columns)
        check_float32(selection, [replace(c, dtype=np.dtype("float32")) for c in columns if c.dtype == np.float64])

    def scaled_by(self, stats: Stats) -> "BatchBuilder":
        """One that reads the same rows."""
        builder = copy.copy(self)
        builder._takes = {name: reader.scaled_by(stats) for name, reader in self._takes.items()}
        return builder

    def build(self, episodes: Indices, starts: Indices, allocate: Allocate | None = None) -> Batch:
        """A negative episode is a filler. It is built from episode `~episode`, and then wiped."""
        check_batch(len(episodes), self.sample_bytes)
        has_fillers = episodes[episodes.argmin()] < 0
        real = np.where(episodes < 0, ~episodes, episodes) if has_fillers else episodes
        is_compiled = self.kernel.use_compiled(len(starts))
        positions = Positions(self.rows, real, starts, is_compiled=is_compiled, allocate=allocate or self._pool.empty)
        batch: Batch = self._windows.read(positions) if self._windows else {}
        batch["episode"], batch["start"] = episodes.copy(), starts.copy()
        for name, take in self._takes.items():
            taken = take.read(positions)
            if taken.keys() & batch.keys() or (name == "pref_lambda" and isinstance(self._windows, TokenWindows)):
                raise ValueError(f"takes[{name!r}] would overwrite a key of the batch. Choose another name.")
            batch |= taken
        if has_fillers:
            fillers = episodes < 0
            for name, values in batch.items():
                if isinstance(values, list):
                    batch[name] = ["" if is_filler else text for text, is_filler in zip(values, fillers, strict=True)]
                else:
                    values[fillers] = {"episode": -1, "target_action_tokens": NO_TARGET}.get(name, 0)
        return batch


def sample_of(batch: Batch, row: int) -> Batch:
    """One sample, which shares the batch's memory."""
    return {name: values[row] if isinstance(values, list) else values[row, ...] for name, values in batch.items()}


def _check_arguments(tokenizer: object, takes: object, compact: bool) -> None:
    if not (tokenizer is None or isinstance(tokenizer, Tokenizer)):
        hint = (
            f"A window's length goes by name: length={tokenizer}."
            if isinstance(tokenizer, int)
            else "Make one: Tokenizer.fit(lake)"
        )
        raise TypeError(f"tokenizer must be a Tokenizer, not {tokenizer!r:.60}. {hint}")
    if not isinstance(takes, Mapping):
        hint = " A tokenizer goes by name: tokenizer=..." * isinstance(takes, Tokenizer)
        raise TypeError(f"takes must be a dict such as {{'states': Take('obs', range(20))}}, not {takes!r:.60}.{hint}")
    if compact and tokenizer is None:
        raise ValueError("compact=True needs a tokenizer: raw batches repeat nothing.")
