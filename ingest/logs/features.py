"""Which points are observations, actions and rewards, and the rule by which each gets its rows."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ...schema.errors import DataError, listing, unknown_name
from ...schema.layout import check_distinct
from ...schema.readings import HOWS, MOST, Rule
from ...schema.times import parse_duration
from ..infer.log_points import may_be_action
from ..infer.names import assign_roles
from ..options import Options
from ..questions import Answer, Question
from ..roles import Roles
from ..trees import natural_order
from .names import COLUMN_ROLES, folded, matches, parts_of, renamings
from .settings import changed_options, kept_options

ROLES = ("obs", "action", "reward")
UNDECIDED = "?"
"""What a recipe has for a `how` that only the user can know."""


class AbsentPointError(DataError):
    """`keys` names a point that no file has. It `may_come` with other files, unless one that is there is like it."""

    def __init__(self, role: str, name: str, points: list[str], unclaimed: list[str]) -> None:
        super().__init__(f"--key {role}: {unknown_name('point', name, points)}")
        self.name, self.unclaimed = name, unclaimed
        self.may_come = not difflib.get_close_matches(folded(name), list(map(folded, unclaimed)), cutoff=0.8)


class NoRolesError(Question):
    """Nothing says which points are the observations, or the actions."""


def check_log_options(options: Options, *, has_sources: bool = True) -> None:
    for _, section in options.sections:
        keys = {role: value for role, value in section.keys.items() if role not in COLUMN_ROLES}
        changed = changed_options(kept_options(options), replace(section, keys={**options.keys, **keys}))
        if changed and (options.every or section.every):
            raise ValueError(f"The files of a log share their {listing(changed)}. Move that to the recipe's top.")
    if options.every is None and has_sources:
        if given := [name for name in ("hold", "how") if getattr(options, name)]:
            raise ValueError(
                f"{given[0]} applies to logs only. Give the time between rows too: --every 15m (every=...)"
            )
        return
    if options.every is not None:
        parse_duration("every", options.every)
    if options.action_row == "next":
        raise ValueError(
            "action_row='next' does not apply to a log, in which each reading has its own time. Leave it out."
        )
    for duration in _by_glob("hold", options.hold).values():
        parse_duration("hold", duration)
    for how in _by_glob("how", options.how).values():
        if how not in (*HOWS, UNDECIDED):
            raise ValueError(f"how: {unknown_name('rule', how, HOWS)}")
    for role, value in options.keys.items():
        if isinstance(value, Mapping):
            raise ValueError(f"In a log, a point's name is its key. Give keys a list of names for {role}.")
        if role not in (*COLUMN_ROLES, *ROLES) and (role == "reward_keys" or not role.startswith("reward_")):
            raise ValueError(f"A log has no {role}: its episodes end at outages. Leave out --key {role}, or --every.")


def choose_rules(points: Iterable[str], options: Options) -> list[Rule]:
    """In the order of the keys, and within a glob by name, so that the order of the files does not matter."""
    names = _not_ignored(points, options)
    chosen: dict[str, dict[str, str]] = {role: {} for role in ROLES}
    for role, value in options.keys.items():
        if role in ROLES:
            chosen[role] |= {name: name for name in _points_of(names, role, value, options)}
        elif role not in COLUMN_ROLES and (found := _points_of(names, role, value, options)):
            if len(found) > 1:
                raise DataError(f"--key {role} must name one point, but matches {listing(found)}.")
            chosen["reward"][role.removeprefix("reward_")] = found[0]
    taken = {name for group in chosen.values() for name in group.values()}
    free = [name for name in names if name not in taken]
    # Looking for the usual names would take a tenth of the time of a small growth.
    is_settled = chosen["obs"] and chosen["action"] and not any("rew" in name.lower() for name in free)
    usual = Roles() if is_settled else assign_roles(free, {}, is_table=True)
    for role in (role for role in ROLES if role not in options.keys):
        chosen[role] = chosen[role] or {key or "0": name for key, name in getattr(usual, role).items()}
    chosen["reward"] = {"total" if _is_total(key, name) else key: name for key, name in chosen["reward"].items()}
    # A glob such as "*" must not show a model the action that it is to predict.
    outright = set(map(folded, parts_of(options.keys.get("obs", ()))))
    others = {*chosen["action"].values(), *chosen["reward"].values()}
    chosen["obs"] = {key: n for key, n in chosen["obs"].items() if n not in others or folded(n) in outright}
    if not (chosen["obs"] and chosen["action"]):
        raise _roles_question(names, chosen, options)
    hows, holds, rules = given_by_point("how", names, options), given_by_point("hold", names, options), []
    for role, group in chosen.items():
        check_distinct(list(group))
        for key, name in group.items():
            hold = parse_duration("hold", holds[name]).microseconds if name in holds else None
            rules.append(Rule(role, key, name, hows.get(name, MOST if role == "action" else "last"), hold))
    return rules


def _not_ignored(points: Iterable[str], options: Options) -> list[str]:
    names = sorted(set(points), key=natural_order)
    ignored = {name for part in parts_of(options.keys.get("ignore", ())) for name in matches(names, part)}
    return [name for name in names if name not in ignored]


def _is_total(key: str, name: str) -> bool:
    return (key == "0" and not name.endswith("0")) or key.lower() in ("reward", "rewards", "reward_total")


def _matching(names: list[str], pattern: str, options: Options) -> list[str]:
    """A point that was renamed answers to its new name too."""
    earlier = [old for old, new in renamings(options).items() if folded(new) == folded(pattern)]
    return matches(names, pattern) or [name for old in earlier for name in _matching(names, old, options)]


def _points_of(names: list[str], role: str, value: Iterable[str], options: Options) -> list[str]:
    found = []
    for item in [value] if isinstance(value, str) else value:
        for part in [item] if "," not in item or matches(names, item) else item.split(","):
            if not (matched := _matching(names, part, options)):
                _check_is_no_kind(names, role, value, part)
                parts = [p for other, key in options.keys.items() if other not in COLUMN_ROLES for p in parts_of(key)]
                claimed = {name for other in parts for name in matches(names, other)}
                raise AbsentPointError(role, part, names, [name for name in names if name not in claimed])
            found += matched
    return list(dict.fromkeys(found))


def _check_is_no_kind(names: list[str], role: str, value: Iterable[str], part: str) -> None:
    """Several devices or rooms may each have a point of this name."""
    if len(found := [name for name in names if folded(name).endswith(f".{folded(part)}")]) > 1:
        parts = value.split(",") if isinstance(value, str) else value
        choices = [*([f"*.{part}"] if role in ROLES else []), *found[:4]]
        raise Question(
            f"--key {role}: several points are called {part!r}: {listing(found, 6)}.",
            [Answer(f"take {name}", keys={role: [name if p == part else p for p in parts]}) for name in choices],
        )


def _roles_question(names: list[str], chosen: Mapping[str, Mapping[str, str]], options: Options) -> DataError:
    taken = {name for role in ("action", "reward") for name in chosen[role].values()}
    free = [name for name in names if name not in taken]
    advice = "Name them with --key, or run with --dry-run, which lists the points and prints a recipe to edit."
    if chosen["action"]:
        if not free:
            return AbsentPointError("obs", listing(parts_of(options.keys.get("obs", "obs"))), names, [])
        answer = Answer("all the others are observations", keys={"obs": "*"})
        return NoRolesError(f"which of its points are observations? It has {listing(free)}. {advice}", [answer])
    likely = [name for name in free if may_be_action(name)]
    sets = [likely] if 1 < len(likely) < len(free) else []
    answers = [
        Answer(f"the controller sets {listing(actions, 4)}", keys={"action": actions})
        for actions in (*sets, *([name] for name in (likely or free)[:6]))
    ]
    return NoRolesError(f"which of its points are actions? It has {listing(free)}. {advice}", answers)


def _by_glob(option: str, setting: str | Mapping[str, str] | None) -> Mapping[str, str]:
    if isinstance(setting, str):
        return {"*": setting}
    if not isinstance(setting, Mapping | None):
        raise ValueError(f"{option} must be text, or a dict of text by glob, not {setting!r}.")
    return setting or {}


def given_by_point(option: str, names: list[str], options: Options) -> dict[str, str]:
    """What `how` or `hold` gives each point: by its name, or else by the glob that spells out most of it."""
    settings, exact = _by_glob(option, getattr(options, option)), set(map(folded, names))
    globs = sorted(settings, key=lambda glob: (folded(glob) in exact, len(glob) - glob.count("*") - glob.count("?")))
    return {name: settings[glob] for glob in globs for name in _matching(names, glob, options)}


def unmatched_globs(points: Iterable[str], options: Options) -> list[str]:
    """A message for each glob of `how` and `hold` that matches no point."""
    names = sorted(set(points), key=natural_order)
    return [
        f"--{option}: {unknown_name('point', glob, names)}"
        for option in ("how", "hold")
        for glob in _by_glob(option, getattr(options, option))
        if not _matching(names, glob, options)
    ]
