"""One reading of a log as a number, by the words, statuses, units and sentinels that the log was ingested with."""

import math
import numbers
import re
import unicodedata
from functools import lru_cache
from typing import Any

import numpy as np

from .errors import DataError
from .format.logs import Log
from .statuses import IN_CELL, is_bad, status_key
from .units import UNIT, converted, converts, sentinels_of, standard, wanted_unit
from .words import MARKS, number_pattern, without_sentinels, word_values

_NUMBERS = {mark: re.compile(rf"(?P<number>{number_pattern(mark)})\s*(?P<unit>{UNIT})?") for mark in MARKS}


@lru_cache(maxsize=1 << 16)
def folded(name: str) -> str:
    """The same in any letter case and Unicode form."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def successors(renamed: str | None) -> dict[str, str]:
    """By a point's folded name, the name that it went on under, or "" for none."""
    pairs = (entry.partition("=") for entry in (renamed or "").split(";") if entry)
    return {folded(old.strip()): new.strip() for old, _, new in pairs}


class Cells:
    def __init__(self, log: Log) -> None:
        self._log, self._values, self._rules = log, log.options.get("values", {}), log.options.get("rules", {})
        self._words, self._sentinels = word_values(self._values), sentinels_of(self._values)
        self._points = {folded(rule.point): rule.point for rule in log.rules}
        renamed = successors(self._rules.get("renamed"))
        for old, new in [*renamed.items()] * len(renamed):  # A point may have been renamed several times.
            if point := self._points.get(old) or self._points.get(folded(new)):
                self._points = {old: point, folded(new): point} | self._points

    def point(self, name: str) -> str | None:
        """None if the rows do not use it."""
        return self._points.get(folded(str(name)))

    def number(self, point: str, reading: Any) -> float:
        """NaN for a gap. A reading is a number or text, or a pair of that and its status."""
        cell, *statuses = reading if isinstance(reading, tuple | list) and len(reading) == 2 else [reading]
        if isinstance(cell, str) and (marked := re.fullmatch(IN_CELL, cell.strip())):
            cell, statuses = marked["rest"], [*statuses, marked["status"]]
        if cell is None or any(self._is_bad(point, str(one).strip()) for one in statuses if one is not None):
            return math.nan
        if isinstance(cell, str):
            number, unit = _split(point, cell.strip())
        elif isinstance(cell, numbers.Number | np.bool_):
            number, unit = float(cell), ""  # pyright: ignore[reportArgumentType]
        else:
            raise DataError(f"The reading of {point!r} must be a number or text, or that and a status, not {cell!r}.")
        if number is None:
            return self._word(point, str(cell).strip())
        if number in self._sentinels or not unit:
            number = without_sentinels(np.array([number]), self._values).item() if self._values else number
        else:
            number = self._in_its_unit(point, number, standard(unit))
        return number if math.isfinite(number) else math.nan

    def _is_bad(self, point: str, status: str) -> bool:
        given = self._words.get(status_key(status).lower())
        found = self._log.statuses.get(
            status, is_bad(status, self._log.statuses) if given is None else math.isnan(given)
        )
        if found is None:
            raise DataError(
                f"{point!r} has the status {status!r}, which is not known. Push the bare number if it is real, and "
                "None if it is a gap."
            )
        return found

    def _word(self, point: str, word: str) -> float:
        if word.lower() not in self._words:
            raise DataError(f"{point!r} is {word!r}, which stands for no number. Push its number, or None for a gap.")
        return self._words[word.lower()]

    def _in_its_unit(self, point: str, number: float, unit: str) -> float:
        wanted = self._log.units.get(point, unit)
        if unit == wanted:
            return number
        if not converts(unit, wanted) and wanted_unit(point, self._rules.get("units")) is None:
            raise DataError(f"{point!r} is in {unit}, and was in {wanted} in training. Push it in {wanted}.")
        return converted(np.array([number]), unit, wanted).item()


def _split(point: str, cell: str) -> tuple[float | None, str]:
    """Its number and its unit, or None for a word."""
    cell = re.sub(r"^(-?)([$€£])\s*(.+)$", r"\1\3 \2", cell.replace("−", "-"))
    found = {mark: match for mark, pattern in _NUMBERS.items() if (match := pattern.fullmatch(cell))}
    if not found or re.search(r"\d[kKM]$", cell):
        return None, ""
    if len(found) > 1 and "," in cell:
        raise DataError(f"{point!r} is {cell!r}, whose comma may mark decimals or thousands. Push it as a number.")
    mark, match = next(iter(found.items()))
    return float(re.sub(rf"[^\w{mark}+-]", "", match["number"]).replace(",", ".")), match["unit"] or ""
