"""Counting evidence over the runs of a file, before anything is decided."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...schema.arrays import Floats, Indices
from ..arrays import take_rows
from ..cut.boundaries import Run
from ..cut.checks import within
from ..reading import Reading, Tally

Decisions = dict[str, Any]
"""Options and rules, as `Reading.decide` takes them."""

UNLIKELY = 0.001
"""What would happen by chance less often than this is taken to have a cause."""
RARE = 0.05
SAMPLE_ROWS = 4096
SAMPLE_ENDS = 64
_LEAP = 3  # A reset moves the observation at least this many times as far as a step does.
_NOTHING = Counter[Any]()


def tally(topic: str, runs: list[Run], count: Callable[[Run], Mapping[Any, Any]], reading: Reading) -> Tally:
    """The file's evidence on a topic."""
    total: dict[Any, int] = {}
    for run in runs:
        with within(run.arrays):
            for key, number in count(run).items():
                if number:
                    total[key] = total.get(key, 0) + int(number)
    return reading.count(topic, total) if total or topic in reading.tallies else _NOTHING


def is_by_chance(found: int, trials: int, chance: float) -> bool:
    """Whether that many of the trials might succeed, within three standard deviations and one more."""
    return found <= trials * chance + 3 * math.sqrt(trials * chance) + 1


def distances(run: Run, rows: Indices, following: Indices) -> Floats:
    """How far the observation moves from each of these rows of the source to the other."""
    total = np.zeros(len(rows))
    for name in run.roles.obs.values() if len(rows) else ():
        array = run.arrays.fields[name]
        moved = take_rows(array, following).astype(np.float64) - take_rows(array, rows)
        total += np.nansum(np.square(moved).reshape(len(rows), -1), axis=1)
    return np.sqrt(total)


def count_leaps(run: Run, order: Indices | None, places: Indices, rivals: Indices) -> dict[str, Any]:
    """How often the observation leaps after `places`, as at a reset, and only steps after `rivals`."""

    def moves(after: Indices) -> Floats:
        return distances(run, after, after + 1) if order is None else distances(run, order[after], order[after + 1])

    leaps, steps = moves(places[:SAMPLE_ENDS]), moves(rivals[:SAMPLE_ENDS])
    counts = {"compared": len(leaps), "further": np.count_nonzero(leaps > steps)}
    if (leaps > _LEAP * steps).any():
        usual = np.median(moves(np.arange(min(run.count - 1 if order is None else len(order) - 1, SAMPLE_ENDS))))
        ratio = leaps / np.maximum(np.maximum(steps, usual), np.finfo(float).tiny)
        counts |= {"leaps": np.count_nonzero(ratio > _LEAP), "great leaps": np.count_nonzero(ratio > _LEAP**2)}
    return counts


def all_leap(seen: Tally) -> bool:
    return seen["leaps"] >= 0.9 * seen["compared"] > 0
