"""Which of a live building's columns are a zone's, also where the fit never saw that building."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...schema.errors import DataError, unknown_name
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

    Unless `actions` are those, a zone is whatever has all the sensors that this one has and those of training had.
    """
    pattern = unstacked["pattern"]
    if (found := find_zones([*names, *actions], pattern)).own:
        return found
    candidates = [name for name in names if name.startswith("obs_") and name not in unstacked["shared"]]
    by_sensor = [{zone_identity(z): z for z in find_zones(candidates, one).own} for one in _sensor_patterns(unstacked)]
    having = [zones for zones in by_sensor if zone_identity(str(zone)) in zones]
    if by_sensor and not having:
        raise DataError(unknown_name(label_of(pattern), str(zone), {z: 0 for one in by_sensor for z in one.values()}))
    zones = [z for key, z in having[0].items() if all(key in other for other in having)] if having else [str(zone)]
    whole = pattern if pattern.partition("_")[0] in ROLES else f"action_{pattern}"
    return find_zones([*names, *(whole.replace(f"{{{label_of(pattern)}}}", one) for one in zones)], pattern)


def _sensor_patterns(unstacked: Mapping[str, Any]) -> list[str]:
    patterns = {}
    for zone, columns in unstacked["own"].items():
        spelt = re.compile(r"(?<!\d)" + r"[\W_]*".join(re.findall(r"\d+|[^\W\d_]+", zone)) + r"(?!\d)", re.I)
        for key in (old.removeprefix("obs_") for old in columns if old.startswith("obs_")):
            if len(spelt.findall(key)) == 1 and not {"{", "}"} & set(key):
                patterns["obs_" + spelt.sub("{zone}", key)] = None
    return list(patterns)
