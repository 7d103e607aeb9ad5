"""The roles that a file's arrays can play, and those that the option `keys` gives them."""

import fnmatch
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..schema.errors import DataError, listing, unknown_name

Keys = Mapping[str, str | Sequence[str]]

LOG_ROLES = ("time", "point", "value")
FLAGS = ("terminated", "truncated", "done", "last", "first")
SINGLE_ROLES = (*FLAGS, "ends", "lengths", "episode_id", "step", "obs_keys", "action_keys", "reward_keys")
ROLES = ("obs", "next_obs", "action", "reward", *SINGLE_ROLES, *LOG_ROLES, "ignore")


@dataclass
class Roles:
    """The dicts map a key (empty for a bare array) to the name of the file's array."""

    obs: dict[str, str] = field(default_factory=dict)
    next_obs: dict[str, str] = field(default_factory=dict)
    action: dict[str, str] = field(default_factory=dict)
    reward: dict[str, str] = field(default_factory=dict)
    single: dict[str, str] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    clock: list[str] = field(default_factory=list)
    """What `keys` names as the time. These are among `others` too."""

    def used(self) -> list[str]:
        groups = (self.obs, self.next_obs, self.action, self.reward, self.single)
        return [name for group in groups for name in group.values()]


@dataclass(frozen=True)
class Naming:
    """Roles by names alone, for a reader that must tell a header from a title. Here only `keys` gives them."""

    keys: Keys = field(default_factory=dict)

    def roles(self, names: Iterable[str], *, is_table: bool = False) -> Roles:
        """The result is shared between calls and must not be changed."""
        names, roles = list(names), Roles()
        ignored = apply_keys(roles, names, tuple(self.keys.items()), is_table)
        roles.others = [name for name in names if name not in ignored.union(roles.used())]
        return roles

    def roles_if_any(self, names: Iterable[str], *, is_table: bool = False) -> Roles:
        """None at all, if `keys` gives a name that is not among these."""
        try:
            return self.roles(names, is_table=is_table)
        except MissingKeyError:
            return Roles()

    def recognised(self, names: Sequence[str]) -> int:
        """How many of these names have a role, or look like observations, actions or rewards."""
        return len({name for value in self.keys.values() for name in matching(names, value)})


def check_keys(keys: Keys) -> None:
    for role, value in keys.items():
        if not isinstance(value, str) and not (isinstance(value, Iterable) and all(isinstance(n, str) for n in value)):
            raise ValueError(f"keys gives {value!r} for {role!r}. Give a name, or a list of names.")
        if role not in ROLES and not role.startswith("reward_"):
            raise ValueError(unknown_name("field", role, [*ROLES, "reward_<objective>"]))


def plain(name: str) -> str:
    return re.sub(r"[ ./\-]", "_", name.lower())


def matching(names: Sequence[str], value: str | Sequence[str]) -> list[str]:
    if not isinstance(value, str):
        return [name for item in value for name in matching(names, item)]
    found = (
        [name for name in names if name == value]
        or [name for name in names if name.startswith(f"{value}/")]
        or [name for name in names if name.casefold() == value.casefold()]
        or [name for name in names if fnmatch.fnmatchcase(name, value)]
    )
    return found or (matching(names, value.split(",")) if "," in value else [])


class MissingKeyError(DataError):
    """A name given in `keys` is not in the file."""


def apply_keys(
    roles: Roles, names: list[str], keys: tuple[tuple[str, str | Sequence[str]], ...], is_table: bool
) -> set[str]:
    """Fill in the roles that the user named, and return the names to ignore."""
    ignored: set[str] = set()
    for role, value in sorted(keys, key=lambda item: item[0] != "time"):
        if role in ("point", "value"):
            continue
        found = list(dict.fromkeys(matching(names, value)))
        # A glob does not take the clock for a feature.
        found = [name for name in found if name not in roles.clock] or found
        if role == "ignore":
            ignored.update(found)
            continue
        parts = value if not isinstance(value, str) else [value] if value in names else value.split(",")
        for part in parts:
            if not matching(names, part):
                raise MissingKeyError(f"--key {role}: {unknown_name('array or column', part, names)}")
        if role == "time":
            roles.clock = found
        elif role in ("obs", "next_obs", "action", "reward"):
            bare = len(found) == 1 and (not is_table or role == "reward")
            setattr(roles, role, getattr(roles, role) | {"" if bare else _key_of(n, value): n for n in found})
        elif len(found) > 1:
            raise DataError(f"--key {role} must name one array, but matches {listing(found)}.")
        elif role in SINGLE_ROLES:
            roles.single[role] = found[0]
        else:
            roles.reward[role.removeprefix("reward_")] = found[0]
    if roles.next_obs and roles.obs:
        if len(roles.next_obs) != len(roles.obs):
            raise DataError("--key next_obs must name one array for each array of observations.")
        if roles.next_obs.keys() != roles.obs.keys():
            roles.next_obs = dict(zip(roles.obs, roles.next_obs.values(), strict=True))
    return ignored


def _key_of(name: str, pattern: str | Sequence[str]) -> str:
    return name.removeprefix(f"{pattern}/")
