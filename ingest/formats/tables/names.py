"""Which of the rows above a table's values name its columns."""

import itertools
import re
from collections.abc import Callable, Iterator
from statistics import mode
from typing import NamedTuple

from ....schema.errors import DataError
from ...questions import Answer, Question
from .rows import Row, filled, is_labelled, is_units, is_value, named_width, names_a_time, shown

Line = tuple[int, Row]
"""A row and its line, counted from 1."""

_STACKED_ROWS = 12
_PLACEHOLDER = re.compile(r"(point|ch(annel)?|col(umn)?|tag|var|sensor|trend)[ _#]?\d+", re.I)


class _Choice(NamedTuple):
    line: int
    cells: Row
    names: Row
    levels: int = 1


def numbered(names: Row) -> Row:
    return [name or f"column_{index + 1}" for index, name in enumerate(names)]


def column_names(
    above: list[Line],
    body: list[Line],
    clocks: list[int],
    recognised: Callable[[Row], int],
    given: int | None,
    *,
    is_sheet: bool,
) -> tuple[int | None, Row]:
    """The line of the names, and the names. `clocks` are the columns of `body` that hold times."""
    width = mode(named_width(cells) for _, cells in body) if body else 1
    stack = [(line, cells[: named_width(cells)]) for line, cells in above]
    joined = _adjoining(stack, body)
    if given:
        stack = [row for row in stack if row[0] >= given - _STACKED_ROWS][: 2 * _STACKED_ROWS]
        choices = [choice for choice in _choices(stack, joined) if choice.line == given]
        if not choices:
            raise DataError(f"the rule header_line is {given}, but no names stand there. Give the header's line.")
    else:
        # Names that are too few for the values are still the header, so that the fault is reported.
        choices = [
            choice
            for choice in _choices(stack[-_STACKED_ROWS:], joined)
            if len(choice.cells) >= width
            or (filled(choice.cells) > 1 and not is_labelled(choice.cells) and (is_sheet or choice.line in joined))
            or recognised(choice.names) > 1
        ]
    if len(stack) == len(choices) == 1 and len(choices[0].names) >= width:
        return choices[0].line, choices[0].names

    def rank(choice: _Choice) -> tuple[int, ...]:
        names, known = numbered(choice.names), recognised(choice.names)
        return (
            len(choice.cells) >= width,
            len(set(names)) == len(names),
            known if known > 1 else 0,
            choice.line in joined,
            not is_units(choice.names),
            not is_labelled(choice.cells),
            -choice.levels,
            any(names_a_time(cell) for at, cell in enumerate(choice.cells) if at in clocks),
            known,
            not any(map(is_value, choice.cells)),
            filled(choice.cells),
            choice.line if known > 1 else 0,
        )

    ranked = sorted(((rank(choice), choice) for choice in choices), key=lambda pair: pair[0], reverse=True)
    best = [choice for score, choice in ranked if score == ranked[0][0]]
    unnamed = numbered([""] * max((named_width(c) for _, c in body if len(c) == len(body[0][1])), default=0))
    if not best or (not given and recognised(unnamed) > max(recognised(numbered(best[0].names)), 1)):
        return None, unnamed
    if len(rivals := {tuple(choice.cells): choice.line for choice in best}) > 1:
        answers = (Answer(shown(list(cells)), rules={"header_line": line}) for cells, line in rivals.items())
        raise Question("several of its rows could name the columns.", answers)
    return best[0].line, best[0].names


def _adjoining(stack: list[Line], body: list[Line]) -> set[int]:
    """The last rows of `stack` that no empty line parts, unless there is one between all rows."""
    spacing = body[1][0] - body[0][0] if len(body) > 1 else 1
    lines = [line for line, _ in reversed(stack)]
    pairs = itertools.takewhile(lambda pair: pair[0] - pair[1] <= spacing, itertools.pairwise(lines))
    return {*lines[:1], *(upper for _, upper in pairs)}


def _choices(stack: list[Line], joined: set[int]) -> Iterator[_Choice]:
    """Each row alone, and with the rows above it that group its columns, as "north/temp"."""
    for at, (line, cells) in enumerate(stack):
        others = [row for number, row in stack if number != line and {number, line} <= joined]
        yield _Choice(line, cells, _completed(cells, others))
        if cells[0].startswith("#"):  # As numpy.savetxt writes a header.
            yield _Choice(line, cells, [cells[0].lstrip("# "), *cells[1:]])
        names = cells
        for levels, (_, group) in enumerate(itertools.takewhile(_is_group, reversed(stack[:at])), 2):
            spread = itertools.accumulate(group + [""] * len(names), lambda left, cell: cell or left)
            names = [
                f"{top}/{name}" if name and top not in ("", name) else name
                for top, name in zip(spread, names, strict=False)
            ]
            # pandas gives the names of its index a row of their own, below the others.
            index = stack[-1][1] if len(stack[-1][1]) < len(names) and all(stack[-1][1]) else []
            yield _Choice(line, cells, _completed([*index, *names[len(index) :]], others), levels)


def _is_group(row: Line) -> bool:
    """A name spans several columns by being repeated, or by blanks after it."""
    cells = row[1]
    return len(cells) > 1 and len(set(cells) - {""}) < len(cells) and not is_labelled(cells)


def _completed(names: Row, others: list[Row]) -> Row:
    """A name that spans the header's rows, as Time often does, stands in only one of them."""
    if all(names):
        return names
    captions = [row for row in others if not (is_units(row) or is_labelled(row))]
    # A title is alone in its row too, but above the header.
    captions = [row for row in captions if len(row) > 1 or (row is others[-1] and names_a_time(row[0]))]
    return [
        name or next((row[at] for row in captions if at < len(row) and row[at] and row[at] not in names), "")
        for at, name in enumerate(names)
    ]


def legend_names(names: Row, above: list[Line], recognised: Callable[[Row], int]) -> dict[str, str]:
    """What a legend says that names such as Point_1 stand for. If `keys` gives them as they are, they stay."""
    placeholders = set(filter(_PLACEHOLDER.fullmatch, names))
    entries = ((cells[0].rstrip(": "), cells[1]) for _, cells in above if len(cells) > 1 and cells[1] not in names)
    legend = {name: point for name, point in entries if name in placeholders and point}
    points = set(legend.values())
    is_wanted = len(points) == len(legend) and recognised(list(points)) >= recognised(list(legend))
    return legend if legend and is_wanted else {}
