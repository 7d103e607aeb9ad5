"""What a reader yields: named arrays, in memory or read on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..schema.errors import DataError
from ..schema.labels import Label

EPISODE_NAME_LABEL = "source_episode"
CLOCK_NAME = "time_clock"
"""Beside `time` in exported arrays: the clock that its microseconds belong to."""
EXTRA_PREFIX = "extra/"
"""A reader that knows its format puts this before a name to keep it from being taken for a role."""


class NotTrajectoriesError(DataError):
    """The file is sound but holds something else. In a folder it is passed over."""


@dataclass(eq=False)
class Unreadable:
    """Stands for a field that could not be read. `cause` follows its name in a sentence."""

    cause: str


@dataclass(frozen=True)
class LazyArray:
    """An array known by its header. `read` takes an index as NumPy does: a tuple of slices and ints."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[tuple[Any, ...]], NDArray[Any]]

    def rows(self, start: int, stop: int) -> NDArray[Any]:
        return self.read((slice(start, stop),))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True)
class TextArray(LazyArray):
    """A long column of text that stays in Arrow, where it takes a third of the memory of Python's strings."""

    strings: pa.ChunkedArray

    @staticmethod
    def of(strings: pa.ChunkedArray) -> "TextArray":
        return TextArray((len(strings),), np.dtype(object), lambda where: strings[where[0]].to_numpy(), strings)


Array = NDArray[Any] | LazyArray


@dataclass
class Arrays:
    """The arrays of one run of steps, by name, with "/" between nested names.

    `extent` says what the source knows of boundaries: "flat" rows may hold any number of episodes; an "episode"
    is stored apart from others, so flags that stay set until its end do not cut it; a "whole" one is never cut.
    `unreadable` gives the cause for each field that could not be read; that matters only if the field is needed.
    """

    fields: dict[str, Array]
    extent: Literal["flat", "episode", "whole"] = "flat"
    is_table: bool = False
    unreadable: dict[str, str] = field(default_factory=dict)
    labels: dict[str, Label] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rows_are_steps: bool = False
    """The format lays down that a row's action followed its observation, so zeros are never taken for fillers."""
    zones: dict[str, str] = field(default_factory=dict)
    """The time zone of each datetime64 field that had one. Such a field is in UTC."""


def whole(array: Array) -> NDArray[Any]:
    return array.rows(0, len(array)) if isinstance(array, LazyArray) else array


def take_rows(array: Array, rows: NDArray[np.int64]) -> NDArray[Any]:
    """`array[rows]`: a view where the rows are a plain range, and reading little more than is asked for."""
    low, high = int(rows[0]), int(rows[-1]) + 1
    if high - low == len(rows) and (len(rows) < 3 or (rows[1:] > rows[:-1]).all()):
        return array.rows(low, high) if isinstance(array, LazyArray) else array[low:high]
    if not isinstance(array, LazyArray):
        return array[rows]
    low, high, breaks = int(rows.min()), int(rows.max()) + 1, np.flatnonzero(np.diff(rows) != 1) + 1
    if high - low <= 2 * len(rows) or (high - low) * array.dtype.itemsize * np.prod(array.shape[1:]) < 64 << 20:
        return array.rows(low, high)[rows - low]
    return np.concatenate([array.rows(int(run[0]), int(run[-1]) + 1) for run in np.split(rows, breaks)])


def as_text(value: object) -> str:
    """Text that Parquet can hold: what is not valid UTF-8 is spelt out in escapes."""
    if type(value) is str and value.isascii():
        return value
    encoded = value if isinstance(value, bytes) else str(value).encode("utf-8", "backslashreplace")
    return encoded.decode("utf-8", "backslashreplace")
