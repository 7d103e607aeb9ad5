"""The stored episode behind each episode of a selection, which in a view may be a piece or a zone of it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from ..schema.arrow import from_arrow
from ..schema.exported import Exported
from ..schema.format.likeness import steady_statistics
from ..schema.format.logs import log_start
from ..schema.format.summaries import read_tables
from ..schema.labels import FAMILY, GROUP, POOL, SHARE, WEIGHT
from .digests import Digests, episode_digests, salt, stirred
from .parts import Part
from .selection import Selection


def _by_episode(parts: Sequence[Part], kind: str, dtype: type, of_file: Callable[[Part, pa.Table], Any]) -> Any:
    """In the order of the selection. `of_file` gives a value for each stored episode, from a table of this kind.

    It is asked once for a segment, however many zones share that.
    """
    found, by_store = np.empty(sum(len(part.rows) for part in parts), dtype), dict[str, dict[str, list[Part]]]()
    for part in parts:
        by_store.setdefault(part.store.root, {}).setdefault(part.segment.key, []).append(part)
    for by_segment in by_store.values():
        sharing = list(by_segment.values())
        for tables in read_tables(sharing[0][0].store, kind, [own[0].segment for own in sharing]):
            for member, start, count in zip(tables.members, tables.starts, tables.counts, strict=True):
                values = of_file(sharing[member][0], tables.table.slice(start, count))
                for part in sharing[member]:
                    found[part.chosen] = values[part.rows]
    return found


def stored_ids(parts: Sequence[Part]) -> pl.Series:
    ids = _by_episode(parts, "details", object, lambda _, table: from_arrow(table["episode_id"]))
    return pl.Series(ids.tolist(), dtype=pl.String)


def families(selection: Selection) -> pl.Series:
    """A key for each episode that it shares with the other pieces and zones of its stored episode, and its equals."""
    ids, rows = stored_ids(selection.parts), selection.ordered
    table = pl.DataFrame({"id": ids, "digest": pl.Series(stored_digests(selection.parts)).cast(pl.String)})
    # An export keeps the keys. Where a Writer stored the pieces of a view apart, their ids still tell.
    kept = rows.get_column(FAMILY, default=pl.repeat(None, len(rows), dtype=pl.String, eager=True))
    stems = ids.str.extract(r"^(e[0-9a-f]+-\d+)")
    # A log's episode gets another id and other statistics each time that it grows.
    logs = pl.Series([stem and log_start(stem) for stem in stems], dtype=pl.String)
    named = table.select(pl.coalesce(kept, logs, pl.when(pl.col("id") != stems).then(stems))).to_series()
    table = table.with_columns(named=named)
    return table.select(pl.coalesce("named", pl.col("named").min().over("digest"), "digest")).to_series()


def exported(selection: Selection) -> Exported:
    rows, snapshot = selection.ordered, selection.snapshot
    hidden = [rows["weight"].alias(WEIGHT)] if (rows["weight"] != 1).any() else []
    if selection.is_balanced:  # A pool of its own, should it be merged with another export.
        hidden += [rows[POOL] + selection.fingerprint, rows[GROUP], rows[SHARE]]
    columns = {column.name: column.to_list() for column in hidden}
    partition_by = snapshot.manifest.partition_by
    return Exported(selection.path, snapshot.view, partition_by, columns, lambda: families(selection).to_list())


def stored_digests(parts: Sequence[Part]) -> Digests:
    """By episode: the same where the stored episodes have equal steps.

    It comes from their statistics, so no step is read. Episodes that hold the same values in another order share one.
    """
    found = _by_episode(parts, "stats", np.uint64, _of_statistics)
    for part in (part for part in parts if not part.stored.scalars("obs")):
        found[part.chosen] += _of_tensors(part)
    return found


def _of_statistics(part: Part, table: pa.Table) -> Digests:
    own = np.array([salt(field.name) for field in part.stored.features], np.uint64)[:, None]
    for values in steady_statistics(table, part.segment.episode_count):
        own = stirred(own ^ values.view(np.uint64))
    return own.sum(axis=0, dtype=np.uint64)


def _of_tensors(part: Part) -> Digests:
    """Where all observations are tensors, statistics say too little. Their first rows tell episodes apart."""
    names = [field.name for field in part.stored.observed]
    firsts, owners = np.unique(part.offsets - part.before, return_inverse=True)
    rows = replace(part, layout=part.stored, origins={}, offsets=firsts, lengths=np.ones_like(firsts))
    return episode_digests(rows.read(names), np.zeros(len(firsts), np.int64))[owners]
