"""Units beside numbers: bringing a column's readings to one of them."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....schema.errors import listing
from ....schema.units import converted, converts, sentinels_of, standard, wanted_unit
from ...options import Options
from ...questions import Answer, Question
from .strings import encoded

NO_UNIT = ""


def unit_rows(numbers: NDArray[Any], units: Any) -> dict[str, NDArray[np.bool_]]:
    """Which numbers are in each unit. `units` is Arrow text beside them, null for none. A bare 0 fits any unit."""
    spellings, codes = encoded(units)
    names = [standard(unit or NO_UNIT) for unit in spellings.to_pylist()]
    is_number = ~np.isnan(numbers)
    in_use = np.flatnonzero(np.bincount(codes[is_number], minlength=len(names)))
    rows = {
        unit: np.isin(codes, [code for code in in_use if names[code] == unit]) & is_number
        for unit in {names[code] for code in in_use}
    }
    return {unit: mask for unit, mask in rows.items() if unit or numbers[mask].any()}


def in_one_unit(
    name: str, numbers: NDArray[np.float64], units: Any, options: Options, elsewhere: Collection[str] = ()
) -> NDArray[np.float64]:
    """`numbers`, converted if the rule `units` names them. `elsewhere` are their units in other files."""
    rows = unit_rows(np.where(np.isin(numbers, sentinels_of(options.values)), np.nan, numbers), units)
    wanted = wanted_unit(name, options.rules.units)
    if wanted is None:
        if len(found := sorted({*rows, *elsewhere})) > 1:
            raise _question(name, found, options)
        return numbers
    result = numbers
    for unit in rows.keys() - {wanted, NO_UNIT}:
        result = np.where(rows[unit], converted(numbers, unit, wanted), result)
    return result


def _question(name: str, found: list[str], options: Options) -> Question:
    units = [unit for unit in found if unit]

    def answer(wanted: str) -> Answer:
        lost = [unit for unit in units if unit != wanted and not converts(unit, wanted)]
        parts = [f"store it in {wanted}"]
        if NO_UNIT in found:
            parts.append("which bare numbers are in")
        if lost:
            parts.append(f"with gaps for the readings in {listing(lost)}")
        rule = ";".join(filter(None, (options.rules.units, f"{name}={wanted}")))
        return Answer(", ".join(parts), rules={"units": rule})

    spelt = listing(unit or "no unit" for unit in found)
    return Question(f"the unit of {name!r} changes: it has readings in {spelt}.", map(answer, units))
