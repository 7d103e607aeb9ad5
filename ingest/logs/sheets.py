"""The readings of one table of a log, as they were written."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ...schema.format.logs import Version
from ...schema.readings import Values
from ..clocks.stamps import Stamps


class Series(NamedTuple):
    """What a file says of whose readings these are. `tags` are pairs of a column and its cell."""

    name: str
    tags: tuple[tuple[str, str], ...] = ()
    aliases: tuple[str, ...] = ()
    """Other names that `keys` may call it by, such as the file's."""


class Note(NamedTuple):
    """All that a reading has beside its number. With a `word`, it has no number."""

    word: str = ""
    unit: str = ""
    statuses: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sheet:
    """Readings with one clock. They lie series by series, `counts` of each, and within one in the file's order."""

    series: list[Series]
    counts: Indices
    stamps: Stamps
    numbers: Values
    notes: list[Note] = field(default_factory=lambda: [Note()])
    note_of_reading: NDArray[np.int32] | None = None
    """None if all have the first note."""
    rows: NDArray[np.int32] | None = None
    """Each reading's row in the file. None where that is the order of their times."""
    about: dict[str, Any] = field(default_factory=dict)
    """Of the whole table: its `columns`; those that are its `time`, `point` and `value`; its `first` and `last` time as
    written; and its `days`, the evidence on their order."""

    @cached_property
    def slices(self) -> list[slice]:
        ends = np.cumsum(self.counts).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def series_of_reading(self) -> NDArray[np.integer]:
        return np.repeat(np.arange(len(self.counts), dtype=np.min_scalar_type(len(self.counts))), self.counts)

    def only(self, kept: Mask) -> "Sheet":
        """A series stays listed even with no reading left."""
        arrays = {
            n: array[kept] for n in ("numbers", "note_of_reading", "rows") if (array := getattr(self, n)) is not None
        }
        counts = np.array([np.count_nonzero(kept[rows]) for rows in self.slices], np.int64)
        return replace(self, counts=counts, stamps=self.stamps.take(kept), **arrays)


class LogFile(NamedTuple):
    """One version of a file. It is new if this call brought it."""

    version: Version
    sheets: list[Sheet]
    is_new: bool = False


@dataclass(frozen=True)
class Known:
    """The files that a log has. It is sent to the tasks, so that they need not read those."""

    options: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)
    """By identity, those that it was read with."""
    latest: dict[str, str] = field(default_factory=dict)
    """By place, the content of its last version."""

    @staticmethod
    def of(versions: Sequence[Version]) -> "Known":
        return Known({v.identity: v.options for v in versions}, {v.place: v.content for v in versions})

    def has(self, version: Version) -> bool:
        """A file that has gone back to an earlier content is a new version."""
        return version.identity in self.options and self.latest.get(version.place, version.content) == version.content

    def has_as_read(self, version: Version) -> bool:
        return self.has(version) and self.options[version.identity] == version.options
