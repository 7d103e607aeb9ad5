"""How encoded frames lie in a file, and how they are copied to another. docs/format.md describes it.

A reel is a run of packets in the order of decoding. A frame is found by its pointer: the bytes from its key frame's
packet to its own, which is the last of them.
"""

import json
import struct
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from .arrays import Indices
from .checksums import crc32
from .errors import DataError

HEADER = struct.Struct("<III")
"""Before each packet: its size, its CRC-32 xor its mark, and that mark, which is `2 * place + is_key`."""
SETUP, START, STOP, CHECKSUM, REEL = range(5)
"""The columns of a pointer. `REEL` is not stored. A pointer of zeros stands for a black frame."""
POINTER_WIDTH = REEL
NO_SETUP = -1
READ_BYTES = 4 << 20


class Reel(Hashable, Protocol):
    @property
    def name(self) -> str: ...

    def read(self, start: int, stop: int) -> bytes: ...


@dataclass(frozen=True, eq=False)
class MemoryReel:
    name: str
    content: bytes

    def read(self, start: int, stop: int) -> bytes:
        return self.content[start:stop]


class Packet(NamedTuple):
    """`stop` is where it ends in its reel, and `place` counts in the order of display."""

    payload: memoryview
    stop: int
    place: int
    is_key: bool


class Setup(NamedTuple):
    """What a video's decoder must be told. `colours` are FFmpeg's numbers for range, matrix, primaries and transfer."""

    codec: str
    width: int
    height: int
    pixel_format: str
    colours: tuple[int, ...]
    frame_rate: float
    extradata: bytes

    def packed(self) -> bytes:
        payload = json.dumps(self[:-1]).encode() + b"\n" + self.extradata
        return header(len(payload), crc32(payload)) + payload


def header(size: int, checksum: int, place: int = 0, is_key: bool = True) -> bytes:
    mark = 2 * place + is_key
    return HEADER.pack(size, checksum ^ mark, mark)


def damaged_frames(reel: Reel) -> DataError:
    return DataError(
        f"{reel.name} is damaged: a frame does not match its checksum. Restore it from a copy, or run trajlake verify "
        "for the way out."
    )


def packets(reel: Reel, content: bytes | memoryview, start: int, stop: int) -> Iterator[Packet]:
    """Those in `content`, which was read from these bytes of the reel. Each is checked."""
    view, at = memoryview(content), 0
    while at < stop - start:
        if len(view) < at + HEADER.size:
            raise damaged_frames(reel)
        size, checksum, mark = HEADER.unpack_from(view, at)
        payload, at = view[at + HEADER.size : at + HEADER.size + size], at + HEADER.size + size
        if not size or crc32(payload) ^ mark != checksum:
            raise damaged_frames(reel)
        yield Packet(payload, start + at, mark >> 1, bool(mark & 1))


def read_setup(reel: Reel, at: int) -> Setup:
    stop = at + HEADER.size + int.from_bytes(reel.read(at, at + 4), "little")
    described, _, extradata = bytes(next(packets(reel, reel.read(at, stop), at, stop)).payload).partition(b"\n")
    codec, width, height, pixel_format, colours, frame_rate = json.loads(described)
    return Setup(codec, width, height, pixel_format, tuple(colours), frame_rate, extradata)


_remembered_setup = lru_cache(maxsize=1024)(read_setup)


def setup_of(reel: Reel, at: int) -> Setup:
    """Remembered only for a lake's file, where it would cost two requests for each sample."""
    return _remembered_setup(reel, at) if getattr(reel, "is_stored", False) else read_setup(reel, at)


def by_reel(reels: Sequence[Reel], pointers: Indices) -> Iterator[tuple[Reel, Indices]]:
    """Each reel that is used, and the rows that point into it, in the order of its bytes."""
    rows = np.flatnonzero(pointers[:, STOP])
    rows = rows[np.lexsort(pointers[rows][:, [STOP, START, REEL]].T)]
    for own in np.split(rows, np.flatnonzero(np.diff(pointers[rows, REEL])) + 1) if len(rows) else ():
        yield reels[pointers[own[0], REEL]], own


def stretches(pointers: Indices) -> tuple[Indices, Indices, Indices]:
    """Of pointers in the order of `by_reel`: the starts and stops of the unbroken stretches of bytes that they need,
    and the stretch of each."""
    reach = np.maximum.accumulate(pointers[:, STOP])
    is_first = np.append(True, pointers[1:, START] > reach[:-1])
    return pointers[is_first, START], reach[np.append(is_first[1:], True)], is_first.cumsum() - 1


class ReelWriter:
    """Appends the packets that frames need, and no others. `setups` says where the sink has each, and is updated."""

    def __init__(self, sink: IO[Any], setups: dict[Setup, int]) -> None:
        self.sink, self.size, self._setups = sink, sink.tell(), setups

    def add(self, reels: Sequence[Reel], pointers: Indices) -> Indices:
        """The same frames' pointers into the new reel."""
        moved = np.zeros_like(pointers)
        for reel, rows in by_reel(reels, pointers):
            own = pointers[rows]
            setups, which = np.unique(own[:, SETUP], return_inverse=True)
            own[:, SETUP], own[:, REEL] = np.array([self._setup(reel, at) for at in setups.tolist()])[which], 0
            starts, stops, owners = stretches(own)
            shifts, ends = self.size + np.cumsum(stops - starts) - stops, np.unique(own[:, STOP])
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
                while start < stop:
                    end = int(ends[ends.searchsorted(min(start + READ_BYTES, stop))])
                    self._copy(reel, start, end)
                    start = end
            own[:, [START, STOP]] += shifts[owners, None]
            moved[rows] = own
        return moved

    def _setup(self, reel: Reel, at: int) -> int:
        if at == NO_SETUP:
            return at
        if (setup := setup_of(reel, at)) not in self._setups:
            self._setups[setup] = self.size
            self.size += self.sink.write(setup.packed())
        return self._setups[setup]

    def _copy(self, reel: Reel, start: int, stop: int) -> None:
        # Checked, or damage would pass into a new file with a sound hash.
        for _ in packets(reel, content := reel.read(start, stop), start, stop):
            pass
        self.size += self.sink.write(content)
