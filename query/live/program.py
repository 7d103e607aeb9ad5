"""`Program`: which columns of a graph can be computed from what is given, and computing them as steps come."""

import contextlib
import math
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from ...schema.errors import DataError, listing
from ...schema.layout import DURATION, NAIVE, TIME
from ..expressions import explained, warn
from ..mending import mended
from ..reach import ANY_COLUMN, OPERAND
from ..steps import computable
from ..views.derive import storable
from .nodes import NEXT, Expression, Node, Table

History = list[list[Any]]
"""For each column of a program, its last values. None is a gap, and times are whole numbers."""

_SHORT = 8  # Expressions that go back no further share a query, which costs more than their rows do.


class FailedError(DataError):
    """Polars could not evaluate one of these `nodes`."""

    def __init__(self, text: str, nodes: list[Node]) -> None:
        super().__init__(text)
        self.nodes = nodes


class Program:
    """A column that is `offered` with each observation is taken if it is `preferred`, or cannot be computed. Those
    that are `late` come once their step is over. Only what the `wanted` ones need is computed."""

    def __init__(
        self,
        nodes: Sequence[Node],
        *,
        offered: Mapping[Node, Any],
        preferred: Collection[Node],
        late: Collection[Node],
        observed: Collection[Node],
        wanted: Iterable[Node],
    ) -> None:
        self.causes: dict[Node, str] = {}
        """Why each other column cannot be computed."""
        self.dtypes: dict[Node, Any] = {}
        """Of all that are there."""
        self._lags: dict[Node, float] = {}
        self._mended: dict[tuple[Expression, str], tuple[pl.Expr, Any]] = {}
        self._exprs: dict[Node, pl.Expr] = {}
        for node in nodes:
            cause = "it is given" if node in preferred else self._obstacle(node, is_observed=node in observed)
            if cause:
                self.causes[node] = cause
            if cause and node in offered:
                self._lags[node], self.dtypes[node] = 0, offered[node]
            elif cause and node in late:
                self._lags[node], self.dtypes[node] = 1, node.dtype or pl.Float64()
        needed = {node for node in wanted if node in self.dtypes}
        for node in reversed(nodes):
            needed.update(node.needs if node in needed and node not in self.causes else ())
        self.places = {node: place for place, node in enumerate(node for node in nodes if node in needed)}
        self.computed = [node for node in self.places if node not in self.causes]
        self.given = [node for node in self.places if node in self.causes]
        self._queries = self._grouped()

    def _obstacle(self, node: Node, *, is_observed: bool) -> str:
        """Empty if it can be computed. Its lag is 1 if that takes its own step's action, or the next observation."""
        if node.source is None:
            return node.cause or "it is stored"
        if absent := [one for one in node.needs if one not in self.dtypes]:
            return self._lack(absent[0])
        lag = self._lag(node, node.source) if isinstance(node.source, Expression) else 0
        if lag > (0 if is_observed else 1):
            return "it depends on more than the steps so far"
        try:
            self.dtypes[node] = self._prepared(node)
        except DataError as error:
            return f"it fails on these columns ({error})"
        self._lags[node] = lag
        return ""

    def _lack(self, node: Node) -> str:
        if node.name.startswith("__"):
            return self.causes[node]
        if node.name.startswith(("action_", "reward_")):
            return f"it needs the stored {node.name}, and confirm takes the view's"
        return f"it needs {node.name}, which observe must be given by name"

    def _lag(self, node: Node, source: Expression) -> float:
        ahead = source.reach.ahead
        lags = [
            self._lags[one] + name.startswith(f"{NEXT}obs_") + ahead.get(name, ahead.get(ANY_COLUMN, 0))
            for name, one in node.inputs.items()
        ]
        return max([source.reach.furthest, *lags])

    def _prepared(self, node: Node) -> Any:
        """Its dtype. Zones share the work."""
        if not isinstance(source := node.source, Expression):
            assert source is not None
            return node.dtype or computable(source.lookup.values[node.name].clear()).dtype
        schema = pl.Schema({name: self.dtypes[one] for name, one in node.inputs.items()})
        if (key := (source, str(schema))) not in self._mended:
            self._mended[key] = _typed(node, source, schema)
        self._exprs[node], dtype = self._mended[key]
        return dtype

    def _grouped(self) -> list["_Query | _Join"]:
        """In an order in which each has its inputs."""
        depths, alike = dict.fromkeys(self.given, 0), dict[Any, list[Node]]()
        for node in self.computed:
            depths[node] = 1 + max((depths[one] for one in node.needs), default=0)
            alike.setdefault((depths[node], id(self._exprs.get(node, node))), []).append(node)
        found: list[_Query | _Join] = []
        for depth in sorted({depth for depth, _ in alike}):
            queries = list[_Query]()
            for nodes in (nodes for (own, _), nodes in alike.items() if own == depth):
                if isinstance(source := nodes[0].source, Expression):
                    new = _Query.of(self, source, self._exprs[nodes[0]], nodes)
                    if not any(query.absorbs(new) for query in queries[-_SHORT:]):
                        queries.append(new)
                elif source is not None:
                    found.append(_Join(self, source, nodes[0]))
            found += queries
        return found

    def advanced(self, history: History, total: int, count: int, pins: Mapping[Node, Sequence[Any]]) -> History:
        """With `count` more steps, which makes `total`. `pins` are values up to the last step, and those of them that
        are not None stand. The step before the new ones is computed again, now that it is over."""
        longer = [values + [None] * count for values in history or [[]] * len(self.places)]
        kept = [2] * len(longer)

        def pin(nodes: Iterable[Node]) -> None:
            for node in nodes:
                values = longer[self.places[node]]
                for back, value in zip(range(1, len(values) + 1), reversed(pins.get(node, ())), strict=False):
                    if value is not None:
                        values[-back] = value

        pin(self.given)
        for query in self._queries:
            rows = query.run(longer, total, count, pins)
            pin(query.nodes)
            for place in query.read:
                kept[place] = max(kept[place], rows)
        return [values[-max(rows, count + 1) :] for values, rows in zip(longer, kept, strict=True)]


def _typed(node: Node, source: Expression, schema: pl.Schema) -> tuple[pl.Expr, Any]:
    """The mended expression, and the dtype that later expressions get its values in."""
    with explained(schema.names()):
        expr, dtype = mended(source.expr, schema), pl.Float64()
        # A Python function may not tell its type.
        with contextlib.nullcontext() if source.reach.is_certain else contextlib.suppress(pl.exceptions.PolarsError):
            dtype = pl.LazyFrame(schema=schema).select(expr).collect_schema().dtypes()[0]
    dtype = pl.Int64() if dtype == pl.Int128 else pl.Float64() if isinstance(dtype, pl.Unknown) else dtype
    if node.place:
        dtype = computable(storable(node.name.partition("_")[0], pl.Series(dtype=dtype), node.name)).dtype
    # Whole numbers stay so only if this building's are whole too.
    is_recorded = node.dtype and not dtype.is_nested() and (node.dtype.is_float() or not dtype.is_float())
    return expr, node.dtype if is_recorded else dtype


def clock_of(dtype: Any) -> str:
    return DURATION if dtype == pl.Duration else dtype.time_zone or NAIVE


def series_of(name: str, values: list[Any], dtype: Any) -> pl.Series:
    if dtype.is_temporal():
        return pl.Series(name, values, pl.Int64).cast(dtype)
    return pl.Series(name, values, dtype, strict=False)


def values_of(series: pl.Series) -> list[Any]:
    return (series.to_physical() if series.dtype.is_temporal() else series).to_list()


@dataclass
class _Query:
    """Expressions that are evaluated together, on the last steps of several zones. Lists have a place for each."""

    dtypes: Mapping[Node, Any]
    places: Mapping[Node, int]
    inputs: dict[str, list[Node]]
    within: list[Node | None]
    outputs: list[tuple[Expression, pl.Expr, list[Node]]]
    rows: float
    span: int
    nodes: list[Node] = field(default_factory=list)
    read: set[int] = field(default_factory=set)

    @staticmethod
    def of(program: Program, source: Expression, expr: pl.Expr, nodes: list[Node]) -> "_Query":
        inputs = {name: [node.inputs[name] for node in nodes] for name in nodes[0].inputs}
        read = {program.places[one] for node in nodes for one in node.needs}
        window = source.reach.rows, source.reach.span
        within, outputs = [node.within for node in nodes], [(source, expr, nodes)]
        return _Query(program.dtypes, program.places, inputs, within, outputs, *window, list(nodes), read)

    def absorbs(self, other: "_Query") -> bool:
        """Unless a name would mean two columns, a pattern would match others, or a short window would grow long."""
        sources = self.outputs[0][0], other.outputs[0][0]
        is_short = max(self.rows, other.rows) <= _SHORT and not (self.span or other.span)
        if (
            any(source.selectors or source.is_running for source in sources)
            or self.within != other.within
            or not (is_short or (self.rows, self.span) == (other.rows, other.span))
            or any(self.inputs.get(name, nodes) != nodes for name, nodes in other.inputs.items())
        ):
            return False
        self.inputs, self.rows, self.read = (
            self.inputs | other.inputs,
            max(self.rows, other.rows),
            self.read | other.read,
        )
        self.outputs, self.nodes = self.outputs + other.outputs, self.nodes + other.nodes
        return True

    def run(self, history: History, total: int, count: int, pins: object) -> int:
        """Returns how many steps it has read."""
        fresh = min(count + 1, total)
        rows = self._rows(history, total, fresh)
        columns = {name: self._column(history, name, nodes, rows) for name, nodes in self.inputs.items()}
        result = self._evaluated(history, columns, rows)
        for (source, _, nodes), series in zip(self.outputs, result, strict=True):
            first = nodes[0]
            if first.place:
                series = storable(first.name.partition("_")[0], series, first.name)
            dtype = self.dtypes[first]
            is_exact = source.is_running and dtype.is_float()  # A sum goes on from all its digits.
            values = values_of(series if series.dtype == dtype or is_exact else series.cast(dtype, strict=False))
            if dtype.is_float() and not first.name.startswith("__"):
                values = [value if value is not None and math.isfinite(value) else None for value in values]
            for lane, node in enumerate(nodes):
                own = values[last := slice((lane + 1) * rows - fresh, (lane + 1) * rows)]
                if node.name.startswith(("action_", "reward_")):
                    ends = [columns[name][last] for name in node.inputs if not name.startswith("__")]
                    own = [None if None in step else step[0] for step in zip(own, *ends, strict=True)]
                history[self.places[node]][-fresh:] = own
                if source.is_running and rows > 1:
                    self._carry(history, node, values[lane * rows : (lane + 1) * rows - 1])
        return rows

    def _rows(self, history: History, total: int, fresh: int) -> int:
        rows = int(min(fresh + self.rows, total))
        if not self.span:
            return rows
        times = history[self.places[self.inputs[TIME][0]]]
        earliest = bisect_left(times, times[-min(rows, len(times))] - self.span)
        return int(min(len(times) - earliest + self.rows, len(times)))

    def _column(self, history: History, name: str, nodes: list[Node], rows: int) -> list[Any]:
        values = []
        for node in nodes:
            own = history[self.places[node]][-rows:]
            values += [*own[1:], None] if name.startswith(f"{NEXT}obs_") else own
        return values

    def _evaluated(self, history: History, columns: dict[str, list[Any]], rows: int) -> list[pl.Series]:
        lanes, dtypes = len(self.within), {name: self.dtypes[nodes[0]] for name, nodes in self.inputs.items()}
        if self.outputs[0][0].is_running:
            own = self.dtypes[self.nodes[0]]
            dtypes[OPERAND] = pl.Float64() if own.is_float() else own
        owners = np.repeat(np.arange(lanes) << 40, rows)
        if pieces := [history[self.places[node]][-rows:] for node in self.within if node]:
            owners += np.concatenate(pieces)
        frame = pl.DataFrame([series_of(name, values, dtypes[name]) for name, values in columns.items()] or [owners])
        exprs = []
        for number, (source, expr, _) in enumerate(self.outputs):
            is_apart = source.reach.is_windowed and owners[0] != owners[-1]
            exprs.append((expr.over(pl.lit(pl.Series(owners))) if is_apart else expr).alias(f"__{number}"))
        try:
            with explained(frame.columns):
                lazy = frame.lazy().with_columns(exprs)
                result = lazy.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
        except DataError as error:
            doubtful = [nodes[0] for source, _, nodes in self.outputs if not source.reach.is_certain] or self.nodes
            raise FailedError(f"{listing(dict.fromkeys(node.name for node in doubtful))}: {error}", doubtful) from None
        return result.get_columns()[frame.width :]

    def _carry(self, history: History, node: Node, finished: list[Any]) -> None:
        """The last finished step's operand becomes the result so far, for the next step to go on from."""
        if node.within:
            pieces = history[self.places[node.within]][-len(finished) - 1 : -1]
            finished = finished[pieces.index(pieces[-1]) :]
        history[self.places[node.inputs[OPERAND]]][-2] = next((v for v in reversed(finished) if v is not None), None)


class _Join:
    """One column of a table."""

    def __init__(self, program: Program, table: Table, node: Node) -> None:
        self._table, self._node, self._places, self.nodes = table, node, program.places, [node]
        self._values = table.lookup.values[node.name].cast(program.dtypes[node], strict=False)
        self._clock = clock_of(program.dtypes[node.inputs[TIME]]) if TIME in node.inputs else None
        self.read, self._has_warned = set[int](), False

    def run(self, history: History, total: int, count: int, pins: Mapping[Node, Sequence[Any]]) -> int:
        inputs = {name: history[self._places[node]][-count:] for name, node in self._node.inputs.items()}
        times, name = inputs.pop(TIME, None), self._node.name
        rows = self._table.rows([values[-1] for values in inputs.values()], count, times, self._clock)
        found = computable(self._values.gather(pl.Series(rows, dtype=pl.Int64)))
        history[self._places[self._node]][-count:] = values_of(found)
        if rows[-1] is None and self._node not in pins and not self._has_warned:
            self._has_warned = True
            warn(f"The table that was joined has no row for this step, so {name} is a gap. Pass it to observe by name.")
        return 0
