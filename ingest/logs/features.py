"""Which points are observations, actions and rewards, and the rule by which each gets its rows."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...schema.errors import DataError, listing, unknown_name
from ...schema.layout import check_distinct
from ..detect.clock_units import parse_duration
from ..detect.names import assign_roles, matching
from ..options import Keys, Options
from ..trees import natural_order
from .rules import RULES

_COLUMN_ROLES = ("time", "point", "value", "ignore")
_FEATURE_ROLES = ("obs", "action", "reward")


@dataclass(frozen=True)
class Feature:
    """One step column of a log. `hold` is in microseconds."""

    role: str
    key: str
    point: str
    rule: str
    hold: int | None

    @property
    def column(self) -> str:
        return f"{self.role}_{self.key}"


class NoRolesError(DataError):
    """Nothing says which points are the observations, or the actions."""


def check_log_options(options: Options) -> None:
    if options.every is None:
        if given := [name for name in ("hold", "how") if getattr(options, name)]:
            raise ValueError(
                f"{given[0]} applies to logs only. Give the time between rows too: --every 15m (every=...)"
            )
        return
    parse_duration("every", options.every)
    if options.action_row == "next":
        raise ValueError(
            "action_row='next' does not apply to a log, in which each reading has its own time. Leave it out."
        )
    for duration in _by_glob("hold", options.hold).values():
        parse_duration("hold", duration)
    for rule in _by_glob("how", options.how).values():
        if rule not in RULES:
            raise ValueError(f"how: {unknown_name('rule', rule, RULES)}")
    for role in options.keys:
        if role not in (*_COLUMN_ROLES, *_FEATURE_ROLES) and (role == "reward_keys" or not role.startswith("reward_")):
            raise ValueError(f"A log has no {role}: its episodes end at outages. Leave out --key {role}, or --every.")


def key_parts(value: str | Sequence[str]) -> list[str]:
    """The names and globs in a key. A name with a comma in it is given both whole and split."""
    items = [value] if isinstance(value, str) else list(value)
    return list(dict.fromkeys([*items, *(part for item in items for part in item.split(","))]))


def choose_features(points: Iterable[str], options: Options) -> list[Feature]:
    """In the order of the keys, and within a glob by name, so that the order of the files does not matter."""
    names = sorted(points, key=natural_order)
    ignored = set(matching(names, options.keys.get("ignore", ())))
    names = [name for name in names if name not in ignored]
    chosen: dict[str, dict[str, str]] = {role: {} for role in _FEATURE_ROLES}
    for role, value in options.keys.items():
        if role in _FEATURE_ROLES:
            chosen[role] |= {name: name for name in _points_of(names, role, value)}
        elif role not in _COLUMN_ROLES:
            found = _points_of(names, role, value)
            if len(found) > 1:
                raise DataError(f"--key {role} must name one point, but matches {listing(found)}.")
            chosen["reward"][role.removeprefix("reward_")] = found[0]
    taken = {name for group in chosen.values() for name in group.values()}
    usual = assign_roles([name for name in names if name not in taken], {}, is_table=True)
    for role in _FEATURE_ROLES:
        chosen[role] = chosen[role] or {key or "0": name for key, name in getattr(usual, role).items()}
    chosen["reward"] = {"total" if _is_total(key, name) else key: name for key, name in chosen["reward"].items()}
    # A glob such as "*" must not show a model the action that it is to predict.
    outright = {part.casefold() for part in key_parts(options.keys.get("obs", ()))}
    others = {*chosen["action"].values(), *chosen["reward"].values()}
    chosen["obs"] = {key: n for key, n in chosen["obs"].items() if n not in others or n.casefold() in outright}
    for role, plural in (("obs", "observations"), ("action", "actions")):
        if not chosen[role]:
            raise NoRolesError(
                f"none of its points is named as one of the {plural}: {listing(names)}. Name them with --key "
                f"{role}=A,B (keys=...), or run with --dry-run, which lists the points and prints a recipe to edit."
            )
    rules, holds = _by_glob("how", options.how), _by_glob("hold", options.hold)
    features = []
    for role, group in chosen.items():
        check_distinct(list(group))
        for key, name in group.items():
            hold = _setting(holds, name)
            duration = None if hold is None else parse_duration("hold", hold).microseconds
            features.append(Feature(role, key, name, _setting(rules, name) or RULES[0], duration))
    return features


def _is_total(key: str, name: str) -> bool:
    return (key == "0" and not name.endswith("0")) or key.lower() in ("reward", "rewards", "reward_total")


def _points_of(names: list[str], role: str, value: str | Sequence[str]) -> list[str]:
    for item in [value] if isinstance(value, str) else value:
        for part in [item] if item in names else item.split(","):
            if not matching(names, part):
                raise DataError(f"--key {role}: {unknown_name('point', part, names)}")
    return list(dict.fromkeys(matching(names, value)))


def _by_glob(option: str, setting: str | Mapping[str, str] | None) -> Mapping[str, str]:
    if isinstance(setting, str):
        return {"*": setting}
    if not isinstance(setting, Mapping | None):
        raise ValueError(f"{option} must be text, or a dict of text by glob, not {setting!r}.")
    return setting or {}


def _matches(name: str, glob: str) -> bool:
    return name.casefold() == glob.casefold() or fnmatch.fnmatchcase(name, glob)


def _setting(settings: Mapping[str, str], name: str) -> str | None:
    """That of the most particular glob: the one that spells out most of the name."""
    globs = [glob for glob in settings if _matches(name, glob)]
    return (
        settings[max(globs, key=lambda glob: (glob == name, len(glob) - glob.count("*") - glob.count("?")))]
        if globs
        else None
    )


def unmatched_globs(points: Iterable[str], options: Options) -> list[str]:
    """A message for each glob of `how` and `hold` that matches no point."""
    names = sorted(points, key=natural_order)
    return [
        f"--{option}: {unknown_name('point', glob, names)}"
        for option in ("how", "hold")
        for glob in _by_glob(option, getattr(options, option))
        if not any(_matches(name, glob) for name in names)
    ]


def names_point(keys: Keys, name: str) -> tuple[bool, bool]:
    """Whether the keys name this point outright, and whether they match it at all."""
    parts = [part for role, value in keys.items() if role not in _COLUMN_ROLES for part in key_parts(value)]
    return name.casefold() in map(str.casefold, parts), any(_matches(name, part) for part in parts)
