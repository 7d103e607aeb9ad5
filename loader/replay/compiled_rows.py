"""The rows of transitions, copied by Numba all columns in one call. The tests hold it equal to the gather."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...schema.arrays import Columns, Indices
from ..columns import Column
from ..gather import Positions, Rows
from ..pointers import at, compiled, compiled_step, copy, prefetch

_AHEAD = 32
_FIRST, _NEXT, _EACH = range(3)
_WHICH = {"first": _FIRST, "next": _NEXT, "each": _EACH}


class RowCopier:
    """`wanted` gives each array's column, and which of its rows. All of `rows` must be mapped."""

    def __init__(self, rows: Rows, wanted: Mapping[str, tuple[Column, str]], n_step: int) -> None:
        episodes, self._layout_of = np.arange(len(rows.lengths)), rows.layout_of
        self._mapped = Positions(rows, episodes, np.zeros_like(episodes))
        self._origins = np.zeros((len(wanted), len(episodes)), np.int64)
        self._arrays, pieces = [], []
        for number, (name, (column, which)) in enumerate(wanted.items()):
            item, shape = column.dtype.itemsize, (n_step, column.width) if which == "each" else column.shape
            is_filled = column.is_uniform and (which != "each" or n_step == 1)
            self._arrays.append((name, np.empty if is_filled else np.zeros, shape, column.dtype))
            for layout, where, own in self._mapped.by_layout():
                if column.groups[layout] is None:
                    continue
                self._origins[number, where], width = own.addresses(column, layout)
                for source, target in column.runs[layout] or [(slice(0, width), slice(0, width))]:
                    values = source.start, width, target.start, column.width, source.stop - source.start
                    pieces.append((layout, number, _WHICH[which], *(item * count for count in values)))
        # A piece is a run of bytes that goes from a layout's rows to an array's. `_copy_rows` names its numbers.
        self._pieces = np.array(sorted(pieces), np.int64)

    def __call__(self, episodes: Indices, steps: Indices, spans: Indices) -> Columns:
        arrays = {name: make((len(steps), *shape), dtype) for name, make, shape, dtype in self._arrays}
        targets = tuple([array.ravel().view(np.uint8) for array in arrays.values()])
        _copy_rows(targets, self._pieces, self._origins, self._layout_of, episodes, steps, spans)
        return arrays


@compiled_step
def _copy_bytes(target: int, source: int, size: int) -> None:
    """Short rows in overlapping pieces of a fixed size, which need no call."""
    if 16 <= size <= 256:
        for offset in range(0, size - 16, 16):
            copy(target + offset, source + offset, 16)
        copy(target + size - 16, source + size - 16, 16)
    elif 4 <= size < 16:
        for offset in range(0, size - 4, 4):
            copy(target + offset, source + offset, 4)
        copy(target + size - 4, source + size - 4, 4)
    else:
        copy(target, source, size)


@compiled
def _copy_rows(arrays: Any, pieces: Any, origins: Any, layout_of: Any, episodes: Any, steps: Any, spans: Any) -> None:
    """Asking for many rows at once, before they are needed, is what makes it fast."""
    rows, sources = np.empty(len(steps) + 1, np.uint64), np.zeros(len(steps) + _AHEAD, np.int64)
    listed, count = -1, 0
    for piece in pieces:
        layout, number, which, start, stride, place, width, size = piece
        if layout != listed:
            listed, count = layout, 0
            for row in range(len(steps)):
                rows[np.uint64(count)] = row
                count += layout_of[np.uint64(episodes[row])] == layout
        for index in range(count):
            row = rows[index]
            step = steps[row] + spans[row] * (which == _NEXT)
            sources[index] = origins[np.uint64(number), np.uint64(episodes[row])] + start + step * stride
        first, row_bytes = at(arrays[number], 0) + place, len(arrays[number]) // len(steps)
        for index in range(count):
            later = sources[np.uint64(index + _AHEAD)]
            for offset in range(0, min(size, 512), 64):
                prefetch(later + offset)
            prefetch(later + size - 1)
            target = first + np.int64(rows[index]) * row_bytes
            _copy_bytes(target, sources[index], size)
            if which == _EACH:
                for step in range(1, spans[rows[index]]):
                    _copy_bytes(target + step * width, sources[index] + step * stride, size)
