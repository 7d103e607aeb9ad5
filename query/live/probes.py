"""Holding a live view to training: some stored steps go in, and what the view made of them must come out."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...schema.errors import DataError, listing
from .derivation import Derivation, Match, Probe
from .given import Given
from .graph import NEEDS_COLUMNS
from .view import LiveView, Steps

_PASSED = weakref.WeakSet[Derivation]()


def view_for(derivation: Derivation, building: int, zones: Mapping[str, Any], given: Given) -> LiveView:
    """Of a building of training, with all the actions and rewards that its calls leave."""
    own = derivation.buildings[building]
    return LiveView(Match(derivation, [own]), own.layout.obs_keys, None, None, zones, given=given)


def replayed(view: LiveView, probe: Probe) -> dict[str, list[Any]]:
    """The expected columns that can be computed. Of the last step, only the observation is known."""
    steps, lane = Steps(probe.types, is_logged=True), view.lanes[0]
    program, sources = view.planned(steps)
    pins = {node: probe.rows[key] for node, (key, _) in sources.items() if node in program.causes}
    confirmed = {lane.columns[name]: [*values[:-1], None] for name, values in probe.confirmed.items()}
    pins |= {node: values for node, values in confirmed.items() if node in program.causes}
    outcomes = {name: [*values[:-1], None] for name, values in probe.outcomes.items()}
    history = view.advanced(steps, probe.count, pins, outcomes).history
    nodes = {name: lane.columns.get(name) for name in probe.expected}
    return {name: history[program.places[node]] for name, node in nodes.items() if node in program.computed}


def differing(view: LiveView, probe: Probe) -> list[str]:
    found = replayed(view, probe)
    return [name for name, values in found.items() if not _are_alike(name, values, probe.expected[name])]


def between(probe: Probe, first: int, stop: int) -> Probe:
    """Only these of its steps."""

    def cut(columns: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        skipped = {name: probe.count - len(values) for name, values in columns.items()}
        return {n: values[max(first - skipped[n], 0) : stop - skipped[n]] for n, values in columns.items()}

    parts = {name: cut(getattr(probe, name)) for name in ("rows", "outcomes", "confirmed", "expected")}
    return replace(probe, count=stop - first, **parts)


def check(derivation: Derivation, given: Given, exempt: Collection[str]) -> None:
    """Refuse unless each probe comes out as in training. The user computes the `exempt` columns."""
    if derivation in _PASSED and not given:
        return
    for probe in derivation.probes:
        view = view_for(derivation, probe.building, probe.zones, given)
        program, columns = view.planned(Steps(probe.types, is_logged=True))[0], view.lanes[0].columns
        named, causes = {name for call in given for name in call}, program.causes
        # An expression of `columns` that names other inputs than training did cannot be tried at all.
        untried = [
            name
            for name in probe.expected
            if name in columns and columns[name] in causes and columns[name].name in named
            if name not in (*probe.rows, *probe.confirmed) and causes[columns[name]] != NEEDS_COLUMNS
        ]
        if unlike := [name for name in (*differing(view, probe), *untried) if name not in exempt]:
            cause = "columns= is not what with_columns was given" if given else "polars or trajlake has changed"
            raise DataError(
                f"On the steps that the tokenizer keeps as a probe, {listing(unlike)} does not come out as it did in "
                f"training: {cause}. Pass columns= expressions that give the same, or fit and train again."
            )
    if not given and not exempt:
        _PASSED.add(derivation)


def _are_alike(name: str, found: Sequence[Any], expected: Sequence[Any]) -> bool:
    one, other = (np.array(values[-len(expected) :], np.float64) for values in (found, expected))
    if name.startswith("reward_"):  # The last step is not over.
        one, other = one[:-1], other[:-1]
    size = np.nanmax(np.abs(other), initial=0)
    return bool(np.isclose(one, other, rtol=1e-5, atol=1e-6 * size, equal_nan=True).all())
