"""What a dry run shows of a log: its points, a recipe to edit, and the questions that the recipe leaves open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...schema.errors import DataError, listing
from ...schema.format.logs import Log
from ...schema.layout import DURATION, NAIVE
from ...schema.readings import Readings
from ...schema.times import DAY, MINUTE, SECOND, duration_text, time_text
from ..infer.log_points import is_dead, may_be_action, may_be_meter, usual_interval
from ..options import Options
from ..questions import Question, as_toml, merged
from ..trees import natural_order
from .build import meter_question, placed_trends
from .features import UNDECIDED, NoRolesError, choose_rules, given_by_point
from .names import point_names
from .points import Point, Points, word_question
from .sheets import LogFile
from .versions import in_standing_order

_MOST_STATES = 8
_USUAL_STEPS = [seconds * SECOND for seconds in (1, 5, 10, 30, 60, 300, 600, 900, 1800, 3600)]


@dataclass(frozen=True)
class Seen:
    table: list[str]
    recipe: str
    questions: list[Question]
    has_roles: bool


def look_over(files: Sequence[LogFile], options: Options, log: Log) -> Seen:
    """It goes on where a real run would stop to ask."""
    points, clock, questions = _all_points(in_standing_order(files), options, log)
    given = options.for_reading()
    has_roles = True
    try:
        choose_rules(points, options)
    except DataError as error:
        has_roles = not isinstance(error, NoRolesError)
    keys = dict(options.keys) if has_roles else _likely_keys(points, options)
    try:
        used = list(dict.fromkeys(rule.point for rule in choose_rules(points, replace(options, keys=keys))))
    except DataError as error:
        questions += [error] if isinstance(error, Question) else []
        used = [name for name in points if name in keys.get("obs", ())]
    questions += [word_question(name, points[name]) for name in used if points[name].unknown]
    decided = given_by_point("how", list(points), options)
    meters = [name for name in used if name not in decided and may_be_meter(name, points[name].readings)]
    every = options.every or _likely_every([points[name].readings for name in used or points])
    settings = {"every": every} | merged(given, {"keys": keys, "how": dict.fromkeys(meters, UNDECIDED)})
    questions += map(meter_question, meters)
    left_out = [name for name in points if name not in used] if not has_roles else []
    return Seen(_table(points, clock), _recipe(settings, questions, left_out, clock), questions, has_roles)


def _all_points(files: list[LogFile], options: Options, log: Log) -> tuple[dict[str, Point], str, list[Question]]:
    """A question on the clock gets its first answer for now, so that the points can be listed."""
    names, questions = point_names(files, options), list[Question]()
    while True:
        try:
            timing, trends = placed_trends(files, names, options, log.first_clock)
            break
        except Question as question:
            if any(question.text == earlier.text for earlier in questions):
                raise
            questions.append(question)
            options = replace(options, **question.answers[0].options)
    maker = Points(files, timing.clock, options, asks=False)
    return (
        {name: maker.point(name, trends[name]) for name in sorted(trends, key=natural_order)},
        timing.clock,
        questions,
    )


def _likely_keys(points: Mapping[str, Point], options: Options) -> dict[str, Any]:
    """The action is filled in only if just one point is named like one."""
    usable = [n for n, p in points.items() if len(p.unknown) <= _MOST_STATES and (p.words or not is_dead(p.readings))]
    likely, keys = [name for name in usable if may_be_action(name)], dict[str, Any](options.keys)
    if "action" not in keys and len(likely) == 1 < len(usable):
        keys["action"] = likely
    if "obs" not in keys:
        # A glob passes over the actions, whichever are chosen. Named outright, an action would be observed as well.
        keys["obs"] = [n for n in usable if n not in likely] if "action" not in options.keys else "*"
        if keys["obs"] == "*" and (unusable := [name for name in points if name not in usable]):
            keys |= merged({"keys": keys}, {"keys": {"ignore": unusable}})["keys"]
    return {role: value for role, value in keys.items() if value or role in options.keys}


def _likely_every(points: Sequence[Readings]) -> str:
    """That at which most readings come."""
    intervals, counts = np.array(sorted((usual_interval(readings), len(readings)) for readings in points)).T
    usual = int(intervals[np.searchsorted(counts.cumsum(), counts.sum() / 2)])
    if not usual or usual > _USUAL_STEPS[-1]:
        return "1d" if usual == DAY else "1h"
    return duration_text(usual if usual < SECOND else next(step for step in _USUAL_STEPS if step >= 0.9 * usual))


def _table(points: Mapping[str, Point], clock: str) -> list[str]:
    rows: list[tuple[str, ...]] = [("point", "readings", "from", "to", "usually every", "range", "words")]
    for name, point in points.items():
        times, values = point.readings.times, point.readings.values
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        rows.append(
            (
                name,
                f"{len(times):,}",
                *(time_text(time if clock == DURATION else time - time % MINUTE, clock) for time in times[[0, -1]]),
                duration_text(usual_interval(point.readings)) if len(times) > 1 else "",
                "" if np.isnan(low) else f"always {low:g}" if low == high else f"{low:g} to {high:g}",
                listing(point.words, _MOST_STATES) if point.words else "",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def _recipe(settings: dict[str, Any], questions: list[Question], left_out: list[str], clock: str) -> str:
    """Until an open question has its answer, the recipe asks it."""
    lines = ["# Save this as recipe.toml, edit it, and run again with --recipe recipe.toml", *as_toml(settings)]
    if clock == NAIVE and "timezone" not in settings:
        lines.append(
            '# timezone = "Europe/Berlin"  # Where the times were taken, if the clock follows daylight saving.'
        )
    if left_out:
        lines.append(f"# Not in use: {listing(map(repr, left_out), 100)}")
    for question in questions:
        lines += ["", f"# A question: {' '.join(question.text.split()).partition(' It has ')[0]}"]
        for answer in question.answers:
            first, *rest = answer.toml
            lines += [f"# {first}  # {' '.join(answer.meaning.split())}", *(f"# {line}" for line in rest)]
    return "".join(f"{line}\n" for line in lines)
