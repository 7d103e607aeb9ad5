"""The order in which a plan is decided. Each decision counts over all the runs first, and may rest on earlier ones."""

from collections.abc import Callable

from ..arrays import Arrays
from ..cut import runs as cut
from ..cut.blocks import exported_clock
from ..cut.boundaries import Run
from ..cut.checks import within
from ..options import Options
from ..plan import Plan
from ..reading import Reading
from . import buffers, endings, fillers, flags, order, owners, resets, unclaimed
from .clock import decide_clock
from .doubts import settled_roles
from .roles import checked_roles
from .sentinels import check_sentinels
from .tallies import Decisions

Decider = Callable[[list[Run], Options, Reading], Decisions]


def planned(parts: list[Arrays], options: Options, reading: Reading) -> list[Run]:
    """The runs of steps in a file's arrays, each with its plan. The decisions are recorded in `reading`."""
    runs = [_with_roles(arrays, options, reading) for arrays in parts]
    for reshape in cut.RESHAPING:
        if decide := _BEFORE_RESHAPING.get(reshape):
            runs, options = _deciding(decide, runs, options, reading)
        runs = cut.reshaped(runs, reshape)
    for decide in _OF_RUNS:
        runs, options = _deciding(decide, runs, options, reading)
    return runs


def _with_roles(arrays: Arrays, options: Options, reading: Reading) -> Run:
    with within(arrays):
        roles = settled_roles(arrays, checked_roles(arrays, options), options.keys)
    reading.decide_roles(roles, is_table=arrays.is_table)
    return Run(arrays, Plan(roles, options))


def _deciding(decide: Decider, runs: list[Run], options: Options, reading: Reading) -> tuple[list[Run], Options]:
    if not runs or not (decisions := decide(runs, options, reading)):
        return runs, options
    reading.decide(**decisions)
    options = options.deciding(decisions)
    return [run.under(options) for run in runs], options


def _sentinels(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    for run in runs:
        check_sentinels(run.arrays, run.roles, options, reading)
    return {}


def _clock(runs: list[Run], options: Options, reading: Reading) -> Decisions:
    with reading.watching() as decisions:
        for run in runs:
            if not exported_clock(run):
                with within(run.arrays):
                    decide_clock(run, options, reading)
    return decisions


_BEFORE_RESHAPING: dict[object, Decider] = {
    cut.with_values: unclaimed.check_side_columns,
    cut.filled_slots: buffers.decide_pointer,
    cut.by_environment: buffers.decide_time_axis,
    cut.by_owner: owners.decide_owner,
    cut.without_padding: buffers.decide_padding,
    cut.without_filler_reward: fillers.decide_filler_reward,
}
_OF_RUNS: tuple[Decider, ...] = (
    _sentinels,
    order.decide_interleaved,
    order.decide_step_cuts,
    flags.decide_goal_flag,
    order.decide_breaks,
    flags.decide_late_flags,
    _clock,
    order.check_steps_rise,
    order.decide_repeated_steps,
    unclaimed.check_marks,
    flags.check_flagged_rows,
    fillers.decide_shift,
    resets.decide_reset_rows,
    endings.decide_time_limit,
)
