"""Checking a file's first bytes against the format that its name, or the user, says it has."""

from collections.abc import Mapping
from pathlib import Path

from ...schema.errors import DataError
from ..arrays import NotTrajectoriesError
from .base import Format


def confirmed_format(
    path: Path, by_name: Format | None, formats: Mapping[str, Format], asked_for: str | None, is_named: bool
) -> Format:
    with path.open("rb") as file:
        start = file.read(64)
    if cause := _no_data(start):
        raise (DataError if by_name else NotTrajectoriesError)(cause)
    fitting = [format.name for format in formats.values() if start.startswith(format.signatures or ())]
    chosen, asked = by_name, formats.get(asked_for or "")
    if asked and asked.companions:
        raise NotTrajectoriesError(
            f"it is not part of a {asked.name} dataset. Give the dataset's folder, or drop --format."
        )
    if asked and (is_named or asked.name in fitting or (asked.signatures == () and not by_name)):
        chosen = asked
    if chosen is None and fitting and not asked:
        chosen = formats[fitting[0]]
    if chosen is None:
        names = ", ".join(name for name, format in formats.items() if not format.companions)
        raise NotTrajectoriesError(f"its format is unknown. Name it with --format: one of {names}.")
    if fitting and chosen.signatures is not None and chosen.name not in fitting:
        raise DataError(
            f"it is mislabelled: it holds {fitting[0]}, not {chosen.name}. Rename it, or pass --format {fitting[0]}."
        )
    return chosen


def _no_data(start: bytes) -> str | None:
    if not start:
        return "the file is empty. Write it again, or delete it."
    if start.startswith(b"\x93NUMPY"):
        return "it is a single .npy array. Save observations and actions together with numpy.savez."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the data. Fetch it: git lfs pull"
    return None
