"""A run's clock: the time of each row, the order of the rows, and the episodes' ends at its jumps."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError, counted
from ...schema.layout import DURATION, NAIVE
from ...schema.times import Times, duration_text, parse_duration, time_text
from ..arrays import EXTRA_PREFIX, Arrays, TextArray, take_rows, whole
from ..clocks.cells import Column
from ..clocks.columns import read_stamps
from ..clocks.instants import place
from ..clocks.stamps import Stamps
from ..clocks.steps import Clock, runs_backwards, usual_step
from ..options import Options
from ..questions import Answer, Question
from ..reading import Reading
from ..roles import NAME_LISTS, matching
from .boundaries import Boundaries, Run

NO_CLOCK = Answer("read it without a clock, so that no gap ends an episode", keys={"time": []})
KEEP_WHOLE = Answer("keep the episodes whole", rules={"max_gap_steps": float("inf"), "clock_resets": False})


@dataclass(frozen=True)
class Rows:
    """The source's rows of observations, episode by episode. They outnumber the steps if there are final ones."""

    bounds: Boundaries
    order: Indices | slice
    episode: Indices

    @staticmethod
    def of(run: Run, order: Indices | None = None) -> "Rows":
        bounds = run.boundaries(order)
        finals = run.spare // len(bounds.ends)
        episode = np.repeat(np.arange(len(bounds.ends)), bounds.lengths + finals)
        if len(episode) < bounds.ends[-1] + run.spare:
            episode = np.pad(episode, (0, bounds.ends[-1] + run.spare - len(episode)), "edge")
        return Rows(bounds, slice(None) if bounds.order is None else bounds.order, episode)

    @property
    def numbers(self) -> Indices:
        return np.arange(len(self.episode)) if isinstance(self.order, slice) else self.order

    @cached_property
    def inside(self) -> Mask:
        """Whether each row and the next lie in one episode, by the source's own signs."""
        return self.episode[1:] == self.episode[:-1]


@dataclass(frozen=True)
class Timeline:
    """`clock` has the times of `rows`, in their order."""

    rows: Rows
    clock: Clock

    @cached_property
    def steps(self) -> Times:
        return self.clock.steps()

    @cached_property
    def usual(self) -> int:
        return usual_step(self.steps[self.rows.inside])

    def jump_text(self, jumps: Mask) -> str:
        row = int(np.argmax(jumps))
        first = " to ".join(time_text(value, self.clock.kind) for value in self.clock.values[row : row + 2])
        return f"{counted(int(jumps.sum()), 'time')}, first from {first}"


def timed_boundaries(run: Run, options: Options, reading: Reading) -> tuple[Boundaries, Clock | None]:
    """The episodes, by the source's own signs and by its clock, and the clock's value in each row of the source."""
    if not (names := matching(list(run.arrays.fields), options.keys.get("time", []))):
        return run.boundaries(), None
    rules = options.rules
    stamps = stamps_of(run, names, rules.time_unit, options.day_first)
    check_cells(run, names, stamps)
    timed = timeline(run, stamps, options)
    line = without_repeats(run, timed, rules.repeated_rows)
    if repeats := len(timed.steps) - len(line.steps):
        reading.notes.add(f"left out: {counted(repeats, 'row')} at the time of another")
    if is_reversed(run, stamps, rules.newest_first):
        reading.notes.add("the rows ran newest first, and were put in order")
    if stamps.kind == "yearless":
        year = time_text(line.clock.values[0], line.clock.kind)[:4]
        reading.notes.add(f"its dates have no year, so they were put in {year}")
    by_row = np.zeros(len(stamps.values), np.int64)
    by_row[line.rows.order] = line.clock.values
    kind = {NAIVE: "no time zone", DURATION: "as a duration"}.get(line.clock.kind, line.clock.kind)
    step = f", usually every {duration_text(line.usual)}" if line.usual else ""
    clock = Clock(by_row, line.clock.kind, description=f"{shown(names)}, {kind}{step}")
    return _cut(run, line, f"jumps of {shown(names)}", options, reading), clock


def shown(names: Iterable[str]) -> str:
    return " + ".join(repr(name.removeprefix(EXTRA_PREFIX)) for name in names)


def columns_of(arrays: Arrays, names: Iterable[str], count: int) -> dict[str, Column]:
    """Those of these arrays that are `count` single values."""
    return {
        name: array.strings if isinstance(array, TextArray) else whole(array).reshape(-1)
        for name in names
        if (array := arrays.fields.get(name)) is not None and array.shape in ((count,), (count, 1))
    }


def stamps_of(run: Run, names: Sequence[str], unit: str | None, day_first: bool | None) -> Stamps:
    """Parsed once. Where both orders of day and month are valid, `day_first` is left to `timeline`."""
    if (key := ("stamps", *names, unit)) not in run.cache:
        columns = columns_of(run.arrays, names, run.count + run.spare)
        if unfit := [name for name in names if name not in columns]:
            raise Question(f"{unfit[0]!r} does not hold one time for each observation.", [NO_CLOCK])
        zone = run.arrays.zones.get(names[0])
        run.cache[key] = read_stamps(columns, names, unit=unit, day_first=day_first, zone=zone)
    return run.cache[key]


def check_cells(run: Run, names: Sequence[str], stamps: Stamps, *others: Answer) -> None:
    if len(bad := np.flatnonzero(~stamps.valid)):
        cells = (take_rows(run.arrays.fields[name], bad[:1]).flat[0] for name in names)
        text = " ".join("" if cell is None else str(cell).strip() for cell in cells)[:40]
        raise Question(
            f"the clock {shown(names)} holds no time in {counted(len(bad), 'row')}, first {text!r} in row "
            f"{bad[0] + 1} of the data. Correct or delete such rows, or else:",
            [*others, NO_CLOCK],
        )


def is_reversed(run: Run, stamps: Stamps, newest_first: bool | None) -> bool:
    return bool(newest_first) and not run.spare and runs_backwards(stamps.steps())


def rows_of(run: Run, stamps: Stamps, newest_first: bool | None) -> Rows:
    if (key := ("rows", backwards := is_reversed(run, stamps, newest_first))) not in run.cache:
        run.cache[key] = Rows.of(run, np.arange(run.count)[::-1] if backwards else None)
    return run.cache[key]


def timeline(run: Run, stamps: Stamps, options: Options) -> Timeline:
    """Of every row, in the order that the rules give. `stamps` come from `stamps_of`."""
    rules, day_first = options.rules, stamps.swapped is not None and options.day_first
    flags = (day_first, rules.newest_first, rules.sort_rows, rules.repeated_hour == "first")
    if (key := ("timeline", id(stamps), options.timezone, *map(bool, flags))) not in run.cache:
        rows = rows_of(run, stamps, rules.newest_first)
        clock = place(stamps.settled(day_first).take(rows.order), options.timezone, rows.episode)
        if rules.repeated_hour == "first":
            clock = replace(
                clock, values=clock.values - clock.shift * np.isin(np.arange(len(rows.episode)), clock.unsure)
            )
        line = Timeline(rows, clock)
        if rules.sort_rows and _can_move(run):
            line = _taken(run, line, np.lexsort((clock.values, rows.episode * rows.bounds.is_marked)))
        run.cache[key] = line
    return run.cache[key]


def without_repeats(run: Run, line: Timeline, rule: str | None) -> Timeline:
    if rule not in ("once", "last") or (line.steps > 0).all() or not _can_move(run):
        return line
    if (key := ("repeats", id(line), rule)) not in run.cache:
        kept, stills = np.ones(len(line.clock.values), bool), np.flatnonzero(line.steps == 0)
        kept[_copies(run, line, stills + 1, stills)] = False
        for rows, originals in _overlaps(line):
            if all(len(_copies(run, line, rows[:end], originals[:end])) == len(rows[:end]) for end in (1, None)):
                kept[rows] = False
        once = line if kept.all() else _taken(run, line, np.flatnonzero(kept))
        is_last = np.append((once.steps != 0) | ~once.rows.inside, True)
        run.cache[key] = once if rule == "once" or is_last.all() else _taken(run, once, np.flatnonzero(is_last))
    return run.cache[key]


def _stepwise(run: Run) -> list[str]:
    return [name for name in run.roles.used() if name in run.arrays.fields and name not in run.roles.named(NAME_LISTS)]


def _can_move(run: Run) -> bool:
    """Not where other arrays count the rows, as a list of the episodes' ends does."""
    return run.arrays.extent != "whole" and all(run.arrays.fields[n].shape[:1] == (run.count,) for n in _stepwise(run))


def _taken(run: Run, line: Timeline, places: Indices) -> Timeline:
    times, numbers = np.zeros(run.count, np.int64), line.rows.numbers[places]
    times[numbers] = line.clock.values[places]
    rows = Rows.of(run, numbers)
    return Timeline(rows, replace(line.clock, values=times[rows.order]))


def _copies(run: Run, line: Timeline, places: Indices, originals: Indices) -> Indices:
    """Those `places` of the timeline whose values equal those at their `originals`, in all that has a role."""
    order = line.rows.order
    for name in _stepwise(run):
        if len(places):
            rows = (part if isinstance(order, slice) else order[part] for part in (places, originals))
            first, second = (take_rows(run.arrays.fields[name], part).reshape(len(part), -1) for part in rows)
            same = ((first == second) | ((first != first) & (second != second))).all(axis=1)
            places, originals = places[same], originals[same]
    return places


def _overlaps(line: Timeline) -> Iterable[tuple[Indices, Indices]]:
    """Where the clock goes back over times that it has just shown, as when exports were joined: both sets of rows."""
    times, edges = line.clock.values, [0, *(np.flatnonzero(line.steps < 0) + 1).tolist()]
    for (start, back), stop in zip(itertools.pairwise(edges), [*edges[2:], len(times)], strict=False):
        # A simulation that starts over may well do the same again.
        if times[back] == times[start] and (line.clock.kind == DURATION or not line.rows.inside[back - 1]):
            continue
        rows = np.arange(back, back + np.searchsorted(times[back:stop], times[back - 1], side="right"))
        originals = start + np.searchsorted(times[start:back], times[rows])
        if np.array_equal(times[originals], times[rows]):
            yield rows, originals


def _cut(run: Run, line: Timeline, cause: str, options: Options, reading: Reading) -> Boundaries:
    bounds, inside, rules = line.rows.bounds, line.rows.inside, options.rules
    longest = rules.max_gap_steps * line.usual if rules.max_gap_steps and line.usual else np.inf
    longest = parse_duration("max_gap", options.max_gap).microseconds if options.max_gap else longest
    gaps = inside & (line.steps > longest)
    jumps = gaps | (inside & (line.steps < 0)) if rules.clock_resets else gaps
    if not jumps.any() or run.arrays.extent == "whole":
        return bounds
    if run.spare > 1:
        text = f"the clock jumps {line.jump_text(jumps)}, inside episodes that were stored with a final observation."
        raise DataError(text) if options.max_gap else Question(text, [KEEP_WHOLE])
    skips = f" or skips more than {duration_text(longest)} (--max-gap)" if longest < np.inf else ""
    reading.notes.add(f"episodes end where the clock goes back{skips}: {line.jump_text(jumps)}")
    run.cache["gaps"] = np.flatnonzero(gaps)
    return replace(bounds.cut_after(np.flatnonzero(jumps), cause), is_cut_by_clock=len(bounds.ends) == 1)
