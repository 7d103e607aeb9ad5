"""Reading a feature's name as a quantity in a zone, by whole words."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

Words = tuple[str, ...]

_SYNONYMS = {
    "temp": "temperature",
    "drybulb": "",
    "rh": "humidity",
    "hum": "humidity",
    "relative": "",
    "htg": "heating",
    "clg": "cooling",
    "stpt": "setpoint",
    "sp": "setpoint",
    "thermostat": "",
    "outside": "outdoor",
    "site": "",
    "occ": "occupancy",
    "occupant": "occupancy",
    "occupants": "occupancy",
    "people": "occupancy",
}
_SAME = {
    "occupancy count": "occupancy",
    "heating setpoint temperature": "heating setpoint",
    "cooling setpoint temperature": "cooling setpoint",
    "mean temperature": "temperature",
    "dewpoint temperature": "outdoor dewpoint temperature",
    "dewpoint": "outdoor dewpoint temperature",
    "outdoor dewpoint": "outdoor dewpoint temperature",
    "hour of day": "hour",
}
# A name with one of these before its quantity is a zone's.
_ZONE_MARKS = {"zone", "zn", "z", "space", "room", "core", "perimeter", "perim", "floor", "attic", "plenum"}
_NUMBERED_MARKS = {"zone", "zn", "z", "space", "room"}
_PLACE_WORDS = _ZONE_MARKS | {"bot", "bottom", "mid", "middle", "top", "north", "south", "east", "west"}
# What zones have, whatever they are called.
_ZONE_QUANTITIES = {
    *("temperature", "humidity", "co2", "co2 concentration", "occupancy", "ash55 notcomfortable"),
    *("setpoint", "heating setpoint", "cooling setpoint"),
}
_BUILDING_WORDS = {
    *(word for quantity in _ZONE_QUANTITIES for word in quantity.split()),
    *("t", "air", "airflow", "flow", "damper", "valve", "fan", "heat", "cool", "reheat", "vav", "hvac", "ppd", "pmv"),
    *("light", "lights", "lighting", "blind", "blinds", "shade", "window", "energy", "power", "load", "co"),
}
_NEVER_ZONES = {
    *("outdoor", "environment", "whole", "building", "facility", "total", "any", "all", "average", "mean"),
    *("supply", "return", "mixed", "exhaust", "water", "boiler", "chiller", "coil", "dewpoint", "wetbulb"),
    *("heating", "cooling", "radiant", "operative", "air"),
}


class Meaning(NamedTuple):
    quantity: str
    zone: str
    """Empty for the whole building."""


def _words(name: str) -> Words:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    return tuple(re.findall(r"co2(?!\d)|ash55(?!\d)|\d+|[^\W\d_]+", spaced))


def _quantity(words: Words) -> str:
    plain = [word for word in (_SYNONYMS.get(word, word) for word in words) if word]
    # "air" adds nothing to these, and "people occupant" says one thing twice.
    kept = [
        word
        for word, following in zip(plain, [*plain[1:], ""], strict=False)
        if (word, following) != ("occupancy", "occupancy")
        if not (word == "air" and following in ("temperature", "humidity", "dewpoint", "co2"))
    ]
    return _SAME.get(" ".join(kept), " ".join(kept))


def _place_length(words: Words) -> int:
    """How many leading words spell a zone such as perimeter_bot_zn_1."""
    count = next((i for i, word in enumerate(words) if word not in _PLACE_WORDS and not word.isdigit()), len(words))
    marks = _ZONE_MARKS.intersection(words[:count])
    # A bare "zone" is the only zone, and a bare "z" an axis.
    return count if marks and (count > 1 or not marks & {"zone", "z", "floor", "space"}) else 0


def _named_zones(names: Sequence[Words]) -> set[Words]:
    """Zones known by what is measured in them, such as kitchen in kitchen_air_temperature."""
    evidence: Counter[Words] = Counter()
    for words in names:
        for cut in range(1, len(words)):
            place, quantity = words[:cut], _quantity(words[cut:])
            if quantity in _ZONE_QUANTITIES:
                outside = _NEVER_ZONES.intersection(_SYNONYMS.get(word, word) for word in place)
                if not outside and _quantity(place) not in ("", "zone", "occupancy"):
                    evidence[place] += 2 if quantity not in ("temperature", "humidity") or words[cut] == "air" else 1
                break
    zones = {place for place, weight in evidence.items() if weight > 1}
    # zone_1_slab is a part of zone_1 where that is a zone itself.
    return {
        zone
        for zone in zones
        if not any(
            zone[:cut] in zones and zone[cut - 1].isdigit() and not zone[cut].isdigit() for cut in range(1, len(zone))
        )
    }


def read_names(keys: Sequence[str]) -> list[Meaning]:
    """The keys of one layout are read together, since each zone shows in several of them."""
    split = [_words(key) for key in keys]
    zones = _named_zones([words for key, words in zip(keys, split, strict=True) if "(" not in key])
    meanings = [_read(key, words, zones) for key, words in zip(keys, split, strict=True)]
    # A "z" is as often an axis, as in force_z_1. It marks zones only where they hold something that a zone has.
    by_z = {meaning for meaning in meanings if _ZONE_MARKS.intersection(meaning.zone.split("_")) == {"z"}}
    if any(_BUILDING_WORDS.intersection(meaning.quantity.split()) for meaning in by_z):
        return meanings
    return [Meaning(_quantity(words), "") if m in by_z else m for words, m in zip(split, meanings, strict=True)]


def _read(key: str, words: Words, zones: set[Words]) -> Meaning:
    # EnergyPlus writes Variable Name(KEY), and the key of a zone variable is its zone.
    if match := re.fullmatch(r"([^()]+)\(([^()]+)\)\s*", key):
        variable, place = _words(match[1]), _words(match[2])
        if _NEVER_ZONES.issuperset(place):
            return Meaning(_quantity(variable) or key, "")
        if variable[:1] == ("zone",) or _place_length(place):
            return Meaning(_quantity(variable[variable[:1] == ("zone",) :]), "_".join(place))
    cut = max(_place_length(words), max((n for n in range(len(words) + 1) if words[:n] in zones), default=0))
    if cut:
        return Meaning(_quantity(words[cut:]) or "value", "_".join(words[:cut]))
    for start in range(1, len(words)):
        if words[-1].isdigit() and _place_length(words[start:]) == len(words) - start > 1:
            return Meaning(_quantity(words[:start]) or "value", "_".join(words[start:]))
    return Meaning(_quantity(words[words[:1] == ("zone",) :]) or key, "")


def zone_number(zone: str) -> int | None:
    """The number in a zone's name, which becomes its id where no other zone has it."""
    words = zone.split("_")
    numbers = [(before, int(word)) for before, word in zip(["", *words], words, strict=False) if word.isdecimal()]
    marked = [number for before, number in numbers if before in _NUMBERED_MARKS | {"perimeter", "perim"}]
    return marked[0] if marked else None
