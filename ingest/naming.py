"""What a reader may ask about names, to tell a header from a title or steps from settings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..schema.errors import listing
from .arrays import Arrays, NotTrajectoriesError
from .nesting import runs
from .options import Options
from .roles import Keys, MissingKeyError, Roles, apply_keys, matching


@dataclass(frozen=True)
class Naming:
    """Here only `keys` gives roles, as in a complete recipe. `infer.naming` adds the usual names."""

    keys: Keys = field(default_factory=dict)

    def roles(self, names: Iterable[str], *, is_table: bool = False) -> Roles:
        """The result is shared between calls and must not be changed."""
        names, roles = list(names), Roles()
        apply_keys(roles, names, self.keys, is_table)
        taken = {*roles.used(), *roles.ignored}
        roles.others = [name for name in names if name not in taken]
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

    def check_header(self, names: list[str], options: Options, *, needs_both: bool = False) -> None:
        """Refuses a table before its rows are read: if no name has a role or, with `needs_both`, unless both do."""
        roles = self.roles_if_any(names, is_table=True)
        if not (roles.obs and roles.action if needs_both else self.recognised(names)):
            raise NotTrajectoriesError(f"the recipe's observations and actions are not among {listing(names)}.")

    def screened(self, tree: Any, options: Options) -> list[Arrays]:
        """The runs of steps in a tree that may as well hold settings, statistics or a model."""
        return runs(tree, options, self.roles_if_any)
