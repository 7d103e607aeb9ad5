"""Frames that a dataset stores as JPEG, PNG or TIFF bytes."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError, require
from ..arrays import LazyArray, key_flag
from ..options import Limits


def decoded_frames(name: str, frames: Sequence[Any], limits: Limits) -> LazyArray:
    """[frames, height, width, ...], decoded as they are read."""
    pillow = require("PIL.Image", "images", "Decoding frames")

    def decode(frame: Any) -> NDArray[Any]:
        try:
            return np.asarray(pillow.open(io.BytesIO(bytes(frame)), formats=("JPEG", "PNG", "TIFF")))
        except (OSError, TypeError):
            raise DataError(
                f"{name!r} holds a frame that is not JPEG, PNG or TIFF. Leave it out: {key_flag('ignore', name)}"
            ) from None

    first = decode(frames[0])
    limits.check_bytes(len(frames) * math.prod(first.shape) * first.itemsize)
    return LazyArray(
        (len(frames), *first.shape), first.dtype, lambda where: np.stack(list(map(decode, frames[where[0]])))
    )
