"""Each policy's returns against a baseline's, in the groups that hold both."""

import numpy as np
import polars as pl

from ..schema.arrays import Floats
from ..schema.errors import DataError, listing, unknown_name
from .expressions import Keys, as_list, evaluate, warn
from .selection import Selection

_RESAMPLES = 4_000
_DRAWS_AT_ONCE = 4_000_000
_MOST_DRAWN = 5_000
_NUMBERS = ("mean", "baseline", "difference", "low", "high")


def compare(selection: Selection, label: str, baseline: object, within: Keys) -> pl.DataFrame:
    table, doubt = comparison(selection, label, baseline, within)
    if doubt:
        warn(doubt)
    return table


def comparison(selection: Selection, label: str, baseline: object, within: Keys) -> tuple[pl.DataFrame, str]:
    """The table, and a reason to doubt it, if there is one."""
    episodes, objectives = selection.episodes, selection.objectives
    if not isinstance(label, str) or label in ("objective", "groups", *_NUMBERS):
        raise ValueError(f"compare takes the name of a label that is no column of its table, not {label!r}.")
    sides = evaluate(episodes, label)
    values = sides.drop_nulls().unique().sort().to_list()
    # From the shell, a baseline is text whatever the label holds.
    base = next(
        (v for v in values if v == baseline or str(baseline) in (str(v), str(v).lower() * isinstance(v, bool))), None
    )
    if base is None:
        raise DataError(f"baseline: {unknown_name(f'episode has the {label}', baseline, map(str, values))}")
    if len(values) < 2 or not objectives:
        lacks = f"no {label} but {base!r}" if objectives else "no rewards"
        raise DataError(f"These episodes have {lacks}, so there is nothing to compare.")
    keys = {f"key{number}": evaluate(episodes, key) for number, key in enumerate(as_list(within))}
    table = pl.DataFrame({"side": sides, "length": episodes["length"], **keys}).with_columns(all=0)
    group, rows, uneven = ["all", *keys], {}, {}
    for objective in objectives:
        scored = table.with_columns(value=episodes[f"return_{objective}"]).drop_nulls(["side", "value"])
        cells = scored.group_by("side", *group).agg("value", pl.col("length").mean(), mean=pl.col("value").mean())
        is_base = pl.col("side") == base
        pairs = cells.filter(~is_base).join(cells.filter(is_base), group, nulls_equal=True).sort(group)
        by_side = pairs.partition_by("side", as_dict=True)
        for side in (value for value in values if value != base):
            own = by_side.get((side,), pairs.clear())
            rows[side, objective] = (side, objective, len(own), *_difference(own))
            if ((own["length"] / own["length_right"] - 1).abs() > 0.1).any():
                uneven[side] = None
    doubt = (
        f"Episodes of {listing(uneven)} differ in length from the baseline's, and a return is a sum. Unless "
        "lasting long is the goal, add 'length' to within, or cut the episodes to one length."
    )
    schema = {label: sides.dtype, "objective": pl.String, "groups": pl.Int64} | dict.fromkeys(_NUMBERS, pl.Float64)
    return pl.DataFrame(sorted(rows.values(), key=lambda row: row[0]), schema, orient="row"), doubt if uneven else ""


def _difference(pairs: pl.DataFrame) -> tuple[float | None, ...]:
    """Groups are resampled. Within a single group its episodes are, and a single episode gives no interval."""
    if pairs.is_empty():
        return (None,) * len(_NUMBERS)
    own, base, random = pairs["mean"].to_numpy(), pairs["mean_right"].to_numpy(), np.random.default_rng(0)
    interval = [None, None]
    if len(pairs) > 1:
        interval = np.quantile(_resampled_means(own - base, random), [0.025, 0.975]).tolist()
    elif min(len(pairs["value"][0]), len(pairs["value_right"][0])) > 1:
        first, second = (_resampled_means(pairs[name][0].to_numpy(), random) for name in ("value", "value_right"))
        interval = np.quantile(first - second, [0.025, 0.975]).tolist()
    return float(own.mean()), float(base.mean()), float((own - base).mean()), *interval


def _resampled_means(values: Floats, random: np.random.Generator) -> Floats:
    """Of very many values fewer are drawn, and the spread of their means is scaled to match."""
    drawn = min(len(values), _MOST_DRAWN)
    rounds = np.array_split(np.arange(_RESAMPLES), -(-_RESAMPLES * drawn // _DRAWS_AT_ONCE))
    means = np.concatenate([values[random.integers(len(values), size=(len(r), drawn))].mean(axis=1) for r in rounds])
    return means if drawn == len(values) else values.mean() + (means - values.mean()) * (drawn / len(values)) ** 0.5
