"""What a tokenizer of format 1 holds of its view: a summary without the calls. Stored pickles name this module."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ...schema.errors import DataError, listing
from ...schema.layout import Field, Layout
from ..calls import Call
from ..live.derivation import Building, Derivation
from ..live.given import Given, as_call


@dataclass(frozen=True)
class Lineage:
    """Names are those of columns, such as obs_price."""

    derived: dict[str, list[str]] = field(default_factory=dict)
    """By layout, the observations that the view computed."""
    overwritten: list[str] = field(default_factory=list)
    """Derived columns that took the name of a stored one."""
    ahead: list[str] = field(default_factory=list)
    """Derived columns, and those that they were made from, that need more than the steps so far."""
    renamed: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    """Observations that were stored or derived, and that no layout of the view has."""
    dtypes: dict[str, str] = field(default_factory=dict)
    """Of the stored columns that expressions name, after renaming."""
    dropped: list[str] = field(default_factory=list)
    """The globs of `drop_columns`, which also match sensors that only a new building has."""

    def derivation(
        self, layouts: dict[str, list[str]], obs_keys: Sequence[str], given: Given, unused: Collection[str]
    ) -> tuple[Derivation, list[str]]:
        """The calls that it stands for: renaming, those `given`, and dropping; and what those leave of `obs_keys`.

        `layouts` has the observations of each layout of the fit.
        """
        names, made = [f"obs_{key}" for key in obs_keys], {name for call in given for name in call}
        mapping = {old: new for old, new in self.renamed.items() if old in names and new not in names}
        own = [mapping.get(name, name) for name in names]
        fitted = {f"obs_{key}" for keys in layouts.values() for key in keys}
        matched = (name for name in set(own) - fitted if any(fnmatchcase(name, glob) for glob in self.dropped))
        gone = [*self.left_out, *matched]
        layout, derived = self._layout(layouts, set(own).difference(gone), made)
        gone += [name for name in made.difference(layout, own) if name.startswith("obs_")] if layout else []
        self._check([name for name in derived if name not in {*made, *self.ahead, *(f"obs_{k}" for k in unused)}], own)
        unmade = dict.fromkeys(name for name in self.ahead if name in (*derived, *own) and name not in made)
        calls = [
            *([Call("rename", {"mapping": mapping})] if mapping else []),
            *([Call("with_columns", {"columns": unmade})] if unmade else []),
            *map(as_call, given),
            *([Call("drop", {"names": gone, "globs": []})] if gone else []),
        ]
        stored = [name for name in names if name not in made or name in self.overwritten]
        fields = [Field(name, self.dtypes.get(mapping.get(name, name), "")) for name in stored]
        fields += [Field(name, dtype) for name, dtype in self.dtypes.items() if not name.startswith("obs_")]
        unlike = [f"{number} {name}" for number in range(len(calls)) for name in self.ahead]
        derivation = Derivation(tuple(calls), [Building(Layout(tuple(fields)))], derived, unlike)
        return derivation, [name.removeprefix("obs_") for name in own if name not in gone]

    def _layout(self, layouts: dict[str, list[str]], own: set[str], made: set[str]) -> tuple[set[str], list[str]]:
        """The observations of the layout that fits, if any does, and those that were derived in it."""
        found = [({f"obs_{key}" for key in keys}, self.derived.get(name, [])) for name, keys in layouts.items()]
        same = [(names, derived) for names, derived in found if names == own]
        larger = [(names, derived) for names, derived in found if own <= names <= {*own, *made, *derived}]
        everywhere = [name for name in found[0][1] if all(name in derived for _, derived in found)]
        return next(iter(same + larger), (set(), everywhere))

    def _check(self, unmade: list[str], own: Collection[str]) -> None:
        if missing := [name for name in unmade if name not in own]:
            raise DataError(
                f"The tokenizer was fitted on a view that derives {listing(missing)}. Pass columns= what with_columns "
                "was given, or add them to obs_keys and compute them yourself."
            )
        if changed := [name for name in unmade if name in self.overwritten]:
            raise DataError(
                f"The tokenizer was fitted on a view that changes {listing(changed)}. Pass columns= what with_columns "
                f"was given, or, if your values are changed already, {{{changed[0]!r}: pl.col({changed[0]!r})}}."
            )
