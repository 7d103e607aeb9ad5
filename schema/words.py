"""How numbers are written, and the words and sentinels that stand for them: the usual ones, and those of `values`."""

import re
from collections.abc import Mapping
from functools import lru_cache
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

MARKS = ".,"
OTHER_MARK = {".": ",", ",": "."}
SPACING = " '’\u00a0\u202f"


def number_pattern(mark: str) -> str:
    """A number with this decimal mark, and perhaps the other mark or spaces between thousands."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{SPACING}]\d{{3}})+)"
    return rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity|nan))"


@lru_cache(maxsize=1 << 12)
def words_of(name: str) -> str:
    """A name in lower case, with one space between its words."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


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
