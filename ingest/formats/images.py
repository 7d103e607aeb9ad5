"""Frames that a dataset stores as JPEG, PNG or TIFF bytes."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError, require
from ..arrays import Arrays, LazyArray
from ..options import Limits
from ..questions import as_flags


def add_frames(arrays: Arrays, name: str, frames: Sequence[Any], limits: Limits) -> None:
    """Adds [frames, height, width, ...], decoded as they are read, or else the cause why they cannot be."""
    pillow = require("PIL.Image", "images", "Decoding frames")
    way_out = f"Leave it out: {as_flags({'keys': {'ignore': name}})}"
    try:
        first = _decoded(pillow, frames[0])
    except DataError as error:
        arrays.unreadable[name] = f"{error} {way_out}"
        return
    limits.check_bytes(len(frames) * math.prod(first.shape) * first.itemsize)

    def read(where: tuple[Any, ...]) -> NDArray[Any]:
        try:
            decoded = [_decoded(pillow, frame) for frame in frames[where[0]]]
        except DataError as error:
            raise DataError(f"{name!r} {error} {way_out}") from None
        if any((frame.shape, frame.dtype) != (first.shape, first.dtype) for frame in decoded):
            raise DataError(f"{name!r} holds frames of several sizes or depths. {way_out}")
        return np.stack(decoded)

    arrays.fields[name] = LazyArray((len(frames), *first.shape), first.dtype, read)


def _decoded(pillow: Any, frame: Any) -> NDArray[Any]:
    try:
        image = pillow.open(io.BytesIO(bytes(frame)), formats=("JPEG", "PNG", "TIFF"))
        # Pillow has no mode for several channels of 16 bits, and keeps the upper 8 of each.
        bits = image.tag_v2.get(258, ()) if image.format == "TIFF" else ()
        if len(image.getbands()) > 1 and (16 in bits or any(";16" in str(tile[3]) for tile in image.tile)):
            raise DataError("holds frames with several channels of 16 bits, which cannot be decoded without loss.")
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)
    except (OSError, TypeError):
        raise DataError("holds a frame that is cut short, or is not JPEG, PNG or TIFF.") from None
