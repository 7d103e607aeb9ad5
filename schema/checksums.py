"""CRC-32 at the speed of memory. Its library is imported at first use, since a controller runs without it."""

from functools import cache
from typing import Any


@cache
def _library() -> Any:
    from isal import isal_zlib

    return isal_zlib


def crc32(content: Any, before: int = 0) -> int:
    return _library().crc32(content, before)


def crc32_combine(first: int, second: int, second_length: int) -> int:
    return _library().crc32_combine(first, second, second_length)
