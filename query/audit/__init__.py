"""What in a selection will go wrong in training. A check is a function from `Evidence` to findings."""

import polars as pl

from ..selection import Selection
from . import episodes, features
from .evidence import Evidence
from .findings import Finding, findings_table

CHECKS = (
    episodes.duplicates,
    episodes.leaks,
    episodes.dropped_groups,
    episodes.lengths,
    episodes.explained_returns,
    features.repeated_actions,
    features.gaps_and_constants,
)


def audit(selection: Selection, length: int, against: Selection | None) -> pl.DataFrame:
    if selection.rows.is_empty():
        return findings_table([Finding("warning", "empty", "selection", "It has no episodes.", "Check the filters.")])
    evidence = Evidence(selection, length, against and Evidence(against, length))
    return findings_table(finding for check in CHECKS for finding in check(evidence))
