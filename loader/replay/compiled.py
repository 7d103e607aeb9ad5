"""The sum tree's walks, compiled by Numba. The tests hold them equal to `SumTree`'s own."""

from typing import Any

import numpy as np

from ..pointers import at, compiled, prefetch

WIDTH = 16


@compiled
def find(levels: Any, draws: Any) -> Any:
    cumulative, index = levels[-1].cumsum(), np.empty(draws.shape[1], np.int64)
    for item in range(len(index)):
        # A binary search with no branch that could be mispredicted.
        wanted, low, size = draws[0, item] * cumulative[-1], 0, len(cumulative)
        while size > 1:
            half = size >> 1
            low, size = low + half * (cumulative[low + half - 1] <= wanted), size - half
        index[item] = low
    sums = np.empty(WIDTH)
    for depth in range(1, len(levels)):
        level = levels[len(levels) - 1 - depth]
        _prefetch_children(level, index)
        for item in range(len(index)):
            first, total, passed = index[item] * WIDTH, 0.0, 0
            for child in range(WIDTH):
                total += level[np.uint64(first + child)]
                sums[child] = total
            for child in range(WIDTH - 1):
                passed += sums[child] <= draws[depth, item] * total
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
        _prefetch_children(children, nodes)
        for node in nodes:
            total = 0.0
            for child in range(WIDTH):
                total += children[np.uint64(node * WIDTH + child)]
            parents[node] = total


@compiled
def _prefetch_children(level: Any, nodes: Any) -> None:
    for node in nodes:
        for child in (0, WIDTH // 2, WIDTH - 1):
            prefetch(at(level, node * WIDTH + child))
