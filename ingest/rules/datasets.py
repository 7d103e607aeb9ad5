"""Rules on how a dataset's files are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DatasetRules:
    pass
