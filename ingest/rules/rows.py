"""Rules on which rows are steps, and where episodes end."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RowRules:
    padding: bool | None = None
    """Rows of nothing but zeros at the end are no steps."""
