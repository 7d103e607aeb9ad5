"""Numbers written as text, never guessing what a point or a comma means."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....schema.errors import DataError
from .strings import first_row, first_with, pc

MARKS = ".,"
_OTHER = {".": ",", ",": "."}
_SPACING = " '’\u00a0\u202f"


def _number(mark: str) -> str:
    """A number with this decimal mark, and perhaps the other mark or spaces between thousands."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER[mark]}{_SPACING}]\d{{3}})+)"
    return rf"[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))"


_NUMBER = {mark: f"^{_number(mark)}$" for mark in MARKS}
ANY_NUMBER = f"^({_number('.')}|{_number(',')})$"


def plain_numbers(column: pa.ChunkedArray, mark: str = ".") -> NDArray[np.float64] | None:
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
    digits = pc.replace_substring_regex(column, f"[{_SPACING}{_OTHER[mark]}]", "")
    return pc.replace_substring(digits, mark, ".")


@dataclass(frozen=True)
class Cell:
    column: str
    place: str
    text: str

    def error(self, cause: str) -> DataError:
        return DataError(
            f"{self.place}: {self.text!r} in column {self.column!r} {cause}. Write all numbers one way, or name the "
            "decimal mark: --decimal . or --decimal , (decimal=...)"
        )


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
    marked = {mark: None if mark == _OTHER.get(plain_with or "") else first_with(column, mark) for mark in MARKS}
    is_unmarked = all(row is None for row in marked.values())
    misfit = {
        mark: None if mark == plain_with or is_unmarked else first_row(column, _NUMBER[mark], matching=False)
        for mark in MARKS
    }
    grouped = {mark: not plain_with and first_row(column, f"[{_OTHER[mark]}].*[.,]") is not None for mark in MARKS}
    misfits, marks = ({m: None if row is None else cell(row) for m, row in rows.items()} for rows in (misfit, marked))
    return Spelling(misfits, marks, grouped)


def decimal_mark(spellings: list[Spelling], named: str | None, delimiter: str) -> str:
    """The mark that the user named, or that some cell leaves no doubt of. 1,234 alone does not tell."""
    misfits = {mark: next(filter(None, (s.misfit[mark] for s in spellings)), None) for mark in MARKS}
    if named:
        if misfit := misfits[named]:
            raise misfit.error(f"is not a number with {named!r} as its decimal mark")
        return named
    if (misfit := misfits["."]) and misfits[","]:
        raise misfit.error("has a decimal comma, but other numbers have points")
    mark, both_fit = "," if misfit else ".", not any(misfits.values())
    if both_fit or not any(spelling.is_grouped[mark] for spelling in spellings):
        doubtful = MARKS if both_fit and delimiter == ";" else _OTHER[mark]
        if cell := next(filter(None, (s.marked[sign] for s in spellings for sign in doubtful)), None):
            raise cell.error("may have a decimal mark or a thousands mark")
    return mark
