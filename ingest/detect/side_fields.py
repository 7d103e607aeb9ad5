"""What becomes of the arrays that have no role: labels, extras, or a note that they were left out."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns, Indices
from ...schema.block import repeated
from ...schema.columns import is_number_dtype
from ...schema.labels import is_reserved
from ...schema.layout import check_distinct
from ..arrays import EPISODE_NAME_LABEL, EXTRA_PREFIX, Array, Arrays, as_text, take_rows, whole
from ..reading import Reading
from ..roles import Roles, plain
from .alignment import Alignment
from .boundaries import Boundaries

_OF_THE_ACTION = re.compile(r"act|agent|log_?p")
_OF_THE_REWARD = re.compile(r"rew|info|discount|cost|success|\w*penalty")
# Single values that say how the file was stored, and nothing of an episode.
_OF_THE_FILE = re.compile(
    r"_?((obs|observation|state|act|action|reward|buffer|max|num|n|handle|optimize|discrete)_.*|version|episode_id"
    r"|device|pos|ptr|idx|top|full|size)"
)

Extras = dict[str, tuple[Array, Callable[[Indices], Indices]]]
"""Each extra's array, and the rows of it that belong to given steps."""


def side_fields(arrays: Arrays, roles: Roles, alignment: Alignment, reading: Reading) -> tuple[Columns, Extras]:
    """The labels, a row per episode, and the extras."""
    bounds, notes = alignment.bounds, reading.notes
    reading.attributes.update(arrays.labels.keys() - {EPISODE_NAME_LABEL})
    labels = {name: repeated(_plain(value), len(bounds.ends)) for name, value in arrays.labels.items()}
    if bounds.names is not None:
        labels[EPISODE_NAME_LABEL] = bounds.names
    action_rows, obs_rows = (len(arrays.fields[next(iter(group.values()))]) for group in (roles.action, roles.obs))
    extras: Extras = {}
    for name in roles.others + [name for role, name in roles.single.items() if role == "step"]:
        key = name.removeprefix(EXTRA_PREFIX).replace("/", "_")
        if name in arrays.unreadable:
            notes.add(f"left out: {key!r} {arrays.unreadable[name].partition('. ')[0].rstrip('.')}")
            continue
        array = arrays.fields[name]
        is_text = array.dtype.kind in "USO"
        if not (is_text or is_number_dtype(array.dtype) or array.dtype.kind == "M") or 0 in array.shape[1:]:
            notes.add(f"left out: {key!r}, of type {array.dtype}")
            continue
        if not array.ndim and not _OF_THE_FILE.fullmatch(plain(key)) and key not in labels:
            labels[key] = repeated(_plain(whole(array)), len(bounds.ends))
            reading.attributes.add(key)
            continue
        if not array.ndim or len(array) not in (action_rows, obs_rows):
            notes.add(f"left out: {key!r}, which does not have one row per step")
            continue
        rows = _rows_of(key, array, alignment) if obs_rows == action_rows else bounds.source_rows
        if len(array) != action_rows:
            notes.add(f"left out: the row of {key!r} that belongs to no step")
            # An info array of T + 1 rows begins with the reset, so row t + 1 is what step t returned.
            rows = partial(alignment.obs_rows, ahead=key.lower().startswith("info"))
        elif is_text and array.ndim == 1 and (values := _per_episode(array, bounds)) is not None:
            if not is_reserved(key) and key not in labels:
                labels[key] = values
                continue
            notes.add(f"{key!r} cannot be a label, as that name is taken; it is kept as extra_{key}")
        check_distinct([*extras, key])
        extras[key] = array, rows
    return labels, extras


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    return value if isinstance(value, bool | int | float | None) else as_text(value)


def _rows_of(key: str, array: Array, alignment: Alignment) -> Callable[[Indices], Indices]:
    """Where rows hold the previous action, an extra goes with the observation unless it shows that it does not."""
    if alignment.obs_order is alignment.bounds.order and alignment.reward_order is None:
        return alignment.obs_rows
    if _OF_THE_ACTION.match(plain(key)):
        return alignment.bounds.source_rows
    has_filler = array.dtype.kind == "f" and np.isnan(take_rows(array, alignment.obs_rows(np.zeros(1, np.int64)))).all()
    return alignment.reward_rows if has_filler or _OF_THE_REWARD.match(plain(key)) else alignment.obs_rows


def _per_episode(values: Array, bounds: Boundaries) -> NDArray[Any] | None:
    """Each episode's text, if none changes within an episode."""
    start = take_rows(values, bounds.source_rows(np.arange(min(2, bounds.ends[0]))))
    if start[0] != start[-1]:  # As in a clock, which need not be read whole.
        return None
    ordered = whole(values)[bounds.source_rows(np.arange(bounds.ends[-1]))]
    changes = ordered[1:] != ordered[:-1]
    # A clock's cuts do not turn an extra into a label, or the layout would depend on a file's gaps.
    changes[bounds.ends[:-1] - 1] &= bounds.is_cut_by_clock
    if changes.any():
        return None
    return np.array([None if value is None else as_text(value) for value in ordered[bounds.ends - 1].tolist()], object)
