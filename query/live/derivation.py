"""`Derivation`: how the columns that a tokenizer was fitted on came about. It is plain data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ...schema.errors import DataError, listing
from ...schema.format.logs import Log, log_from_json
from ...schema.layout import Layout
from ..calls import Call, Calls


class UndecidedError(DataError):
    """A label must say which episodes of training this one is like."""


@dataclass(frozen=True)
class Building:
    """Stored episodes of one kind. `layout` is empty where nothing was made of it."""

    layout: Layout
    clock: str | None = None
    interval: int | None = None
    """The usual time between steps, in microseconds."""
    log: Log | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    """Those that all its episodes share."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"layout": self.layout.to_json(), "log": self.log and asdict(self.log)}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Building":
        log = saved["log"] and log_from_json(saved["log"])
        return Building(**saved | {"layout": Layout.from_json(saved["layout"]), "log": log})


@dataclass(frozen=True)
class Probe:
    """Some steps of one building: what was stored, and what the view made of it. Lists end at the same step."""

    building: int
    zones: dict[str, Any]
    count: int
    types: dict[str, str]
    rows: dict[str, list[Any]]
    """By the key under which `observe` would take each."""
    outcomes: dict[str, list[Any]]
    """Stored actions and rewards."""
    confirmed: dict[str, list[Any]]
    """Those of the view that cannot be computed."""
    expected: dict[str, list[Any]]


@dataclass(frozen=True, eq=False)
class Derivation:
    """Of the episodes that went through the same calls."""

    calls: Calls
    buildings: list[Building]
    derived: list[str] = field(default_factory=list)
    """The observations that the view computed in every layout."""
    unlike: list[str] = field(default_factory=list)
    """The places of expressions that came out otherwise when the fit tried them step by step."""
    probes: list[Probe] = field(default_factory=list)

    @cached_property
    def new_keys(self) -> set[str]:
        """Of the observations that the calls made or named, and that no building has."""
        made = {name.removeprefix("obs_") for call in self.calls for name in call.made if name.startswith("obs_")}
        return made.difference(*(building.layout.obs_keys for building in self.buildings))

    def to_json(self) -> dict[str, Any]:
        parts = {name: [one.to_json() for one in getattr(self, name)] for name in ("calls", "buildings")}
        return parts | {"derived": self.derived, "unlike": self.unlike, "probes": list(map(vars, self.probes))}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Derivation":
        return Derivation(
            tuple(map(Call.from_json, saved["calls"])),
            [Building.from_json(row) for row in saved["buildings"]],
            saved["derived"],
            saved["unlike"],
            [Probe(**row) for row in saved["probes"]],
        )


class Match(NamedTuple):
    """The buildings of training that a live one is most like. Nothing that was given tells them apart."""

    derivation: Derivation
    buildings: list[Building]

    @property
    def way_out(self) -> str:
        values = {name: {repr(one.labels.get(name)) for one in self.buildings} for name in self.buildings[0].labels}
        choices = (f"{name} ({listing(sorted(found), 4)})" for name, found in values.items() if len(found) > 1)
        return f"Say which this is with LiveWindow(..., labels=...), by one of: {listing(choices, 4)}."


def best_match(derivations: Sequence[Derivation], obs_keys: Collection[str], labels: Mapping[str, Any]) -> Match:
    """By the same observations first, then by labels, and then by the most observations in common."""

    def likeness(derivation: Derivation, building: Building) -> tuple[bool, int, int]:
        own, stored = set(obs_keys) - derivation.new_keys, set(building.layout.obs_keys)
        agree = [labels[name] == value for name, value in building.labels.items() if name in labels]
        return own == stored, 2 * sum(one is True for one in agree) - len(agree), len(own & stored)

    scored = [(likeness(one, building), one, building) for one in derivations for building in one.buildings]
    best = max(score for score, _, _ in scored)
    found = [(derivation, building) for score, derivation, building in scored if score == best]
    # The sides of a split may differ only in where they were cut.
    match = Match(max((one for one, _ in found), key=lambda one: len(one.calls)), [one for _, one in found])
    if any(_essence(one) != _essence(match.derivation) for one in {one for one, _ in found}):
        raise UndecidedError(f"The tokenizer was fitted on several views that fit these obs_keys. {match.way_out}")
    return match


def _essence(derivation: Derivation) -> list[Any]:
    calls = (call for call in derivation.calls if call.kind not in ("cut", "gaps"))
    return [call.arguments["pattern"] if call.kind == "unstack" else call.arguments for call in calls]
