"""Takes of cameras: from a cache of raw frames or, where that would not fit, decoded as they are drawn."""

import fnmatch
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...query.cache.folder import cache_folder
from ...query.cache.limit import default_limit, given_limit
from ...query.selection import Selection
from ...schema.arrays import Mask
from ...schema.decoding import Size
from ...schema.errors import DataError, listing
from ...schema.format.files import StoredReel
from ...schema.frames import Frames
from ...schema.layout import Field, Layout
from ...schema.packets import POINTER_WIDTH
from ..cache.builder import path_of
from ..cache.groups import Group, PointerGroup, ResizedGroup, scratch_room
from ..columns import Column
from ..gather import Offsets, Positions, column_files
from .take import Take

_MOST_CHANNELS = 4


def is_picture(field: Field) -> bool:
    """[height, width] or [height, width, channels]."""
    return field.is_numeric and len(field.shape) in (2, 3) and max((1, *field.shape[2:])) <= _MOST_CHANNELS


class _Camera:
    """One name's frames. `fields` go by layout. Those that are stored raw always come from the cache."""

    def __init__(self, name: str, fields: Sequence[Field | None], size: Size | None) -> None:
        first = next(filter(None, fields))
        self._name, self._fields, self._size = name, fields, size
        self.dtype, self.shape = np.dtype(first.dtype), _shape(first, size)
        self.cached: Column | None = self._cached(fields)
        self.pointers: Column | None = None

    def _cached(self, fields: Sequence[Field | None]) -> Column | None:
        def group(field: Field) -> Group:
            if self._size in (None, field.shape[:2]):
                return Group((field,), field.dtype)
            return ResizedGroup((field,), field.dtype, size=self.shape[:2])  # pyright: ignore[reportArgumentType]

        return self._column([field and group(field) for field in fields], self.dtype, self.shape)

    def _column(self, groups: Sequence[Group | None], dtype: Any, shape: tuple[int, ...]) -> Column | None:
        places = tuple((0,) if group else () for group in groups)
        return Column((self._name,), tuple(groups), places, np.dtype(dtype), shape) if any(groups) else None

    def decode_as_drawn(self) -> None:
        self.cached = self._cached([None if field and field.encoding else field for field in self._fields])
        groups = [PointerGroup((field,), "int64") if field and field.encoding else None for field in self._fields]
        self.pointers = self._column(groups, np.int64, (POINTER_WIDTH,))

    def read(self, positions: Positions, offsets: Offsets, final: bool | Mask, reels: Sequence[Any]) -> NDArray[Any]:
        if self.cached:
            pixels = positions.gather(self.cached, offsets, final=final, edge=True)
        else:
            pixels = np.zeros((len(positions), len(offsets), *self.shape), self.dtype)
        if not self.pointers:
            return pixels
        found = positions.gather(self.pointers, offsets, final=final, edge=True)
        parts = positions.rows.part_of[positions.episodes, None, None].repeat(len(offsets), axis=1)
        pointers = np.concatenate([found, parts], axis=2)
        for layout, where, _ in positions.by_layout():
            if (field := self._fields[layout]) and field.encoding:
                samples = np.arange(len(positions))[where].tolist()
                frames = Frames(field.encoding, field.shape, self.dtype, tuple(reels), pointers[where])
                for rows, frame in frames.each(self._size):
                    for row in rows:
                        pixels[samples[row // len(offsets)], row % len(offsets)] = frame
        return pixels


class Cameras:
    """With `is_stacked`, they lie along an axis after that of time."""

    features = ()

    def __init__(self, take: Take, selection: Selection, named: Mapping[str, Sequence[Field | None]]) -> None:
        fields = [field for own in named.values() for field in own if field]
        if odd := [field for field in fields if take.size and not is_picture(field)]:
            raise DataError(
                f"size= is for frames of [height, width] or [height, width, channels], and {odd[0].name!r} has the "
                f"shape {list(odd[0].shape)}. Leave it out."
            )
        if len(kinds := {(field.dtype, _shape(field, take.size)) for field in fields}) > 1:
            is_size = len({(dtype, shape[2:]) for dtype, shape in kinds}) == 1
            raise DataError(
                f"these frames differ: {listing(dict.fromkeys(f'{f.name} {f.dtype}{list(f.shape)}' for f in fields))}. "
                + ("Give them one size=(height, width)." if is_size else "Take each kind apart.")
            )
        self._cameras = [_Camera(name, own, take.size) for name, own in named.items()]
        self.dtype = take.dtype or fields[0].dtype
        if not np.can_cast(fields[0].dtype, self.dtype):
            raise DataError(f"dtype={self.dtype!r} cannot hold frames of {fields[0].dtype}. Choose a wider one.")
        self.is_stacked = not (isinstance(take.field, str) and take.field in named)
        self.has_final_row = all(field.role == "obs" for field in fields)
        self.present: Mask = np.array([[field is not None for field in own] for own in named.values()]).T
        """[layouts, cameras]."""
        self.step_bytes = len(named) * int(np.prod(self._cameras[0].shape)) * np.dtype(self.dtype).itemsize
        self._reels = [part.segment.frames and StoredReel.of(part.store, part.segment) for part in selection.parts]

    @property
    def columns(self) -> list[Column]:
        return [column for camera in self._cameras for column in (camera.cached, camera.pointers) if column]

    def decode_as_drawn(self) -> None:
        for camera in self._cameras:
            camera.decode_as_drawn()

    def read(self, positions: Positions, offsets: Offsets, final: bool | Mask) -> tuple[NDArray[Any], Mask | None]:
        frames = [camera.read(positions, offsets, final, self._reels) for camera in self._cameras]
        is_present = None if self.present.all() else np.asarray(self.present[positions.layouts].any(axis=1))
        return np.stack(frames, axis=2) if self.is_stacked else frames[0], is_present


def _shape(field: Field, size: Size | None) -> tuple[int, ...]:
    return (*size, *field.shape[2:]) if size else field.shape


def find_cameras(take: Take, selection: Selection) -> Cameras | None:
    """If the take names nothing but cameras. A raw tensor that is named alone is one only with `size`."""
    layouts: list[Layout] = list(selection.layouts.values())
    known: dict[str, list[Field | None]] = {}
    for number, layout in enumerate(layouts):
        for field in layout.fields:
            known.setdefault(field.name, [None] * len(layouts))[number] = field
    named: dict[str, list[Field | None]] = {}
    for pattern in [take.field] if isinstance(take.field, str) else take.field:
        matches = [pattern] if pattern in known else [name for name in known if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            return None
        named |= {name: known[name] for name in matches}
    fields = [field for own in named.values() for field in own if field]
    if take.size or any(field.encoding for field in fields):
        return Cameras(take, selection, named) if all(field.shape for field in fields) else None
    return Cameras(take, selection, named) if take.field not in known and all(map(is_picture, fields)) else None


def fits_cache(selection: Selection, columns: Iterable[Column]) -> bool:
    """Whether all these columns' files can be kept at once, within the limit and on the disk."""
    folder, files = cache_folder(), {file for column in columns for file in column_files(selection, column)[0] if file}
    free, scratch = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free, scratch_room(files)
    if sum(file.room for file in files) + scratch > (given_limit() or default_limit(folder)):
        return False
    missing = sum(file.room for file in files if not path_of(folder, file).exists())
    return not missing or missing + scratch <= free
