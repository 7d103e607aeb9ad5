"""Labels: the columns of the episode table that are the user's own."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .errors import DataError

Label = str | int | float | bool

BUILT_IN = ("episode_id", "layout", "source", "length", "terminated", "truncated", "weight", "step")
POOL, GROUP, SHARE = "__pool", "__group", "__share"
"""Hidden columns of the episodes of a balanced selection."""
WEIGHT, FAMILY = "__weight", "__family"
"""Hidden columns in which an export keeps each episode's weight, and the key of its group in a split."""
HIDDEN = (POOL, GROUP, SHARE, WEIGHT, FAMILY)
FLOAT, LARGE = "float", "large"
"""Kinds of number that cannot share a column: floats, and whole numbers that a float would round."""
_NUMBERS = {"number", FLOAT, LARGE}
_STEP_PREFIXES = ("obs_", "action_", "reward_", "extra_")


def is_reserved(name: str) -> bool:
    folded = name.casefold()
    return folded in BUILT_IN or folded.startswith(("return_", "__")) or name in ("", "*")


def check_label_names(names: Iterable[str], *, partition: bool = False) -> None:
    """Partition labels turn up among the step columns too, so they must avoid those as well."""
    for name in names:
        if not isinstance(name, str) or is_reserved(name) or (partition and name.casefold().startswith(_STEP_PREFIXES)):
            raise DataError(
                f"The label {name!r} would collide with a built-in column. Choose another name, such as 'my_{name}'."
            )


def plain_label(name: str, value: Any) -> Label:
    value = value.item() if isinstance(value, np.generic) else value
    check_label_value(name, value)
    return value


def check_label_value(name: str, value: Any) -> None:
    if not isinstance(value, Label):
        raise DataError(f"The label {name!r} is a {type(value).__name__}. Use text, a number or a bool.")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise DataError(f"The label {name!r} is too large for a 64-bit number. Give it as text.")
    if isinstance(value, str) and not value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in value):
        raise DataError(f"The label {name!r} is not valid Unicode. Repair it.")


def label_kinds(labels: Mapping[str, Iterable[Any]]) -> dict[str, str]:
    """Whether each label holds text, numbers or bools, and which kind of number. None stands for no value."""
    kinds: dict[str, str] = {}
    for name, values in labels.items():
        for kind in dict.fromkeys(_kind(value) for value in values if value is not None):
            kinds = merge_label_kinds(kinds, {name: kind})
    return kinds


def _kind(value: Any) -> str:
    if isinstance(value, (str, bool)):
        return "text" if isinstance(value, str) else "bool"
    if isinstance(value, (int, np.integer)):
        return "number" if -(2**53) <= value <= 2**53 else LARGE
    return FLOAT


def column_kind(column: pa.ChunkedArray) -> str:
    """The kind of a column of numbers."""
    if pa.types.is_floating(column.type):
        return FLOAT if column.null_count < len(column) else "number"
    extremes = pc.call_function("min_max", [column]).as_py().values()
    return LARGE if LARGE in map(_kind, extremes) else "number"


def stored_kinds(kinds: Mapping[str, str]) -> dict[str, str]:
    """As the manifest has them."""
    return {name: "number" if kind in _NUMBERS else kind for name, kind in kinds.items()}


def merge_label_kinds(known: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Both sets of labels, provided that they can share one table."""
    merged = dict(known)
    for name, kind in new.items():
        twin = next((other for other in merged if other != name and other.casefold() == name.casefold()), None)
        if twin is not None:
            raise DataError(f"The labels {twin!r} and {name!r} differ only in letter case. Use one spelling.")
        kinds = {merged.setdefault(name, kind), kind}
        if kinds == {FLOAT, LARGE}:
            raise DataError(
                f"The label {name!r} would hold both floats and whole numbers beyond 2**53, which a float rounds. "
                "Use another name for one of them."
            )
        if len(kinds) > 1 and not kinds <= _NUMBERS:
            old, given = (stored_kinds(side)[name] for side in (merged, new))
            raise DataError(f"The label {name!r} holds {old} values, not {given}. Use another name.")
        merged[name] = merged[name] if kind == "number" else kind
    return merged
