"""A dry run's look at all the points of a log, which goes on where a real run would stop to ask."""

from dataclasses import replace
from typing import Any

from ...schema.errors import DataError
from ...schema.layout import NAIVE
from ..options import Options
from .features import choose_features
from .files import placed_readings
from .members import Member, day_order, files_of, suggested_zone
from .overview import Seen, point_table, recipe
from .readings import Readings, merge


def survey(members: list[Member], options: Options) -> tuple[list[str], list[str]]:
    """The lines of a table of points, and of a recipe."""
    files = files_of(members)
    guesses: dict[str, Any] = {}
    marked = [file.stamps.kind == "utc" or bool(file.stamps.marks) for _, _, file in files]
    if zone := suggested_zone(file for _, _, file in files) or ("UTC" if any(marked) and not all(marked) else None):
        guesses["timezone"] = zone
    series: dict[str, list[Readings]] = {}
    clock = NAIVE
    for member, part, file in files:
        order = day_order(part, [part for _, part, _ in files], options)
        if order is None and file.stamps.swapped is not None:
            order = guesses.setdefault("day_first", file.stamps.likelier_day_first())
        with member.answering():
            clock, points = placed_readings(replace(file, warnings=[]), file.points, order, options.timezone or zone)
            for name, readings in points.items():
                series.setdefault(name, []).append(readings)
    seen = {name: Seen(merge(parts).readings, [], []) for name, parts in series.items()}
    for _, _, file in files_of(members):
        for name, point in file.points.items():
            seen[name].words.extend(word for word in point.words if word not in seen[name].words)
            seen[name].unknown.extend(word for word in point.unknown if word not in seen[name].unknown)
    if not seen:
        return [], []
    try:
        features = choose_features(seen, options)
    except DataError:
        features = None
    return point_table(seen, clock), recipe(seen, features, options, guesses, clock)
