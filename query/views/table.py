"""The episode table of a view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ...schema.arrays import Columns
from ...schema.errors import DataError
from ...schema.format.segments import END_TIME, START_TIME
from ...schema.layout import TIME
from ..cache import Result, key_of
from ..clocks import CLOCK
from ..expressions import warn
from ..parts import Part
from ..selection import Selection
from ..snapshot import PIECE_SUFFIX, arranged


def check_not_empty(selection: Selection) -> None:
    if selection.rows.is_empty():
        raise DataError(f"{selection.snapshot.store.root}: the selection is empty, so a view of it has no step.")


def view_of(selection: Selection, parts: Sequence[Part], call: str, *, cut: bool, cause: str = "") -> Selection:
    """`parts` are what became of the selection's. `cause` says why, should none have a step."""
    files = [replace(part, whole=None) for part in parts if len(part.rows)]
    if not files:
        raise DataError(f"{call} leaves no step: {cause}.")
    counts, snapshot = [len(part.rows) for part in files], selection.snapshot
    table = selection.ordered[np.concatenate([part.chosen for part in files])].with_columns(
        layout=pl.Series([part.layout.id for part in files]).gather(np.repeat(np.arange(len(files)), counts)),
        length=np.concatenate([part.lengths for part in files]),
    )
    if list(map(_reward_key, parts)) != list(map(_reward_key, selection.parts)):
        empty = pl.DataFrame(schema={"return_total": pl.Float64})
        table = table.with_columns(pl.concat([empty, *map(_returns, files)], how="diagonal").get_columns())
    if cut:
        labels = _piece_labels(selection)
        table = _as_pieces(table, selection, files, labels)
        if CLOCK in table.columns:
            table = table.with_columns(pl.concat(map(_times, files)).get_columns())
        snapshot = replace(snapshot, piece_labels=frozenset(labels))
    snapshot = replace(snapshot, files=files, table=arranged(table, files), view=(*snapshot.view, call))
    return Selection(snapshot, snapshot.table)


def _reward_key(part: Part) -> str:
    names = [field.name for field in part.layout.scalars("reward")]
    return key_of("returns", names, part.key(names))


def _returns(part: Part) -> pl.DataFrame:
    rewards = part.layout.scalars("reward")
    if not rewards:
        return pl.DataFrame(schema={"return_total": pl.Float64}).clear(len(part.rows))

    def compute() -> Columns:
        columns = part.read([field.name for field in rewards]).values()
        return {"returns": np.array([np.add.reduceat(c.astype(np.float64, copy=False), part.starts) for c in columns])}

    (returns,) = Result.of(part.segment, _reward_key(part), compute).read("returns")
    return pl.DataFrame({f"return_{field.key}": values for field, values in zip(rewards, returns, strict=True)})


def _times(part: Part) -> pl.DataFrame:
    if not part.segment.clock:
        return pl.DataFrame(schema={START_TIME: pl.Int64, END_TIME: pl.Int64}).clear(len(part.rows))

    def compute() -> Columns:
        times = part.read([TIME])[TIME].view(np.int64)
        return {"first": times[part.starts], "last": times[part.starts + part.lengths - 1]}

    first, last = Result.of(part.segment, key_of("times", part.key([TIME])), compute).read("first", "last")
    return pl.DataFrame({START_TIME: first, END_TIME: last})


def _piece_labels(selection: Selection) -> list[str]:
    """Those that are not a user's own."""
    own = {name.casefold() for name in selection.labels if name not in selection.snapshot.piece_labels}
    if taken := [name for name in ("parent_id", "first_step") if name in own]:
        warn(f"These episodes have their own {' and '.join(taken)}, which their pieces inherit unchanged.")
    return [name for name in ("parent_id", "first_step") if name not in own]


def _as_pieces(table: pl.DataFrame, selection: Selection, files: list[Part], labels: list[str]) -> pl.DataFrame:
    was_piece = np.zeros(len(selection.rows), bool)
    for part in selection.parts:
        was_piece[part.chosen] = part.is_piece
    chosen, before, after = (
        np.concatenate([getattr(p, name) for p in files]) for name in ("chosen", "before", "after")
    )
    ids, first, goes_on = pl.col("episode_id"), pl.lit(pl.Series(before)), pl.lit(pl.Series(after > 0))
    parent = pl.when(pl.Series(was_piece[chosen])).then(ids.str.replace(PIECE_SUFFIX, "")).otherwise(ids)
    # The padding keeps a parent's pieces in order.
    span = [step.cast(pl.String).str.zfill(8) for step in (first, first + pl.col("length"))]
    return table.with_columns(
        episode_id=pl.when(goes_on | (first > 0)).then(pl.format("{}.{}-{}", parent, *span)).otherwise(parent),
        terminated=pl.col("terminated") & ~goes_on,
        truncated=pl.col("truncated") | goes_on,
        **{name: value for name, value in {"parent_id": parent, "first_step": first}.items() if name in labels},
    )
