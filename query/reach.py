"""Which other steps an expression needs for one step's value, so that a live episode keeps only those."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from ..schema.layout import TIME
from ..schema.times import DAY, HOUR
from .syntax import Place, Tree, operand_places, parsed, places, tree_of, words_of

ANY_COLUMN = "*"
OPERAND = "__operand"
"""What a running operation reads, once it has been lifted."""

_RUNNING = {"CumSum", "CumProd", "CumMin", "CumMax"}
_OF_ALL_STEPS = {"Agg", "Len", "Interpolate", "InterpolateBy", "Reverse", "Rank"}
_LEAST_WEIGHT = 1e-9  # Of a step in an exponential mean. Float32 keeps nothing of less.
_IS_ELEMENTWISE = 64  # Among the flags of a Python function.


@dataclass
class Reach:
    """It goes back so many `rows`, and `span` microseconds further. Rows are infinite where it needs them all."""

    rows: float = 0
    span: int = 0
    ahead: dict[str, float] = field(default_factory=dict)
    """By column, the latest step that it reads, counted from its own. Patterns count as ANY_COLUMN."""
    furthest: float = 0
    """The latest step that any part of it is computed for."""
    is_certain: bool = True
    """Otherwise it may read later steps than it seems to, and only trying it tells."""

    @property
    def goes_back(self) -> bool:
        return bool(self.rows or self.span)

    @property
    def is_windowed(self) -> bool:
        return self.goes_back or bool(self.furthest)


class _Window(NamedTuple):
    """Of one operation, on its first operand."""

    rows: float = 0
    span: int = 0
    ahead: float = 0
    is_certain: bool = True
    is_closed: bool = False
    """Its operands are computed within it, so their own windows do not count."""


def reach_of(expr: pl.Expr) -> Reach:
    if (tree := tree_of(expr)) is None:
        return Reach(math.inf, is_certain=False)
    reach, varying, pending = Reach(), _varying(tree), [(tree, _Window())]
    while pending:
        node, outer = pending.pop()
        if id(node) not in varying:
            continue
        own = _Window() if outer.is_closed else _window(node, varying)
        rows = math.inf if own.span and outer.span else outer.rows + own.rows
        inner = _Window(rows, outer.span + own.span, outer.ahead + own.ahead, True, outer.is_closed or own.is_closed)
        reach.rows, reach.span = max(reach.rows, inner.rows), max(reach.span, inner.span)
        reach.furthest, reach.is_certain = max(reach.furthest, inner.ahead), reach.is_certain and own.is_certain
        if words_of(node) & {"Column", "Selector"}:
            name = node.get("Column", ANY_COLUMN)
            reach.ahead[name] = max(reach.ahead.get(name, -math.inf), outer.ahead)
        for number, (holder, key) in enumerate(operand_places(node)):
            pending.append((holder[key], inner._replace(ahead=outer.ahead) if number else inner))
    return reach


def lifted(expr: pl.Expr) -> tuple[pl.Expr, dict[str, tuple[pl.Expr, pl.Expr]]]:
    """With a column in the place of each running operation, such as `cum_sum`; and by name, each one's operand and
    the operation on OPERAND. Such an operation needs no earlier step but its own last result."""
    if (tree := tree_of(expr)) is None:
        return expr, {}
    root, varying, found = [tree], _varying(tree), {}
    pending: list[Place] = [(root, 0)]
    while pending:
        holder, key = pending.pop()
        if id(node := holder[key]) not in varying:
            continue
        if _is_running(node):
            inputs = node["Function"]["input"]
            operand, inputs[0] = parsed(inputs[0]), {"Column": OPERAND}
            found[name := f"__running{len(found)}"] = operand, parsed(node)
            holder[key] = {"Column": name}
        elif (own := _window(node, varying)).is_certain and not own.is_closed:
            pending += operand_places(node)
    return parsed(root[0]) if found else expr, found


def _varying(tree: Tree) -> set[int]:
    """The ids of the nodes that are no constants."""
    found = set[int]()
    for holder, key in reversed(list(places([tree]))):
        inner = [id(place[name]) in found for place, name in operand_places(holder[key])]
        if any(inner) or words_of(holder[key]) & {"Column", "Selector", "Len"}:
            found.add(id(holder[key]))
    return found


def _options(node: Tree) -> Any:
    """What a function was given beside its operands."""
    function = node["Function"]["function"] if "Function" in words_of(node) else None
    return next(iter(function.values())) if isinstance(function, dict) else None


def _is_running(node: Tree) -> bool:
    return _options(node) == {"Forward": None} or bool(words_of(node) & _RUNNING and not _options(node)["reverse"])


def _window(node: Tree, varying: set[int]) -> _Window:
    words, options = words_of(node), _options(node)
    operands = [holder[key] for holder, key in operand_places(node)]
    if words & {"Column", "Selector", "Alias", "KeepName", "BinaryExpr", "Cast", "Ternary"}:
        return _Window()
    if words & {"Shift", "ShiftAndFill", "Diff", "PctChange"} and id(operands[1]) not in varying:
        count = pl.select(parsed(operands[1])).item()
        return _Window(max(count, 0), ahead=-count if words & {"Shift", "ShiftAndFill"} else max(-count, 0))
    if "RollingExpr" in words:
        size = options["options"]["window_size"]
        return _Window(size - 1, ahead=size // 2 if options["options"]["center"] else 0)
    if "RollingExprBy" in words:
        return _by(operands[1], options["options"]["window_size"])
    if "Rolling" in words:
        period, offset = node["Rolling"]["period"], node["Rolling"]["offset"]
        if not offset["negative"] or _length(offset) < _length(period):
            return _Window(ahead=math.inf)
        return _by(node["Rolling"]["index_column"], offset)._replace(is_closed=True)
    if "EwmMean" in words and _fades(own := options["options"]):
        return _Window(math.ceil(math.log(_LEAST_WEIGHT) / math.log(max(1 - own["alpha"], _LEAST_WEIGHT))))
    if _is_running(node) or ("Agg" in words and "First" in node["Agg"]):
        return _Window(math.inf)
    if "FillNullWithStrategy" in words and options not in ("Zero", "One"):
        return _Window(options["Forward"]) if "Forward" in options else _Window(ahead=math.inf)
    if words & (_OF_ALL_STEPS | _RUNNING):
        return _Window(ahead=math.inf)
    if _is_elementwise(node, varying):
        return _Window()
    return _Window(math.inf, is_certain=False, is_closed=bool(words & {"Range", "Eval"}))


def _fades(options: dict[str, Any]) -> bool:
    """Whether an exponential mean forgets a step in time, also across a gap."""
    least = options["min_samples" if "min_samples" in options else "min_periods"]  # Polars 2.1 has the second.
    return least <= 1 and not options["ignore_nulls"] and options["alpha"] > _LEAST_WEIGHT


def _by(index: Tree, duration: dict[str, Any]) -> _Window:
    if index == {"Column": "step"}:
        return _Window(duration["nsecs"])
    return _Window(span=_length(duration)) if index == {"Column": TIME} else _Window(math.inf, is_certain=False)


def _length(duration: dict[str, Any]) -> int:
    """At most, in microseconds: the clocks may be put back."""
    days = 31 * duration["months"] + 7 * duration["weeks"] + duration["days"]
    return days * DAY + (2 * HOUR if days else 0) + -(-duration["nsecs"] // 1000)


def _is_elementwise(node: Tree, varying: set[int]) -> bool:
    """Polars is asked about the operation alone, on plain columns."""
    if "AnonymousFunction" in node:
        return bool(node["AnonymousFunction"]["options"]["flags"] & _IS_ELEMENTWISE)
    if "Function" not in node:
        return False
    inputs = [{"Column": OPERAND} if id(one) in varying else one for one in node["Function"]["input"]]
    try:
        return parsed({"Function": node["Function"] | {"input": inputs}}).meta.is_row_separable()
    except pl.exceptions.PolarsError:
        return False
