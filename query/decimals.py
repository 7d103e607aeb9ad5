"""Narrow floats as the float64 numbers that they print as."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..schema.arrays import Floats

_BLOCK = 1 << 14  # Values that stay in the processor's cache.


def _scales() -> Floats:
    """By a float32's exponent bits, the power of ten whose reciprocal is the least above the spacing of such floats.

    NaN where a float64 does not hold it, or ten times it, exactly.
    """
    digits = np.ceil((150 - np.arange(256)) * np.log10(2)) - 1
    scales = np.where((digits >= 0) & (digits <= 21), 10.0**digits, np.nan)
    scales[[0, *range(150, 159)]] = 1  # Zero, and whole numbers up to 2**32, such as a meter's, stay as they are.
    return np.tile(scales, 2)


_SCALES = _scales()


def as_printed(values: NDArray[Any]) -> Floats:
    """The float32 for 3.1 becomes the float64 for 3.1, where a cast gives 3.0999999. Cast back, each is what it was.

    So sums have 64 bits, and `x = 3.1` holds. Going through text gives the same, and takes far longer.
    """
    if values.dtype != np.float32:
        return _through_text(values)
    wide = np.empty(len(values))
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), _BLOCK):
            wide[start : start + _BLOCK] = _shortest(values[start : start + _BLOCK])
    return wide


def _shortest(values: NDArray[np.float32]) -> Floats:
    """At most one multiple of the scale's reciprocal rounds to a value. If none does, one with a digit more does."""
    scales, wide = _SCALES.take((values.view(np.uint32) >> 23).astype(np.intp)), values.astype(np.float64)
    found = _rounded(wide, scales)
    if (is_off := found.astype(np.float32) != values).any():
        scales *= 1 + 9 * is_off.view(np.uint8)
        found = _rounded(wide, scales)
        if len(rest := np.flatnonzero(found.astype(np.float32) != values)):
            found[rest] = values[rest]
            rest = rest[np.isfinite(values[rest])]
            found[rest] = _through_text(values[rest])
    return found


def _rounded(values: Floats, scales: Floats) -> Floats:
    scaled = values * scales
    return np.divide(np.rint(scaled, out=scaled), scales, out=scaled)


def _through_text(values: NDArray[Any]) -> Floats:
    distinct, places = np.unique(values, return_inverse=True)
    return distinct.astype(str).astype(np.float64)[places]
