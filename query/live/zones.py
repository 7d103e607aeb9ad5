"""Which of a live building's columns are a zone's, also where the fit never saw that building."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...schema.errors import DataError, listing, unknown_name
from ..views.entries import ROLES
from ..views.zones import Zones, find_zones, label_of, zone_identity


def zone_in(found: Zones, zone: object, label: str) -> str:
    """As the building's columns spell it."""
    spellings = {zone_identity(name): name for name in found.own}
    if (identity := zone_identity(str(zone))) not in spellings:
        raise DataError(unknown_name(label, str(zone), found.own))
    return spellings[identity]


def zones_of_new_building(
    names: Sequence[str], unstacked: Mapping[str, Any], zone: object, actions: Sequence[str]
) -> Zones:
    """`names` lack the building's own actions, which are what a pattern usually finds the zones by.

    Unless `actions` are those, a zone is whatever has most of the sensors that this one shares with those of training.
    """
    pattern, label = unstacked["pattern"], label_of(unstacked["pattern"])
    if (found := find_zones([*names, *actions], pattern)).own:
        return found
    candidates = [name for name in names if name.startswith("obs_") and name not in unstacked["shared"]]
    by_sensor = [find_zones(candidates, one).own for one in _sensor_patterns(unstacked)]
    spellings = {zone_identity(name): name for zones in by_sensor for name in zones}
    having = [zones for zones in by_sensor if zone_identity(str(zone)) in map(zone_identity, zones)]
    if by_sensor and not having:
        raise DataError(unknown_name(label, str(zone), spellings.values()))
    counts = Counter(zone_identity(name) for zones in having for name in zones)
    chosen = [spellings[key] for key, count in counts.items() if 2 * count > len(having)] or [str(zone)]
    whole = pattern if pattern.partition("_")[0] in ROLES else f"action_{pattern}"
    found = find_zones([*names, *(whole.replace(f"{{{label}}}", one) for one in chosen)], pattern)
    shared = set(found.shared)
    if doubtful := {name for zones in by_sensor for name, columns in zones.items() if shared >= columns.keys()}:
        raise DataError(
            f"The fit never saw this building, and its sensors do not tell whether {listing(sorted(doubtful))} is a "
            f"{label}. Pass all the building's actions as action_keys."
        )
    return found


def _sensor_patterns(unstacked: Mapping[str, Any]) -> list[str]:
    patterns = {}
    for zone, columns in unstacked["own"].items():
        spelt = re.compile(r"(?<!\d)" + r"[\W_]*".join(re.findall(r"\d+|[^\W\d_]+", zone)) + r"(?!\d)", re.I)
        for key in (old.removeprefix("obs_") for old in columns if old.startswith("obs_")):
            if len(spelt.findall(key)) == 1 and not {"{", "}"} & set(key):
                patterns["obs_" + spelt.sub("{zone}", key)] = None
    return list(patterns)
