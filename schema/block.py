"""Blocks: many episodes of one layout, handled as arrays and read on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Columns, Indices
from .episode import Episode
from .frames import Frames
from .layout import Layout


@dataclass(frozen=True)
class Block:
    """`about` and `labels` have a row per episode; a missing label is None.

    `about` holds episode_id, source, length, terminated, truncated and has_final, and may hold the columns of a
    segment's `ORIGIN`. `read` takes ascending indices into the steps of all episodes laid end to end;
    `read_final` takes indices of episodes. With a `clock`, `read` also gives the column `time`.
    """

    layout: Layout
    about: Columns
    labels: Columns
    read: Callable[[Indices], Columns]
    read_final: Callable[[Indices], Columns]
    clock: str | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def lengths(self) -> Indices:
        return self.about["length"]

    @property
    def step_count(self) -> int:
        return int(self.lengths.sum())

    def with_about(self, **columns: NDArray[Any]) -> "Block":
        return replace(self, about=self.about | columns)

    def take(self, episodes: Indices) -> "Block":
        """Only these episodes, which ascend."""
        if len(episodes) == len(self):
            return self
        ends = np.cumsum(self.lengths[episodes])
        shift = np.cumsum(self.lengths)[episodes] - ends
        return Block(
            self.layout,
            {name: column[episodes] for name, column in self.about.items()},
            {name: column[episodes] for name, column in self.labels.items()},
            lambda steps: self.read(steps + shift[np.searchsorted(ends, steps, side="right")]),
            lambda chosen: self.read_final(episodes[chosen]),
            self.clock,
        )

    def loaded(self) -> "Block":
        """The same block in memory, so that whatever is wrong with its source has been found."""
        final = self.read_final(np.arange(len(self))) if self.about["has_final"].any() else {}
        steps: dict[str, Any] = self.read(np.arange(self.step_count))
        if self.layout.encoded:
            steps, final = _in_memory(steps), _in_memory(final)
        return replace(self, read=rows_of(steps), read_final=rows_of(final))


def _in_memory(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: values.in_memory() if isinstance(values, Frames) else values for name, values in columns.items()}


def rows_of(columns: Columns) -> Callable[[Indices], Columns]:
    def read(rows: Indices) -> Columns:
        dense = rows[-1] - rows[0] + 1 == len(rows)
        where = slice(rows[0], rows[-1] + 1) if dense else rows
        return {name: array[where] for name, array in columns.items()}

    return read


def repeated(value: Any, count: int) -> NDArray[Any]:
    return np.full(count, value, dtype=object)


def episode_block(episodes: Sequence[Episode], ids: Sequence[str]) -> Block:
    """A copy, since callers reuse their arrays. They share a layout and a clock, and all or none has a final row."""
    first = episodes[0]
    about = {
        "episode_id": np.array(ids, object),
        "source": np.array([episode.source for episode in episodes], object),
        "length": np.array([len(episode) for episode in episodes]),
        "terminated": np.array([episode.terminated for episode in episodes]),
        "truncated": np.array([episode.truncated for episode in episodes]),
        "has_final": np.full(len(episodes), bool(first.final_columns)),
    }
    labels = dict.fromkeys(name for episode in episodes for name in episode.labels)
    return Block(
        first.layout,
        about,
        {name: np.array([episode.labels.get(name) for episode in episodes], object) for name in labels},
        rows_of({name: np.concatenate([episode.columns[name] for episode in episodes]) for name in first.columns}),
        rows_of({name: _stacked([item.final_columns[name] for item in episodes]) for name in first.final_columns}),
        first.clock,
    )


def _stacked(rows: list[Any]) -> NDArray[Any]:
    return np.concatenate([row[None] for row in rows]) if isinstance(rows[0], Frames) else np.array(rows)
