"""The sum tree's walks and a buffer's unpacking, compiled by Numba. The tests hold them equal to NumPy's."""

from typing import Any

import numpy as np

from ..pointers import at, compiled, compiled_step, copy_each, distance, prefetch

WIDTH = 16
_AHEAD = 8


@compiled
def find(levels: Any, draws: Any) -> Any:
    # All draws take each step together, so that no step waits for the one before, and no branch is mispredicted.
    cumulative, index = levels[-1].cumsum(), np.zeros(draws.shape[1], np.int64)
    wanted, size = draws[0] * cumulative[-1], len(cumulative)
    while size > 1:
        half = size >> 1
        for item in range(len(index)):
            index[item] += half * (cumulative[np.uint64(index[item] + half - 1)] <= wanted[item])
        size -= half
    sums = np.empty(WIDTH)
    for depth in range(1, len(levels)):
        level = levels[len(levels) - 1 - depth]
        for item in range(-_AHEAD, len(index)):
            if item + _AHEAD < len(index):
                _prefetch_bytes(at(level, index[item + _AHEAD] * WIDTH), 8 * WIDTH)
            if item < 0:
                continue
            first, total, passed = index[item] * WIDTH, 0.0, 0
            for child in range(WIDTH):
                total += level[np.uint64(first + child)]
                sums[child] = total
            reached = draws[depth, item] * total
            for child in range(WIDTH - 1):
                passed += sums[child] <= reached
            index[item] = first + passed
    return index


@compiled
def update(levels: Any, index: Any, values: Any) -> None:
    nodes, leaves = index.copy(), levels[0]
    for item in range(len(nodes)):
        leaves[nodes[item]] = values[item]
    for depth in range(1, len(levels)):
        children, parents = levels[depth - 1], levels[depth]
        nodes //= WIDTH
        for node in nodes:
            first, second = 0.0, 0.0
            for child in range(0, WIDTH, 2):
                first += children[np.uint64(node * WIDTH + child)]
                second += children[np.uint64(node * WIDTH + child + 1)]
            parents[node] = first + second


@compiled
def unpack(fields: Any, rows: Any, row_bytes: int, index: Any) -> None:
    """`fields` are the bytes of the arrays to fill, in the order in which they lie in a row."""
    sources = np.zeros(len(index) + distance(1), np.int64)
    for item in range(len(index)):
        sources[item] = at(rows, index[item] * row_bytes)
        _prefetch_bytes(sources[item], min(row_bytes, 256))
    for field in fields:
        size = len(field) // len(index)
        if size:
            copy_each(at(field, 0), sources, len(index), size)
            sources += size


@compiled_step
def _prefetch_bytes(address: int, size: int) -> None:
    for line in range(address & -64, address + size, 64):
        prefetch(line)
