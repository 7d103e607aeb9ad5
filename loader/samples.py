"""`Samples`: every (episode, start) of a selection, as a dataset that any trainer can index."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..query import Lake, Stats
from ..schema.arrays import Floats, Indices
from ..schema.columns import to_numpy
from ..schema.errors import counted, whole_number
from .batches import Batch, BatchBuilder, sample_of
from .gather import episodes_of
from .limits import MOST_STEPS
from .processes import worker_info
from .reprs import described
from .sampling.odds import Odds
from .sampling.starts import Starts
from .stream import PREFERENCE, Conditioning
from .takes.take import Take
from .tokens.tokenizer import Tokenizer


class Samples:
    """Every place at which a training example can start, as a list that any trainer can shuffle, shard and resume.

    `samples[i]` is one sample, and `samples[indices]` a whole batch. Episodes come in the order of `lake.episodes()`.
    In each, samples start at the steps 0, `stride`, 2 * `stride` and so on, as long as `length` steps fit. An episode
    that is shorter than `length` gives one padded sample.

    `boost`, `balance` and `weights` repeat starts by their odds. The least likely starts are listed once, and one with
    three times their odds three times. At 1.5 times, every second start is listed twice. So two balanced buildings give
    twice the samples of the larger. docs/samples.md shows the class in use.

    Args:
        takes: What a sample holds, by name. With neither takes nor a tokenizer, it holds a raw window.
        tokenizer: Gives each sample a tokenized window.
        length: Steps in that window, which must fit after a start.
        stats: The statistics that scale the takes. By default they are the lake's or, after a split, the training
            side's. Pass `other.stats()` if a column has readings only on the held-out side, and
            `other.stats(quantiles=[0.01, 0.99])` for `scale="quantile"`.
        compact: Give the tokens in their compact form, which `Tokenizer.expand` makes full.
        numpy: Give NumPy arrays, and never import torch. Text is a list of `str` either way.
        weights: A step column that multiplies the odds of a start. Starts of weight zero are left out. Weights that
            would list a start more than 100 times on average are refused.

    Attributes:
        obs_keys (list[str]): The last axis of `Take("obs")`.
        action_keys (list[str]): The last axis of `Take("action")`.
        objectives (list[str]): The last axis of `Take("reward")` and `Take("rtg")`.
    """

    def __init__(
        self,
        lake: Lake,
        takes: Mapping[str, Take] | None = None,
        *,
        tokenizer: Tokenizer | None = None,
        length: int = 1,
        stride: int = 1,
        stats: Stats | None = None,
        compact: bool = False,
        numpy: bool = False,
        weights: str | None = None,
    ) -> None:
        selection, stride = episodes_of(lake, "Samples"), whole_number("stride", stride)
        length = whole_number("length", length, most=MOST_STEPS)
        odds = Odds.of(selection, weights, length, stride)
        self._builder = builder = BatchBuilder(
            lake,
            tokenizer,
            {} if takes is None else takes,
            length=length,
            compact=compact,
            stats=stats,
            raw=not takes,
            more=odds.columns,
        )
        self._listing = odds.listing(builder.rows, Starts.of_windows(builder.rows.lengths, length, stride))
        self._conditioning = Conditioning(0, 0.0, PREFERENCE, tokenized=tokenizer is not None)
        self._gives_numpy, self._is_tokenized = numpy, tokenizer is not None
        self.obs_keys, self.action_keys, self.objectives = builder.obs_keys, builder.action_keys, builder.objectives
        self.scaling: dict[str, tuple[Floats, Floats]] = builder.scaling
        """For each scaled take, (offset, scale): raw = value * scale + offset."""

    def __len__(self) -> int:
        return self._listing.entries.total

    def __repr__(self) -> str:
        example = sample_of(self._arrays(*self._numbered([0])), 0)
        return f"Samples({len(self):,} of {counted(len(self._builder.rows.lengths), 'episode')}; {described(example)})"

    def __getitem__(self, index: Any) -> Batch:
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(self)))
        if np.ndim(index):
            return self._converted(self._arrays(*self._numbered(index)))
        return self._converted(sample_of(self._arrays(*self._numbered([operator.index(index)])), 0))

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Batch]:
        """For torch's DataLoader: the samples, built together. Its default collation hands that batch back."""
        batch = self._arrays(*self._numbered(indices))
        if self._gives_numpy:
            return [sample_of(batch, row) for row in range(len(indices))]
        from .pytorch.collation import SampleList

        return SampleList(batch=batch)

    def at(self, episodes: Any, starts: Any) -> Batch:
        """A batch at any steps. `episodes` are rows of `lake.episodes()`; either may be one number for all."""
        rows, steps = _whole("episodes", episodes), _whole("starts", starts)
        if len(rows) != len(steps) and 1 not in (len(rows), len(steps)):
            raise ValueError(f"There are {len(rows):,} episodes but {len(steps):,} starts.")
        (rows, steps), lengths = map(np.array, np.broadcast_arrays(rows, steps)), self._builder.rows.lengths
        if (outside := (rows < 0) | (rows >= len(lengths))).any():
            raise IndexError(f"Episode {rows[outside][0]} is outside these {len(lengths):,} episodes.")
        if (outside := (steps < 0) | (steps >= lengths[rows])).any():
            row = rows[outside][0]
            raise IndexError(f"Start {steps[outside][0]} is outside episode {row}, which has {lengths[row]:,} steps.")
        return self._converted(self._arrays(rows, steps))

    def _numbered(self, indices: Any) -> tuple[Indices, Indices]:
        numbers, total = _whole("indices", indices), self._listing.entries.total
        if len(numbers) and numbers.view(np.uint64).max() >= total:  # Negative ones too.
            if (outside := (numbers < -total) | (numbers >= total)).any():
                raise IndexError(f"Index {numbers[outside][0]} is outside these {total:,} samples.")
            numbers = numbers % total
        return self._listing.numbered(numbers)

    def _arrays(self, episodes: Indices, starts: Indices) -> Batch:
        if not len(episodes):
            return {name: values[:0] for name, values in self._arrays(*self._numbered([0])).items()}
        allocate = None
        if worker_info() and len(episodes) > 1 and not self._gives_numpy:
            from .pytorch.workers import slot_memory

            allocate = slot_memory(len(episodes) * self._builder.sample_bytes)
        if not self._is_tokenized:
            return self._builder.build(episodes, starts, allocate)
        return self._conditioning.build(self._builder, 0, self._conditioning.windows(0, episodes, starts), allocate)

    def _converted(self, arrays: Batch) -> Batch:
        if self._gives_numpy:
            return arrays
        from .pytorch.workers import for_loader

        return for_loader(arrays)


def _whole(name: str, values: Any) -> Indices:
    array = np.atleast_1d(to_numpy(values))
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be whole numbers in one list, not {array.dtype} of shape {list(array.shape)}.")
    return np.ascontiguousarray(array, np.int64)
