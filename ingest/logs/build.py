"""From a log's files and its options to its rows. Nothing else bears on them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ...schema.errors import DataError
from ...schema.format.logs import Log
from ...schema.readings import Readings, Rule
from ...schema.times import parse_duration
from ..infer import log_points
from ..infer.sentinels import check_readings
from ..options import Options
from ..questions import Question
from .features import UNDECIDED, choose_rules, given_by_point
from .names import folded, point_names, renamings
from .placing import Timing, timing_of
from .points import Point, Points
from .rows import Rows, put_on_grid
from .sheets import LogFile, Series
from .versions import Trend, in_standing_order, trends_of


@dataclass(frozen=True)
class Built:
    """`names` are those of all the points, and `points` are the ones in use."""

    names: set[str]
    points: dict[str, Point]
    statuses: dict[str, bool]
    timing: Timing
    rows: Rows


def placed_trends(
    files: Sequence[LogFile], names: dict[Series, str], options: Options, first_clock: str = ""
) -> tuple[Timing, dict[str, list[Trend]]]:
    """Of the series that `names` has, by point. The files are in their standing order."""
    timing = _timing(files, names, options, first_clock)
    return timing, trends_of(files, timing, names.get)


def build(files: Sequence[LogFile], options: Options, earlier: Log) -> Built:
    """`earlier` is the log as the lake has it. What it has accepted is not asked again."""
    files, every = in_standing_order(files), parse_duration("every", options.every).microseconds
    names = point_names(files, options)
    rules = choose_rules(names.values(), options)
    wanted = {rule.point for rule in rules}
    if undecided := [rule.point for rule in rules if rule.how == UNDECIDED]:
        raise meter_question(undecided[0])
    timing, trends = placed_trends(files, {s: n for s, n in names.items() if n in wanted}, options, earlier.first_clock)
    maker = Points(files, timing.clock, options)
    points = {name: maker.point(name, trends[name]) for name in dict.fromkeys(rule.point for rule in rules)}
    readings = {name: point.readings for name, point in points.items()}
    check_readings({name: each.values for name, each in readings.items()}, options)
    rules = [replace(rule, interval=log_points.regular_interval(readings[rule.point], every)) for rule in rules]
    chosen = {*given_by_point("how", sorted(wanted), options), *_rewards_as_before(earlier, wanted, options)}
    for rule in rules:
        log_points.check_rule(rule, readings[rule.point], every, is_chosen=rule.point in chosen)
    _check_renamed(files, names, rules, readings, timing, options)
    sheets = {id(trend.sheet): trend.sheet for each in trends.values() for trend in each}
    rows = put_on_grid(readings, rules, timing.clock, options, timing.leap_days(list(sheets.values())))
    statuses = {mark: is_bad for mark, is_bad in sorted(maker.statuses.items()) if is_bad is not None}
    return Built(set(names.values()), points, statuses, timing, rows)


def meter_question(point: str) -> Question:
    return Question(f"{point!r} may be a meter. What should its rows hold?", log_points.how_answers(point))


def _rewards_as_before(earlier: Log, wanted: Collection[str], options: Options) -> Collection[str]:
    """Format 2 took a reward's latest reading unasked, and such a log goes on so."""
    is_same = earlier.first_clock and parse_duration("every", earlier.options["every"]) == parse_duration(
        "every", options.every
    )
    before = {rule.point for rule in earlier.rules if rule.role == "reward" and rule.how == "last"}
    return (before if earlier.rules else wanted) if is_same else ()


def _check_renamed(
    files: Sequence[LogFile],
    names: dict[Series, str],
    rules: list[Rule],
    readings: dict[str, Readings],
    timing: Timing,
    options: Options,
) -> None:
    """An action that is logged on change would hold its last value for ever."""
    end, decided = max(each.times[-1] for each in readings.values()), renamings(options)
    silent = [
        rule.point
        for rule in rules
        if rule.role == "action" and not rule.interval and folded(rule.point) not in decided
        if log_points.has_fallen_silent(readings[rule.point], end)
    ]
    if not silent:
        return
    try:
        trends = trends_of(files, timing, names.get)
    except DataError:  # The clock of a file with no point in use may be in doubt.
        return
    maker = Points(files, timing.clock, options, asks=False)
    for name in silent:
        old, own = readings[name], {trend.file for trend in trends[name]}
        later = {n: t for n, t in trends.items() if old.times[-1] < min(trend.times[0] for trend in t) <= end}
        others = [
            other
            for other, its in later.items()
            for shared in [any(trend.file in own for trend in its)]
            if not (shared and other in readings)
            if log_points.is_successor(name, old, other, maker.point(other, its).readings, share_a_file=shared)
        ]
        if others:
            raise log_points.renaming_question(name, old.times[-1], others, timing.clock, options.rules.renamed)


def used_timing(files: Sequence[LogFile], options: Options, log: Log) -> Timing:
    """That which `build` finds."""
    names = point_names(files, options)
    wanted = {rule.point for rule in choose_rules(names.values(), options)}
    return _timing(files, {series for series, name in names.items() if name in wanted}, options, log.first_clock)


def _timing(files: Sequence[LogFile], used: Collection[Series], options: Options, first_clock: str) -> Timing:
    sheets = [
        (f.version.name, s) for f in files for s in f.sheets if len(s.numbers) and any(x in used for x in s.series)
    ]
    return timing_of(files, sheets, options, first_clock)
