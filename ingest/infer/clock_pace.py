"""How a table's clock goes from row to row, and so which of its steps end an episode."""

import math
from dataclasses import dataclass

import numpy as np

from ...schema.arrays import Mask
from ...schema.errors import counted
from ...schema.layout import DURATION
from ...schema.times import DAY, MINUTE, SECOND, Times, duration_text, time_text
from ..clocks.stamps import Stamps
from ..clocks.steps import usual_step
from ..cut.clock import KEEP_WHOLE, NO_CLOCK, Rows, Timeline
from ..questions import Answer, Question
from .clock_columns import USUAL_GAP

_HOLE = 8
"""An uneven clock has a hole where a step is this many times as long as its long ones."""


@dataclass(frozen=True)
class Pace:
    """`max_gap_steps` is the longest step within an episode, in usual steps."""

    is_even: bool
    is_coarse: bool
    """It ticks more slowly than the rows come, as whole seconds do at 10 Hz."""
    is_scheduled: bool
    """Most of its steps are exactly alike."""
    may_pause: bool
    """It shows when a program got to each step. A pause there need not be one of the environment."""
    max_gap_steps: float


def ticks(stamps: Stamps, rows: Rows) -> bool:
    """Whether it tells the time of each step, unlike a run's date, the hour of the day, or how long a step took."""
    values, valid = stamps.values[rows.order], stamps.valid[rows.order]
    inside = rows.inside
    if not valid.all():
        values, inside = values[valid], np.diff(rows.episode[valid]) == 0
    steps = np.diff(values)[inside]
    if not len(steps):
        return stamps.kind != "duration" and bool(valid.all())
    moves = np.count_nonzero(steps)
    if not valid.all() and moves < len(steps) / 2 and usual_step(steps) > MINUTE:
        return False  # The time of some event, such as the latest alarm.
    if stamps.kind != "duration":
        return bool(moves > 2 / 3 * len(steps) or (moves and (values % DAY).any()))
    wraps = values[:-1][inside][steps < 0]
    is_hour = len(wraps) > 0 and values.max() <= 24 * SECOND and bool((wraps >= 23 * SECOND).all())
    return bool(moves and len(wraps) <= moves / 3 and not is_hour)


def pace_of(line: Timeline, *, is_counted: bool) -> Pace:
    """`is_counted` says that the file itself has these rows follow each other."""
    steps, usual = line.steps[line.rows.inside], line.usual
    if not usual or (steps == usual).all():
        return Pace(is_even=True, is_coarse=False, is_scheduled=True, may_pause=False, max_gap_steps=USUAL_GAP)
    forward, stills = steps[steps > 0], np.count_nonzero(steps == 0)
    is_coarse = stills > 0 if usual <= SECOND else usual == MINUTE and stills > len(steps) / 10
    is_even = not is_coarse and _is_even(forward, usual)
    is_scheduled = is_even and np.mean(np.abs(forward - usual) <= usual // 1000) > 0.5
    may_pause = usual < MINUTE and not is_scheduled and (is_counted or not is_even)
    longest = USUAL_GAP * usual if is_even else _HOLE * _long_step(forward)
    longest = max(longest, MINUTE) if may_pause else longest
    return Pace(is_even, bool(is_coarse), bool(is_scheduled), may_pause, _rounded_up(longest / usual))


def _is_even(steps: Times, usual: int) -> bool:
    """A few jumps leave a clock even. Many do not, nor does a stretch at a slower rate."""
    if np.count_nonzero(np.abs(steps - usual) > usual // 4) > max(1, len(steps) / 3):
        return False
    long = np.flatnonzero(steps > USUAL_GAP * usual)
    lone_rows = long[1:][np.diff(long) == 1]
    kept_up = lone_rows[np.abs(steps[lone_rows] - steps[lone_rows - 1]) < steps[lone_rows] / 10]
    return len(lone_rows) <= max(2, len(steps) / 10) and not (kept_up[2:] - kept_up[:-2] == 2).any()


def _long_step(steps: Times) -> int:
    """One that is common, or that the clock keeps up three times in a row."""
    kept_up = np.minimum(np.minimum(steps[2:], steps[1:-1]), steps[:-2])
    return int(max(np.quantile(steps, 0.75, method="lower"), kept_up.max(initial=0)))


def _rounded_up(ratio: float) -> float:
    """To one of few values, so that the files of a kind share a recipe."""
    scale = 10 ** math.floor(math.log10(ratio))
    return next(float(factor * scale) for factor in (1, USUAL_GAP, 2, 5, 10) if factor * scale >= ratio)


def jumps_of(line: Timeline, longest: float) -> tuple[Mask, Mask]:
    """The rows after which the clock skips more than `longest`, and those after which it goes back."""
    return line.rows.inside & (line.steps > longest), line.rows.inside & (line.steps < 0)


def check_order(line: Timeline, pace: Pace) -> None:
    if not (strays := _strays(line, pace)).any():
        return
    place = int(np.argmax(strays))
    own, beside = (time_text(line.clock.values[row], line.clock.kind) for row in (place, abs(place - 1)))
    answers = [Answer("end an episode at each jump", rules={"sort_rows": False}), NO_CLOCK]
    times = line.clock.values[np.lexsort((line.clock.values, line.rows.episode * line.rows.bounds.is_marked))]
    if (line.steps < 0).any() and np.count_nonzero(np.diff(times) == 0) <= len(times) / 10:
        answers.insert(0, Answer("sort the rows by time", rules={"sort_rows": True}))
    raise Question(
        f"the clock is out of order: row {line.rows.numbers[place] + 1} of the data has {own}, beside {beside}. "
        "Correct that, or else:",
        answers,
    )


def _strays(line: Timeline, pace: Pace) -> Mask:
    """Rows in the wrong place, or with a wrong time. A clock that only starts over goes on from there."""
    steps, inside = line.steps, line.rows.inside
    gaps, backs = jumps_of(line, pace.max_gap_steps * line.usual)
    strays = np.zeros(len(steps) + 1, bool)
    if len(steps) > 2 and line.usual <= DAY:  # A device that has lost its clock begins in 1970 or 2000.
        strays[[0, -1]] = inside[[0, -1]] & (np.abs(steps[[0, -1]]) > 366 * DAY)
    if backs.any():
        overtakes = inside[:-1] & (steps[:-1] + steps[1:] > 0)
        strays[1:-1] = (backs[1:] & (overtakes | gaps[:-1] | backs[:-1])) | (backs[:-1] & gaps[1:])
        strays[1:] |= backs & (not pace.is_even and backs.sum() > max(1, len(backs) / 10))
    return strays


def clashes_of(line: Timeline) -> Mask:
    """The rows that share their time with the next."""
    inside = line.rows.inside
    if line.clock.kind == DURATION:  # A simulator stamps its reset like the first step, or its end like the last.
        inside = inside & np.append(False, inside[:-1]) & np.append(inside[1:], False)
    return inside & (line.steps == 0)


def clash_question(line: Timeline, clashes: Mask, names: tuple[str, ...]) -> Question:
    place, others = int(np.argmax(clashes)), []
    if len(names) == 1 and clashes.mean() > 0.9:
        others = [Answer("it is when each episode began", keys={"episode_id": list(names), "time": []})]
    return Question(
        f"the clock stands still in {counted(int(clashes.sum()), 'row')} whose values differ, first in row "
        f"{line.rows.numbers[place + 1] + 1} of the data, at {time_text(line.clock.values[place], line.clock.kind)}.",
        [
            Answer("a later row corrects the one before", rules={"repeated_rows": "last"}),
            Answer("each is a step", rules={"repeated_rows": "once"}),
            *others,
        ],
    )


def check_marked_jumps(line: Timeline, pace: Pace) -> None:
    """A hole cuts even an episode that the file marks. But a program may pause, and a calendar may skip weekends."""
    gaps, backs = jumps_of(line, pace.max_gap_steps * line.usual)
    are_habit = gaps.sum() > max(2, len(gaps) / 10)
    doubts = backs | (gaps if are_habit else gaps & (line.steps < DAY) & pace.may_pause)
    if doubts.any():
        raise Question(
            f"inside the file's own episodes, whose rows usually lie {duration_text(line.usual)} apart, the clock "
            f"jumps {line.jump_text(doubts)}.",
            [Answer("cut them there", rules={"max_gap_steps": pace.max_gap_steps, "clock_resets": True}), KEEP_WHOLE],
        )


def disagreement(line: Timeline, pace: Pace, second: Timeline, *, is_rival: bool) -> str | None:
    """How a second clock of the same rows would give other episodes. A rival is as likely to be the clock."""
    times, its_times = line.clock.values, second.clock.values
    if max(np.mean(its_times[:-1] == times[1:]), np.mean(its_times[1:] == times[:-1])) > 0.5:
        return None  # They are the two ends of each step.
    its_pace, is_rival = pace_of(second, is_counted=True), is_rival and bool(np.mean(second.steps > 0) > 0.5)
    jumps = np.logical_or(*jumps_of(line, pace.max_gap_steps * line.usual))
    its_jumps = np.logical_or(*jumps_of(second, its_pace.max_gap_steps * second.usual))
    # The times at which rows arrived may well be a step late.
    is_far = (second.steps > _HOLE * second.usual) | (second.steps < -second.usual)
    differs = its_jumps & ~jumps & (its_pace.is_scheduled | is_far)
    if is_rival or pace.may_pause:
        differs |= jumps & ~its_jumps
    if differs.any() and (is_rival or its_pace.is_even):
        return f"only one of them jumps after row {line.rows.numbers[np.argmax(differs)] + 1} of the data"
    if is_rival and second.clock.kind != DURATION and abs(second.usual - line.usual) > line.usual / 4:
        return "they run at different rates. If each belongs to other columns, read the file as a log, with --every"
    return None
