"""Cells as they were written: a number, perhaps with a unit and a status, or a word."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ....schema.arrays import Floats
from ....schema.errors import DataError
from ....schema.statuses import IN_CELL
from ....schema.units import UNIT
from ...options import Options
from ...reading import Reading
from .numerals import NUMBER, Numbers, decimal_mark, numbers_in
from .strings import blank_as_null, encoded, pc, text_scalar, trimmed
from .table import Table, is_string


@dataclass(frozen=True)
class Cells:
    """One column. `text` and `status` are dictionary arrays, or None if no cell has any."""

    numbers: Floats
    """NaN where the cell is blank or a word."""
    text: pa.Array | None = None
    """The word, or the unit beside the number."""
    status: pa.Array | None = None
    """As Niagara writes it after a value: "{stale}"."""


def readings(table: Table, names: Iterable[str], options: Options, reading: Reading) -> dict[str, Cells]:
    """These columns, of any type, with no word or sentinel mapped."""
    names, found = list(names), dict[str, Cells]()
    texts: dict[str, tuple[Numbers, Any, Any]] = {}
    for name in names:
        column, kind = table.columns[name], table.columns[name].type
        if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
            raise DataError(f"column {name!r} holds values of type {kind}, not single numbers. Name another.")
        if is_string(kind):
            texts[name] = _split(table, name, column.cast(pa.string()))
        else:
            found[name] = Cells(column.cast(pa.float64(), safe=False).to_numpy())
    mark = decimal_mark([numbers.spelling for numbers, _, _ in texts.values()], table.delimiter, options, reading)
    found |= {name: Cells(numbers.settle(mark), text, status) for name, (numbers, text, status) in texts.items()}
    return {name: found[name] for name in names}


def _split(table: Table, name: str, column: pa.ChunkedArray) -> tuple[Numbers, Any, Any]:
    if numbers := numbers_in(column, table, name, plain_only=True):
        return numbers, None, None
    # Readings repeat, so patterns are matched against few cells.
    cells, codes = encoded(column)
    cells = trimmed(cells)
    marked = pc.extract_regex(cells, IN_CELL)
    cells = blank_as_null(pc.coalesce(pc.struct_field(marked, "rest"), cells))
    digits, units = split_units(cells)
    numbers = numbers_in(pa.chunked_array([digits.take(codes)]), table, name)
    assert numbers is not None

    def spread(distinct: Any) -> pa.Array | None:
        return None if distinct.null_count == len(distinct) else distinct.dictionary_encode().take(codes)

    return numbers, spread(pc.if_else(digits.is_null(), cells, units)), spread(pc.struct_field(marked, "status"))


def split_units(cells: Any) -> tuple[Any, Any]:
    """The number and the unit of each trimmed cell, such as "36.5 kW" or "$2". Both are null for a word."""
    cells = pc.replace_substring(cells, "−", "-")
    cells = pc.replace_substring_regex(cells, r"^(-?)([$€£])\s*(.+)$", r"\1\3 \2")
    # 5k and 1.2M are thousands and millions, and no kelvins or metres.
    cells = pc.if_else(pc.match_substring_regex(cells, r"\d[kKM]$"), text_scalar(None), cells)
    parts = pc.extract_regex(cells, rf"^(?P<number>{NUMBER})[\s\pZ]*(?P<unit>{UNIT})?$")
    return pc.struct_field(parts, "number"), blank_as_null(pc.struct_field(parts, "unit"))
