"""Whether a log's table is wide, long or one point's, and which of its columns hold what."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ...schema.errors import listing, unknown_name
from ...schema.statuses import is_bad
from ..arrays import NotTrajectoriesError
from ..clocks.cells import NUMERAL, encoded, pc, some_cells
from ..clocks.columns import words_of
from ..clocks.steps import runs_backwards
from ..options import Options
from ..questions import Answer, Question
from ..roles import Keys, matching
from .clock_columns import ClockColumns, find_clocks

Columns = Mapping[str, pa.ChunkedArray]

# Each in order of preference.
_VALUE_NAMES = (
    "value|values|val|present value|point value|tag value|numeric value|reading|messwert|wert|valeur|valor",
    "state|v|y|data|measurement",
)
_POINT_NAMES = (
    "(point|entity|tag|sensor|metric|variable|signal|object|channel|series|trend|parameter|item|datapoint|node) ?"
    "(name|id|path)?|data point|field|topic",
    "name|key|path|measurement|source|meter( id)?|device( id)?|uuid",
)
_OWNER_NAMES = re.compile(
    r"(device|room|zone|site|building|floor|host|location|area|equipment|equip|asset|station|plant|system|controller|"
    r"meter|sensor|node|channel|phase|ahu|vav|gerät|raum|anlage)( ?(id|name|no|nr|number))?"
)
_QUALITY = r"(opc |data |point )?(quality|qualität|reliability)( code| flags?)?|qual|status code|(is )?(valid|good)"
_STATUS = rf"{_QUALITY}|(point )?status( flags)?|(trend )?flags?"
_CONDITION = "state|condition|health|zustand"
_UNIT = r"(eng(ineering)? )?units?( of measure(ment)?)?|uom|einheit"
_SIDE_NAMES = re.compile(
    r"description|comments?|notes?|events?|type|id|index|row|no|nr|unnamed 0|result|table|time ?zone|tz|priority|"
)
_PERIOD = re.compile(
    r"((jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*|"
    r"q|week|kw|day|part|sheet|tabelle|data|[\d ])+"
)
_NUMBERED = re.compile(r"\.\d+$")
_SAMPLE = 64


@dataclass(frozen=True)
class Shape:
    """The columns that go with one clock. The cells of `points` name each row's point, and `tags` say whose it is."""

    clock: ClockColumns
    values: tuple[str, ...]
    points: tuple[str, ...] = ()
    main: str | None = None
    """The column of values whose name, such as "Value", says nothing of the point."""
    tags: tuple[str, ...] = ()
    statuses: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By column of values, as are `units`."""
    units: dict[str, str] = field(default_factory=dict)
    spare: tuple[str, ...] = ()
    """Columns such as an id, which are left out unless they turn out to be tags."""

    def used(self) -> set[str]:
        sides = (*self.units.values(), *(name for names in self.statuses.values() for name in names))
        return {*self.clock.names, *self.values, *self.points, *self.tags, *sides}

    def __str__(self) -> str:
        if self.points or self.tags:
            return f"long, with points in {listing(map(repr, (*self.tags, *self.points)))}"
        return "one point, named by the file or sheet" if self.main else "wide"


def named_columns(columns: Sequence[str], keys: Keys, role: str) -> tuple[str, ...]:
    """A key holds for those files that have its columns, since the files of one log may differ."""
    return tuple(dict.fromkeys(matching(columns, keys.get(role, ()))))


def find_shapes(columns: Columns, options: Options) -> list[Shape]:
    """One, unless each point has a column of times of its own. Tags are found later, by `with_tags`."""
    keys, names = options.keys, list(columns)
    time, ignored = named_columns(names, keys, "time"), named_columns(names, keys, "ignore")
    taken = (*named_columns(names, keys, "point"), *named_columns(names, keys, "value"))
    free = {name: column for name, column in columns.items() if name not in (*ignored, *taken)}
    clocks = find_clocks(columns if time else free, time, options.rules.time_unit)
    if not clocks:
        if keys.get("time"):
            raise NotTrajectoriesError(f"--key time: {unknown_name('column', keys['time'], columns)}")
        raise NotTrajectoriesError(f"no clock found among {listing(columns)}. Name it: --key time=NAME (keys=...)")
    if not taken and (groups := _beside_each_clock(free, clocks, options)):
        return [_shape(clock, group, [clock], keys) for clock, group in groups]
    first = [columns[name] for name in clocks[0].names]
    if rivals := [c for c in clocks if c.is_rival and [columns[name] for name in c.names] != first]:
        raise Question(
            "it has several clocks. At which time was a reading known?",
            [Answer(f"at {clock}", keys={"time": list(clock.names)}) for clock in (clocks[0], *rivals)],
        )
    return [_shape(clocks[0], columns, clocks if not time else [*clocks, *find_clocks(free)], keys)]


def _beside_each_clock(
    columns: Columns, clocks: list[ClockColumns], options: Options
) -> list[tuple[ClockColumns, Columns]]:
    """The columns in runs that each have a clock and some values, if there are several such."""
    names, firsts = list(columns), {clock.names[0] for clock in clocks if len(clock.names) == len(clocks[0].names)}
    # A repeated name was numbered: "Time.1".
    places = [index for index, name in enumerate(names) if {name, _NUMBERED.sub("", name)} & firsts]
    if len(places) < 2 or _first_named(names, _POINT_NAMES[:1]):
        return []
    width = len(clocks[0].names)
    follow_values = places[0] and places[-1] + width == len(names)
    cuts = [place + width for place in places[:-1]] if follow_values else places[1:]
    groups = []
    for place, start, end in zip(places, [0, *cuts], [*cuts, len(names)], strict=True):
        group = {name: columns[name] for name in names[start:end]}
        found = find_clocks(group, unit=options.rules.time_unit) or [replace(clocks[0], names=(names[place],))]
        values = [name for name in names[start if follow_values else place : end] if name not in found[0].names]
        # A column that holds one time on every row, such as that of the export, is nobody's clock.
        cells = some_cells(columns[names[place]], _SAMPLE).drop_null()
        if not values or (width == 1 and len(cells) > 1 and len(cells.unique()) == 1):
            return []
        groups.append((found[0], group))
    return groups


def _shape(clock: ClockColumns, columns: Columns, clocks: list[ClockColumns], keys: Keys) -> Shape:
    points, values = (named_columns(list(columns), keys, role) for role in ("point", "value"))
    times = {name for other in clocks for name in other.names if other is clock or other.unit in (None, clock.unit)}
    rest = [name for name, column in columns.items() if name not in (*times, *points, *values) and _is_flat(column)]
    # What is ignored is kept as a point all the same, but tells nothing of the shape.
    ignored = named_columns(rest, keys, "ignore")
    free = [name for name in rest if name not in ignored]
    features = _named_in({role: value for role, value in keys.items() if role not in ("ignore", "time")})
    may_be_long = points or values or features.isdisjoint(map(str.casefold, free))
    if may_be_long and (shape := _long_shape(Shape(clock, values, points), columns, free, ignored)):
        return shape
    if not rest and not values:
        raise NotTrajectoriesError(f"it has a clock but no values, only {listing(columns)}.")
    sides = [name for name in free if name.casefold() not in features and _describes(name, columns[name])]
    measured = (*values, *(name for name in rest if name not in sides)) or tuple(rest)
    return _with_sides(Shape(clock, measured), measured, [name for name in sides if name not in measured], columns)


def _long_shape(given: Shape, columns: Columns, free: list[str], ignored: Sequence[str]) -> Shape | None:
    """That of a long table or of one point's, with the points and values that are `given`. None if it is wide."""
    points, values, main = given.points, given.values, _main_column(columns, given.values, free)
    others = [name for name in free if name != main]
    plain = [name for name in others if not _is_side(name) and not (main and _describes(name, columns[name]))]
    if not points and (main or values or 2 in (len(plain), len(others))):
        points = _point_column(columns, others, plain, has_values=bool(main or values))
    if points or (main and (values or all(_is_words(columns[name]) or _is_owner(name) for name in plain))):
        others, plain = ([name for name in names if name not in points] for names in (others, plain))
        return _with_values(replace(given, points=points, main=main), columns, others, plain, ignored)
    return None


def _main_column(columns: Columns, values: Sequence[str], free: list[str]) -> str | None:
    if values:
        return values[0] if len(values) == 1 else None
    return _first_named(free, _VALUE_NAMES) or (free[-1] if free and _has_no_header(columns) else None)


def _with_values(shape: Shape, columns: Columns, others: list[str], plain: list[str], ignored: Sequence[str]) -> Shape:
    """`others` are the columns still free, and `plain` those of them that are no status, unit or note."""
    left = plain or others
    main = shape.main or (left[0] if len(left) == 1 and not shape.values else None)
    measured = shape.values if len(shape.values) > 1 else (main,) if main else tuple(left)
    extra = [name for name in (*plain, *ignored) if name not in measured and not _is_side(name)]
    shape = replace(shape, values=(*measured, *extra), main=main)
    shape = _with_sides(shape, measured, [name for name in others if name not in measured], columns)
    return replace(shape, spare=tuple(name for name in others if name not in shape.used()))


def _point_column(columns: Columns, others: list[str], plain: list[str], *, has_values: bool) -> tuple[str, ...]:
    name = _first_named(others, _POINT_NAMES)
    # Beside one other column, "meter" may as well hold readings.
    if name and (has_values or _is_words(columns[name]) or re.search(r"\b(id|name)$", _bare(name))):
        return (name,)
    # A column of text beside the values, or ids that come up again and again.
    texts = [name for name in plain if _is_words(columns[name])]
    ids = [n for n in others if _bare(n) == "id" and 2 * len(columns[n].unique()) <= len(columns[n])]
    return tuple(texts[-1:] if texts == plain and texts else [] if plain else ids) if has_values else ()


def _with_sides(shape: Shape, measured: Sequence[str], sides: list[str], columns: Columns) -> Shape:
    """A status or a unit is that of the column that it is named after, or follows. A lone one is the whole row's."""
    names, statuses, units = list(columns), dict[str, tuple[str, ...]](), dict[str, str]()
    for pattern in (_STATUS, _UNIT):
        named = rf"(.* )?({pattern})" if pattern == _UNIT else rf"(.* )?({pattern}|{_CONDITION})"
        found = [name for name in sides if re.fullmatch(named, _bare(name))]
        for name in found:
            owners = [value for value in measured if _bare(name).startswith(f"{_bare(value)} ")]
            before = [value for value in measured if names.index(value) < names.index(name)]
            is_repeated = sum(_bare(other) == _bare(name) for other in found) > 1
            for value in sorted(owners, key=len)[-1:] or (before[-1:] if is_repeated else measured):
                if pattern == _UNIT:
                    units[value] = name
                else:
                    statuses[value] = (*statuses.get(value, ()), name)
    return replace(shape, statuses=statuses, units=units)


def with_tags(shape: Shape, columns: Columns, wall: np.ndarray, keys: Keys) -> Shape:
    """With those of its columns as tags that say whose a row is, such as the device. `wall` has each row's time."""
    if "entity_id" in shape.points and shape.main == "state":  # Home Assistant's are attributes.
        return shape
    features, taken = _named_in(keys), (shape.main, *named_columns(shape.values, keys, "ignore"))
    free = [name for name in shape.values if name not in taken and name.casefold() not in features]
    # InfluxDB's are all tags.
    tags = free if "_field" in shape.points else _tags_among(free, shape, columns, wall, features)
    if set(tags) >= set(shape.values):
        return shape
    some = np.sort(wall[:10_000])
    is_repeated = not tags and not shape.points and 2 * np.count_nonzero(some[1:] == some[:-1]) >= len(some)
    if is_repeated and (owners := [name for name in free if _tells_apart(columns, name, [], wall, is_long=False)]):
        answers = [Answer(f"{name!r} says whose a row is", keys={"point": name}) for name in owners[:4]]
        raise Question("its times come up several times each, with other values.", answers)
    values, units = (
        tuple(n for n in shape.values if n not in tags),
        {n: u for n, u in shape.units.items() if u not in tags},
    )
    return replace(shape, values=values, units=units, tags=tuple(name for name in columns if name in tags))


def _tags_among(free: list[str], shape: Shape, columns: Columns, wall: np.ndarray, features: set[str]) -> list[str]:
    is_long = bool(shape.points or shape.main)
    texts = [name for name in free if _is_words(columns[name], every=True)]
    tags = [name for name in texts if _is_owner(name)]
    doubtful = [name for name in free if name not in tags and (name in texts or _is_owner(name))]
    for name in doubtful:
        if _tells_apart(columns, name, [*shape.points, *tags], wall, is_long=is_long):
            tags.append(name)
    # "Unit" may be an air handler, and "type" what was measured.
    sides = dict.fromkeys([*shape.spare, *shape.units.values()])
    wholes = [name for name in free if is_long and name not in doubtful and _is_whole(columns[name])]
    for name in (name for name in (*sides, *wholes) if name.casefold() not in features):
        if _tells_apart(columns, name, [*shape.points, *tags], wall, is_long=False, by_turns=_bare(name) == "id"):
            tags.append(name)
    return tags


def _tells_apart(
    columns: Columns, name: str, known: list[str], wall: np.ndarray, *, is_long: bool, by_turns: bool = False
) -> bool:
    """Whether rows that the `known` columns leave in one series are of several, which this column parts.

    Beside a long table's values, text is a tag unless it changes as a state does. Else the times must show it.
    """
    distinct, codes = encoded(text_of(columns[name]))
    is_owner = is_long and _is_owner(name)
    if len(distinct) == 1 or is_owner:
        return is_long
    if 2 * len(distinct) > len(wall) and not is_long:
        return False
    series = np.zeros(len(wall), np.int32)
    for other in known:
        cells, own = encoded(text_of(columns[other]))
        series = encoded(pa.chunked_array([series.astype(np.int64) * len(cells) + own]))[1] if series.any() else own
    order = np.argsort(series.astype(np.min_scalar_type(series.max())), kind="stable")
    follows = np.diff(series[order]) == 0
    changes = follows & (np.diff(codes[order]) != 0)
    if not changes.any() or 2 * len(distinct) > len(wall):
        return is_long and not changes.any()
    steps = np.diff(wall[order])
    stalls = follows & (steps >= 0 if runs_backwards(steps[follows]) else steps <= 0)
    # The time stands still or goes back where it changes, or its values take turns.
    both = np.count_nonzero(stalls & changes)
    is_parted = 2 * both > np.count_nonzero(stalls) and 3 * both > np.count_nonzero(changes)
    return bool(is_parted or ((is_long or by_turns) and 3 * changes.sum() > 2 * follows.sum() > 8))


def text_of(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Its cells as text, with "" for a blank."""
    column = column.cast(pa.string())
    return pc.fill_null(column, "") if column.null_count else column


def are_periods(sheets: Sequence[str], spans: Sequence[tuple[int, int]]) -> bool:
    """Whether a workbook's sheets hold one time after another, and not one point or place each."""
    ordered = sorted(spans)
    follow = all(2 * later[0] > sum(earlier) for earlier, later in itertools.pairwise(ordered))
    return follow and all(_PERIOD.fullmatch(words_of(name)) for name in sheets)


def _named_in(keys: Keys) -> set[str]:
    items = (item for value in keys.values() for item in ([value] if isinstance(value, str) else value))
    return {part.casefold() for item in items for part in (item, *item.split(","))}


def _is_flat(column: pa.ChunkedArray) -> bool:
    return not (pa.types.is_temporal(column.type) or column.type.num_fields)


def _bare(name: str) -> str:
    return words_of(re.sub(r"[(\[].*[)\]]|\.\d+$", "", name))


def _is_side(name: str) -> bool:
    return bool(re.fullmatch(f"{_STATUS}|{_UNIT}", _bare(name)) or _SIDE_NAMES.fullmatch(_bare(name)))


def _is_owner(name: str) -> bool:
    return _OWNER_NAMES.fullmatch(_bare(name)) is not None


def _describes(name: str, column: pa.ChunkedArray) -> bool:
    """Whether a column is a status or a unit. "Fan status" may as well be a point, on or off."""
    if re.fullmatch(rf"(.* )?({_UNIT})", _bare(name)):
        return _is_words(column) or set(_cells(column)) == {"%"}
    if not re.fullmatch(rf"(.* )?({_STATUS})|{_CONDITION}", _bare(name)):
        return False
    cells = [cell for cell in _cells(column) if not re.fullmatch(r"0(\.0*)?|open|auto|manual|hand", cell, re.I)]
    return bool(re.fullmatch(_QUALITY, _bare(name))) or any(
        is_bad(cell) is not None and (not re.match(NUMERAL, cell) or cell == "192") for cell in cells
    )


def _is_whole(column: pa.ChunkedArray) -> bool:
    return not column.null_count and all(cell.isdecimal() for cell in _cells(column))


def _first_named(names: list[str], patterns: tuple[str, ...]) -> str | None:
    return next((name for pattern in patterns for name in names if re.fullmatch(pattern, _bare(name))), None)


def _has_no_header(columns: Columns) -> bool:
    return all(re.fullmatch(r"column_\d+", name) for name in columns)


def _cells(column: pa.ChunkedArray) -> list[str]:
    return [cell.strip() for cell in some_cells(column, _SAMPLE).drop_null().cast(pa.string()).to_pylist()]


def _is_words(column: pa.ChunkedArray, *, every: bool = False) -> bool:
    """With `every`, it has no blank either."""
    if pa.types.is_floating(column.type) or pa.types.is_boolean(column.type) or (every and column.null_count):
        return False
    cells = _cells(column)
    return bool(cells) and all(
        re.match(r"[^\W\d]|[°/_]|\w*\d[^\W\d]\w*\d|\S*[a-z]{2}\S*[\d_.-]", cell, re.I) for cell in cells
    )
