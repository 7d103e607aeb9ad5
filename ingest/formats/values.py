"""Words and sentinels that stand where a number belongs: the usual ones, and those of the option `values`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = Mapping[Any, float | None] | None

BLANK = frozenset({"", "na", "n/a", "#n/a", "nan", "+nan", "-nan", "null", "none", "<na>"})
"""These mean no value in any column."""

NO_READING = BLANK | {
    *("-", "--", "---", "–", "—", "?", "??", "???", "\\n", "n.a.", "n/d", "nil", "nat", "undefined"),
    *("unavailable", "unknown", "missing", "no data", "nodata", "no value", "not available", "invalid"),
    *("bad", "bad input", "error", "err", "fault", "offline", "comm fail", "i/o timeout", "data loss", "failed"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
"""These mean a gap in a column that has to hold numbers. In any other they are text, and may be a label."""

STATES = {
    **dict.fromkeys(("true", "on", "yes", "active"), 1.0),
    **dict.fromkeys(("false", "off", "no", "inactive"), 0.0),
}


def sentinel_of(key: Any) -> float | None:
    """The number that a key of `values` is, unless it is a word."""
    try:
        return float(str(key).replace(",", "."))
    except ValueError:
        return None


def mapped_words(values: Values) -> dict[str, float]:
    """The words among `values`, in lower case, with NaN for a gap."""
    return {
        str(word).strip().lower(): np.nan if value is None else float(value)
        for word, value in (values or {}).items()
        if sentinel_of(word) is None
    }


def word_values(values: Values) -> dict[str, float]:
    """What each word stands for in a column of numbers, in lower case, with NaN for a gap."""
    return dict.fromkeys(NO_READING, np.nan) | STATES | mapped_words(values)


def without_sentinels(array: NDArray[Any], values: Values) -> NDArray[Any]:
    """A sentinel is matched as a number, so "-999" also finds -999.0. Whole numbers widen only if they must."""
    result = array
    for key, value in (values or {}).items():
        if (sentinel := sentinel_of(key)) is not None and (found := array == sentinel).any():
            meaning = np.nan if value is None else value
            fits = result.dtype.kind == "f" or (meaning % 1 == 0 and np.array(meaning).astype(result.dtype) == meaning)
            result = result.astype(result.dtype if fits else np.float64)
            result[found] = meaning
    return result
