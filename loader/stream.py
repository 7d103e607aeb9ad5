"""The windows of an epoch as NumPy batches. Window i depends only on the selection, the seed, the epoch and i."""

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..schema.arrays import Columns, Floats32, Indices
from .batches import BatchBuilder
from .prefetch import ReadAhead, Threads
from .sampling.blocks import Blocks
from .sampling.randomness import beta, keys_for, normal
from .sampling.rules import Rule

T = TypeVar("T")

PREFERENCE = (5.0, 2.0)
"""The default Beta parameters of `pref_lambda`."""
_DRAWN_AT_ONCE = 4096  # Windows. Drawing costs little more for many than for few.
_DRAWN_IN_BLOCKS = 64  # Where drawing itself reads the files.


class Windows(NamedTuple):
    """`indices` key the noise and the preferences."""

    indices: Indices
    episodes: Indices
    starts: Indices
    preferences: Floats32


class Conditioning:
    """What a window gets beside its rows: noise on `rtg` and, if it is tokenized, a preference between objectives."""

    def __init__(self, seed: int, rtg_noise: float, preference: Any, *, tokenized: bool) -> None:
        if not 0 <= rtg_noise < math.inf:
            raise ValueError(f"rtg_noise is a standard deviation of zero or more, not {rtg_noise!r}.")
        values = np.asarray(preference, float)
        if not (
            0 <= values <= 1 if not values.shape else values.shape == (2,) and all(0 < v < math.inf for v in values)
        ):
            raise ValueError(
                f"preference must be a float from 0 to 1, or two positive Beta parameters, not {preference!r}."
            )
        if not tokenized and values.tolist() != list(PREFERENCE):
            raise ValueError("preference gives `pref_lambda`, which only tokenized windows have. Pass a tokenizer.")
        self._seed, self._tokenized = seed, tokenized
        self.rtg_noise = float(rtg_noise)
        self.preference: Any = values.tolist()

    def windows(self, epoch: int, episodes: Indices, starts: Indices, indices: Indices | None = None) -> Windows:
        """Without `indices`, they are keyed by episode and start, apart from every window of the stream."""
        indices = -1 - (episodes << 32 | starts) if indices is None else indices
        if self._tokenized and isinstance(self.preference, list):
            drawn = beta(keys_for("preference", self._seed, epoch, indices), *self.preference)
        else:
            drawn = np.full(len(indices), self.preference if self._tokenized else 0)
        return Windows(indices, episodes, starts, drawn.astype(np.float32))

    def build(self, builder: BatchBuilder, epoch: int, windows: Windows) -> Columns:
        batch = builder.build(windows.episodes, windows.starts)
        if self.rtg_noise and batch["rtg"].size:
            noise = normal(keys_for("noise", self._seed, epoch, windows.indices), batch["rtg"][0].size)
            batch["rtg"] += self.rtg_noise * noise.reshape(batch["rtg"].shape) * batch["time_mask"][:, :, None]
        if self._tokenized:
            batch["pref_lambda"] = windows.preferences * (windows.episodes >= 0)
        return batch


class WindowStream:
    """Up to `prefetch` batches are built ahead, on `threads` threads."""

    def __init__(self, builder: BatchBuilder, conditioning: Conditioning, threads: int, prefetch: int) -> None:
        self.builder, self.conditioning = builder, conditioning
        self._threads, self._prefetch = threads, prefetch

    def batches(
        self, rule: Rule, epoch: int, firsts: range, offsets: Indices, together: int, finish: Callable[[Columns], T]
    ) -> Generator[T]:
        """The windows at these `offsets` from each of `firsts`. They are built `together` at a time, and passed
        through `finish` on the same thread."""

        def draw(indices: Indices) -> list[Windows]:
            drawn = self.conditioning.windows(epoch, *rule.draw(epoch, indices), indices)
            pieces = (slice(start, start + together) for start in range(0, len(indices), together))
            return [Windows._make(values[piece] for values in drawn) for piece in pieces]

        def build(windows: Windows) -> T:
            return finish(self.conditioning.build(self.builder, epoch, windows))

        with contextlib.ExitStack() as stack:
            blocks, reader = rule.blocks, None
            if blocks:
                reader = stack.enter_context(contextlib.closing(ReadAhead(self.builder.rows.maps, blocks, epoch)))
            threads = stack.enter_context(contextlib.closing(Threads(self._threads)))
            indices = _indices(firsts, offsets, _DRAWN_IN_BLOCKS if blocks and rule.columns else _DRAWN_AT_ONCE)
            drawn = threads.ahead(draw, indices, min(self._prefetch, 1))
            built = threads.ahead(build, itertools.chain.from_iterable(drawn), self._prefetch)
            if not (blocks and reader):
                yield from built
                return
            places = _blocks_at(blocks, epoch, firsts[:: together // len(offsets)], offsets)
            reader.reach(next(places, []))
            for item in built:
                # Before it is yielded: a worker may then wait for long, and should hold no block that it has left.
                reader.reach(next(places, []))
                yield item


def _indices(firsts: range, offsets: Indices, at_once: int) -> Iterator[Indices]:
    batches = max(1, at_once // len(offsets))
    for begin in range(0, len(firsts), batches):
        yield np.add.outer(firsts[begin : begin + batches], offsets).reshape(-1)


def _blocks_at(blocks: Blocks, epoch: int, firsts: range, offsets: Indices) -> Iterator[list[int]]:
    """The block at which each batch begins, in each run that it draws from."""
    leading = offsets[np.unique(offsets % blocks.runs, return_index=True)[1]]
    for indices in _indices(firsts, leading, _DRAWN_AT_ONCE):
        yield from blocks.block_of(epoch, indices).reshape(-1, len(leading)).tolist()
