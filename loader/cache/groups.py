"""What a cache file holds: one group of a segment's columns, side by side, in one dtype."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...query.cache import key_of, stem_of
from ...query.parts import Part
from ...schema.arrays import Indices
from ...schema.format.manifest import Segment
from ...schema.layout import Field, Layout
from ...schema.packets import POINTER_WIDTH
from ...schema.storage import Store, is_url

MOST_REWARDS_IN_MEMORY = 1 << 16
"""Of each objective, while a file of returns is built. More are put aside on the disk."""


@dataclass(frozen=True)
class Group:
    """Several plain columns of one layout, or one tensor. `time` is in seconds, and NaN where there is no clock."""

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
class RunningGroup(Group):
    """Each episode's running sum of one field, over the steps at multiples of `stride`."""

    stride: int = 1


@dataclass(frozen=True)
class ResizedGroup(Group):
    """One camera's frames, at this height and width."""

    size: tuple[int, int] = (0, 0)

    @cached_property
    def width(self) -> int:
        return math.prod((*self.size, *self.fields[0].shape[2:]))


@dataclass(frozen=True)
class PointerGroup(Group):
    """Where one encoded camera's frames lie, for decoding them as they are drawn."""

    @cached_property
    def width(self) -> int:
        return POINTER_WIDTH


@dataclass(frozen=True, eq=False)
class CacheFile:
    """Each episode takes one row more than it has steps. That row holds the final observation, or else zeros; a plain
    float observation that is not stored is NaN."""

    store: Store
    segment: Segment
    layout: Layout
    group: Group
    view: Part | None = None
    """The episodes and columns of a view, where the segment's own will not serve."""

    def __eq__(self, other: object) -> bool:
        """Zones of one building, and copies of one lake, come to the same file."""
        return isinstance(other, CacheFile) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def stem(self) -> str:
        return stem_of(self.segment)

    @cached_property
    def name(self) -> str:
        """Keyed by content, so nothing stale can be served."""
        values = self.view and self.view.key([field.name for field in self.group.fields])
        return self.stem + key_of(repr(self.group), values)[:16]

    @cached_property
    def rows(self) -> int:
        if self.view:
            return int(self.view.lengths.sum()) + len(self.view.lengths)
        return self.segment.step_count + self.segment.episode_count

    @property
    def size(self) -> int:
        return self.rows * self.group.width * np.dtype(self.group.dtype).itemsize

    @property
    def room(self) -> int:
        """On the disk, at most: with Arrow's header and footer, the stamp, and its mention in holds."""
        return self.size + 1024


def scratch_room(files: Iterable[CacheFile]) -> int:
    """What building these files takes meanwhile, a segment at a time."""
    needs: dict[str, dict[str, int]] = {}
    for file in files:
        if is_url(file.store.root) and not file.view:
            needs.setdefault(file.stem, {})[""] = file.segment.steps.size
        if file.group.returns and file.rows > MOST_REWARDS_IN_MEMORY:
            needs.setdefault(file.stem, {}).update((f.name, 8 * file.segment.step_count) for f in file.group.fields)
    return max((sum(sizes.values()) for sizes in needs.values()), default=0)


def cache_file(part: Part, group: Group) -> tuple[CacheFile, Indices]:
    """The file that holds this group of a part, and the row in it at which each of the part's episodes begins."""
    whole, origins = part.whole or part, [part.origin(field.name) for field in group.fields]
    # The stored rows serve pieces too: the row after a piece is its final observation. But its sums are its own.
    has_own_sums = (group.returns and whole.after.any()) or (isinstance(group, RunningGroup) and whole.before.any())
    if all(isinstance(name, str) for name in origins) and not has_own_sums:
        fields = tuple(replace(field, name=name) for field, name in zip(group.fields, origins, strict=True))
        return CacheFile(part.store, part.segment, part.stored, replace(group, fields=fields)), part.offsets + part.rows
    members = np.searchsorted(whole.offsets, part.offsets)
    return CacheFile(part.store, part.segment, part.layout, group, whole), whole.starts[members] + members
