"""Pareto fronts. `scores` has an array per objective, each maximised; `rows` are the candidates, and have no NaN."""

from collections.abc import Sequence

import numpy as np

from ..schema.arrays import Floats, Indices


def front(scores: Sequence[Floats], rows: Indices) -> Indices:
    """The rows that no other beats."""
    import moocore

    rows = _contenders(scores, rows)
    return rows[moocore.is_nondominated(_points(scores, rows), maximise=True, keep_weakly=True)] if len(rows) else rows


def best_spread(scores: Sequence[Floats], rows: Indices, count: int) -> Indices:
    """`count` rows: front after front, the last one cut by crowding distance. Ties go to the earlier."""
    import moocore

    ranks = moocore.pareto_rank(_points(scores, rows), maximise=True)
    last = np.partition(ranks, count - 1)[count - 1]
    edge = rows[ranks == last]
    spread = np.argsort(-_crowding(_points(scores, edge)), kind="stable")
    return np.concatenate([rows[ranks < last], edge[spread]])[:count]


def _points(scores: Sequence[Floats], rows: Indices) -> Floats:
    # moocore marks the ends of its lists with the largest floats.
    return np.clip(np.stack([values[rows] for values in scores], axis=1), -1e307, 1e307)


def _contenders(scores: Sequence[Floats], rows: Indices) -> Indices:
    """Drop, in one pass, all that a single good point beats in every objective. That is most of a large lake."""
    if len(rows) < 1_000:
        return rows
    columns = [values[rows] for values in scores]
    sample = np.stack([column[:: len(rows) // 1_000] for column in columns])
    pivot = sample[:, sample.argsort(axis=1).argsort(axis=1).min(axis=0).argmax()]
    return rows[np.logical_or.reduce([column >= value for column, value in zip(columns, pivot, strict=True)])]


def _crowding(points: Floats) -> Floats:
    """NSGA-II's crowding distance: the gap between each point's neighbours, summed over the objectives."""
    distance = np.zeros(len(points))
    for values in points.T:
        order = np.argsort(values, kind="stable")
        if span := values[order[-1]] - values[order[0]]:
            distance[order[1:-1]] += (values[order[2:]] - values[order[:-2]]) / span
            distance[order[[0, -1]]] = np.inf
    return distance
