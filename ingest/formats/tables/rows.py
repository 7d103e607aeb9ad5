"""What a row of text cells looks like: values, units, a remark or a total."""

import re
from collections.abc import Container

from ....schema.units import UNIT
from .numerals import NUMBER

Row = list[str]
"""Trimmed cells."""
Words = Container[str]
"""The words that stand for a number or a gap, in lower case. The empty cell is among them."""

_DAY_OR_MONTH = r"(?:mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MOMENT = rf"(?i:(?:{_DAY_OR_MONTH}[ ,.]+){{0,2}}\d+(?:[-/.: ]+\w+){{0,2}}?(?:[-/.: T]+|, )\d\d(?:[^,;|\t]|, ){{0,30}})"
_LIST = r"(?:array\(|tensor\()?[(\[]+\s*(?:[-−]?\.?\d[\d.eE+\-]*(?:\s*[,;\])]|\s+(?:[-+.\d]|nan|inf))|np\.)(?s:.*)"
VALUE = rf"(?:[$€£]?{NUMBER}(?:\s*{UNIT})?|−{NUMBER}|{_MOMENT}|{_LIST})"
"""A pattern for both `re` and Arrow."""

_IS_VALUE, _IS_MOMENT = re.compile(VALUE), re.compile(rf"(?=.*(?:\d[-/:]\w|\..*\.)){_MOMENT}")
_UNIT_CELL = re.compile(rf"[(\[].*[)\]]|:?-+:?|(?i:units?|unitless|none|counts?|ts|rn)|{UNIT}")
_TOTAL = r"((grand|sub|daily)[ -]?)?totals?|sum|summe|gesamt"
_STATISTIC = rf"{_TOTAL}|average|avg|mean|median|mittelwert|min(imum)?|max(imum)?|count|st(d|andard)?\.? ?dev\w*|std"
_IS_TOTAL, _IS_STATISTIC = (re.compile(f"({words}):?", re.I) for words in (_TOTAL, _STATISTIC))
_LABEL = re.compile(r"#(?!(n/a|\w+/0!|\w+[!?])$).*|.*:|(\w+ )?(id|serial( no\.?| number)?|s/n|address)", re.I | re.S)
_TIME_WORD = re.compile(r"time|date|zeit|datum|when|heure|fecha|stamp", re.I)


def is_value(cell: str) -> bool:
    """A number, perhaps with a unit, a time, or a list of numbers."""
    return _IS_VALUE.fullmatch(cell) is not None and not cell.isalpha()


def has_values(cells: Row) -> bool:
    """Among units such as [°C], [1] is the unit of a ratio."""
    if "[1]" in cells and any(re.fullmatch(rf"\[{UNIT}\]", cell) for cell in cells):
        cells = [cell for cell in cells if cell != "[1]"]
    return any(map(is_value, cells))


def is_moment(cell: str) -> bool:
    return _IS_MOMENT.fullmatch(cell) is not None


def names_a_time(cell: str) -> bool:
    return _TIME_WORD.search(cell) is not None


def is_word(cell: str, words: Words) -> bool:
    """Text that stands for no number."""
    return cell.lower() not in words and not is_value(cell)


def lead(cells: Row) -> str:
    return next(filter(None, cells), "")


def filled(cells: Row) -> int:
    return len(cells) - cells.count("")


def named_width(cells: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    if cells and cells[-1]:
        return len(cells)
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1]), 0)


def is_units(cells: Row) -> bool:
    """Whether most cells are like °C and [kW]. The first is often a caption, or the form of a date."""
    named = [cell for cell in cells[1:] or cells if cell]
    return 2 * sum(bool(_UNIT_CELL.fullmatch(cell)) for cell in named) > len(named) and not has_values(cells)


def is_labelled(cells: Row) -> bool:
    """A comment, or a row that begins with a caption such as "Interval:"."""
    return _LABEL.fullmatch(lead(cells)) is not None


def is_summary(cells: Row, *, totals_only: bool = False) -> bool:
    return (_IS_TOTAL if totals_only else _IS_STATISTIC).fullmatch(lead(cells)) is not None


def share_names(first: Row, second: Row) -> bool:
    """Whether two headers are of one table, which may have gained, lost or moved some columns."""
    one, other = set(first) - {""}, set(second) - {""}
    return min(len(one), len(other)) > 1 and 2 * len(one & other) >= min(len(one), len(other))


def shown(cells: Row) -> str:
    text = ", ".join(filter(None, cells))
    return repr(text if len(text) <= 50 else f"{text[:47]}...")
