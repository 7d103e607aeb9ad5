"""Rules on how a table's cells are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TableRules:
    pass
