"""What a table's cells mean: numbers, words for states and gaps, flags, lists of numbers, or text."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....schema.arrays import Floats
from ....schema.errors import DataError, listing
from ....schema.units import wanted_unit
from ....schema.words import BLANK, mapped_words, word_values
from ...arrays import Array, TextArray
from ...options import Options
from ...questions import Answer, Question, as_flags
from ...reading import Reading
from .numerals import ANY_NUMBER, Numbers, Spelling, decimal_mark, numbers_in, plain_numbers
from .strings import blank_as_null, encoded, first_row, mask_of, pc, text_scalar, tidied, trimmed
from .table import Table, is_string
from .units import NO_UNIT, in_one_unit, unit_rows
from .written import split_units

_PROBED_ROWS = 64
_MOST_WORDS = 12
_MANY_ROWS = 10_000
_CASELESS = str.maketrans("", "", "–—")
_EXACT_FLOATS = 10**15
_WRAPPED = r"^\s*(array\(|tensor\()?[\[(]"


@dataclass
class _Column:
    """Numbers and known words."""

    numbers: Numbers
    words: Floats | None = None
    """What each word stands for, and NaN for the rest."""
    units: pa.Array | None = None


def parse_columns(
    table: Table,
    options: Options,
    reading: Reading,
    *,
    numeric: Collection[str],
    integral: Collection[str] = (),
    observed: Collection[str] = (),
) -> dict[str, Array]:
    """Arrays of a table's text columns, which are taken out of it one by one to free their memory.

    Numbers are float64, so that files agree on a layout however they spell them. Columns in `numeric` must hold
    numbers. Those in `integral` are int64 if written as whole numbers, and those in `observed` may have gaps.
    """
    if table.cut_off:
        raise DataError(f"it is cut short within line {table.cut_off}. Complete that line and end it, or delete it.")
    names = [name for name, column in table.columns.items() if is_string(column.type)]
    words, blanks = word_values(options.values), dict.fromkeys(BLANK, np.nan) | mapped_words(options.values)
    parsed: dict[str, Any] = {}
    units: dict[str, pa.Array] = {}
    spellings: list[Spelling] = []
    for name in names:
        column, must_be_numbers = table.columns[name].cast(pa.string()), name in numeric
        is_truth = _is_truth(column)
        found = None if is_truth else _numbers(table, name, column, words if must_be_numbers else blanks)
        if must_be_numbers and not (found or is_truth or _is_list(column)):
            found = _with_units(table, name, column, words, allows_gaps=name in observed)
        if found and (must_be_numbers or not _has_codes(found.numbers.digits)):
            spellings.append(spelling := found.numbers.spelling)
            if must_be_numbers and (found.units is not None or name in table.units):
                units[name] = _units(found.units, table.units.get(name), len(column))
            # The text goes at once, unless only other columns can tell what its marks mean.
            if spelling.fits and not (len(spelling.fits) == 2 and any(spelling.marked.values())):
                found = _typed(found, spelling.fits[0], name in integral, must_be_numbers)
            parsed[name] = found
        elif is_truth:
            parsed[name] = pc.equal(pc.ascii_lower(trimmed(column)), text_scalar("true")).to_numpy()
        elif must_be_numbers:
            parsed[name] = _lists(table, name, column, words, name in integral)
        else:
            parsed[name] = column
        del table.columns[name], column, found
        _release_memory(table)
    mark = decimal_mark(spellings, table.delimiter, options, reading)
    for name, held in parsed.items():
        if isinstance(held, _Column):
            parsed[name] = _typed(held, mark, name in integral, name in numeric)
        elif isinstance(held, pa.ChunkedArray):
            parsed[name] = _text(held)  # Last, when the other columns' text has been freed.
            del held
            _release_memory(table)
    return parsed | _in_one_unit(parsed, units, options, reading)


def _release_memory(table: Table) -> None:
    """Arrow keeps what was freed for itself, while the numbers need memory from NumPy."""
    if len(table.lines) > _MANY_ROWS:
        pa.default_memory_pool().release_unused()


def _numbers(table: Table, name: str, column: pa.ChunkedArray, words: Mapping[str, float]) -> _Column | None:
    """None if some cell is neither a number nor one of `words`. Each way of writing costs more than the one before."""
    if numbers := numbers_in(column, table, name, plain_only=True):
        return _Column(numbers)
    if _unknown(column[:_PROBED_ROWS], words).any():  # A few rows usually tell text from numbers.
        return None
    digits, meanings = _without_words(column, words)
    numbers = numbers_in(digits, table, name)
    return numbers and _Column(numbers, meanings)


def _with_units(table: Table, name: str, column: Any, words: Mapping[str, float], allows_gaps: bool) -> _Column:
    cells, meanings = _without_words(column, words)
    distinct, codes = encoded(cells)
    digits, units = split_units(distinct)
    if (unknown := (mask_of(distinct.is_valid()) & mask_of(digits.is_null()))[codes]).any():
        raise _not_a_number(table, name, column, unknown, allows_gaps=allows_gaps)
    numbers = numbers_in(pa.chunked_array([digits.take(codes)]), table, name)
    assert numbers is not None
    return _Column(numbers, meanings, units.dictionary_encode().take(codes))


def _units(in_cells: Any, in_header: str | None, count: int) -> pa.Array:
    if in_cells is None:
        return pa.DictionaryArray.from_arrays(np.zeros(count, np.int8), [in_header])
    return in_cells.cast(pa.string()).fill_null(text_scalar(in_header)) if in_header else in_cells


def _in_one_unit(
    parsed: Mapping[str, Any], units: Mapping[str, pa.Array], options: Options, reading: Reading
) -> dict[str, Floats]:
    """Other files of the kind may have a column in another unit, so all are counted before any is asked about."""
    found = {name: unit_rows(parsed[name], units[name]).keys() - {NO_UNIT} for name in units}
    for name, spelt in found.items():
        reading.count(f"units of {name}", dict.fromkeys(spelt, 1))
    result = {}
    for name, spelt in found.items():
        wanted = wanted_unit(name, options.rules.units)
        elsewhere = () if wanted or not spelt else reading.of_kind(f"units of {name}")
        result[name] = in_one_unit(name, parsed[name], units[name], options, elsewhere)
        if spelt:
            reading.fate(f"the unit of {name!r}", wanted or min(spelt))
    return result


def _is_list(column: pa.ChunkedArray) -> bool:
    return first_row(column, _WRAPPED) is not None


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
    return mask_of(pc.invert(pc.match_substring_regex(digits, ANY_NUMBER)))


def _is_truth(column: pa.ChunkedArray) -> bool:
    if not len(column) or column.null_count or column[0].as_py().strip().lower() not in ("true", "false"):
        return False
    return first_row(column, r"(?i)^[\s\pZ]*(true|false)[\s\pZ]*$", matching=False) is None


def _has_codes(digits: Any) -> bool:
    """Whether some cell is like "007", which is a name."""
    suspects = pc.and_(pc.starts_with(digits, "0"), pc.not_equal(digits, text_scalar("0")))
    return bool(pc.any(pc.ascii_is_decimal(digits.filter(suspects))).as_py())


def _typed(column: _Column, mark: str, is_integral: bool, is_measured: bool) -> NDArray[Any]:
    """Whole numbers stay whole where they count something, or are too long for float64."""
    numbers = column.numbers
    values = numbers.settle(mark)
    if column.words is not None:
        values = np.where(np.isnan(column.words), values, column.words)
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
        return blank_as_null(tidied(cells))

    if len(column) < _MANY_ROWS:
        return tidy(column).to_numpy()
    if len(pc.unique(column[:_MANY_ROWS])) > _MANY_ROWS // 2:
        return TextArray.of(pa.chunked_array([tidy(chunk) for chunk in column.chunks]))
    distinct, codes = encoded(column)
    return tidy(distinct).to_numpy(zero_copy_only=False)[codes]


def _lists(table: Table, name: str, column: Any, words: Mapping[str, float], is_integral: bool) -> NDArray[Any]:
    """[rows, values] from cells such as "[0.1, 0.2]", as Python and NumPy print a vector."""
    # No tuple is printed like this: one value has a comma after it, and several have spaces between them.
    amount = r"[\d.,]*\d" if table.delimiter == ";" else r"[\d.]+|\d{1,3}(,\d{3})+\.\d+"
    if (row := first_row(column, rf"^\s*\(({amount})\)\s*$")) is not None:
        raise DataError(
            f"{table.place(row)}: {column[row].as_py()[:40]!r} in column {name!r} may be a negative number, as "
            "accountants write it, or a list. Write negative numbers with a minus, and lists in square brackets."
        )
    if column.null_count or first_row(column, _WRAPPED, matching=False) is not None:
        raise _not_a_number(table, name, column, _unknown(column, words), allows_gaps=False)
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


def _not_a_number(table: Table, name: str, column: Any, unknown: NDArray[np.bool_], *, allows_gaps: bool) -> DataError:
    row = int(np.argmax(unknown))
    word = (column[row].as_py() or "").strip()
    words = pc.unique(trimmed(column.filter(pa.array(unknown))))[: _MOST_WORDS + 1].to_pylist()
    cause = f"{table.place(row)}: {word[:40]!r} in column {name!r} is not a number"
    if not word or any(character.isdigit() for character in word):
        return DataError(f"{cause}. Write it as one, such as -1.5, or leave the column out: {_ignoring(name)}")
    if len(words) > 1:
        cause += f", nor {listing((repr(other[:20]) for other in words[1:]), 4)}"
    advice = f"Give what each word stands for: {as_flags({'values': {word[:40]: 'NUMBER'}})} (values=...)"
    if allows_gaps and len(words) <= _MOST_WORDS and 2 * unknown.sum() < len(unknown):
        return Question(f"{cause}. {advice}; or:", [Answer("each is a sensor gap", values=dict.fromkeys(words))])
    return DataError(f"{cause}. {advice}; or leave the column out: {_ignoring(name)}")


def _ignoring(name: str) -> str:
    return as_flags({"keys": {"ignore": name}})
