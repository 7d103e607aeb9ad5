"""Looking into a polars expression, and mending two things in it. All use of polars' serialised form is here."""

import contextlib
import io
import json
from collections.abc import Callable
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from ..schema.errors import DataError

_Node = dict[str, Any]
_TIMES = ("time", "start_time", "end_time")
_COMPARISONS = ("Eq", "NotEq", "Lt", "LtEq", "Gt", "GtEq")


def selectors_in(expr: pl.Expr) -> list[pl.Expr]:
    """The patterns and selectors through which it names columns."""
    found, pending = [], [expr]
    while pending:
        pending += (inputs := (node := pending.pop()).meta.pop())
        if not inputs and node.meta.has_multiple_outputs():
            found.append(node)
    return found


def identity(expr: pl.Expr) -> bytes | None:
    """Equal only for expressions that give equal results. None if it calls other code, or draws random numbers."""
    return None if _tree(expr) is None else pl.__version__.encode() + expr.meta.serialize()


def with_wide_aggregates(expr: pl.Expr, schema: pl.Schema) -> pl.Expr | None:
    """With float32 cast to float64 where it enters a sum, mean or spread. None if that cannot be done.

    Widening the columns instead would break `x == 0.1`, which compares in the column's dtype.
    """

    def widen(node: _Node) -> None:
        for name in node.get("Agg", {}).keys() & {"Sum", "Mean", "Std", "Var"}:
            holder, place = (node["Agg"], name) if name in ("Sum", "Mean") else (node["Agg"][name], 0)
            operand = _parsed(holder[place])
            if pl.LazyFrame(schema=schema).select(operand).collect_schema().dtypes()[0] in (pl.Float16, pl.Float32):
                holder[place] = _tree(operand.cast(pl.Float64))

    return _rewritten(expr, widen)


def with_local_dates(expr: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """With a date that is compared to a clock's time read in that clock's zone, also where it is text.

    Polars refuses text there, and takes a plain date for midnight in UTC.
    """
    clocks = {n: dtype for n in _TIMES if isinstance(dtype := schema.get(n), pl.Datetime)}

    def localise(node: _Node) -> None:
        if node.get("BinaryExpr", {}).get("op") in _COMPARISONS:
            holder, places = node["BinaryExpr"], ("left", "right")
        elif "IsBetween" in str(node.get("Function", {}).get("function")):
            holder, places = node["Function"]["input"], (0, 1, 2)
        else:
            return
        operands = {place: _parsed(holder[place]) for place in places}
        columns = [operand.meta.output_name() for operand in operands.values() if operand.meta.is_column()]
        if dtype := next((clocks[name] for name in columns if name in clocks), None):
            for place, operand in operands.items():
                if not operand.meta.root_names() and isinstance(value := pl.select(operand).item(), str | date):
                    holder[place] = _tree(pl.lit(_in_zone(value, dtype.time_zone)).cast(dtype))

    rewritten = _rewritten(expr, localise) if clocks.keys() & expr.meta.root_names() else None
    return expr if rewritten is None else rewritten


def _in_zone(value: str | date, zone: str | None) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise DataError(f"{value!r} is not a date. Write it as '2031-03-01' or '2031-03-01 06:00'.") from None
    if moment.tzinfo and not zone:
        raise DataError(f"These times have no zone, so they cannot be compared with {value}. Leave out its offset.")
    return moment if moment.tzinfo or not zone else moment.replace(tzinfo=ZoneInfo(zone))


def _rewritten(expr: pl.Expr, change: Callable[[_Node], None]) -> pl.Expr | None:
    """With `change` made to each node, innermost first. None where polars cannot write it out and read it back."""

    def copied(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(copied, node)) if isinstance(node, list) else node
        change(node := {name: copied(inner) for name, inner in node.items()})
        return node

    with contextlib.suppress(pl.exceptions.PolarsError, LookupError):
        if (tree := _tree(expr)) is not None:
            return expr if (changed := copied(tree)) == tree else _parsed(changed)
    return None


def _parsed(node: Any) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")


def _tree(expr: pl.Expr) -> Any:
    """Polars' own description. Outside a literal, a list of bytes in it is a pickled function."""
    if "python_udf" in str(expr):  # Spares pickling whatever the function holds.
        return None
    try:
        tree = json.loads(expr.meta.serialize(format="json"))
    except (pl.exceptions.PolarsError, ImportError, RecursionError):
        return None
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            if node.keys() & {"AnonymousFunction", "FfiPlugin", "Random"}:
                return None
            pending += [inner for name, inner in node.items() if name != "Literal"]
        elif isinstance(node, list):
            if len(node) > 16 and isinstance(node[0], int):
                return None
            pending += node
    return tree
