"""How the files of one call relate to the logs that a lake holds: which they extend, and which readings then count."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...schema.errors import DataError, counted, listing
from ..detect.clock_units import DAY, parse_duration
from ..options import Options
from .readings import Readings, merge
from .records import Held, Part, Record, counted_part

_GRID_OPTIONS = ("every", "max_gap", "hold", "how")
_POINT_OPTIONS = ("keys", "timezone")
# A new file may need these where the earlier ones did not. They differ only if they read a known file otherwise.
_CELL_OPTIONS = ("values", "day_first", "decimal", "encoding")


class ChangedFileError(DataError):
    """One file of a log no longer says what it did."""

    def __init__(self, part: Part) -> None:
        super().__init__(
            "it has changed since it was ingested, and not only by new readings. To swap in the new content: --replace "
            "(replace=True)"
        )
        self.part = part


@dataclass
class Growth:
    """`earlier` are the stored readings that count beside the given ones. The new record takes the place of `records`.

    `changed` names the options that differ from those which the files were read with, unless those are replaced.
    """

    records: list[Record] = field(default_factory=list)
    earlier: list[Held] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def log_options(options: Options) -> dict[str, Any]:
    """The options that decide a log's rows, as JSON holds them."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): plain(inner) for key, inner in value.items()} or None
        if isinstance(value, list | tuple):
            return ",".join(value)
        return value if isinstance(value, str | bool | None) else repr(float(value))

    given = {name: plain(getattr(options, name)) for name in (*_GRID_OPTIONS, *_POINT_OPTIONS, *_CELL_OPTIONS)}
    durations = {name: parse_duration(name, given[name]) for name in ("every", "max_gap") if given[name]}
    return given | {name: f"{d.count}{d.unit}" if d.unit else f"{d.microseconds}us" for name, d in durations.items()}


def sharing(records: Iterable[Record], parts: Collection[Part], labels: Mapping[str, str]) -> list[Record]:
    """The logs that were made of these very files. Weather alone, which buildings have in common, does not count."""
    places, identities = {part.place for part in parts}, {part.identity for part in parts}

    def is_in_place(record: Record) -> bool:
        return any(part.place in places and not part.counts.keys().isdisjoint(record.actions) for part in record.parts)

    def has_moved(record: Record) -> bool:
        return all(part.identity in identities for part in record.parts if part.counts)

    records = list(records)
    own = [r for r in records if is_in_place(r) or (r.labels == labels and has_moved(r))]
    return own or [record for record in records if has_moved(record)]


def plan_growth(
    given: list[Held],
    labels: Mapping[str, str],
    records: list[Record],
    stored: Callable[[Record], list[Held]],
    visited: Collection[str],
    options: Options,
) -> Growth:
    """`stored` loads a record's readings, and `visited` holds the places of all the files of the call."""
    growth, now = Growth(sharing(records, [part for part, _ in given], labels)), log_options(options)
    for record in growth.records:
        changed = _differing(record, now, (*_GRID_OPTIONS, *_POINT_OPTIONS)) + ["labels"] * (record.labels != labels)
        if (cells := _differing(record, now, _CELL_OPTIONS)) and _reads_otherwise(given, stored(record)):
            changed += cells
        if changed and not options.replace:
            growth.changed += changed
        elif set(changed) <= set(_GRID_OPTIONS):
            growth.earlier += _not_given_again(given, record, stored, options)
        else:
            _check_nothing_is_lost(given, _not_given_again(given, record, stored, options), changed, visited, options)
    if growth.changed:
        return growth
    alike = [r for r in records if r.labels == labels and not _differing(r, now, (*_GRID_OPTIONS, *_POINT_OPTIONS))]
    _add_neighbours(growth, given, [record for record in alike if record not in growth.records], stored, options)
    return growth


def _differing(record: Record, now: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    return [name for name in names if record.options.get(name) != now[name]]


def _reads_otherwise(given: list[Held], stored: list[Held]) -> bool:
    again = {part.identity: points for part, points in given}
    return any(
        not readings.equals(again[part.identity].get(name))
        for part, points in stored
        if part.identity in again
        for name, readings in points.items()
    )


def _check_nothing_is_lost(
    given: list[Held], left: list[Held], changed: list[str], visited: Collection[str], options: Options
) -> None:
    elsewhere = set(visited) - {part.place for part, _ in given}
    absent = list(dict.fromkeys(part.name for part, _ in left if part.place not in elsewhere))
    if absent and not options.force:
        raise DataError(
            f"with other {listing(changed)} the whole log must be read again, but it was also made of "
            f"{listing(absent, 4)}. Give {'that file' if len(absent) == 1 else 'those'} too, or give up their "
            "readings: --force (force=True)"
        )


def _not_given_again(
    given: list[Held], record: Record, stored: Callable[[Record], list[Held]], options: Options
) -> list[Held]:
    """The stored readings, less those that the given files repeat or replace."""
    identities, known = {part.identity for part, _ in given}, {part.identity for part in record.parts}
    if known <= identities:
        return []
    rewritten = {part.place: (part, points) for part, points in given if part.identity not in known}
    earlier = []
    for part, points in stored(record):
        if part.identity in identities or not points:
            continue
        if part.place in rewritten:
            # An export that was appended to, or whose window has moved on.
            newer, now = rewritten[part.place]
            if not options.replace and not _continues(points, now):
                raise ChangedFileError(newer)
            points = {name: _outside(old, now[name]) if name in now else old for name, old in points.items()}
            if not any(map(len, points.values())):
                continue
        earlier.append(counted_part(part, points))
    return earlier


def _outside(old: Readings, new: Readings) -> Readings:
    return old[(old.times < new.times[0]) | (old.times > new.times[-1])]


def _continues(before: Mapping[str, Readings], now: Mapping[str, Readings]) -> bool:
    """Whether a file has gained readings, and repeats all its earlier ones from the time that it now covers."""
    if not before:
        return True
    for name in before.keys() & now.keys():
        if not before[name].between(now[name].times[0], now[name].times[-1]).repeated_in(now[name]).all():
            return False
    gained = any(name not in before or not new.times_in(before[name]).all() for name, new in now.items())
    return gained or all(old.equals(now.get(name)) for name, old in before.items())


def _add_neighbours(
    growth: Growth, given: list[Held], records: list[Record], stored: Callable[[Record], list[Held]], options: Options
) -> None:
    """Join the logs that these files continue without sharing a file, as when only the newest export is given."""
    points, folders = _by_point(given), {part.folder for part, _ in given}
    if not points:
        return
    first, last = min(r.times[0] for r in points.values()), max(r.times[-1] for r in points.values())
    reach = max(DAY, 8 * parse_duration("every", options.every).microseconds)
    candidates = []
    for record in records:
        is_beside = any(part.folder in folders for part in record.parts)
        is_near = first <= record.last + reach and record.first <= last + reach
        if (is_beside or is_near) and (record.points <= points.keys() or points.keys() <= record.points):
            verdict = _agrees(points, _by_point(stored(record)))
            candidates.append(((verdict is not False, verdict is True, is_beside), record))
    candidates.sort(key=lambda candidate: candidate[0], reverse=True)
    doubted = []
    for evidence, record in candidates:
        # Of two logs that cover the same time, these files can continue only one.
        rivals = [other for theirs, other in candidates if theirs == evidence and other is not record] + growth.records
        if evidence[0] and not any(other.first <= record.last and record.first <= other.last for other in rivals):
            growth.records.append(record)
            growth.earlier += _not_given_again(given, record, stored, options)
        else:
            doubted.append(record)
    if doubted and not growth.records:
        cause = "nothing tells which one these files continue" if candidates[0][0][0] else "the readings conflict"
        growth.warnings.append(
            f"the lake has {counted(len(doubted), 'log')} with the same points and labels, but {cause}. These files "
            "became a log of their own, as they may be another building's. Tell buildings apart with --labels "
            "'{building}/*' (labels=...)"
        )


def _by_point(held: list[Held]) -> dict[str, Readings]:
    names = {name for _, points in held for name in points}
    return {name: merge([points[name] for _, points in held if name in points]).readings for name in names}


def _agrees(new: Mapping[str, Readings], old: Mapping[str, Readings]) -> bool | None:
    """Whether the two have mostly the same readings where they cover the same time. None if they hardly do."""
    verdict = None
    for name in new.keys() & old.keys():
        span = max(new[name].times[0], old[name].times[0]), min(new[name].times[-1], old[name].times[-1])
        fewer, more = sorted((new[name].between(*span), old[name].between(*span)), key=len)
        if len(fewer) >= 3:
            if fewer.repeated_in(more).mean() < 0.5:
                return False
            verdict = True
    return verdict
