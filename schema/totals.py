"""How `reward_total` follows its objectives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Columns
from .errors import DataError, listing

_TOTAL = "reward_total"


def is_sum(total: NDArray[Any], objectives: Sequence[NDArray[Any]]) -> bool:
    """But for the rounding of float32."""
    terms = np.array(objectives, np.float64)
    return bool((np.abs(total - terms.sum(axis=0)) <= 1e-5 * np.abs(terms).sum(axis=0)).all())


def update_total(columns: Columns, first: Mapping[str, NDArray[Any]]) -> None:
    """A total that the user left alone follows its objectives. `first` has the rewards before any edit."""
    objectives = {name: values for name, values in columns.items() if name.startswith("reward_") and name != _TOTAL}
    if not first or not objectives or _TOTAL not in columns:
        return

    def is_edited(name: str) -> bool:
        values = np.asarray(columns.get(name, ()))
        # With rows taken out or repeated, an unedited column still holds only values that it had.
        if len(values) not in (0, len(first[name])):
            return not np.isin(values, first[name]).all()
        return not np.array_equal(values, first[name])

    if is_edited(_TOTAL) or any(np.shape(values) != np.shape(columns[_TOTAL]) for values in objectives.values()):
        return
    were = {name: values for name, values in first.items() if name != _TOTAL}
    if is_sum(first[_TOTAL], list(were.values())):
        if not is_sum(columns[_TOTAL], list(objectives.values())):
            del columns[_TOTAL]
    elif edited := [name for name in were if is_edited(name)]:
        raise DataError(
            f"{listing(edited)} changed, and reward_total is not the plain sum of the objectives, so it cannot be "
            "worked out again. Set columns['reward_total'] too, or delete it to get the plain sum."
        )
