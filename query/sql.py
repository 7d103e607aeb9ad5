"""SQL over a selection.

Polars does not show the expressions of a query. So the rules of `mending` that the tables' types do not settle are
applied to its text: whole numbers are widened, and zoned times are kept local. Polars tells each operand's type.
"""

import contextlib
import re
from itertools import pairwise
from typing import Any

import polars as pl

from .expressions import explained
from .selection import Selection
from .sql_text import OPERATORS, SEPARATORS, TESTS, Bracket, Piece, joined, parsed, split, tokens, wrapped
from .steps import scan_steps

_PLAIN_TIMES = {"DATE", "TIME", "TIMESTAMP", "DATETIME"}
_CONTINUING = {*OPERATORS, ".", "::", "OVER", "DOUBLE"}
_QUERIES = {"SELECT", "WITH"}
_ORDERINGS = {"<", "<=", ">", ">=", "BETWEEN"}
_MAY_GIVE_NAN = re.compile(r"[/%]|\b(SQRT|LN|LOG\w*|POW\w*|ACOS\w*|ASIN\w*|CORR|MOD)\s*\(", re.IGNORECASE)
_GROWING = {"+", "-", "*"}
_ACCUMULATING = {"SUM", "POW", "POWER"}
_CHOICES = {"CASE", "COALESCE", "GREATEST", "IF", "IFNULL", "LEAST", "NULLIF"}


def run_sql(selection: Selection, text: str) -> pl.DataFrame:
    tables = {"episodes": selection.episodes.lazy(), "steps": scan_steps(selection)}
    query = _Query({name: table.collect_schema() for name, table in tables.items()})
    with explained(query.types):
        return pl.SQLContext(tables).execute(query.mended(text), eager=False).collect()


class _Query:
    def __init__(self, schemas: dict[str, pl.Schema]) -> None:
        self.types: dict[str, Any] = {name: dtype for schema in schemas.values() for name, dtype in schema.items()}
        self._context = pl.SQLContext({name: pl.LazyFrame(schema=schema) for name, schema in schemas.items()})
        self._found: dict[str, Any] = {}

    def mended(self, text: str) -> str:
        tree = parsed(text)
        self._learn(tree)
        return self._sequence(tree, "").text

    def _learn(self, tree: list[Piece | Bracket]) -> None:
        """The columns of its subqueries, which may be named before they are made."""
        for place, item in enumerate(tree):
            if not isinstance(item, Bracket):
                continue
            self._learn(item.inside)
            if item.inside and item.inside[0].word in _QUERIES:
                with contextlib.suppress(pl.exceptions.PolarsError):
                    table = self._context.execute(self._sequence(item.inside, "").text, eager=False)
                    self.types |= table.collect_schema()
                    self._found.clear()
                    if place > 1 and tree[place - 1].word == "AS" and isinstance(name := tree[place - 2], Piece):
                        self._context.register(name.name, table)

    def _dtype(self, piece: Piece) -> Any:
        """Null where it is no expression, or names what is not known. A list has the type of its values."""
        if piece.text not in self._found:
            dtypes = []
            with contextlib.suppress(pl.exceptions.PolarsError):
                dtypes = self._selected(piece).collect_schema().dtypes()
            self._found[piece.text] = dtypes[0] if len(dtypes) == 1 else pl.Null()
        return self._found[piece.text]

    def _selected(self, piece: Piece) -> pl.LazyFrame:
        own, tree = tokens(piece.text), parsed(piece.text)
        inside = tree[0].inside if len(tree) == 1 and isinstance(tree[0], Bracket) and tree[0].word == "(" else []
        if inside and inside[0].word in _QUERIES:
            return self._context.execute(piece.text, eager=False)
        qualifiers = {n + side for n, token in enumerate(own) if token.text == "." for side in (-1, 0)}
        text = joined([Piece(" ", "") if n in qualifiers else token for n, token in enumerate(own)]).text
        table = pl.LazyFrame(schema={token.name: self.types[token.name] for token in own if token.name in self.types})
        return table.sql(f"SELECT {'COALESCE' if inside else ''}{text} FROM self")

    def _sequence(self, tree: list[Piece | Bracket], function: str) -> Piece:
        """All between two brackets, mended. `function` is the word that opens them, or stands before them."""
        pieces: list[Piece] = []
        for item in tree:
            if isinstance(item, Bracket):
                called = pieces[-1].word if pieces and item.word == "(" else item.word
                item = item.around(self._sequence(item.inside, called))
            pieces.append(item)
        terms = [term for run in split(pieces, SEPARATORS) for term in self._terms(run)]
        words = [term.word for term in terms]
        if (
            function in ("CAST", "TRY_CAST")
            and words[1:2] == ["AS"]
            and _PLAIN_TIMES & {*words[2:]}
            and "WITH" not in words
        ):
            terms[0] = self._wall(terms[0])
        elif function in ("DATE", "TIME") and len(terms) == 1 and isinstance(self._dtype(terms[0]), pl.Datetime):
            terms[0] = wrapped("CAST({} AS VARCHAR)", wrapped(f"CAST({{}} AS {function})", self._wall(terms[0])))
        elif function in _ACCUMULATING and terms:
            first = int(words[0] in ("DISTINCT", "ALL") and len(terms) > 1)
            terms[first] = self._widened(terms[first], "BIGINT")
        for members in _compared(words, function):
            self._make_comparable(terms, members)
        return joined(terms)

    def _make_comparable(self, terms: list[Piece], members: list[int]) -> None:
        between = {term.word for term in terms[members[0] : members[-1]]}
        dtypes = [self._dtype(terms[place]) for place in members] if self._has_zone else []
        for place in members:
            if any(map(_is_plain_time, dtypes)):
                terms[place] = self._wall(terms[place])
            # Polars takes NaN, as from 0 / 0, to be greater than every number.
            if (
                between & _ORDERINGS
                and _MAY_GIVE_NAN.search(terms[place].text)
                and self._dtype(terms[place]).is_float()
            ):
                terms[place] = wrapped("({0} + CASE WHEN {0} <> CAST('NaN' AS DOUBLE) THEN 0 END)", terms[place])

    def _terms(self, run: list[Piece]) -> list[Piece]:
        """A word after a whole term is no part of it: an alias without AS, or a keyword such as LEFT."""
        stop = len(run)
        while stop > 1 and run[stop - 1].is_name and run[stop - 2].word not in _CONTINUING:
            stop -= 1
        return [self._term(run[:stop]), *([joined(run[stop:])] if run[stop:] else [])]

    def _term(self, pieces: list[Piece]) -> Piece:
        """Operands, with the arithmetic between them."""
        if pieces[0].text == "*" or any(piece.text == "." and after.text == "*" for piece, after in pairwise(pieces)):
            return joined(pieces)  # All columns, which is no product.
        items = [self._operand(run) for run in split(pieces, OPERATORS)]
        places = [place for place, item in enumerate(items) if item.word not in OPERATORS]
        if not _GROWING & {item.word for item in items} or all(items[place].is_number for place in places):
            return joined(items)
        dtypes = {place: self._dtype(items[place]) for place in places}
        if (zone := next(filter(None, map(_zone, dtypes.values())), None)) and any(
            map(_is_plain_time, dtypes.values())
        ):
            for place, dtype in dtypes.items():  # A difference is the time that passed, so both sides go to UTC.
                if _is_plain_time(dtype):
                    items[place] = wrapped(f"(CAST({{}} AS TIMESTAMP) AT TIME ZONE '{zone}')", items[place])
                if _is_plain_time(dtype) or _zone(dtype):
                    items[place] = wrapped("({} AT TIME ZONE 'UTC')", items[place])
            return joined(items)
        is_whole = self._dtype(joined(items)).is_integer()
        is_temporal = any(dtype.is_temporal() for dtype in dtypes.values())
        for place in (place for place in places if not items[place].is_number):
            items[place] = self._widened(items[place], "BIGINT" if is_temporal else "HUGEINT")
        # This fails where 64 bits would have wrapped.
        return wrapped("CAST({} AS BIGINT)", joined(items)) if is_whole else joined(items)

    def _operand(self, pieces: list[Piece]) -> Piece:
        done: list[Piece] = []
        for piece, following in zip(pieces, [*pieces[1:], None], strict=True):
            if piece.text == "::" and done and following and following.word in _PLAIN_TIMES:
                done = [self._wall(joined(done))]
            done.append(piece)
        return joined(done)

    def _widened(self, piece: Piece, to: str) -> Piece:
        dtype = self._dtype(piece)
        return wrapped(f"CAST({{}} AS {to})", piece) if dtype.is_integer() or dtype == pl.Boolean else piece

    def _wall(self, piece: Piece) -> Piece:
        """A zoned time as the clock on the wall shows it."""
        zone = _zone(self._dtype(piece))
        return wrapped(f"(({{}}) AT TIME ZONE '{zone}')", piece) if zone else piece

    @property
    def _has_zone(self) -> bool:
        return any(map(_zone, self.types.values()))


def _compared(words: list[str], function: str) -> list[list[int]]:
    """The places of the terms that meet each other: in a comparison, or as the values that `function` chooses from."""
    groups: list[list[int]] = [[]]
    awaited = ""
    for place, word in enumerate(words):
        if word == awaited or word in TESTS:
            awaited = {"BETWEEN": "AND", "DISTINCT": "FROM" if place else ""}.get(word, "")
        elif word in SEPARATORS:
            groups.append([])
        else:
            groups[-1].append(place)
    alone = [group[0] for group in groups if len(group) == 1] if function in _CHOICES else []
    return [group for group in (*groups, alone) if len(group) > 1]


def _zone(dtype: Any) -> str | None:
    return dtype.time_zone if isinstance(dtype, pl.Datetime) else None


def _is_plain_time(dtype: Any) -> bool:
    return isinstance(dtype, pl.Date | pl.Datetime) and not _zone(dtype)
