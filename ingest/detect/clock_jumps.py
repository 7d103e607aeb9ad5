"""What a table's clock says of its episodes: where it jumps, and whether it is even enough to tell."""

from dataclasses import dataclass, field

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import counted
from ...schema.layout import NAIVE
from .clock_units import DAY, Times, duration_text, time_text, usual_step
from .clock_zones import Clock, daylight_saving_jumps, daylight_saving_warning

_USUAL_GAP = 1.5


@dataclass
class Jumps:
    """`cuts` are the rows after which an episode ends."""

    step: int
    cuts: Indices
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def find_jumps(clock: Clock, inside: Mask, max_gap: int | None, *, is_marked: bool) -> Jumps:
    """`inside` says of each pair of neighbouring rows whether the source has them in one episode."""
    steps = np.diff(clock.values)
    step = usual_step(steps[inside])
    backs, gaps = inside & (steps < 0), inside & (steps > (max_gap or _USUAL_GAP * step))
    jumps = Jumps(step, np.zeros(0, np.int64))
    if clock.kind == NAIVE:
        changes = [row for row in daylight_saving_jumps(clock.values, step) if inside[row]]
        jumps.warnings += [daylight_saving_warning(int(clock.values[row])) for row in changes[:1]]
    else:
        changes = []
    repeats = np.setdiff1d(np.flatnonzero(inside & (steps == 0)), changes)
    if _is_uneven(steps[inside], step):
        low, high = np.quantile(steps[inside], [0.05, 0.95], method="nearest")
        spread = f"lie {duration_text(low)} to {duration_text(high)} apart" if low >= 0 else "are out of order"
        jumps.warnings.append(
            f"the clock is uneven: its rows {spread}, and each was still taken as one step. To put them on a regular "
            f"grid, read the file as a log: --every {duration_text(step or 1)} (every=...)"
        )
        gaps &= max_gap is not None
        backs &= np.count_nonzero(backs) <= 0.1 * len(steps)
    elif len(repeats):
        jumps.warnings.append(
            f"the clock is uneven: it stands still in {counted(len(repeats), 'row')}, first at "
            f"{time_text(int(clock.values[repeats[0]]), clock.kind)}, and each was still taken as a step. To count a "
            f"repeated row once, read the file as a log: --every {duration_text(step)} (every=...)"
        )
    rows = np.flatnonzero(gaps | backs)
    if not len(rows):
        return jumps
    first = " to ".join(time_text(value, clock.kind) for value in clock.values[rows[0] : rows[0] + 2])
    if is_marked:
        allow = f"; to allow such gaps, --max-gap {duration_text(steps[gaps].max(), up=True)}" if gaps.any() else ""
        jumps.warnings.append(
            f"the clock jumps {counted(len(rows), 'time')} inside the file's own episodes, first from {first}, and "
            f"they were not cut. To cut there, read the file as a log: --every {duration_text(step)} (every=...){allow}"
            + " (max_gap=...)"
            * bool(allow)
        )
    else:
        jumps.cuts = rows
        jumps.notes.append(
            f"episodes end where the clock goes back or skips more than {duration_text(max_gap or _USUAL_GAP * step)} "
            f"(--max-gap): {counted(len(rows), 'time')}, first from {first}"
        )
    return jumps


def _is_uneven(steps: Indices, usual: int) -> bool:
    """A few jumps leave a clock even. Many do not, nor does a stretch at a slower rate."""
    odd = np.abs(steps - usual) > 0.25 * usual
    long = steps > _USUAL_GAP * usual
    lone_rows = np.count_nonzero(long[1:] & long[:-1])
    return bool(np.count_nonzero(odd) > max(1, len(steps) / 3) or lone_rows > max(2, len(steps) / 10))


def design_day_rows(times: Times) -> int:
    """How many rows of EnergyPlus output are design days: single days before the run, each followed by a jump."""
    steps = np.diff(times)
    start = 0
    for end in np.flatnonzero((steps < 0) | (steps > _USUAL_GAP * usual_step(steps))) + 1:
        if times[end - 1] % DAY or times[end - 1] - times[start] >= DAY:
            break
        start = int(end)
    return start
