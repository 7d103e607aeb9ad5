"""The bytes of a file that may be compressed."""

import bz2
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
from isal import igzip

from ...schema.errors import DataError, listing
from ..arrays import NotTrajectoriesError
from ..options import Limits

SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
ZIP = (b"PK\x03\x04", b"PK\x05\x06")

_OPENERS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": igzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, compression="zstd"),
}
_PIECE_BYTES = 1 << 18


def first_bytes(path: Path, count: int = 16) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def inner_name(name: str) -> str:
    """The name in lower case, without the suffix of its compression."""
    name = name.lower()
    return name.rpartition(".")[0] if name.endswith(SUFFIXES) else name


def suffixed_within(*suffixes: str) -> Callable[[Path], bool]:
    """Recognises files by the end of their name, compressed or not."""
    return lambda path: inner_name(path.name).endswith(suffixes) and not path.is_dir()


def zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The files in an archive, less those that macOS adds."""
    return [
        member
        for member in archive.infolist()
        if not (member.is_dir() or member.filename.startswith("__MACOSX/"))
        if PurePosixPath(member.filename).name != ".DS_Store"
    ]


def check_archive(archive: zipfile.ZipFile, limits: Limits) -> None:
    """zipfile never inflates a member past its declared size, so the sum of those is a true bound."""
    limits.check_bytes(sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise DataError("it is protected by a password. Unpack it, and ingest its files.")


def open_bytes(path: Path, limits: Limits, stack: ExitStack) -> Any:
    """A binary file of the content, which is decompressed as it is read."""
    limits.check_bytes(path.stat().st_size)
    start = first_bytes(path)
    if start.startswith(ZIP):
        archive = stack.enter_context(zipfile.ZipFile(path))
        check_archive(archive, limits)
        members = zip_members(archive)
        if len(members) != 1:
            raise NotTrajectoriesError(
                f"it is an archive of several files ({listing((member.filename for member in members), 3)}). Unpack "
                "it, and ingest the folder."
            )
        return stack.enter_context(archive.open(members[0]))
    opener = next((opener for signature, opener in _OPENERS.items() if re.match(signature, start)), None)
    return stack.enter_context(opener(path) if opener else path.open("rb"))


def pieces(file: Any, limits: Limits) -> Iterator[bytes]:
    """A stream does not say how long it is, so it is counted as it goes by."""
    size = 0
    while piece := file.read(_PIECE_BYTES):
        size += len(piece)
        limits.check_bytes(size)
        yield piece
