"""Adding, dropping and renaming step columns, and keeping `reward_total` true to the objectives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import polars as pl

from ...schema.arrays import Columns, Indices
from ...schema.errors import DataError, counted, listing, unknown_name
from ...schema.layout import Field, Layout, check_distinct
from ..cache import Result, key_of
from ..expressions import warn
from ..parts import Origin, Part, Summed, terms_of
from ..selection import Selection
from .derive import derive
from .formula import Formula, reading_together
from .pieces import kept_runs, pieces
from .scope import Scope
from .table import check_not_empty, view_of

_ROLES = ("obs", "action", "reward", "extra")
_TOTAL = "reward_total"

_Entries = dict[str, tuple[Field, Origin]]
"""A part's columns by name, in order."""


def with_columns(selection: Selection, columns: Mapping[str, pl.Expr | str]) -> Selection:
    check_not_empty(selection)
    if not columns:
        raise ValueError("with_columns needs a column, as in: with_columns(reward_cost=-pl.col('obs_kwh'))")
    _check_names(columns)
    scope = Scope(selection)
    formulas = {name: Formula(name, value, scope) for name, value in columns.items()}
    for name, formula in formulas.items():
        formula.check(partial(_is_needed, name, formula), same_call=columns)

    def kept(part: Part) -> _Entries:
        rewards = [
            name for name, formula in formulas.items() if name.startswith("reward_") and formula.applies_to(part)
        ]
        stale = {field.name for field in part.layout.scalars("reward")} if rewards == [_TOTAL] else set()
        return {name: entry for name, entry in _entries(part).items() if name not in stale}

    call = f"with_columns({', '.join(f'{name}={formula.text}' for name, formula in formulas.items())})"
    return _changed(selection, kept, formulas, call)


def _is_needed(name: str, formula: Formula, part: Part) -> bool:
    """Whether the part may not go without the formula: it would keep an old column, or lack a reward or an action.

    A formula that converts a column, as in `action_x = action_x / 2`, concerns only those who have that column.
    """
    has_it = name in formula.scope.own(part)
    return has_it or (name.startswith(("reward_", "action_")) and name not in formula.named)


def drop_columns(selection: Selection, globs: Iterable[str]) -> Selection:
    check_not_empty(selection)
    globs, known, dropped = list(globs), _names(selection), set()
    if not globs or not all(isinstance(glob, str) for glob in globs):
        raise ValueError("drop_columns takes names or globs, as in: drop_columns('obs_wind_speed', 'obs_*_humidity')")
    for glob in globs:
        matches = [glob] if glob in known else [name for name in known if fnmatchcase(name, glob)]
        if not matches:
            raise DataError(f"drop_columns: {unknown_name('step column matches', glob, known)}")
        dropped.update(matches)

    def kept(part: Part) -> _Entries:
        return {name: entry for name, entry in _entries(part).items() if name not in dropped}

    view = _changed(selection, kept, {}, f"drop_columns({', '.join(map(repr, globs))})")
    return replace(view, snapshot=replace(view.snapshot, dropped=(*view.snapshot.dropped, *globs)))


def rename_columns(selection: Selection, mapping: Mapping[str, str]) -> Selection:
    """A column that changes its role is derived, so that the new role's rules for gaps hold."""
    check_not_empty(selection)
    if not isinstance(mapping, Mapping) or not mapping:
        raise ValueError("rename_columns takes a dict, as in: rename_columns({'obs_OAT': 'obs_outdoor_temperature'})")
    known = _names(selection)
    for old in mapping:
        if old not in known:
            raise DataError(f"rename_columns: {unknown_name('step column', old, known)}")
    _check_names(mapping.values())
    for layout in selection.layouts.values():
        check_distinct([mapping.get(field.name, field.name) for field in layout.fields])
    moved = {old: new for old, new in mapping.items() if old.partition("_")[0] != new.partition("_")[0]}
    if len(set(moved.values())) < len(moved):
        raise DataError("rename_columns: two columns of other roles would get one name. Rename them in two calls.")

    def kept(part: Part) -> _Entries:
        entries = ((mapping.get(name, name), *entry) for name, entry in _entries(part).items() if name not in moved)
        return {name: (replace(field, name=name), origin) for name, field, origin in entries}

    scope = Scope(selection)
    formulas = {new: Formula(new, pl.col(old), scope) for old, new in moved.items()}
    return _changed(selection, kept, formulas, f"rename_columns({dict(mapping)!r})")


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        role, _, key = str(name).partition("_")
        if not isinstance(name, str) or role not in _ROLES or not key:
            raise DataError(f"The column {name!r} needs a role. Begin its name with obs_, action_, reward_ or extra_.")


def _names(selection: Selection) -> dict[str, None]:
    return {field.name: None for layout in selection.layouts.values() for field in layout.fields}


def _entries(part: Part) -> _Entries:
    return {field.name: (field, part.origin(field.name)) for field in part.layout.fields}


def _objectives(entries: _Entries) -> dict[str, Origin]:
    return {name: origin for name, (field, origin) in entries.items() if field.role == "reward" and name != _TOTAL}


def _with_entries(part: Part, entries: _Entries) -> Part:
    fields = sorted((f for f, _ in entries.values()), key=lambda f: (_ROLES.index(f.role), f.name != _TOTAL))
    origins = {name: origin for name, (_, origin) in entries.items() if origin != name}
    return replace(part, layout=Layout(tuple(fields)), origins=origins)


def _changed(
    selection: Selection, kept: Callable[[Part], _Entries], formulas: Mapping[str, Formula], call: str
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
        with reading_together(own.values(), part):
            derived = {name: derive(name, formula, part) for name, formula in own.items()}
        entries |= {name: (field, origin) for name, (field, origin, _) in derived.items()}
        missing.append({name: rows for name, (_, _, rows) in derived.items() if len(rows)})
    _match_dtypes(planned)
    parts, checked = [], set()
    for (part, entries, own), gaps in zip(planned, missing, strict=True):
        new = _with_entries(part, entries)
        if gaps:
            is_kept = np.ones(part.lengths.sum(), bool)
            is_kept[np.concatenate(list(gaps.values()))] = False
            new = pieces(new, *kept_runs(part, is_kept))
        if len(new.rows) and _needs_total(part, entries, own):
            new = _with_total(new, entries)
            if _loses_total(selection, part, new, by_step=part.layout.id not in checked):
                raise DataError(_lost_total(part, call))
            checked.add(part.layout.id)
        parts.append(new)
    where = listing(dict.fromkeys(name for gaps in missing for name in gaps))
    view = view_of(selection, parts, call, cut=any(missing), cause=f"{where} is missing at every step")
    before, after = (int(side.rows["length"].to_numpy().sum()) for side in (selection, view))
    if after < before:
        warn(
            f"Left out {counted(before - after, 'step')} of {before:,}, where {where} is missing. To fill a gap on "
            "purpose, derive the filled column first."
        )
    return view


def _match_dtypes(planned: list[tuple[Part, _Entries, dict[str, Formula]]]) -> None:
    """Files of one layout keep one, though only some may have the gaps that turn whole numbers into floats."""
    dtypes: dict[tuple[str, str], set[str]] = {}
    for part, entries, own in planned:
        for name in own:
            dtypes.setdefault((part.layout.id, name), set()).add(entries[name][0].dtype)
    for part, entries, own in planned:
        for name in own:
            if len(found := dtypes[part.layout.id, name]) > 1:
                field, origin = entries[name]
                entries[name] = replace(field, dtype=np.result_type(*found).name), origin


def _needs_total(part: Part, entries: _Entries, own: Mapping[str, Formula]) -> bool:
    before, after = _objectives(_entries(part)), _objectives(entries)
    if _TOTAL in own or not after:
        return False
    if set(before.values()) != set(after.values()):
        return True
    if _TOTAL not in entries:
        raise DataError("reward_total goes only with all the objectives. Drop 'reward_*', or set it with with_columns.")
    return False


def _with_total(part: Part, entries: _Entries) -> Part:
    total = Summed(tuple(term for origin in _objectives(entries).values() for term in terms_of(origin)))
    return _with_entries(part, entries | {_TOTAL: (Field(_TOTAL, "float64"), total)})


def _loses_total(selection: Selection, part: Part, new: Part, *, by_step: bool) -> bool:
    """Whether the part had a total that was not the sum of its objectives, and that `new` does not keep.

    Returns tell that without a read, unless the differences cancel. So one file of each layout is checked `by_step`.
    """
    entries = _entries(part)
    if _TOTAL not in entries or terms_of(new.origin(_TOTAL)) == terms_of(part.origin(_TOTAL)):
        return False
    names = [_TOTAL, *_objectives(entries)]
    returns = np.array([selection.ordered[f"return_{entries[name][0].key}"].gather(part.chosen) for name in names])
    size = np.abs(returns).sum(axis=0)
    if len(names) == 1 or (np.abs(returns[0] - returns[1:].sum(axis=0)) > 1e-5 * (size + size.mean())).any():
        return True

    def compute() -> Columns:
        total, *objectives = (values.astype(np.float64) for values in next(part.chunks(names))[1].values())
        # Loosely, since a file may have rounded each number to a few digits.
        return {"differs": np.array([np.abs(total - sum(objectives)).sum() > 1e-3 * np.abs(objectives).sum()])}

    return by_step and Result.of(part.segment, key_of("total", part.key(names)), compute).read("differs")[0].item()


def _lost_total(part: Part, call: str) -> str:
    objectives = list(_objectives(_entries(part)))
    what = f"is not the plain sum of {listing(objectives)}" if objectives else "is the only reward"
    way_out = "" if objectives else " Or first drop it, or rename it to make it an objective."
    return (
        f"{call}: in layout {part.layout.id}, reward_total {what}, so what it should become is not known. Set the "
        f"objectives and reward_total in one call of with_columns, or reward_total alone.{way_out}"
    )
