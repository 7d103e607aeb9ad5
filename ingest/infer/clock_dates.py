"""What dates leave open: the order of day and month, and the time zone.

Each has a function that counts one file's evidence, and one that decides from the sum over any files.
"""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.layout import NAIVE
from ...schema.times import DAY, HOUR, Times, time_text, wall_time
from ..clocks.cells import spread
from ..clocks.stamps import Stamps
from ..clocks.steps import runs_backwards, usual_step
from ..clocks.zones import KNOWN_ZONES, changes, fixed_zone, meanings, offset_at
from ..questions import Answer, Question
from ..reading import Tally

# For offsets that none of the known zones has all year.
_OTHER_ZONES = (
    *("Australia/Darwin", "Asia/Kathmandu", "Asia/Yangon", "Asia/Kabul", "Asia/Tehran", "Australia/Lord_Howe"),
    *("America/Santiago", "America/Sao_Paulo", "America/Mexico_City", "Africa/Cairo", "Atlantic/Azores"),
)
_ZONES = (*KNOWN_ZONES, *_OTHER_ZONES)
_DAYLIGHT_SAVING_YEARS = 0, 130 * 365 * DAY
_NEAR = 5 * HOUR
_SAMPLE = 16


def day_evidence(stamps: Stamps) -> Tally:
    """A date with one reading proves an order. So, more weakly, do rows that run on into the next day in one alone."""
    if stamps.swapped is None:
        return Counter() if stamps.day_first is None else Counter({("proof", stamps.day_first): 1})
    stamps = stamps if stamps.valid.all() else stamps.take(stamps.valid)
    month, day = (np.abs(np.diff(stamps.settled(order).values)) < DAY for order in (False, True))
    return +Counter({("runs on", True): int((day & ~month).sum()), ("runs on", False): int((month & ~day).sum())})


def settled_order(tally: Tally) -> bool | None:
    """Whether the day comes first, if the strongest evidence agrees."""
    for evidence in ("proof", "runs on"):
        if orders := [order for order in (True, False) if tally[evidence, order]]:
            return orders[0] if len(orders) == 1 else None
    return None


def day_order(tally: Tally, stamps: Stamps) -> bool:
    """For `stamps` that can be read in both orders."""
    if (order := settled_order(tally)) is not None:
        return order
    both = [stamps.settled(order).values for order in (False, True)]
    row = np.argmax(stamps.valid & (both[0] != both[1]))
    month_first, day_first = (f"{date.day} {date:%B}" for date in (wall_time(values[row], NAIVE) for values in both))
    raise Question(
        f"day and month cannot be told apart: one date may be {day_first} or {month_first}.",
        [Answer("the day comes first", day_first=True), Answer("the month comes first", day_first=False)],
    )


def zone_evidence(stamps: Stamps, series: NDArray[Any] | None = None) -> Tally:
    """Of stamps that are all valid, with their day order settled. `series` tells apart the file's points."""
    values = stamps.values
    if not len(values) or stamps.kind not in ("local", "utc"):
        return Counter()
    if stamps.zone:
        return Counter({("zone", stamps.zone): 1})
    rows = spread(len(values), _SAMPLE)
    if stamps.kind == "utc":
        return Counter(("mark", 0, wall) for wall in values[rows].tolist())
    if stamps.mark_of_row is None:
        return Counter({("bare",): 1}) + _daylight_saving(values, series)
    if len(stamps.marks) > 1:
        turns = np.flatnonzero(np.diff(stamps.mark_of_row))[:_SAMPLE]
        firsts = [np.argmax(stamps.mark_of_row == index) for index in range(len(stamps.marks))]
        rows = np.concatenate([rows, turns, turns + 1, firsts])
    marked = zip((stamps.marks[index] for index in stamps.mark_of_row[rows]), values[rows].tolist(), strict=True)
    return Counter(("bare",) if mark is None else ("mark", mark, wall) for mark, wall in marked)


def zone_of(tally: Tally, *, is_log: bool) -> str | None:
    """The zone in which the times are shown, or None for local times of no known zone.

    A table's steps are the same in any zone that has its offsets. A log's days begin at midnight, and it may grow.
    """
    zones, marked = sorted(key[1] for key in tally if key[0] == "zone"), [key[1:] for key in tally if key[0] == "mark"]
    if not zones and not marked:
        return _check_daylight_saving(tally)
    names = {mark for mark, _ in marked if isinstance(mark, str)}
    uses = _users_of(names)
    if not all(uses.values()):
        return None  # Placing them names the abbreviation.
    samples = _instants(marked, uses)
    offsets = {offset for _, offset in samples}

    def fitting(candidates: list[str]) -> list[str]:
        return [zone for zone in candidates if all(offset_at(zone, when) == offset for when, offset in samples)]

    # GMT alone mostly means UTC.
    named = fitting(zones or [zone for name, users in uses.items() for zone in users if names != {"GMT"}])
    fixed = [zone for zone in map(fixed_zone, offsets) if zone and len(offsets) == 1]
    if len(set(named)) == 1 or (fixed and not zones):
        likely, is_known = [*named, *fixed], True
    else:
        likely = zones or fitting(list(_ZONES))
        is_known = len(offsets) == 1 and bool(likely) and not zones
    if tally["bare",]:
        choices = [*likely, *fitting(list(_ZONES))] if samples and offsets != {0} else [*likely, "UTC"]
        raise _zone_question("some times name their zone and others do not.", choices)
    if is_log and not is_known:
        raise _zone_question("the times have several offsets from UTC, which name no one zone.", [*likely[:3], "UTC"])
    return next(iter(likely), "UTC")


def _users_of(abbreviations: set[str]) -> dict[str, dict[str, int]]:
    """By abbreviation, the one zone that uses it, if any does, with its offset there."""
    uses = {name: meanings(name, abbreviations) for name in sorted(abbreviations)}
    for name, users in uses.items():
        if len(users) > 1:
            raise _zone_question(f"{name} stands for several time zones.", list(users))
    return uses


def _instants(marked: list[tuple[Any, int]], uses: dict[str, dict[str, int]]) -> set[tuple[int, int]]:
    """Each wall time as an instant, with the offset that its mark gives."""
    offset_of = {name: offset for name, users in uses.items() for offset in users.values()}
    offset_of |= {mark: mark for mark, _ in marked if mark not in uses}
    return {(wall - offset_of[mark], offset_of[mark]) for mark, wall in marked}


def _zone_question(text: str, zones: list[str], *others: Answer) -> Question:
    answers = [Answer(f"they were taken in {zone}", timezone=zone) for zone in dict.fromkeys(zones or ["UTC"])]
    return Question(f"{text} Where were they taken? Any other zone can be given too.", [*answers[:6], *others])


def _check_daylight_saving(tally: Tally) -> None:
    jumps = [key[1:] for key in tally if key[0] == "jump"]
    if not jumps:
        return
    explained = Counter(zone for _, zone in jumps)
    raise _zone_question(
        f"the local times jump at {time_text(min(jumps)[0], NAIVE)}, as they do when daylight saving changes.",
        [zone for zone in _ZONES if explained[zone] == max(explained.values())],
        Answer("it is no daylight saving, so take the times as written", timezone=NAIVE),
    )


def _daylight_saving(wall: Times, series: NDArray[Any] | None) -> Tally:
    """The changes of usual zones at which these local times jump."""
    # Equal steps have no jump. Trying a few first spares a pass over a log.
    if all(len(steps := np.diff(wall[:end])) and steps[0] > 0 and (steps == steps[0]).all() for end in (64, None)):
        return Counter()
    first, last = np.clip([wall.min(), wall.max()], *_DAYLIGHT_SAVING_YEARS).tolist()
    users: dict[tuple[int, int, bool], list[str]] = {}
    for zone in _ZONES:
        for change in changes(zone, first, last):
            if change.span[1] >= first and change.span[0] <= last:
                users.setdefault((*change.span, change.after < change.before), []).append(zone)
    if not users:
        return Counter()
    # One pass finds the few rows that are near any change, by blocks of 2.4 hours.
    is_near = np.zeros((last >> 33) + 8, bool)
    for start, _, _ in users:
        is_near[(start - _NEAR) >> 33 : ((start + _NEAR) >> 33) + 1] = True
    rows = np.flatnonzero(is_near.take(wall >> 33, mode="clip"))
    if series is not None:
        rows = rows[np.argsort(series[rows], kind="stable")]
    wall, series = wall[rows], np.zeros(len(rows)) if series is None else series[rows]
    found: Tally = Counter()
    for (start, end, goes_back), zones in users.items():
        near = np.abs(wall - start) <= _NEAR
        if _jumps(wall[near], np.diff(series[near]) == 0, start, end, goes_back=goes_back):
            found.update(("jump", start, zone) for zone in zones)
    return found


def _jumps(wall: Times, follows: NDArray[np.bool_], start: int, end: int, *, goes_back: bool) -> bool:
    """Whether rows repeat, or skip, just the span from `start` to `end`. `follows` marks pairs of one series."""
    earlier, later = wall[:-1][follows], wall[1:][follows]
    if runs_backwards(later - earlier):
        earlier, later = later, earlier
    steps = later - earlier
    if goes_back:
        within = (later >= start) & (earlier <= end)
        is_hourly = usual_step(steps) >= end - start
        turns = within & ((steps < 0) | ((steps == 0) & is_hourly))
        # An export that was sorted has each time of that hour twice. Rows that are out of order all day tell nothing.
        twice = within & (steps == 0)
        elsewhere = np.count_nonzero(~within & (steps <= 0))
        return bool(turns.sum() > elsewhere / 4 or twice.sum() > max(1, 2 * elsewhere))
    # Only regular rows show an hour that is skipped.
    step = usual_step(steps)
    across = steps[(earlier <= start) & (later >= end)]
    is_regular = 0 < step <= end - start and np.mean(np.abs(steps - step) <= step / 4) > 0.5
    is_empty = not ((wall > start) & (wall < end)).any()
    return bool(is_regular and is_empty and (np.abs(across - (end - start) - step) <= step / 2).any())
