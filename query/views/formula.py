"""An expression over the steps of each episode: what it names, and what it gives."""

import contextlib
import difflib
from collections.abc import Callable, Collection, Container, Mapping
from typing import Any, NoReturn

import numpy as np
import polars as pl

from ...schema.arrays import Columns, Mask
from ...schema.errors import DataError, listing, unknown_name
from ...schema.layout import TIME
from .. import mending
from ..cache import Result, key_of
from ..expressions import as_expression, check_within_episode, explained
from ..parts import Derived, Part, terms_of
from ..syntax import identity, selectors_in
from .scope import Scope, untimed_finals

_MOST_LISTED = 6


class Formula:
    """`what` names it in messages."""

    def __init__(self, what: str, value: object, scope: Scope) -> None:
        if isinstance(value, bool | int | float):
            value = pl.lit(value)
        if not isinstance(value, pl.Expr | str):
            raise TypeError(f"{what} takes a polars expression or SQL, not a {type(value).__name__}.")
        self.what, self.text = what, repr(value) if isinstance(value, str) else str(value)
        self.expr, self.scope = as_expression(value), scope
        self.named = list(dict.fromkeys(self.expr.meta.root_names()))
        self._selectors, self._identity = selectors_in(self.expr), identity(self.expr)
        self._resolved: dict[str, tuple[list[str], list[str]]] = {}
        self._mended: dict[str, pl.Expr] = {}
        check_within_episode(what, self.expr, scope.episode_columns)

    def check(self, is_needed: Callable[[Part], bool] = lambda _: True, same_call: Container[str] = ()) -> None:
        """Refuse it unless some episodes can compute it, and all do for which it `is_needed`."""
        kinds = {(part.layout.id, bool(part.segment.clock)): part for part in self.scope.selection.parts}
        lacks = {part: absent for _, part in sorted(kinds.items()) if (absent := self._absent(part))}
        if len(lacks) == len(kinds):
            self._refuse_everywhere(lacks, same_call)
        if needed := {part: absent for part, absent in lacks.items() if is_needed(part)}:
            raise DataError(
                f"{self.what} cannot be computed for all these episodes: {self._described(needed)}. Filter those out, "
                "rename their columns to match, or name the columns by a pattern that fits every layout."
            )

    def applies_to(self, part: Part) -> bool:
        return not self._resolve(part)[1]

    def names(self, part: Part) -> list[str]:
        """The columns that it reads there."""
        return self._resolve(part)[0]

    def sources(self, part: Part) -> tuple[Derived, ...]:
        terms = (term for name in self._step_columns(part) for term in terms_of(part.origin(name)))
        return tuple(term for term in terms if isinstance(term, Derived))

    def result(self, part: Part, purpose: str, compute: Callable[[], Columns]) -> Result:
        """What `compute` makes of this formula. It is not asked again for the same expression and inputs."""
        if self._identity is None:
            return Result.of(part.segment, None, compute)
        names, steps = self.names(part), part.key(self._step_columns(part))
        labels = [self.scope.by_episode(name, part) for name in names if name in self.scope.episode_columns]
        described = [(str(column.dtype), repr(column.to_physical().to_list())) for column in labels]
        key = key_of(purpose, mending.VERSION, self._identity, names, steps, described)
        return Result.of(part.segment, key, compute)

    def inputs(self, part: Part, with_finals: bool = False) -> list[pl.Series]:
        """The columns that it names, as it sees them."""
        return self.scope.columns(part, self.names(part), with_finals)

    def evaluate(self, part: Part, *, with_finals: bool = False) -> tuple[pl.Series, Mask]:
        """A value for each step, and where a column that it names has a gap.

        `with_finals` gives each episode one more row, of which only the observation is known.
        """
        inputs = self.inputs(part, with_finals)
        owners = pl.Series(np.repeat(np.arange(len(part.rows), dtype=np.uint32), part.lengths + with_finals))
        frame = pl.DataFrame(inputs or [owners])
        many = DataError(f"{self.what} must give one value for each step, and {self.text} does not.")
        if self.expr.meta.has_multiple_outputs() and len(frame.lazy().select(self.expr).collect_schema()) != 1:
            raise many
        with explained(frame.columns, f"{self.what}: "):
            if (types := str(frame.schema)) not in self._mended:
                self._mended[types] = mending.mended(self.expr, frame.schema)
            try:
                # The streaming engine sums float32 in float32.
                within = self._mended[types].over(pl.lit(owners.set_sorted())).alias("__value")
                values = frame.lazy().with_columns(within).collect(engine="in-memory")["__value"]
            except pl.exceptions.ShapeError:
                raise many from None
        if isinstance(values.dtype, pl.List | pl.Struct):
            raise many
        gaps = np.zeros(len(owners), bool)
        for column in inputs:
            if column.has_nulls():
                gaps |= column.is_null().to_numpy()
        return values if self._mended[types] is self.expr else self._narrowed(values, frame), gaps

    def untimed_finals(self, part: Part) -> Mask:
        """The episodes for whose final observation it needs a time that is not known."""
        return untimed_finals(part) & (TIME in self._step_columns(part))

    def _narrowed(self, values: pl.Series, frame: pl.DataFrame) -> pl.Series:
        """In the type that polars gives the expression as it was written, if that holds them."""
        with contextlib.suppress(pl.exceptions.PolarsError):
            (dtype,) = frame.lazy().select(self.expr).collect_schema().dtypes()
            if mending.element_type(dtype).is_numeric():
                return values.cast(dtype)
        with contextlib.suppress(pl.exceptions.PolarsError):
            return values.cast(pl.Int64) if values.dtype == pl.Int128 else values
        return values

    def _step_columns(self, part: Part) -> list[str]:
        own = self.scope.own(part)
        return [own[name] for name in self.names(part) if name in own]

    def _absent(self, part: Part) -> list[str]:
        lacks_clock = not part.segment.clock and TIME in self._step_columns(part)
        return [*self._resolve(part)[1], TIME] if lacks_clock else self._resolve(part)[1]

    def _resolve(self, part: Part) -> tuple[list[str], list[str]]:
        """The columns that it names, and those of them that this layout lacks."""
        if part.layout.id not in self._resolved:
            schema = self.scope.schema(part)
            names = [name for name in self.named if name in schema]
            absent = [name for name in self.named if name not in schema]
            for selector in self._selectors:
                # A pattern means the step columns, so that obs_x and next_obs_x are not both taken.
                fields = {field.name: schema[field.name] for field in part.layout.tabular}
                found = matches(selector, fields) or matches(selector, schema)
                names += found
                absent += [] if found else [str(selector)]
            if self._selectors:  # They take the columns in the order of the frame.
                chosen = set(names)
                names = [name for name in schema if name in chosen]
            self._resolved[part.layout.id] = names, absent
        return self._resolved[part.layout.id]

    def _described(self, lacks: dict[Part, list[str]]) -> str:
        texts = []
        for part, absent in list(lacks.items())[:_MOST_LISTED]:
            source = self.scope.by_episode("source", part)[0]
            texts.append(f"layout {part.layout.id} lacks {listing(absent, 5)}{f' (as in {source})' if source else ''}")
        more = [f"and {len(lacks) - _MOST_LISTED:,} more layouts"] if len(lacks) > _MOST_LISTED else []
        return "; ".join(texts + more)

    def _refuse_everywhere(self, lacks: dict[Part, list[str]], same_call: Container[str]) -> NoReturn:
        nowhere = [name for name in next(iter(lacks.values())) if all(name in absent for absent in lacks.values())]
        if not nowhere:
            raise DataError(f"{self.what}: no layout has all the columns that it names: {self._described(lacks)}.")
        if nowhere[0] in same_call and nowhere[0] != self.what:
            raise DataError(f"{self.what}: {nowhere[0]!r} is made by the same call. Make it in an earlier one.")
        if nowhere[0] == TIME:
            raise DataError(f"{self.what}: these episodes have no clock, and so no `time`. Use `step`.")
        known = dict.fromkeys(name for part in lacks for name in self.scope.schema(part))
        # SQL reads obs_B1.OAT as a table and a column.
        dotted = difflib.get_close_matches(nowhere[0], [name for name in known if not name.isidentifier()], 1, 0.3)
        quoting = (
            f' In SQL, a name such as "{dotted[0]}" needs double quotes.' if dotted and self.text[0] in "'\"" else ""
        )
        raise DataError(f"{self.what}: {unknown_name('column', nowhere[0], known)}{quoting}")


def reading_together(formulas: Collection[Formula], part: Part) -> contextlib.AbstractContextManager[None]:
    """For the formulas of one call."""
    if len(formulas) < 2:
        return contextlib.nullcontext()
    return next(iter(formulas)).scope.sharing(part, (name for formula in formulas for name in formula.names(part)))


def matches(pattern: pl.Expr, schema: Mapping[str, Any]) -> list[str]:
    try:
        return pl.LazyFrame(schema=schema).select(pattern).collect_schema().names()
    except pl.exceptions.ColumnNotFoundError:
        return []
