"""The episodes that a report plots: the whole lake, with the selection marked."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ...schema.arrays import Floats, Indices
from ..audit.episodes import RANKED, grouping_labels
from ..clocks import with_times
from ..expressions import evaluate
from ..ranking import groups
from ..selection import Selection

MOST_COLOURS = 10
MOST_PANELS = 12

_SQUASHED = 0.35


class Population:
    def __init__(self, selection: Selection, color: str | None, within: Sequence[str] | None) -> None:
        chosen, whole = selection.ordered, selection.snapshot.table
        rest = whole.join(chosen.select("episode_id"), on="episode_id", how="anti")
        self.table = with_times(pl.concat([chosen, rest], how="diagonal_relaxed"))
        self.selected = np.arange(len(self.table)) < len(chosen)
        self.is_subset = len(rest) > 0
        self.labels = selection.labels
        self.is_within_given = within is not None
        self.within = _panel_labels(selection.of(whole), color) if within is None else list(within)
        candidates = [name for name in grouping_labels(self.table, self.labels) if name not in self.within]
        few = [name for name in candidates if self.table[name].n_unique() <= MOST_COLOURS]
        self.color = color or ("policy" if "policy" in candidates else next(iter(few or candidates), None))
        self.colours = self._named_groups([self.color] if self.color else [])
        if len(self.colours) > MOST_COLOURS:
            largest = sorted(self.colours, key=lambda name: -len(self.colours[name]))[: MOST_COLOURS - 1]
            others = np.concatenate([rows for name, rows in self.colours.items() if name not in largest])
            self.colours = {name: self.colours[name] for name in sorted(largest)} | {"(others)": others}
        self.groups = self._named_groups(self.within)
        largest = sorted(self.groups, key=lambda name: -len(self.groups[name]))[:MOST_PANELS]
        self.panels = {name: self.groups[name] for name in sorted(largest)}
        lengths = self.table["length"].to_numpy()
        self.per_step = any(lengths[rows].max() > 1.1 * lengths[rows].min() for rows in self.groups.values())
        self.objectives = selection.of(whole).objectives

    def _named_groups(self, names: Sequence[str]) -> dict[str, Indices]:
        keys = [evaluate(self.table, name) for name in names]

        def title(row: int) -> str:
            values = (key[row] for key in keys)
            return ", ".join(
                v if isinstance(v, str) else f"{n} {v:g}" if isinstance(v, float) else f"{n} {v}"
                for n, v in zip(names, values, strict=True)
            )

        return dict(
            sorted(((title(int(rows[0])), rows) for rows in groups(keys, len(self.table))), key=lambda item: item[0])
        )

    def returns(self, objective: str) -> Floats:
        values = self.table[f"return_{objective}"]
        return (values / self.table["length"] if self.per_step else values).to_numpy()

    def axis(self, objective: str) -> str:
        return f"return_{objective}{' per step' if self.per_step else ''}"


def _panel_labels(whole: Selection, color: str | None) -> list[str]:
    """The label whose groups lie furthest apart in a return, if one plot would squash them.

    Ranges are compared, not variances: one large building is most of the variance within its own group too.
    """
    table, shares = whole.rows, {}
    for name in grouping_labels(table, [name for name in (*whole.labels, "layout") if name not in (color, RANKED)]):
        if len(members := groups([table[name]], len(table))) > MOST_PANELS:
            continue
        for objective in whole.objectives[:2]:
            values = (table[f"return_{objective}"] / table["length"]).to_numpy()
            if (span := _span(values)) > 0:
                shares[name, objective] = sum(_span(values[rows]) * len(rows) for rows in members) / span / len(table)
    best = min(shares, key=lambda key: round(shares[key], 3), default=None)
    return [best[0]] if best and shares[best] < _SQUASHED else []


def _span(values: Floats) -> float:
    return float(np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values)))
