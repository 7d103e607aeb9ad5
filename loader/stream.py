"""The windows of an epoch as NumPy batches. Window i depends only on the selection, the seed, the epoch and i."""

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..schema.arrays import Columns, Floats32, Indices
from .batches import BatchBuilder
from .buffers import Allocate
from .prefetch import ReadAhead, Threads
from .sampling.blocks import Blocks
from .sampling.randomness import beta, keys_for, normal
from .sampling.rules import Rule

T = TypeVar("T")

PREFERENCE = (5.0, 2.0)
"""The default Beta parameters of `pref_lambda`."""
# Drawing and building cost little more for many windows than for few. The bytes are what one kept batch may hold on to.
_DRAWN_AT_ONCE, _BUILT_AT_ONCE, _BYTES_AT_ONCE = 4096, 1024, 16 << 20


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

    def build(self, builder: BatchBuilder, epoch: int, windows: Windows, allocate: Allocate | None = None) -> Columns:
        batch = builder.build(windows.episodes, windows.starts, allocate)
        if self.rtg_noise and batch["rtg"].size:
            noise = normal(keys_for("noise", self._seed, epoch, windows.indices), batch["rtg"][0].size)
            batch["rtg"] += self.rtg_noise * noise.reshape(batch["rtg"].shape) * batch["time_mask"][:, :, None]
        if self._tokenized:
            batch["pref_lambda"] = windows.preferences * (windows.episodes >= 0)
        return batch


class WindowStream:
    """Small batches are built several together. Up to `prefetch` builds are made ahead, on `threads` threads."""

    def __init__(self, builder: BatchBuilder, conditioning: Conditioning, threads: int, prefetch: int) -> None:
        self.builder, self.conditioning = builder, conditioning
        self._threads, self._prefetch = threads, prefetch
        # Threads take turns at the GIL around each call to NumPy, so they make fewer and larger ones.
        self._scale = 4 if threads > 1 else 1

    def _windows_at_once(self) -> int:
        builder = self.builder
        if builder.rows.maps.are_scarce or builder.decodes:
            return 1
        # NumPy's passes must stay in the processor's cache.
        most = _BUILT_AT_ONCE * self._scale if builder.kernel.may_compile else _BUILT_AT_ONCE // 4
        return min(most, _BYTES_AT_ONCE * self._scale // max(builder.sample_bytes, 1))

    def batches(
        self,
        rule: Rule,
        epoch: int,
        firsts: range,
        offsets: Indices,
        memory: Callable[[int], Allocate | None],
        finish: Callable[[Columns], T],
    ) -> Generator[T]:
        """The windows at these `offsets` from each of `firsts`. Each build asks `memory` for about its bytes, and is
        passed through `finish` on the same thread."""
        size, blocks, sample_bytes = len(offsets), rule.blocks, self.builder.sample_bytes
        together = max(1, self._windows_at_once() // size)

        def draw(builds: list[_Build]) -> list[Windows]:
            indices = np.add.outer(_as_array(firsts[builds[0].begin : builds[-1].end]), offsets).reshape(-1)
            drawn, first = self.conditioning.windows(epoch, *rule.draw(epoch, indices), indices), builds[0].begin
            pieces = (slice((begin - first) * size, (end - first) * size) for begin, end, _ in builds)
            return [Windows._make(values[piece] for values in drawn) for piece in pieces]

        def build(windows: Windows) -> T:
            allocate = memory(len(windows.indices) * sample_bytes)
            return finish(self.conditioning.build(self.builder, epoch, windows, allocate))

        with contextlib.ExitStack() as stack:
            reader = None
            if blocks:
                reader = stack.enter_context(contextlib.closing(ReadAhead(self.builder.rows.maps, blocks, epoch)))
            threads = stack.enter_context(contextlib.closing(Threads(self._threads)))
            builds, coming = itertools.tee(_builds(blocks, epoch, firsts, offsets, together))
            # Where drawing itself reads the files, it must not run on into blocks that are not held.
            at_once = 1 if blocks and rule.columns else max(1, _DRAWN_AT_ONCE * self._scale // (together * size))
            drawn = threads.ahead(
                draw, iter(lambda: list(itertools.islice(builds, at_once)), []), min(self._prefetch, 1)
            )
            places = (one.blocks for one in coming)
            if reader:
                reader.reach(next(places, []))
            for item in threads.ahead(build, itertools.chain.from_iterable(drawn), self._prefetch):
                following = next(places, [])
                # Before it is yielded: a worker may then wait for long, and should hold no block it has left.
                if reader:
                    reader.reach(following)
                yield item
                del item  # Its memory may serve the next build.


class _Build(NamedTuple):
    """Which of a pass's batches are built together, and the block at which they begin in each run."""

    begin: int
    end: int
    blocks: list[int]


def _builds(blocks: Blocks | None, epoch: int, firsts: range, offsets: Indices, together: int) -> Iterator[_Build]:
    """Only batches that begin in the same blocks go together, so a build needs no more files than one batch."""
    if blocks is None:
        yield from (_Build(at, min(at + together, len(firsts)), []) for at in range(0, len(firsts), together))
        return
    leading = offsets[np.unique(offsets % blocks.runs, return_index=True)[1]]
    for chunk in range(0, len(firsts), _DRAWN_AT_ONCE):
        indices = np.add.outer(_as_array(firsts[chunk : chunk + _DRAWN_AT_ONCE]), leading)
        places = blocks.block_of(epoch, indices.reshape(-1)).reshape(indices.shape)
        changes = np.flatnonzero((places[1:] != places[:-1]).any(axis=1)) + 1
        for begin, end in itertools.pairwise([0, *changes.tolist(), len(places)]):
            for at in range(begin, end, together):
                yield _Build(chunk + at, chunk + min(at + together, end), places[begin].tolist())


def _as_array(numbers: range) -> Indices:
    return np.arange(numbers.start, numbers.stop, numbers.step)
