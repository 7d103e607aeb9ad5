"""An episode for each zone. A zone's part reads the building's steps under other names, so nothing is copied."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ...schema.errors import DataError, counted, listing
from ...schema.ids import PIECE_SUFFIX, ZONE_MARK
from ...schema.labels import check_label_names
from ...schema.layout import Field, Layout
from ..calls import Call
from ..parts import Part
from ..selection import Selection
from .entries import TOTAL, entries_of, loses_total, lost_total, with_total
from .table import STORED_PARENT, check_not_empty, parent_ids, told_apart, view_of
from .zones import find_zones, is_one_zone, label_of

_LONGEST_IN_ID = 40


class _Zone(NamedTuple):
    """Of one layout. `name` is None for a building that is a single zone."""

    name: str | None
    layout: Layout
    olds: dict[str, str]
    """Each column's name in the building."""
    has_own_total: bool = False


def unstack(selection: Selection, pattern: str) -> Selection:
    label, call = label_of(pattern), f"unstack({pattern!r})"
    check_not_empty(selection)
    check_label_names([label])
    namesakes = [name for name in selection.labels if name.casefold() == label.casefold()]
    if any(selection.rows[name].count() for name in namesakes):
        raise DataError(
            f"{call}: these episodes have a label {namesakes[0]!r} already. The name between the braces is the new "
            f"label's, so choose another, as in {pattern.replace(f'{{{label}}}', f'{{my_{label}}}')!r}."
        )
    orders: dict[frozenset[Field], Layout] = {}
    zones = {name: list(_zones(layout, pattern, orders)) for name, layout in selection.layouts.items()}
    _check_found(selection, zones, pattern)

    parts, parents, names, checked = [], [], [], set()
    for parent in selection.parts:
        own = zones[parent.layout.id]
        parts += [_part(parent, zone) for zone in own]
        parents += [parent] * len(own)
        names += [zone.name for zone in own]
        if own[-1].has_own_total:
            if loses_total(selection, parent, parts[-1], by_step=parent.layout.id not in checked):
                raise DataError(lost_total(parent, call))
            checked.add(parent.layout.id)

    rows, done = selection.rows.drop(namesakes), _as_call(pattern, [zone for own in zones.values() for zone in own])
    view = view_of(selection.of(rows) if namesakes else selection, parts, call, cut=False, parents=parents, done=done)
    owners = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
    marks = pl.Series([ZONE_MARK + _in_id(name) if name else "" for name in names]).gather(owners)
    ids, suffixes = pl.col("episode_id"), f"(?:{PIECE_SUFFIX.removesuffix('$')})*$"
    table = view.rows.with_columns(
        pl.Series(label, names, pl.String).gather(owners),
        parent_ids(view.rows, np.concatenate([part.is_piece for part in parts])).alias(STORED_PARENT),
        episode_id=ids.str.replace(suffixes, "") + marks + ids.str.extract(suffixes, 0),
    )
    table = told_apart(table, view.rows["episode_id"], selection)
    return replace(view, snapshot=replace(view.snapshot, table=table), rows=table)


def _as_call(pattern: str, zones: list[_Zone]) -> Call:
    own, shared = dict[str, dict[str, str]](), dict[str, None]()
    for zone in (zone for zone in zones if zone.name):
        own.setdefault(str(zone.name), {}).update({old: new for new, old in zone.olds.items() if old != new})
        shared |= {new: None for new, old in zone.olds.items() if old == new and new.startswith("obs_")}
    return Call("unstack", {"pattern": pattern, "own": own, "shared": list(shared)})


def _zones(layout: Layout, pattern: str, orders: dict[frozenset[Field], Layout]) -> Iterator[_Zone]:
    """`orders` gives zones that have the same columns one layout, in whatever order their buildings have them."""
    fields = {field.name: field for field in layout.fields}
    places = {name: place for place, name in enumerate(fields)}
    found = find_zones(list(fields), pattern)
    if not found.own and is_one_zone(list(fields), pattern):
        yield _Zone(None, orders.setdefault(frozenset(layout.fields), layout), {name: name for name in fields})
    own_rewards = [name for columns in found.own.values() for name in columns if fields[name].role == "reward"]
    has_own_total = bool(own_rewards) and len(found.own) > 1
    for zone in found.own:
        renaming = found.renaming(zone)
        olds = {renaming[old]: old for old in sorted(renaming, key=places.__getitem__)}
        own = [replace(fields[old], name=new) for new, old in olds.items()]
        roles = {field.role for field in own if field.name != TOTAL}
        for role, word in {"obs": "observation", "action": "action", "reward": "objective"}.items():
            if role not in roles and (role != "reward" or has_own_total):
                raise DataError(
                    f"unstack({pattern!r}) leaves the zone {zone!r} with no {word}. Use a pattern that does not match "
                    f"it, or first drop its columns: {listing(found.own[zone], 5)}."
                )
        yield _Zone(zone, orders.setdefault(frozenset(own), Layout(tuple(own))), olds, has_own_total)


def _check_found(selection: Selection, zones: dict[str, list[_Zone]], pattern: str) -> None:
    if not any(zone.name for own in zones.values() for zone in own):
        names = dict.fromkeys(field.name for layout in selection.layouts.values() for field in layout.fields)
        alike = [name for name in names if name.partition("_")[0] == pattern.partition("_")[0]]
        raise DataError(f"unstack({pattern!r}): no column matches. Choose from: {listing(alike or names, 20)}.")
    if without := [name for name, own in zones.items() if not own]:
        rows = selection.ordered.filter(pl.col("layout").is_in(without))
        source = f" (as in {rows['source'][0]})" if rows["source"][0] else ""
        raise DataError(
            f"unstack({pattern!r}) finds no zone in {counted(len(rows), 'episode')}, of layout {listing(without, 5)}"
            f"{source}. Rename their columns to match, or filter those out. Lake.concat can add them afterwards."
        )


def _part(parent: Part, zone: _Zone) -> Part:
    origins = {new: origin for new, old in zone.olds.items() if (origin := parent.origin(old)) != new}
    part = replace(parent, layout=zone.layout, origins=origins)
    if not zone.has_own_total:
        return part
    return with_total(part, entries_of(part))


def _in_id(zone: str) -> str:
    """Safe in a file name, also where letter case does not count."""
    plain = re.sub("[^a-z0-9]+", "_", zone.casefold())
    if zone.isascii() and len(plain) <= _LONGEST_IN_ID:
        return plain
    return f"{plain[:_LONGEST_IN_ID]}_{hashlib.sha256(zone.encode()).hexdigest()[:8]}"
