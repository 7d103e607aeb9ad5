"""`Positions.gather`, compiled by Numba, with the GIL released. The tests hold the two equal.

Reading at random is bound by waiting for memory, so later rows are asked for while earlier ones are copied.
"""

from typing import Any

import numpy as np

from .pointers import at, compiled, compiled_step, copy_ahead, copy_each, distance, zero


@compiled
def gather(
    result: Any,
    episodes: Any,
    starts: Any,
    lengths: Any,
    finals: Any,
    low: int,
    item: int,
    origins: Any,
    layout_of: Any,
    widths: Any,
    pieces: Any,
    first: int,
    count: int,
    offsets: Any,
    edge: bool,
) -> None:
    """`result` is the bytes of [samples, count, ...]. Without `offsets`, they run from `first`. Without `layout_of`,
    all layouts are alike. Tuples would cost more to pass than a small batch does to copy."""
    size, steps = len(result) // len(starts), (first, count, offsets)
    ahead, is_run = distance(size), count == 1 or not len(offsets)
    # Where each sample's first offset lies, perhaps outside its file; and the same if all its rows follow from there.
    sources, plain = np.zeros(len(starts) + ahead, np.int64), np.zeros(len(starts) + ahead, np.int64)
    for index in range(len(starts)):
        episode, step = np.uint64(episodes[index]), starts[index] + _offset(steps, index, 0)
        layout = np.uint64(layout_of[episode] if len(layout_of) else 0)
        sources[index] = low + item * (origins[episode] + step * widths[layout])
        is_inside = (step >= 0) & (step + count <= lengths[episode] + _own(finals, index))
        plain[index] = sources[index] * (is_run & is_inside & (pieces[layout, 0, 2] * count == size))
    copy_each(at(result, 0), plain, len(starts), size)
    for index in range(len(starts)):
        if not plain[index]:
            layout = layout_of[episodes[index]] if len(layout_of) else 0
            bounds = -starts[index], lengths[episodes[index]] - starts[index] - 1 + _own(finals, index)
            rows = size // count, item * widths[layout], pieces[layout]
            _by_row(at(result, index * size), sources[index], sources[index + ahead], rows, steps, index, bounds, edge)


@compiled_step
def _own(values: Any, index: int) -> Any:
    """Of values that are given for each sample, or once for all."""
    return values[np.uint64(min(index, len(values) - 1))]


@compiled_step
def _offset(steps: Any, index: int, k: int) -> int:
    first, _, offsets = steps
    return offsets[np.uint64(min(index, len(offsets) - 1)), np.uint64(k)] if len(offsets) else first + k


@compiled_step
def _by_row(target: int, source: int, later: int, rows: Any, steps: Any, index: int, bounds: Any, edge: bool) -> None:
    """One sample. `rows` are the bytes of the result's and of the file's, and the pieces that go between them."""
    size, stride, pieces = rows
    first, is_whole = _offset(steps, index, 0), pieces[0, 2] == size
    if not is_whole:
        zero(target, size * steps[1])
    for k in range(steps[1]):
        step = _offset(steps, index, k)
        nearest, place = min(max(step, bounds[0]), bounds[1]), target + k * size
        if nearest == step or edge:
            for piece in range(len(pieces)):
                moved = (nearest - first) * stride + pieces[piece, 0]
                copy_ahead(place + pieces[piece, 1], source + moved, pieces[piece, 2], later + moved)
        elif is_whole:
            zero(place, size)
