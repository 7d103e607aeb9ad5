"""Whether a year of two digits comes first or last, as in 24-03-13."""

import contextlib
import datetime
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from ..questions import Answer, Question
from ..reading import Reading

_SHORT_DATE = re.compile(r"\s*(\d\d?)([-/.])(\d\d?)[-/.](\d\d?)(?!\d)(.*:)?")
_YEAR_FIRST = "%y %m %d"
_ANSWERS = {
    "%d %m %y": Answer("the day comes first", day_first=True),
    "%m %d %y": Answer("the month comes first", day_first=False),
    _YEAR_FIRST: Answer("the year comes first", rules={"time_unit": "ymd"}),
}
_MOST_YEARS = 16


class ShortDate(NamedTuple):
    first: str
    mark: str
    middle: str
    last: str
    has_time: bool

    def read(self, order: str) -> datetime.datetime | None:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(f"{self.first} {self.middle} {self.last}", order)


def short_dates(cells: pa.ChunkedArray) -> Counter[ShortDate]:
    found = filter(None, map(_SHORT_DATE.match, cells.to_pylist()))
    return Counter(ShortDate(match[1], match[2], match[3], match[4], bool(match[5])) for match in found)


def has_year_first(dates: Collection[ShortDate]) -> bool | None:
    """The order that reads most of them; else the year is the end that changes less, or that keeps them together."""
    read = {order: [day for date in dates if (day := date.read(order))] for order in _ANSWERS}
    first, most = read.pop(_YEAR_FIRST), max(map(len, read.values()))
    if len(first) != most or not first:
        return len(first) > most
    firsts, lasts = len({date.first for date in dates}), len({date.last for date in dates})
    if firsts != lasts:
        is_yearly = lasts == len(dates) < _MOST_YEARS and not any(date.has_time for date in dates)
        return lasts > firsts and (None if is_yearly else True)
    span, other = max(first) - min(first), min(max(days) - min(days) for days in read.values() if len(days) == most)
    return True if 2 * span < other else False if 2 * other < span else None


def settled_year(dates: Counter[ShortDate], day_first: bool | None, reading: Reading) -> bool:
    """Whether it comes first. Dates that leave it open follow `day_first`, the other files, or their dots."""
    is_first = has_year_first(reading.count("short dates", dates))
    if is_first is None and day_first is None:
        is_first = has_year_first(reading.of_kind("short dates"))
        if is_first is None and (date := min(dates)).mark != ".":
            days = {order: day for order in _ANSWERS if (day := date.read(order))}
            raise Question(
                f"the date {date.mark.join((date.first, date.middle, date.last))} may be "
                f"{' or '.join(f'{day.day} {day:%B %Y}' for day in dict.fromkeys(days.values()))}.",
                map(_ANSWERS.__getitem__, days),
            )
    return bool(is_first)
