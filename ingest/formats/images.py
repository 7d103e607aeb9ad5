"""Frames that a dataset stores as JPEG, PNG or TIFF bytes. They are kept as they are."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...schema.checksums import crc32
from ...schema.decoding import MOST_PIXELS, open_picture, pixels_of
from ...schema.errors import DataError, require
from ...schema.frames import Frames
from ...schema.layout import PICTURES
from ...schema.packets import HEADER, NO_SETUP, MemoryReel, header
from ..arrays import Arrays
from ..options import Limits
from ..questions import as_flags

_JPEG_END = b"\xff\xd9"
_TOO_LARGE = f"holds frames of more pixels than the limit of {MOST_PIXELS:,}."


def add_frames(arrays: Arrays, name: str, frames: Sequence[Any], limits: Limits) -> None:
    """Adds [frames, height, width, ...], or else the cause why they cannot be read."""
    check_frame_count(len(frames), limits)
    try:
        added: Any = _kept(name, frames, limits)
        arrays.fields[name] = added
    except _UnusableError as error:
        arrays.unreadable[name] = f"{error} Leave it out: {as_flags({'keys': {'ignore': name}})}"


def check_frame_count(count: int, limits: Limits) -> None:
    if count > limits.rows:
        raise DataError(
            f"a camera has {count:,} frames, over the limit of {limits.rows:,}. If that is right, raise --max-rows "
            "(limits=Limits(rows=...))."
        )


class _UnusableError(Exception):
    pass


def _kept(name: str, frames: Sequence[Any], limits: Limits) -> Frames:
    pillow = require("PIL.Image", "images", "Decoding frames")
    try:
        with warnings.catch_warnings(action="error", category=pillow.DecompressionBombWarning):
            contents = list(map(bytes, frames))
            if len(set(map(_checked, contents))) > 1:
                raise _UnusableError("holds frames of several sizes or depths.")
            first = pixels_of(open_picture(contents[0]))
    except (pillow.DecompressionBombWarning, pillow.DecompressionBombError):
        raise _UnusableError(_TOO_LARGE) from None
    except (OSError, TypeError, SyntaxError):
        raise _UnusableError("holds a frame that is cut short, or is not JPEG, PNG or TIFF.") from None
    limits.check_bytes(first.nbytes)
    checksums, sizes = list(map(crc32, contents)), np.array(list(map(len, contents))) + HEADER.size
    records = (part for c, checksum in zip(contents, checksums, strict=True) for part in (header(len(c), checksum), c))
    pointers = np.stack(np.broadcast_arrays(NO_SETUP, sizes.cumsum() - sizes, sizes.cumsum(), checksums, 0), axis=1)
    return Frames(
        PICTURES, first.shape, first.dtype.newbyteorder("="), (MemoryReel(repr(name), b"".join(records)),), pointers
    )


def _checked(content: bytes) -> tuple[Any, ...]:
    """The frame's size and mode. It is decoded only where nothing cheaper shows that it is whole."""
    image = open_picture(content)
    if image.width * image.height > MOST_PIXELS:
        raise _UnusableError(_TOO_LARGE)
    # Pillow has no mode for several channels of 16 bits, and keeps the upper 8 of each.
    bits = image.tag_v2.get(258, ()) if image.format == "TIFF" else ()
    if len(image.getbands()) > 1 and (16 in bits or any(";16" in str(tile[3]) for tile in image.tile)):
        raise _UnusableError("holds frames with several channels of 16 bits, which cannot be decoded without loss.")
    if image.format == "PNG":
        image.verify()
    elif not (image.format == "JPEG" and content.endswith(_JPEG_END)):
        image.load()
    return image.size, "RGB" if image.mode == "P" else image.mode
