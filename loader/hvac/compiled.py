"""`Context.write` for one window, compiled by Numba. The tests hold the two equal."""

from typing import Any

import numpy as np

from ..pointers import compiled_step, floats
from .context import FORECAST_STEPS


@compiled_step
def _mean(values: Any, place: int, width: int, first: int, end: int) -> float:
    total, count = 0.0, 0
    if place >= 0:
        for row in range(first, end):
            if np.isfinite(values[row * width + place]):
                total, count = total + values[row * width + place], count + 1
    return total / count


@compiled_step
def _add_up(values: Any, places: Any, width: int, steps: int, has_gaps: bool, totals: Any, counts: Any) -> None:
    """At each step, the sum of these observations and how many of them are known."""
    for row in range(steps):
        totals[row], counts[row] = 0, 0 if has_gaps else len(places)
    for place in places:
        if has_gaps:
            for row in range(steps):
                if np.isfinite(values[row * width + place]):
                    totals[row], counts[row] = totals[row] + values[row * width + place], counts[row] + 1
        else:
            for row in range(steps):
                totals[row] += values[row * width + place]


@compiled_step
def summarise(context: Any, place: int, source: int, width: int, start: int, ahead: int, has_gaps: bool) -> None:
    """The window whose raw observations lie at `source` is number `place` of the batch."""
    recent, (outdoor, dewpoint, hour, month, looked_at), scales, occupancy, flags = context[:5]
    totals, counts, contexts, discomforts = context[5:]
    values, length, (centre, scale, dew_centre, dew_scale) = floats(source), discomforts.shape[1], scales
    result, steps = contexts[place], min(ahead, length)
    summed, rows = values, steps
    if recent:
        rows = min(start + 1, recent)
        summed = floats(source - 4 * (rows - 1) * width)
    mean, squares, count = _mean(summed, outdoor, width, 0, rows), 0.0, 0
    for row in range(rows if outdoor >= 0 else 0):
        if np.isfinite(summed[row * width + outdoor]):
            squares, count = squares + (summed[row * width + outdoor] - mean) ** 2, count + 1
    occupied = counted = 0
    _add_up(summed, occupancy, width, rows, has_gaps, totals, counts)
    for row in range(rows):
        occupied, counted = occupied + (totals[row] > 0.5), counted + (counts[row] > 0)
    _add_up(values, flags, width, steps, has_gaps, totals, counts)
    for row in range(length):
        discomforts[place, row] = totals[row] / max(counts[row], np.float32(1)) if row < steps else 0
    coming = _mean(values, looked_at, width, length, min(ahead, length + FORECAST_STEPS))
    day, year = (
        _mean(values, hour, width, 0, 1) * (2 * np.pi / 24),
        _mean(values, month, width, 0, 1) * (2 * np.pi / 12),
    )
    result[0], result[1] = (mean - centre) / scale, np.sqrt(squares / count) / scale
    result[2], result[3] = (_mean(summed, dewpoint, width, 0, rows) - dew_centre) / dew_scale, occupied / counted
    result[4], result[5], result[6], result[7] = np.sin(day), np.cos(day), np.sin(year), np.cos(year)
    result[8], result[9] = result[0] if np.isnan(coming) else (coming - centre) / scale, 0
    for index in range(9):
        result[index] = 0 if np.isnan(result[index]) else result[index]
