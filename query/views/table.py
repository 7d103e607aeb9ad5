"""The episode table of a view."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ...schema.arrays import Columns, Floats, Mask
from ...schema.errors import DataError
from ...schema.format.segments import END_TIME, START_TIME
from ...schema.ids import PIECE_SUFFIX, variant_id
from ...schema.layout import TIME
from ..cache import Result, key_of
from ..calls import Call
from ..clocks import CLOCK
from ..expressions import warn
from ..parts import Origin, Part, Summed
from ..selection import Selection
from ..snapshot import arranged

STORED_PARENT = "__parent"
"""Of a zone, the id of the episode that it was taken from."""


def check_not_empty(selection: Selection) -> None:
    if selection.rows.is_empty():
        raise DataError(f"{selection.path}: the selection is empty, so a view of it has no step.")


def view_of(
    selection: Selection,
    parts: Sequence[Part],
    call: str,
    *,
    cut: bool,
    cause: str = "",
    parents: Sequence[Part] = (),
    done: Call | None = None,
) -> Selection:
    """`parts` are what became of the selection's, or of these `parents` among them.

    `cause` says why, should none have a step. `done` is what the call did to the columns.
    """
    calls = [done] if done else []
    pairs = zip(parts, parents or selection.parts, strict=True)
    if cut and not all(np.isin(part.offsets, parent.offsets).all() for part, parent in pairs):
        calls.append(Call("gaps" if done else "cut"))
    longer = {key: (*own, *calls) for key, own in {id(part.calls): part.calls for part in parts}.items()}
    files = [replace(part, whole=None, calls=longer[id(part.calls)]) for part in parts if len(part.rows)]
    if not files:
        raise DataError(f"{call} leaves no step: {cause}.")
    counts, snapshot = [len(part.rows) for part in files], selection.snapshot
    table = selection.ordered[np.concatenate([part.chosen for part in files])].with_columns(
        layout=pl.Series([part.layout.id for part in files]).gather(np.repeat(np.arange(len(files)), counts)),
        length=np.concatenate([part.lengths for part in files]),
    )
    returns = [
        _returns(part, parent, selection)
        for part, parent in zip(parts, parents or selection.parts, strict=True)
        if len(part.rows)
    ]
    table = table.with_columns(pl.concat(returns, how="diagonal").get_columns())
    if cut:
        labels = _piece_labels(selection)
        table = told_apart(_as_pieces(table, selection, files, labels), table["episode_id"], selection)
        if CLOCK in table.columns:
            table = table.with_columns(pl.concat(map(_times, files)).get_columns())
        snapshot = replace(snapshot, piece_labels=frozenset(labels))
    table = arranged(table, {part.layout for part in files})
    snapshot = replace(snapshot, view_files=tuple(files), table=table, view=(*snapshot.view, call))
    return replace(selection, snapshot=snapshot, rows=snapshot.table)


def _returns(part: Part, parent: Part, selection: Selection) -> pl.DataFrame:
    """Only those that are not the parent's are computed. The return of a sum is the sum of the returns."""
    rewards = part.layout.scalars("reward")
    if not rewards:
        return pl.DataFrame(schema={"return_total": pl.Float64}).clear(len(part.rows))
    sums: dict[Origin, Floats] = {}
    origins = {field.name: part.origin(field.name) for field in rewards}
    if np.array_equal(part.offsets, parent.offsets) and np.array_equal(part.lengths, parent.lengths):
        for field in parent.layout.scalars("reward"):
            if (origin := parent.origin(field.name)) in origins.values():
                sums[origin] = selection.ordered[f"return_{field.key}"].gather(part.chosen).to_numpy()
    terms = {origin for origin in origins.values() if not isinstance(origin, Summed)}
    added = [origin for origin in origins.values() if isinstance(origin, Summed) and terms.issuperset(origin.terms)]
    wanted = [name for name, origin in origins.items() if origin not in sums and origin not in added]
    # The stored ones apart, so that they serve the next reward that is tried too.
    for is_stored in (True, False):
        if names := [name for name in wanted if isinstance(origins[name], str) == is_stored]:
            sums |= dict(zip(map(part.origin, names), _sums(part, names), strict=True))
    sums |= {origin: np.sum([sums[term] for term in origin.terms], axis=0) for origin in added}
    return pl.DataFrame({f"return_{field.key}": sums[origins[field.name]] for field in rewards})


def _sums(part: Part, names: list[str]) -> Floats:
    """[columns, episodes]."""

    def compute() -> Columns:
        columns = (column.astype(np.float64, copy=False) for column in part.read(names).values())
        return {"sums": np.array([np.add.reduceat(column, part.starts) for column in columns])}

    return Result.of(part.segment, key_of("sums", part.key(names)), compute).read("sums")[0]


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
    first, goes_on, parent = pl.lit(pl.Series(before)), pl.lit(pl.Series(after > 0)), _uncut_ids(was_piece[chosen])
    values = {"parent_id": parent_ids(table, was_piece[chosen]), "first_step": first}
    # The padding keeps a parent's pieces in order.
    span = [step.cast(pl.String).str.zfill(8) for step in (first, first + pl.col("length"))]
    return table.with_columns(
        episode_id=pl.when(goes_on | (first > 0)).then(pl.format("{}.{}-{}", parent, *span)).otherwise(parent),
        terminated=pl.col("terminated") & ~goes_on,
        truncated=pl.col("truncated") | goes_on,
        **{name: values[name] for name in labels},
    )


def told_apart(table: pl.DataFrame, earlier: pl.Series, selection: Selection) -> pl.DataFrame:
    """A concatenation may hold an episode in two forms, whose pieces would share an id. `earlier` are their ids."""
    ids = table["episode_id"]
    if not selection.snapshot.members or not len(shared := ids.is_duplicated().arg_true()):
        return table
    return table.with_columns(ids.clone().scatter(shared, list(map(variant_id, ids[shared], earlier[shared]))))


def parent_ids(table: pl.DataFrame, is_piece: Mask) -> pl.Expr:
    """The ids that these episodes had before a view cut or unstacked them."""
    return pl.coalesce(*{STORED_PARENT}.intersection(table.columns), _uncut_ids(is_piece))


def _uncut_ids(is_piece: Mask) -> pl.Expr:
    ids = pl.col("episode_id")
    return pl.when(pl.Series(is_piece)).then(ids.str.replace(PIECE_SUFFIX, "")).otherwise(ids)
