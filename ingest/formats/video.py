"""An mp4 file as a reel. Its packets are listed and checked, but not decoded, and stay in the file until copied."""

from pathlib import Path
from typing import Any

import numpy as np

from ...schema.arrays import Floats, Indices
from ...schema.checksums import crc32
from ...schema.decoding import COLOURS, MOST_PIXELS
from ...schema.errors import DataError, require
from ...schema.frames import Frames
from ...schema.layout import VIDEO
from ...schema.packets import HEADER, Setup, header
from ..options import Limits
from .images import check_frame_count
from .metadata import refuse_pointer_at


class VideoError(Exception):
    """Its text follows the video's name in a sentence."""


class Video:
    """`times` are the seconds at which its frames are shown, in order. Frames that an edit hides are not among them."""

    def __init__(self, path: Path, name: str, limits: Limits) -> None:
        self._path, self.name = path, name
        av = require("av", "video", "Reading video")
        if not path.is_file():
            raise VideoError("is missing")
        try:
            refuse_pointer_at(path, "")
        except DataError:
            raise VideoError("is a Git LFS pointer, not the video (git lfs pull fetches it)") from None
        try:
            # Naming the format keeps a playlist from opening other files or addresses.
            with av.open(
                str(path), format="mp4", options={"max_pixels": str(2 * MOST_PIXELS)}, metadata_errors="ignore"
            ) as container:
                if not container.streams.video:
                    raise VideoError("holds no video")
                stream = container.streams.video[0]
                check_frame_count(stream.frames, limits)
                self.setup, seconds = _setup(stream), float(stream.time_base)
                table = _listed(container, stream, self.setup, limits)
        except av.FFmpegError as error:
            raise VideoError(f"is cut short, damaged or not an mp4 file ({error.strerror})") from None
        self._positions, self._sizes, self._checksums, stamps, self._is_key, is_hidden = table.T
        self._head = self.setup.packed()
        self._bounds = len(self._head) + np.cumsum(np.append(0, self._sizes + HEADER.size))
        order = np.argsort(stamps, kind="stable")
        self._places = np.argsort(order)
        # A frame needs the last key frame that is shown before it. In an open group, a later one is decoded earlier.
        keys = np.maximum.accumulate(np.where(self._is_key[order], order, -1))
        is_shown = is_hidden[order] == 0
        self._own, self._keys = order[is_shown], keys[is_shown]
        self.times: Floats = stamps[self._own] * seconds

    def frames(self, first: int, stop: int) -> Frames:
        own, keys = self._own[first:stop], self._keys[first:stop]
        if ((keys < 0) | (keys > own)).any():
            raise VideoError("is damaged: it has frames with no key frame before them")
        sums = np.cumsum(np.append(0, self._checksums))
        checksums = (sums[own + 1] - sums[keys] + crc32(self.setup.extradata)) & 0xFFFFFFFF
        pointers = np.stack(np.broadcast_arrays(0, self._bounds[keys], self._bounds[own + 1], checksums, 0), axis=1)
        return Frames(VIDEO, (self.setup.height, self.setup.width, 3), np.dtype(np.uint8), (self,), pointers)

    def read(self, start: int, stop: int) -> bytes:
        if start < len(self._head):
            return self._head[start:stop]
        chosen, parts = slice(*self._bounds.searchsorted([start, stop])), list[bytes]()
        columns = (self._positions, self._sizes, self._checksums, self._places, self._is_key)
        with self._path.open("rb") as file:
            for position, size, checksum, place, is_key in zip(*(c[chosen].tolist() for c in columns), strict=True):
                file.seek(position)
                parts += header(size, checksum, place, is_key), file.read(size)
        return b"".join(parts)


def _setup(stream: Any) -> Setup:
    context = stream.codec_context
    if context is None:
        raise VideoError("has a codec that PyAV cannot decode")
    if context.width * context.height > MOST_PIXELS:
        raise VideoError(
            f"has frames of {context.width:,} x {context.height:,}, over the limit of {MOST_PIXELS:,} pixels"
        )
    if not (context.width and context.height and context.pix_fmt):
        raise VideoError("is damaged: its first frames cannot be decoded")
    colours, rate = tuple(int(getattr(context, name)) for name in COLOURS), float(stream.guessed_rate or 0)
    name, extradata = context.codec.canonical_name, context.extradata or b""
    return Setup(name, context.width, context.height, context.pix_fmt, colours, rate, extradata)


def _listed(container: Any, stream: Any, setup: Setup, limits: Limits) -> Indices:
    """A row for each packet, in the order of decoding."""
    rows, width, count = [], _nal_width(setup), len(stream.index_entries)
    for packet in container.demux(stream):
        if not packet.size:
            continue
        content = memoryview(packet)
        starts = _nal_starts(content, width) if width else []
        is_sound = bool(starts) if width else setup.codec != "av1" or _is_chain_of_obus(content)
        if packet.is_corrupt or packet.pts is None or not is_sound:
            raise VideoError(f"is cut short or damaged, at its packet {len(rows):,}")
        is_key = packet.is_keyframe and (setup.codec != "h264" or _is_intra(content, starts))
        rows.append((packet.pos, packet.size, crc32(content), packet.pts, is_key, packet.is_discard))
    check_frame_count(len(rows), limits)
    if len(rows) < max(count, 1):
        raise VideoError(f"is cut short: it has {len(rows):,} of its {count:,} packets")
    return np.array(rows, np.int64)


def _nal_width(setup: Setup) -> int:
    """The bytes that give each unit's size in H.264 and HEVC, or else 0."""
    place = {"h264": 4, "hevc": 21}.get(setup.codec, len(setup.extradata))
    return (setup.extradata[place] & 3) + 1 if place < len(setup.extradata) and setup.extradata[0] == 1 else 0


def _nal_starts(content: memoryview, width: int) -> list[int]:
    """Empty unless the packet is a whole chain of units, which damage mostly breaks."""
    starts, at = [], 0
    while at < len(content) and (size := int.from_bytes(content[at : at + width])):
        starts.append(at + width)
        at += width + size
    return starts if at <= len(content) and not any(content[at:]) else []


def _is_intra(content: memoryview, starts: list[int]) -> bool:
    """H.264 with intra refresh marks frames as key frames from which the picture only heals over time."""
    first = next((at for at in starts if content[at] & 0x1F in (1, 5) and at + 1 < len(content)), None)
    # A slice's header begins with its place, 0, and its type, 2 or 7 if it is intra, in exponential Golomb codes.
    return first is None or content[first] & 0x1F == 5 or content[first + 1] == 0x88 or content[first + 1] >> 4 == 0xB


def _is_chain_of_obus(content: memoryview) -> bool:
    at = 0
    while at < len(content):
        first = content[at]
        if first & 0x81 or not first >> 3:  # The forbidden and reserved bits, and the reserved type.
            return False
        if not first & 2:  # Only the last unit may go without a size.
            return True
        at, size = at + 1 + (first >> 2 & 1), 0
        for shift, byte in enumerate(content[at : at + 8]):
            at, size = at + 1, size | (byte & 0x7F) << 7 * shift
            if byte < 0x80:
                break
        at += size
    return at == len(content)
