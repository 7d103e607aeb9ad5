"""What in a selection will go wrong in training. A check is a function from `Evidence` to findings."""

import polars as pl

from ..selection import Selection
from . import episodes, features, sensors
from .evidence import Evidence
from .findings import Finding, findings_table

CHECKS = (
    episodes.duplicates,
    episodes.leaks,
    episodes.shared_time,
    sensors.shared_weather,
    episodes.dropped_groups,
    episodes.lengths,
    episodes.explained_returns,
    features.repeated_actions,
    features.gaps_and_constants,
    sensors.sentinels,
    sensors.stuck_sensors,
)

_STEPS_COMPARED = 1_000_000


def audit(selection: Selection, length: int, against: Selection | None) -> pl.DataFrame:
    if selection.rows.is_empty():
        return findings_table([Finding("warning", "empty", "selection", "It has no episodes.", "Check the filters.")])
    evidence = Evidence(selection, length)
    if against is not None:
        thinning = (
            1 + int(sum(side.rows["length"].to_numpy().sum() for side in (selection, against))) // _STEPS_COMPARED
        )
        evidence = Evidence(selection, length, Evidence(against, length, None, thinning), thinning)
    return findings_table(finding for check in CHECKS for finding in check(evidence))
