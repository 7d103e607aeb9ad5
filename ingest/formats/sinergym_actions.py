"""The last action of a Sinergym episode, worked out from the files that its logger does not overwrite."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Columns

_ROUNDING = 1e-5  # Of float32, with room for the few operations that scale an action.


def last_action(name: str, simulated: NDArray[Any], agent: Columns, observed: Columns) -> Any:
    """The true last value of one column of simulated actions, or None if it cannot be known."""
    chosen = agent.get(name, next(iter(agent.values())) if len(agent) == 1 else None)
    if chosen is not None and chosen.ndim == 1 and chosen.dtype != object:
        if np.array_equal(chosen, simulated):
            return simulated[-1]
        for way in (_copied, _looked_up, _scaled):
            if (value := way(chosen, simulated)) is not None:
                return value
    # Most environments also observe their setpoints, a step later.
    echoes = (_copied(column[1:], simulated) for column in observed.values())
    return next((value for value in echoes if value is not None), None)


def _copied(source: NDArray[Any], simulated: NDArray[Any]) -> Any:
    return source[-1] if np.array_equal(source[:-1], simulated[:-1]) and len(np.unique(source[:-1])) > 1 else None


def _looked_up(chosen: NDArray[Any], simulated: NDArray[Any]) -> Any:
    """As for a Discrete action: each choice has always stood for the same value."""
    pairs = set(zip(chosen[:-1].tolist(), simulated[:-1].tolist(), strict=True))
    meanings = dict(pairs)
    return meanings.get(chosen[-1]) if len(meanings) == len(pairs) < len(chosen) - 1 else None


def _scaled(chosen: NDArray[Any], simulated: NDArray[Any]) -> Any:
    """As for a normalised action: all the earlier rows lie on one line."""
    x, y = chosen[:-1].astype(float), simulated[:-1].astype(float)
    is_choice = ((chosen >= 0) & (chosen % 1 == 0)).all()  # The next of a Discrete's numbers may stand for anything.
    if is_choice or len(np.unique(x)) < 2:
        return None
    if not np.isfinite(x + y).all() or abs(chosen[-1] - x.mean()) > 100 * np.ptp(x):
        return None
    slope = np.dot(x - x.mean(), y) / np.square(x - x.mean()).sum()
    line, tolerance = y.mean() + slope * (chosen - x.mean()), _ROUNDING * np.abs(y).max()
    if np.abs(line[:-1] - y).max() > tolerance:
        return None
    if abs(line[-1] - simulated[-1]) <= tolerance:  # The episode was reset before its end.
        return simulated[-1]
    return float(np.float32(line[-1])) if (y.astype(np.float32) == y).all() else line[-1]
