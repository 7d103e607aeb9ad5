"""The options of an ingest, and the limits on one source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from ..schema.errors import DataError, whole_number
from ..schema.labels import check_label_names
from .patterns import LabelPattern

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
class Options:
    """The arguments of `ingest`, which docs/ingest.md describes."""

    labels: str | None = None
    partition_by: tuple[str, ...] = ()
    keys: Keys = field(default_factory=dict)
    format: str | None = None
    time_axis: int | None = None
    decimal: str | None = None
    limits: Limits = Limits()
    skip_bad: bool = False
    replace: bool = False
    force: bool = False
    rescan: bool = False
    dry_run: bool = False
    workers: int | None = None

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Options":
        """The options among `arguments`, checked. None stands for the default."""
        given = {f.name: arguments[f.name] for f in fields(Options) if arguments.get(f.name) is not None}
        names = given.get("partition_by", ())
        given["partition_by"] = (names,) if isinstance(names, str) else tuple(names)
        options = Options(**given)
        if options.time_axis not in (None, 0, 1):
            raise ValueError(f"time_axis must be 0 or 1, not {options.time_axis!r}.")
        if options.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {options.decimal!r}.")
        if options.workers is not None:
            whole_number("workers", options.workers)
        check_label_names([*options.partition_by], partition=True)
        check_label_names(options.pattern.names if options.pattern else ())
        return options

    @cached_property
    def pattern(self) -> LabelPattern | None:
        return None if self.labels is None else LabelPattern(self.labels)
