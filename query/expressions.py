"""Taking columns and expressions from users, and explaining what is wrong with them."""

import contextlib
import inspect
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence

import polars as pl

from ..schema.errors import DataError, unknown_name
from .mending import mended
from .syntax import window_keys

Key = str | pl.Expr
Keys = Key | Sequence[Key]

_QUOTING = 'In SQL, a name such as "{}" needs double quotes.'


def col(name: str) -> pl.Expr:
    """`pl.col`, except that a name like ^x$ stays a name."""
    return pl.col(f"^{pl.escape_regex(name)}$" if name.startswith("^") or name == "*" else name)


def as_list(columns: Keys | None) -> list[Key]:
    return [] if columns is None else [columns] if isinstance(columns, str | pl.Expr) else list(columns)


def evaluate(table: pl.DataFrame, column: Key) -> pl.Series:
    """A value for each row. It is renamed, since a Series that is named like ^x$ does not find itself."""
    if isinstance(column, str):
        if column not in table.columns:
            raise DataError(unknown_name("column", column, visible(table.columns)))
        return table[column].alias("__value")
    with explained(table.columns):
        return table.with_columns(mended(column, table.schema).alias("__value"))["__value"]


def check_within_episode(what: str, expr: pl.Expr, episode_columns: Collection[str]) -> None:
    """Refuse a window over a label in an expression of steps, which would see only its own episode."""
    for keys in window_keys(expr):
        names = [key.meta.root_names() for key in keys]
        shared = [own[0] for own in names if own and all(name in episode_columns for name in own)]
        if shared and ["episode_id"] not in names:
            raise DataError(
                f"{what} is computed within each episode, so it cannot be taken over {shared[0]!r}. Make a label of "
                f"each episode's own value, and then a second one with .over({shared[0]!r}), which any expression may "
                "use. Or use sql(), which sees all steps."
            )


def visible(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith("__")]


@contextlib.contextmanager
def explained(columns: Iterable[str], prefix: str = "") -> Iterator[None]:
    """Turn polars' errors into short ones that suggest the nearest column."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        text = str(error).strip()
        if isinstance(error, pl.exceptions.ColumnNotFoundError) or "no column" in text:
            missing = re.search(r'"(.+?)"|\'(.+?)\'', text)
            name = (missing[1] or missing[2]) if missing else text.splitlines()[0]
            raise DataError(prefix + unknown_column(name, dict.fromkeys(visible(columns)))) from None
        if "from `i128` to `i64`" in text:
            raise DataError(f"{prefix}A whole number grows beyond 64 bits. Cast an operand to a float.") from None
        may_lack_quotes = re.search(r"to parse|parser error|table or (alias|struct)", text)
        hint = f" {_QUOTING.format('obs_VAV-10_ZN-T')}" if may_lack_quotes else ""
        raise DataError(prefix + " ".join(text.partition("\n\n")[0].split()) + hint) from None


def unknown_column(name: str, known: Collection[str]) -> str:
    """SQL ends a name at a dash, a dot or a space."""
    longer = (one for one in known if re.match(rf"{re.escape(name)}\W", one))
    return unknown_name("column", name, known) + next((f" {_QUOTING.format(one)}" for one in longer), "")


def as_expression(value: pl.Expr | str) -> pl.Expr:
    """Text is SQL, all of it: polars alone would drop whatever follows a complete expression."""
    if not isinstance(value, str):
        return value
    with explained(()):
        pl.sql_expr(f"({value}\n)")
        return pl.sql_expr(value)


def warn(message: str) -> None:
    """At the user's own line, however deep in this package it is raised."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
