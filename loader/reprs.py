"""Showing what a dataset gives."""

from collections.abc import Mapping
from typing import Any


def described(sample: Mapping[str, Any]) -> str:
    """Each key with its dtype and shape. The masks of other keys are left out."""
    shown = {k: v for k, v in sample.items() if not (k.endswith("_mask") and k.removesuffix("_mask") in sample)}
    return ", ".join(
        f"{name} str" if isinstance(value, str) else f"{name} {value.dtype}{list(value.shape) or ''}"
        for name, value in shown.items()
    )
