"""Telling trajectories from the settings, statistics and model weights that are saved in the same kinds of file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema.columns import is_number_dtype
from ...schema.errors import DataError, listing
from ..arrays import Arrays, NotTrajectoriesError, UnopenedError
from ..detect.names import MissingKeyError, Roles, assign_roles, is_descriptive, recognised
from ..detect.nesting import runs
from ..detect.roles import checked_roles
from ..options import Options
from .blame import blaming_the_file

_PARAMETER = re.compile(r"weights?|bias|running|kernel|params|q\d\d|layers|sizes|dims|units|range|bounds|scales?", re.I)


@contextmanager
def looking_into(format: str) -> Iterator[None]:
    """For as long as a file is not known to hold steps, a fault in it is no reason to fail its whole folder."""
    try:
        with blaming_the_file(format):
            yield
    except NotTrajectoriesError:
        raise
    except DataError as error:
        raise UnopenedError(str(error)) from None


def roles_of(names: Any, options: Options, *, is_table: bool = False) -> Roles:
    try:
        return assign_roles(names, options.keys, is_table=is_table)
    except MissingKeyError:
        return Roles()


def typed_names(options: Options) -> set[str]:
    """The names and patterns in `keys`, as they were given."""
    return {part for value in options.keys.values() for part in (value.split(",") if isinstance(value, str) else value)}


def screened(tree: Any, options: Options) -> list[Arrays]:
    """The runs of steps in a tree of dicts and lists, if it has any."""
    found = list(runs(tree, options))
    if not any(_holds_steps(arrays, options) for arrays in found):
        refuse(found[0], options)
    return found


def refuse(arrays: Arrays, options: Options) -> None:
    """Says what is missing, in the words that any other file gets."""
    try:
        checked_roles(arrays, options)
    except DataError as error:
        cause = str(error)
    else:
        cause = f"it holds settings, statistics or a model's weights, not steps: {listing(arrays.fields, 6)}."
    lost = [f" {name!r} {why}" for name, why in arrays.unreadable.items() if why not in cause]
    raise NotTrajectoriesError(cause + "".join(lost[:1]))


def _holds_steps(arrays: Arrays, options: Options) -> bool:
    names = [name for name, array in arrays.fields.items() if array.ndim and is_number_dtype(array.dtype)]
    names += arrays.unreadable
    typed = typed_names(options)
    names = [name for name in names if name in typed or not _describes(name)]
    measured = {role: value for role, value in options.keys.items() if role in ("obs", "action")}
    roles = roles_of(names, replace(options, keys=measured))
    readable = any(name in arrays.fields for name in (*roles.obs.values(), *roles.action.values()))
    return bool(roles.obs and roles.action and readable)


def _describes(name: str) -> bool:
    """As obs_encoder.0.weight, action/mean and obs_shape do."""
    words = re.split(r"[./_ ]", re.sub(r"_(ih|hh)_l\d+(_reverse)?$", "", name))
    return is_descriptive(words[-1]) or any(map(_PARAMETER.fullmatch, words[-2:])) or "space" in words


def check_header(names: list[str], options: Options, *, needs_both: bool = False) -> None:
    """Refuses a table before its rows are read: if no name has a role or, with `needs_both`, unless both kinds do."""
    roles = roles_of(names, options, is_table=True)
    if not (roles.obs and roles.action if needs_both else recognised(names, options.keys)):
        refuse(Arrays({name: np.zeros(2) for name in names}, is_table=True), options)
