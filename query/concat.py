"""Several lakes, selections and views, read as one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from ..schema.arrays import Mask
from ..schema.errors import DataError, listing
from ..schema.ids import variant_id
from ..schema.labels import POOL, Label, check_label_names, merge_label_kinds, plain_label
from .labels import label_kind
from .logs import logs_of
from .parts import Part
from .selection import Selection, TrainingSide
from .snapshot import INDEX, arranged
from .stored import stored_digests


def concat(members: Sequence[Selection], label: str | None, values: Sequence[Label]) -> Selection:
    """With a `label`, the episodes of each member get its one of the `values`."""
    if not members:
        raise ValueError("concat needs at least one lake.")
    tables = [_table(member, number) for number, member in enumerate(members)]
    if label is not None:
        tables = [_labelled(*each, label) for each in zip(members, tables, values, strict=True)]
    kinds, files = _label_kinds(members, tables), [replace(p, whole=None) for member in members for p in member.parts]
    table = arranged(pl.concat(tables, how="diagonal_relaxed"), {part.layout for part in files})
    table, files = _with_distinct_ids(table, files, label)
    first, snapshots = members[0].snapshot, [member.snapshot for member in members]
    snapshot = replace(
        first,
        manifest=replace(first.manifest, labels=kinds, partition_by=(), selections={}),
        table=table,
        view_files=tuple(files),
        view=(f"concat({listing(('.'.join((repr(m.path), *m.snapshot.view)) for m in members), 50)})",),
        piece_labels=frozenset().union(*(one.piece_labels for one in snapshots)),
        logs=tuple(log for member in members for log in logs_of(member)),
        members=tuple(dict.fromkeys(path for one in snapshots for path in one.members or [one.store.root])),
    )
    has_sides = any(member.training_side for member in members)
    side = TrainingSide(partial(_training_sides, members, label, values)) if has_sides else None
    return Selection(snapshot, table, side)


def folder_names(members: Sequence[Selection]) -> list[str]:
    names = [os.path.basename(member.path.rstrip("/")) for member in members]
    if len(set(names)) < len(names):
        raise DataError("Some of these lakes have folders of one name. Pass a dict, whose keys become the label.")
    return names


def _training_sides(members: Sequence[Selection], label: str | None, values: Sequence[Label]) -> Selection:
    return concat([member.training.trained_on(None) for member in members], label, values)


def _table(member: Selection, number: int) -> pl.DataFrame:
    """Part by part. What was balanced in one member stays apart from what was in another."""
    table = member.ordered[np.concatenate([np.empty(0, np.int64), *(part.chosen for part in member.parts)])].drop(INDEX)
    return table.with_columns(pl.col(POOL) + f"/{number}") if POOL in table.columns else table


def _labelled(member: Selection, table: pl.DataFrame, value: Label, label: str) -> pl.DataFrame:
    check_label_names([label])
    value = plain_label(label, value)
    if label in table.columns and set(table[label].drop_nulls()) - {value}:
        raise DataError(f"{member.path} has a label {label!r} of its own. Pass another name as `label`.")
    return table.with_columns(pl.Series(label, [value] * len(table), pl.Series([value]).dtype))


def _label_kinds(members: Sequence[Selection], tables: list[pl.DataFrame]) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for member, table in zip(members, tables, strict=True):
        own = {name: label_kind(table[name]) for name in member.of(table).labels if table[name].count()}
        try:
            kinds = merge_label_kinds(kinds, own)
        except DataError as error:
            raise DataError(f"{member.path}: {error} Or change it for this lake, with with_labels.") from None
    return kinds


def _with_distinct_ids(table: pl.DataFrame, files: list[Part], label: str | None) -> tuple[pl.DataFrame, list[Part]]:
    """An episode that is given twice counts once. Others that share an id get ids of their own."""
    is_shared, bounds = table["episode_id"].is_duplicated().to_numpy(), np.cumsum([0, *(len(p.rows) for p in files)])
    if not is_shared.any():
        return table, files

    def among(is_chosen: Mask) -> list[Part]:
        places = np.cumsum(is_chosen) - 1
        members = [np.flatnonzero(mask) for mask in np.split(is_chosen, bounds[1:-1])]
        found = zip(files, members, bounds, strict=False)
        return [part.take(own, places[first + own]) for part, own, first in found if len(own)]

    parts, shared = among(is_shared), table.filter(is_shared)
    digests = stored_digests(parts) + np.concatenate([part.digests() for part in parts])
    essence = pl.concat_str(pl.Series(digests), "layout", "length", *([pl.col(label)] if label else []), separator=" ")
    shared = shared.select("episode_id", essence=essence)
    differs = shared.select(pl.col("essence").n_unique().over("episode_id") > 1).to_series()
    ids = [variant_id(id, its) if is_new else id for (id, its), is_new in zip(shared.rows(), differs, strict=True)]
    table = table.with_columns(table["episode_id"].clone().scatter(np.flatnonzero(is_shared), ids))
    is_first = table["episode_id"].is_first_distinct().to_numpy()
    return table.filter(is_first).drop(INDEX).with_row_index(INDEX), [replace(p, whole=None) for p in among(is_first)]
