"""`Call`: one thing that a view did to its columns, as plain data, so that it can be saved and done again live."""

from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["with_columns", "drop", "rename", "unstack", "join", "cut", "gaps"]


@dataclass(frozen=True)
class Call:
    """JSON holds `arguments`. By kind, they are:

    - with_columns: `columns`, each one's stored expression, or None if it holds a Python function.
    - drop: `names` and `globs`.
    - rename: `mapping`.
    - unstack: `pattern`; `own`, by zone, from each column's old name to its new; and the `shared` observations.
    - join: `by`, `columns`, and the `table` as Arrow in base64.
    - cut: none. Some episodes began anew where no live episode can tell.
    - gaps: none. Some began anew after a step at which an action or a reward of the call before was missing.
    """

    kind: Kind
    arguments: dict[str, Any] = field(default_factory=dict)
    dtypes: dict[str, list[str]] = field(default_factory=dict)
    """Of each column that it computed, in all layouts."""
    functions: dict[str, Any] = field(default_factory=dict, compare=False)
    """The expressions that are not stored, for a fit to examine. They are neither saved nor pickled."""

    def __getstate__(self) -> dict[str, Any]:
        return self.to_json() | {"functions": {}}

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "arguments": self.arguments, "dtypes": self.dtypes}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Call":
        return Call(saved["kind"], saved["arguments"], saved["dtypes"])

    @property
    def made(self) -> list[str]:
        """The names that it gives to columns."""
        renamings = [self.arguments.get("mapping", {}), *self.arguments.get("own", {}).values()]
        return [*self.arguments.get("columns", ()), *(new for renaming in renamings for new in renaming.values())]


Calls = tuple[Call, ...]
