"""The options of an ingest, and the limits on one source."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from ..schema.errors import DataError, unknown_name, whole_number
from ..schema.labels import check_label_names
from ..schema.times import parse_duration
from .clocks.zones import check_timezone
from .patterns import FileSet, LabelPattern, as_pattern
from .questions import merged
from .recipe import read_recipe
from .roles import Keys, check_keys
from .rules import Rules


@dataclass(frozen=True)
class Limits:
    """Bounds on one source file, checked from its headers before anything is allocated.

    Args:
        decoded_bytes: Its size when decoded. The flag is `--max-bytes`.
        features: Its features. The flag is `--max-features`.
        nesting: Its levels of nesting. The flag is `--max-nesting`.
        rows: The rows of a log's grid, or the frames of a video. The flag is `--max-rows`.
    """

    decoded_bytes: int = 32 << 30
    features: int = 10_000
    nesting: int = 16
    rows: int = 5_000_000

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
    sections: tuple[tuple[FileSet, "Options"], ...] = ()
    """Other options for some files. The first that has a file counts."""
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """As they were passed or written, the recipe's included."""

    @staticmethod
    def of(arguments: Mapping[str, Any]) -> "Options":
        """The options among `arguments`, over those of their `recipe`, checked. None stands for one not given."""
        recipe = arguments.get("recipe")
        written, sections = ({}, []) if recipe is None else read_recipe(recipe, NAMES, (*_FOR_READING, "guess"))
        passed = {name: arguments[name] for name in NAMES if arguments.get(name) not in (None, [], ())}
        if isinstance(limits := passed.get("limits"), Limits):
            passed["limits"] = {name: most for name, most in vars(limits).items() if most != getattr(Limits, name)}

        def of_section(section: Mapping[str, Any]) -> Options:
            # A complete section adds to no table above it.
            own = merged(written, section) if section.get("guess", True) else {**written, **section}
            return _checked(merged(own, passed))

        found = tuple((FileSet(globs), of_section(section)) for globs, section in sections)
        return replace(_checked(merged(written, passed)), sections=found)

    def __getstate__(self) -> dict[str, Any]:
        # Without what is cached, which another thread may be adding to.
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def for_file(self, path: str) -> "Options":
        return next((options for files, options in self.sections if path in files), self)

    def answered(self, answer: Mapping[str, Any], paths: Sequence[str] | None = None) -> "Options":
        """With an answer's options, for these files or for all."""
        if paths is None:
            sections = tuple((files, options.answered(answer)) for files, options in self.sections)
            return replace(_checked(merged(self.given, answer)), sections=sections)
        own = _checked(merged(self.for_file(paths[0]).given, answer))
        return replace(self, sections=((FileSet(exactly=paths), own), *self.sections))

    def deciding(self, decided: Mapping[str, Any]) -> "Options":
        """With these options and rules, as `Reading.decided` has them."""
        if (key := repr(decided)) not in self._with_decisions:
            rules = {name: value for name, value in decided.items() if hasattr(self.rules, name)}
            others = {name: value for name, value in decided.items() if name not in rules}
            others = merged({name: getattr(self, name) for name in others}, others)
            self._with_decisions[key] = replace(self, rules=replace(self.rules, **rules), **others)
        return self._with_decisions[key]

    @cached_property
    def _with_decisions(self) -> dict[str, "Options"]:
        """The files of a kind are mostly decided alike."""
        return {}

    @cached_property
    def pattern(self) -> LabelPattern | None:
        return None if self.labels is None else LabelPattern(self.labels)

    @cached_property
    def as_json(self) -> str:
        return json.dumps(self.for_reading(), sort_keys=True)

    def for_reading(self) -> dict[str, Any]:
        """Those that were given and bear on what a source becomes, as the lake keeps them."""
        given = {name: getattr(self, name) for name in _FOR_READING}
        given["keys"] = {role: _as_data(names) for role, names in self.keys.items()}
        given |= {"rules": self.rules.decided(), "guess": None if self.guess else False}
        return {name: _as_data(value) for name, value in given.items() if value not in (None, {})}


NAMES = tuple(f.name for f in fields(Options) if f.name not in ("sections", "given"))
_FOR_READING = (
    *("labels", "format", "time_axis", "decimal", "action_row", "encoding", "timezone", "day_first", "max_gap"),
    *("every", "keys", "values", "hold", "how", "rules"),
)
_CHOICES = {"time_axis": (0, 1), "decimal": (".", ","), "action_row": ("same", "next"), "day_first": (True, False)}


def _as_data(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else list(value) if isinstance(value, tuple | set) else value


def _checked(given: Mapping[str, Any]) -> Options:
    limits, names = given.get("limits", {}), given.get("partition_by", ())
    for name in limits.keys() - vars(Limits()):
        raise ValueError(unknown_name("limit", name, vars(Limits())))
    options = Options(
        **dict(given)
        | {
            "limits": Limits(**{name: whole_number(name, most) for name, most in limits.items()}),
            "labels": given.get("labels") and as_pattern(given["labels"]),
            "values": _checked_values(given.get("values", {})),
            "rules": Rules.of(given.get("rules", {})),
            "partition_by": (names,) if isinstance(names, str) else tuple(names),
            "given": given,
        }
    )
    for name, choices in _CHOICES.items():
        if (value := getattr(options, name)) not in (None, *choices):
            raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}.")
    try:
        bytes(4).decode(options.encoding or "utf-8", "ignore")
    except LookupError:
        raise ValueError(f"No encoding {options.encoding!r}. Give a name such as utf-8, cp1252 or gbk.") from None
    if options.workers is not None:
        whole_number("workers", options.workers)
    if options.max_gap is not None:
        parse_duration("max_gap", options.max_gap)
    check_timezone(options.timezone)
    check_keys(options.keys)
    check_label_names([*options.partition_by], partition=True)
    check_label_names(options.pattern.names if options.pattern else ())
    return options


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
