"""What a log's readings show of its points: which are regular, when the logger was down, and what is in doubt."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ...schema.grid import Uptime
from ...schema.readings import Readings, Rule
from ...schema.times import DAY, HOUR, Times, duration_text, time_text
from ..clocks.cells import spread
from ..clocks.columns import words_of
from ..clocks.steps import usual_step
from ..questions import Answer, Question

_SAMPLE = 1000
_SILENT_ROWS = 8
_SILENT_INTERVALS = 3
_SIGNS_OF_LIFE = 3
_METER_NAME = re.compile(r"meter|zähler|[kmg]wh\b|\b(wh|energy|total|counter|consumption|therms?|m3)\b")
_ACTION_NAME = re.compile(r"set ?p(oin)?t|sp\b|stpt|\b(cmd|command|o|out|output|valve|vlv|damper|dpr|number|switch)\b")
_MEANINGS = {
    "difference": "it is a cumulative meter, so take its rise",
    "change": "it is a net meter, which also runs backwards, so take its signed change",
    "sum": "each reading is an amount, so add them up",
    "mean": "it is a rate or a level, so take its mean",
    "last": "take its latest reading",
}


def usual_interval(readings: Readings) -> int:
    """Of its first readings, so that it stays as the log grows."""
    return usual_step(np.diff(readings.times[: _SAMPLE + 1]))


def regular_interval(readings: Readings, every: int) -> int | None:
    """None for a point that is logged on change, and for one with too few readings to tell."""
    if len(readings) < 5:
        return None
    times, values, usual = readings.times, readings.values, usual_interval(readings)
    rows = spread(len(times) - 1, _SAMPLE)
    steps = times[rows + 1] - times[rows]
    before, after = np.abs(rows - 1), np.where(rows + 2 < len(times), rows + 1, rows - 1)
    is_even = [np.abs(times[near + 1] - times[near] - steps) <= 0.15 * steps for near in (before, after)]
    is_steady = np.mean(is_even[0] | is_even[1] | (np.abs(steps - usual) <= 0.02 * usual)) >= 0.75
    # A point that is logged on change never repeats its value.
    repeats = np.mean(values[rows + 1] == values[rows])
    if repeats >= 0.1:
        is_loose = repeats >= 0.5 and usual <= HOUR and np.mean(steps <= 2 * usual) >= 0.9
        return usual if is_steady or is_loose else None
    silences, is_slow = np.count_nonzero(steps > _SILENT_INTERVALS * usual), usual > 1.15 * every
    often_rests = silences >= (2 if is_slow else 5) and silences > len(steps) * (0.02 if is_slow else 0.05)
    is_schedule = is_slow and (len(steps) < 8 or (usual > HOUR and 2 * len(np.unique(values[rows])) <= len(rows)))
    jitters = (
        len(steps) >= 20 and silences <= max(1, len(steps) // 200) and np.mean(2 * np.abs(steps - usual) < usual) >= 0.9
    )
    return usual if (is_steady or jitters) and not often_rests and not is_schedule else None


def find_uptime(
    points: Mapping[str, Readings], rules: Sequence[Rule], every: int, max_gap: int | None
) -> tuple[Uptime, int | None]:
    """And the silence that is an outage, if any is. Without `max_gap`, only regular points can show one."""
    times = [readings.times for readings in points.values()]
    if max_gap:
        return Uptime.of(times, max_gap), max_gap
    regular = {rule.point: rule.interval for rule in rules if rule.interval}
    # By readings, so that one slow point among fast ones does not hide their outages.
    intervals = np.array(sorted((interval, len(points[name])) for name, interval in regular.items()) or [(0, 1)])
    usual = int(intervals[np.searchsorted(intervals[:, 1].cumsum(), intervals[:, 1].sum() / 2), 0])
    max_gap = max(_SILENT_ROWS * every, _SILENT_INTERVALS * usual)
    heard = Uptime.of(times, max_gap)
    is_outage = heard.starts[1:] <= min(points[rule.point].times[0] for rule in rules if rule.role == "obs")
    if regular and len(heard.starts) > 1:
        polled = np.zeros(len(heard.starts), bool)
        polled[heard.stretch_at(Uptime.of((points[name].times for name in regular), max_gap).starts)] = True
        # Where other points go on changing, the regular ones have stopped and the logger has not.
        silence = np.cumsum(polled)
        is_outage |= np.bincount(silence, ~polled)[silence[:-1]] < _SIGNS_OF_LIFE
    return heard.cut_at(np.flatnonzero(is_outage)), max_gap if regular else None


def check_rule(rule: Rule, readings: Readings, every: int, *, is_chosen: bool) -> None:
    """Asks where the rule does not suit the readings. It `is_chosen` if an option gave it."""
    if rule.how in ("difference", "change", "sum") and (usual := usual_interval(readings)) > 1.15 * every:
        longer = next((step for step in (HOUR, DAY, 7 * DAY) if 0.9 * step < usual <= 1.1 * step), usual)
        text = "1mo" if 28 * DAY <= usual <= 32 * DAY else duration_text(longer, up=True)
        raise Question(
            f"{rule.point!r} is read only every {duration_text(usual)}, so no row's share of it is known.",
            [Answer(f"make a row every {text}", every=text), *how_answers(rule.point, ["last"])],
        )
    if rule.how == "difference" and _often_falls(readings):
        raise Question(
            f"{rule.point!r} often falls, which a cumulative meter does not.",
            how_answers(rule.point, ["change", "mean", "last"]),
        )
    if rule.role == "reward" and not is_chosen and 0 < 1.5 * usual_interval(readings) <= every:
        rising = ["difference"] if _only_rises(readings, 2) else []
        raise Question(
            f"the reward {rule.point!r} is read several times in each step. What is the step's reward?",
            how_answers(rule.point, [*rising, "sum", "mean", "last"]),
        )


def how_answers(point: str, hows: Collection[str] = _MEANINGS) -> list[Answer]:
    return [Answer(_MEANINGS[how], how={point: how}) for how in hows]


def _often_falls(readings: Readings) -> bool:
    """A reset or a dropout takes a meter most of the way to zero. Other falls are real."""
    values = readings.values
    if not (values[1:] < values[:-1]).any():
        return False
    steps = np.diff(values := readings.known().values)
    falls, rises = np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)
    real = np.count_nonzero((steps < 0) & ((values[1:] > values[:-1] / 2) | (values[:-1] <= 0)))
    return bool(falls > max(rises, 1) or (real >= 2 and 10 * real > falls + rises))


def _only_rises(readings: Readings, least: int) -> bool:
    steps = np.diff(readings.known().values)
    rises = np.count_nonzero(steps > 0)
    return bool(rises >= least and np.count_nonzero(steps < 0) <= rises // 20)


def may_be_meter(name: str, readings: Readings) -> bool:
    return bool(_METER_NAME.search(f"{words_of(name)} {name.lower()}")) or _only_rises(readings, 50)


def may_be_action(name: str) -> bool:
    return _ACTION_NAME.search(words_of(name)) is not None


def is_dead(readings: Readings) -> bool:
    """It has no value, or always one that nothing in a building measures."""
    values = readings.known().values
    return not len(values) or bool(values.min() == values.max() <= -99)


def has_fallen_silent(readings: Readings, until: int) -> bool:
    """For longer than ever before."""
    return bool(until - readings.times[-1] > np.diff(readings.times).max(initial=0))


def is_successor(name: str, old: Readings, other: str, new: Readings, *, share_a_file: bool) -> bool:
    """Whether a point that begins after one that is logged on change has ended may be the same."""
    is_alike = difflib.SequenceMatcher(None, name.casefold(), other.casefold()).ratio() >= 0.6
    before, after = old.known().values, new.known().values
    overlap = bool(len(before) and len(after) and after.min() <= before.max() and before.min() <= after.max())
    return (is_alike and len(old) >= 3) if share_a_file else is_alike or (overlap and may_be_action(other))


def renaming_question(name: str, last: int, others: Sequence[str], clock: str, given: str | None) -> Question:
    def rules(other: str) -> dict[str, str]:
        return {"renamed": ";".join(filter(None, (given, f"{name}={other}")))}

    return Question(
        f"the action {name!r} has no reading after {time_text(last, clock)}, and {others[0]!r} begins after that.",
        [
            *(Answer(f"it goes on as {other!r}", rules=rules(other)) for other in others[:3]),
            Answer("it has not changed since", rules=rules("")),
        ],
    )


def mostly_differ(shared: int, differing: int) -> bool:
    """Of readings at the same times. A few that differ are corrections."""
    return differing >= 3 and 2 * differing > shared


def zigzag(values: np.ndarray, owners: np.ndarray) -> Times:
    """Rows at which files take turns at far different levels, as two sensors do that never read at the same time."""
    changes, by_owner = np.abs(np.diff(values)), np.argsort(owners, kind="stable")
    turns = np.flatnonzero((owners[1:] != owners[:-1]) & ~np.isnan(changes))
    if len(turns) < 20 + 2 * len(np.unique(owners)):
        return turns[:0]
    own = np.abs(np.diff(values[by_owner]))[np.diff(owners[by_owner]) == 0]
    own = own[~np.isnan(own)]
    return turns if len(own) and np.median(changes[turns]) > 3 * own.mean() else turns[:0]
