"""The options that a lake keeps with a log: what a later call takes over, and what it cannot change without files."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...schema.errors import DataError, listing
from ...schema.format.logs import Log, Version
from ...schema.layout import NAIVE
from ...schema.times import parse_duration
from ..infer.log_shapes import named_columns
from ..options import Options
from ..questions import merged
from ..rules import Rules
from .names import COLUMN_ROLES, folded, parts_of
from .sheets import LogFile

_FOR_ROWS = ("every", "max_gap", "hold", "how", "keys", "timezone", "day_first", "values", "rules")
_FOR_FILES = ("format", "decimal", "encoding", "keys", "rules")
_RULES_FOR_ROWS = ("units", "renamed")


def kept_options(options: Options) -> dict[str, Any]:
    """Those that bear on a log's rows, as JSON holds them."""
    given = _as_json(options)
    given["rules"] = {name: value for name, value in given["rules"].items() if name in _RULES_FOR_ROWS}
    return {name: given[name] for name in _FOR_ROWS if given.get(name, {}) != {}}


def file_options(options: Options) -> dict[str, Any]:
    """Those that bear on which readings a file gives."""
    given = _as_json(options)
    given["keys"] = {role: value for role, value in given["keys"].items() if role in COLUMN_ROLES}
    given["rules"] = {n: value for n, value in given["rules"].items() if n not in (*_RULES_FOR_ROWS, "corrects")}
    return {name: given[name] for name in _FOR_FILES if given.get(name, {}) != {}}


def _as_json(options: Options) -> dict[str, Any]:
    return {"keys": {}, "rules": {}} | json.loads(json.dumps(options.for_reading()))


def options_of(log: Log, options: Options) -> Options:
    """The call's options, with the log's in the place of all that bear on its rows."""
    blank = Options()
    kept: dict[str, Any] = {name: log.options.get(name, getattr(blank, name)) for name in _FOR_ROWS}
    # Format 2 has its numbers as text.
    kept["values"] = {word: None if value is None else float(value) for word, value in kept["values"].items()}
    rules = options.rules.decided() | dict.fromkeys(_RULES_FOR_ROWS) | log.options.get("rules", {})
    return replace(options, **kept | {"rules": Rules.of(rules)})


def inherited(options: Options, log: Log) -> Options:
    """The options of a call that does not say all, over those of the log.

    One that has `every` and the roles says all. Even so the log's answers on words and dates stay, but for `replace`.
    """
    if not log.options:
        return options
    roles = {"obs", "action"} & log.options.get("keys", {}).keys()
    is_complete = options.every is not None and roles <= options.keys.keys()
    if is_complete and (options.replace or not log.ids):
        return options
    taken = ("values", "day_first", "rules") if is_complete else _FOR_ROWS
    both = merged({name: value for name, value in log.options.items() if name in taken}, kept_options(options))
    return options_of(replace(log, options=both), options)


def changed_options(before: Mapping[str, Any], options: Options) -> list[str]:
    now = kept_options(options)
    return [name for name in _FOR_ROWS if _plain(name, before.get(name)) != _plain(name, now.get(name))]


def _plain(name: str, value: Any) -> Any:
    """The same for any spelling, also for that of format 2."""
    if name in ("every", "max_gap") and value:
        return parse_duration(name, value)
    if name == "values" and value:
        return {word: None if number is None else float(number) for word, number in value.items()}
    if name == "keys" and value:
        return {role: names if isinstance(names, str) else ",".join(names) for role, names in value.items()}
    return value


def check_no_file_is_needed(log: Log, files: Sequence[LogFile], options: Options, *, has_sources: bool) -> None:
    """`files` are the stored ones that this call has not read again."""
    changed = changed_options(log.options, options)
    points = {folded(s.name) for file in files for sheet in file.sheets for s in sheet.series}
    causes = [(f.version.name, _lacking(f, log, changed, points, options, has_sources=has_sources)) for f in files]
    if needed := {name: cause for name, cause in causes if cause}:
        raise DataError(
            f"other {next(iter(needed.values()))} cannot be applied to what the lake has of {listing(needed, 6)}. "
            f"Give {'that file' if len(needed) == 1 else 'those files'} again, or let those readings stay as they "
            "are: --force (force=True)"
        )


def _lacking(
    file: LogFile, log: Log, changed: Collection[str], points: Collection[str], options: Options, *, has_sources: bool
) -> str | None:
    """The option that would read more of this file, or other readings."""
    version, before = file.version, log.options.get("keys", {})
    roles = [r for r, value in options.keys.items() if set(parts_of(value)) - set(parts_of(before.get(r, ())))]
    if version.is_partial:
        return _lacking_in_format_2(version, log, [*changed, *roles], points, options)
    for sheet in file.sheets:
        for role in {"time", "point", "value"}.intersection(roles):
            if (named := named_columns(sheet.about["columns"], options.keys, role)) and named != tuple(
                sheet.about[role]
            ):
                return f"keys ({role})"
    # With files, these may be meant for them alone.
    given = {} if has_sources else file_options(options)
    return next((name for name in given if name != "keys" and given[name] != version.options.get(name)), None)


def _lacking_in_format_2(
    version: Version, log: Log, changed: Collection[str], points: Collection[str], options: Options
) -> str | None:
    then, now = version.options, kept_options(options)
    had = {part for value in then.get("keys", {}).values() for part in parts_of(value)}
    for role in options.keys.keys() & set(changed) - {"ignore"}:
        parts = [part for part in parts_of(options.keys[role]) if "," not in part and part not in had]
        if any(role in COLUMN_ROLES or folded(part) not in points for part in parts):
            return f"keys ({role})"
    mapped, values = (_plain("values", each.get("values")) or {} for each in (then, now))
    differs = {
        "values": not mapped.items() <= values.items(),
        "day_first": then.get("day_first") != now.get("day_first"),
        "timezone": log.first_clock != NAIVE and then.get("timezone") not in (None, now.get("timezone")),
    }
    return next((name for name in differs if differs[name] and name in changed), None)
