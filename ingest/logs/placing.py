"""The instants of a log's readings: the day order and the zone that its files share, and the hour that repeats."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...schema.errors import DataError
from ...schema.layout import DURATION, NAIVE
from ...schema.times import DAY, Times
from ..clocks.instants import place
from ..clocks.stamps import Stamps
from ..clocks.steps import Clock
from ..clocks.zones import changes
from ..infer.clock_dates import day_order, zone_evidence, zone_of
from ..options import Options
from ..reading import Tally
from .sheets import LogFile, Sheet


@dataclass(frozen=True)
class Timing:
    """How a log's stamps are read. `days` is the evidence on their day order, by the names of a clock's columns."""

    days: dict[tuple[str, ...], Tally]
    day_first: bool | None
    timezone: str | None = None
    clock: str = NAIVE

    def settled(self, sheet: Sheet) -> Stamps:
        stamps = sheet.stamps
        if stamps.swapped is None or self.day_first is not None:
            return stamps.settled(self.day_first)
        return stamps.settled(day_order(self.days[tuple(sheet.about["time"])], stamps))

    def placed(self, sheets: Sequence[Sheet]) -> list[Times]:
        """Of sheets in the order in which they stand over each other."""
        found, ends = list[Times](), list[tuple[Sheet, int]]()
        for sheet in sheets:
            times = _in_its_pass(sheet, self._clock_of(sheet), ends) if len(sheet.numbers) else sheet.stamps.values
            found.append(times)
            ends += [(sheet, int(times.max()))] if len(times) and self.clock not in (NAIVE, DURATION) else []
        return found

    def leap_days(self, sheets: Sequence[Sheet]) -> list[int]:
        """Noon of each 29 February that sheets whose dates have no year all lack."""
        found = [set(self._clock_of(s).leap_days) for s in sheets if s.stamps.kind == "yearless" and len(s.numbers)]
        return sorted(set.intersection(*found)) if len(found) == len(sheets) else []

    def _clock_of(self, sheet: Sheet) -> Clock:
        stamps = self.settled(sheet)
        if self.timezone is None or self.timezone == NAIVE:
            return place(stamps, None)
        wall = stamps.values
        found = changes(self.timezone, wall.min(), wall.max()) if stamps.kind == "local" else []
        edges = [c.span[0] + side * 2 * DAY for c in found if c.after < c.before for side in (-1, 1)]
        near = np.flatnonzero(np.searchsorted(edges, wall) & 1) if edges and len(sheet.series) > 1 else []
        if not len(near):
            return place(stamps, self.timezone)
        # Around a repeated hour the order of the file's rows counts, since those of other points may tell the pass.
        near = near[np.argsort((wall if sheet.rows is None else sheet.rows)[near], kind="stable")]
        clock = place(stamps.take(near), self.timezone, sheet.series_of_reading()[near])
        values = place(stamps, self.timezone).values.copy()
        values[near] = clock.values
        return replace(clock, values=values, unsure=near[clock.unsure])


def _in_its_pass(sheet: Sheet, clock: Clock, ends: list[tuple[Sheet, int]]) -> Times:
    """A file that ends in the repeated hour does so in its first pass, unless the log has got that far already."""
    if not len(clock.unsure) or (last := clock.values.max()) != clock.values[clock.unsure].max():
        return clock.values
    near = [other for other, end in ends if last - clock.shift <= end <= last + clock.shift]
    own = {series[:2] for series in sheet.series}
    if any(series[:2] in own for other in near for series in other.series):
        return clock.values
    values = clock.values.copy()
    values[clock.unsure[values[clock.unsure] > last - clock.shift]] -= clock.shift
    return values


def timing_of(
    files: Sequence[LogFile], used: Sequence[tuple[str, Sheet]], options: Options, first_clock: str
) -> Timing:
    """`used` are the sheets with points in use, each with its file's name. Other sheets need no clock."""
    days: dict[tuple[str, ...], Tally] = {}
    for sheet in (sheet for file in files for sheet in file.sheets):
        counts = {(kind, order): count for kind, order, count in sheet.about["days"]}
        days.setdefault(tuple(sheet.about["time"]), Counter()).update(counts)
    timing, dated = Timing(days, options.day_first), {sheet.stamps.has_dates: name for name, sheet in used}
    if len(dated) > 1:
        raise DataError(
            f"{dated[False]} counts seconds, but {dated[True]} has dates, so they cannot be one log. Ingest them "
            "apart, or name the clocks: --key time=NAME (keys=...)"
        )
    if False in dated:
        return replace(timing, clock=DURATION)
    are_instants = [sheet.stamps.kind == "utc" or bool(sheet.stamps.marks) for _, sheet in used]
    zone = None if options.timezone == NAIVE and any(are_instants) else options.timezone
    if zone is None and all(are_instants) and first_clock not in ("", NAIVE, DURATION):
        zone = first_clock
    if zone is None:
        evidence: Tally = Counter()
        for _, sheet in used:
            evidence.update(zone_evidence(timing.settled(sheet), sheet.series_of_reading()))
        zone = zone_of(evidence, is_log=True)
    return replace(timing, timezone=zone, clock=zone or NAIVE)
