"""What readers are told about names, where guessing is on."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..arrays import Arrays
from ..naming import Naming
from ..options import Options
from ..roles import Roles
from .names import assign_roles, recognised
from .screening import holds_steps, refuse


class UsualNaming(Naming):
    """What `keys` leaves open is filled in from the usual names."""

    def roles(self, names: Iterable[str], *, is_table: bool = False) -> Roles:
        return assign_roles(names, self.keys, is_table=is_table)

    def recognised(self, names: Sequence[str]) -> int:
        return recognised(names, self.keys)

    def check_header(self, names: list[str], options: Options, *, needs_both: bool = False) -> None:
        roles = self.roles_if_any(names, is_table=True)
        if not (roles.obs and roles.action if needs_both else self.recognised(names)):
            refuse(Arrays({name: np.zeros(2) for name in names}, is_table=True), options)

    def screened(self, tree: Any, options: Options) -> list[Arrays]:
        found = super().screened(tree, options)
        if not any(holds_steps(arrays, options.keys) for arrays in found):
            refuse(found[0], options)
        return found
