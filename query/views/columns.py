"""Adding, dropping and renaming step columns, and keeping `reward_total` true to the objectives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from ...schema.arrays import Indices
from ...schema.errors import DataError, counted, listing, unknown_name
from ...schema.layout import Field, Layout, check_distinct
from ..expressions import warn
from ..parts import Origin, Part, Summed, terms_of
from ..selection import Selection
from .derive import derive
from .formula import Formula
from .pieces import kept_runs, pieces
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
    formulas = {name: Formula(name, value, selection) for name, value in columns.items()}
    for name, formula in formulas.items():
        if (lacking := formula.lacking(columns.keys() - {name})) and name.startswith(("reward_", "action_")):
            warn(
                f"{name} cannot be computed everywhere: {lacking}. Those episodes stay as they were. Filter them "
                "out, or give them an expression of their own."
            )

    def kept(part: Part) -> _Entries:
        rewards = [
            name for name, formula in formulas.items() if name.startswith("reward_") and formula.applies_to(part)
        ]
        stale = {field.name for field in part.layout.scalars("reward")} if rewards == [_TOTAL] else set()
        return {name: entry for name, entry in _entries(part).items() if name not in stale}

    call = f"with_columns({', '.join(f'{name}={formula.text}' for name, formula in formulas.items())})"
    return _changed(selection, kept, formulas, call)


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

    formulas = {new: Formula(new, pl.col(old), selection) for old, new in moved.items()}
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
        derived = {name: derive(name, formula, part) for name, formula in own.items()}
        entries |= {name: (field, origin) for name, (field, origin, _) in derived.items()}
        missing.append({name: rows for name, (_, _, rows) in derived.items() if len(rows)})
    _match_dtypes(planned)
    parts, unsummed = [], []
    for (part, entries, own), gaps in zip(planned, missing, strict=True):
        new = _with_entries(part, entries)
        if gaps:
            is_kept = np.ones(part.lengths.sum(), bool)
            is_kept[np.concatenate(list(gaps.values()))] = False
            new = pieces(new, *kept_runs(part, is_kept))
        if len(new.rows) and _needs_total(part, entries, own):
            new = _with_total(new, entries)
            unsummed += [part.layout.id] if _loses_total(selection, part, new) else []
        parts.append(new)
    where = listing(dict.fromkeys(name for gaps in missing for name in gaps))
    view = view_of(selection, parts, call, cut=any(missing), cause=f"{where} is missing at every step")
    before, after = (int(side.rows["length"].to_numpy().sum()) for side in (selection, view))
    if after < before:
        warn(
            f"Left out {counted(before - after, 'step')} of {before:,}, where {where} is missing. To fill a gap on "
            "purpose, derive the filled column first."
        )
    if unsummed:
        warn(
            "reward_total is now the sum of the objectives. It was not their sum before, in layout "
            f"{listing(sorted(set(unsummed)))}. To have another total, set reward_total in the same call."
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


def _loses_total(selection: Selection, part: Part, new: Part) -> bool:
    """Whether the part had a total that was not the sum of its objectives, and that `new` does not keep."""
    if _TOTAL not in _entries(part) or terms_of(new.origin(_TOTAL)) == terms_of(part.origin(_TOTAL)):
        return False
    names = [f"return_{name.partition('_')[2]}" for name in (_TOTAL, *_objectives(_entries(part)))]
    returns = np.array([selection.ordered[name].gather(part.chosen).to_numpy() for name in names])
    size = np.abs(returns).sum(axis=0)
    return bool((np.abs(returns[0] - returns[1:].sum(axis=0)) > 1e-5 * (size + size.mean())).any())
