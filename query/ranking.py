"""Choosing episodes by their values: filters, top k, Pareto fronts, boosts and splits."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from ..schema.arrays import Floats, Indices, Mask
from ..schema.errors import DataError
from ..schema.ids import PIECE_SUFFIX, ZONE_MARK
from .balance import with_shares
from .clocks import with_times
from .expressions import Keys, as_expression, as_list, evaluate
from .pareto import best_spread, front
from .selection import Selection


def matching(selection: Selection, condition: pl.Expr | str) -> Selection:
    matches = evaluate(selection.episodes, as_expression(condition))
    if matches.dtype != pl.Boolean:
        raise DataError(f"A filter must be true or false for each episode, but this one gives {matches.dtype}.")
    return selection.of(selection.ordered.filter(matches))


def top_k(selection: Selection, k: float, by: Keys, within: Keys) -> Selection:
    _check_k(k)
    if len(as_list(by)) != 1:
        raise ValueError("top_k ranks by one column or expression. For several, use pareto.")
    rows, (scores,), members = _scored(selection, by, within)
    return selection.of(rows.filter(_best(scores, rows["episode_id"], members, k)))


def top_union(selection: Selection, k: float, by: Keys) -> Selection:
    _check_k(k)
    rows, scores, everyone = _scored(selection, by, ())
    if rows.is_empty():
        return selection
    balanced = np.sum([(values - np.nanmean(values)) / (np.nanstd(values) + 1e-6) for values in scores], axis=0)
    share = max(1, (int(k) if isinstance(k, numbers.Integral) else _quota(k, len(rows))) // 3)
    masks = [_best(values, rows["episode_id"], everyone, share) for values in (*scores, balanced)]
    return selection.of(rows.filter(np.logical_or.reduce(masks)))


def pareto(selection: Selection, k: float | None, by: Keys, within: Keys) -> Selection:
    """Episodes that lack a score are behind every front."""
    if k is not None:
        _check_k(k)
    rows, scores, members = _scored(selection, by, within)
    ids, mask = rows["episode_id"], np.zeros(len(rows), bool)
    complete = ~np.logical_or.reduce([np.isnan(values) for values in scores])
    for group in members:
        scored = group[complete[group]]
        if k is None:
            mask[front(scores, scored)] = True
        elif (count := _quota(k, len(group))) >= len(scored):
            mask[scored] = mask[_by_id(group[~complete[group]], ids)[: count - len(scored)]] = True
        else:
            mask[best_spread(scores, _by_id(scored, ids), count)] = True
    return selection.of(rows.filter(mask))


def boost(selection: Selection, subset: Selection, factor: float) -> Selection:
    if not 0 < factor < math.inf:
        raise ValueError(f"factor must be a positive number, not {factor!r}. To leave episodes out, use filter.")
    ids, chosen = selection.rows["episode_id"], subset.rows["episode_id"].implode()
    inside = ids.is_in(chosen)
    if selection.snapshot.view:  # A piece or a zone is boosted with its parent.
        runs = ids.str.replace(rf"{ZONE_MARK}\w+([^{ZONE_MARK}]*)$", "$1")
        for parents in (runs, ids.str.replace(PIECE_SUFFIX, ""), runs.str.replace(PIECE_SUFFIX, "")):
            inside |= parents.is_in(chosen)
    if len(subset.rows) and not inside.any():
        raise DataError("None of the episodes to boost is in this selection. Select them from it.")
    return selection.of(selection.rows.with_columns(pl.col("weight") * pl.when(inside).then(factor).otherwise(1.0)))


def balance(selection: Selection, by: Keys, shares: Mapping[Any, float] | None) -> Selection:
    return selection.of(selection.ordered.with_columns(with_shares(selection.episodes, by, shares)))


def groups(keys: Sequence[pl.Series], size: int) -> list[Indices]:
    """The rows of each distinct combination of keys."""
    if not keys or not size:
        return [np.arange(size)] if size else []
    table = pl.DataFrame([key.alias(str(index)) for index, key in enumerate(keys)])
    members = table.with_row_index("row").group_by(table.columns).agg("row")["row"]
    rows = members.explode().to_numpy().astype(np.int64)
    return np.split(rows, np.cumsum(members.list.len().to_numpy())[:-1].astype(np.int64))


def _check_k(k: float) -> None:
    is_count = isinstance(k, numbers.Integral)
    if isinstance(k, bool) or not isinstance(k, numbers.Real) or not (k >= 1 if is_count else 0 < float(k) <= 1):
        raise ValueError(f"k must be a count of at least 1 (an int) or a fraction in (0, 1] (a float), not {k!r}.")


def _quota(k: float, size: int) -> int:
    return min(size, int(k) if isinstance(k, numbers.Integral) else max(1, round(k * size)))


def _scored(selection: Selection, by: Keys, within: Keys) -> tuple[pl.DataFrame, list[Floats], list[Indices]]:
    """The episodes, their scores with NaN where there is none, and the rows of each group."""
    columns, keys = as_list(by), as_list(within)
    if not columns:
        raise ValueError("`by` must name at least one column.")
    rows = selection.rows if all(isinstance(column, str) for column in columns + keys) else selection.ordered
    table, scores = with_times(rows), []
    for column in columns:
        values = evaluate(table, column)
        if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
            raise DataError(f"Episodes are ranked by numbers, but {str(column)!r} holds {values.dtype}.")
        scores.append(values.cast(pl.Float64).to_numpy())
        if len(rows) and np.isnan(scores[-1]).all():
            raise DataError(f"None of these episodes has a value for {str(column)!r}, so they cannot be ranked by it.")
    return rows, scores, groups([evaluate(table, key) for key in keys], len(rows))


def _by_id(rows: Indices, ids: pl.Series) -> Indices:
    return rows[ids.gather(rows).arg_sort().to_numpy()] if len(rows) > 1 else rows


def _best(scores: Floats, ids: pl.Series, members: Sequence[Indices], k: float) -> Mask:
    """Episodes with no score come last."""
    mask = np.zeros(len(scores), bool)
    for rows in members:
        count, values = _quota(k, len(rows)), scores[rows]
        lowest = -np.partition(-values, count - 1)[count - 1]
        above, tied = (~np.isnan(values), np.isnan(values)) if np.isnan(lowest) else (values > lowest, values == lowest)
        mask[rows[above]] = mask[_by_id(rows[tied], ids)[: count - int(above.sum())]] = True
    return mask
