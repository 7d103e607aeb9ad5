"""From packets to pixels: video by PyAV, and JPEG, PNG and TIFF by Pillow."""

import io
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Indices
from .errors import DataError, require
from .packets import CHECKSUM, NO_SETUP, READ_BYTES, Packet, Reel, Setup, by_reel, packets, setup_of

Size = tuple[int, int]
"""Height and width."""

MOST_PIXELS = 8192 * 8192
PICTURE_FORMATS = ("JPEG", "PNG", "TIFF")
COLOURS = ("color_range", "colorspace", "color_primaries", "color_trc")
_KEPT_DECODERS = 4  # By each thread. Videos that were encoded alike share one.
_DECODER_NAMES = {"av1": "libdav1d"}  # FFmpeg's own needs a graphics card.


@dataclass
class _Run:
    """Bytes that are decoded in one go. `wanted` gives the rows for each frame, by where its packet ends."""

    setup: int
    start: int
    stop: int
    wanted: dict[int, list[int]]


def decoded(
    reels: Sequence[Reel], pointers: Indices, shape: tuple[int, ...], size: Size | None
) -> Iterator[tuple[list[int], NDArray[Any]]]:
    """Each frame once, with the rows that point to it. `shape` is that of a frame before it is resized."""
    for reel, rows in by_reel(reels, pointers):
        setups: dict[int, Setup] = {}
        for run, own in _read(reel, _runs(pointers[rows, :CHECKSUM].tolist(), rows.tolist())):
            if run.setup == NO_SETUP:
                yield from ((run.wanted[p.stop], _picture(reel, p, shape, size)) for p in own)
                continue
            setup = setups[run.setup] = setups.get(run.setup) or setup_of(reel, run.setup)
            # Taken off the shelf while in use, as the caller may decode other frames between two of these.
            decoder = _shelf.decoders.pop(setup, None) or _Decoder(setup)
            yield from decoder.frames(reel, own, run.wanted, size)
            _shelf.put(setup, decoder)


def _runs(pointers: list[list[int]], rows: list[int]) -> list[_Run]:
    runs: list[_Run] = []
    for (setup, start, stop), row in zip(pointers, rows, strict=True):
        run = runs[-1] if runs else None
        # Open groups of pictures overlap one another, all through a video.
        if run is None or start >= run.stop or start - run.start > 8 * READ_BYTES:
            runs.append(run := _Run(setup, start, stop, {}))
        run.stop = max(run.stop, stop)
        run.wanted.setdefault(stop, []).append(row)
    return runs


def _read(reel: Reel, runs: list[_Run]) -> Iterator[tuple[_Run, Iterator[Packet]]]:
    """Runs that adjoin are read together, which saves requests."""
    first = 0
    while first < len(runs):
        start, end = runs[first].start, first + 1
        while end < len(runs) and runs[end].start == runs[end - 1].stop and runs[end].stop - start < READ_BYTES:
            end += 1
        content = memoryview(reel.read(start, runs[end - 1].stop))
        for run in runs[first:end]:
            yield run, packets(reel, content[run.start - start : run.stop - start], run.start, run.stop)
        first = end


class _Decoder:
    """It starts no threads, so it survives a fork."""

    def __init__(self, setup: Setup) -> None:
        self._av, self._setup = require("av", "video", "Decoding video"), setup
        try:
            context = self._av.CodecContext.create(_DECODER_NAMES.get(setup.codec, setup.codec), "r")
        except ValueError:
            raise DataError(f"This build of PyAV cannot decode {setup.codec}. Install its wheel from PyPI.") from None
        context.width, context.height, context.extradata = setup.width, setup.height, setup.extradata or None
        for name, value in zip(COLOURS, setup.colours, strict=True):
            setattr(context, name, value)
        context.thread_count, context.options = 1, {"max_pixels": str(2 * MOST_PIXELS)}
        self._context = context
        self._scaler, self._converter = (self._av.video.reformatter.VideoReformatter() for _ in range(2))

    def frames(
        self, reel: Reel, run: Iterator[Packet], wanted: dict[int, list[int]], size: Size | None
    ) -> Iterator[tuple[list[int], NDArray[Any]]]:
        own, left = (self._setup.height, self._setup.width), dict(wanted)
        try:
            for frame in self._all(run):
                if frame.pts in left and not frame.is_corrupt and (frame.height, frame.width) == own:
                    yield left.pop(frame.pts), self._pixels(frame, size or own)
                    if not left:
                        return self._context.flush_buffers()
        except self._av.FFmpegError as error:
            raise _undecodable(reel, error.strerror) from None
        raise _undecodable(reel, "it is corrupt, or of another size")

    def _pixels(self, frame: Any, size: Size) -> NDArray[Any]:
        if size != (frame.height, frame.width):
            # BILINEAR widens its filter as it shrinks, so nothing aliases. Scaling straight to rgb24 takes nearly twice
            # as long as going by planes, and halves the colours' resolution.
            frame = self._scaler.reformat(frame, *size[::-1], "gbrp", interpolation="BILINEAR", threads=1)
        return self._converter.reformat(frame, format="rgb24", threads=1).to_ndarray()

    def _all(self, run: Iterator[Packet]) -> Iterator[Any]:
        for payload, stop, _, is_key in run:
            # A packet made from a buffer would lack the padding that decoders read into.
            packet = self._av.Packet(len(payload))
            packet.update(payload)
            packet.pts, packet.is_keyframe = stop, is_key
            yield from self._context.decode(packet)
        yield from self._context.decode(None)


class _Shelf(threading.local):
    def __init__(self) -> None:
        self.decoders: dict[Setup, _Decoder] = {}

    def put(self, setup: Setup, decoder: _Decoder) -> None:
        self.decoders[setup] = decoder
        if len(self.decoders) > _KEPT_DECODERS:
            del self.decoders[next(iter(self.decoders))]


_shelf = _Shelf()


def _undecodable(reel: Reel, cause: str) -> DataError:
    return DataError(
        f"{reel.name}: a frame cannot be decoded ({cause}). It was so in its source: mend that and ingest it with "
        "--replace, or remove the episode."
    )


def open_picture(content: bytes | memoryview) -> Any:
    """A Pillow image, of which only the header has been read."""
    return require("PIL.Image", "images", "Decoding frames").open(io.BytesIO(content), formats=PICTURE_FORMATS)


def pixels_of(image: Any) -> NDArray[Any]:
    return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def _picture(reel: Reel, packet: Packet, shape: tuple[int, ...], size: Size | None) -> NDArray[Any]:
    try:
        return resized(pixels_of(open_picture(packet.payload)).reshape(shape), size)
    except (OSError, ValueError) as error:
        raise _undecodable(reel, str(error)) from None


def resized(picture: NDArray[Any], size: Size | None) -> NDArray[Any]:
    """[height, width] or [height, width, channels], by a bilinear filter with antialiasing."""
    if size is None or size == picture.shape[:2]:
        return picture
    pillow = require("PIL.Image", "images", "Resizing frames")

    def scaled(values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(pillow.fromarray(values).resize(size[::-1], pillow.Resampling.BILINEAR))

    if picture.dtype == np.uint8 and picture.shape[2:] in ((), (3,)):
        return scaled(picture)
    channels = np.moveaxis(np.atleast_3d(picture), 2, 0).astype(np.float32, order="C")
    values = np.stack(list(map(scaled, channels)), axis=2).reshape(*size, *picture.shape[2:])
    return (values if picture.dtype.kind == "f" else values.round()).astype(picture.dtype)
