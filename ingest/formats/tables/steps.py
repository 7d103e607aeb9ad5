"""From a table's Arrow columns to the named arrays of its steps."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ....schema.errors import DataError
from ....schema.layout import check_distinct
from ...arrays import Arrays
from ...options import Limits, Options
from ...questions import Question
from ...reading import Reading
from .cells import parse_columns
from .strings import pc
from .table import Table, is_string

_EXACT_FLOATS = 2**53


@contextmanager
def concerning(place: str) -> Iterator[None]:
    """Puts the place before a fault or a question, which then rejects the whole file."""
    try:
        yield
    except Question as question:
        raise Question(f"{place} {question.text}", question.answers) from None
    except DataError as error:
        raise DataError(f"{place} {error}") from None


def check_names(
    names: list[str], options: Options, reading: Reading, *, texts: Container[str] = (), needs_both: bool = False
) -> None:
    """Refuses a table that holds no steps before its rows are read. The refusal offers none of `texts` for a role."""
    if not options.every:
        names = [name for name in names if name]
        offered = names if reading.naming.recognised(names) else [name for name in names if name not in texts]
        reading.naming.check_header(offered or names, options, needs_both=needs_both)
        check_distinct(names)


def content_of(table: Table, options: Options, reading: Reading) -> Table | Arrays:
    """What a format yields. A log keeps its readings as they were written."""
    reading.kind = reading.kind or tuple(table.columns)
    return table if options.every else steps_of(table, options, reading)


def steps_of(table: Table, options: Options, reading: Reading) -> Arrays:
    """The table is used up. Text becomes numbers where it has a role, and in a file that has only text."""
    names = list(table.columns)
    reading.kind = reading.kind or tuple(names)
    roles = reading.naming.roles_if_any(names, is_table=True)
    observed = {*roles.obs.values(), *roles.next_obs.values()}
    counted = {*roles.action.values(), *roles.single.values()}
    numeric = (
        observed | set(roles.reward.values()) | counted - {roles.single.get("episode_id"), roles.single.get("step")}
    )
    if not (roles.obs and roles.action):
        numeric = set()
    elif not table.is_text:
        numeric -= {name for role, name in roles.single.items() if role.endswith("_keys")}
    texts = [name for name in names if is_string(table.columns[name].type) and (table.is_text or name in numeric)]
    text = replace(table, columns={name: table.columns.pop(name) for name in texts})
    arrays = Arrays({}, is_table=True)
    arrays.fields |= parse_columns(text, options, reading, numeric=numeric, integral=counted, observed=observed)
    for name in list(table.columns):
        add_column(arrays, name, table.columns.pop(name))
    arrays.fields = {name: arrays.fields[name] for name in names if name in arrays.fields}
    return arrays


def spread_columns(table: pa.Table, limits: Limits) -> dict[str, pa.ChunkedArray]:
    """The columns, with structs spread out under "parent/child" names."""
    found: list[tuple[str, pa.ChunkedArray]] = []

    def spread(name: str, column: Any, depth: int) -> None:
        limits.check_nesting(depth)
        if pa.types.is_struct(column.type):
            for field, child in zip(column.type, column.flatten(), strict=True):
                spread(f"{name}/{field.name}", child, depth + 1)
        else:
            found.append((name, column))

    for name, column in zip(table.column_names, table.columns, strict=True):
        spread(name, column, 0)
    check_distinct([name for name, _ in found])
    return dict(found)


def add_column(arrays: Arrays, name: str, column: pa.ChunkedArray) -> None:
    try:
        arrays.fields[name] = _to_numpy(column.combine_chunks())
    except DataError as error:
        arrays.unreadable[name] = str(error)
    if pa.types.is_timestamp(column.type) and column.type.tz:
        arrays.zones[name] = column.type.tz
    is_widened = pa.types.is_integer(column.type) and 0 < column.null_count < len(column)
    if is_widened and max(map(abs, pc.min_max(column).as_py().values())) > _EXACT_FLOATS:
        arrays.notes.append(f"{name!r} has gaps, so it is kept as float64, which rounds numbers of over 15 digits")


def _to_numpy(column: Any) -> NDArray[Any]:
    """Nulls among numbers become NaN."""
    types = pa.types
    if isinstance(column, pa.FixedShapeTensorArray):
        return column.to_numpy_ndarray()
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        if column.null_count:
            raise DataError("has null rows. Fill them, or drop those rows.")
        fixed = types.is_fixed_size_list(kind)
        sizes = {kind.list_size} if fixed else set(np.unique(np.diff(column.offsets.to_numpy())).tolist())
        if len(sizes) > 1:
            raise DataError("has rows of different lengths. A table needs one row per step, each of one shape.")
        inner = _to_numpy(column.flatten())
        return inner.reshape(len(column), max(sizes, default=0), *inner.shape[1:])
    if is_string(kind):
        return column.cast(pa.large_string()).to_numpy(zero_copy_only=False)
    if types.is_timestamp(kind) or types.is_date(kind):
        return column.to_numpy(zero_copy_only=False)
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind) or types.is_null(kind):
        widened = column.null_count and not types.is_floating(kind)
        return (column.cast(pa.float64(), safe=False) if widened else column).to_numpy(zero_copy_only=False)
    if types.is_decimal(kind):
        return column.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
    raise DataError(f"holds values of type {kind}. Convert it to numbers.")
