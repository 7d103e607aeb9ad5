"""`Context.write` for one window, compiled by Numba. The tests hold the two equal."""

from typing import Any

import numpy as np

from ..pointers import compiled, floats
from .context import FORECAST_STEPS


@compiled
def _mean(values: Any, column: int, width: int, first: int, end: int) -> float:
    total, count = 0.0, 0
    if column >= 0:
        for row in range(first, end):
            if np.isfinite(values[row * width + column]):
                total, count = total + values[row * width + column], count + 1
    return total / count


@compiled
def summarise(context: Any, index: int, place: int, source: int, width: int, steps: int, ahead: int) -> None:
    """The window at `source` is number `index` of its layout's, and `place` of the batch's."""
    summaries, discomforts, (outdoor, dewpoint, hour, month, looked_at), occupancy, flags = context
    summary, discomfort = summaries[:, index], discomforts[place]
    values, length = floats(source), len(discomfort)
    mean, squares, count = _mean(values, outdoor, width, 0, steps), 0.0, 0
    occupied, counted = 0.0, 0
    for row in range(steps):
        if outdoor >= 0 and np.isfinite(values[row * width + outdoor]):
            squares, count = squares + (values[row * width + outdoor] - mean) ** 2, count + 1
        people, known = np.float32(0), 0
        for column in occupancy:
            if np.isfinite(values[row * width + column]):
                people, known = people + values[row * width + column], 1
        occupied, counted = occupied + (people > 0.5), counted + known
        flagged, known = np.float32(0), 0
        for column in flags:
            if np.isfinite(values[row * width + column]):
                flagged, known = flagged + values[row * width + column], known + 1
        discomfort[row] = flagged / np.float32(max(known, 1))
    for row in range(steps, length):
        discomfort[row] = 0
    summary[0], summary[1] = mean, np.sqrt(squares / count)
    summary[2], summary[3] = _mean(values, dewpoint, width, 0, steps), occupied / counted
    summary[4], summary[5] = _mean(values, hour, width, 0, 1), _mean(values, month, width, 0, 1)
    summary[6] = _mean(values, looked_at, width, length, min(ahead, length + FORECAST_STEPS))
