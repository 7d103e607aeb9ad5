"""`Part`: some episodes of one segment, and how their steps are read. No polars, so a worker may use it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..schema.arrays import Columns, Indices, Mask
from ..schema.arrow import from_arrow
from ..schema.format.files import StepReader, read_finals, read_table
from ..schema.format.manifest import Segment
from ..schema.layout import Layout
from ..schema.moments import Moments
from ..schema.storage import Store


@dataclass(frozen=True)
class Part:
    """By episode: its row in the segment, its first row in the steps file, its length, and its place in a selection."""

    store: Store
    segment: Segment
    layout: Layout
    rows: Indices
    offsets: Indices
    lengths: Indices
    chosen: Indices

    def steps(self) -> Indices:
        """Each step's number in its episode."""
        return np.arange(self.lengths.sum()) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    def chunks(self, names: Sequence[str]) -> Iterator[tuple[slice, Columns]]:
        """These columns a row group at a time, and which of the part's steps they are."""
        shapes, done = {field.name: field.shape for field in self.layout.fields}, 0
        rows = self.steps() + np.repeat(self.offsets, self.lengths)
        for table, inside in StepReader(self.store, self.segment.steps, self.layout).groups(rows, list(names)):
            yield slice(done, done + len(inside)), {n: from_arrow(table[n], shapes[n])[inside] for n in names}
            done += len(inside)

    def read(self, names: Sequence[str]) -> Columns:
        """These columns, the episodes laid end to end."""
        chunks = [columns for _, columns in self.chunks(names)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}

    def finals(self) -> tuple[Mask, Columns]:
        """Which episodes have a final observation, and those observations."""
        known, columns = read_finals(self.store, self.segment, self.layout)
        return known[self.rows], {name: values[self.rows] for name, values in columns.items()}

    def moments(self) -> Moments:
        """[features, episodes]."""
        table = read_table(self.store, self.segment.stats)
        columns = (from_arrow(table[name]) for name in ("count", "mean", "m2", "min", "max"))
        return Moments.known(*(column.reshape(-1, self.segment.episode_count)[:, self.rows] for column in columns))
