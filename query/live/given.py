"""`columns=`: expressions that the user gives again, or that a tokenizer's view never had."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from ...schema.errors import DataError
from ..calls import Call, Calls
from ..expressions import as_expression
from ..views.columns import check_roles

Given = Sequence[Mapping[str, pl.Expr]]
Columns = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


def given_calls(columns: Columns) -> Given:
    calls = [columns] if isinstance(columns, Mapping) else [] if columns is None else columns
    if not isinstance(calls, Sequence) or not all(isinstance(call, Mapping) for call in calls):
        raise TypeError("columns is the dict that was given to with_columns, or a list of those for several calls.")
    check_roles(name for call in calls for name in call)
    return [{name: _expression(name, value) for name, value in call.items()} for call in calls]


def _expression(name: str, value: Any) -> pl.Expr:
    if not isinstance(value, pl.Expr | str | numbers.Real):
        raise TypeError(f"{name} takes a polars expression or SQL, not a {type(value).__name__}.")
    return as_expression(value) if isinstance(value, pl.Expr | str) else pl.lit(value)


def as_call(functions: Mapping[str, pl.Expr]) -> Call:
    return Call("with_columns", {"columns": dict.fromkeys(functions)}, functions=dict(functions))


def with_given(calls: Calls, given: Given) -> Calls:
    """Each takes the place of the view's expression of its name. Those that have none follow the view's calls."""
    functions = [dict(call.functions) for call in calls]
    stored = [call.arguments["columns"] if call.kind == "with_columns" else {} for call in calls]
    for name in dict.fromkeys(name for call in given for name in call):
        exprs = [call[name] for call in given if name in call]
        places = [number for number, columns in enumerate(stored) if name in columns]
        lacking = [number for number in places if stored[number][name] is None]
        if places and len(exprs) not in (len(places), len(lacking)):
            raise DataError(
                f"The view computes {name} in {len(places)} calls, and columns= has it in {len(exprs)}. Pass a list "
                "with the dict of each call."
            )
        for number, expr in zip(places if len(exprs) == len(places) else lacking, exprs, strict=False):
            functions[number][name] = expr
    made = {name for columns in stored for name in columns}
    further = ({name: expr for name, expr in call.items() if name not in made} for call in given)
    replaced = (replace(call, functions=own) for call, own in zip(calls, functions, strict=True))
    return (*replaced, *(as_call(call) for call in further if call))
