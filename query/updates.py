"""The two things that a query writes back to a lake: selections and labels."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
import pyarrow as pa

from ..schema.errors import DataError, listing
from ..schema.format.files import read_table
from ..schema.format.manifest import Change, Manifest
from ..schema.format.selections import stage_selection
from ..schema.format.transaction import Transaction
from ..schema.labels import check_label_names, merge_label_kinds
from .expressions import col, explained, parse_sql
from .snapshot import Part, Snapshot
from .steps import scan_steps


def save_selection(snapshot: Snapshot, name: str, rows: pl.DataFrame, *, overwrite: bool) -> None:
    if not isinstance(name, str) or not name:
        raise ValueError(f"A selection's name must be text, not {name!r}.")
    chosen = rows.select("episode_id", "weight")
    with Transaction(snapshot.store) as transaction:
        file = stage_selection(transaction.stage, chosen.to_arrow())

        def plan(manifest: Manifest) -> Change | None:
            if snapshot.manifest.segments.keys() - manifest.segments.keys():
                gone = chosen.join(Snapshot(snapshot.store, manifest).table, on="episode_id", how="anti")
                if len(gone):
                    raise DataError(f"{len(gone):,} of these episodes have left the lake. Open it and select again.")
            if name in manifest.selections:
                if snapshot.read(manifest.selections[name]).equals(chosen):
                    return None
                if not overwrite:
                    raise DataError(
                        f"{snapshot.store.root} has a different selection named {name!r}. Choose another name, or pass "
                        "--overwrite (overwrite=True)."
                    )
            return Change(selections={name: file})

        transaction.commit(plan)


def computed_labels(
    snapshot: Snapshot, parts: Sequence[Part], labels: dict[str, pl.Expr | str]
) -> tuple[pl.DataFrame, dict[str, str]]:
    """episode_id and a column per label, as a lake keeps them, and the kind of each. Dates become text."""
    manifest, names = snapshot.manifest, list(labels)
    check_label_names(names)
    if fixed := [name for name in names if name in manifest.partition_by]:
        raise DataError(f"The lake is partitioned by {listing(fixed)}, which never changes. Choose another name.")
    expressions = (parse_sql(expr) if isinstance(expr, str) else expr for expr in labels.values())
    steps = scan_steps(snapshot, parts)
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


def relabelled(table: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    """`table` with the labels of the episodes in `values` set; other episodes keep theirs."""
    names = values.columns[1:]
    new = pl.DataFrame([values["episode_id"], *(values[name].alias(f"__{i}") for i, name in enumerate(names))])
    joined = table.select("episode_id").join(new.with_columns(__set=True), "episode_id", "left", maintain_order="left")
    columns = []
    for index, name in enumerate(names):
        pair = joined.with_columns(__old=table[name] if name in table.columns else None)
        columns.append(pair.select(pl.when("__set").then(col(f"__{index}")).otherwise("__old")).to_series().alias(name))
    return pl.DataFrame(list(({c.name: c for c in table.get_columns()} | {c.name: c for c in columns}).values()))


def save_labels(snapshot: Snapshot, values: pl.DataFrame, kinds: dict[str, str]) -> None:
    """Only episode files are written anew; steps stay where they are."""
    with Transaction(snapshot.store) as transaction:

        def plan(manifest: Manifest) -> Change | None:
            merge_label_kinds(manifest.labels, kinds)
            added, dropped = [], []
            for segment in manifest.segments.values():
                table = pl.DataFrame(read_table(snapshot.store, segment.episodes))
                here = values.join(table.select("episode_id"), on="episode_id", how="semi")
                if len(here):
                    arrow = relabelled(table, here).to_arrow()
                    types = [(f.name, pa.string() if f.type == pa.large_string() else f.type) for f in arrow.schema]
                    file = transaction.stage.write(arrow.cast(pa.schema(types)), "episodes")
                    added.append(replace(segment, episodes=file))
                    dropped.append(segment.key)
            return Change(tuple(added), tuple(dropped), labels=kinds) if added else None

        transaction.commit(plan)
