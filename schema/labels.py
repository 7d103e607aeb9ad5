"""Labels: the columns of the episode table that are the user's own."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .errors import DataError

Label = str | int | float | bool

BUILT_IN = ("episode_id", "layout", "source", "length", "terminated", "truncated", "weight", "step")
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
    """Whether each label holds text, numbers or bools. None stands for no value."""
    firsts = {name: next((value for value in values if value is not None), None) for name, values in labels.items()}
    return {
        name: "text" if isinstance(value, str) else "bool" if isinstance(value, bool) else "number"
        for name, value in firsts.items()
        if value is not None
    }


def merge_label_kinds(known: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Both sets of labels, provided that they can share one table."""
    merged = dict(known)
    for name, kind in new.items():
        twin = next((other for other in merged if other != name and other.casefold() == name.casefold()), None)
        if twin is not None:
            raise DataError(f"The labels {twin!r} and {name!r} differ only in letter case. Use one spelling.")
        if merged.setdefault(name, kind) != kind:
            raise DataError(f"The label {name!r} holds {merged[name]} values, not {kind}. Use another name.")
    return merged
