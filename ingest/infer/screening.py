"""Telling trajectories from the settings, statistics and model weights that are saved in the same kinds of file."""

import re
from typing import NoReturn

from ...schema.columns import is_number_dtype
from ...schema.errors import DataError, listing
from ..arrays import Arrays, NotTrajectoriesError
from ..options import Options
from ..roles import Keys, MissingKeyError, typed_names
from .names import assign_roles, is_descriptive
from .roles import checked_roles

_PARAMETER = re.compile(r"weights?|bias|running|kernel|params|q\d\d|layers|sizes|dims|units|range|bounds|scales?", re.I)


def refuse(arrays: Arrays, options: Options) -> NoReturn:
    """Says what is missing, in the words that any other file gets."""
    try:
        checked_roles(arrays, options)
    except DataError as error:
        cause = str(error)
    else:
        cause = f"it holds settings, statistics or a model's weights, not steps: {listing(arrays.fields, 6)}."
    lost = [f" {name!r} {why}" for name, why in arrays.unreadable.items() if why not in cause]
    raise NotTrajectoriesError(cause + "".join(lost[:1]))


def holds_steps(arrays: Arrays, keys: Keys) -> bool:
    names = [name for name, array in arrays.fields.items() if array.ndim and is_number_dtype(array.dtype)]
    typed = typed_names(keys)
    names = [name for name in (*names, *arrays.unreadable) if name in typed or not _describes(name)]
    try:
        roles = assign_roles(names, {role: value for role, value in keys.items() if role in ("obs", "action")})
    except MissingKeyError:
        return False
    readable = any(name in arrays.fields for name in (*roles.obs.values(), *roles.action.values()))
    return bool(roles.obs and roles.action and readable)


def _describes(name: str) -> bool:
    """As obs_encoder.0.weight, action/mean and obs_shape do."""
    words = re.split(r"[./_ ]", re.sub(r"_(ih|hh)_l\d+(_reverse)?$", "", name))
    return is_descriptive(words[-1]) or any(map(_PARAMETER.fullmatch, words[-2:])) or "space" in words
