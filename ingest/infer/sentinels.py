"""Numbers such as -999, which loggers write where a sensor gave no reading."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.words import sentinel_of
from ..arrays import Arrays, whole
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from ..roles import Roles

_NINES = (999, 9999, 99999, 999999, 999.9, 999.99, 9999.9, 9999.99, 99999.9)
_REGISTER_ENDS = (-32768, -32767, 32767, 65535, -3276.8, 3276.7, 6553.5, -327.68, 327.67, -(2**31), 2**31 - 1)
_HUGE = (1e30, 9.9e37, 3.40282e38, 3.402823e38, 3.4028235e38)
_USUAL = (
    *(sign * size for size in (*_NINES, *_HUGE) for sign in (1, -1)),
    -99,
    -99.9,
    -99.99,
    -6999,
    -7999,
    *_REGISTER_ENDS,
)


def check_sentinels(arrays: Arrays, roles: Roles, options: Options, reading: Reading) -> None:
    """Only tables hold readings. A column that is called a reward was computed, and -999 is a penalty there."""
    if arrays.is_table:
        rewards = [name for name in roles.reward.values() if "rew" not in name.lower()]
        required = [*roles.action.values(), *rewards]
        names = [name for name in (*roles.obs.values(), *roles.next_obs.values(), *required) if name in arrays.fields]
        columns = {name: whole(arrays.fields[name]) for name in names if arrays.fields[name].ndim == 1}
        check_readings(columns, options, required=required)


def check_readings(columns: Mapping[str, NDArray[Any]], options: Options, *, required: Collection[str] = ()) -> None:
    """Asks about a usual sentinel far from the other readings, unless `values` has it. `required` can have no gap."""
    open_sentinels = set(_USUAL) - {*map(sentinel_of, options.values), *options.values.values()}
    for name, numbers in columns.items():
        if numbers.dtype.kind in "iuf" and len(numbers) and (found := _far_sentinel(numbers, open_sentinels)):
            sentinel, others = found
            text = f"{sentinel:.12g}"
            answers = [Answer("it is a real value", values={text: sentinel})]
            if any(other in columns and (columns[other] == sentinel).any() for other in required):
                advice = " If it stands for none, correct those rows, as an action or a reward can have no gap."
            else:
                answers, advice = [Answer("it is a sensor gap", values={text: None}), *answers], ""
            rest = f"where the others are {others.min():.6g} to {others.max():.6g}" if len(others) else "and no other"
            raise Question(f"{name!r} has the reading {text}, {rest}.{advice}", answers)


def _far_sentinel(numbers: NDArray[Any], sentinels: set[float]) -> tuple[float, NDArray[Any]] | None:
    """With the other readings. It is far if it is the only negative one, or further off than they are spread."""
    # As text, float32's nearest to -999.9 is -999.9.
    ends = [float(str(end.reduce(numbers))) for end in (np.fmin, np.fmax)]
    if sentinels.isdisjoint(ends):
        return None
    usual = np.array(_USUAL, numbers.dtype if numbers.dtype.kind == "f" else float)
    others = numbers[~np.isin(numbers, usual) & np.isfinite(numbers)]
    low, high = (float(others.min()), float(others.max())) if len(others) else (np.inf, np.inf)
    for end in (end for end in ends if end in sentinels):
        if end < 0 <= low or max(low - end, end - high) > high - low:
            return end, others
    return None
