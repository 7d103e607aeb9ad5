"""Finding the chunks of a zarr array that are cut short or lost, for which zarr itself gives wrong values."""

import itertools
import math
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.errors import DataError, counted
from ..questions import as_flags
from .metadata import POINTER, refuse_pointer

Place = tuple[int, ...]
"""A chunk's number along each axis."""

_SAMPLE_BYTES = 16 << 20
_SAMPLE_CHUNKS = 64
_CHANCE = 1e-3
_MAY_BE_BLANK = re.compile(r"rew|cost|done|termin|trunc|time_?out|success|mask|info|(^|[_/])is_", re.I)
_NEVER_BLANK = re.compile(r"act|obs|state", re.I)


@dataclass(frozen=True)
class Files:
    """Those of a folder or an archive. `read(key, count)` gives the first bytes of one, or with -1 all."""

    sizes: Mapping[str, int]
    read: Callable[[str, int], bytes]


def check_chunks(name: str, array: Any, metadata: dict[str, Any], files: Files, siblings: list[Any]) -> None:
    """`siblings` are the arrays beside it, if rows at their end may never have been written."""
    size = array.shards or array.chunks
    counts = [-(-length // step) for length, step in zip(array.shape, size, strict=True)]
    codec = metadata.get("compressor") or (metadata.get("codecs") or [{}])[-1]
    is_blosc = isinstance(codec, dict) and str(codec.get("id") or codec.get("name")).endswith("blosc")
    stored: dict[Place, list[int]] = {}
    absent: dict[Place, list[int]] = {}
    for place in itertools.product(*map(range, counts)):
        key = posixpath.join(array.path, array.metadata.encode_chunk_key(place))
        if key in files.sizes:
            _check_length(key, files, is_blosc)
        if place:
            (stored if key in files.sizes else absent).setdefault(place[1:], []).append(place[0])
    for across, rows in absent.items():
        lost = _before_unwritten_end(rows, counts[0], size[0], [a for a in siblings if a.shape[:1] == array.shape[:1]])
        if not lost:
            continue
        if across in stored:
            length = min(size[0], array.shape[0] - lost[0] * size[0])
            is_blank = _may_be_blank(_sample(array, across, stored[across]), array.fill_value or 0, length, lost)
        else:
            is_blank = (bool(stored) and counts[0] > 1) or _is_often_blank(name, array)
        if not is_blank:
            raise DataError(
                f"{name!r} lacks {counted(len(lost), 'chunk')}, such as "
                f"{array.metadata.encode_chunk_key((lost[0], *across))}. Copy the dataset again. If those rows do hold "
                f"only {array.fill_value or 0}, save it with write_empty_chunks=True. To leave it out: "
                f"{as_flags({'keys': {'ignore': name}})}"
            )


def _check_length(key: str, files: Files, is_blosc: bool) -> None:
    """Other codecs notice a short chunk themselves. Blosc reads on past its end, though its header gives the length."""
    size = files.sizes[key]
    start = files.read(key, len(POINTER)) if is_blosc or size < 1024 else b""
    refuse_pointer(start, f"the chunk {key.rpartition('.zarr/')[2]}")
    if not size or (is_blosc and (size < 16 or size < int.from_bytes(start[12:16], "little"))):
        raise DataError(f"the chunk {key} is cut short. Copy the dataset again.")


def _before_unwritten_end(absent: list[int], count: int, length: int, siblings: list[Any]) -> list[int]:
    """Less the chunks at the end where every array is blank, as in a buffer that was not filled."""
    kept = list(absent)
    while kept and kept[-1] == count - 1 - (len(absent) - len(kept)):
        kept.pop()
    if len(siblings) < 2 or len(kept) == len(absent):
        return absent
    row = absent[len(kept)] * length
    return kept if row and all(_is_fill(array[row], array.fill_value or 0).all() for array in siblings) else absent


def _is_often_blank(name: str, array: Any) -> bool:
    """Where no chunk is stored, only the name and the type tell an array of zeros from one that was lost."""
    is_counter = array.dtype.kind not in "fc" and array.ndim == 1 and not _NEVER_BLANK.search(name)
    return is_counter or array.dtype.kind == "b" or _MAY_BE_BLANK.search(name) is not None


def _sample(array: Any, across: Place, stored: list[int]) -> NDArray[Any]:
    """[rows, values] from stored chunks, evenly spread."""
    size = array.shards or array.chunks
    most = max(1, min(_SAMPLE_CHUNKS, _SAMPLE_BYTES // (math.prod(size) * array.dtype.itemsize)))
    places = ((row, *across) for row in stored[:: -(-len(stored) // most)])
    parts = [array[tuple(slice(at * n, (at + 1) * n) for at, n in zip(place, size, strict=True))] for place in places]
    return np.concatenate(parts).reshape(sum(map(len, parts)), -1)


def _may_be_blank(rows: NDArray[Any], fill: Any, length: int, absent: list[int]) -> bool:
    """zarr leaves out a chunk that holds only the fill value. Could `length` such rows on end occur among `rows`?"""
    if rows.dtype.kind not in "iuf":
        return True
    blank = np.asarray(_is_fill(rows, fill).all(axis=1))
    is_numbering = rows.dtype.kind != "f" and (rows[0] == fill + 1).all() and (rows[1:] >= rows[:-1]).all()
    if blank.mean() > 0.5 or (is_numbering and absent[-1] == len(absent) - 1):
        return True
    # Among a few recurring values, the fill value may be one that just does not show in the stored chunks.
    recurs = len({row.tobytes() for row in rows}) <= max(1, len(rows) // 2)
    stays = ((blank[1:] & blank[:-1]).sum() + 1) / ((blank.sum() or len(rows)) + 2)
    return bool((blank.any() or recurs) and stays ** (length - 1) > _CHANCE)


def _is_fill(values: Any, fill: Any) -> NDArray[np.bool_]:
    return np.asarray(values != values if fill != fill else values == fill)
