"""Splitting into a side to train on and one to hold out."""

import datetime
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from ..schema.arrays import Indices, Mask
from ..schema.errors import DataError, whole_number
from ..schema.format.segments import END_TIME, START_TIME
from ..schema.ids import PIECE_SUFFIX
from ..schema.layout import DURATION, NAIVE, TIME
from ..schema.times import EPOCH, parse_duration
from .clocks import CLOCK, clocks_of, span_text, time_spans
from .expressions import Keys, as_list, evaluate
from .selection import Selection, TrainingSide
from .stored import families
from .views.pieces import pieces
from .views.table import view_of

Sides = tuple[Selection, Selection]
Moment = datetime.datetime | datetime.date | datetime.timedelta | np.datetime64 | str


def split(selection: Selection, fraction: float, by: Keys | None, seed: int, exact: bool) -> Sides:
    """Each group has a ticket between 0 and 1, which is a hash of the seed and its key. The low ones are held out."""
    if not 0 < fraction < 1:
        raise ValueError(f"fraction is the share to hold out, between 0 and 1, not {fraction!r}.")
    seed = whole_number("seed", seed, 0)
    if selection.rows.is_empty():
        raise DataError("The selection is empty, so there is nothing to split.")
    keys = [evaluate(selection.episodes, key) for key in as_list(by)] or [families(selection)]
    table = pl.DataFrame([key.alias(str(number)) for number, key in enumerate(keys)])
    distinct = table.unique()
    if len(distinct) == 1 and not as_list(by):
        return _sides(*_without_end(selection, fraction))
    if len(distinct) == 1:
        raise DataError("A split needs at least two groups of `by`, and this selection has one. Leave out `by`.")
    tickets = _tickets(seed, distinct.iter_rows(), exact)
    wanted = round(fraction * len(tickets)) if exact else np.count_nonzero(tickets < fraction)
    held = distinct.with_columns(held=np.argsort(np.argsort(tickets)) < min(max(wanted, 1), len(tickets) - 1))
    is_held = table.join(held, table.columns, "left", nulls_equal=True, maintain_order="left")["held"].to_numpy()
    return _sides(*_parted(selection, is_held))


def _tickets(seed: int, keys: Iterable[Sequence[Any]], exact: bool) -> Any:
    if not exact:  # A label of whole numbers turns to floats when the lake gets a fraction.
        keys = ([int(v) if isinstance(v, float) and v.is_integer() else v for v in key] for key in keys)
    hashes = (hashlib.sha256(json.dumps([seed, *key], default=str).encode()).digest()[:8] for key in keys)
    return np.frombuffer(b"".join(hashes), ">u8") / 2.0**64


def _without_end(selection: Selection, fraction: float) -> Sides:
    """Of a single group. If it is in pieces already, they stay whole."""
    ids, lengths = selection.ordered["episode_id"], selection.ordered["length"].to_numpy()
    firsts = ids.str.extract(f"({PIECE_SUFFIX})").str.extract(r"(\d+)").cast(pl.Int64).fill_null(0).to_numpy()
    starts, owners = np.unique(firsts, return_inverse=True)
    if len(starts) > 1:
        earlier = np.cumsum(np.bincount(owners, lengths))[:-1]
        boundary = int(starts[1 + np.abs(earlier - (1 - fraction) * lengths.sum()).argmin()])
    elif (longest := int(lengths.max())) > 1:
        boundary = int(starts[0]) + longest - min(max(round(fraction * longest), 1), longest - 1)
    else:
        raise DataError("A split needs at least two steps, and this selection is one step of one episode.")
    return _cut(selection, np.clip(boundary - firsts, 0, lengths), f"split({fraction!r})")


def split_at(selection: Selection, time: Moment) -> Sides:
    rows = selection.ordered
    if without := len(rows) - (rows[CLOCK].count() if clocks_of(rows) else 0):
        raise DataError(
            f"split_at needs `time`, and {without:,} of these {len(rows):,} episodes have no clock. Use split, or "
            "select those with a start_time."
        )
    kept = np.zeros(len(rows), np.int64)
    for part in selection.parts:
        limit = _on_clock(time, str(part.segment.clock))
        first, last = (rows[name].gather(part.chosen).to_numpy() for name in (START_TIME, END_TIME))
        kept[part.chosen] = part.lengths * (last < limit)
        if len(spanning := np.flatnonzero((first < limit) & (last >= limit))):
            some = part.take(spanning, part.chosen[spanning])
            kept[some.chosen] = np.add.reduceat(some.read([TIME])[TIME].view(np.int64) < limit, some.starts, dtype=int)
    if kept.sum() in (0, rows["length"].sum()):
        spans = ", ".join(span_text(clock, *span) for clock, span in time_spans(rows).items()) or "nowhere"
        raise DataError(f"split_at({str(time)!r}) leaves one side empty: these episodes run from {spans}.")
    return _sides(*_cut(selection, kept, f"split_at({str(time)!r})"))


def _on_clock(time: Moment, clock: str) -> int:
    """In microseconds. A time without an offset is local to each episode."""
    one = datetime.timedelta(microseconds=1)
    if clock == DURATION:
        if isinstance(time, datetime.timedelta):
            return time // one
        return parse_duration("The clock here counts seconds, so `time`", time).microseconds
    moment: Any = time.astype("datetime64[us]").item() if isinstance(time, np.datetime64) else time
    try:
        moment = datetime.datetime.fromisoformat(moment if isinstance(moment, str) else moment.isoformat())
    except (ValueError, AttributeError):
        raise ValueError(f"`time` must be a date or a time, such as '2031-03-01 12:00', not {time!r}.") from None
    if clock == NAIVE and moment.tzinfo:
        raise DataError(f"{moment} has an offset, but the clock here has no zone. Give the time without one.")
    if clock == NAIVE:
        return (moment - EPOCH) // one
    return (moment.replace(tzinfo=moment.tzinfo or ZoneInfo(clock)) - EPOCH.replace(tzinfo=datetime.UTC)) // one


def _cut(selection: Selection, kept: Indices, call: str) -> Sides:
    """The first `kept` steps of each episode, and the rest."""
    if ((kept == 0) | (kept == selection.ordered["length"].to_numpy())).all():
        return _parted(selection, kept == 0)
    before, after = [], []
    for part in selection.parts:
        starts, cuts, stops = part.starts, part.starts + kept[part.chosen], part.starts + part.lengths
        before.append(pieces(part, starts[cuts > starts], cuts[cuts > starts]))
        after.append(pieces(part, cuts[cuts < stops], stops[cuts < stops]))
    return view_of(selection, before, f"{call}[0]", cut=True), view_of(selection, after, f"{call}[1]", cut=True)


def _parted(selection: Selection, is_held: Mask) -> Sides:
    return selection.of(selection.ordered.filter(~is_held)), selection.of(selection.ordered.filter(is_held))


def _sides(train: Selection, held_out: Selection) -> Sides:
    """Both are scaled as the training side is. A side that is split again keeps the scale that it has."""
    side = train.training_side or TrainingSide(train)
    return train.trained_on(side), held_out.trained_on(side)
