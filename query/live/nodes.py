"""The columns of a live episode, and what computes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ..reach import Reach, lifted, reach_of
from ..syntax import selectors_in
from ..views.formula import matches
from ..views.lookup import Lookup

NEXT = "next_"


class Expression:
    """Examined once, for all zones. One that `is_running` goes on from its own last result."""

    def __init__(self, expr: pl.Expr, *, is_running: bool = False) -> None:
        self.expr, self.is_running = expr, is_running
        self.named, self.selectors = list(dict.fromkeys(expr.meta.root_names())), selectors_in(expr)

    @cached_property
    def reach(self) -> Reach:
        return Reach(rows=1) if self.is_running else reach_of(self.expr)

    @cached_property
    def parts(self) -> tuple["Expression", dict[str, tuple["Expression", "Expression"]]]:
        """As `lifted` gives them. A pattern might match the new columns, so an expression with one stays whole."""
        rest, running = (self.expr, {}) if self.selectors or self.is_running else lifted(self.expr)
        found = {name: (Expression(one), Expression(op, is_running=True)) for name, (one, op) in running.items()}
        return Expression(rest) if found else self, found

    def matched(self, columns: Mapping[str, "Node"]) -> list[list[str]]:
        """By pattern. As in a view, one means the step columns if it matches any."""
        if not self.selectors:
            return []
        steps = {name: node.dtype or pl.Float64() for name, node in columns.items()}
        others = {NEXT + name: dtype for name, dtype in steps.items() if name.startswith("obs_")}
        return [matches(one, steps) or matches(one, others | {"step": pl.Int64()}) for one in self.selectors]


class Table:
    """What `join` was given."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.lookup = Lookup.from_text(arguments["table"], arguments["by"])
        self._groups: dict[tuple[Any, ...], int] = {}

    def rows(self, labels: Sequence[Any], count: int, times: Sequence[int] | None, clock: str | None) -> list[Any]:
        """The row of each step, or None."""
        if (key := tuple(labels)) not in self._groups:
            wanted = pl.DataFrame([key], self.lookup.keys.columns, orient="row") if key else pl.DataFrame([0])
            self._groups[key] = int(self.lookup.groups(wanted)[0])
        found = self.lookup.rows(np.full(count, self._groups[key]), None if times is None else np.array(times), clock)
        return [None if row < 0 else row for row in found.tolist()]


@dataclass(eq=False)
class Node:
    """One column, whatever it is called later. Without a `source`, its values must be given."""

    name: str
    dtype: Any = None
    """As in training, where that is known."""
    source: Expression | Table | None = None
    inputs: dict[str, "Node"] = field(default_factory=dict)
    within: "Node | None" = None
    """Numbers the pieces of the episode, if its windows begin anew in each."""
    place: str = ""
    """The number of the call that made it, and its name there. Empty for one that was stored."""
    cause: str = ""
    """Why its source will not do."""
    is_label: bool = False

    @property
    def needs(self) -> list["Node"]:
        return [*self.inputs.values(), *filter(None, [self.within])]

    @property
    def is_tensor(self) -> bool:
        return self.dtype is not None and self.dtype.is_nested()
