"""Rules on how a log's files give readings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LogRules:
    corrects: bool | None = None
    """Where the readings of these files contradict others, they stand. So does a later row over an earlier one."""
    renamed: str | None = None
    """Points that go on under another name, as in "valve=VLV-1;fan=". Nothing after = says that it has no other."""
