"""NumPy's npz files."""

import os
import struct
import zipfile
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip_lib, isal_zlib
from numpy.typing import NDArray

from ...schema.errors import DataError
from ..arrays import LazyArray, Unreadable
from ..options import Limits, Options
from .base import Format, suffixed
from .npy import check_size, read_header
from .unpickle import unpickle

_SMALL_PICKLE = 1 << 16
_READ_BYTES = 1 << 18


def read(path: Path, options: Options) -> Iterator[dict[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        yield _tree(archive, options)


def _tree(archive: zipfile.ZipFile, options: Options) -> dict[str, Any]:
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    options.limits.check_bytes(sum(member.file_size for member in members))
    tree: dict[str, Any] = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        *groups, leaf = name.split("/")
        options.limits.check_nesting(len(groups))
        node = tree
        for group in groups:
            node = node.setdefault(group, {}) if isinstance(node, dict) else node
        if not isinstance(node, dict) or leaf in node:
            raise DataError(f"duplicate key: {name!r} appears twice. Save the file again with one of them.")
        node[leaf] = _member(archive, member, options.limits)
    # numpy.savez stores a dict as an object array of no dimensions.
    return {
        name: value.item() if isinstance(value, np.ndarray) and value.dtype == object and not value.ndim else value
        for name, value in tree.items()
    }


def pieces(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """The member's bytes. ISA-L inflates and checks them in half the time that zipfile's zlib takes."""
    if member.compress_type != zipfile.ZIP_DEFLATED or archive.fp is None:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(_READ_BYTES), b"")
        return
    # The data follows a local header of 30 bytes, which ends in the lengths of two more fields.
    archive.fp.seek(member.header_offset + 26)
    archive.fp.seek(sum(struct.unpack("<HH", archive.fp.read(4))), os.SEEK_CUR)
    inflater, checksum, left = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE), 0, member.compress_size
    while not inflater.eof:
        packed = archive.fp.read(min(left, _READ_BYTES)) if inflater.needs_input else b""
        piece = inflater.decompress(packed, _READ_BYTES)
        if not (packed or piece or inflater.eof):
            raise zipfile.BadZipFile(f"{member.filename} ends early")
        checksum, left = isal_zlib.crc32(piece, checksum), left - len(packed)
        yield piece
    if checksum != member.CRC:
        raise zipfile.BadZipFile(f"{member.filename} fails its checksum")


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, limits: Limits) -> Any:
    with archive.open(member) as file:
        shape, fortran, dtype = header = read_header(file)
        offset = file.tell()
        if dtype.hasobject:
            content = file.read()
            try:
                return (_unpickle_small if len(content) < _SMALL_PICKLE else unpickle)(content, limits)
            except DataError:
                raise
            except Exception as error:
                return Unreadable(f"is a damaged pickle ({error}). Save the file again.")
    check_size(member.filename, header, member.file_size - offset, limits)

    @cache
    def load() -> NDArray[Any]:
        # Placed so that the array, which follows the header, is aligned.
        content, filled = np.empty(member.file_size + -offset % 64, np.uint8)[-offset % 64 :], 0
        for piece in pieces(archive, member):
            content.data[filled : filled + len(piece)] = piece
            filled += len(piece)
        if filled != member.file_size:
            raise zipfile.BadZipFile(f"{member.filename} ends early")
        return np.ndarray(shape, dtype, content.data, offset, order="F" if fortran else "C")

    # Lazy, so that a file which is refused or passed over is never decompressed.
    return LazyArray(shape, dtype, lambda where: load()[where]) if shape else load()


# The files of one run all carry the same pickled key arrays.
_unpickle_small = lru_cache(maxsize=16)(unpickle)

FORMAT = Format("npz", suffixed(".npz"), read, signatures=(b"PK\x03\x04", b"PK\x05\x06"))
