"""What a table's cells mean: numbers, words for states and gaps, flags, lists of numbers, or text."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....schema.errors import DataError, listing
from ...arrays import Array, TextArray, key_flag
from ...options import Options
from ..values import BLANK, NO_READING, STATES, mapped_words, without_sentinels
from .numerals import ANY_NUMBER, Cell, Spelling, bare, decimal_mark, plain_numbers, spelling_of
from .strings import FALSE, first_row, first_with, pc, text_scalar, trimmed
from .table import Table, is_string

Floats = NDArray[np.float64]

_PROBED_ROWS = 64
_MANY_ROWS = 10_000
_CASELESS = str.maketrans("", "", "–—")
_EXACT_FLOATS = 10**15


@dataclass
class _Numbers:
    """A column of numbers and known words. `values` is None until the table's decimal mark is known."""

    digits: pa.ChunkedArray | None
    """The cells that are numbers, and null for the rest."""
    spelling: Spelling
    values: Floats | None
    words: Floats | None = None
    """What each word stands for, and NaN for the rest."""

    def settle(self, mark: str) -> Floats:
        if self.values is None or (self.spelling.marked["." if mark == "," else ","] and self.digits is not None):
            self.digits = bare(self.digits, mark)
            self.values = plain_numbers(self.digits)
        assert self.values is not None
        return self.values if self.words is None else np.where(np.isnan(self.words), self.values, self.words)


def parse_columns(
    table: Table, options: Options, *, numeric: Collection[str], integral: Collection[str] = ()
) -> dict[str, Array]:
    """Arrays of a table's text columns, which are taken out of it one by one to free their memory.

    Numbers are float64, so that files agree on a layout however they spell them. Columns in `numeric` must hold
    numbers. Those in `integral` are int64 if written as whole numbers.
    """
    names = [name for name, column in table.columns.items() if is_string(column.type)]
    mapped = mapped_words(options.values)
    words = {True: _words(options), False: dict.fromkeys(BLANK, np.nan) | mapped}
    parsed: dict[str, Any] = {}
    spellings: list[Spelling] = []
    for name in names:
        column, must_be_numbers = table.columns[name].cast(pa.string()), name in numeric
        is_truth = _is_truth(column)
        numbers = None if is_truth else _numbers(table, name, column, words[must_be_numbers])
        if numbers and (must_be_numbers or not _has_codes(numbers)):
            spellings.append(numbers.spelling)
            # The text goes at once, unless only other columns can tell what its marks mean.
            fits, is_marked = numbers.spelling.fits, any(numbers.spelling.marked.values())
            if fits and not (len(fits) == 2 and is_marked):
                numbers = _typed(numbers, fits[0], name in integral, must_be_numbers)
            parsed[name] = numbers
        elif is_truth:
            parsed[name] = pc.equal(pc.ascii_lower(trimmed(column)), text_scalar("true")).to_numpy()
        elif must_be_numbers:
            parsed[name] = _lists(table, name, column, words[True], name in integral)
        else:
            parsed[name] = column
        del table.columns[name], column, numbers
        _release_memory(table)
    mark = decimal_mark(spellings, options.decimal, table.delimiter)
    for name, held in parsed.items():
        if isinstance(held, _Numbers):
            parsed[name] = _typed(held, mark, name in integral, name in numeric)
        elif isinstance(held, pa.ChunkedArray):
            parsed[name] = _text(held)  # Last, when the other columns' text has been freed.
            del held
            _release_memory(table)
    return parsed


def _release_memory(table: Table) -> None:
    """Arrow keeps what was freed for itself, while the numbers need memory from NumPy."""
    if len(table.lines) > _MANY_ROWS:
        pa.default_memory_pool().release_unused()


def to_numbers(table: Table, names: Iterable[str], options: Options) -> dict[str, Floats]:
    """These columns, of any type, as float64 with NaN for a gap. A word that is not known is an error."""
    found = readings(table, names, options)
    for name, (_, unknown) in found.items():
        if unknown.any():
            raise _not_a_number(table, name, table.columns[name].cast(pa.string()), unknown)
    return {name: values for name, (values, _) in found.items()}


def readings(table: Table, names: Iterable[str], options: Options) -> dict[str, tuple[Floats, NDArray[np.bool_]]]:
    """Each column as float64, and which of its cells are words that are not known. Those are NaN."""
    names = list(names)
    words, texts = _words(options), dict[str, _Numbers]()
    values, unknown = dict[str, Floats](), {name: np.zeros(len(table.columns[name]), bool) for name in names}
    for name in names:
        column, kind = table.columns[name], table.columns[name].type
        if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
            raise DataError(f"column {name!r} holds values of type {kind}, not single numbers. Name another.")
        if not is_string(kind):
            values[name] = column.cast(pa.float64(), safe=False).to_numpy()
            continue
        column = column.cast(pa.string())
        if (numbers := _numbers(table, name, column, words)) is None:
            unknown[name] = _unknown(column, words)
            numbers = _numbers(table, name, pc.if_else(pa.array(unknown[name]), None, column), words)
        assert numbers is not None
        texts[name] = numbers
    mark = decimal_mark([numbers.spelling for numbers in texts.values()], options.decimal, table.delimiter)
    values |= {name: numbers.settle(mark) for name, numbers in texts.items()}
    return {name: (without_sentinels(values[name], options.values), unknown[name]) for name in names}


def _words(options: Options) -> dict[str, float]:
    return dict.fromkeys(NO_READING, np.nan) | STATES | mapped_words(options.values)


def _numbers(table: Table, name: str, column: pa.ChunkedArray, words: Mapping[str, float]) -> _Numbers | None:
    """None if some cell is neither a number nor one of `words`. Each way of writing costs more than the one before."""

    def cell(row: int) -> Cell:
        return Cell(name, table.place(row), column[row].as_py().strip())

    def plain(digits: pa.ChunkedArray, meanings: Floats | None) -> _Numbers | None:
        if (values := plain_numbers(digits)) is not None:
            return _Numbers(digits, spelling_of(digits, ".", cell), values, meanings)
        is_comma = first_with(digits, ".") is None and first_with(digits, ",") is not None
        if is_comma and (values := plain_numbers(digits, ",")) is not None:
            spelling = spelling_of(digits, ",", cell)
            return _Numbers(digits, spelling, None if len(spelling.fits) == 2 else values, meanings)
        return None

    if numbers := plain(column, None):
        return numbers
    if _unknown(column[:_PROBED_ROWS], words).any():  # A few rows usually tell text from numbers.
        return None
    digits, meanings = _without_words(column, words)
    if numbers := plain(digits, meanings):
        return numbers
    digits = pc.replace_substring(digits, "−", "-")
    if first_row(digits, ANY_NUMBER, matching=False) is not None:
        return None
    return _Numbers(digits, spelling_of(digits, None, cell), None, meanings)


def _without_words(column: pa.ChunkedArray, words: Mapping[str, float]) -> tuple[pa.ChunkedArray, Floats | None]:
    """The trimmed cells with null for each word, and what the words stand for, unless all are gaps."""
    known, meanings = pa.array(list(words), pa.string()), pa.array(list(words.values()), pa.float64())
    lower = pc.ascii_lower if "".join(words).translate(_CASELESS).isascii() else pc.utf8_lower
    chunks, parts = [], []
    for chunk in column.chunks:
        cells = trimmed(chunk)
        found = pc.index_in(lower(cells), known)
        chunks.append(
            cells if found.null_count == len(found) else pc.if_else(pc.is_null(found), cells, text_scalar(None))
        )
        parts.append(meanings.take(found).to_numpy(zero_copy_only=False))
    is_gaps = all(np.isnan(part).all() for part in parts)
    return pa.chunked_array(chunks, pa.string()), None if is_gaps else np.concatenate(parts)


def _unknown(column: pa.ChunkedArray, words: Mapping[str, float]) -> NDArray[np.bool_]:
    digits = pc.replace_substring(_without_words(column, words)[0], "−", "-")
    return pc.invert(pc.match_substring_regex(digits, ANY_NUMBER)).fill_null(FALSE).to_numpy().astype(bool)


def _is_truth(column: pa.ChunkedArray) -> bool:
    if not len(column) or column.null_count or column[0].as_py().strip().lower() not in ("true", "false"):
        return False
    return first_row(column, r"(?i)^[\s\pZ]*(true|false)[\s\pZ]*$", matching=False) is None


def _has_codes(numbers: _Numbers) -> bool:
    """Whether some cell is like "007", which is a name."""
    digits: Any = numbers.digits
    suspects = pc.and_(pc.starts_with(digits, "0"), pc.not_equal(digits, text_scalar("0")))
    return bool(pc.any(pc.ascii_is_decimal(digits.filter(suspects))).as_py())


def _typed(numbers: _Numbers, mark: str, is_integral: bool, is_measured: bool) -> NDArray[Any]:
    """Whole numbers stay whole where they count something, or are too long for float64."""
    values = numbers.settle(mark)
    if not len(values) or (is_measured and not is_integral) or (values != np.floor(values)).any():
        return values
    if not is_integral and np.abs(values).max() < _EXACT_FLOATS:
        return values
    digits: Any = numbers.digits
    if is_integral and not is_measured and numbers.spelling.marked[mark]:
        # An id or a step number, which some tools write as 1.0.
        digits = pc.replace_substring_regex(digits, r"^(\+?\d+)[.,]0*$", r"\1")
    digits = pc.ascii_ltrim(digits, "+")
    if pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(digits, "-")), min_count=0).as_py():
        if np.abs(values).max() < _EXACT_FLOATS:
            return values.astype(np.int64)
        for kind in () if digits.null_count else (pa.int64(), pa.uint64()):
            try:
                return digits.cast(kind).to_numpy()
            except pa.ArrowInvalid:
                continue
        if is_integral and not is_measured:
            return _text(digits)
    return values


def _text(column: pa.ChunkedArray) -> Any:
    """Where cells repeat, as labels do, equal ones share one Python string. Where they do not, they stay in Arrow."""

    def tidy(cells: Any) -> Any:
        cells = trimmed(cells)
        return pc.if_else(pc.equal(cells, text_scalar("")), text_scalar(None), cells)

    if len(column) < _MANY_ROWS:
        return tidy(column).to_numpy()
    if len(pc.unique(column[:_MANY_ROWS])) > _MANY_ROWS // 2:
        return TextArray.of(pa.chunked_array([tidy(chunk) for chunk in column.chunks]))
    encoded = pc.dictionary_encode(column, null_encoding="encode").chunks
    distinct = tidy(encoded[-1].dictionary).to_numpy(zero_copy_only=False)
    return distinct[np.concatenate([chunk.indices.to_numpy() for chunk in encoded])]


def _lists(table: Table, name: str, column: Any, words: Mapping[str, float], is_integral: bool) -> NDArray[Any]:
    """[rows, values] from cells such as "[0.1, 0.2]", as Python and NumPy print a vector."""
    # No tuple is printed like this: one value has a comma after it, and several have spaces between them.
    amount = r"[\d.,]*\d" if table.delimiter == ";" else r"[\d.]+|\d{1,3}(,\d{3})+\.\d+"
    if (row := first_row(column, rf"^\s*\(({amount})\)\s*$")) is not None:
        raise DataError(
            f"{table.place(row)}: {column[row].as_py()[:40]!r} in column {name!r} may be a negative number, as "
            "accountants write it, or a list. Write negative numbers with a minus, and lists in square brackets."
        )
    wrapped = r"^\s*(array\(|tensor\()?[\[(]"
    if column.null_count or first_row(column, wrapped, matching=False) is not None:
        raise _not_a_number(table, name, column, _unknown(column, words))
    inner = pc.replace_substring_regex(column, r",\s*dtype=[\w.]+|np\.\w+\(|array\(|tensor\(|[\[\](),;]", " ")
    cells = pc.utf8_split_whitespace(trimmed(inner))
    sizes, flat = pc.list_value_length(cells).to_numpy(), pc.list_flatten(cells)
    values = plain_numbers(flat)
    if values is None or (sizes != sizes[0]).any():
        strange = first_row(flat, ANY_NUMBER, matching=False)
        row = int(
            np.argmax(sizes != sizes[0]) if strange is None else np.searchsorted(sizes.cumsum(), strange, "right")
        )
        cause = "is not as long as the first row's list" if strange is None else "is not a list of numbers"
        if "..." in column[row].as_py():
            cause = "was shortened when it was printed, so its values are lost"
        raise DataError(f"{table.place(row)}: {column[row].as_py()[:40]!r} in column {name!r} {cause}. Write it again.")
    is_whole = is_integral and first_row(flat, r"^-?\d{1,15}$", matching=False) is None
    return (values.astype(np.int64) if is_whole else values).reshape(len(column), -1)


def _not_a_number(table: Table, name: str, column: Any, unknown: NDArray[np.bool_]) -> DataError:
    row = int(np.argmax(unknown))
    word = (column[row].as_py() or "").strip()[:40]
    others = [] if re.search(r"\d", word) else pc.unique(trimmed(column.filter(pa.array(unknown))))[1:5].to_pylist()
    nor = f", nor {listing(repr(other[:20]) for other in others)}" if others else ""
    return DataError(
        f"{table.place(row)}: {word!r} in column {name!r} is not a number{nor}. Correct it; or give its value, with "
        f"none for a gap: --value {shlex.quote(word + '=1')} (values={{{word!r}: 1}}); or leave the column out: "
        f"{key_flag('ignore', name)}"
    )
