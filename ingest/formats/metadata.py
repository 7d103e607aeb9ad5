"""The small files that describe a dataset, and the pointers that Git LFS leaves in place of any file."""

import json
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from ...schema.errors import DataError
from .blame import blaming_the_file

T = TypeVar("T")

POINTER = b"version https://git-lfs"
_LONGEST_POINTER = 1024


def refuse_pointer(start: bytes, subject: str = "it") -> None:
    if start.startswith(POINTER):
        raise DataError(f"{subject} is a Git LFS pointer, not the data. Fetch it: git lfs pull")


def refuse_pointer_at(path: Path, subject: str) -> None:
    if path.is_file() and path.stat().st_size < _LONGEST_POINTER:
        refuse_pointer(path.read_bytes(), subject)


def read_metadata(path: Path, parse: Callable[[bytes], T] = json.loads) -> T:
    """Errors name this file, since they are reported for the source that it describes."""
    try:
        with blaming_the_file("what its name says"):
            refuse_pointer(content := path.read_bytes())
            return parse(content)
    except DataError as error:
        raise DataError(f"{path.parent.name}/{path.name}: {error}") from None


def count_in(metadata: Any, name: str) -> int:
    """A count that the metadata gives, or else 0."""
    value = metadata.get(name) if isinstance(metadata, dict) else None
    return int(value) if isinstance(value, Integral) else 0


def missing(described_by: str) -> str:
    """The cause for a file that `Format.promised` names."""
    return f"it is missing, but {described_by} lists it. Copy or download the whole dataset."
