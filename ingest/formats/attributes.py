"""What a file says of a whole episode, such as `success` or its task, as labels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...schema.labels import Label, is_reserved
from ..arrays import as_text

_LONGEST_TEXT = 1_000
"""Longer text is a document, such as the simulator's model that robomimic keeps with each episode."""
_COUNTS = ("num_samples", "total_steps", "num_steps", "length")
"""The lake counts steps itself."""


def as_labels(attributes: Mapping[Any, Any]) -> tuple[dict[str, Label], list[str]]:
    """The single values among `attributes`, and a note on each of the others."""
    labels: dict[str, Label] = {}
    notes = []
    for key, value in attributes.items():
        name = as_text(key)
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, bytes | str):
            value = as_text(value)
        if name in _COUNTS or value is None or (isinstance(value, float) and not math.isfinite(value)):
            continue
        if not isinstance(value, Label) or (isinstance(value, int) and abs(value) >= 2**63):
            notes.append(f"left out: the attribute {name!r}, which a label cannot hold")
        elif isinstance(value, str) and len(value) > _LONGEST_TEXT:
            notes.append(f"left out: the attribute {name!r}, which is too long for a label")
        else:
            labels[f"source_{name.lstrip('_')}" if is_reserved(name) else name] = value
    return labels, notes
