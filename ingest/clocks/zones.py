"""Time zones: their names, their abbreviations, and when their offsets change."""

import bisect
import datetime
import difflib
import itertools
import zoneinfo
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from ...schema.layout import NAIVE
from ...schema.times import DAY, EPOCH, HOUR, SECOND

_MICROSECOND = datetime.timedelta(microseconds=1)

# A zone, the hours from UTC of its first abbreviation, and that of an hour later. The most used come first.
_USES = (
    ("America/New_York", -5, "EST EDT"),
    ("America/Chicago", -6, "CST CDT"),
    ("America/Denver", -7, "MST MDT"),
    ("America/Los_Angeles", -8, "PST PDT"),
    ("Europe/Berlin", 1, "CET CEST"),
    ("Europe/Berlin", 1, "MEZ MESZ"),
    ("Europe/London", 0, "GMT BST"),
    ("Europe/Lisbon", 0, "WET WEST"),
    ("Europe/Helsinki", 2, "EET EEST"),
    ("America/Halifax", -4, "AST ADT"),
    ("America/Anchorage", -9, "AKST AKDT"),
    ("America/St_Johns", -3.5, "NST NDT"),
    ("Pacific/Honolulu", -10, "HST"),
    ("Africa/Johannesburg", 2, "SAST"),
    ("Europe/Moscow", 3, "MSK"),
    ("Asia/Riyadh", 3, "AST"),
    ("Asia/Kolkata", 5.5, "IST"),
    ("Asia/Jerusalem", 2, "IST IDT"),
    ("Europe/Dublin", 1, "IST"),
    ("Asia/Shanghai", 8, "CST"),
    ("Asia/Singapore", 8, "SGT"),
    ("Asia/Hong_Kong", 8, "HKT"),
    ("Asia/Tokyo", 9, "JST"),
    ("Asia/Seoul", 9, "KST"),
    ("Australia/Perth", 8, "AWST"),
    ("Australia/Adelaide", 9.5, "ACST ACDT"),
    ("Australia/Sydney", 10, "AEST AEDT"),
    ("Pacific/Auckland", 12, "NZST NZDT"),
)
KNOWN_ZONES = tuple(dict.fromkeys(zone for zone, _, _ in _USES))


class Change(NamedTuple):
    """At the instant `when`, a zone's offset from UTC goes from `before` to `after`."""

    when: int
    before: int
    after: int

    @property
    def span(self) -> tuple[int, int]:
        """The wall times between which the clock is set forward or back."""
        return self.when + min(self.before, self.after), self.when + max(self.before, self.after)


def meanings(abbreviation: str, beside: Collection[object] = ()) -> dict[str, int]:
    """The zones that use an abbreviation, with its offset in each. CST `beside` CDT is not China's."""
    uses = [(zone, hours, names.split()) for zone, hours, names in _USES if abbreviation in names.split()]
    paired = [use for use in uses if any(name in beside for name in use[2] if name != abbreviation)]
    return {zone: int((hours + names.index(abbreviation)) * HOUR) for zone, hours, names in paired or uses}


def check_timezone(name: object) -> None:
    if name in (None, "UTC", NAIVE) or (isinstance(name, str) and name in zone_names()):
        return
    text = str(name)
    cities = {zone.rpartition("/")[2].lower(): zone for zone in sorted(zone_names())}
    nearest = difflib.get_close_matches(text.rpartition("/")[2].lower().replace(" ", "_"), cities, n=1, cutoff=0.8)
    meant = next(iter(meanings(text)), cities[nearest[0]] if nearest else None)
    raise ValueError(
        f"No time zone {name!r}.{f' Did you mean {meant!r}?' if meant else ''} Give a name such as 'Europe/Berlin' or "
        "'UTC'; 'Etc/GMT+6' is a clock that stays six hours behind UTC."
    )


@lru_cache(maxsize=1)
def zone_names() -> set[str]:
    return zoneinfo.available_timezones() - {"localtime", "Factory"}


def fixed_zone(offset: int) -> str | None:
    """The zone that always has this offset. Only whole hours have one."""
    hours, rest = divmod(offset, HOUR)
    return None if rest or not -12 <= hours <= 14 else f"Etc/GMT{-hours:+d}" if hours else "UTC"


def standard_offset(timezone: str, when: int) -> int:
    """The zone's winter offset from UTC in that year."""
    return min(seasons(timezone, when).values())


def seasons(timezone: str, when: int) -> dict[str | None, int]:
    """The zone's abbreviations in that year, with their offsets."""
    year = (EPOCH + int(when) * _MICROSECOND).year
    moments = (datetime.datetime(year, month, 1, tzinfo=zoneinfo.ZoneInfo(timezone)) for month in (1, 7))
    return {moment.tzname(): (moment.utcoffset() or datetime.timedelta()) // _MICROSECOND for moment in moments}


def offset_at(timezone: str, instant: int) -> int:
    moment = (EPOCH + int(instant) * _MICROSECOND).replace(tzinfo=datetime.UTC)
    return (moment.astimezone(zoneinfo.ZoneInfo(timezone)).utcoffset() or datetime.timedelta()) // _MICROSECOND


def changes(timezone: str, first: int, last: int) -> list[Change]:
    """Those from a day before `first` to a day after `last`, so that both may be wall times."""
    first, last = int(first) - DAY, int(last) + DAY
    quarters = range(first // (91 * DAY), last // (91 * DAY) + 1)
    return [change for quarter in quarters for change in _changes(timezone, quarter) if first <= change.when <= last]


@lru_cache(maxsize=1 << 14)
def _changes(timezone: str, quarter: int) -> list[Change]:
    """Within the 13 weeks of this number. No zone has changed twice in a week."""
    weeks = range(quarter * 91 * DAY, (quarter + 1) * 91 * DAY + 1, 7 * DAY)
    found = []
    for week, (before, after) in zip(weeks, itertools.pairwise(offset_at(timezone, w) for w in weeks), strict=False):
        if before != after:
            seconds = range(week, week + 7 * DAY + 1, SECOND)
            index = bisect.bisect(seconds, False, key=lambda time, before=before: offset_at(timezone, time) != before)
            found.append(Change(seconds[index], before, after))
    return found
