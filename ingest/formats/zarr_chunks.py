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
from ..questions import Answer, Question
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


def check_chunks(
    name: str, array: Any, metadata: dict[str, Any], files: Files, siblings: list[Any], are_blank: bool | None
) -> None:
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
    for across, rows in () if are_blank else absent.items():
        lost = _before_unwritten_end(rows, counts[0], size[0], [a for a in siblings if a.shape[:1] == array.shape[:1]])
        if not lost:
            continue
        if are_blank is False:
            is_blank = False
        elif across in stored:
            is_blank = _may_be_blank(array, across, stored[across], lost)
        else:
            is_blank = (bool(stored) and counts[0] > 1) or _is_often_blank(name, array)
        if not is_blank:
            raise Question(
                f"{name!r} lacks {counted(len(lost), 'chunk')}, such as "
                f"{array.metadata.encode_chunk_key((lost[0], *across))}. Copy the dataset again, or else:",
                [
                    Answer(f"those rows hold only {array.fill_value or 0}", rules={"blank_chunks": True}),
                    Answer("leave the array out", keys={"ignore": [name]}),
                ],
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


def _chunk(array: Any, place: Place) -> NDArray[Any]:
    """[rows, values]."""
    part = array[tuple(slice(at * n, (at + 1) * n) for at, n in zip(place, array.shards or array.chunks, strict=True))]
    return part.reshape(len(part), -1)


def _may_be_blank(array: Any, across: Place, stored: list[int], absent: list[int]) -> bool:
    """zarr leaves out a chunk that holds only the fill value. Could the absent ones be such, by the stored ones?"""
    size, fill = array.shards or array.chunks, array.fill_value or 0
    most = max(1, min(_SAMPLE_CHUNKS, _SAMPLE_BYTES // (math.prod(size) * array.dtype.itemsize)))
    rows = np.concatenate([_chunk(array, (at, *across)) for at in stored[:: -(-len(stored) // most)]])
    if rows.dtype.kind not in "biuf":
        return True
    blank = np.asarray(_is_fill(rows, fill).all(axis=1))
    is_numbering = rows.dtype.kind in "iu" and (rows[0] == fill + 1).all() and (rows[1:] >= rows[:-1]).all()
    if is_numbering and absent[-1] == len(absent) - 1:
        return True
    if blank.mean() > 0.5 and _shows_a_loss(array, across, stored, absent):
        return False
    # Among a few recurring values, the fill value may be one that just does not show in the stored chunks.
    recurs = len({row.tobytes() for row in rows}) <= max(1, len(rows) // 2)
    stays = ((blank[1:] & blank[:-1]).sum() + 1) / ((blank.sum() or len(rows)) + 2)
    length = min(size[0], array.shape[0] - absent[0] * size[0])
    return bool((blank.any() or recurs) and stays ** (length - 1) > _CHANCE)


def _shows_a_loss(array: Any, across: Place, stored: list[int], absent: list[int]) -> bool:
    """Of sparse values: a blank chunk was stored, or the absent ones make a pause far longer than any other."""
    length, fill = (array.shards or array.chunks)[0], array.fill_value or 0
    marks = [at * length + np.flatnonzero(~_is_fill(_chunk(array, (at, *across)), fill).all(axis=1)) for at in stored]
    if not all(map(len, marks)):
        return True
    bounds = np.concatenate([[-1], *marks, [array.shape[0]]])
    pauses, spanning = np.diff(bounds) - 1, np.unique(np.searchsorted(bounds, np.array(absent) * length) - 1)
    others = np.delete(pauses, [*spanning, 0, len(pauses) - 1])
    others = others[others > 0]
    is_telling = len(others) >= max(2 if len(set(others)) == 1 else 3, 2 * len(spanning))
    return bool(is_telling and pauses[spanning].max() > 2 * others.max() - others.min())


def _is_fill(values: Any, fill: Any) -> NDArray[np.bool_]:
    return np.asarray(values != values if fill != fill else values == fill)
