"""Where a table's values begin, below titles, legends and rows of names and units."""

import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import mode

from ....schema.errors import DataError
from ....schema.words import word_values
from ...options import Options
from ...questions import Answer, Question
from ...reading import Reading
from .names import Line, column_names, legend_names, numbered
from .rows import (
    Row,
    Words,
    filled,
    has_values,
    is_labelled,
    is_moment,
    is_summary,
    is_units,
    is_value,
    is_word,
    lead,
    named_width,
    names_a_time,
    share_names,
)

HEAD_ROWS = 50
LONG_HEAD_ROWS = 12_000
"""For a head without values, since a legend has a line for each column."""
SPACES = " "
"""As a delimiter: any run of spaces."""

_SAMPLED_ROWS, _SAMPLED_CELLS = 5, 200


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: Row
    """Empty for a column without one."""
    line: int | None
    """That of the names, counted from 1. None if the file has none, and the columns are numbered."""
    start: int
    """The line of the first row of values."""
    width: int
    """How many cells most of the first rows of values have, blank ones included."""
    above: list[Line]
    """All the rows before `start`, the names among them."""
    value_columns: list[int]
    """Those that begin with numbers or times. A clock comes first."""
    has_clock: bool
    texts: set[str]
    """The names of the columns that begin with words or times."""
    units: Row
    legend: dict[str, str]
    """The point that each name such as Point_1 stands for."""


def find_header(head: Callable[[int], Mapping[str, list[Line]]], options: Options, reading: Reading) -> Header:
    """`head(count)` gives that many of the first rows, less the empty ones, under each delimiter that may be meant."""
    words, given = word_values(options.values), options.rules.header_line
    found: list[_Head] = []
    for count in (HEAD_ROWS, LONG_HEAD_ROWS):
        heads = head(count + (given or 0)).items()
        found = [_Head(mark, rows, words, reading.naming.recognised, given) for mark, rows in heads if rows]
        if any(candidate.has_plain_rows for candidate in found):
            break
    if not found:
        raise DataError("the file is empty. Write it again, or delete it.")
    best = max(found, key=_Head.fit) if len(found) > 1 else found[0]
    # A table may hold next_obs beside obs.
    options.limits.check_features(max(named_width(cells) for _, cells in best.rows) // 2)
    return best.header()


class _Head:
    """A file's first rows under one delimiter. `body` indexes the first rows of the table's values."""

    def __init__(
        self, delimiter: str, rows: list[Line], words: Words, recognised: Callable[[Row], int], given: int | None
    ) -> None:
        self.delimiter, self.rows, self._words, self._recognised = delimiter, rows, words, recognised
        self._given = given
        self._cells = [cells[:_SAMPLED_CELLS] for _, cells in rows]
        self._widths = list(map(named_width, self._cells))
        self._widest_above = [0, *itertools.accumulate(self._widths, max)]
        is_data = [self._holds_values(at) and line > (given or 0) for at, (line, _) in enumerate(rows)]
        self._named = None if given else self._row_of_roles(is_data)
        is_data = [holds and at != self._named for at, holds in enumerate(is_data)]
        is_plain = [
            holds and not (is_labelled(cells) or is_summary(cells))
            for holds, cells in zip(is_data, self._cells, strict=True)
        ]
        self.has_plain_rows = any(is_plain)
        groups = itertools.groupby(enumerate(is_plain if self.has_plain_rows else is_data), lambda pair: pair[1])
        runs = [[at for at, _ in group] for holds, group in groups if holds]
        self._stacks = {run[0]: range(before[-1] + 1, run[0]) for before, run in itertools.pairwise([[-1], *runs])}
        if self._named is None:
            main = max(reversed(runs), key=lambda run: (self._has_names(run), self._is_table(run)), default=[])
        else:
            main = next((run for run in runs if run[0] > self._named), [])
        self.body = next((run for run in runs if main and (given or run is main or not self._describes(run, main))), [])

    def _row_of_roles(self, is_data: list[bool]) -> int | None:
        """The first row with the most names that have roles, if that is several."""
        rows = [at for at, holds in enumerate(is_data) if not holds]
        if all(self._recognised(self._cells[at]) < 2 for at in rows):
            # Some names may be numbers.
            rows = [at for at, cells in enumerate(self._cells) if not any(map(is_moment, cells))]
        best = max(rows, key=lambda at: self._recognised(self._cells[at]), default=None)
        return best if best is not None and self._recognised(self._cells[best]) > 1 else None

    def _holds_values(self, at: int) -> bool:
        cells = self._cells[at]
        if not has_values(cells):
            return at > 0 and all(cell.lower() in self._words for cell in cells) and not is_units(cells)
        below = self._cells[at + 1] if at + 1 < len(self._cells) else []
        if is_word(lead(cells), self._words) and is_value(lead(below)):
            # Points may be named by numbers, as in "Timestamp,1001,1002".
            return not names_a_time(lead(cells)) and self._widest_above[at] >= self._widths[at]
        # pandas numbers the columns that have no names.
        numbers = cells[cells[0] == "" :] if at == 0 else []
        is_numbering = len(numbers) > 2 and numbers == list(map(str, range(len(numbers))))
        return not (is_numbering and any("." in c for c in below) and self._recognised(numbered([""] * len(cells))) < 2)

    def _width(self, run: list[int]) -> int:
        return mode(self._widths[at] for at in run)

    def _has_names(self, run: list[int]) -> bool:
        width = self._width(run)
        return any(self._widths[at] >= width and not is_summary(self._cells[at]) for at in self._stacks[run[0]])

    def _is_table(self, run: list[int]) -> bool:
        """Each row of settings begins with a word of its own."""
        leads = [lead(self._cells[at]) for at in run]
        return self._width(run) > 1 and (any(map(is_value, leads)) or len(set(leads)) < len(leads))

    def _describes(self, run: list[int], main: list[int]) -> bool:
        """Whether rows with values, above the `main` ones, are settings or a legend, and no part of their table."""
        stacks = ([self._cells[at] for at in self._stacks[rows[0]][-3:]] for rows in (run, main))
        if any(itertools.starmap(share_names, itertools.product(*stacks))):
            return False
        is_table = len(run) > 1 and self._is_table(run)
        if self._named is not None:
            return not (is_table and any(self._recognised(self._cells[at]) > 1 for at in self._stacks[run[0]]))
        shapes = {(self._width(rows), is_value(lead(self._cells[rows[0]]))) for rows in (run, main)}
        return not is_table and len(shapes) > 1

    def fit(self) -> tuple[int, ...]:
        """How well the delimiter splits the rows."""
        is_marked = self.delimiter != SPACES
        has_roles = is_marked and self._named is not None
        if not self.body:
            return has_roles, False, 0, False, is_marked and max(self._widths)
        start = self.body[0]
        last = (cell for cells in self._cells[-_SAMPLED_ROWS:] for cell in cells if is_value(cell))
        digits = sum(map(str.isdigit, "".join(last)))
        splits_names = start > 0 and len(self._cells[start - 1]) > 1
        is_wide = len(self._cells[start]) > 1
        is_split = is_marked and splits_names and digits > 0
        return has_roles, is_split, digits, self._has_names(self.body), is_wide, is_marked

    def header(self) -> Header:
        sample = [self._cells[at] for at in self.body[:_SAMPLED_ROWS]]
        columns = list(map(list, itertools.zip_longest(*sample, fillvalue="")))
        valued = [at for at, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) > filled(cells)]
        clocks = [at for at in valued if is_moment(lead(columns[at]))]
        valued.sort(key=lambda at: (at not in clocks, not all(map(is_value, columns[at]))))
        start = self._start(columns, valued)
        above, body = self.rows[:start], self.rows[start:][: len(self.body) or None]
        line, names = column_names(above, body, clocks, self._recognised, self._given, is_sheet=not self.delimiter)
        if line and not self._given:
            self._check_above(above, line)
            # Without a clock to tell, a row of words below the names may be a step.
            worded = (row for row in above if row[0] > line and not clocks and _may_be_step(row[1], len(names)))
            if first_row := next(worded, None):
                above, body = above[: above.index(first_row)], [first_row, *body]
        units = next((cells for number, cells in above if line and number > line and is_units(cells)), [])
        first = body[0][0] if body else above[-1][0] + 1
        width = mode(len(cells) for _, cells in body) if body else len(names)
        legend = legend_names(names, above, self._recognised)
        names = [legend.get(name, name) for name in names]
        worded = [at for at, cells in enumerate(columns) if at not in valued and is_word(lead(cells), self._words)]
        texts = {names[at] for at in (*clocks, *worded) if at < len(names)}
        return Header(self.delimiter, names, line, first, width, above, valued, bool(clocks), texts, units, legend)

    def _check_above(self, above: list[Line], line: int) -> None:
        """Rows like the table's own, above its header and with none of their own, are not taken for a title."""

        def kinds(cells: Row) -> list[tuple[bool, bool]]:
            return [(is_value(cell), is_moment(cell)) for cell in cells[:_SAMPLED_CELLS]]

        first, cells = above[0]
        if self.body and first < line and is_value(lead(cells)) and kinds(cells) == kinds(self._cells[self.body[0]]):
            raise Question(
                f"line {first} has values like the table's, but the header is below it. If they belong to the table, "
                "move the header to the top.",
                [Answer("leave out what is above the header", rules={"header_line": line})],
            )

    def _start(self, columns: list[Row], valued: list[int]) -> int:
        """The first row of values. It may have only gaps and words, or begin with a word such as "max"."""
        if not self.body:
            rows = [at for at, (line, _) in enumerate(self.rows) if self._given in (None, line)] or [0]
            return 1 + max(rows, key=lambda at: (max(self._recognised(self._cells[at]), 1), self._widths[at]))
        start, width = self.body[0], self._width(self.body)
        while start and self._widest_above[start - 1] >= width and self.rows[start - 1][0] != self._given:
            cells = self._cells[start - 1]
            fits = not any(is_word(cells[at], self._words) for at in valued if at < len(cells))
            recurs = any(re.search(r"\w", cell) and cell in col for cell, col in zip(cells, columns, strict=False))
            is_caption = is_labelled(cells) and len(cells) != len(self._cells[self.body[0]])
            if not (fits or recurs) or is_caption or is_units(cells) or self._recognised(cells) > 1:
                break
            start -= 1
        return start


def _may_be_step(cells: Row, width: int) -> bool:
    return filled(cells) == width and not (is_units(cells) or is_labelled(cells)) and any(map(str.isalpha, lead(cells)))
