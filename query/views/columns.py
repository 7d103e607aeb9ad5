"""Adding, dropping and renaming step columns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np
import polars as pl

from ...schema.arrays import Indices
from ...schema.errors import DataError, counted, listing, unknown_name
from ...schema.layout import check_distinct
from ..calls import Call
from ..expressions import warn
from ..parts import Part
from ..selection import Selection
from ..syntax import stored
from .derive import Source, derive
from .entries import ROLES, TOTAL, Entries, entries_of, loses_total, lost_total, needs_total, with_entries, with_total
from .formula import Formula, reading_together
from .pieces import kept_runs, pieces
from .scope import Scope
from .table import check_not_empty, view_of


def with_columns(selection: Selection, columns: Mapping[str, pl.Expr | str]) -> Selection:
    check_not_empty(selection)
    if not columns:
        raise ValueError("with_columns needs a column, as in: with_columns(reward_cost=-pl.col('obs_kwh'))")
    check_roles(columns)
    scope = Scope(selection)
    formulas = {name: Formula(name, value, scope) for name, value in columns.items()}
    for name, formula in formulas.items():
        formula.check(partial(_is_needed, name, formula), same_call=columns)

    def kept(part: Part) -> Entries:
        rewards = [
            name for name, formula in formulas.items() if name.startswith("reward_") and formula.applies_to(part)
        ]
        stale = {field.name for field in part.layout.scalars("reward")} if rewards == [TOTAL] else set()
        return {name: entry for name, entry in entries_of(part).items() if name not in stale}

    call = f"with_columns({', '.join(f'{name}={formula.text}' for name, formula in formulas.items())})"
    texts = {name: stored(formula.expr) for name, formula in formulas.items()}
    functions = {name: formula.expr for name, formula in formulas.items() if texts[name] is None}
    return changed(selection, kept, formulas, call, Call("with_columns", {"columns": texts}, functions=functions))


def _is_needed(name: str, formula: Formula, part: Part) -> bool:
    """Whether the part may not go without the formula: it would keep an old column, or lack a reward or an action.

    A formula that converts a column, as in `action_x = action_x / 2`, concerns only those who have that column.
    """
    has_it = name in formula.scope.own(part)
    return has_it or (name.startswith(("reward_", "action_")) and name not in formula.named)


def drop_columns(selection: Selection, globs: Iterable[str]) -> Selection:
    check_not_empty(selection)
    globs, known, dropped = list(globs), column_names(selection), set()
    if not globs or not all(isinstance(glob, str) for glob in globs):
        raise ValueError("drop_columns takes names or globs, as in: drop_columns('obs_wind_speed', 'obs_*_humidity')")
    for glob in globs:
        matches = [glob] if glob in known else [name for name in known if fnmatchcase(name, glob)]
        if not matches:
            raise DataError(f"drop_columns: {unknown_name('step column matches', glob, known)}")
        dropped.update(matches)

    def kept(part: Part) -> Entries:
        return {name: entry for name, entry in entries_of(part).items() if name not in dropped}

    done = Call("drop", {"names": sorted(dropped), "globs": [glob for glob in globs if glob not in known]})
    return changed(selection, kept, {}, f"drop_columns({', '.join(map(repr, globs))})", done)


def rename_columns(selection: Selection, mapping: Mapping[str, str]) -> Selection:
    """A column that changes its role is derived, so that the new role's rules for gaps hold."""
    check_not_empty(selection)
    if not isinstance(mapping, Mapping) or not mapping:
        raise ValueError("rename_columns takes a dict, as in: rename_columns({'obs_OAT': 'obs_outdoor_temperature'})")
    known = column_names(selection)
    for old in mapping:
        if old not in known:
            raise DataError(f"rename_columns: {unknown_name('step column', old, known)}")
    check_roles(mapping.values())
    for layout in selection.layouts.values():
        check_distinct([mapping.get(field.name, field.name) for field in layout.fields])
    moved = {old: new for old, new in mapping.items() if old.partition("_")[0] != new.partition("_")[0]}
    if len(set(moved.values())) < len(moved):
        raise DataError("rename_columns: two columns of other roles would get one name. Rename them in two calls.")

    def kept(part: Part) -> Entries:
        entries = ((mapping.get(name, name), *entry) for name, entry in entries_of(part).items() if name not in moved)
        return {name: (replace(field, name=name), origin) for name, field, origin in entries}

    scope = Scope(selection)
    formulas = {new: Formula(new, pl.col(old), scope) for old, new in moved.items()}
    return changed(
        selection, kept, formulas, f"rename_columns({dict(mapping)!r})", Call("rename", {"mapping": dict(mapping)})
    )


def check_roles(names: Iterable[str]) -> None:
    for name in names:
        role, _, key = str(name).partition("_")
        if not isinstance(name, str) or role not in ROLES or not key:
            raise DataError(f"The column {name!r} needs a role. Begin its name with obs_, action_, reward_ or extra_.")


def column_names(selection: Selection) -> dict[str, None]:
    return {field.name: None for layout in selection.layouts.values() for field in layout.fields}


def changed(
    selection: Selection, kept: Callable[[Part], Entries], formulas: Mapping[str, Source], call: str, done: Call
) -> Selection:
    """Each part gets the columns that `kept` gives, and the formulas that apply to it."""
    planned = [
        (part, kept(part), {n: f for n, f in formulas.items() if f.applies_to(part)}) for part in selection.parts
    ]
    for part, entries, own in planned:
        check_distinct(list(entries | own))
        for role, word in (("obs_", "observation"), ("action_", "action")):
            if not any(name.startswith(role) for name in (*entries, *own)):
                raise DataError(f"{call} leaves layout {part.layout.id} with no {word}. An episode needs one.")
    missing: list[dict[str, Indices]] = []
    for part, entries, own in planned:
        with reading_together([one for one in own.values() if isinstance(one, Formula)], part):
            derived = {name: derive(name, formula, part) for name, formula in own.items()}
        entries |= {name: (field, origin) for name, (field, origin, _) in derived.items()}
        missing.append({name: rows for name, (_, _, rows) in derived.items() if len(rows)})
    done = replace(done, dtypes=_match_dtypes(planned))
    parts, checked = [], set()
    for (part, entries, own), gaps in zip(planned, missing, strict=True):
        new = with_entries(part, entries)
        if gaps:
            is_kept = np.ones(part.lengths.sum(), bool)
            is_kept[np.concatenate(list(gaps.values()))] = False
            new = pieces(new, *kept_runs(part, is_kept))
        if len(new.rows) and needs_total(part, entries, own):
            new = with_total(new, entries)
            if loses_total(selection, part, new, by_step=part.layout.id not in checked):
                raise DataError(lost_total(part, call))
            checked.add(part.layout.id)
        parts.append(new)
    where = listing(dict.fromkeys(name for gaps in missing for name in gaps))
    view = view_of(selection, parts, call, cut=any(missing), cause=f"{where} is missing at every step", done=done)
    before, after = (int(side.rows["length"].to_numpy().sum()) for side in (selection, view))
    if after < before:
        warn(
            f"Left out {counted(before - after, 'step')} of {before:,}, where {where} is missing. To fill a gap on "
            "purpose, derive the filled column first."
        )
    return view


def _match_dtypes(planned: list[tuple[Part, Entries, dict[str, Source]]]) -> dict[str, list[str]]:
    """Files of one layout keep one, though only some may have the gaps that turn whole numbers into floats.

    Returns those that each new column has.
    """
    dtypes: dict[tuple[str, str], set[str]] = {}
    for part, entries, own in planned:
        for name in own:
            dtypes.setdefault((part.layout.id, name), set()).add(entries[name][0].dtype)
    for part, entries, own in planned:
        for name in own:
            if len(found := dtypes[part.layout.id, name]) > 1:
                field, origin = entries[name]
                entries[name] = replace(field, dtype=np.result_type(*found).name), origin
    made = {(name, entries[name][0].dtype) for _, entries, own in planned for name in own}
    return {name: [dtype for _, dtype in same] for name, same in groupby(sorted(made), key=itemgetter(0))}
