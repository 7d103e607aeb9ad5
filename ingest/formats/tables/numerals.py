"""Numbers written as text, never guessing what a point or a comma means."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ....schema.arrays import Floats
from ....schema.errors import DataError
from ....schema.words import MARKS, OTHER_MARK, SPACING, number_pattern
from ...options import Options
from ...questions import Answer, Question, as_flags
from ...reading import Reading
from .strings import first_row, first_with, pc
from .table import Table

_TOPIC = "decimal mark"


_NUMBER = {mark: f"^{number_pattern(mark)}$" for mark in MARKS}
NUMBER = f"(?:{number_pattern('.')}|{number_pattern(',')})"
ANY_NUMBER = f"^{NUMBER}$"


def plain_numbers(column: pa.ChunkedArray, mark: str = ".") -> Floats | None:
    """The numbers, with NaN for null, if all are written as programs write them, but for the decimal mark."""
    numbers, start = np.empty(len(column)), 0
    for chunk in column.chunks:
        chunk = chunk if mark == "." else pc.replace_substring(chunk, mark, ".")
        try:
            chunk[:64].cast(pa.float64())  # Failing is slow, since Arrow words an error for each cell.
            numbers[start : start + len(chunk)] = chunk.cast(pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        start += len(chunk)
    return numbers


def bare(column: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Numbers with this decimal mark, as programs write them."""
    digits = pc.replace_substring_regex(column, f"[{SPACING}{OTHER_MARK[mark]}]", "")
    return pc.replace_substring(digits, mark, ".")


@dataclass(frozen=True)
class Cell:
    column: str
    place: str
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text!r} in column {self.column!r}"


@dataclass(frozen=True)
class Spelling:
    """What one column shows of the decimal mark: a few cells that stand for all, so that its text can be freed."""

    misfit: dict[str, Cell | None]
    """By decimal mark, the first cell that is no number with it."""
    marked: dict[str, Cell | None]
    """By mark, the first cell that has it."""
    is_grouped: dict[str, bool]
    """By decimal mark, whether some cell leaves no doubt that the other is for thousands, as 1,234.5 does."""

    @property
    def fits(self) -> list[str]:
        return [mark for mark in MARKS if self.misfit[mark] is None]


def spelling_of(column: pa.ChunkedArray, plain_with: str | None, cell: Callable[[int], Cell]) -> Spelling:
    """`plain_with` is a decimal mark known to fit, with no other mark in sight."""
    marked = {mark: None if mark == OTHER_MARK.get(plain_with or "") else first_with(column, mark) for mark in MARKS}
    first = min((row for row in marked.values() if row is not None), default=None)

    def misfit_row(mark: str) -> int | None:
        if mark == plain_with or first is None:
            return None
        # The first cell with a mark nearly always tells, which saves a search.
        fits = re.fullmatch(_NUMBER[mark], column[first].as_py())
        return first_row(column, _NUMBER[mark], matching=False) if fits else first

    misfit = {mark: misfit_row(mark) for mark in MARKS}
    grouped = {mark: not plain_with and first_row(column, f"[{OTHER_MARK[mark]}].*[.,]") is not None for mark in MARKS}
    misfits, marks = ({m: None if row is None else cell(row) for m, row in rows.items()} for rows in (misfit, marked))
    return Spelling(misfits, marks, grouped)


@dataclass
class Numbers:
    """A column of numbers. `values` may be None until the table's decimal mark is known."""

    digits: pa.ChunkedArray
    """The cells that are numbers, and null for the rest."""
    spelling: Spelling
    values: Floats | None

    def settle(self, mark: str) -> Floats:
        if self.values is None or self.spelling.marked[OTHER_MARK[mark]]:
            self.digits = bare(self.digits, mark)
            self.values = plain_numbers(self.digits)
        assert self.values is not None
        return self.values


def numbers_in(digits: pa.ChunkedArray, table: Table, name: str, *, plain_only: bool = False) -> Numbers | None:
    """None unless each cell is a number or null. With `plain_only`, thousands marks are not tried, which is slow."""

    def cell(row: int) -> Cell:
        return Cell(name, table.place(row), digits[row].as_py())

    if (values := plain_numbers(digits)) is not None:
        return Numbers(digits, spelling_of(digits, ".", cell), values)
    is_comma = first_with(digits, ".") is None and first_with(digits, ",") is not None
    if is_comma and (values := plain_numbers(digits, ",")) is not None:
        spelling = spelling_of(digits, ",", cell)
        return Numbers(digits, spelling, None if len(spelling.fits) == 2 else values)
    if plain_only:
        return None
    digits = pc.replace_substring(digits, "−", "-")
    if first_row(digits, ANY_NUMBER, matching=False) is not None:
        return None
    return Numbers(digits, spelling_of(digits, None, cell), None)


def decimal_mark(spellings: list[Spelling], delimiter: str, options: Options, reading: Reading) -> str:
    """The mark that the user named, or that some cell leaves no doubt of, here or in a like file. 1,234 does not."""
    misfits = {mark: next(filter(None, (s.misfit[mark] for s in spellings)), None) for mark in MARKS}
    marked = {mark: next(filter(None, (s.marked[mark] for s in spellings)), None) for mark in MARKS}
    if named := options.decimal:
        if misfit := misfits[named]:
            raise DataError(
                f"{misfit} is not a number with {named!r} as its decimal mark. Write all numbers one way, or pass "
                f"{as_flags({'decimal': OTHER_MARK[named]})} (decimal=...)."
            )
        return named
    fitting = [mark for mark in MARKS if not misfits[mark]]
    if not fitting:
        # A workbook's true numbers fit either mark.
        other_way = "" if delimiter else f"; or, if only commas are typed as text, pass {as_flags({'decimal': ','})}"
        raise DataError(
            f"{misfits['.']} has a decimal comma, but other numbers have points. Write all one way{other_way}"
        )
    if len(fitting) == 1:
        (mark,) = fitting
        is_grouped = any(spelling.is_grouped[mark] for spelling in spellings)
        reading.count(_TOPIC, {mark: 1, (mark, "with thousands"): is_grouped})
        doubt = None if is_grouped else marked[OTHER_MARK[mark]]
        if doubt and not reading.of_kind(_TOPIC)[mark, "with thousands"]:
            raise _which_mark(doubt, fitting)
    else:
        reading.count(_TOPIC, {})
        # Where commas part the cells, or cells have types, 1.234 is never a thousand.
        doubt = marked[","] or (marked["."] if delimiter not in ("", ",") else None)
        proven = [mark for mark in MARKS if reading.of_kind(_TOPIC)[mark]] if doubt else []
        if doubt and len(proven) != 1 and (marked[","] or proven or delimiter == ";"):
            raise _which_mark(doubt, fitting)
        mark = proven[0] if proven else "."
    if doubt or mark == ",":
        reading.decide(decimal=mark)
    return mark


def _which_mark(cell: Cell, marks: list[str]) -> Question:
    answers = (
        Answer(f"{OTHER_MARK[mark]!r} is for thousands, and {mark!r} for decimals", decimal=mark) for mark in marks
    )
    return Question(f"{cell} may have a decimal mark or a thousands mark.", answers)
