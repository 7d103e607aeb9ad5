"""Looking into a polars expression, and rewriting it. All reading and writing of polars' serialised form is here."""

import base64
import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import polars as pl

from ..schema.errors import DataError
from .packing import packed, unpacked

Tree = Any
Place = tuple[Any, Any]
"""A dict or a list in a tree, and a key of it."""

_LEAVES = {"Column", "Selector", "Literal"}
_BRANCHES = {"Agg", "Alias", "AnonymousFunction", "BinaryExpr", "Cast", "Eval", "Explode", "Filter", "Function"}
_BRANCHES |= {"Gather", "KeepName", "Over", "RenameAlias", "Rolling", "Slice", "Sort", "SortBy", "Ternary"}
_NAMED_BY = {"BinaryExpr": "op", "Function": "function"}
_UNREPEATABLE = {"Random", "Sample"}
_OTHER_CODE = re.compile(r"Anonymous|Plugin|Python|Udf|SubPlan|Extension|Object|^Map$|^callback$")
_ARROW = b"\xff" * 4  # How a series begins, and no pickle can.
_SHORTEST_PICKLE = 8  # With the three bytes that polars puts before it.
_STAND_IN = "__operand"


class Operand(NamedTuple):
    expr: pl.Expr
    """It may be a stand-in of the same type, but never for a constant."""
    dtype: Any
    """None if it has no single type."""
    is_constant: bool
    precision: Any = None
    """The type that its values really have, where a rule knows that it is narrower than `dtype`."""


class Operation:
    """One node of an expression, for a rule to change. `words` are polars' names for it, such as Plus."""

    def __init__(self, tree: Tree, operands: list[Operand], empty: pl.LazyFrame) -> None:
        self.tree, self.operands, self.words = tree, operands, words_of(tree)
        self.precision: Any = None
        self.is_changed = False
        self._empty, self._known = empty, None

    @property
    def dtype(self) -> Any:
        if self._known is None:
            self._known = _dtype(self._empty, parsed(self.tree))
        return self._known

    def set_operand(self, number: int, expr: pl.Expr) -> None:
        holder, key = operand_places(self.tree)[number]
        holder[key] = tree_of(expr)
        self.operands[number] = self.operands[number]._replace(expr=expr, dtype=_dtype(self._empty, expr))
        self.is_changed, self._known = True, None

    def become(self, expr: pl.Expr) -> None:
        self.tree, self.operands, self.is_changed, self._known = tree_of(expr), [], True, None


def rewritten(expr: pl.Expr, schema: pl.Schema, rule: Callable[[Operation], None]) -> pl.Expr:
    """With `rule` applied to each operation, innermost first. `expr` itself, if that changes nothing."""
    empty = pl.LazyFrame(schema=schema)
    if (tree := tree_of(expr)) is not None:
        changed = _changed(tree, empty, rule)
        with contextlib.suppress(ValueError):  # The depth is limited.
            return expr if changed is None else parsed(changed)
    if any(_changed(tree, empty, rule) is not None for tree in _trees(expr)):
        raise DataError(
            "This expression needs wider numbers or local times, and it is too deeply nested to be given them, or it "
            "holds a function that cannot be pickled. Compute its parts as columns of their own first."
        )
    return expr


def selectors_in(expr: pl.Expr) -> list[pl.Expr]:
    """The patterns and selectors through which it names columns."""
    found, pending = [], [expr]
    while pending:
        pending += (inputs := (node := pending.pop()).meta.pop())
        if not inputs and node.meta.has_multiple_outputs():
            found.append(node)
    return found


def window_keys(expr: pl.Expr) -> Iterator[list[pl.Expr]]:
    """For each `over` in it, what that groups by."""
    for tree in _trees(expr) if ".over(" in str(expr) else ():
        for holder, key in places([tree]):
            if isinstance(node := holder[key], dict) and "Over" in node:
                yield [parsed(one) for one in node["Over"]["partition_by"]]


def words_in(expr: pl.Expr) -> set[str]:
    """Polars' names for all its operations."""
    return {word for tree in _trees(expr) for holder, key in places([tree]) for word in words_of(holder[key])}


def identity(expr: pl.Expr) -> bytes | None:
    """Equal only for expressions that give equal results. None if it calls other code, or draws random numbers."""
    # The first test spares pickling whatever the function holds.
    if "python_udf" in str(expr) or (tree := tree_of(expr)) is None or words_in(expr) & _UNREPEATABLE:
        return None
    return None if _calls_other_code(tree) else pl.__version__.encode() + expr.meta.serialize()


def stored(expr: pl.Expr) -> str | None:
    """As text, unless it calls other code or draws random numbers."""
    return None if identity(expr) is None else base64.b64encode(expr.meta.serialize()).decode()


def loaded(text: str) -> pl.Expr | None:
    """None if this polars cannot read it, or if it holds code: polars would unpickle that as it reads.

    Polars gets only what has been screened here, written out anew.
    """
    try:
        tree = unpacked(base64.b64decode(text))
        return None if _calls_other_code(tree) else parsed(tree)
    except (ValueError, pl.exceptions.PolarsError):
        return None


def _calls_other_code(tree: Tree) -> bool:
    """By the names of its parts, and by bytes outside a constant, in whichever form a pickle may lie there."""
    pending = [(tree, False)]
    while pending:
        node, is_constant = pending.pop()
        if isinstance(node, dict):
            # Polars also takes a number or bytes for a name.
            if not all(isinstance(name, str) and not _OTHER_CODE.search(name) for name in node):
                return True
            pending += [(inner, is_constant or name == "Literal") for name, inner in node.items()]
        elif isinstance(node, list):
            if not is_constant and len(node) >= _SHORTEST_PICKLE and all(type(item) is int for item in node):
                return True
            pending += [(item, is_constant) for item in node]
        elif isinstance(node, bytes) and not is_constant and not node.startswith(_ARROW):
            return True
    return False


def _changed(tree: Tree, empty: pl.LazyFrame, rule: Callable[[Operation], None]) -> Tree | None:
    """Each finished node gives way to a null of its type, so that finding the next one's type costs the same."""
    root, finished, operands, is_changed = [tree], {}, {}, False
    for holder, key in reversed(list(places(root))):
        node = holder[key]
        inner = [operands[id(place), name] for place, name in operand_places(node)]
        operation = Operation(node, list(inner), empty)
        if inner:
            rule(operation)
        is_changed |= operation.is_changed
        is_constant = all(one.is_constant for one in inner) if inner else "Literal" in operation.words
        holder[key], dtype, expr = operation.tree, operation.dtype, None
        is_replaced = inner and not is_constant and "Alias" not in operation.words  # A struct needs its fields' names.
        if is_replaced and dtype is not None and dtype.base_type() not in (pl.Unknown, pl.Object):
            finished[name := f"{_STAND_IN}{len(finished)}"] = operation.tree
            holder[key] = tree_of(expr := pl.lit(None).cast(dtype).alias(name))
        expr = parsed(holder[key]) if expr is None else expr
        operands[id(holder), key] = Operand(expr, dtype, is_constant, operation.precision)
    if not is_changed:
        return None
    for holder, key in places(root):
        while "Alias" in words_of(holder[key]) and holder[key]["Alias"][1] in finished:
            holder[key] = finished[holder[key]["Alias"][1]]
    return root[0]


def places(root: list[Tree]) -> Iterator[Place]:
    """Of all nodes, each before its operands. A node may be replaced when its place is given out."""
    pending: list[Place] = [(root, 0)]
    while pending:
        yield (place := pending.pop())
        pending += operand_places(place[0][place[1]])


def operand_places(node: Tree) -> list[Place]:
    if not isinstance(node, dict) or node.keys() & _LEAVES:
        return []
    ((kind, content),) = node.items()
    if kind in ("Function", "AnonymousFunction"):
        return [(content["input"], number) for number in range(len(content["input"]))]
    return [(content, 0)] if kind == "Alias" else list(_nodes_in(node))


def _nodes_in(holder: Any) -> Iterator[Place]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if key == "dtype":
            continue
        if value == "Len" or (isinstance(value, dict) and len(value) == 1 and value.keys() <= _LEAVES | _BRANCHES):
            yield holder, key
        elif isinstance(value, dict | list):
            yield from _nodes_in(value)


def words_of(node: Tree) -> set[str]:
    if not isinstance(node, dict):
        return {node}
    ((kind, content),) = node.items()
    words, name = {kind}, content[_NAMED_BY[kind]] if kind in _NAMED_BY else None
    while isinstance(name, dict):
        words |= name.keys()
        name = name.get("options", next(iter(name.values()), None))
    return words | {name} if isinstance(name, str) else words


def _dtype(empty: pl.LazyFrame, expr: pl.Expr) -> Any:
    try:
        dtypes = set(empty.select(expr).collect_schema().dtypes())
    except pl.exceptions.PolarsError:
        return None
    return dtypes.pop() if len(dtypes) == 1 else None


def parsed(tree: Tree) -> pl.Expr:
    return pl.Expr.deserialize(io.BytesIO(packed(tree)))


def tree_of(expr: pl.Expr) -> Tree | None:
    """Polars' binary form is MessagePack. Its JSON has no room for inf."""
    try:
        return unpacked(expr.meta.serialize())
    except (pl.exceptions.PolarsError, ValueError):
        return None


def _trees(expr: pl.Expr) -> Iterator[Tree]:
    """Of the whole, or else of the largest parts that can be written out."""
    pending = [expr]
    while pending:
        if (tree := tree_of(part := pending.pop())) is None:
            pending += part.meta.pop()
        else:
            yield tree
