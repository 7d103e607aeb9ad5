"""The options of an ingest, and the limits on one source."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from ..schema.errors import DataError, unknown_name, whole_number
from ..schema.labels import check_label_names
from .patterns import LabelPattern
from .questions import merged
from .recipes import read_recipe
from .roles import Keys
from .rules import Rules


@dataclass(frozen=True)
class Limits:
    """Bounds on one source file, checked from its headers before anything is allocated."""

    decoded_bytes: int = 32 << 30
    features: int = 10_000
    nesting: int = 16
    rows: int = 5_000_000
    """Of the grid on which a log is laid."""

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
    action_row: str | None = None
    values: Mapping[str, float | None] = field(default_factory=dict)
    encoding: str | None = None
    timezone: str | None = None
    day_first: bool | None = None
    max_gap: str | None = None
    every: str | None = None
    hold: str | Mapping[str, str] | None = None
    how: Mapping[str, str] = field(default_factory=dict)
    rules: Rules = field(default_factory=Rules)
    guess: bool = True
    """False in a complete recipe: nothing is inferred, and what it does not state does not apply."""
    limits: Limits = Limits()
    skip_bad: bool = False
    replace: bool = False
    force: bool = False
    rescan: bool = False
    dry_run: bool = False
    workers: int | None = None

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Options":
        """The options among `arguments`, over those of their `recipe`, checked. None stands for the default."""
        recipe, default = arguments.get("recipe"), Options()
        given = {} if recipe is None else read_recipe(recipe, [f.name for f in fields(Options)])
        for name in (f.name for f in fields(Options)):
            value, base = arguments.get(name), getattr(default, name)
            if isinstance(value, Limits) and name in given:
                value = {key: limit for key, limit in vars(value).items() if limit != getattr(base, key)}
            if isinstance(value, Mapping) and isinstance(given.get(name), Mapping):
                given[name] = {**given[name], **value}
            elif value is not None and value != base and value != []:
                given[name] = value
        if isinstance(limits := given.get("limits"), Mapping):
            for key in limits.keys() - vars(default.limits):
                raise ValueError(unknown_name("limit", key, vars(default.limits)))
            given["limits"] = Limits(**{key: whole_number(key, limit) for key, limit in limits.items()})
        given["values"] = _checked_values(given.get("values", {}))
        given["rules"] = Rules.of(given.get("rules", {}))
        names = given.get("partition_by", ())
        given["partition_by"] = (names,) if isinstance(names, str) else tuple(names)
        options = Options(**given)
        if options.time_axis not in (None, 0, 1):
            raise ValueError(f"time_axis must be 0 or 1, not {options.time_axis!r}.")
        if options.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {options.decimal!r}.")
        if options.action_row not in (None, "same", "next"):
            raise ValueError(f"action_row must be 'same' or 'next', not {options.action_row!r}.")
        try:
            bytes(4).decode(options.encoding or "utf-8", "ignore")
        except LookupError:
            raise ValueError(f"No encoding {options.encoding!r}. Give a name such as utf-8, cp1252 or gbk.") from None
        if options.workers is not None:
            whole_number("workers", options.workers)
        check_label_names([*options.partition_by], partition=True)
        check_label_names(options.pattern.names if options.pattern else ())
        return options

    def deciding(self, decided: Mapping[str, Any]) -> "Options":
        """With these options and rules, as `Reading.decided` has them."""
        rules = {name: value for name, value in decided.items() if hasattr(self.rules, name)}
        others = merged({n: getattr(self, n) for n in decided.keys() - rules}, decided)
        return replace(self, rules=replace(self.rules, **rules), **{n: others[n] for n in others.keys() - rules})

    @cached_property
    def pattern(self) -> LabelPattern | None:
        return None if self.labels is None else LabelPattern(self.labels)

    @cached_property
    def as_json(self) -> str:
        return json.dumps(self.for_reading(), sort_keys=True)

    def for_reading(self) -> dict[str, Any]:
        """Those that were given and bear on what a source becomes, as the lake keeps them."""
        given = {name: getattr(self, name) for name in _FOR_READING}
        given["keys"] = {role: names if isinstance(names, str) else list(names) for role, names in self.keys.items()}
        given["rules"] = self.rules.decided()
        return {name: dict(v) if isinstance(v, Mapping) else v for name, v in given.items() if v not in (None, {})}


_FOR_READING = (
    *("labels", "keys", "format", "time_axis", "decimal", "action_row", "values", "encoding"),
    *("timezone", "day_first", "max_gap", "every", "hold", "how"),
)


def _checked_values(values: Mapping[Any, Any]) -> dict[str, float | None]:
    """A recipe or a command line has no None, so nan and "none" stand for it."""
    if not isinstance(values, Mapping):
        raise ValueError(f"values must be a dict such as {{'Occ': 1, '-999': None}}, not {values!r}.")
    checked: dict[str, float | None] = {}
    for word, value in values.items():
        try:
            number = math.nan if str(value).strip().lower() in ("none", "null", "") else float(value)
        except (TypeError, ValueError):
            raise ValueError(f"values maps {word!r} to {value!r}. Give a number, or none for a sensor gap.") from None
        checked[str(word)] = None if math.isnan(number) else number
    return checked
