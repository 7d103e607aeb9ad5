"""The report's comparison with a baseline."""

import re

import polars as pl

from ...schema.errors import DataError, listing
from ..audit.episodes import explanations, grouping_labels
from ..compare import UnequalLengthsError, compare
from ..selection import Selection
from .population import Population

_BASELINE = re.compile(r"(?i)base|rule|rbc|default")
_FEW_LENGTHS = 10


def compared(selection: Selection, population: Population, baseline: object) -> tuple[str, pl.DataFrame | None] | None:
    """A caption and the table, by the label that gives the colours. None if there is nothing to compare."""
    label, episodes = population.color, selection.episodes
    if label is None and baseline is not None:
        raise DataError("Say which label the baseline is a value of, with --color (color=).")
    if label is None:
        return None
    chosen = ""
    if baseline is None:
        counts = episodes[label].rename("value").drop_nulls().value_counts()
        counts = counts.sort("count", "value", descending=[True, False])
        if label != "policy" or len(counts) < 2 or not selection.objectives:
            return None
        values = counts["value"].to_list()
        baseline = next((value for value in values if _BASELINE.search(str(value))), values[0])
        chosen = " --baseline chooses another."
    # A few fixed lengths, such as months and years, are groups. Many are an outcome.
    further = ["length"] if 1 < episodes["length"].n_unique() <= min(_FEW_LENGTHS, len(episodes) // 4) else []
    if not population.is_within_given:
        further += [name for name in grouping_labels(episodes, selection.labels) if episodes[name].dtype == pl.String][
            :4
        ]
        further += [name for found in explanations(selection) for name in found.labels]
    within = [name for name in population.within if name != label]
    table = _attempt(selection, label, baseline, within)
    # Like with like, as far as that leaves each side something to be compared with.
    for name in (name for name in dict.fromkeys(further) if name not in (label, *within)):
        finer = _attempt(selection, label, baseline, [*within, name])
        if isinstance(table, str) or (not isinstance(finer, str) and _blanks(finer) == _blanks(table)):
            table, within = finer, [*within, name]
    if isinstance(table, str):
        return table, None
    groups = f", in the groups of {listing(within)} that hold both" if within else ""
    return f"The mean return of each {label} minus that of {baseline}{groups}, with a 95% interval.{chosen}", table


def _attempt(selection: Selection, label: str, baseline: object, within: list[str]) -> pl.DataFrame | str:
    """The table, or why there is none."""
    try:
        return compare(selection, label, baseline, within)
    except UnequalLengthsError as error:
        return str(error)


def _blanks(table: pl.DataFrame) -> int:
    return table["mean"].null_count()
