"""The finer rules of a plan: all that ingest may work out about a file, and that has no option of its own."""

import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from ...schema.errors import listing, unknown_name
from .clocks import ClockRules
from .datasets import DatasetRules
from .logs import LogRules
from .rows import RowRules
from .tables import TableRules


@dataclass(frozen=True)
class Rules(RowRules, ClockRules, TableRules, DatasetRules, LogRules):
    """None is undecided: `infer` then works it out, and `cut` does nothing special.

    A rule is a bool, a number, a str or a Literal of those. docs/inference.md has a row for each.
    """

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Rules":
        """Checked. A value may be spelt as text, as on the command line."""
        return Rules(**{name: _checked(name, value) for name, value in given.items()})

    def decided(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@cache
def _kinds() -> dict[str, Any]:
    return {name: typing.get_args(hint)[0] for name, hint in typing.get_type_hints(Rules).items()}


def _checked(name: str, value: Any) -> Any:
    if name not in _kinds():
        raise ValueError(unknown_name("rule", name, _kinds()))
    kind, text = _kinds()[name], str(value).lower()
    if value is None or (kind is str and isinstance(value, str)):
        return value
    if kind is int and text.removeprefix("-").isdecimal():
        return int(text)
    if kind is float and re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d+)?|inf", text):
        return float(text)
    choices = (True, False) if kind is bool else typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
    spellings = {str(choice).lower(): choice for choice in choices}
    if text in spellings:
        return spellings[text]
    wanted = f"one of {listing(spellings)}" if choices else {str: "text", int: "a whole number"}.get(kind, "a number")
    raise ValueError(f"The rule {name} must be {wanted}, not {value!r}.")
