"""What a dry run shows of a log: its points, and a recipe to edit."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...schema.errors import listing
from ...schema.layout import DURATION, NAIVE
from ..detect.clock_columns import words_of
from ..detect.clock_units import MINUTE, duration_text, time_text, usual_step
from ..options import Options
from ..trees import natural_order
from .features import Feature
from .files import word_values
from .grid import usual_interval
from .readings import Readings

_MOST_STATES = 8
_ACTION_NAME = re.compile(r"set ?p(oin)?t|sp\b|stpt|\b(cmd|command|o|out|output|valve|vlv|damper|dpr|number|switch)\b")


@dataclass(frozen=True)
class Seen:
    """All that the files hold of one point. `unknown` are those of its words that stand for no number."""

    readings: Readings
    words: list[str]
    unknown: list[str]


def point_table(points: Mapping[str, Seen], clock: str) -> list[str]:
    rows: list[tuple[str, ...]] = [("point", "readings", "from", "to", "usually every", "range", "words")]
    for name in sorted(points, key=natural_order):
        times, (low, high) = points[name].readings.times, _range(points[name].readings)
        rows.append(
            (
                name,
                f"{len(times):,}",
                *(time_text(time if clock == DURATION else time - time % MINUTE, clock) for time in times[[0, -1]]),
                duration_text(usual_step(np.diff(times))) if len(times) > 1 else "",
                "" if np.isnan(low) else f"always {low:g}" if low == high else f"{low:g} to {high:g}",
                listing(points[name].words, _MOST_STATES) if points[name].words else "",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def _range(readings: Readings) -> tuple[float, float]:
    return float(np.fmin.reduce(readings.values)), float(np.fmax.reduce(readings.values))


def suggested_every(points: Sequence[Readings]) -> str:
    usual = usual_interval(points)
    choices = [seconds * 1_000_000 for seconds in (1, 5, 10, 30, 60, 300, 600, 900, 1800, 3600)]
    if not usual or usual > choices[-1]:
        return "1d" if usual == 24 * choices[-1] else "1h"
    return duration_text(usual if usual < choices[0] else next(c for c in choices if c >= 0.9 * usual))


def recipe(
    points: Mapping[str, Seen], features: list[Feature] | None, options: Options, guesses: Mapping[str, Any], clock: str
) -> list[str]:
    """TOML that runs as it is. `guesses` are options that the files need and the user has not given."""
    usable = sorted((name for name, seen in points.items() if len(seen.unknown) <= _MOST_STATES), key=natural_order)
    lines = ["# Save this as recipe.toml, edit it, and run again with --recipe recipe.toml"]
    every = options.every or suggested_every([seen.readings for seen in points.values()])
    lines.append(f"every = {_toml(every)}  # The time between rows.")
    for name in ("timezone", "day_first", "max_gap", "hold", "how", "labels", "decimal", "encoding"):
        if (given := getattr(options, name)) not in (None, {}):
            lines.append(f"{name} = {_toml(given)}")
        elif name in guesses:
            lines.append(f"{name} = {_toml(guesses[name])}  # A guess: check it.")
    if clock == NAIVE:
        lines.append(
            '# timezone = "Europe/Berlin"  # Where the times were taken, if the clock follows daylight saving.'
        )
    if not options.how and (meters := [name for name in usable if _is_meter(points[name].readings)]):
        lines.append(f"how = {_toml(dict.fromkeys(meters, 'difference'))}  # A guess: they rise like meters.")
    lines += ["", "[keys]", *(f"{role} = {_toml(value)}" for role, value in options.keys.items())]
    if features is None:
        lines += _guessed_keys(points, usable, options)
    else:
        usable = [feature.point for feature in features]
    values = {str(word): value for word, value in (options.values or {}).items()}
    guessed = {word: value for name in usable for word, value in word_values(points[name].unknown).items()}
    dead = {f"{_range(points[name].readings)[0]:.15g}" for name in usable if _is_dead(points[name].readings)}
    if values or guessed or dead:
        lines += ["", "[values]  # What words stand for. nan is a sensor gap."]
        lines += [f"{_toml(word)} = {_toml(value)}" for word, value in values.items()]
        lines += [f"{_toml(word)} = {value}  # A guess: check it." for word, value in guessed.items()]
        lines += [f"{_toml(number)} = nan  # A guess: a dead sensor." for number in sorted(dead)]
    return lines


def _guessed_keys(points: Mapping[str, Seen], usable: list[str], options: Options) -> list[str]:
    """Rows begin once every action is known, so a point that begins late is not offered as one."""
    names = [name for name in usable if not _is_dead(points[name].readings)]
    firsts = [int(points[name].readings.times[0]) for name in names] or [0]
    start, end = np.median(firsts), max(seen.readings.times[-1] for seen in points.values())
    named = [name for name in names if _ACTION_NAME.search(words_of(name))]
    actions = [name for name in named if points[name].readings.times[0] <= start + (end - start) / 10] or named
    if not 0 < len(actions) < len(names):
        actions = names[-1:]
    lines = []
    if "action" not in options.keys:
        lines += ["action = [  # A guess: keep only what the controller sets.", *_items(actions), "]"]
    if "obs" not in options.keys:
        lines += [
            "obs = [",
            *_items(names if "action" in options.keys else [n for n in names if n not in actions]),
            "]",
        ]
    return lines + ['# reward = "POINT"'] * (not any(role.startswith("reward") for role in options.keys))


def _items(names: list[str]) -> list[str]:
    return [f"  {_toml(name)}," for name in names]


def _is_dead(readings: Readings) -> bool:
    low, high = _range(readings)
    return low == high <= -99


def _is_meter(readings: Readings) -> bool:
    steps = np.diff(readings.values[~np.isnan(readings.values)])
    rises = np.count_nonzero(steps > 0)
    return bool(rises >= 50 and np.count_nonzero(steps < 0) <= rises // 100)


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_toml(key)} = {_toml(inner)}" for key, inner in value.items()) + " }"
    return "nan" if value is None or value != value else json.dumps(value, ensure_ascii=False)
