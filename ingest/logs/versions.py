"""Which readings count when a file comes in several versions, and which need not be stored.

A later version masks the earlier ones from its first to its last reading of each series. Its whole span would be too
much: a controller keeps as many readings of a slow point as of a fast one, so those reach much further back.
"""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schema.arrays import Indices, Mask
from ...schema.errors import DataError
from ...schema.readings import Values
from ...schema.times import Times
from ..clocks.steps import runs_backwards
from ..trees import natural_order
from .names import folded
from .placing import Timing
from .sheets import LogFile, Note, Series, Sheet


@dataclass(frozen=True)
class Trend:
    """The readings of one series in one sheet, at `rows` there, oldest first. `file` is a position among the files."""

    file: int
    sheet: Sheet
    rows: slice | Indices
    times: Times

    @property
    def numbers(self) -> Values:
        return self.sheet.numbers[self.rows]

    def positions(self) -> Indices:
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, slice) else self.rows

    def only(self, kept: Mask | Indices) -> "Trend":
        return Trend(self.file, self.sheet, self.positions()[kept], self.times[kept])

    def note_codes(self, codes: dict[Note, int]) -> NDArray[Any]:
        """Its readings' notes as values of `codes`, which gains those that it lacks."""
        sheet = self.sheet
        if sheet.note_of_reading is None:
            return np.full(len(self.times), codes.setdefault(sheet.notes[0], len(codes)), np.int32)
        own, table = sheet.note_of_reading[self.rows], np.zeros(len(sheet.notes), np.int32)
        for index in np.flatnonzero(np.bincount(own)).tolist():
            table[index] = codes.setdefault(sheet.notes[index], len(codes))
        return table[own]


def in_standing_order(files: Sequence[LogFile]) -> list[LogFile]:
    """Of two readings at one time, the later file's stands: a correction, or else by name and then by its end."""
    latest = {file.version.place: file for file in files}
    arrivals = {place: position for position, place in enumerate(latest)}

    def standing(file: LogFile) -> tuple[Any, ...]:
        version, sheets, _ = latest[file.version.place]
        last = max((sheet.about["last"] for sheet in sheets), default=0)
        return version.rank, natural_order(folded(posixpath.basename(version.name))), last, arrivals[version.place]

    return sorted(files, key=standing)


def trends_of(files: Sequence[LogFile], timing: Timing, key: Callable[[Series], Any]) -> dict[Any, list[Trend]]:
    """By `key` of their series, in the order of the files. A series whose key is None is left out."""
    sheets = [(index, s) for index, file in enumerate(files) for s in file.sheets if any(map(key, s.series))]
    found: dict[Any, list[Trend]] = {}
    for (index, sheet), times in zip(sheets, timing.placed([sheet for _, sheet in sheets]), strict=True):
        # Rows before which the time does not advance, other than the first of a series.
        is_sorted = np.isin(np.flatnonzero(times[1:] <= times[:-1]) + 1, np.cumsum(sheet.counts)).all()
        for series, rows in zip(sheet.series, sheet.slices, strict=True):
            if rows.start < rows.stop and (name := key(series)) is not None:
                trend = Trend(index, sheet, rows, times[rows])
                found.setdefault(name, []).append(trend if is_sorted else _oldest_first(trend))
    return found


def _oldest_first(trend: Trend) -> Trend:
    """Of rows with one time, the newer comes last."""
    steps = np.diff(trend.times)
    if (steps >= 0).all():
        return trend
    rows = np.arange(len(trend.times))[:: -1 if runs_backwards(steps) else 1]
    return trend.only(rows[np.argsort(trend.times[rows], kind="stable")])


def unmasked(trends: Sequence[Trend], files: Sequence[LogFile]) -> list[Trend]:
    """What is left of one series, or point, once each version has masked those before it."""
    if len(trends) == 1:
        return list(trends)
    spans: dict[str, list[tuple[int, int]]] = {}
    left, pending, previous = list[Trend](), list[Trend](), -1
    for trend in reversed(trends):
        if trend.file != previous:  # The sheets of one version do not mask each other.
            for later in pending:
                _cover(spans.setdefault(files[later.file].version.place, []), later.times[0], later.times[-1])
            pending, previous = [], trend.file
        pending.append(trend)
        for first, last in spans.get(files[trend.file].version.place, ()):
            if len(trend.times) and first <= trend.times[-1] and trend.times[0] <= last:
                trend = trend.only((trend.times < first) | (trend.times > last))
        left += [trend] if len(trend.times) else []
    return left[::-1]


def _cover(spans: list[tuple[int, int]], first: int, last: int) -> None:
    """Adds a span, united with those that it meets."""
    met = [span for span in spans if span[0] <= last and first <= span[1]]
    spans[:] = [span for span in spans if span not in met]
    spans.append((min([first, *(span[0] for span in met)]), max([last, *(span[1] for span in met)])))


def without_repeats(files: Sequence[LogFile], timing: Timing) -> Iterator[LogFile]:
    """Each version that is yet to be stored loses the readings with which it only repeats the earlier ones."""
    by_place: dict[str, list[LogFile]] = {}
    for file in files:
        earlier = by_place.setdefault(file.version.place, [])
        # What format 2 kept may yet be read otherwise, so nothing rests on it.
        if earlier and not file.version.key and not any(other.version.is_partial for other in earlier):
            file = _trimmed([*earlier, file], timing, _repeated)[-1]
        earlier.append(file)
        yield file


def without_masked(files: Sequence[LogFile], timing: Timing) -> list[LogFile]:
    """The same files. A version that loses readings has no key."""
    by_place: dict[str, list[LogFile]] = {}
    for file in files:
        by_place.setdefault(file.version.place, []).append(file)

    def may_trim(own: list[LogFile]) -> bool:
        """Dates whose order only an option gives may yet be read in the other, and then span other times."""
        is_open = timing.day_first is not None and any(s.stamps.swapped is not None for f in own for s in f.sheets)
        return len(own) > 1 and not is_open

    trimmed = {place: iter(_trimmed(own, timing, _masked) if may_trim(own) else own) for place, own in by_place.items()}
    return [next(trimmed[file.version.place]) for file in files]


def _repeated(trends: list[Trend], files: Sequence[LogFile]) -> Iterator[Trend]:
    """The start of the last version's trend, as far as the earlier versions have just the same readings."""
    earlier = [trend for trend in trends if trend.file < len(files) - 1]
    if not earlier or len(earlier) != len(trends) - 1:
        return
    new, codes = trends[-1], dict[Note, int]()
    shown = [trend for trend in unmasked(earlier, files) if trend.times[-1] >= new.times[0]]
    if not shown:
        return
    times, numbers, notes = map(np.concatenate, zip(*(_as_written(trend, codes) for trend in shown), strict=True))
    order = np.argsort(times, kind="stable")
    order = order[times[order] >= new.times[0]]
    count = min(len(order), len(new.times))
    pairs = zip((times, numbers, notes), _as_written(new, codes), strict=True)
    is_same = np.logical_and.reduce([old[order[:count]] == now[:count] for old, now in pairs])
    if not is_same.all():
        # The last one in common stays, so that what follows it is masked.
        count = int(np.searchsorted(new.times, new.times[max(int(np.argmin(is_same)) - 1, 0)]))
    elif count < len(new.times):
        count = int(np.searchsorted(new.times, new.times[count]))
    elif count < len(order) and times[order[count]] == new.times[-1]:
        count = int(np.searchsorted(new.times, new.times[-1]))
    yield new.only(np.arange(count))


def _as_written(trend: Trend, codes: dict[Note, int]) -> tuple[NDArray[Any], ...]:
    return trend.times, np.where(np.isnan(trend.numbers), np.inf, trend.numbers), trend.note_codes(codes)


def _masked(trends: list[Trend], files: Sequence[LogFile]) -> Iterator[Trend]:
    shown = {id(trend.sheet): trend.positions() for trend in unmasked(trends, files)}
    return (trend.only(~np.isin(trend.positions(), shown.get(id(trend.sheet), []))) for trend in trends)


def _trimmed(
    files: list[LogFile], timing: Timing, needless: Callable[[list[Trend], Sequence[LogFile]], Iterator[Trend]]
) -> list[LogFile]:
    """The versions of one file without what is `needless` of each series, provided that the rest keeps its times."""
    # The clock of a file with no point in use may be in doubt.
    with contextlib.suppress(DataError):
        sheets = [sheet for file in files for sheet in file.sheets]
        kept = {id(sheet): np.ones(len(sheet.numbers), bool) for sheet in sheets}
        for trends in trends_of(files, timing, lambda series: (series.name, series.tags)).values():
            for trend in needless(trends, files):
                kept[id(trend.sheet)][trend.rows] = False
        trimmed = {id(sheet): sheet.only(kept[id(sheet)]) for sheet in sheets if not kept[id(sheet)].all()}
        before, after = timing.placed(sheets), timing.placed([trimmed.get(id(sheet), sheet) for sheet in sheets])
        if all(np.array_equal(old[kept[id(s)]], new) for s, old, new in zip(sheets, before, after, strict=True)):
            return [
                LogFile(replace(file.version, key=""), [trimmed.get(id(s), s) for s in file.sheets], file.is_new)
                if any(id(sheet) in trimmed for sheet in file.sheets)
                else file
                for file in files
            ]
    return files
