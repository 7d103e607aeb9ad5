"""Labels that are computed from a selection's steps, and kept in memory or in the lake."""

import copy
from dataclasses import replace

import polars as pl
import pyarrow as pa

from ..schema.errors import DataError, listing
from ..schema.format.files import read_table
from ..schema.format.manifest import Change, Manifest
from ..schema.format.transaction import Transaction
from ..schema.labels import check_label_names, merge_label_kinds
from .expressions import as_expression, col, explained
from .selection import Selection
from .snapshot import Snapshot
from .steps import scan_steps


def with_labels(selection: Selection, labels: dict[str, pl.Expr | str], *, commit: bool) -> Selection:
    values, kinds = _computed(selection, labels)
    if commit:
        _commit(selection.snapshot, values, kinds)
    # The snapshot's table too, since audits and reports compare later selections with it.
    snapshot = copy.copy(selection.snapshot)
    snapshot.table = _relabelled(snapshot.table, values)
    return Selection(snapshot, _relabelled(selection.rows, values))


def _computed(selection: Selection, labels: dict[str, pl.Expr | str]) -> tuple[pl.DataFrame, dict[str, str]]:
    """episode_id and a column per label, as a lake keeps them, and the kind of each. Dates become text."""
    manifest, names = selection.snapshot.manifest, list(labels)
    check_label_names(names)
    if fixed := [name for name in names if name in manifest.partition_by]:
        raise DataError(f"The lake is partitioned by {listing(fixed)}, which never changes. Choose another name.")
    expressions, steps = map(as_expression, labels.values()), scan_steps(selection)
    with explained(steps.collect_schema()):
        # A sensor gap is no value, so it must not turn a whole episode's mean into NaN.
        steps = steps.with_columns(pl.selectors.float().fill_nan(None))
        values = steps.group_by("episode_id").agg(e.alias(f"__{i}") for i, e in enumerate(expressions)).collect()
    kinds, columns = {}, [values["episode_id"]]
    for index, name in enumerate(names):
        dtype = values[f"__{index}"].dtype
        if dtype.is_nested():
            raise DataError(
                f"The label {name!r} has many values in each episode. Reduce them to one, as with FIRST(...), "
                "AVG(...), .first() or .mean()."
            )
        kinds[name] = "bool" if dtype == pl.Boolean else "number" if dtype.is_numeric() else "text"
        wide = (
            pl.Int64
            if dtype.is_integer()
            else {"bool": pl.Boolean, "number": pl.Float64, "text": pl.String}[kinds[name]]
        )
        columns.append(values[f"__{index}"].cast(wide).alias(name))
    merge_label_kinds(manifest.labels, kinds)
    return pl.DataFrame(columns), kinds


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


def _commit(snapshot: Snapshot, values: pl.DataFrame, kinds: dict[str, str]) -> None:
    """Only episode files are written anew; steps stay where they are."""
    with Transaction(snapshot.store) as transaction:

        def plan(manifest: Manifest) -> Change | None:
            merge_label_kinds(manifest.labels, kinds)
            added, dropped = [], []
            for segment in manifest.segments.values():
                table = pl.DataFrame(read_table(snapshot.store, segment.episodes))
                here = values.join(table.select("episode_id"), on="episode_id", how="semi")
                if len(here):
                    arrow = _relabelled(table, here).to_arrow()
                    types = [(f.name, pa.string() if f.type == pa.large_string() else f.type) for f in arrow.schema]
                    file = transaction.stage.write(arrow.cast(pa.schema(types)), "episodes")
                    added.append(replace(segment, episodes=file))
                    dropped.append(segment.key)
            return Change(tuple(added), tuple(dropped), labels=kinds) if added else None

        transaction.commit(plan)
