"""How units are spelt, and converting between them."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .words import Values, sentinel_of

_ATOM = (
    r"%\s?(?:r\.?[hf]\.?|open)?|rh|[°º]\s?[cfk]?|℃|℉|deg(?:rees?)?\.?\s?[cfk]?|celsius|fahrenheit|[cfk$€£]|"
    r"[mkg]?(?:wh?|j|v|a|var?h?|hz)|[hkm]?pa|m?bar|psi[ag]?|in\.?\s?(?:w\.?[cg]\.?|h2o|hg)|inches|in|mm\s?hg|"
    r"(?:[km]|mm)?btu(?:h|s)?|mbh|tons?|therms?|hp|volts?|amps?|watts?|ohms?|pp[mb]|rpm|lux|lx|dba?|cfm|gp[mh]|fpm|"
    r"[mc]cf|mph|(?:[mck]?m|ft)[23²³]?|m?l|gal|lbs?|[µμumk]?g|m?s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?"
)
UNIT = rf"(?i:(?:{_ATOM})(?:\s?/\s?(?:{_ATOM}))*)"
"""A pattern for both `re` and Arrow."""

_NINES = (-999, -999.9, -9999, -99999)


class _Scale(NamedTuple):
    """A reading is `factor * (number + offset)` of the quantity's base unit."""

    quantity: str
    factor: float
    offset: float = 0.0


_PREFIXES = {"m": 1e-3, "": 1.0, "h": 1e2, "k": 1e3, "M": 1e6, "G": 1e9}
_PREFIXED = {
    **{unit: _Scale(unit, 1) for unit in ("W", "J", "V", "A", "VA", "var", "Hz", "Pa", "g", "m")},
    "Wh": _Scale("J", 3600),
    "bar": _Scale("Pa", 1e5),
}
_SCALES = {
    **{p + unit: _Scale(s.quantity, s.factor * by) for unit, s in _PREFIXED.items() for p, by in _PREFIXES.items()},
    "°C": _Scale("°C", 1),
    "°F": _Scale("°C", 5 / 9, -32),
    "K": _Scale("°C", 1, -273.15),
    "psi": _Scale("Pa", 6894.757293168),
    "inwc": _Scale("Pa", 249.0889),
    "Btu": _Scale("J", 1055.05585262),
    "kBtu": _Scale("J", 1055055.85262),
    "Btu/h": _Scale("W", 0.29307107),
    "m3/s": _Scale("flow", 1000),
    "m3/h": _Scale("flow", 1 / 3.6),
    "L/s": _Scale("flow", 1),
    "cfm": _Scale("flow", 0.4719474432),
    "gpm": _Scale("flow", 0.0630901964),
    "L/min": _Scale("flow", 1 / 60),
    "m3": _Scale("L", 1000),
    "L": _Scale("L", 1),
    "gal": _Scale("L", 3.785411784),
    "ms": _Scale("s", 1e-3),
    "s": _Scale("s", 1),
    "min": _Scale("s", 60),
    "h": _Scale("s", 3600),
    "ppm": _Scale("ppm", 1),
    "ppb": _Scale("ppm", 1e-3),
}
# Only letter case tells mW from MW.
_BY_LOWER_CASE = {
    **{unit.lower(): unit for unit in _SCALES if unit[0].swapcase() + unit[1:] not in _SCALES},
    **dict.fromkeys(("c", "℃", "celsius"), "°C"),
    **dict.fromkeys(("f", "℉", "fahrenheit"), "°F"),
}


def standard(unit: str) -> str:
    """One spelling for each unit: "[deg F]" is "°F"."""
    unit = re.sub(r"[\s.()\[\]]", "", unit).replace("³", "3").replace("²", "2")
    unit = re.sub(r"(?i)^(deg(rees?)?|º)", "°", unit)
    return unit if unit in _SCALES else _BY_LOWER_CASE.get(unit.lower(), unit.lower())


def sentinels_of(values: Values) -> list[float]:
    """These are in no unit. They stay as written, to be mapped or asked about, unless `values` says they are real."""
    given = {sentinel_of(key): value for key, value in (values or {}).items()}
    return [number for number in (*given, *_NINES) if number is not None and given.get(number) != number]


def wanted_unit(name: str, rule: str | None) -> str | None:
    found = re.search(rf"(?:^|;)\s*{re.escape(name)}=([^;]+)", rule or "", re.I)
    return standard(found[1]) if found else None


def converts(unit: str, wanted: str) -> bool:
    return unit in _SCALES and wanted in _SCALES and _SCALES[unit].quantity == _SCALES[wanted].quantity


def converted(numbers: NDArray[np.float64], unit: str, wanted: str) -> NDArray[np.float64]:
    if not converts(unit, wanted):
        return np.full(len(numbers), np.nan)
    have, want = _SCALES[unit], _SCALES[wanted]
    return (numbers + have.offset) * have.factor / want.factor - want.offset
