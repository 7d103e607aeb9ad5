"""What the loader refuses at once."""

import numpy as np

from ..schema.layout import Field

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
