"""What the loader refuses at once, and what its float32 arrays cannot tell apart."""

import warnings
from collections.abc import Iterable

import numpy as np

from ..query import Lake
from ..schema.errors import listing
from ..schema.layout import Field, qualified
from .columns import Column

MOST_STEPS = 10_000_000
"""Of a window, a horizon, a take or a transition."""
MOST_IDS = 1 << 24
"""Bins, tokens, feature ids and zones. Bins are worked out in float32, which counts exactly up to here."""
MOST_BATCH_BYTES = 16 << 30
LARGEST_VALUE = 1e38
"""Of an action, and of an observation's range: the difference of any two must be a float32."""


def check_batch(samples: int, sample_bytes: int) -> None:
    if samples * sample_bytes > MOST_BATCH_BYTES:
        raise ValueError(
            f"A batch of {samples:,} would take {samples * sample_bytes / 2**30:,.0f} GiB, over the limit of "
            f"{MOST_BATCH_BYTES >> 30} GiB. Lower the length, the batch size or max_tokens."
        )


def is_wide(field: Field) -> bool:
    """Whether float32 may round its values."""
    return not np.can_cast(field.dtype, np.float32)


def warn_if_coarse(lake: Lake, columns: Iterable[Column]) -> None:
    """Such as a meter's reading, or seconds since 1970: large values that change by little."""
    narrowed = [
        (field, layout)
        for column in columns
        for group, layout in zip(column.groups, lake.layouts, strict=True)
        if group and group.dtype == "float32"
        for field in group.fields
        if is_wide(field) and field.role != "reward" and not field.shape
    ]
    rows, coarse = {row[0]: row[1:] for row in lake.stats().table.rows() if row[1]} if narrowed else {}, {}
    for field, layout in narrowed:
        count, _, std, low, high = rows.get(qualified(field.name, layout)) or rows.get(field.name) or (0,) * 5
        resolution = max(-low, high) * 2.0**-23
        if high - low > 1e-3 and (resolution > std / 100 or resolution > max(1, (high - low) / count)):
            coarse[field.name] = f"{field.name} (near {max(low, high, key=abs):.3g}, in steps of {resolution:.2g})"
    if coarse:
        warnings.warn(
            f"float32 cannot tell the values of {listing(coarse.values(), 4)} apart. Read them with "
            f"Take({next(iter(coarse))!r}, ..., dtype='float64'), or with scale='standard'.",
            stacklevel=5,
        )
