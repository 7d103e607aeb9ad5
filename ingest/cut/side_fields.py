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
from ..arrays import EPISODE_NAME_LABEL, EXTRA_PREFIX, Array, as_text, take_rows, whole
from ..reading import Reading
from ..roles import plain
from .alignment import Alignment
from .boundaries import Boundaries, Run, goal_role

_OF_THE_ACTION = re.compile(r"act|agent|log_?p")
_OF_THE_REWARD = re.compile(r"rew|info|discount|cost|success|\w*penalty")
# Single values that say how the file was stored, and nothing of an episode.
_OF_THE_FILE = re.compile(
    r"_?((obs|observation|state|act|action|reward|buffer|max|num|n|handle|optimize|discrete)_.*|version|episode_id"
    r"|device|pos|ptr|idx|top|full|size)"
)

Extras = dict[str, tuple[Array, Callable[[Indices], Indices]]]
"""Each extra's array, and the rows of it that belong to given steps."""


def side_fields(run: Run, others: list[str], alignment: Alignment, reading: Reading) -> tuple[Columns, Extras]:
    """The labels, a row per episode, and the extras."""
    arrays, bounds = run.arrays, alignment.bounds
    reading.attributes.update(arrays.labels.keys() - {EPISODE_NAME_LABEL})
    labels = {name: repeated(_plain(value), len(bounds.ends)) for name, value in arrays.labels.items()}
    if bounds.names is not None:
        labels[EPISODE_NAME_LABEL] = bounds.names
    goal = goal_role(run.signs()) if run.rules.goal_flag else None
    extras: Extras = {}
    for name in [*others, *([run.signs().names[goal]] if goal else []), *run.roles.named(["step"])]:
        key = name.removeprefix(EXTRA_PREFIX).replace("/", "_")
        array = arrays.fields.get(name)
        if array is None or not _can_be_stored(array):
            cause = arrays.unreadable[name].partition(". ")[0].rstrip(".") if array is None else ""
            reading.notes.add(
                f"left out: {key!r} {cause}" if array is None else f"left out: {key!r}, of type {array.dtype}"
            )
        elif not array.ndim and not _OF_THE_FILE.fullmatch(plain(key)) and key not in labels:
            labels[key] = repeated(_plain(whole(array)), len(bounds.ends))
            reading.attributes.add(key)
        elif not array.ndim or len(array) not in (run.count, run.count + run.spare):
            reading.notes.add(f"left out: {key!r}, which does not have one row per step")
        elif (texts := _per_episode(array, run, bounds)) is not None and not (is_reserved(key) or key in labels):
            labels[key] = texts
        else:
            if texts is not None:
                reading.notes.add(f"{key!r} cannot be a label, as that name is taken; it is kept as extra_{key}")
            check_distinct([*extras, key])
            extras[key] = array, _rows_of(key, array, run, alignment, reading)
    return labels, extras


def _can_be_stored(array: Array) -> bool:
    return (array.dtype.kind in "USOM" or is_number_dtype(array.dtype)) and 0 not in array.shape[1:]


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic | np.ndarray) and value.size == 1 else value
    return value if isinstance(value, bool | int | float | None) else as_text(value)


def _rows_of(key: str, array: Array, run: Run, alignment: Alignment, reading: Reading) -> Callable[[Indices], Indices]:
    if len(array) != run.count:
        reading.notes.add(f"left out: the row of {key!r} that belongs to no step")
        # An info array of T + 1 rows begins with the reset, so row t + 1 is what step t returned.
        return partial(alignment.obs_rows, ahead=key.lower().startswith("info"))
    if run.spare:
        return alignment.bounds.source_rows
    # Where rows hold the previous action, an extra goes with the observation unless it shows that it does not.
    if alignment.obs_order is alignment.bounds.order and alignment.reward_order is None:
        return alignment.obs_rows
    if _OF_THE_ACTION.match(plain(key)):
        return alignment.bounds.source_rows
    has_filler = array.dtype.kind == "f" and np.isnan(take_rows(array, alignment.obs_rows(np.zeros(1, np.int64)))).all()
    return alignment.reward_rows if has_filler or _OF_THE_REWARD.match(plain(key)) else alignment.obs_rows


def _per_episode(values: Array, run: Run, bounds: Boundaries) -> NDArray[Any] | None:
    """Each episode's text, if this is text and none changes within an episode."""
    if values.dtype.kind not in "USO" or values.shape != (run.count,):
        return None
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
