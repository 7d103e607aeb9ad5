"""Whether a table is wide, long or one point's file, and which of its columns hold what."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute

from ...schema.errors import DataError, listing, unknown_name
from ..arrays import NotTrajectoriesError
from ..detect.clock_columns import ClockColumns, find_clock, words_of
from ..detect.clock_text import some_cells
from ..detect.names import matching
from ..options import Keys
from .features import key_parts

pc: Any = pyarrow.compute  # Its functions are made at import, so a type checker cannot see them.

# Each in order of preference.
_VALUE_NAMES = (
    "value|values|val|present value|point value|tag value|numeric value|reading|messwert|wert|valeur|valor",
    "state|v|y|data|measurement",
)
_POINT_NAMES = (
    "(point|entity|tag|sensor|metric|variable|signal|object|channel|series|trend|parameter|item|datapoint) ?"
    "(name|id|path)?|data point|field|topic",
    "name|key|path|measurement|source|meter( id)?|device( id)?|uuid",
)
_SIDE_NAMES = re.compile(
    r"status|quality|(trend )?flags?|reliability|units?( of measure(ment)?)?|uom|description|comments?|notes?|events?"
    r"|type|id|index|row|no|nr|unnamed 0|result|table|time ?zone|tz|"
)


@dataclass(frozen=True)
class Shape:
    """`points` are the columns whose cells name each row's point: none unless the table is long."""

    clock: ClockColumns
    points: tuple[str, ...]
    values: tuple[str, ...]
    is_unnamed: bool = False
    """Its one column of values has a name, such as "Value", that says nothing of the point."""

    def __str__(self) -> str:
        if self.points:
            return f"long, with points in {listing(map(repr, self.points))}"
        return "one point, named by the file" if self.is_unnamed else "wide"


def find_shape(columns: Mapping[str, pa.ChunkedArray], keys: Keys) -> Shape:
    named = {role: _named(columns, keys, role) for role in ("time", "point", "value")}
    ignored = matching(list(columns), keys.get("ignore", ()))
    free = {
        name: column for name, column in columns.items() if name not in (*ignored, *named["point"], *named["value"])
    }
    clock = ClockColumns(named["time"]) if named["time"] else find_clock(free)
    if clock is None:
        if "time" in keys:
            raise NotTrajectoriesError(f"--key time: {unknown_name('column', key_parts(keys['time'])[0], columns)}")
        raise NotTrajectoriesError(f"no clock found among {listing(columns)}. Name it: --key time=NAME (keys=...)")
    rest = [
        name
        for name, column in free.items()
        if name not in (*clock.names, *clock.rivals)
        and not (pa.types.is_temporal(column.type) or column.type.num_fields)
    ]
    points, values = named["point"], named["value"]
    features = {part.casefold() for role, value in keys.items() if role != "ignore" for part in key_parts(value)}
    if not points and not values and any(name.casefold() in features for name in rest):
        return Shape(clock, (), tuple(rest))
    if not values:
        values = _first_named(rest, _VALUE_NAMES) or tuple(rest[-1:] if _has_no_header(columns) else ())
    others = [name for name in rest if name not in values]
    main = [name for name in others if not _SIDE_NAMES.fullmatch(_bare(name))]
    if not points and (values or len(main) == 2):
        points = _first_named(others, _POINT_NAMES)
        if not points and values:
            # A column of text beside the values, or ids that come up again and again.
            texts = [name for name in main if _is_words(columns[name])] if len(main) == 1 else []
            ids = [n for n in others if _bare(n) == "id" and 2 * len(columns[n].unique()) <= len(columns[n])]
            points = tuple(texts or ([] if main else ids))
    if points:
        return Shape(clock, points, values or tuple(name for name in main if name not in points))
    if len(values) == 1 and (named["value"] or not main):
        return Shape(clock, (), values, is_unnamed=True)
    if not rest and not values:
        raise NotTrajectoriesError(f"it has a clock but no values, only {listing(columns)}.")
    return Shape(clock, (), named["value"] or tuple(rest))


def _named(columns: Mapping[str, Any], keys: Keys, role: str) -> tuple[str, ...]:
    """A key holds for those files that have its columns, since the files of one log may differ."""
    return tuple(dict.fromkeys(matching(list(columns), keys.get(role, ()))))


def check_column_keys(keys: Keys, shapes: list[Shape]) -> None:
    """A key that no file follows is a mistake."""
    used = {
        "time": [name for shape in shapes for name in shape.clock.names],
        "point": [name for shape in shapes for name in shape.points],
        "value": [name for shape in shapes for name in shape.values],
    }
    for role, names in used.items():
        if role in keys and not matching(names, keys[role]):
            raise DataError(
                f"--key {role}: no file of the log has a column {listing(map(repr, key_parts(keys[role])))}."
            )


def _bare(name: str) -> str:
    return words_of(re.sub(r"[(\[].*[)\]]", "", name))


def _first_named(names: list[str], patterns: tuple[str, ...]) -> tuple[str, ...]:
    return next(((name,) for pattern in patterns for name in names if re.fullmatch(pattern, _bare(name))), ())


def _has_no_header(columns: Mapping[str, Any]) -> bool:
    return all(re.fullmatch(r"column_\d+", name) for name in columns)


def _is_words(column: pa.ChunkedArray) -> bool:
    cells = some_cells(column, 32).cast(pa.string())
    return bool(pc.all(pc.match_substring_regex(cells, r"\pL.*\pL|^\s*\pL")).as_py())
