"""Checking a file's first bytes against the format that its name, or the user, says it has."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

from ...schema.errors import DataError
from ..arrays import NotTrajectoriesError
from . import compressed, csv, json_files, matlab, pt, zarr
from .base import Format
from .metadata import refuse_pointer
from .unread import unread_cause

_ZIPPED_ALONE = {"csv": csv.SUFFIXES, "json": json_files.SUFFIXES}
# Files with these names serve many ends besides trajectories, so one in a folder may hold anything.
GENERAL = ("excel", "json", "torch", "matlab", "npy-file", "zarr")


def confirmed_format(
    path: Path, by_name: Format | None, formats: Mapping[str, Format], asked_for: str | None, is_named: bool
) -> Format:
    start = compressed.first_bytes(path, 512)
    fault = DataError if by_name else NotTrajectoriesError
    if not start:
        # A log of metrics may well be empty, but any other empty file is one that was cut off.
        is_log = path.name.lower().endswith(json_files.LINES_SUFFIXES)
        raise (NotTrajectoriesError if is_log else fault)("the file is empty. Write it again, or delete it.")
    if by_name or is_named:  # Even under a general name, it may stand for steps.
        refuse_pointer(start)
    fitting = _fitting(path, start, formats)
    asked = formats.get(asked_for or "")
    if asked and asked.companions:
        if is_named and asked.name == "rlds":
            return asked
        raise NotTrajectoriesError(
            f"it is not part of a {asked.name} dataset. Give the dataset's folder, or drop --format."
        )
    chosen = _chosen(by_name, asked, fitting, formats, is_named)
    is_strange = chosen is None or (chosen.signatures is not None and b"\0" in start)
    if is_strange and not fitting and (cause := unread_cause("" if chosen else path.name, start)):
        raise (fault if chosen else NotTrajectoriesError)(cause)
    if chosen is None:
        if start.startswith(compressed.ZIP) and not asked:
            raise NotTrajectoriesError("it is a zip archive. Unpack it, and ingest the folder.")
        names = ", ".join(name for name, format in formats.items() if not format.companions)
        raise NotTrajectoriesError(f"its format is unknown. Name it with --format: one of {names}.")
    if fitting and chosen.signatures is not None and chosen.name not in fitting:
        raise DataError(
            f"it is mislabelled: it holds {fitting[0]}, not {chosen.name}. Rename it, or pass --format {fitting[0]}."
        )
    return chosen


def _chosen(
    by_name: Format | None, asked: Format | None, fitting: list[str], formats: Mapping[str, Format], is_named: bool
) -> Format | None:
    """The format that was asked for, where it can be meant; else that of the name; else that of the content."""
    # Exports of building systems are often text under the name .xls.
    may_be_text = not by_name or (by_name.name == "excel" and not fitting)
    if asked and (is_named or asked.name in fitting or (asked.signatures == () and may_be_text)):
        return asked
    # A pickle is often named .pt, and plain HDF5 .mat.
    is_misnamed = by_name and by_name.name in GENERAL and by_name.name not in fitting and is_named
    return formats[fitting[0]] if fitting and not asked and (is_misnamed or not by_name) else by_name


def _fitting(path: Path, start: bytes, formats: Mapping[str, Format]) -> list[str]:
    """The formats that the content may have, the likeliest first."""
    fitting = [format.name for format in formats.values() if start.startswith(format.signatures or ())]
    if start.startswith(pt.OLD_FORMAT):
        return ["torch"]
    if start.startswith(matlab.VERSION_7_3):
        return [*fitting, "hdf5"]
    if not start.startswith(compressed.ZIP):
        return fitting
    if path.suffix == ".npz" and b".npy" in start:  # The usual case, in which the archive need not be opened twice.
        return ["npz"]
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.filename for member in compressed.zip_members(archive)]
    except zipfile.BadZipFile:
        return []
    marks = {
        "torch": (pt.PICKLE_NAME,),
        "zarr": zarr.ROOT_FILES,
        "excel": ("xl/workbook.xml", "xl/workbook.bin", "content.xml"),
        "npz": (".npy",),
    }
    held = [kind for kind, ends in marks.items() if any(name.endswith(ends) for name in names)]
    if len(names) == 1:
        held += [kind for kind, ends in _ZIPPED_ALONE.items() if names[0].lower().endswith(ends)]
    return held[:1] + [name for name in fitting if name not in marks] if held else []
