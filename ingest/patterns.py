"""Patterns on paths: globs that choose files, and patterns that give labels."""

import re
import unicodedata
from collections.abc import Sequence

from ..schema.errors import DataError
from ..schema.layout import check_distinct
from ..schema.system import slashed
from .arrays import as_text

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def composed(name: str) -> str:
    """With ü as the one letter that people type. macOS stores it in file names as two."""
    return unicodedata.normalize("NFC", name)


def as_pattern(typed: str) -> str:
    return composed(slashed(typed))


def glob_regex(pattern: str, *, ignore_case: bool = False) -> re.Pattern[str]:
    """Matches the files that a glob matches, and all files below the folders that it matches."""
    pieces = re.split(r"(\*\*/|\*\*|\*|\?|\[[!\w\-]+\])", pattern)
    translated = (
        _WILDCARDS.get(piece, piece.replace("[!", "[^")) if index % 2 else re.escape(piece)
        for index, piece in enumerate(pieces)
    )
    return re.compile("".join(translated) + "(?:/.*)?", re.S | re.I if ignore_case else re.S)


class FileSet:
    """The files whose paths end in one of some names or globs, or are exactly some paths."""

    def __init__(self, globs: Sequence[str] = (), *, exactly: Sequence[str] = ()) -> None:
        globs = list(map(as_pattern, globs))
        self._ends, self._paths = frozenset(globs), frozenset(exactly)
        self._patterns = [glob_regex(f"**/{glob}") for glob in globs if "*" in glob or "?" in glob]

    def __contains__(self, path: str) -> bool:
        if path in self._paths:
            return True
        text = composed(as_text(path))
        return not self._ends.isdisjoint(path_ends(text)) or any(p.fullmatch(text) for p in self._patterns)


def path_ends(path: str) -> list[str]:
    """Its name, then that with its folder, and so on up to all of it."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in reversed(range(len(parts)))]


class LabelPattern:
    """`{name}` takes a label from within one folder or file name; `*`, `?` and `**` match as in a glob."""

    def __init__(self, text: str) -> None:
        self.text = text
        pieces = re.split(r"(\{[^{}]*\}|\*\*/|\*\*|\*|\?)", text)
        self.names = [piece[1:-1] for piece in pieces[1::2] if piece not in _WILDCARDS]
        if not self.names or any("{" in piece or "}" in piece for piece in pieces[::2]):
            raise DataError(f"The labels pattern {text!r} needs names in braces, as in '{{climate}}/{{policy}}/*'.")
        check_distinct(self.names)
        parts = (_WILDCARDS.get(p, "([^/]+?)") if index % 2 else re.escape(p) for index, p in enumerate(pieces))
        self._regex = re.compile("".join(parts), re.S)

    def match(self, name: str) -> dict[str, str]:
        found = self._regex.fullmatch(composed(name))
        if found is None:
            raise DataError(
                f"{name!r} does not match the labels pattern {self.text!r}. The pattern covers the whole path below "
                "the source folder; * stays within one name, and ** crosses folders."
            )
        return dict(zip(self.names, found.groups(), strict=True))

    def tail(self, path: str) -> str:
        """The end of a path, as many names long as the pattern."""
        return "/".join(path.split("/")[-self.text.count("/") - 1 :])
