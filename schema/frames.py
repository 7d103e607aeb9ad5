"""`Frames`: a camera's column in memory, which stays encoded until its pixels are asked for."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from .arrays import Indices
from .decoding import Size, decoded
from .layout import Field
from .packets import CHECKSUM, POINTER_WIDTH, REEL, MemoryReel, Reel, ReelWriter

_ITERATED_BYTES = 64 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Frames(NDArrayOperatorsMixin):
    """Stands for a read-only array [T, *frame_shape]. `frames[t]` decodes one frame, and `np.asarray(frames)` all.

    Slices, lists of rows, `frames[t, ...]` and concatenations stay encoded. Anything else decodes.
    """

    encoding: str
    frame_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    reels: tuple[Reel, ...]
    pointers: Indices
    """[T, 5], or [5] for a single frame."""

    @staticmethod
    def stored(field: Field, reel: Reel, pointers: Indices) -> "Frames":
        """From pointers as a lake has them."""
        return Frames(field.encoding, field.shape, np.dtype(field.dtype), (reel,), np.pad(pointers, [(0, 0), (0, 1)]))

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.pointers.shape[:-1], *self.frame_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def checksums(self) -> Indices:
        """By frame, of the packets that it is decoded from."""
        return self.pointers[..., CHECKSUM]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Frames({self.encoding}, {self.dtype}{list(self.shape)})"

    def __getitem__(self, where: Any) -> Any:
        if self.pointers.ndim == 1:
            return replace(self, pointers=self.pointers[None]) if where is None else self.decode()[where]
        rows, *rest = where if isinstance(where, tuple) and where else (where,)
        is_one, stays = isinstance(rows, int | np.integer), len(rest) == 1 and rest[0] is ...
        if not (is_one or isinstance(rows, slice) or (np.ndim(rows) == 1 and not rest)):
            return self.decode()[where]
        chosen = replace(self, pointers=self.pointers[rows])
        if stays or not (is_one or rest):
            return chosen
        return chosen.decode()[None][(0, *rest)] if is_one else chosen.decode()[(slice(None), *rest)]

    def __setitem__(self, where: Any, value: Any) -> None:
        raise TypeError("Encoded frames are read-only. Edit a decoded copy: columns[name] = np.array(columns[name])")

    def __iter__(self) -> Iterator[NDArray[Any]]:
        if self.pointers.ndim == 1:
            return iter(self.decode())
        count = max(1, _ITERATED_BYTES // (math.prod(self.frame_shape) * self.dtype.itemsize))
        return (frame for first in range(0, len(self), count) for frame in self[first : first + count].decode())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'Frames' object has no attribute {name!r}")
        return getattr(self.decode(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self.decode().astype(dtype or self.dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Frames) for target in options.get("out", ())):
            del options["out"]  # So `frames //= 2` gives a new array.
        return getattr(ufunc, method)(*_plain(inputs), **options)

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, options: dict[str, Any]) -> Any:
        if function is np.concatenate and len(args) == 1 and not options and all(map(self._can_join, args[0])):
            return _joined(args[0])
        if function in (np.shape, np.ndim) and args:
            return getattr(self, function.__name__)
        return function(*_plain(args), **{name: _plain(value) for name, value in options.items()})

    def _can_join(self, other: object) -> bool:
        kind = self.encoding, self.frame_shape, self.dtype, 2
        return isinstance(other, Frames) and (other.encoding, other.shape[1:], other.dtype, other.pointers.ndim) == kind

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self if dtype == self.dtype else self.decode().astype(dtype, **options)

    def each(self, size: Size | None = None) -> Iterator[tuple[list[int], NDArray[Any]]]:
        """Each frame once, in the order that is cheapest, with its rows. Black frames are left out."""
        return decoded(self.reels, self.pointers.reshape(-1, REEL + 1), self.frame_shape, size)

    def decode(self, size: Size | None = None) -> NDArray[Any]:
        """All frames, resized to (height, width) if that is given."""
        shape = (*size, *self.frame_shape[2:]) if size else self.frame_shape
        pixels = np.zeros((self.checksums.size, *shape), self.dtype)
        for rows, frame in self.each(size):
            for row in rows:
                pixels[row] = frame
        return pixels.reshape(*self.pointers.shape[:-1], *shape)

    def in_memory(self) -> "Frames":
        """The same frames, which no longer need their files."""
        if all(isinstance(reel, MemoryReel) for reel in self.reels):
            return self
        pointers = ReelWriter(sink := io.BytesIO(), {}).add(self.reels, self.pointers)
        return replace(self, reels=(MemoryReel(self.reels[0].name, sink.getvalue()),), pointers=pointers)


def _joined(parts: Sequence[Frames]) -> Frames:
    numbers: dict[Reel, int] = {}
    pointers = [part.pointers.copy() for part in parts]
    for part, own in zip(parts, pointers, strict=True):
        own[:, REEL] = np.array([numbers.setdefault(reel, len(numbers)) for reel in part.reels])[own[:, REEL]]
    return replace(parts[0], reels=tuple(numbers), pointers=np.concatenate(pointers))


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.decode() if isinstance(value, Frames) else value


def identity(values: Any) -> NDArray[Any]:
    """What tells a column's rows apart without decoding any."""
    return values.checksums if isinstance(values, Frames) else values


def blank(field: Field, count: int) -> Any:
    """So many rows of zeros, as this column is held."""
    if field.encoding:
        return Frames.stored(field, MemoryReel("", b""), np.zeros((count, POINTER_WIDTH), np.int64))
    return np.zeros((count, *field.shape), field.dtype)
