"""Rules on how a log's files give readings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LogRules:
    pass
