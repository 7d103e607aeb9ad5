"""Blocks: many episodes of one layout, handled as arrays and read on demand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Columns, Indices
from ..schema.arrow import from_arrow
from ..schema.episode import Episode
from ..schema.format.files import StepReader, read_finals, read_table
from ..schema.format.manifest import Segment
from ..schema.labels import is_reserved
from ..schema.layout import Layout
from ..schema.storage import Store

_CONTENT_DIGITS = 20


def episode_id(content: str, position: int) -> str:
    """The letter keeps readers from taking an id for a number; the padding keeps a file's episodes in order."""
    return f"{content_key(content)}-{position:08d}"


def content_key(sha256: str) -> str:
    """What the ids of one source have in common."""
    return f"e{sha256[:_CONTENT_DIGITS]}"


@dataclass(frozen=True)
class Block:
    """`about` and `labels` have a row per episode; a missing label is None.

    `about` holds episode_id, source, place, length, terminated, truncated and has_final. `read` takes ascending
    indices into the steps of all episodes laid end to end; `read_final` takes indices of episodes.
    """

    layout: Layout
    about: Columns
    labels: Columns
    read: Callable[[Indices], Columns]
    read_final: Callable[[Indices], Columns]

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
        )

    def loaded(self) -> "Block":
        """The same block in memory, so that whatever is wrong with its source has been found."""
        final = self.read_final(np.arange(len(self))) if self.about["has_final"].any() else {}
        return replace(self, read=_rows_of(self.read(np.arange(self.step_count))), read_final=_rows_of(final))


def _rows_of(columns: Columns) -> Callable[[Indices], Columns]:
    def read(rows: Indices) -> Columns:
        dense = rows[-1] - rows[0] + 1 == len(rows)
        where = slice(rows[0], rows[-1] + 1) if dense else rows
        return {name: array[where] for name, array in columns.items()}

    return read


def repeated(value: Any, count: int) -> NDArray[Any]:
    return np.full(count, value, dtype=object)


def episode_block(episode: Episode, identity: str) -> Block:
    """A copy of the episode, since callers reuse their arrays."""
    about = {
        "episode_id": repeated(identity, 1),
        "source": repeated(episode.source, 1),
        "place": repeated("", 1),
        "length": np.array([len(episode)]),
        "terminated": np.array([episode.terminated]),
        "truncated": np.array([episode.truncated]),
        "has_final": np.array([bool(episode.final_columns)]),
    }
    return Block(
        episode.layout,
        about,
        {name: repeated(value, 1) for name, value in episode.labels.items()},
        _rows_of({name: array.copy() for name, array in episode.columns.items()}),
        _rows_of({name: np.array([array]) for name, array in episode.final_columns.items()}),
    )


def stored_block(store: Store, segment: Segment, layout: Layout) -> Block:
    """The episodes of a segment, committed or staged."""
    table = read_table(store, segment.episodes)
    has_final, final = read_finals(store, segment, layout)
    about = {name: from_arrow(table[name]) for name in ("episode_id", "source", "length", "terminated", "truncated")}
    about |= {"place": from_arrow(read_table(store, segment.details, ["place"])["place"]), "has_final": has_final}
    labels = {n: np.array(table[n].to_pylist(), dtype=object) for n in table.column_names if not is_reserved(n)}
    return Block(layout, about, labels, StepReader(store, segment.steps, layout), _rows_of(final))
