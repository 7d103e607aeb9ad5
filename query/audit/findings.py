"""The table that an audit returns."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import polars as pl


class Finding(NamedTuple):
    severity: Literal["warning", "info"]
    check: str
    subject: str
    finding: str
    remedy: str


def findings_table(findings: Iterable[Finding]) -> pl.DataFrame:
    """Warnings first."""
    rows = sorted(findings, key=lambda finding: finding.severity != "warning")
    return pl.DataFrame(rows, schema=dict.fromkeys(Finding._fields, pl.String), orient="row")
