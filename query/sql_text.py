"""The text of a query as tokens and brackets: enough to find its operands, and to put it together again as it was."""

import itertools
import re
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

OPERATORS = {"+", "-", "*", "/", "%"}
TESTS = {"=", "==", "<>", "!=", "<", "<=", ">", ">=", "<=>", "BETWEEN", "IN", "IS", "DISTINCT", "NOT"}
_KEYWORDS = """ALL AND ANY AS ASC BY CROSS DESC ELSE EXCEPT EXISTS FOR FROM FULL GROUP HAVING ILIKE INNER INTERSECT
JOIN LIKE LIMIT NULLS OFFSET ON OR ORDER PARTITION QUALIFY RANGE ROWS SELECT THEN UNION USING VALUES
WHEN WHERE WINDOW WITH"""
SEPARATORS = {*_KEYWORDS.split(), *TESTS, ",", ";", "||", "&", "|"}
"""What ends a term: operands with the arithmetic between them."""

_CLOSERS = {"(": ")", "[": "]", "CASE": "END"}
_NAME_QUOTES = ('"', "`")
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w)"
_QUOTED = r"""\w?(?:'[^']*')+|(?:"[^"]*")+|`[^`]*`|\$\$.*?\$\$"""
_TOKEN = re.compile(rf"((?:\s|--[^\n]*|/\*.*?\*/)*+)({_QUOTED}|{_NUMBER}|\w+|::|\|\||[<>=!]+|.)", re.DOTALL)


class Piece(NamedTuple):
    """A token, or several in a row. `gap` has the blanks and comments before it."""

    gap: str
    text: str

    @property
    def word(self) -> str:
        return self.text.upper()

    @property
    def name(self) -> str:
        """Without its quotes."""
        return self.text[1:-1].replace('""', '"') if self.text.startswith(_NAME_QUOTES) else self.text

    @property
    def is_name(self) -> bool:
        return self.text.isidentifier() or self.text.startswith(_NAME_QUOTES)

    @property
    def is_number(self) -> bool:
        return bool(re.fullmatch(_NUMBER, self.text))


class Bracket(NamedTuple):
    """CASE and END count as brackets too."""

    opener: Piece
    inside: "list[Piece | Bracket]"
    closer: Piece

    @property
    def word(self) -> str:
        return self.opener.word

    def around(self, inside: Piece) -> Piece:
        return joined([self.opener, inside, self.closer])


def tokens(text: str) -> list[Piece]:
    found, place = [], 0
    while match := _TOKEN.match(text, place):
        found.append(Piece(*match.groups()))
        place = match.end()
    return found


def parsed(text: str) -> list[Piece | Bracket]:
    return _until(iter(tokens(text)), "")[0]


def _until(rest: Iterator[Piece], closer: str) -> tuple[list[Piece | Bracket], Piece]:
    items: list[Piece | Bracket] = []
    for token in rest:
        if token.word == closer:
            return items, token
        items.append(Bracket(token, *_until(rest, _CLOSERS[token.word])) if token.word in _CLOSERS else token)
    return items, Piece("", "")


def split(pieces: Sequence[Piece], marks: Container[str]) -> Iterator[list[Piece]]:
    """The runs between the marks, and each mark as a run of its own."""
    for is_mark, group in itertools.groupby(pieces, lambda piece: piece.word in marks):
        run = list(group)
        yield from ([piece] for piece in run) if is_mark else [run]


def joined(pieces: Sequence[Piece]) -> Piece:
    text = "".join(piece.gap + piece.text for piece in pieces)
    return Piece(pieces[0].gap, text[len(pieces[0].gap) :]) if pieces else Piece("", "")


def wrapped(form: str, piece: Piece) -> Piece:
    return Piece(piece.gap or " ", form.format(piece.text))
