"""SQL over a selection, with aggregates in 64 bits."""

import re

import polars as pl

from .expressions import explained
from .selection import Selection
from .steps import scan_steps

_AVERAGES = r"AVG|STDD?EV(_SAMP)?|VAR(IANCE|_SAMP)?"
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|\$\$.*?\$\$"""


def run_sql(selection: Selection, text: str) -> pl.DataFrame:
    episodes, steps = selection.episodes, scan_steps(selection)
    context = pl.SQLContext(episodes=episodes, steps=steps)
    # Times have an average but cannot be multiplied. The last try is the user's own text, for the message's sake.
    *widened, plain = dict.fromkeys([_widened(text, f"SUM|{_AVERAGES}"), _widened(text, "SUM"), text])
    with explained([*episodes.columns, *steps.collect_schema()]):
        for query in widened:
            try:
                return context.execute(query, eager=False).collect()
            except pl.exceptions.PolarsError:
                continue
        return context.execute(plain, eager=False).collect()


def _widened(text: str, functions: str) -> str:
    """Polars sums float32 in float32, and lets int32 wrap. Times a 64-bit one, each keeps its kind and gains width.

    Widening the table instead would break `reward = -0.1`, which compares in the column's dtype.
    """
    closers: list[str] = []

    def rewritten(token: re.Match[str]) -> str:
        if token["call"] or token[0] == "(":
            closers.append("\n) * CAST(1 AS BIGINT))" if token["call"] else ")")
            return token[0] + "(" * bool(token["call"])
        return closers.pop() if token[0] == ")" and closers else token[0]

    pattern = rf"{_QUOTED}|(?P<call>\b({functions})\s*\((\s*(DISTINCT|ALL)\b)?)|[()]"
    return re.sub(pattern, rewritten, text, flags=re.IGNORECASE | re.DOTALL)
