"""A point's readings as numbers: words, statuses and units applied, and its files merged into one series."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...schema.arrays import Mask
from ...schema.errors import DataError, listing
from ...schema.readings import Readings, Values
from ...schema.statuses import is_bad, status_key
from ...schema.times import time_text
from ...schema.units import standard, wanted_unit
from ...schema.words import without_sentinels, word_values
from ..formats.tables.units import in_one_unit
from ..infer.log_points import mostly_differ, zigzag
from ..options import Options
from ..questions import Answer, Question
from .sheets import LogFile, Note
from .versions import Trend, unmasked

_MOST_WORDS = 12


class ContradictionError(DataError):
    """Two files, or two versions of one, mostly differ where they cover the same time. The second would stand."""

    def __init__(self, text: str, first: LogFile, second: LogFile) -> None:
        super().__init__(text)
        self.versions = first.version, second.version


@dataclass
class Point:
    """`words` are all that it has, and `unknown` those that stand for no number. `tally` counts what was left out."""

    readings: Readings
    words: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)
    unit: str = ""


@dataclass
class Points:
    """Makes the points of one log. Unless `asks`, what is in doubt is a gap, or is taken as it comes."""

    files: Sequence[LogFile]
    clock: str
    options: Options
    asks: bool = True

    def point(self, name: str, trends: Sequence[Trend]) -> Point:
        if self.asks and len(trends) > 1 and not (self.options.replace or self.options.rules.corrects):
            self._check_versions(name, trends)
        trends = unmasked(trends, self.files)
        by_time = sorted(trends, key=lambda trend: trend.times[0])
        if all(earlier.times[-1] < later.times[0] for earlier, later in itertools.pairwise(by_time)):
            trends = by_time
        times = _joined([trend.times for trend in trends])
        values = _joined([self._numbers(trend) for trend in trends])
        point = Point(Readings(times, values))
        if any(len(trend.sheet.notes) > 1 for trend in trends):
            notes: dict[Note, int] = {}
            codes = _joined([trend.note_codes(notes) for trend in trends])
            point.readings = Readings(times, self._with_notes(name, values, list(notes), codes, point))
            if point.unknown and self.asks:
                holder = next(t for t in trends if any(note.word == point.unknown[0] for note in t.sheet.notes))
                raise word_question(name, point, f" in {self.files[holder.file].version.name}")
        if (times[1:] <= times[:-1]).any():
            owners = np.repeat([trend.file for trend in trends], [len(trend.times) for trend in trends])
            point.readings = self._merged(name, point.readings, owners, point.tally)
        return point

    def _numbers(self, trend: Trend) -> Values:
        numbers, version, values = trend.numbers, self.files[trend.file].version, self.options.values
        mapped = version.options.get("values", {}) if version.is_partial else {}
        numbers = without_sentinels(numbers, {key: value for key, value in values.items() if key not in mapped})
        return np.where(np.isinf(numbers), np.nan, numbers) if np.isinf(numbers).any() else numbers

    @cached_property
    def _words(self) -> dict[str, float]:
        return word_values(self.options.values)

    @cached_property
    def statuses(self) -> dict[str, bool | None]:
        """Whether each status of the log is bad."""
        found = {mark for file in self.files for sheet in file.sheets for note in sheet.notes for mark in note.statuses}
        given = {mark: self._words.get(status_key(mark).lower()) for mark in found}
        return {mark: is_bad(mark, found) if value is None else bool(np.isnan(value)) for mark, value in given.items()}

    def _with_notes(self, name: str, values: Values, notes: list[Note], codes: NDArray[Any], point: Point) -> Values:
        statuses = list(dict.fromkeys(mark for note in notes for mark in note.statuses))
        # A status that never changes tells nothing.
        doubtful = [
            mark for mark in statuses if self.statuses[mark] is None and any(mark not in n.statuses for n in notes)
        ]
        if doubtful and self.asks:
            raise _status_question(name, doubtful)
        is_void = np.array([any(self.statuses[mark] for mark in note.statuses) for note in notes])
        point.words = list(
            dict.fromkeys(note.word for note, void in zip(notes, is_void, strict=True) if note.word and not void)
        )
        point.unknown = [word for word in point.words if word.lower() not in self._words]
        if is_void.any():
            values, point.tally["bad"] = np.where(is_void[codes], np.nan, values), int(is_void[codes].sum())
        # An export that names no unit does not change it.
        if self.asks and len({note.unit for note in notes if note.unit}) > (self.options.rules.units is None):
            cells = pa.DictionaryArray.from_arrays(codes, [note.unit or None for note in notes])
            values = in_one_unit(name, values, pa.chunked_array([cells.cast(pa.string())]), self.options)
        units = (note.unit for note, void in zip(notes, is_void, strict=True) if note.unit and not void)
        point.unit = wanted_unit(name, self.options.rules.units) or standard(next(units, ""))
        if point.words:
            meanings = np.array([self._words.get(note.word.lower(), np.nan) if note.word else np.nan for note in notes])
            values = np.where(np.isnan(values), np.where(is_void, np.nan, meanings)[codes], values)
        return values

    def _merged(self, name: str, readings: Readings, owners: NDArray[Any], tally: Counter[str]) -> Readings:
        # Gaps sort first, so that a value at the same time stands.
        is_gap = np.isnan(readings.values)
        order = np.lexsort((~is_gap, readings.times)) if is_gap.any() else np.argsort(readings.times, kind="stable")
        readings, owners = readings[order], owners[order]
        is_again = readings.times[1:] == readings.times[:-1]
        clashes = is_again & _differ(readings.values[1:], readings.values[:-1])
        tally["conflicts"], tally["repeats"] = int(clashes.sum()), int((is_again & ~clashes).sum())
        if self.asks and not self.options.rules.corrects:
            self._check_files(name, readings, owners, is_again, clashes)
        return readings[np.append(~is_again, True)]

    def _check_files(self, name: str, readings: Readings, owners: NDArray[Any], is_again: Mask, clashes: Mask) -> None:
        """Only a new file is asked about. The others have been accepted."""
        is_new = np.array([file.is_new for file in self.files])[owners]
        is_open, pairs = is_new[1:] | is_new[:-1], owners[:-1] * len(self.files) + owners[1:]
        for pair, count in Counter(pairs[clashes & is_open].tolist()).items():
            first, second = divmod(pair, len(self.files))
            # Within a file, now and then a value changes twice in one tick of the clock.
            shared = np.count_nonzero(owners == first) // 3 if first == second else (is_again & (pairs == pair)).sum()
            if mostly_differ(int(shared), count):
                raise self._contradiction(name, readings, owners, int(np.argmax(clashes & (pairs == pair))))
        if not is_again.any() and len(turns := zigzag(readings.values, owners)) and is_open[turns].mean() > 0.5:
            raise self._contradiction(name, readings, owners, int(turns[is_open[turns]][0]))

    def _check_versions(self, name: str, trends: Sequence[Trend]) -> None:
        """A new version that would mask readings which it mostly lacks or changes may be another building's."""
        for new in (trend for trend in trends if self.files[trend.file].is_new):
            place = self.files[new.file].version.place
            earlier = [t for t in trends if t.file < new.file and self.files[t.file].version.place == place]
            masked = [
                t.only((t.times >= new.times[0]) & (t.times <= new.times[-1]))
                for t in unmasked(earlier, self.files)
                if t.times[-1] >= new.times[0]
            ]
            if not masked:
                continue
            times, numbers = _joined([t.times for t in masked]), _joined([t.numbers for t in masked])
            held = new.numbers[np.searchsorted(new.times, times, side="right") - 1]
            if mostly_differ(len(times), int((differ := _differ(held, numbers)).sum())):
                row = int(np.argmax(differ))
                sides = Readings(times[[row, row]], np.array([numbers[row], held[row]]))
                raise self._contradiction(name, sides, np.array([masked[-1].file, new.file]), 0)

    def _contradiction(self, name: str, readings: Readings, owners: NDArray[Any], row: int) -> ContradictionError:
        (first, second), values = (self.files[owner] for owner in owners[row : row + 2]), readings.values[row : row + 2]
        other = "its new content" if first.version.place == second.version.place else second.version.name
        text = (
            f"readings contradict each other: at {time_text(readings.times[row], self.clock)}, {name!r} is "
            f"{values[0]:g} in {first.version.name} and {values[1]:g} in {'another row' if first is second else other}."
        )
        return ContradictionError(text, first, second)


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _differ(first: Values, second: Values) -> Mask:
    """A gap contradicts nothing, and one export may have kept only float32's digits."""
    return np.abs(first - second) > 1.2e-7 * np.abs(first)


def _status_question(name: str, statuses: list[str]) -> Question:
    key = status_key(statuses[0])
    return Question(
        f"some readings of {name!r} have the status {statuses[0]!r}, which is not known.",
        [Answer("they are real", values={key: 1}), Answer("they are gaps", values={key: None})],
    )


def word_question(name: str, point: Point, where: str = "") -> Question:
    shown = sorted(point.unknown)[:_MOST_WORDS]
    answers = [Answer("they are gaps", values=dict.fromkeys(shown))]
    if states := [word for word in shown if not re.search(r"\d", word)]:
        # Zero for a word that sounds like off, and the others counted from one.
        off = [word for word in states if re.match(r"un|not?\b|clos|stop|dis|idle|vacant|normal", word, re.I)][:1]
        numbers = {word: n for n, word in enumerate([*off, *(w for w in states if w not in off)], 0 if off else 1)}
        is_measured = len(np.unique(point.readings.known().values[:1000])) > 2
        answers.insert(is_measured, Answer("they stand for these numbers, or for others that you give", values=numbers))
    return Question(f"{name!r} has words{where} that stand for no number: {listing(map(repr, shown), 6)}.", answers)
