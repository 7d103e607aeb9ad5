"""What a view did to its columns, as far as a policy that acts step by step must know."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ...schema.arrays import Indices, run_rows
from ..mending import mended
from ..parts import Derived, Part
from ..selection import Selection
from .formula import Formula

_MOST_PARTS, _EPISODES, _MOMENTS = 6, 4, 8
_AFTER_OBSERVING = ("action_", "reward_", "next_")


@dataclass(frozen=True)
class Lineage:
    """Plain data, so that it can be saved. Names are those of columns, such as obs_price."""

    derived: dict[str, list[str]] = field(default_factory=dict)
    """By layout, the observations that the view computed."""
    overwritten: list[str] = field(default_factory=list)
    """Derived columns that took the name of a stored one."""
    ahead: list[str] = field(default_factory=list)
    """Derived columns, and those that they were made from, that need more than the steps so far."""
    renamed: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    """Observations that were stored or derived, and that no layout of the view has."""
    dtypes: dict[str, str] = field(default_factory=dict)
    """Of the stored columns that expressions name."""
    dropped: list[str] = field(default_factory=list)
    """The globs of `drop_columns`, which also match sensors that only a new building has."""


def lineage_of(selection: Selection) -> Lineage:
    if not selection.snapshot.view:
        return Lineage()
    derived, renamed, dtypes, stored = {}, {}, {}, set()
    formulas: dict[tuple[str, Formula | None], None] = {}
    for part in {(part.stored.id, part.layout.id): part for part in selection.parts}.values():
        names = [field.name for field in part.layout.fields if field.role in ("obs", "reward")]
        derived[part.layout.id] = [f.name for f in part.layout.observed if isinstance(part.origin(f.name), Derived)]
        own = {field.name: field.dtype for field in part.stored.fields}
        stored |= own.keys()
        for name, origin, is_input in _ancestry(part, names, False):
            if isinstance(origin, Derived):
                formulas[name, origin.formula] = None
                continue
            renamed |= {origin: name} if origin != name else {}
            dtypes |= {name: own[origin]} if is_input and origin in own else {}
    made = {name for name, _ in formulas}
    kept = {field.name for layout in selection.layouts.values() for field in layout.observed}
    return Lineage(
        derived,
        overwritten=sorted(made & {*stored, *renamed.values()}),
        ahead=sorted({name for name, formula in formulas if formula is None or _looks_ahead(name, formula)}),
        renamed=renamed,
        left_out=sorted(name for name in {*stored, *made, *renamed.values()} - kept if name.startswith("obs_")),
        dtypes=dict(sorted(dtypes.items())),
        dropped=list(selection.snapshot.dropped),
    )


def _ancestry(part: Part, names: list[str], are_inputs: bool) -> Iterator[tuple[str, str | Derived, bool]]:
    """These columns and all that they were computed from, and whether an expression names each."""
    for name in names:
        if isinstance(origin := part.origin(name), str | Derived):
            yield name, origin, are_inputs
        if isinstance(origin, Derived) and (formula := origin.formula) is not None:
            before = next(p for p in formula.scope.selection.parts if p.segment == part.segment)
            named = [column.name for column in formula.inputs(before.take(np.arange(1), np.arange(1)))]
            yield from _ancestry(before, [name.removeprefix("next_") for name in named], True)


def _looks_ahead(name: str, formula: Formula) -> bool:
    """Whether the column differs between an episode and its beginning alone, in a sample of both."""
    parts = [part for part in formula.scope.selection.parts if formula.applies_to(part)]
    # A reward is asked for once the next observation is there.
    lag = int(name.startswith("reward_"))
    for part in parts[:: -(-len(parts) // _MOST_PARTS)]:
        if not (inputs := formula.inputs(part)):
            return False
        frame = pl.DataFrame(inputs)
        firsts, lengths, cuts = _samples(part, frame, lag)
        values = [_evaluated(formula.expr, frame, firsts, ends, blind) for ends, blind in ((lengths, 0), (cuts, 1))]
        whole = values[0].gather(run_rows(np.cumsum(lengths) - lengths, cuts - lag))
        if not _are_alike(whole, values[1].gather(run_rows(np.cumsum(cuts) - cuts, cuts - lag))):
            return True
    return False


def _samples(part: Part, frame: pl.DataFrame, lag: int) -> tuple[Indices, Indices, Indices]:
    """Some episodes' first rows and lengths, and how many of their steps have been observed."""
    rng = np.random.default_rng(0)
    episodes = rng.permutation(len(part.lengths))[:_EPISODES]
    rows = [
        part.starts[episodes],
        *(part.starts[episodes] + rng.integers(part.lengths[episodes]) for _ in range(_MOMENTS)),
    ]
    # Filling a gap may look ahead, and that shows only in the gap.
    gaps = (column.is_null().arg_true().to_numpy().astype(np.int64) for column in frame)
    at = np.concatenate([*rows, *(rng.choice(found, 2) for found in gaps if len(found))])
    owners = np.searchsorted(part.starts, at, side="right") - 1
    firsts, lengths = part.starts[owners], part.lengths[owners]
    return firsts, lengths, np.minimum(at - firsts + 1 + lag, lengths)


def _evaluated(expr: pl.Expr, frame: pl.DataFrame, firsts: Indices, lengths: Indices, blind: int) -> pl.Series:
    """On these runs of rows. With `blind`, the last step of each has been observed, and no more."""
    runs = frame[run_rows(firsts, lengths)]
    lasts = pl.Series(np.isin(np.arange(len(runs)), np.cumsum(lengths) - 1))
    unknown = [name for name in frame.columns if blind and name.startswith(_AFTER_OBSERVING)]
    runs = runs.with_columns(pl.when(pl.lit(~lasts)).then(pl.lit(runs[name])).alias(name) for name in unknown)
    owners = pl.lit(pl.Series(np.repeat(np.arange(len(lengths)), lengths)))
    return runs.with_columns(mended(expr, runs.schema).over(owners).alias("__value"))["__value"]


def _are_alike(first: pl.Series, second: pl.Series) -> bool:
    if not first.dtype.is_float():
        return first.equals(second)
    one, other = (np.nan_to_num(s.to_numpy(), nan=np.nan, posinf=np.nan, neginf=np.nan) for s in (first, second))
    size = np.nanmax(np.abs(one), initial=0)
    return bool(np.isclose(one, other, rtol=1e-5, atol=1e-6 * size, equal_nan=True).all())
