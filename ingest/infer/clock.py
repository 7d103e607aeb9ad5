"""Whether a run of steps has a clock, how it is read, and what it says of the rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema.errors import DataError, counted
from ...schema.times import time_text
from ..arrays import EXTRA_PREFIX, Arrays, whole
from ..clocks.cells import Column
from ..clocks.instants import fixed_answers, place
from ..clocks.stamps import Stamps
from ..clocks.steps import runs_backwards
from ..cut.boundaries import Run
from ..cut.clock import (
    NO_CLOCK,
    Timeline,
    check_cells,
    columns_of,
    is_reversed,
    rows_of,
    shown,
    stamps_of,
    timeline,
    without_repeats,
)
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from ..roles import Roles
from .clock_columns import (
    ClockColumns,
    are_energyplus_dates,
    find_clocks,
    is_energyplus_variable,
    unread_clocks,
    with_year_order,
)
from .clock_dates import day_evidence, day_order, settled_order, zone_evidence, zone_of
from .clock_pace import Pace, check_marked_jumps, check_order, clash_question, clashes_of, disagreement, pace_of, ticks


def clock_names(arrays: Arrays, roles: Roles) -> tuple[str, ...]:
    """The columns of the likeliest clock, by a sample of their cells."""
    return tuple(roles.clock) or next((c.names for c in _candidates(_free_columns(arrays, roles), roles, None)), ())


def is_newest_first(run: Run, options: Options) -> bool:
    """By the likeliest clock, before anything is decided."""
    if options.rules.newest_first is False or ("time" in options.keys and not run.roles.clock):
        return False
    candidates = _candidates(_free_columns(run.arrays, run.roles), run.roles, options.rules.time_unit)
    return any(_falls(run, _stamps(run, clock, options)) for clock in candidates[:1])


def decide_clock(run: Run, options: Options, reading: Reading) -> None:
    columns = _free_columns(run.arrays, run.roles)
    if run.arrays.is_table:
        options = _with_energyplus(run, columns, options, reading)
    if not run.roles.clock and (not columns or "time" in options.keys):
        return
    candidates = _candidates(columns, run.roles, options.rules.time_unit)
    clocks = [clock for clock in candidates if run.roles.clock or _ticks(run, clock, options)]
    # A run of one row, or one whose clock is stuck, follows the source's others.
    ticking = reading.count("clocks", dict.fromkeys(clocks[:1], 1))
    if not (clocks := clocks or [clock for clock in candidates if clock in ticking]):
        if candidates:  # If a later run shows that it is a clock, this one is read again.
            reading.decide(clock_resets=None)
        return _check_no_clock(run, columns, options, reading)
    clock = with_year_order(clocks[0], columns, options, reading)
    stamps = _stamps(run, clock, options)
    reading.decide(keys={"time": list(clock.names)})
    options = _decided(options, reading, time_unit=clock.unit)
    options = _with_day_order(stamps, options, reading)
    check_cells(run, clock.names, stamps, *map(_as_clock, clocks[1:]))
    options = _with_row_order(run, clock, stamps, options, reading)
    options = _with_zone(run, stamps, options, reading)
    line, pace = _decide_steps(run, clock.names, timeline(run, stamps, options), options, reading)
    for other in clocks[1:]:
        _check_second_clock(run, line, pace, clock, other, options)


def _decided(options: Options, reading: Reading, **decisions: Any) -> Options:
    """Records those that were not given, and returns the options with them."""
    rules = {name: value for name, value in decisions.items() if getattr(options.rules, name, ...) is None}
    plain = {name: value for name, value in decisions.items() if getattr(options, name, ...) is None}
    reading.decide(**rules, **plain)
    if all(value is None for value in (rules | plain).values()):
        return options
    return replace(options, rules=replace(options.rules, **rules), **plain)


def _free_columns(arrays: Arrays, roles: Roles) -> dict[str, Column]:
    """Outside a table, only an array of datetime64 is a clock unasked."""
    names = roles.clock or [
        name
        for name in roles.others
        if name in arrays.fields and (arrays.is_table or arrays.fields[name].dtype.kind == "M")
    ]
    count = len(arrays.fields[next(iter(roles.obs.values()))])
    return columns_of(arrays, names, count)


def _candidates(columns: Mapping[str, Column], roles: Roles, unit: str | None) -> list[ClockColumns]:
    if roles.clock:
        return find_clocks(columns, roles.clock, unit) if roles.clock[0] in columns else [ClockColumns((*roles.clock,))]
    sources = {name.removeprefix(EXTRA_PREFIX): name for name in columns}
    found = find_clocks({key: columns[name] for key, name in sources.items()}, unit=unit)
    return [replace(clock, names=tuple(sources[key] for key in clock.names)) for clock in found]


def _with_energyplus(run: Run, columns: Mapping[str, Column], options: Options, reading: Reading) -> Options:
    """A row of its output holds what the action led to."""
    has_dates = any(are_energyplus_dates(name, column) for name, column in columns.items())
    if has_dates:
        options = _decided(options, reading, day_first=False)
    is_output = has_dates or all(map(is_energyplus_variable, run.roles.action.values()))
    if is_output and not (run.roles.next_obs or run.spare or run.arrays.rows_are_steps):
        options = _decided(options, reading, action_row="next")
    return options


def _stamps(run: Run, clock: ClockColumns, options: Options) -> Stamps:
    return stamps_of(run, clock.names, clock.unit, options.day_first)


def _as_clock(clock: ClockColumns) -> Answer:
    return Answer(f"{shown(clock.names)} is the clock", keys={"time": list(clock.names)})


def _ticks(run: Run, clock: ClockColumns, options: Options) -> bool:
    stamps = _stamps(run, clock, options)
    return ticks(stamps, rows_of(run, stamps, _falls(run, stamps)))


def _check_no_clock(run: Run, columns: Mapping[str, Column], options: Options, reading: Reading) -> None:
    for name, cell in unread_clocks(columns):
        raise Question(
            f"{shown([name])} seems to be the clock, but {cell!r} is no known way to write a time. Write it like "
            "2031-03-13 14:30, or else:",
            [NO_CLOCK],
        )
    if not (options.timezone or options.max_gap or options.day_first is not None):
        return
    numbers = {name: c for name, c in columns.items() if isinstance(c, np.ndarray) and c.dtype.kind in "iuf"}
    if rising := [
        name for name, column in numbers.items() if np.sum(column[1:] > column[:-1]) > 0.9 * run.count - 1 > 0
    ]:
        answers = [_as_clock(ClockColumns((name,))) for name in rising[:4]]
        raise Question(
            "options for a clock were given, but no column's name says that it is one.", [*answers, NO_CLOCK]
        )
    reading.notes.add("it has no clock, so the options for one did nothing")


def _with_day_order(stamps: Stamps, options: Options, reading: Reading) -> Options:
    if options.day_first is not None:
        return options
    order = settled_order(reading.count("day order", day_evidence(stamps)))
    if order is None and stamps.swapped is not None:
        order = day_order(reading.of_kind("day order"), stamps)
        reading.notes.add(f"its dates were read with the {'day' if order else 'month'} first, as in other files")
    return options if order is None else _decided(options, reading, day_first=order)


def _falls(run: Run, stamps: Stamps) -> bool:
    """A step counter knows better, unless it runs backwards as well."""
    steps = stamps.steps()
    if run.spare or np.count_nonzero(steps < 0) <= 2 * np.count_nonzero(steps > 0):
        return False
    step = run.arrays.fields.get(run.roles.single.get("step", ""))
    if step is None or step.dtype.kind not in "iuf" or len(step) != run.count:
        return True
    return "episode_id" not in run.roles.single and runs_backwards(np.diff(whole(step).reshape(-1).astype(np.int64)))


def _with_row_order(run: Run, clock: ClockColumns, stamps: Stamps, options: Options, reading: Reading) -> Options:
    falls = reading.count("row order", {"newest first": int(_falls(run, stamps))})["newest first"] > 0
    is_open = options.rules.newest_first is None and not run.roles.clock and "step" not in run.roles.single
    if is_open and stamps.kind == "duration" and is_reversed(run, stamps, falls):
        raise Question(
            f"{shown(clock.names)} falls from row to row.",
            [
                Answer("the rows run newest first", rules={"newest_first": True}),
                Answer("it is a countdown", **NO_CLOCK.options),
            ],
        )
    return _decided(options, reading, newest_first=falls or None)


def _with_zone(run: Run, stamps: Stamps, options: Options, reading: Reading) -> Options:
    if options.timezone is None:
        rows = rows_of(run, stamps, options.rules.newest_first)
        own = reading.count("zone", zone_evidence(stamps.settled(options.day_first).take(rows.order), rows.episode))
        try:
            zone = zone_of(own, is_log=False)
        except Question:
            zone = zone_of(reading.of_kind("zone"), is_log=False)
        options = _decided(options, reading, timezone=zone)
    clock = timeline(run, stamps, options).clock
    if len(clock.unsure) and options.rules.repeated_hour is None:
        first = int(clock.values[clock.unsure[0]])
        passes = [Answer(f"it is the {n} pass", rules={"repeated_hour": n}) for n in ("first", "second")]
        raise Question(
            f"{counted(len(clock.unsure), 'row')}, from {time_text(first, clock.kind)}, may lie in either pass of the "
            f"hour that {clock.kind} repeats, and their order does not tell.",
            [*fixed_answers(clock.kind, first), *passes],
        )
    return options


def _decide_steps(
    run: Run, names: tuple[str, ...], line: Timeline, options: Options, reading: Reading
) -> tuple[Timeline, Pace]:
    """Which rows are repeats, and which jumps end an episode. Returns the rows that are steps."""
    bounds, rules = line.rows.bounds, options.rules
    is_flagged = len(bounds.ends) > 1 or bounds.terminated[0] or bounds.truncated[0]
    is_marked = bool(bounds.is_marked or is_flagged or run.roles.next_obs or run.spare)
    once = without_repeats(run, line, rules.repeated_rows or "once")
    pace, clashes = pace_of(once, is_counted=is_marked or "step" in run.roles.single), clashes_of(once)
    if run.arrays.extent == "whole":
        return once, pace
    if rules.sort_rows is None and rules.clock_resets is None:
        check_order(once, pace)
    if rules.repeated_rows is None and pace.is_even and clashes.any():
        raise clash_question(once, clashes, names)
    if is_marked and rules.clock_resets is None and rules.sort_rows is not False:
        check_marked_jumps(once, pace if rules.max_gap_steps is None and not options.max_gap else _unlimited(pace))
    # Where rows at one time mostly differ, those that are equal are steps in which nothing moved.
    are_steps = pace.is_coarse or clashes.sum() > len(line.steps) - len(once.steps)
    repeats = reading.count("repeated rows", {"steps": int(are_steps)})
    limits = reading.count("gaps", {pace.max_gap_steps: 1})
    longest = None if options.max_gap else max(limits)
    _decided(
        options,
        reading,
        repeated_rows="steps" if repeats["steps"] else "once",
        clock_resets=True,
        max_gap_steps=longest,
    )
    if not pace.is_even:
        reading.notes.add("the clock is uneven, and each row is one step; --every would put them on a regular grid")
    return once, pace


def _unlimited(pace: Pace) -> Pace:
    return replace(pace, max_gap_steps=np.inf)


def _check_second_clock(
    run: Run, line: Timeline, pace: Pace, clock: ClockColumns, other: ClockColumns, options: Options
) -> None:
    """It stays an extra, if it would give the same episodes."""
    stamps = _stamps(run, other, options).settled(options.day_first).take(line.rows.order)
    if not len(line.steps) or not stamps.valid.all() or any(key[0] == "jump" for key in zone_evidence(stamps)):
        return
    try:
        second = Timeline(line.rows, place(stamps, None))
    except DataError:
        return
    if cause := disagreement(line, pace, second, is_rival=other.is_rival):
        text = f"{shown(clock.names)} and {shown(other.names)} could both be the clock, but {cause}."
        raise Question(text, [_as_clock(clock), _as_clock(other)])
