"""A table's clock: the time of each row, and what that says of the rows' order and of the episodes' ends."""

from dataclasses import replace

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError, counted
from ...schema.layout import DURATION, NAIVE
from ..arrays import EXTRA_PREFIX, Arrays, TextArray, key_flag, take_rows, whole
from ..options import Options
from ..report import Reading
from .boundaries import Boundaries, find_boundaries
from .clock_columns import ClockColumns, day_doubt, find_clock, read_stamps
from .clock_jumps import design_day_rows, find_jumps
from .clock_text import Stamps
from .clock_units import DAY, SECOND, duration_text, parse_duration, runs_backwards, time_text
from .clock_zones import Clock, check_timezone, place
from .names import Roles


def check_clock_options(options: Options) -> None:
    check_timezone(options.timezone)
    if options.max_gap is not None:
        parse_duration("max_gap", options.max_gap)
    if not isinstance(options.day_first, bool | None):
        raise ValueError(f"day_first must be True or False, not {options.day_first!r}.")


def timed_boundaries(
    arrays: Arrays, roles: Roles, count: int, options: Options, reading: Reading
) -> tuple[Boundaries, Clock | None]:
    """The episodes, by the source's own marks and by its clock, and the clock's value in each row of the source."""
    is_asked = bool(roles.clock or options.timezone or options.max_gap or options.day_first is not None)
    try:
        found = _stamps(arrays, roles, count, options)
    except DataError as error:
        if roles.clock or options.day_first is not None:
            raise
        found, is_asked = None, False
        reading.warnings.add(f"it was read without its clock, so gaps were not looked for: {error}")
    if found is not None:
        columns, stamps = found
        is_reversed = _is_newest_first(arrays, roles, count, stamps)
        bounds = (_reversed_boundaries if is_reversed else find_boundaries)(arrays, roles, count, options, reading)
        rows = bounds.source_rows(np.arange(count))
        inside = np.diff(np.repeat(bounds.ends, bounds.lengths)) == 0
        if roles.clock or _ticks(stamps, stamps.values[rows], inside):
            return _with_clock(columns, stamps, bounds, roles, is_reversed, options, reading)
    if is_asked and arrays.is_table:
        reading.warnings.add("no clock was found, so the options for one did nothing. Name it: --key time=NAME")
    return find_boundaries(arrays, roles, count, options, reading), None


def _stamps(arrays: Arrays, roles: Roles, count: int, options: Options) -> tuple[ClockColumns, Stamps] | None:
    """Outside a table, only an array of datetime64 is a clock unasked."""
    rows = {count, len(arrays.fields[next(iter(roles.obs.values()))])}
    fields = {n: arrays.fields[n] for n in roles.clock or roles.others if n in arrays.fields}
    sources = {name.removeprefix(EXTRA_PREFIX): name for name in fields}
    columns = {
        key: array.strings if isinstance(array, TextArray) else whole(array).reshape(-1)
        for key, name in sources.items()
        if (array := fields[name]).ndim and array.shape[1:] in ((), (1,)) and len(array) == max(rows)
        if roles.clock or arrays.is_table or array.dtype.kind == "M"
    }
    if unfit := [name for name in roles.clock if name not in columns]:
        raise DataError(f"{unfit[0]!r} does not hold one time for each observation. Name another: --key time=NAME")
    clock = ClockColumns(tuple(roles.clock)) if roles.clock else find_clock(columns)
    if clock is None:
        return None
    stamps = read_stamps(columns, clock.names, options.day_first, arrays.zones.get(sources[clock.names[0]]))
    if not stamps.valid.all():
        row = int(np.argmin(stamps.valid))
        text = " ".join(str(take_rows(fields[sources[name]], np.array([row])).flat[0] or "") for name in clock.names)[
            :40
        ]
        raise DataError(
            f"{clock} holds no time in {counted(int((~stamps.valid).sum()), 'row')}, first {text!r} in row {row}. "
            "Correct that, or name another clock: --key time=NAME (keys=...)"
        )
    return clock, stamps


def _is_newest_first(arrays: Arrays, roles: Roles, count: int, stamps: Stamps) -> bool:
    """A step counter knows better, unless it runs backwards as well."""
    values = stamps.settled(stamps.likelier_day_first()).values
    steps = np.diff(np.unwrap(values, period=DAY) if stamps.kind == "time of day" else values)
    if len(values) != count or np.count_nonzero(steps < 0) <= 2 * np.count_nonzero(steps > 0):
        return False
    step = arrays.fields.get(roles.single.get("step", ""))
    if step is None or step.dtype.kind not in "iuf" or len(step) != count:
        return True
    return "episode_id" not in roles.single and runs_backwards(np.diff(whole(step).reshape(-1).astype(np.int64)))


def _reversed_boundaries(arrays: Arrays, roles: Roles, count: int, options: Options, reading: Reading) -> Boundaries:
    needed = [
        *roles.single.values(),
        *(name for key in roles.next_obs for name in (roles.obs[key], roles.next_obs[key])),
    ]
    by_row = [name for name in needed if name in arrays.fields and arrays.fields[name].shape[:1] == (count,)]
    fields = arrays.fields | {name: whole(arrays.fields[name])[::-1] for name in by_row}
    bounds = find_boundaries(replace(arrays, fields=fields), roles, count, options, reading)
    return replace(bounds, order=count - 1 - bounds.source_rows(np.arange(count)))


def _ticks(stamps: Stamps, values: Indices, inside: Mask) -> bool:
    """Whether it tells the time of each step, unlike a run's date, the hour of the day, or how long a step took."""
    steps = np.diff(values)[inside]
    if not len(steps):
        return stamps.kind != "duration"
    if not steps.any():
        return False
    if stamps.kind != "duration":
        return bool((values % DAY).any()) or bool(steps.all())
    wraps = np.flatnonzero(inside & (np.diff(values) < 0))
    is_hour = len(wraps) > 0 and values.max() <= 24 * SECOND and bool((values[wraps] >= 23 * SECOND).all())
    return bool(np.count_nonzero(steps < 0) <= np.count_nonzero(steps) / 3) and not is_hour


def _with_clock(
    columns: ClockColumns,
    stamps: Stamps,
    bounds: Boundaries,
    roles: Roles,
    is_reversed: bool,
    options: Options,
    reading: Reading,
) -> tuple[Boundaries, Clock | None]:
    # The rows of the observations, which are more than the steps where the source has final ones.
    rows = np.arange(len(stamps.values)) if bounds.order is None else bounds.order
    episode = np.repeat(np.arange(len(bounds.ends)), bounds.lengths + (len(rows) - bounds.ends[-1]) // len(bounds.ends))
    episode = np.pad(episode, (0, len(rows) - len(episode)), "edge")
    day_first = stamps.take(rows).likelier_day_first()
    try:
        clock = place(stamps.settled(day_first).take(rows), options.timezone, episode)
    except DataError as error:
        if options.timezone or roles.clock:
            raise
        reading.warnings.add(f"it was read without its clock, so gaps were not looked for: {error}")
        return bounds, None
    reading.warnings.update(clock.warnings)
    if stamps.swapped is not None:
        taken = "day" if day_first else "month"
        reading.warnings.add(f"its dates were read with the {taken} first, but {day_doubt(stamps)}")
    if is_reversed and clock.kind == DURATION:
        option = key_flag("ignore", *columns.names)
        reading.warnings.add(f"{columns} falls, so the rows were reversed. If it is a countdown: {option}")
    elif is_reversed:
        reading.notes.add("the rows ran newest first, and were put in order")
    if stamps.kind == "yearless":
        _remark_on_energyplus(clock, options, reading)

    is_flagged = len(bounds.ends) > 1 or bounds.terminated[0] or bounds.truncated[0]
    is_marked = bool(bounds.is_marked or is_flagged or roles.next_obs or len(rows) > bounds.ends[-1])
    max_gap = None if options.max_gap is None else parse_duration("max_gap", options.max_gap).microseconds
    jumps = find_jumps(clock, np.diff(episode) == 0, max_gap, is_marked=is_marked)
    reading.notes.update(jumps.notes)
    reading.warnings.update(jumps.warnings)
    if len(jumps.cuts):
        bounds = replace(bounds.cut_after(jumps.cuts, f"jumps of {columns}"), is_cut_by_clock=True)
    by_row = np.empty_like(clock.values)
    by_row[rows] = clock.values
    kind = {NAIVE: "no time zone", DURATION: "as a duration"}.get(clock.kind, clock.kind)
    step = f", usually every {duration_text(jumps.step)}" if jumps.step else ""
    return bounds, Clock(by_row, clock.kind, description=f"{columns}, {kind}{step}")


def _remark_on_energyplus(clock: Clock, options: Options, reading: Reading) -> None:
    year = time_text(clock.values[0], clock.kind)[:4]
    reading.notes.add(f"its dates have no year, so they were put in {year}")
    if clock.kind == NAIVE and (rows := design_day_rows(clock.values)):
        reading.notes.add(f"the first {counted(rows, 'row')} look like design days, and are episodes of their own")
    if options.action_row is None:
        reading.warnings.add(
            "it looks like EnergyPlus output, in which a row's action led to that row's observation. To pair each "
            "observation with the action that followed it: --action-row next (action_row='next'); else --action-row "
            "same"
        )
