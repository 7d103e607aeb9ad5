"""Labels that are computed from steps or from other labels, and kept in memory or in the lake."""

from dataclasses import replace

import polars as pl
import polars.selectors as cs
import pyarrow as pa

from ..schema.errors import DataError, listing
from ..schema.format.files import read_table
from ..schema.format.manifest import Change, Manifest
from ..schema.format.transaction import Transaction
from ..schema.labels import check_label_names, column_kind, merge_label_kinds
from ..schema.layout import TIME
from .expressions import as_expression, check_within_episode, col, evaluate, explained
from .mending import mended
from .parts import Part
from .selection import Selection
from .snapshot import Snapshot
from .steps import scan_steps, step_columns
from .syntax import selectors_in, words_in

_FOR_NULLS = {"Coalesce", "FillNull", "IsNull", "IsNotNull", "NullCount"}


def with_labels(selection: Selection, labels: dict[str, pl.Expr | str], *, commit: bool) -> Selection:
    if commit:
        selection.refuse_concat("add_labels")
    if commit and selection.snapshot.view:
        raise DataError(
            "add_labels does not take a view, whose episodes are not the lake's. Use with_labels, and save the view."
        )
    values, kinds = _computed(selection, labels)
    if commit:
        literals = {name for name, expr in labels.items() if as_expression(expr).meta.is_literal(allow_aliasing=True)}
        _commit(selection.snapshot, values, kinds, literals)
    # The snapshot's table too, since audits and reports compare later selections with it.
    table, piece_labels = _relabelled(selection.snapshot.table, values), selection.snapshot.piece_labels - set(labels)
    snapshot = replace(selection.snapshot, table=table, piece_labels=piece_labels)
    return replace(selection, snapshot=snapshot, rows=_relabelled(selection.rows, values))


def _computed(selection: Selection, labels: dict[str, pl.Expr | str]) -> tuple[pl.DataFrame, dict[str, str]]:
    """episode_id and a column per label, as a lake keeps them, and the kind of each."""
    manifest, names = selection.snapshot.manifest, list(labels)
    check_label_names(names)
    if fixed := [name for name in names if name in manifest.partition_by]:
        raise DataError(f"The lake is partitioned by {listing(fixed)}, which never changes. Choose another name.")
    kinds, columns = {}, [selection.ordered["episode_id"]]
    for name, values in _evaluated(selection, {name: as_expression(expr) for name, expr in labels.items()}).items():
        dtype = values.dtype
        if dtype.is_nested():
            raise DataError(
                f"The label {name!r} has many values in each episode. Reduce them to one, as with FIRST(...), "
                "AVG(...), .first() or .mean()."
            )
        kinds[name] = "bool" if dtype == pl.Boolean else "number" if dtype.is_numeric() else "text"
        wide = {"bool": pl.Boolean, "number": pl.Float64, "text": pl.String}[kinds[name]]
        values = values.fill_nan(None) if dtype.is_float() else values
        columns.append(values.cast(pl.Int64 if dtype.is_integer() else wide, strict=not dtype.is_integer()).alias(name))
        if columns[-1].null_count() > values.null_count():
            raise DataError(f"The label {name!r} is too large for a 64-bit number. Cast it to text or a float.")
        if kinds[name] == manifest.labels.get(name) == "number" and name in (table := selection.snapshot.table).columns:
            kept = evaluate(table, name).filter(~table["episode_id"].is_in(columns[0].implode()))
            merge_label_kinds(*({name: label_kind(c)} for c in (kept, columns[-1])))
    merge_label_kinds(manifest.labels, kinds)
    return pl.DataFrame(columns), kinds


def label_kind(values: pl.Series) -> str:
    if values.dtype.is_numeric():
        return column_kind(pa.chunked_array([values.to_arrow()]))
    return "bool" if values.dtype == pl.Boolean else "text"


def _evaluated(selection: Selection, labels: dict[str, pl.Expr]) -> dict[str, pl.Series]:
    """In the order of the episodes. An expression is over their steps, unless it names episode columns alone."""
    episodes, schema = selection.episodes, scan_steps(selection).collect_schema()
    borrowed = {n: [c for c in e.meta.root_names() if c not in schema and c in episodes] for n, e in labels.items()}
    over_steps = {
        name: expr
        for name, expr in labels.items()
        if not borrowed[name] or selectors_in(expr) or any(c not in episodes for c in expr.meta.root_names())
    }
    with explained([*schema, *episodes.columns]):
        found = {
            name: _without_times(evaluate(episodes, expr).to_frame()).to_series()
            for name, expr in labels.items()
            if name not in over_steps
        }
        for name, expr in over_steps.items():
            check_within_episode(f"The label {name!r}", expr, {"layout", *borrowed[name]})
            found[name] = _aggregated(selection, expr, list(dict.fromkeys(borrowed[name])))
            # An episode column is repeated on each step, and so is whatever is computed with it.
            if borrowed[name] and found[name].dtype == pl.List and (found[name].list.n_unique() == 1).all():
                found[name] = found[name].list.first()
            if lacking := _layouts_lacking(selection, expr):
                known = ~pl.lit(episodes["layout"]).is_in(lacking)
                found[name] = pl.select(pl.when(known).then(found[name])).to_series()
    return {name: found[name] for name in labels}


def _layouts_lacking(selection: Selection, expr: pl.Expr) -> list[str]:
    """Those without a column that it needs. Their label is null, though polars gives 0 for a sum of no values."""
    if any(word in _FOR_NULLS or word.endswith("Horizontal") for word in words_in(expr)):
        return []
    columns = step_columns(selection)
    needed = [columns[name].members for name in expr.meta.root_names() if name in columns]
    return [layout for layout in selection.layouts if any(layout not in members for members in needed)]


def _aggregated(selection: Selection, expr: pl.Expr, borrowed: list[str]) -> pl.Series:
    """`borrowed` are the episode columns that it names."""
    # A clock at a time, so that each episode's hours and months are its local ones.
    by_clock: dict[str | None, list[Part]] = {}
    for part in selection.parts:
        by_clock.setdefault(part.segment.clock if TIME in expr.meta.root_names() else None, []).append(part)
    episodes, found = selection.episodes[["episode_id", *borrowed]], []
    for parts in by_clock.values() or [[]]:
        steps = scan_steps(selection, parts)
        steps = steps.join(episodes.lazy(), "episode_id", maintain_order="left") if borrowed else steps
        value = mended(expr, steps.collect_schema()).alias("__value")
        found.append(_without_times(steps.group_by("episode_id").agg(value).collect()))
    values = pl.concat(found, how="vertical_relaxed")
    return episodes.join(values, "episode_id", "left", maintain_order="left")["__value"]


def _without_times(table: pl.DataFrame) -> pl.DataFrame:
    """A label is text, a number or a bool: dates become text, and durations seconds."""
    return table.with_columns(
        cs.duration().dt.total_microseconds() / 1e6, (cs.temporal() - cs.duration()).cast(pl.String)
    )


def _relabelled(table: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """`table` with the labels of the episodes in `values` set; other episodes keep theirs."""
    names = values.columns[1:]
    new = pl.DataFrame([values["episode_id"], *(values[name].alias(f"__{i}") for i, name in enumerate(names))])
    joined = table.select("episode_id").join(new.with_columns(__set=True), "episode_id", "left", maintain_order="left")
    columns = []
    for index, name in enumerate(names):
        pair = joined.with_columns(__old=table[name] if name in table.columns else None)
        columns.append(pair.select(pl.when("__set").then(col(f"__{index}")).otherwise("__old")).to_series().alias(name))
    return pl.DataFrame(list(({c.name: c for c in table.get_columns()} | {c.name: c for c in columns}).values()))


def _commit(snapshot: Snapshot, values: pl.DataFrame, kinds: dict[str, str], literals: set[str]) -> None:
    """Only episode files are written anew; steps stay where they are."""
    with Transaction(snapshot.store) as transaction:

        def plan(manifest: Manifest) -> Change | None:
            merge_label_kinds(manifest.labels, kinds)
            added, dropped, elsewhere = [], [], set()
            for segment in manifest.segments.values():
                table = pl.DataFrame(read_table(snapshot.store, segment.episodes))
                here = values.join(table.select("episode_id"), on="episode_id", how="semi")
                others = table.join(values.select("episode_id"), on="episode_id", how="anti")
                elsewhere |= {name for name in literals if name in others.columns and others[name].count()}
                if len(here):
                    arrow = _relabelled(table, here).to_arrow()
                    types = [(f.name, pa.string() if f.type == pa.large_string() else f.type) for f in arrow.schema]
                    file = transaction.stage.write(arrow.cast(pa.schema(types)), "episodes")
                    added.append(segment._replace(episodes=file))
                    dropped.append(segment.key)
            # A constant for some episodes must not make one of what was computed for others.
            constants = {n: n in literals and (bool(manifest.constants.get(n)) or n not in elsewhere) for n in kinds}
            return Change(tuple(added), tuple(dropped), labels=kinds, constants=constants) if added else None

        transaction.commit(plan)
