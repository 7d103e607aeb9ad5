"""`Graph`: a view's calls, done on the names of a live building. It says what each column is computed from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import polars as pl

from ...schema.errors import listing
from ...schema.layout import TIME, Field
from ..calls import Call, Calls
from ..reach import OPERAND
from ..steps import computable, polars_type
from ..syntax import loaded
from ..views.entries import ROLES, TOTAL
from ..views.zones import find_zones, is_one_zone, label_of
from .derivation import UndecidedError
from .nodes import NEXT, Expression, Node, Table
from .zones import zone_in, zones_of_new_building

NEEDS_COLUMNS = "its expression holds a Python function, or this version of polars cannot load it"
_LOOKS_AHEAD = "it depends on more than the steps so far"
_RESTARTS = "in training it began anew at each cut, so it should be derived before the cut"
_PREFIXES = tuple(f"{role}_" for role in ROLES)
_STEP = "step"
ANY_ZONE = object()

Columns = dict[str, Node]


@dataclass
class Lane:
    """The episode of one zone, or of the whole building."""

    columns: Columns
    others: Columns
    """`time`, `step` and labels."""
    zones: dict[str, Any]
    named: Columns = field(default_factory=dict)
    """The last column that had each name."""
    sensors: Columns = field(default_factory=dict)
    """The first stored column that had each name."""
    lacks: dict[str, str] = field(default_factory=dict)
    """Why this building does not have a column that a call would make."""
    last_made: Sequence[Node] = ()
    piece: Node | None = None
    is_cut: bool = False

    def update(self, columns: Columns) -> None:
        new = {name: node for name, node in columns.items() if self.columns.get(name) is not node}
        self.named |= new
        self.sensors = {name: node for name, node in new.items() if not node.place} | self.sensors
        self.columns = dict(sorted(columns.items(), key=lambda item: ROLES.index(item[0].partition("_")[0])))

    @property
    def objectives(self) -> Columns:
        return {name: node for name, node in self.columns.items() if name.startswith("reward_") and name != TOTAL}


class Graph:
    """`zones` has the labels of `unstack` for each lane. A building that is not `known` to the fit has its own
    observations among `stored`, and its `actions` if the user named them; all else is another building's."""

    def __init__(
        self,
        calls: Calls,
        stored: Sequence[Field],
        zones: Sequence[dict[str, Any]],
        *,
        unlike: Collection[str] = (),
        is_known: bool = True,
        actions: Sequence[str] = (),
    ) -> None:
        self._unlike, self._is_known, self._actions = unlike, is_known, actions
        self._sources: dict[Any, Any] = {}
        self._computed: dict[Any, Node] = {}
        self.nodes: list[Node] = []
        """Each comes after all that it needs."""
        self.stored = {one.name: self.add(Node(one.name, dtype_of(one))) for one in stored}
        self.step = self.add(Node(_STEP, pl.Int64()))
        self._others = {_STEP: self.step, TIME: self.add(Node(TIME))}
        self.lanes = [Lane({}, dict(self._others), dict(own)) for own in zones]
        self._is_unstacked = False
        for lane in self.lanes:
            self._change(lane, self.stored, {})
        for number, call in enumerate(calls):
            for lane in self.lanes:
                getattr(self, f"_{call.kind}")(lane, call, number)
            self._is_unstacked |= call.kind == "unstack"

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def _with_columns(self, lane: Lane, call: Call, number: int) -> None:
        sources = {name: self._expression(call, number, name) for name in call.arguments["columns"]}
        self._change(lane, lane.columns, self._made(lane, call, number, sources))

    def _drop(self, lane: Lane, call: Call, number: int) -> None:
        names, globs = set(call.arguments["names"]), call.arguments["globs"]
        gone = {name for name in lane.columns if name in names or any(fnmatchcase(name, glob) for glob in globs)}
        self._change(lane, {name: node for name, node in lane.columns.items() if name not in gone}, {})

    def _rename(self, lane: Lane, call: Call, number: int) -> None:
        mapping = call.arguments["mapping"]
        moved = {old: new for old, new in mapping.items() if new in call.dtypes}
        moved = {old: new for old, new in moved.items() if old.partition("_")[0] != new.partition("_")[0]}
        sources = {new: self._once((number, new), pl.col(old)) for old, new in moved.items() if old in lane.columns}
        kept = {mapping.get(name, name): node for name, node in lane.columns.items() if name not in moved}
        self._change(lane, kept, self._made(lane, call, number, sources))

    def _join(self, lane: Lane, call: Call, number: int) -> None:
        if number not in self._sources:
            self._sources[number] = Table(call.arguments)
        table = self._sources[number]
        names = [*call.arguments["by"], TIME] if table.lookup.clock else call.arguments["by"]
        inputs = {name: self._other(lane, name) for name in names}
        made = {
            name: self._shared(Node(name, _recorded(call, name), table, inputs, place=f"{number} {name}"))
            for name in call.arguments["columns"]
        }
        self._change(lane, lane.columns, made)

    def _unstack(self, lane: Lane, call: Call, number: int) -> None:
        pattern, columns = call.arguments["pattern"], lane.columns
        label, own = label_of(pattern), {}
        zone = lane.zones.get(label)
        if self._is_known and is_one_zone(list(columns), pattern) and not find_zones(list(columns), pattern).own:
            return
        if zone is None and (label not in lane.zones or self._is_known):
            raise UndecidedError(
                f"The tokenizer was fitted on unstack({pattern!r}). Say which {label} this is: put {label!r} into the "
                f"dict for observe, or pass LiveWindow(..., labels={{{label!r}: ...}})."
            )
        if not self._is_known:
            olds = {old: new for renaming in call.arguments["own"].values() for old, new in renaming.items()}
            theirs = {old: node for old, node in columns.items() if old in olds and not old.startswith("obs_")}
            dtypes = {olds[old]: node.dtype for old, node in theirs.items()}
            own = {name: self.add(Node(name, dtype)) for name, dtype in dtypes.items()}
            columns = {name: node for name, node in columns.items() if name not in theirs}
        if zone is not None:
            if self._is_known:
                found = find_zones(list(columns), pattern)
            else:
                found = zones_of_new_building(list(columns), call.arguments, zone, self._actions)
            lane.zones[label] = zone = next(iter(found.own)) if zone is ANY_ZONE else zone_in(found, zone, label)
            renaming = found.renaming(zone)
            columns = {renaming[name]: node for name, node in columns.items() if name in renaming}
        self._change(lane, own | columns, {})

    def _cut(self, lane: Lane, call: Call, number: int) -> None:
        lane.is_cut = True

    def _gaps(self, lane: Lane, call: Call, number: int) -> None:
        """A step that lacks an action or a reward was left out, so the next one began a piece."""
        outcomes = {node.name: node for node in lane.last_made if node.name.startswith(("action_", "reward_"))}
        if not outcomes:
            return
        begins = pl.any_horizontal(pl.col(name).is_null().shift(1, fill_value=False) for name in outcomes)
        count = self._once((number, *outcomes), begins.cast(pl.Int64).cum_sum() + pl.col("__earlier"))
        earlier = lane.piece or self._formula("__earlier", self._once("zero", pl.lit(0, pl.Int64)), {}, None)
        lane.piece = self._formula("__piece", count, outcomes | {"__earlier": earlier}, None)
        first = pl.when(pl.col("__piece").diff().fill_null(1) != 0).then(pl.col(_STEP)).forward_fill()
        inputs = {"__piece": lane.piece, _STEP: self.step}
        lane.others[_STEP] = self._formula("__step", self._once(_STEP, pl.col(_STEP) - first), inputs, None)

    def _change(self, lane: Lane, kept: Columns, made: Columns) -> None:
        """As in a view, `reward_total` stays true to the objectives."""
        before, columns = set(lane.objectives.values()), kept | made
        if [name for name in made if name.startswith("reward_")] == [TOTAL] and kept is lane.columns:
            columns = {name: node for name, node in columns.items() if name not in lane.objectives}
        lane.update(columns)
        if TOTAL not in made and set(lane.objectives.values()) != before:
            lane.update(lane.columns | self._total(lane.objectives))
        lane.last_made = list(made.values())

    def _total(self, terms: Columns) -> Columns:
        if not terms:
            return {}
        total = self._once(tuple(terms), pl.sum_horizontal(pl.col(name).cast(pl.Float64) for name in terms))
        return {TOTAL: self._formula(TOTAL, total, terms, None)}

    def _expression(self, call: Call, number: int, name: str) -> Expression | None:
        if (number, name) not in self._sources:
            text = call.arguments["columns"][name]
            expr = call.functions[name] if name in call.functions else None if text is None else loaded(text)
            self._sources[number, name] = None if expr is None else Expression(expr)
        return self._sources[number, name]

    def _once(self, key: Any, expr: pl.Expr) -> Expression:
        if key not in self._sources:
            self._sources[key] = Expression(expr)
        return self._sources[key]

    def _made(self, lane: Lane, call: Call, number: int, sources: Mapping[str, Expression | None]) -> Columns:
        """As in a view, a building goes without a new column that it cannot compute."""
        made = {}
        for name, source in sources.items():
            node = Node(name, _recorded(call, name), place=f"{number} {name}")
            inputs, absent = self._inputs(lane, source, is_given=name in call.functions) if source else ({}, [])
            if absent:
                node.cause = lane.lacks[name] = f"it needs {listing(absent)}, which this building lacks"
                is_outcome = name.startswith(("action_", "reward_")) and name not in absent
                if name not in lane.columns and not is_outcome:
                    continue
            elif node.place in self._unlike:
                node.cause = f"{_LOOKS_AHEAD}, or on where its episode was cut" if lane.is_cut else _LOOKS_AHEAD
            elif source is None:
                node.cause = NEEDS_COLUMNS
            elif source.reach.furthest > 1:
                node.cause = _LOOKS_AHEAD
            elif lane.is_cut and (_STEP in inputs or (source.reach.is_certain and source.reach.goes_back)):
                node.cause = _RESTARTS
            if source is None or node.cause:
                made[name] = self._shared(node, inputs or lane.columns)
            else:
                made[name] = self._formula(name, source, inputs, lane.piece, node)
        return made

    def _inputs(self, lane: Lane, source: Expression, *, is_given: bool) -> tuple[Columns, list[str]]:
        """And the names that the building lacks. An expression of `columns=` may name extras that the fit never saw."""
        matched = source.matched(lane.columns)
        absent = [str(pattern) for pattern, names in zip(source.selectors, matched, strict=True) if not names]
        inputs = {}
        for name in [*source.named, *(name for names in matched for name in names)]:
            own = name.removeprefix(NEXT) if name.startswith(f"{NEXT}obs_") else name
            if own in lane.columns:
                inputs[name] = lane.columns[own]
            elif not own.startswith(_PREFIXES) or (is_given and own.startswith("extra_")):
                inputs[name] = self._other(lane, name)
            else:
                absent.append(name)
        # Patterns take the columns in the order of the frame.
        return {name: inputs[name] for name in lane.columns if name in inputs and matched} | inputs, absent

    def _other(self, lane: Lane, name: str) -> Node:
        """A label that is first named after `unstack` may differ between the zones."""
        if name not in lane.others:
            owner = lane.others if self._is_unstacked else self._others
            owner[name] = owner.get(name) or self.add(Node(name, is_label=not name.startswith("extra_")))
            lane.others[name] = owner[name]
        return lane.others[name]

    def _formula(
        self, name: str, source: Expression, inputs: Columns, piece: Node | None, like: Node | None = None
    ) -> Node:
        rest, running = source.parts
        inputs = dict(inputs)
        for column, (operand, operation) in running.items():
            values = self._formula(column, operand, {one: inputs[one] for one in operand.named}, piece)
            # A copy, since each step writes the result so far into it.
            carried = self._shared(Node(column, None, self._once((operation,), pl.col(OPERAND)), {OPERAND: values}))
            inputs[column] = self._formula(column, operation, {OPERAND: carried}, piece)
        if running and not name.startswith(("action_", "reward_")):  # Those are missing wherever an input is.
            inputs = {one: inputs[one] for one in rest.named}
        within = piece if rest.reach.is_windowed else None
        return self._shared(replace(like or Node(name), source=rest, inputs=inputs, within=within))

    def _shared(self, node: Node, depends_on: Columns | None = None) -> Node:
        """Zones share what is computed from the same columns."""
        key = node.place, node.source, node.within, *(depends_on or node.inputs).values()
        if key not in self._computed:
            self._computed[key] = self.add(node)
        return self._computed[key]


def dtype_of(stored: Field) -> Any:
    """As expressions get it. None if the fit does not know it."""
    return computable(pl.Series(dtype=polars_type(stored))).dtype if stored.dtype else None


def _recorded(call: Call, name: str) -> Any:
    """Where layouts differ, the expression decides."""
    dtypes = call.dtypes.get(name, [])
    is_plain = len(dtypes) == 1 and (dtypes[0] == "str" or np.dtype(dtypes[0]).kind in "biuf")
    return dtype_of(Field(name, dtypes[0])) if is_plain else None
