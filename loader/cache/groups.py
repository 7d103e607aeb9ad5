"""What a cache file holds: one group of a segment's columns, side by side, in one dtype."""

import hashlib
import json
import math
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from ...query.parts import Part
from ...schema.arrays import Indices
from ...schema.format.manifest import Segment
from ...schema.layout import Field, Layout
from ...schema.storage import Store


@dataclass(frozen=True)
class Group:
    """Several plain columns of one layout, or one tensor."""

    fields: tuple[Field, ...]
    dtype: str = "float32"
    returns: tuple[float, int | None] | None = None
    """A discount and a horizon: the file then holds returns-to-go in place of rewards."""
    summed: bool = False
    """The returns of all fields are added up, into one column."""
    centres: tuple[float, ...] = ()
    """Subtracted from each column before it is narrowed to `dtype`."""

    @cached_property
    def width(self) -> int:
        return 1 if self.summed else sum(math.prod(field.shape) for field in self.fields)


@dataclass(frozen=True)
class CacheFile:
    """Each episode takes one row more than it has steps. That row holds the final observation, or else zeros; a plain
    float observation that is not stored is NaN."""

    store: Store
    segment: Segment
    layout: Layout
    group: Group

    @cached_property
    def stem(self) -> str:
        """Keyed by content, so nothing stale can be served and copies of a lake share their cache."""
        return _digest([1, self.segment.steps.sha256, self.segment.details.sha256])[:24]

    @cached_property
    def name(self) -> str:
        return self.stem + _digest(astuple(self.group))[:16]

    @property
    def rows(self) -> int:
        return self.segment.step_count + self.segment.episode_count

    @property
    def size(self) -> int:
        return self.rows * self.group.width * np.dtype(self.group.dtype).itemsize


def cache_file(part: Part, group: Group) -> tuple[CacheFile, Indices]:
    """The file that holds this group of a part, and the row in it at which each of the part's episodes begins."""
    return CacheFile(part.store, part.segment, part.layout, group), part.offsets + part.rows


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
