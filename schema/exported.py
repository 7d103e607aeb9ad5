"""What a `Lake` hands to an export beside its episodes. Ingest, which exports, cannot import it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .labels import Label


@dataclass(frozen=True)
class Exported:
    path: str = ""
    calls: tuple[str, ...] = ()
    """Those that made the view."""
    partition_by: tuple[str, ...] = ()
    hidden: Mapping[str, list[Label | None]] = field(default_factory=dict)
    """The hidden columns that a lake keeps, such as weights, with a value for each episode in turn."""
    families: Callable[[], list[str]] = list
    """Works out the keys by which a split keeps each episode with its kin."""
