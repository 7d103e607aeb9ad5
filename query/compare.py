"""Each policy's returns against a baseline's, in the groups that hold both."""

import numpy as np
import polars as pl

from ..schema.arrays import Floats
from ..schema.errors import DataError, listing, unknown_name
from .expressions import Keys, as_list, evaluate
from .selection import Selection

_NUMBERS = ("mean", "baseline", "difference", "low", "high")
_SAME_LENGTH = 1e-3  # A step more or less in a month.


class UnequalLengthsError(DataError):
    """The returns would differ by how long the episodes were recorded."""


def compare(selection: Selection, label: str, baseline: object, within: Keys) -> pl.DataFrame:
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
    table = episodes["length", "terminated"].with_columns(side=sides, all=0, **keys)
    group, rows, unfinished = ["all", *keys], [], pl.col("length").filter(~pl.col("terminated"))
    for objective in objectives:
        scored = table.with_columns(value=episodes[f"return_{objective}"]).drop_nulls(["side", "value"])
        cells = scored.group_by("side", *group).agg(
            "value",
            mean=pl.col("value").mean(),
            longest=pl.col("length").max(),
            first_stop=unfinished.min(),
            mean_stop=unfinished.mean(),
            last_stop=unfinished.max(),
        )
        is_base = pl.col("side") == base
        pairs = cells.filter(~is_base).join(cells.filter(is_base), group, nulls_equal=True).sort("side", *group)
        _check_lengths(pairs, base)
        by_side = pairs.partition_by("side", as_dict=True)
        for side in (value for value in values if value != base):
            own = by_side.get((side,), pairs.clear())
            rows.append((side, objective, len(own), *_difference(own)))
    schema = {label: sides.dtype, "objective": pl.String, "groups": pl.Int64} | dict.fromkeys(_NUMBERS, pl.Float64)
    return pl.DataFrame(sorted(rows, key=lambda row: row[0]), schema, orient="row")


def _check_lengths(pairs: pl.DataFrame, base: object) -> None:
    """An episode that terminated earned its length. Any other was stopped, and both sides must be stopped alike."""

    def exceeds(long: str, short: str) -> pl.Expr:
        return pl.col(long) > pl.col(short) * (1 + _SAME_LENGTH)

    faults = []
    for own, other in (("", "_right"), ("_right", "")):
        faults += [exceeds(f"mean_stop{own}", f"mean_stop{other}"), exceeds(f"longest{own}", f"last_stop{other}")]
        faults += [exceeds(f"last_stop{own}", f"first_stop{own}") & pl.col(f"last_stop{other}").is_null()]
    if len(uneven := pairs.filter(pl.any_horizontal(faults))):
        lengths = uneven.select(pl.concat_list(pl.col("^(longest|first_stop).*$"))).item(0, 0)
        raise UnequalLengthsError(
            f"Unfinished episodes of {listing(uneven['side'].unique(maintain_order=True))} and {base} differ in length "
            f"({lengths.min():,} to {lengths.max():,} steps), and a return is a sum over steps. Add 'length' to within "
            "(--within), filter on length, or cut the episodes to one length."
        )


def _difference(pairs: pl.DataFrame) -> tuple[float | None, ...]:
    """A paired t interval over the groups. Within a single group it is Welch's, over the episodes."""
    if pairs.is_empty():
        return (None,) * len(_NUMBERS)
    own, base = pairs["mean"].to_numpy(), pairs["mean_right"].to_numpy()
    difference = float((own - base).mean())
    samples = [own - base] if len(pairs) > 1 else [pairs[name][0].to_numpy() for name in ("value", "value_right")]
    margin = _margin(samples) if min(map(len, samples)) > 1 else None
    interval = (None, None) if margin is None else (difference - margin, difference + margin)
    return float(own.mean()), float(base.mean()), difference, *interval


def _margin(samples: list[Floats]) -> float:
    """Half the 95% interval of a sum or difference of the means of independent samples."""
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not (variance := variances.sum()):
        return 0.0
    freedom = 1 / sum((part / variance) ** 2 / (len(s) - 1) for part, s in zip(variances, samples, strict=True))
    return _t_quantile(0.975, float(freedom)) * float(variance) ** 0.5


def _t_quantile(share: float, freedom: float) -> float:
    # With t = sqrt(freedom) tan(angle), the density is cos(angle) ** (freedom - 1), which is easy to sum.
    edges = np.linspace(0, min(np.pi / 2, 12 / freedom**0.5), 20_001)
    mass = np.append(0, np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1)))
    return float(freedom**0.5 * np.tan(np.interp(2 * share - 1, mass / mass[-1], edges)))
