"""How to read source files, and how much of one to accept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..schema.errors import DataError

Keys = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Limits:
    """Bounds on one source file, checked from its headers before anything is allocated."""

    decoded_bytes: int = 32 << 30
    features: int = 10_000
    nesting: int = 16

    def check_bytes(self, size: int) -> None:
        if size > self.decoded_bytes:
            raise DataError(
                f"it decodes to at least {size:,} bytes, over the limit of {self.decoded_bytes:,}. If that is right, "
                "raise --max-bytes (limits=Limits(decoded_bytes=...))."
            )

    def check_features(self, count: int) -> None:
        if count > self.features:
            raise DataError(
                f"it has {count:,} features, over the limit of {self.features:,}. Check that time is the first axis; "
                "if so, raise --max-features (limits=Limits(features=...))."
            )

    def check_nesting(self, depth: int) -> None:
        if depth > self.nesting:
            raise DataError(
                f"it is nested deeper than the limit of {self.nesting} levels. If that is right, raise --max-nesting "
                "(limits=Limits(nesting=...))."
            )


@dataclass(frozen=True)
class ReadOptions:
    keys: Keys = field(default_factory=dict)
    format: str | None = None
    time_axis: int | None = None
    decimal: str | None = None
    limits: Limits = Limits()
