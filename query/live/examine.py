"""What a fit learns of its view: the derivations, with their probes, and the columns that cannot be the same live."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...schema.arrays import Indices
from ...schema.format.logs import Log
from ...schema.format.segments import END_TIME, START_TIME
from ...schema.layout import TIME, Layout
from ..calls import Calls
from ..logs import logs_of
from ..parts import Derived, Part
from ..selection import Selection
from ..steps import as_series, computable
from ..stored import stored_ids
from .derivation import Building, Derivation, Probe
from .graph import NEEDS_COLUMNS
from .nodes import Expression, Node
from .probes import between, differing, replayed, view_for
from .program import FailedError, Program, values_of
from .values import CLOCK, type_name
from .view import LABEL, LiveView, Steps

_MOST_BUILDINGS, _MOST_STEPS, _MOMENTS = 3, 512, 8
_PROBE_STEPS = range(12, 200)


class Examined(NamedTuple):
    derivations: tuple[Derivation, ...]
    asked: dict[str, str]
    """The observations that must be given by name, and why."""


def examined(selection: Selection) -> Examined:
    logs, derivations, asked = logs_of(selection), [], dict[str, str]()
    groups = _groups(selection, logs)
    are_several = sum(len(own) for _, own in groups) > 1
    for calls, own in groups:
        buildings = [_building(selection, calls, *one, with_labels=are_several) for one in own]
        derivation = Derivation(calls, buildings, _derived([part for parts, _ in own for part in parts]))
        is_computed = any(call.dtypes for call in calls)
        for number in range(0, len(own), -(-len(own) // _MOST_BUILDINGS)) if is_computed else ():
            for place, part in enumerate(_samples(own[number][0])):
                labels = selection.ordered[int(part.chosen[0])].select(selection.labels).to_dicts() or [{}]
                derivation, view, probe = _tried(derivation, number, part, labels[0])
                if not place and probe.expected:
                    derivation.probes.append(_shortened(view, probe, int(part.before[0])))
                asked |= _asked(view, probe, is_logged=bool(buildings[number].log))
        derivations.append(replace(derivation, calls=tuple(replace(call, functions={}) for call in calls)))
    return Examined(tuple(derivations), asked)


def _groups(selection: Selection, logs: list[Log]) -> list[tuple[Calls, list[tuple[list[Part], Log | None]]]]:
    """By their calls, and then by what was stored."""
    chains = {id(part.calls): part.calls for part in selection.parts}
    texts = {key: json.dumps([call.to_json() for call in calls]) for key, calls in chains.items()}
    numbers = {name: number for number, log in enumerate(logs) for name in log.ids}
    ids = stored_ids(selection.parts) if logs else ()
    owners = np.array([numbers.get(name, -1) for name in ids]) if logs else np.full(len(selection.rows), -1)
    found: dict[str, dict[tuple[str, str | None, int], list[Part]]] = {}
    for part in selection.parts:
        for owner in np.unique(owners[part.chosen]).tolist():
            members = np.flatnonzero(owners[part.chosen] == owner)
            key = part.stored.id if part.calls or owner >= 0 else "", part.segment.clock, owner
            alike = found.setdefault(texts[id(part.calls)], {}).setdefault(key, [])
            alike.append(part.take(members, part.chosen[members]))
    groups = [[(parts, None if key[2] < 0 else logs[key[2]]) for key, parts in own.items()] for own in found.values()]
    return [(own[0][0][0].calls, own) for own in groups]


def _building(selection: Selection, calls: Calls, parts: list[Part], log: Log | None, *, with_labels: bool) -> Building:
    clock, interval, labels = parts[0].segment.clock, None, {}
    rows = selection.ordered[np.concatenate([part.chosen for part in parts])]
    if clock and calls and len(longer := rows.filter(pl.col("length") > 1)):
        interval = int(np.median(((longer[END_TIME] - longer[START_TIME]) / (longer["length"] - 1)).to_numpy()))
    if with_labels:
        labels = {name: rows[name][0] for name in selection.labels if rows[name].count() and rows[name].n_unique() == 1}
    layout = parts[0].stored if calls or log else Layout(())
    return Building(layout, clock or None, interval, log and replace(log, ids=[]), labels)


def _derived(parts: Sequence[Part]) -> list[str]:
    layouts = {part.layout.id: part for part in parts}.values()
    found = [[f.name for f in p.layout.scalars("obs") if isinstance(p.origin(f.name), Derived)] for p in layouts]
    everywhere = set(found[0]).intersection(*found)
    return [name for name in found[0] if name in everywhere]


def _samples(parts: Sequence[Part]) -> Iterator[Part]:
    """The beginning of the longest episode among the earliest, and that of a piece which begins later."""
    owners = np.repeat(np.arange(len(parts)), [len(part.rows) for part in parts])
    before, lengths = (np.concatenate([getattr(part, name) for part in parts]) for name in ("before", "lengths"))
    order = np.lexsort((-lengths, before))
    for row in [order[0], *order[before[order] > before[order[0]]][:1]]:
        part, member = parts[int(owners[row])], np.array([row - np.searchsorted(owners, owners[row])])
        one = part.take(member, part.chosen[member])
        yield replace(one, lengths=np.minimum(one.lengths, _MOST_STEPS))


def _tried(
    derivation: Derivation, building: int, part: Part, labels: Mapping[str, Any]
) -> tuple[Derivation, LiveView, Probe]:
    """With each expression marked that gives otherwise step by step than it gave in the view."""
    while True:
        view = view_for(derivation, building, labels, [])
        probe = _probe(view, building, part, labels)
        program, columns = view.planned(Steps(probe.types, is_logged=True))[0], view.lanes[0].columns
        stops = _stops(program, probe, int(part.before[0]))
        try:
            wrong = {columns[name] for stop in stops for name in differing(view, between(probe, 0, stop))}
        except FailedError as error:
            wrong = {node for node in (*error.nodes, *_following(program.computed, set(error.nodes))) if node.place}
        if not wrong:
            return derivation, view, probe
        first = wrong - _following(program.computed, wrong)
        derivation = replace(derivation, unlike=[*derivation.unlike, *sorted(node.place for node in first)])


def _probe(view: LiveView, building: int, part: Part, labels: Mapping[str, Any]) -> Probe:
    """From the stored episode's first step to the end of `part`."""
    lane, stored, before = view.lanes[0], view.graph.stored, int(part.before[0])
    parent = replace(part, layout=part.stored, origins={}, offsets=part.offsets - before, lengths=part.lengths + before)
    count, own = int(parent.lengths[0]), {field.name for field in part.layout.fields if not field.shape}
    derived = [
        name for name, node in lane.columns.items() if node.place and name in own and not name.startswith("extra_")
    ]
    keys = {name: name.removeprefix("obs_") for name in stored if name.startswith(("obs_", "extra_"))}
    now = dict.fromkeys([*keys.values(), *(name for name in derived if name.startswith("obs_"))], 0.0)
    types = view.begun(now | {LABEL + name: value for name, value in labels.items()}).types
    types |= {TIME: CLOCK + part.segment.clock} if part.segment.clock else {}
    program, sources = view.planned(Steps(types, is_logged=True))

    # Where a function is not at hand, nothing tells what it will read.
    is_unsure = any(node.cause == NEEDS_COLUMNS for node in view.graph.nodes)
    names = [name for name, node in stored.items() if node in program.places or (is_unsure and not node.is_tensor)]
    inputs, outputs = _lists(parent, names), _lists(part, derived)
    rows = {keys[name]: values for name, values in inputs.items() if name in keys}
    rows |= {name: outputs[name] for name in derived if name in now and lane.columns[name] in program.causes}
    used = {key for node, (key, _) in sources.items() if node in program.places}
    rows |= {LABEL + name: [value] * count for name, value in labels.items() if LABEL + name in used or is_unsure}
    if TIME in types and (TIME in used or is_unsure):
        rows[TIME] = parent.read([TIME])[TIME].view(np.int64).tolist()
    pinned = {lane.columns[name] for name in derived if lane.columns[name] in program.causes}
    # What is given has no values before the piece, so what goes back to those cannot be compared.
    unknown = pinned | _following(program.computed, pinned) if before else set[Node]()
    kinds = {key: types[key] if key in types else type_name(Node(key), rows[key][0], ()) for key in rows}
    compared = [name for name in derived if not name.startswith("action_") and lane.columns[name] not in unknown]
    return Probe(
        building,
        {name: labels[name] for name in lane.zones},
        count,
        kinds,
        rows,
        {name: values for name, values in inputs.items() if name not in keys},
        {name: outputs[name] for name in derived if name not in now and lane.columns[name] in pinned},
        {name: outputs[name] for name in compared},
    )


def _lists(part: Part, names: Sequence[str]) -> dict[str, list[Any]]:
    columns = part.read(names) if names else {}
    return {name: values_of(computable(as_series(name, values))) for name, values in columns.items()}


def _following(ordered: Sequence[Node], nodes: set[Node]) -> set[Node]:
    """All that is computed from these."""
    found = set[Node]()
    for node in ordered:
        if any(one in nodes or one in found for one in node.needs):
            found.add(node)
    return found


def _stops(program: Program, probe: Probe, first: int) -> Indices:
    """After how many steps to compare. An expression that is not understood may look ahead, perhaps only in a gap."""
    if all(node.source.reach.is_certain for node in program.computed if isinstance(node.source, Expression)):
        return np.array([probe.count])
    gaps = [probe.count - len(values) + values.index(None) for values in probe.rows.values() if None in values]
    moments = np.random.default_rng(0).integers(first, probe.count, _MOMENTS)
    return np.unique(np.clip([first, *gaps[:_MOMENTS], *moments, probe.count - 1], first, None)) + 1


def _shortened(view: LiveView, probe: Probe, first: int) -> Probe:
    """A few steps, but enough for long windows to fill. A piece is computed anew, as an episode of its own."""
    filled = (next((n for n, value in enumerate(v) if value is not None), 0) for v in probe.expected.values())
    count = min(max(filled) + _PROBE_STEPS.start, _PROBE_STEPS.stop, probe.count - first)
    short = between(probe, first, first + count)
    return replace(short, expected=replayed(view, short)) if first else short


def _asked(view: LiveView, probe: Probe, *, is_logged: bool) -> dict[str, str]:
    """Not what lacks only a function, which `columns=` will give."""
    nodes = {name: node for name, node in view.lanes[0].columns.items() if node.place and name.startswith("obs_")}
    program = view.planned(Steps(probe.types | view.begun(dict.fromkeys(nodes, 0.0)).types, is_logged))[0]
    waiting = {node for node in view.graph.nodes if node.cause == NEEDS_COLUMNS}
    waiting |= _following(view.graph.nodes, waiting)
    return {name: program.causes[node] for name, node in nodes.items() if node in program.causes.keys() - waiting}
