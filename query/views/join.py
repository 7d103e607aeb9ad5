"""Adding a table's columns to the steps. They are derived columns, so gaps, totals and the cache work as for any."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import polars as pl

from ...schema.arrays import Columns, Indices, Mask
from ...schema.errors import DataError, counted, listing, unknown_name
from ...schema.layout import TIME
from ..cache import Result, key_of
from ..calls import Call
from ..expressions import warn
from ..parts import Derived, Part
from ..selection import Selection
from .columns import changed, column_names
from .entries import entries_of
from .lookup import Lookup
from .scope import step_times, untimed_finals
from .table import check_not_empty


def join(selection: Selection, lookup: Lookup) -> Selection:
    check_not_empty(selection)
    by, names = lookup.keys.columns, lookup.values.columns
    call = f"join(<{counted(len(lookup.values), 'row')} of {listing(names)}>{f', by={by!r}' if by else ''})"
    known = {name.casefold(): name for name in column_names(selection)}
    if taken := [known[name.casefold()] for name in names if name.casefold() in known]:
        raise DataError(
            f"join: these episodes have {listing(taken)} already. Rename the table's, or first drop theirs."
        )
    if lookup.clock:
        _check_clocks(selection, lookup)
    groups = _groups(selection, lookup)

    @lru_cache(2)  # A part's columns are derived in turn, with and without the final observations.
    def rows(part: Part, with_finals: bool) -> Indices:
        own = np.repeat(groups[part.chosen], part.lengths + with_finals)
        return lookup.rows(own, step_times(part, with_finals) if lookup.clock else None, part.segment.clock)

    table = key_of(lookup.bounds, lookup.clock, lookup.starts, lookup.ends, lookup.by_calendar)
    columns = {values.name: _Joined(values, table, groups, rows, bool(lookup.clock)) for values in lookup.values}
    done = Call("join", {"by": by, "columns": names, "table": lookup.as_text()})
    view = changed(selection, entries_of, columns, call, done)
    if lookup.clock and groups.max() >= 0 and all(rows(part, False).max() < 0 for part in selection.parts):
        warn(f"No step lies within the table's times, so {listing(names, 5)} is a gap throughout.")
    rows.cache_clear()
    return view


class _Joined:
    """One column of the table, as a `Source`."""

    def __init__(
        self, values: pl.Series, table: str, groups: Indices, rows: Callable[[Part, bool], Indices], is_timed: bool
    ) -> None:
        self.what, self._groups, self._rows, self._is_timed = values.name, groups, rows, is_timed
        self._key = key_of(table, values.to_frame("values").write_ipc(None).getvalue())
        self._values = pl.concat([values.clear(1), values], rechunk=True)

    def applies_to(self, part: Part) -> bool:
        return True

    def sources(self, part: Part) -> tuple[Derived, ...]:
        return ()

    def result(self, part: Part, purpose: str, compute: Callable[[], Columns]) -> Result:
        key = key_of("join", purpose, self._key, self._groups[part.chosen], part.key([TIME]))
        return Result.of(part.segment, key, compute)

    def evaluate(self, part: Part, *, with_finals: bool = False) -> tuple[pl.Series, Mask]:
        values = self._values.gather(self._rows(part, with_finals) + 1)
        return values, values.is_null().to_numpy()

    def untimed_finals(self, part: Part) -> Mask:
        return untimed_finals(part) & self._is_timed


def _check_clocks(selection: Selection, lookup: Lookup) -> None:
    if without := sum(len(part.rows) for part in selection.parts if not part.segment.clock):
        raise DataError(
            f"join: the table has a `time`, and {without:,} of these {len(selection.rows):,} episodes have no clock. "
            "Select those with a start_time, or join a table without `time` by labels."
        )
    for clock in dict.fromkeys(str(part.segment.clock) for part in selection.parts):
        lookup.check_clock(clock)


def _groups(selection: Selection, lookup: Lookup) -> Indices:
    """By episode, the table's group."""
    episodes, by = selection.episodes, lookup.keys.columns
    for name in by:
        if name not in episodes.columns:
            raise DataError(f"join: {unknown_name('label', name, selection.labels)}")
    groups = lookup.groups(episodes)
    if (groups < 0).any():
        lacking = episodes[by].filter(groups < 0)
        values = (" ".join(map(repr, row)) for row in lacking.unique(maintain_order=True).iter_rows())
        count = counted(len(lacking), "episode")
        warn(f"The table has no row for {listing(by)} {listing(values, 5)}: a gap in {count}.")
    return groups
