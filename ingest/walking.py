"""Looking through local folders, in the same way on file systems that ignore letter case and on those that do not."""

import os
from collections.abc import Callable, Iterator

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


def as_stored(path: str, names_in: Callable[[str], list[str]] = os.listdir) -> str:
    """An absolute path with its names spelt as their folders have them, so that a file is one file however typed."""
    folder, name = os.path.split(path)
    if not name:
        return path[:1].upper() + path[1:]
    path = os.path.join(folder := as_stored(folder, names_in), name)
    # Only a file system that ignores case finds both. The others are spared the listing.
    if name == name.swapcase() or not os.path.lexists(os.path.join(folder, name.swapcase())):
        return path
    try:
        names = names_in(folder)
    except OSError:
        return path
    if name in names or not os.path.lexists(path):
        return path
    return os.path.join(folder, next((other for other in names if folded(other) == folded(name)), name))
