"""Looking through local folders, in the same way on file systems that ignore letter case and on those that do not."""

import functools
import os
from collections.abc import Iterator

from ..schema.cells import folded
from ..schema.system import reachable


def walk(folder: str, key: str, above: frozenset[str] = frozenset()) -> Iterator[tuple[str, int]]:
    """The keys and sizes of the files below a folder, whose own key is `key`.

    Follows links, but not in circles. A broken link is listed, so that it gets reported.
    """
    if (real := os.path.realpath(folder := reachable(folder, deep=True))) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            inner = f"{key}/{entry.name}".lstrip("/")
            if entry.is_dir():
                yield from walk(entry.path, inner, above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield inner, entry.stat().st_size if entry.is_file() else 0


class Spellings:
    """Absolute paths with their names as their folders have them, so that a file is one file however it is typed."""

    def __init__(self) -> None:
        self._names, self._folder = functools.cache(_names_in), functools.cache(self.of)

    def of(self, path: str) -> str:
        folder, name = os.path.split(path)
        if not name:
            return path[:1].upper() + path[1:]
        start = os.path.join(folder := self._folder(folder), "")
        # Only a file system that ignores case finds this. The others are spared the listing.
        if name != name.swapcase() and os.access(start + name.swapcase(), os.F_OK):
            names = self._names(folder)
            if name not in names and os.path.lexists(start + name):
                name = next((other for other in names if folded(other) == folded(name)), name)
        return start + name


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()
