"""The rules by which a user's expression is made to give what it says. Every expression passes through `mended`.

They see each operation with the types of its operands, so they hold wherever in an expression a value comes from.
"""

import math
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from ..schema.errors import DataError
from .syntax import Operand, Operation, rewritten

VERSION = 1
"""Of these rules. It is part of the key of all that a view caches."""

_ORDERINGS = {"Lt", "LtEq", "Gt", "GtEq", "IsBetween"}
_TESTS = _ORDERINGS | {"Eq", "NotEq", "EqValidity", "NotEqValidity", "IsIn", "Contains", "IndexOf", "SearchSorted"}
_CHOICES = {"Ternary", "Coalesce", "FillNull", "Clip", "MinHorizontal", "MaxHorizontal"}
_ARITHMETIC = {"Plus", "Minus", "Multiply", "Mul", "Pow"}
_NARROW_FLOATS = (pl.Float16, pl.Float32)
_NARROW_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)


def mended(expr: pl.Expr, schema: pl.Schema) -> pl.Expr:
    def mend(operation: Operation) -> None:
        if any(isinstance(operand.dtype, pl.Datetime | pl.Date) for operand in operation.operands):
            _keep_times_local(operation)
        _compare_as_stored(operation)
        _widen_whole_numbers(operation)

    whole = expr.alias("__value")  # So that the result, too, is an operand.
    return expr if (changed := rewritten(whole, schema, mend)) is whole else changed


def element_type(dtype: Any) -> Any:
    while isinstance(dtype, pl.Array | pl.List):
        dtype = dtype.inner
    return pl.Null() if dtype is None else dtype


def _cast(operand: Operand, element: Any) -> pl.Expr:
    """A list or a tensor keeps its shape."""
    if isinstance(operand.dtype, pl.Array):
        return operand.expr.cast(pl.Array(element, operand.dtype.shape))
    return operand.expr.cast(pl.List(element) if isinstance(operand.dtype, pl.List) else element)


def _widen_whole_numbers(operation: Operation) -> None:
    """Polars computes in the operands' own width, which for an hour is 8 bits, and wraps without a word."""
    dtype, is_arithmetic = element_type(operation.dtype), bool(operation.words & _ARITHMETIC)
    is_sum = dtype.is_integer() and not operation.dtype.is_nested() and bool(operation.words & {"Plus", "Minus"})
    for number, operand in enumerate(operation.operands):
        # A result keeps its 128 bits through further sums. Then the cast fails where 64 would have wrapped.
        if operand.precision == pl.Int64 and not is_sum:
            operation.set_operand(number, operand.expr.cast(pl.Int64))
    if not dtype.is_integer() or operation.words & {"Cast", "Alias"}:
        return
    if not is_arithmetic or operation.dtype.is_nested():
        for number, operand in enumerate(operation.operands if dtype in _NARROW_INTEGERS else ()):
            if element_type(operand.dtype) in _NARROW_INTEGERS and not operand.is_constant:
                operation.set_operand(number, _cast(operand, pl.Int64))
        return
    is_huge = any(one.dtype in (pl.UInt64, pl.Int128) and not one.precision for one in operation.operands)
    operation.precision = None if is_huge else pl.Int64
    for number, operand in enumerate(operation.operands[: 1 if "Pow" in operation.words else 2]):
        if operand.dtype != pl.Int128:
            operation.set_operand(number, operand.expr.cast(pl.Int128))


def _compare_as_stored(operation: Operation) -> None:
    """The float32 that was stored for 3.1 is not the float64 3.1, so the other side is rounded as it was."""
    floats = {n: o for n, o in enumerate(operation.operands) if _is_fraction(element_type(o.dtype))}
    precisions = {n: _precision(operand) for n, operand in floats.items()}
    narrow = next((dtype for dtype in _NARROW_FLOATS if dtype in precisions.values()), None)
    if narrow and operation.words & {*_CHOICES, "Cast", "Alias"}:
        is_kept = all(precisions[n] or operand.is_constant for n, operand in floats.items())
        operation.precision = narrow if is_kept else None
    if narrow and operation.words & {"Bin", "Cut"}:  # Edges are no operands, so the value is widened instead.
        operation.set_operand(0, operation.operands[0].expr.cast(narrow).cast(pl.String).cast(pl.Float64))
    if not operation.words & _TESTS:
        return
    for number, operand in floats.items():
        if narrow and element_type(operand.dtype) != narrow:
            operation.set_operand(number, _cast(operand, narrow))
        # Polars takes NaN, as from 0 / 0, to be greater than every number.
        operand = operation.operands[number]
        if operation.words & _ORDERINGS and operand.dtype.is_float() and not _is_given(operand):
            operation.set_operand(number, operand.expr.replace(math.nan, None))


def _is_fraction(dtype: Any) -> bool:
    return dtype.is_float() or dtype.is_decimal()


def _precision(operand: Operand) -> Any:
    dtype = element_type(operand.dtype)
    return operand.precision or (dtype if dtype in _NARROW_FLOATS else None)


def _is_given(operand: Operand) -> bool:
    return operand.is_constant or operand.expr.meta.is_column()


def _keep_times_local(operation: Operation) -> None:
    """Polars casts a zoned time by UTC, takes a date for midnight in UTC, and refuses text and other zones."""
    operands = operation.operands
    times = [operand.dtype for operand in operands if isinstance(operand.dtype, pl.Datetime | pl.Date)]
    zoned = sorted((one for one in operands if _zone(one.dtype)), key=lambda operand: operand.is_constant)
    zone = _zone(zoned[0].dtype) if zoned else None
    if "Strptime" in operation.words and operation.dtype is not None:  # SQL's DATE(time)
        operation.become(_wall(operands[0].expr, zone).cast(operation.dtype))
    elif "Cast" in operation.words:
        if zone and isinstance(operation.dtype, pl.Date | pl.Time | pl.Datetime) and not _zone(operation.dtype):
            operation.set_operand(0, _wall(operands[0].expr, zone))
    elif operation.words & {*_TESTS, *_CHOICES, "Minus"}:
        is_test = bool(operation.words & _TESTS)
        like = zoned[0].dtype if zoned else next((one for one in times if one != pl.Date), times[0])
        for number, operand in enumerate(operands):
            element = element_type(operand.dtype)
            is_other_time = zone and isinstance(element, pl.Datetime | pl.Date) and _zone(element) != zone
            if operand.is_constant and (is_other_time or (is_test and element == pl.String)):
                operation.set_operand(number, _constant(operand, like))
            elif is_other_time and element == operand.dtype:
                operation.set_operand(number, _in_zone(operand.expr, element, str(zone)))


def _zone(dtype: Any) -> str | None:
    return dtype.time_zone if isinstance(dtype, pl.Datetime) else None


def _wall(times: pl.Expr, zone: str | None) -> pl.Expr:
    return times.dt.replace_time_zone(None) if zone else times


def _in_zone(times: pl.Expr, dtype: Any, zone: str) -> pl.Expr:
    """A time that the clocks repeat is the first of the two. One that they skip is an hour later."""
    if _zone(dtype):
        return times.dt.convert_time_zone(zone)
    wall = times.cast(pl.Datetime("us"))
    tries = (wall, wall + pl.duration(hours=1))
    return pl.coalesce(one.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null") for one in tries)


def _constant(operand: Operand, like: Any) -> pl.Expr:
    """A date, text or a list of those, as times that can be compared with those of the type `like`."""
    given = pl.select(operand.expr).to_series()
    values = given[0].to_list() if given.dtype.is_nested() else given.to_list()
    moments = pl.Series([None if value is None else _moment(value, _zone(like)) for value in values])
    is_dates = like == pl.Date and (moments.cast(pl.Date) == moments).all()
    moments = moments.cast(like if is_dates or like != pl.Date else pl.Datetime("us"))
    found = pl.lit(moments.implode() if given.dtype.is_nested() else moments)
    return found.first() if len(given) == 1 else found


def _moment(value: object, zone: str | None) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise DataError(f"{value!r} is not a date. Write it as '2031-03-01' or '2031-03-01 06:00'.") from None
    if moment.tzinfo and not zone:
        raise DataError(f"These times have no zone, so they cannot be compared with {value}. Leave out its offset.")
    return (moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))).astimezone(UTC) if zone else moment
