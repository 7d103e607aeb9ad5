"""The roles that a file's arrays can play, and how the option `keys` gives them."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ..schema.errors import DataError, listing, unknown_name
from .arrays import EXTRA_PREFIX

Names = str | Sequence[str] | Mapping[str, str]
"""A name, group or glob; a list of them; or the exact names, by what each feature is to be called."""
Keys = Mapping[str, Names]

GROUPS = ("obs", "next_obs", "action", "reward")
LOG_ROLES = ("time", "point", "value")
INVERSE_FLAGS = {"not_terminated": "terminated", "not_done": "done"}
END_FLAGS = ("terminated", "truncated", "done", "last")
FLAGS = (*END_FLAGS, *INVERSE_FLAGS, "first")
NAME_LISTS = ("obs_keys", "action_keys", "reward_keys")
SINGLE_ROLES = (*FLAGS, "ends", "lengths", "episode_id", "step", *NAME_LISTS)
ROLES = (*GROUPS, *SINGLE_ROLES, *LOG_ROLES, "owner", "extra", "ignore")


class MissingKeyError(DataError):
    """A name given in `keys` is not in the file."""


@dataclass
class Roles:
    """The dicts map a key (empty for a bare array) to the name of the file's array."""

    obs: dict[str, str] = field(default_factory=dict)
    next_obs: dict[str, str] = field(default_factory=dict)
    action: dict[str, str] = field(default_factory=dict)
    reward: dict[str, str] = field(default_factory=dict)
    single: dict[str, str] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    """All that have none of those roles, and are not ignored."""
    ignored: list[str] = field(default_factory=list)
    clock: list[str] = field(default_factory=list)
    """What `keys` names as the time. These are among `others` too, as are the next two."""
    owner: list[str] = field(default_factory=list)
    """The columns that say whose row it is."""
    extra: list[str] = field(default_factory=list)
    """What `keys` keeps from having a role."""

    def used(self) -> list[str]:
        groups = (self.obs, self.next_obs, self.action, self.reward, self.single)
        return [name for group in groups for name in group.values()]

    def unclaimed(self) -> list[str]:
        """The `others` of which neither `keys` nor their names say anything."""
        named = {*self.extra, *self.clock, *self.owner}
        return [name for name in self.others if name not in named and not name.startswith(EXTRA_PREFIX)]

    def named(self, roles: Iterable[str]) -> list[str]:
        """The arrays that have these single roles."""
        return [self.single[role] for role in roles if role in self.single]

    def as_keys(self, *, is_table: bool) -> dict[str, Names]:
        """The `keys` that give just these roles."""
        groups = {role: _spelt(role, getattr(self, role), is_table) for role in GROUPS}
        lists = {"owner": self.owner, "ignore": self.ignored}
        return {role: names for role, names in (groups | self.single | lists).items() if names}


def check_keys(keys: Keys) -> None:
    for role, value in keys.items():
        if not isinstance(value, Iterable) or not all(isinstance(name, str) for name in _parts(value)):
            raise ValueError(f"keys gives {value!r} for {role!r}. Give a name, or a list of names.")
        if role not in ROLES and not role.startswith("reward_"):
            raise ValueError(unknown_name("field", role, [*ROLES, "reward_<objective>"]))


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return re.sub(r"[ ./\-]", "_", name.lower())


def typed_names(keys: Keys) -> set[str]:
    """The names and patterns in `keys`, as they were given."""
    return {part for value in keys.values() for part in (value.split(",") if isinstance(value, str) else _parts(value))}


def matching(names: Iterable[str], value: Names) -> list[str]:
    if not isinstance(value, str):
        known = dict.fromkeys(names)
        return [name for item in _parts(value) for name in ([item] if item in known else matching(known, item))]
    found = (
        [name for name in names if name == value]
        or [name for name in names if name.startswith(f"{value}/")]
        or [name for name in names if name.casefold() == value.casefold()]
        or [name for name in names if fnmatch.fnmatchcase(name, value)]
    )
    return found or (matching(names, value.split(",")) if "," in value else [])


def apply_keys(roles: Roles, every_name: Sequence[str], keys: Keys, is_table: bool) -> None:
    """Fill in the roles that the user named. An empty list says that nothing has a role."""
    unreserved = [name for name in every_name if not name.startswith(EXTRA_PREFIX)]
    for role, value in sorted(keys.items(), key=lambda item: item[0] not in ("time", "owner")):
        if role in ("point", "value") or not value:
            continue
        names = every_name if role in ("time", "owner") else unreserved
        found = list(dict.fromkeys(matching(names, value)))
        if role in ("ignore", "extra"):
            setattr(roles, "ignored" if role == "ignore" else role, found)
            continue
        _check_present(role, value, names)
        # A glob does not take the clock for a feature.
        found = [name for name in found if name not in (*roles.clock, *roles.owner)] or found
        if role in ("time", "owner"):
            setattr(roles, "clock" if role == "time" else role, found)
        elif role in GROUPS:
            getattr(roles, role).update(_by_key(role, value, found, is_table))
        elif len(found) > 1:
            raise DataError(f"--key {role} must name one array, but matches {listing(found)}.")
        elif role in SINGLE_ROLES:
            roles.single[role] = found[0]
        else:
            roles.reward[role.removeprefix("reward_")] = found[0]
    _pair_next_obs(roles)


def _parts(value: Names) -> Iterable[str]:
    return [value] if isinstance(value, str) else value.values() if isinstance(value, Mapping) else value


def _check_present(role: str, value: Names, names: Sequence[str]) -> None:
    known = set(names)
    for part in value.split(",") if isinstance(value, str) and value not in known else _parts(value):
        if part not in known and (isinstance(value, Mapping) or not matching(names, part)):
            raise MissingKeyError(f"--key {role}: {unknown_name('array or column', part, names)}")


def _by_key(role: str, value: Names, found: list[str], is_table: bool) -> dict[str, str]:
    if isinstance(value, Mapping):
        return dict(value)
    is_bare = len(found) == 1 and (not is_table or role == "reward")
    return {"" if is_bare else name.removeprefix(f"{value}/"): name for name in found}


def _spelt(role: str, group: dict[str, str], is_table: bool) -> Names:
    """The shortest value of `keys` that gives this group."""
    names = list(group.values())
    if _by_key(role, names, names, is_table) != group:
        return dict(group)
    return names[0] if len(names) == 1 else names


def _pair_next_obs(roles: Roles) -> None:
    if roles.next_obs and roles.obs:
        if len(roles.next_obs) != len(roles.obs):
            raise DataError("--key next_obs must name one array for each array of observations.")
        if roles.next_obs.keys() != roles.obs.keys():
            roles.next_obs = dict(zip(roles.obs, roles.next_obs.values(), strict=True))
