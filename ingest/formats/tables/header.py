"""Finding a table's header below titles, notes and empty rows."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from ....schema.errors import DataError

Rows = list[list[str]]
Likeness = Callable[[list[str]], int]
"""How many of these names are ones that the caller looks for."""

HEAD_ROWS = 50
SPACES = " "
"""As a delimiter: any run of spaces."""

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,eE+\- ]*")
_MOMENT = re.compile(r"(?:[^\W\d]+[ ,.]+){0,2}\d+(?:[-/.: ,]+\w+){0,2}?[-/.: ,T]+\d\d.{0,30}")
_UNIT = re.compile(
    r"[(\[].*[)\]]|-|%( ?rh)?|[°º] ?[cf]?|deg ?[cf]?|[cfkwjvashm]|[kmg](wh?|j|pa|va)|wh|h?pa|m?bar|psi|pp[mb]|hz|rpm|"
    r"lux|cfm|gpm|min|sec|kg|(m[3³]?|l|kg)/[sh]|w/m[2²]|[µu]g/m[3³]|units?",
    re.I,
)


@dataclass(frozen=True)
class Header:
    """`row` counts from 0. Without `has_names` it is the first row of values."""

    delimiter: str
    row: int
    has_names: bool = True


def find_header(heads: Mapping[str, Rows], likeness: Likeness | None) -> Header:
    """`heads` gives the trimmed cells of the first rows under each delimiter; the earlier one wins a tie."""
    filled = {
        delimiter: [(index, cells) for index, cells in enumerate(rows) if any(cells)]
        for delimiter, rows in heads.items()
    }
    if not any(filled.values()):
        raise DataError("the file is empty. Write it again, or delete it.")
    # A name may have spaces in it, so spaces are the delimiter only where the values below bear that out.
    marked = {delimiter: rows for delimiter, rows in filled.items() if delimiter != SPACES}
    return (likeness and _by_names(marked, likeness)) or _by_shape(filled)


def is_units(cells: list[str]) -> bool:
    """Whether the row below a header gives units, such as °C and [kW]."""
    named = [cell for cell in cells[1:] or cells if cell]
    return (
        bool(named) and all(map(_UNIT.fullmatch, named)) and not any(is_value(cell) or _is_list(cell) for cell in cells)
    )


def _is_list(cell: str) -> bool:
    return re.match(r"[(\[]+\s*(-?\.?\d[\d.eE+\-]*[\s,\])]|np\.)", cell) is not None


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _MOMENT.fullmatch(cell))


def _by_names(filled: Mapping[str, list[tuple[int, list[str]]]], likeness: Likeness) -> Header | None:
    """The row with the most names that are looked for, at least two. One with numbers right below it wins."""
    ranked = []
    for delimiter, rows in filled.items():
        for (index, cells), (_, below) in itertools.pairwise([*rows, (0, [])]):
            if len(cells) > 1 and (found := likeness([cell for cell in cells if cell])) > 1:
                over_numbers = any(map(_NUMBER.fullmatch, below))
                ranked.append(((over_numbers, found, -index, len(cells)), Header(delimiter, index)))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _by_shape(filled: Mapping[str, list[tuple[int, list[str]]]]) -> Header:
    """The row of words above the most rows of values that are as wide as it is."""
    found = [candidate for delimiter, rows in filled.items() for candidate in _candidates(delimiter, rows)]
    most = max(covered for covered, _, _ in found)

    def rank(candidate: tuple[int, int, Header]) -> tuple[int, ...]:
        covered, width, header = candidate
        # Nearly the most will do: one faulty row must be reported, not taken for the end of a title.
        is_near = covered >= 0.7 * most
        return is_near, header.has_names, width > 1, header.delimiter != SPACES, covered, -header.row

    return max(found, key=rank)[2]


def _candidates(delimiter: str, rows: list[tuple[int, list[str]]]) -> Iterator[tuple[int, int, Header]]:
    """Each row as the table's first: how many rows that table would have, and its width."""
    widths = [named_width(cells) for _, cells in rows]
    has_values = [any(is_value(cell) or _is_list(cell) for cell in cells) for _, cells in rows]
    leads = [is_value(cells[0]) for _, cells in rows]
    is_number = [bool(_NUMBER.fullmatch(cells[0])) or _is_list(cells[0]) for _, cells in rows]
    # Points may be named by numbers, as in "Timestamp,1001,1002".
    has_names = [
        not has_values[at] or (bool(cells[0]) and not leads[at] and any(leads[at + 1 : at + 2]))
        for at, (_, cells) in enumerate(rows)
    ]
    for at, (index, cells) in enumerate(rows):
        if at and has_names[at - 1] and widths[at - 1] >= widths[at] and is_units(cells):
            continue
        width, covered = widths[at], 0
        for below, (_, row) in enumerate(rows[at + 1 :], at + 1):
            if not has_names[below]:
                covered += (width > 1 or is_number[below]) and widths[below] <= width <= len(row)
            elif widths[below] >= width and row != cells and not (below == at + 1 and is_units(row)):
                break
        if delimiter != SPACES or (covered and width > 1):
            yield covered + (covered > 0 or not has_names[at]), width, Header(delimiter, index, has_names[at])


def named_width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    return max(index + 1 for index, cell in enumerate(cells) if cell)
