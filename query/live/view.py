"""`LiveView`: the columns of a tokenizer's view, for the steps of a live building as they come."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...schema.arrays import Floats
from ...schema.errors import DataError, listing
from ...schema.layout import TIME, Field, Layout
from ..calls import Calls
from ..views.zones import find_zones, label_of
from .derivation import Match
from .given import Given, with_given
from .graph import ANY_ZONE, NEEDS_COLUMNS, Graph, Lane
from .nodes import Node, Table
from .program import History, Program
from .values import FLOAT, FractionError, is_several, named_type, plain, type_name

LABEL = "label "
"""Before a label's name, it makes a key that no observation has."""

Rows = Mapping[str, Sequence[Any]]
_NO_ROWS: Rows = {}
Keys = tuple[Sequence[str], Sequence[str]]
"""Of a layout's observations and actions."""


class Steps(NamedTuple):
    """An episode so far. Adding to it gives another, so a refused step changes nothing."""

    types: dict[str, str]
    """The keys that each observation has, with the names of their types."""
    is_logged: bool
    """Whether stored actions and rewards come too, once their step is over."""
    total: int = 0
    history: History = []  # noqa: RUF012
    confirmed: dict[str, list[float]] = {}  # noqa: RUF012
    """The last step's actions and rewards, by zone."""


class LiveView:
    """`keys` and `action_keys` are those of the tokens, in the order of one of the `layouts` if they fit one. `unused`
    says which of the keys nothing reads. There is a lane for each zone that `labels` names, or else one. Without
    `action_keys` and `objectives`, it has all that the calls leave."""

    def __init__(
        self,
        match: Match,
        obs_keys: Sequence[str],
        action_keys: Sequence[str] | None,
        objectives: Sequence[str] | None,
        labels: Mapping[str, Any],
        *,
        given: Given = (),
        layouts: Sequence[Keys] = (),
        unused: Callable[[list[str]], Collection[str]] = lambda _: (),
    ) -> None:
        derivation, stored = match.derivation, match.buildings[0].layout
        self.calls = with_given(derivation.calls, given)
        self._clocks = {building.clock for building in match.buildings if building.clock}
        further = {_key(name) for call in self.calls[len(derivation.calls) :] for name in call.made}
        self.own_keys = [key for key in obs_keys if key not in derivation.new_keys]
        """Those of `obs_keys` that the building gives."""
        theirs = set(obs_keys) - set(self.own_keys)
        is_known = set(stored.obs_keys) == set(self.own_keys) or bool(theirs and {*self.own_keys} <= {*stored.obs_keys})
        named, rewards = [f"action_{key}" for key in action_keys or ()], [f"reward_{key}" for key in objectives or ()]
        fields = _stored_fields(stored, None if is_known else self.own_keys, named, rewards, self.calls)
        zones = _zones(self.calls, labels, theirs)
        self.graph = Graph(self.calls, fields, zones, unlike=derivation.unlike, is_known=is_known, actions=named)
        self.lanes = self.graph.lanes
        for lane in self.lanes:
            self._add_lacking(lane, derivation.derived)
        self.keys = _in_order(self._same_keys("obs_"), [obs for obs, _ in layouts], further - set(obs_keys))
        self.action_keys = list(action_keys or ())
        patterns = [call.arguments["pattern"] for call in self.calls if call.kind == "unstack"]
        if action_keys is None or any(find_zones(named, pattern).own for pattern in patterns):
            self.action_keys = _in_order(self._same_keys("action_"), [actions for _, actions in layouts])
        if objectives is None:
            rewards = [name for name in self.lanes[0].columns if name.startswith("reward_")]
        self.outcomes = [*(f"action_{key}" for key in self.action_keys), *rewards]
        for lane in self.lanes:
            lane.columns |= {name: self.graph.add(Node(name)) for name in self.outcomes if name not in lane.columns}
        self.order = [] if self.calls else [*map({key: n for n, key in enumerate(obs_keys)}.__getitem__, self.keys)]
        """Where there are no calls, the place of each key among `obs_keys`."""
        self.is_cut = any(call.kind in ("cut", "gaps") for call in self.calls)
        self.unused = set(unused(self.keys))
        self._observed = {lane.columns[f"obs_{k}"]: k for lane in self.lanes for k in self.keys if k not in self.unused}
        self._readers = [_readers(lane) for lane in self.lanes]
        replaced = {name for call in given for name in call}
        found = (readers[key] for readers in self._readers for key in theirs if key in readers)
        self.preferred = {node for node in found if node.place and node.name not in replaced}
        """The derived columns that the user has put among `obs_keys`."""
        self._plans: dict[Any, tuple[Program, dict[Node, tuple[str, int | None]]]] = {}

    def _add_lacking(self, lane: Lane, derived: Sequence[str]) -> None:
        """What every layout of training had, this building must have too."""
        for name in (name for name in derived if name not in lane.columns):
            node = Node(name, place=name, cause=lane.lacks.get(name, "this building lacks what it was made from"))
            lane.update(lane.columns | {name: self.graph.add(node)})

    def _same_keys(self, prefix: str) -> list[str]:
        found = [
            [_key(name) for name, node in lane.columns.items() if name.startswith(prefix) and not node.is_tensor]
            for lane in self.lanes
        ]
        if odd := {key for keys in found for key in set(keys) ^ set(found[0])}:
            raise DataError(f"Only some of these zones have {listing(sorted(odd))}. Give each kind its own LiveWindow.")
        return found[0]

    def check_expressions(self) -> None:
        """Refuse at once what no observation could make up for."""
        pending, seen = [node for node in self._observed if node not in self.preferred], set[Node]()
        while pending:
            if (node := pending.pop()).cause == NEEDS_COLUMNS:
                raise DataError(
                    f"The tokenizer was fitted on a view that derives {node.name}, and {node.cause}. Pass columns= "
                    "what with_columns was given, or add it to obs_keys and compute it yourself."
                )
            pending += (more := set(node.needs) - seen - self.preferred)
            seen |= more

    def begun(self, now: Mapping[str, Any], *, log_clock: str | None = None) -> Steps:
        """No step yet, of observations like this one. They are the rows of a log if its clock is given."""
        clocks = [log_clock] if log_clock else self._clocks
        nodes = {key: readers[key] for readers in self._readers for key in now if key in readers}
        return Steps({key: type_name(node, now[key], clocks) for key, node in nodes.items()}, bool(log_clock))

    def planned(self, steps: Steps) -> tuple[Program, dict[Node, tuple[str, int | None]]]:
        """And for each column that is offered, its key, and its zone's place if it has values of its own."""
        if (signature := (*steps.types.items(), steps.is_logged)) not in self._plans:
            sources: dict[Node, tuple[str, int | None]] = {}
            for number, readers in enumerate(self._readers):
                own = {node: key for key, node in readers.items() if key in steps.types}
                for node, key in own.items():
                    sources[node] = key, None if node in sources else number
            offered = {node: named_type(node, steps.types[key]) for node, (key, _) in sources.items()}
            outcomes = {lane.columns[name]: name for lane in self.lanes for name in self.outcomes}
            logged = (node for name, node in self.graph.stored.items() if name.startswith(("action_", "reward_")))
            program = Program(
                self.graph.nodes,
                offered=offered | {self.graph.step: self.graph.step.dtype},
                preferred=self.preferred & offered.keys(),
                late={*outcomes, *(logged if steps.is_logged else ())},
                observed=self._observed,
                wanted=[*self._observed, *(node for node, name in outcomes.items() if name.startswith("reward_"))],
            )
            self._plans[signature] = program, sources
        return self._plans[signature]

    def observed(self, steps: Steps, now: Mapping[str, Any], rows: Rows = _NO_ROWS, outcomes: Rows = _NO_ROWS) -> Steps:
        """With one more step, or with a log's `rows`, over the last of which `now` stands."""
        program, sources = self.planned(steps)
        if lacking := [node for node in self._observed if node not in program.dtypes]:
            raise ValueError(self._cannot_observe(program, lacking))
        count, pins = len(rows.get(TIME, [None])), dict[Node, Sequence[Any]]()
        for node, (key, lane) in sources.items():
            is_optional = node not in program.causes and isinstance(node.source, Table)
            if node not in program.places or not (node in program.causes or (is_optional and key in now)):
                continue
            if key not in now and key not in rows:
                raise ValueError(f"The obs lacks {key!r}, which the first one had. A sensor that is out is NaN.")
            pins[node] = rows.get(key, [None])
            if key in now:
                try:
                    value = self._value(key, now[key], node, lane, steps.types[key], program.dtypes[node])
                except FractionError:
                    return self.observed(steps._replace(types=steps.types | {key: FLOAT}), now, rows, outcomes)
                pins[node] = [value] * count if node.is_label else [*pins[node][:-1], value]
        return self.advanced(steps, count, pins, outcomes)

    def _value(self, key: str, value: Any, node: Node, lane: int | None, name: str, dtype: Any) -> Any:
        if lane is not None and node.is_label and node.name in self.lanes[lane].zones:
            return self.lanes[lane].zones[node.name]
        if lane is not None and is_several(value) and not node.is_tensor:
            if len(value) != len(self.lanes):
                raise ValueError(f"{key!r} has {len(value)} values. Give one, or {len(self.lanes)}: one for each zone.")
            value = value[lane]
        return plain(key, value, node, name, dtype)

    def advanced(self, steps: Steps, count: int, pins: Mapping[Node, Sequence[Any]], outcomes: Rows) -> Steps:
        """`outcomes` are stored actions and rewards, up to the last step. What was confirmed stands over them."""
        program, stored = self.planned(steps)[0], self.graph.stored
        pins = {**{stored[name]: values for name, values in outcomes.items() if name in stored}, **pins}
        pins[self.graph.step] = range(steps.total, steps.total + count)
        for name, values in steps.confirmed.items():
            for lane, value in zip(self.lanes, values, strict=True):
                later = pins.get(node := lane.columns[name], [None] * count)[-count:]
                pins[node] = [value, *later]
        history = program.advanced(steps.history, steps.total + count, count, pins)
        return steps._replace(total=steps.total + count, history=history, confirmed={})

    def _cannot_observe(self, program: Program, lacking: list[Node]) -> str:
        if sensors := dict.fromkeys(_key(node.name) for node in lacking if not node.place):
            return f"The obs lacks {listing(sensors)}. Give every key; a sensor that is out is NaN."
        node = min(lacking, key=self.graph.nodes.index)
        name = f"obs_{self._observed[node]}"
        key = name if name in self.lanes[0].sensors else _key(name)
        return f"{name} cannot be computed: {program.causes[node]}. Pass it to observe by name, as {key!r}."

    def values(self, steps: Steps, names: Sequence[str], back: int = 1) -> Floats:
        """[lanes, names] in the last step, or `back` steps from the end. NaN for a gap, and for what nothing reads."""
        places = self.planned(steps)[0].places
        found = [[places.get(lane.columns[name]) for name in names] for lane in self.lanes]
        rows = [[math.nan if place is None else steps.history[place][-back] for place in own] for own in found]
        return np.array(rows, np.float64)

    def why_not_known(self, steps: Steps, name: str) -> str | None:
        """Why this reward must be confirmed. None if the next observation gives it, and empty if it was stored."""
        program = self.planned(steps)[0]
        for node in (lane.columns[name] for lane in self.lanes):
            if node in program.causes and not (steps.is_logged and node in self.graph.stored.values()):
                return program.causes[node] if node.place else ""
        return None

    def saved(self, steps: Steps) -> dict[str, Any]:
        """JSON has no infinity, which a part of an expression may have."""
        history = [[{"": repr(v)} if _is_endless(v) else v for v in own] for own in steps.history]
        return copy.deepcopy(steps._replace(history=history)._asdict())

    def restored(self, saved: Mapping[str, Any]) -> Steps:
        history = [[float(v[""]) if isinstance(v, dict) else v for v in own] for own in saved["history"]]
        steps = Steps(**copy.deepcopy({**saved, "history": []}))._replace(history=history)
        if len(history) != len(self.planned(steps)[0].places):
            raise DataError("The state is of a LiveWindow with other columns. Pass the same columns= as it had.")
        return steps


def _is_endless(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _key(name: str) -> str:
    return name.partition("_")[2]


def _readers(lane: Lane) -> dict[str, Node]:
    """By key, the column that a value of an observation is. A sensor's own name always means the sensor."""
    others = {name: node for name, node in lane.others.items() if name != "step"}
    found = {LABEL + name: node for name, node in others.items()} | others
    found |= {name: node for name, node in lane.named.items() if name.startswith(("obs_", "extra_"))}
    found |= {name: node for name, node in lane.sensors.items() if name.startswith("extra_")}
    return found | {_key(name): node for name, node in (lane.named | lane.sensors).items() if name.startswith("obs_")}


def _stored_fields(
    stored: Layout, obs_keys: Sequence[str] | None, actions: list[str], rewards: list[str], calls: Calls
) -> list[Field]:
    """Those of the most similar building of training, with other `obs_keys` and actions where this one has them."""
    fields, made = {field.name: field for field in stored.fields}, {name for call in calls for name in call.made}
    if obs_keys is not None:
        own = {f"obs_{key}": fields.get(f"obs_{key}", Field(f"obs_{key}", "")) for key in obs_keys}
        fields = own | {name: field for name, field in fields.items() if field.role != "obs" or field.shape}
    if set(actions) - fields.keys() - made and not any(call.kind == "unstack" for call in calls):
        fields = {name: field for name, field in fields.items() if field.role != "action" or name in actions}
    else:
        actions = []
    return [*fields.values(), *(Field(name, "") for name in actions + rewards if name not in fields.keys() | made)]


def _zones(calls: Calls, labels: Mapping[str, Any], view_keys: Collection[str]) -> list[dict[str, Any]]:
    """For each lane, the labels of `unstack`. A user who gives a zone's own columns need not say whose they are."""
    chosen = {}
    for call in (call for call in calls if call.kind == "unstack"):
        if (label := label_of(call.arguments["pattern"])) in labels:
            chosen[label] = labels[label]
        elif any(_key(name) in view_keys for name in call.made):
            chosen[label] = ANY_ZONE
    counts = {len(value) for value in chosen.values() if is_several(value)} or {1}
    if len(counts) > 1 or 0 in counts:
        raise ValueError(f"{listing(chosen)} must name at least one zone, and each of them equally many.")
    lanes = range(counts.pop())
    return [{name: value[lane] if is_several(value) else value for name, value in chosen.items()} for lane in lanes]


def _in_order(keys: list[str], layouts: Sequence[Sequence[str]], optional: Collection[str] = ()) -> list[str]:
    """That of training, if a layout has these keys, or lacks only `optional` ones."""
    alike = [list(own) for own in layouts if set(keys).difference(optional) <= set(own) <= set(keys)]
    return keys if keys in alike or not alike else max(alike, key=len)
