"""Giving groups of episodes their shares of the windows that are drawn.

How many windows an episode has depends on their length, so a selection only keeps each episode's group and share, and
the loader asks for the odds.
"""

import hashlib
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ..schema.arrays import Floats
from ..schema.errors import DataError, listing, unknown_name
from ..schema.labels import GROUP, POOL, SHARE
from .expressions import Keys, as_list, evaluate


def with_shares(episodes: pl.DataFrame, by: Keys, shares: Mapping[Any, float] | None) -> list[pl.Series]:
    """The columns that say each episode's group and share."""
    if not (keys := [evaluate(episodes, key).alias(str(number)) for number, key in enumerate(as_list(by))]):
        raise ValueError("`by` must name at least one column.")
    table = pl.DataFrame(keys)
    distinct = table.unique(maintain_order=True)
    values = [row if len(keys) > 1 else row[0] for row in distinct.iter_rows()]
    names = [json.dumps(value, default=str) for value in values]
    given = [1.0] * len(values) if shares is None else _checked(shares, values)
    groups = distinct.with_columns(pl.Series(GROUP, names, pl.String), pl.Series(SHARE, given, pl.Float64))
    found = table.join(groups, table.columns, "left", nulls_equal=True, maintain_order="left")
    return [pl.repeat("", len(table), dtype=pl.String, eager=True).alias(POOL), found[GROUP], found[SHARE]]


def _checked(shares: Mapping[Any, float], values: list[Any]) -> list[float]:
    if not isinstance(shares, Mapping):
        raise TypeError(f"shares maps each group to its share, as in {{'office': 0.7, 'shop': 0.3}}, not {shares!r}.")
    known = set(values)
    for value, share in shares.items():
        if value not in known:
            raise DataError(f"shares: {unknown_name('group', value, map(str, values))}")
        if isinstance(share, bool) or not isinstance(share, numbers.Real) or not 0 < float(share) < math.inf:
            raise ValueError(f"The share of {value!r} must be above zero, not {share!r}. To leave it out, use filter.")
    if lacking := [value for value in values if value not in shares]:
        raise DataError(f"shares lacks {listing(map(repr, lacking))}. Give every group a share, or filter those out.")
    return [float(shares[value]) for value in values]


def balanced(rows: pl.DataFrame, mass: Floats) -> Floats:
    """`mass`, an episode's odds, scaled so that each group has its share of its pool's. A pool is what was balanced
    in one call; a concatenation may hold several, and episodes of none."""
    own, group = pl.col("mass"), pl.col("mass").sum().over(POOL, GROUP)
    share = pl.when(group > 0).then(SHARE).otherwise(0.0)
    table = rows.select(POOL, GROUP, SHARE, mass=pl.Series(mass, dtype=pl.Float64))
    table = table.with_columns(group=group, all_shares=share / pl.len().over(POOL, GROUP))
    all_shares = pl.col("all_shares").sum().over(POOL)
    scaled = own / pl.col("group") * pl.col(SHARE) / all_shares * own.sum().over(POOL)
    is_scaled = pl.col(GROUP).is_not_null() & (own > 0)
    return table.select(pl.when(is_scaled).then(scaled).otherwise(own)).to_series().to_numpy(writable=True)


def shares_digest(rows: pl.DataFrame) -> bytes:
    """Of which episodes share a group or pool, whatever those are called."""
    table = rows.select(POOL, GROUP, SHARE).with_columns(row=pl.int_range(pl.len()))
    first = (pl.col("row").first().over(keys).alias(keys[-1]) for keys in ([POOL], [POOL, GROUP]))
    return hashlib.sha256(np.asarray(table.select(*first, pl.col(SHARE).fill_null(0)), "<f8").tobytes()).digest()
