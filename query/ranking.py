"""Choosing episodes by their values: top k, Pareto fronts and splits. Each function gives a mask over the rows."""

import hashlib
import json
import numbers
from collections.abc import Sequence

import numpy as np
import polars as pl

from ..schema.arrays import Floats, Indices, Mask
from ..schema.errors import DataError


def check_k(k: float) -> None:
    is_count = isinstance(k, numbers.Integral)
    if isinstance(k, bool) or not isinstance(k, numbers.Real) or not (k >= 1 if is_count else 0 < float(k) <= 1):
        raise ValueError(f"k must be a count of at least 1 (an int) or a fraction in (0, 1] (a float), not {k!r}.")


def quota(k: float, size: int) -> int:
    return min(size, int(k) if isinstance(k, numbers.Integral) else max(1, round(k * size)))


def as_scores(values: pl.Series, name: object) -> Floats:
    """Float64, with NaN where there is no value."""
    if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
        raise DataError(f"Episodes are ranked by numbers, but {name} holds {values.dtype}.")
    scores = values.cast(pl.Float64).to_numpy()
    if len(scores) and np.isnan(scores).all():
        raise DataError(f"None of these episodes has a value for {name}, so they cannot be ranked by it.")
    return scores


def groups(keys: Sequence[pl.Series], size: int) -> list[Indices]:
    """The rows of each distinct combination of keys."""
    if not keys or not size:
        return [np.arange(size)] if size else []
    table = pl.DataFrame([key.alias(str(index)) for index, key in enumerate(keys)])
    members = table.with_row_index("row").group_by(table.columns).agg("row")["row"]
    rows = members.explode().to_numpy().astype(np.int64)
    return np.split(rows, np.cumsum(members.list.len().to_numpy())[:-1].astype(np.int64))


def _by_id(rows: Indices, ids: pl.Series) -> Indices:
    return rows[ids.gather(rows).arg_sort().to_numpy()]


def _first_by_id(rows: Indices, count: int, ids: pl.Series) -> Indices:
    return rows if count >= len(rows) else _by_id(rows, ids)[:count]


def best(scores: Floats, ids: pl.Series, members: Sequence[Indices], k: float) -> Mask:
    """Episodes with no score come last."""
    mask = np.zeros(len(scores), bool)
    for rows in members:
        count, values = quota(k, len(rows)), scores[rows]
        lowest = -np.partition(-values, count - 1)[count - 1]
        above, tied = (~np.isnan(values), np.isnan(values)) if np.isnan(lowest) else (values > lowest, values == lowest)
        mask[rows[above]] = True
        mask[_first_by_id(rows[tied], count - int(above.sum()), ids)] = True
    return mask


def union_of_best(scores: Sequence[Floats], ids: pl.Series, k: float) -> Mask:
    if not len(ids):
        return np.zeros(0, bool)
    balanced = np.sum([(values - np.nanmean(values)) / (np.nanstd(values) + 1e-6) for values in scores], axis=0)
    share = max(1, (int(k) if isinstance(k, numbers.Integral) else quota(k, len(ids))) // 3)
    return np.logical_or.reduce([best(values, ids, [np.arange(len(ids))], share) for values in (*scores, balanced)])


def fronts(scores: Sequence[Floats], ids: pl.Series, members: Sequence[Indices], k: float | None) -> Mask:
    """Episodes that lack a score are behind every front."""
    import moocore

    mask = np.zeros(len(ids), bool)
    complete = ~np.logical_or.reduce([np.isnan(values) for values in scores])
    for group in members:
        rows = group[complete[group]]
        if k is None:
            if len(rows):
                rows = _contenders(scores, rows)
                mask[rows[moocore.is_nondominated(_points(scores, rows), maximise=True, keep_weakly=True)]] = True
        elif (count := quota(k, len(group))) >= len(rows):
            mask[rows] = True
            mask[_first_by_id(group[~complete[group]], count - len(rows), ids)] = True
        else:
            ranks = moocore.pareto_rank(_points(scores, rows), maximise=True)
            last = np.partition(ranks, count - 1)[count - 1]
            mask[rows[ranks < last]] = True
            front = _by_id(rows[ranks == last], ids)
            spread = np.argsort(-_crowding(_points(scores, front)), kind="stable")
            mask[front[spread[: count - int((ranks < last).sum())]]] = True
    return mask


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


def held_out(keys: Sequence[pl.Series], fraction: float, seed: int) -> Mask:
    """Whole groups, in the order of a hash of the seed and each group's key, so on any machine the same."""
    rows = zip(*(key.to_list() for key in keys), strict=True)
    hashes = [hashlib.sha256(json.dumps([seed, *row], default=str).encode()).digest()[:8] for row in rows]
    distinct, group = np.unique(np.frombuffer(b"".join(hashes), ">u8"), return_inverse=True)
    if len(distinct) < 2:
        raise DataError(f"A split needs at least two episodes or groups, and this selection has {len(distinct)}.")
    return group < min(quota(fraction, len(distinct)), len(distinct) - 1)
