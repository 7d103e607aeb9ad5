"""Errors, and the helpers that keep their wording uniform."""

import difflib
import importlib
import numbers
from collections.abc import Iterable
from typing import Any


class DataError(ValueError):
    """A file, lake or saved state cannot be used as it is. The message names the cause and the way out."""

    report: Any = None
    """When `ingest` raises: the `IngestReport`, since the good files were committed."""


class MissingExtraError(ImportError):
    """An optional package is not installed."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.split('.')[0]}. Install it: pip install 'trajlake[{extra}]' "
            f"(in a checkout: pip install '.[{extra}]')"
        ) from error


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names joined for a message, cut short when there are many."""
    items = [str(name) for name in names]
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return (", ".join(items[:most]) + rest) or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unknown_name(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    choices = list(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"No {what} {name!r}.{hint} Choose from: {listing(choices, 20)}."


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value` as an int, refusing bools, floats and anything outside these bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name}={int(value):,} is over the limit of {most:,}.")
    return int(value)


def discount_factor(gamma: float) -> float:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must lie between 0 and 1, not {gamma!r}.")
    return float(gamma)


def check_version(subject: str, found: object, *readable: int) -> None:
    if found not in readable:
        raise DataError(
            f"{subject} has format version {found}, and this trajlake reads version {listing(readable)}. "
            "Upgrade trajlake."
        )


def optional_number(name: str, value: object, least: int = 1, most: int | None = None) -> int | None:
    return None if value is None else whole_number(name, value, least, most)
